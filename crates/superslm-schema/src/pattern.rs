//! Rewrites a JSON Schema pattern, which is JavaScript's dialect, in the `regex` crate's.
//!
//! Every class is spelt out, and whatever needs Unicode's tables is refused, so no update of those changes a reply.

use std::str::Chars;

use crate::limits::PATTERN_BYTES;

const DIGIT: &str = "0-9";
const WORD: &str = "0-9A-Za-z_";
const SPACE: &str = r"\t-\r \u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff";

/// Look-aheads in one pattern.
const MOST_LOOK_AHEADS: usize = 16;

/// A pattern in which each look-ahead has become an empty capture group, and no other group captures.
#[derive(Default)]
pub(crate) struct Translation {
    pub(crate) regex: String,
    /// For each of those groups: whether the text from there must match or must not, and what.
    pub(crate) look_aheads: Vec<(bool, String)>,
}

/// The error says what the pattern does wrong.
pub(crate) fn translate(pattern: &str) -> Result<Translation, String> {
    if pattern.len() > PATTERN_BYTES {
        return Err(format!("is too long: the limit is {PATTERN_BYTES} bytes"));
    }
    let (mut translation, mut rest) = (Translation::default(), pattern.chars());
    while let Some(character) = rest.next() {
        if character == '(' && (rest.as_str().starts_with("?=") || rest.as_str().starts_with("?!")) {
            if translation.look_aheads.len() == MOST_LOOK_AHEADS {
                return Err(format!("has too many look-aheads: the limit is {MOST_LOOK_AHEADS}"));
            }
            let (must_match, is_at_start) = (rest.nth(1) == Some('='), translation.regex.trim_end_matches("()") == "^");
            translation.look_aheads.push((must_match, look_ahead(&mut rest, is_at_start)?));
            translation.regex += "()";
        } else {
            translation.regex += &atom(character, &mut rest)?;
        }
    }
    Ok(translation)
}

/// Reads a look-ahead from after its sign. It is matched on its own, so it cannot ask what came before it.
fn look_ahead(rest: &mut Chars<'_>, is_at_start: bool) -> Result<String, String> {
    let (mut regex, mut depth) = (String::new(), 0usize);
    loop {
        match rest.next().ok_or("has a look-ahead with no end")? {
            ')' if depth == 0 => return Ok(regex),
            character
                if !is_at_start && (character == '^' || (character == '\\' && rest.as_str().starts_with('b'))) =>
            {
                return Err(r"has ^ or \b in a look-ahead that is not at its start, which is not supported".to_owned());
            }
            character => {
                depth = depth + usize::from(character == '(') - usize::from(character == ')');
                regex += &atom(character, rest)?;
            }
        }
    }
}

/// Reads what starts with `character`.
fn atom(character: char, rest: &mut Chars<'_>) -> Result<String, String> {
    Ok(match character {
        '\\' if skip(rest, 'b') => r"(?-u:\b)".to_owned(),
        '\\' => escape(rest)?,
        '[' => class(rest)?,
        '.' => r"[^\n\r\u2028\u2029]".to_owned(),
        '(' if !skip(rest, '?') || skip(rest, ':') || skip_name(rest) => "(?:".to_owned(),
        '(' => {
            return Err("has a look-behind, a look-ahead inside another, or flags, which are not supported".to_owned());
        }
        _ => character.to_string(),
    })
}

/// Passes `wanted`, if that is next.
fn skip(rest: &mut Chars<'_>, wanted: char) -> bool {
    rest.as_str().starts_with(wanted) && rest.next().is_some()
}

fn literal(character: char) -> String {
    format!("\\x{{{:x}}}", u32::from(character))
}

/// Passes a group's name, if that is next.
fn skip_name(rest: &mut Chars<'_>) -> bool {
    skip(rest, '<') && rest.find(|&letter| !(letter.is_alphanumeric() || "_$".contains(letter))) == Some('>')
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
            ("(?<first>a)|(?=[b-d])(?!c).", "abd", "ce"),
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
