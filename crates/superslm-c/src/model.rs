//! Opening a model, and asking about it.

use std::mem::MaybeUninit;

use superslm::ModelBuilder;

use crate::arguments::{SslmByteView, SslmString, SslmTokenView, handle, required, result, unknown};
use crate::arrays::{SslmBytes, SslmText, SslmTokens, copy};
use crate::backend::{SslmModel, SslmModelOptions, builder};
use crate::gpu::{fallback_reason, gpu_name};
use crate::status::{Result, SslmStatus, free, guard};

/// One of the SSLM_MODEL constants.
pub type SslmModelProperty = u32;
/// The most tokens that a sequence can have, with its prefix.
pub const SSLM_MODEL_CONTEXT: SslmModelProperty = 0;
/// The number of different tokens.
pub const SSLM_MODEL_VOCABULARY_SIZE: SslmModelProperty = 1;
/// The memory that each token of a conversation takes.
pub const SSLM_MODEL_KV_BYTES_PER_TOKEN: SslmModelProperty = 2;
/// The layer units of a budget that one token of a reply costs.
pub const SSLM_MODEL_UNITS_PER_TOKEN: SslmModelProperty = 3;
/// 1 if it can think before it replies, and otherwise 0.
pub const SSLM_MODEL_CAN_THINK: SslmModelProperty = 4;
/// 1 if it runs on a GPU, and otherwise 0.
pub const SSLM_MODEL_IS_ON_GPU: SslmModelProperty = 5;

/// The body of each function that opens a model or an embedder.
///
/// # Safety
///
/// As [`builder`].
pub unsafe fn open<T>(
    options: *const SslmModelOptions<'_>,
    (place, name): (Option<&mut MaybeUninit<Option<Box<T>>>>, &str),
    open: impl FnOnce(ModelBuilder) -> Result<T>,
) -> SslmStatus {
    guard(|| {
        // SAFETY: the caller makes the same promise. Whatever else is wrong, a job system is owed its `release`.
        let (place, builder) = (result(place, name), unsafe { builder(options) }?);
        let place = place?;
        *place = handle(open(builder)?);
        Ok(())
    })
}

/// Reads a .sslm file into memory, and checks all of it. `options` is optional. Blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_model_open(
    path: SslmString,
    options: *const SslmModelOptions<'_>,
    model: Option<&mut MaybeUninit<Option<Box<SslmModel>>>>,
) -> SslmStatus {
    // SAFETY: the caller keeps the header's rules.
    unsafe { open(options, (model, "model"), |builder| Ok(SslmModel(builder.open(path.get("path")?)?))) }
}

/// As sslm_model_open, from a copy of a file's bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_model_load(
    bytes: SslmByteView,
    options: *const SslmModelOptions<'_>,
    model: Option<&mut MaybeUninit<Option<Box<SslmModel>>>>,
) -> SslmStatus {
    // SAFETY: the caller keeps the header's rules.
    unsafe { open(options, (model, "model"), |builder| Ok(SslmModel(builder.load(copy(bytes.get("bytes")?)?)?))) }
}

/// As sslm_model_load, but it takes the bytes instead of copying them. They are gone even if it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_model_load_owned(
    bytes: Option<&mut SslmBytes>,
    options: *const SslmModelOptions<'_>,
    model: Option<&mut MaybeUninit<Option<Box<SslmModel>>>>,
) -> SslmStatus {
    let bytes = bytes.map(SslmBytes::take);
    // SAFETY: the caller keeps the header's rules.
    unsafe { open(options, (model, "model"), |builder| Ok(SslmModel(builder.load(required(bytes, "bytes")?)?))) }
}

/// Frees the handle. The model itself goes with the last thing that was made from it, and that call blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_model_free(model: Option<Box<SslmModel>>) {
    free(model);
}

/// Gives one of the model's properties.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_model_get(
    model: Option<&SslmModel>,
    property: SslmModelProperty,
    value: Option<&mut MaybeUninit<usize>>,
) -> SslmStatus {
    guard(|| {
        let (value, SslmModel(model)) = (result(value, "value")?, required(model, "model")?);
        *value = match property {
            SSLM_MODEL_CONTEXT => model.context(),
            SSLM_MODEL_VOCABULARY_SIZE => model.vocabulary_size(),
            SSLM_MODEL_KV_BYTES_PER_TOKEN => model.kv_bytes_per_token(),
            SSLM_MODEL_UNITS_PER_TOKEN => model.units_per_token(),
            SSLM_MODEL_CAN_THINK => model.can_think().into(),
            SSLM_MODEL_IS_ON_GPU => gpu_name(model).is_some().into(),
            _ => return Err(unknown("property", property)),
        };
        Ok(())
    })
}

/// Names the GPU that the model runs on, or else its tier of CPU kernels, such as "avx2".
#[unsafe(no_mangle)]
pub extern "C" fn sslm_model_backend_name(
    model: Option<&SslmModel>,
    name: Option<&mut MaybeUninit<SslmText>>,
) -> SslmStatus {
    guard(|| {
        let (name, SslmModel(model)) = (result(name, "name")?, required(model, "model")?);
        *name = gpu_name(model).as_deref().unwrap_or(model.kernel().name()).into();
        Ok(())
    })
}

/// Says why SSLM_BACKEND_GPU_OR_CPU fell back to the CPU. There is no text unless it tried a GPU and did.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_model_fallback_reason(
    model: Option<&SslmModel>,
    reason: Option<&mut MaybeUninit<SslmText>>,
) -> SslmStatus {
    guard(|| {
        let (reason, SslmModel(model)) = (result(reason, "reason")?, required(model, "model")?);
        *reason = fallback_reason(model).as_deref().into();
        Ok(())
    })
}

/// Lets the model's background threads work for only this percentage of the time. Zero pauses them.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_model_set_background_share(model: Option<&SslmModel>, percent: u32) -> SslmStatus {
    guard(|| required(model, "model").map(|model| model.0.set_background_share(percent)))
}

/// Turns text into tokens. It never gives a control token.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_model_tokenize(
    model: Option<&SslmModel>,
    text: SslmString,
    tokens: Option<&mut MaybeUninit<SslmTokens>>,
) -> SslmStatus {
    guard(|| {
        let tokens = result(tokens, "tokens")?;
        *tokens = required(model, "model")?.0.tokenize(text.get("text")?)?.into();
        Ok(())
    })
}

/// Turns tokens into text.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_model_detokenize(
    model: Option<&SslmModel>,
    tokens: SslmTokenView,
    text: Option<&mut MaybeUninit<SslmText>>,
) -> SslmStatus {
    guard(|| {
        let text = result(text, "text")?;
        *text = required(model, "model")?.0.detokenize(tokens.get("tokens")?)?.as_str().into();
        Ok(())
    })
}
