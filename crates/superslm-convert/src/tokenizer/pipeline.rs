//! The steps of `tokenizer.json` around its merges.

use serde::Deserialize;
use serde_json::Value;
use superslm_format::SplitRule;

/// The pattern that Qwen2 and Llama 3 share, before and after what it says of numbers.
const PATTERN: [&str; 2] = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
];

/// Read first, since other kinds of tokenizer give their vocabulary in other shapes.
#[derive(Deserialize)]
pub(super) struct Pipeline {
    #[serde(default, deserialize_with = "crate::json::part")]
    normalizer: Value,
    #[serde(default, deserialize_with = "crate::json::part")]
    pre_tokenizer: Value,
    #[serde(default, deserialize_with = "crate::json::part")]
    post_processor: Value,
    #[serde(default, deserialize_with = "crate::json::part")]
    pub(super) padding: Value,
    pub(super) model: Options,
}

#[derive(Deserialize)]
pub(super) struct Options {
    r#type: Option<String>,
    pub(super) unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    dropout: Option<f64>,
    byte_fallback: Option<bool>,
    pub(super) ignore_merges: Option<bool>,
}

pub(super) struct Rules {
    pub(super) normalises: bool,
    pub(super) split: SplitRule,
    pub(super) start: Option<u32>,
}

impl Pipeline {
    /// The rules, or what stands in the way.
    pub(super) fn rules(&self) -> Result<Rules, String> {
        let model = &self.model;
        let is_set = |text: &Option<String>| text.as_deref().is_some_and(|text| !text.is_empty());
        let options = [
            ("a SentencePiece tokenizer (it has byte_fallback)", model.byte_fallback == Some(true)),
            ("a SentencePiece tokenizer (it has a Unigram model)", model.r#type.as_deref() == Some("Unigram")),
            ("a tokenizer with dropout", model.dropout.is_some_and(|dropout| dropout != 0.0)),
            ("a tokenizer with continuing_subword_prefix", is_set(&model.continuing_subword_prefix)),
            ("a tokenizer with end_of_word_suffix", is_set(&model.end_of_word_suffix)),
        ];
        if let Some((option, _)) = options.into_iter().find(|&(_, set)| set) {
            return Err(option.to_owned());
        }
        if let Some(kind) = model.r#type.as_deref().filter(|&kind| kind != "BPE") {
            return Err(format!("a tokenizer with a {kind} model"));
        }
        let normalizers = steps(&self.normalizer, "normalizers");
        if let Some(normalizer) = normalizers.iter().find(|normalizer| normalizer["type"] != "NFC") {
            return Err(format!("a tokenizer with the normalizer {}", normalizer["type"]));
        }
        Ok(Rules { normalises: !normalizers.is_empty(), split: self.split_rule()?, start: self.start_token()? })
    }

    fn split_rule(&self) -> Result<SplitRule, String> {
        let is_byte_level = |step: &Value, splits: bool| {
            step["type"] == "ByteLevel" && step["add_prefix_space"] == false && (step["use_regex"] != false) == splits
        };
        let numbers = |step: &Value| {
            let is_split = step["type"] == "Split" && step["behavior"] == "Isolated" && step["invert"] != true;
            let pattern = step["pattern"]["Regex"].as_str().filter(|_| is_split)?;
            match pattern.strip_prefix(PATTERN[0])?.strip_suffix(PATTERN[1])? {
                "" => Some(SplitRule::Qwen2),
                "{1,3}" => Some(SplitRule::Llama3),
                _ => None,
            }
        };
        let rule = match steps(&self.pre_tokenizer, "pretokenizers") {
            [last] if is_byte_level(last, true) => Some(SplitRule::Gpt2),
            [first, last] if is_byte_level(last, true) => {
                (first["type"] == "Digits" && first["individual_digits"] == true).then_some(SplitRule::DigitsThenGpt2)
            }
            [first, last] if is_byte_level(last, false) => numbers(first),
            _ => None,
        };
        rule.ok_or_else(|| format!("a tokenizer with the pre-tokenizer {:.300}", self.pre_tokenizer.to_string()))
    }

    /// The one token that the post-processor may put before a text.
    fn start_token(&self) -> Result<Option<u32>, String> {
        let start = |step: &Value| match step["single"].as_array()?.as_slice() {
            [text] if text["Sequence"].is_object() => Some(None),
            [first, text] if text["Sequence"].is_object() => {
                let [id] = step["special_tokens"][first["SpecialToken"]["id"].as_str()?]["ids"].as_array()?.as_slice()
                else {
                    return None;
                };
                u32::try_from(id.as_u64()?).ok().map(Some)
            }
            _ => None,
        };
        let mut others = steps(&self.post_processor, "processors").iter().filter(|step| step["type"] != "ByteLevel");
        let start = others.next().map_or(Some(None), start).filter(|_| others.next().is_none());
        start.ok_or_else(|| "a tokenizer whose post-processor adds more than one token before the text".to_owned())
    }
}

/// The steps of a stage, which is null, one step, or a sequence under `list`.
fn steps<'a>(stage: &'a Value, list: &str) -> &'a [Value] {
    match stage[list].as_array() {
        Some(steps) => steps,
        None if stage.is_null() => &[],
        None => std::slice::from_ref(stage),
    }
}
