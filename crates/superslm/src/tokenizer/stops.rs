//! Finds stop strings in a text that is still growing.

/// Where the earliest of `stops` begins in `text`.
pub(crate) fn first(text: &str, stops: &[String]) -> Option<usize> {
    stops.iter().filter_map(|stop| text.find(stop.as_str())).min()
}

/// Where the end of `text` that could still grow into one of `stops` begins.
pub(crate) fn possible_start(text: &str, stops: &[String]) -> usize {
    let starts = text.char_indices().map(|(start, _)| start);
    starts.into_iter().find(|&start| stops.iter().any(|stop| stop.starts_with(&text[start..]))).unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_string_is_found_from_its_first_byte_on() {
        let stops = ["\nPlayer:".to_owned(), "éé".to_owned()];
        assert_eq!(["Bye.", "a\nPlay\nPlay", "\nPlayful é"].map(|text| possible_start(text, &stops)), [4, 6, 9]);
        assert_eq!(["\nPlayer", "a éé\nPlayer:"].map(|text| first(text, &stops)), [None, Some(2)]);
    }
}
