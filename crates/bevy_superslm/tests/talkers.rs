//! Talkers in an app with no window, on the golden files, whose models are tiny and have random weights.

use std::time::{Duration, Instant};

use bevy::prelude::*;
use bevy_superslm::superslm::{
    Decoder, Error, FinishReason, Model, Priority, Recall, Reply, Request, ToolCall, ToolChoice, Tools, Turn,
};
use bevy_superslm::*;

const GOLDENS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/goldens/v2");
const SYSTEM: &str = "A town. Mara.";

/// All that a talker has triggered.
#[derive(Component, Default)]
struct Log {
    said: String,
    sentences: Vec<String>,
    replies: Vec<Reply>,
    calls: Vec<(ToolCall, bool)>,
    forgotten: Vec<Turn>,
    saves: Vec<TalkerSave>,
    errors: Vec<String>,
    activities: Vec<Activity>,
}

struct Game(App);

impl Game {
    fn with(plugin: TalkPlugin) -> Self {
        fn log<E: EntityEvent>(app: &mut App, note: fn(&E, &mut Log)) {
            app.add_observer(move |event: On<E>, mut logs: Query<&mut Log>| {
                logs.get_mut(event.event_target()).into_iter().for_each(|mut log| note(&event, &mut log));
            });
        }
        let mut app = App::new();
        app.add_plugins((MinimalPlugins, AssetPlugin { file_path: GOLDENS.into(), ..default() }, plugin));
        // The least progress that a frame can make, so that every state is seen.
        app.insert_resource(TalkBudget(Duration::ZERO));
        app.add_systems(Last, |mut changed: Query<(&Activity, &mut Log), Changed<Activity>>| {
            changed.iter_mut().for_each(|(&activity, mut log)| log.activities.push(activity));
        });
        log(&mut app, |said: &Said, log| log.said += &said.text);
        log(&mut app, |sentence: &SaidSentence, log| log.sentences.push(sentence.text.clone()));
        log(&mut app, |replied: &Replied, log| log.replies.push(replied.reply.clone()));
        log(&mut app, |called: &Called, log| log.calls.push((called.call.clone(), called.is_from_save)));
        log(&mut app, |forgot: &Forgot, log| log.forgotten.extend(forgot.turns.clone()));
        log(&mut app, |saved: &Saved, log| log.saves.push(saved.save.clone()));
        log(&mut app, |failed: &Failed, log| log.errors.push(failed.error.to_string()));
        Self(app)
    }

    fn new() -> Self {
        Self::with(TalkPlugin::default())
    }

    fn hurry(&mut self) {
        self.0.insert_resource(TalkBudget::default());
    }

    fn asset<A: Asset>(&self, name: &'static str) -> Handle<A> {
        self.0.world().resource::<AssetServer>().load(name)
    }

    fn mara(&self) -> Persona {
        Persona::new(self.asset("model.sslm"), SYSTEM)
    }

    fn spawn(&mut self, persona: Persona) -> Entity {
        self.0.world_mut().spawn((Talker::new(persona), Log::default())).id()
    }

    fn talker(&mut self, entity: Entity) -> Mut<'_, Talker> {
        self.0.world_mut().get_mut(entity).unwrap()
    }

    fn log(&self, entity: Entity) -> &Log {
        self.0.world().get(entity).unwrap()
    }

    fn until(&mut self, entity: Entity, is_done: impl Fn(&Log, Activity) -> bool) -> &Log {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            self.0.update();
            if is_done(self.log(entity), *self.0.world().get(entity).unwrap()) {
                return self.log(entity);
            }
            assert!(Instant::now() < deadline, "{:?} {:?}", self.log(entity).activities, self.log(entity).errors);
        }
    }

    fn until_it_is(&mut self, entity: Entity, wanted: Activity) -> &Log {
        self.until(entity, |_, activity| activity == wanted)
    }
}

fn line(text: &str) -> Request {
    Request::new(text).max_tokens(12)
}

