//! Whether a given value is valid, for the members of an `enum` and for names.

use serde_json::Value;

use super::numbers::Decimal;
use super::rules::*;
use super::{Compiler, Result};

/// As JSON Schema compares: 1 is 1.0.
pub(super) fn are_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => Decimal::new(a).compare(Decimal::new(b)).is_eq(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_equal(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| are_equal(a, b)))
        }
        _ => a == b,
    }
}

/// Whether `test` gives `wanted` for any of `items`.
pub(super) fn any_is<T>(
    wanted: bool,
    items: impl IntoIterator<Item = T>,
    test: impl FnMut(T) -> Result<bool>,
) -> Result<bool> {
    items.into_iter().map(test).find(|outcome| *outcome != Ok(!wanted)).transpose().map(|found| found.is_some())
}

impl<'a> Compiler<'a, '_> {
    pub(super) fn is_valid(&mut self, schemas: &[Subschema<'a>], value: &Value) -> Result<bool> {
        any_is(true, self.read(schemas)?, |rules| self.admits(&rules, value))
    }

    pub(super) fn admits(&mut self, rules: &Rules<'a>, value: &Value) -> Result<bool> {
        self.count_visits(rules.values.as_ref().map_or(0, |values| values.len() / 256))?;
        let is_listed = rules.values.as_ref().is_none_or(|values| values.iter().any(|listed| are_equal(listed, value)));
        Ok(is_listed && self.admits_listed(rules, value)?)
    }

    /// Leaves out the test of `enum` and `const`.
    pub(super) fn admits_listed(&mut self, rules: &Rules<'a>, value: &Value) -> Result<bool> {
        let within = |(least, most): (u32, u32), count: usize| (least as usize..=most as usize).contains(&count);
        let (kind, is_valid) = match value {
            Value::Null => (NULL, true),
            Value::Bool(_) => (BOOLEAN, true),
            Value::Number(number) => {
                let number = Decimal::new(number);
                (
                    if number.is_integer() { INTEGER } else { FRACTION },
                    rules.bounds.iter().all(|bound| bound.admits(number))
                        && rules.steps.iter().all(|(step, _)| step.divides(number)),
                )
            }
            Value::String(text) => (
                STRING,
                within(rules.length, text.chars().count()) && rules.language.iter().all(|language| language.has(text)),
            ),
            Value::Array(items) => {
                self.count_visits(rules.unique_items.as_ref().map_or(0, |_| items.len().saturating_pow(2) / 256))?;
                let repeats = |index: usize| items[..index].iter().any(|earlier| are_equal(earlier, &items[index]));
                let item_is_valid = |(index, item)| self.is_valid(&rules.item(index), item);
                (
                    ARRAY,
                    within(rules.item_count, items.len())
                        && !(rules.unique_items.is_some() && (0..items.len()).any(repeats))
                        && !any_is(false, items.iter().enumerate(), item_is_valid)?,
                )
            }
            Value::Object(members) => {
                let member_is_valid = |(name, value): (&String, _)| {
                    Ok(self.is_valid(&rules.name_schemas(), &name.as_str().into())?
                        && self.is_valid(&rules.member(name), value)?)
                };
                (
                    OBJECT,
                    within(rules.property_count, members.len())
                        && rules.required.iter().all(|&name| members.contains_key(name))
                        && !any_is(false, members, member_is_valid)?,
                )
            }
        };
        let rivals = rules.rivals.iter().flat_map(Rivals::iter);
        Ok(is_valid
            && rules.types & kind != 0
            && !any_is(true, rivals, |rival| self.as_rival(|this| this.admits(rival, value)))?)
    }
}
