//! Turns rules into the documents that are written for them: one line, with `": "` and `", "`.

use rustc_hash::FxHashSet;
use serde_json::Value;

use super::numbers::{self, Bound};
use super::rules::*;
use super::{Compiler, Pending, Result, formats};
use crate::automaton::{Node, UNBOUNDED, one_fewer};
use crate::error::at_most;
use crate::{Narrowing, limits};

fn spell(value: &Value) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Array(items) => format!("[{}]", join(items.iter().map(spell).collect())),
        Value::Object(members) => {
            let member = |(name, value): (&String, _)| format!("{}: {}", Value::from(name.as_str()), spell(value));
            format!("{{{}}}", join(members.iter().map(member).collect()))
        }
        _ => value.to_string(),
    }
}

impl<'a> Compiler<'a, '_> {
    /// The values that satisfy all of `schemas`, with arrays and objects `depth` deep at most.
    pub(super) fn value(&mut self, schemas: &[Subschema<'a>], pending: &[Pending], depth: usize) -> Result<Node> {
        let schemas = &schemas.iter().map(Subschema::followed).collect::<Vec<_>>();
        let key = (schemas.iter().map(|schema| std::ptr::from_ref(schema.value)).collect(), pending.to_vec(), depth);
        if let Some(&node) = self.written.get(&key) {
            return Ok(node);
        }
        let mut options = Vec::new();
        for rules in self.read(schemas)? {
            self.write(rules, pending, depth, &mut options)?;
            at_most(self.automaton.bytes(), limits::MEMORY, "bytes when compiled")?;
        }
        let node = self.automaton.any_of(options);
        self.written.insert(key, node);
        Ok(node)
    }

    fn literal(&mut self, text: &str) -> Node {
        self.automaton.literal(text.as_bytes())
    }

    fn between(&mut self, open: &str, inside: Node, close: &str) -> Node {
        let parts = [self.literal(open), inside, self.literal(close)];
        self.automaton.sequence(parts)
    }

    fn write(
        &mut self,
        mut rules: Rules<'a>,
        pending: &[Pending],
        depth: usize,
        options: &mut Vec<Node>,
    ) -> Result<()> {
        let choices = self.narrow(&mut rules, pending)?;
        let is_left_out =
            |text: Option<&str>| choices.as_ref().zip(text).is_some_and(|(all, text)| !all.contains(text));
        if let Some(values) = &rules.values {
            return self.write_listed(
                &rules,
                values.iter().copied().filter(|value| !is_left_out(value.as_str())),
                options,
            );
        }
        self.check_rivals(&rules)?;
        let types = rules.written_types();
        for (kind, text) in [(NULL, "null"), (BOOLEAN, "true"), (BOOLEAN, "false")] {
            options.extend((types & kind != 0).then(|| self.literal(text)));
        }
        if types & INTEGER != 0 {
            options.push(numbers::write(self.automaton, &rules.bounds, types & FRACTION != 0, rules.is_single));
        }
        match &choices {
            Some(choices) if types & STRING != 0 => {
                let values: Vec<_> = choices.iter().map(|&text| Value::from(text)).collect();
                self.write_listed(&rules, values.iter(), options)?;
            }
            None if types & STRING != 0 => options.push(self.string(&rules)?),
            _ => {}
        }
        if types & ARRAY != 0 && depth > 0 {
            let items = self.items(&rules, pending, depth - 1)?;
            options.push(self.between("[", items, "]"));
        }
        if types & OBJECT != 0 && depth > 0 && !is_left_out(rules.variant()) {
            let members = match rules.names() {
                names if names.is_empty() => self.map(&rules, pending, depth - 1)?,
                names => self.properties(&rules, &names, pending, depth - 1)?,
            };
            options.push(self.between("{", members, "}"));
        }
        Ok(())
    }

    /// Applies the narrowings whose field this is: ranges to `rules`, and choices by returning them.
    fn narrow(&mut self, rules: &mut Rules<'a>, pending: &[Pending]) -> Result<Option<FxHashSet<&'a str>>> {
        let has = |rules: &Rules<'_>, kind: u8, is_kind: fn(&Value) -> bool| match &rules.values {
            Some(values) => values.iter().any(|value| is_kind(value)),
            None => rules.written_types() & kind != 0,
        };
        let (mut chosen, mut work) = (None::<FxHashSet<&str>>, 0);
        for &(index, passed) in pending {
            let (path, narrowing, is_found) = &mut self.narrowings[index];
            match narrowing {
                Narrowing::Range(range) if passed == path.len() && has(rules, NUMBER, Value::is_number) => {
                    rules.bounds.extend(Bound::between((*range.start()).into(), (*range.end()).into()));
                }
                Narrowing::Choices(texts)
                    if passed == path.len() && (has(rules, STRING, Value::is_string) || rules.variant().is_some()) =>
                {
                    let is_kept = |text: &&str| chosen.as_ref().is_none_or(|earlier| earlier.contains(text));
                    chosen = Some(texts.iter().map(String::as_str).filter(is_kept).collect());
                    work += texts.len();
                }
                _ => continue,
            }
            *is_found = true;
        }
        self.count_visits(work / 16).map(|()| chosen)
    }

    fn write_listed<'v>(
        &mut self,
        rules: &Rules<'a>,
        values: impl Iterator<Item = &'v Value>,
        options: &mut Vec<Node>,
    ) -> Result<()> {
        for value in values {
            if self.admits_listed(rules, value)? {
                let text = spell(value);
                self.count_visits(1 + text.len() / 64)?;
                options.push(self.literal(&text));
            }
        }
        Ok(())
    }

    fn string(&mut self, rules: &Rules<'a>) -> Result<Node> {
        let language = rules.language.clone().unwrap_or_else(formats::any_string);
        let text = self.automaton.text(&language, rules.length.0..=rules.length.1, true)?;
        Ok(self.between("\"", text, "\""))
    }

    /// From `least` to `most` of `item`, each after a comma unless it is the first of all.
    fn separated(&mut self, item: Node, (least, most): (u32, u32), is_first: bool) -> Node {
        let later = self.between(", ", item, "");
        if !is_first {
            return self.automaton.repeat(later, least, most);
        }
        let rest = one_fewer(least, most).map_or(Node::DEAD, |(least, most)| self.automaton.repeat(later, least, most));
        let some = self.automaton.then(item, rest);
        if least == 0 { self.automaton.optional(some) } else { some }
    }

    fn items(&mut self, rules: &Rules<'a>, pending: &[Pending], depth: usize) -> Result<Node> {
        let (least, most) = rules.item_count;
        let first = rules.arrays.iter().map(|items| items.first.len() as u32).fold(0, u32::max).min(most);
        let rest = if first < most { self.value(&rules.item(first as usize), pending, depth)? } else { Node::DEAD };
        let counts = (least.saturating_sub(first), if most == UNBOUNDED { most } else { most - first });
        let mut items = self.separated(rest, counts, first == 0);
        for index in (0..first).rev() {
            let item = self.value(&rules.item(index as usize), pending, depth)?;
            let item = self.between(if index == 0 { "" } else { ", " }, item, "");
            items = self.automaton.then(item, items);
            items = if index >= least { self.automaton.optional(items) } else { items };
        }
        Ok(items)
    }

    fn properties(&mut self, rules: &Rules<'a>, names: &[&str], pending: &[Pending], depth: usize) -> Result<Node> {
        at_most(names.len(), limits::PROPERTIES, "properties in an object")?;
        // The members from one on: if another has come before them, and if none has.
        let (mut later, mut first) = (Node::END, Node::END);
        for name in names.iter().rev() {
            let is_next = |&&(index, passed): &&Pending| self.narrowings[index].0.get(passed) == Some(name);
            let pending: Vec<_> = pending.iter().filter(is_next).map(|&(index, passed)| (index, passed + 1)).collect();
            self.count_visits(name.len() / 64)?;
            let is_allowed = self.is_valid(&rules.name_schemas(), &(*name).into())?;
            let value = if is_allowed { self.value(&rules.member(name), &pending, depth)? } else { Node::DEAD };
            let member = self.between(&format!("{}: ", Value::from(*name)), value, "");
            let with = self.automaton.then(member, later);
            // Left out, a narrowed field would get its default, which may be outside its limits.
            let is_required = rules.required.contains(name) || !pending.is_empty();
            let with_comma = self.between(", ", with, "");
            later = if is_required { with_comma } else { self.automaton.either(with_comma, later) };
            first = if is_required { with } else { self.automaton.either(with, first) };
        }
        Ok(first)
    }

    /// Members of any names. Where there are patterns, only names that match one are written.
    fn map(&mut self, rules: &Rules<'a>, pending: &[Pending], depth: usize) -> Result<Node> {
        let mut patterned = rules.objects.iter().filter(|members| !members.patterned.is_empty());
        let (main, second) = (patterned.next(), patterned.next());
        let others = rules
            .objects
            .iter()
            .filter(|members| members.patterned.is_empty())
            .filter_map(|members| members.others.clone());
        let others: Vec<_> = others.collect();

        let mut kinds = vec![(None, others.clone())];
        if let Some(Members { owner, patterned, .. }) = main.map(|members| &**members) {
            self.count_visits(64 * patterned.len() * patterned.len())?;
            let overlaps = |index: usize| {
                patterned[..index]
                    .iter()
                    .any(|(earlier, _)| !earlier.and(&patterned[index].0).is_ok_and(|both| both.is_empty()))
            };
            if second.is_some() || (0..patterned.len()).any(overlaps) {
                return Err(owner.error("patternProperties", "has patterns that may overlap"));
            }
            kinds = patterned
                .iter()
                .map(|(names, schema)| (Some((owner, names)), [&others[..], std::slice::from_ref(schema)].concat()))
                .collect();
        }
        let mut members = Vec::new();
        for (pattern, schemas) in kinds {
            let mut names = Vec::new();
            for mut name in self.read(&rules.name_schemas())? {
                name.types &= STRING;
                if let Some((owner, language)) = pattern {
                    self.restrict(&mut name, language.clone())
                        .map_err(|problem| owner.error("patternProperties", problem))?;
                }
                self.write(name, &[], 0, &mut names)?;
            }
            let member = [self.automaton.any_of(names), self.literal(": "), self.value(&schemas, pending, depth)?];
            members.push(self.automaton.sequence(member));
        }
        let member = self.automaton.any_of(members);
        Ok(self.separated(member, (0, UNBOUNDED), true))
    }
}
