//! Models and adapters.

use superslm::{Adapter, Budget, Kernel, Model, ModelBuilder, Request, Schema};

use super::choices::Choices;
use super::run::{live_on, results};
use super::seeds::{ADAPTERS, MODELS};

pub(crate) fn scalar() -> ModelBuilder {
    Model::builder().kernel(Kernel::Scalar)
}

/// One of this CPU's tiers. Running them all on each input would leave time for few inputs.
pub(crate) fn some_tier(input: &[u8]) -> ModelBuilder {
    let tiers: Vec<_> = Kernel::available().collect();
    let turn: usize = input.iter().map(|&byte| usize::from(byte)).sum();
    Model::builder().kernel(tiers[tiers.len() - 1 - turn % (tiers.len() - 1).max(1)])
}

/// A damaged model is refused, or gives the scalar tier's results on another.
pub fn model(input: &[u8]) -> bool {
    model_on(input, some_tier(input))
}

/// As [`model`], with the other one set up by `builder`.
pub fn model_on(input: &[u8], builder: ModelBuilder) -> bool {
    let choices = &mut Choices::new(input);
    let bytes = choices.pick(&*MODELS).forged(choices);
    let Ok(reference) = scalar().load(bytes.clone()) else { return false };
    // A GPU replays the golden run, which the damage has made wrong.
    let Ok(model) = builder.load(bytes).inspect_err(|_| assert!(reference.verify().is_err())) else { return false };
    let found = results(model.sequence());
    assert!(found == results(reference.sequence()), "{model:?} differs from the scalar tier");
    if let Ok((_, save)) = found {
        live_on(model.restore(&save).build().expect("a model takes its own save"));
    }
    if let (Ok(schema), Ok(mut sequence)) = (Schema::named(&model, "mood"), model.sequence().system("Hi").build()) {
        _ = sequence.ask(Request::raw("a").schema(&schema)).and_then(|()| sequence.step(&mut Budget::layers(24)));
    }
    true
}

/// A damaged adapter is refused, or gives the scalar tier's results on another.
pub fn adapter(input: &[u8]) -> bool {
    adapter_on(input, some_tier(input))
}

/// As [`adapter`], with the other one set up by `builder`.
pub fn adapter_on(input: &[u8], builder: ModelBuilder) -> bool {
    let choices = &mut Choices::new(input);
    let (seed, base_bytes) = choices.pick(&*ADAPTERS);
    let (base, bytes) = (&builder.load(*base_bytes).unwrap(), seed.forged(choices));
    let run = |model: &Model| {
        Adapter::load(model, bytes.clone()).ok().map(|adapter| results(model.sequence().adapter(&adapter)))
    };
    let Some(found) = run(base) else { return false };
    assert!(
        found.is_ok() && Some(found) == run(&scalar().load(*base_bytes).unwrap()),
        "{base:?} differs from the scalar tier"
    );
    true
}
