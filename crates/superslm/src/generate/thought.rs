//! What a model thinks before its reply, token by token.

use superslm_format::chat::Piece;

use crate::chat::Transcript;
use crate::error::{Error, reserve};
use crate::tokenizer::{detokenize, encode_document};
use crate::weights::Weights;

/// The tokens around a thought.
#[derive(Debug, Clone)]
pub(crate) struct ThoughtTags {
    open: Vec<u32>,
    close: Vec<u32>,
    /// What stands before that when the thought is cut short, as it does when a model ends one.
    line_end: Vec<u32>,
}

impl ThoughtTags {
    /// Those of the last turn, if it thinks.
    pub(crate) fn of(transcript: &Transcript) -> Result<Option<Self>, Error> {
        if transcript.turns().last().is_none_or(|turn| turn.input.thought_tokens().is_none()) {
            return Ok(None);
        }
        let (thinking, vocabulary) = (transcript.weights.thinking()?, transcript.weights.vocabulary());
        Ok(Some(Self {
            open: encode_document(vocabulary, Piece::Trusted(&thinking.open))?,
            close: encode_document(vocabulary, Piece::Trusted(&thinking.close))?,
            line_end: encode_document(vocabulary, Piece::Plain("\n"))?,
        }))
    }

    pub(super) fn len(&self) -> usize {
        self.open.len() + self.cut_len()
    }

    fn cut_len(&self) -> usize {
        self.line_end.len() + self.close.len()
    }

    /// The tags that `thought` still lacks, in tokens.
    pub(super) fn lacking(&self, thought: &[u32]) -> usize {
        if thought.is_empty() { self.len() } else { self.cut_len() }
    }

    /// The text between the tags.
    pub(super) fn text_of(&self, weights: &Weights, thought: &[u32]) -> String {
        let opened = thought.get(self.open.len()..).unwrap_or_default();
        let inside = opened.strip_suffix(&self.close[..]).unwrap_or(opened);
        detokenize(weights.vocabulary(), inside).trim_matches('\n').to_owned()
    }

    /// A whole thought that says `text`, or one that goes on from there.
    pub(crate) fn around(&self, weights: &Weights, text: &str, is_over: bool) -> Result<Vec<u32>, Error> {
        let inside = encode_document(weights.vocabulary(), Piece::Plain(text))?;
        Ok([&self.open[..], &inside, if is_over { &self.close } else { &[] }].concat())
    }

    /// Makes room for the longest thought that the last turn can have.
    pub(super) fn reserve(&self, transcript: &mut Transcript) -> Result<(), Error> {
        let (fitting, turn) = (transcript.thought().len() + transcript.free(), transcript.last_mut());
        reserve(&mut turn.thought, fitting.min(turn.input.thought_tokens().unwrap_or(0).saturating_add(self.len())))
    }

    /// Opens the thought, or closes it if it has had its tokens or only `kept` would be left. Says whether it goes on.
    pub(super) fn plan(&self, transcript: &mut Transcript, kept: usize) -> bool {
        if transcript.thought().is_empty() {
            transcript.last_mut().thought.extend(&self.open);
        }
        let (is_cramped, turn) = (transcript.free() <= kept.saturating_add(self.cut_len()), transcript.last_mut());
        let goes_on =
            !is_cramped && Some(turn.thought.len().saturating_sub(self.open.len())) < turn.input.thought_tokens();
        if !goes_on {
            turn.thought.extend(self.line_end.iter().chain(&self.close));
        }
        goes_on
    }

    /// Adds the sampler's choice, and says whether the thought goes on. An end token ends only the thought.
    pub(super) fn accept(&self, transcript: &mut Transcript, token: u32) -> bool {
        let ends = self.close.first() == Some(&token) || transcript.weights.vocabulary().ends.contains(&token);
        transcript.last_mut().thought.extend(if ends { &self.close[..] } else { std::slice::from_ref(&token) });
        !ends
    }
}
