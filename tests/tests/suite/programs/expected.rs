//! A model of the API, which prefills each conversation afresh: alone, unsliced and unshared.

use superslm::{Adapter, FinishReason, Keep, Model, Turn};
use superslm_core::argmax;

const CLOSE: &str = "<|end|>\n";

/// What a sequence should be.
#[derive(Clone)]
pub(super) struct Expected {
    pub(super) system: String,
    pub(super) allowance: usize,
    /// Each with the tokens of its reply, if the model gave that, and its adapter.
    pub(super) turns: Vec<(Turn, Option<Vec<u32>>, Option<Adapter>)>,
    pub(super) adapter: Option<Adapter>,
    pub(super) open: Option<Open>,
}

#[derive(Clone)]
pub(super) struct Open {
    pub(super) line: &'static str,
    pub(super) context: &'static str,
    pub(super) stop: Option<&'static str>,
    pub(super) max_tokens: usize,
    /// Tokens that were said on another prefix.
    pub(super) generated: Vec<u32>,
    pub(super) streamed: String,
    pub(super) adapter: Option<Adapter>,
}

fn message(role: &str, text: &str) -> String {
    format!("<|start|>{role}\n{text}{CLOSE}")
}

impl Expected {
    /// Every token up to the open reply, or to the end. Text is tokenised whole from one reply to the next.
    pub(super) fn tokens(&self, oracle: &Model) -> Vec<u32> {
        let (mut tokens, mut text, mut close) = (Vec::new(), message("system", &self.system), "");
        let ask = |request: &str| message("user", request) + "<|start|>assistant\n";
        for (turn, reply, _) in &self.turns {
            text += std::mem::take(&mut close);
            match reply {
                Some(reply) => {
                    tokens.extend(oracle.tokenize_trusted(&(text + &ask(turn.request().unwrap()))).unwrap());
                    tokens.extend(reply);
                    (text, close) = (String::new(), CLOSE);
                }
                None => {
                    text += &(message("user", turn.request().unwrap()) + &message("assistant", turn.reply().unwrap()))
                }
            }
        }
        if let Some(Open { line, context, .. }) = &self.open {
            text = text + close + &ask(&[*context, if context.is_empty() { "" } else { "\n\n" }, line].concat());
        }
        [tokens, oracle.tokenize_trusted(&text).unwrap()].concat()
    }

    /// The logits after its tokens and `more`, each turn fed with its own adapter.
    pub(super) fn logits_afresh(&self, oracle: &Model, more: &[u32]) -> Vec<i32> {
        let tokens = [&self.tokens(oracle), more].concat();
        let mut sequence = oracle.sequence().tokens(tokens.len()).build().unwrap();
        let last = self.open.as_ref().map_or(&self.adapter, |open| &open.adapter);
        let mut done = 0;
        for (count, next) in self.turns.iter().map(|(.., adapter)| adapter).chain([last]).enumerate() {
            // The system turn's last line feed goes with the first turn.
            let before = Self { turns: self.turns[..count].to_vec(), open: None, ..self.clone() };
            let end = before.tokens(oracle).len() - usize::from(count == 0);
            sequence
                .feed_tokens(&tokens[done..end], Keep::Nothing)
                .and_then(|()| sequence.set_adapter(next.as_ref()))
                .unwrap();
            done = end;
        }
        sequence.feed_tokens(&tokens[done..], Keep::Logits).and_then(|()| sequence.flush()).unwrap();
        sequence.logits().unwrap().to_vec()
    }

    /// The tokens in use after the system turn.
    pub(super) fn used(&self, oracle: &Model) -> usize {
        self.tokens(oracle).len() - oracle.tokenize_trusted(&message("system", &self.system)).unwrap().len()
    }

    /// The open reply, to its end: its tokens, its text, and why it ends.
    pub(super) fn reply(&self, oracle: &Model) -> (Vec<u32>, String, FinishReason) {
        let (open, room) = (self.open.as_ref().unwrap(), self.allowance - self.used(oracle));
        let mut generated = open.generated.clone();
        loop {
            let text = oracle.detokenize(&generated).unwrap();
            if let Some(cut) = open.stop.and_then(|stop| text.find(stop)) {
                return (generated, text[..cut].to_owned(), FinishReason::Stop);
            } else if generated.len() == open.max_tokens || generated.len() == room {
                let reason =
                    if generated.len() == open.max_tokens { FinishReason::TokenLimit } else { FinishReason::Full };
                return (generated, text, reason);
            }
            match argmax(&self.logits_afresh(oracle, &generated)[..960]) {
                959 => return (generated, text, FinishReason::End),
                token => generated.push(token),
            }
        }
    }

    /// Drops as many old turns as the sequence did, and checks that against the rule.
    pub(super) fn forget(&mut self, oracle: &Model, remembered: usize, newest: usize, room: usize) {
        let is_full = self.used(oracle) + room > self.allowance;
        let forgotten = self.turns.len() + usize::from(self.open.is_some()) - remembered;
        self.turns.drain(..forgotten);
        assert_eq!(forgotten > 0, is_full && remembered + forgotten > 1);
        if forgotten > 0 && remembered > 1 {
            let older = Self { turns: self.turns[..self.turns.len() - newest].to_vec(), open: None, ..self.clone() };
            assert!(older.used(oracle) <= self.allowance / 2 && self.used(oracle) + room <= self.allowance);
        }
    }
}
