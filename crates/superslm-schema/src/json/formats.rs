//! The values of `format` that are enforced. Each string format is a part of its standard that every reader accepts.

use std::sync::{Arc, LazyLock};

use serde_json::Value;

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

const OCTET: &str = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";
const GROUP: &str = "(0|[1-9a-f][0-9a-f]{0,3})";
const HOSTNAME: &str = r"([a-z0-9]+(-[a-z0-9]+)*\.)*[a-z][a-z0-9]*(-[a-z0-9]+)*";
/// The limit of one label, which no label can then pass.
const HOSTNAME_CHARACTERS: u32 = 63;
const PATH_CHARACTER: &str = r"([\w.~!$&'()*+,;=:@-]|%[0-9A-Fa-f]{2})";
const DAYS: &str = r"(\d{1,3}D|\d{1,3}M(\d{1,3}D)?|\d{1,3}Y(\d{1,3}M(\d{1,3}D)?)?)";
const HOURS: &str = r"T(\d{1,5}S|\d{1,5}M(\d{1,5}S)?|\d{1,5}H(\d{1,5}M(\d{1,5}S)?)?)";
const BASE64: &str = "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?";
/// Formats that say what a string is for, and that every string has.
const DESCRIPTIVE: [&str; 6] = ["password", "binary", "path", "file-path", "directory-path", "textarea"];
/// Formats of the standard that are not enforced. A validator may check them, whatever a pattern says.
const UNKNOWN_STANDARD: [&str; 3] = ["regex", "uri-template", "relative-json-pointer"];

fn ipv4() -> String {
    format!(r"{OCTET}(\.{OCTET}){{3}}")
}

fn ipv6() -> String {
    format!("{GROUP}(:{GROUP}){{7}}|({GROUP}(:{GROUP}){{0,2}})?::({GROUP}(:{GROUP}){{0,3}})?")
}

/// A path, a query and a fragment, of which each may be missing.
fn uri_tail() -> String {
    format!(r"(/{PATH_CHARACTER}+)*/?(\?({PATH_CHARACTER}|[/?])*)?(#({PATH_CHARACTER}|[/?])*)?")
}

fn web_address() -> String {
    format!(r"https?://([a-z0-9]+(-[a-z0-9]+)*\.)*[a-z][a-z0-9]*(:[1-9]\d{{0,3}})?{}", uri_tail())
}

fn uuid(version: u8) -> String {
    format!("[0-9a-f]{{8}}-[0-9a-f]{{4}}-{version}[0-9a-f]{{3}}-[89ab][0-9a-f]{{3}}-[0-9a-f]{{12}}")
}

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
        "uuid1" => (once!(uuid(1)), UNBOUNDED),
        "uuid4" => (once!(uuid(4)), UNBOUNDED),
        "uuid7" => (once!(uuid(7)), UNBOUNDED),
        "email" | "idn-email" => (once!(EMAIL), EMAIL_CHARACTERS),
        "partial-time" => (once!(format!(r"{CLOCK}:[0-5]\d")), UNBOUNDED),
        "partial-date-time" => (once!(format!(r"{}T{CLOCK}:[0-5]\d", date())), UNBOUNDED),
        "duration" => (once!(format!(r"P({DAYS}({HOURS})?|{HOURS}|\d{{1,3}}W)")), UNBOUNDED),
        "hostname" | "idn-hostname" => (once!(HOSTNAME), HOSTNAME_CHARACTERS),
        "ipv4" => (once!(ipv4()), UNBOUNDED),
        "ipv6" => (once!(ipv6()), UNBOUNDED),
        "ip" | "ipvanyaddress" => (once!(format!("{}|{}", ipv4(), ipv6())), UNBOUNDED),
        "uri" | "iri" | "url" => (once!(web_address()), UNBOUNDED),
        "uri-reference" | "iri-reference" => {
            (once!(format!(r"{}|([\w.~-]+)?{}", web_address(), uri_tail())), UNBOUNDED)
        }
        "json-pointer" => (once!("(/([^/~]|~[01])*)*"), UNBOUNDED),
        "base64" | "byte" => (once!(BASE64), UNBOUNDED),
        _ => return None,
    })
}

/// Whether a format that is not enforced can be passed over. A generator that names a format of its own says what that
/// means in a pattern beside it.
pub(super) fn needs_no_check(name: &str, schema: &Value) -> bool {
    let has_pattern = |schema: &Value| schema.get("pattern").is_some();
    let is_spelt_out =
        has_pattern(schema) || schema["allOf"].as_array().is_some_and(|parts| parts.iter().any(has_pattern));
    DESCRIPTIVE.contains(&name) || (is_spelt_out && !UNKNOWN_STANDARD.contains(&name))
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
