//! Whatever loads runs. What is refused is in the tests of `superslm-format`.

use std::fs::{self, File};
use std::io::Write;

use superslm::{Adapter, Budget, Error, FormatError, Model, ModelBuilder, Request};
use superslm_core::synthetic::random_adapter;

use crate::{Offset, tiny};

#[test]
#[ignore = "a software driver is slow over it; .ci/gpu runs it"]
fn the_gpu_agrees_on_forged_models_and_adapters() {
    let Some(device) = superslm_tests::gpu() else { return };
    let builder = crate::on_gpu(&device, Default::default());
    let run = |target: fn(&[u8], ModelBuilder) -> bool, count| {
        superslm_tests::fuzz::random_inputs().take(count).filter(|input| target(input, builder.clone())).count()
    };
    assert!(run(superslm_tests::fuzz::model_on, 100) > 10 && run(superslm_tests::fuzz::adapter_on, 16) > 4);
    assert!(run(superslm_tests::fuzz::embedder_on, 60) > 4);
}

#[test]
fn a_model_is_the_same_read_mapped_or_at_any_alignment() {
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
    fs::write(&path, []).unwrap();
    assert!(matches!(Model::open(&path), Err(Error::Format(FormatError::Truncated { .. }))));
    fs::write(&path, tiny()).unwrap();
    let expected = reply(Model::open(&path).unwrap());
    // SAFETY: the file is this test's own, and is not written again.
    assert_eq!(reply(unsafe { Model::builder().open_mapped(&path) }.unwrap()), expected);
    for offset in 0..9 {
        assert_eq!(reply(Model::load(Offset::new(&tiny(), offset)).unwrap()), expected);
    }
}

#[test]
fn overwriting_and_truncating_its_files_does_not_change_a_running_models_reply() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["model.sslm", "adapter.sslm"].map(|name| folder.path().join(name));
    let files = [tiny(), random_adapter(&Model::load(tiny()).unwrap(), "pirate", 16)];
    let asked = || {
        let model = Model::open(&paths[0]).unwrap();
        let mut sequence = model.sequence().adapter(&Adapter::open(&model, &paths[1]).unwrap()).build().unwrap();
        sequence.ask(Request::new("Hi").max_tokens(30)).unwrap();
        sequence
    };
    paths.iter().zip(&files).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    let (expected, mut running) = (asked().finish().unwrap(), asked());
    assert_eq!(expected.tokens().len(), 30);

    // In place, as a patcher does it: a rename would leave even a mapped file alone.
    let mut opened = paths.each_ref().map(|path| File::options().write(true).open(path).unwrap());
    assert!(running.step(&mut Budget::layers(10)).unwrap().is_working());
    opened.iter_mut().zip(&files).for_each(|(file, bytes)| file.write_all(&vec![0x55; bytes.len()]).unwrap());
    assert!(running.step(&mut Budget::layers(10)).unwrap().is_working());
    opened.iter().for_each(|file| file.set_len(0).unwrap());
    assert_eq!(running.finish().unwrap(), expected);
}
