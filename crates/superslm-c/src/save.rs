//! Saving and loading a sequence.

use std::mem::MaybeUninit;

use crate::arguments::{SslmByteView, required, result};
use crate::arrays::SslmBytes;
use crate::prefix::SslmPrefix;
use crate::sequence::{SslmSequence, borrow};
use crate::status::{SslmStatus, guard};

/// Makes a small save, of some kilobytes, at any moment. After it is loaded, steps prefill the conversation again.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_save(
    sequence: Option<&SslmSequence>,
    save: Option<&mut MaybeUninit<SslmBytes>>,
) -> SslmStatus {
    guard(|| {
        let save = result(save, "save")?;
        *save = borrow(sequence)?.save().into();
        Ok(())
    })
}

/// Starts a full save, which has megabytes but needs no prefill. Steps gather it for sslm_sequence_take_full_save.
///
/// `without` is optional: a prefix that the game saves once or ships, and that this save need not hold prefilled.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_request_full_save(
    sequence: Option<&SslmSequence>,
    without: Option<&SslmPrefix>,
) -> SslmStatus {
    guard(|| match without {
        Some(prefix) => Ok(borrow(sequence)?.request_full_save_without(&prefix.0)?),
        None => Ok(borrow(sequence)?.request_full_save()?),
    })
}

/// Takes the full save. Its `data` is null until steps have gathered it.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_take_full_save(
    sequence: Option<&SslmSequence>,
    save: Option<&mut MaybeUninit<SslmBytes>>,
) -> SslmStatus {
    guard(|| {
        let save = result(save, "save")?;
        *save = borrow(sequence)?.take_full_save().map(SslmBytes::from).unwrap_or_default();
        Ok(())
    })
}

/// Replaces the conversation with a saved one. Make the character as for a new game first: it keeps its prefix, its
/// system prompt, its size, its lore and its embedder. If this fails, the sequence is unchanged.
///
/// It blocks for a full save. Accept only small saves from other players.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_load(sequence: Option<&SslmSequence>, save: SslmByteView) -> SslmStatus {
    guard(|| Ok(borrow(sequence)?.load(save.get("save")?)?))
}

/// As sslm_sequence_load, but it takes the bytes, and leaves a full save's megabytes to the next steps. Use it in a
/// frame. The bytes are gone even if it fails.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_load_owned(
    sequence: Option<&SslmSequence>,
    save: Option<&mut SslmBytes>,
) -> SslmStatus {
    guard(|| {
        let save = required(save, "save")?.take();
        Ok(borrow(sequence)?.load(save)?)
    })
}

/// Says whether the save that it loaded came from another model file. It then has the same words, but goes on otherwise.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_sequence_is_restored_from_text(
    sequence: Option<&SslmSequence>,
    is_from_text: Option<&mut MaybeUninit<bool>>,
) -> SslmStatus {
    guard(|| {
        let is_from_text = result(is_from_text, "is_from_text")?;
        *is_from_text = borrow(sequence)?.is_restored_from_text();
        Ok(())
    })
}
