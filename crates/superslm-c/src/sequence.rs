//! Stepping a sequence, and taking what comes of it.

use std::mem::MaybeUninit;
use std::sync::MutexGuard;

use superslm::{Priority, Sequence, Status};

use crate::adapter::SslmAdapter;
use crate::arguments::{SslmString, handle, item, optional_result, required, result, unknown};
use crate::arrays::{SslmBytes, SslmText};
use crate::budget::{SslmBudget, SslmStep, step_with};
use crate::decoder::SslmDecoder;
use crate::exclusive::Exclusive;
use crate::reply::SslmReply;
use crate::status::{Result, SslmStatus, free, guard};
use crate::tools::SslmCalls;

/// One character's conversation.
pub struct SslmSequence(Exclusive<Sequence>);

/// What a sequence is doing.
#[repr(u32)]
#[derive(Default)]
pub enum SslmState {
    /// It has no work that was asked for.
    #[default]
    Idle = 0,
    /// It is searching what it knows and remembers.
    Recalling = 1,
    /// It is prefilling a prompt, or copying in a full save.
    Reading = 2,
    /// It is thinking before a reply.
    Thinking = 3,
    /// It is writing a reply.
    Replying = 4,
    /// A reply waits for sslm_sequence_take_reply.
    Finished = 5,
    /// It has no work but a full save.
    Saving = 6,
    /// Its work in a cast failed, and waits for sslm_sequence_take_error.
    Failed = 7,
}

/// One of the SSLM_PRIORITY constants, which decide a sequence's share of a cast's work.
pub type SslmPriority = u32;
/// The default.
pub const SSLM_PRIORITY_NORMAL: SslmPriority = 0;
/// For chatter in the distance.
pub const SSLM_PRIORITY_LOW: SslmPriority = 1;
/// For the character whom the player faces.
pub const SSLM_PRIORITY_HIGH: SslmPriority = 2;

impl SslmSequence {
    pub fn handle(sequence: Sequence) -> Option<Box<Self>> {
        handle(Self(Exclusive::new(sequence)))
    }
}

pub fn borrow(sequence: Option<&SslmSequence>) -> Result<MutexGuard<'_, Sequence>> {
    required(sequence, "sequence")?.0.borrow("sequence")
}

/// Does the sequence's work until that is done or the budget is spent. `step` is optional.
///
/// Call it in every frame, even when there is no request, since it then prepares for the next one. After an error, the
/// next call takes up the work where this one stopped.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_step(
    sequence: Option<&SslmSequence>,
    budget: Option<&SslmBudget>,
    step: Option<&mut MaybeUninit<SslmStep>>,
) -> SslmStatus {
    step_with(budget, step, |budget| Ok(borrow(sequence)?.step(budget)?))
}

/// Does all of the sequence's work. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_flush(sequence: Option<&SslmSequence>) -> SslmStatus {
    guard(|| Ok(borrow(sequence)?.flush()?))
}

/// Works until the reply is done, and takes it. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_finish(
    sequence: Option<&SslmSequence>,
    reply: Option<&mut MaybeUninit<Option<Box<SslmReply>>>>,
) -> SslmStatus {
    guard(|| {
        let reply = result(reply, "reply")?;
        *reply = handle(SslmReply(borrow(sequence)?.finish()?));
        Ok(())
    })
}

/// Says what the sequence is doing.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_state(
    sequence: Option<&SslmSequence>,
    state: Option<&mut MaybeUninit<SslmState>>,
) -> SslmStatus {
    guard(|| {
        let state = result(state, "state")?;
        *state = match borrow(sequence)?.status() {
            Status::Recalling => SslmState::Recalling,
            Status::Reading { .. } => SslmState::Reading,
            Status::Thinking => SslmState::Thinking,
            Status::Replying => SslmState::Replying,
            Status::Finished => SslmState::Finished,
            Status::Saving => SslmState::Saving,
            Status::Failed => SslmState::Failed,
            _ => SslmState::Idle,
        };
        Ok(())
    })
}

/// Takes the reply's text that has come since the last call. It is always whole characters, and often empty.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_take_text(
    sequence: Option<&SslmSequence>,
    text: Option<&mut MaybeUninit<SslmText>>,
) -> SslmStatus {
    guard(|| {
        let text = result(text, "text")?;
        *text = borrow(sequence)?.take_text().as_str().into();
        Ok(())
    })
}

