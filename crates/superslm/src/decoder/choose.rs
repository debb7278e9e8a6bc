use std::cmp::Reverse;

use superslm_schema::Mask;

use super::candidates::{Candidate, Logits, find_best};
use super::{Decoder, Kind, ONE, Sampling, damped, sample};
use crate::Error;
use crate::error::reserve;

/// How many of the last generated tokens the repetition penalty covers.
const RECENT: usize = 64;

/// All that a decoder knows of what came before. It keeps no state of its own, so a save needs none.
#[derive(Clone, Copy)]
pub(crate) struct Past<R> {
    /// Each remembered reply, oldest first. The last is the one under way.
    pub(crate) replies: R,
    /// How many turns came before this one.
    pub(crate) turn: usize,
}

/// Room for a decoder's lists, so that picking a token allocates nothing.
#[derive(Debug, Clone, Default)]
pub(crate) struct Workspace {
    adjusted: Vec<Candidate>,
    best: Vec<Candidate>,
}

impl Workspace {
    pub(crate) fn reserve(&mut self, decoder: &Decoder, vocabulary: usize) -> Result<(), Error> {
        reserve(&mut self.adjusted, decoder.biases.len() + RECENT)?;
        reserve(&mut self.best, vocabulary.min(2 * decoder.top_k_of(vocabulary)))
    }

    /// The allowed token with the largest score.
    pub(crate) fn favourite(&mut self, logits: Logits<'_>, mask: &Mask) -> Option<u32> {
        self.best.clear();
        find_best(logits, Some(mask), &self.adjusted, 1, &mut self.best);
        self.best.first().map(|best| best.token)
    }
}

impl Decoder {
    fn top_k_of(&self, vocabulary: usize) -> usize {
        match self.kind {
            Kind::Greedy | Kind::Sample(Sampling { temperature: 0, .. }) => 1,
            Kind::Damped(damping) => damping.top_k,
            Kind::Sample(Sampling { top_k: 0, .. }) => vocabulary,
            Kind::Sample(sampling) => sampling.top_k.min(vocabulary),
        }
    }

    /// Picks one of the tokens that `mask` allows, of which `logits` must have at least one.
    pub(crate) fn choose<'a>(
        &self,
        logits: Logits<'_>,
        mask: Option<&Mask>,
        past: Past<impl DoubleEndedIterator<Item = &'a [u32]> + Clone>,
        Workspace { adjusted, best }: &mut Workspace,
    ) -> u32 {
        self.adjust(logits, past.replies.clone().flatten().rev().take(RECENT), adjusted);
        let (Logits::All(all) | Logits::Listed(_, all)) = logits;
        best.clear();
        find_best(logits, mask, adjusted, self.top_k_of(all.len()), best);
        match self.kind {
            Kind::Damped(damping) => damped::choose(damping, best, past.replies),
            Kind::Sample(sampling) if sampling.temperature > 0 => {
                let position = past.replies.clone().next_back().map_or(0, <[u32]>::len);
                sample::choose(sampling, best, sample::random(sampling.seed, past.turn, position))
            }
            _ => best[0].token,
        }
    }

    /// Lists the tokens whose score is not their logit, in order.
    fn adjust<'a>(
        &self,
        logits: Logits<'_>,
        recent: impl Iterator<Item = &'a u32> + Clone,
        adjusted: &mut Vec<Candidate>,
    ) {
        let penalised = self.penalty.iter().flat_map(|_| recent.clone().copied());
        let tokens = self.biases.iter().map(|&(token, _)| token).chain(penalised);
        adjusted.clear();
        adjusted.extend(tokens.filter_map(|token| {
            let (logit, bias) =
                (i64::from(logits.get(token)?), self.biases.binary_search_by_key(&token, |bias| bias.0));
            let score = match self.penalty.filter(|_| recent.clone().any(|&other| other == token)) {
                Some(penalty) if logit > 0 => logit * ONE / penalty,
                Some(penalty) => logit * penalty / ONE,
                None => logit,
            };
            Some(Candidate { score: Reverse(score + bias.map_or(0, |index| self.biases[index].1)), token })
        }));
        adjusted.sort_unstable_by_key(|candidate| candidate.token);
        adjusted.dedup();
    }
}
