//! The model borrows the threads of the game's own job system, and starts none.
//!
//! `cargo run --release --example job_system -- npc.sslm`

use std::sync::{Arc, Mutex, mpsc};

use superslm::{Model, Request};

type Job = Box<dyn FnOnce() + Send>;

/// The least that a job system can be: some threads, and one queue.
fn start_workers(count: usize) -> mpsc::Sender<Job> {
    let (queue, jobs) = mpsc::channel::<Job>();
    let jobs = Arc::new(Mutex::new(jobs));
    for _ in 0..count {
        let jobs = Arc::clone(&jobs);
        let next = move || jobs.lock().ok()?.recv().ok();
        std::thread::spawn(move || std::iter::from_fn(next).for_each(|job| job()));
    }
    queue
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = start_workers(3);
    // The caller and one worker. A job system that can only fork and join takes `parallel_for` instead.
    let builder = Model::builder().thread_pool(2, move |job| _ = queue.send(job));
    let model = builder.open(std::env::args().nth(1).ok_or("name a .sslm file")?)?;

    let mut mara = model.sequence().system("You are Mara, a blacksmith.").build()?;
    mara.ask(Request::new("Can you mend this sword?").max_tokens(40))?;
    println!("{}", mara.finish()?.text());
    Ok(())
}
