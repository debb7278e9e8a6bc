//! Greedy, damped and sampled decoding in whole replies.

use std::collections::HashSet;

use superslm::{Budget, Cast, Decoder, Error, Model, Request, Schema, Sequence, Turn};
use superslm_core::synthetic::synthetic;
use superslm_gpu::Options as GpuOptions;
use superslm_tests::{gpu, smol};

use crate::programs::full_save;
use crate::{on_gpu, pool, say, synthetic_model, tiny};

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
    let reply = say(&mut model.restore(bard.save()).build().unwrap(), "Hi");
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
fn six_repliers(model: &Model) -> Vec<Sequence> {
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
    let replier = |(decoder, schema): (_, Option<&Schema>)| {
        let mut sequence = world.sequence().tokens(110).decoder(decoder).build().unwrap();
        say(&mut sequence, "Hi");
        sequence.ask(schema.into_iter().fold(Request::new("Go on").max_tokens(42), Request::schema)).unwrap();
        sequence
    };
    pairs.map(replier).collect()
}

#[test]
fn each_decoder_with_and_without_a_schema_is_the_same_on_every_backend_sliced_batched_or_restored() {
    let cpu = synthetic_model();
    let expected: Vec<_> = six_repliers(&cpu).iter_mut().map(|sequence| sequence.finish().unwrap()).collect();
    let lines =
        expected.iter().map(|reply| format!("{:?} {:?} {:?}\n", reply.finish_reason(), reply.text(), reply.tokens()));
    insta::assert_snapshot!("decoders", lines.collect::<String>());

    let options = [false, true].map(|head_on_host| GpuOptions { head_on_host, ..GpuOptions::default() });
    let on_gpus = gpu().into_iter().flat_map(|device| options.clone().map(|options| on_gpu(&device, options)));
    for builder in on_gpus.chain([Model::builder().threads(2)]) {
        let mut cast = six_repliers(&builder.load(synthetic()).unwrap());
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
#[ignore = "takes a minute; .ci/soak runs it"]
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
