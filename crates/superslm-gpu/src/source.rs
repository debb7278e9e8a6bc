//! Puts each shader's text together. Every constant that a shader shares with Rust is declared here, from Rust's.

use std::fmt::Write;

use superslm_core::{LONG_BATCH, Levels, MAX_TOP_K, PAGE, SITES, curves, fixed};
use superslm_format::{Activation, BLOCK, Config, Module, PANEL, limits};

use crate::adapter::HEADER_WORDS;
use crate::layout::{COUNTER_WORDS, Layout, MOST_PREPARERS, MOST_SHORTLISTS};
use crate::params::{PARAMS_WGSL, Preparation};

/// Positions that one workgroup scores, and invocations in one that mixes.
pub(crate) const ATTENTION_THREADS: usize = 128;
/// Invocations in a workgroup of an adapter's kernels.
pub(crate) const ADAPTER_THREADS: usize = 64;
/// Outputs that one workgroup of `tile.wgsl` computes.
pub(crate) const TILE_OUTPUTS: usize = BLOCK;
/// Rows that share each load in `stream.wgsl`.
pub(crate) const SHARED_ROWS: usize = 4;
/// Where a matmul finds what it adds to its result.
pub(crate) const ADDEND_IN_CONSTANTS: u32 = 1;
pub(crate) const ADDEND_IN_ROW: u32 = 2;

/// Optional parts of WGSL, and whether loops are written out. The bits are the same without them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extras {
    pub(crate) packed_dots: bool,
    pub(crate) subgroups: bool,
    pub(crate) unrolled: bool,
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
    Prepare,
    LayerNorm,
    LastLayerNorm,
    Hidden,
    Store,
    Canonical,
    Score,
    Mix,
    StoreInput,
    Convolve,
    CanonicalInput,
    Stream,
    SharedStream,
    Tile,
    HeadStream,
    HeadSharedStream,
    HeadListed,
    HeadTile,
    TopK,
    Reduce,
    Expand,
}

impl EntryPoint {
    pub(crate) fn matmul(kernel: Matmul, is_head: bool) -> Self {
        match (kernel, is_head) {
            (Matmul::Stream, false) => Self::Stream,
            (Matmul::SharedStream, false) => Self::SharedStream,
            (Matmul::Tile, false) => Self::Tile,
            (Matmul::Stream, true) => Self::HeadStream,
            (Matmul::SharedStream, true) => Self::HeadSharedStream,
            (Matmul::Tile, true) => Self::HeadTile,
        }
    }
}

/// The kernels for one row, for a few and for many.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Matmul {
    Stream,
    SharedStream,
    Tile,
}

impl Matmul {
    /// Invocations in a workgroup. Unpacking takes workgroup memory for each, so there are fewer of those.
    pub(crate) fn threads(self, is_packed: bool) -> usize {
        if self == Self::Tile || is_packed { 128 } else { 256 }
    }

    /// The most panels that a workgroup streams. Those that prepare their input must cover the widest matrix.
    pub(crate) fn most_panels(self, is_head: bool) -> usize {
        if self == Self::Stream && !is_head { 2 * limits::FEED_FORWARD / PANEL / MOST_PREPARERS } else { 8 }
    }
}

