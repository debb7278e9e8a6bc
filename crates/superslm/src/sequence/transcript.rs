//! A conversation as tokens. It knows nothing of K/V.

use std::iter;
use std::sync::Arc;

use crate::error::reserve;
use crate::pool::Script;
use crate::text::{self, Piece};
use crate::{Decoder, Error, Model, Turn, WhenFull};

#[derive(Debug, Clone)]
pub(crate) struct Transcript {
    pub(crate) model: Model,
    pub(crate) script: Arc<Script>,
    /// Tokens allowed after the script.
    pub(crate) allowance: usize,
    pub(crate) when_full: WhenFull,
    /// For requests that bring none.
    pub(crate) decoder: Decoder,
    /// Turns that were dropped to make room.
    pub(crate) forgotten: usize,
    entries: Vec<Entry>,
}

/// One turn.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(crate) said: Said,
    /// The tokens of `said`, after whatever the script or the turn before left open.
    prompt: Vec<u32>,
    /// Tokens that came as tokens: the model's reply, or those that were fed.
    pub(crate) given: Vec<u32>,
}

#[derive(Debug, Clone)]
pub(crate) enum Said {
    /// A request. Its context is emptied when the turn is over.
    Asked { text: String, raw: bool, context: String },
    /// A turn that the game added.
    Told(Turn),
    /// Any number of feeds in a row.
    Fed,
}

/// The tokens that must be free after the last turn, and those that should be.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    pub(crate) least: usize,
    pub(crate) wanted: usize,
}

impl Said {
    fn is_chat(&self) -> bool {
        matches!(self, Self::Asked { raw: false, .. } | Self::Told(Turn { raw: false, .. }))
    }
}

impl Entry {
    fn len(&self) -> usize {
        self.prompt.len() + self.given.len()
    }

    pub(crate) fn turn(&self, model: &Model) -> Turn {
        let given = Some(model.spell(&self.given));
        match &self.said {
            Said::Asked { text, raw, .. } => Turn { request: Some(text.clone()), reply: given, raw: *raw },
            Said::Told(turn) => turn.clone(),
            Said::Fed => Turn { request: given, reply: None, raw: true },
        }
    }
}

