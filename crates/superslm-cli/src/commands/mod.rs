pub(crate) mod bench;
mod bench_embedder;
pub(crate) mod certify;
pub(crate) mod chat;
pub(crate) mod classify;
pub(crate) mod compare;
pub(crate) mod convert;
pub(crate) mod convert_adapter;
pub(crate) mod devices;
pub(crate) mod embed;
pub(crate) mod index;
pub(crate) mod inspect;
pub(crate) mod logits;
pub(crate) mod rank;
pub(crate) mod run;
pub(crate) mod schema;
pub(crate) mod search;
pub(crate) mod selfcheck;
pub(crate) mod tokenize;
pub(crate) mod try_template;
pub(crate) mod verify;

use superslm::Saturation;
use superslm_core::UNIT_BATCH;

fn warn_of_saturation(saturation: Saturation) {
    if saturation.total() > 0 {
        crate::progress::note(format_args!("warning: values were clamped, which costs accuracy: {saturation:?}"));
    }
}
