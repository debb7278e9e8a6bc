//! The parts of a save's state that say what was said: turns, their inputs and their tool calls.

use superslm_format::{FormatError, limits};

use super::codec::{StateReader, StateWriter, THREE_KINDS, malformed};
use crate::chat::{Ephemeral, Input, ToolCall, Turn};
use crate::generate::MAX_RECALLED;
use crate::hit::Hit;

pub(super) fn write_turn(out: &mut StateWriter, turn: &Turn) {
    write_start(out, turn);
    out.option(turn.request(), StateWriter::text);
    out.option(turn.reply(), StateWriter::text);
}

pub(super) fn read_turn(from: &mut StateReader<'_>) -> Result<Turn, FormatError> {
    let start = read_start(from)?;
    Ok(Turn { request: from.option(StateReader::text)?, reply: from.option(StateReader::text)?, ..start })
}

pub(super) fn write_input(out: &mut StateWriter, input: &Input) {
    match input {
        Input::Request { turn, ephemeral } => {
            out.choice(0, &THREE_KINDS);
            write_start(out, turn);
            out.text(turn.request().unwrap_or_default());
            out.option(ephemeral.as_ref(), write_ephemeral);
        }
        Input::Added(turn) => {
            out.choice(1, &THREE_KINDS);
            write_turn(out, turn);
        }
        Input::Fed => out.choice(2, &THREE_KINDS),
    }
}

pub(super) fn read_input(from: &mut StateReader<'_>) -> Result<Input, FormatError> {
    Ok(match from.choice(&THREE_KINDS)? {
        0 => {
            let start = read_start(from)?;
            Input::Request {
                turn: Turn { request: Some(from.text()?), ..start },
                ephemeral: from.option(read_ephemeral)?,
            }
        }
        1 => Input::Added(read_turn(from)?),
        _ => Input::Fed,
    })
}

pub(super) fn write_ephemeral(out: &mut StateWriter, ephemeral: &Ephemeral) {
    let Ephemeral { context, thought_tokens, query, recalled } = ephemeral;
    let has_recall = query.is_some() || !recalled.is_empty();
    out.text(context);
    out.flags([thought_tokens.is_some(), has_recall]);
    thought_tokens.iter().for_each(|&tokens| out.number(tokens));
    if has_recall {
        out.option(query.as_ref(), |out, (text, tokens)| {
            out.text(text);
            out.number(*tokens);
        });
        out.list(recalled, |out, hit| {
            out.option(hit.id(), |out, id| out.number(id as usize));
            out.fixed(&hit.score.to_le_bytes());
            out.text(hit.text());
        });
    }
}

pub(super) fn read_ephemeral(from: &mut StateReader<'_>) -> Result<Ephemeral, FormatError> {
    let (context, [thinks, has_recall]) = (from.text()?, from.flags()?);
    let mut ephemeral =
        Ephemeral { context, thought_tokens: thinks.then(|| from.number()).transpose()?, ..Ephemeral::default() };
    if has_recall {
        ephemeral.query = from.option(|from| Ok((from.text()?, from.number()?.min(limits::CONTEXT))))?;
        ephemeral.recalled = from.list(MAX_RECALLED, |from| {
            let (id, score) = (from.option(StateReader::number)?, i32::from_le_bytes(from.fixed()?));
            Ok(Hit { id: id.unwrap_or(0) as u32, is_memory: id.is_none(), score, text: from.text()?.into() })
        })?;
    }
    Ok(ephemeral)
}

pub(super) fn write_calls(out: &mut StateWriter, calls: &[ToolCall]) {
    out.list(calls, |out, call| {
        out.text(&call.name);
        out.text(&call.arguments);
        out.long(call.log_probability);
        out.option(call.preface.as_deref(), StateWriter::text);
        out.option(call.result(), StateWriter::text);
    });
}

pub(super) fn read_calls(from: &mut StateReader<'_>) -> Result<Vec<ToolCall>, FormatError> {
    from.list(limits::CONTEXT, |from| {
        let (name, arguments, log_probability) = (from.text()?, from.text()?, from.long()?);
        if serde_json::from_str::<serde_json::Map<_, _>>(&arguments).is_err() {
            return Err(malformed("has a call whose arguments are not a JSON object"));
        }
        let (preface, result) = (from.option(StateReader::text)?, from.option(StateReader::text)?);
        Ok(ToolCall { name, arguments, log_probability, preface, result })
    })
}

/// Whether it is raw, and its speaker and its calls if it has either.
fn write_start(out: &mut StateWriter, turn: &Turn) {
    let has_more = turn.speaker.is_some() || !turn.calls.is_empty();
    out.flags([turn.raw, has_more]);
    if has_more {
        out.option(turn.speaker(), StateWriter::text);
        write_calls(out, &turn.calls);
    }
}

fn read_start(from: &mut StateReader<'_>) -> Result<Turn, FormatError> {
    let [raw, has_more] = from.flags()?;
    let (speaker, calls) =
        if has_more { (from.option(StateReader::text)?, read_calls(from)?) } else { Default::default() };
    Ok(Turn { raw, speaker, calls, ..Turn::EMPTY })
}
