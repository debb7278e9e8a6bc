//! Gives each value one text, so that items with different texts are different items.

use rustc_hash::FxHashSet;
use serde_json::{Number, Value};

use super::numbers::Decimal;
use super::rules::*;
use super::{Compiler, Result};

/// The orders in which such items have their properties.
#[derive(Default)]
pub(super) struct Orders {
    /// The number of the outermost set that they are in.
    pub(super) set: usize,
    /// Two names, in order, with the depth of their object.
    pairs: FxHashSet<(usize, String, String)>,
    has_both_ways: bool,
    /// Whether one value can be written by two schemas. Only those could order it in two ways.
    has_alternatives: bool,
    /// Whether a constant is spelt with an exponent, which the same number would lack as a free one.
    has_tiny_constant: bool,
}

impl Orders {
    pub(super) fn note_alternatives(&mut self, alternatives: &[Rules<'_>], is_canonical: bool) {
        let ways = |rules: &Rules<'_>| match &rules.values {
            Some(values) => values.iter().filter(|value| value.is_object() || value.is_array()).count(),
            None => usize::from(rules.written_types() & (ARRAY | OBJECT) != 0),
        };
        self.has_alternatives |= is_canonical && alternatives.iter().map(ways).sum::<usize>() > 1;
    }
}

impl<'a> Compiler<'a, '_> {
    /// Does `work` for the items that `owner` wants to differ.
    pub(super) fn canonically<T>(
        &mut self,
        owner: &Subschema<'a>,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let was_canonical = std::mem::replace(&mut self.is_canonical, true);
        if !was_canonical {
            self.orders = Orders { set: self.orders.set + 1, ..Orders::default() };
        }
        let outcome = work(self);
        self.is_canonical = was_canonical;
        if self.orders.has_both_ways && self.orders.has_alternatives {
            return Err(owner.error("uniqueItems", "has alternatives that put the same properties in different orders"));
        } else if self.orders.has_tiny_constant {
            return Err(owner.error("uniqueItems", "has a constant that is nearer to zero than 0.00001"));
        }
        outcome
    }

    pub(super) fn note_order(&mut self, names: &[&str], depth: usize) -> Result<()> {
        self.count_visits(names.len().saturating_mul(names.iter().map(|name| 16 + name.len()).sum()) / 32)?;
        for (index, &later) in names.iter().enumerate() {
            for &earlier in &names[..index] {
                self.orders.has_both_ways |= self.orders.pairs.contains(&(depth, later.to_owned(), earlier.to_owned()));
                self.orders.pairs.insert((depth, earlier.to_owned(), later.to_owned()));
            }
        }
        Ok(())
    }

    /// The same value, in which no whole number has a point.
    pub(super) fn canonical(&mut self, value: &Value, depth: usize) -> Result<Value> {
        let depth = depth.wrapping_sub(1);
        Ok(match value {
            Value::Number(number) => match Decimal::new(number).scaled(0) {
                (whole, true) => Number::from_i128(whole).map_or_else(|| value.clone(), Value::from),
                _ => {
                    self.orders.has_tiny_constant |= number.to_string().contains('e');
                    value.clone()
                }
            },
            Value::Array(items) => items.iter().map(|item| self.canonical(item, depth)).collect::<Result<_>>()?,
            Value::Object(members) => {
                self.note_order(&Vec::from_iter(members.keys().map(String::as_str)), depth)?;
                let member = |(name, value): (&String, _)| Ok((name.clone(), self.canonical(value, depth)?));
                Value::Object(members.iter().map(member).collect::<Result<_>>()?)
            }
            _ => value.clone(),
        })
    }
}
