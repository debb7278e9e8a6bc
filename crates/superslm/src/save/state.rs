//! The state section of a save, as `docs/internals/format.md` specifies it. Each part's writer stands beside its
//! reader.

use superslm_core::{Output, Saturation};
use superslm_format::{Digest, FormatError, limits};
use superslm_schema::Source;

use super::adapters::{read_adapter, write_adapter};
use super::codec::{StateReader, StateWriter, THREE_KINDS, malformed};
use super::decoding::{read_decoder, read_source, read_tools, write_decoder, write_source, write_tools};
use super::mind::{read_mind, write_mind};
use super::reply::{SavedProgress, read_ending, read_follow_up, write_ending, write_follow_up};
use super::turns::{read_calls, read_input, read_turn, write_calls, write_input, write_turn};
use crate::chat::{Input, MAX_DEPTH, Preamble, TokenizedPrefix, ToolCall, Turn, TurnTokens, WhenFull};
use crate::generate::{Controls, Conversation, Decoder, FinishReason, FollowUp, Generation, Mind, Session, Task};
use crate::scheduler::{Priority, SaturationCounts};
use crate::tokenizer::detokenize;
use crate::weights::{AdapterRef, Weights};

const POLICIES: [WhenFull; 2] = [WhenFull::Forget, WhenFull::Refuse];
const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];
const OUTPUTS: [Output; 3] = [Output::None, Output::AllLogits, Output::Hidden];
const REASONS: [FinishReason; 9] = [
    FinishReason::End,
    FinishReason::TokenLimit,
    FinishReason::Full,
    FinishReason::Stop,
    FinishReason::Interrupted,
    FinishReason::ForcedShut,
    FinishReason::ToolCalls,
    FinishReason::SentenceLimit,
    FinishReason::MaxLength,
];

/// What a saved prefix holds, and a saved sequence starts with.
#[derive(Debug)]
pub(super) struct SavedPrefix {
    pub(super) model: Digest,
    pub(super) saturation: Saturation,
    pub(super) preambles: Vec<(Preamble, Option<AdapterRef>)>,
}

#[derive(Debug)]
pub(crate) struct SavedSequence {
    pub(super) prefix: SavedPrefix,
    pub(super) system: Option<Preamble>,
    pub(super) allowance: usize,
    pub(super) when_full: WhenFull,
    pub(super) priority: Priority,
    pub(super) decoder: Decoder,
    pub(super) adapter: Option<AdapterRef>,
    pub(super) counts: SaturationCounts,
    pub(super) forgotten: usize,
    pub(super) turns: Vec<SavedTurn>,
    pub(super) task: Task,
    /// Bytes of the open reply that the game has taken.
    pub(super) taken: usize,
    /// The open reply's thought, as ids and as text.
    pub(super) thought: (Vec<u32>, String),
    /// The open reply's schema, and whether its token limit has hurried it.
    pub(super) schema: Option<(Source, bool)>,
    pub(super) is_in_thinking_layout: bool,
    pub(super) tokens_digest: Option<Digest>,
    /// Forgotten turns that the game has yet to take.
    pub(super) untaken: Vec<Turn>,
    pub(super) has_switched_layout: bool,
    pub(super) progress: SavedProgress,
    pub(super) follow_up: Option<FollowUp>,
    pub(crate) mind: Option<Mind>,
}

/// The tokens of its body are there twice: as ids for this model, and as text for any other.
#[derive(Debug)]
pub(super) struct SavedTurn {
    pub(super) input: Input,
    pub(super) adapter: Option<AdapterRef>,
    pub(super) tokens: Vec<u32>,
    pub(super) text: String,
    pub(super) calls: Vec<ToolCall>,
    pub(super) is_pinned: bool,
    pub(super) is_displaced: bool,
}

impl SavedPrefix {
    pub(super) fn write(out: &mut StateWriter, weights: &Weights, saturation: Saturation, prefix: &TokenizedPrefix) {
        out.fixed(weights.identity());
        for (_, count) in saturation.iter() {
            out.fixed(&count.to_le_bytes());
        }
        out.list(&prefix.preambles, |out, preamble| {
            out.flags([preamble.raw, preamble.tools.is_some()]);
            out.text(&preamble.text);
            preamble.tools.iter().for_each(|tools| write_tools(out, tools));
            out.list(&preamble.examples, write_turn);
            write_adapter(out, preamble.own_adapter());
        });
    }

