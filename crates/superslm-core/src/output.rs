//! What the forward pass gives for a token. A backend reduces its logits where they are, so that only what is wanted
//! has to leave the device.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use superslm_format::Config;

/// The largest `k` of [`Output::TopK`].
pub const MAX_TOP_K: usize = 128;

/// What is wanted of a token, beyond its keys and values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// Nothing more.
    None,
    /// Every logit.
    AllLogits,
    /// The logits of the tokens that the [`Segment`](crate::Segment) lists. Only those are computed.
    ListedLogits,
    /// The `k` likeliest of the tokenizer's tokens, with their logits. `k` is from 1 to [`MAX_TOP_K`], and no more than
    /// half of those tokens, so that the result fits where the logits were.
    TopK(usize),
    /// The final hidden state.
    Hidden,
}

/// The values of an [`Output`] of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputValues<'a> {
    /// There are none.
    None,
    /// One for each row of the head.
    AllLogits(&'a [i32]),
    /// The listed tokens, and the logit of each.
    ListedLogits(&'a [u32], &'a [i32]),
    /// The likeliest first. A tie goes to the lower id.
    TopK(&'a [TokenLogit]),
    /// One for each element of the residual stream.
    Hidden(&'a [i32]),
}

/// A token and its logit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct TokenLogit {
    /// The token.
    pub token: u32,
    /// Its logit, with 16 fraction bits.
    pub logit: i32,
}

impl Output {
    /// Whether every logit is computed for it.
    pub fn needs_whole_head(self) -> bool {
        match self {
            Self::AllLogits | Self::TopK(_) => true,
            Self::None | Self::ListedLogits | Self::Hidden => false,
        }
    }

    /// One output for all those that take the same [operations](crate::operations), and so can share a batch.
    pub fn batched(self) -> Self {
        if self.needs_whole_head() { Self::AllLogits } else { self }
    }

    /// The values to [reserve](crate::ComputeBackend::reserve) for each token.
    pub fn room(self, config: &Config) -> usize {
        match self {
            Self::None => 0,
            Self::AllLogits | Self::ListedLogits | Self::TopK(_) => config.vocabulary,
            Self::Hidden => config.hidden,
        }
    }

    /// The outputs of the tokens in `slots`, one after another, from the `values` that a backend delivered.
    pub fn read<'a>(
        self,
        config: &Config,
        listed: &'a [u32],
        values: &'a [i32],
        slots: Range<usize>,
    ) -> OutputValues<'a> {
        let of_width = |width: usize| &values[slots.start * width..slots.end * width];
        match self {
            Self::None => OutputValues::None,
            Self::AllLogits => OutputValues::AllLogits(of_width(config.vocabulary)),
            Self::ListedLogits => OutputValues::ListedLogits(listed, of_width(listed.len())),
            Self::TopK(k) => OutputValues::TopK(bytemuck::cast_slice(of_width(2 * k))),
            Self::Hidden => OutputValues::Hidden(of_width(config.hidden)),
        }
    }
}

/// Whether a backend keeps room for so many `values` once it is [released](crate::ComputeBackend::release): a reply's
/// is wanted again at once, and that of a whole text's logits may never be.
pub fn is_worth_keeping(config: &Config, values: usize) -> bool {
    values <= (8 * config.vocabulary).max(crate::UNIT_BATCH * config.hidden)
}

/// Fills `best` with the likeliest tokens, as [`OutputValues::TopK`] has them. There must be as many logits.
pub fn top_k(logits: &[i32], best: &mut [TokenLogit]) {
    const RUN: usize = 64;

    let (first, rest) = logits.split_at(best.len());
    for (count, &logit) in first.iter().enumerate() {
        insert(&mut best[..=count], TokenLogit { token: count as u32, logit });
    }

    let last = best.len() - 1;
    for (start, run) in (best.len() as u32..).step_by(RUN).zip(rest.chunks(RUN)) {
        // Asking whether a run holds anything good enough vectorises, and it seldom does.
        let floor = best[last].logit;
        if !run.iter().fold(false, |is_any, &logit| is_any | (logit > floor)) {
            continue;
        }
        for (token, &logit) in (start..).zip(run) {
            if logit > best[last].logit {
                insert(best, TokenLogit { token, logit });
            }
        }
    }
}

/// Puts `new` in its place, behind any that are as likely. The last of `best` drops out.
fn insert(best: &mut [TokenLogit], new: TokenLogit) {
    let last = best.len() - 1;
    let place = best[..last].partition_point(|entry| entry.logit >= new.logit);
    best.copy_within(place..last, place + 1);
    best[place] = new;
}

/// The token with the largest logit. A tie goes to the lower id.
pub fn argmax(logits: &[i32]) -> u32 {
    let mut best = [TokenLogit::default()];
    top_k(logits, &mut best);
    best[0].token
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_are_those_that_a_stable_sort_puts_first() {
        let shapes: [fn(i32) -> i32; 4] = [|n| n * n % 37 - 20, |n| n, |n| -n, |_| i32::MIN];
        for shape in shapes {
            let logits: Vec<i32> = (0..1000).map(shape).collect();
            let mut sorted: Vec<_> = (0..).zip(&logits).map(|(token, &logit)| TokenLogit { token, logit }).collect();
            sorted.sort_by_key(|entry| std::cmp::Reverse(entry.logit));
            assert_eq!(argmax(&logits), sorted[0].token);
            for k in [1, 2, 40, MAX_TOP_K] {
                let mut best = vec![TokenLogit::default(); k];
                top_k(&logits, &mut best);
                assert_eq!(best, sorted[..k]);
            }
        }
    }
}
