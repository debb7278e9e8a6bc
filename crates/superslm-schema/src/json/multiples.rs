//! Numbers that are multiples of another, and numbers that have only one spelling.

use std::sync::Arc;

use super::numbers::{self, Bound, Decimal, EXACT_DIGITS};
use super::rules::Rules;
use super::{Compiler, Result};
use crate::automaton::{Node, UNBOUNDED};
use crate::language::Language;

/// The digits that such a number has before its point and after it, if it may have a fraction. A double holds them all.
const WHOLE_DIGITS: u32 = EXACT_DIGITS - PLACES;
const PLACES: u32 = 6;

/// `factor * 10^zeros / 10^PLACES`, where the factor does not end in a zero.
#[derive(Debug, Clone, Copy)]
pub(super) struct Step {
    factor: u64,
    zeros: u32,
}

/// What matters of the digits so far.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Digits {
    /// Of all but the last `zeros`, of which there are no more than the step has.
    remainder: u64,
    zeros: u32,
    /// How many have followed the point.
    places: Option<u32>,
    has_begun: bool,
    ends_in_zero: bool,
}

impl Step {
    const FINEST: Self = Self { factor: 1, zeros: 0 };

    /// There is none for a number that is not positive, or has too many digits.
    pub(super) fn new(number: Decimal) -> Option<Self> {
        let (scaled, is_exact) = number.scaled(PLACES as i32);
        let mut step = Self { factor: u64::try_from(scaled).ok().filter(|&units| units > 0 && is_exact)?, zeros: 0 };
        while step.factor.is_multiple_of(10) {
            step = Self { factor: step.factor / 10, zeros: step.zeros + 1 };
        }
        Some(step)
    }

    pub(super) fn is_whole(self) -> bool {
        self.zeros >= PLACES
    }

    pub(super) fn divides(self, number: Decimal) -> bool {
        number.is_multiple(self.factor, PLACES as i32 - self.zeros as i32)
    }

    fn after(self, mut digits: Digits, digit: u8) -> Digits {
        if digit == 0 && digits.zeros < self.zeros {
            digits.zeros += 1;
        } else {
            let shift = if digit == 0 { 1 } else { 1 + std::mem::take(&mut digits.zeros) };
            let number = u128::from(digits.remainder) * 10u128.pow(shift) + u128::from(digit);
            digits.remainder = (number % u128::from(self.factor)) as u64;
        }
        Digits { has_begun: digits.has_begun || digit > 0, ..digits }
    }

    fn ends(self, digits: Digits) -> bool {
        let last = (digits.places.unwrap_or(0)..PLACES).fold(digits, |digits, _| self.after(digits, 0));
        !last.has_begun || (last.remainder, last.zeros) == (0, self.zeros)
    }
}

impl<'a> Compiler<'a, '_> {
    pub(super) fn number(&mut self, rules: &Rules<'a>, has_fraction: bool) -> Result<Node> {
        if rules.steps.is_empty() && !(self.is_canonical && has_fraction) {
            return Ok(numbers::write(self.automaton, &rules.bounds, has_fraction, rules.is_single));
        }
        let most = 10i128.pow(if has_fraction { WHOLE_DIGITS } else { EXACT_DIGITS }) - 1;
        let bounds = [&rules.bounds[..], &Bound::between(-most, most)].concat();
        let mut node = numbers::write(self.automaton, &bounds, has_fraction, true);
        if rules.steps.is_empty() {
            return Ok(self.multiples(node, Step::FINEST)?.unwrap_or(Node::DEAD));
        }
        for (step, owner) in &rules.steps {
            let problem = "has too many digits for so wide a range: lower `maximum`, and raise `minimum`";
            node = self.multiples(node, *step)?.ok_or_else(|| owner.error("multipleOf", problem))?;
        }
        Ok(node)
    }

    /// Those of `numbers` that are multiples of `step`, unless that takes too many states.
    fn multiples(&mut self, numbers: Node, step: Step) -> Result<Option<Node>> {
        let (automaton, is_canonical) = (&mut *self.automaton, self.is_canonical);
        let start = (numbers, automaton.accepts(numbers), Digits::default());
        let next = |&(node, _, digits): &(Node, bool, Digits), byte| {
            let node = Some(automaton.step(node, byte)).filter(|&node| node != Node::DEAD)?;
            let digits = match byte {
                b'-' => digits,
                b'.' => Digits { places: Some(0), ..digits },
                _ => Digits {
                    places: digits.places.map(|places| places + 1),
                    ends_in_zero: is_canonical && digits.places.is_some() && byte == b'0',
                    ..step.after(digits, byte - b'0')
                },
            };
            (digits.places <= Some(PLACES)).then_some((node, automaton.accepts(node), digits))
        };
        let accepts =
            |&(_, is_number, digits): &(Node, bool, Digits)| is_number && !digits.ends_in_zero && step.ends(digits);
        let Ok(language) = Language::of_states(start, next, accepts) else { return Ok(None) };
        self.count_visits(language.states.len())?;
        self.automaton.text(&Arc::new(language), 0..=UNBOUNDED, None).map(Some)
    }
}
