//! A GPU that runs out of memory, is lost, or computes wrongly.

use std::sync::atomic::Ordering::SeqCst;

use superslm::{Backend, Budget, Error, GpuDevice, Keep, Model, Request};
use superslm_core::synthetic::{SYNTHETIC, layers, random_model};
use superslm_format::Config;
use superslm_gpu::Options as GpuOptions;
use superslm_tests::gpu;

use crate::gpu::reply;
use crate::{on_gpu, tokens};

fn small() -> Vec<u8> {
    random_model(&Config { layers: layers(2), vocabulary: 1000, ..SYNTHETIC })
}

#[test]
fn each_allocation_of_opening_can_fail_and_leaves_nothing() {
    let Some(device) = gpu() else { return };
    let options = GpuOptions::default();
    let (instruments, builder) = (options.instruments.clone(), on_gpu(&device, options));
    for doomed in 1.. {
        instruments.allocations.store(0, SeqCst);
        instruments.fail_allocation.store(doomed, SeqCst);
        match builder.clone().load(small()) {
            Err(Error::OutOfVideoMemory { .. }) => assert_eq!(instruments.live_bytes.load(SeqCst), 0),
            opened => {
                assert_eq!(instruments.allocations.load(SeqCst), doomed - 1);
                instruments.fail_allocation.store(0, SeqCst);
                assert_eq!(reply(&opened.unwrap()).unwrap(), reply(&Model::load(small()).unwrap()).unwrap());
                return assert!(doomed > 15);
            }
        }
    }
}

/// Calls `call` again if it runs out of video memory, and counts that.
fn retried<T>(failures: &mut u64, mut call: impl FnMut() -> Result<T, Error>) -> T {
    match call() {
        Err(Error::OutOfVideoMemory { .. }) => {
            *failures += 1;
            call().unwrap()
        }
        outcome => outcome.unwrap(),
    }
}

/// Two prompts at once, for which the rows must grow, and then logits, for which the output buffer must.
fn two_characters(model: &Model, failures: &mut u64) -> Vec<(Vec<u32>, Vec<i32>)> {
    let mut cast = [(); 2].map(|()| retried(failures, || model.sequence().tokens(96).build()));
    for (sequence, text) in cast.iter_mut().zip(["Can you mend this sword?", "What do you ask for that shield?"]) {
        retried(failures, || sequence.ask(Request::new(text).max_tokens(3)));
        retried(failures, || sequence.step(&mut Budget::layers(1)));
    }
    let outcomes = cast.iter_mut().map(|sequence| {
        let reply = retried(failures, || sequence.finish());
        retried(failures, || sequence.feed_tokens(&tokens(7), Keep::AllLogits));
        retried(failures, || sequence.flush());
        (reply.tokens().to_vec(), sequence.logits().unwrap().to_vec())
    });
    outcomes.collect()
}

#[test]
fn each_later_allocation_can_fail_and_a_retry_gives_the_same_tokens() {
    let Some(device) = gpu() else { return };
    let expected = two_characters(&Model::load(small()).unwrap(), &mut 0);
    for doomed in 1.. {
        let options = GpuOptions { head_on_host: doomed % 2 == 0, batch: 32, ..GpuOptions::default() };
        let (instruments, mut failures) = (options.instruments.clone(), 0);
        let model = on_gpu(&device, options).load(small()).unwrap();
        let opening = instruments.allocations.load(SeqCst);
        instruments.fail_allocation.store(opening + doomed, SeqCst);
        assert!(two_characters(&model, &mut failures) == expected);
        drop(model);
        assert_eq!(instruments.live_bytes.load(SeqCst), 0);
        assert_eq!(failures, u64::from(instruments.allocations.load(SeqCst) >= opening + doomed));
        if failures == 0 && doomed % 2 == 1 {
            return assert!(doomed > 6, "{doomed}");
        }
    }
}

