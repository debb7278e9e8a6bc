//! Checkpoints of embedders.

use std::fs;

use serde_json::{Map, Value, json};
use superslm_convert::{EmbedderConversion, EmbedderSummary, Error};

use crate::Checkpoint;
use crate::checkpoint::{FEED_FORWARD, HIDDEN, added_token, noise};

const SPECIAL: [&str; 4] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"];
const ROWS: usize = 300;
const POSITIONS: usize = 64;

/// Single characters, and then a few longer pieces.
fn pieces() -> impl Iterator<Item = String> {
    let longer = ["th", "the", "he", "in", "ing", "and", "an", "ee", "eee"];
    ('a'..='z').chain('0'..='9').chain(".,?!'é一αб".chars()).map(String::from).chain(longer.map(String::from))
}

fn with_frame(mut tokenizer: Value) -> Value {
    tokenizer["added_tokens"] = (0..).zip(SPECIAL).map(|(id, text)| added_token(id, text, true, false)).collect();
    tokenizer["post_processor"] = json!({"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]});
    tokenizer
}

impl Checkpoint {
    /// A BERT with four heads of 32, and WordPiece.
    pub fn bert() -> Self {
        let config = json!({
            "model_type": "bert", "hidden_size": HIDDEN, "intermediate_size": FEED_FORWARD, "num_hidden_layers": 2,
            "num_attention_heads": 4, "vocab_size": ROWS, "max_position_embeddings": POSITIONS,
        });
        let words = SPECIAL.map(String::from).into_iter().chain(pieces()).chain(pieces().map(|it| format!("##{it}")));
        let vocab: Map<_, _> = words.zip((0..).map(Value::from)).collect();
        let tokenizer = with_frame(json!({
            "normalizer": {
                "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true,
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": {
                "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 20, "vocab": vocab,
            },
        }));

        let mut shapes = vec![("embeddings.LayerNorm".to_owned(), vec![HIDDEN])];
        for layer in 0..2 {
            let square = ["self.query", "self.key", "self.value", "output.dense"];
            let square = square.map(|name| (format!("attention.{name}"), vec![HIDDEN, HIDDEN]));
            let others = [
                ("attention.output.LayerNorm", vec![HIDDEN]),
                ("intermediate.dense", vec![FEED_FORWARD, HIDDEN]),
                ("output.dense", vec![HIDDEN, FEED_FORWARD]),
                ("output.LayerNorm", vec![HIDDEN]),
            ];
            let all = square.into_iter().chain(others.map(|(name, shape)| (name.to_owned(), shape)));
            shapes.extend(all.map(|(name, shape)| (format!("encoder.layer.{layer}.{name}"), shape)));
        }
        let mut checkpoint = Self { config, tokenizer, tokenizer_config: json!({}), ..Self::default() };
        checkpoint.tensors.clear();
        for (seed, (name, shape)) in shapes.into_iter().enumerate() {
            let (mean, spread) = if shape.len() == 1 { (1.0, 64.0) } else { (0.0, 256.0) };
            let weights = noise(seed, shape.iter().product(), spread).into_iter().map(|value| mean + value).collect();
            checkpoint.tensors.insert(format!("{name}.bias"), (vec![shape[0]], noise(100 + seed, shape[0], 256.0)));
            checkpoint.tensors.insert(format!("{name}.weight"), (shape, weights));
        }
        for (name, rows) in [("word", ROWS), ("position", POSITIONS), ("token_type", 2)] {
            let table = (vec![rows, HIDDEN], noise(rows, rows * HIDDEN, 256.0));
            checkpoint.tensors.insert(format!("embeddings.{name}_embeddings.weight"), table);
        }
        checkpoint
    }

    /// The same with Unigram, whose scores often tie.
    pub fn bert_with_unigram() -> Self {
        let words = pieces().chain(pieces().map(|it| format!("▁{it}"))).chain(["▁".to_owned()]);
        let scored = words.enumerate().map(|(index, text)| json!([text, -1.25 * (2 + index % 5) as f64]));
        let vocab = Vec::from_iter(SPECIAL.map(|text| json!([text, 0.0])).into_iter().chain(scored));
        let marks = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"});
        let tokenizer = with_frame(json!({
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, marks]},
            "model": {"type": "Unigram", "unk_id": 1, "vocab": vocab},
        }));
        Self { tokenizer, ..Self::bert() }
    }

    /// Converts it to an embedder, with these JSON files beside it.
    pub fn to_embedder(&self, files: &[(&str, Value)]) -> Result<(Vec<u8>, EmbedderSummary), Error> {
        let folder = self.folder();
        for (name, value) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, value.to_string())).unwrap();
        }
        let path = folder.path().join("out.sslm");
        EmbedderConversion::new(folder.path()).write(&path).map(|summary| (fs::read(path).unwrap(), summary))
    }
}
