//! Reads keywords. One that constrains is enforced or refused; all others are annotations.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::admit::are_equal;
use super::numbers::Bound;
use super::rules::*;
use super::{Compiler, Result, formats};
use crate::error::at_most;
use crate::language::Language;
use crate::limits;

const UNSUPPORTED: [&str; 17] = [
    "not",
    "if",
    "contains",
    "minProperties",
    "maxProperties",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
    "multipleOf",
    "uniqueItems",
    "divisibleBy",
    "extends",
    "disallow",
];

impl<'a> Compiler<'a, '_> {
    /// The alternatives that satisfy all of `schemas`.
    pub(super) fn read(&mut self, schemas: &[Subschema<'a>]) -> Result<Vec<Rules<'a>>> {
        schemas.iter().try_fold(vec![Rules::default()], |options, schema| self.apply(options, schema, 0))
    }

    pub(super) fn count_visits(&mut self, visits: usize) -> Result<()> {
        self.visits += visits;
        at_most(self.visits, limits::VISITS, "visits to subschemas")
    }

    /// Does `work` for a schema that must not be satisfied. Its formats are then left out: we know only a part of what
    /// each allows, and a validator need not check them at all.
    pub(super) fn as_rival<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.reads_a_rival ^= true;
        let outcome = work(self);
        self.reads_a_rival ^= true;
        outcome
    }

    fn apply(&mut self, mut options: Vec<Rules<'a>>, schema: &Subschema<'a>, depth: usize) -> Result<Vec<Rules<'a>>> {
        self.count_visits(options.len().max(1))?;
        at_most(
            depth,
            limits::INDIRECTIONS,
            "references and combinations inside one another, with no array or object between",
        )?;
        let keywords = match schema.value {
            Value::Bool(is_allowed) => return Ok(if *is_allowed { options } else { Vec::new() }),
            Value::Object(keywords) => keywords,
            other => return Err(schema.error(&other.to_string(), "is not a schema, which is an object, true or false")),
        };
        self.count_visits(keywords.len() * options.len() / 16)?;
        // In the order in which they stand, which is that of the properties that they bring.
        for (keyword, value) in keywords {
            match keyword.as_str() {
                "$ref" => options = self.apply(options, &schema.referent()?, depth + 1)?,
                "allOf" => {
                    for part in schema.list(keyword)? {
                        options = self.apply(options, &part, depth + 1)?;
                    }
                }
                "anyOf" | "oneOf" => options = self.branch(&options, schema, keyword, depth + 1)?,
                _ if is_first_about_members(keywords, keyword) => {
                    let members = Rc::new(self.members(schema)?);
                    self.count_visits(members.declared.len() * options.len())?;
                    for rules in &mut options {
                        rules.objects.push(Rc::clone(&members));
                        rules.hinted_types |= OBJECT;
                    }
                }
                _ => options.iter_mut().try_for_each(|rules| self.constrain(rules, schema, keyword, value))?,
            }
        }
        options.retain(|rules| rules.types != 0 && rules.values.as_ref().is_none_or(|values| !values.is_empty()));
        Ok(options)
    }

    fn branch(
        &mut self,
        options: &[Rules<'a>],
        schema: &Subschema<'a>,
        keyword: &'a str,
        depth: usize,
    ) -> Result<Vec<Rules<'a>>> {
        let (branches, mut all) = (schema.list(keyword)?, Vec::new());
        let alone = branches
            .iter()
            .filter(|_| keyword == "oneOf")
            .map(|branch| self.as_rival(|this| this.apply(vec![Rules::default()], branch, depth)));
        let alone: Rc<[_]> = alone.collect::<Result<_>>()?;
        for (own, branch) in branches.iter().enumerate() {
            for mut rules in self.apply(options.to_vec(), branch, depth)? {
                let rivals = Rivals { owner: schema.clone(), branches: Rc::clone(&alone), own };
                rules.rivals.extend((alone.len() > 1).then_some(rivals));
                all.push(rules);
            }
            at_most(all.len(), limits::ALTERNATIVES, "alternatives for one value")?;
        }
        Ok(all)
    }

    fn constrain(
        &mut self,
        rules: &mut Rules<'a>,
        schema: &Subschema<'a>,
        keyword: &'a str,
        value: &'a Value,
    ) -> Result<()> {
        let must_be = |what: &str| schema.error(keyword, format!("must be {what}"));
        let count = || value.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0).map(|count| count as u32);
        let count = || count().ok_or_else(|| must_be("a whole number, not below 0"));
        let mut hint = 0;
        match keyword {
            "type" => {
                let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                let types = names.iter().try_fold(0, |types, name| Some(types | type_named(name.as_str()?)?));
                rules.types &= types.ok_or_else(|| {
                    must_be("null, boolean, integer, number, string, array, object, or a list of them")
                })?;
            }
            "enum" | "const" => {
                let listed = if keyword == "const" {
                    std::slice::from_ref(value)
                } else {
                    value.as_array().ok_or_else(|| must_be("a list"))?
                };
                self.count_visits(listed.len() * rules.values.as_ref().map_or(1, Vec::len) / 64)?;
                let is_kept = |value: &&Value| {
                    rules.values.as_ref().is_none_or(|old| old.iter().any(|old| are_equal(old, value)))
                };
                rules.values = Some(listed.iter().filter(is_kept).collect());
            }
            // Draft 4 has these as flags on the other two.
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => {}
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                let is_upper = keyword.ends_with("aximum");
                let flag = &schema.value[if is_upper { "exclusiveMaximum" } else { "exclusiveMinimum" }];
                let number = value.as_number().ok_or_else(|| must_be("a number"))?;
                rules.bounds.push(Bound::new(number, is_upper, keyword.starts_with('e') || *flag == true));
                hint = NUMBER;
            }
            "multipleOf" if value.as_f64() == Some(1.0) => rules.types &= !FRACTION,
            "minLength" => (rules.length.0, hint) = (rules.length.0.max(count()?), STRING),
            "maxLength" => (rules.length.1, hint) = (rules.length.1.min(count()?), STRING),
            "pattern" => {
                let language = self.pattern(schema, keyword, value.as_str().ok_or_else(|| must_be("a string"))?)?;
                self.restrict(rules, language).map_err(|problem| schema.error(keyword, problem))?;
                hint = STRING;
            }
            "format" if self.reads_a_rival => {}
            "format" => {
                let name = value.as_str().ok_or_else(|| must_be("a string"))?;
                if let Some((language, longest)) = formats::of_strings(name) {
                    self.restrict(rules, language).map_err(|problem| schema.error(keyword, problem))?;
                    (rules.length.1, hint) = (rules.length.1.min(longest), STRING);
                } else {
                    let bounds = formats::of_numbers(name)
                        .ok_or_else(|| schema.error(keyword, format!("is {value}, which is not supported")))?;
                    rules.bounds.extend(bounds);
                    rules.is_single |= name == "float";
                }
            }
            "minItems" => (rules.item_count.0, hint) = (rules.item_count.0.max(count()?), ARRAY),
            "maxItems" => (rules.item_count.1, hint) = (rules.item_count.1.min(count()?), ARRAY),
            "prefixItems" if self.is_old_draft => {
                return Err(schema.error(keyword, "is not in the draft that `$schema` names"));
            }
            "items" if schema.value.get("prefixItems").is_some() => {}
            "items" | "prefixItems" => {
                let is_tuple = keyword == "prefixItems" || value.is_array();
                let rest = if keyword == "items" && is_tuple { "additionalItems" } else { "items" };
                let first = if is_tuple { schema.list(keyword)? } else { Vec::new() };
                at_most(first.len(), limits::PROPERTIES, "items in a tuple")?;
                self.count_visits(first.len())?;
                rules.arrays.push(Items { first, rest: schema.one(rest) });
                hint = ARRAY;
            }
            "required" => {
                let names =
                    value.as_array().and_then(|names| names.iter().map(Value::as_str).collect::<Option<Vec<_>>>());
                rules.required.extend(names.ok_or_else(|| must_be("a list of names"))?);
                at_most(rules.required.len(), 4 * limits::PROPERTIES, "required properties")?;
                hint = OBJECT;
            }
            "uniqueItems" if *value == false => {}
            _ if UNSUPPORTED.contains(&keyword) => return Err(schema.error(keyword, "is not supported")),
            _ => {}
        }
        rules.hinted_types |= hint;
        Ok(())
    }

    pub(super) fn restrict(
        &mut self,
        rules: &mut Rules<'a>,
        language: Arc<Language>,
    ) -> std::result::Result<(), String> {
        let both = rules.language.as_ref().map(|old| old.and(&language)).transpose()?;
        self.visits += both.as_ref().map_or(0, |both| both.states.len());
        rules.language = Some(both.map_or(language, Arc::new));
        Ok(())
    }

    fn pattern(&mut self, schema: &Subschema<'a>, keyword: &'a str, pattern: &'a str) -> Result<Arc<Language>> {
        if !self.patterns.contains_key(pattern) {
            let language = Language::containing(pattern).map_err(|problem| schema.error(keyword, problem))?;
            self.count_visits(4 * language.states.len() + language.steps / 128)?;
            self.patterns.insert(pattern, language.into());
        }
        Ok(Arc::clone(&self.patterns[pattern]))
    }

    fn members(&mut self, schema: &Subschema<'a>) -> Result<Members<'a>> {
        let patterned = schema.map("patternProperties")?.into_iter();
        let patterned =
            patterned.map(|(pattern, value)| Ok((self.pattern(schema, "patternProperties", pattern)?, value)));
        Ok(Members {
            owner: schema.clone(),
            patterned: patterned.collect::<Result<_>>()?,
            declared: schema.map("properties")?,
            others: schema.one("additionalProperties"),
            names: schema.one("propertyNames"),
        })
    }
}

/// These four are read together.
fn is_first_about_members(keywords: &serde_json::Map<String, Value>, keyword: &str) -> bool {
    let all = ["properties", "patternProperties", "additionalProperties", "propertyNames"];
    all.contains(&keyword) && all.into_iter().find(|&name| keywords.contains_key(name)) == Some(keyword)
}

fn type_named(name: &str) -> Option<u8> {
    let types = [
        ("null", NULL),
        ("boolean", BOOLEAN),
        ("integer", INTEGER),
        ("number", NUMBER),
        ("string", STRING),
        ("array", ARRAY),
        ("object", OBJECT),
    ];
    types.into_iter().find(|&(known, _)| known == name).map(|(_, types)| types)
}
