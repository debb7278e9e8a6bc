//! Small checkpoints with what sets each family apart: in its weights, its tokenizer and its template.

use serde_json::{Value, json};

use crate::Checkpoint;
use crate::checkpoint::{HIDDEN, added_token, noise};

const QWEN2_TEMPLATE: &str = "\
{% if messages[0].role != 'system' %}<s>system\nBe kind.</s>\n{% endif %}\
{% for message in messages %}<s>{{ message.role }}\n\
{% generation %}{{ message.content }}{% endgeneration %}</s>\n{% endfor %}\
{% if add_generation_prompt %}<s>assistant\n{% endif %}";

/// A turn of the model's keeps its thought only if it is the last.
const QWEN3_TEMPLATE: &str = r"
{%- for message in messages %}
    {{- '<s>' + message.role + '\n' }}
    {%- if message.role == 'assistant' and loop.last %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
    {{- message.content.split('</think>')[-1] + '</s>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<s>assistant\n' }}
    {%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}
{%- endif %}";

const LLAMA3_TEMPLATE: &str = r"
{{- bos_token + '<s>system\n\nToday: ' + strftime_now('%d %b %Y') + '\n\n' }}
{%- if messages[0].role == 'system' %}{{ messages[0].content.strip() }}{% endif %}
{{- '</s>' }}
{%- for message in messages if message.role != 'system' %}
    {{- '<s>' + message.role + '\n\n' + message.content | trim + '</s>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<s>assistant\n\n' }}{% endif %}";

impl Checkpoint {
    /// With biases, which are in the hundreds in the last layer's keys.
    pub fn qwen2() -> Self {
        let mut checkpoint = Self::of("qwen2", QWEN2_TEMPLATE, "");
        for (layer, (module, rows)) in (0..2).flat_map(|n| [("q", HIDDEN), ("k", 64), ("v", 64)].map(|part| (n, part)))
        {
            let mut values = noise(rows + layer, rows, 64.0);
            if (layer, module) == (1, "k") {
                (values[29], values[31], values[62]) = (150.0, -220.0, 90.0);
            }
            checkpoint
                .tensors
                .insert(format!("model.layers.{layer}.self_attn.{module}_proj.bias"), (vec![rows], values));
        }
        checkpoint
    }

    /// With heads of 128, which its config does not mention, and head norms with an outlier.
    pub fn qwen3() -> Self {
        let mut checkpoint = Self::of("qwen3", QWEN3_TEMPLATE, "");
        for layer in 0..2 {
            let name = |module: &str| format!("model.layers.{layer}.self_attn.{module}.weight");
            let shapes = [("q", [256, HIDDEN]), ("k", [128, HIDDEN]), ("v", [128, HIDDEN]), ("o", [HIDDEN, 256])];
            for (seed, (module, shape)) in shapes.into_iter().enumerate() {
                let values = noise(seed + 4 * layer, shape[0] * shape[1], 256.0);
                checkpoint.tensors.insert(name(&format!("{module}_proj")), (shape.to_vec(), values));
            }
            for (seed, (norm, outlier)) in [("q_norm", 1.0 / 64.0), ("k_norm", 64.0)].into_iter().enumerate() {
                let mut gains: Vec<_> = noise(seed, 128, 64.0).iter().map(|value| 1.0 + value).collect();
                [50, 114].into_iter().for_each(|index| gains[index] *= outlier);
                checkpoint.tensors.insert(name(norm), (vec![128], gains));
            }
        }
        ["<think>", "</think>"].into_iter().for_each(|mark| checkpoint.add_token(mark, false, false));
        checkpoint
    }

    /// With scaled RoPE, a head of its own, and a token that starts every text.
    pub fn llama3() -> Self {
        let mut checkpoint = Self::of("llama", LLAMA3_TEMPLATE, "{1,3}");
        checkpoint.config["rope_scaling"] = json!({
            "rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        });
        checkpoint.config["tie_word_embeddings"] = false.into();
        let shape = checkpoint.tensors["model.embed_tokens.weight"].0.clone();
        checkpoint.tensors.insert("lm_head.weight".to_owned(), (shape.clone(), noise(7, shape[0] * shape[1], 256.0)));

        checkpoint.add_token("<|begin|>", true, false);
        let text = json!({"Sequence": {"id": "A", "type_id": 0}});
        let start = json!({
            "type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<|begin|>", "type_id": 0}}, text],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<|begin|>": {"id": "<|begin|>", "ids": [260], "tokens": ["<|begin|>"]}},
        });
        let bytes = checkpoint.tokenizer["pre_tokenizer"]["pretokenizers"][1].clone();
        checkpoint.tokenizer["post_processor"] = json!({"type": "Sequence", "processors": [bytes, start]});
        (checkpoint.tokenizer["normalizer"], checkpoint.tokenizer["model"]["ignore_merges"]) =
            (Value::Null, true.into());
        checkpoint.tokenizer_config["bos_token"] = json!({"content": "<|begin|>"});
        checkpoint
    }

    fn of(model_type: &str, template: &str, digits: &str) -> Self {
        let mut checkpoint = Self::default();
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        checkpoint.config["model_type"] = model_type.into();
        checkpoint.tokenizer_config["chat_template"] = template.into();
        checkpoint.tokenizer["normalizer"] = json!({"type": "NFC"});
        checkpoint.tokenizer["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false},
            {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false},
        ]});
        checkpoint
    }

    /// Adds a token after all that it has.
    pub fn add_token(&mut self, content: &str, special: bool, normalized: bool) {
        let added = self.tokenizer["added_tokens"].as_array_mut().unwrap();
        let id = added[added.len() - 1]["id"].as_u64().unwrap() + 1;
        added.push(added_token(id, content, special, normalized));
    }
}
