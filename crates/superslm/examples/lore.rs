//! A character who looks things up and remembers, and a player whose commands are understood.

use superslm::{Embedder, Index, Intents, Model, Passage, Recall, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut paths = std::env::args().skip(1);
    let model = Model::open(paths.next().ok_or("give a model's file")?)?;
    let embedder = Embedder::open(paths.next().ok_or("give an embedder's file too")?)?;

    // A real game does this when it is built, and ships the bytes.
    let built = Index::new(&embedder);
    built.add_document("Queen Ysolde rules Emberfall.\n\nThe Deepdelve mine flooded last spring.")?;
    built.add(Passage::new("The key to the armoury is under the anvil.").tags(["smiths"]))?;
    let lore = Index::load(&embedder, built.save()?)?;

    let smith = model.sequence().system("You are Mara, a smith.").recall(Recall::new().tags(["smiths"]));
    let mut mara = smith.knows(&lore).remembers(&embedder).build()?;
    let commands = Intents::new(&embedder, [("leave", ["goodbye", "I must be going", "see you later"])])?;
    for line in ["Where is the armoury's key?", "I have to go now."] {
        if commands.classify(line)?.finish()?.label() == Some("leave") {
            break;
        }
        mara.ask(Request::new(line).max_sentences(1))?;
        let reply = mara.finish()?;
        println!("{} ({} recalled)", reply.text(), reply.recalled().len());
    }
    Ok(())
}
