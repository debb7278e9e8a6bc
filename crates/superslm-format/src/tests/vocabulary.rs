use super::fixture::{SPELLINGS, model, tables};
use crate::*;

#[test]
fn the_tables_answer_as_they_were_written() {
    let file = model().model();
    let found = file.vocabulary();
    assert_eq!((found.split, found.start, found.ends), (SplitRule::Llama3, Some(5), &[8, 3][..]));
    assert_eq!((found.count(), file.longest_token(), found.byte_tokens), (9, 5, &tables().byte_tokens[..]));
    assert!((0..11).map(|token| found.spelling(token)).eq(SPELLINGS.into_iter().chain([&[][..]; 2])));
    assert!((0..10).filter(|&token| found.is_control(token)).eq([3]));
    assert!(found.added.iter().map(|added| (added.id(), added.is(AddedKind::Normalised))).eq([(3, false), (5, true)]));
    assert_eq!([&b"ab"[..], b"b", b"a"].map(|word| found.whole_word(word)), [Some(2), Some(1), None]);
    assert_eq!([[2, 0], [0, 2]].map(|pair| found.merge(pair)), [Some(tables().merges[0]), None]);
    let classes = ['\0', '\x1f', ' ', '0', 'è', 'é', char::MAX].map(|character| found.class(character) as u8);
    assert_eq!(classes, [0, 0, 3, 2, 2, 1, 1]);
    assert_eq!(model().word("TCLS.0", 0, 2).model().vocabulary().class('\0') as u8, 2);
    assert_eq!(model().word("TRUL.0", 2, -1).model().vocabulary().start, None);
}

#[test]
fn so_do_those_of_normalisation() {
    let file = model().model();
    let found = file.vocabulary().normalisation.unwrap();
    assert_eq!(['\u{80}', '\u{323}', 'a'].map(|mark| found.order(mark)), [230, 220, 0]);
    let parts = ['é', 'ᾂ', 'e'].map(|whole| found.decomposition(whole).map(String::from_iter));
    assert_eq!(parts.each_ref().map(Option::as_deref), [Some("e\u{301}"), Some("α\u{313}\u{300}\u{345}"), None]);
    assert_eq!(['a', 'e', 'o'].map(|first| found.composition(first, '\u{301}')), [Some('á'), Some('é'), None]);
    assert_eq!(['\u{301}', 'e'].map(|character| found.is_second(character)), [true, false]);
    let plain = model().word("TRUL.0", 1, 0);
    plain.is_refused("section TCMP.0 has no place");
    assert!(plain.without("TORD.0").without("TDEC.0").without("TCMP.0").model().vocabulary().normalisation.is_none());
}

#[test]
fn a_forged_entry_is_refused_by_name() {
    const STRAY: &str = "a token in the tokenizer's tables is 9, but must be from 0 to 8";
    for (section, word, value, expected) in [
        ("CONF.0", 6, 8, "the number of tokens is 9, but must be from 1 to 8"),
        ("TRUL.0", 0, 4, "the split rule is 4, but must be from 0 to 3"),
        ("TRUL.0", 1, 2, "the normalisation form is 2"),
        ("TRUL.0", 2, 4, "starts text with a token that is not an added one"),
        ("TRUL.0", 258, 9, STRAY),
        ("TMRG.0", 4, 9, STRAY),
        ("TMRG.0", 5, 9, STRAY),
        ("TMRG.0", 7, 9, STRAY),
        ("TADD.0", 2, 9, STRAY),
        ("TEND.0", 1, 9, STRAY),
        ("TWRD.0", 2, 9, STRAY),
        ("TOFF.0", 4, 1, "the length of a token is -3, but must be from 0 to 1024"),
        ("TOFF.0", 9, 18, "the end of the last token is 18, but must be 17"),
        ("TMRG.0", 0, 2, "section TMRG.0 is out of order"),
        ("TADD.0", 0, 5, "section TADD.0 is out of order"),
        ("TWRD.0", 1, 8, "section TWRD.0 is out of order"),
        ("TWRD.0", 0, 3, "section TWRD.0 has a control token"),
        ("TADD.0", 1, 3, "the kind of an added token is 3, but must be from 0 to 2"),
        ("TCLS.0", 1, 1, "section TCLS.0 is out of order"),
        ("TCLS.0", 0, 0x100, "does not start at the first character"),
        ("TCLS.0", 1, 0x104, "a character class is 4, but must be from 0 to 3"),
        ("TORD.0", 2, 0x80, "section TORD.0 is out of order"),
        ("TORD.0", 0, 0x7f, "section TORD.0 changes ASCII"),
        ("TDEC.0", 2, 0xd800, "section TDEC.0 has a value that is no character"),
        ("TDEC.0", 6, 0, "decomposes into nothing"),
        ("TCMP.0", 1, 0x65, "section TCMP.0 is out of order"),
    ] {
        model().word(section, word, value).is_refused(expected);
    }
    for token in [6, 7] {
        model().with("TADD.0", &[5, 0, token, 0]).is_refused("has a token that is empty or not UTF-8");
    }
}

#[test]
fn a_table_past_its_limit_is_refused() {
    for (section, bytes, expected) in [
        ("TOFF.0", 0, "the number of tokens is 0"),
        ("TCLS.0", 0, "does not start at the first character"),
        ("TMRG.0", 16 * 2_097_153, "the number of merges is 2097153, but must be from 0 to 2097152"),
        ("TADD.0", 8 * 4097, "the number of added tokens is 4097, but must be from 0 to 4096"),
        ("TEND.0", 4 * 65, "the number of end tokens is 65, but must be from 0 to 64"),
        ("TORD.0", 8 * 65_537, "entries in section TORD.0 is 65537, but must be from 0 to 65536"),
    ] {
        model().with(section, &vec![0u8; bytes]).is_refused(expected);
    }
}
