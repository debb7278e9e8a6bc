use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use superslm::{FormatError, Model};
use superslm_convert::Fidelity;
use superslm_format::{
    ARITHMETIC_VERSION, AdapterFile, Attention, Bytes, Container, IndexFile, Kind, ModelFile, ReadError, hex,
};

use crate::source::{self, Opened};

#[derive(Args)]
pub(crate) struct Inspect {
    /// The .sslm file of a model, an adapter, an embedder or an index; a checkpoint folder; or a Hugging Face name
    file: PathBuf,
    /// Prints JSON, with every section on its own
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        match Bytes::read(&self.file, Kind::Adapter, 1).and_then(|bytes| Ok(AdapterFile::new(bytes)?)) {
            Ok(adapter) => self.print(adapter_facts(&adapter), adapter.container(), out),
            Err(ReadError::Format(FormatError::Kind { found: "an index", .. })) => {
                let read = Bytes::read(&self.file, Kind::Index, 1).and_then(|bytes| Ok(IndexFile::new(bytes)?));
                let index = read.with_context(|| format!("cannot load {}", self.file.display()))?;
                self.print(index_facts(&index), index.container(), out)
            }
            Err(ReadError::Io(_) | ReadError::Format(FormatError::Kind { .. })) => {
                match source::open_either(&self.file, crate::engine::plain_builder())? {
                    Opened::Model(model) => {
                        let file = ModelFile::of_loaded(&model);
                        self.print(facts(&model, &file), file.container(), out)
                    }
                    Opened::Embedder(embedder) => {
                        let file = ModelFile::on_threads(Bytes::new(embedder)?, Kind::Embedder, 1)?;
                        self.print(embedder_facts(&file), file.container(), out)
                    }
                }
            }
            Err(error) => Err(error).with_context(|| format!("cannot load {}", self.file.display())),
        }
    }

    fn print(&self, mut facts: Value, container: &Container, out: &mut impl Write) -> Result<()> {
        let mut sections: Vec<_> = container.sections().collect();
        sections.sort_by_key(|section| section.offset);
        if self.json {
            let entries =
                sections.iter().map(|s| json!({"name": s.id.to_string(), "offset": s.offset, "bytes": s.length}));
            facts["sections"] = entries.collect();
            return Ok(writeln!(out, "{facts:#}")?);
        }

        for (group, fields) in facts.as_object().into_iter().flatten() {
            writeln!(out, "{group}")?;
            for (name, value) in fields.as_object().into_iter().flatten() {
                writeln!(out, "  {:<31}{}", name.replace('_', " "), value.to_string().trim_matches('"'))?;
            }
        }
        let mut by_tag = BTreeMap::<_, (usize, u64)>::new();
        for section in sections {
            let (count, bytes) = by_tag.entry(section.id.tag()).or_default();
            (*count, *bytes) = (*count + 1, *bytes + section.length);
        }
        writeln!(out, "sections")?;
        by_tag.iter().try_for_each(|(tag, (count, bytes))| writeln!(out, "  {tag} x{count:<25}{bytes} bytes"))?;
        Ok(())
    }
}

fn file_facts(file: &Container) -> Value {
    json!({"identity": hex(file.identity()), "format_version": file.version(), "arithmetic_version": ARITHMETIC_VERSION})
}

fn index_facts(index: &IndexFile) -> Value {
    let head = index.head();
    json!({
        "file": file_facts(index.container()),
        "index": {"passages": index.passages().count(), "embedder": hex(&head.embedder), "dimensions": head.width},
        "memory": {"file_bytes": index.container().size()},
    })
}