/// What the library alone replies.
fn expected(lines: &[&str]) -> Vec<Reply> {
    let mut mara = Model::open(format!("{GOLDENS}/model.sslm")).unwrap().sequence().system(SYSTEM).build().unwrap();
    lines.iter().map(|text| mara.ask(line(text)).and_then(|()| mara.finish()).unwrap()).collect()
}

#[test]
fn requests_wait_for_the_model_and_for_each_other() {
    let replies = expected(&["Hi", "So?"]);
    for plugin in [TalkPlugin::default(), TalkPlugin::background(1)] {
        let mut game = Game::with(plugin);
        let setting = Setting::new(game.asset("model.sslm"), "A town. ", 1000);
        let personas =
            [game.mara(), setting.persona("Mara.").tokens(150), setting.persona("Mara.").tokens(150).prefilled()];
        let talkers = personas.map(|persona| game.spawn(persona));
        for mara in talkers {
            game.talker(mara).ask(line("Hi"));
            game.talker(mara).ask(line("So?"));
            assert_eq!(game.talker(mara).queued(), 2);
        }
        for mara in talkers {
            let log = game.until_it_is(mara, Activity::Idle);
            assert_eq!(log.replies, replies);
            assert_eq!(log.said, [replies[0].text(), replies[1].text()].concat());
            assert!(replies[1].text().trim_end().ends_with(log.sentences.last().unwrap()));
            assert_eq!(game.talker(mara).words(), replies[1].text());
        }
    }
}

#[test]
fn a_game_can_tell_reading_from_speaking() {
    let mut game = Game::new();
    let mara = game.spawn(game.mara());
    game.until_it_is(mara, Activity::Idle);
    game.talker(mara).ask(line("Hi"));
    let mut activities = game.until(mara, |log, _| !log.replies.is_empty()).activities.clone();
    activities.retain(|&activity| activity != Activity::Thinking);
    assert_eq!(activities, [Activity::Loading, Activity::Idle, Activity::Reading, Activity::Speaking, Activity::Idle]);
}

#[test]
fn interrupting_keeps_what_was_said_and_undoing_does_not() {
    let mut game = Game::new();
    let mara = game.spawn(game.mara());
    game.talker(mara).ask(line("Hi"));
    game.until_it_is(mara, Activity::Speaking);
    game.talker(mara).interrupt();
    let words = game.talker(mara).words().to_owned();
    game.talker(mara).ask(line("So?"));
    game.talker(mara).ask(line("Never mind."));
    game.talker(mara).clear_queue();
    game.talker(mara).undo();
    let log = game.until_it_is(mara, Activity::Idle);
    assert!(!words.is_empty() && log.said == words && log.replies.len() == 1);
    assert_eq!(log.replies[0].finish_reason(), FinishReason::Interrupted);
    assert_eq!(game.talker(mara).sequence().unwrap().history(), [Turn::new("Hi", words)]);
}

#[test]
fn a_refused_request_does_not_stop_the_next() {
    let mut game = Game::new();
    let mara = game.spawn(game.mara());
    game.talker(mara).ask("long ".repeat(1000));
    game.talker(mara).ask(line("Hi"));
    let log = game.until_it_is(mara, Activity::Idle);
    assert!(log.errors.len() == 1 && log.errors[0].contains("too long"));
    assert_eq!(log.replies, expected(&["Hi"]));

    (0..1026).for_each(|_| game.talker(mara).ask(line("Hi")));
    assert_eq!(game.talker(mara).queued(), 1024);
    assert!(game.until(mara, |_, _| true).errors[1].contains("1024"));
}

