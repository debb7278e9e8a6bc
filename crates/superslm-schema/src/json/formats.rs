//! The values of `format` that are enforced. Each string format is a part of its standard that every reader accepts.

use std::sync::{Arc, LazyLock};

use super::numbers::Bound;
use crate::automaton::UNBOUNDED;
use crate::language::Language;

const DAY: &str = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31";
const LEAP_YEAR: &str = r"[1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00";
const CLOCK: &str = r"([01]\d|2[0-3]):[0-5]\d";
const UUID: &str = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
const EMAIL: &str = r"[\w+-]+(\.[\w+-]+)*@([A-Za-z0-9]+(-[A-Za-z0-9]+)*\.)+[A-Za-z]{2,}";
/// Short enough that no part of an address passes its own limit.
const EMAIL_CHARACTERS: u32 = 64;

fn date() -> String {
    format!(r"([1-9]\d{{3}}-({DAY})|({LEAP_YEAR})-02-29)")
}

fn time() -> String {
    format!(r"{CLOCK}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{CLOCK})")
}

/// A format's strings, and their most characters.
pub(super) fn of_strings(name: &str) -> Option<(Arc<Language>, u32)> {
    macro_rules! once {
        ($pattern:expr) => {{
            static LANGUAGE: LazyLock<Arc<Language>> =
                LazyLock::new(|| Language::whole(&$pattern).expect("it is well formed").into());
            Arc::clone(&LANGUAGE)
        }};
    }
    Some(match name {
        "date" => (once!(date()), UNBOUNDED),
        "time" => (once!(time()), UNBOUNDED),
        "date-time" => (once!(format!("{}T{}", date(), time())), UNBOUNDED),
        "uuid" => (once!(UUID), UNBOUNDED),
        "email" => (once!(EMAIL), EMAIL_CHARACTERS),
        _ => return None,
    })
}

pub(super) fn any_string() -> Arc<Language> {
    static ANY: LazyLock<Arc<Language>> = LazyLock::new(|| Language::universal().into());
    Arc::clone(&ANY)
}

/// The range of one of schemars' number formats. `isize` and `usize` get 32 bits, which they have everywhere.
pub(super) fn of_numbers(name: &str) -> Option<Vec<Bound>> {
    if matches!(name, "float" | "double") {
        return Some(Vec::new());
    }
    let bits = match name.strip_prefix('u').unwrap_or(name).strip_prefix("int")? {
        "" => 32,
        bits => bits.parse().ok().filter(|bits| [8, 16, 32, 64, 128].contains(bits))?,
    };
    let signed = i128::MAX >> (128 - bits);
    let (least, most) = if name.starts_with('u') { (0, signed.saturating_mul(2) | 1) } else { (-signed - 1, signed) };
    Some(Bound::between(least, most).into())
}
