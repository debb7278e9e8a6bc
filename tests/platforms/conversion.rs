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
        ["af53beaf0a7c35a3", "681374b0ead6e807", "8424135bd2eff1c5", "f273ee3d58f4e877"]
    );
}

#[test]
fn so_does_calibration() {
    let calibrated = |weights| {
        Checkpoint::qwen2().converted(|conversion| conversion.calibrate().calibration_runs(2).weights(weights))
    };
    assert_eq!(
        [Weights::Int8, Weights::Int4].map(|weights| fingerprint(&calibrated(weights))),
        ["428e33f6517a0638", "5a06934c71491bb5"]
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
    assert_eq!(files.map(|bytes| fingerprint(&bytes)), ["c7085a8d85632107", "1b39df84055d658d"]);
}
