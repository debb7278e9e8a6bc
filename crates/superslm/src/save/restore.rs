use std::sync::Arc;

use superslm_format::Kind;

use super::adapters::Finder;
use super::codec::malformed;
use super::file::Save;
use super::state::{SavedSequence, SavedTurn};
use crate::pool::Script;
use crate::request::Ending;
use crate::schedule::{Counts, SavedKv};
use crate::schema::Guide;
use crate::sequence::{Conversation, Entry, Home, MAX_RESULTS, Marks, Said, Speech, Transcript, Work};
use crate::text::TextStream;
use crate::{Decoder, Error, FinishReason, Model, Prefix, Schema, Sequence};

/// Brings a saved [`Sequence`] back. Made by [`PrefixPool::restore`](crate::PrefixPool::restore) or [`Model::restore`].
///
/// In a pool the sequence shares its prefixes with whoever has them. Those that are not alive are made, once for all who
/// need them: from the K/V of a full save, or else by being read in the next steps.
///
/// Load the [adapters](crate::Adapter) that it had first, or it fails with [`Error::MissingAdapter`]. If the very file
/// is not there, the one of the same name stands in for it.
///
/// A save that another model file made is restored from its text, and
/// [says so](Sequence::is_restored_from_text). A damaged one is refused with [`Error::Save`]. The K/V of a full save
/// cannot be checked against its text, so take only small saves from other players.
///
/// ```
/// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// let saved = mara.save();
/// let mara = model.restore(&saved).tokens(512).build()?;
/// assert!(!mara.is_restored_from_text());
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct RestoreBuilder {
    home: Home,
    save: Result<Save<SavedSequence>, Error>,
    tokens: Option<usize>,
}

impl RestoreBuilder {
    pub(crate) fn new(home: Home, save: &[u8]) -> Self {
        Self { home, save: Save::read(save, Kind::Sequence, SavedSequence::read), tokens: None }
    }

    /// Puts it on this prefix, and in that one's pool, instead of the prefix that it was saved with.
    pub fn prefix(mut self, prefix: &Prefix) -> Self {
        self.home = Home::Prefix(prefix.clone());
        self
    }

    /// Gives it this many [tokens](crate::SequenceBuilder::tokens), instead of as many as it had.
    pub fn tokens(mut self, count: usize) -> Self {
        self.tokens = Some(count);
        self
    }

    /// Reserves its K/V, and copies in what a full save has. It does no model work: steps read whatever is missing.
    ///
    /// If the turns no longer fit, the sequence's [`WhenFull`](crate::WhenFull) decides.
    ///
    /// # Errors
    ///
    /// [`Error::Save`] unless it is a whole saved sequence, [`Error::MissingAdapter`], [`Error::Full`] or
    /// [`Error::TooLong`] if it cannot fit, and those of [`SequenceBuilder::build`](crate::SequenceBuilder::build).
    pub fn build(self) -> Result<Sequence, Error> {
        let Self { home, save, tokens } = self;
        let (save, model) = (save?, home.model().clone());
        let (saved, is_from_text) = (&save.state, save.state.prefix.model != *model.identity());
        let kv = if is_from_text { SavedKv::default() } else { save.kv(&model)? };
        let allowance = tokens.map_or(Ok(saved.allowance), |count| home.check_tokens(count))?;
        let mut adapters = Finder::new(&model);
        let (home, script) = settle(home, saved, &mut adapters)?;

        let mut transcript = Transcript::new(
            model.clone(),
            script,
            allowance,
            saved.when_full,
            checked(&saved.decoder, &model, is_from_text)?,
        );
        (transcript.adapter, transcript.forgotten) = (adapters.find(&saved.adapter)?, saved.forgotten);
        for SavedTurn { said, adapter, tokens, text } in &saved.turns {
            let given = if is_from_text { model.tokenize(text)? } else { tokens.clone() };
            let mut entry = Entry::new(said.clone(), adapters.find(adapter)?);
            if let Said::Asked { passing: Some(passing), .. } = &mut entry.said {
                passing.thought_tokens.take_if(|_| !model.can_think());
            }
            entry.given = checked_tokens(&model, given)?;
            transcript.push(entry)?;
        }
        let is_patched = is_from_text || adapters.has_substituted;
        let counts = if is_patched { Counts::default() } else { saved.counts };
        let mut conversation = resume(transcript, saved, is_from_text, counts)?;
        conversation = match conversation.transcript.clone().fitted(conversation.room()) {
            // A patch must not cost the game its save, even if the open turn has become too long to keep.
            Err(Error::TooLong { .. }) if is_from_text => {
                Conversation::new(conversation.closed_transcript().fitted(None)?)
            }
            fitted => conversation.with_transcript(fitted?),
        };

        let mut reader = home.reader(&conversation.transcript)?;
        conversation.transcript.tell(&mut reader);
        reader.import(kv)?;
        reader.counts = Counts { tokens: counts.tokens.min(conversation.transcript.len()), ..counts };
        reader.priority = saved.priority;
        // Between turns, a full save lacks only the last token or so, which can wait for the next request.
        let is_complete = !kv.words.is_empty() && reader.tokens_read().len() == kv.tokens.len();
        let is_at_rest = is_complete && matches!(conversation.work, Work::None);
        let mut sequence = Sequence::resumed(reader, conversation, is_patched)?;
        if is_at_rest {
            sequence.reader.halt();
        }
        Ok(sequence)
    }
}

