// An adapter's term for one projection: `reduce` before the matmul, and `expand` after it.

@group(1) @binding(0) var<storage, read> adapter: array<Words>;

var<workgroup> middle_sums: array<atomic<i32>, MAX_RANK>;

struct Module {
    rank: u32,
    down: u32,
    up: u32,
    scales: u32,
    first_output: u32,
    outputs: u32,
}

fn adapted_module(place: u32) -> Module {
    let matrices = adapter[place * ADAPTER_HEADER_WORDS / 4u];
    let rows = adapter[place * ADAPTER_HEADER_WORDS / 4u + 1u];
    return Module(matrices.x, matrices.y, matrices.z, matrices.w, rows.x, rows.y);
}

// Where a row keeps a module's middle values: their scale, and then one a word.
fn middle_at(row: Row, place: u32) -> u32 {
    return row.codes + MIDDLES + place * (2u + MAX_RANK);
}

// A workgroup for each row and module.
@compute @workgroup_size(THREADS)
fn reduce(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let row = batch_row(group.x);
    let adapted = adapted_module(group.y);
    for (var index = local; index < adapted.rank; index += THREADS) {
        atomicStore(&middle_sums[index], 0);
    }
    begin(local);
    for (var first = 0u; first < adapted.rank; first += PANEL) {
        let panel = adapted.down + first / PANEL * params.columns;
        var sums = Ints(0);
        for (var index = thread; index < params.columns; index += THREADS) {
            sums += dot_narrow(adapter[panel + index], Words(row_codes[row.codes + INPUT + index / 4u]));
        }
        let at = first + thread % 4u * 4u;
        atomicAdd(&middle_sums[at], sums.x);
        atomicAdd(&middle_sums[at + 1u], sums.y);
        atomicAdd(&middle_sums[at + 2u], sums.z);
        atomicAdd(&middle_sums[at + 3u], sums.w);
    }
    workgroupBarrier();

    var largest = 0u;
    for (var index = thread; index < adapted.rank; index += THREADS) {
        largest = max(largest, u32(abs(atomicLoad(&middle_sums[index]))));
    }
    let lift = MIDDLE_BITS - bits(all_max(0u, largest));
    let middle = middle_at(row, group.y);
    for (var index = thread; index < adapted.rank; index += THREADS) {
        row_codes[middle + 2u + index] = bitcast<u32>(shift(Ints(atomicLoad(&middle_sums[index])), lift).x);
    }
    if thread == 0u {
        store_scale(middle, times_power(load_scale(row.codes + INPUT_SCALE), -lift));
    }
}

// An invocation for each four outputs of a row. `part_rows` is how many outputs there are.
@compute @workgroup_size(THREADS)
fn expand(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let row = batch_row(group.x);
    let offset = 4u * (group.y * THREADS + local);
    let output = params.first_output + offset;
    for (var place = 0u; place < MOST_STACKED; place++) {
        let adapted = adapted_module(place);
        let own = output - adapted.first_output;
        if offset >= params.part_rows || own >= adapted.outputs {
            continue;
        }
        let middle = middle_at(row, place);
        var sums = Ints(0);
        for (var column = 0u; column < adapted.rank; column += 4u) {
            let at = middle + 2u + column;
            let four = bitcast<Ints>(Words(row_codes[at], row_codes[at + 1u], row_codes[at + 2u], row_codes[at + 3u]));
            let quads = adapter[adapted.up + own / PANEL * adapted.rank + column + own % PANEL / 4u];
            sums += unpack_column(quads, 0u) * four.x + unpack_column(quads, 1u) * four.y;
            sums += unpack_column(quads, 2u) * four.z + unpack_column(quads, 3u) * four.w;
        }
        let scales = adapter[adapted.scales + own / 4u];
        let at = row.values + params.destination + output / 4u;
        store_result(row, output, clamped(row_values[at] + rescaled(sums, scales, load_scale(middle), params.point)));
        report(row, params.site);
    }
}

// One of the four codes in each word.
fn unpack_column(quads: Words, column: u32) -> Ints {
    return bitcast<Ints>(quads << Words(24u - 8u * column)) >> Words(24u);
}
