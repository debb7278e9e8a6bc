//! Greedy, damped and sampled decoding, against the same in floats.
#![expect(clippy::float_arithmetic, reason = "floats are the reference")]

use proptest::prelude::*;
use superslm_core::{Output, OutputValues, TokenLogit, top_k};

use super::choose::{Past, Sampler};
use super::decoder::Decoder;

/// What `decoder` picks in turn number `turn`, after these replies, of which the last is under way.
fn choose(decoder: &Decoder, logits: &[i32], replies: &[&[u32]], turn: usize) -> u32 {
    let past = Past { replies: replies.iter().copied(), turn, prose: None };
    Sampler::new(decoder.clone()).choose(OutputValues::AllLogits(logits), (None, &mut |_, _| true), past).unwrap()
}

fn real(logit: i32) -> f64 {
    f64::from(logit) / 65536.0
}

/// The best `top_k` tokens, best first, each with its probability among those.
fn softmax(scores: &[f64], top_k: usize, temperature: f64) -> Vec<(usize, f64)> {
    let mut tokens: Vec<_> = (0..scores.len()).collect();
    tokens.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    tokens.truncate(top_k);
    let weight = |token: usize| ((scores[token] - scores[tokens[0]]) / temperature).exp();
    let total: f64 = tokens.iter().map(|&token| weight(token)).sum();
    tokens.iter().map(|&token| (token, weight(token) / total)).collect()
}

#[test]
fn the_sampler_draws_from_the_exact_distribution() {
    const DRAWS: usize = 30_000;
    let logits: Vec<i32> = (0..60).map(|token| token * token % 23 * 15_000 - 200_000).collect();
    let earlier = [4, 9, 2];
    for (case, (temperature, top_k, top_p, min_p, penalty, bias)) in [
        (1.0, 60, 1.0, 0.0, 1.0, 0.0),
        (0.5, 7, 1.0, 0.0, 1.0, 0.0),
        (2.0, 60, 0.7, 0.0, 1.0, 3.0),
        (1.0, 60, 1.0, 0.2, 1.5, 0.0),
        (0.8, 40, 0.95, 0.05, 1.0, f32::NEG_INFINITY),
    ]
    .into_iter()
    .enumerate()
    {
        let mut scores: Vec<_> = logits.iter().copied().map(real).collect();
        for token in earlier.map(|token| token as usize) {
            scores[token] *= f64::from(penalty).powi(if scores[token] > 0.0 { -1 } else { 1 });
        }
        scores[8] += f64::from(bias);
        let (mut exact, mut sum) = (softmax(&scores, top_k, temperature.into()), 0.0);
        let least = exact[0].1 * f64::from(min_p);
        exact.retain(|&(_, p)| {
            sum += p;
            sum - p < f64::from(top_p) && p >= least
        });
        let kept: f64 = exact.iter().map(|&(_, p)| p).sum();

        // Seeds, turns and positions must each give fresh numbers.
        let (mut counts, padding) = ([0.0; 60], vec![99; DRAWS]);
        for draw in 0..DRAWS {
            let [seed, turn, position] = std::array::from_fn(|key| if key == case % 3 { draw } else { 5 });
            let decoder =
                Decoder::sample(seed as u64).temperature(temperature).top_k(top_k % 60).top_p(top_p).min_p(min_p);
            let decoder = decoder.repetition_penalty(penalty).bias(8, bias);
            counts[choose(&decoder, &logits, &[&earlier, &padding[..position]], turn) as usize] += 1.0;
        }
        assert_eq!(exact.iter().map(|&(token, _)| counts[token]).sum::<f64>(), DRAWS as f64, "case {case}");
        let expected = exact.iter().map(|&(token, p)| (counts[token], p / kept * DRAWS as f64));
        let chi_squared: f64 = expected.map(|(found, expected)| (found - expected).powi(2) / expected).sum();
        // Wilson and Hilferty's approximation to the level that chance passes once in a thousand.
        let freedom = exact.len() as f64 - 1.0;
        let limit = freedom * (1.0 - 2.0 / (9.0 * freedom) + 3.09 * (2.0 / (9.0 * freedom)).sqrt()).powi(3);
        assert!(exact.len() > 5 && chi_squared < limit, "case {case}: {chi_squared} against {limit}");
    }
}

