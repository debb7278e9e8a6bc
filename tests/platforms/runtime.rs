use std::time::Duration;

use superslm::{Budget, Cast, Decoder, Error, Kernel, Model, PrefixPool, Request, Schema};
use superslm_core::synthetic::synthetic;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

use crate::fingerprint;

#[test]
fn every_tier_gives_the_pinned_digests() {
    for kernel in Kernel::available() {
        Model::builder().kernel(kernel).selfcheck().unwrap();
        println!("{kernel} gives the pinned digests");
    }
}

/// `FASTEST` names the tier that an emulated CPU should get.
#[test]
fn the_fastest_tier_is_chosen_and_a_missing_one_is_refused() {
    let chosen = Model::load(synthetic()).unwrap().kernel();
    assert_ne!(chosen, Kernel::Scalar);
    assert_eq!(chosen.name(), std::env::var("FASTEST").as_deref().unwrap_or(Kernel::fastest().name()));
    for &kernel in Kernel::ALL.iter().filter(|&&kernel| !Kernel::available().any(|found| found == kernel)) {
        assert!(matches!(Model::builder().kernel(kernel).load(synthetic()), Err(Error::KernelUnavailable(_))));
    }
}

/// The tokenizer, decoders, schemas, scheduler and saves have no tiers, but may differ where `usize` has 32 bits.
#[test]
fn a_cast_says_and_saves_the_same() {
    let model = Model::load(synthetic()).unwrap();
    let pool = PrefixPool::builder(&model).tokens(1000).build().unwrap();
    let world = pool.prefix("Emberfall is a mining town of 1,200 souls. ").unwrap();
    let schema =
        r#"{"properties": {"price": {"type": "integer", "maximum": 5000000000}, "mood": {"pattern": "^[a-f]+$"}}}"#;
    let requests = [
        Request::new("Où est la mine?").decoder(Decoder::sample(u64::MAX - 7).repetition_penalty(1.2)),
        Request::new("Again, again.").decoder(Decoder::damped()),
        Request::new("How much?").schema(&Schema::json(&model, schema).unwrap()).decoder(Decoder::sample(2)),
    ];
    let mut cast = requests.map(|request| {
        let mut sequence = world.sequence().tokens(100).build().unwrap();
        sequence.ask(request.max_tokens(20)).map(|()| sequence).unwrap()
    });
    let (mut director, mut digests) = (Cast::new(), Vec::new());
    while director.step(&mut cast, &mut Budget::layers(3)).is_working() {
        digests.extend(cast.iter().flat_map(|sequence| sequence.digest()));
    }
    let saves = cast.map(|mut sequence| sequence.finish().map(|_| sequence.save()).unwrap());
    assert_eq!(pool.restore(&saves[2]).build().unwrap().save(), saves[2]);
    assert_eq!(
        [digests, saves.concat(), world.save().unwrap()].map(|bytes| fingerprint(&bytes)),
        ["aea796a3402b1641", "14e15f49f66ab005", "f62dfc7c731282fb"]
    );
}

#[test]
fn an_index_finds_and_saves_the_same() {
    let lore = superslm::Index::new(&superslm::Embedder::load(superslm_core::synthetic::embedder()).unwrap());
    lore.add_document("Emberfall has 1,200 souls.\n\nOù est la mine?\n\nThe mine is shut.").unwrap();
    let hits = format!("{:?}", lore.search("The mines of Emberfall").unwrap().finish().unwrap());
    assert_eq!(
        [hits.into_bytes(), lore.save().unwrap()].map(|bytes| fingerprint(&bytes)),
        ["1af1cbb3740964a5", "5249023289aa6720"]
    );
}

#[test]
fn a_time_budget_cuts_the_work_and_changes_nothing() {
    let model = Model::load(synthetic()).unwrap();
    let [(whole, _), (cut, calls)] = [Duration::from_secs(600), Duration::from_micros(200)].map(|time| {
        let mut sequence = model.sequence().build().unwrap();
        sequence.ask(Request::new("3141592653".repeat(20)).max_tokens(8)).unwrap();
        let calls = (1..).find(|_| !sequence.step(&mut Budget::time(time)).unwrap().is_working()).unwrap();
        (sequence.finish().unwrap(), calls)
    });
    assert_eq!(whole, cut);
    // The prompt alone is half a billion multiplications.
    assert!(calls > 1);
}

#[cfg(target_pointer_width = "32")]
#[test]
fn a_pool_larger_than_the_address_space_is_an_error() {
    let model = Model::load(synthetic()).unwrap();
    assert!(matches!(PrefixPool::builder(&model).tokens(1 << 24).build(), Err(Error::OutOfMemory { .. })));
}

#[cfg(target_arch = "wasm32")]
#[test]
fn threads_and_paths_are_errors_where_there_are_none() {
    assert!(matches!(Model::builder().threads(2).load(synthetic()), Err(Error::Threads(_))));
    assert!(matches!(Model::open("npc.sslm"), Err(Error::Open { .. })));
    Model::builder().thread_pool(2, rayon::spawn).selfcheck().unwrap();
}
