//! Adapters on prefixes, sequences and casts, and in saves.

use std::io::Cursor;

use superslm::{
    Adapter, Budget, Cast, Error, FormatError, Keep, Kernel, Model, Preamble, Request, Saturation, Sequence,
};
use superslm_core::synthetic::{SYNTHETIC, random_adapter, random_adapter_of, random_model, synthetic};
use superslm_format::{AdapterFile, Bytes, Config, Module, patch, seal};

use crate::programs::full_save;
use crate::saves::backends;
use crate::{digits, pool, say, synthetic_model, tiny, tokens, units_to_finish};

fn adapter(model: &Model, name: &str) -> Adapter {
    Adapter::load(model, random_adapter(model, name, 16)).unwrap()
}

/// The logits after one more token, which show any fault in the KV cache.
fn probe(sequence: &mut Sequence) -> Vec<i32> {
    sequence.feed_tokens(&[7], Keep::Logits).and_then(|()| sequence.flush()).unwrap();
    sequence.logits().unwrap().to_vec()
}

#[test]
fn members_with_different_adapters_share_batches_and_say_what_they_would_alone() {
    let cast_of = |model: &Model| {
        let sparse = |layer, module| 48 * usize::from(layer == 1 || module == Module::Key);
        let sparse = Adapter::load(model, random_adapter_of(model, "sparse", sparse)).unwrap();
        let (pirate, world) = (adapter(model, "pirate"), pool(model, 900).prefix("Night.").unwrap());
        world.flush().unwrap();
        [Some(&pirate), None, Some(&sparse), Some(&pirate), Some(&adapter(model, "monk"))].map(|adapter| {
            let mut sequence = world.sequence().tokens(40).adapter(adapter).build().unwrap();
            sequence.feed_tokens(&tokens(5), Keep::Logits).map(|()| sequence).unwrap()
        })
    };
    let mut alone = cast_of(&synthetic_model());
    let units = alone.each_mut().map(units_to_finish)[0];
    let expected = alone.each_ref().map(Sequence::logits);
    assert!(expected[0] == expected[3] && (1..5).all(|index| expected[index] != expected[index - 1]));
    for model in backends(&synthetic()) {
        for budget in [Budget::layers(units), Budget::time(std::time::Duration::ZERO)] {
            let mut cast = cast_of(&model);
            while Cast::new().step(&mut cast, &mut budget.clone()).is_working() {
                cast.iter_mut().for_each(|member| member.wait().unwrap());
            }
            assert!(cast.each_ref().map(Sequence::logits) == expected);
        }
    }
    assert!(!Cast::new().step(&mut cast_of(&synthetic_model()), &mut Budget::layers(units)).is_working());
}

#[test]
fn after_attach_and_detach_the_digests_are_the_base_models() {
    for model in backends(&synthetic()) {
        let digests = |builder| superslm::verify::digests(builder, &tokens(20), 3, usize::MAX).unwrap();
        let (before, pirate) = (digests(model.sequence()), adapter(&model, "pirate"));
        assert!(digests(model.sequence().adapter(&pirate)) != before && digests(model.sequence()) == before);

        let [mut plain, mut changed] =
            [None, Some(&pirate)].map(|adapter| model.sequence().system("Mara").adapter(adapter).build().unwrap());
        say(&mut changed, "Hi");
        changed.set_adapter(None).unwrap();
        changed.reset();
        assert_eq!(say(&mut changed, "Hi"), say(&mut plain, "Hi"));
        changed.set_adapter(&pirate).unwrap();
        say(&mut changed, "Why?");
        changed.undo();
        changed.set_adapter(None).unwrap();
        assert!(probe(&mut changed) == probe(&mut plain) && changed.digest() == plain.digest());
    }
}

#[test]
fn a_switch_reads_nothing_again_and_each_token_keeps_its_adapter() {
    let model = Model::load(tiny()).unwrap();
    let (pirate, mut mara) = (adapter(&model, "pirate"), model.sequence().build().unwrap());
    mara.feed_tokens(&tokens(100), Keep::Nothing).and_then(|()| mara.flush()).unwrap();
    let (mut plain, mut always) = (mara.fork().unwrap(), model.sequence().adapter(&pirate).build().unwrap());
    always.feed_tokens(&tokens(100), Keep::Nothing).unwrap();
    mara.set_adapter(&pirate).and_then(|()| mara.feed_tokens(&[7], Keep::Logits)).unwrap();
    assert_eq!((units_to_finish(&mut mara), mara.adapter()), (model.units_per_token(), Some(&pirate)));

    let switched = mara.logits().unwrap().to_vec();
    assert!(switched != probe(&mut plain) && switched != probe(&mut always) && mara.digest() != plain.digest());
    let mut restored = model.restore(mara.save()).build().unwrap();
    assert!(probe(&mut restored) == probe(&mut mara) && restored.digest() == mara.digest());
}

