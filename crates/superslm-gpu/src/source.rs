//! Puts each shader's text together. Every constant that a shader shares with Rust is declared here, from Rust's.

use std::fmt::Write;

use superslm_core::{Levels, MAX_TOP_K, PAGE, SITES, curves, fixed};
use superslm_format::{BLOCK, Config, Module, PANEL, limits};

use crate::adapter::HEADER_WORDS;
use crate::layout::{COUNTER_WORDS, Layout};
use crate::params::PARAMS_WGSL;

/// Positions that one workgroup scores, and invocations in one that mixes.
pub(crate) const ATTENTION_THREADS: usize = 128;
/// Invocations in a workgroup of an adapter's kernels.
pub(crate) const ADAPTER_THREADS: usize = 64;
/// Outputs that one workgroup of `tile.wgsl` computes.
pub(crate) const TILE_OUTPUTS: usize = 2 * PANEL;
/// Where a matmul finds what it adds to its result.
pub(crate) const ADDEND_IN_CONSTANTS: u32 = 1;
pub(crate) const ADDEND_IN_ROW: u32 = 2;

/// Optional parts of WGSL. The bits are the same without them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extras {
    pub(crate) packed_dots: bool,
    pub(crate) subgroups: bool,
}

/// What a shader has in its second bind group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operand {
    None,
    Weights,
    Pages,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum EntryPoint {
    Embed,
    Normalise,
    LayerNorm,
    LastLayerNorm,
    AddNormalised,
    Gate,
    Join,
    Hidden,
    Store,
    Canonical,
    Score,
    Mix,
    StoreInput,
    Convolve,
    CanonicalInput,
    Stream,
    Tile,
    PackedStream,
    PackedTile,
    HeadStream,
    HeadListed,
    HeadTile,
    TopK,
    Reduce,
    Expand,
}

pub(crate) struct Shader {
    pub(crate) text: String,
    pub(crate) operand: Operand,
    /// Each kernel in it, with its entry point.
    pub(crate) kernels: &'static [(EntryPoint, &'static str)],
}

const BINDINGS: &str = include_str!("shaders/bindings.wgsl");
const WORKGROUP: &str = include_str!("shaders/workgroup.wgsl");
const QUANTISE: &str = include_str!("shaders/quantise.wgsl");
const PAGES: &str = include_str!("shaders/pages.wgsl");
const MATMUL: &str = include_str!("shaders/matmul.wgsl");

