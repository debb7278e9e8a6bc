//! Rewrites a JSON Schema pattern, which is JavaScript's dialect, in the `regex` crate's.
//!
//! Every class is spelt out, and whatever needs Unicode's tables is refused, so no update of those changes a reply.

use std::str::Chars;

use crate::limits::PATTERN_BYTES;

const DIGIT: &str = "0-9";
const WORD: &str = "0-9A-Za-z_";
const SPACE: &str = r"\t-\r \u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff";

/// The error says what the pattern does wrong.
pub(crate) fn translate(pattern: &str) -> Result<String, String> {
    if pattern.len() > PATTERN_BYTES {
        return Err(format!("is too long: the limit is {PATTERN_BYTES} bytes"));
    }
    let (mut translated, mut rest) = (String::new(), pattern.chars());
    while let Some(character) = rest.next() {
        match character {
            '\\' if skip(&mut rest, 'b') => translated += r"(?-u:\b)",
            '\\' => translated += &escape(&mut rest)?,
            '[' => translated += &class(&mut rest)?,
            '.' => translated += r"[^\n\r\u2028\u2029]",
            '(' if rest.as_str().starts_with('?') && !is_plain_group(rest.as_str()) => {
                return Err("has a look-around or flags, which are not supported".to_owned());
            }
            _ => translated.push(character),
        }
    }
    Ok(translated)
}

/// Passes `wanted`, if that is next.
fn skip(rest: &mut Chars<'_>, wanted: char) -> bool {
    rest.as_str().starts_with(wanted) && rest.next().is_some()
}

fn literal(character: char) -> String {
    format!("\\x{{{:x}}}", u32::from(character))
}

fn is_plain_group(after_bracket: &str) -> bool {
    let is_named = after_bracket.strip_prefix("?<").is_some_and(|name| !name.starts_with(['=', '!']));
    is_named || after_bracket.starts_with("?:")
}

/// Reads a class from after its bracket. Each character is escaped, since the two dialects differ on several.
fn class(rest: &mut Chars<'_>) -> Result<String, String> {
    let member = |rest: &mut Chars<'_>| match rest.next().ok_or("has a class with no end")? {
        '\\' => escape(rest),
        character => Ok(literal(character)),
    };
    let (is_negated, mut members) = (skip(rest, '^'), String::new());
    while !skip(rest, ']') {
        let first = member(rest)?;
        members += &first;
        if !rest.as_str().starts_with("-]") && skip(rest, '-') {
            // Beside a class such as \w, a hyphen is only itself.
            let last = member(rest)?;
            members += if first.starts_with('[') || last.starts_with('[') { r"\x2d" } else { "-" };
            members += &last;
        }
    }
    let (is_negated, members) =
        if members.is_empty() { (!is_negated, r"\x00-\x{10ffff}") } else { (is_negated, &*members) };
    Ok(format!("[{}{members}]", if is_negated { "^" } else { "" }))
}

/// Reads an escape from after its backslash.
fn escape(rest: &mut Chars<'_>) -> Result<String, String> {
    let character = rest.next().ok_or("ends in a backslash")?;
    let negation = if character.is_ascii_uppercase() { "^" } else { "" };
    Ok(match character {
        'd' | 'D' => format!("[{negation}{DIGIT}]"),
        'w' | 'W' => format!("[{negation}{WORD}]"),
        's' | 'S' => format!("[{negation}{SPACE}]"),
        'b' => literal('\u{8}'),
        'f' | 'n' | 'r' | 't' | 'v' => format!("\\{character}"),
        'x' | 'u' => format!("\\{character}{}", rest.take(if character == 'x' { 2 } else { 4 }).collect::<String>()),
        _ if character.is_ascii_alphanumeric() => return Err(format!("has \\{character}, which is not supported")),
        _ => literal(character),
    })
}

#[cfg(test)]
mod tests {
    use crate::language::Language;

    #[test]
    fn classes_mean_what_they_do_in_javascript() {
        for (pattern, inside, outside) in [
            ("[^--0]", "a,1", "-./0"),
            (r"[\w-.]", "a_-.", ",é"),
            ("[a&&b~~[:]", "a&b~[:", "c"),
            (r"[\x41-\u0043-]", "ABC-", "D"),
            (r"[\b\]^]", "\u{8}]^", "b"),
            ("[^]", "a\n", ""),
            ("[]|.", "a]é", "\n\r"),
            (r"\S", "a", " \u{a0}"),
        ] {
            let language = Language::whole(pattern).unwrap();
            let has = |character: char| language.has(&character.to_string());
            assert!(inside.chars().all(has) && !outside.chars().any(has), "{pattern}");
        }
    }
}
