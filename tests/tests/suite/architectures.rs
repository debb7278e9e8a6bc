//! Every family against transformers, in both widths and with adapters, and what is refused instead.

use serde::Deserialize;
use serde_json::{Value, json};
use superslm::{Adapter, Keep, Kernel, Model, SequenceBuilder, Site};
use superslm_convert::{AdapterConversion, Conversion, Fidelity, Weights};
use superslm_format::ModelFile;
use superslm_gpu::Options as GpuOptions;
use superslm_tests::{Checkpoint, Peft};

use crate::convert::{bytes, convert, convert_with, model};
use crate::float::relative_error;
use crate::on_gpu;

/// On a text that is three times as long as any window.
fn logits(builder: SequenceBuilder) -> Vec<i32> {
    let (mut sequence, tokens) = (builder.build().unwrap(), (0..60).map(|n| n * n % 300).collect::<Vec<_>>());
    sequence.feed_tokens(&tokens, Keep::AllLogits).and_then(|()| sequence.flush()).unwrap();
    sequence.logits().unwrap().to_vec()
}

/// `scripts/pin_logits.py` writes the file.
fn error_against_transformers(family: &str, model: &Model) -> f64 {
    let pinned: Value = serde_json::from_str(include_str!("transformers.json")).unwrap();
    let (want, all) = (Vec::<f64>::deserialize(&pinned[family]).unwrap(), logits(model.sequence()));
    relative_error(&(0..want.len()).map(|index| all[index * 101 % all.len()]).collect::<Vec<_>>(), &want)
}

fn in_four_bits(checkpoint: &Checkpoint) -> Vec<u8> {
    checkpoint.converted(|conversion| conversion.weights(Weights::Int4).calibration_runs(4))
}

#[test]
fn each_computes_what_transformers_does_on_every_tier() {
    for (family, checkpoint) in Checkpoint::families() {
        for (file, most, furthest) in [(bytes(&checkpoint), 0.06, 0.002), (in_four_bits(&checkpoint), 0.45, 0.1)] {
            let model = Model::load(file.clone()).unwrap();
            // The converter's own float pass must know the family too, or the two would be far apart.
            let (error, kl) = (error_against_transformers(family, &model), Fidelity::of(&model).unwrap().kl());
            assert!(error < most && kl < furthest, "{family}: {error}, {kl}");
            for builder in Kernel::available().map(|kernel| Model::builder().kernel(kernel)) {
                assert_eq!(superslm::verify::stored_runs(&builder.load(file.clone()).unwrap(), 1).unwrap(), 1);
            }
        }
    }
}

#[test]
#[ignore = "a software driver is slow over it; .ci/gpu runs it"]
fn each_gives_its_digests_on_the_gpu() {
    let Some(device) = superslm_tests::gpu() else { return };
    for (_, checkpoint) in Checkpoint::families() {
        for file in [bytes(&checkpoint), in_four_bits(&checkpoint)] {
            let model = on_gpu(&device, GpuOptions::default()).load(file).unwrap();
            assert_eq!(superslm::verify::stored_runs(&model, 1).unwrap(), 1);
        }
    }
}

#[test]
fn an_adapter_gives_each_what_it_would_in_the_weights() {
    for (family, checkpoint) in Checkpoint::families() {
        let (base, peft) = (model(&checkpoint), Peft::new(&checkpoint, |_| 4));
        let (folder, mut tuned) = (peft.folder(), peft.merged(&checkpoint, |_| 2.0));
        tuned.dtype = safetensors::Dtype::F32;
        let want: Vec<_> =
            logits(model(&tuned).sequence()).into_iter().map(|logit| f64::from(logit) / 65536.0).collect();

        let output = folder.path().join("out.sslm");
        AdapterConversion::new(folder.path(), &base).write(&output).unwrap();
        let attached = base.sequence().adapter(&Adapter::open(&base, output).unwrap());
        let merged = convert_with(Conversion::new(checkpoint.folder().path()).merge(folder.path())).unwrap();
        let [attached, merged, without] = [attached, Model::load(merged).unwrap().sequence(), base.sequence()]
            .map(|builder| relative_error(&logits(builder), &want));
        assert!(attached < 0.08 && merged < 0.08 && without > 0.4, "{family}: {attached}, {merged}, {without}");
    }
}

#[test]
fn gemmas_class_names_tokens_and_one_without_a_row_keeps_no_adapter_from_attaching() {
    let mut checkpoint = Checkpoint::gemma3();
    let typed = |checkpoint: &Checkpoint| model(checkpoint).tokenize("<mask>").unwrap().len();
    checkpoint.add_token("<mask>", false, false);
    assert_eq!(typed(&checkpoint), 1);
    checkpoint.tokenizer_config["tokenizer_class"] = "GemmaTokenizer".into();
    checkpoint.tokenizer_config["extra_special_tokens"] = (0..40).map(|index| format!("<image_{index}>")).collect();
    assert_eq!(typed(&checkpoint), 6);

    let (base, folder) = (model(&checkpoint), checkpoint.folder());
    std::fs::remove_file(folder.path().join("config.json")).unwrap();
    Peft::new(&checkpoint, |_| 4).write(folder.path());
    AdapterConversion::new(folder.path(), &base).write(folder.path().join("out.sslm")).unwrap();
}

