//! Proves that what is written for one branch of a `oneOf` satisfies no other. It errs towards no.

use serde_json::Value;

use super::admit::any_is;
use super::rules::*;
use super::{Compiler, Result};

/// How many levels of a document are searched for a difference.
const DEPTH: usize = 4;

fn are_apart(a: (u32, u32), b: (u32, u32)) -> bool {
    a.0.max(b.0) > a.1.min(b.1)
}

impl<'a> Compiler<'a, '_> {
    /// Gives the strings that a `not` lists, which are left to the writer to avoid.
    pub(super) fn check_rivals(&mut self, rules: &Rules<'a>) -> Result<Vec<&'a Value>> {
        let mut strings = Vec::new();
        for rivals in &rules.rivals {
            let is_avoided = |rival: &Rules<'a>| match &rival.values {
                Some(values) if rivals.own.is_none() && values.iter().all(|value| value.is_string()) => {
                    strings.extend(values);
                    Ok(true)
                }
                _ => self.avoids(rules, rival, DEPTH),
            };
            if any_is(false, rivals.iter(), is_avoided)? {
                return Err(match rivals.own {
                    Some(_) => {
                        rivals.owner.error("oneOf", "has branches that may overlap: tell them apart, or use `anyOf`")
                    }
                    None => {
                        rivals.owner.error("not", "can rule out only types, listed strings, and members of an `enum`")
                    }
                });
            }
        }
        Ok(strings)
    }

    fn all_avoid(&mut self, written: &[Subschema<'a>], rival: &[Subschema<'a>], depth: usize) -> Result<bool> {
        let Some(depth) = depth.checked_sub(1) else { return Ok(false) };
        let (written, rivals) = (self.read(written)?, self.as_rival(|this| this.read(rival))?);
        let pairs = written.iter().flat_map(|written| rivals.iter().map(move |rival| (written, rival)));
        Ok(!any_is(false, pairs, |(written, rival)| self.avoids(written, rival, depth))?)
    }

    fn avoids(&mut self, written: &Rules<'a>, rival: &Rules<'a>, depth: usize) -> Result<bool> {
        if let Some(values) = written.values.as_ref().or(rival.values.as_ref()) {
            // That it satisfies no rival is what is being proved, so it cannot be assumed.
            let written = &Rules { rivals: Vec::new(), ..written.clone() };
            return Ok(!any_is(true, values, |value| {
                Ok(self.admits(written, value)? && self.as_rival(|this| this.admits(rival, value))?)
            })?);
        }
        let shared = written.written_types() & rival.types;
        let numbers_differ = || written.bounds.iter().any(|a| rival.bounds.iter().any(|&b| a.excludes(b)));
        let both = || written.language.as_ref()?.and(rival.language.as_ref()?).ok();
        let strings_differ = || are_apart(written.length, rival.length) || both().is_some_and(|both| both.is_empty());
        self.count_visits(if shared & STRING == 0 { 0 } else { 64 })?;
        Ok(shared & (NULL | BOOLEAN) == 0
            && (shared & NUMBER == 0 || numbers_differ())
            && (shared & STRING == 0 || strings_differ())
            && (shared & ARRAY == 0 || self.arrays_differ(written, rival, depth)?)
            && (shared & OBJECT == 0 || self.objects_differ(written, rival, depth)?))
    }

    fn arrays_differ(&mut self, written: &Rules<'a>, rival: &Rules<'a>, depth: usize) -> Result<bool> {
        let sure = written.item_count.0.max(rival.item_count.0).min(16) as usize;
        let item_differs = |index| self.all_avoid(&written.item(index), &rival.item(index), depth);
        Ok(are_apart(written.item_count, rival.item_count) || any_is(true, 0..sure, item_differs)?)
    }

    fn objects_differ(&mut self, written: &Rules<'a>, rival: &Rules<'a>, depth: usize) -> Result<bool> {
        let names = written.names();
        if !names.is_empty() && rival.required.iter().any(|name| !names.contains(name)) {
            return Ok(true);
        }
        let sure = written.required.iter().chain(&rival.required);
        any_is(true, sure, |name| self.all_avoid(&written.member(name), &rival.member(name), depth))
    }
}
