//! How the GPU backend steps, what it costs, and how a device is chosen.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use superslm::{Backend, Budget, Cast, Error, Keep, Model, Reply, Request, Step};
use superslm_core::synthetic::{self, HYBRID, SYNTHETIC, random_model, random_packed_model, synthetic};
use superslm_format::Config;
use superslm_gpu::Instruments;
use superslm_gpu::Options as GpuOptions;
use superslm_tests::gpu;

use crate::{on_gpu, synthetic_model, tokens};

pub(crate) fn reply(model: &Model) -> Result<Reply, Error> {
    let mut sequence = model.sequence().tokens(64).build()?;
    sequence.ask(Request::new("Can you mend this sword?").max_tokens(4))?;
    sequence.finish()
}

fn instrumented(options: GpuOptions, bytes: Vec<u8>) -> Option<(Model, Arc<Instruments>)> {
    let instruments = options.instruments.clone();
    Some((on_gpu(&gpu()?, options).load(bytes).unwrap(), instruments))
}

/// The submissions, dispatches, readbacks, buffers and bind groups that `work` makes.
fn cost(instruments: &Instruments, work: impl FnOnce()) -> [u64; 5] {
    let Instruments { submissions, dispatches, readbacks, allocations, bind_groups, .. } = instruments;
    let counts = || [submissions, dispatches, readbacks, allocations, bind_groups].map(|count| count.load(SeqCst));
    let before = counts();
    work();
    std::array::from_fn(|index| counts()[index] - before[index])
}

#[test]
fn a_token_or_a_long_batch_takes_one_submission_one_readback_and_few_dispatches() {
    for (head_on_host, config) in [(false, SYNTHETIC), (true, SYNTHETIC), (false, HYBRID)] {
        let options = GpuOptions { head_on_host, ..GpuOptions::default() };
        let Some((model, instruments)) = instrumented(options, random_packed_model(&config)) else { return };
        let mut sequence = model.sequence().build().unwrap();
        for (count, a_layer) in [(1, 7), (240, 11), (1, 7), (32, 11)] {
            let read = || sequence.feed_tokens(&tokens(count), Keep::Logits).and_then(|()| sequence.flush()).unwrap();
            let [submissions, dispatches, readbacks, buffers, bind_groups] = cost(&instruments, read);
            assert_eq!([submissions, readbacks, buffers, bind_groups], [1, 1, 0, 0]);
            assert!(dispatches <= a_layer * config.layers.len() as u64 + 3, "{count} rows: {dispatches}");
        }
    }
}

#[test]
fn a_long_submission_starts_before_it_is_all_encoded() {
    let file = random_model(&Config { layers: synthetic::layers(14), ..SYNTHETIC });
    let Some((model, instruments)) = instrumented(GpuOptions::default(), file.clone()) else { return };
    let before = instruments.early_submissions.load(SeqCst);
    let logits = [model, Model::load(file).unwrap()].map(|model| {
        let mut sequence = model.sequence().tokens(16).build().unwrap();
        sequence.feed_tokens(&[5], Keep::Logits).unwrap();
        while sequence.step(&mut Budget::time(Duration::from_secs(60))).unwrap().is_working() {
            sequence.wait().unwrap();
        }
        sequence.logits().unwrap().to_vec()
    });
    assert!(logits[0] == logits[1]);
    assert_eq!(instruments.early_submissions.load(SeqCst) - before, 2);
}

/// The scratch buffer has room for the results of only a layer unit's rows.
#[test]
fn long_batches_with_many_results_give_the_same_logits() {
    let file = random_model(&Config { layers: synthetic::layers(2), vocabulary: 1000, ..SYNTHETIC });
    let logits = |model: &Model| {
        let mut members = Vec::from_iter((0..40).map(|_| model.sequence().tokens(160).build().unwrap()));
        for (index, member) in members.iter_mut().enumerate() {
            member.feed_tokens(&tokens(if index == 1 { 90 } else { index % 3 }), Keep::Nothing).unwrap();
            member.feed_tokens(&tokens(if index < 2 { 70 } else { 1 + index % 2 }), Keep::AllLogits).unwrap();
        }
        let mut cast = Cast::new();
        while cast.step(&mut members, &mut Budget::unlimited()).is_working() {
            members.iter_mut().for_each(|member| member.wait().unwrap());
        }
        Vec::from_iter(members.iter().map(|member| member.logits().unwrap().to_vec()))
    };
    let expected = logits(&Model::load(file.clone()).unwrap());
    for head_on_host in [false, true] {
        let Some((model, _)) = instrumented(GpuOptions { head_on_host, ..GpuOptions::default() }, file.clone()) else {
            return;
        };
        assert!(logits(&model) == expected);
    }
}