/// Those for 4-bit weights are left out unless the model `is_packed`, and those for convolutions and encoders unless
/// it has any.
pub(crate) fn shaders(config: &Config, is_packed: bool, layout: &Layout, extras: Extras) -> Vec<Shader> {
    use EntryPoint::*;

    let common = [primitives(config, extras), offsets(config, layout), [PARAMS_WGSL, BINDINGS].concat()].concat();
    let together = [subgroup_functions(extras), WORKGROUP].concat();
    let shader = |threads: usize, parts: &[&str], operand, kernels| Shader {
        text: format!("{common}const THREADS = {threads}u;\n{}", parts.concat()),
        operand,
        kernels,
    };
    let (layer, head) = ("const HEAD = false;\nconst PACKED = false;\n", "const HEAD = true;\nconst PACKED = false;\n");
    let (stream, tile) = (include_str!("shaders/stream.wgsl"), include_str!("shaders/tile.wgsl"));
    let rows = &[
        (Embed, "embed"),
        (Normalise, "normalise"),
        (AddNormalised, "add_normalised"),
        (Gate, "gate"),
        (Join, "join"),
        (Hidden, "hidden"),
    ];
    let (store, attend) = (include_str!("shaders/store.wgsl"), include_str!("shaders/attend.wgsl"));
    let adapter = include_str!("shaders/adapter.wgsl");
    let mut all = vec![
        shader(256, &[&together, QUANTISE, include_str!("shaders/rows.wgsl")], Operand::None, rows),
        shader(
            config.head_dim / 4,
            &[&together, PAGES, store],
            Operand::Pages,
            &[(Store, "store"), (Canonical, "canonical")],
        ),
        shader(
            ATTENTION_THREADS,
            &[&together, PAGES, attend],
            Operand::Pages,
            &[(Score, "score"), (Mix, "mix_values")],
        ),
        shader(128, &[layer, MATMUL, stream], Operand::Weights, &[(Stream, "stream")]),
        shader(64, &[layer, MATMUL, tile], Operand::Weights, &[(Tile, "tile")]),
        shader(128, &[head, MATMUL, stream], Operand::Weights, &[(HeadStream, "stream"), (HeadListed, "listed")]),
        shader(64, &[head, MATMUL, tile], Operand::Weights, &[(HeadTile, "tile")]),
        shader(2 * MAX_TOP_K, &[include_str!("shaders/top_k.wgsl")], Operand::None, &[(TopK, "top_k")]),
        shader(ADAPTER_THREADS, &[&together, adapter], Operand::Weights, &[(Reduce, "reduce"), (Expand, "expand")]),
    ];
    if config.layers.iter().any(|spec| spec.attention().is_none()) {
        let kernels = &[(StoreInput, "store_input"), (Convolve, "convolve"), (CanonicalInput, "canonical_input")];
        all.push(shader(256, &[&together, QUANTISE, include_str!("shaders/convolve.wgsl")], Operand::Pages, kernels));
    }
    if config.is_encoder() {
        let (rows, encoder) = (include_str!("shaders/rows.wgsl"), include_str!("shaders/encoder.wgsl"));
        let kernels = &[(LayerNorm, "layer_norm"), (LastLayerNorm, "last_layer_norm")];
        all.push(shader(256, &[&together, QUANTISE, rows, encoder], Operand::None, kernels));
    }
    if is_packed {
        let packed = "const HEAD = false;\nconst PACKED = true;\n";
        all.push(shader(128, &[packed, MATMUL, stream], Operand::Weights, &[(PackedStream, "stream")]));
        all.push(shader(64, &[packed, MATMUL, tile], Operand::Weights, &[(PackedTile, "tile")]));
    }
    all
}

/// The fixed-point functions, with the constants that their Rust twins use.
pub(crate) fn primitives(config: &Config, extras: Extras) -> String {
    let mut text = String::new();
    let curves = [
        ("HALVING", &curves::HALVING[..]),
        ("RECIPROCAL", &curves::RECIPROCAL),
        ("GELU_SLOPE", &curves::GELU_SLOPE),
        ("ROOT_OF_TAIL", &curves::ROOT_OF_TAIL),
    ];
    for (name, coefficients) in curves {
        for (index, coefficient) in coefficients.iter().enumerate() {
            declare(&mut text, "i32", &[(&format!("{name}_{index}"), *coefficient)]);
        }
    }
    let numbers = [
        ("LIMIT", fixed::LIMIT),
        ("ACTIVATION_POINT", fixed::ACTIVATION_POINT),
        ("KV_SCALE_POINT", fixed::KV_SCALE_POINT),
        ("SCORE_POINT", fixed::SCORE_POINT),
        ("PLANE_BITS", fixed::PLANE_BITS),
        ("MIDDLE_BITS", fixed::MIDDLE_BITS),
        ("TRANSFORM_BITS", fixed::TRANSFORM_BITS),
        ("TRANSFORM_GAIN_BITS", fixed::TRANSFORM_GAIN_BITS),
        ("LOG2_E", curves::LOG2_E),
        ("GELU_REACH", curves::GELU_REACH),
        ("TAP_BITS", fixed::TAP_BITS),
        ("TAP_SHIFT", fixed::TAP_SHIFT as i32),
        ("EMBEDDING_EXPONENT", config.embedding_scale.1),
        ("EPSILON_EXPONENT", config.epsilon.1),
    ];
    declare(&mut text, "i32", &numbers);
    declare(&mut text, "u32", &[("LOG2_E_SHIFT", curves::LOG2_E_SHIFT), ("GELU_SHIFT", curves::GELU_SHIFT)]);
    declare(
        &mut text,
        "u32",
        &[("EPSILON_MANTISSA", config.epsilon.0), ("EMBEDDING_MANTISSA", config.embedding_scale.0)],
    );
    // In one function, because naga's Metal output declares a variable twice if it is called twice in a scope.
    let dot = if extras.packed_dots { "dot4I8Packed(a, b)" } else { "sum(unpack_narrow(a) * unpack_narrow(b))" };
    let (fixed, scale) = (include_str!("shaders/fixed.wgsl"), include_str!("shaders/scale.wgsl"));
    format!("{text}fn dot_quad(a: u32, b: u32) -> i32 {{ return {dot}; }}\n{fixed}{scale}")
}

