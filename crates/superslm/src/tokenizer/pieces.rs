//! Chooses among the tokenizers that an embedder may have.

use superslm_format::chat::Piece;
use superslm_format::{ModelFile, PieceRule};

use super::encode::{MAX_PROMPT_BYTES, encode};
use super::{unigram, word_piece};
use crate::error::{Error, in_range};

/// The tokens of `text`, with nothing added, and never a control token. Any after the first `enough` may be missing.
pub(crate) fn encode_for_embedder(file: &ModelFile, text: &str, enough: usize) -> Result<Vec<u32>, Error> {
    in_range("the text's size in bytes", text.len(), 0, MAX_PROMPT_BYTES)?;
    let (Some(pieces), mut tokens) = (file.pieces(), Vec::new()) else {
        return encode(file.vocabulary(), &[Piece::Plain(text)]);
    };
    match pieces.rule {
        PieceRule::WordPiece => word_piece::encode(&pieces, text, enough, &mut tokens),
        PieceRule::Unigram => unigram::encode(&pieces, text, enough, &mut tokens),
    }
    Ok(tokens)
}
