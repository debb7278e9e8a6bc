//! The converter computes with floats, and must still write the same bytes everywhere.

use superslm::Model;
use superslm_convert::{AdapterConversion, Weights};
use superslm_tests::{Checkpoint, Peft};

use crate::fingerprint;

#[test]
fn each_family_converts_to_the_pinned_bytes() {
    assert_eq!(
        Checkpoint::families().map(|(_, family)| fingerprint(&family.converted(|conversion| conversion))),
        [
            "76cfe87b49cd662f",
            "1c7772fb8de9bca8",
            "273aa1a89f8c409b",
            "7843f4864c9b0b35",
            "a31bd84ece65aa88",
            "024105b0f3a8c467",
            "f779a883f2abdefe",
            "178546835c6d88a1",
            "a4f053bd1fb54cbb",
            "f8d585a15f4a5cc7",
            "e9a7db239f9c8e59"
        ]
    );
}

#[test]
fn so_does_calibration() {
    let calibrated = |weights| {
        Checkpoint::qwen2().converted(|conversion| conversion.calibrate().calibration_runs(2).weights(weights))
    };
    assert_eq!(
        [Weights::Int8, Weights::Int4].map(|weights| fingerprint(&calibrated(weights))),
        ["f0fe49e87158f432", "19ecc3e0fbce6de9"]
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
    assert_eq!(files.map(|bytes| fingerprint(&bytes)), ["526e87f066969ccb", "46da33594b781d68"]);
}

#[test]
fn so_do_embedders() {
    let files = [Checkpoint::bert(), Checkpoint::bert_with_unigram()].map(|bert| bert.to_embedder(&[]).unwrap().0);
    assert_eq!(files.map(|bytes| fingerprint(&bytes)), ["7f6ae7a17215de50", "c29f09c4e310238b"]);
}
