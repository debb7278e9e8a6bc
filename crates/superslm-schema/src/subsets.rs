//! Steps through the sets of states that a pattern's nondeterministic automaton can be in.
//!
//! `regex_automata` can bound the memory that this takes, but not the time, and both grow with the square of a count.

use regex_automata::nfa::thompson::{self, NFA};
use regex_automata::util::primitives::StateID;
use rustc_hash::FxHashSet;
use superslm_core::small_sort;

use crate::limits::PATTERN_STEPS;

/// One state of a deterministic automaton.
#[derive(Debug)]
pub(crate) struct State {
    pub(crate) accepts: bool,
    pub(crate) next: [Option<u16>; 256],
}

/// One way through the pattern: its state, and that of each look-ahead which it has passed, in order.
type Thread = (StateID, Vec<(usize, u16)>);

/// Where the automaton is after some text.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Subset {
    threads: Vec<Thread>,
    /// Stands for the last byte, as far as `^` and `\b` care.
    last: Option<u8>,
}

pub(crate) struct Subsets {
    nfa: NFA,
    /// For each capture group: whether the text from there must be in a language or must not, and its states.
    look_aheads: Vec<(bool, Vec<State>)>,
    /// The count of `steps` at which each state was last found, with no look-ahead passed.
    found_at: Vec<usize>,
    /// The work so far: one for each look at a state.
    pub(crate) steps: usize,
}

impl Subsets {
    pub(crate) fn new(nfa: NFA, look_aheads: Vec<(bool, Vec<State>)>) -> Self {
        Self { found_at: vec![0; nfa.states().len()], nfa, look_aheads, steps: 0 }
    }

    pub(crate) fn start(&self) -> Subset {
        Subset { threads: vec![(self.nfa.start_anchored(), Vec::new())], last: None }
    }

    pub(crate) fn accepts(&mut self, subset: &Subset) -> bool {
        self.closure(subset, None).iter().any(|(state, passed)| {
            let holds = |&(index, state): &(usize, u16)| {
                let (must_match, states) = &self.look_aheads[index];
                states[usize::from(state)].accepts == *must_match
            };
            matches!(self.nfa.state(*state), thompson::State::Match { .. }) && passed.iter().all(holds)
        })
    }

    /// The `number` of the subset that each byte leads to.
    pub(crate) fn next(&mut self, subset: &Subset, mut number: impl FnMut(Subset) -> u16) -> [Option<u16>; 256] {
        let closures = [b' ', b'a'].map(|byte| self.closure(subset, Some(byte)));
        let (classes, sees_words) = (self.nfa.byte_classes(), self.nfa.look_set_any().contains_word());
        let mut next = [None; 256];
        for byte in 0..=u8::MAX {
            // A look-ahead may tell apart bytes that the pattern itself does not.
            if byte > 0 && classes.get(byte) == classes.get(byte - 1) && self.look_aheads.is_empty() {
                next[usize::from(byte)] = next[usize::from(byte - 1)];
                continue;
            }
            let is_word = sees_words && (byte.is_ascii_alphanumeric() || byte == b'_');
            let closure = &closures[usize::from(is_word)];
            let mut threads: Vec<_> = closure.iter().filter_map(|thread| self.follow(thread, byte)).collect();
            self.steps += closure.len() + threads.iter().map(|(_, passed)| 4 + 4 * passed.len()).sum::<usize>();
            small_sort(&mut threads);
            threads.dedup();
            let last = Some(if is_word { b'a' } else { b' ' });
            next[usize::from(byte)] = (!threads.is_empty()).then(|| number(Subset { threads, last }));
        }
        next
    }

    /// The threads that `subset` reaches without reading, if `next` follows.
    fn closure(&mut self, subset: &Subset, next: Option<u8>) -> Vec<Thread> {
        let around: Vec<_> = subset.last.into_iter().chain(next).collect();
        let (mut waiting, mut reached, began) = (subset.threads.clone(), Vec::new(), self.steps);
        let mut found = FxHashSet::default();
        while let Some((state, mut passed)) = waiting.pop().filter(|_| self.steps <= PATTERN_STEPS) {
            self.steps += 1 + 16 * passed.len();
            let is_new = match passed.is_empty() {
                true => std::mem::replace(&mut self.found_at[state], self.steps) <= began,
                false => found.insert((state, passed.clone())),
            };
            let mut go_to = |states: &[StateID], passed: &Vec<_>| {
                waiting.extend(states.iter().map(|&state| (state, passed.clone())))
            };
            match *self.nfa.state(state) {
                _ if !is_new => {}
                thompson::State::Union { ref alternates } => go_to(alternates, &passed),
                thompson::State::BinaryUnion { alt1, alt2 } => go_to(&[alt1, alt2], &passed),
                thompson::State::Capture { next, group_index, .. } => {
                    if let Some(index) = group_index.as_usize().checked_sub(1)
                        && let Err(place) = passed.binary_search(&(index, 0))
                    {
                        passed.insert(place, (index, 0));
                    }
                    go_to(&[next], &passed);
                }
                thompson::State::Look { look, next } => {
                    let holds = self.nfa.look_matcher().matches(look, &around, usize::from(subset.last.is_some()));
                    go_to(holds.then_some(next).as_slice(), &passed);
                }
                _ => reached.push((state, passed)),
            }
        }
        reached
    }

    fn follow(&self, (state, passed): &Thread, byte: u8) -> Option<Thread> {
        let next = match self.nfa.state(*state) {
            thompson::State::ByteRange { trans } => trans.matches_byte(byte).then_some(trans.next),
            thompson::State::Sparse(transitions) => transitions.matches_byte(byte),
            thompson::State::Dense(transitions) => transitions.matches_byte(byte),
            _ => None,
        }?;
        let mut open = Vec::new();
        for &(index, state) in passed {
            let (must_match, states) = &self.look_aheads[index];
            match states[usize::from(state)].next[usize::from(byte)] {
                Some(state) => open.push((index, state)),
                None if *must_match => return None,
                None => {}
            }
        }
        small_sort(&mut open);
        open.dedup();
        Some((next, open))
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
            let oracle = PikeVM::new(&translate(&pattern).unwrap().regex).unwrap();
            let mut cache = oracle.create_cache();
            for text in &texts {
                assert_eq!(language.has(text), oracle.is_match(&mut cache, text.as_str()), "{pattern:?} in {text:?}");
            }
        }
    }
}
