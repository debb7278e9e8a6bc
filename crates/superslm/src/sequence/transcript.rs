//! A conversation as tokens. It knows nothing of K/V.

use std::iter;
use std::sync::Arc;

use crate::adapter::{self, Attribution};
use crate::error::reserve;
use crate::pool::Script;
use crate::schedule::Reader;
use crate::text::{self, Piece};
use crate::{Adapter, Decoder, Error, Model, Turn, WhenFull};

#[derive(Debug, Clone)]
pub(crate) struct Transcript {
    pub(crate) model: Model,
    pub(crate) script: Arc<Script>,
    /// Tokens allowed after the script.
    pub(crate) allowance: usize,
    pub(crate) when_full: WhenFull,
    /// For requests that bring none.
    pub(crate) decoder: Decoder,
    /// For the turns to come.
    pub(crate) adapter: Option<Adapter>,
    /// Turns that were dropped to make room.
    pub(crate) forgotten: usize,
    entries: Vec<Entry>,
}

/// One turn.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(crate) said: Said,
    pub(crate) adapter: Option<Adapter>,
    /// The tokens of `said`, after whatever the script or the turn before left open.
    prompt: Vec<u32>,
    /// What the model thought before its reply, with the marks around that. It goes when the turn is over.
    pub(crate) thought: Vec<u32>,
    /// Tokens that came as tokens: the model's reply, or those that were fed.
    pub(crate) given: Vec<u32>,
}

#[derive(Debug, Clone)]
pub(crate) enum Said {
    /// A request, with what it has until its turn is over.
    Asked { text: String, raw: bool, passing: Option<Passing> },
    /// A turn that the game added.
    Told(Turn),
    /// Any number of feeds in a row, with one adapter.
    Fed,
}

/// The parts of a request that never enter the history.
#[derive(Debug, Clone, Default)]
pub(crate) struct Passing {
    pub(crate) context: String,
    /// The most tokens that the model may think for, if it is to think.
    pub(crate) thought_tokens: Option<usize>,
}

/// The tokens that must be free after the last turn, and those that should be.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    pub(crate) least: usize,
    pub(crate) wanted: usize,
}

impl Said {
    pub(crate) fn thought_tokens(&self) -> Option<usize> {
        if let Self::Asked { passing: Some(passing), .. } = self { passing.thought_tokens } else { None }
    }

    fn is_chat(&self) -> bool {
        matches!(self, Self::Asked { raw: false, .. } | Self::Told(Turn { raw: false, .. }))
    }
}

impl Entry {
    pub(crate) fn new(said: Said, adapter: Option<Adapter>) -> Self {
        Self { said, adapter, prompt: Vec::new(), thought: Vec::new(), given: Vec::new() }
    }