#[test]
fn a_clamp_before_a_post_norm_does_not_cost_the_residual_its_precision() {
    let (usual, mut large) = (Checkpoint::gemma3(), Checkpoint::gemma3());
    large
        .tensors
        .get_mut("model.layers.0.mlp.down_proj.weight")
        .unwrap()
        .1
        .iter_mut()
        .for_each(|value| *value *= 8192.0);
    let [usual, large] = [usual, large].map(|checkpoint| {
        let folder = checkpoint.folder();
        let output = folder.path().join("out.sslm");
        let clamps = Conversion::new(folder.path()).write(&output).unwrap().saturation.get(Site::GateUp);
        (clamps > 0, ModelFile::of_loaded(&Model::open(output).unwrap()).config().residual_point)
    });
    assert_eq!((usual.0, large), (false, (true, usual.1)));
}

#[test]
fn configs_that_say_the_same_give_the_same_bytes() {
    let ropes = json!({
        "sliding_attention": {"rope_type": "default", "rope_theta": 100},
        "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 5000},
    });
    let listed = ["sliding_attention", "full_attention"];
    for (checkpoint, settings) in [
        (Checkpoint::gemma3(), json!({"rope_parameters": ropes, "rope_scaling": null, "rope_local_base_freq": null})),
        (Checkpoint::gemma3(), json!({"layer_types": listed, "sliding_window_pattern": null, "head_dim": 256})),
        (Checkpoint::smollm3(), json!({"no_rope_layers": null, "no_rope_layer_interval": 2})),
        (Checkpoint::smollm3(), json!({"no_rope_layers": [1, 0, 1, 1]})),
        (Checkpoint::qwen3(), json!({"num_experts": 1})),
        (Checkpoint::lfm2(), json!({"layer_types": null, "full_attn_idxs": [1]})),
        (Checkpoint::lfm2(), json!({"block_ff_dim": 192, "block_auto_adjust_ff_dim": false, "tie_embedding": true})),
        (Checkpoint::granite(), json!({"layer_types": ["full_attention", "full_attention"], "mamba_d_state": 9})),
    ] {
        assert!(bytes(&checkpoint.clone().with(settings.clone())) == bytes(&checkpoint), "{settings}");
    }
}

#[test]
fn experts_and_recurrent_layers_are_refused_by_name_with_what_converts() {
    let of_type = |model_type: &str| Checkpoint::default().with(json!({"model_type": model_type}));
    for (checkpoint, expected) in [
        (Checkpoint::granite().with(json!({"layer_types": ["mamba", "attention"]})), "Mamba layers"),
        (Checkpoint::granite().with(json!({"layer_types": null})), "Mamba layers"),
        (Checkpoint::granite().with(json!({"num_local_experts": 64})), "a mixture of experts"),
        (Checkpoint::granite().with(json!({"num_local_experts": null})), "a mixture of experts"),
        (of_type("gpt_oss").with(json!({"num_local_experts": 32})), "a mixture of experts (\"gpt_oss\""),
        (of_type("lfm2_moe"), "\"lfm2_moe\", which is a mixture of experts,"),
        (of_type("qwen3_moe"), "which is a mixture of experts,"),
        (of_type("falcon_mamba"), "which has Mamba layers,"),
        (of_type("qwen3_5_text"), "which has Qwen3.5's recurrent layers,"),
        (of_type("gemma3"), "which also takes images,"),
        (Checkpoint::lfm2().with(json!({"layer_types": ["conv", "sliding_attention"]})), "\"sliding_attention\""),
        (Checkpoint::gemma3().with(json!({"layer_types": ["conv", "full_attention"]})), "\"conv\""),
    ] {
        let message = convert(checkpoint.folder().path()).map(drop).unwrap_err();
        let (what, supported) = message.split_once("is not supported").unwrap();
        assert!(what.contains(expected) && supported.contains("Granite, Gemma 3 (text), LFM2"), "{message}");
    }
}

#[test]
fn a_setting_that_a_family_cannot_have_is_named() {
    for (checkpoint, name, value) in [
        (Checkpoint::gemma3(), "final_logit_softcapping", json!(30.0)),
        (Checkpoint::gemma3(), "use_bidirectional_attention", json!(true)),
        (Checkpoint::gemma3(), "sliding_window", json!(0)),
        (Checkpoint::gemma3(), "sliding_window_pattern", json!(0)),
        (Checkpoint::gemma3(), "query_pre_attn_scalar", json!(0)),
        (Checkpoint::granite(), "logits_scaling", json!(0)),
        (Checkpoint::smollm3(), "no_rope_layers", json!([1])),
        (Checkpoint::lfm2(), "conv_bias", json!(true)),
        (Checkpoint::lfm3(), "layer_types", json!(["conv"])),
    ] {
        let message = convert(checkpoint.with(json!({name: value})).folder().path()).map(drop).unwrap_err();
        assert!(message.contains(name), "{message}");
    }
}
