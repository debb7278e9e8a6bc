//! Sets of strings, as deterministic automata over their UTF-8.

use std::hash::Hash;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use rustc_hash::FxHashMap;

use crate::limits::PATTERN_STATES;
use crate::pattern::translate;

/// What the regex compiler may use on the way to a pattern's automaton.
const COMPILER_BYTES: Option<usize> = Some(8 << 20);

/// State 0 is the start. Some states may lead nowhere.
#[derive(Debug)]
pub(crate) struct Language {
    pub(crate) states: Vec<State>,
    /// Whether it is known to have every string.
    pub(crate) is_universal: bool,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) accepts: bool,
    pub(crate) next: [Option<u16>; 256],
}

fn too_large() -> String {
    format!("is too large: the limit is {PATTERN_STATES} states, so leave long counts to `maxLength`")
}

impl Language {
    pub(crate) fn universal() -> Self {
        Self { is_universal: true, ..Self::compile("(?s:.)*").expect("it is well formed") }
    }

    /// The strings that `pattern` matches from end to end. The error says what is wrong with it.
    pub(crate) fn whole(pattern: &str) -> Result<Self, String> {
        Self::compile(&translate(pattern)?)
    }

    /// The strings in which `pattern` matches somewhere.
    pub(crate) fn containing(pattern: &str) -> Result<Self, String> {
        let pattern = translate(pattern)?;
        // Parsed alone first, or a stray bracket could close the group around it.
        regex_automata::util::syntax::parse(&pattern).map_err(|error| malformed(&error))?;
        Self::compile(&format!("(?s:.)*(?:{pattern})(?s:.)*"))
    }

    fn compile(regex: &str) -> Result<Self, String> {
        let hir = regex_automata::util::syntax::parse(regex).map_err(|error| malformed(&error))?;
        let nfa = thompson::Config::new().nfa_size_limit(COMPILER_BYTES).which_captures(thompson::WhichCaptures::None);
        let nfa = thompson::Compiler::new().configure(nfa).build_from_hir(&hir).map_err(|_| too_large())?;
        let config = dense::Config::new().match_kind(MatchKind::All).start_kind(StartKind::Anchored).accelerate(false);
        let config = config.dfa_size_limit(COMPILER_BYTES).determinize_size_limit(COMPILER_BYTES);
        let dfa = dense::Builder::new().configure(config).build_from_nfa(&nfa).map_err(|_| too_large())?;
        let start =
            dfa.start_state(&start::Config::new().anchored(Anchored::Yes)).map_err(|error| malformed(&error))?;
        let next = |state, byte| Some(dfa.next_state(state, byte)).filter(|&next| !dfa.is_dead_state(next));
        Self::explore(start, next, |state| dfa.is_match_state(dfa.next_eoi_state(state)))
    }

    /// The strings that both have.
    pub(crate) fn and(&self, other: &Self) -> Result<Self, String> {
        let both = |(a, b): (u16, u16)| (&self.states[usize::from(a)], &other.states[usize::from(b)]);
        let next = |pair, byte: u8| both(pair).0.next[usize::from(byte)].zip(both(pair).1.next[usize::from(byte)]);
        Self::explore((0, 0), next, |pair| both(pair).0.accepts && both(pair).1.accepts)
    }

    fn explore<S: Copy + Eq + Hash>(
        start: S,
        next: impl Fn(S, u8) -> Option<S>,
        accepts: impl Fn(S) -> bool,
    ) -> Result<Self, String> {
        let (mut found, mut numbers, mut states) = (vec![start], FxHashMap::from_iter([(start, 0)]), Vec::new());
        while let Some(&state) = found.get(states.len()) {
            if found.len() > PATTERN_STATES {
                return Err(too_large());
            }
            let mut number = |target| {
                *numbers.entry(target).or_insert_with(|| {
                    found.push(target);
                    found.len() as u16 - 1
                })
            };
            let next = std::array::from_fn(|byte| next(state, byte as u8).map(&mut number));
            states.push(State { accepts: accepts(state), next });
        }
        Ok(Self { states, is_universal: false })
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.states.iter().any(|state| state.accepts)
    }

    pub(crate) fn has(&self, text: &str) -> bool {
        let step = |state: u16, byte| self.states[usize::from(state)].next[usize::from(byte)];
        text.bytes().try_fold(0, step).is_some_and(|state| self.states[usize::from(state)].accepts)
    }
}

/// The last line of the parser's message, since the rest shows the pattern as it was rewritten.
fn malformed(error: &impl ToString) -> String {
    let message = error.to_string();
    format!("is malformed: {}", message.lines().last().unwrap_or_default().trim_start_matches("error: "))
}
