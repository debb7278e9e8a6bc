//! What one dispatch is told.

use bytemuck::{Pod, Zeroable};

/// Declares the struct in Rust and in WGSL from one list of fields.
macro_rules! params {
    ($($(#[$doc:meta])* $name:ident: $kind:ty,)*) => {
        #[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
        #[repr(C)]
        pub(crate) struct Params {
            $($(#[$doc])* pub(crate) $name: $kind,)*
        }

        pub(crate) const PARAMS_WGSL: &str =
            concat!("struct Params {\n", $(stringify!($name), ": ", stringify!($kind), ",\n",)* "}\n");
    };
}

/// What makes the input of a matmul, as `rows.wgsl` knows them. 0 is for none.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Preparation {
    Normalise = 1,
    Join,
    Gate,
}

impl Preparation {
    pub(crate) const ALL: [Self; 3] = [Self::Normalise, Self::Join, Self::Gate];
}

params! {
    /// Where the list of rows starts in the tables, and its length.
    rows_at: u32,
    rows: u32,
    /// How the input of a matmul is made, as a [`Preparation`].
    preparation: u32,
    /// Whether a post-norm comes first. Its sum with the residual stream goes to `source`.
    post_norm: u32,
    post_gains_at: u32,
    post_gains_exponent: i32,
    post_addend_at: u32,
    post_site: u32,
    /// Where in a row's values a norm reads, and a matmul writes; or where in a position an export writes.
    source: u32,
    destination: u32,
    /// A norm's gains or a convolution's weights in the constants; with `qk_norm`, the queries'.
    gains_at: u32,
    gains_exponent: i32,
    key_gains_at: u32,
    key_gains_exponent: i32,
    /// An encoder's offsets for that norm, or its positions, in the constants.
    offsets_at: u32,
    columns: u32,
    /// The first output of a matmul, or the first position of an export.
    first_output: u32,
    /// The rows of the matrix that the bound part holds; for an adapter or the top k, `part_rows` is its outputs.
    part_start: u32,
    part_rows: u32,
    /// How many of those are in 4 bits.
    packed_rows: u32,
    /// The end of a matmul's outputs, and of those that go through the activation.
    end_output: u32,
    end_opened: u32,
    /// The panels that a workgroup streams, and the invocations that share each.
    panels: u32,
    lanes: u32,
    point: i32,
    site: u32,
    /// Where a matmul's addend is: 0 for nowhere, or one of the `ADDEND` constants.
    addend: u32,
    addend_at: u32,
    /// Embeddings, listed tokens, each row's `k` or a block table, in the tables.
    list_at: u32,
    /// Whether keys are wide, or a norm's result is the head's input.
    wide: u32,
    /// Whether queries and keys are normalised.
    qk_norm: u32,
    /// Whether a RoPE table turns them, and where that is in the constants.
    rope: u32,
    rope_at: u32,
    /// The most positions that a row sees: a window, or a convolution's taps.
    span: u32,
    /// Whether attention's heads have gates.
    head_gates: u32,
    /// The curve of the feed-forward gate, as the file numbers it.
    activation: u32,
    /// The splits of attention, or the shortlists of the likeliest tokens.
    splits: u32,
    /// Whether the shortlists are being merged, rather than made.
    merges: u32,
    /// Words from one row's results, one head's scores, or one position's KV cache to the next.
    stride: u32,
}
