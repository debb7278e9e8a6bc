// Where things lie in one layer's KV cache, in words.
//
// For each page and head there are PAGE key scales, PAGE value scales, the keys and the values. Keys are grouped
// by 16 bytes of each position in turn, since an invocation takes a position; values lie position after position.

const VALUE_WORDS = HEAD_DIM / 4u;

fn key_words() -> u32 {
    return select(HEAD_DIM / 4u, HEAD_DIM / 2u, params.wide != 0u);
}

// Where a position's key scale lies. Its value scale is PAGE words on.
fn scales_at(block_table: u32, kv_head: u32, position: u32) -> u32 {
    let page = tables[block_table + position / PAGE];
    return (page * KV_HEADS + kv_head) * PAGE * (2u + key_words() + VALUE_WORDS) + position % PAGE;
}

fn key_at(scales: u32, word: u32) -> u32 {
    return (scales & ~(PAGE - 1u)) + 2u * PAGE + word / 4u * 4u * PAGE + scales % PAGE * 4u + word % 4u;
}

fn value_at(scales: u32, word: u32) -> u32 {
    return (scales & ~(PAGE - 1u)) + 2u * PAGE + PAGE * key_words() + scales % PAGE * VALUE_WORDS + word;
}
