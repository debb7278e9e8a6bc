//! One question in two voices: the model's own, and a LoRA adapter's.
//!
//! `cargo run --release --example adapters -- npc.sslm pirate.sslm`

use superslm::{Adapter, Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut paths = std::env::args().skip(1);
    let model = Model::open(paths.next().ok_or("name a .sslm file")?)?;
    let adapter = Adapter::open(&model, paths.next().ok_or("name an adapter's file too")?)?;

    for voice in [None, Some(&adapter)] {
        let mut jack = model.sequence().system("You are Jack.").adapter(voice).build()?;
        jack.ask(Request::new("Where can I buy a horse?").max_tokens(30))?;
        println!("{}: {}", voice.map_or("plain", Adapter::name), jack.finish()?.text());
    }
    Ok(())
}
