use super::draft::says;
use super::fixture::{MODULES, SHAPE};
use crate::*;

#[test]
fn a_shape_gives_its_sizes() {
    assert_eq!([SHAPE.query_width(), SHAPE.kv_width(), SHAPE.widest_input(), SHAPE.table_rows()], [384, 192, 384, 64]);
    let shapes = [(768, 128), (128, 384), (640, 128), (128, 320), (832, 128), (384, 128), (128, 128), (320, 128)];
    assert_eq!(Projection::ALL.map(|each| SHAPE.shape(each)), shapes);
    assert_eq!((SHAPE.layer_weights(1), SHAPE.all_layer_weights(), SHAPE.most_sections()), (270_336, 811_008, 70));
    assert_eq!(([0, 1, 2].map(|layer| SHAPE.layer_kv_bytes(layer)), SHAPE.token_kv_bytes()), ([408, 600, 408], 1416));
}

#[test]
fn modules_tile_their_projections() {
    let rows = MODULES.map(|module| module.outputs(&SHAPE));
    assert_eq!(rows, [0..384, 384..576, 576..768, 0..128, 0..320, 320..640, 0..128]);
    assert_eq!(SHAPE.layers[0].projections().map(Module::of).concat(), MODULES);
    for projection in Projection::ALL {
        for module in Module::of(projection) {
            assert_eq!(module.shape(&SHAPE), (module.outputs(&SHAPE).len(), SHAPE.shape(projection).1));
        }
    }
}

#[test]
fn each_field_is_held_to_its_range() {
    let refuses = |config: Config, expected| says(config.validate(), expected);
    refuses(
        Config { layers: Layers::repeat(SHAPE.layers[0], 0), ..SHAPE },
        "the number of layers is 0, but must be from 1 to 128",
    );
    refuses(Config { hidden: 100, ..SHAPE }, "the hidden size is 100, but must be a multiple of 64");
    refuses(Config { hidden: 0, ..SHAPE }, "the hidden size is 0, but must be from 64 to 16384");
    refuses(Config { feed_forward: 0, ..SHAPE }, "the feed-forward size is 0, but must be from 64 to 32768");
    refuses(Config { head_dim: 96, ..SHAPE }, "the head size is 96, but must be 64, 128 or 256");
    refuses(Config { heads: 129, head_dim: 128, ..SHAPE }, "the number of heads is 129, but must be from 1 to 128");
    refuses(Config { kv_heads: 0, ..SHAPE }, "the number of key/value heads is 0, but must be from 1 to 6");
    refuses(Config { kv_heads: 4, ..SHAPE }, "the number of heads is 6, but must be a multiple of 4");
    refuses(Config { vocabulary: 0, ..SHAPE }, "the vocabulary size is 0, but must be from 1 to 524288");
    refuses(Config { context: 0, ..SHAPE }, "the context length is 0, but must be from 1 to 131072");
    refuses(Config { residual_point: 25, ..SHAPE }, "the residual's binary point is 25, but must be from 0 to 24");
    refuses(Config { epsilon: (0, 0), ..SHAPE }, "epsilon's mantissa is 0, but must be from 16384 to 32767");
    refuses(Config { epsilon: (1 << 14, 129), ..SHAPE }, "epsilon's exponent is 129, but must be from -128 to 128");
}

#[test]
fn layers_compare_and_print_as_their_specs() {
    assert_ne!(SHAPE.layers, SHAPE.layers.with_wide_keys(0));
    assert_eq!(SHAPE.layers, SHAPE.layers.with_wide_keys(0b1010));
    assert!(format!("{:?}", SHAPE.layers.with_wide_keys(0)).starts_with("[(3, LayerSpec {"));
}
