//! Files that were written once, and must open and say the same in every later release.
//!
//! Each format version has a folder in `goldens`. `WRITE_GOLDENS=1` makes the latest, if it is missing.

use std::fs;
use std::path::{Path, PathBuf};

use superslm::{
    Adapter, Bans, Budget, Decoder, Embedder, Index, Keep, Model, Passage, Preamble, Prefix, Priority, Recall, Request,
    Schema, Sequence, Status, ToolChoice, Tools, Turn, WhenFull,
};
use superslm_core::synthetic::{HYBRID, SYNTHETIC, layers, random_adapter, random_packed_model};
use superslm_format::Config;
use superslm_tests::Checkpoint;

use crate::programs::full_save;
use crate::saves::backends;
use crate::{pool, reply, say, units_used};

/// The synthetic model, with all its features and both kinds of weights, at a size that can be committed.
const SHAPE: Config = Config {
    layers: layers(2),
    hidden: 64,
    feed_forward: 128,
    heads: 2,
    kv_heads: 1,
    head_dim: 64,
    vocabulary: 1000,
    context: 192,
    ..SYNTHETIC
};
const ORDER: &str = r#"{"properties": {"item": {"type": "string"}, "count": {"type": "integer"}},
    "type": "object", "required": ["item", "count"]}"#;

/// Where a file's header has its format version.
const VERSION_FIELD: std::ops::Range<usize> = 8..12;

fn folder(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("goldens/v{version}"))
}

/// Has every kind of turn, and has just been asked for a document.
fn asked(prefix: &Prefix) -> Sequence {
    let builder = prefix.sequence().tokens(128).system(" Be rude.").priority(Priority::High).decoder(Decoder::damped());
    let mut mara = builder.when_full(WhenFull::Refuse).build().unwrap();
    mara.add_turn(Turn::assistant("Ho")).and_then(|()| mara.feed("12", Keep::Nothing)).unwrap();
    say(&mut mara, "Hi");
    let schema = Schema::json(mara.model(), ORDER).and_then(|schema| schema.with_range("count", 1..=9)).unwrap();
    let decoder = Decoder::sample(7).loop_penalty(0.0).repetition_penalty(1.2).bias(70, 2.0);
    mara.ask(Request::new("Go on").context("Rain.").schema(&schema).decoder(decoder).max_tokens(30)).unwrap();
    mara
}

