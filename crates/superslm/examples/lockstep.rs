//! Two peers of a lockstep game, on unlike machines. They share only the player's input, and get each word in the
//! same tick.
//!
//! `cargo run --release --example lockstep -- npc.sslm`

use superslm::{Budget, Decoder, Error, Kernel, Model, ModelBuilder, Request, Sequence};

fn join(machine: ModelBuilder, path: &str) -> Result<Sequence, Error> {
    machine.selfcheck()?;
    let model = machine.open(path)?;
    model.sequence().system("You are Mara, a blacksmith.").decoder(Decoder::sample(7)).build()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name a .sslm file")?;
    let mut peers = [join(Model::builder().threads(2), &path)?, join(Model::builder().kernel(Kernel::Scalar), &path)?];
    for mara in &mut peers {
        mara.ask(Request::new("Can you mend this sword?").max_tokens(20))?;
    }

    for tick in 1.. {
        for mara in &mut peers {
            // Layers, not time: a time budget buys more on the faster machine.
            mara.step(&mut Budget::layers(8))?;
        }
        // A real game would send this with each tick's input.
        assert_eq!(peers[0].digest(), peers[1].digest(), "out of step in tick {tick}");
        if let [Some(reply), Some(_)] = peers.each_mut().map(Sequence::take_reply) {
            println!("in step for {tick} ticks: {}", reply.text());
            break;
        }
    }
    Ok(())
}
