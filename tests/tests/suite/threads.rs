//! The game's pool, the game's job system, and job systems that misbehave.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use rayon::prelude::*;
use superslm::{Budget, Error, Model, ModelBuilder, Reply, Request, Sequence};
use superslm_core::synthetic::synthetic;

use crate::synthetic_model;

fn asked(model: &Model) -> Sequence {
    let mut sequence = model.sequence().system("You are Mara.").build().unwrap();
    sequence.ask(Request::new("Can you mend this sword?").max_tokens(6)).unwrap();
    sequence
}

fn reply(builder: ModelBuilder) -> Reply {
    asked(&builder.load(synthetic()).unwrap()).finish().unwrap()
}

fn pool(threads: usize) -> Arc<rayon::ThreadPool> {
    Arc::new(rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
}

pub(crate) fn borrowing(count: usize, pool: &Arc<rayon::ThreadPool>) -> ModelBuilder {
    let pool = pool.clone();
    Model::builder().thread_pool(count, move |task| pool.spawn(task))
}

type Task = Box<dyn FnOnce() + Send>;

/// A pool that is not rayon's: one thread, which takes its tasks in order.
fn queue() -> impl Fn(Task) + Clone + Send + Sync {
    let (sender, tasks) = mpsc::channel::<Task>();
    std::thread::spawn(move || tasks.into_iter().for_each(|task| task()));
    move |task| sender.send(task).unwrap()
}

#[test]
fn every_source_of_threads_gives_the_same_reply() {
    let expected = reply(Model::builder());
    assert_eq!(reply(Model::builder().threads(64)), expected);
    assert_eq!(reply(borrowing(3, &pool(2))), expected);
    assert_eq!(reply(Model::builder().thread_pool(2, rayon::spawn)), expected);
    assert_eq!(reply(Model::builder().thread_pool(3, queue())), expected);
    // Pools that have no thread to give.
    assert_eq!(reply(Model::builder().thread_pool(3, |task| task())), expected);
    assert_eq!(reply(Model::builder().thread_pool(3, drop)), expected);
    for most in [1, 3, 64] {
        let backwards_on_threads = move |tasks: usize, task: &(dyn Fn(usize) + Sync)| {
            assert!((1..=most).contains(&tasks));
            (0..tasks).into_par_iter().rev().for_each(task);
        };
        assert_eq!(reply(Model::builder().parallel_for(most, backwards_on_threads)), expected);
    }
}

#[test]
fn a_step_does_not_wait_for_a_busy_pool() {
    let (pool, release) = (pool(1), Arc::new(Barrier::new(2)));
    let held = release.clone();
    pool.spawn(move || _ = held.wait());
    assert_eq!(reply(borrowing(2, &pool)), reply(Model::builder()));
    release.wait();
}

#[test]
fn tasks_that_a_pool_drops_do_not_end_the_asking() {
    let asked_for = Arc::new(AtomicUsize::new(0));
    let counted = asked_for.clone();
    let builder = Model::builder().thread_pool(64, move |_| _ = counted.fetch_add(1, SeqCst));
    let mut sequence = asked(&builder.load(synthetic()).unwrap());
    (0..8).for_each(|_| _ = sequence.step(&mut Budget::layers(1)).unwrap());
    assert!(asked_for.load(SeqCst) > 300, "{asked_for:?}");
}

#[test]
fn the_games_jobs_get_their_thread_back_during_a_long_step() {
    let pool = pool(1);
    assert_jobs_are_served(move |task| pool.spawn(task));
    assert_jobs_are_served(queue());
}

fn assert_jobs_are_served(spawn: impl Fn(Task) + Clone + Send + Sync + 'static) {
    let model = Model::builder().thread_pool(2, spawn.clone()).load(synthetic()).unwrap();
    let (mut sequence, finished) = (model.sequence().build().unwrap(), AtomicBool::new(false));
    sequence.feed_tokens(&crate::tokens(2000), superslm::Keep::Nothing).unwrap();
    let served = std::thread::scope(|scope| {
        scope.spawn(|| {
            let flushed = sequence.flush();
            finished.store(true, SeqCst);
            flushed.unwrap();
        });
        let pause = |_: &u32| std::thread::sleep(Duration::from_millis(2));
        let is_served_in_time = |_: &u32| {
            let (sender, served) = mpsc::channel();
            spawn(Box::new(move || sender.send(()).unwrap()));
            served.recv().is_ok() && !finished.load(SeqCst)
        };
        (0..).take_while(is_served_in_time).inspect(pause).count()
    });
    // If the helper kept the thread, only jobs from before the step would be served in time.
    assert!(served > 3, "{served}");
}

#[test]
fn sequences_can_be_stepped_from_inside_the_pool_that_helps_them() {
    let pool = pool(3);
    let model = borrowing(3, &pool).load(synthetic()).unwrap();
    let replies: Vec<_> = pool.install(|| (0..12).into_par_iter().map(|_| asked(&model).finish().unwrap()).collect());
    assert_eq!(replies, vec![reply(Model::builder()); 12]);
}

#[test]
fn a_parallel_for_that_breaks_its_contract_fails_the_step_and_loses_nothing() {
    let expected = reply(Model::builder());
    let faults: [fn(usize) -> Vec<usize>; 5] = [
        |tasks| (1..tasks).collect(),
        |_| Vec::new(),
        |tasks| (0..tasks).chain([0]).collect(),
        |tasks| (0..tasks).map(|task| task.max(1)).collect(),
        |tasks| (0..=tasks).chain([usize::MAX]).collect(),
    ];
    for fault in faults {
        // With these periods, every call of a layer fails in its turn.
        for period in [4, 5, 7] {
            let calls = Arc::new(AtomicUsize::new(0));
            let counted = calls.clone();
            let faulty = move |tasks: usize, task: &(dyn Fn(usize) + Sync)| match counted.fetch_add(1, SeqCst) % period
            {
                0 => fault(tasks).into_iter().for_each(task),
                _ => (0..tasks).for_each(task),
            };
            let mut sequence = asked(&Model::builder().parallel_for(3, faulty).load(synthetic()).unwrap());
            let mut failures = 0;
            while let Err(error) = sequence.step(&mut Budget::unlimited()) {
                assert!(matches!(error, Error::ParallelFor), "{error}");
                failures += 1;
            }
            assert_eq!(failures, calls.load(SeqCst).div_ceil(period));
            assert_eq!(sequence.take_reply().unwrap(), expected);
        }
    }
}

#[test]
fn a_panic_in_the_parallel_for_loses_nothing_either() {
    let armed = AtomicBool::new(true);
    let builder = Model::builder().parallel_for(2, move |tasks, task| {
        (0..tasks).for_each(task);
        assert!(!armed.swap(false, SeqCst), "the job system fell over");
    });
    let mut sequence = asked(&builder.load(synthetic()).unwrap());
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| sequence.finish())).is_err());
    assert_eq!(sequence.finish().unwrap(), asked(&synthetic_model()).finish().unwrap());
}

