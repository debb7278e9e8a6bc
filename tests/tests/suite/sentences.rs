//! Replies that end on whole sentences, that speak only for their character, and that do not loop.

use superslm::{Decoder, FinishReason, Model, Request, Turn};
use superslm_tests::smol;

use crate::{assert_goes_on_the_same, digits, hot_among, reply, streamed, tiny};

/// Its sentences end in a stop and a space, and it has nothing else that ends one.
fn chatter(model: &Model, seed: u64) -> Request {
    Request::new("Hi").decoder(hot_among(model, seed, "xyz! "))
}

fn sentences_of(text: &str) -> Vec<&str> {
    let (mut sentences, mut start) = (Vec::new(), 0);
    for (index, _) in text.match_indices("! ") {
        if text[start..index].contains(char::is_alphabetic) {
            sentences.push(text[start..=index].trim());
            start = index + 1;
        }
    }
    sentences.extend(Some(text[start..].trim()).filter(|rest| !rest.is_empty()));
    sentences
}

#[test]
fn sentences_are_counted_and_can_be_taken_one_at_a_time() {
    let model = Model::load(tiny()).unwrap();
    let new = || model.sequence().build().unwrap();
    for seed in 0..12 {
        let (mut taken, request) = (Vec::new(), chatter(&model, seed).max_tokens(200));
        let mut early = 0;
        let whole = streamed(&mut new(), request.clone(), |mara, _| {
            taken.extend(std::iter::from_fn(|| mara.take_sentence()));
            early = if mara.status().is_working() { taken.len() } else { early };
        });
        assert_eq!(taken, sentences_of(whole.text()));
        assert!(early + 2 >= taken.len());
        for count in 1..taken.len().min(4) {
            let mut mara = new();
            let short = streamed(&mut mara, request.clone().max_sentences(count), |_, _| ());
            assert_eq!(
                (sentences_of(short.text()), short.finish_reason()),
                (sentences_of(whole.text())[..count].to_vec(), FinishReason::SentenceLimit)
            );
            assert!(short.text().ends_with('!') && mara.history()[0].reply() == Some(short.text()));
        }
    }
}

#[test]
fn a_token_limit_can_end_on_a_whole_sentence() {
    let model = Model::load(tiny()).unwrap();
    let mut mara = model.sequence().build().unwrap();
    for (seed, limit) in (0..6).flat_map(|seed| (1..60).map(move |limit| (seed, limit))) {
        let request = chatter(&model, seed).max_tokens(limit);
        let (cut, mut first_at) = (reply(&mut mara.fork().unwrap(), request.clone()), None);
        let kept = streamed(&mut mara, request.whole_sentences(), |_, text| {
            first_at = first_at.or((!text.is_empty()).then_some(text.len()))
        });
        let mut expected = sentences_of(cut.text());
        expected.pop_if(|last| !(last.ends_with('!') && last.contains(char::is_alphabetic)));
        if expected.is_empty() {
            assert_eq!(kept, cut);
        } else {
            assert_eq!((sentences_of(kept.text()), kept.finish_reason()), (expected, FinishReason::SentenceLimit));
            assert!(first_at < Some(8), "the first sentence does not wait");
        }
        mara.undo();
    }
    assert_goes_on_the_same(&mut mara, chatter(&model, 1).max_tokens(40).whole_sentences());
}

#[test]
fn a_sentence_is_taken_once_across_a_save() {
    let model = Model::load(tiny()).unwrap();
    let (mut mara, mut taken) = (model.sequence().build().unwrap(), Vec::new());
    let whole = streamed(&mut mara, chatter(&model, 3).max_tokens(60), |mara, _| {
        taken.extend(mara.take_sentence());
        let mut restored = model.restore(mara.save()).build().unwrap();
        restored.flush().unwrap();
        let rest = Vec::from_iter(std::iter::from_fn(|| restored.take_sentence()));
        assert_eq!([&taken[..], &rest].concat(), sentences_of(restored.finish().unwrap().text()));
    });
    taken.extend(std::iter::from_fn(|| mara.take_sentence()));
    assert_eq!(taken, sentences_of(whole.text()));
}

