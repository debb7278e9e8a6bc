//! The KV cache in canonical order, which is the same for every backend: by position, then layer, then key/value head.

use bytemuck::cast_slice;
use superslm_format::Config;

use crate::Levels;
use crate::fixed::LIMIT;

/// One head's key and value at one position. The codes are packed into words.
#[derive(Debug, Clone, Copy)]
pub struct KvEntry<'a> {
    /// What one code of the key is worth.
    pub key_scale: i32,
    /// What one code of the value is worth.
    pub value_scale: i32,
    /// Codes of 8 bits, or of 16 in a layer with wide keys.
    pub key: &'a [i32],
    /// Codes of 8 bits.
    pub value: &'a [i32],
}

/// Words in one position's KV cache.
pub fn position_words(config: &Config) -> usize {
    config.token_kv_bytes() / 4
}

/// Where a layer lies in one position's words.
pub fn layer_words(config: &Config, layer: usize) -> std::ops::Range<usize> {
    let words = |layer| config.kv_heads * config.head_kv_bytes(layer) / 4;
    let start = (0..layer).map(words).sum();
    start..start + words(layer)
}

/// One layer's entries in whole positions of `words`, each with its position and its head.
pub fn entries<'a>(
    config: &Config,
    layer: usize,
    words: &'a [i32],
) -> impl Iterator<Item = (usize, usize, KvEntry<'a>)> {
    let (range, entry_words, value_words) =
        (layer_words(config, layer), config.head_kv_bytes(layer) / 4, config.head_dim / 4);
    words.chunks_exact(position_words(config)).enumerate().flat_map(move |(position, words)| {
        words[range.clone()].chunks_exact(entry_words).enumerate().map(move |(head, words)| {
            let (key, value) = words[2..].split_at(entry_words - 2 - value_words);
            (position, head, KvEntry { key_scale: words[0], value_scale: words[1], key, value })
        })
    })
}

/// Whether every scale and code is within the bounds that attention's sums were proved for.
pub fn is_in_range(config: &Config, words: &[i32]) -> bool {
    // Folds rather than searches, which vectorises.
    let narrow = |words| cast_slice::<i32, i8>(words).iter().fold(true, |good, &code| good & (code != i8::MIN));
    let wide = |words| {
        let codes = cast_slice::<i32, i16>(words).iter();
        codes.fold(true, |good, code| good & (code.unsigned_abs() <= Levels::Wide as u16))
    };
    (0..config.layers.len()).all(|layer| {
        entries(config, layer, words).all(|(.., KvEntry { key_scale, value_scale, key, value })| {
            let key_is_good = if config.attention(layer).wide_keys { wide(key) } else { narrow(key) };
            key_is_good && narrow(value) && [key_scale, value_scale].iter().all(|scale| (0..=LIMIT).contains(scale))
        })
    })
}

#[cfg(test)]
mod tests {
    use superslm_format::{LayerSpec, Layers};

    use super::*;

    /// An entry is 34 words, and 50 in the middle layer.
    const SHAPE: Config = Config {
        layers: Layers::repeat(LayerSpec::transformer(false, false), 3).with_wide_keys(0b010),
        hidden: 64,
        feed_forward: 64,
        heads: 3,
        kv_heads: 3,
        head_dim: 64,
        vocabulary: 1,
        context: 2,
        residual_point: 0,
        epsilon: (1 << 14, 0),
        tied_head: true,
    };

    #[test]
    fn entries_lie_by_position_then_layer_then_head() {
        assert_eq!((position_words(&SHAPE), layer_words(&SHAPE, 2)), (354, 252..354));
        let words: Vec<_> = (0..708).collect();
        let (position, head, entry) = entries(&SHAPE, 1, &words).last().unwrap();
        assert_eq!((position, head, entry.key_scale, entry.value_scale), (1, 2, 556, 557));
        assert_eq!([entry.key, entry.value], [&words[558..590], &words[590..606]]);
    }

    #[test]
    fn codes_out_of_range_do_not_cancel() {
        for (index, pair) in [(2, 0x8080), (104, 0x1000_1000)] {
            let mut words = [0; 354];
            words[index] = pair;
            assert!(!is_in_range(&SHAPE, &words), "{index}");
        }
    }

    #[test]
    fn one_scale_or_code_out_of_range_is_found() {
        let (narrow, wide) = ([0x7f81_7f81, 0x80], [0x0fff_f001, 0x1000]);
        let scales = [(0, [LIMIT, LIMIT + 1]), (103, [0, -1])];
        for (index, values) in [(2, narrow), (104, wide), (135, [1, 0xf000]), (136, narrow)].into_iter().chain(scales) {
            let is_good = values.map(|value| {
                let mut words = [0; 708];
                words[354 + index] = value;
                is_in_range(&SHAPE, &words)
            });
            assert_eq!(is_good, [true, false], "{index}");
        }
    }
}
