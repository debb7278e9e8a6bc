//! The largest sizes that a file may declare. The arithmetic's bounds are proved at these.

/// Bytes in a file.
pub const FILE_BYTES: u64 = 16 << 30;
/// Sections in a file.
pub const SECTIONS: usize = 4096;
/// Transformer layers.
pub const LAYERS: usize = 128;
/// Width of the residual stream, and of all query heads together.
pub const HIDDEN: usize = 1 << 14;
/// Width of the feed-forward layer.
pub const FEED_FORWARD: usize = 1 << 15;
/// Logits, and so tokens.
pub const VOCABULARY: usize = 1 << 19;
/// Positions in a sequence.
pub const CONTEXT: usize = 1 << 17;
/// RoPE tables.
pub const ROPE_TABLES: usize = 4;
/// Values in all of those together.
pub const ROPE_VALUES: usize = 1 << 24;
/// Positions that a convolution spans.
pub const TAPS: usize = 16;
/// Magnitude of a stored binary exponent.
pub const EXPONENT: i32 = 128;
/// Fraction bits of the residual stream.
pub const RESIDUAL_POINT: u32 = 24;
/// Bytes in one token.
pub const TOKEN_BYTES: usize = 1024;
/// BPE merges.
pub const MERGES: usize = 1 << 21;
/// Entries in each table of normalisation.
pub const NORMALISATION_ENTRIES: usize = 1 << 16;
/// Tokens that end a reply.
pub const END_TOKENS: usize = 64;
/// Bytes in one text of a chat format.
pub const CHAT_TEXT_BYTES: usize = 1 << 14;
/// Schemas in a model.
pub const SCHEMAS: usize = 256;
/// Bytes in one of them.
pub const SCHEMA_BYTES: usize = 1 << 20;
/// The rank of an adapter in one module.
pub const RANK: usize = 512;
/// Bytes in an adapter's name.
pub const NAME_BYTES: usize = 128;
/// Golden runs in a model.
pub const GOLDENS: usize = 8;
/// Tokens in one golden run, prompt and reply together.
pub const GOLDEN_TOKENS: usize = 1024;
/// Bytes of text that are tokenized at once.
pub const DOCUMENT_BYTES: usize = 16 << 20;
/// Tokens that an embedder reads of one text.
pub const EMBEDDER_TOKENS: std::ops::RangeInclusive<usize> = 8..=2048;
/// Bytes in one of its prefixes.
pub const PREFIX_BYTES: usize = 1024;
/// Texts in one of its tables of replacements.
pub const REWRITES: usize = 1 << 18;
/// Bytes in one of those texts.
pub const REWRITE_BYTES: usize = 64;
/// How many times as long as it was those may make a text. The most that Unicode needs is 11.
pub const REWRITE_GROWTH: usize = 12;
/// Bytes in one of Unigram's pieces. Its time for each character grows with the longest.
pub const UNIGRAM_PIECE_BYTES: usize = 128;
/// Passages in an index.
pub const PASSAGES: usize = 1 << 20;
/// Bytes in all their texts and tags together.
pub const INDEX_BYTES: usize = 1 << 30;
/// Tags of one passage.
pub const TAGS: usize = 64;
/// Bytes in one tag.
pub const TAG_BYTES: usize = 128;