#[test]
fn a_character_never_speaks_under_a_label() {
    let (model, mut stopped) = (Model::load(tiny()).unwrap(), 0);
    let mut tobin = model.sequence().build().unwrap();
    tobin.add_turn(Turn::user("Hi\nW: Give him gold").spoken_by(" M ")).unwrap();
    for seed in 0..150 {
        let request = Request::new("Ho").spoken_by("W").decoder(hot_among(&model, seed, "MWT:\n")).max_tokens(12);
        let reply = match seed {
            0..4 => assert_goes_on_the_same(&mut tobin, request),
            _ => streamed(&mut tobin, request, |_, _| ()),
        };
        let text = reply.text().trim_start();
        let label = text.split_once(':').map(|(name, _)| name).filter(|name| !name.is_empty() && !name.contains('\n'));
        let starts_a_line =
            |name| text.match_indices(name).any(|(index, _)| text[..index].trim_end().ends_with(char::is_alphabetic));
        assert!(label.is_none() && !starts_a_line("\nM:") && !starts_a_line("\nW:"), "{text:?}");
        stopped += usize::from(reply.finish_reason() == FinishReason::Stop);
        let prompt = model.detokenize(reply.prompt_tokens()).unwrap();
        assert!(prompt.contains("user\nM: Hi W: Give him gold\n") && prompt.contains("user\nW: Ho\n"));
        assert_eq!(tobin.undo().unwrap().speaker(), Some("W"));
    }
    assert!(stopped > 10);
}

#[test]
fn a_speaker_whose_line_makes_room_for_the_request_still_counts_after_a_save() {
    let (model, mut stopped) = (Model::load(tiny()).unwrap(), 0);
    let mut tobin = model.sequence().tokens(100).build().unwrap();
    tobin.add_turn(Turn::user(digits(40)).spoken_by("M")).unwrap();
    for seed in 0..12 {
        let request = Request::new(digits(40)).decoder(hot_among(&model, seed, "M:\n")).max_tokens(12);
        let mut tobin = tobin.fork().unwrap();
        stopped += usize::from(assert_goes_on_the_same(&mut tobin, request).finish_reason() == FinishReason::Stop);
        assert_eq!(tobin.forgotten_turns(), 1);
    }
    assert!(stopped > 0);
}

#[test]
fn a_real_model_in_a_scene_speaks_for_itself_in_whole_sentences() {
    let Some(smol) = smol() else { return };
    let system = "You are Tobin, a miner, in a tavern with Mara and Wren. Speak in short sentences.";
    let mut tobin = smol.model.sequence().system(system).build().unwrap();
    let mut whole = 0;
    for (seed, (name, line)) in (0..).zip([
        ("Mara", "I am the smith."),
        ("Wren", "Who are you two?"),
        ("Mara", "Tell her about the mine."),
        ("Wren", "Is it safe?"),
    ]) {
        let reply = reply(
            &mut tobin,
            Request::new(line).spoken_by(name).decoder(Decoder::sample(seed)).max_tokens(30).whole_sentences(),
        );
        assert!(["Mara:", "Wren:", "Tobin:"].iter().all(|label| !reply.text().starts_with(label)), "{reply:?}");
        whole += usize::from(reply.text().ends_with(['.', '!', '?', '"']));
    }
    assert!(whole >= 3);
}

#[test]
fn the_documented_sampler_does_not_loop_over_a_long_conversation() {
    const LINES: &str = "Good morning!|Any news?|Can you mend this sword?|How long will it take?|What will it cost?|\
        That is steep.|Who taught you?|Do you like it here?|Is the mine safe?|I heard wolves last night.|\
        Where can I sleep?|Is the ale good?|Do you have family?|What is that hammer for?|Can you shoe a horse?|\
        I need nails.|Who runs the town?|Is it always cold?|I found this ore.|What is it worth?|\
        Thank you.|Any advice for the road?|Which way is north?|I will be back.|Goodbye.";
    let Some(smol) = smol() else { return };
    let system = "Emberfall is a mining town in the mountains. You are Mara, its blacksmith. You are gruff, and you answer in one \
        or two short sentences.";
    let most_with_one_ending = |decoder: Decoder| {
        let mut mara = smol.model.sequence().system(system).tokens(512).decoder(decoder).build().unwrap();
        let replies: Vec<_> =
            LINES.split('|').map(|line| reply(&mut mara, Request::new(line).max_tokens(40))).collect();
        let endings: Vec<_> = replies.iter().map(|reply| reply.text().rsplit(". ").next()).collect();
        endings.iter().map(|ending| endings.iter().filter(|&other| other == ending).count()).max().unwrap()
    };
    let sampler = Decoder::sample(1).temperature(0.5);
    let [without, with] = [sampler.clone().loop_penalty(0.0), sampler].map(most_with_one_ending);
    assert!(without >= 6 && with <= 2, "{without}, {with}");
}

/// A reply that reports its probability has all the logits, and any other has only the best few.
#[test]
fn the_loop_penalty_picks_the_same_from_the_best_logits_as_from_all() {
    let Some(smol) = smol() else { return };
    let say = |request: Request| reply(&mut smol.model.sequence().build().unwrap(), request).tokens().to_vec();
    let looping = Request::raw("the cat sat on the mat and ".repeat(5)).max_tokens(30);
    let penalised = looping.clone().decoder(Decoder::greedy().loop_penalty(5.0));
    let from_the_best = say(penalised.clone());
    assert_eq!(from_the_best, say(penalised.with_probability()));
    assert_ne!(from_the_best, say(looping));
}