/// Finds or makes the prefixes that were saved, unless another was given.
fn settle(home: Home, saved: &SavedSequence, adapters: &mut Finder<'_>) -> Result<(Home, Arc<Script>), Error> {
    let (mut layers, system) = (|| adapters.layers(&saved.prefix.layers), saved.system.clone());
    let home = match home {
        Home::Alone(ref model) => {
            return Script::new(model, layers()?)?.with_system(model, system).map(|script| (home, script));
        }
        Home::Pool(pool) => pool.stack(&layers()?)?.map_or(Home::Pool(pool), Home::Prefix),
        Home::Prefix(_) => home,
    };
    home.script(system).map(|script| (home, script))
}

/// Biases name tokens, which mean nothing to another model.
fn checked(saved: &Decoder, model: &Model, is_from_text: bool) -> Result<Decoder, Error> {
    let mut decoder = saved.clone();
    decoder.biases.retain(|_| !is_from_text);
    decoder
        .check(model)
        .map(|()| decoder)
        .map_err(|_| Error::Save(malformed("has a decoder with a setting out of range")))
}

fn checked_tokens(model: &Model, tokens: Vec<u32>) -> Result<Vec<u32>, Error> {
    model.check_tokens(&tokens).map(|()| tokens).map_err(|_| Error::Save(malformed("has a token that the model lacks")))
}

/// Gives the last turn its thought again, if it has one and the model can think.
fn resume_thought(
    speech: &mut Speech,
    transcript: &mut Transcript,
    (tokens, text): &(Vec<u32>, String),
    is_from_text: bool,
) -> Result<(), Error> {
    speech.marks = Marks::of(transcript)?;
    speech.is_thinking &= speech.marks.is_some() && transcript.given().is_empty();
    transcript.last_mut().thought = match speech.marks.as_ref().filter(|_| !tokens.is_empty()) {
        Some(marks) if is_from_text => marks.around(&transcript.model, text, !speech.is_thinking)?,
        Some(_) => checked_tokens(&transcript.model, tokens.clone())?,
        None => Vec::new(),
    };
    Ok(())
}

/// Takes a new guide through what has been said. Under another tokenizer the rest may need a higher limit.
fn resume_schema(speech: &mut Speech, mut guide: Guide, transcript: &Transcript) {
    let (vocabulary, said) = (transcript.model.file().vocabulary(), transcript.given());
    if !said.iter().all(|&token| guide.push(&vocabulary, token, usize::MAX)) {
        speech.finish_reason.get_or_insert(FinishReason::Interrupted);
    }
    let least = said.len().saturating_add(guide.matcher.tokens_to_end());
    speech.ending = Ending { max_tokens: speech.ending.max_tokens.map(|most| most.max(least)), stops: Vec::new() };
    speech.guide = Some(guide);
}

/// Takes up the work that was under way.
fn resume(
    transcript: Transcript,
    saved: &SavedSequence,
    is_from_text: bool,
    counts: Counts,
) -> Result<Conversation, Error> {
    let model: Model = transcript.model.clone();
    let mut conversation = Conversation::new(transcript);
    match &saved.work {
        // Another model's tokens are not the ones whose results were asked for.
        Work::Feed(..) if is_from_text => {}
        Work::Feed(goal, rows) if rows.saturating_mul(model.result_width(*goal)) > MAX_RESULTS => {
            return Err(Error::Save(malformed("awaits too many results")));
        }
        Work::Reply(speech) => {
            let mut speech = speech.clone();
            (speech.counts_before, speech.decoder) = (counts, checked(&speech.decoder, &model, is_from_text)?);
            resume_thought(&mut speech, &mut conversation.transcript, &saved.thought, is_from_text)?;
            if let Some((source, was_hurried)) = &saved.schema {
                let guide =
                    Guide { was_hurried: *was_hurried, ..Guide::new(Schema::new(&model, source.clone())?.matcher()) };
                resume_schema(&mut speech, guide, &conversation.transcript);
            }
            if conversation.transcript.last_is_empty() {
                speech.finish_reason.get_or_insert(FinishReason::Interrupted);
            }
            let stream = &mut conversation.stream;
            if speech.finish_reason.is_some() {
                *stream = TextStream::of_text(saved.turns.last().map(|turn| turn.text.clone()).unwrap_or_default());
                stream.show_all();
            } else {
                *stream = TextStream::of(&model.file().vocabulary(), conversation.transcript.given());
                if stream.show_until(&speech.ending.stops) {
                    speech.finish_reason = Some(FinishReason::Stop);
                }
            }
            stream.skip(saved.taken);
            conversation.work = Work::Reply(speech);
        }
        work => conversation.work = work.clone(),
    }
    Ok(conversation)
}
