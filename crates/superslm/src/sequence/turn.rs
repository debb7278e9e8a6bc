use std::ops::Range;

use superslm_format::Vocabulary;

use crate::text::TextStream;
use crate::{FinishReason, Reply};

/// A request and its reply, which are the last tokens of a sequence.
#[derive(Debug)]
pub(super) struct Turn {
    prompt: Range<usize>,
    /// The most tokens in the reply, and the reason to give on reaching them.
    limit: (usize, FinishReason),
    finish_reason: Option<FinishReason>,
}

impl Turn {
    pub(super) fn new(prompt: Range<usize>, max_tokens: usize, room: usize) -> Self {
        let limit =
            if max_tokens <= room { (max_tokens, FinishReason::TokenLimit) } else { (room, FinishReason::Full) };
        Self { prompt, limit, finish_reason: None }
    }

    pub(super) fn has_begun(&self, tokens: &[u32]) -> bool {
        tokens.len() > self.prompt.end
    }

    pub(super) fn is_finished(&self) -> bool {
        self.finish_reason.is_some()
    }

    /// Adds the decoder's choice to the reply, or ends the reply.
    pub(super) fn accept(
        &mut self,
        vocabulary: &Vocabulary<'_>,
        token: u32,
        tokens: &mut Vec<u32>,
        text: &mut TextStream,
    ) {
        let (limit, reason) = self.limit;
        if limit > 0 && vocabulary.ends.contains(&token) {
            self.finish_reason = Some(FinishReason::End);
            return;
        }
        if limit > 0 {
            tokens.push(token);
            text.push_token(vocabulary, token);
        }
        if tokens.len() - self.prompt.end == limit {
            self.finish_reason = Some(reason);
        }
    }

    pub(super) fn reply(&self, tokens: &[u32], text: &str) -> Option<Reply> {
        self.finish_reason.map(|finish_reason| Reply {
            text: text.to_owned(),
            tokens: tokens[self.prompt.end..].to_vec(),
            prompt_tokens: tokens[self.prompt.clone()].to_vec(),
            finish_reason,
        })
    }
}
