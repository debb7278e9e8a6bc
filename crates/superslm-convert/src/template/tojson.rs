//! The filter `tojson` as transformers has it, which is Python's `json.dumps`. Jinja's own escapes for HTML.

use std::io;

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind, Value};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

const MOST_INDENT: usize = 64;

/// On one line, with a space after each comma and colon.
struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}

pub(super) fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let refusal = |problem: String| Error::new(ErrorKind::InvalidOperation, problem);
    let indent: Option<usize> = options.get("indent")?;
    for name in ["ensure_ascii", "sort_keys"] {
        if options.get::<Option<bool>>(name)? == Some(true) {
            return Err(refusal(format!("tojson with {name} is not supported")));
        }
    }
    options.assert_all_used()?;
    let mut bytes = Vec::new();
    let written = match indent.map(|width| [b' '; MOST_INDENT].get(..width).map(<[u8]>::to_vec)) {
        Some(Some(indent)) => {
            value.serialize(&mut Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(&indent)))
        }
        Some(None) => return Err(refusal(format!("tojson indents by over {MOST_INDENT}"))),
        None => value.serialize(&mut Serializer::with_formatter(&mut bytes, Spaced)),
    };
    written.map(|()| String::from_utf8_lossy(&bytes).into_owned()).map_err(|error| refusal(error.to_string()))
}
