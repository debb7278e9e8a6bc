//! Version 1, as these tests write it. The files that its release wrote are tested in the workspace's `tests`.

use super::draft::{Draft, id, written};
use super::fixture::*;
use crate::chat::Trim;
use crate::*;

fn with_old_config(draft: Draft, flags: i32, wide_keys: i32) -> Draft {
    let shape = draft.version(1).length("CONF.0", 48).length("CONF.0", 64);
    shape.word("CONF.0", 11, flags).word("CONF.0", 12, wide_keys)
}

fn old_chat_section(flags: u32) -> Vec<u8> {
    let texts = "<system> </system> <none> <user> </user> <assistant> </assistant> Say: Think: ( )".split(' ');
    let stored = |text: &str| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    flags.to_le_bytes().into_iter().chain(texts.take(if flags < 8 { 8 } else { 11 }).flat_map(stored)).collect()
}

#[test]
fn a_models_flags_become_the_spec_of_each_layer() {
    for (flags, qkv_bias, qk_norm) in [(1, false, false), (2, true, false), (4, false, true), (7, true, true)] {
        let layers = Layers::repeat(LayerSpec::transformer(qkv_bias, qk_norm), 3).with_wide_keys(0b110);
        let config = Config { layers, tied_head: flags % 2 == 1, ..SHAPE };
        let file = with_old_config(model_of(&config).without("CHAT.0"), flags, 0b110).model();
        assert_eq!((file.config(), file.container().version()), (&config, 1));
    }
    with_old_config(model(), 8, 0).is_refused("the config's flags is 8, but must be from 0 to 7");
    with_old_config(model(), 6, 8).is_refused("the last layer with wide keys is 4, but must be from 0 to 3");
    with_old_config(model(), 6, 0).word("CONF.0", 0, 129).is_refused("the number of layers is 129");
    model().version(1).is_refused("the length of section CONF.0 is 128, but must be 64");
}

#[test]
fn a_models_chat_format_has_the_same_layout_for_thinking() {
    let old = |flags| with_old_config(model(), 6, 2).with("CHAT.0", &old_chat_section(flags));
    assert_eq!(old(8 + 1 + 4).model().chat_format(), Some(&chat_format()));
    let format = old(2).model().chat_format().unwrap().clone();
    let trims: Vec<_> = format.layout.wrappers().map(|wrapper| wrapper.trim).collect();
    assert_eq!(
        (trims, format.thinking),
        ([false, true, false].map(|is| Trim { start: is, end: is, first_lines: false }).to_vec(), None)
    );
    old(16).is_refused("a flag of the chat format is 16, but must be from 0 to 15");
    old(2).edit("CHAT.0", |bytes| bytes.push(0)).is_refused("section CHAT.0 has bytes past its end");
}

#[test]
fn an_adapter_has_the_config_of_its_base() {
    let adapter = with_old_config(super::adapter::adapter(&[Module::Key]), 6, 0b010).adapter();
    assert_eq!(adapter.config(), &SHAPE);
}

#[test]
fn only_a_saved_sequence_gains_fields() {
    for (kind, version, expected) in
        [(Kind::Sequence, 1, &[&[7][..], &[0; 22]].concat()[..]), (Kind::Sequence, 2, &[7]), (Kind::Prefix, 1, &[7])]
    {
        let bytes = written(kind, 1, |file| file.section(id("STAT.0"), &[7u8]).unwrap());
        assert_eq!(Draft::new(kind, bytes).version(version).container().get(id("STAT.0")), Some(expected));
    }
}
