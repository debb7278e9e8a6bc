//! A damaged file is refused with its cause, and one that loads runs.

use std::io::Cursor;

use superslm::plumbing::{SYNTHETIC, random_model};
use superslm::{Error, FormatError, Model, ModelBuilder, Request};
use superslm_format::{Config, Section, seal};

const TABLE: usize = 64;
const ENTRY: usize = 24;

fn small() -> Vec<u8> {
    let shape = Config { hidden: 64, feed_forward: 64, heads: 1, kv_heads: 1, ..SYNTHETIC };
    random_model(&Config { layers: 2, vocabulary: 1000, context: 64, ..shape })
}

fn sections() -> Vec<Section> {
    Model::load(small()).unwrap().file().container().sections().copied().collect()
}

fn refusal(bytes: Vec<u8>) -> FormatError {
    match Model::load(bytes) {
        Err(Error::Format(error)) => error,
        other => panic!("{other:?}"),
    }
}

/// The file with `value` at `offset` and a hash that matches, so that the loader must look past the hash.
fn forged(mut bytes: Vec<u8>, offset: usize, value: &[u8]) -> Vec<u8> {
    bytes[offset..][..value.len()].copy_from_slice(value);
    let mut file = Cursor::new(bytes);
    seal(&mut file).unwrap();
    file.into_inner()
}

#[test]
fn other_files_and_versions_are_named() {
    assert_eq!(refusal(b"GGUF\x03\0\0\0".repeat(20)), FormatError::Gguf);
    assert_eq!(refusal(b"{}".to_vec()), FormatError::Magic);
    assert!(refusal(b"SSLM\x02\0\0\0".to_vec()).to_string().ends_with("convert the checkpoint again"));
    assert!(matches!(refusal(forged(small(), 8, &[2])), FormatError::Version { format: 2, arithmetic: 1, .. }));
    assert!(matches!(refusal(forged(small(), 12, &[9])), FormatError::Version { format: 1, arithmetic: 9, .. }));
}

#[test]
fn a_truncated_or_extended_file_is_refused() {
    let bytes = small();
    for length in (0..200).chain([bytes.len() / 2, bytes.len() - 1]) {
        assert!(matches!(refusal(bytes[..length].to_vec()), FormatError::Truncated { .. }), "{length}");
    }
    assert!(matches!(refusal([&bytes[..], &[0]].concat()), FormatError::Bounds { .. }));
}

#[test]
fn the_hash_covers_every_byte() {
    let bytes = superslm::plumbing::synthetic();
    let gap = TABLE + ENTRY * SYNTHETIC.most_sections() - 1;
    for offset in [32, 63, TABLE, gap, (1 << 20) - 1, 1 << 20, bytes.len() - 1] {
        let mut damaged = bytes.clone();
        damaged[offset] ^= 0x10;
        assert_eq!(refusal(damaged), FormatError::Hash, "{offset}");
    }
}

#[test]
fn a_forged_table_is_refused() {
    let (bytes, second) = (small(), TABLE + ENTRY);
    let forge = |offset, value: &[u8]| refusal(forged(bytes.clone(), offset, value));
    assert!(matches!(forge(20, &u32::MAX.to_le_bytes()), FormatError::Bounds { .. }));
    for field in [8, 16] {
        assert!(matches!(forge(second + field, &(u64::MAX - 63).to_le_bytes()), FormatError::Bounds { .. }));
    }
    assert!(forge(second + 8, &[1]).to_string().contains("a multiple of 64"));
    assert!(matches!(forge(TABLE + 8, &64u64.to_le_bytes()), FormatError::Overlap { .. }));
    assert!(matches!(forge(TABLE + 16, &65u64.to_le_bytes()), FormatError::Overlap { .. }));
    assert_eq!(forge(second, b"CONF").to_string(), "section CONF.0 appears twice");
    assert_eq!(forge(second, b"\x1b[2J").to_string(), "section \\x1b[2J.0 has no place in this model");
    assert_eq!(forge(second + ENTRY, b"ROPF").to_string(), "section ROPE.0 is missing");
}

#[test]
fn forged_fields_are_refused_by_name() {
    let (bytes, sections) = (small(), sections());
    for (section, word, value, expected) in [
        ("CONF.0", 0, 129, "the number of layers is 129"),
        ("CONF.0", 1, 100, "the hidden size is 100"),
        ("CONF.0", 2, 128, "the length of section WGUP.0"),
        ("CONF.0", 4, 0, "the number of key/value heads is 0"),
        ("CONF.0", 5, 96, "the head size is 96"),
        ("CONF.0", 6, 900, "the number of tokens is 960"),
        ("CONF.0", 7, u32::MAX, "the context length"),
        ("CONF.0", 8, 25, "the residual's binary point"),
        ("CONF.0", 9, 0, "epsilon's mantissa"),
        ("CONF.0", 11, 8, "the config's flags"),
        ("CONF.0", 12, 4, "the last layer with wide keys"),
        ("NFIN.0", 64, 129, "the exponent of section NFIN.0"),
        ("NKEY.1", 3, 1 << 31, "a value in section NKEY.1"),
        ("BQKV.0", 0, 1 << 30, "a value in section BQKV.0"),
        ("ROPE.0", 9, 1 << 30, "a value in section ROPE.0"),
        ("TRUL.0", 0, 4, "the split rule"),
        ("TRUL.0", 1, 1, "section TORD.0 is missing"),
        ("TRUL.0", 2, 7, "a token that is not an added one"),
        ("TRUL.0", 9, 960, "a token in the tokenizer's tables"),
        ("TOFF.0", 9, 0, "the length of a token is -8"),
        ("TMRG.0", 0, 900, "section TMRG.0 is out of order"),
        ("TADD.0", 0, 200, "is empty or not UTF-8"),
        ("TCLS.0", 1, 0x104, "a character class"),
        ("TEND.0", 0, 960, "a token in the tokenizer's tables"),
        ("CHAT.0", 0, 16, "the chat frames' flags"),
        ("CHAT.0", 1, 9999, "the length of a chat frame"),
        ("CHAT.0", 2, u32::MAX, "section CHAT.0 is not UTF-8"),
    ] {
        let offset = sections.iter().find(|found| found.id.to_string() == section).unwrap().offset as usize;
        let message = refusal(forged(bytes.clone(), offset + 4 * word, &u32::to_le_bytes(value))).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_gpu_agrees_on_forged_models_and_adapters() {
    let Some(device) = superslm_tests::gpu() else { return };
    let builder = crate::on_gpu(&device, Default::default());
    let run = |target: fn(&[u8], ModelBuilder) -> bool, count| {
        superslm_fuzz::random_inputs().take(count).filter(|input| target(input, builder.clone())).count()
    };
    assert!(run(superslm_fuzz::model_on, 100) > 10 && run(superslm_fuzz::adapter_on, 16) > 4);
}

#[test]
fn bytes_load_at_any_alignment_and_files_are_mapped() {
    struct Offset(Vec<u8>, usize);
    impl AsRef<[u8]> for Offset {
        fn as_ref(&self) -> &[u8] {
            &self.0[self.1..]
        }
    }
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
    std::fs::write(&path, small()).unwrap();
    let expected = reply(Model::open(&path).unwrap());
    for offset in 0..9 {
        assert_eq!(reply(Model::load(Offset([vec![0; offset], small()].concat(), offset)).unwrap()), expected);
    }
}
