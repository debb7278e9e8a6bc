// The steps between matmuls: a workgroup for each row.

struct Normalised {
    unit: Scale,
    own_peak: u32,
}

// Normalises the values at `source`, which have `point` fraction bits, into the work area.
fn normalise_row(row: Row, source: u32, point: i32) -> Normalised {
    var largest = 0u;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        largest = max(largest, peak(row_values[row.values + source + index]));
    }
    let lift = 30 - bits(all_max(0u, largest));
    var squares = 0;
    largest = 0u;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = shift(row_values[row.values + source + index], lift);
        squares += sum(mul_shift(four, four, square_shift(HIDDEN)));
        let gained = mul_shift(four, constants[params.gains_at + index], 30u);
        row_values[row.values + WORK + index] = gained;
        largest = max(largest, peak(gained));
    }
    let total = all_sum(1u, u32(squares));
    return Normalised(norm_unit(total, HIDDEN, point, lift, params.gains_exponent), largest);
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
    let factor = Ints(i32(tables[at] * EMBEDDING_MANTISSA));
    let count = shift_for(bitcast<i32>(tables[at + 1u]) + RESIDUAL_POINT - TRANSFORM_GAIN_BITS + EMBEDDING_EXPONENT);
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = row_values[row.values + WORK + index];
        var residual = mul_shift_clamped(four, factor, count);
        if ENCODER {
            residual = clamped(residual + constants[params.offsets_at + row.position * HIDDEN / 4u + index]);
        }
        row_values[row.values + RESIDUAL + index] = residual;
    }
    report(row, SITE_EMBEDDING);
}

@compute @workgroup_size(THREADS)
fn normalise(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let normalised = normalise_row(row, params.source, RESIDUAL_POINT);
    let levels = select(NARROW_LEVELS, HEAD_LEVELS, params.wide != 0u);
    quantise_row(row, HIDDEN / 4u, normalised.own_peak, normalised.unit, levels);
}

@compute @workgroup_size(THREADS)
fn add_normalised(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let unit = normalise_row(row, params.source, ACTIVATION_POINT).unit;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = row_values[row.values + WORK + index];
        let term = mul_shift_clamped(four, Ints(i32(unit.mantissa)), shift_for(unit.exponent + RESIDUAL_POINT));
        let total = clamped(term + row_values[row.values + params.addend_at + index]);
        row_values[row.values + params.destination + index] = total;
    }
    report(row, params.site);
}

@compute @workgroup_size(THREADS)
fn hidden(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let unit = normalise_row(row, params.source, RESIDUAL_POINT).unit;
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
        var opened = row_values[row.values + PROJECTED + index];
        if params.activation == 2u {
            opened = gelu_erf(opened);
        } else if params.activation == 1u {
            opened = gelu(opened);
        } else {
            opened = silu(opened);
        }
        row_values[row.values + WORK + index] = opened;
        peaks = max(peaks, vec2(peak(opened), peak(row_values[select(up, row.values + WORK, ENCODER) + index])));
    }
    if ENCODER {
        quantise_row(row, count, peaks.x, scale_of(1u, -ACTIVATION_POINT), NARROW_LEVELS);
        return;
    }
    let excess = product_shift(peaks);
    let largest = multiply_row(row, count, up, excess);
    quantise_row(row, count, largest, scale_of(1u, excess - 2 * ACTIVATION_POINT), NARROW_LEVELS);
}

// Joins the splits of attention's weighted sums, and divides by the softmax's denominator.
@compute @workgroup_size(THREADS)
fn join(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let count = HEADS * HEAD_DIM / 4u;
    let excess = bits((seen_count(row) - 1u) / EXACT_POSITIONS);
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
    if !TRANSFORMS_HEADS {
        quantise_row(row, count, largest, scale_of(1u, -ACTIVATION_POINT), NARROW_LEVELS);
        return;
    }
    largest = all_max(0u, largest);
    var point = ACTIVATION_POINT;
    if params.head_gates != 0u {
        let first_lift = 30 - bits(largest);
        point += first_lift;
        largest = all_max(1u, gate_heads(row, first_lift));
    }
    let lift = 30 - bits(largest);
    round_row(row, count, lift, largest << (u32(lift) & 31u), scale_of(1u, -point - lift), NARROW_LEVELS);
}

// Shifts each head in the work area and multiplies it by its gate. Gives this invocation's peak.
fn gate_heads(row: Row, lift: i32) -> u32 {
    let gates = row.values + PROJECTED + (HEADS + 2u * KV_HEADS) * HEAD_DIM / 4u;
    var largest = 0u;
    for (var index = thread; index < HEADS * HEAD_DIM / 4u; index += THREADS) {
        let head = index / (HEAD_DIM / 4u);
        let opening = sigmoid(Ints(row_values[gates + head / 4u][head % 4u]));
        let gated = mul_shift(shift(row_values[row.values + WORK + index], lift), opening, 30u);
        row_values[row.values + WORK + index] = gated;
        largest = max(largest, peak(gated));
    }
    return largest;
}
