// Merges some logits of the head into each row's list of its likeliest tokens, in two dispatches. In the first, a
// workgroup makes a shortlist from each split of a row's logits. In the second, one for each row `merges` those.
//
// A list has a token and a logit for each of `k` places. A row's entries from `first_output` on are ignored, so the
// first slice of the head needs no clearing, and a slice can be repeated.

// A token and its logit, as two words that compare as one number: the larger is the likelier, or has the lower id.
alias Key = vec2<u32>;
const NO_KEY = Key(0u, 0u);
const SIGN = 0x80000000u;
// It must be above MAX_TOP_K, and THREADS must not be below that.
const ROOM = 2u * THREADS;

var<workgroup> kept: array<Key, ROOM>;
var<workgroup> offered: atomic<u32>;
var<workgroup> offered_in_all: u32;
// No key below it is among the top k.
var<workgroup> threshold: Key;

fn is_above(a: Key, b: Key) -> bool {
    return a.x > b.x || (a.x == b.x && a.y > b.y);
}

fn shortlists_at(row_index: u32) -> u32 {
    return SHORTLISTS + row_index * MOST_SHORTLISTS * 2u * MAX_TOP_K;
}

// In a merge, the first `k` candidates are the list so far, and the rest are the shortlists. Otherwise the splits take
// turns at THREADS logits each.
fn candidate(group: vec3<u32>, list: u32, k: u32, index: u32) -> Key {
    if params.merges == 0u {
        let offset = (index / THREADS * params.splits + group.y) * THREADS + index % THREADS;
        if offset >= params.part_rows {
            return NO_KEY;
        }
        let token = params.first_output + offset;
        return Key(bitcast<u32>(scratch[group.x * params.stride + token]) ^ SIGN, ~token);
    }
    if index < k {
        let token = row_codes[list + 2u * index];
        return select(NO_KEY, Key(row_codes[list + 2u * index + 1u] ^ SIGN, ~token), token < params.first_output);
    }
    let at = shortlists_at(group.x) + 2u * (index - k);
    return bitcast<Key>(vec2(scratch[at], scratch[at + 1u]));
}

// How many of the first `count` kept keys are above `key`.
fn rank(key: Key, count: u32) -> u32 {
    var above = 0u;
    for (var slot = 0u; slot < count; slot++) {
        above += select(0u, 1u, is_above(kept[slot], key));
    }
    return above;
}

fn store_place(list: u32, place: u32, key: Key) {
    if params.merges == 0u {
        scratch[list + 2u * place] = bitcast<i32>(key.x);
        scratch[list + 2u * place + 1u] = bitcast<i32>(key.y);
    } else {
        row_codes[list + 2u * place] = ~key.y;
        row_codes[list + 2u * place + 1u] = key.x ^ SIGN;
    }
}

@compute @workgroup_size(THREADS)
fn top_k(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let k = tables[params.list_at + group.x];
    if k == 0u {
        return;
    }
    let merges = params.merges != 0u;
    let list = select(shortlists_at(group.x) + group.y * 2u * k, batch_row(group.x).codes + TOP_K, merges);
    let turns = (params.part_rows + params.splits * THREADS - 1u) / (params.splits * THREADS);
    let candidates = select(turns * THREADS, k + params.splits * k, merges);

    // The k-th best of the invocations' own best keys is a threshold that few others pass.
    var best = NO_KEY;
    for (var index = thread; index < candidates; index += THREADS) {
        let key = candidate(group, list, k, index);
        best = select(best, key, is_above(key, best));
    }
    kept[thread] = best;
    if thread == 0u {
        threshold = NO_KEY;
    }
    workgroupBarrier();
    if is_above(best, NO_KEY) && rank(best, THREADS) == k - 1u {
        threshold = best;
    }

    // If too many pass, those that were kept give a higher threshold. Which ones they are does not change the result.
    loop {
        if thread == 0u {
            atomicStore(&offered, 0u);
        }
        workgroupBarrier();
        for (var index = thread; index < candidates; index += THREADS) {
            let key = candidate(group, list, k, index);
            if is_above(key, NO_KEY) && !is_above(threshold, key) {
                let slot = atomicAdd(&offered, 1u);
                if slot < ROOM {
                    kept[slot] = key;
                }
            }
        }
        storageBarrier();
        workgroupBarrier();
        if thread == 0u {
            offered_in_all = atomicLoad(&offered);
        }
        let count = workgroupUniformLoad(&offered_in_all);
        for (var slot = thread; slot < min(count, ROOM); slot += THREADS) {
            let place = rank(kept[slot], min(count, ROOM));
            if count > ROOM && place == k - 1u {
                threshold = kept[slot];
            } else if count <= ROOM && place < k {
                store_place(list, place, kept[slot]);
            }
        }
        if count <= ROOM {
            if thread >= count && thread < k {
                store_place(list, thread, NO_KEY);
            }
            break;
        }
    }
}
