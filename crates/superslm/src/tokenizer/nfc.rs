//! Unicode's normalisation form C, over the tables in a model file.

use std::ops::Range;

use superslm_format::Normalisation;

const SYLLABLES: Range<u32> = 0xac00..0xd7a4;
const LEADS: Range<u32> = 0x1100..0x1113;
const VOWELS: Range<u32> = 0x1161..0x1176;
const TAILS: Range<u32> = 0x11a8..0x11c3;
/// Each lead and vowel make a syllable without a tail, and one with each tail.
const FORMS: u32 = TAILS.end - TAILS.start + 1;

/// Where each cluster of `text` ends. A cluster's normal form does not depend on its neighbours.
pub(super) fn cluster_ends(tables: &Normalisation<'_>, text: &str) -> impl Iterator<Item = usize> {
    let starts = text.char_indices().skip(1).filter(|&(_, character)| starts_cluster(tables, character));
    starts.map(|(index, _)| index).chain([text.len()])
}

/// Adds the normal form of `cluster` to `to`, by way of `characters`.
pub(super) fn append(tables: &Normalisation<'_>, cluster: &str, characters: &mut Vec<(char, u32)>, to: &mut String) {
    if cluster.is_ascii() {
        return to.push_str(cluster);
    }
    decompose(tables, cluster, characters);
    compose(tables, characters);
    to.extend(characters.iter().map(|&(character, _)| character));
}

/// How much of `text` keeps its normal form whatever follows.
pub(super) fn settled_length(tables: Option<&Normalisation<'_>>, text: &str) -> usize {
    tables.map_or(text.len(), |tables| text.rfind(|character| starts_cluster(tables, character)).unwrap_or(0))
}

/// Whether nothing before `character` can combine or change places with it, or with what follows it.
fn starts_cluster(tables: &Normalisation<'_>, character: char) -> bool {
    character.is_ascii() || {
        let first = tables.decomposition(character).and_then(|mut parts| parts.next()).unwrap_or(character);
        let is_jamo = VOWELS.contains(&first.into()) || TAILS.contains(&first.into());
        !is_jamo && tables.order(first) == 0 && !tables.is_second(first)
    }
}

/// Gives each character with its combining class. Hangul stays whole, since it would compose again as it was.
fn decompose(tables: &Normalisation<'_>, cluster: &str, to: &mut Vec<(char, u32)>) {
    let ordered = |character| (character, tables.order(character));
    to.clear();
    for character in cluster.chars() {
        match tables.decomposition(character) {
            Some(parts) => to.extend(parts.map(ordered)),
            None => to.push(ordered(character)),
        }
    }
    order_marks(to);
}

/// Sorts each run of marks by its combining classes, which stand beside the characters.
pub(super) fn order_marks(characters: &mut [(char, u32)]) {
    let runs = characters.split_mut(|&(_, order)| order == 0);
    runs.for_each(|marks| marks.sort_by_cached_key(|&(_, order)| order as usize));
}

fn compose(tables: &Normalisation<'_>, characters: &mut Vec<(char, u32)>) {
    let (mut kept, mut starter) = (0, None::<usize>);
    for index in 0..characters.len() {
        let (character, order) = characters[index];
        let reachable = starter.filter(|&starter| starter + 1 == kept || characters[kept - 1].1 < order);
        let pair = |starter: usize| {
            let first = characters[starter].0;
            Some((starter, hangul(first.into(), character.into()).or_else(|| tables.composition(first, character))?))
        };
        if let Some((starter, whole)) = reachable.and_then(pair) {
            characters[starter].0 = whole;
        } else {
            starter = if order == 0 { Some(kept) } else { starter };
            characters[kept] = (character, order);
            kept += 1;
        }
    }
    characters.truncate(kept);
}

fn hangul(first: u32, second: u32) -> Option<char> {
    if LEADS.contains(&first) && VOWELS.contains(&second) {
        let pair = (first - LEADS.start) * (VOWELS.end - VOWELS.start) + second - VOWELS.start;
        char::from_u32(SYLLABLES.start + pair * FORMS)
    } else if SYLLABLES.contains(&first) && (first - SYLLABLES.start).is_multiple_of(FORMS) && TAILS.contains(&second) {
        char::from_u32(first + 1 + second - TAILS.start)
    } else {
        None
    }
}