    fn len(&self) -> usize {
        self.prompt.len() + self.thought.len() + self.given.len()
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
        let adapter = script.adapter().cloned();
        Self { model, script, allowance, when_full, decoder, adapter, forgotten: 0, entries: Vec::new() }
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// All its tokens, in order.
    pub(crate) fn runs(&self) -> impl Iterator<Item = &[u32]> {
        let turns = self.entries.iter().flat_map(|entry| [&entry.prompt[..], &entry.thought, &entry.given]);
        iter::once(&self.script.tokens[..]).chain(turns)
    }

    /// Hands `reader` its tokens.
    pub(crate) fn tell(&self, reader: &mut Reader) {
        reader.retell(self.runs(), self.adapters());
    }

    /// Who reads them. A sequence's own system text goes with its first turn.
    pub(crate) fn adapters(&self) -> Attribution {
        let (mut adapters, mut position) = (self.script.adapters.clone(), self.script.tokens.len());
        let first = self.entries.first().map_or(&self.adapter, |first| &first.adapter);
        adapters.set_from(self.script.prefix_length, first.as_ref());
        for entry in &self.entries {
            adapters.set_from(position, entry.adapter.as_ref());
            position += entry.len();
        }
        adapters
    }

    /// Moves it to another model of the same file, which must have the same adapters.
    pub(crate) fn move_to(&mut self, model: &Model) -> Result<(), Error> {
        for adapter in self.entries.iter_mut().map(|entry| &mut entry.adapter).chain([&mut self.adapter]) {
            *adapter = adapter::on(adapter.as_ref(), model)?;
        }
        self.model = model.clone();
        Ok(())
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

    /// The tokens that should be free for a reply.
    pub(crate) fn reply_room(&self, max_tokens: Option<usize>) -> usize {
        max_tokens.map_or(self.size() / 4, |tokens| tokens.min(self.size() / 2))
    }

    pub(crate) fn free(&self) -> usize {
        self.capacity().saturating_sub(self.len())
    }

    /// Adds a turn, whether or not it fits, and tokenises what it says.
    pub(crate) fn push(&mut self, entry: Entry) -> Result<(), Error> {
        // Without its context, or under another tokenizer, a turn may have come to nothing.
        self.entries.pop_if(|last| last.len() == 0);
        let prompt = text::encode(self.model.file().vocabulary(), &self.pieces(&entry.said)?)?;
        self.entries.push(Entry { prompt, ..entry });
        Ok(())
    }

    fn pieces<'a>(&'a self, said: &'a Said) -> Result<Vec<Piece<'a>>, Error> {
        use Piece::{Plain, Trusted};

        let (vocabulary, mut pieces) = (self.model.file().vocabulary(), Vec::new());
        if self.entries.is_empty() {
            pieces = self.script.lead(&self.model, said.is_chat());
            let is_raw_text = !said.is_chat() && !matches!(said, Said::Fed);
            pieces.extend(text::raw_start(&vocabulary).filter(|_| is_raw_text && self.script.is_empty()));
        }
        let last_chat = || self.entries.iter().rfind(|entry| entry.said.is_chat());
        if said.is_chat() && last_chat().is_some_and(|entry| matches!(entry.said, Said::Asked { .. })) {
            pieces.push(Trusted(&self.model.frames()?.assistant.close));
        }
        let context = |passing: &'a Option<Passing>| passing.as_ref().map_or("", |passing| &passing.context);
        match said {
            Said::Asked { raw: true, .. } if said.thought_tokens().is_some() => return Err(Error::CannotThink),
            Said::Asked { text, raw: true, passing } => pieces.extend([Plain(context(passing)), Plain(text)]),
            Said::Asked { text, passing, .. } => {
                let (frames, gap) = (self.model.frames()?, if context(passing).is_empty() { "" } else { "\n\n" });
                text::push_framed(&mut pieces, &vocabulary, &frames.user, [context(passing), gap, text]);
                pieces.push(Trusted(match passing {
                    Some(Passing { thought_tokens: Some(_), .. }) => &self.model.thinking()?.reply,
                    Some(_) => &frames.reply,
                    None => &frames.assistant.open,
                }));
            }
            Said::Told(turn) => turn.push_pieces(&self.model, &mut pieces)?,
            Said::Fed => {}
        }
        Ok(pieces)
    }

    /// Adds a turn that has nothing given yet, for the present adapter.
    pub(crate) fn begin(&mut self, said: Said) -> Result<(), Error> {
        self.push(Entry::new(said, self.adapter.clone()))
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

    /// The last turn's thought.
    pub(crate) fn thought(&self) -> &[u32] {
        self.entries.last().map_or(&[], |entry| &entry.thought)
    }

    pub(crate) fn last_mut(&mut self) -> &mut Entry {
        self.entries.last_mut().expect("tokens are given only to a turn")
    }

    pub(crate) fn given_mut(&mut self) -> &mut Vec<u32> {
        &mut self.last_mut().given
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

    /// Makes the last turn history, with no context or thought, and gives back the room that was kept for its reply.
    pub(crate) fn close_turn(&mut self) {
        let Some(mut entry) = self.entries.pop() else { return };
        entry.given.shrink_to_fit();
        let is_reframed = self.model.file().frames().is_some_and(|frames| frames.reply != frames.assistant.open);
        if let Said::Asked { passing, .. } = &mut entry.said
            && let Some(passing) = passing.take()
            && (is_reframed || !passing.context.is_empty() || passing.thought_tokens.is_some())
        {
            // Only a text within a frame's length of the limit on its size can fail, and the turn is then dropped.
            if self.push(Entry { thought: Vec::new(), ..entry }).is_err() {
                return;
            }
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
        (other.adapter, other.forgotten) = (self.adapter.clone(), self.forgotten.saturating_add(skipped));
        self.entries[skipped..].iter().try_for_each(|entry| other.push(entry.clone()))?;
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