/// Takes the reply's next whole sentence, as for speech synthesis. There is no text until one is ready.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_take_sentence(
    sequence: Option<&SslmSequence>,
    sentence: Option<&mut MaybeUninit<SslmText>>,
) -> SslmStatus {
    guard(|| {
        let sentence = result(sentence, "sentence")?;
        *sentence = borrow(sequence)?.take_sentence().as_deref().into();
        Ok(())
    })
}

/// Takes the reply if it is finished, and otherwise gives null.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_take_reply(
    sequence: Option<&SslmSequence>,
    reply: Option<&mut MaybeUninit<Option<Box<SslmReply>>>>,
) -> SslmStatus {
    guard(|| {
        let reply = result(reply, "reply")?;
        *reply = borrow(sequence)?.take_reply().map(SslmReply).map(Box::new);
        Ok(())
    })
}

/// Returns the error that stopped the sequence in a cast, or SSLM_STATUS_OK. The next step then tries the work again.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_take_error(sequence: Option<&SslmSequence>) -> SslmStatus {
    guard(|| borrow(sequence)?.take_error().map_or(Ok(()), |error| Err(error.into())))
}

/// Gives the model the result of one of its last reply's calls. `goes_on` is optional.
///
/// Once every call has its result, `goes_on` is true and the character starts another reply, which may call again.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_answer_tool(
    sequence: Option<&SslmSequence>,
    calls: Option<&SslmCalls>,
    index: usize,
    result: SslmString,
    goes_on: Option<&mut MaybeUninit<bool>>,
) -> SslmStatus {
    guard(|| {
        let report = optional_result(goes_on);
        report(borrow(sequence)?.answer_tool(item(&required(calls, "calls")?.0, index)?, result.get("result")?)?);
        Ok(())
    })
}

/// Ends the reply under way, and keeps what was said. `was_replying` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_interrupt(
    sequence: Option<&SslmSequence>,
    was_replying: Option<&mut MaybeUninit<bool>>,
) -> SslmStatus {
    guard(|| {
        let report = optional_result(was_replying);
        report(borrow(sequence)?.interrupt());
        Ok(())
    })
}

/// Forgets the turn under way, with its request and any calls that it has made. `was_replying` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_cancel(
    sequence: Option<&SslmSequence>,
    was_replying: Option<&mut MaybeUninit<bool>>,
) -> SslmStatus {
    guard(|| {
        let report = optional_result(was_replying);
        report(borrow(sequence)?.cancel());
        Ok(())
    })
}

/// Changes the sequence's share of a cast's work.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_set_priority(sequence: Option<&SslmSequence>, priority: SslmPriority) -> SslmStatus {
    guard(|| {
        borrow(sequence)?.set_priority(match priority {
            SSLM_PRIORITY_NORMAL => Priority::Normal,
            SSLM_PRIORITY_LOW => Priority::Low,
            SSLM_PRIORITY_HIGH => Priority::High,
            _ => return Err(unknown("priority", priority)),
        });
        Ok(())
    })
}

/// Changes how tokens are picked, from the next request on.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_set_decoder(
    sequence: Option<&SslmSequence>,
    decoder: Option<&SslmDecoder>,
) -> SslmStatus {
    guard(|| Ok(borrow(sequence)?.set_decoder(required(decoder, "decoder")?.get())?))
}

/// Changes the adapter, from the next turn on. `adapter` is optional: null means none.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_set_adapter(
    sequence: Option<&SslmSequence>,
    adapter: Option<&SslmAdapter>,
) -> SslmStatus {
    guard(|| Ok(borrow(sequence)?.set_adapter(adapter.map(|adapter| &adapter.0))?))
}

/// Gives a hash of the conversation, 32 bytes long, for the peers of a lockstep game to compare.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_digest(
    sequence: Option<&SslmSequence>,
    digest: Option<&mut MaybeUninit<SslmBytes>>,
) -> SslmStatus {
    guard(|| {
        let digest = result(digest, "digest")?;
        *digest = borrow(sequence)?.digest().to_vec().into();
        Ok(())
    })
}

/// Frees the handle, at any moment. Blocks for some milliseconds if the sequence is in no pool.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_free(sequence: Option<Box<SslmSequence>>) {
    free(sequence);
}