#[test]
fn a_device_lost_in_mid_token_is_its_own_error_and_the_model_can_be_opened_again() {
    let Some(device) = gpu() else { return };
    let expected = reply(&Model::load(small()).unwrap()).unwrap();
    for (after, head_on_host) in (1..=9).zip([false, true].into_iter().cycle()) {
        let options = GpuOptions { head_on_host, ..GpuOptions::default() };
        let (instruments, builder) = (options.instruments.clone(), on_gpu(&device, options));
        let model = builder.clone().load(small()).unwrap();
        let [mut replier, mut bystander] = [(); 2].map(|()| model.sequence().tokens(64).build().unwrap());
        replier.ask(Request::raw("Hi").max_tokens(9)).unwrap();
        bystander.ask(Request::new("Hello").max_tokens(2)).unwrap();
        instruments.destroy_after_submission.store(instruments.submissions.load(SeqCst) + after, SeqCst);
        let error = std::iter::repeat_with(|| {
            replier.step(&mut Budget::layers(1)).and_then(|step| replier.wait().map(|()| step))
        });
        let error = error.take(99).find_map(Result::err);
        assert!(matches!(error, Some(Error::DeviceLost(_))), "{error:?}");
        for outcome in [replier.finish(), bystander.finish(), reply(&model)] {
            assert!(matches!(outcome, Err(Error::DeviceLost(_))), "{outcome:?}");
        }
        // Direct3D 12 would refuse a new device while anything refers to the lost one.
        assert_eq!(instruments.live_devices.load(SeqCst), 0);
        let reopened = builder.load(small()).unwrap();
        assert_eq!((instruments.live_devices.load(SeqCst), reply(&reopened).unwrap()), (1, expected.clone()));
        let moved = [&reopened, &Model::load(small()).unwrap()]
            .map(|model| model.restore(bystander.save()).build().unwrap().finish().unwrap());
        assert_eq!(moved[0], moved[1]);
        drop((model, replier, bystander, reopened));
        assert_eq!(instruments.live_bytes.load(SeqCst), 0);
    }
}

#[test]
fn a_device_lost_or_wrong_while_opening_fails_or_falls_back() {
    let Some(device) = gpu() else { return };
    let expected = reply(&Model::load(small()).unwrap()).unwrap();
    // The upload, the golden run's prompt, its token, and a readback of its KV cache. At 0, the kernels are wrong
    // instead.
    for submission in 0..=4 {
        let builder = || {
            let options = GpuOptions::default();
            options.instruments.destroy_after_submission.store(submission, SeqCst);
            options.instruments.miscompile.store(submission == 0, SeqCst);
            on_gpu(&device, options)
        };
        let is_right = |error: &Error| {
            if submission == 0 {
                matches!(error, Error::Mismatch { .. })
            } else {
                matches!(error, Error::DeviceLost(_))
            }
        };
        let error = builder().load(small()).unwrap_err();
        assert!(is_right(&error), "{error}");
        let model = builder().backend(Backend::DeviceOrCpu(device.clone())).load(small()).unwrap();
        assert!(model.gpu().is_none() && model.fallback_reason().is_some_and(is_right));
        assert_eq!(reply(&model).unwrap(), expected);
    }
}

#[test]
#[ignore = "it needs two drivers; .ci/gpu runs it"]
fn the_next_device_is_tried_if_the_best_fails() {
    let devices = GpuDevice::list();
    if devices.len() < 2 || devices[0].is_software() != devices[1].is_software() {
        return superslm_tests::skip("it needs two drivers; on Debian, install libegl1 and libgl1-mesa-dri too");
    }
    let open = |break_it: fn(&superslm_gpu::Instruments)| {
        let options = GpuOptions::default();
        break_it(&options.instruments);
        Model::builder().backend(Backend::Gpu).gpu_options(options).load(small())
    };
    let model = open(|instruments| instruments.destroy_after_submission.store(1, SeqCst)).unwrap();
    assert_eq!(model.gpu().unwrap().to_string(), devices[1].to_string());
    assert_eq!(reply(&model).unwrap(), reply(&Model::load(small()).unwrap()).unwrap());
    let error = open(|instruments| {
        instruments.destroy_after_submission.store(1, SeqCst);
        instruments.miscompile.store(true, SeqCst);
    });
    assert!(matches!(error, Err(Error::DeviceLost(_))), "{error:?}");
    if devices.len() == 2 && devices[1].api() == superslm::GpuApi::Gl {
        let full = open(|instruments| instruments.fail_allocation.store(3, SeqCst));
        assert!(matches!(full, Err(Error::OutOfVideoMemory { .. })), "{full:?}");
    }
}
