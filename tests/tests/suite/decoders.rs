//! Greedy, damped and sampled decoding, against the same in floats.

use std::collections::HashSet;

use proptest::prelude::*;
use superslm::plumbing::{GpuOptions, choose, synthetic};
use superslm::{Budget, Cast, Decoder, Error, Model, Request, Schema, Sequence, Turn};
use superslm_tests::{gpu, smol};

use crate::programs::full_save;
use crate::{on_gpu, pool, say, synthetic_model, tiny};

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
    let said = [4, 9, 2];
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
        for token in said.map(|token| token as usize) {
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
            counts[choose(&decoder, &logits, &[&said, &padding[..position]], turn) as usize] += 1.0;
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
        let said = replies.last().unwrap();
        let q = |token: usize| {
            let (mut sum, mut weights) = (0.0, 0.0);
            for length in (1..=order).filter(|length| length - 1 <= said.len()) {
                let runs = replies.iter().flat_map(|reply| reply.windows(length));
                let next: Vec<_> = runs.filter(|run| said.ends_with(&run[..length - 1])).map(|run| run[length - 1]).collect();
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
fn the_seed_and_the_turn_decide_a_sampled_reply() {
    let model = Model::load(tiny()).unwrap();
    let builder = |seed| model.sequence().tokens(70).decoder(Decoder::sample(seed).temperature(3.0));
    let firsts: Vec<_> = (0..20).map(|seed| say(&mut builder(seed).build().unwrap(), "Hi").text().to_owned()).collect();
    assert_eq!(firsts.iter().collect::<HashSet<_>>().len(), 20);

    let mut bard = builder(0).build().unwrap();
    say(&mut bard, "Hi");
    let second = say(&mut bard.fork().unwrap(), "Again");
    assert_eq!(say(&mut bard, "Again"), second);
    bard.undo();
    assert_eq!(say(&mut bard, "Again"), second);
    bard.reset();
    bard.ask(Request::new("Hi").seed(7).max_tokens(5)).unwrap();
    assert_eq!(bard.finish().unwrap().text(), firsts[7]);

    // With the same tokens before it, a later turn still says something else, and a save knows which turn it is.
    bard.reset();
    bard.add_turn(Turn::user("1".repeat(55))).unwrap();
    let reply = say(&mut model.restore(&bard.save()).build().unwrap(), "Hi");
    assert!(say(&mut bard, "Hi") == reply && bard.history().len() == 1 && reply.text() != firsts[0]);

    bard.reset();
    bard.ask(Request::new("Hi").decoder(Decoder::greedy()).seed(7).max_tokens(5)).unwrap();
    assert_eq!(bard.finish().unwrap(), say(&mut model.sequence().build().unwrap(), "Hi"));
}

#[test]
fn a_bad_setting_is_named() {
    let model = synthetic_model();
    let sample = || Decoder::sample(0);
    for (decoder, name) in [
        (sample().temperature(f32::NAN), "temperature"),
        (sample().temperature(-1.0), "temperature"),
        (sample().top_p(1.1), "top_p"),
        (sample().min_p(f32::INFINITY), "min_p"),
        (sample().alpha(1.0), "alpha"),
        (sample().bias(0, f32::NAN), "bias"),
        (sample().bias(7001, 1.0), "token id"),
        (sample().repetition_penalty(0.0), "repetition_penalty"),
        (Decoder::greedy().top_k(3), "top_k"),
        (Decoder::damped().top_k(0), "top_k"),
        (Decoder::damped().order(9), "order"),
        (Decoder::damped().temperature(1.0), "temperature"),
    ] {
        let asked = model.sequence().build().unwrap().ask(Request::new("Hi").decoder(decoder.clone()));
        for error in [model.sequence().decoder(decoder).build().unwrap_err(), asked.unwrap_err()] {
            assert!(
                matches!(error, Error::Decoder { .. } | Error::OutOfRange { .. }) && error.to_string().contains(name),
                "{error}"
            );
        }
    }
}

/// Each decoder with no schema and with one, in its second turn.
fn six_speakers(model: &Model) -> Vec<Sequence> {
    let source = r#"{"required": ["item", "price", "note"], "properties": {"item": {"type": "string"}, "price": {"type": "integer"}, "note": {"type": "string"}}}"#;
    let schema =
        Schema::json(model, source).and_then(|schema| schema.with_choices("item", ["axe", "awl", "rope"])).unwrap();
    let (schema, world) = (schema.with_range("price", 3..=120).unwrap(), pool(model, 900).prefix("A town.").unwrap());
    let decoders = [
        Decoder::greedy(),
        Decoder::damped(),
        Decoder::sample(7).temperature(2.0).repetition_penalty(1.3).bias(70, 2.0),
    ];
    let pairs = decoders.into_iter().flat_map(|decoder| [(decoder.clone(), None), (decoder, Some(&schema))]);
    let speaker = |(decoder, schema): (_, Option<&Schema>)| {
        let mut sequence = world.sequence().tokens(110).decoder(decoder).build().unwrap();
        say(&mut sequence, "Hi");
        sequence.ask(schema.into_iter().fold(Request::new("Go on").max_tokens(42), Request::schema)).unwrap();
        sequence
    };
    pairs.map(speaker).collect()
}

#[test]
fn each_decoder_with_and_without_a_schema_is_the_same_on_every_backend_sliced_batched_or_restored() {
    let cpu = synthetic_model();
    let expected: Vec<_> = six_speakers(&cpu).iter_mut().map(|sequence| sequence.finish().unwrap()).collect();
    let lines =
        expected.iter().map(|reply| format!("{:?} {:?} {:?}\n", reply.finish_reason(), reply.text(), reply.tokens()));
    insta::assert_snapshot!("decoders", lines.collect::<String>());

    let options = [false, true].map(|head_on_host| GpuOptions { head_on_host, ..GpuOptions::default() });
    let on_gpus = gpu().into_iter().flat_map(|device| options.clone().map(|options| on_gpu(&device, options)));
    for builder in on_gpus.chain([Model::builder().threads(2)]) {
        let mut cast = six_speakers(&builder.load(synthetic()).unwrap());
        for frame in 0.. {
            let budget = &mut if frame % 4 == 0 { Budget::time(std::time::Duration::ZERO) } else { Budget::layers(5) };
            if !Cast::new().step(&mut cast, budget).is_working() {
                break;
            }
            cast.iter_mut().for_each(|member| member.wait().unwrap());
            if frame % 5 == 0 {
                let (member, expected) = (&mut cast[frame / 5 % 6], &expected[frame / 5 % 6]);
                let save = if frame % 7 == 0 { full_save(member) } else { member.save() };
                assert_eq!(cpu.restore(&save).build().unwrap().finish().unwrap(), *expected);
            }
        }
        assert!(cast.iter_mut().map(|member| member.take_reply().unwrap()).eq(expected.iter().cloned()));
    }
}

#[test]
#[ignore = "takes a minute; .ci/full runs it"]
fn damping_cuts_repetition_to_a_fifth() {
    let Some(smol) = smol() else { return };
    let model = Model::builder().threads(2).load(smol.bytes.clone()).unwrap();
    let people = [
        "a blacksmith",
        "a tavern keeper",
        "a town guard",
        "an old miner",
        "a healer",
        "a ferryman",
        "a thief",
        "a bard",
    ];
    let questions = [
        "Tell me about your day.",
        "What do you know of the mountain?",
        "Describe this town to a stranger.",
        "What are you afraid of, and why?",
        "Tell me a story from your youth.",
        "Sing me a song about your work.",
    ];
    let [greedy, damped] = [Decoder::greedy(), Decoder::damped()].map(|decoder| {
        let ask = |(person, question): (&str, &str)| {
            let builder = model.sequence().system(format!("You are {person} in a mining town.")).tokens(200);
            let mut sequence = builder.decoder(decoder.clone()).build().unwrap();
            sequence.ask(Request::new(question).max_tokens(160)).map(|()| sequence).unwrap()
        };
        let mut cast: Vec<_> =
            people.into_iter().flat_map(|person| questions.map(|question| (person, question))).map(ask).collect();
        Cast::new().step(&mut cast, &mut Budget::unlimited());
        let (mut all, mut repeated) = (0, 0);
        for reply in cast.iter_mut().map(|sequence| sequence.take_reply().unwrap()) {
            let trigrams = reply.tokens().windows(3);
            (all, repeated) =
                (all + trigrams.len(), repeated + trigrams.len() - trigrams.collect::<HashSet<_>>().len());
        }
        100.0 * repeated as f64 / all as f64
    });
    println!("trigrams that repeat an earlier one of their reply: greedy {greedy:.2}%, damped {damped:.2}%");
    assert!(greedy > 5.0 && damped <= greedy / 5.0, "{damped} against {greedy}");
}
