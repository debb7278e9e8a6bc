//! The probabilities of replies that the game has written.

use std::ops::Range;
use std::sync::Arc;

use superslm_core::OutputValues;
use superslm_core::probability::log_sum_exp;

use crate::weights::Weights;

/// Log probabilities, of options that each end their turn.
#[derive(Debug, Clone)]
pub(crate) struct Ranking {
    pub(crate) options: Arc<[Vec<u32>]>,
    /// Those of each option's first token, once the prompt has given them.
    pub(super) firsts: Vec<i64>,
    /// Those of as many whole options as are done.
    pub(crate) scores: Vec<i64>,
}

impl Ranking {
    pub(crate) fn new(options: Vec<Vec<u32>>) -> Self {
        Self { options: options.into(), firsts: Vec::new(), scores: Vec::new() }
    }

    /// For when its prompt has changed.
    pub(crate) fn restart(&mut self) {
        self.firsts.clear();
        self.scores.clear();
    }

    pub(crate) fn is_done(&self) -> bool {
        self.scores.len() >= self.options.len()
    }

    /// Takes the logits that follow the prompt.
    pub(crate) fn receive(&mut self, weights: &Weights, values: OutputValues<'_>) {
        let OutputValues::AllLogits(logits) = values else { return };
        let row = Row::new(weights, logits);
        self.firsts = self.options.iter().map(|option| row.score(option.first().copied())).collect();
    }
}

/// Adds up the log probabilities of what follows each token of one option.
#[derive(Debug)]
pub(super) struct Scorer {
    weights: Arc<Weights>,
    /// The position of the first token.
    pub(super) start: usize,
    pub(super) tokens: Vec<u32>,
    /// The tokens that are going through the model, and how many in all have been scored.
    pub(super) queued: Range<usize>,
    pub(super) scored: usize,
    pub(super) sum: i64,
}

impl Scorer {
    pub(super) fn new(weights: &Arc<Weights>, start: usize, tokens: Vec<u32>) -> Self {
        Self { weights: Arc::clone(weights), start, tokens, queued: 0..0, scored: 0, sum: 0 }
    }

    pub(super) fn is_done(&self) -> bool {
        self.scored == self.tokens.len()
    }

    /// Scores one more of the queued tokens, from the `logits` of them all.
    pub(super) fn score_next(&mut self, logits: &[i32]) {
        let row =
            Row::new(&self.weights, &logits[(self.scored - self.queued.start) * self.weights.config().vocabulary..]);
        self.scored += 1;
        self.sum += row.score(self.tokens.get(self.scored).copied());
    }
}

/// The logits of one position.
struct Row<'a> {
    logits: &'a [i32],
    ends: &'a [u32],
    total: i64,
}

impl<'a> Row<'a> {
    fn new(weights: &'a Weights, logits: &'a [i32]) -> Self {
        let total = log_sum_exp(logits[..weights.file().token_count()].iter().copied());
        Self { logits, ends: weights.vocabulary().ends, total }
    }

    /// The log probability of `token`, or without one, of any token that ends the turn.
    fn score(&self, token: Option<u32>) -> i64 {
        let logit = |token: u32| self.logits[token as usize];
        match token {
            Some(token) => i64::from(logit(token)) - self.total,
            None if self.ends.is_empty() => 0,
            None => (log_sum_exp(self.ends.iter().copied().map(logit)) - self.total).min(0),
        }
    }
}
