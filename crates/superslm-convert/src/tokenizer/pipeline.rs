//! The steps of `tokenizer.json` around its merges.

use serde::Deserialize;
use serde_json::Value;
use superslm_format::SplitRule;

use super::pattern::{Pattern, Run};

/// Read first, since other kinds of tokenizer give their vocabulary in other shapes.
#[derive(Deserialize)]
pub(super) struct Pipeline {
    #[serde(default, deserialize_with = "crate::json::part")]
    normalizer: Value,
    #[serde(default, deserialize_with = "crate::json::part")]
    pre_tokenizer: Value,
    #[serde(default, deserialize_with = "crate::json::part")]
    pub(super) post_processor: Value,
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
        if model.byte_fallback == Some(true) {
            if !self.only_marks_spaces() || model.ignore_merges == Some(true) {
                return Err("a SentencePiece tokenizer that does more to its text than Gemma's does".to_owned());
            }
            return Ok(Rules { normalises: false, split: SplitRule::SentencePiece, start: self.start_token()? });
        }
        if let Some(normalizer) = normalizers.iter().find(|normalizer| normalizer["type"] != "NFC") {
            return Err(format!("a tokenizer with the normalizer {}", normalizer["type"]));
        }
        Ok(Rules { normalises: !normalizers.is_empty(), split: self.split_rule()?, start: self.start_token()? })
    }

    /// Whether spaces become SentencePiece's mark and nothing else happens. A split at spaces then finds none.
    fn only_marks_spaces(&self) -> bool {
        let is_at_spaces = |step: &Value, kind: &str| step["type"] == kind && step["pattern"]["String"] == " ";
        let marks =
            |step: &Value| is_at_spaces(step, "Replace") && step["content"] == SplitRule::SPACE_MARK.to_string();
        matches!(steps(&self.normalizer, "normalizers"), [step] if marks(step))
            && steps(&self.pre_tokenizer, "pretokenizers")
                .iter()
                .all(|step| is_at_spaces(step, "Split") && step["invert"] != true)
    }

    fn split_rule(&self) -> Result<SplitRule, String> {
        use Pattern::{Gpt2, Llama3, Numbers};

        let rule = match self.patterns().as_deref() {
            Some([Gpt2]) => Some(SplitRule::Gpt2),
            Some([Numbers(Run::One), Gpt2]) => Some(SplitRule::DigitsThenGpt2),
            Some([Llama3(Run::One)]) => Some(SplitRule::Qwen2),
            Some([Llama3(Run::Three)]) => Some(SplitRule::Llama3),
            Some([Numbers(Run::Three), Llama3(Run::Three | Run::Any)]) => Some(SplitRule::DigitsThenLlama3),
            _ => None,
        };
        rule.ok_or_else(|| format!("a tokenizer with the pre-tokenizer {:.300}", self.pre_tokenizer.to_string()))
    }

    /// What a byte-level pre-tokenizer splits by, in order.
    fn patterns(&self) -> Option<Vec<Pattern>> {
        let (last, splits) = steps(&self.pre_tokenizer, "pretokenizers").split_last()?;
        let mut patterns = splits.iter().map(pattern_of).collect::<Option<Vec<_>>>()?;
        patterns.extend((last["use_regex"] != false).then_some(Pattern::Gpt2));
        (last["type"] == "ByteLevel" && last["add_prefix_space"] == false).then_some(patterns)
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

/// The pattern whose matches a step makes words of, with the text between them.
fn pattern_of(step: &Value) -> Option<Pattern> {
    if step["type"] == "Digits" {
        return (step["individual_digits"] == true).then_some(Pattern::Numbers(Run::One));
    }
    let pattern = Pattern::spelt(step["pattern"]["Regex"].as_str().filter(|_| step["type"] == "Split")?)?;
    // To remove what does not match changes nothing if all text matches.
    let keeps_matches = step["behavior"] == "Removed" && step["invert"] == true;
    (step["behavior"] == "Isolated" || keeps_matches && !matches!(pattern, Pattern::Numbers(_))).then_some(pattern)
}

/// The steps of a stage, which is null, one step, or a sequence under `list`.
pub(crate) fn steps<'a>(stage: &'a Value, list: &str) -> &'a [Value] {
    match stage[list].as_array() {
        Some(steps) => steps,
        None if stage.is_null() => &[],
        None => std::slice::from_ref(stage),
    }
}
