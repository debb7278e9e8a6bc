//! What a model thinks before its reply, token by token.

use super::transcript::Transcript;
use crate::error::reserve;
use crate::{Error, Model};

/// The tokens around a thought.
#[derive(Debug, Clone)]
pub(crate) struct Marks {
    open: Vec<u32>,
    close: Vec<u32>,
    /// What stands before that when the thought is cut short, as it does when a model ends one.
    line_end: Vec<u32>,
}

impl Marks {
    /// Those of the last turn, if it thinks.
    pub(crate) fn of(transcript: &Transcript) -> Result<Option<Self>, Error> {
        let (model, last) = (&transcript.model, transcript.entries().last());
        let marks = |_| {
            let thinking = model.thinking()?;
            let (open, close) = (model.tokenize_trusted(&thinking.open)?, model.tokenize_trusted(&thinking.close)?);
            Ok(Self { open, close, line_end: model.tokenize("\n")? })
        };
        last.and_then(|entry| entry.said.thought_tokens()).map(marks).transpose()
    }

    pub(super) fn len(&self) -> usize {
        self.open.len() + self.cut_len()
    }

    fn cut_len(&self) -> usize {
        self.line_end.len() + self.close.len()
    }

    /// The marks that `thought` still lacks, in tokens.
    pub(super) fn lacking(&self, thought: &[u32]) -> usize {
        if thought.is_empty() { self.len() } else { self.cut_len() }
    }

    /// The text between the marks.
    pub(super) fn spell(&self, model: &Model, thought: &[u32]) -> String {
        let opened = thought.get(self.open.len()..).unwrap_or_default();
        model.spell(opened.strip_suffix(&self.close[..]).unwrap_or(opened)).trim_matches('\n').to_owned()
    }

    /// A whole thought that says `text`, or one that goes on from there.
    pub(crate) fn around(&self, model: &Model, text: &str, is_over: bool) -> Result<Vec<u32>, Error> {
        Ok([&self.open[..], &model.tokenize(text)?, if is_over { &self.close } else { &[] }].concat())
    }

    /// Makes room for the longest thought that the last turn can have.
    pub(super) fn reserve(&self, transcript: &mut Transcript) -> Result<(), Error> {
        let (fitting, entry) = (transcript.thought().len() + transcript.free(), transcript.last_mut());
        reserve(&mut entry.thought, fitting.min(entry.said.thought_tokens().unwrap_or(0).saturating_add(self.len())))
    }

    /// Opens the thought, or closes it if it has had its tokens or only `kept` would be left. Says whether it goes on.
    pub(super) fn plan(&self, transcript: &mut Transcript, kept: usize) -> bool {
        if transcript.thought().is_empty() {
            transcript.last_mut().thought.extend(&self.open);
        }
        let (is_cramped, entry) = (transcript.free() <= kept.saturating_add(self.cut_len()), transcript.last_mut());
        let goes_on =
            !is_cramped && Some(entry.thought.len().saturating_sub(self.open.len())) < entry.said.thought_tokens();
        entry.thought.extend(self.line_end.iter().chain(&self.close).filter(|_| !goes_on));
        goes_on
    }

    /// Adds the decoder's choice, and says whether the thought goes on. An end token ends only the thought.
    pub(super) fn accept(&self, transcript: &mut Transcript, token: u32) -> bool {
        let ends = self.close.first() == Some(&token) || transcript.model.file().vocabulary().ends.contains(&token);
        transcript.last_mut().thought.extend(if ends { &self.close[..] } else { std::slice::from_ref(&token) });
        !ends
    }
}
