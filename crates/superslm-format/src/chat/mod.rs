//! Chat messages, and how they become the text that a model was trained on.
//!
//! The library renders its prompts with this, and the converter checks a checkpoint's Jinja template against it.

mod format;
mod message;
mod notation;
mod plain_tools;
mod render;
mod render_tools;
mod section;
mod tools;

pub use format::{ChatFormat, ChatLayout, Skipped, Thinking, Trim, Wrapper};
pub use message::{Message, Part, Role};
pub use notation::Notation;
pub use render::{Piece, Position, Renderer};
pub(crate) use section::SectionReader;
pub use tools::{CallFormat, Declaration, ResultFormat, ToolFormat};
