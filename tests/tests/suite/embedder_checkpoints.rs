//! The conversion of embedders, and their tokenizers against the `tokenizers` crate.

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use serde_json::{Value, json};
use superslm::{Embedder, Embedding, Keep, Model, TextKind};
use superslm_tests::{Checkpoint, minilm, stride};
use tokenizers::Tokenizer;

use crate::tokenizer::{expected, texts};

fn modules(classes: &[&str], pooling: Value) -> Vec<(&'static str, Value)> {
    let module = |&class: &&str| {
        let path = if class == "Pooling" { "1" } else { "" };
        json!({"type": format!("sentence_transformers.models.{class}"), "path": path})
    };
    vec![("modules.json", classes.iter().map(module).collect()), ("1/config.json", pooling)]
}

fn pooled_by(mode: &str) -> Vec<(&'static str, Value)> {
    let mut pooling = json!({"pooling_mode_mean_tokens": false});
    pooling[format!("pooling_mode_{mode}")] = true.into();
    modules(&["Transformer", "Pooling", "Normalize"], pooling)
}

fn converted(checkpoint: &Checkpoint, files: &[(&str, Value)]) -> Embedder {
    let (bytes, summary) = checkpoint.to_embedder(files).unwrap();
    assert!(summary.cosine > 0.997 && summary.saturation.total() == 0, "{summary:?}");
    Embedder::load(bytes).inspect(|embedder| assert!(embedder.verify().is_ok())).unwrap()
}

fn embed(embedder: &Embedder, kind: TextKind, text: &str) -> Embedding {
    embedder.embed_as(kind, [text]).unwrap().finish().unwrap().remove(0)
}

fn length(values: &[i32]) -> f64 {
    values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt() / 65536.0
}

fn assert_agrees(embedder: &Embedder, mut oracle: Tokenizer, cases: u32) {
    let cases = cases / stride() as u32;
    oracle.with_padding(None).with_truncation(None).unwrap().set_encode_special_tokens(true);
    let outcome =
        TestRunner::new(Config { cases, failure_persistence: None, ..Config::default() }).run(&texts(), |text| {
            prop_assert_eq!(embedder.tokenize(&text).unwrap(), expected(&oracle, &text));
            Ok(())
        });
    outcome.unwrap();
}

#[test]
fn minilm_gives_the_crates_tokens_and_never_a_special_one() {
    let Some(minilm) = minilm() else { return };
    assert_agrees(&minilm.embedder, Tokenizer::from_file(minilm.folder.join("tokenizer.json")).unwrap(), 20_000);
    assert_eq!(minilm.embedder.tokenize("[SEP]").unwrap(), minilm.embedder.tokenize("[ sep ]").unwrap());
}

#[test]
fn so_do_word_piece_that_keeps_case_and_unigram() {
    let mut cased = Checkpoint::bert();
    cased.tokenizer["normalizer"]["lowercase"] = false.into();
    for checkpoint in [cased, Checkpoint::bert_with_unigram()] {
        assert_agrees(&converted(&checkpoint, &[]), checkpoint.tokenizer.to_string().parse().unwrap(), 20_000);
    }
}

#[test]
fn pooling_normalising_length_and_prefixes_come_from_the_files() {
    let bert = Checkpoint::bert();
    let bare = converted(&bert, &[]);
    let [mean, first, last] = ["mean_tokens", "cls_token", "lasttoken"]
        .map(|mode| embed(&converted(&bert, &pooled_by(mode)), TextKind::Plain, "the end"));
    let unnormalised = embed(&bare, TextKind::Plain, "the end");
    assert!(mean.cosine(&unnormalised) > 0.9999 && mean.cosine(&first) < 0.99 && first.cosine(&last) < 0.99);
    assert!((length(mean.values()) - 1.0).abs() < 0.001 && length(unnormalised.values()) > 2.0);

    let prompts = (
        "config_sentence_transformers.json",
        json!({"prompts": {"query": "a ", "document": "", "own": "b "}, "default_prompt_name": "own"}),
    );
    let short = converted(&bert, &[prompts, ("sentence_bert_config.json", json!({"max_seq_length": 20}))]);
    assert_eq!([bare.max_tokens(), short.max_tokens()], [62, 18]);
    for (kind, whole) in [(TextKind::Plain, "b c"), (TextKind::Query, "a c"), (TextKind::Passage, "c")] {
        assert_eq!(embed(&short, kind, "c"), embed(&bare, TextKind::Plain, whole));
    }
}

/// Qwen3-Embedding's checkpoint has no head, leaves `model.` out of its names, and ends each text with a token.
#[test]
fn a_decoder_gives_the_hidden_state_of_its_last_token() {
    let mut decoder = Checkpoint::qwen3();
    let model = Model::load(decoder.converted(|conversion| conversion)).unwrap();
    decoder.tensors = decoder.tensors.into_iter().map(|(name, it)| (name.replacen("model.", "", 1), it)).collect();
    decoder.tokenizer["post_processor"] = json!({
        "type": "TemplateProcessing",
        "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "</s>", "type_id": 0}}],
        "special_tokens": {"</s>": {"id": "</s>", "ids": [259], "tokens": ["</s>"]}},
    });
    let (embedder, text) = (converted(&decoder, &pooled_by("lasttoken")), "the </s> end");
    let (mut sequence, tokens) = (model.sequence().build().unwrap(), model.tokenize(text).unwrap());
    assert_eq!(embedder.tokenize(text).unwrap(), tokens);
    sequence.feed_tokens(&[&tokens[..], &[259]].concat(), Keep::Hidden).and_then(|()| sequence.flush()).unwrap();
    let (hidden, found) = (sequence.hidden().unwrap(), embed(&embedder, TextKind::Plain, text));
    let product: f64 = hidden.iter().zip(found.values()).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
    assert!(product / 65536f64.powi(2) / length(hidden) > 0.999);
}

#[test]
fn what_would_give_other_embeddings_is_refused_by_name() {
    let says = |checkpoint: &Checkpoint, files: &[_], expected: &str| {
        let message = checkpoint.to_embedder(files).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    };
    let bert = Checkpoint::bert();
    says(&bert, &pooled_by("max_tokens"), "max");
    says(&bert, &modules(&["Transformer", "Pooling", "Dense"], json!({})), "Dense");
    let prompts = json!({"prompts": {"query": "a ".repeat(32)}});
    says(&bert, &[("config_sentence_transformers.json", prompts)], "a prefix of 32 tokens");
    for (name, value) in [("add_eos_token", json!(true)), ("truncation_side", json!("left"))] {
        let mut decoder = Checkpoint::qwen3();
        decoder.tokenizer_config[name] = value;
        says(&decoder, &pooled_by("lasttoken"), name);
    }
    let settings = [
        ("hidden_act", json!("relu"), "hidden_act"),
        ("position_embedding_type", json!("relative_key"), "position_embedding_type"),
        ("model_type", json!("mpnet"), "mpnet"),
        ("num_hidden_layers", json!(1), "encoder.layer.1"),
        ("num_hidden_layers", json!(3), "encoder.layer.2"),
    ];
    for (name, value, expected) in settings {
        let mut changed = bert.clone();
        changed.config[name] = value;
        says(&changed, &[], expected);
    }
}
