// A gated short convolution: a workgroup for each row.
//
// A page holds its positions' inputs one after another, each as a binary exponent and then 16-bit codes.

@group(1) @binding(0) var<storage, read_write> kv: array<u32>;

const COUNT = HIDDEN / 4u;
const INPUT_WORDS = 1u + HIDDEN / 2u;

fn input_at(block_table: u32, position: u32) -> u32 {
    return (tables[block_table + position / PAGE] * PAGE + position % PAGE) * INPUT_WORDS;
}

// Multiplies the input by the first gate, and stores it.
@compute @workgroup_size(THREADS)
fn store_input(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let gate = row.values + PROJECTED;
    var peaks = vec2(0u);
    for (var index = thread; index < COUNT; index += THREADS) {
        let four = row_values[gate + 2u * COUNT + index];
        row_values[row.work + index] = four;
        peaks = max(peaks, vec2(peak(four), peak(row_values[gate + index])));
    }
    let excess = product_shift(peaks);
    let lift = TAP_BITS - bits(all_max(2u, multiply_row(row, COUNT, row.work, gate, excess)));
    let at = input_at(row.block_table, row.position);
    for (var index = thread; index < COUNT; index += THREADS) {
        let codes = min(shift(row_values[row.work + index], lift), Ints(32767));
        kv[at + 1u + 2u * index] = pack_wide(codes.x, codes.y);
        kv[at + 2u + 2u * index] = pack_wide(codes.z, codes.w);
    }
    if thread == 0u {
        kv[at] = bitcast<u32>(excess - 2 * ACTIVATION_POINT - lift);
    }
}

@compute @workgroup_size(THREADS)
fn convolve(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let gate = row.values + PROJECTED + COUNT;
    var top = bitcast<i32>(kv[input_at(row.block_table, row.position)]);
    for (var back = 1u; back < seen_count(row); back++) {
        top = max(top, bitcast<i32>(kv[input_at(row.block_table, row.position - back)]));
    }

    var peaks = vec2(0u);
    for (var index = thread; index < COUNT; index += THREADS) {
        var sums = Ints(0);
        for (var back = 0u; back < seen_count(row); back++) {
            let at = input_at(row.block_table, row.position - back);
            let pairs = vec2(kv[at + 1u + 2u * index], kv[at + 2u + 2u * index]);
            let codes = bitcast<Ints>(pairs.xxyy << Words(16u, 0u, 16u, 0u)) >> Words(16u);
            let weights = constants[params.gains_at + (params.span - 1u - back) * COUNT + index];
            sums += mul_shift(codes, weights, shift_for(bitcast<i32>(kv[at]) - top - TAP_SHIFT));
        }
        row_values[row.work + index] = sums;
        peaks = max(peaks, vec2(peak(sums), peak(row_values[gate + index])));
    }
    let excess = product_shift(peaks);
    let unit = scale_of(1u, top + params.gains_exponent + TAP_SHIFT + excess - ACTIVATION_POINT);
    quantise_row(row, COUNT, Worked(multiply_row(row, COUNT, row.work, gate, excess), unit), true, NARROW_LEVELS);
}

// Copies the input at one position to the scratch buffer.
@compute @workgroup_size(THREADS)
fn canonical_input(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let at = input_at(params.list_at, params.first_output + group.y);
    for (var word = local; word < INPUT_WORDS; word += THREADS) {
        scratch[group.y * params.stride + params.destination + word] = bitcast<i32>(kv[at + word]);
    }
}
