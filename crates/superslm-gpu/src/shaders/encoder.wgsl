// An encoder's LayerNorms: a workgroup for each row.

// Leaves the residual stream's norm in the work area, with 16 fraction bits, and gives this invocation's peak.
fn layer_norm_row(row: Row) -> u32 {
    var largest = 0u;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        largest = max(largest, peak(row_values[row.values + RESIDUAL + index]));
    }
    let lift = 29 - bits(HIDDEN - 1u) - bits(all_max(4u, largest));
    var total = 0;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        total += sum(shift(row_values[row.values + RESIDUAL + index], lift));
    }
    let mean = mul_shift(Ints(bitcast<i32>(all_sum(5u, bitcast<u32>(total)))), Ints(i32((1u << 30u) / HIDDEN)), 30u);
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        row_values[row.work + index] = shift(row_values[row.values + RESIDUAL + index], lift) - mean;
    }

    let gains = Gains(params.gains_at, params.gains_exponent);
    let unit = normalise_row(row, row.work, ACTIVATION_POINT + lift, gains, 0u).unit;
    largest = 0u;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = row_values[row.work + index];
        let real = mul_shift_clamped(four, Ints(i32(unit.mantissa)), shift_for(unit.exponent + ACTIVATION_POINT));
        let moved = clamped(real + constants[params.offsets_at + index]);
        row_values[row.work + index] = moved;
        largest = max(largest, peak(moved));
    }
    return largest;
}

@compute @workgroup_size(THREADS)
fn layer_norm(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let largest = layer_norm_row(row);
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let biased = row_values[row.work + index] + constants[params.addend_at + index];
        row_values[row.values + params.destination + index] = clamped(biased);
    }
    report(row, params.site);
    quantise_row(row, HIDDEN / 4u, Worked(largest, scale_of(1u, -ACTIVATION_POINT)), true, NARROW_LEVELS);
}

@compute @workgroup_size(THREADS)
fn last_layer_norm(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    _ = layer_norm_row(row);
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        store_scratch(group.x * params.stride + 4u * index, row_values[row.work + index]);
    }
    report(row, SITE_HIDDEN);
}
