//! What `bench` does with an embedder.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use superslm::Embedder;

use crate::engine::{EngineOptions, describe_embedder, note_fallback};
use crate::frames::percentile;

/// How many texts are embedded at once, and the tokens in each with the two around it.
const CASES: [(usize, usize); 4] = [(1, 12), (32, 12), (1, 128), (8, 128)];
const WORDS: [&str; 8] = ["the", "old", "road", "to", "town", "is", "long", "and"];
const TIME_FOR_EACH: Duration = Duration::from_millis(400);

pub(super) fn execute(embedder: &Embedder, engine: &EngineOptions, json: bool, out: &mut impl Write) -> Result<()> {
    note_fallback(embedder.fallback_reason());
    let mut cases = Vec::new();
    for (count, tokens) in CASES.into_iter().filter(|&(_, tokens)| tokens <= embedder.max_tokens() + 2) {
        let mut text = String::new();
        for word in WORDS.iter().cycle().take(tokens) {
            if embedder.tokenize(text.trim())?.len() + 2 < tokens {
                text.extend([word, " "]);
            }
        }
        let (texts, mut times, begun) = (vec![text.trim(); count], Vec::new(), Instant::now());
        while times.len() < 3 || begun.elapsed() < TIME_FOR_EACH {
            let start = Instant::now();
            engine.finish(embedder.embed(&texts)?)?;
            times.push(start.elapsed() / count as u32);
        }
        cases.push((count, tokens, percentile(&mut times, 50).unwrap_or_default()));
    }
    if json {
        let case = |&(texts, tokens, time)| json!({"texts": texts, "tokens": tokens, "ms_per_text": time});
        let cases = Vec::from_iter(cases.iter().map(case));
        return Ok(writeln!(out, "{}", json!({"backend": describe_embedder(embedder), "embed": cases}))?);
    }
    writeln!(out, "{}", describe_embedder(embedder))?;
    for (count, tokens, time) in cases {
        writeln!(out, "{count:2} at once, of {tokens:3} tokens: {time:.2} ms a text")?;
    }
    Ok(())
}
