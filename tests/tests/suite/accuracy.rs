//! The integers compute a transformer, and stay defined when a file asks for more than they hold.

use std::collections::HashSet;
use std::io::Cursor;

use superslm::{Keep, Kernel, Model, Saturation};
use superslm_core::synthetic::{HYBRID, SYNTHETIC, layers, random_model, synthetic};
use superslm_format::{Config, LIMIT, LayerSpec, Layers, ModelFile, Projection, Tag, patch, seal};
use superslm_gpu::Options as GpuOptions;

use crate::float::{FloatModel, relative_error};
use crate::tokens;

/// Enough overdriven models to clamp at every site.
const SEEDS: u64 = 60;

fn prefill(model: &Model, chunk: usize, tokens: &[u32], keep: Keep) -> (Vec<i32>, Saturation) {
    let mut sequence = model.sequence().tokens(tokens.len()).chunk(chunk).build().unwrap();
    sequence.feed_tokens(tokens, keep).unwrap();
    sequence.flush().unwrap();
    (sequence.logits().or(sequence.hidden()).unwrap().to_vec(), sequence.saturation())
}

fn edited(bytes: Vec<u8>, edit: impl FnOnce(&Model, &mut Cursor<Vec<u8>>)) -> Vec<u8> {
    let mut file = Cursor::new(bytes.clone());
    edit(&Model::load(bytes).unwrap(), &mut file);
    seal(&mut file).unwrap();
    file.into_inner()
}

fn error_of(bytes: Vec<u8>, count: usize) -> f64 {
    let (model, tokens) = (Model::load(bytes).unwrap(), tokens(count));
    let oracle = FloatModel::from_file(&ModelFile::of_loaded(&model));
    let hidden = oracle.hidden(&tokens);
    let (got, saturation) = prefill(&model, 32, &tokens, Keep::AllLogits);
    assert_eq!(saturation.total(), 0);
    let want: Vec<f64> = hidden[count - 8..].iter().flat_map(|hidden| oracle.logits(hidden)).collect();
    let last = relative_error(&prefill(&model, 32, &tokens, Keep::Hidden).0, &hidden[count - 1]);
    relative_error(&got[got.len() - want.len()..], &want).max(last)
}

#[test]
fn biases_head_norms_and_wide_keys_match_floats() {
    let error = error_of(random_model(&Config { vocabulary: 1000, ..SYNTHETIC }), 40);
    assert!(error < 0.05, "{error}");
}

#[test]
fn layers_of_different_kinds_match_floats_and_the_gpu() {
    let plain = LayerSpec::transformer(false, false);
    let kinds = Layers::repeat(plain, 4).with(1, LayerSpec::transformer(true, false));
    let layers = kinds.with(2, LayerSpec::transformer(false, true)).with_wide_keys(0b1100);
    let bytes = random_model(&Config { layers, vocabulary: 1000, ..SYNTHETIC });
    let error = error_of(bytes.clone(), 40);
    assert!(error < 0.05, "{error}");

    let Some(device) = superslm_tests::gpu() else { return };
    let digests = |builder: superslm::ModelBuilder| {
        superslm::verify::digests(builder.load(bytes.clone()).unwrap().sequence(), &tokens(24), 2, 1).unwrap()
    };
    assert_eq!(digests(crate::on_gpu(&device, GpuOptions::default())), digests(Model::builder()));
}

#[test]
fn convolutions_windows_gates_and_later_norms_match_floats() {
    let alone = |&spec| error_of(random_model(&Config { layers: Layers::repeat(spec, 1), ..HYBRID }), 560);
    let errors: Vec<_> = HYBRID.layers.iter().map(alone).collect();
    // A convolution multiplies three results, and so passes on more of the error before it than attention does.
    let together = error_of(random_model(&HYBRID), 40);
    assert!(
        errors.iter().zip([0.02, 0.03, 0.05, 0.02]).all(|(&error, most)| error < most) && together < 0.06,
        "{errors:?}, {together}"
    );
}

/// Otherwise a window that is a position too long or too short would hide in the rounding.
#[test]
fn a_token_is_seen_exactly_as_far_as_a_window_or_a_convolution_reaches() {
    for (layer, reach) in [(0, 3), (1, 21), (2, 515), (3, 7)] {
        let model =
            Model::load(random_model(&Config { layers: Layers::repeat(HYBRID.layers[layer], 1), ..HYBRID })).unwrap();
        let logits = |changed: usize| {
            let mut tokens = tokens(550);
            tokens[550 - changed] += 1;
            prefill(&model, 32, &tokens, Keep::Logits).0
        };
        assert!(logits(reach + 1) == logits(550) && logits(reach) != logits(550), "layer {layer}");
    }
}

#[test]
fn sums_past_512_positions_match_floats() {
    let config = Config {
        layers: layers(1),
        hidden: 64,
        feed_forward: 64,
        heads: 1,
        kv_heads: 1,
        vocabulary: 1000,
        ..SYNTHETIC
    };
    let error = error_of(random_model(&config), 1100);
    assert!(error < 0.04, "{error}");
}