    pub(super) fn read(from: &mut StateReader<'_>) -> Result<Self, FormatError> {
        let (model, mut saturation) = (from.fixed()?, Saturation::default());
        for site in superslm_core::SITES {
            saturation.record(site, u64::from_le_bytes(from.fixed()?));
        }
        let preambles = from.list(MAX_DEPTH, |from| {
            let ([raw, has_tools], text) = (from.flags()?, from.text()?);
            let (tools, examples) =
                (has_tools.then(|| read_tools(from)).transpose()?, from.list(limits::CONTEXT, read_turn)?);
            Ok((Preamble { raw, text, examples, tools, adapter: None }, read_adapter(from)?))
        })?;
        Ok(Self { model, saturation, preambles })
    }
}

impl SavedSequence {
    /// How many of its forgotten turns it has had the chance to remember. The others are the last that it still has.
    pub(crate) fn remembered(&self) -> usize {
        let remembers = self.mind.as_ref().is_some_and(|mind| mind.remembers);
        self.forgotten.saturating_sub(if remembers { 0 } else { self.untaken.len() })
    }

    pub(super) fn write(out: &mut StateWriter, Session { state, conversation, mind, .. }: &Session) {
        let Conversation { transcript, stream, .. } = conversation;
        let (weights, prefix) = (&transcript.weights, transcript.prefix());
        SavedPrefix::write(out, weights, state.saturation.counts.total, prefix);
        let tools = prefix.system.as_ref().and_then(|system| system.tools.as_deref());
        out.flags([prefix.system.is_some(), tools.is_some()]);
        prefix.system.iter().for_each(|system| out.text(&system.text));
        tools.into_iter().for_each(|tools| write_tools(out, tools));
        out.number(transcript.allowance);
        out.choice(transcript.when_full, &POLICIES);
        out.choice(state.priority, &PRIORITIES);
        write_decoder(out, &conversation.decoder);
        write_adapter(out, transcript.adapter.as_ref());
        out.number(state.saturation.counts.tokens);
        out.number(transcript.forgotten.count);

        let history = transcript.history();
        let mut left = history.len();
        out.list(&history, |out, turn| {
            left -= 1;
            write_input(out, &turn.input);
            write_adapter(out, turn.adapter.as_ref());
            out.tokens(&turn.body);
            match conversation.generation().filter(|_| left == 0) {
                Some(_) => out.text(stream.text()),
                None => out.text(&detokenize(weights.vocabulary(), &turn.body)),
            }
        });

        match &conversation.task {
            // A prefill that nobody waits for is not saved: when it is done depends on the budgets.
            Task::None | Task::Feed(Output::None, _) => out.choice(0, &THREE_KINDS),
            Task::Feed(output, rows) => {
                out.choice(1, &THREE_KINDS);
                out.choice(*output, &OUTPUTS);
                out.number(*rows);
            }
            Task::Reply(generation) => {
                let Generation { ending, sampler, constraint, finish_reason, .. } = &**generation;
                out.choice(2, &THREE_KINDS);
                write_ending(out, ending);
                out.option(*finish_reason, |out, reason| out.choice(reason, &REASONS));
                out.number(stream.taken()[0]);
                write_decoder(out, &sampler.decoder);
                out.option(constraint.as_ref().filter(|constraint| !constraint.is_of_calls()), |out, constraint| {
                    write_source(out, constraint.source());
                    out.flag(constraint.was_hurried);
                });
                out.tokens(transcript.thought());
                out.text(&conversation.thought());
                out.flag(generation.is_thinking);
            }
        }
        out.flag(transcript.is_in_thinking_layout());
        out.option(Some(&weights.tokens_digest), |out, digest| out.fixed(digest));
        write_indices(out, &history, |turn| turn.is_pinned);
        write_indices(out, &history, |turn| transcript.is_displaced(turn));
        out.list(&transcript.forgotten.untaken, write_turn);
        out.flag(transcript.has_switched_layout);
        write_indices(out, &history, |turn| !turn.calls.is_empty());
        history.iter().filter(|turn| !turn.calls.is_empty()).for_each(|turn| write_calls(out, &turn.calls));
        out.option(conversation.generation(), |out, generation| SavedProgress::write(out, generation, stream));
        out.option(conversation.follow_up.as_deref(), write_follow_up);
        write_mind(out, mind);
    }

