//! Tools, and the calls that a character makes of them.

use std::mem::MaybeUninit;

use superslm::{ToolCall, Tools};

use crate::arguments::{SslmString, SslmStrings, handle, item, required, result, unknown};
use crate::arrays::SslmText;
use crate::backend::SslmModel;
use crate::status::{SslmStatus, free, guard};

/// Things that a character can do. Declare them in a preamble, or in a sequence's options.
pub struct SslmTools(pub Tools);

/// A list of tool calls. Each names a tool and has valid arguments, but it may be the wrong call: check it before you act.
pub struct SslmCalls(pub Vec<ToolCall>);

/// One of the SSLM_CALL constants.
pub type SslmCallPart = u32;
/// The tool's name.
pub const SSLM_CALL_NAME: SslmCallPart = 0;
/// The arguments, as a JSON object.
pub const SSLM_CALL_ARGUMENTS: SslmCallPart = 1;
/// In a sequence's history, what the game answered. There is no text if it has not.
pub const SSLM_CALL_RESULT: SslmCallPart = 2;

/// Makes tools of a JSON list, in which each is {"name": ..., "description": ..., "parameters": a JSON Schema}. The form
/// of OpenAI's API works too. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_tools_json(
    model: Option<&SslmModel>,
    source: SslmString,
    tools: Option<&mut MaybeUninit<Option<Box<SslmTools>>>>,
) -> SslmStatus {
    guard(|| {
        let tools = result(tools, "tools")?;
        *tools = handle(SslmTools(Tools::json(&required(model, "model")?.0, source.get("source")?)?));
        Ok(())
    })
}

/// Makes a copy that has only the tools with these names, for a request.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_tools_only(
    tools: Option<&SslmTools>,
    names: SslmStrings,
    narrowed: Option<&mut MaybeUninit<Option<Box<SslmTools>>>>,
) -> SslmStatus {
    guard(|| {
        let narrowed = result(narrowed, "narrowed")?;
        *narrowed = handle(SslmTools(required(tools, "tools")?.0.only(names.texts("names")?)?));
        Ok(())
    })
}

/// Makes a copy in which the string at `field`, such as "buy.item", is one of `choices`.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_tools_with_choices(
    tools: Option<&SslmTools>,
    field: SslmString,
    choices: SslmStrings,
    narrowed: Option<&mut MaybeUninit<Option<Box<SslmTools>>>>,
) -> SslmStatus {
    guard(|| {
        let narrowed = result(narrowed, "narrowed")?;
        let (field, choices) = (field.get("field")?, choices.texts("choices")?);
        *narrowed = handle(SslmTools(required(tools, "tools")?.0.with_choices(field, choices)?));
        Ok(())
    })
}

/// Makes a copy in which the number at `field` is from `least` to `most`.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_tools_with_range(
    tools: Option<&SslmTools>,
    field: SslmString,
    least: i64,
    most: i64,
    narrowed: Option<&mut MaybeUninit<Option<Box<SslmTools>>>>,
) -> SslmStatus {
    guard(|| {
        let narrowed = result(narrowed, "narrowed")?;
        *narrowed = handle(SslmTools(required(tools, "tools")?.0.with_range(field.get("field")?, least..=most)?));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_tools_free(tools: Option<Box<SslmTools>>) {
    free(tools);
}

/// Counts the calls.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_calls_count(calls: Option<&SslmCalls>, count: Option<&mut MaybeUninit<usize>>) -> SslmStatus {
    guard(|| {
        let count = result(count, "count")?;
        *count = required(calls, "calls")?.0.len();
        Ok(())
    })
}

/// Gives a part of one call.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_calls_text(
    calls: Option<&SslmCalls>,
    index: usize,
    part: SslmCallPart,
    text: Option<&mut MaybeUninit<SslmText>>,
) -> SslmStatus {
    guard(|| {
        let text = result(text, "text")?;
        let call = item(&required(calls, "calls")?.0, index)?;
        *text = match part {
            SSLM_CALL_NAME => call.name().into(),
            SSLM_CALL_ARGUMENTS => call.arguments().into(),
            SSLM_CALL_RESULT => call.result().into(),
            _ => return Err(unknown("part", part)),
        };
        Ok(())
    })
}

/// Says how likely the model was to make one call of its own accord, from 0 to 1. Start by acting on 0.5 or more.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_calls_probability(
    calls: Option<&SslmCalls>,
    index: usize,
    probability: Option<&mut MaybeUninit<f64>>,
) -> SslmStatus {
    guard(|| {
        let probability = result(probability, "probability")?;
        *probability = item(&required(calls, "calls")?.0, index)?.probability();
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_calls_free(calls: Option<Box<SslmCalls>>) {
    free(calls);
}
