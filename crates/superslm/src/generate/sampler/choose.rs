use std::cmp::Reverse;

use superslm_core::{MAX_TOP_K, Output, OutputValues};
use superslm_format::Vocabulary;
use superslm_schema::Mask;

use super::candidates::{Candidate, find_best, logit_of};
use super::decoder::{Decoder, MAX_BIAS, ONE, Sampling, Strategy};
use super::loops::MOST_LOOPS;
use super::{damped, loops, sample};
use crate::error::{Error, reserve};

/// How many of the last generated tokens the repetition penalty covers.
const RECENT: usize = 64;

/// Says whether a token may be picked.
type Test<'a> = dyn FnMut(u32, &Decoder) -> bool + 'a;

/// All that a sampler knows of what came before. It keeps no state of its own, so a save needs none.
#[derive(Clone, Copy)]
pub(crate) struct Past<'a, R> {
    /// Each remembered reply, oldest first. The last is the one under way.
    pub(crate) replies: R,
    /// How many turns came before this one.
    pub(crate) turn: usize,
    /// The vocabulary, if the token is for prose. A document or a call may repeat what it has to.
    pub(crate) prose: Option<Vocabulary<'a>>,
}

/// A decoder's settings, and room for its lists, so that picking a token allocates nothing.
#[derive(Debug)]
pub(crate) struct Sampler {
    pub(crate) decoder: Decoder,
    /// The tokens whose score is not their logit, in order.
    adjusted: Vec<Candidate>,
    best: Vec<Candidate>,
}

/// The lists say nothing from one token to the next, and may be as long as the vocabulary.
impl Clone for Sampler {
    fn clone(&self) -> Self {
        Self::new(self.decoder.clone())
    }
}

impl Sampler {
    pub(crate) fn new(decoder: Decoder) -> Self {
        Self { decoder, adjusted: Vec::new(), best: Vec::new() }
    }

    pub(crate) fn reserve(&mut self, vocabulary: usize) -> Result<(), Error> {
        let candidates = self.candidates().saturating_mul(2).min(vocabulary);
        reserve(&mut self.adjusted, self.decoder.biases.len() + RECENT + MOST_LOOPS)?;
        reserve(&mut self.best, candidates)
    }

    /// How many of the best tokens it picks among.
    fn candidates(&self) -> usize {
        match self.decoder.strategy {
            Strategy::Greedy | Strategy::Sample(Sampling { temperature: 0, .. }) => 1,
            Strategy::Damped(damping) => damping.top_k,
            Strategy::Sample(Sampling { top_k: 0, .. }) => usize::MAX,
            Strategy::Sample(sampling) => sampling.top_k,
        }
    }

    /// The least that it needs of the backend to pick among all of `token_count` tokens.
    ///
    /// If biases and penalties only lower scores, no token can rise into the candidates from further down than there
    /// are such tokens.
    pub(crate) fn output(&self, token_count: usize) -> Output {
        let Decoder { penalty, loop_penalty, biases, .. } = &self.decoder;
        let lowered = biases.len() + penalty.map_or(0, |_| RECENT) + loop_penalty.map_or(0, |_| MOST_LOOPS);
        let k = self.candidates().saturating_add(lowered);
        let raises = || penalty.is_some_and(|penalty| penalty < ONE) || biases.iter().any(|&(_, bias)| bias > 0);
        if k > MAX_TOP_K.min(token_count / 2) || raises() { Output::AllLogits } else { Output::TopK(k) }
    }

    /// Picks one of the tokens that `mask` has and that pass `test`, if `logits` has any.
    pub(crate) fn choose<'a>(
        &mut self,
        logits: OutputValues<'_>,
        (mask, test): (Option<&Mask>, &mut Test<'_>),
        past: Past<'_, impl DoubleEndedIterator<Item = &'a [u32]> + Clone>,
    ) -> Option<u32> {
        let prose = past.prose.filter(|_| self.decoder.loop_penalty.is_some());
        let loops = prose.map(|vocabulary| loops::find(&vocabulary, past.replies.clone())).unwrap_or_default();
        self.adjust(logits, past.replies.clone().flatten().rev().take(RECENT), &loops);
        self.best.clear();
        find_best(
            logits,
            (mask, &mut |token| test(token, &self.decoder)),
            &self.adjusted,
            self.candidates(),
            &mut self.best,
        );
        let first = self.best.first()?.token;
        Some(match self.decoder.strategy {
            Strategy::Damped(damping) => damped::choose(damping, &self.best, past.replies),
            Strategy::Sample(sampling) if sampling.temperature > 0 => {
                let position = past.replies.clone().next_back().map_or(0, <[u32]>::len);
                sample::choose(sampling, &mut self.best, sample::random(sampling.seed, past.turn, position))
            }
            _ => first,
        })
    }

    /// After a choice from the same `logits`: the token of `mask` with the largest score.
    pub(crate) fn favourite(&mut self, logits: OutputValues<'_>, mask: &Mask) -> Option<u32> {
        self.best.clear();
        find_best(logits, (Some(mask), &mut |_| true), &self.adjusted, 1, &mut self.best);
        self.best.first().map(|best| best.token)
    }

    fn adjust<'a>(
        &mut self,
        logits: OutputValues<'_>,
        recent: impl Iterator<Item = &'a u32> + Clone,
        loops: &[(u32, i64)],
    ) {
        let Decoder { penalty, loop_penalty, biases, .. } = &self.decoder;
        let penalised = recent.take(if penalty.is_some() { RECENT } else { 0 }).copied();
        self.adjusted.clear();
        for token in biases.iter().chain(loops).map(|&(token, _)| token).chain(penalised.clone()) {
            let Some(logit) = logit_of(logits, token).map(i64::from) else { continue };
            let score = match penalty.filter(|_| penalised.clone().any(|other| other == token)) {
                Some(penalty) if logit > 0 => logit * ONE / penalty,
                Some(penalty) => logit * penalty / ONE,
                None => logit,
            };
            let excess = loops.iter().find(|&&(other, _)| other == token).map_or(0, |&(_, excess)| excess);
            let score = score + self.decoder.bias_of(token) - (excess * loop_penalty.unwrap_or(0)).min(MAX_BIAS);
            // The biases come in order, and the others are few.
            if let Err(place) = self.adjusted.binary_search_by_key(&token, |candidate| candidate.token) {
                self.adjusted.insert(place, Candidate { score: Reverse(score), token });
            }
        }
    }
}
