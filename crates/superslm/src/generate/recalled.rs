//! Turns forgotten turns into memories, and what a search has found into a request's context.

use superslm_format::chat::Piece;

use super::session::Session;
use crate::chat::{Ephemeral, Input, Turn};
use crate::embed::Encoder;
use crate::error::Error;
use crate::hit::Hit;
use crate::search::{cut, longest_start};
use crate::tokenizer::encode;

/// No start of a passage that is longer than this for each token is tried, when it has to be cut.
const BYTES_A_TOKEN: usize = 16;

/// The most of a speaker's name that a memory has.
const NAME_BYTES: usize = 128;

/// What a character remembers of `turn`. A reply stays with its request if they fit, since "Biscuit." means nothing
/// alone.
pub(crate) fn memories_of(encoder: &Encoder, turn: &Turn) -> Vec<String> {
    // With no line feeds or quotes of their own, nobody's words or name can pass for another's.
    let quotable = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ").replace(['"', '“', '”'], "'");
    let who = match turn.speaker().map(|name| quotable(&name[..name.floor_char_boundary(NAME_BYTES)])) {
        Some(name) if name.to_ascii_lowercase().split(|it: char| !it.is_alphabetic()).any(|word| word == "you") => {
            format!("Someone called \"{name}\"")
        }
        name => name.unwrap_or_else(|| "I".to_owned()),
    };
    let [asked, answered] =
        [turn.request(), turn.reply()].map(|text| cut(encoder, "", &quotable(text.unwrap_or_default())));
    if let ([request], [reply]) = (&asked[..], &answered[..])
        && cut(encoder, "", &format!("{request} {reply}")).len() == 1
    {
        return vec![format!("{who} said earlier: \"{request}\" You answered: \"{reply}\"")];
    }
    let mut memories = Vec::new();
    for (who, parts) in [(&*who, asked), ("You", answered)] {
        memories.extend(parts.iter().map(|part| format!("{who} said earlier: \"{part}\"")));
    }
    memories
}

/// `hits` by their `place`, with ties in the order that they came. A sort would be 20 KB of code for a few hits.
fn ordered<'a>(hits: &mut dyn Iterator<Item = &'a Hit>, place: &dyn Fn(&Hit) -> (bool, i64)) -> Vec<&'a Hit> {
    let mut ordered = Vec::<&Hit>::new();
    hits.for_each(|hit| ordered.insert(ordered.partition_point(|earlier| place(earlier) <= place(hit)), hit));
    ordered
}

/// What a hit is. Kinds are not held against each other, since an old question matches itself better than its answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Lore,
    Statement,
    Question,
}

impl Kind {
    fn of(hit: &Hit) -> Self {
        let said = hit.text().split_once(" said earlier: \"").and_then(|(_, rest)| rest.split('"').next());
        match said.is_some_and(|said| said.trim_end_matches('!').ends_with(['?', '？', '؟'])) {
            _ if !hit.is_memory => Self::Lore,
            true => Self::Question,
            false => Self::Statement,
        }
    }
}

/// Those that are worth recalling: the best of each kind, and then the rest. Lore that is far behind the best only
/// misleads a small model.
fn deserving(hits: &[Hit], threshold: i32) -> Vec<&Hit> {
    let best = [Kind::Lore, Kind::Statement, Kind::Question].map(|kind| hits.iter().find(|hit| Kind::of(hit) == kind));
    let close = best[0].map_or(i32::MIN, |best| best.score.saturating_sub(best.score.abs() / 4));
    let mut kept = hits.iter().filter(|hit| hit.score >= threshold && (hit.is_memory || hit.score >= close));
    ordered(&mut kept, &|hit| (!best.contains(&Some(hit)), -i64::from(hit.score)))
}

fn with_recalled(ephemeral: &Ephemeral, is_raw: bool, hits: &[Hit]) -> Ephemeral {
    // Small models heed the first line most. Memories follow the lore, in the order that they were made.
    let place = |hit: &Hit| (hit.is_memory, if hit.is_memory { hit.id.into() } else { -i64::from(hit.score) });
    let mut recalled = Vec::from_iter(ordered(&mut hits.iter(), &place).into_iter().cloned());
    // A memory's id depends on when its character was last loaded.
    recalled.iter_mut().filter(|hit| hit.is_memory).for_each(|hit| hit.id = 0);
    let mut context = Vec::from_iter(recalled.iter().map(Hit::text)).join("\n");
    if !recalled.is_empty() && (is_raw || !ephemeral.context.is_empty()) {
        context.push_str("\n\n");
    }
    Ephemeral { context: context + &ephemeral.context, thought_tokens: ephemeral.thought_tokens, query: None, recalled }
}

impl Session {
    /// Gives the request that waits for its recall the best of `hits` that fit, and lets its reply begin.
    pub(crate) fn supply(&mut self, hits: &[Hit]) -> Result<(), Error> {
        let (old, recall) = (&self.conversation, &self.mind.recall);
        let (Some(&(_, most)), Some(generation), Some(Input::Request { turn, ephemeral: Some(ephemeral) })) =
            (old.query(), old.generation(), old.transcript.turns().last().map(|turn| &turn.input))
        else {
            return Ok(());
        };
        let (room, vocabulary) = (generation.room(&old.transcript), old.transcript.weights.vocabulary());
        let mut left = most.min(old.transcript.free().saturating_sub(room.wanted.max(room.least)));
        // Two more for the line feeds that follow it.
        let tokens =
            |text: &str| encode(vocabulary, &[Piece::Plain(text)]).map_or(usize::MAX, |tokens| tokens.len() + 2);
        let mut chosen = Vec::<Hit>::new();
        for hit in deserving(hits, recall.threshold) {
            let fits = |text: &str| text.len() <= left * BYTES_A_TOKEN && tokens(text) <= left;
            let text = match hit.text().trim() {
                long if chosen.is_empty() && !fits(long) => longest_start(long, left * BYTES_A_TOKEN, &fits),
                text => text,
            };
            let is_new = !text.is_empty() && chosen.iter().all(|earlier| earlier.text() != text);
            if is_new && chosen.len() < recall.passages && fits(text) {
                left -= tokens(text);
                chosen.push(Hit { text: text.into(), ..*hit });
            }
        }

        // Texts may take a token more together than apart.
        let mut new = loop {
            let (mut new, ephemeral) = (old.clone(), Some(with_recalled(ephemeral, turn.raw, &chosen)));
            let replaced = new.transcript.replace_input(Input::Request { turn: turn.clone(), ephemeral });
            if replaced.is_ok() && new.transcript.free() >= room.least || chosen.pop().is_none() {
                break replaced.map(|()| new)?;
            }
        };
        new.reserve()?;
        self.conversation = new;
        self.enqueue_from(self.conversation.transcript.turns().len() - 1);
        Ok(())
    }
}
