//! A character who is saved in mid-sentence, and finishes it the same way after a restore.
//!
//! `cargo run --release --example saves -- npc.sslm`

use superslm::{Budget, Decoder, Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::open(std::env::args().nth(1).ok_or("name a .sslm file")?)?;
    let mut mara = model.sequence().system("You are Mara, a blacksmith.").decoder(Decoder::sample(7)).build()?;
    mara.ask(Request::new("Can you mend this sword?").max_tokens(30))?;

    let mut bubble = String::new();
    while bubble.len() < 20 && mara.step(&mut Budget::layers(8))?.is_working() {
        bubble += &mara.take_text();
    }
    // These bytes go into the game's own save file.
    let saved: Vec<u8> = mara.save();
    println!("saved in {} bytes, after: {bubble}", saved.len());

    let reply = model.restore(&saved).build()?.finish()?;
    println!("restored: {}", reply.text());
    assert_eq!(reply, mara.finish()?);
    Ok(())
}
