//! Budgets, and what a step says of its work.

use std::mem::MaybeUninit;
use std::time::Duration;

use superslm::{Budget, Step};

use crate::arguments::{handle, optional_result, required, result};
use crate::exclusive::Exclusive;
use crate::status::{Result, SslmStatus, free, guard};

/// For either limit of a budget.
pub const SSLM_UNLIMITED: u32 = 0xFFFF_FFFF;

/// How much work the steps that it is passed to may do between them. It never changes what a model says.
pub struct SslmBudget(Exclusive<Budget>);

/// Why a step returned.
#[repr(u32)]
#[derive(Default)]
pub enum SslmStep {
    /// No work is left.
    #[default]
    Done = 0,
    /// The budget is spent.
    OutOfBudget = 1,
    /// A GPU or the background threads are working. Step again in the next frame.
    InFlight = 2,
}

fn limited(microseconds: u32, layers: u32) -> Budget {
    let budget = match microseconds {
        SSLM_UNLIMITED => Budget::unlimited(),
        _ => Budget::time(Duration::from_micros(microseconds.into())),
    };
    if layers == SSLM_UNLIMITED { budget } else { budget.and_layers(layers as usize) }
}

/// The body of each function that steps.
pub fn step_with(
    budget: Option<&SslmBudget>,
    step: Option<&mut MaybeUninit<SslmStep>>,
    work: impl FnOnce(&mut Budget) -> Result<Step>,
) -> SslmStatus {
    guard(|| {
        let report = optional_result(step);
        report(match work(&mut *required(budget, "budget")?.0.borrow("budget")?)? {
            Step::Done => SslmStep::Done,
            Step::OutOfBudget => SslmStep::OutOfBudget,
            _ => SslmStep::InFlight,
        });
        Ok(())
    })
}

/// Makes a budget of so much time and so many layer units. Either may be SSLM_UNLIMITED.
///
/// A lockstep game limits only the layer units, which buy the same work on every CPU. However small a budget is, the
/// first step on it makes some progress.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_budget_new(
    microseconds: u32,
    layers: u32,
    budget: Option<&mut MaybeUninit<Option<Box<SslmBudget>>>>,
) -> SslmStatus {
    let new = || handle(SslmBudget(Exclusive::new(limited(microseconds, layers))));
    guard(|| result(budget, "budget").map(|budget| *budget = new()))
}

/// Makes the budget as good as new, with these limits. Call it once in each frame: a spent budget buys nothing.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_budget_renew(budget: Option<&SslmBudget>, microseconds: u32, layers: u32) -> SslmStatus {
    guard(|| required(budget, "budget")?.0.borrow("budget").map(|mut budget| *budget = limited(microseconds, layers)))
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_budget_free(budget: Option<Box<SslmBudget>>) {
    free(budget);
}
