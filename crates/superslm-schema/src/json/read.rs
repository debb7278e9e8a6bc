//! Reads keywords. One that constrains is enforced or refused; all others are annotations.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::admit::are_equal;
use super::multiples::Step;
use super::numbers::{Bound, Decimal};
use super::rules::*;
use super::{Compiler, Result, formats};
use crate::error::at_most;
use crate::language::Language;
use crate::limits;

const UNSUPPORTED: [&str; 12] = [
    "if",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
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

    fn apply(&mut self, options: Vec<Rules<'a>>, schema: &Subschema<'a>, depth: usize) -> Result<Vec<Rules<'a>>> {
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
        if self.reads_a_rival {
            // A rival may be taken to allow more than it does. Old drafts ignore what stands beside a reference.
            let only_refers = self.is_old_draft && keywords.contains_key("$ref");
            let counts = |name: &str| if only_refers { name == "$ref" } else { name != "unevaluatedProperties" };
            return self.apply_keywords(options, schema, keywords.iter().filter(|(name, _)| counts(name)), depth);
        } else if keywords.get("unevaluatedProperties") == Some(&Value::Bool(false)) {
            let closed = options.into_iter().map(|rules| self.apply_closed(rules, schema, keywords, depth));
            let closed = closed.collect::<Result<Vec<_>>>()?.concat();
            return at_most(closed.len(), limits::ALTERNATIVES, "alternatives for one value").map(|()| closed);
        }
        self.apply_keywords(options, schema, keywords.iter(), depth)
    }

    /// For a schema that allows only the properties which it declares somewhere in itself.
    fn apply_closed(
        &mut self,
        rules: Rules<'a>,
        schema: &Subschema<'a>,
        keywords: &'a serde_json::Map<String, Value>,
        depth: usize,
    ) -> Result<Vec<Rules<'a>>> {
        let (known, others) =
            (rules.objects.len(), keywords.iter().filter(|(name, _)| *name != "unevaluatedProperties"));
        let mut options = self.apply_keywords(vec![rules], schema, others, depth)?;
        for rules in &mut options {
            let own = &rules.objects[known..];
            if own.iter().all(|members| members.others.is_none()) {
                let declared: Vec<_> = own.iter().flat_map(|members| members.declared.clone()).collect();
                let patterned = own.iter().flat_map(|members| members.patterned.clone()).collect();
                self.count_visits(declared.len())?;
                let others = schema.one("unevaluatedProperties");
                // It takes the place of a single one, whose patterns it would otherwise overlap.
                let only = if own.len() == 1 { rules.objects.pop() } else { None };
                let names = only.and_then(|only| only.names.clone());
                rules.objects.push(Rc::new(Members { owner: schema.clone(), declared, patterned, others, names }));
            }
        }
        Ok(options)
    }

    fn apply_keywords(
        &mut self,
        mut options: Vec<Rules<'a>>,
        schema: &Subschema<'a>,
        keywords: impl Iterator<Item = (&'a String, &'a Value)>,
        depth: usize,
    ) -> Result<Vec<Rules<'a>>> {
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
                "not" => self.rule_out(&mut options, schema, depth + 1)?,
                _ if is_first_about_members(schema.value, keyword) => {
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

    fn rule_out(&mut self, options: &mut [Rules<'a>], schema: &Subschema<'a>, depth: usize) -> Result<()> {
        let Some(unwanted) = schema.one("not") else { return Ok(()) };
        let alternatives = self.as_rival(|this| this.apply(vec![Rules::default()], &unwanted, depth))?;
        let is_type = |rules: &Rules<'_>| rules.is_only_a_type() && rules.types & NUMBER != INTEGER;
        let (types, others): (Vec<_>, Vec<_>) = alternatives.into_iter().partition(is_type);
        let rivals =
            (!others.is_empty()).then(|| Rivals { owner: schema.clone(), branches: [others].into(), own: None });
        for rules in options {
            rules.types = types.iter().fold(rules.types, |kept, unwanted| kept & !unwanted.types);
            rules.rivals.extend(rivals.clone());
        }
        Ok(())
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
                let rivals = Rivals { owner: schema.clone(), branches: Rc::clone(&alone), own: Some(own) };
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
            "multipleOf" => {
                let step = value.as_number().and_then(|number| Step::new(Decimal::new(number)));
                let step = step
                    .ok_or_else(|| must_be("a number above 0, with at most 13 digits before its point and 6 after"))?;
                rules.types &= if step.is_whole() { !FRACTION } else { ANY };
                rules.steps.push((step, schema.clone()));
                hint = NUMBER;
            }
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
                } else if let Some(bounds) = formats::of_numbers(name) {
                    rules.bounds.extend(bounds);
                    rules.is_single |= name == "float";
                } else if !formats::needs_no_check(name, schema.value) {
                    return Err(schema.error(keyword, format!("is {value}, which is not supported")));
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
            "minProperties" => (rules.property_count.0, hint) = (rules.property_count.0.max(count()?), OBJECT),
            "maxProperties" => (rules.property_count.1, hint) = (rules.property_count.1.min(count()?), OBJECT),
            // OpenAPI's way to name the tag of a union. pydantic needs the tag even if that has a default.
            "discriminator" if !self.reads_a_rival => rules.required.extend(value["propertyName"].as_str()),
            "uniqueItems" if *value == false => {}
            "uniqueItems" if *value == true => (rules.unique_items, hint) = (Some(schema.clone()), ARRAY),
            "uniqueItems" => return Err(must_be("true or false")),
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
fn is_first_about_members(schema: &Value, keyword: &str) -> bool {
    let all = ["properties", "patternProperties", "additionalProperties", "propertyNames"];
    all.contains(&keyword) && all.into_iter().find(|&name| schema.get(name).is_some()) == Some(keyword)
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
