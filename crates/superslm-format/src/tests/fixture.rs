//! A model with every kind of section, whose sizes all differ.

use std::sync::LazyLock;

use super::draft::{Draft, File, written};
use crate::chat::*;
use crate::*;

pub(super) const SHAPE: Config = Config {
    layers: Layers::repeat(LayerSpec::transformer(true, true), 3).with_wide_keys(0b010),
    hidden: 128,
    feed_forward: 320,
    heads: 6,
    kv_heads: 3,
    head_dim: 64,
    vocabulary: 10,
    context: 7,
    residual_point: 18,
    epsilon: (21_475, -31),
    embedding_scale: Config::UNSCALED,
    tied_head: false,
};

/// Those of each of its layers.
pub(super) const MODULES: [Module; 7] =
    [Module::Query, Module::Key, Module::Value, Module::Output, Module::Gate, Module::Up, Module::Down];

/// Of layer 1's way up.
pub(super) const PACKED_ROWS: usize = 192;
pub(super) const PACKED: &str = "PGUP.1";

pub(super) fn model() -> Draft {
    static MODEL: LazyLock<Draft> = LazyLock::new(|| model_of(&SHAPE));
    MODEL.clone()
}

/// Each weight tells where it is.
pub(super) fn code(row: usize, column: usize) -> i8 {
    (row * 31 + column * 7) as i8
}

pub(super) fn codes(rows: std::ops::Range<usize>, columns: usize) -> Vec<i8> {
    rows.flat_map(|row| (0..columns).map(move |column| code(row, column))).collect()
}

pub(super) fn scales(panel: usize) -> [u16; PANEL] {
    std::array::from_fn(|row| (panel * PANEL + row) as u16)
}

/// Each panel's exponent is `mark` less its index.
pub(super) fn fill<W: std::io::Read + std::io::Write + std::io::Seek>(
    mut matrix: MatrixWriter<'_, W>,
    (rows, columns): (usize, usize),
    mark: i16,
) {
    let first = codes(0..PANEL, columns);
    for panel in 0..rows / PANEL {
        // Only two panels differ, which keeps this quick.
        let second = (panel == 1).then(|| codes(PANEL..2 * PANEL, columns));
        matrix.panel(second.as_ref().unwrap_or(&first), scales(panel), mark - panel as i16).unwrap();
    }
    matrix.finish().unwrap();
}

pub(super) fn model_of(config: &Config) -> Draft {
    let write = |file: &mut File| {
        file.section(Tag::CONFIG.at(0), &config.to_bytes()).unwrap();
        for (mark, (id, (rows, columns))) in (0..).zip(config.matrices()) {
            let rows = if id == Projection::GateUp.tag().at(1) { rows - PACKED_ROWS } else { rows };
            fill(MatrixWriter::new(file, id).unwrap(), (rows, columns), mark);
        }
        write_packed(file);
        for (exponent, (id, count)) in (0..).zip(config.gains()) {
            Gains { values: &vec![exponent + 100; count], exponent }.write(file, id).unwrap();
        }
        for (layer, _) in config.biases() {
            file.section(Projection::Qkv.bias_tag().at(layer), &[layer as i32 + 5; 768]).unwrap();
        }
        for table in 0..config.rope_tables() {
            file.section(Tag::ROPE.at(table), &(1000 * table as i32..).take(7 * 64).collect::<Vec<_>>()).unwrap();
        }
        tables().write(file).unwrap();
        file.section(Tag::CHAT.at(0), &chat_format().to_bytes()).unwrap();
        file.section(Tag::GOLDEN.at(0), &golden().to_bytes()).unwrap();
        let schema = NamedSchema { name: "mood".to_owned(), source: "{\n}".to_owned() };
        file.section(Tag::SCHEMA.at(0), &schema.to_bytes()).unwrap();
    };
    Draft::new(Kind::Model, written(Kind::Model, config.most_sections(), write))
}

pub(super) fn nibbles(panel: usize) -> [Nibbles; 16] {
    std::array::from_fn(|line| std::array::from_fn(|byte| (panel * 101 + line * 37 + byte * 5) as u8))
}

pub(super) fn choices(panel: usize) -> [[u8; 4]; 16] {
    std::array::from_fn(|line| std::array::from_fn(|group| (panel * 64 + line * 4 + group) as u8))
}

/// In table `t`, nibble `n` stands for the code `t + 16 n`.
fn write_packed(file: &mut File) {
    let tables = std::array::from_fn(|table| std::array::from_fn(|nibble| (table + 16 * nibble + 128) as u8));
    let mut packed = PackedWriter::new(file, Projection::GateUp.packed_tag().at(1), &tables).unwrap();
    for panel in 0..PACKED_ROWS / PANEL {
        packed.panel(&nibbles(panel), &choices(panel), scales(panel), -(panel as i16)).unwrap();
    }
    packed.finish().unwrap();
}

pub(super) const TOKEN_BYTES: [&[u8]; 9] = [b"a", b"b", b"ab", b"<end>", b"aba", b"hi", b"\xff", b"", b"ab"];

/// Every list is out of order, for the writer to sort.
pub(super) fn tables() -> VocabularyTables {
    let mut byte_tokens = [NO_TOKEN; 256];
    [byte_tokens[usize::from(b'a')], byte_tokens[usize::from(b'b')], byte_tokens[255]] = [0, 1, 6];
    VocabularyTables {
        split: SplitRule::Llama3,
        byte_tokens,
        token_bytes: TOKEN_BYTES.map(<[u8]>::to_vec).to_vec(),
        merges: vec![Merge { pair: [2, 0], rank: 1, merged: 4 }, Merge { pair: [0, 1], rank: 0, merged: 2 }],
        added: vec![AddedToken::new(5, AddedKind::Normalised), AddedToken::new(3, AddedKind::Control)],
        added_texts: Default::default(),
        classes: vec![
            ('\0', CharClass::Other),
            (' ', CharClass::Space),
            ('0', CharClass::Number),
            ('é', CharClass::Letter),
        ],
        ends: vec![8, 3],
        start: Some(5),
        normalisation: Some(NormalisationTables {
            orders: vec![('\u{323}', 220), ('\u{80}', 230)],
            decompositions: vec![('ᾂ', vec!['α', '\u{313}', '\u{300}', '\u{345}']), ('é', vec!['e', '\u{301}'])],
            compositions: vec![(['e', '\u{301}'], 'é'), (['a', '\u{301}'], 'á')],
        }),
        words: vec![4, 2, 8, 1],
        joiners: Default::default(),
    }
}

pub(super) fn wrapper(role: &str, trims: bool) -> Wrapper {
    Wrapper {
        open: format!("<{role}>"),
        close: format!("</{role}>"),
        trim: Trim { start: trims, end: trims, first_lines: false },
    }
}

pub(super) fn chat_format() -> ChatFormat {
    let layout = ChatLayout {
        no_system: "<none>".to_owned(),
        separator: String::new(),
        generation_prompt: "Say:".to_owned(),
        system: wrapper("system", true),
        user: wrapper("user", false),
        assistant: wrapper("assistant", true),
        folded_user: None,
        tools: None,
        skipped_system: Skipped::Nothing,
    };
    let thinking = ChatLayout { generation_prompt: "Think:".to_owned(), ..layout.clone() };
    ChatFormat { layout, thinking: Some(Thinking { layout: thinking, open: "(".to_owned(), close: ")".to_owned() }) }
}

pub(super) fn golden() -> Golden {
    Golden { prompt: vec![7, 0, 3], steps: 4, digests: (0..5).map(|byte| [byte; 32]).collect() }
}
