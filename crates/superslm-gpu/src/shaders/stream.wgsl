// The matmul for a few rows, which is bound by memory. A workgroup shares one panel of sixteen outputs: neighbouring
// invocations load neighbouring 16 bytes, each of them four columns of four outputs, or eight if packed.

var<workgroup> high_sums: array<Ints, THREADS>;
var<workgroup> low_sums: array<Ints, THREADS>;

struct Sums {
    high: Ints,
    low: Ints,
}

// Gives invocation `n`, of the first four, the sums of outputs `4n` to `4n + 3` of the panel.
fn panel_sums(thread: u32, row: Row, first_output: u32) -> Sums {
    let panel = (first_output - params.part_start) / PANEL * panel_length();
    var sums = Sums(Ints(0), Ints(0));
    for (var index = thread; index < panel_length(); index += THREADS) {
        if PACKED {
            let both = unpack_group(panel + index);
            let at = row.codes + INPUT + index / 4u * 2u;
            sums.high += dot_narrow(both[0], Words(row_codes[at])) + dot_narrow(both[1], Words(row_codes[at + 1u]));
            continue;
        }
        let quads = weights[panel + index];
        sums.high += dot_narrow(quads, Words(row_codes[row.codes + INPUT + index / 4u]));
        if HEAD {
            sums.low += dot_narrow(quads, Words(row_codes[row.codes + LOW_PLANE + index / 4u]));
        }
    }
    high_sums[thread] = sums.high;
    if HEAD {
        low_sums[thread] = sums.low;
    }
    workgroupBarrier();
    if thread < 4u {
        for (var other = thread + 4u; other < THREADS; other += 4u) {
            sums.high += high_sums[other];
            if HEAD {
                sums.low += low_sums[other];
            }
        }
    }
    return sums;
}

@compute @workgroup_size(THREADS)
fn stream(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first = params.first_output + PANEL * group.y;
    let sums = panel_sums(thread, batch_row(group.x), first);
    if thread < 4u {
        store_outputs(group.x, first + 4u * thread, sums.high, sums.low);
    }
}

// One logit of a list of tokens. Those in other parts of the table are left to other dispatches.
@compute @workgroup_size(THREADS)
fn listed(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let row = batch_row(group.x);
    let token = tables[params.list_at + group.y];
    let here = token - params.part_start < params.part_rows;
    let sums = panel_sums(thread, row, select(params.part_start, token, here));
    if here && thread == token % PANEL / 4u {
        // The other three are not asked for, so they must not count as clamped.
        let wanted = select(Ints(0), Ints(1), Words(token % 4u) == Words(0u, 1u, 2u, 3u));
        let logits = rescale(row, token & ~3u, sums.high * wanted, sums.low * wanted);
        scratch[group.x * params.stride + group.y] = sum(logits);
        report(row, params.site);
    }
}
