//! An embedding is the same however it is computed, and close to the checkpoint's.

use std::time::Duration;

use superslm::{Budget, Embedder, Embedding, Error, Kernel, Model, TextKind};
use superslm_core::synthetic::{ENCODER, HYBRID, SYNTHETIC, embedder, layers, random_embedder, synthetic};
use superslm_format::{Config, Pooling};
use superslm_gpu::Options as GpuOptions;
use superslm_tests::{gpu, minilm};

use crate::{digits, on_gpu, sliced, tiny_embedder};

fn embed(embedder: &Embedder, texts: &[impl AsRef<str>]) -> Vec<Embedding> {
    embedder.embed(texts).unwrap().finish().unwrap()
}

fn assert_is_the_same_everywhere(bytes: &[u8], texts: &[String]) {
    let load = |builder: superslm::ModelBuilder| builder.load_embedder(bytes.to_vec()).unwrap();
    let reference = load(Model::builder().kernel(Kernel::Scalar));
    let expected = Vec::from_iter(texts.iter().flat_map(|text| embed(&reference, &[text])));
    let tiers = Kernel::available().filter(|&tier| tier != Kernel::Scalar).map(|tier| Model::builder().kernel(tier));
    let others = [Model::builder().threads(3), Model::builder().background(2)];
    for builder in tiers.chain(others).chain(gpu().map(|device| on_gpu(&device, GpuOptions::default()))) {
        let embedder = load(builder.clone());
        assert!(embed(&embedder, texts) == expected, "{builder:?}");
        // A software GPU takes too long over the many slices of a long text.
        let count = if embedder.gpu().is_some() { texts.len().min(4) } else { texts.len() };
        let (texts, expected) = (&texts[..count], &expected[..count]);
        assert!(sliced(embedder.embed(texts).unwrap(), 1) == expected, "{builder:?}");
        let mut job = embedder.embed(texts).unwrap();
        while job.step(&mut Budget::time(Duration::from_micros(100))).unwrap().is_working() {}
        assert!(job.take().unwrap() == expected, "{builder:?}");
    }
}

#[test]
fn every_kind_of_embedder_gives_the_same_bits_on_every_tier_and_backend_in_any_slices() {
    let small = Config { hidden: 64, feed_forward: 64, heads: 2, kv_heads: 2, ..ENCODER };
    let shapes = [
        (Config { context: 600, ..small }, Pooling::Mean),
        (Config { hidden: 128, head_dim: 64, context: 100, ..small }, Pooling::First),
        (Config { layers: layers(2), vocabulary: 1000, context: 100, ..SYNTHETIC }, Pooling::Last),
        (Config { context: 100, ..HYBRID }, Pooling::Mean),
    ];
    // Around the sizes of a page, of a batch, and of the sums that are exact in one run.
    let texts = [0, 1, 14, 15, 30, 31, 3, 130, 511, 2].map(digits);
    shapes.iter().for_each(|(shape, pooling)| assert_is_the_same_everywhere(&random_embedder(shape, *pooling), &texts));
}

#[test]
fn minilm_is_close_to_transformers_and_the_same_everywhere() {
    let Some(minilm) = minilm() else { return };
    let texts = ["Where can I buy a sword?", "The smith sells blades and armour.", "Ça gèle à Zürich, 北京 too!"];
    let found = embed(&minilm.embedder, &[&texts[..], &[&"It rained all week. ".repeat(40)]].concat());
    // What transformers gives in floats: the first elements of each, and the cosine of each with those before it.
    let starts = [[-0.0119, 0.0156], [-0.0175, 0.055], [0.0362, 0.043], [-0.0169, 0.0462]];
    let mut cosines = [0.5642, 0.1328, -0.0336, -0.0181, -0.0084, 0.093].into_iter();
    for (index, (embedding, start)) in found.iter().zip(starts).enumerate() {
        assert!(
            embedding
                .values()
                .iter()
                .zip(start)
                .all(|(&ours, exact)| (f64::from(ours) / 65536.0 - exact).abs() < 0.005)
        );
        assert!(found[..index].iter().all(|other| (embedding.cosine(other) - cosines.next().unwrap()).abs() < 0.01));
        assert_eq!(embedding.saturation().total(), 0);
    }
    assert_is_the_same_everywhere(
        minilm.embedder.as_ref(),
        &texts[1..].iter().map(|&it| it.into()).collect::<Vec<_>>(),
    );
}

#[test]
fn a_long_text_is_cut_and_a_query_gets_its_prefix() {
    let embedder = tiny_embedder();
    let [short, whole, cut] = [embedder.max_tokens() - 1, embedder.max_tokens(), 1 << 22].map(digits);
    let found = embed(&embedder, &[short, whole, cut]);
    assert!(found[0] != found[1] && found[1] == found[2]);
    assert_eq!(embedder.embed_as(TextKind::Query, ["1"]).unwrap().finish().unwrap(), embed(&embedder, &["Q: 1"]));
    assert!(matches!(embedder.embed([digits((16 << 20) + 1)]), Err(Error::OutOfRange { .. })));
    assert!(embed(&embedder, &[""; 0]).is_empty());
}

#[test]
fn a_job_stops_at_its_budget_and_gives_its_result_once() {
    let mut job = tiny_embedder().embed([digits(100)]).unwrap();
    assert!(job.step(&mut Budget::layers(1)).unwrap().is_working() && job.take().is_none());
    assert!(job.finish().is_ok() && matches!(job.finish(), Err(Error::NothingAsked)));
}

#[test]
fn a_model_and_an_embedder_are_not_taken_for_each_other() {
    for error in [Model::load(embedder()).unwrap_err(), Embedder::load(synthetic()).unwrap_err()] {
        assert!(["a model", "an embedder"].iter().all(|kind| error.to_string().contains(kind)), "{error}");
    }
}
