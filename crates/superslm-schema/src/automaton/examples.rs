//! Varied texts that a node matches.

use superslm_core::random::split_mix;

use super::{Automaton, Node};

const COUNT: u64 = 256;
/// Choices in one text, after which it takes the shortest way to its end.
const MOST_CHOICES: usize = 100;
/// More first bytes than this mean a free string, which one random byte in hundreds would end.
const WIDE: usize = 32;

impl Automaton {
    pub(crate) fn examples(mut self, start: Node) -> impl Iterator<Item = Vec<u8>> {
        (0..COUNT).map(move |mut random| {
            let (mut text, mut node, mut choices) = (Vec::new(), start, 0);
            loop {
                random = split_mix(random);
                let first = self.first(node);
                let count = first.len() as usize;
                choices += usize::from(count > 1);
                let is_ending = choices > MOST_CHOICES || (count > WIDE && random >> 63 == 0);
                let byte = match is_ending {
                    true => self.towards_end(node).map(|(byte, _)| byte),
                    false => first.iter().nth(random as u32 as usize % count.max(1)),
                };
                let Some(byte) = byte else { return text };
                text.push(byte);
                node = self.step(node, byte);
            }
        })
    }
}