pub(crate) struct Shader {
    pub(crate) text: String,
    pub(crate) operand: Operand,
    /// Each kernel in it, with its entry point.
    pub(crate) kernels: Vec<(EntryPoint, &'static str)>,
}

const BINDINGS: &str = include_str!("shaders/bindings.wgsl");
const WORKGROUP: &str = include_str!("shaders/workgroup.wgsl");
const QUANTISE: &str = include_str!("shaders/quantise.wgsl");
const PAGES: &str = include_str!("shaders/pages.wgsl");
const ROWS: &str = include_str!("shaders/rows.wgsl");
const MATMUL: &str = include_str!("shaders/matmul.wgsl");

/// The code for 4-bit weights is left out unless the model `is_packed`, and the kernels for convolutions and encoders
/// unless it has any.
pub(crate) fn shaders(config: &Config, is_packed: bool, layout: &Layout, extras: Extras) -> Vec<Shader> {
    use EntryPoint::*;

    let common = [primitives(config, extras), offsets(config, layout), [PARAMS_WGSL, BINDINGS].concat()].concat();
    let together = [subgroup_functions(extras), WORKGROUP].concat();
    let shader = |threads: usize, parts: &[&str], operand, kernels: &[_]| Shader {
        text: format!("{common}const THREADS = {threads}u;\n{}", parts.concat()),
        operand,
        kernels: kernels.to_vec(),
    };
    let rows = &[(Embed, "embed"), (Prepare, "prepare"), (Hidden, "hidden")];
    let (store, attend) = (include_str!("shaders/store.wgsl"), include_str!("shaders/attend.wgsl"));
    let adapter = include_str!("shaders/adapter.wgsl");
    let mut all = vec![
        shader(256, &[&together, QUANTISE, ROWS], Operand::None, rows),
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
        shader(2 * MAX_TOP_K, &[include_str!("shaders/top_k.wgsl")], Operand::None, &[(TopK, "top_k")]),
        shader(ADAPTER_THREADS, &[&together, adapter], Operand::Weights, &[(Reduce, "reduce"), (Expand, "expand")]),
    ];
    if config.layers.iter().any(|spec| spec.attention().is_none()) {
        let kernels = &[(StoreInput, "store_input"), (Convolve, "convolve"), (CanonicalInput, "canonical_input")];
        all.push(shader(256, &[&together, QUANTISE, include_str!("shaders/convolve.wgsl")], Operand::Pages, kernels));
    }
    if config.is_encoder() {
        let kernels = &[(LayerNorm, "layer_norm"), (LastLayerNorm, "last_layer_norm")];
        all.push(shader(
            256,
            &[&together, QUANTISE, ROWS, include_str!("shaders/encoder.wgsl")],
            Operand::None,
            kernels,
        ));
    }
    for is_head in [false, true] {
        for kernel in [Matmul::Stream, Matmul::SharedStream, Matmul::Tile] {
            let is_packed = is_packed && !is_head;
            let text = matmul(kernel, is_head, is_packed, &together);
            let text = if extras.unrolled { text.lines().map(unroll).collect() } else { text };
            let entry = if kernel == Matmul::Tile { "tile" } else { "stream" };
            let mut kernels = vec![(EntryPoint::matmul(kernel, is_head), entry)];
            kernels.extend((is_head && kernel == Matmul::Stream).then_some((HeadListed, "listed")));
            all.push(shader(kernel.threads(is_packed), &[&text], Operand::Weights, &kernels));
        }
    }
    all
}

/// Each kernel's name, WGSL and entry point, as a device with every optional feature gets them.
pub fn kernel_sources(config: &Config, is_packed: bool) -> Vec<(String, String, &'static str)> {
    let (layout, extras) =
        (Layout::new(config, false, LONG_BATCH), Extras { packed_dots: true, subgroups: true, unrolled: true });
    let kernels = |Shader { text, kernels, .. }| {
        kernels.into_iter().map(move |(kernel, entry)| (format!("{kernel:?}"), text.clone(), entry))
    };
    shaders(config, is_packed, &layout, extras).into_iter().flat_map(kernels).collect()
}

fn matmul(kernel: Matmul, is_head: bool, is_packed: bool, together: &str) -> String {
    let mut text = MATMUL.to_owned();
    let unpackers = match kernel {
        _ if !is_packed => 1,
        Matmul::Tile => 64,
        _ => kernel.threads(true),
    };
    declare(&mut text, "bool", &[("HEAD", is_head), ("PACKED", is_packed), ("SHARED", kernel == Matmul::SharedStream)]);
    declare(&mut text, "u32", &[("UNPACKERS", unpackers), ("MOST_PANELS", kernel.most_panels(is_head))]);
    let stream = include_str!("shaders/stream.wgsl");
    text + &match kernel {
        Matmul::Tile => include_str!("shaders/tile.wgsl").to_owned(),
        Matmul::Stream if !is_head => {
            [together, QUANTISE, ROWS, include_str!("shaders/own_input.wgsl"), stream].concat()
        }
        _ => [together, "fn own_input(row: Row, workgroup: u32) -> u32 { return row.input; }\n", stream].concat(),
    }
}

/// Writes a line's loop out, if it is marked. Drivers do not, once naga has guarded a loop against running for ever.
fn unroll(line: &str) -> String {
    let Some(marked) = line.trim().strip_suffix("} // unrolled") else { return format!("{line}\n") };
    let parts = marked.strip_prefix("for (var n = 0u; n < ").and_then(|rest| rest.split_once("u; n++) {"));
    let (count, body) = parts.expect("a marked loop counts n from 0");
    (0..count.parse::<u32>().expect("it counts to a number"))
        .map(|n| format!("{{ const n = {n}u; {body} }}\n"))
        .collect()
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
    for curve in [Activation::Silu, Activation::Gelu, Activation::GeluErf] {
        let (name, is_used) =
            (format!("{curve:?}").to_uppercase(), config.layers.iter().any(|spec| spec.activation == curve));
        declare(&mut text, "u32", &[(&format!("CURVE_{name}"), curve as u32)]);
        declare(&mut text, "bool", &[(&format!("HAS_{name}"), is_used)]);
    }
    // In one function, because naga's Metal output declares a variable twice if it is called twice in a scope.
    let dot = if extras.packed_dots { "dot4I8Packed(a, b)" } else { "sum(unpack_narrow(a) * unpack_narrow(b))" };
    let bytes = if extras.packed_dots { "unpack4xU8(a)" } else { "bitcast<Words>(unpack_narrow(a)) & Words(0xffu)" };
    writeln!(text, "fn unpack_bytes(a: u32) -> Words {{ return {bytes}; }}").expect("a string takes every write");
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
        ("BRANCH", layout.branch),
        ("PROJECTED", layout.projected),
        ("OPENED", layout.opened),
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
        ("FIRST_VALUES", layout.values_at(0)),
        ("FIRST_CODES", layout.codes_at(0)),
        ("SPARE_VALUES", layout.spare_values),
        ("SPARE_CODES", layout.spare_codes),
        ("SCORES", layout.scores),
        ("SHORTLISTS", layout.shortlists),
        ("MOST_SHORTLISTS", MOST_SHORTLISTS),
        ("MAX_TOP_K", MAX_TOP_K),
        ("COUNTER_WORDS", COUNTER_WORDS),
    ];
    declare(&mut text, "u32", &sizes);
    declare(
        &mut text,
        "i32",
        &[("RESIDUAL_POINT", config.residual_point as i32), ("SCORE_EXPONENT", score.exponent())],
    );
    let traits = [
        ("ENCODER", config.is_encoder()),
        ("TRANSFORMS_HEADS", config.head_dim >= BLOCK),
        ("HAS_POST_NORMS", config.layers.iter().any(|spec| spec.post_norms)),
        ("HAS_HEAD_GATES", config.layers.iter().any(|spec| spec.attention().is_some_and(|it| it.head_gates))),
    ];
    declare(&mut text, "bool", &traits);
    for preparation in Preparation::ALL {
        declare(&mut text, "u32", &[(&format!("{preparation:?}").to_uppercase(), preparation as u32)]);
    }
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
