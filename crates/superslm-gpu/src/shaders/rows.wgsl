// The steps between matmuls, each of which is one workgroup's work on one row.

struct Gains {
    at: u32,
    exponent: i32,
}

// Normalises the values at `source`, which have `point` fraction bits, into the work area. It takes two reductions,
// from `slot` on.
fn normalise_row(row: Row, source: u32, point: i32, gains: Gains, slot: u32) -> Worked {
    var largest = 0u;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        largest = max(largest, peak(row_values[source + index]));
    }
    let lift = 30 - bits(all_max(slot, largest));
    var squares = 0;
    largest = 0u;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = shift(row_values[source + index], lift);
        squares += sum(mul_shift(four, four, square_shift(HIDDEN)));
        let gained = mul_shift(four, constants[gains.at + index], 30u);
        row_values[row.work + index] = gained;
        largest = max(largest, peak(gained));
    }
    let total = all_sum(slot + 1u, u32(squares));
    return Worked(largest, norm_unit(total, HIDDEN, point, lift, gains.exponent));
}

// The host sends each token's row of the table: its scale, its exponent and its codes.
@compute @workgroup_size(THREADS)
fn embed(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let at = params.list_at + group.x * (2u + HIDDEN / 4u);
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        row_values[row.work + index] = unpack_narrow(tables[at + 2u + index]);
    }
    _ = transform_row(row, HIDDEN / 4u, 0);
    let factor = Ints(i32(tables[at] * EMBEDDING_MANTISSA));
    let count = shift_for(bitcast<i32>(tables[at + 1u]) + RESIDUAL_POINT - TRANSFORM_GAIN_BITS + EMBEDDING_EXPONENT);
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = row_values[row.work + index];
        var residual = mul_shift_clamped(four, factor, count);
        if ENCODER {
            residual = clamped(residual + constants[params.offsets_at + row.position * HIDDEN / 4u + index]);
        }
        row_values[row.values + RESIDUAL + index] = residual;
    }
    report(row, SITE_EMBEDDING);
}

// A post-norm, whose sum with the residual stream goes to `source`. It is left in the work area too.
fn add_normalised(row: Row) {
    let gains = Gains(params.post_gains_at, params.post_gains_exponent);
    let unit = normalise_row(row, row.values + BRANCH, ACTIVATION_POINT, gains, 4u).unit;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = row_values[row.work + index];
        let term = mul_shift_clamped(four, Ints(i32(unit.mantissa)), shift_for(unit.exponent + RESIDUAL_POINT));
        let residual = clamped(term + row_values[row.values + params.post_addend_at + index]);
        row_values[row.work + index] = residual;
        if !row.is_copy {
            row_values[row.values + params.source + index] = residual;
        }
    }
    report(row, params.post_site);
}

@compute @workgroup_size(THREADS)
fn hidden(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let gains = Gains(params.gains_at, params.gains_exponent);
    let unit = normalise_row(row, row.values + params.source, RESIDUAL_POINT, gains, 0u).unit;
    for (var index = thread; index < HIDDEN / 4u; index += THREADS) {
        let four = row_values[row.work + index];
        let real = mul_shift_clamped(four, Ints(i32(unit.mantissa)), shift_for(unit.exponent + ACTIVATION_POINT));
        store_scratch(group.x * params.stride + 4u * index, real);
    }
    report(row, SITE_HIDDEN);
}

// The matmul before it has applied the activation to its first factor.
fn gate(row: Row) -> Worked {
    let count = FEED_FORWARD / 4u;
    let opened = row.values + OPENED;
    let up = row.values + PROJECTED + count;
    var peaks = vec2(0u);
    for (var index = thread; index < count; index += THREADS) {
        let four = row_values[opened + index];
        peaks.x = max(peaks.x, peak(four));
        if ENCODER {
            row_values[row.work + index] = four;
        } else {
            peaks.y = max(peaks.y, peak(row_values[up + index]));
        }
    }
    if ENCODER {
        return Worked(peaks.x, scale_of(1u, -ACTIVATION_POINT));
    }
    let excess = product_shift(peaks);
    return Worked(multiply_row(row, count, opened, up, excess), scale_of(1u, excess - 2 * ACTIVATION_POINT));
}

