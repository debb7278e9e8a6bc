//! The state section of a save, as `docs/internals/format.md` specifies it. Each part's writer stands beside its reader.

use superslm_core::Goal;
use superslm_format::{Digest, FormatError, limits};
use superslm_schema::Source;

use super::adapters::{read_adapter, write_adapter};
use super::codec::{Decoder, Encoder, THREE_KINDS, malformed};
use super::decoding::{read_decoder, read_source, write_decoder, write_source};
use crate::adapter::Reference;
use crate::pool::{MAX_DEPTH, Script};
use crate::request::{Ending, MAX_STOPS};
use crate::schedule::Counts;
use crate::sequence::{Conversation, Passing, Said, Speech, Work};
use crate::{FinishReason, Model, Preamble, Priority, Saturation, Sequence, Turn, WhenFull};

const POLICIES: [WhenFull; 2] = [WhenFull::Forget, WhenFull::Refuse];
const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];
const GOALS: [Goal; 3] = [Goal::Kv, Goal::Logits, Goal::Hidden];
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
    pub(super) layers: Vec<(Preamble, Option<Reference>)>,
}

#[derive(Debug)]
pub(super) struct SavedSequence {
    pub(super) prefix: SavedPrefix,
    pub(super) system: Option<String>,
    pub(super) allowance: usize,
    pub(super) when_full: WhenFull,
    pub(super) priority: Priority,
    pub(super) decoder: crate::Decoder,
    pub(super) adapter: Option<Reference>,
    pub(super) counts: Counts,
    pub(super) forgotten: usize,
    pub(super) turns: Vec<SavedTurn>,
    pub(super) work: Work,
    /// Bytes of the open reply that the game has taken.
    pub(super) taken: usize,
    /// The open reply's thought, as ids and as text.
    pub(super) thought: (Vec<u32>, String),
    /// The open reply's schema, and whether its token limit has hurried it.
    pub(super) schema: Option<(Source, bool)>,
}

/// The given tokens are there twice: as ids for this model, and as text for any other.
#[derive(Debug)]
pub(super) struct SavedTurn {
    pub(super) said: Said,
    pub(super) adapter: Option<Reference>,
    pub(super) tokens: Vec<u32>,
    pub(super) text: String,
}

impl SavedPrefix {
    pub(super) fn write(out: &mut Encoder, model: &Model, saturation: Saturation, script: &Script) {
        out.fixed(model.identity());
        saturation.iter().for_each(|(_, count)| out.fixed(&count.to_le_bytes()));
        out.list(&script.layers, |out, layer| {
            out.flag(layer.raw);
            out.text(&layer.text);
            out.list(&layer.examples, write_turn);
            write_adapter(out, layer.own_adapter());
        });
    }

    pub(super) fn read(from: &mut Decoder<'_>) -> Result<Self, FormatError> {
        let (model, mut saturation) = (from.fixed()?, Saturation::default());
        for site in superslm_core::SITES {
            saturation.record(site, u64::from_le_bytes(from.fixed()?));
        }
        let layers = from.list(MAX_DEPTH, |from| {
            let (raw, text, examples) = (from.flag()?, from.text()?, from.list(limits::CONTEXT, read_turn)?);
            Ok((Preamble { raw, text, examples, adapter: None }, read_adapter(from)?))
        })?;
        Ok(Self { model, saturation, layers })
    }
}

impl SavedSequence {
    pub(super) fn write(out: &mut Encoder, sequence: &Sequence) {
        let Sequence { reader, conversation: conversation @ Conversation { transcript, stream, .. }, .. } = sequence;
        let (model, script) = (&transcript.model, &transcript.script);
        SavedPrefix::write(out, model, reader.counts.total, script);
        out.option(script.system.as_deref(), Encoder::text);
        out.number(transcript.allowance);
        out.choice(transcript.when_full, &POLICIES);
        out.choice(reader.priority, &PRIORITIES);
        write_decoder(out, &transcript.decoder);
        write_adapter(out, transcript.adapter.as_ref());
        out.number(reader.counts.tokens);
        out.number(transcript.forgotten);

        let mut left = transcript.entries().len();
        out.list(transcript.entries(), |out, entry| {
            left -= 1;
            write_said(out, &entry.said);
            write_adapter(out, entry.adapter.as_ref());
            write_tokens(out, &entry.given);
            match conversation.speech().filter(|_| left == 0) {
                Some(_) => out.text(stream.text()),
                None => out.text(&model.spell(&entry.given)),
            }
        });

        match &conversation.work {
            // Reading that nobody waits for is not saved: when it is done depends on the budgets.
            Work::None | Work::Feed(Goal::Kv, _) => out.choice(0, &THREE_KINDS),
            Work::Feed(goal, rows) => {
                out.choice(1, &THREE_KINDS);
                out.choice(*goal, &GOALS);
                out.number(*rows);
            }
            Work::Reply(speech) => {
                let Speech { ending, decoder, guide, finish_reason, .. } = &**speech;
                out.choice(2, &THREE_KINDS);
                out.option(ending.max_tokens, Encoder::number);
                out.list(&ending.stops, |out, stop| out.text(stop));
                out.option(*finish_reason, |out, reason| out.choice(reason, &REASONS));
                out.number(stream.taken());
                write_decoder(out, decoder);
                out.option(guide.as_ref(), |out, guide| {
                    write_source(out, guide.matcher.grammar().source());
                    out.flag(guide.was_hurried);
                });
                write_tokens(out, transcript.thought());
                out.text(&conversation.thought());
                out.flag(speech.is_thinking);
            }
        }
    }