#[test]
fn a_talker_that_cannot_be_built_says_why_and_keeps_its_save() {
    let mut game = Game::new();
    let mara = game.spawn(game.mara());
    game.talker(mara).add_turn(Turn::user("Hi"));
    game.until_it_is(mara, Activity::Idle);
    let save = game.talker(mara).save();
    let cases = [
        (Persona::new(game.asset("missing.sslm"), ""), "missing.sslm"),
        (Persona::new(game.asset("word_piece.sslm"), ""), "an embedder"),
        (game.mara().knows(game.asset("unigram.sslm"), game.asset("lore.index")), "another embedder"),
        (Setting::new(game.asset("model.sslm"), "", 100).persona("").tokens(150), "pool is full"),
        (game.mara().configure(|_, _| Err(Error::CannotThink)), "cannot think"),
    ];
    for (persona, cause) in cases {
        let talker = game.spawn(persona);
        game.talker(talker).load(save.clone());
        game.until_it_is(talker, Activity::Failed);
        game.talker(talker).ask("Hi");
        let errors = &game.until(talker, |_, _| true).errors;
        assert!(errors.len() == 2 && errors[0].contains(cause) && errors[1].contains("not be built"), "{errors:?}");
        assert_eq!(game.talker(talker).save(), save);
    }
}

