//! A model of the API, which prefills each conversation afresh: alone, unsliced and unshared.

use superslm::{Adapter, FinishReason, Keep, Model, Turn};
use superslm_core::argmax;

const CLOSE: &str = "<|end|>\n";

/// What a sequence should be.
#[derive(Clone, Default)]
pub(super) struct Expected {
    pub(super) system: String,
    pub(super) allowance: usize,
    pub(super) turns: Vec<Remembered>,
    /// The turns as they were before the open request made room, and those that it displaced.
    pub(super) displaced: Option<(Vec<Remembered>, Vec<Turn>)>,
    /// Forgotten turns that have not been taken.
    pub(super) forgotten: Vec<Turn>,
    /// Every turn that it has had and not undone, wherever that is now.
    pub(super) all_turns: usize,
    pub(super) adapter: Option<Adapter>,
    pub(super) open: Option<Open>,
}

/// A turn, the tokens of its reply if the model gave that, and its adapter.
type Remembered = (Turn, Option<Vec<u32>>, Option<Adapter>);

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

    /// The same, with only the `newest` turns and the pinned ones, and those after the first `count` of the others.
    pub(super) fn without(&self, count: usize, newest: usize) -> (Self, Vec<Turn>) {
        let (mut kept, mut gone) = (Self { turns: Vec::new(), ..self.clone() }, Vec::new());
        for (index, turn) in self.turns.iter().enumerate() {
            if gone.len() < count && !turn.0.is_pinned() && index + newest < self.turns.len() {
                gone.push(turn.0.clone());
            } else {
                kept.turns.push(turn.clone());
            }
        }
        (kept, gone)
    }

    /// Displaces as many old turns as the sequence did, and checks that against the rule.
    pub(super) fn displace(&mut self, oracle: &Model, count: usize, newest: usize, room: usize) {
        let fits = |count| self.without(count, newest).0.used(oracle) + room <= self.allowance;
        let (most, (kept, gone)) = (self.without(usize::MAX, newest).1.len(), self.without(count, newest));
        assert!(gone.len() == count && (fits(count) || count == most));
        let older = |count| {
            let mut older = Self { open: None, ..self.without(count, newest).0 };
            older.turns.truncate(older.turns.len() - newest);
            older.used(oracle)
        };
        // The text that closes a reply counts as part of the next turn.
        let (third, slack) = ((self.allowance - older(most)) / 3, 2 * CLOSE.len());
        assert!(count == 0 || count + 1 >= most || older(0) - older(count) + slack >= third);
        if count > 0 && fits(count - 1) {
            // Only the third can have taken the last of them.
            assert!(!fits(0) && count < most && older(0) - older(count - 1) < third + slack);
        }
        self.displaced = Some((std::mem::replace(&mut self.turns, kept.turns), gone));
    }

    /// Forgets as many old turns as the sequence did, and checks that one fewer would not do.
    pub(super) fn forget_no_more_than_needed(&mut self, oracle: &Model, count: usize) {
        let fits = |count| self.without(count, 1).0.used(oracle) <= self.allowance;
        assert!(fits(count) && (count == 0 || !fits(count - 1)));
        let (kept, gone) = self.without(count, 1);
        self.turns = kept.turns;
        self.forgotten.extend(gone);
    }

    /// The turn that displaced others is over, and `turn` is what came of it.
    pub(super) fn settle(&mut self, turn: Option<Remembered>) {
        self.forgotten.extend(self.displaced.take().into_iter().flat_map(|(_, gone)| gone));
        self.all_turns += usize::from(turn.is_some());
        self.turns.extend(turn);
    }

    /// Says whether there was an open request.
    pub(super) fn cancel(&mut self) -> bool {
        if let Some((turns, _)) = self.displaced.take() {
            self.turns = turns;
        }
        self.open.take().is_some()
    }
}