#[test]
fn damped_decoding_is_its_formula() {
    let replies = proptest::collection::vec(proptest::collection::vec(0..5u32, 0..20), 1..4);
    let logits = proptest::collection::vec(-90_000..90_000i32, 8);
    proptest!(ProptestConfig::with_cases(2000), |(replies in replies, logits in logits, order in 1..5usize, top_k in 1..9usize, alpha in 0.0..4.0f32)| {
        let earlier = replies.last().unwrap();
        let q = |token: usize| {
            let (mut sum, mut weights) = (0.0, 0.0);
            for length in (1..=order).filter(|length| length - 1 <= earlier.len()) {
                let runs = replies.iter().flat_map(|reply| reply.windows(length));
                let next: Vec<_> = runs.filter(|run| earlier.ends_with(&run[..length - 1])).map(|run| run[length - 1]).collect();
                if !next.is_empty() {
                    let weight = 0.9f64.powi((order - length) as i32);
                    sum += weight * next.iter().filter(|&&next| next as usize == token).count() as f64 / next.len() as f64;
                    weights += weight;
                }
            }
            if weights > 0.0 { sum / weights } else { 0.0 }
        };
        let best = softmax(&logits.iter().copied().map(real).collect::<Vec<_>>(), top_k, 1.0);
        let scores: Vec<_> = best.into_iter().map(|(token, p)| (token, p - f64::from(alpha) * q(token))).collect();
        let slices: Vec<_> = replies.iter().map(Vec::as_slice).collect();
        let chosen = choose(&Decoder::damped().alpha(alpha).order(order).top_k(top_k), &logits, &slices, 0);
        let score = scores.iter().find(|&&(token, _)| token == chosen as usize).unwrap().1;
        prop_assert!(scores.iter().all(|&(_, other)| other < score + 1e-3));
    });
}

#[test]
fn ties_go_to_the_lower_id() {
    let logits = [0, 7, 7, 7, 0];
    let sharp = [Decoder::sample(1).temperature(0.0), Decoder::sample(1).top_k(1), Decoder::sample(1).top_p(0.0)];
    for decoder in sharp.into_iter().chain([Decoder::greedy(), Decoder::damped()]) {
        assert_eq!([choose(&decoder, &logits, &[&[]], 0), choose(&decoder.bias(1, -1.0), &logits, &[&[]], 0)], [1, 2]);
    }
    assert_eq!(choose(&Decoder::damped(), &logits, &[&[1]], 0), 2);
}

#[test]
fn the_output_that_it_asks_for_gives_the_token_that_all_logits_do() {
    // Few values, so that there are many ties. The likeliest tokens are the ones that are penalised and banned.
    let logits = proptest::collection::vec((-6..6i32).prop_map(|logit| logit * 20_000), 300);
    proptest!(ProptestConfig::with_cases(300), |(logits in logits, seed: u64, banned in 0..24usize, penalty in 0.9..4.0f32)| {
        let mut likeliest = [TokenLogit::default(); 90];
        top_k(&logits, &mut likeliest);
        let reply: Vec<_> = likeliest[banned..].iter().rev().map(|entry| entry.token).collect();
        for decoder in [Decoder::greedy(), Decoder::damped(), Decoder::sample(seed).temperature(9.0).min_p(0.0).loop_penalty(0.0)] {
            let ban = |decoder: Decoder, entry: &TokenLogit| decoder.bias(entry.token, f32::NEG_INFINITY);
            let decoder = likeliest[..banned].iter().fold(decoder.repetition_penalty(penalty), ban);
            let mut sampler = Sampler::new(decoder.clone());
            let Output::TopK(k) = sampler.output(logits.len()) else {
                prop_assert!(penalty < 1.0);
                continue;
            };
            let mut best = vec![TokenLogit::default(); k];
            top_k(&logits, &mut best);
            let token = sampler.choose(OutputValues::TopK(&best), (None, &mut |_, _| true), Past { replies: [&reply[..]].into_iter(), turn: 0, prose: None }).unwrap();
            prop_assert_eq!(token, choose(&decoder, &logits, &[&reply], 0));
        }
    });
    for decoder in [Decoder::greedy().bias(3, 0.1), Decoder::sample(1).top_k(0), Decoder::sample(1).top_k(129)] {
        assert_eq!(Sampler::new(decoder).output(1000), Output::AllLogits);
    }
}