#[test]
fn the_queue_waits_for_a_call_even_across_a_load() {
    let mut game = Game::new();
    let persona = Persona::new(game.asset("tools.sslm"), "").tools(|model| Tools::json(model, r#"[{"name": "bow"}]"#));
    let (odo, loaded) = (game.spawn(persona.clone().prefilled()), game.spawn(persona.prefilled()));
    game.talker(odo).ask(Request::new("Hi").tool_choice(ToolChoice::Required).max_tokens(40));
    game.talker(odo).add_turn(Turn::user("Later."));
    let log = game.until_it_is(odo, Activity::Acting);
    assert!(log.activities.contains(&Activity::Thinking) && log.replies.is_empty());
    let calls = log.calls.clone();
    (0..5).for_each(|_| game.0.update());
    assert!(game.talker(odo).queued() == 1 && game.talker(odo).tools().is_some());

    game.hurry();
    let save = game.talker(odo).save();
    game.talker(loaded).load(save);
    let again = game.until_it_is(loaded, Activity::Acting).calls.clone();
    assert_eq!(again, Vec::from_iter(calls.iter().map(|(call, is_from_save)| (call.clone(), !is_from_save))));
    again.iter().for_each(|(call, _)| game.talker(loaded).answer(call, "Done."));
    assert!(game.until(loaded, |log, _| !log.replies.is_empty() || log.calls.len() > calls.len()).errors.is_empty());
    assert_eq!(game.talker(loaded).sequence().unwrap().history()[0].tool_calls()[0].result(), Some("Done."));

    // A turn that waits keeps its calls.
    let turn = game.talker(loaded).sequence().unwrap().history().remove(0);
    let waiting = game.spawn(game.mara());
    game.talker(waiting).add_turn(turn.clone());
    let save = game.talker(waiting).save();
    game.talker(loaded).load(save);
    game.until_it_is(loaded, Activity::Idle);
    assert_eq!(game.talker(loaded).sequence().unwrap().history(), [turn]);

    // A call that was skipped does not come again.
    game.talker(odo).interrupt();
    let save = game.talker(odo).save();
    game.until_it_is(odo, Activity::Idle);
    assert_eq!(game.talker(odo).sequence().unwrap().history().len(), 2);
    game.talker(odo).load(save);
    assert_eq!(game.until_it_is(odo, Activity::Idle).calls, calls);
}

#[test]
fn a_talker_that_is_saved_in_mid_sentence_finishes_it() {
    let replies = expected(&["Hi", "So?"]);
    let mut game = Game::new();
    let persona = Setting::new(game.asset("model.sslm"), "A town. ", 1000).persona("Mara.").tokens(150);
    let mara = game.spawn(persona.clone());
    game.talker(mara).ask(line("Hi"));
    game.until_it_is(mara, Activity::Speaking);
    let small = game.talker(mara).save();
    game.talker(mara).request_full_save();
    // The save that is being gathered is not lost to a load.
    game.talker(mara).load(TalkerSave::default());
    let full = game.until_it_is(mara, Activity::Idle).saves[0].clone();
    assert!(game.talker(mara).sequence().unwrap().history().is_empty());

    let texts = [small, full].map(|save| serde_json::to_string(&save).unwrap());
    assert!(texts[1].len() > 2 * texts[0].len());
    for text in texts {
        let loaded = game.spawn(persona.clone());
        game.talker(loaded).ask("This is dropped.");
        game.talker(loaded).load(serde_json::from_str(&text).unwrap());
        game.talker(loaded).ask(line("So?"));
        game.until(loaded, |log, _| !log.replies.is_empty());
        assert_eq!(game.talker(loaded).words(), replies[0].text());
        assert_eq!(game.until_it_is(loaded, Activity::Idle).replies, replies);

        game.talker(loaded).load(serde_json::from_str(&text.replacen('[', "[0,", 1)).unwrap());
        assert!(game.until_it_is(loaded, Activity::Idle).errors[0].contains("save"));
        assert_eq!(game.talker(loaded).sequence().unwrap().history().len(), 2);
    }
}

#[test]
fn a_talker_recalls_lore_and_forgotten_turns() {
    for plugin in [TalkPlugin::default(), TalkPlugin::background(1)] {
        let mut game = Game::with(plugin);
        game.hurry();
        let written = game.0.world().resource::<AssetServer>().add(Lore::document("An end"));
        for lore in [game.asset("lore.index"), written] {
            let embedder = game.asset("word_piece.sslm");
            let persona =
                Persona::new(game.asset("tools.sslm"), "").tokens(300).recall(Recall::new().threshold(-100.0));
            let wenna = game.spawn(persona.knows(embedder.clone(), lore.clone()).remembers(embedder));
            (0..40).for_each(|_| game.talker(wenna).add_turn(Turn::user("Gone")));
            game.talker(wenna).ask(line("An end"));
            let log = game.until_it_is(wenna, Activity::Idle);
            let recalled = log.replies[0].recalled();
            assert!(recalled.iter().any(|hit| hit.text() == "An end") && recalled.iter().any(|hit| hit.id().is_none()));
            assert_eq!(log.forgotten.len() + game.talker(wenna).sequence().unwrap().history().len(), 41);
            assert!(game.0.world().resource::<Assets<Lore>>().get(&lore).unwrap().index().is_some());
        }
    }
}

#[test]
fn a_despawned_talker_gives_its_room_back() {
    let mut game = Game::new();
    let persona = Setting::new(game.asset("model.sslm"), "A town. ", 256).persona("Mara.").tokens(150);
    for _ in 0..3 {
        let mara = game.spawn(persona.clone());
        game.talker(mara).ask(line("Hi"));
        assert!(game.until(mara, |log, _| !log.said.is_empty() || !log.errors.is_empty()).errors.is_empty());
        game.0.world_mut().despawn(mara);
    }
}

#[test]
fn failed_work_is_reported_once_and_tried_again_when_asked() {
    static IS_BROKEN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(true);
    let builder = Model::builder().parallel_for(2, |count, task| {
        (0..count).filter(|_| !IS_BROKEN.load(std::sync::atomic::Ordering::Relaxed)).for_each(task);
    });
    let sequence = builder.open(format!("{GOLDENS}/tools.sslm")).unwrap().sequence().build().unwrap();
    let mut game = Game::new();
    game.hurry();
    let mara = game.0.world_mut().spawn((Talker::from(sequence), Log::default())).id();
    game.talker(mara).ask(line("Hi"));
    game.until_it_is(mara, Activity::Failed);
    game.talker(mara).request_full_save();
    (0..20).for_each(|_| game.0.update());
    assert_eq!((game.log(mara).errors.len(), game.log(mara).saves.len()), (1, 1));
    IS_BROKEN.store(false, std::sync::atomic::Ordering::Relaxed);
    game.talker(mara).ask(line("So?"));
    assert_eq!(game.until_it_is(mara, Activity::Idle).replies.last().unwrap().tokens().len(), 12);
}

#[test]
fn calls_that_come_before_the_talker_is_built_act_in_their_order() {
    let mut game = Game::new();
    let (mara, loaded) = (game.spawn(game.mara()), game.spawn(game.mara()));
    game.talker(mara).ask(line("Never mind."));
    game.talker(mara).undo();
    game.talker(mara).ask(line("Hi"));
    game.until_it_is(mara, Activity::Speaking);
    let (save, words) = (game.talker(mara).save(), game.talker(mara).words().to_owned());

    game.talker(loaded).load(save);
    game.talker(loaded).interrupt();
    game.talker(loaded).ask(line("So?"));
    game.talker(loaded).undo();
    game.until_it_is(loaded, Activity::Idle);
    assert_eq!(game.talker(loaded).sequence().unwrap().history(), [Turn::new("Hi", words)]);
}

#[test]
fn a_refused_save_leaves_the_queue_as_it_was() {
    let mut game = Game::new();
    let mara = game.spawn(game.mara());
    game.talker(mara).ask(line("Hi"));
    game.talker(mara).ask(line("So?"));
    game.until_it_is(mara, Activity::Speaking);
    let text = serde_json::to_string(&game.talker(mara).save()).unwrap();
    game.talker(mara).load(serde_json::from_str(&text.replacen('[', "[0,", 1)).unwrap());
    let mut crowded = serde_json::to_value(game.talker(mara).save()).unwrap();
    crowded["queue"] = vec![crowded["queue"][0].clone(); 1025].into();
    game.talker(mara).load(serde_json::from_value(crowded).unwrap());
    let log = game.until_it_is(mara, Activity::Idle);
    assert_eq!((log.errors.len(), &log.replies), (2, &expected(&["Hi", "So?"])));
    assert!(log.errors[1].contains("1024"));
}

#[test]
fn a_call_that_was_taken_back_neither_comes_nor_takes_an_answer() {
    let mut game = Game::new();
    game.hurry();
    let persona = Persona::new(game.asset("tools.sslm"), "").tools(|model| Tools::json(model, r#"[{"name": "bow"}]"#));
    let odo = game.spawn(persona);
    game.talker(odo).ask(Request::new("Hi").tool_choice(ToolChoice::Required).max_tokens(40));
    let calls = game.until_it_is(odo, Activity::Acting).calls.clone();
    let save = game.talker(odo).save();
    game.talker(odo).interrupt();
    calls.iter().for_each(|(call, _)| game.talker(odo).answer(call, "Too late."));
    assert_eq!(game.talker(odo).sequence().unwrap().history()[0].tool_calls()[0].result(), None);

    game.talker(odo).load(save);
    game.talker(odo).undo();
    let log = game.until_it_is(odo, Activity::Idle);
    assert!(log.calls == calls && log.errors.is_empty());
}

#[test]
fn a_later_talker_shares_the_model_that_is_loaded() {
    let mut game = Game::new();
    let weights = [(); 2].map(|()| {
        let mara = game.spawn(game.mara());
        game.until_it_is(mara, Activity::Idle);
        (0..5).for_each(|_| game.0.update());
        game.talker(mara).sequence().unwrap().model().as_ref().as_ptr()
    });
    assert_eq!(weights[0], weights[1]);
}

#[test]
fn a_save_has_the_queue_whenever_it_is_made() {
    let mut game = Game::new();
    let (mara, overheard) = (game.spawn(game.mara()), Turn::new("a", "b").spoken_by("Al").pinned());
    game.talker(mara).ask(line("Hi"));
    game.talker(mara).ask(line("So?"));
    game.talker(mara).add_turn(overheard.clone());
    let mut saves = vec![game.talker(mara).save()];
    game.until_it_is(mara, Activity::Speaking);
    saves.push(game.talker(mara).save());
    game.talker(mara).request_full_save();
    saves.extend(game.until_it_is(mara, Activity::Idle).saves.clone());
    for (save, queued) in saves.into_iter().zip([3, 2, 2]) {
        let loaded = game.spawn(game.mara());
        game.talker(loaded).load(save.clone());
        assert_eq!((game.talker(loaded).queued(), game.talker(loaded).save()), (queued, save));
        assert_eq!(game.until_it_is(loaded, Activity::Idle).replies, expected(&["Hi", "So?"]));
        assert_eq!(game.talker(loaded).sequence().unwrap().history().last(), Some(&overheard));
    }
}

#[test]
fn a_talker_that_is_despawned_before_its_full_save_gives_a_small_one() {
    let mut game = Game::new();
    let (mara, loaded) = (game.spawn(game.mara()), game.spawn(game.mara()));
    game.0.add_observer(move |saved: On<Saved>, mut talkers: Query<&mut Talker>| {
        talkers.get_mut(loaded).unwrap().load(saved.save.clone());
    });
    game.talker(mara).ask(line("Hi"));
    game.talker(mara).ask(line("So?"));
    game.until_it_is(mara, Activity::Speaking);
    game.talker(mara).request_full_save();
    game.0.world_mut().despawn(mara);
    assert_eq!(game.until_it_is(loaded, Activity::Idle).replies, expected(&["Hi", "So?"]));
}

#[test]
fn the_last_save_to_come_is_the_last_that_was_requested() {
    let mut game = Game::new();
    let mara = game.spawn(game.mara());
    game.talker(mara).ask(line("Hi"));
    game.until_it_is(mara, Activity::Idle);
    game.talker(mara).request_full_save();
    game.talker(mara).load(default());
    game.talker(mara).request_full_save();
    assert_eq!(game.until_it_is(mara, Activity::Idle).saves, [TalkerSave::default()]);
}

#[test]
fn a_new_game_has_the_settings_that_the_talker_was_built_with() {
    let mut game = Game::new();
    let lore = (game.asset("word_piece.sslm"), game.asset("lore.index"));
    let mara = game.spawn(game.mara().knows(lore.0, lore.1).decoder(Decoder::sample(3)));
    game.until_it_is(mara, Activity::Idle);
    let built = game.talker(mara).save();
    game.talker(mara).sequence_mut().unwrap().set_recall(Recall::default().tags(["secret"])).unwrap();
    game.talker(mara).sequence_mut().unwrap().set_decoder(Decoder::greedy()).unwrap();
    assert_ne!(game.talker(mara).save(), built);
    game.talker(mara).load(default());
    assert!(game.until_it_is(mara, Activity::Idle).errors.is_empty());
    assert_eq!(game.talker(mara).save(), built);
}

#[test]
fn a_request_that_was_dropped_while_the_talker_loaded_is_never_said() {
    let mut game = Game::new();
    let mara = game.spawn(game.mara());
    game.talker(mara).ask(line("Hi"));
    game.talker(mara).set_priority(Priority::High);
    game.talker(mara).clear_queue();
    assert!(game.until_it_is(mara, Activity::Idle).said.is_empty());
    assert_eq!(game.talker(mara).sequence().unwrap().priority(), Priority::High);
}

#[test]
fn a_request_is_refused_only_when_its_turn_has_come() {
    let mut game = Game::new();
    let mara = game.spawn(game.mara());
    game.talker(mara).ask(line("Hi"));
    game.talker(mara).ask(line("So?").stop(""));
    assert_eq!(game.until(mara, |log, _| !log.errors.is_empty()).replies, expected(&["Hi"]));
}

#[test]
fn an_observer_that_undoes_or_loads_hears_no_more_of_the_turn() {
    let take_backs: [fn(&mut Talker); 2] = [Talker::undo, |talker| talker.load(default())];
    for take_back in take_backs {
        let mut game = Game::new();
        game.0.insert_resource(TalkBudget(Duration::from_secs(60)));
        let mara = game.spawn(game.mara());
        game.0.add_observer(move |said: On<Said>, mut talkers: Query<&mut Talker>| {
            take_back(&mut talkers.get_mut(said.entity).unwrap());
        });
        game.talker(mara).ask(line("Hi"));
        game.until(mara, |log, _| !log.said.is_empty());
        let log = game.until_it_is(mara, Activity::Idle);
        assert!(log.replies.is_empty() && log.sentences.is_empty());
        assert!(game.talker(mara).sequence().unwrap().history().is_empty());
    }
}