fn offsets(config: &Config, layout: &Layout) -> String {
    let (mut text, score) = (String::new(), curves::score_scale(config.head_dim));
    let sizes = [
        ("HIDDEN", config.hidden),
        ("FEED_FORWARD", config.feed_forward),
        ("HEADS", config.heads),
        ("KV_HEADS", config.kv_heads),
        ("HEAD_DIM", config.head_dim),
        ("NARROW_LEVELS", Levels::Narrow as usize),
        ("WIDE_LEVELS", Levels::of_keys(true, config.head_dim) as usize),
        ("HEAD_LEVELS", Levels::Head as usize),
        ("SCORE_MANTISSA", score.mantissa() as usize),
        ("PAGE", PAGE),
        ("PANEL", PANEL),
        ("TILE_OUTPUTS", TILE_OUTPUTS),
        ("EXACT_POSITIONS", fixed::EXACT_POSITIONS),
        ("ADAPTER_HEADER_WORDS", HEADER_WORDS),
        ("ADDEND_IN_CONSTANTS", ADDEND_IN_CONSTANTS as usize),
        ("ADDEND_IN_ROW", ADDEND_IN_ROW as usize),
        ("RESIDUAL", 0),
        ("PROJECTED", layout.projected),
        ("WORK", layout.work),
        ("ROW_VALUES", layout.row_values),
        ("INPUT_SCALE", 0),
        ("INPUT", 2),
        ("LOW_PLANE", layout.low_plane),
        ("QUERIES", layout.queries),
        ("QUERY_SCALES", layout.query_scales),
        ("MIX_UNITS", layout.mix_units),
        ("MIDDLES", layout.middles),
        ("TOP_K", layout.top_k),
        ("MAX_RANK", limits::RANK),
        ("MOST_STACKED", Module::MOST_STACKED),
        ("ROW_CODES", layout.row_codes),
        ("SCORES", layout.scores),
        ("COUNTER_WORDS", COUNTER_WORDS),
    ];
    declare(&mut text, "u32", &sizes);
    declare(
        &mut text,
        "i32",
        &[("RESIDUAL_POINT", config.residual_point as i32), ("SCORE_EXPONENT", score.exponent())],
    );
    declare(&mut text, "bool", &[("ENCODER", config.is_encoder()), ("TRANSFORMS_HEADS", config.head_dim >= BLOCK)]);
    for site in SITES {
        declare(&mut text, "u32", &[(&format!("SITE_{site:?}").to_uppercase(), site as u32)]);
    }
    text
}

fn subgroup_functions(extras: Extras) -> &'static str {
    if extras.subgroups {
        "fn subgroup_max(value: u32) -> u32 { return subgroupMax(value); }
         fn subgroup_sum(value: u32) -> u32 { return subgroupAdd(value); }
         fn leads_subgroup() -> bool { return subgroupBroadcastFirst(thread) == thread; }\n"
    } else {
        "fn subgroup_max(value: u32) -> u32 { return value; }
         fn subgroup_sum(value: u32) -> u32 { return value; }
         fn leads_subgroup() -> bool { return true; }\n"
    }
}

fn declare(text: &mut String, kind: &str, constants: &[(&str, impl std::fmt::Display)]) {
    for (name, value) in constants {
        writeln!(text, "const {name}: {kind} = {value};").expect("a string takes every write");
    }
}