#[test]
fn the_same_text_under_two_adapters_is_two_prefixes() {
    let model = Model::load(tiny()).unwrap();
    let (pool, adapters) = (pool(&model, 2000), ["pirate", "monk"].map(|name| adapter(&model, name)));
    let choices = [None, Some(&adapters[0]), Some(&adapters[1])];
    let prefixes = choices.map(|adapter| pool.prefix(Preamble::new(digits(50)).adapter(adapter)).unwrap());
    let _again = pool.prefix(Preamble::new(digits(50)).adapter(&adapter(&model, "monk"))).unwrap();
    assert_eq!(pool.stats().prefixes(), 3);
    for (prefix, adapter) in prefixes.iter().zip(choices) {
        let mut shared = prefix.extend("!").unwrap().sequence().tokens(9).build().unwrap();
        let mut alone = model.sequence().system(digits(50) + "!").adapter(adapter).build().unwrap();
        assert!(shared.adapter() == adapter && probe(&mut shared) == probe(&mut alone));

        // Nor does a full save bring the KV cache of the prefix that it was made on.
        let moved = [full_save(&mut shared), shared.save()].map(|save| {
            let other = crate::pool(&model, 500).prefix(Preamble::new(digits(50) + "!").adapter(&adapters[0])).unwrap();
            probe(&mut pool.restore(&save).prefix(&other).build().unwrap())
        });
        assert!(moved[0] == moved[1]);
    }
}

#[test]
fn a_persona_with_an_adapter_shares_a_world_without_one() {
    let model = Model::load(tiny()).unwrap();
    let (pool, pirate) = (pool(&model, 2000), adapter(&model, "pirate"));
    let world = pool.prefix(digits(320)).unwrap();
    let persona = world.extend(Preamble::new(" Jack").adapter(&pirate)).unwrap();
    let mut on_world = world.sequence().system(" Jack").adapter(&pirate).tokens(9).build().unwrap();
    let expected = probe(&mut persona.sequence().tokens(9).build().unwrap());
    assert!(probe(&mut on_world) == expected && pool.stats().used_tokens() < 450);
    let restored = crate::pool(&model, 1000).restore_prefix(&persona.save().unwrap()).unwrap();
    assert!(!restored.status().is_working() && probe(&mut restored.sequence().tokens(9).build().unwrap()) == expected);
}

#[test]
fn a_restore_names_the_adapter_that_it_lacks_and_takes_a_patched_one() {
    let model = Model::load(tiny()).unwrap();
    let mut jack = model.sequence().adapter(&adapter(&model, "pirate")).build().unwrap();
    say(&mut jack, "Hi");
    jack.set_adapter(&adapter(&model, "monk")).and_then(|()| jack.ask(Request::new("Why?").max_tokens(9))).unwrap();
    jack.step(&mut Budget::layers(9)).unwrap();
    let (saves, expected) = ([jack.save(), full_save(&mut jack)], jack.finish().unwrap());
    for model in backends(&tiny()) {
        let _monk = adapter(&model, "monk");
        let lacking = model.restore(&saves[0]).build().unwrap_err();
        assert!(matches!(&lacking, Error::MissingAdapter { name, .. } if name == "pirate"), "{lacking}");

        let _patched = Adapter::load(&model, random_adapter(&model, "pirate", 32)).unwrap();
        let [mut small, mut full] = saves.each_ref().map(|save| model.restore(save).build().unwrap());
        assert!(small.is_restored_from_text() && small.finish().unwrap() == full.finish().unwrap());
        assert!(probe(&mut small) == probe(&mut full));

        let _rival = Adapter::load(&model, random_adapter(&model, "pirate", 48)).unwrap();
        assert!(matches!(model.restore(&saves[0]).build(), Err(Error::MissingAdapter { .. })));
        let _original = adapter(&model, "pirate");
        for mut restored in saves.iter().map(|save| model.restore(save).build().unwrap()) {
            assert!(!restored.is_restored_from_text() && restored.finish().unwrap() == expected);
        }
    }
    let patched = Model::load(random_model(&Config { vocabulary: 1000, ..SYNTHETIC })).unwrap();
    let adapters = ["pirate", "monk"].map(|name| adapter(&patched, name));
    assert_eq!(patched.restore(&saves[0]).build().unwrap().adapter(), Some(&adapters[1]));
}

