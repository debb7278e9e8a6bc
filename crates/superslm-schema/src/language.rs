//! Sets of strings, as deterministic automata over their UTF-8.

use std::hash::Hash;

use regex_automata::nfa::thompson;
use rustc_hash::FxHashMap;

use crate::limits::{PATTERN_STATES, PATTERN_STEPS};
use crate::pattern::{Translation, translate};
use crate::subsets::{State, Subsets};

/// What the regex compiler may use. A pattern that needs more has far too many states.
const COMPILER_BYTES: Option<usize> = Some(4 << 20);
/// About what the parser spends on a byte, and the compiler on a state, in the steps of [`Subsets`].
const STEPS_TO_BUILD: usize = 32;

/// State 0 is the start. Some states may lead nowhere.
#[derive(Debug)]
pub(crate) struct Language {
    pub(crate) states: Vec<State>,
    /// Whether it is known to have every string.
    pub(crate) is_universal: bool,
    /// The work that compiling its pattern took.
    pub(crate) steps: usize,
}

fn too_large() -> String {
    format!("is too large: the limit is {PATTERN_STATES} states, so leave long counts to `maxLength`")
}

impl Language {
    pub(crate) fn universal() -> Self {
        Self { is_universal: true, ..Self::compile("(?s:.)*", Vec::new()).expect("it is well formed") }
    }

    /// The strings that `pattern` matches from end to end. The error says what is wrong with it.
    pub(crate) fn whole(pattern: &str) -> Result<Self, String> {
        Self::among(pattern, "")
    }

    /// The strings in which `pattern` matches somewhere.
    pub(crate) fn containing(pattern: &str) -> Result<Self, String> {
        Self::among(pattern, "(?s:.)*")
    }

    fn among(pattern: &str, around: &str) -> Result<Self, String> {
        let Translation { regex, look_aheads } = translate(pattern)?;
        // Parsed alone first, or a stray bracket could close the group around it.
        regex_automata::util::syntax::parse(&regex).map_err(|error| malformed(&error))?;
        let compile =
            |(must_match, regex)| Ok((must_match, Self::compile(&format!("(?:{regex})(?s:.)*"), Vec::new())?));
        let look_aheads = look_aheads.into_iter().map(compile).collect::<Result<_, String>>()?;
        Self::compile(&format!("{around}(?:{regex}){around}"), look_aheads)
    }

    /// The strings along which `step` leads from `start` to a state that it `accepts`.
    pub(crate) fn of_states<S: Clone + Eq + Hash>(
        start: S,
        mut step: impl FnMut(&S, u8) -> Option<S>,
        accepts: impl Fn(&S) -> bool,
    ) -> Result<Self, String> {
        let states = explore(start, |state, number| {
            Ok(State {
                accepts: accepts(state),
                next: std::array::from_fn(|byte| step(state, byte as u8).map(&mut *number)),
            })
        })?;
        Ok(Self { states, is_universal: false, steps: 0 })
    }

    fn compile(regex: &str, look_aheads: Vec<(bool, Self)>) -> Result<Self, String> {
        let hir = regex_automata::util::syntax::parse(regex).map_err(|error| malformed(&error))?;
        let captures =
            if look_aheads.is_empty() { thompson::WhichCaptures::None } else { thompson::WhichCaptures::All };
        let nfa = thompson::Config::new().nfa_size_limit(COMPILER_BYTES).which_captures(captures);
        let nfa = thompson::Compiler::new().configure(nfa).build_from_hir(&hir).map_err(|_| too_large())?;
        let built = STEPS_TO_BUILD * (regex.len() + nfa.states().len())
            + look_aheads.iter().map(|(_, language)| language.steps).sum::<usize>();
        let mut subsets = Subsets::new(
            nfa,
            look_aheads.into_iter().map(|(must_match, language)| (must_match, language.states)).collect(),
        );
        let states = explore(subsets.start(), |subset, number| {
            let state = State { accepts: subsets.accepts(subset), next: subsets.next(subset, number) };
            if built + subsets.steps > PATTERN_STEPS {
                let remedy = "anchor it with ^ and $, and leave long counts to `maxLength`";
                return Err(format!("is too large: the limit is {PATTERN_STEPS} steps to compile, so {remedy}"));
            }
            Ok(state)
        })?;
        Ok(Self { states, is_universal: false, steps: built + subsets.steps })
    }

    /// The strings that both have.
    pub(crate) fn and(&self, other: &Self) -> Result<Self, String> {
        let states = |&(a, b): &(u16, u16)| (&self.states[usize::from(a)], &other.states[usize::from(b)]);
        let step = |pair: &_, byte| states(pair).0.next[usize::from(byte)].zip(states(pair).1.next[usize::from(byte)]);
        Self::of_states((0, 0), step, |pair| states(pair).0.accepts && states(pair).1.accepts)
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.states.iter().any(|state| state.accepts)
    }

    pub(crate) fn has(&self, text: &str) -> bool {
        let step = |state: u16, byte| self.states[usize::from(state)].next[usize::from(byte)];
        text.bytes().try_fold(0, step).is_some_and(|state| self.states[usize::from(state)].accepts)
    }
}

/// Every state that `start` leads to. `describe` is given a state, and a way to number those that follow it.
fn explore<S: Clone + Eq + Hash>(
    start: S,
    mut describe: impl FnMut(&S, &mut dyn FnMut(S) -> u16) -> Result<State, String>,
) -> Result<Vec<State>, String> {
    let (mut found, mut numbers, mut states) = (vec![start.clone()], FxHashMap::from_iter([(start, 0)]), Vec::new());
    while let Some(state) = found.get(states.len()).cloned() {
        if found.len() > PATTERN_STATES {
            return Err(too_large());
        }
        let mut number = |target| {
            *numbers.entry(target).or_insert_with_key(|target: &S| {
                found.push(target.clone());
                found.len() as u16 - 1
            })
        };
        states.push(describe(&state, &mut number)?);
    }
    Ok(states)
}

/// The last line of the parser's message, since the rest shows the pattern as it was rewritten.
fn malformed(error: &impl ToString) -> String {
    let message = error.to_string();
    format!("is malformed: {}", message.lines().last().unwrap_or_default().trim_start_matches("error: "))
}
