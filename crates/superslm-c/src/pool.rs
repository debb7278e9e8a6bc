//! The memory that prefixes and sequences share.

use std::mem::MaybeUninit;

use superslm::{PoolBuilder, PrefixPool};

use crate::arguments::{handle, required, result, unknown};
use crate::backend::SslmModel;
use crate::options;
use crate::status::{Result, SslmStatus, free, guard};

/// Memory for prefixes and sequences, all of which is allocated when it is made.
pub struct SslmPool(pub PrefixPool);

/// What a pool has room for. The three kinds of room add up.
#[repr(C)]
pub struct SslmPoolOptions {
    /// The sizeof this struct.
    size: usize,
    /// So many prefixes...
    prefixes: usize,
    /// ...each of which adds so many tokens to the one beneath it.
    prefix_tokens: usize,
    /// So many sequences...
    sequences: usize,
    /// ...of so many tokens each, which becomes the default size of the pool's sequences.
    sequence_tokens: usize,
    /// Tokens for any use.
    tokens: usize,
}

/// One of the SSLM_POOL constants.
pub type SslmPoolProperty = u32;
/// The pool's size in tokens.
pub const SSLM_POOL_TOKENS: SslmPoolProperty = 0;
/// The tokens that its prefixes and sequences have reserved. The rest are free for new ones.
pub const SSLM_POOL_RESERVED_TOKENS: SslmPoolProperty = 1;
/// The tokens that it holds now.
pub const SSLM_POOL_USED_TOKENS: SslmPoolProperty = 2;

/// # Safety
///
/// `options` is null, or as the header demands.
unsafe fn plan(model: Option<&SslmModel>, options: *const SslmPoolOptions) -> Result<PoolBuilder> {
    required((!options.is_null()).then_some(()), "options")?;
    // SAFETY: the caller makes the same promise.
    let options = unsafe { options::read(options, "options") }?;
    let plan = PrefixPool::builder(&required(model, "model")?.0).tokens(options.tokens);
    Ok(plan.prefixes(options.prefixes, options.prefix_tokens).sequences(options.sequences, options.sequence_tokens))
}

/// Says how much memory sslm_pool_new would ask for, even if that is more than it could have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_pool_bytes(
    model: Option<&SslmModel>,
    options: *const SslmPoolOptions,
    bytes: Option<&mut MaybeUninit<u64>>,
) -> SslmStatus {
    guard(|| {
        let bytes = result(bytes, "bytes")?;
        // SAFETY: the caller keeps the header's rules.
        *bytes = unsafe { plan(model, options) }?.bytes();
        Ok(())
    })
}

/// Allocates a pool. Blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_pool_new(
    model: Option<&SslmModel>,
    options: *const SslmPoolOptions,
    pool: Option<&mut MaybeUninit<Option<Box<SslmPool>>>>,
) -> SslmStatus {
    guard(|| {
        let pool = result(pool, "pool")?;
        // SAFETY: the caller keeps the header's rules.
        *pool = handle(SslmPool(unsafe { plan(model, options) }?.build()?));
        Ok(())
    })
}

/// Gives one of the pool's properties.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_pool_get(
    pool: Option<&SslmPool>,
    property: SslmPoolProperty,
    value: Option<&mut MaybeUninit<usize>>,
) -> SslmStatus {
    guard(|| {
        let value = result(value, "value")?;
        let stats = required(pool, "pool")?.0.stats();
        *value = match property {
            SSLM_POOL_TOKENS => stats.tokens(),
            SSLM_POOL_RESERVED_TOKENS => stats.reserved_tokens(),
            SSLM_POOL_USED_TOKENS => stats.used_tokens(),
            _ => return Err(unknown("property", property)),
        };
        Ok(())
    })
}

/// Frees the handle. The pool itself goes with the last of its prefixes and sequences, and that call blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_pool_free(pool: Option<Box<SslmPool>>) {
    free(pool);
}
