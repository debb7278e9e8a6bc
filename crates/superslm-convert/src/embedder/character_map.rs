//! SentencePiece's precompiled normaliser, which is a trie in a double array, as a plain table.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use superslm_format::limits;

/// The `tokenizers` crate never looks up a longer text.
const LONGEST_KEY: usize = 5;
/// Far more nodes than any real map has within that depth. A forged one may have cycles.
const MOST_NODES: usize = 1 << 20;

/// Gives `None` if it is damaged.
pub(super) fn read(text: &str) -> Option<BTreeMap<String, String>> {
    let (bytes, mut table) = (BASE64_STANDARD.decode(text).ok()?, BTreeMap::new());
    let Some((size, rest)) = bytes.split_first_chunk() else { return bytes.is_empty().then_some(table) };
    let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
    let unit = |index: usize| trie.as_chunks().0.get(index).map(|&bytes| u32::from_le_bytes(bytes));
    let offset = |unit: u32| ((unit >> 10) << if unit & 1 << 9 == 0 { 0 } else { 8 }) as usize;
    let (mut open, mut nodes) = (vec![(offset(unit(0)?), Vec::new())], 0..MOST_NODES);
    while let Some((base, key)) = open.pop() {
        nodes.next()?;
        for byte in 1..=u8::MAX {
            let index = base ^ usize::from(byte);
            let Some(child) = unit(index).filter(|child| child & 0x8000_00ff == u32::from(byte)) else { continue };
            let (base, key) = (index ^ offset(child), [&key[..], &[byte]].concat());
            if child & 1 << 8 != 0 {
                let replacement =
                    replacements.get(unit(base)? as usize & 0x7fff_ffff..)?.split(|&byte| byte == 0).next()?;
                let replacement =
                    str::from_utf8(replacement).ok().filter(|text| text.len() <= limits::REWRITE_BYTES)?;
                // Only the shortest key counts, so those that go on from this one are never used.
                table.insert(String::from_utf8(key).ok()?, replacement.to_owned());
            } else if key.len() < LONGEST_KEY {
                open.push((base, key));
            }
        }
    }
    Some(table)
}
