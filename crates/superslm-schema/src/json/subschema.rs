//! Finds the schemas inside a schema, and remembers where each stands.

use std::fmt::{self, Display};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::Result;
use crate::error::at_most;
use crate::{SchemaError, limits};

#[derive(Clone)]
pub(super) struct Subschema<'a> {
    pub(super) value: &'a Value,
    /// What its references start from.
    base: &'a Value,
    /// The subschemas of the whole document that have an `$id`. There is none for an id that several differing ones
    /// have.
    named: Rc<FxHashMap<&'a str, Option<&'a Value>>>,
    path: Rc<Path<'a>>,
}

/// Borrowed and linked, because a long name can have very many subschemas beneath it.
enum Path<'a> {
    Reference(&'a str),
    Name(Rc<Self>, &'a str),
    Index(Rc<Self>, usize),
}

impl Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reference(reference) => f.write_str(reference),
            Self::Name(parent, name) => write!(f, "{parent}/{}", name.replace('~', "~0").replace('/', "~1")),
            Self::Index(parent, index) => write!(f, "{parent}/{index}"),
        }
    }
}

/// What references inside `value` start from.
fn base_of<'a>(value: &'a Value, outer: &'a Value) -> &'a Value {
    if value.get("$id").and_then(Value::as_str).is_some_and(|id| !id.starts_with('#')) { value } else { outer }
}

impl<'a> Subschema<'a> {
    pub(super) fn root(value: &'a Value) -> Self {
        let (mut named, mut waiting) = (FxHashMap::default(), vec![value]);
        while let Some(value) = waiting.pop() {
            if let Some(id) = value.get("$id").and_then(Value::as_str) {
                named.entry(id).or_insert(Some(value)).take_if(|known| !std::ptr::eq(*known, value) && *known != value);
            }
            let members = value.as_object().into_iter().flatten();
            waiting.extend(members.map(|(_, member)| member).chain(value.as_array().into_iter().flatten()));
        }
        Self { value, base: value, named: named.into(), path: Path::Reference("#").into() }
    }

    fn child(&self, path: Path<'a>, value: &'a Value) -> Self {
        Self { value, base: base_of(value, self.base), named: Rc::clone(&self.named), path: path.into() }
    }

    pub(super) fn error(&self, keyword: &str, problem: impl Into<String>) -> SchemaError {
        SchemaError::Keyword { keyword: keyword.to_owned(), path: self.path.to_string(), problem: problem.into() }
    }

    /// The value of `keyword`, if it has that.
    pub(super) fn one(&self, keyword: &'a str) -> Option<Self> {
        self.value.get(keyword).map(|value| self.child(Path::Name(Rc::clone(&self.path), keyword), value))
    }

    pub(super) fn list(&self, keyword: &'a str) -> Result<Vec<Self>> {
        let list = self.one(keyword).and_then(|list| Some((list.value.as_array()?, list.path)));
        let (values, path) = list.ok_or_else(|| self.error(keyword, "must be a list of schemas"))?;
        at_most(values.len(), limits::ALTERNATIVES, "schemas in a list")?;
        Ok((0..).zip(values).map(|(index, value)| self.child(Path::Index(Rc::clone(&path), index), value)).collect())
    }

    pub(super) fn map(&self, keyword: &'a str) -> Result<Vec<(&'a str, Self)>> {
        let Some(Self { value, path, .. }) = self.one(keyword) else { return Ok(Vec::new()) };
        let members = value.as_object().ok_or_else(|| self.error(keyword, "must be an object of schemas"))?;
        at_most(members.len(), limits::PROPERTIES, "properties in an object")?;
        Ok(members
            .iter()
            .map(|(name, value)| (&**name, self.child(Path::Name(Rc::clone(&path), name), value)))
            .collect())
    }

    /// What its `$ref` points to.
    pub(super) fn referent(&self) -> Result<Self> {
        let reference = &self.value["$ref"];
        let find = || {
            let text = reference.as_str().filter(|text| text.len() <= limits::REFERENCE_BYTES)?;
            let path = Path::Reference(text);
            if let Some(value) = self.named.get(text).filter(|_| !text.starts_with('#')) {
                return value.map(|value| self.child(path, value));
            }
            let pointer = percent_decoded(text.strip_prefix('#')?)?;
            let on_the_way = pointer.match_indices('/').map(|(end, _)| &pointer[..end]).chain([&*pointer]);
            let base = on_the_way
                .map_while(|part| self.base.pointer(part))
                .fold(self.base, |outer, value| base_of(value, outer));
            Some(Self { value: self.base.pointer(&pointer)?, base, named: Rc::clone(&self.named), path: path.into() })
        };
        find().ok_or_else(|| {
            self.error(
                "$ref",
                format!("is {reference}, which is neither a JSON pointer to nor the `$id` of one part of this schema"),
            )
        })
    }

    /// What it refers to, if that is all that it does. Many references to one type are then written once.
    pub(super) fn followed(&self) -> Self {
        let is_bare = |name: &String| ["$ref", "title", "description", "default"].contains(&name.as_str());
        let only_refers = self
            .value
            .as_object()
            .is_some_and(|keywords| keywords.contains_key("$ref") && keywords.keys().all(is_bare));
        only_refers.then(|| self.referent().ok()).flatten().unwrap_or_else(|| self.clone())
    }
}

fn percent_decoded(text: &str) -> Option<String> {
    let mut parts = text.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8(bytes).ok()
}
