//! A character on a thread of its own, for a game that can spare a core. The frames only pass messages.
//!
//! `cargo run --release --example worker_thread -- npc.sslm`

use std::io::Write;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use superslm::{Budget, Model, Request, Sequence};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::open(std::env::args().nth(1).ok_or("name a .sslm file")?)?;
    let mara = model.sequence().system("You are Mara, a blacksmith.").build()?;
    let ((ask, questions), (say, words)) = (mpsc::channel(), mpsc::channel());
    let worker = std::thread::spawn(move || answer(mara, questions, say));

    ask.send("Can you mend this sword?")?;
    ask.send("What will it cost?")?;
    drop(ask);
    loop {
        match words.try_recv() {
            Ok(text) => print!("{text}"),
            // The rest of the frame is the game's.
            Err(TryRecvError::Empty) => std::thread::sleep(Duration::from_millis(16)),
            Err(TryRecvError::Disconnected) => break,
        }
        std::io::stdout().flush()?;
    }
    Ok(worker.join().expect("the worker does not panic")?)
}

fn answer(mut mara: Sequence, questions: Receiver<&str>, say: Sender<String>) -> Result<(), superslm::Error> {
    for question in questions {
        mara.ask(Request::new(question).max_tokens(30))?;
        while mara.take_reply().is_none() {
            // A budget still helps here: it sets how often text is passed on, and how soon the thread can stop.
            let step = mara.step(&mut Budget::time(Duration::from_millis(30)))?;
            let end = if step.is_working() { "" } else { "\n" };
            if say.send(mara.take_text() + end).is_err() {
                return Ok(());
            }
            mara.wait()?;
        }
    }
    Ok(())
}
