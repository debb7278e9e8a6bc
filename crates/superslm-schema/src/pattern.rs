//! Rewrites a JSON Schema pattern, which is JavaScript's dialect, in the `regex` crate's.
//!
//! Every class is spelt out, and whatever needs Unicode's tables is refused, so no update of those changes a reply.

const DIGIT: &str = "0-9";
const WORD: &str = "0-9A-Za-z_";
const SPACE: &str = r"\t-\r \u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff";

/// The error says what the pattern does wrong.
pub(crate) fn translate(pattern: &str) -> Result<String, String> {
    let (mut translated, mut rest, mut is_in_class) = (String::new(), pattern.chars(), false);
    while let Some(character) = rest.next() {
        let after = rest.as_str();
        match character {
            '\\' => translated += &escape(rest.next().ok_or("ends in a backslash")?, is_in_class)?,
            '[' | '&' | '~' if is_in_class => translated.extend(['\\', character]),
            '-' if is_in_class && translated.ends_with('-') => translated += r"\x2d",
            '[' if after.starts_with(']') || after.starts_with("^]") => {
                translated += if after.starts_with(']') { r"[^\x00-\x{10ffff}]" } else { "(?s:.)" };
                rest.find(|&next| next == ']');
            }
            '[' | ']' => {
                is_in_class = character == '[';
                translated.push(character);
            }
            '.' if !is_in_class => translated += r"[^\n\r\u2028\u2029]",
            '(' if !is_in_class && after.starts_with('?') && !is_plain_group(after) => {
                return Err("has a look-around or flags, which are not supported".to_owned());
            }
            _ => translated.push(character),
        }
    }
    Ok(translated)
}

fn is_plain_group(after_bracket: &str) -> bool {
    let is_named = after_bracket.strip_prefix("?<").is_some_and(|name| !name.starts_with(['=', '!']));
    is_named || after_bracket.starts_with("?:")
}

fn escape(character: char, is_in_class: bool) -> Result<String, String> {
    let negation = if character.is_ascii_uppercase() { "^" } else { "" };
    Ok(match character {
        'd' | 'D' => format!("[{negation}{DIGIT}]"),
        'w' | 'W' => format!("[{negation}{WORD}]"),
        's' | 'S' => format!("[{negation}{SPACE}]"),
        'b' if is_in_class => r"\x08".to_owned(),
        'b' => r"(?-u:\b)".to_owned(),
        'f' | 'n' | 'r' | 't' | 'v' | 'x' | 'u' => format!("\\{character}"),
        _ if character.is_ascii_alphanumeric() => return Err(format!("has \\{character}, which is not supported")),
        _ => format!("\\x{{{:x}}}", u32::from(character)),
    })
}