    pub(super) fn read(from: &mut Decoder<'_>) -> Result<Self, FormatError> {
        let (prefix, system, allowance) = (SavedPrefix::read(from)?, from.option(Decoder::text)?, from.number()?);
        let (when_full, priority) = (from.choice(&POLICIES)?, from.choice(&PRIORITIES)?);
        let (decoder, adapter) = (read_decoder(from)?, read_adapter(from)?);
        let counts = Counts { total: prefix.saturation, tokens: from.number()? };
        let forgotten = from.number()?;
        let turns = from.list(limits::CONTEXT, |from| {
            Ok(SavedTurn {
                said: read_said(from)?,
                adapter: read_adapter(from)?,
                tokens: read_tokens(from)?,
                text: from.text()?,
            })
        })?;

        let last = turns.last().map(|turn| (&turn.said, turn.tokens.len()));
        let (mut schema, mut thought) = Default::default();
        let (work, taken) = match (from.choice(&THREE_KINDS)?, last) {
            (0, _) => (Work::None, 0),
            (1, Some((Said::Fed, fed))) => match (from.choice(&GOALS)?, from.number()?) {
                (goal @ (Goal::Logits | Goal::Hidden), rows) if (1..=fed).contains(&rows) => {
                    (Work::Feed(goal, rows), 0)
                }
                _ => return Err(malformed("awaits results of tokens that were not fed")),
            },
            (2, Some((Said::Asked { .. }, _))) => {
                let ending =
                    Ending { max_tokens: from.option(Decoder::number)?, stops: from.list(MAX_STOPS, Decoder::text)? };
                ending.check().map_err(|_| malformed("has a stop string that is empty or too long"))?;
                let finish_reason = from.option(|from| from.choice(&REASONS))?;
                let (taken, mut speech) = (from.number()?, Speech::new(ending, read_decoder(from)?, None, counts));
                speech.finish_reason = finish_reason;
                schema = from.option(|from| Ok((read_source(from)?, from.flag()?)))?;
                (thought, speech.is_thinking) = ((read_tokens(from)?, from.text()?), from.flag()?);
                (Work::Reply(Box::new(speech)), taken)
            }
            _ => return Err(malformed("has work under way on a turn of another kind")),
        };
        if !(1..=limits::CONTEXT).contains(&allowance) {
            return Err(malformed("gives the sequence no tokens, or too many"));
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
            work,
            taken,
            thought,
            schema,
        })
    }
}

fn write_tokens(out: &mut Encoder, tokens: &[u32]) {
    out.list(tokens, |out, &token| out.number(token as usize));
}

fn read_tokens(from: &mut Decoder<'_>) -> Result<Vec<u32>, FormatError> {
    from.list(limits::CONTEXT, |from| Ok(from.number()? as u32))
}

fn write_turn(out: &mut Encoder, turn: &Turn) {
    out.flag(turn.raw);
    out.option(turn.request(), Encoder::text);
    out.option(turn.reply(), Encoder::text);
}

fn read_turn(from: &mut Decoder<'_>) -> Result<Turn, FormatError> {
    Ok(Turn { raw: from.flag()?, request: from.option(Decoder::text)?, reply: from.option(Decoder::text)? })
}

fn write_said(out: &mut Encoder, said: &Said) {
    match said {
        Said::Asked { text, raw, passing } => {
            out.choice(0, &THREE_KINDS);
            out.flag(*raw);
            out.text(text);
            out.option(passing.as_ref(), |out, passing| {
                out.text(&passing.context);
                out.option(passing.thought_tokens, Encoder::number);
            });
        }
        Said::Told(turn) => {
            out.choice(1, &THREE_KINDS);
            write_turn(out, turn);
        }
        Said::Fed => out.choice(2, &THREE_KINDS),
    }
}

fn read_said(from: &mut Decoder<'_>) -> Result<Said, FormatError> {
    let passing =
        |from: &mut Decoder<'_>| Ok(Passing { context: from.text()?, thought_tokens: from.option(Decoder::number)? });
    Ok(match from.choice(&THREE_KINDS)? {
        0 => Said::Asked { raw: from.flag()?, text: from.text()?, passing: from.option(passing)? },
        1 => Said::Told(read_turn(from)?),
        _ => Said::Fed,
    })
}
