//! Converting and merging PEFT's adapters.

use std::fs;

use serde_json::{Value, json};
use superslm::{Adapter, Model};
use superslm_convert::{AdapterConversion, Conversion};
use superslm_format::ModelFile;
use superslm_tests::{Checkpoint, Peft};

use crate::convert::{convert_with, error_against, model};

const DOWN_A: &str = "base_model.model.model.layers.1.mlp.down_proj.lora_A.weight";

pub(crate) fn convert(peft: &Peft, base: &Model) -> Result<Adapter, String> {
    let (folder, scratch) = (peft.folder(), tempfile::tempdir().unwrap());
    let output = scratch.path().join("out.sslm");
    let outcome = AdapterConversion::new(folder.path(), base).name("pirate").write(&output);
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), usize::from(outcome.is_ok()));
    outcome.map(|_| Adapter::load(base, fs::read(output).unwrap()).unwrap()).map_err(|error| error.to_string())
}

fn check(base: &Checkpoint, peft: &Peft, scale: impl Fn(&str) -> f32) {
    let (wanted, plain, folders) = (peft.merged(base, scale), model(base), [base.folder(), peft.folder()]);
    let output = folders[0].path().join("merged.sslm");
    Conversion::new(folders[0].path()).merge(folders[1].path()).write(&output).unwrap();
    let attached = plain.sequence().adapter(&convert(peft, &plain).unwrap());
    let errors = [attached, Model::open(output).unwrap().sequence(), plain.sequence()]
        .map(|builder| error_against(&wanted, builder));
    assert!(errors[0] < 0.05 && errors[1] < 0.05 && errors[2] > 0.2, "{errors:?}");
}

#[test]
fn attached_or_merged_it_computes_what_peft_does_in_each_family() {
    for base in [Checkpoint::qwen2(), Checkpoint::qwen3(), Checkpoint::llama3()] {
        check(&base, &Peft::new(&base, |_| 4), |_| 2.0);
    }
}

#[test]
fn rslora_and_patterns_give_each_module_its_rank_and_scale() {
    let rank = |module: &str| match module {
        "model.layers.1.self_attn.q_proj" => 1,
        _ if module.ends_with("q_proj") => 20,
        _ => 4 * usize::from(module.ends_with("v_proj") || module.ends_with("up_proj")),
    };
    let alpha = |module: &str| if module.starts_with("model.layers.0.self_attn") { 2.0 } else { 8.0 };
    let (base, mut peft) = (Checkpoint::default(), Peft::new(&Checkpoint::default(), rank));
    // The first match counts, and a match starts after a dot.
    peft.config["rank_pattern"] = json!({"_proj": 9, "1.self_attn.q_proj": 1, "q_proj": 20});
    peft.config["alpha_pattern"] = json!({r"^model\.layers\.0\.self_attn\.[qv]_proj": 2, "v_proj": 8, "layers": 99});
    peft.config["target_modules"] = json!(["q_proj", "self_attn.v_proj", "up_proj", "down_proj", "proj"]);
    (peft.config["exclude_modules"], peft.config["layers_to_transform"]) = (json!(".*down.*"), json!([0, 1]));
    check(&base, &peft, |module| alpha(module) / rank(module) as f32);
    peft.config["use_rslora"] = true.into();
    check(&base, &peft, |module| alpha(module) / (rank(module) as f32).sqrt());
}

#[test]
fn an_untrained_adapter_changes_nothing() {
    let (base, mut peft) = (model(&Checkpoint::default()), Peft::new(&Checkpoint::default(), |_| 4));
    peft.weights
        .tensors
        .iter_mut()
        .filter(|(name, _)| name.contains("lora_B") || *name == DOWN_A)
        .for_each(|(_, (_, values))| values.fill(0.0));
    let adapted = base.sequence().adapter(&convert(&peft, &base).unwrap());
    let golden = ModelFile::of_loaded(&base).goldens()[0].clone();
    assert_eq!(superslm::verify::digests(adapted, &golden.prompt, golden.steps, 1).unwrap(), golden.digests);
}

