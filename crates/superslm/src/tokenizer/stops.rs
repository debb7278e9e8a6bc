//! Finds stop strings in a text that is still growing.

/// Where the earliest of `stops` begins in `text`.
pub(super) fn first(text: &str, stops: &[String]) -> Option<usize> {
    stops.iter().filter_map(|stop| text.find(stop.as_str())).min()
}

/// Where the end of `text` that could still grow into one of `stops` begins.
pub(super) fn possible_start(text: &str, stops: &[String]) -> usize {
    let starts = text.char_indices().map(|(start, _)| start);
    starts.into_iter().find(|&start| stops.iter().any(|stop| stop.starts_with(&text[start..]))).unwrap_or(text.len())
}
