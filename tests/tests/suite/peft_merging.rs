//! Adapters that can only be merged: they change the tables, or bring text of their own. PEFT 0.22 is the rule.

use std::fs;

use serde_json::{Value, json};
use superslm::Model;
use superslm_convert::{AdapterConversion, Conversion};
use superslm_format::ModelFile;
use superslm_tests::{Checkpoint, Peft};

use crate::convert::{bytes, changed, convert_with, model};

const EMBEDDING: &str = "model.embed_tokens";
const HEAD: &str = "lm_head";

type Tensor = (Vec<usize>, Vec<f32>);

/// Small multiples of a power of two, whose sums and products are exact.
fn pattern(shape: [usize; 2], seed: usize) -> Tensor {
    (shape.to_vec(), (0..shape[0] * shape[1]).map(|index| ((index * index + seed) % 7) as f32 / 8.0 - 0.375).collect())
}

fn transposed((shape, values): &Tensor) -> Tensor {
    let values = (0..shape[1]).flat_map(|column| values[column..].iter().step_by(shape[1]).copied());
    (vec![shape[1], shape[0]], values.collect())
}

/// `table` plus twice `up` times `down`, as a rank of 4 and an alpha of 8 have it.
fn plus(mut table: Tensor, up: &Tensor, down: &Tensor) -> Tensor {
    for (index, value) in table.1.iter_mut().enumerate() {
        *value +=
            2.0 * (0..4).map(|inner| up.1[index / 128 * 4 + inner] * down.1[inner * 128 + index % 128]).sum::<f32>();
    }
    table
}

/// The tied checkpoint, with these tables in the place of its one.
fn with_tables(embedding: &Tensor, head: &Tensor) -> Checkpoint {
    changed(|checkpoint| {
        (checkpoint.dtype, checkpoint.config["vocab_size"]) = (safetensors::Dtype::F32, embedding.0[0].into());
        checkpoint.tensors.insert(format!("{EMBEDDING}.weight"), embedding.clone());
        checkpoint.tensors.insert(format!("{HEAD}.weight"), head.clone());
    })
}

#[test]
fn what_it_does_to_the_tables_is_merged_as_peft_loads_it() {
    let base = Checkpoint::default();
    let table = &base.tensors[&format!("{EMBEDDING}.weight")];
    let (up, down, rows) = (&pattern([300, 4], 1), &pattern([4, 128], 2), &pattern([2, 128], 3));
    let (new, other, grown) = (&pattern([300, 128], 4), &pattern([300, 128], 5), &pattern([310, 128], 6));
    let (up_t, down_t, tuned) = (&transposed(up), &transposed(down), &plus(table.clone(), up, down));
    let mut patched = table.clone();
    patched.1[290 * 128..][..128].copy_from_slice(&rows.1[..128]);
    patched.1[3 * 128..][..128].copy_from_slice(&rows.1[128..]);

    let on_head = [(HEAD, "lora_A.weight", down), (HEAD, "lora_B.weight", up)];
    let on_embedding = [(EMBEDDING, "lora_embedding_A", up_t), (EMBEDDING, "lora_embedding_B", down_t)];
    let trained = "token_adapter.trainable_tokens_delta";
    let cases: [(Value, Vec<_>, [&Tensor; 2]); 10] = [
        (json!({"target_modules": [HEAD]}), on_head.into(), [table, tuned]),
        (json!({"target_modules": ["embed_tokens"]}), on_embedding.into(), [tuned, table]),
        (
            json!({"target_modules": [EMBEDDING], "ensure_weight_tying": true}),
            [on_head, on_embedding].concat(),
            [tuned, tuned],
        ),
        // What lies under the LoRA is the one tied tensor.
        (json!({}), [&on_head[..], &[(HEAD, "base_layer.weight", new)]].concat(), [new, &plus(new.clone(), up, down)]),
        (json!({"modules_to_save": [HEAD]}), vec![(HEAD, "weight", new)], [table, new]),
        (
            json!({"modules_to_save": ["embed_tokens", HEAD]}),
            vec![(EMBEDDING, "weight", new), (HEAD, "weight", other), (HEAD, "original_module.weight", table)],
            [new, other],
        ),
        (json!({}), vec![(EMBEDDING, "weight", grown), (HEAD, "weight", grown)], [grown, grown]),
        (json!({"trainable_token_indices": [290, 3]}), vec![(EMBEDDING, trained, rows)], [&patched, &patched]),
        (json!({"trainable_token_indices": {HEAD: [290, 3]}}), vec![(HEAD, trained, rows)], [table, &patched]),
        (json!({}), vec![(EMBEDDING, "weight", new)], [new, new]),
    ];
    let (folder, loaded) = (base.folder(), model(&base));
    for (settings, tensors, [embedding, head]) in cases {
        let mut peft = Peft::new(&base, |_| 0);
        peft.config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        for (module, part, tensor) in tensors {
            peft.weights.tensors.insert(format!("base_model.model.{module}.{part}"), tensor.clone());
        }
        let merged = convert_with(Conversion::new(folder.path()).merge(peft.folder().path())).unwrap();
        assert!(merged == bytes(&with_tables(embedding, head)), "{settings}");
        assert_eq!(ModelFile::of_loaded(&Model::load(merged).unwrap()).config().tied_head, embedding == head);
        assert!(crate::peft::convert(&peft, &loaded).unwrap_err().contains("--merge"), "{settings}");
    }
}

