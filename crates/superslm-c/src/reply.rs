//! Finished replies.

use std::mem::MaybeUninit;

use superslm::{FinishReason, Reply};

use crate::arguments::{handle, required, result};
use crate::arrays::{SslmNumbers, SslmText, SslmTokens};
use crate::job::SslmHits;
use crate::status::{Failure, SslmStatus, free, guard};
use crate::tools::SslmCalls;

/// A finished reply.
pub struct SslmReply(pub Reply);

/// Why a reply ended.
#[repr(u32)]
#[derive(Default)]
pub enum SslmFinish {
    /// The model ended its turn, or finished the document of its schema.
    #[default]
    End = 0,
    /// It reached its token limit.
    TokenLimit = 1,
    /// The sequence has no room for another token.
    Full = 2,
    /// It came to a stop string, or began another speaker's line.
    Stop = 3,
    /// The game interrupted it.
    Interrupted = 4,
    /// It is a whole document or has whole calls, but a limit kept the model from saying all that it would have.
    ForcedShut = 5,
    /// The model called tools, and goes on once the game has answered them.
    ToolCalls = 6,
    /// It has as many sentences as the request allows.
    SentenceLimit = 7,
    /// It is a whole document or has whole calls, but a string in it was cut at its maxLength.
    MaxLength = 8,
}

/// Gives the whole text, without any tool calls. For a ranking, it is the likeliest option.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_reply_text(reply: Option<&SslmReply>, text: Option<&mut MaybeUninit<SslmText>>) -> SslmStatus {
    guard(|| {
        let text = result(text, "text")?;
        *text = required(reply, "reply")?.0.text().into();
        Ok(())
    })
}

/// Gives what the model thought first, which is empty unless it was asked to think.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_reply_thought(
    reply: Option<&SslmReply>,
    thought: Option<&mut MaybeUninit<SslmText>>,
) -> SslmStatus {
    guard(|| {
        let thought = result(thought, "thought")?;
        *thought = required(reply, "reply")?.0.thought().into();
        Ok(())
    })
}

/// Gives the tokens that the model chose.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_reply_tokens(
    reply: Option<&SslmReply>,
    tokens: Option<&mut MaybeUninit<SslmTokens>>,
) -> SslmStatus {
    guard(|| {
        let tokens = result(tokens, "tokens")?;
        *tokens = required(reply, "reply")?.0.tokens().to_vec().into();
        Ok(())
    })
}

/// Says why the reply ended.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_reply_finish_reason(
    reply: Option<&SslmReply>,
    reason: Option<&mut MaybeUninit<SslmFinish>>,
) -> SslmStatus {
    guard(|| {
        let reason = result(reason, "reason")?;
        *reason = match required(reply, "reply")?.0.finish_reason() {
            FinishReason::TokenLimit => SslmFinish::TokenLimit,
            FinishReason::Full => SslmFinish::Full,
            FinishReason::Stop => SslmFinish::Stop,
            FinishReason::Interrupted => SslmFinish::Interrupted,
            FinishReason::ForcedShut => SslmFinish::ForcedShut,
            FinishReason::ToolCalls => SslmFinish::ToolCalls,
            FinishReason::SentenceLimit => SslmFinish::SentenceLimit,
            FinishReason::MaxLength => SslmFinish::MaxLength,
            _ => SslmFinish::End,
        };
        Ok(())
    })
}

/// Gives the tools that the model called, which are usually none.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_reply_calls(
    reply: Option<&SslmReply>,
    calls: Option<&mut MaybeUninit<Option<Box<SslmCalls>>>>,
) -> SslmStatus {
    guard(|| {
        let calls = result(calls, "calls")?;
        *calls = handle(SslmCalls(required(reply, "reply")?.0.tool_calls().to_vec()));
        Ok(())
    })
}

/// Gives the passages and memories that the character recalled for this reply.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_reply_recalled(
    reply: Option<&SslmReply>,
    hits: Option<&mut MaybeUninit<Option<Box<SslmHits>>>>,
) -> SslmStatus {
    guard(|| {
        let hits = result(hits, "hits")?;
        *hits = handle(SslmHits(required(reply, "reply")?.0.recalled().to_vec()));
        Ok(())
    })
}

/// Says how likely the model was to give this reply, from 0 to 1. It returns SSLM_STATUS_NOTHING_ASKED unless the
/// request had `with_probability`, a ranking, tools or a schema of choices.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_reply_probability(
    reply: Option<&SslmReply>,
    probability: Option<&mut MaybeUninit<f64>>,
) -> SslmStatus {
    guard(|| {
        let probability = result(probability, "probability")?;
        let missing = || Failure::new(SslmStatus::NothingAsked, "the reply has no probability: set `with_probability`");
        *probability = required(reply, "reply")?.0.probability().ok_or_else(missing)?;
        Ok(())
    })
}

/// For a ranking, gives each option's probability, as a share of them all. Any other reply has none.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_reply_probabilities(
    reply: Option<&SslmReply>,
    probabilities: Option<&mut MaybeUninit<SslmNumbers>>,
) -> SslmStatus {
    guard(|| {
        let probabilities = result(probabilities, "probabilities")?;
        *probabilities = required(reply, "reply")?.0.probabilities().into();
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_reply_free(reply: Option<Box<SslmReply>>) {
    free(reply);
}