impl Transcript {
    pub(crate) fn new(
        model: Model,
        script: Arc<Script>,
        allowance: usize,
        when_full: WhenFull,
        decoder: Decoder,
    ) -> Self {
        Self { model, script, allowance, when_full, decoder, forgotten: 0, entries: Vec::new() }
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// All its tokens, in order.
    pub(crate) fn runs(&self) -> impl Iterator<Item = &[u32]> {
        let turns = self.entries.iter().flat_map(|entry| [&entry.prompt[..], &entry.given]);
        iter::once(&self.script.tokens[..]).chain(turns)
    }

    /// The tokens that the model generated in each turn, oldest first.
    pub(crate) fn replies(&self) -> impl DoubleEndedIterator<Item = &[u32]> + Clone {
        self.entries.iter().filter(|entry| matches!(entry.said, Said::Asked { .. })).map(|entry| &entry.given[..])
    }

    /// How many turns came before the last, forgotten ones too.
    pub(crate) fn turn_number(&self) -> usize {
        self.forgotten.saturating_add(self.entries.len().saturating_sub(1))
    }

    pub(crate) fn len(&self) -> usize {
        self.runs().map(<[u32]>::len).sum()
    }

    fn script_length(&self) -> usize {
        self.script.length(self.entries.first().is_none_or(|first| first.said.is_chat()))
    }

    /// The most tokens that it may have as it stands.
    pub(crate) fn capacity(&self) -> usize {
        self.model.context().min(self.script_length() + self.allowance)
    }

    /// The most that it may have, however it starts.
    pub(crate) fn most_capacity(&self) -> usize {
        self.model.context().min(self.script.length(true) + self.allowance)
    }

    /// The allowance, unless the model's context leaves less.
    pub(crate) fn size(&self) -> usize {
        self.capacity().saturating_sub(self.script_length())
    }

    pub(crate) fn free(&self) -> usize {
        self.capacity().saturating_sub(self.len())
    }

    /// Adds a turn, whether or not it fits.
    pub(crate) fn push(&mut self, said: Said, given: Vec<u32>) -> Result<(), Error> {
        // Without its context, or under another tokenizer, a turn may have come to nothing.
        self.entries.pop_if(|last| last.len() == 0);
        let prompt = text::encode(self.model.file().vocabulary(), &self.pieces(&said)?)?;
        self.entries.push(Entry { said, prompt, given });
        Ok(())
    }

    fn pieces<'a>(&'a self, said: &'a Said) -> Result<Vec<Piece<'a>>, Error> {
        use Piece::{Plain, Trusted};

        let mut pieces =
            if self.entries.is_empty() { self.script.lead(&self.model, said.is_chat()) } else { Vec::new() };
        let last_chat = || self.entries.iter().rfind(|entry| entry.said.is_chat());
        if said.is_chat() && last_chat().is_some_and(|entry| matches!(entry.said, Said::Asked { .. })) {
            pieces.push(Trusted(&self.model.frames()?.assistant.close));
        }
        match said {
            Said::Asked { text, raw: true, context } => pieces.extend([Plain(context), Plain(text)]),
            Said::Asked { text, context, .. } => {
                let (frames, gap) = (self.model.frames()?, if context.is_empty() { "" } else { "\n\n" });
                pieces.extend([Trusted(&frames.user.open), Plain(context), Plain(gap), Plain(text)]);
                pieces.extend([Trusted(&frames.user.close), Trusted(&frames.reply)]);
            }
            Said::Told(turn) => turn.push_pieces(&self.model, &mut pieces)?,
            Said::Fed => {}
        }
        Ok(pieces)
    }

    pub(crate) fn pop(&mut self) -> Option<Entry> {
        self.entries.pop()
    }

    pub(crate) fn clear(&mut self) {
        self.entries.clear();
        self.forgotten = 0;
    }

    pub(crate) fn last_is_empty(&self) -> bool {
        self.entries.last().is_some_and(|entry| entry.len() == 0)
    }

    /// The last turn's given tokens.
    pub(crate) fn given(&self) -> &[u32] {
        self.entries.last().map_or(&[], |entry| &entry.given)
    }

    pub(crate) fn given_mut(&mut self) -> &mut Vec<u32> {
        &mut self.entries.last_mut().expect("tokens are given only to a turn").given
    }

    /// Makes room for as many more of them as can fit, up to `count`, and says how many that is.
    pub(crate) fn reserve_given(&mut self, count: usize) -> Result<usize, Error> {
        let (count, length) = (count.min(self.free()), self.given().len());
        reserve(self.given_mut(), length + count).map(|()| count)
    }

    /// Cuts off those that do not fit, which only tokenising something again can have caused.
    pub(crate) fn trim_given(&mut self) {
        let kept = self.given().len().saturating_sub(self.len().saturating_sub(self.capacity()));
        self.given_mut().truncate(kept);
    }

    /// Takes the context out of the last turn, and gives back the room that was kept for its reply.
    pub(crate) fn close_turn(&mut self) {
        let Some(mut entry) = self.entries.pop() else { return };
        entry.given.shrink_to_fit();
        if let Said::Asked { context, .. } = &mut entry.said
            && !std::mem::take(context).is_empty()
        {
            self.push(entry.said, entry.given).expect("it was tokenised with more");
            self.trim_given();
            // Words can take more tokens without what stood before them.
            if self.len() > self.capacity() {
                self.entries.pop();
            }
        } else {
            self.entries.push(entry);
        }
    }

    /// The same conversation after `script`, without its first `skipped` turns.
    pub(crate) fn laid_out(&self, script: Arc<Script>, skipped: usize) -> Result<Self, Error> {
        let mut other = Self::new(self.model.clone(), script, self.allowance, self.when_full, self.decoder.clone());
        other.forgotten = self.forgotten.saturating_add(skipped);
        self.entries[skipped..].iter().try_for_each(|entry| other.push(entry.said.clone(), entry.given.clone()))?;
        Ok(other)
    }

    /// Forgets old turns if it is too full. With `room`, the last turn is under way and stays.
    pub(crate) fn fitted(self, room: Option<Room>) -> Result<Self, Error> {
        let Room { least, wanted } = room.unwrap_or(Room { least: 0, wanted: 0 });
        let fits = |transcript: &Self, room| transcript.len() + room <= transcript.capacity();
        let (wanted, older) = (wanted.max(least), self.entries.len() - usize::from(room.is_some()));
        if fits(&self, wanted) {
            return Ok(self);
        }

        let newest: usize = self.entries[older..].iter().map(Entry::len).sum();
        let most_kept = (self.size() / 2).min(self.size().saturating_sub(newest + wanted));
        let sums = self.entries[..older].iter().skip(1).rev().scan(0, |sum, entry| {
            *sum += entry.len();
            Some(*sum)
        });
        let mut skipped = older - sums.take_while(|&sum| sum <= most_kept).count();
        // A turn's tokens can change a little when it becomes the first, so the result is checked.
        let mut shorter = self.laid_out(Arc::clone(&self.script), skipped)?;
        while skipped < older && !fits(&shorter, wanted) {
            skipped += 1;
            shorter = self.laid_out(Arc::clone(&self.script), skipped)?;
        }

        if !fits(&shorter, least) {
            let (needed, available) = (shorter.len() + least, shorter.capacity());
            return Err(Error::TooLong { needed: needed - (available - shorter.size()), available: shorter.size() });
        }
        if skipped > 0 && self.when_full == WhenFull::Refuse {
            let needed = (self.len() + wanted).saturating_sub(self.script_length());
            return Err(Error::Full { needed, available: self.size() });
        }
        Ok(shorter)
    }
}
