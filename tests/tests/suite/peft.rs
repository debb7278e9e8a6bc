//! Converting and merging PEFT's adapters.

use std::fs;

use serde_json::{Value, json};
use superslm::{Adapter, Model};
use superslm_convert::{AdapterConversion, Conversion};
use superslm_tests::{Checkpoint, Peft};

use crate::convert::{error_against, model};

const DOWN_A: &str = "base_model.model.model.layers.1.mlp.down_proj.lora_A.weight";

fn convert(peft: &Peft, base: &Model) -> Result<Adapter, String> {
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
fn a_template_beside_the_adapter_is_merged_with_it_or_reported() {
    let (base, peft) = (Checkpoint::default().folder(), Peft::new(&Checkpoint::default(), |_| 4).folder());
    let (plain, output) = (model(&Checkpoint::default()), base.path().join("out.sslm"));
    for (owner, is_other) in [(Checkpoint::default(), false), (Checkpoint::qwen2(), true)] {
        fs::write(peft.path().join("tokenizer_config.json"), owner.tokenizer_config.to_string()).unwrap();
        let made = AdapterConversion::new(peft.path(), &plain).write(&output).unwrap();
        assert_eq!((made.has_other_template, &*made.name), (is_other, "out"));
        Conversion::new(base.path()).merge(peft.path()).write(&output).unwrap();
        assert_eq!(Model::open(&output).unwrap().file().frames(), model(&owner).file().frames());
    }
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
    superslm::plumbing::replay(adapted, &base.file().goldens()[0], 1).unwrap();
}

#[test]
fn what_cannot_be_converted_is_refused_by_name() {
    let base = model(&Checkpoint::default());
    let changed = |change: &dyn Fn(&mut Peft)| {
        let mut peft = Peft::new(&Checkpoint::default(), |_| 4);
        change(&mut peft);
        peft
    };
    let config = |key: &str, value: Value| changed(&|peft| peft.config[key] = value.clone());
    let renamed = |name: &str| {
        changed(&|peft| _ = peft.weights.tensors.insert(name.to_owned(), peft.weights.tensors[DOWN_A].clone()))
    };
    let mut shallow = config("target_modules", json!(".*_proj"));
    shallow.weights.tensors.retain(|name, _| name.contains("layers.0"));
    for (peft, expected) in [
        (config("use_dora", json!(true)), "a DoRA adapter"),
        (config("modules_to_save", json!(["lm_head"])), "modules_to_save set to [\"lm_head\"]"),
        (config("peft_type", json!("IA3")), "peft_type set to \"IA3\""),
        (config("bias", json!("all")), "bias set to \"all\""),
        (config("init_lora_weights", json!("pissa")), "init_lora_weights set to \"pissa\""),
        (config("layer_replication", json!([[0, 2]])), "layer_replication"),
        (config("of_a_later_peft", json!(1)), "of_a_later_peft"),
        (config("r", json!(8)), "has rank 4, but adapter_config.json implies 8"),
        (config("lora_alpha", json!(1e300)), "is too large"),
        (config("alpha_pattern", json!({"(?!q)": 1})), "\"(?!q)\" in alpha_pattern"),
        (renamed("base_model.model.lm_head.lora_A.weight"), "the tensor base_model.model.lm_head.lora_A.weight"),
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
    }
}
