//! The calls of one reply: the expression that they match, and reading them back.

use rustc_hash::FxHashMap;
use superslm_format::chat::{CallFormat, Notation};

use crate::automaton::{Automaton, Node};
use crate::json::Compiler;
use crate::{SchemaError, ToolList, limits};

/// A call format as bytes. Each token that no text can spell, such as `<tool_call>`, is one of [`MARKS`].
pub type CallSyntax = CallFormat<Vec<u8>>;

/// The bytes that stand for such tokens. No UTF-8 has any of them.
pub static MARKS: [u8; 11] = [0xf5, 0xf6, 0xf7, 0xf8, 0xf9, 0xfa, 0xfb, 0xfc, 0xfd, 0xfe, 0xff];

/// Where strings are bare: by tool and argument, the values that are not strings.
pub(crate) type NonStrings = FxHashMap<(String, String), Node>;

/// One call, read back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Call {
    /// The tool's name.
    pub name: String,
    /// A JSON object.
    pub arguments: String,
    /// The bytes of the text up to the next call's name, or all of them.
    pub end: usize,
}

pub(crate) fn compile<'a>(
    compiler: &mut Compiler<'a, '_>,
    tools: &'a ToolList,
    syntax: &CallSyntax,
    non_strings: &mut NonStrings,
) -> Result<Node, SchemaError> {
    // A name and its arguments, and the names that need none.
    let mut starts = [Vec::new(), Vec::new()];
    for (tool, schema) in tools.schemas() {
        let arguments = compiler.tool(tool, schema, syntax).map_err(|error| error.in_tool(tool))?;
        let automaton = &mut *compiler.automaton;
        if arguments.some == Node::DEAD && !arguments.may_be_none && tools.narrowings().is_empty() {
            return Err(SchemaError::Tools { problem: format!("no object satisfies the `parameters` of {tool:.80}") });
        }
        let (name, gap) = (automaton.literal(tool.as_bytes()), automaton.literal(&syntax.before_arguments));
        starts[0].push(automaton.sequence([name, gap, arguments.some]));
        starts[1].extend(arguments.may_be_none.then_some(name));
        for (argument, node) in compiler.non_strings.drain(..) {
            if *non_strings.entry((tool.to_owned(), argument.to_owned())).or_insert(node) != node {
                // Without quotes, `5` could then be read back as a number where it was written as a string.
                let problem = format!("the alternatives of {tool:.80} give {argument:.80} different types");
                return Err(SchemaError::Tools { problem });
            }
        }
    }

    let automaton = &mut *compiler.automaton;
    let (starts, mut calls) = (starts.map(|options| automaton.any_of(options)), Node::DEAD);
    for _ in 0..if syntax.between_calls[0].is_empty() { 1 } else { limits::CALLS } {
        let [with, without] = [0, 1].map(|index| {
            let (close, between) =
                (automaton.literal(&syntax.close[index]), automaton.literal(&syntax.between_calls[index]));
            let more = automaton.then(between, calls);
            let end = automaton.either(close, more);
            automaton.then(starts[index], end)
        });
        calls = automaton.either(with, without);
    }
    let open = automaton.literal(&syntax.open);
    Ok(automaton.then(open, calls))
}

/// Reads a whole text of that expression.
pub(crate) fn read(
    text: &[u8],
    syntax: &CallSyntax,
    non_strings: &NonStrings,
    automaton: &mut Automaton,
) -> Option<Vec<Call>> {
    let (mut rest, mut calls) = (text.strip_prefix(&syntax.open[..])?, Vec::new());
    while !rest.is_empty() {
        let (name, mut members) = (take_name(&mut rest)?, Vec::new());
        loop {
            let index = usize::from(members.is_empty());
            let between = &syntax.between_calls[index];
            if rest == syntax.close[index] {
                rest = &[];
                break;
            } else if !between.is_empty() && rest.starts_with(between) {
                rest = &rest[between.len()..];
                break;
            }
            rest = rest.strip_prefix(&[&syntax.between_arguments, &syntax.before_arguments][index][..])?;
            let argument = take_name(&mut rest)?;
            rest = rest.strip_prefix(&syntax.before_value[..])?;
            let value = if syntax.has_bare_strings {
                let text = take_until(&mut rest, |byte| byte == b'<')?;
                let other = automaton.walk(*non_strings.get(&(name.to_owned(), argument.to_owned()))?, text.as_bytes());
                match automaton.accepts(other) {
                    true => take_value(&mut text.as_bytes(), syntax.notation)?,
                    false => Notation::JSON.write(&text.into()),
                }
            } else {
                take_value(&mut rest, syntax.notation)?
            };
            members.push(format!("\"{argument}\": {value}"));
        }
        let arguments = format!("{{{}}}", members.join(", "));
        calls.push(Call { name: name.to_owned(), arguments, end: text.len() - rest.len() });
    }
    Some(calls)
}

fn take_name<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    take_until(rest, |byte| CallFormat::NOT_IN_NAMES.contains(&byte.into()))
}

/// A control character or a mark ends it too.
fn take_until<'a>(rest: &mut &'a [u8], is_end: impl Fn(u8) -> bool) -> Option<&'a str> {
    let length = rest.iter().position(|&byte| byte < b' ' || byte >= MARKS[0] || is_end(byte)).unwrap_or(rest.len());
    str::from_utf8(rest.split_off(..length)?).ok()
}

/// Gives the value as JSON.
fn take_value(rest: &mut &[u8], notation: Notation) -> Option<String> {
    let (mut json, mut depth) = (Vec::new(), 0usize);
    while json.is_empty() || depth > 0 {
        let word = take_until(rest, |byte| !(byte.is_ascii_alphanumeric() || b"+-.".contains(&byte)))?;
        if !word.is_empty() {
            let constant = notation.constants().iter().position(|&constant| constant == word);
            json.extend(constant.map_or(word, |index| Notation::JSON.constants()[index]).bytes());
            continue;
        }
        match *rest.split_off_first()? {
            quote if char::from(quote) == notation.quote() => take_string(rest, quote, &mut json)?,
            byte => {
                depth = (depth + usize::from(b"[{".contains(&byte))).checked_sub(b"]}".contains(&byte).into())?;
                json.push(byte);
            }
        }
    }
    String::from_utf8(json).ok()
}

/// From after its first quote.
fn take_string(rest: &mut &[u8], quote: u8, json: &mut Vec<u8>) -> Option<()> {
    json.push(b'"');
    loop {
        match *rest.split_off_first()? {
            byte if byte == quote => break,
            b'"' => json.extend(br#"\""#),
            b'\\' => match *rest.split_off_first()? {
                b'\'' => json.push(b'\''),
                escaped => json.extend([b'\\', escaped]),
            },
            byte => json.push(byte),
        }
    }
    json.push(b'"');
    Some(())
}
