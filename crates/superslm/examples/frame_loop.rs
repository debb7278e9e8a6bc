//! A reply that streams at 60 frames a second, on 2 ms of each.
//!
//! `cargo run --release --example frame_loop -- npc.sslm`

use std::io::Write;
use std::time::{Duration, Instant};

use superslm::{Budget, Model, Request};

const FRAME: Duration = Duration::from_micros(16_667);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::builder().threads(2).open(std::env::args().nth(1).ok_or("name a .sslm file")?)?;
    let mut mara = model.sequence().system("You are Mara, a blacksmith.").build()?;
    mara.ask(Request::new("Can you mend this sword?").max_tokens(40))?;

    for frame in 1.. {
        let start = Instant::now();
        mara.step(&mut Budget::time(Duration::from_millis(2)))?;
        print!("{}", mara.take_text());
        std::io::stdout().flush()?;
        if let Some(reply) = mara.take_reply() {
            println!("\n{} tokens in {frame} frames", reply.tokens().len());
            break;
        }
        // The rest of the frame is the game's.
        std::thread::sleep(FRAME.saturating_sub(start.elapsed()));
    }
    Ok(())
}
