//! Reading and changing what a sequence remembers.

use std::mem::MaybeUninit;

use superslm::Turn;

use crate::arguments::{SslmString, handle, item, required, result, unknown};
use crate::arrays::SslmText;
use crate::options::With;
use crate::prefix::SslmPrefix;
use crate::sequence::{SslmSequence, borrow};
use crate::status::{Failure, SslmStatus, free, guard};
use crate::tools::SslmCalls;

/// A list of turns, oldest first. A turn is a request with its tool calls and its reply.
pub struct SslmTurns(Vec<Turn>);

/// One of the SSLM_TURN constants.
pub type SslmTurnPart = u32;
/// What was said to the character.
pub const SSLM_TURN_REQUEST: SslmTurnPart = 0;
/// Who said it.
pub const SSLM_TURN_SPEAKER: SslmTurnPart = 1;
/// What the character said.
pub const SSLM_TURN_REPLY: SslmTurnPart = 2;

/// Adds a turn that the game wrote, such as a line that the character overhears. The model does not reply to it.
///
/// Each text is optional, but a turn needs a request or a reply.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_add_turn(
    sequence: Option<&SslmSequence>,
    speaker: SslmString,
    request: SslmString,
    reply: SslmString,
) -> SslmStatus {
    guard(|| {
        let turn = match (request.optional("request")?, reply.optional("reply")?) {
            (Some(request), Some(reply)) => Turn::new(request, reply),
            (Some(request), None) => Turn::user(request),
            (None, Some(reply)) => Turn::assistant(reply),
            (None, None) => return Err(Failure::invalid("`request` and `reply` are both null")),
        };
        Ok(borrow(sequence)?.add_turn(turn.with(speaker.optional("speaker")?, Turn::spoken_by))?)
    })
}

/// Gives the turns that the sequence holds.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_history(
    sequence: Option<&SslmSequence>,
    turns: Option<&mut MaybeUninit<Option<Box<SslmTurns>>>>,
) -> SslmStatus {
    guard(|| {
        let turns = result(turns, "turns")?;
        *turns = handle(SslmTurns(borrow(sequence)?.history()));
        Ok(())
    })
}

/// Takes the turns that were forgotten since the last call. Until then they stay in the sequence's saves.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_take_forgotten(
    sequence: Option<&SslmSequence>,
    turns: Option<&mut MaybeUninit<Option<Box<SslmTurns>>>>,
) -> SslmStatus {
    guard(|| {
        let turns = result(turns, "turns")?;
        *turns = handle(SslmTurns(borrow(sequence)?.take_forgotten()));
        Ok(())
    })
}

/// Pins or unpins the turn at `index` of the history. A pinned turn is never forgotten to make room.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_set_pinned(
    sequence: Option<&SslmSequence>,
    index: usize,
    is_pinned: bool,
) -> SslmStatus {
    guard(|| Ok(borrow(sequence)?.set_pinned(index, is_pinned)?))
}

/// Removes the last turn, if there is one.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_undo(sequence: Option<&SslmSequence>) -> SslmStatus {
    guard(|| borrow(sequence).map(|mut sequence| _ = sequence.undo()))
}

/// Removes every turn and every memory.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_reset(sequence: Option<&SslmSequence>) -> SslmStatus {
    guard(|| borrow(sequence).map(|mut sequence| sequence.reset()))
}

/// Makes a second sequence that stands exactly where this one does.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_fork(
    sequence: Option<&SslmSequence>,
    fork: Option<&mut MaybeUninit<Option<Box<SslmSequence>>>>,
) -> SslmStatus {
    guard(|| {
        let fork = result(fork, "fork")?;
        *fork = SslmSequence::handle(borrow(sequence)?.fork()?);
        Ok(())
    })
}

/// Moves the conversation onto another prefix, for a world that has changed.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_rebase(sequence: Option<&SslmSequence>, prefix: Option<&SslmPrefix>) -> SslmStatus {
    guard(|| Ok(borrow(sequence)?.rebase(&required(prefix, "prefix")?.0)?))
}

/// Counts the turns.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_turns_count(turns: Option<&SslmTurns>, count: Option<&mut MaybeUninit<usize>>) -> SslmStatus {
    guard(|| {
        let count = result(count, "count")?;
        *count = required(turns, "turns")?.0.len();
        Ok(())
    })
}

/// Gives a part of one turn. There is no text if the turn lacks that part.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_turns_text(
    turns: Option<&SslmTurns>,
    index: usize,
    part: SslmTurnPart,
    text: Option<&mut MaybeUninit<SslmText>>,
) -> SslmStatus {
    guard(|| {
        let text = result(text, "text")?;
        let turn = item(&required(turns, "turns")?.0, index)?;
        *text = match part {
            SSLM_TURN_REQUEST => turn.request().into(),
            SSLM_TURN_SPEAKER => turn.speaker().into(),
            SSLM_TURN_REPLY => turn.reply().into(),
            _ => return Err(unknown("part", part)),
        };
        Ok(())
    })
}

/// Gives one turn's tool calls. After a load, those of the last turn that have no result can still be answered.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_turns_calls(
    turns: Option<&SslmTurns>,
    index: usize,
    calls: Option<&mut MaybeUninit<Option<Box<SslmCalls>>>>,
) -> SslmStatus {
    guard(|| {
        let calls = result(calls, "calls")?;
        *calls = handle(SslmCalls(item(&required(turns, "turns")?.0, index)?.tool_calls().to_vec()));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_turns_free(turns: Option<Box<SslmTurns>>) {
    free(turns);
}