#[test]
fn thread_counts_out_of_range_are_refused() {
    for builder in
        [Model::builder().threads(0), Model::builder().threads(65), Model::builder().parallel_for(0, |_, _| {})]
    {
        assert!(matches!(builder.load(synthetic()), Err(Error::OutOfRange { least: 1, most: 64, .. })));
    }
}

/// Flushes four personas of one unread world, each as a job that `start` runs, and says whether they all ended.
fn flush_as_jobs(model: &Model, start: impl Fn(Task)) -> bool {
    let world = crate::pool(model, 2000).prefix(crate::digits(600)).unwrap();
    let (done, ends) = mpsc::channel();
    for persona in 0..4 {
        let (persona, done) = (world.extend(format!(" You are number {persona} of four.")).unwrap(), done.clone());
        start(Box::new(move || done.send(persona.flush().is_ok()).unwrap()));
    }
    (0..4).all(|_| ends.recv_timeout(Duration::from_secs(120)) == Ok(true))
}

#[test]
fn a_job_system_may_start_a_flush_in_the_middle_of_another() {
    // This one always does, on the same thread.
    let jobs = Arc::new(std::sync::Mutex::new(Vec::<Task>::new()));
    let waiting = jobs.clone();
    let stealing = move |tasks: usize, task: &(dyn Fn(usize) + Sync)| {
        (0..tasks).for_each(task);
        let job = waiting.lock().unwrap().pop();
        job.into_iter().for_each(|job| job());
    };
    let model = Model::builder().parallel_for(2, stealing).load(crate::tiny()).unwrap();
    assert!(flush_as_jobs(&model, |job| {
        let mut jobs = jobs.lock().unwrap();
        if jobs.len() < 3 { jobs.push(job) } else { drop(std::thread::spawn(job)) }
    }));

    let on_rayon = |tasks: usize, task: &(dyn Fn(usize) + Sync)| (0..tasks).into_par_iter().for_each(task);
    let (model, workers) = (Model::builder().parallel_for(4, on_rayon).load(crate::tiny()).unwrap(), pool(4));
    for gap in 0..20 {
        assert!(flush_as_jobs(&model, |job| {
            workers.spawn(job);
            std::thread::sleep(Duration::from_micros(100 * gap));
        }));
    }
}
