//! How the next token is picked.

use std::mem::{self, MaybeUninit};
use std::sync::{Mutex, MutexGuard, PoisonError};

use superslm::Decoder;

use crate::arguments::{handle, required, result, unknown};
use crate::status::{Failure, Result, SslmStatus, free, guard};

/// How the next token is picked. A sequence or a request keeps a copy, which later changes do not reach.
pub struct SslmDecoder(Mutex<Decoder>);

/// One of the SSLM_DECODER constants.
pub type SslmDecoderKind = u32;
/// Always the likeliest token.
pub const SSLM_DECODER_GREEDY: SslmDecoderKind = 0;
/// A likely token, without the loops that small models fall into.
pub const SSLM_DECODER_DAMPED: SslmDecoderKind = 1;
/// A random token, which the seed decides. Give each character its own seed.
pub const SSLM_DECODER_SAMPLE: SslmDecoderKind = 2;

/// One of the SSLM_SETTING constants.
pub type SslmSetting = u32;
/// For sampling: from 0 to 100. The default is 0.8.
pub const SSLM_SETTING_TEMPERATURE: SslmSetting = 0;
/// For sampling and damping: how many of the likeliest tokens are considered. The defaults are 40 and 6.
pub const SSLM_SETTING_TOP_K: SslmSetting = 1;
/// For sampling: keeps the likeliest tokens that have this much probability. The default is 0.95.
pub const SSLM_SETTING_TOP_P: SslmSetting = 2;
/// For sampling: drops tokens that are less likely than this share of the likeliest. The default is 0.05.
pub const SSLM_SETTING_MIN_P: SslmSetting = 3;
/// For damping: how much repetition costs. The default is 2.
pub const SSLM_SETTING_ALPHA: SslmSetting = 4;
/// For damping: the longest run of tokens that is counted. The default is 2.
pub const SSLM_SETTING_ORDER: SslmSetting = 5;
/// From 0.25 to 4. The default is 1, which does nothing.
pub const SSLM_SETTING_REPETITION_PENALTY: SslmSetting = 6;
/// Keeps a character from saying one sentence again and again. The default is 1 for sampling, and otherwise 0.
pub const SSLM_SETTING_LOOP_PENALTY: SslmSetting = 7;

impl SslmDecoder {
    fn lock(&self) -> MutexGuard<'_, Decoder> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self) -> Decoder {
        self.lock().clone()
    }

    fn change(&self, change: impl FnOnce(Decoder) -> Decoder) {
        let decoder = &mut *self.lock();
        *decoder = change(mem::take(decoder));
    }
}

fn whole(value: f32) -> Result<usize> {
    match value >= 0.0 && value.fract() == 0.0 {
        true => Ok(value as usize),
        false => Err(Failure::invalid(format!("`value` is {value}, but this setting is a count"))),
    }
}

/// Makes a decoder. Only SSLM_DECODER_SAMPLE uses `seed`.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_decoder_new(
    kind: SslmDecoderKind,
    seed: u64,
    decoder: Option<&mut MaybeUninit<Option<Box<SslmDecoder>>>>,
) -> SslmStatus {
    guard(|| {
        let decoder = result(decoder, "decoder")?;
        *decoder = handle(SslmDecoder(Mutex::new(match kind {
            SSLM_DECODER_GREEDY => Decoder::greedy(),
            SSLM_DECODER_DAMPED => Decoder::damped(),
            SSLM_DECODER_SAMPLE => Decoder::sample(seed),
            _ => return Err(unknown("kind", kind)),
        })));
        Ok(())
    })
}

/// Changes a setting. One that is out of range, or is for another kind, is refused where the decoder is used.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_decoder_set(decoder: Option<&SslmDecoder>, setting: SslmSetting, value: f32) -> SslmStatus {
    guard(|| {
        let decoder = required(decoder, "decoder")?;
        let set = |set: fn(Decoder, f32) -> Decoder| decoder.change(|decoder| set(decoder, value));
        match setting {
            SSLM_SETTING_TEMPERATURE => set(Decoder::temperature),
            SSLM_SETTING_TOP_K => whole(value).map(|count| decoder.change(|decoder| decoder.top_k(count)))?,
            SSLM_SETTING_TOP_P => set(Decoder::top_p),
            SSLM_SETTING_MIN_P => set(Decoder::min_p),
            SSLM_SETTING_ALPHA => set(Decoder::alpha),
            SSLM_SETTING_ORDER => whole(value).map(|tokens| decoder.change(|decoder| decoder.order(tokens)))?,
            SSLM_SETTING_REPETITION_PENALTY => set(Decoder::repetition_penalty),
            SSLM_SETTING_LOOP_PENALTY => set(Decoder::loop_penalty),
            _ => return Err(unknown("setting", setting)),
        }
        Ok(())
    })
}

/// Adds `amount` to one token's score. To rule out a word, use sslm_bans_new instead.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_decoder_bias(decoder: Option<&SslmDecoder>, token: u32, amount: f32) -> SslmStatus {
    guard(|| required(decoder, "decoder").map(|decoder| decoder.change(|decoder| decoder.bias(token, amount))))
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_decoder_free(decoder: Option<Box<SslmDecoder>>) {
    free(decoder);
}