    pub(super) fn read(from: &mut StateReader<'_>) -> Result<Self, FormatError> {
        let (prefix, [has_system, has_tools]) = (SavedPrefix::read(from)?, from.flags()?);
        let (text, tools) =
            (has_system.then(|| from.text()).transpose()?, has_tools.then(|| read_tools(from)).transpose()?);
        let (system, allowance) = (text.map(|text| Preamble { tools, ..Preamble::new(text) }), from.number()?);
        let (when_full, priority) = (from.choice(&POLICIES)?, from.choice(&PRIORITIES)?);
        let (decoder, adapter) = (read_decoder(from)?, read_adapter(from)?);
        let counts = SaturationCounts { total: prefix.saturation, tokens: from.number()? };
        let forgotten = from.number()?;
        let mut turns = from.list(limits::CONTEXT, |from| {
            Ok(SavedTurn {
                input: read_input(from)?,
                adapter: read_adapter(from)?,
                tokens: from.tokens(limits::CONTEXT)?,
                text: from.text()?,
                calls: Vec::new(),
                is_pinned: false,
                is_displaced: false,
            })
        })?;

        let last = turns.last().map(|turn| (&turn.input, turn.tokens.len()));
        let (mut schema, mut thought) = Default::default();
        let (task, taken) = match (from.choice(&THREE_KINDS)?, last) {
            (0, _) => (Task::None, 0),
            (1, Some((Input::Fed, fed))) => match (from.choice(&OUTPUTS)?, from.number()?) {
                (output @ (Output::AllLogits | Output::Hidden), rows) if (1..=fed).contains(&rows) => {
                    (Task::Feed(output, rows), 0)
                }
                _ => return Err(malformed("awaits results of tokens that were not fed")),
            },
            (2, Some((Input::Request { .. }, _))) => {
                let ending = read_ending(from)?;
                let finish_reason = from.option(|from| from.choice(&REASONS))?;
                let (taken, mut generation) =
                    (from.number()?, Generation::new(ending, read_decoder(from)?, Controls::default(), None));
                generation.finish_reason = finish_reason;
                schema = from.option(|from| Ok((read_source(from)?, from.flag()?)))?;
                (thought, generation.is_thinking) = ((from.tokens(limits::CONTEXT)?, from.text()?), from.flag()?);
                (Task::Reply(Box::new(generation)), taken)
            }
            _ => return Err(malformed("has work under way on a turn of another kind")),
        };
        if !(1..=limits::CONTEXT).contains(&allowance) {
            return Err(malformed("gives the sequence no tokens, or too many"));
        }
        let (is_in_thinking_layout, tokens_digest) = (from.flag()?, from.option(StateReader::fixed)?);
        for index in read_indices(from, turns.len())? {
            turns[index].is_pinned = true;
        }
        // Only a request under way displaces turns, and it is the last.
        for index in read_indices(from, if let Task::Reply(_) = task { turns.len() - 1 } else { 0 })? {
            turns[index].is_displaced = true;
        }
        let (untaken, has_switched_layout) = (from.list(usize::MAX, read_turn)?, from.flag()?);
        for index in read_indices(from, turns.len())? {
            turns[index].calls = read_calls(from)?;
        }
        Ok(Self {
            prefix,
            system,
            allowance,
            when_full,
            priority,
            decoder,
            adapter,
            counts,
            forgotten,
            turns,
            task,
            taken,
            thought,
            schema,
            is_in_thinking_layout,
            tokens_digest,
            untaken,
            has_switched_layout,
            progress: from.option(SavedProgress::read)?.unwrap_or_default(),
            follow_up: from.option(read_follow_up)?,
            mind: read_mind(from)?,
        })
    }
}

fn write_indices(out: &mut StateWriter, turns: &[&TurnTokens], is_listed: impl Fn(&TurnTokens) -> bool) {
    let indices: Vec<_> = (0..turns.len()).filter(|&index| is_listed(turns[index])).collect();
    out.list(&indices, |out, &index| out.number(index));
}

fn read_indices(from: &mut StateReader<'_>, turns: usize) -> Result<Vec<usize>, FormatError> {
    let indices = from.list(turns, StateReader::number)?;
    if indices.iter().all(|&index| index < turns) { Ok(indices) } else { Err(malformed("names a turn that it lacks")) }
}
