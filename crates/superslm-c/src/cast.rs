//! Steps many sequences together.

use std::mem::MaybeUninit;

use superslm::Cast;

use crate::arguments::{MOST_ITEMS, SslmView, handle, required, result};
use crate::budget::{SslmBudget, SslmStep, step_with};
use crate::exclusive::Exclusive;
use crate::sequence::{SslmSequence, borrow};
use crate::status::{Result, SslmStatus, free, guard};

/// Steps many sequences in batches, so that the weights are read once for all of them. It owns no sequence. Keep one
/// from frame to frame, because it remembers how long each sequence has waited.
pub struct SslmCast(Exclusive<Cast>);

/// A sequence in a list. Give the array this type, as in `SslmMember guards[] = {ada, bram};`.
#[repr(transparent)]
pub struct SslmMember<'a>(Option<&'a SslmSequence>);

/// A list of sequences of yours, each of which it has once.
pub type SslmMembers<'a> = SslmView<SslmMember<'a>>;

/// Makes a cast.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_cast_new(cast: Option<&mut MaybeUninit<Option<Box<SslmCast>>>>) -> SslmStatus {
    guard(|| result(cast, "cast").map(|cast| *cast = handle(SslmCast(Exclusive::new(Cast::new())))))
}

/// Does the members' work until that is done or the budget is spent. Call it in every frame. `step` is optional.
///
/// Members may come and go between calls. One whose work fails is left out, in the state SSLM_STATE_FAILED, until you
/// call sslm_sequence_take_error.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_cast_step(
    cast: Option<&SslmCast>,
    members: SslmMembers<'_>,
    budget: Option<&SslmBudget>,
    step: Option<&mut MaybeUninit<SslmStep>>,
) -> SslmStatus {
    step_with(budget, step, |budget| {
        let members = members.at_most(MOST_ITEMS, "members")?.iter().map(|member| borrow(member.0));
        Ok(required(cast, "cast")?.0.borrow("cast")?.step(members.collect::<Result<Vec<_>>>()?, budget))
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_cast_free(cast: Option<Box<SslmCast>>) {
    free(cast);
}
