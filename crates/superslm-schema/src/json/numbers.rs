//! Numbers within bounds, digit by digit. Bounds are compared as decimals, so no float rounds them.

use std::cmp::Ordering;

use serde_json::Number;

use crate::automaton::{Automaton, Node};

/// Digits that survive being read as a double, and so keep a number on its side of a bound.
pub(super) const EXACT_DIGITS: u32 = 15;
/// Digits before the point where no bound says otherwise, which fit 64 bits; and after it, where there is no bound.
const FREE_DIGITS: u32 = 18;

/// `digits * 10^exponent`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Decimal {
    digits: i128,
    exponent: i32,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Bound {
    value: Decimal,
    is_upper: bool,
    is_exclusive: bool,
}

fn power(exponent: u32) -> i128 {
    10i128.saturating_pow(exponent)
}

impl Decimal {
    pub(super) fn new(number: &Number) -> Self {
        let text = number.to_string();
        let (text, exponent) =
            text.split_once(['e', 'E']).map_or((&*text, 0), |(text, exponent)| (text, exponent.parse().unwrap_or(0)));
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let fraction = &fraction[..fraction.len().min(24)];
        let digits =
            [whole, fraction].concat().parse().unwrap_or(if whole.starts_with('-') { -i128::MAX } else { i128::MAX });
        Self { digits, exponent: i32::saturating_sub(exponent, fraction.len() as i32) }
    }

    /// Times `10^places`, rounded down, and whether that was exact. It stops at the ends of the type.
    pub(super) fn scaled(self, places: i32) -> (i128, bool) {
        let exponent = self.exponent.saturating_add(places);
        let factor = power(exponent.unsigned_abs());
        if exponent >= 0 {
            (self.digits.saturating_mul(factor), true)
        } else {
            (self.digits.div_euclid(factor), self.digits % factor == 0)
        }
    }

    /// Whether it is a multiple of `factor` once it is times `10^places`.
    pub(super) fn is_multiple(self, factor: u64, places: i32) -> bool {
        // No factor has more twos or fives than this.
        let zeros = self.exponent.saturating_add(places).clamp(0, 64);
        let (digits, is_exact) = self.scaled(places.min(self.exponent.saturating_neg()));
        let factor = i128::from(factor);
        is_exact && (0..zeros).fold(digits % factor, |remainder, _| remainder * 10 % factor) == 0
    }

    pub(super) fn is_integer(self) -> bool {
        self.scaled(0).1
    }

    pub(super) fn compare(self, other: Self) -> Ordering {
        let places = self.exponent.min(other.exponent).saturating_neg();
        self.scaled(places).0.cmp(&other.scaled(places).0)
    }
}

impl Bound {
    pub(super) fn new(number: &Number, is_upper: bool, is_exclusive: bool) -> Self {
        Self { value: Decimal::new(number), is_upper, is_exclusive }
    }

    pub(super) fn between(least: i128, most: i128) -> [Self; 2] {
        [(least, false), (most, true)].map(|(digits, is_upper)| Self {
            value: Decimal { digits, exponent: 0 },
            is_upper,
            is_exclusive: false,
        })
    }

    pub(super) fn admits(self, value: Decimal) -> bool {
        match value.compare(self.value) {
            Ordering::Equal => !self.is_exclusive,
            order => (order == Ordering::Less) == self.is_upper,
        }
    }

    /// Whether no number is within both.
    pub(super) fn excludes(self, other: Self) -> bool {
        self.is_upper != other.is_upper && !(self.admits(other.value) && other.admits(self.value))
    }

    /// The last multiple of `10^-places` that is within it, times `10^places`.
    fn last(self, places: u32) -> i128 {
        match (self.value.scaled(places as i32), self.is_upper) {
            ((floor, is_exact), true) => floor.saturating_sub((is_exact && self.is_exclusive).into()),
            ((floor, is_exact), false) => floor.saturating_add((!is_exact || self.is_exclusive).into()),
        }
    }
}