#[test]
fn norms_and_biases_that_were_trained_are_merged() {
    let (base, mut peft) =
        (Checkpoint::qwen2(), Peft::new(&Checkpoint::qwen2(), |module| 4 * usize::from(module.ends_with("q_proj"))));
    peft.weights.tensors.values_mut().for_each(|(_, values)| values.fill(0.0));
    (peft.config["bias"], peft.config["modules_to_save"]) = ("all".into(), json!(["norm"]));
    let mut tuned = base.clone();
    for (name, saved_as) in [
        ("model.norm.weight", "model.norm.weight"),
        ("model.layers.0.self_attn.q_proj.bias", "model.layers.0.self_attn.q_proj.base_layer.bias"),
        ("model.layers.0.self_attn.v_proj.bias", "model.layers.0.self_attn.v_proj.bias"),
    ] {
        tuned.tensors.get_mut(name).unwrap().1[5] = 1.5;
        peft.weights.tensors.insert(format!("base_model.model.{saved_as}"), tuned.tensors[name].clone());
    }
    assert!(convert_with(Conversion::new(base.folder().path()).merge(peft.folder().path())).unwrap() == bytes(&tuned));
}

#[test]
fn its_own_tokens_template_and_end_token_are_merged_with_it_and_cannot_be_attached() {
    let (base, mut peft) = (Checkpoint::default(), Peft::new(&Checkpoint::default(), |_| 4));
    peft.weights.tensors.values_mut().for_each(|(_, values)| values.fill(0.0));
    let config = |name: &str, value: Value| changed(|checkpoint| checkpoint.tokenizer_config[name] = value);
    let with_token = changed(|checkpoint| checkpoint.add_token("<gold>", false, true));
    let reordered = changed(|checkpoint| checkpoint.tokenizer["model"]["merges"] = json!(["th e", "t h"]));
    let (folder, loaded) = (base.folder(), model(&base));
    for (tuned, files, refusal) in [
        (base.clone(), &["tokenizer.json", "tokenizer_config.json"][..], None),
        (config("pad_token", json!("[PAD]")), &["tokenizer.json", "tokenizer_config.json"], None),
        (config("pad_token", json!("[PAD]")), &["tokenizer_config.json"], None),
        (with_token, &["tokenizer.json"], Some("a token of its own, \"<gold>\"")),
        (config("extra_special_tokens", json!(["<|npc|>"])), &["tokenizer_config.json"], Some("a token of its own")),
        (reordered, &["tokenizer.json"], Some("a tokenizer of its own")),
        (config("eos_token", json!("<s>")), &["tokenizer_config.json"], Some("an end token of its own, \"<s>\"")),
        (
            config("chat_template", Checkpoint::qwen2().tokenizer_config["chat_template"].clone()),
            &["tokenizer_config.json"],
            Some("a chat template of its own"),
        ),
    ] {
        let (own, saved) = (peft.folder(), tuned.folder());
        files.iter().for_each(|name| _ = fs::copy(saved.path().join(name), own.path().join(name)).unwrap());
        assert!(
            convert_with(Conversion::new(folder.path()).merge(own.path())).unwrap() == bytes(&tuned),
            "{refusal:?}"
        );
        match (AdapterConversion::new(own.path(), &loaded).write(own.path().join("out.sslm")), refusal) {
            (Ok(summary), None) => assert_eq!(summary.name, "out"),
            (Err(error), Some(refusal)) => {
                assert!(error.to_string().contains(refusal) && error.to_string().contains("--merge"), "{error}");
            }
            other => panic!("{other:?}"),
        }
    }

    let own = peft.folder();
    fs::write(own.path().join("generation_config.json"), r#"{"eos_token_id": 258}"#).unwrap();
    let merged = Model::load(convert_with(Conversion::new(folder.path()).merge(own.path())).unwrap()).unwrap();
    assert_eq!(ModelFile::of_loaded(&merged).vocabulary().ends, [258, 259]);
    let attached = AdapterConversion::new(own.path(), &loaded).write(own.path().join("out.sslm"));
    assert!(attached.unwrap_err().to_string().contains("an end token of its own"));
}
