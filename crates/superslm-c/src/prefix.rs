//! The starts of a prompt that sequences share.

use std::mem::MaybeUninit;

use superslm::{Preamble, Prefix};

use crate::adapter::SslmAdapter;
use crate::arguments::{SslmByteView, SslmString, SslmStrings, handle, required, result};
use crate::arrays::SslmBytes;
use crate::budget::{SslmBudget, SslmStep, step_with};
use crate::options::{self, With};
use crate::pool::SslmPool;
use crate::status::{Failure, Result, SslmStatus, free, guard};
use crate::tools::SslmTools;

/// Text that many sequences start with, such as a world or a persona. It is prefilled and stored once.
pub struct SslmPrefix(pub Prefix);

/// What a prefix has besides its text.
#[repr(C)]
pub struct SslmPrefixOptions<'a> {
    /// The sizeof this struct.
    size: usize,
    /// Turns for the model to take after: a request, its reply, another request, and so on.
    examples: SslmStrings,
    /// Optional. Every sequence on the prefix can call these.
    tools: Option<&'a SslmTools>,
    /// Optional. The default is that of the prefix beneath.
    adapter: Option<&'a SslmAdapter>,
}

/// # Safety
///
/// `options` is null, or as the header demands.
unsafe fn preamble(text: SslmString, options: *const SslmPrefixOptions<'_>) -> Result<Preamble> {
    // SAFETY: the caller makes the same promise.
    let options = unsafe { options::read(options, "options") }?;
    let examples = options.examples.texts("examples")?;
    let (turns, []) = examples.as_chunks() else {
        return Err(Failure::invalid("the last request of `examples` has no reply"));
    };
    let with_turn = |preamble: Preamble, &[request, reply]: &[&str; 2]| preamble.example(request, reply);
    Ok(turns
        .iter()
        .fold(Preamble::new(text.get("text")?), with_turn)
        .with(options.tools, |preamble, tools| preamble.tools(&tools.0))
        .with(options.adapter, |preamble, adapter| preamble.adapter(&adapter.0)))
}

/// Makes a prefix in a pool, or finds the same one there. It does no model work. `options` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_pool_prefix(
    pool: Option<&SslmPool>,
    text: SslmString,
    options: *const SslmPrefixOptions<'_>,
    prefix: Option<&mut MaybeUninit<Option<Box<SslmPrefix>>>>,
) -> SslmStatus {
    guard(|| {
        let prefix = result(prefix, "prefix")?;
        // SAFETY: the caller keeps the header's rules.
        let preamble = unsafe { preamble(text, options) }?;
        *prefix = handle(SslmPrefix(required(pool, "pool")?.0.prefix(preamble)?));
        Ok(())
    })
}

/// Makes a prefix on top of another. Nothing is put between their texts, so mind the spaces. `options` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_prefix_extend(
    prefix: Option<&SslmPrefix>,
    text: SslmString,
    options: *const SslmPrefixOptions<'_>,
    extended: Option<&mut MaybeUninit<Option<Box<SslmPrefix>>>>,
) -> SslmStatus {
    guard(|| {
        let extended = result(extended, "extended")?;
        // SAFETY: the caller keeps the header's rules.
        let preamble = unsafe { preamble(text, options) }?;
        *extended = handle(SslmPrefix(required(prefix, "prefix")?.0.extend(preamble)?));
        Ok(())
    })
}

/// Prefills the prefix until that is done or the budget is spent, as on a loading screen. `step` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_prefix_step(
    prefix: Option<&SslmPrefix>,
    budget: Option<&SslmBudget>,
    step: Option<&mut MaybeUninit<SslmStep>>,
) -> SslmStatus {
    step_with(budget, step, |budget| Ok(required(prefix, "prefix")?.0.step(budget)?))
}

/// Prefills all of the prefix. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_prefix_flush(prefix: Option<&SslmPrefix>) -> SslmStatus {
    guard(|| Ok(required(prefix, "prefix")?.0.flush()?))
}

/// Saves the prefix already prefilled, for the game to ship. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_prefix_save(
    prefix: Option<&SslmPrefix>,
    save: Option<&mut MaybeUninit<SslmBytes>>,
) -> SslmStatus {
    guard(|| {
        let save = result(save, "save")?;
        *save = required(prefix, "prefix")?.0.save()?.into();
        Ok(())
    })
}

/// Brings back a saved prefix. Restore only what the game itself wrote. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_pool_restore_prefix(
    pool: Option<&SslmPool>,
    save: SslmByteView,
    prefix: Option<&mut MaybeUninit<Option<Box<SslmPrefix>>>>,
) -> SslmStatus {
    guard(|| {
        let prefix = result(prefix, "prefix")?;
        *prefix = handle(SslmPrefix(required(pool, "pool")?.0.restore_prefix(save.get("save")?)?));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_prefix_free(prefix: Option<Box<SslmPrefix>>) {
    free(prefix);
}
