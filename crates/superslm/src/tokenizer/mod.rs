//! Text to tokens, by BPE over the tables in a model's file, and tokens back to a stream of text. An embedder may
//! have WordPiece or Unigram instead.

mod added;
mod encode;
mod encoder;
mod merge;
mod nfc;
mod normal;
mod pieces;
mod sentences;
mod split;
pub(crate) mod stops;
mod stream;
mod unigram;
mod word_piece;

pub use encode::encode;
pub(crate) use encode::{HeldText, common_length, encode_document, encode_settled};
pub(crate) use pieces::encode_for_embedder;
pub(crate) use sentences::{is_alphanumeric, is_inside_word, joins_words, sentence_end};
pub(crate) use stream::{TextStream, detokenize};
