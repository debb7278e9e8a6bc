use super::draft::id;
use super::fixture::*;
use crate::*;

#[test]
fn each_view_is_of_its_own_section() {
    let file = model().model();
    assert_eq!((file.config(), file.chat_format(), file.goldens()), (&SHAPE, Some(&chat_format()), &[golden()][..]));
    assert_eq!(file.schemas(), [NamedSchema { name: "mood", source: "{\n}" }]);
    assert_eq!(
        (file.bias(2, Projection::Qkv), file.rope(0, 3)),
        (Some(&[7; 768][..]), &*(192..256).collect::<Vec<_>>())
    );
    assert_eq!((file.bias(2, Projection::Down), file.token_count()), (None, 9));
    let (key, last) = (file.gains(Norm::Key(1)), file.gains(Norm::Final));
    assert_eq!([(key.values, key.exponent), (last.values, last.exponent)], [(&[107; 64][..], 7), (&[112; 128], 12)]);

    let (packed, down) = file.projection(2, Projection::Down);
    assert_eq!([file.embedding(), file.head(), down].map(|matrix| matrix.exponents[3]), [-3, -2, 10]);
    assert!(packed.is_none() && down.scales.iter().copied().eq(0..128) && down.exponents.len() == 8);
    assert!((0..32).all(|row| (0..320).all(|column| down.code(row, column) == code(row, column))));
    // Four columns of a row, and then the next row's.
    assert_eq!([down.codes[3], down.codes[4], down.codes[64]], [code(0, 3), code(1, 0), code(0, 4)]);
}

#[test]
fn each_layers_spec_decides_its_sections() {
    let [plain, biased, normed] =
        [(false, false), (true, false), (false, true)].map(|(a, b)| LayerSpec::transformer(a, b));
    let layers = Layers::repeat(plain, 3).with(1, biased).with(2, normed).with_wide_keys(0b100);
    for tied_head in [false, true] {
        let config = Config { tied_head, layers, ..SHAPE };
        let file = model_of(&config).without("CHAT.0").without("GOLD.0").without("SCHM.0").model();
        assert_eq!((file.config(), file.head().exponents[0]), (&config, i16::from(!tied_head)));
        assert_eq!([0, 1, 2].map(|layer| file.bias(layer, Projection::Qkv).is_some()), [false, true, false]);
        assert_eq!(
            ["NQRY.0", "NQRY.1", "NQRY.2"].map(|name| file.container().get(id(name)).is_some()),
            [false, false, true]
        );
        assert!(file.chat_format().is_none() && file.goldens().is_empty() && file.schemas().is_empty());
    }
    model().word("CONF.0", 11, 2).is_refused("the config's flags is 2, but must be from 0 to 1");
    model().word("CONF.0", 11, 1).is_refused("section HEAD.0 has no place in this model");
    model().word("CONF.0", 12, 9).is_refused("the mantissa of the embedding's scale is 9");
    model().word("CONF.0", 13, 129).is_refused("the exponent of the embedding's scale is 129");
    model().word("CONF.0", 20, 2).is_refused("a layer's mixer is 2, but must be from 0 to 1");
    model().word("CONF.0", 20, 1).is_refused("a mixer's flags is 7, but must be 0");
    model().word("CONF.0", 21, 16).is_refused("a mixer's flags is 16, but must be from 0 to 15");
    model().word("CONF.0", 21, 2).is_refused("section BQKV.1 has no place in this model");
    model().word("CONF.0", 22, 131_073).is_refused("a layer's window is 131073, but must be from 1 to 131072");
    model().word("CONF.0", 23, 5).is_refused("a layer's RoPE table is 5, but must be from 0 to 4");
    model().word("CONF.0", 23, 2).is_refused("section ROPE.1 is missing");
    model().word("CONF.0", 24, 3).is_refused("a layer's activation is 3, but must be from 0 to 2");
    model().word("CONF.0", 25, 3).is_refused("a layer's flags is 3, but must be from 0 to 2");
    model().word("CONF.0", 25, 2).is_refused("has an encoder with a layer that is not BERT's");
    model().word("CONF.0", 25, 1).is_refused("section NAMX.1 is missing");
    model().word("CONF.0", 0, 2).is_refused("the length of section CONF.0 is 128, but must be 104");
    model().length("CONF.0", 47).is_refused("section CONF.0 ends early");
    model().word("CONF.0", 0, 129).is_refused("the number of layers is 129");
    model().word("CONF.0", 2, 256).is_refused("the length of section WGUP.0");
    model().without("WOUT.2").is_refused("section WOUT.2 is missing");
}

#[test]
fn convolutions_gates_windows_and_later_norms_come_back() {
    let gated = Attention { head_gates: true, rope: Some(1), window: 5.try_into().ok(), ..Attention::PLAIN };
    let layers = Layers::repeat(LayerSpec::of(Mixer::Attention(Attention { rope: None, ..Attention::PLAIN })), 3)
        .with(0, LayerSpec::of(Mixer::Convolution { taps: 3 }))
        .with(
            2,
            LayerSpec {
                mixer: Mixer::Attention(gated),
                activation: Activation::Gelu,
                post_norms: true,
                encoder: false,
            },
        );
    let config = Config { layers, embedding_scale: (20_000, -9), ..SHAPE };
    let (draft, file) = (model_of(&config), model_of(&config).model());
    assert_eq!((file.config(), file.rope(1, 2)[0], config.token_kv_bytes()), (&config, 1128, 260 + 2 * 408));
    assert_eq!((file.taps(0).values, file.gains(Norm::AfterFeedForward(2)).exponent), (&[109; 384][..], 7));
    assert_eq!(file.projection(2, Projection::GatedQkv).1.scales.len(), 768 + 64);
    assert_eq!([0, 4, 5, 6].map(|position| gated.seen(position)), [0..1, 0..5, 1..6, 2..7]);
    draft.clone().word("CONF.0", 16, 17).is_refused("the length of a convolution is 17, but must be from 1 to 16");
    draft.clone().word("CONF.0", 16, 4).is_refused("the length of section CONV.0");
    draft.clone().word("CONV.0", 383, 1 << 30).is_refused("CONV.0 is 1073741824");
    draft.with("ROPE.2", &[0; 4 * 7 * 64]).is_refused("section ROPE.2 has no place");
}

