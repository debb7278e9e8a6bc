//! Fixtures for the tests and benchmarks that span the crates.

#![deny(unsafe_code)]

#[cfg(feature = "machine")]
pub mod bench;
mod checkpoint;
mod embedders;
mod excess;
mod families;
pub mod fuzz;
mod gemma;
mod liquid;
#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
mod meter;
#[cfg(feature = "machine")]
mod minilm;
#[cfg(feature = "machine")]
mod needs;
mod peft;
mod schemas;
#[cfg(feature = "machine")]
mod smol;
mod tool_templates;

pub use checkpoint::Checkpoint;
pub use excess::{Excess, excesses};
pub use meter::{Meter, Usage};
#[cfg(feature = "machine")]
pub use minilm::{MiniLm, minilm};
#[cfg(feature = "machine")]
pub use needs::{gpu, skip, stride};
pub use peft::Peft;
pub use schemas::{SchemaCase, one_line, schema_cases};
#[cfg(feature = "machine")]
pub use smol::{Smol, smol};

/// Compiles the README's program.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

/// Compiles the example in the guide.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/guide.md")]
struct Guide;

/// Compiles the example in the cast's page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/cast.md")]
struct CastPage;

/// Compiles the examples in the decoding page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/decoding.md")]
struct DecodingPage;

/// Compiles the example in the schemas' page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/schemas.md")]
struct SchemasPage;

/// Compiles the examples in the tools' page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/tools.md")]
struct ToolsPage;

/// Compiles the examples in the knowledge page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/knowledge.md")]
struct KnowledgePage;

/// Compiles the examples in the replies' page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/replies.md")]
struct RepliesPage;

/// Compiles the example in the models' page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/models.md")]
struct ModelsPage;

/// Compiles the example in the adapters' page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/adapters.md")]
struct AdaptersPage;

/// Compiles the example in the GPU's page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/gpu.md")]
struct GpuPage;

/// Compiles the example in the platforms' page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/platforms.md")]
struct PlatformsPage;

/// Compiles the example in the limits' page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/manual/limits.md")]
struct LimitsPage;
