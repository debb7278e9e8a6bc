//! An archivist who looks things up in 200 passages of lore, and remembers what she was told long ago.
//!
//! ```text
//! superslm convert ibm-granite/granite-4.0-350m -o granite.sslm
//! superslm convert sentence-transformers/all-MiniLM-L6-v2 -o minilm.sslm
//! cargo run --release -p archivist -- granite.sslm minilm.sslm
//! ```
//!
//! The lore and the questions were written by a language model, and the answers are model-labelled. An answer counts as
//! right if it has the labelled word in it.

#![forbid(unsafe_code)]

use std::error::Error;
use std::process::ExitCode;

use superslm::{Embedder, Index, Model, Reply, Request, Sequence};

const PERSONA: &str = "You are Wenna, the royal archivist of Vael. Answer in one short sentence.";

const QUESTIONS: [(&str, &str); 12] = [
    ("Who is the ruler of this land?", "Ysolde"),
    ("What is the dragon afraid of?", "bell"),
    ("Who made Frostbane?", "Borgrim"),
    ("How do I treat marsh fever?", "silverleaf"),
    ("What does Pellam want in return for his magic?", "book"),
    ("How can I recognise a member of the thieves' guild?", "thread"),
    ("What must I pay to cross the bridge of Tolm?", "joke"),
    ("Why was the Deepdelve mine shut?", "flood"),
    ("Where can I sleep in Saltwick?", "Broken Oar"),
    ("Who is the mayor of Oxmoor?", "Petra"),
    ("What do people like to eat in Gullhaven?", "chowder"),
    ("I need a horse shod in Thornby. Who is the smith there?", "Wyn"),
];

/// What the player tells her, what they ask a hundred turns later, and the answer.
const SECRET: (&str, &str, &str) = ("My sister is called Annelie.", "What is my sister called?", "Annelie");

const REMARKS: [&str; 10] = [
    "I bought",
    "I lost",
    "I mended",
    "I found",
    "I sold",
    "I borrowed",
    "I painted",
    "I washed",
    "I dropped",
    "I hid",
];
const THINGS: [&str; 10] = ["hat", "lamp", "ladder", "basket", "spoon", "cloak", "bucket", "candle", "saddle", "drum"];

fn ask(wenna: &mut Sequence, line: &str, tokens: usize) -> Result<Reply, superslm::Error> {
    wenna.ask(Request::new(line).max_sentences(2).max_tokens(tokens))?;
    wenna.finish()
}

/// Shows what she says, and then takes the turn back, so that no answer helps with the next.
fn quiz(wenna: &mut Sequence, question: &str, answer: &str) -> Result<bool, superslm::Error> {
    let reply = ask(wenna, question, 56)?;
    let is_right = reply.text().to_lowercase().contains(&answer.to_lowercase());
    println!("{} {question}\n      {}", if is_right { "right" } else { "WRONG" }, reply.text());
    for hit in reply.recalled() {
        println!("        {:.2} {:.70}", hit.score(), hit.text());
    }
    wenna.undo();
    Ok(is_right)
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let [model, embedder] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("give a model's file and an embedder's".into());
    };
    let (model, embedder) = (Model::builder().threads(2).open(model)?, Embedder::open(embedder)?);
    let lore = Index::new(&embedder);
    lore.add_document(include_str!("../lore.txt"))?;
    let mut wenna = model.sequence().system(PERSONA).tokens(512).knows(&lore).remembers(&embedder).build()?;

    let mut right = 0;
    for (question, answer) in QUESTIONS {
        right += usize::from(quiz(&mut wenna, question, answer)?);
    }
    println!("{right} of {} answers from {} passages are right\n", QUESTIONS.len(), lore.len());

    let (secret, question, answer) = SECRET;
    ask(&mut wenna, secret, 16)?;
    for turn in 0..100 {
        ask(&mut wenna, &format!("{} a {} today.", REMARKS[turn % 10], THINGS[(turn + turn / 10) % 10]), 16)?;
    }
    println!(
        "100 turns later, she has {} in her prompt and {} memories",
        wenna.history().len(),
        wenna.memories().len()
    );
    let saved = wenna.save();
    let before = quiz(&mut wenna, question, answer)?;
    println!("after a save of {} bytes:", saved.len());
    let after = quiz(&mut model.restore(&saved).knows(&lore).remembers(&embedder).build()?, question, answer)?;
    Ok(if right >= 10 && before && after { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
