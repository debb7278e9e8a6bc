use std::io::Cursor;

use sha2::{Digest as _, Sha256};

use super::draft::{File, id, says, written};
use crate::*;

const TABLE: usize = 64;
const SECOND: usize = TABLE + 24;

/// A section of 64 bytes at 192, and one of 5 right behind it.
fn small() -> Vec<u8> {
    written(Kind::Prefix, 3, |file| {
        file.section(id("ONE_.0"), &[7u32; 16]).unwrap();
        file.section(id("TWO_.9"), b"he").and_then(|()| file.append(b"llo")).unwrap();
    })
}

fn open(bytes: Vec<u8>) -> Result<Container, FormatError> {
    Container::new(Bytes::new(bytes).unwrap(), Kind::Prefix)
}

fn forged(offset: usize, value: &[u8]) -> Result<Container, FormatError> {
    let mut file = Cursor::new(small());
    file.get_mut()[offset..][..value.len()].copy_from_slice(value);
    seal(&mut file).unwrap();
    open(file.into_inner())
}

#[test]
fn sections_come_back_as_they_were_written() {
    let file = open(small()).unwrap();
    let places: Vec<_> = file.sections().map(|Section { id, offset, length }| (id.index(), *offset, *length)).collect();
    assert_eq!((file.size(), places), (261, vec![(0, 192, 64), (9, 256, 5)]));
    assert_eq!((file.get(id("TWO_.9")), file.get(id("TWO_.0"))), (Some(&b"hello"[..]), None));
    assert_eq!(file.exactly::<u32>(id("ONE_.0"), 16), Ok(&[7; 16][..]));
    says(file.exactly::<u32>(id("ONE_.0"), 15), "the length of section ONE_.0 is 64, but must be 60");
    says(file.values::<u32>(id("TWO_.9")), "section TWO_.9 does not hold a whole number of entries");
    says(file.values::<u8>(id("\x1b[2J.0")), "section \\x1b[2J.0 is missing");
}

#[test]
fn other_files_versions_and_kinds_are_named() {
    says(open(b"GGUF\x03\0\0\0".repeat(20)), "this is a GGUF file");
    says(open(b"{}".to_vec()), "not a SuperSLM file");
    says(open(b"SSLM\x02\0\0\0".to_vec()), "this file is for the C++ SuperSLM");
    says(forged(8, &[3]), "format version 3 and arithmetic version 1, but");
    says(forged(8, &[0]), "format version 0 and arithmetic version 1, but");
    says(forged(12, &[9]), "format version 2 and arithmetic version 9, but");
    says(forged(16, &[4]), "this is an adapter, not a saved prefix");
    says(forged(16, &[0]), "the kind of file is 0, but must be from 1 to 8");
}

#[test]
fn a_truncated_or_extended_file_is_refused() {
    for length in 0..261 {
        let expected = if length < 64 { 64 } else { 261 };
        says(open(small()[..length].to_vec()), &format!("truncated, at {length} of {expected} bytes"));
    }
    says(open([small(), vec![0]].concat()), "the length of the file is 262, but must be 261");
    says(forged(24, &u64::MAX.to_le_bytes()), "must be from 0 to 17179869184");
}

#[test]
fn a_forged_table_is_refused() {
    says(forged(20, &[9]), "the number of sections is 9, but must be from 0 to 8");
    says(forged(SECOND + 8, &320u64.to_le_bytes()), "the offset of section TWO_.9 is 320, but must be from 0 to 261");
    says(forged(SECOND + 8, &[1]), "is 257, but must be a multiple of 64");
    says(forged(SECOND + 16, &[6]), "the length of section TWO_.9 is 6, but must be from 0 to 5");
    says(forged(SECOND + 16, &(u64::MAX - 63).to_le_bytes()), "the length of section TWO_.9");
    says(forged(TABLE + 8, &[64]), "section ONE_.0 overlaps");
    says(forged(TABLE + 16, &[65]), "section TWO_.9 overlaps");
    says(forged(SECOND, b"ONE_\0"), "section ONE_.0 appears twice");
    let many = |count| {
        let write = |file: &mut File| (0..count).for_each(|index| file.section(Tag::KV.at(index), b"").unwrap());
        open(written(Kind::Prefix, count, write))
    };
    assert_eq!([0, 4096].map(|count| many(count).unwrap().sections().count()), [0, 4096]);
    says(many(4097), "the number of sections is 4097, but must be from 0 to 4096");
}