#[test]
fn many_sequences_can_each_be_in_the_middle_of_a_long_prompt() {
    let narrow =
        Config { layers: synthetic::layers(2), hidden: 64, heads: 1, kv_heads: 1, vocabulary: 1000, ..SYNTHETIC };
    let file = random_model(&Config { feed_forward: 8192, ..narrow });
    let Some((model, instruments)) = instrumented(GpuOptions::default(), file) else { return };
    *instruments.simulated_clock.lock().unwrap() = Some([Duration::ZERO; 2]);
    // There is room for about 1,000 rows, which is eight long batches. Each is expected to take over 5 ms.
    let mut members = Vec::from_iter((0..20).map(|_| model.sequence().tokens(256).build().unwrap()));
    for member in &mut members {
        member.feed_tokens(&tokens(256), Keep::Nothing).unwrap();
        for _ in 0..3 {
            assert!(member.step(&mut Budget::time(Duration::from_millis(1))).unwrap().is_working());
            member.wait().unwrap();
        }
    }
}

/// In seconds for milliseconds, so that the host's own time does not count.
#[test]
fn a_delay_in_every_submission_takes_little_from_a_time_budget() {
    let (budget, each) = (Budget::time(Duration::from_secs(2)), Duration::from_millis(50));
    let [without, with] = [0, 1500].map(|delay| {
        let file = random_model(&Config { layers: synthetic::layers(2), ..SYNTHETIC });
        let Some((model, instruments)) = instrumented(GpuOptions::default(), file) else { return 0 };
        *instruments.simulated_clock.lock().unwrap() = Some([Duration::from_millis(delay), each]);
        let mut sequence = model.sequence().chunk(1).build().unwrap();
        sequence.feed_tokens(&tokens(1000), Keep::Nothing).unwrap();
        let mut frames = |count, budget: Budget| {
            let frame = |_| sequence.step(&mut budget.clone()).and_then(|_| sequence.wait()).unwrap();
            cost(&instruments, || (0..count).for_each(frame))[1]
        };
        frames(10, budget.clone().and_layers(4));
        frames(40, budget.clone());
        let dispatches = frames(32, budget.clone());
        assert!((32 * 30..=32 * 46).contains(&dispatches), "{dispatches} with a delay of {delay}");
        dispatches
    });
    assert!(with * 100 >= without * 80, "{with} against {without}");
}

#[test]
fn a_time_budget_bounds_each_submission_of_a_device_whose_clock_stands_still() {
    let Some((model, instruments)) = instrumented(GpuOptions::default(), synthetic()) else { return };
    *instruments.simulated_clock.lock().unwrap() = Some([Duration::ZERO; 2]);
    let mut sequence = model.sequence().chunk(8).build().unwrap();
    sequence.feed_tokens(&tokens(400), Keep::Logits).unwrap();
    // By the first estimates, a batch of eight tokens takes about half a millisecond.
    let budget = Budget::time(Duration::from_millis(1));
    while sequence.status().is_working() {
        let [_, dispatches, ..] = cost(&instruments, || _ = sequence.step(&mut budget.clone()).unwrap());
        assert!(dispatches <= 5 * 11 * SYNTHETIC.layers.len() as u64, "{dispatches}");
        sequence.wait().unwrap();
    }
}

#[test]
fn a_step_submits_only_its_budget_and_returns_at_once_while_that_is_in_flight() {
    let Some((model, instruments)) = instrumented(GpuOptions::default(), synthetic()) else { return };
    let mut sequence = model.sequence().build().unwrap();
    sequence.feed_tokens(&tokens(200), Keep::Logits).unwrap();
    let mut idle_calls = 0;
    loop {
        let (mut budget, mut step) = (Budget::layers(2), Step::Done);
        let [submissions, dispatches, ..] = cost(&instruments, || step = sequence.step(&mut budget).unwrap());
        assert!(submissions <= 1 && dispatches <= 2 * 12, "{submissions} {dispatches}");
        match step {
            Step::Done => break,
            Step::InFlight if submissions == 0 => {
                assert!(!budget.is_spent() && sequence.status().is_working() && sequence.logits().is_none());
                idle_calls += 1;
                sequence.wait().unwrap();
            }
            _ => assert_eq!(submissions, 1),
        }
    }
    // OpenGL's software driver does its work inside the submission.
    assert!(idle_calls > 0 || model.gpu().unwrap().api() == superslm::GpuApi::Gl);
}