#[test]
fn what_the_converter_records_is_optional_and_checked() {
    let origin = Origin { model_type: "gemma3_text", query_factor: 1 << 52, residual_factor: 0x7fe << 52 };
    let fidelity = Fidelity { tokens: 128, agreements: 120, divergence: 2700 };
    let draft = model().with("ORIG.0", &origin.to_bytes()).with("FIDL.0", &fidelity.to_bytes());
    let [file, bare] = [draft.clone().model(), model().model()];
    assert_eq!(
        (file.origin(), file.fidelity(), bare.origin(), bare.fidelity()),
        (Some(origin), Some(fidelity), None, None)
    );
    draft.clone().length("ORIG.0", 15).is_refused("section ORIG.0 ends early");
    draft.clone().length("ORIG.0", 16).is_refused("section ORIG.0 names no family");
    for (word, high_bits) in [(1, 0), (1, 0x7ff << 20), (3, -1 << 30)] {
        draft.clone().word("ORIG.0", word, high_bits).is_refused("has a multiplier that is not a positive number");
    }
    draft.word("FIDL.0", 0, 119).is_refused("the number of scored tokens is 119");
}

#[test]
fn packed_rows_stand_for_codes_and_leave_the_rest_to_a_matrix() {
    let file = model().model();
    let (Some(packed), rest) = file.projection(1, Projection::GateUp) else { panic!("it is packed") };
    assert_eq!((file.packed().count(), rest.scales.len(), packed.exponents[11]), (1, 640 - PACKED_ROWS, -11));
    assert!(packed.scales.iter().copied().eq(0..192));
    let (mut codes, some) = ([0; 2 * 16 * 128], packed.some(3..5));
    some.expand(&mut codes);
    assert_eq!((some.nibbles.len(), some.choices.len()), (32, 32));
    let expanded = Matrix { codes: &codes, ..rest };
    for (row, column) in (0..32).flat_map(|row| (0..128).map(move |column| (row, column))) {
        let byte = nibbles(3 + row / 16)[column / 8][row % 16 * 4 + column % 4];
        let nibble = if column % 8 < 4 { byte % 16 } else { byte / 16 };
        let table = choices(3 + row / 16)[column / 8][row % 16 / 4];
        assert_eq!(expanded.code(row, column), table.wrapping_add(16 * nibble) as i8);
    }

    let blocks = |count: usize| model().length(PACKED, 4096 + count * 4488);
    blocks(10).length("WGUP.1", 0).model();
    blocks(11).is_refused("the number of rows in section PGUP.1 is 704, but must be from 64 to 640");
    blocks(0).is_refused("the number of rows in section PGUP.1 is 0");
    model().length(PACKED, 4100).is_refused("after its tables is 4, but must be a multiple of 4488");
    model().length(PACKED, 4095).is_refused("section PGUP.1 ends early");
}

#[test]
fn stored_values_stay_within_the_limit() {
    for section in ["NKEY.1", "NFIN.0", "BQKV.2", "ROPE.0"] {
        let expected = format!("{section} is 1073741824, but must be from -1073741823 to 1073741823");
        model().word(section, 63, 1 << 30).is_refused(&expected);
    }
    model().word("NFIN.0", 128, 129).is_refused("the exponent of section NFIN.0 is 129, but must be from -128 to 128");
}

#[test]
fn golden_runs_fit_the_model() {
    assert_eq!(
        [0, 3, 4].map(|index| Golden::part_name(index, 5)),
        ["the KV cache of layer 0", "the logits", "the tokens"]
    );
    model().word("GOLD.0", 0, 0).is_refused("the length of a golden prompt is 0, but must be from 1 to 7");
    model().word("GOLD.0", 1, 5).is_refused("the length of a golden reply is 5, but must be from 0 to 4");
    model().word("GOLD.0", 4, 10).is_refused("a token of a golden prompt is 10, but must be from 0 to 9");
    model().length("GOLD.0", 4).is_refused("section GOLD.0 ends early");
    model().length("GOLD.0", 176).is_refused("the length of section GOLD.0 is 176, but must be 180");
    let nine = (1..9).fold(model(), |draft, index| draft.with(&format!("GOLD.{index}"), &golden().to_bytes()));
    nine.is_refused("section GOLD.8 has no place");
}

#[test]
fn schemas_have_names_of_their_own() {
    let second = |bytes: &[u8]| model().with("SCHM.1", bytes);
    assert_eq!(second(format!("{}-_9\n", "a".repeat(61)).as_bytes()).model().schemas().len(), 2);
    for bytes in ["mood\n", "\n{}", "nameless", "a b\n", &format!("{}\n", "a".repeat(65))] {
        second(bytes.as_bytes()).is_refused("section SCHM.1 has no name of its own");
    }
    second(b"a\n\xff").is_refused("section SCHM.1 is not UTF-8");
    second(b"a\n").length("SCHM.1", (1 << 20) + 3).is_refused("a schema is 1048577, but must be from 0 to 1048576");
    model().with("SCHM.2", b"a\n").is_refused("section SCHM.2 has no place");
}
