//! Turns rules into the documents that are written for them: one line, with `": "` and `", "`.

use rustc_hash::FxHashSet;
use serde_json::Value;

use super::numbers::Bound;
use super::rules::*;
use super::{Compiler, Pending, Result, Strings, formats};
use crate::automaton::{Node, Quoting};
use crate::error::at_most;
use crate::{Narrowing, limits};

impl<'a> Compiler<'a, '_> {
    /// The values that satisfy all of `schemas`, with arrays and objects `depth` deep at most.
    pub(super) fn value(&mut self, schemas: &[Subschema<'a>], pending: &[Pending], depth: usize) -> Result<Node> {
        self.value_with(Strings::Quoted, schemas, pending, depth)
    }

    /// The same, where `strings` says what becomes of the values that are themselves strings.
    pub(super) fn value_with(
        &mut self,
        strings: Strings,
        schemas: &[Subschema<'a>],
        pending: &[Pending],
        depth: usize,
    ) -> Result<Node> {
        let schemas = &schemas.iter().map(Subschema::followed).collect::<Vec<_>>();
        let addresses = schemas.iter().map(|schema| std::ptr::from_ref(schema.value)).collect();
        let key = (addresses, pending.to_vec(), depth, strings, self.is_canonical.then_some(self.orders.set));
        if let Some(&node) = self.written.get(&key) {
            return Ok(node);
        }
        let (mut options, alternatives) = (Vec::new(), self.read(schemas)?);
        self.orders.note_alternatives(&alternatives, self.is_canonical);
        for rules in alternatives {
            self.write(rules, strings, pending, depth, &mut options)?;
            at_most(self.automaton.bytes(), limits::MEMORY, "bytes when compiled")?;
        }
        let node = self.automaton.any_of(options);
        self.written.insert(key, node);
        Ok(node)
    }

    pub(super) fn literal(&mut self, text: &str) -> Node {
        self.automaton.literal(text.as_bytes())
    }

    pub(super) fn between(&mut self, open: &str, inside: Node, close: &str) -> Node {
        let parts = [self.literal(open), inside, self.literal(close)];
        self.automaton.sequence(parts)
    }

    pub(super) fn write(
        &mut self,
        mut rules: Rules<'a>,
        strings: Strings,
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
                strings,
                depth,
                options,
            );
        }
        let unwanted = self.check_rivals(&rules)?;
        let types = rules.written_types();
        for (kind, text) in [NULL, BOOLEAN, BOOLEAN].into_iter().zip(self.notation.constants()) {
            options.extend((types & kind != 0).then(|| self.literal(text)));
        }
        if types & INTEGER != 0 {
            options.push(self.number(&rules, types & FRACTION != 0)?);
        }
        match &choices {
            Some(choices) if types & STRING != 0 => {
                let values: Vec<_> = choices.iter().map(|&text| Value::from(text)).collect();
                self.write_listed(&rules, values.iter(), strings, depth, options)?;
            }
            None if types & STRING != 0 => options.push(self.string(&rules, strings, &unwanted)?),
            _ => {}
        }
        if types & ARRAY != 0 && depth > 0 {
            let items = self.items(&rules, pending, depth - 1)?;
            options.push(self.between("[", items, "]"));
        }
        if types & OBJECT != 0 && depth > 0 && !is_left_out(rules.variant()) {
            let members = match rules.names() {
                names if names.is_empty() => self.map(&rules, pending, depth - 1)?,
                names => self.properties(&rules, &names, pending, depth - 1, None)?,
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
        strings: Strings,
        depth: usize,
        options: &mut Vec<Node>,
    ) -> Result<()> {
        for value in values {
            if self.admits_listed(rules, value)? {
                let text = match self.is_canonical {
                    true => self.canonical(value, depth).map(|value| self.spell(&value, strings))?,
                    false => self.spell(value, strings),
                };
                self.count_visits(1 + text.as_ref().map_or(0, String::len) / 64)?;
                options.extend(text.map(|text| self.literal(&text)));
            }
        }
        Ok(())
    }

    /// The text of `value`, if it can be written here.
    pub(super) fn spell(&self, value: &Value, strings: Strings) -> Option<String> {
        let text = match (value.as_str(), strings) {
            (Some(_), Strings::Omitted) => return None,
            (Some(text), Strings::Bare) => Some(text).filter(|text| text.bytes().all(|byte| byte >= b' '))?.to_owned(),
            _ => self.notation.write_quoted(value, self.notation.quote()),
        };
        Some(text).filter(|text| !(self.is_among_tags && text.contains('<')))
    }

    fn string(&mut self, rules: &Rules<'a>, strings: Strings, unwanted: &[&Value]) -> Result<Node> {
        let quote = match strings {
            Strings::Omitted => return Ok(Node::DEAD),
            Strings::Quoted => Some(self.notation.quote() as u8),
            Strings::Bare => None,
        };
        let language = rules.language.clone().unwrap_or_else(formats::any_string);
        let quoting = Quoting { quote, is_among_tags: self.is_among_tags };
        let text = self.automaton.text(&language, rules.length.0..=rules.length.1, Some(quoting))?;
        let quote = self.automaton.literal(quote.as_slice());
        let mut string = self.automaton.sequence([quote, text, quote]);
        for value in unwanted {
            if let Some(text) = self.spell(value, strings) {
                self.count_visits(text.len())?;
                string = self.automaton.without(string, text.as_bytes());
            }
        }
        Ok(string)
    }
}
