// The steps between matmuls: a workgroup for each row.
//
// An invocation takes the same four values in every loop, so the row's work area needs no barrier.

// Brings the row's work area to codes, as the input of the next matmul.
fn round_row(row: Row, count: u32, lift: i32, largest: u32, unit: Scale, levels: u32) {
    let size = scale_for_peak(largest, levels);
    for (var index = thread; index < count; index += THREADS) {
        var codes = round_to(shift(row_values[row.values + WORK + index], lift), size);
        if levels == HEAD_LEVELS {
            let high = shift(codes, -PLANE_BITS);
            row_codes[row.codes + LOW_PLANE + index] = pack_narrow(codes - shift(high, PLANE_BITS));
            codes = high;
        }
        row_codes[row.codes + INPUT + index] = pack_narrow(codes);
    }
    if thread == 0u {
        store_scale(row.codes + INPUT_SCALE, scale_mul(size, unit));
    }
}

// Shifts and transforms the row's work area, and gives this invocation's peak.
fn transform_row(row: Row, count: u32, lift: i32) -> u32 {
    var largest = 0u;
    for (var start = 0u; start < count; start += THREADS) {
        let index = start + thread;
        var four = Ints(0);
        if index < count {
            four = shift(row_values[row.values + WORK + index], lift);
        }
        four = transform(four);
        if index < count {
            row_values[row.values + WORK + index] = four;
        }
        largest = max(largest, peak(four));
    }
    return largest;
}

fn quantise_row(row: Row, count: u32, own_peak: u32, unit: Scale, levels: u32) {
    let lift = TRANSFORM_BITS - bits(all_max(2u, own_peak));
    let largest = all_max(3u, transform_row(row, count, lift));
    round_row(row, count, 0, largest, times_power(unit, -lift - TRANSFORM_GAIN_BITS), levels);
}

struct Normalised {
    unit: Scale,
    own_peak: u32,
}

// Normalises the residual stream into the work area.
fn normalise_row(row: Row) -> Normalised {
    var largest = 0u;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        largest = max(largest, peak(row_values[row.values + params.source + index]));
    }
    let lift = 30 - bits(all_max(0u, largest));
    var squares = 0;
    largest = 0u;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = shift(row_values[row.values + params.source + index], lift);
        squares += sum(mul_shift(four, four, square_shift(HIDDEN)));
        let gained = mul_shift(four, constants[params.gains_at + index], 30u);
        row_values[row.values + WORK + index] = gained;
        largest = max(largest, peak(gained));
    }
    let total = all_sum(1u, u32(squares));
    return Normalised(norm_unit(total, HIDDEN, RESIDUAL_POINT, lift, params.gains_exponent), largest);
}

// The host sends each token's row of the table: its scale, its exponent and its codes.
@compute @workgroup_size(THREADS)
fn embed(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let at = params.list_at + group.x * (2u + HIDDEN / 4u);
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        row_values[row.values + WORK + index] = unpack_narrow(tables[at + 2u + index]);
    }
    _ = transform_row(row, HIDDEN / 4u, 0);
    let factor = Ints(i32(tables[at] << 15u));
    let count = shift_for(bitcast<i32>(tables[at + 1u]) + RESIDUAL_POINT - TRANSFORM_GAIN_BITS - 15);
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = row_values[row.values + WORK + index];
        row_values[row.values + RESIDUAL + index] = mul_shift_clamped(four, factor, count);
    }
    report(row, SITE_EMBEDDING);
}

@compute @workgroup_size(THREADS)
fn normalise(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let normalised = normalise_row(row);
    let levels = select(NARROW_LEVELS, HEAD_LEVELS, params.wide != 0u);
    quantise_row(row, HIDDEN / 4u, normalised.own_peak, normalised.unit, levels);
}

@compute @workgroup_size(THREADS)
fn hidden(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let unit = normalise_row(row).unit;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = row_values[row.values + WORK + index];
        let real = mul_shift_clamped(four, Ints(i32(unit.mantissa)), shift_for(unit.exponent + ACTIVATION_POINT));
        store_scratch(group.x * params.stride + 4u * index, real);
    }
    report(row, SITE_HIDDEN);
}

@compute @workgroup_size(THREADS)
fn gate(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let count = FEED_FORWARD / 4u;
    let up = row.values + PROJECTED + count;
    var peaks = vec2(0u);
    for (var index = thread; index < count; index += THREADS) {
        let opened = silu(row_values[row.values + PROJECTED + index]);
        row_values[row.values + WORK + index] = opened;
        peaks = max(peaks, vec2(peak(opened), peak(row_values[up + index])));
    }
    let opened_bits = bits(all_max(0u, peaks.x));
    let excess = max(opened_bits + bits(all_max(1u, peaks.y)) - 30, 1);
    var largest = 0u;
    for (var index = thread; index < count; index += THREADS) {
        let gated = mul_shift(row_values[row.values + WORK + index], row_values[up + index], u32(excess));
        row_values[row.values + WORK + index] = gated;
        largest = max(largest, peak(gated));
    }
    quantise_row(row, count, largest, scale_of(1u, excess - 2 * ACTIVATION_POINT), NARROW_LEVELS);
}

// Joins the splits of attention's weighted sums, and divides by the softmax's denominator.
@compute @workgroup_size(THREADS)
fn join(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let count = HEADS * HEAD_DIM / 4u;
    let excess = bits(row.position / EXACT_POSITIONS);
    var largest = 0u;
    for (var index = thread; index < count; index += THREADS) {
        var upper = Ints(0);
        var lower = Ints(0);
        for (var split = 0u; split < params.splits; split++) {
            let at = ((group.x * params.splits + split) * count + index) * 8u;
            upper += load_scratch(at);
            lower += load_scratch(at + 4u);
        }
        // The first term alone may pass 32 bits; the sum does not.
        let upper_part = bitcast<Words>(upper) << Words(u32(16 - excess) & 31u);
        let total = bitcast<Ints>(upper_part + bitcast<Words>(shift(lower, -excess)));
        let unit_at = row.codes + MIX_UNITS + 2u * (index / (HEAD_DIM / 4u));
        let exponent = bitcast<i32>(row_codes[unit_at + 1u]) + excess + ACTIVATION_POINT;
        let mixed = mul_shift_clamped(total, Ints(bitcast<i32>(row_codes[unit_at])), shift_for(exponent));
        row_values[row.values + WORK + index] = mixed;
        largest = max(largest, peak(mixed));
    }
    report(row, SITE_ATTENTION);
    largest = all_max(0u, largest);
    let lift = 30 - bits(largest);
    round_row(row, count, lift, largest << (u32(lift) & 31u), scale_of(1u, -ACTIVATION_POINT - lift), NARROW_LEVELS);
}