#[test]
fn sequences_interleave_and_run_on_several_threads() {
    let Some((model, _)) = instrumented(GpuOptions::default(), synthetic()) else { return };
    let ask = |model: &Model, index: usize| {
        let mut sequence = model.sequence().tokens(128).build().unwrap();
        sequence.feed_tokens(&tokens(9 * index), Keep::Nothing).unwrap();
        sequence.step(&mut Budget::layers(4)).unwrap();
        sequence.ask(Request::raw(format!("number {index}")).max_tokens(3)).unwrap();
        sequence
    };
    std::thread::scope(|scope| {
        for first in [0, 3, 6] {
            let (model, indices) = (&model, first..first + 3);
            scope.spawn(move || {
                let mut cast: Vec<_> = indices.clone().map(|index| ask(model, index)).collect();
                drop(ask(model, 5));
                while cast.iter().any(|sequence| sequence.status().is_working()) {
                    cast.iter_mut().for_each(|sequence| _ = sequence.step(&mut Budget::layers(1)).unwrap());
                    cast[0].wait().unwrap();
                }
                for (index, mut sequence) in indices.zip(cast) {
                    assert_eq!(sequence.take_reply().unwrap(), ask(&synthetic_model(), index).finish().unwrap());
                }
            });
        }
    });
}

#[test]
fn video_memory_is_what_is_allocated_and_a_tied_table_is_stored_once() {
    let table = (SYNTHETIC.table_rows() * (SYNTHETIC.hidden + 4)) as u64;
    let untied = Model::load(random_model(&Config { tied_head: false, ..SYNTHETIC })).unwrap();
    assert_eq!(untied.video_memory(false), synthetic_model().video_memory(false));
    assert!(untied.video_memory(false) - untied.video_memory(true) >= table);
    for (head_on_host, file) in [(false, synthetic()), (true, synthetic()), (false, random_packed_model(&SYNTHETIC))] {
        let expected = Model::load(file.clone()).unwrap().video_memory(head_on_host);
        let Some((model, instruments)) = instrumented(GpuOptions { head_on_host, ..GpuOptions::default() }, file)
        else {
            return;
        };
        // The model keeps the room for results that its golden run has used.
        assert!((expected..expected + (64 << 10)).contains(&instruments.live_bytes.load(SeqCst)));
        drop(model);
        assert_eq!(instruments.live_bytes.load(SeqCst), 0);
    }
}

#[test]
fn a_pool_past_the_cap_is_refused_before_anything_is_allocated() {
    let options = GpuOptions { pool_limit: 100 * SYNTHETIC.token_kv_bytes() as u64, ..GpuOptions::default() };
    let Some((model, instruments)) = instrumented(options, synthetic()) else { return };
    let (builder, opening) =
        (model.sequence().system(""), model.tokenize_trusted("<|start|>system\n<|end|>\n").unwrap().len());
    assert_eq!(model.max_pool_tokens(), 96);
    let refuse = || {
        assert!(matches!(
            builder.clone().tokens(97 - opening).build(),
            Err(Error::PoolTooLarge { tokens: 97, most: 96, .. })
        ))
    };
    assert_eq!(cost(&instruments, refuse), [0; 5]);
    builder.tokens(96 - opening).build().unwrap();

    // With few layers a binding is the limit, and with many the cap is.
    let most = |layers, options| {
        let config = Config {
            layers: synthetic::layers(layers).with_wide_keys(0),
            hidden: 64,
            feed_forward: 64,
            heads: 1,
            kv_heads: 1,
            ..SYNTHETIC
        };
        let model = instrumented(options, random_model(&config)).unwrap().0;
        ((model.max_pool_tokens() * model.kv_bytes_per_token()) as u64).div_ceil(1 << 20)
    };
    assert_eq!([most(2, GpuOptions::default()), most(20, GpuOptions::default())], [256, 2048]);
    assert_eq!(most(20, GpuOptions { pool_limit: u64::MAX, ..GpuOptions::default() }), 2560);
}

#[test]
fn a_software_driver_is_taken_only_when_asked_for() {
    let Some(best) = gpu() else { return };
    let open = |backend| Model::builder().backend(backend).load(synthetic()).unwrap();
    assert_eq!(open(Backend::Gpu).gpu().unwrap().to_string(), best.to_string());
    let model = open(Backend::GpuOrCpu);
    assert_eq!(model.gpu().is_none(), best.is_software());
    assert_eq!(matches!(model.fallback_reason(), Some(Error::NoGpu)), best.is_software());
    assert_eq!(reply(&model).unwrap(), reply(&synthetic_model()).unwrap());
}

#[test]
fn opening_has_an_async_form_that_gives_way_after_each_kernel() {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    fn sendable<T: Send>(future: T) -> T {
        future
    }
    let Some(device) = gpu() else { return };
    let mut opening = pin!(sendable(on_gpu(&device, GpuOptions::default()).load_async(synthetic())));
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut pauses = 0;
    let model = loop {
        pauses += 1;
        match opening.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(model) => break model.unwrap(),
            Poll::Pending => std::thread::park(),
        }
    };
    assert!(model.gpu().is_some() && pauses > 16, "{pauses}");
    assert_eq!(reply(&model).unwrap(), reply(&synthetic_model()).unwrap());
}
