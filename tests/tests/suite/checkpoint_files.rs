//! Which of a folder's files count, when a fine-tuner has saved one model over another. transformers 5.27 is the rule.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use superslm::Model;
use superslm_convert::{AdapterConversion, Conversion, Error};
use superslm_format::ModelFile;
use superslm_tests::{Checkpoint, Peft};

use crate::convert::{bytes, changed, convert, convert_with, model};

const EMBEDDING: &str = "model.embed_tokens.weight";
const NORM: &str = "model.norm.weight";

fn tuned() -> Checkpoint {
    changed(|checkpoint| checkpoint.tensors.get_mut(NORM).unwrap().1[0] = 2.0)
}

/// Writes every tensor into `shard`, and an index that says so.
fn write_sharded(checkpoint: &Checkpoint, folder: &Path, index: &str, shard: &str) {
    fs::create_dir_all(folder.join(shard).parent().unwrap()).unwrap();
    checkpoint.write_tensors(&folder.join(shard), |_| true);
    let map: Value = checkpoint.tensors.keys().map(|name| (name.clone(), shard)).collect();
    fs::write(folder.join(index), json!({"weight_map": map}).to_string()).unwrap();
}

#[test]
fn a_single_file_comes_before_an_index_and_a_named_file_before_both() {
    let (old, new) = (Checkpoint::default(), tuned());
    let folder = new.folder();
    write_sharded(&old, folder.path(), "model.safetensors.index.json", "shards/old.safetensors");
    fs::write(folder.path().join("pytorch_model.bin"), "older still").unwrap();
    assert!(convert(folder.path()).unwrap() == bytes(&new));
    fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    assert!(convert(folder.path()).unwrap() == bytes(&old));

    for named in ["new.safetensors", "new.safetensors.index.json"] {
        let folder = changed(|checkpoint| checkpoint.config["transformers_weights"] = named.into()).folder();
        assert!(convert(folder.path()).unwrap_err().contains(&format!("it has no {named}")));
        write_sharded(&new, folder.path(), "new.safetensors.index.json", "new.safetensors");
        assert!(convert(folder.path()).unwrap() == bytes(&new));
    }
}

#[test]
fn the_last_shard_that_has_a_tensor_counts() {
    let folder = Checkpoint::default().folder();
    fs::rename(folder.path().join("model.safetensors"), folder.path().join("a.safetensors")).unwrap();
    tuned().write_tensors(&folder.path().join("b.safetensors"), |name| name == NORM);
    let index = json!({"weight_map": {NORM: "a.safetensors", EMBEDDING: "b.safetensors"}});
    fs::write(folder.path().join("model.safetensors.index.json"), index.to_string()).unwrap();
    assert!(convert(folder.path()).unwrap() == bytes(&tuned()));
}

#[test]
fn no_name_leads_out_of_the_folder() {
    for name in ["../other.safetensors", "/other.safetensors", "a/../../b.safetensors", ""] {
        let named = changed(|checkpoint| checkpoint.config["transformers_weights"] = name.into()).folder();
        let sharded = Checkpoint::default().folder();
        fs::remove_file(sharded.path().join("model.safetensors")).unwrap();
        let index = json!({"weight_map": {NORM: name}}).to_string();
        fs::write(sharded.path().join("model.safetensors.index.json"), index).unwrap();
        for folder in [named, sharded] {
            assert!(convert(folder.path()).unwrap_err().contains("is not a file inside its folder"), "{name}");
        }
    }
}

#[test]
fn tensors_are_found_under_each_name_that_transformers_accepts() {
    let renamed = |rename: fn(&str) -> String| {
        changed(|checkpoint| {
            checkpoint.tensors =
                checkpoint.tensors.iter().map(|(name, tensor)| (rename(name), tensor.clone())).collect();
        })
    };
    let only_head = renamed(|name| name.replace("model.embed_tokens", "lm_head"));
    let with_critic = changed(|checkpoint| {
        checkpoint.tensors.insert("v_head.summary.weight".to_owned(), checkpoint.tensors[NORM].clone());
    });
    for checkpoint in [&only_head, &renamed(|name| name.replace("model.", "")), &with_critic] {
        assert!(bytes(checkpoint) == bytes(&Checkpoint::default()));
    }
    let mut untied = only_head;
    untied.config["tie_word_embeddings"] = false.into();
    assert!(convert(untied.folder().path()).unwrap_err().contains("embed_tokens.weight is missing"));
}

