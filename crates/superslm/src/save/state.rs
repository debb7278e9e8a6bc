//! The state section of a save, as `docs/internals/format.md` specifies it. Each part's writer stands beside its
//! reader.

use superslm_core::{Output, Saturation};
use superslm_format::{Digest, FormatError, limits};
use superslm_schema::Source;

use super::adapters::{read_adapter, write_adapter};
use super::codec::{StateReader, StateWriter, THREE_KINDS, malformed};
use super::decoding::{read_decoder, read_source, write_decoder, write_source};
use crate::chat::{Ephemeral, Input, MAX_DEPTH, Preamble, TokenizedPrefix, Turn, TurnTokens, WhenFull};
use crate::generate::{Conversation, Decoder, Ending, FinishReason, Generation, MAX_STOPS, Session, Task};
use crate::scheduler::{Priority, SaturationCounts};
use crate::tokenizer::detokenize;
use crate::weights::{AdapterRef, Weights};

const POLICIES: [WhenFull; 2] = [WhenFull::Forget, WhenFull::Refuse];
const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];
const OUTPUTS: [Output; 3] = [Output::None, Output::AllLogits, Output::Hidden];
const REASONS: [FinishReason; 6] = [
    FinishReason::End,
    FinishReason::TokenLimit,
    FinishReason::Full,
    FinishReason::Stop,
    FinishReason::Interrupted,
    FinishReason::ForcedShut,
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
    pub(super) system: Option<String>,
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
}

/// The tokens of its body are there twice: as ids for this model, and as text for any other.
#[derive(Debug)]
pub(super) struct SavedTurn {
    pub(super) input: Input,
    pub(super) adapter: Option<AdapterRef>,
    pub(super) tokens: Vec<u32>,
    pub(super) text: String,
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
            out.flag(preamble.raw);
            out.text(&preamble.text);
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
            let (raw, text, examples) = (from.flag()?, from.text()?, from.list(limits::CONTEXT, read_turn)?);
            Ok((Preamble { raw, text, examples, adapter: None }, read_adapter(from)?))
        })?;
        Ok(Self { model, saturation, preambles })
    }
}

impl SavedSequence {
    pub(super) fn write(out: &mut StateWriter, Session { state, conversation, .. }: &Session) {
        let Conversation { transcript, stream, .. } = conversation;
        let (weights, prefix) = (&transcript.weights, transcript.prefix());
        SavedPrefix::write(out, weights, state.saturation.counts.total, prefix);
        out.option(prefix.system.as_deref(), StateWriter::text);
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
            write_tokens(out, &turn.body);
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
                out.option(ending.max_tokens, StateWriter::number);
                out.list(&ending.stops, |out, stop| out.text(stop));
                out.option(*finish_reason, |out, reason| out.choice(reason, &REASONS));
                out.number(stream.taken());
                write_decoder(out, &sampler.decoder);
                out.option(constraint.as_ref(), |out, constraint| {
                    write_source(out, constraint.matcher.grammar().source());
                    out.flag(constraint.was_hurried);
                });
                write_tokens(out, transcript.thought());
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
    }

    pub(super) fn read(from: &mut StateReader<'_>) -> Result<Self, FormatError> {
        let (prefix, system, allowance) = (SavedPrefix::read(from)?, from.option(StateReader::text)?, from.number()?);
        let (when_full, priority) = (from.choice(&POLICIES)?, from.choice(&PRIORITIES)?);
        let (decoder, adapter) = (read_decoder(from)?, read_adapter(from)?);
        let counts = SaturationCounts { total: prefix.saturation, tokens: from.number()? };
        let forgotten = from.number()?;
        let mut turns = from.list(limits::CONTEXT, |from| {
            Ok(SavedTurn {
                input: read_input(from)?,
                adapter: read_adapter(from)?,
                tokens: read_tokens(from)?,
                text: from.text()?,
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
                let ending = Ending {
                    max_tokens: from.option(StateReader::number)?,
                    stops: from.list(MAX_STOPS, StateReader::text)?,
                };
                ending.check().map_err(|_| malformed("has a stop string that is empty or too long"))?;
                let finish_reason = from.option(|from| from.choice(&REASONS))?;
                let (taken, mut generation) = (from.number()?, Generation::new(ending, read_decoder(from)?, None));
                generation.finish_reason = finish_reason;
                schema = from.option(|from| Ok((read_source(from)?, from.flag()?)))?;
                (thought, generation.is_thinking) = ((read_tokens(from)?, from.text()?), from.flag()?);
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
            untaken: from.list(usize::MAX, read_turn)?,
            has_switched_layout: from.flag()?,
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

fn write_tokens(out: &mut StateWriter, tokens: &[u32]) {
    out.list(tokens, |out, &token| out.number(token as usize));
}

fn read_tokens(from: &mut StateReader<'_>) -> Result<Vec<u32>, FormatError> {
    from.list(limits::CONTEXT, |from| Ok(from.number()? as u32))
}

fn write_turn(out: &mut StateWriter, turn: &Turn) {
    out.flag(turn.raw);
    out.option(turn.request(), StateWriter::text);
    out.option(turn.reply(), StateWriter::text);
}

fn read_turn(from: &mut StateReader<'_>) -> Result<Turn, FormatError> {
    Ok(Turn {
        is_pinned: false,
        raw: from.flag()?,
        request: from.option(StateReader::text)?,
        reply: from.option(StateReader::text)?,
    })
}

fn write_input(out: &mut StateWriter, input: &Input) {
    match input {
        Input::Request { text, raw, ephemeral } => {
            out.choice(0, &THREE_KINDS);
            out.flag(*raw);
            out.text(text);
            out.option(ephemeral.as_ref(), |out, ephemeral| {
                out.text(&ephemeral.context);
                out.option(ephemeral.thought_tokens, StateWriter::number);
            });
        }
        Input::Added(turn) => {
            out.choice(1, &THREE_KINDS);
            write_turn(out, turn);
        }
        Input::Fed => out.choice(2, &THREE_KINDS),
    }
}

fn read_input(from: &mut StateReader<'_>) -> Result<Input, FormatError> {
    let ephemeral = |from: &mut StateReader<'_>| {
        Ok(Ephemeral { context: from.text()?, thought_tokens: from.option(StateReader::number)? })
    };
    Ok(match from.choice(&THREE_KINDS)? {
        0 => Input::Request { raw: from.flag()?, text: from.text()?, ephemeral: from.option(ephemeral)? },
        1 => Input::Added(read_turn(from)?),
        _ => Input::Fed,
    })
}