#[test]
fn the_hash_is_of_each_mebibyte_and_covers_every_byte() {
    let bytes = written(Kind::Prefix, 2, |file| file.section(id("KVAL.0"), &vec![3u8; 2 << 20]).unwrap());
    let zeroed = [&bytes[..32], &[0; 32], &bytes[64..]].concat();
    let expected = Sha256::digest(zeroed.chunks(1 << 20).flat_map(Sha256::digest).collect::<Vec<_>>());
    for threads in [0, 1, 2, 9] {
        let file =
            Container::open(Bytes::copy(&bytes).unwrap(), Kind::Prefix, crate::container::Hashing::OnThreads(threads))
                .unwrap();
        assert_eq!(file.identity()[..], expected[..]);
    }
    for offset in [32, 63, TABLE, SECOND, (1 << 20) - 1, 1 << 20, bytes.len() - 1] {
        let mut damaged = bytes.clone();
        damaged[offset] ^= 0x10;
        says(open(damaged), "does not match its hash");
    }
    assert_eq!(hex(&[0x0a; 32]), "0a".repeat(32));
}

#[test]
fn a_patch_replaces_only_as_many_bytes() {
    let mut file = Cursor::new(small());
    assert!(patch(&mut file, id("TWO_.9"), b"bye").is_err() && patch(&mut file, id("TWO_.8"), b"howdy").is_err());
    patch(&mut file, id("TWO_.9"), b"howdy").and_then(|()| seal(&mut file)).unwrap();
    assert_eq!(open(file.into_inner()).unwrap().get(id("TWO_.9")), Some(&b"howdy"[..]));
    assert!(seal(&mut Cursor::new(vec![0; 63])).is_err());
    written(Kind::Prefix, 0, |file| assert!(file.section(id("ONE_.0"), b"").is_err()));
}

#[test]
fn bytes_are_copied_only_to_align_them() {
    let words: &'static [u32] = &[0x0403_0201, 0x0807_0605];
    for start in 0..4 {
        let given = &bytemuck::cast_slice::<u32, u8>(words)[start..7];
        let bytes = Bytes::new(given).unwrap();
        assert_eq!((bytes.get(), format!("{bytes:?}")), (given, format!("Bytes({})", 7 - start)));
        assert_eq!((bytes.get().as_ptr() == given.as_ptr(), bytes.get().as_ptr().addr() % 4), (start == 0, 0));
    }
}

#[test]
fn a_file_is_read_only_if_its_header_fits_it_and_is_mapped_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("small.save");
    let read = |kind| Bytes::read(&path, kind, 4).map(|bytes| bytes.get().to_vec()).map_err(|error| error.to_string());
    std::fs::write(&path, small()).unwrap();
    assert_eq!(read(Kind::Prefix), Ok(small()));
    assert_eq!(read(Kind::Model).unwrap_err(), "this is a saved prefix, not a model");
    // SAFETY: the file is this test's own, and the map is gone before it changes.
    assert_eq!(unsafe { Bytes::map(&path) }.unwrap().get(), small());

    std::fs::File::options().write(true).open(&path).and_then(|file| file.set_len(1 << 32)).unwrap();
    assert_eq!(read(Kind::Prefix).unwrap_err(), "the length of the file is 4294967296, but must be 261");
    assert_eq!(Bytes::read(folder.path(), Kind::Prefix, 1).unwrap_err().to_string(), "it is not a regular file");
}