#[test]
fn an_adapter_beside_the_weights_is_merged_once() {
    let (peft, plain) = (Peft::new(&Checkpoint::default(), |_| 4), Checkpoint::default().folder());
    let (apart, together) = (peft.folder(), Checkpoint::default().folder());
    peft.write(together.path());
    let expected = convert_with(Conversion::new(plain.path()).merge(apart.path())).unwrap();
    assert!(expected != bytes(&Checkpoint::default()) && convert(together.path()).unwrap() == expected);
    assert!(convert_with(Conversion::new(together.path()).merge(together.path().join("."))).unwrap() == expected);
    let summary = Conversion::new(together.path()).write(plain.path().join("out.sslm")).unwrap();
    assert_eq!(summary.merged.as_deref(), Some(together.path()));

    let twice = convert_with(Conversion::new(together.path()).merge(apart.path())).unwrap_err();
    assert!(twice.contains("only one can be merged"), "{twice}");
    fs::remove_file(together.path().join("model.safetensors")).unwrap();
    assert!(convert(together.path()).unwrap_err().contains("this is an adapter, not a whole model"));
}

#[test]
fn a_template_in_a_file_comes_before_the_configs() {
    let template = |mark: &str| format!("{{% for m in messages %}}{mark}{{{{ m.content }}}}</s>{{% endfor %}}");
    let by_name = json!({"tool_use": "?", "default": template("config")});
    let folder = changed(|checkpoint| checkpoint.tokenizer_config["chat_template"] = by_name).folder();
    let mark = || {
        convert(folder.path()).map(|file| {
            ModelFile::of_loaded(&Model::load(file).unwrap()).chat_format().unwrap().layout.user.open.clone()
        })
    };
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    // Only processors read this one.
    write("chat_template.json", &json!({"chat_template": template("processor")}).to_string());
    assert_eq!(mark().unwrap(), "config");
    fs::create_dir(folder.path().join("additional_chat_templates")).unwrap();
    write("additional_chat_templates/tool_use.jinja", "?");
    assert!(mark().unwrap_err().contains("no default"));
    write("chat_template.jinja", &template("file"));
    assert_eq!(mark().unwrap(), "file");
    write("additional_chat_templates/default.jinja", &template("default"));
    assert_eq!(mark().unwrap(), "default");
}

#[test]
fn no_output_replaces_an_input() {
    let (base, peft) = (Checkpoint::default().folder(), Peft::new(&Checkpoint::default(), |_| 4).folder());
    let (base, peft, loaded) = (base.path(), peft.path(), model(&Checkpoint::default()));
    fs::remove_file(base.join("model.safetensors")).unwrap();
    write_sharded(&Checkpoint::default(), base, "model.safetensors.index.json", "shards/weights");
    let is_refused = |output: &Path, write: &dyn Fn(&Path) -> Option<Error>| {
        let before = fs::read(output).ok();
        let error = write(output).unwrap();
        assert!(matches!(error, Error::Write { .. }) && error.to_string().contains("is an input"), "{error}");
        assert!(fs::read(output).ok() == before);
    };
    // The last two are not there, but would be read the next time.
    let own = ["config.json", "shards/weights", "shards/../tokenizer.json", "model.safetensors", "chat_template.jinja"];
    let adapters = ["adapter_model.safetensors", "adapter_config.json"].map(|name| peft.join(name));
    let outputs = own.iter().map(|name| base.join(name)).chain(adapters.clone());
    #[cfg(unix)]
    let outputs = {
        // As in Hugging Face's cache, whose folders hold only links.
        fs::rename(base.join("tokenizer_config.json"), peft.join("blob")).unwrap();
        std::os::unix::fs::symlink(peft.join("blob"), base.join("tokenizer_config.json")).unwrap();
        outputs.chain([peft.join("blob"), base.join("tokenizer_config.json")])
    };
    for output in outputs {
        is_refused(&output, &|output| Conversion::new(base).merge(peft).write(output).err());
    }
    for output in adapters {
        is_refused(&output, &|output| AdapterConversion::new(peft, &loaded).write(output).err());
    }
    for _ in 0..2 {
        Conversion::new(base).write(base.join("npc.sslm")).unwrap();
    }
}
