//! Changes a JSON document and leaves it well formed, so that the code behind the parser is reached.

use serde_json::{Value, json};

use super::choices::Choices;

/// What the reader of some documents looks for.
pub(crate) struct Words {
    pub(crate) keys: &'static [&'static str],
    /// Strings, and parts of them.
    pub(crate) texts: &'static [&'static str],
}

pub(crate) fn change(choices: &mut Choices<'_>, document: &mut Value, words: &Words) {
    let borrowed = descend(choices, document).clone();
    match (descend(choices, document), choices.below(8)) {
        (Value::Object(fields), 0) => {
            drop(fields.keys().nth(choices.below(fields.len())).cloned().map(|key| fields.remove(&key)))
        }
        (Value::Object(fields), 1) => drop(fields.insert(choices.text(words.texts, 3), borrowed)),
        (Value::Object(fields), 2) => drop(fields.insert((*choices.pick(words.keys)).to_owned(), borrowed)),
        (Value::Object(fields), 3..=6) => {
            drop(fields.insert((*choices.pick(words.keys)).to_owned(), value(choices, words, 2)))
        }
        (Value::Array(items), 0) => items.truncate(choices.below(items.len())),
        (Value::Array(items), 1..=2) => items.push(borrowed),
        (Value::Array(items), 3..=5) => items.push(value(choices, words, 2)),
        (Value::String(text), 0..=4) => {
            let start = text.floor_char_boundary(choices.below(text.len() + 1));
            let end = text.floor_char_boundary(start + choices.pick(&[0, 0, 1, 8, 64]));
            text.replace_range(start..end, &choices.text(words.texts, 6));
        }
        (place @ Value::Number(_), 0..=5) => *place = number(choices),
        (place, 6) => *place = borrowed,
        (place, _) => *place = value(choices, words, 2),
    }
}

fn descend<'a>(choices: &mut Choices<'_>, mut value: &'a mut Value) -> &'a mut Value {
    for _ in 0..choices.below(6) {
        let count = value.as_object().map(|fields| fields.len()).or(value.as_array().map(Vec::len)).unwrap_or(0);
        let index = choices.below(count);
        if count == 0 {
            break;
        }
        value = match value {
            Value::Object(fields) => fields.values_mut().nth(index).unwrap(),
            items => &mut items[index],
        };
    }
    value
}

fn number(choices: &mut Choices<'_>) -> Value {
    match choices.below(6) {
        0 => choices.below(9).into(),
        1 | 2 => choices.word().into(),
        3 => json!([u64::MAX, i64::MIN, 1u64 << 53, 1u64 << 32, 1e308, -1e308, 5e-324, 1e18, 0.5, -0.0])
            [choices.below(10)]
        .clone(),
        4 => (f64::from(choices.word()) / 1000.0).into(),
        _ => choices.any::<f64>().into(),
    }
}

fn value(choices: &mut Choices<'_>, words: &Words, depth: usize) -> Value {
    match choices.below(if depth == 0 { 6 } else { 9 }) {
        0 | 1 => number(choices),
        2 => (*choices.pick(words.texts)).into(),
        3 => choices.text(words.texts, 8).into(),
        4 => choices.any::<bool>().into(),
        5 => Value::Null,
        6 => (0..choices.below(4)).map(|_| value(choices, words, depth - 1)).collect(),
        _ => (0..choices.below(4)).map(|_| (*choices.pick(words.keys), value(choices, words, depth - 1))).collect(),
    }
}
