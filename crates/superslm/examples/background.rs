//! A character on a spare core. The frames only ask and collect, and a heavy scene pauses the model.
//!
//! `cargo run --release --example background -- npc.sslm`

use std::io::Write;
use std::time::Duration;

use superslm::{Budget, Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::builder().background(1).open(std::env::args().nth(1).ok_or("name a .sslm file")?)?;
    let mut mara = model.sequence().system("You are Mara, a blacksmith.").build()?;
    let mut questions = ["Can you mend this sword?", "What will it cost?"].into_iter();

    for frame in 0.. {
        // A dragon flies past for half a second, and needs every core.
        model.set_background_share(if (20..50).contains(&frame) { 0 } else { 100 });

        if !mara.status().is_working() {
            let Some(question) = questions.next() else { break };
            mara.ask(Request::new(question).max_tokens(30))?;
        }
        // This takes microseconds. The budget would matter only if the model ran on this thread.
        mara.step(&mut Budget::time(Duration::from_millis(2)))?;
        print!("{}", mara.take_text());
        if mara.take_reply().is_some() {
            println!();
        }
        std::io::stdout().flush()?;

        // The rest of the frame is the game's.
        std::thread::sleep(Duration::from_millis(16));
    }
    Ok(())
}
