//! The largest schemas that compile.

/// Bytes in a schema's source, its narrowings included.
pub const SOURCE_BYTES: usize = 1 << 20;
/// Arrays and objects inside one another in a document. Recursion and free-form values stop there.
pub const DEPTH: usize = 16;
/// Properties of one object, and items of one tuple.
pub const PROPERTIES: usize = 512;
/// Alternatives that `anyOf` and `oneOf` make for one value, and schemas in any list.
pub const ALTERNATIVES: usize = 1024;
/// `$ref`, `allOf`, `anyOf` and `oneOf` inside one another for one value.
pub const INDIRECTIONS: usize = 32;
/// Bytes in a `$ref`.
pub const REFERENCE_BYTES: usize = 512;
/// Subschemas that are looked at, counting each time, and other work in proportion.
pub const VISITS: usize = 200_000;
/// Bytes in one pattern.
pub const PATTERN_BYTES: usize = 16 << 10;
/// Steps to compile one pattern.
pub const PATTERN_STEPS: usize = 1 << 24;
/// States of one pattern, or of the patterns of one string together.
pub const PATTERN_STATES: usize = 4096;
/// Bytes of a compiled schema, and of what is then cached for it.
pub const MEMORY: usize = 32 << 20;
/// Bytes in the shortest document.
pub const SHORTEST_BYTES: usize = 1 << 16;
/// Narrowings of one schema.
pub const NARROWINGS: usize = 64;
/// The least count of a list whose items, or of a map whose names, must differ.
pub const DISTINCT_ITEMS: usize = 64;
/// Where that count is two or more: the bytes of the shortest item, and those times the count.
pub const DISTINCT_BYTES: [usize; 2] = [128, 1024];
/// The bytes of the shortest item, if that has such a list in it.
pub const NESTED_DISTINCT_BYTES: usize = 16;
/// Tools in a list.
pub const TOOLS: usize = 256;
/// Calls in one reply.
pub const CALLS: usize = 8;