/// The numbers within `bounds`. Only one with no bounds may have an exponent, and only if it is not `is_single`.
pub(super) fn write(automaton: &mut Automaton, bounds: &[Bound], has_fraction: bool, is_single: bool) -> Node {
    let whole_digits = |bound: &Bound| bound.last(0).unsigned_abs().checked_ilog10().map_or(1, |log| log + 1);
    // A bound that is too large to come near, such as a float's own, does not cost the fraction its digits.
    let nearest = bounds.iter().map(whole_digits).filter(|&digits| digits <= FREE_DIGITS).max();
    let places = nearest.map_or(FREE_DIGITS, |digits| EXACT_DIGITS.saturating_sub(digits)) * u32::from(has_fraction);
    let side = |is_upper| bounds.iter().filter(move |bound| bound.is_upper == is_upper).map(|bound| bound.last(places));
    let free = power(FREE_DIGITS + places) - 1;
    let (least, most) = (side(false).max(), side(true).min());
    let beyond = |bound: Option<i128>| bound.unwrap_or(0).saturating_mul(10);
    let (least, most) = (least.unwrap_or(beyond(most).min(-free)), most.unwrap_or(beyond(least).max(free)));
    let (least, most) = if has_fraction { (least.max(-free), most.min(free)) } else { (least.max(-i128::MAX), most) };

    let positive = magnitudes(automaton, least.max(0), most, places);
    let (sign, negative) =
        (automaton.literal(b"-"), magnitudes(automaton, most.saturating_neg().max(1), -least, places));
    let negative = automaton.then(sign, negative);
    let number = automaton.either(positive, negative);
    if !has_fraction || !bounds.is_empty() || is_single {
        return number;
    }
    let (letter, sign, digit) = (automaton.byte(*b"eE"), automaton.byte(*b"+-"), automaton.byte(b'0'..=b'9'));
    let exponent = [letter, automaton.optional(sign), automaton.repeat(digit, 1, 2)];
    let exponent = automaton.sequence(exponent);
    let exponent = automaton.optional(exponent);
    automaton.then(number, exponent)
}

/// The numbers from `least` to `most`, which are not negative, and are in units of `10^-places`.
fn magnitudes(automaton: &mut Automaton, least: i128, most: i128, places: u32) -> Node {
    let mut options = Vec::new();
    for whole in (1..=39 - places).take_while(|&whole| whole == 1 || power(whole + places - 1) <= most) {
        let (first, last) = (if whole == 1 { 0 } else { power(whole + places - 1) }, power(whole + places) - 1);
        let (least, most) = (least.max(first), most.min(last));
        if least <= most {
            let [least, most] = [least, most].map(|end| format!("{end:0width$}", width = (whole + places) as usize));
            options.push(Digits { whole: whole as usize, places }.after(
                automaton,
                0,
                least.as_bytes(),
                most.as_bytes(),
            ));
        }
    }
    automaton.any_of(options)
}

/// How many digits a number has before its point, and at most after it.
#[derive(Clone, Copy)]
struct Digits {
    whole: usize,
    places: u32,
}

impl Digits {
    /// What may follow the first `done` digits, if the rest is from `least` to `most`. Digits that are left out are zeros.
    fn after(self, automaton: &mut Automaton, done: usize, least: &[u8], most: &[u8]) -> Node {
        let (is_floor, is_ceiling) =
            (least.iter().all(|&digit| digit == b'0'), most.iter().all(|&digit| digit == b'9'));
        if is_floor && is_ceiling {
            return self.free(automaton, done);
        }
        let ([low, high], rest) = ([least[0], most[0]], least.len() - 1);
        let (zeros, nines) = (&[b'0'; 40][..rest], &[b'9'; 40][..rest]);
        let mut range = |digits: std::ops::RangeInclusive<u8>, least: &[u8], most: &[u8]| {
            let (digit, rest) = (automaton.byte(digits), self.after(automaton, done + 1, least, most));
            automaton.then(digit, rest)
        };
        let options = match low == high {
            true => vec![range(low..=low, &least[1..], &most[1..])],
            false => vec![
                range(low..=low, &least[1..], nines),
                range(low + 1..=high - 1, zeros, nines),
                range(high..=high, zeros, &most[1..]),
            ],
        };
        let (point, more) = (automaton.literal(if done == self.whole { b"." } else { b"" }), automaton.any_of(options));
        let more = automaton.then(point, more);
        if done >= self.whole && is_floor { automaton.optional(more) } else { more }
    }

    fn free(self, automaton: &mut Automaton, done: usize) -> Node {
        let digit = automaton.byte(b'0'..=b'9');
        let Some(whole) = self.whole.checked_sub(done) else {
            return automaton.repeat(digit, 0, self.places - (done - self.whole) as u32);
        };
        let (point, fraction) = (automaton.literal(b"."), automaton.repeat(digit, 1, self.places));
        let fraction = automaton.then(point, fraction);
        let (whole, fraction) = (automaton.repeat(digit, whole as u32, whole as u32), automaton.optional(fraction));
        automaton.then(whole, fraction)
    }
}
