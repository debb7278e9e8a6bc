//! Steps through the sets of states that a pattern's nondeterministic automaton can be in.
//!
//! `regex_automata` can bound the memory that this takes, but not the time, and both grow with the square of a count.

use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::primitives::StateID;

/// Where the automaton is after some text.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Subset {
    states: Vec<StateID>,
    /// Stands for the last byte, as far as `^` and `\b` care.
    last: Option<u8>,
}

pub(crate) struct Subsets {
    nfa: NFA,
    /// The count of `steps` at which each state was last found.
    found_at: Vec<usize>,
    /// The work so far: one for each look at a state.
    pub(crate) steps: usize,
}

impl Subsets {
    pub(crate) fn new(nfa: NFA) -> Self {
        Self { found_at: vec![0; nfa.states().len()], nfa, steps: 0 }
    }

    pub(crate) fn start(&self) -> Subset {
        Subset { states: vec![self.nfa.start_anchored()], last: None }
    }

    pub(crate) fn accepts(&mut self, subset: &Subset) -> bool {
        self.closure(subset, None).iter().any(|&state| matches!(self.nfa.state(state), State::Match { .. }))
    }

    /// The `number` of the subset that each byte leads to.
    pub(crate) fn next(&mut self, subset: &Subset, mut number: impl FnMut(Subset) -> u16) -> [Option<u16>; 256] {
        let closures = [b' ', b'a'].map(|byte| self.closure(subset, Some(byte)));
        let (classes, sees_words) = (self.nfa.byte_classes(), self.nfa.look_set_any().contains_word());
        let mut by_class = [None; 256];
        for byte in classes.representatives(..).filter_map(|unit| unit.as_u8()) {
            let is_word = sees_words && (byte.is_ascii_alphanumeric() || byte == b'_');
            let closure = &closures[usize::from(is_word)];
            let mut states: Vec<_> = closure.iter().filter_map(|&state| follow(self.nfa.state(state), byte)).collect();
            self.steps += closure.len() + 4 * states.len();
            states.sort_unstable();
            states.dedup();
            let last = Some(if is_word { b'a' } else { b' ' });
            by_class[usize::from(classes.get(byte))] = (!states.is_empty()).then(|| number(Subset { states, last }));
        }
        std::array::from_fn(|byte| by_class[usize::from(classes.get(byte as u8))])
    }

    /// The states that `subset` reaches without reading, if `next` follows.
    fn closure(&mut self, subset: &Subset, next: Option<u8>) -> Vec<StateID> {
        let around: Vec<_> = subset.last.into_iter().chain(next).collect();
        let (mut waiting, mut reached, began) = (subset.states.clone(), Vec::new(), self.steps);
        while let Some(state) = waiting.pop() {
            self.steps += 1;
            if std::mem::replace(&mut self.found_at[state], self.steps) > began {
                continue;
            }
            match *self.nfa.state(state) {
                State::Union { ref alternates } => waiting.extend(alternates),
                State::BinaryUnion { alt1, alt2 } => waiting.extend([alt1, alt2]),
                State::Capture { next, .. } => waiting.push(next),
                State::Look { look, next } => {
                    let holds = self.nfa.look_matcher().matches(look, &around, usize::from(subset.last.is_some()));
                    waiting.extend(holds.then_some(next));
                }
                _ => reached.push(state),
            }
        }
        reached
    }
}

fn follow(state: &State, byte: u8) -> Option<StateID> {
    match state {
        State::ByteRange { trans } => trans.matches_byte(byte).then_some(trans.next),
        State::Sparse(transitions) => transitions.matches_byte(byte),
        State::Dense(transitions) => transitions.matches_byte(byte),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use regex_automata::nfa::thompson::pikevm::PikeVM;

    use crate::language::Language;
    use crate::pattern::translate;

    #[test]
    fn a_language_has_the_strings_in_which_a_search_finds_its_pattern() {
        let atoms = ["a", "é", ".", "[^a]*", "^", "$", r"\b", "(a|_ )+", "(a?){2}", "|"];
        let longer = |texts: &Vec<String>, pieces: &[&str]| {
            texts.iter().flat_map(|text| pieces.iter().map(move |piece| format!("{text}{piece}"))).collect()
        };
        let up_to_three = |pieces: &[&str]| -> Vec<String> {
            std::iter::successors(Some(vec![String::new()]), |texts| Some(longer(texts, pieces)))
                .take(4)
                .flatten()
                .collect()
        };
        let texts = up_to_three(&["a", "_", " ", "é", "\n"]);
        for pattern in up_to_three(&atoms) {
            let language = Language::containing(&pattern).unwrap();
            let oracle = PikeVM::new(&translate(&pattern).unwrap()).unwrap();
            let mut cache = oracle.create_cache();
            for text in &texts {
                assert_eq!(language.has(text), oracle.is_match(&mut cache, text.as_str()), "{pattern:?} in {text:?}");
            }
        }
    }
}
