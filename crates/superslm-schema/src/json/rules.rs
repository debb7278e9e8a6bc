use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::multiples::Step;
use super::numbers::Bound;
pub(super) use super::subschema::Subschema;
use crate::automaton::UNBOUNDED;
use crate::language::Language;

pub(super) const NULL: u8 = 1;
pub(super) const BOOLEAN: u8 = 2;
pub(super) const INTEGER: u8 = 4;
/// Numbers that are not integers.
pub(super) const FRACTION: u8 = 8;
pub(super) const NUMBER: u8 = INTEGER | FRACTION;
pub(super) const STRING: u8 = 16;
pub(super) const ARRAY: u8 = 32;
pub(super) const OBJECT: u8 = 64;
pub(super) const ANY: u8 = 127;

/// What one value must satisfy, with no alternatives left in it. Each field applies to its own type alone.
#[derive(Clone)]
pub(super) struct Rules<'a> {
    pub(super) types: u8,
    /// The types that its keywords are about, which are all that is written if no `type` was given.
    pub(super) hinted_types: u8,
    pub(super) values: Option<Vec<&'a Value>>,
    pub(super) bounds: Vec<Bound>,
    /// What it is a multiple of, each with the schema that says so.
    pub(super) steps: Vec<(Step, Subschema<'a>)>,
    /// Whether an exponent could take it past a 32-bit float.
    pub(super) is_single: bool,
    pub(super) length: (u32, u32),
    pub(super) language: Option<Arc<Language>>,
    pub(super) item_count: (u32, u32),
    pub(super) arrays: Vec<Items<'a>>,
    /// The schema that wants its items to differ.
    pub(super) unique_items: Option<Subschema<'a>>,
    pub(super) property_count: (u32, u32),
    pub(super) required: Vec<&'a str>,
    pub(super) objects: Vec<Rc<Members<'a>>>,
    /// The other branches of each `oneOf` that it came from, and each `not`, none of which it may satisfy.
    pub(super) rivals: Vec<Rivals<'a>>,
}

/// What one subschema says of an array's items.
#[derive(Clone)]
pub(super) struct Items<'a> {
    pub(super) first: Vec<Subschema<'a>>,
    pub(super) rest: Option<Subschema<'a>>,
}

/// What one subschema says of an object's members.
pub(super) struct Members<'a> {
    pub(super) owner: Subschema<'a>,
    pub(super) declared: Vec<(&'a str, Subschema<'a>)>,
    pub(super) patterned: Vec<(Arc<Language>, Subschema<'a>)>,
    pub(super) others: Option<Subschema<'a>>,
    pub(super) names: Option<Subschema<'a>>,
}

#[derive(Clone)]
pub(super) struct Rivals<'a> {
    pub(super) owner: Subschema<'a>,
    /// The alternatives of each branch.
    pub(super) branches: Rc<[Vec<Rules<'a>>]>,
    /// Which of them it came from. There is none for a `not`.
    pub(super) own: Option<usize>,
}

impl<'a> Rivals<'a> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Rules<'a>> {
        self.branches.iter().enumerate().filter(|&(index, _)| Some(index) != self.own).flat_map(|(_, branch)| branch)
    }
}

impl Default for Rules<'_> {
    fn default() -> Self {
        let (values, bounds, language, arrays, required, objects, rivals) = Default::default();
        let (length, item_count) = ((0, UNBOUNDED), (0, UNBOUNDED));
        Self {
            types: ANY,
            hinted_types: 0,
            is_single: false,
            steps: Vec::new(),
            unique_items: None,
            property_count: (0, UNBOUNDED),
            values,
            bounds,
            length,
            language,
            item_count,
            arrays,
            required,
            objects,
            rivals,
        }
    }
}

impl<'a> Rules<'a> {
    pub(super) fn written_types(&self) -> u8 {
        if self.types == ANY && self.hinted_types != 0 { self.hinted_types } else { self.types }
    }

    /// Whether every value of its types satisfies it.
    pub(super) fn is_only_a_type(&self) -> bool {
        let is_unlimited = self.bounds.is_empty() && self.required.is_empty() && self.rivals.is_empty();
        is_unlimited && self.hinted_types == 0 && self.values.is_none()
    }

    pub(super) fn item(&self, index: usize) -> Vec<Subschema<'a>> {
        self.arrays.iter().filter_map(|items| items.first.get(index).or(items.rest.as_ref())).cloned().collect()
    }

    pub(super) fn member(&self, name: &str) -> Vec<Subschema<'a>> {
        let mut found = Vec::new();
        for members in &self.objects {
            let before = found.len();
            found.extend(
                members.declared.iter().filter(|(declared, _)| *declared == name).map(|(_, schema)| schema.clone()),
            );
            found.extend(
                members.patterned.iter().filter(|(names, _)| names.has(name)).map(|(_, schema)| schema.clone()),
            );
            found.extend(members.others.clone().filter(|_| found.len() == before));
        }
        found
    }

    /// The only properties that are written, in order. If there are none, the object is a map.
    pub(super) fn names(&self) -> Vec<&'a str> {
        let declared = self.objects.iter().flat_map(|members| &members.declared).map(|&(name, _)| name);
        let mut seen = rustc_hash::FxHashSet::default();
        declared.chain(self.required.iter().copied()).filter(|name| seen.insert(*name)).collect()
    }

    /// The name of its one property, if it is how serde writes an enum's variant with data.
    pub(super) fn variant(&self) -> Option<&'a str> {
        let is_closed =
            self.objects.iter().any(|members| members.others.as_ref().is_some_and(|others| *others.value == false));
        if let [name] = self.required[..] { (is_closed && self.names() == [name]).then_some(name) } else { None }
    }

    pub(super) fn name_schemas(&self) -> Vec<Subschema<'a>> {
        self.objects.iter().filter_map(|members| members.names.clone()).collect()
    }
}
