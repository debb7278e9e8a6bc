//! Warns of an adapter that is put on another model of the same shape as its own base.

use std::path::Path;

use superslm_convert::{Fingerprint, snapshots_named};

use crate::progress::note;

/// `base` is that of what the user gave as `argument`, and `trained_on` is the name or path in the adapter's config.
pub(crate) fn warn_unless_trained_on(base: &Fingerprint, argument: &Path, trained_on: &str) {
    // Only the last part of a name counts, since its owner may be a mirror.
    let last_part = |name: &str| {
        let name = name.split('@').next().unwrap_or_default().trim_end_matches(['/', '\\']);
        name.rsplit(['/', '\\']).next().unwrap_or_default().trim_end_matches(".sslm").to_lowercase()
    };
    let (given, wanted) = (argument.to_string_lossy(), last_part(trained_on));
    let copies = snapshots_named(&wanted).into_iter().chain([trained_on.into()]);
    let fingerprints: Vec<_> = copies.filter_map(|folder| Fingerprint::of_checkpoint(&folder)).collect();
    let doubt = match fingerprints.is_empty() {
        true if last_part(&given) != wanted => ": check that the two are the same model",
        false if !fingerprints.contains(base) => ", whose weights differ",
        _ => return,
    };
    note(format_args!("warning: the adapter was trained on {trained_on}, and its base here is {given}{doubt}"));
}
