// Where things lie in one layer's K/V, in words.
//
// For each page and head there are sixteen key steps, sixteen value steps, the keys and the values. Keys are grouped
// by 16 bytes of each position in turn, since an invocation takes a position; values lie position after position.

const VALUE_WORDS = HEAD_DIM / 4u;

fn key_words() -> u32 {
    return select(HEAD_DIM / 4u, HEAD_DIM / 2u, params.wide != 0u);
}

// Where a position's key step lies. Its value step is sixteen words on.
fn steps_at(page_table: u32, kv_head: u32, position: u32) -> u32 {
    let page = tables[page_table + position / 16u];
    return (page * KV_HEADS + kv_head) * 16u * (2u + key_words() + VALUE_WORDS) + position % 16u;
}

fn key_at(steps: u32, word: u32) -> u32 {
    return (steps & ~15u) + 32u + word / 4u * 64u + steps % 16u * 4u + word % 4u;
}

fn value_at(steps: u32, word: u32) -> u32 {
    return (steps & ~15u) + 32u + 16u * key_words() + steps % 16u * VALUE_WORDS + word;
}