#[test]
fn what_cannot_be_converted_is_refused_by_name() {
    let base = model(&Checkpoint::default());
    let checkpoint = Checkpoint::default().folder();
    let changed = |change: &dyn Fn(&mut Peft)| {
        let mut peft = Peft::new(&Checkpoint::default(), |_| 4);
        change(&mut peft);
        peft
    };
    let config = |key: &str, value: Value| changed(&|peft| peft.config[key] = value.clone());
    let renamed = |name: &str| {
        changed(&|peft| _ = peft.weights.tensors.insert(name.to_owned(), peft.weights.tensors[DOWN_A].clone()))
    };
    let mut later = config("of_a_later_peft", json!(1));
    later.config["peft_version"] = "0.23.0".into();
    let mut shallow = config("target_modules", json!(".*_proj"));
    shallow.weights.tensors.retain(|name, _| name.contains("layers.0"));
    for (peft, expected) in [
        (config("use_dora", json!(true)), "a DoRA adapter"),
        (config("peft_type", json!("IA3")), "peft_type set to \"IA3\""),
        (config("lora_bias", json!(true)), "lora_bias set to true"),
        (config("alora_invocation_tokens", json!([0])), "alora_invocation_tokens"),
        (config("modules_to_save", json!(["lm_head"])), "no tensor for lm_head, which is in modules_to_save"),
        (config("trainable_token_indices", json!([3])), "trainable_tokens_delta is missing"),
        (config("init_lora_weights", json!("pissa")), "init_lora_weights set to \"pissa\""),
        (config("layer_replication", json!([[0, 2]])), "layer_replication"),
        (later, "of_a_later_peft"),
        (config("r", json!(8)), "has rank 4, but adapter_config.json implies 8"),
        (config("lora_alpha", json!(1e300)), "is too large"),
        (config("alpha_pattern", json!({"(?!q)": 1})), "\"(?!q)\" in alpha_pattern"),
        (renamed("base_model.model.lm_head.lora_A.weight"), "lm_head.lora_B.weight is missing"),
        (renamed("base_model.model.score.weight"), "the tensor base_model.model.score.weight"),
        (renamed(&DOWN_A.replace(".1.", ".2.")), "another base model, someone/tiny: it has a layer 2"),
        (
            Peft::new(&Checkpoint::qwen3(), |_| 4),
            "another base model, someone/tiny: its model.layers.0.self_attn.q_proj",
        ),
        (shallow, "someone/tiny: it has no tensors for model.layers.1.self_attn.q_proj"),
        (config("target_modules", json!(["q_proj"])), "k_proj, which adapter_config.json does not target"),
        (Peft::new(&Checkpoint::default(), |_| 0), "no tensors"),
        (changed(&|peft| _ = peft.weights.tensors.remove(DOWN_A)), "down_proj.lora_A.weight is missing"),
        (changed(&|peft| peft.weights.tensors.get_mut(DOWN_A).unwrap().1[5] = f32::NAN), "holds a NaN"),
    ] {
        let message = convert(&peft, &base).unwrap_err();
        assert!(message.contains(expected), "{message}");
        let message = convert_with(Conversion::new(checkpoint.path()).merge(peft.folder().path())).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn settings_that_peft_ignores_are_accepted() {
    let (base, plain) = (model(&Checkpoint::default()), Peft::new(&Checkpoint::default(), |_| 4));
    let notes = json!({"peft_version": "0.22.0", "trainer_run": 7, "bias": "all", "modules_to_save": ["score"]});
    let later = json!({"peft_version": "1.0.0.dev0", "unsloth_load_in_4bit": true, "of_a_later_peft": null});
    for settings in [notes, later, json!({"init_lora_weights": "Gaussian", "task_type": null})] {
        let mut peft = plain.clone();
        peft.config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        assert_eq!(convert(&peft, &base), convert(&plain, &base));
    }
}