// Joins the splits of attention's weighted sums, and divides by the softmax's denominator.
fn join(row: Row, row_index: u32) -> Worked {
    let count = HEADS * HEAD_DIM / 4u;
    let excess = bits((seen_count(row) - 1u) / EXACT_POSITIONS);
    var largest = 0u;
    for (var index = thread; index < count; index += THREADS) {
        var upper = Ints(0);
        var lower = Ints(0);
        for (var split = 0u; split < params.splits; split++) {
            let at = ((row_index * params.splits + split) * count + index) * 8u;
            upper += load_scratch(at);
            lower += load_scratch(at + 4u);
        }
        // The first term alone may pass 32 bits; the sum does not.
        let upper_part = bitcast<Words>(upper) << Words(u32(16 - excess) & 31u);
        let total = bitcast<Ints>(upper_part + bitcast<Words>(shift(lower, -excess)));
        let unit_at = row.codes + MIX_UNITS + 2u * (index / (HEAD_DIM / 4u));
        let exponent = bitcast<i32>(row_codes[unit_at + 1u]) + excess + ACTIVATION_POINT;
        let mixed = mul_shift_clamped(total, Ints(bitcast<i32>(row_codes[unit_at])), shift_for(exponent));
        row_values[row.work + index] = mixed;
        largest = max(largest, peak(mixed));
    }
    report(row, SITE_ATTENTION);
    var point = ACTIVATION_POINT;
    if HAS_HEAD_GATES && TRANSFORMS_HEADS && params.head_gates != 0u {
        let lift = 30 - bits(all_max(0u, largest));
        point += lift;
        largest = gate_heads(row, lift);
    }
    return Worked(largest, scale_of(1u, -point));
}

// Shifts each head in the work area and multiplies it by its gate. Gives this invocation's peak.
fn gate_heads(row: Row, lift: i32) -> u32 {
    let gates = row.values + PROJECTED + (HEADS + 2u * KV_HEADS) * HEAD_DIM / 4u;
    var largest = 0u;
    for (var index = thread; index < HEADS * HEAD_DIM / 4u; index += THREADS) {
        let head = index / (HEAD_DIM / 4u);
        let opening = sigmoid(Ints(row_values[gates + head / 4u][head % 4u]));
        let gated = mul_shift(shift(row_values[row.work + index], lift), opening, 30u);
        row_values[row.work + index] = gated;
        largest = max(largest, peak(gated));
    }
    return largest;
}

// Makes the input of the next matmul.
fn prepare_row(row: Row, row_index: u32) {
    var source = row.values + params.source;
    if HAS_POST_NORMS && params.post_norm != 0u {
        add_normalised(row);
        source = row.work;
    }
    var worked = Worked();
    var count = HIDDEN / 4u;
    if params.preparation == NORMALISE {
        worked = normalise_row(row, source, RESIDUAL_POINT, Gains(params.gains_at, params.gains_exponent), 0u);
    } else if params.preparation == JOIN {
        worked = join(row, row_index);
        count = HEADS * HEAD_DIM / 4u;
    } else if params.preparation == GATE {
        worked = gate(row);
        count = FEED_FORWARD / 4u;
    } else {
        return;
    }
    let is_final = params.preparation == NORMALISE && params.wide != 0u;
    let transforms = params.preparation != JOIN || !TRANSFORMS_HEADS;
    quantise_row(row, count, worked, transforms, select(NARROW_LEVELS, HEAD_LEVELS, is_final));
}

@compute @workgroup_size(THREADS)
fn prepare(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    prepare_row(batch_row(group.x), group.x);
}