fn embedder_facts(file: &ModelFile) -> Value {
    let (config, settings) = (file.config(), file.embedder().expect("it was opened as one"));
    let real = |fixed: i32| f64::from(fixed) / f64::from(1 << superslm::FRACTION_BITS);
    json!({
        "file": file_facts(file.container()),
        "checkpoint": {"model_type": file.origin().map(|origin| origin.model_type), "cosine": real(settings.fidelity)},
        "shape": {
            "layers": config.layers.len(),
            "hidden": config.hidden,
            "feed_forward": config.feed_forward,
            "heads": config.heads,
            "head_dim": config.head_dim,
            "vocabulary": config.vocabulary,
        },
        "embedder": {
            "tokenizer": file.pieces().map_or("BPE".to_owned(), |pieces| format!("{:?}", pieces.rule)),
            "pooling": format!("{:?}", settings.pooling).to_lowercase(),
            "normalises": settings.normalises,
            "plain_prefix": settings.prefixes[0],
            "query_prefix": settings.prefixes[1],
            "passage_prefix": settings.prefixes[2],
            "cosine_of_unrelated_texts": real(settings.baselines[0]),
        },
        "limits": {"context": config.context},
        "memory": {"file_bytes": file.container().size(), "video_bytes": superslm_gpu::video_memory(file, true)},
    })
}

fn adapter_facts(adapter: &AdapterFile) -> Value {
    let ranks: Vec<_> = adapter
        .config()
        .modules()
        .filter_map(|(layer, module)| adapter.low_rank(layer, module))
        .map(|low_rank| low_rank.rank())
        .collect();
    json!({
        "file": file_facts(adapter.container()),
        "adapter": {
            "name": adapter.name(),
            "base": hex(adapter.base()),
            "modules": ranks.len(),
            "largest_padded_rank": ranks.iter().max(),
        },
        "memory": {"file_bytes": adapter.container().size()},
    })
}

fn facts(model: &Model, file: &ModelFile) -> Value {
    let config = file.config();
    let layers = 0..config.layers.len();
    let attending = |is_so: fn(Attention) -> bool| -> Vec<_> {
        layers.clone().filter(|&layer| config.layers[layer].attention().is_some_and(is_so)).collect()
    };
    let fidelity = Fidelity::of(model);
    json!({
        "file": {
            "identity": hex(file.container().identity()),
            "format_version": file.container().version(),
            "arithmetic_version": ARITHMETIC_VERSION,
            "golden_runs": file.goldens().len(),
        },
        "checkpoint": {
            "model_type": file.origin().map(|origin| origin.model_type),
            "kl": fidelity.map(Fidelity::kl),
            "top1": fidelity.map(Fidelity::top1),
        },
        "shape": {
            "layers": layers.len(),
            "hidden": config.hidden,
            "feed_forward": config.feed_forward,
            "heads": config.heads,
            "kv_heads": config.kv_heads,
            "head_dim": config.head_dim,
            "vocabulary": config.vocabulary,
            "weights_in_4_bits": file.packed().map(|packed| packed.scales.len() * packed.columns).sum::<usize>(),
            "tied_head": config.tied_head,
            "biases": config.biases().next().is_some(),
            "head_norms": !attending(|attention| attention.qk_norm).is_empty(),
            "wide_key_layers": attending(|attention| attention.wide_keys),
            "window": config.layers.iter().find_map(|spec| spec.attention()?.window),
            "window_layers": attending(|attention| attention.window.is_some()),
            "convolution_layers": layers.clone().filter(|&layer| config.taps(layer) > 0).collect::<Vec<_>>(),
            "layer_units_per_token": model.units_per_token(),
        },
        "text": {
            "tokens": file.vocabulary().count(),
            "end_tokens": file.vocabulary().ends,
            "chat_template": model.has_chat_template(),
            "thinking": model.can_think(),
            "tool_format": file.chat_format().map(|chat| if chat.layout.tools.is_some() { "own" } else { "plain" }),
            "schemas": file.schemas().iter().map(|schema| schema.name).collect::<Vec<_>>(),
        },
        "limits": {
            "context": config.context,
            "largest_residual": 1u32 << (30 - config.residual_point),
        },
        "memory": {
            "file_bytes": file.container().size(),
            "video_bytes": model.video_memory(false),
            "video_bytes_with_head_on_host": model.video_memory(true),
            "kv_bytes_per_token": config.token_kv_bytes(),
            "kv_bytes_at_full_context": config.token_kv_bytes() as u64 * config.context as u64,
        },
    })
}