#[test]
fn an_adapter_of_another_model_is_refused() {
    let (model, other) = (Model::load(tiny()).unwrap(), synthetic_model());
    let error = Adapter::load(&model, random_adapter(&other, "pirate", 16)).unwrap_err();
    assert!(matches!(&error, Error::OtherBase { adapter, .. } if adapter == "pirate"), "{error}");
    assert!(matches!(Adapter::load(&model, tiny()), Err(Error::Format(FormatError::Kind { .. }))));
    assert!(Model::load(random_adapter(&model, "pirate", 16)).unwrap_err().to_string().contains("this is an adapter"));

    let (stranger, mut mara) = (adapter(&other, "pirate"), model.sequence().build().unwrap());
    assert!(matches!(mara.set_adapter(&stranger), Err(Error::OtherModel)) && mara.adapter().is_none());
    assert!(matches!(model.sequence().adapter(&stranger).build(), Err(Error::OtherModel)));
    assert!(matches!(pool(&model, 99).prefix(Preamble::new("A").adapter(&stranger)), Err(Error::OtherModel)));

    mara.set_adapter(&adapter(&model, "pirate")).unwrap();
    let elsewhere = pool(&Model::load(tiny()).unwrap(), 3000).prefix("Night.").unwrap();
    assert!(matches!(mara.rebase(&elsewhere), Err(Error::MissingAdapter { .. })));
    say(&mut mara, "Hi");
}

#[test]
fn an_overdriven_adapter_clamps_the_same_everywhere() {
    let base = Model::load(tiny()).unwrap();
    let tiers = Kernel::available().map(|kernel| Model::builder().kernel(kernel).load(tiny()).unwrap());
    let models: Vec<_> = tiers.chain(backends(&tiny())).collect();
    for (rank, exponent) in [(16, -24), (512, -22), (32, -12), (16, i16::MAX), (80, i16::MIN)] {
        let bytes = random_adapter(&base, "loud", rank);
        let (parsed, mut file) = (AdapterFile::new(Bytes::copy(&bytes).unwrap()).unwrap(), Cursor::new(bytes));
        for section in parsed.container().sections().filter(|section| section.id.tag().to_string() == "LORB") {
            let mut contents = parsed.container().get(section.id).unwrap().to_vec();
            let (start, panels) = (contents.len(), contents.len() / (16 * rank + 34));
            contents[start - 2 * panels..].chunks_mut(2).for_each(|to| to.copy_from_slice(&exponent.to_le_bytes()));
            patch(&mut file, section.id, &contents).unwrap();
        }
        seal(&mut file).unwrap();
        let run = |model: &Model| -> (Vec<i32>, Saturation) {
            let loud = Adapter::load(model, file.get_ref().clone()).unwrap();
            let mut sequence = model.sequence().adapter(&loud).build().unwrap();
            sequence.feed_tokens(&tokens(70), Keep::Nothing).unwrap();
            (probe(&mut sequence), sequence.saturation())
        };
        let expected = run(&models[0]);
        assert_eq!(expected.1.total() > 0, exponent > i16::MIN, "{exponent}");
        assert!(models.iter().all(|model| run(model) == expected), "{exponent}");
    }
}

#[test]
fn a_forged_adapter_is_refused_or_runs() {
    let model = Model::load(tiny()).unwrap();
    let (bytes, mut loaded) = (random_adapter_of(&model, "pirate", |layer, _| 16 * layer), 0);
    // The header, the table, the config and the name.
    for (offset, value) in (0..240).flat_map(|word| [0, 1, 64, 1024, u32::MAX].map(|value| (4 * word, value))) {
        let mut file = Cursor::new(bytes.clone());
        file.get_mut()[offset..][..4].copy_from_slice(&value.to_le_bytes());
        seal(&mut file).unwrap();
        let Ok(forged) = Adapter::load(&model, file.into_inner()) else { continue };
        loaded += 1;
        probe(&mut model.sequence().tokens(1).adapter(&forged).build().unwrap());
    }
    assert!((100..1000).contains(&loaded), "{loaded}");
    assert!((0..bytes.len()).step_by(97).all(|length| Adapter::load(&model, bytes[..length].to_vec()).is_err()));
}
