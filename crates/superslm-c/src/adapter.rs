//! LoRA adapters.

use std::mem::MaybeUninit;

use superslm::Adapter;

use crate::arguments::{SslmByteView, SslmString, handle, required, result};
use crate::arrays::copy;
use crate::backend::SslmModel;
use crate::status::{SslmStatus, free, guard};

/// A small file of extra weights, which gives a character a voice. Keep it while you may load a save that uses it.
pub struct SslmAdapter(pub Adapter);

/// Reads an adapter that was converted for this model's file. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_adapter_open(
    model: Option<&SslmModel>,
    path: SslmString,
    adapter: Option<&mut MaybeUninit<Option<Box<SslmAdapter>>>>,
) -> SslmStatus {
    guard(|| {
        let adapter = result(adapter, "adapter")?;
        *adapter = handle(SslmAdapter(Adapter::open(&required(model, "model")?.0, path.get("path")?)?));
        Ok(())
    })
}

/// As sslm_adapter_open, from a copy of a file's bytes.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_adapter_load(
    model: Option<&SslmModel>,
    bytes: SslmByteView,
    adapter: Option<&mut MaybeUninit<Option<Box<SslmAdapter>>>>,
) -> SslmStatus {
    guard(|| {
        let adapter = result(adapter, "adapter")?;
        *adapter = handle(SslmAdapter(Adapter::load(&required(model, "model")?.0, copy(bytes.get("bytes")?)?)?));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_adapter_free(adapter: Option<Box<SslmAdapter>>) {
    free(adapter);
}
