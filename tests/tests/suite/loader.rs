//! Whatever loads runs. What is refused is in the tests of `superslm-format`.

use superslm::{Error, FormatError, Model, ModelBuilder, Request};

use crate::{Offset, tiny};

#[test]
fn the_gpu_agrees_on_forged_models_and_adapters() {
    let Some(device) = superslm_tests::gpu() else { return };
    let builder = crate::on_gpu(&device, Default::default());
    let run = |target: fn(&[u8], ModelBuilder) -> bool, count| {
        superslm_tests::fuzz::random_inputs().take(count).filter(|input| target(input, builder.clone())).count()
    };
    assert!(run(superslm_tests::fuzz::model_on, 100) > 10 && run(superslm_tests::fuzz::adapter_on, 16) > 4);
}

#[test]
fn bytes_load_at_any_alignment_and_files_are_mapped() {
    let reply = |model: Model| {
        let mut sequence = model.sequence().build().unwrap();
        sequence.ask(Request::new("Hi").max_tokens(3)).and_then(|()| sequence.finish()).unwrap()
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("small.sslm");
    assert!(
        matches!(Model::open(&path), Err(Error::Open { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound)
    );
    assert!(matches!(Model::open(folder.path()), Err(Error::Open { .. })));
    std::fs::write(&path, []).unwrap();
    assert!(matches!(Model::open(&path), Err(Error::Format(FormatError::Truncated { .. }))));
    std::fs::write(&path, tiny()).unwrap();
    let expected = reply(Model::open(&path).unwrap());
    for offset in 0..9 {
        assert_eq!(reply(Model::load(Offset::new(&tiny(), offset)).unwrap()), expected);
    }
}