/// Has answered a call, and is making another, under every rule that a request can have.
fn in_the_middle_of_a_call(model: &Model) -> Sequence {
    let tools = Tools::json(model, &format!(r#"[{{"name": "buy", "parameters": {ORDER}}}]"#)).unwrap();
    let mut odo = model.sequence().tools(&tools).build().unwrap();
    let request = Request::new("Hi").spoken_by("Wren").context("Rain.").max_sentences(2).whole_sentences();
    let request = request.tools(&tools.with_range("buy.count", 1..=9).unwrap()).bans(&Bans::new(["a"]).unwrap());
    let first = reply(&mut odo, request.decoder(Decoder::sample(7).bias(260, 1000.0)).max_tokens(60));
    odo.answer_tool(&first.tool_calls()[0], "Sold.").unwrap();
    while odo.status() != Status::Replying {
        assert!(odo.step(&mut Budget::layers(1)).unwrap().is_working());
    }
    odo.step(&mut Budget::layers(8)).unwrap();
    odo
}

/// Has memories, and is replying with what it has recalled.
fn recalling(model: &Model, lore: &Index) -> Sequence {
    let recall = Recall::new().tags(["b"]).passages(2).tokens(44).threshold(-100.0).memories(9);
    let mut wenna = model.sequence().tokens(140).knows(lore).remembers(lore.embedder()).recall(recall).build().unwrap();
    (0..12).for_each(|turn| wenna.add_turn(Turn::user(turn.to_string())).unwrap());
    wenna.ask(Request::new("So?").recall_for("the 2").max_tokens(9)).unwrap();
    while wenna.status() != Status::Replying {
        assert!(wenna.step(&mut Budget::layers(1)).unwrap().is_working());
    }
    wenna
}

/// Has every setting that can go with a schema.
fn unasked(model: &Model) -> Request {
    let schema = Schema::json(model, ORDER).and_then(|schema| schema.with_range("count", 1..=9)).unwrap();
    let request = Request::new("Hi").spoken_by("Wren").context("Rain.").recall_for("so").think(2).schema(&schema);
    let request = request.decoder(Decoder::sample(7).bias(70, 2.0)).seed(u64::MAX).with_probability();
    request.stop("zz").max_sentences(2).whole_sentences().bans(&Bans::new(["a"]).unwrap()).max_tokens(usize::MAX)
}

fn turn_with_a_call(model: &Model) -> Turn {
    in_the_middle_of_a_call(model).history().remove(0).pinned()
}

fn write(folder: &Path) {
    let model_file = random_packed_model(&SHAPE);
    let model = Model::load(model_file.clone()).unwrap();
    let adapter_file = random_adapter(&model, "gruff", 16);
    let smith = Preamble::new("Mara.").example("?", "!").adapter(&Adapter::load(&model, adapter_file.clone()).unwrap());
    let prefix = pool(&model, 1000).prefix("A town. ").and_then(|world| world.extend(smith)).unwrap();
    let mut mara = asked(&prefix);
    while mara.history().last().unwrap().reply().unwrap().len() < 12 {
        mara.step(&mut Budget::layers(1)).unwrap();
    }
    let hybrid_file = random_packed_model(&Config { hidden: 64, head_dim: 64, context: 96, ..HYBRID });
    let hybrid = Model::load(hybrid_file.clone()).unwrap();
    let hybrid_adapter = random_adapter(&hybrid, "terse", 16);
    let mut clerk =
        hybrid.sequence().adapter(&Adapter::load(&hybrid, hybrid_adapter.clone()).unwrap()).build().unwrap();
    say(&mut clerk, "Hi");
    let tools_file = Checkpoint::tool_users()[0].1.converted(|conversion| conversion.context(640));
    let word_piece = Checkpoint::bert().to_embedder(&[]).unwrap().0;
    let lore = Index::new(&Embedder::load(word_piece.clone()).unwrap());
    lore.add_document(Passage::new("Gone.\n\nThe thé.").tags(["a", "b"])).and_then(|_| lore.add("An end")).unwrap();
    lore.remove(0);
    let files = [
        ("model.sslm", model_file),
        ("adapter.sslm", adapter_file),
        ("prefix.save", prefix.save().unwrap()),
        ("small.save", mara.save()),
        ("full.save", full_save(&mut mara)),
        // For the sections that only the converter writes.
        ("converted.sslm", Checkpoint::qwen3().converted(|conversion| conversion.schema("order", ORDER))),
        ("features.sslm", with_new_features()),
        ("gemma3.sslm", Checkpoint::gemma3().converted(|conversion| conversion.context(64))),
        ("hybrid.sslm", hybrid_file),
        ("hybrid_adapter.sslm", hybrid_adapter),
        ("hybrid.save", full_save(&mut clerk)),
        ("tools.save", in_the_middle_of_a_call(&Model::load(tools_file.clone()).unwrap()).save()),
        ("turn.save", turn_with_a_call(&Model::load(tools_file.clone()).unwrap()).save()),
        ("tools.sslm", tools_file),
        ("word_piece.sslm", word_piece),
        ("unigram.sslm", Checkpoint::bert_with_unigram().to_embedder(&[]).unwrap().0),
        ("lore.index", lore.save().unwrap()),
        ("request.save", unasked(&model).save()),
        ("recalling.save", recalling(&model, &lore).save()),
    ];
    fs::create_dir_all(folder).unwrap();
    files.into_iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
}

fn replies(read: impl Fn(&str) -> Vec<u8>, model: &Model, converted: &Model) -> String {
    let plain = say(&mut model.sequence().build().unwrap(), "Hello");
    let adapter = Adapter::load(model, read("adapter.sslm")).unwrap();
    let adapted = say(&mut model.sequence().adapter(&adapter).build().unwrap(), "Hello");

    let prefix = pool(model, 1000).restore_prefix(&read("prefix.save")).unwrap();
    assert_eq!(prefix.status(), Status::Idle);
    let [small, full] = ["small.save", "full.save"].map(|name| pool(model, 1000).restore(read(name)).build().unwrap());
    let [with_kv, without] =
        ["full.save", "small.save"].map(|name| units_used(&mut model.restore(read(name)).build().unwrap()));
    assert!(with_kv < without);
    let [small, full, afresh] = [small, full, asked(&prefix)].map(|mut mara| {
        assert!(!mara.is_restored_from_text() && mara.priority() == Priority::High);
        (mara.finish().unwrap(), say(&mut mara, "?"), mara.history())
    });
    assert!(small == afresh && full == afresh);

    assert_eq!(converted.verify().unwrap(), 1);
    let mut clerk = converted.sequence().build().unwrap();
    clerk.ask(Request::new("Cafe\u{301}?").schema(&Schema::named(converted, "order").unwrap()).max_tokens(40)).unwrap();
    let all = [plain, adapted, afresh.0, afresh.1, clerk.finish().unwrap()];
    all.map(|reply| format!("{:?}\n  {:?}\n  after {:?}", reply.text(), reply.tokens(), reply.prompt_tokens()))
        .join("\n")
}

/// Checks the files in `folder` on every backend.
fn check(version: u32) {
    let read = |name: &str| fs::read(folder(version).join(name)).unwrap();
    for name in ["model.sslm", "converted.sslm", "adapter.sslm", "prefix.save", "small.save", "full.save"] {
        assert_eq!(read(name)[VERSION_FIELD], version.to_le_bytes(), "{name}");
    }
    for (model, converted) in backends(&read("model.sslm")).iter().zip(&backends(&read("converted.sslm"))) {
        insta::allow_duplicates! {
            insta::assert_snapshot!(format!("v{version}"), replies(read, model, converted));
        }
    }
}

#[test]
fn the_files_of_version_1_open_and_say_the_same() {
    check(1);
}

#[test]
fn the_files_of_version_2_open_and_say_the_same() {
    if std::env::var_os("WRITE_GOLDENS").is_some() && !folder(2).exists() {
        write(&folder(2));
    }
    check(2);

    // What version 1 could not hold.
    let model = Model::open(folder(2).join("features.sslm")).unwrap();
    assert_eq!(model.verify().unwrap(), 1);
    assert_eq!(model.tokenize_trusted("é魔 <gold> <npc>").unwrap(), [165, 165, 255, 242, 260, 261]);
    assert_eq!(model.tokenize("<npc>").unwrap().len(), 5);
    assert_eq!(model.detokenize(&[165, 255, 242, 260, 261]).unwrap(), "魔<gold><npc>");
    let reply = say(&mut model.sequence().system("S").build().unwrap(), " Hi ");
    assert_eq!(reply.prompt_tokens(), model.tokenize_trusted("<s>[INST] <<SYS>>\nS\n<</SYS>>\n\n Hi [/INST]").unwrap());
}

#[test]
fn so_do_those_with_the_other_kinds_of_layer() {
    let read = |name: &str| fs::read(folder(2).join(name)).unwrap();
    for (gemma, hybrid) in backends(&read("gemma3.sslm")).iter().zip(&backends(&read("hybrid.sslm"))) {
        assert_eq!(gemma.verify().unwrap(), 1);
        let _adapter = Adapter::load(hybrid, read("hybrid_adapter.sslm")).unwrap();
        let mut clerk = hybrid.restore(read("hybrid.save")).build().unwrap();
        assert!(!clerk.is_restored_from_text());
        let replies = [say(&mut clerk, "?"), say(&mut gemma.sequence().build().unwrap(), "the  e a é魔")];
        let lines = replies.map(|reply| format!("{:?}\n  after {:?}", reply.tokens(), reply.prompt_tokens()));
        insta::allow_duplicates! {
            insta::assert_snapshot!("v2_layers", lines.join("\n"));
        }
    }
}

#[test]
fn and_so_do_those_with_tools() {
    let model = Model::open(folder(2).join("tools.sslm")).unwrap();
    let mut odo = model.restore(fs::read(folder(2).join("tools.save")).unwrap()).build().unwrap();
    let second = odo.finish().unwrap();
    assert!(!odo.is_restored_from_text() && second == in_the_middle_of_a_call(&model).finish().unwrap());
    let prompt = model.detokenize(second.prompt_tokens()).unwrap();
    insta::assert_snapshot!("v2_tools", format!("{prompt:?}\n{:?}", second.tool_calls()));
}

#[test]
fn and_so_do_embedders_an_index_and_a_character_with_memories() {
    let [word_piece, unigram] =
        ["word_piece.sslm", "unigram.sslm"].map(|it| Embedder::open(folder(2).join(it)).unwrap());
    word_piece.verify().and_then(|_| unigram.verify()).unwrap();
    let (model, lore) =
        (Model::open(folder(2).join("model.sslm")), Index::open(&word_piece, folder(2).join("lore.index")));
    let (model, lore, save) = (model.unwrap(), lore.unwrap(), fs::read(folder(2).join("recalling.save")).unwrap());
    let mut wenna = model.restore(save).knows(&lore).remembers(&word_piece).build().unwrap();
    let found = wenna.finish().unwrap();
    assert_eq!(found, recalling(&model, &lore).finish().unwrap());
    let (hits, tokens) = (lore.search("the").unwrap().finish().unwrap(), unigram.tokenize("the thé 一?!").unwrap());
    let [hits, recalled] =
        [&hits, found.recalled()].map(|hits| Vec::from_iter(hits.iter().map(|it| (it.id(), it.score(), it.text()))));
    insta::assert_snapshot!("v2_search", format!("{hits:?}\n{tokens:?}\n{recalled:?}\n{:?}", wenna.memories()));
}

#[test]
fn a_saved_request_comes_back_with_all_its_settings() {
    let model = Model::open(folder(2).join("model.sslm")).unwrap();
    let tools = Tools::json(&model, r#"[{"name": "bow"}]"#).unwrap();
    let mut saved = fs::read(folder(2).join("request.save")).unwrap();
    let raw = Request::raw("é").show_schema().tools(&tools).tool_choice(ToolChoice::Required);
    let others = [raw, Request::new("").rank(["a", "b"]).max_tokens(3)];
    for (save, request) in [(saved.clone(), unasked(&model))].into_iter().chain(others.map(|it| (it.save(), it))) {
        assert_eq!(format!("{:?}", model.restore_request(&save).unwrap()), format!("{request:?}"));
    }
    *saved.last_mut().unwrap() ^= 1;
    for refused in [saved, fs::read(folder(2).join("small.save")).unwrap(), Request::new("Hi").stop("").save()] {
        assert!(matches!(model.restore_request(&refused), Err(superslm::Error::Save(_))));
    }
}

#[test]
fn a_saved_turn_comes_back_with_its_calls() {
    let turn = turn_with_a_call(&Model::open(folder(2).join("tools.sslm")).unwrap());
    let mut saved = fs::read(folder(2).join("turn.save")).unwrap();
    assert!(turn.tool_calls()[0].result().is_some() && turn.speaker().is_some());
    assert_eq!(Turn::restore(&saved).unwrap(), turn);
    for turn in [Turn::user(""), Turn::assistant("é"), Turn::new("a", "b")] {
        assert_eq!(Turn::restore(&turn.save()).unwrap(), turn);
    }
    *saved.last_mut().unwrap() ^= 1;
    for refused in [saved, Request::new("Hi").save()] {
        assert!(matches!(Turn::restore(&refused), Err(superslm::Error::Save(_))));
    }
}

/// A game that was patched to a new release still has its old model, and makes adapters and saves of the new version.
#[test]
fn new_adapters_and_saves_go_with_an_old_model() {
    let model = Model::open(folder(1).join("model.sslm")).unwrap();
    let adapter = Adapter::load(&model, random_adapter(&model, "new", 16)).unwrap();
    let mut mara = model.sequence().adapter(&adapter).build().unwrap();
    say(&mut mara, "Hi");
    let mut restored = model.restore(full_save(&mut mara)).build().unwrap();
    assert!(!restored.is_restored_from_text() && say(&mut restored, "?") == say(&mut mara, "?"));
}

/// A model with added tokens of every kind, and a template that folds the system prompt.
fn with_new_features() -> Vec<u8> {
    let mut checkpoint = Checkpoint::default();
    ["<gold>", "<npc>", "é"].into_iter().for_each(|text| checkpoint.add_token(text, false, false));
    ["lstrip", "rstrip"].into_iter().for_each(|flag| checkpoint.tokenizer["added_tokens"][2][flag] = true.into());
    checkpoint.tokenizer_config["chat_control_tokens"] = ["<npc>"].into();
    checkpoint.tokenizer_config["chat_template"] = crate::chat_formats::FOLDED_AND_STRIPPED.into();
    checkpoint.converted(|conversion| conversion.context(128))
}
