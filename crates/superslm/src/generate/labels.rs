//! Finds a speaker's name and a colon, with which a model that has seen such lines starts to write a script.

/// What a model puts around a name.
const DECORATION: [char; 7] = ['*', '_', '"', '[', ']', '<', '>'];
/// The most words in a name that nobody has spoken under.
const MOST_WORDS: usize = 3;

/// Whether a text that is still growing starts with such a label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    No,
    Maybe,
    Yes,
}

impl Label {
    /// For the names of `speakers`, in any letter case.
    pub(super) fn of_any(text: &str, speakers: &[String]) -> Self {
        let of_one = |name: &String| {
            let mut rest = undecorated(text).chars();
            for wanted in name.chars() {
                match rest.next() {
                    Some(found) if found.to_lowercase().eq(wanted.to_lowercase()) => {}
                    found => return found.map_or(Self::Maybe, |_| Self::No),
                }
            }
            Self::after_name(rest.as_str())
        };
        speakers.iter().map(of_one).max().unwrap_or(Self::No)
    }

    /// For whatever looks like a name, as the character's own does: a few words with capitals.
    pub(super) fn of_a_name(text: &str) -> Self {
        let mut rest = undecorated(text);
        for _ in 0..MOST_WORDS {
            if !rest.starts_with(char::is_uppercase) {
                return if rest.is_empty() { Self::Maybe } else { Self::No };
            }
            rest = rest.trim_start_matches(|letter: char| letter.is_alphanumeric() || "'’-".contains(letter));
            match rest.strip_prefix(' ') {
                Some(more) => rest = more,
                None => return Self::after_name(rest),
            }
        }
        Self::No
    }

    fn after_name(text: &str) -> Self {
        match text.trim_start_matches(DECORATION).chars().next() {
            None => Self::Maybe,
            Some(':' | '：') => Self::Yes,
            Some(_) => Self::No,
        }
    }
}

fn undecorated(text: &str) -> &str {
    text.trim_start_matches(|character: char| character.is_whitespace() || DECORATION.contains(&character))
}

#[cfg(test)]
mod tests {
    use super::Label::{self, *};

    #[test]
    fn a_label_is_a_name_and_a_colon() {
        for (text, known, any) in [
            ("\n**MARA**: Hi", Yes, Yes),
            ("old tom:", Yes, No),
            ("Captain O'Hara: Halt", No, Yes),
            (" Mar", Maybe, Maybe),
            ("Mara, come", No, No),
            ("Marathon", No, Maybe),
            ("I am: here", No, No),
            ("10:30", No, No),
        ] {
            let speakers = ["Mara".to_owned(), "Old Tom".to_owned()];
            assert_eq!([Label::of_any(text, &speakers), Label::of_a_name(text)], [known, any], "{text}");
        }
    }
}
