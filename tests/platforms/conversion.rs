//! The converter computes with floats, and must still write the same bytes everywhere.

use superslm::Model;
use superslm_convert::{AdapterConversion, Weights};
use superslm_tests::{Checkpoint, Peft};

use crate::fingerprint;

#[test]
fn each_family_converts_to_the_pinned_bytes() {
    let families = [Checkpoint::default(), Checkpoint::qwen2(), Checkpoint::qwen3(), Checkpoint::llama3()];
    assert_eq!(
        families.map(|family| fingerprint(&family.converted(|conversion| conversion))),
        ["f97bec51dd5eead5", "083bbe9cc0ab1304", "eedb176707392d80", "c12aba3203594c6a"]
    );
}

#[test]
fn so_does_calibration() {
    let calibrated = |weights| {
        Checkpoint::qwen2().converted(|conversion| conversion.calibrate().calibration_runs(2).weights(weights))
    };
    assert_eq!(
        [Weights::Int8, Weights::Int4].map(|weights| fingerprint(&calibrated(weights))),
        ["bdf404f458a4c91b", "82c31fab45c218b8"]
    );
}

#[test]
fn so_do_adapters_attached_and_merged() {
    let checkpoint = Checkpoint::default();
    let peft = Peft::new(&checkpoint, |_| 4).folder();
    let (base, adapter) =
        (Model::load(checkpoint.converted(|conversion| conversion)).unwrap(), peft.path().join("voice.sslm"));
    AdapterConversion::new(peft.path(), &base).name("voice").write(&adapter).unwrap();
    let files = [std::fs::read(adapter).unwrap(), checkpoint.converted(|conversion| conversion.merge(peft.path()))];
    assert_eq!(files.map(|bytes| fingerprint(&bytes)), ["fa67e7e00c914713", "2978ff36d1f03c1f"]);
}
