//! How a reply is to be generated, and where it stands. Its tokens are in the transcript.

use superslm_format::chat::Piece;
use superslm_schema::Source;

use super::calling::Calling;
use super::constraint::Constraint;
use super::controls::Controls;
use super::ending::Ending;
use super::grammars::GrammarCache;
use super::reply::FinishReason;
use super::sampler::{Decoder, Sampler};
use super::screen::Screen;
use super::thought::ThoughtTags;
use crate::chat::{Room, Transcript};
use crate::error::Error;
use crate::scheduler::{Ranking, SaturationCounts, room_to_rank};
use crate::tokenizer;

#[derive(Debug, Clone)]
pub(crate) struct Generation {
    pub(crate) ending: Ending,
    pub(crate) sampler: Sampler,
    pub(crate) controls: Controls,
    /// Its schema's, or that of its calls once they have begun.
    pub(crate) constraint: Option<Constraint>,
    pub(super) calling: Option<Calling>,
    pub(crate) screen: Option<Screen>,
    pub(crate) ranking: Option<Ranking>,
    /// If they are wanted: the log probability of each token, and then of the end. A forced token has 0.
    pub(crate) scores: Option<Vec<i32>>,
    /// If there is a thought, and whether that is still under way.
    pub(crate) thought_tags: Option<ThoughtTags>,
    pub(crate) is_thinking: bool,
    pub(crate) finish_reason: Option<FinishReason>,
    /// What cancelling goes back to.
    pub(crate) counts_before: SaturationCounts,
}

impl Generation {
    pub(crate) fn new(ending: Ending, decoder: Decoder, controls: Controls, schema: Option<Constraint>) -> Self {
        Self {
            ending,
            sampler: Sampler::new(decoder),
            controls,
            constraint: schema,
            calling: None,
            screen: None,
            ranking: None,
            scores: None,
            thought_tags: None,
            is_thinking: false,
            finish_reason: None,
            counts_before: SaturationCounts::default(),
        }
    }

    /// Makes what its controls call for, for the last turn of `transcript`.
    pub(crate) fn equip(&mut self, transcript: &Transcript, grammars: &GrammarCache) -> Result<(), Error> {
        self.thought_tags = ThoughtTags::of(transcript)?;
        if let Some(options) = &self.controls.options {
            let encode = |option: &String| tokenizer::encode(transcript.weights.vocabulary(), &[Piece::Plain(option)]);
            self.ranking = Some(Ranking::new(options.iter().map(encode).collect::<Result<_, _>>()?));
            return Ok(());
        }
        let is_chat = transcript.turns().last().is_some_and(|turn| turn.input.is_chat());
        let speakers = if is_chat && self.constraint.is_none() { transcript.speakers() } else { Vec::new() };
        self.screen = Screen::new(self.controls.bans.clone(), speakers);
        let is_choice = self.constraint.as_ref().is_some_and(|schema| matches!(schema.source(), Source::Choice(_)));
        if let Some(tools) = self.controls.tools.as_ref().filter(|_| self.constraint.is_none()) {
            let calling = Calling::new(tools, self.controls.tool_choice, transcript, grammars)?;
            self.constraint = self.calling.insert(calling).begin();
        }
        self.scores = (self.controls.wants_probability || is_choice || self.calling.is_some()).then(Vec::new);
        Ok(())
    }

    /// Readies a new one for the last turn of `transcript`, and says how much room it needs there.
    pub(super) fn begin(&mut self, transcript: &Transcript, grammars: &GrammarCache) -> Result<Room, Error> {
        self.equip(transcript, grammars)?;
        self.is_thinking = self.thought_tags.is_some();
        let (least, quarter) = (self.least_tokens(), transcript.size() / 4);
        self.ending.max_tokens = match self.ending.max_tokens {
            _ if self.ranking.is_some() => Some(least),
            Some(max_tokens) if self.constraint.as_mut().is_some_and(|it| max_tokens < it.matcher.tokens_to_end()) => {
                return Err(Error::LimitTooLow { max_tokens, needed: least });
            }
            None => Some(quarter.max(1) + least - 1),
            Some(usize::MAX) => None,
            limit => limit,
        };
        let room = self.room(transcript);
        let query = transcript.turns().last().and_then(|turn| turn.input.ephemeral()?.query.as_ref());
        // A quarter stays for the history, as it does beside the longest reply and thought.
        let own = room.wanted.max(room.least);
        Ok(query.map_or(room, |(_, tokens)| Room { wanted: (own + tokens).min(3 * quarter).max(own), ..room }))
    }

    /// The room that a new one needs for its thought and its reply.
    pub(super) fn room(&self, transcript: &Transcript) -> Room {
        let thought_tokens = transcript.turns().last().and_then(|turn| turn.input.thought_tokens()).unwrap_or(0);
        Room {
            least: self.least_tokens() + self.thought_tags.as_ref().map_or(0, ThoughtTags::len),
            wanted: transcript.reply_room(self.ending.max_tokens) + thought_tokens.min(transcript.size() / 4),
        }
    }

    /// The tokens of the shortest way to end the text, or those that a ranking needs.
    pub(super) fn least_tokens(&self) -> usize {
        match (&self.ranking, &self.constraint) {
            (Some(ranking), _) => room_to_rank(ranking.options.iter().map(Vec::len).max().unwrap_or(0)),
            (_, Some(constraint)) => constraint.matcher.clone().tokens_to_end().max(1),
            _ => 1,
        }
    }
}
