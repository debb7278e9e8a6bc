//! How the GPU backend steps, what it costs, and how a device is chosen.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

use superslm::{Backend, Budget, Error, Keep, Model, Reply, Request, Step};
use superslm_core::synthetic::{self, SYNTHETIC, random_model, random_packed_model, synthetic};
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
fn a_token_or_a_chunk_takes_one_submission_one_readback_and_twelve_dispatches_a_layer() {
    for head_on_host in [false, true] {
        let Some((model, instruments)) =
            instrumented(GpuOptions { head_on_host, ..GpuOptions::default() }, synthetic())
        else {
            return;
        };
        let mut sequence = model.sequence().build().unwrap();
        for depth in [1, 260] {
            sequence.feed_tokens(&tokens(depth), Keep::Logits).and_then(|()| sequence.flush()).unwrap();
            for count in [1, 32] {
                let read =
                    || sequence.feed_tokens(&tokens(count), Keep::Logits).and_then(|()| sequence.flush()).unwrap();
                let [submissions, dispatches, readbacks, buffers, bind_groups] = cost(&instruments, read);
                assert_eq!([submissions, readbacks, buffers, bind_groups], [1, 1, 0, 0]);
                assert!(dispatches <= 12 * SYNTHETIC.layers.len() as u64, "{dispatches}");
            }
        }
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
fn opening_has_an_async_form() {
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
    let model = loop {
        match opening.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(model) => break model.unwrap(),
            Poll::Pending => std::thread::park(),
        }
    };
    assert!(model.gpu().is_some());
    assert_eq!(reply(&model).unwrap(), reply(&synthetic_model()).unwrap());
}