#[test]
fn wide_keys_withstand_biases_in_the_hundreds() {
    let error_with = |wide_keys| {
        let config = Config {
            layers: Layers::repeat(LayerSpec::transformer(true, false), 1).with_wide_keys(wide_keys),
            vocabulary: 1000,
            ..SYNTHETIC
        };
        let biased = edited(random_model(&config), |model, file| {
            let mut bias = ModelFile::of_loaded(model).bias(0, superslm_format::Projection::Qkv).unwrap().to_vec();
            for head in bias[config.query_width()..][..config.kv_width()].chunks_mut(config.head_dim) {
                (head[62], head[63], head[127]) = (150 << 16, -220 << 16, 90 << 16);
            }
            patch(file, Projection::Qkv.bias_tag().at(0), bytemuck::cast_slice(&bias)).unwrap();
        });
        error_of(biased, 40)
    };
    let (narrow, wide) = (error_with(0), error_with(1));
    assert!(wide < 0.03 && wide < narrow / 2.0, "{wide} against {narrow}");
}

/// A synthetic model with extreme scales, gains, biases and rotations, as `seed` picks them.
pub(crate) fn overdriven(seed: u64, context: usize) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut pick = move |count: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % count
    };
    let config = Config {
        vocabulary: 1000,
        context,
        layers: Layers::repeat(LayerSpec::transformer(true, seed.is_multiple_of(2)), 3).with_wide_keys(0b010),
        ..SYNTHETIC
    };
    let config = if seed % 5 == 4 { Config { context, ..HYBRID } } else { config };
    edited(random_model(&config), |model, file| {
        let original = ModelFile::of_loaded(model);
        let container = original.container();
        for (id, (rows, _)) in config.matrices() {
            let mut bytes = container.get(id).unwrap().to_vec();
            let (start, exponent) = (bytes.len() - rows / 8, [-26, -26, -22, -14, -8, 3, i16::MIN, i16::MAX][pick(8)]);
            bytes[start..].chunks_mut(2).for_each(|to| to.copy_from_slice(&exponent.to_le_bytes()));
            patch(file, id, &bytes).unwrap();
        }
        let mut extremes =
            |count: usize| (0..count).map(|_| [LIMIT, -LIMIT, 0, 1 << 20][pick(4)]).collect::<Vec<i32>>();
        if seed.is_multiple_of(3) {
            patch(file, Tag::ROPE.at(0), bytemuck::cast_slice(&extremes(context * config.head_dim))).unwrap();
        }
        if seed.is_multiple_of(3) && config.biases().next().is_some() {
            patch(
                file,
                Projection::Qkv.bias_tag().at(1),
                bytemuck::cast_slice(&extremes(config.shape(Projection::Qkv).0)),
            )
            .unwrap();
        }
        for (id, count) in config.gains() {
            let exponent: i32 = [-28, -28, -28, -12, -128, 128][pick(6)];
            patch(file, id, &[&container.get(id).unwrap()[..4 * count], &exponent.to_le_bytes()].concat()).unwrap();
        }
    })
}

#[test]
#[ignore = "a software driver is slow over it; .ci/gpu runs it"]
fn clamping_is_the_same_on_the_gpu() {
    let Some(device) = superslm_tests::gpu() else { return };
    for seed in 0..SEEDS {
        let options = GpuOptions { head_on_host: seed % 4 == 3, ..GpuOptions::default() };
        let (cpu, gpu) = (
            Model::load(overdriven(seed, 64)).unwrap(),
            crate::on_gpu(&device, options).load(overdriven(seed, 64)).unwrap(),
        );
        for keep in [Keep::AllLogits, Keep::Hidden] {
            assert!(
                prefill(&gpu, 1 + seed as usize % 9, &tokens(24), keep) == prefill(&cpu, 32, &tokens(24), keep),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn clamping_is_counted_and_is_the_same_on_every_tier() {
    let (mut seen, tokens) = (HashSet::new(), tokens(64));
    for seed in 0..SEEDS {
        let bytes = overdriven(seed, 64);
        for keep in [Keep::AllLogits, Keep::Hidden] {
            let expected =
                prefill(&Model::builder().kernel(Kernel::Scalar).load(bytes.clone()).unwrap(), 32, &tokens, keep);
            seen.extend(expected.1.iter().filter(|&(_, count)| count > 0).map(|(site, _)| site));
            for kernel in Kernel::available().skip(1) {
                let model = Model::builder().kernel(kernel).threads(2).load(bytes.clone()).unwrap();
                for chunk in [1 + seed as usize % 9, 64] {
                    assert!(prefill(&model, chunk, &tokens, keep) == expected, "{kernel}, seed {seed}, {chunk}");
                }
            }
        }
    }
    let unseen: Vec<_> = superslm_core::SITES.into_iter().filter(|site| !seen.contains(site)).collect();
    // A weighted mean of values that fit is hard to push past the limit.
    assert!(unseen.iter().all(|&site| site == superslm::Site::Attention), "{unseen:?}");
    assert_eq!(prefill(&Model::load(synthetic()).unwrap(), 32, &tokens, Keep::Logits).1.total(), 0);
}
