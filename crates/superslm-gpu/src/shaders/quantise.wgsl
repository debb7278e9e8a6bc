// Turns a row's work area into the input of the next matmul, in a workgroup for each row.
//
// An invocation takes the same four values in every loop, so the work area needs no barrier.

// Brings the row's work area to codes, as the input of the next matmul.
fn round_row(row: Row, count: u32, lift: i32, largest: u32, unit: Scale, levels: u32) {
    let size = scale_for_peak(largest, levels);
    for (var index = thread; index < count; index += THREADS) {
        var codes = round_to(shift(row_values[row.work + index], lift), size);
        if levels == HEAD_LEVELS {
            let high = shift(codes, -PLANE_BITS);
            row_codes[row.codes + LOW_PLANE + index] = pack_narrow(codes - shift(high, PLANE_BITS));
            codes = high;
        }
        row_codes[row.input + INPUT + index] = pack_narrow(codes);
    }
    if thread == 0u {
        store_scale(row.input + INPUT_SCALE, scale_mul(size, unit));
    }
}

// Shifts and transforms the row's work area, and gives this invocation's peak.
fn transform_row(row: Row, count: u32, lift: i32) -> u32 {
    var largest = 0u;
    for (var start = 0u; start < count; start += THREADS) {
        let index = start + thread;
        var four = Ints(0);
        if index < count {
            four = shift(row_values[row.work + index], lift);
        }
        four = transform(four);
        if index < count {
            row_values[row.work + index] = four;
        }
        largest = max(largest, peak(four));
    }
    return largest;
}

// This invocation's peak of the work area, and what a value there is worth. How many there are is kept apart, since
// barriers depend on that, and WGSL takes a whole struct to vary if one field does.
struct Worked {
    own_peak: u32,
    unit: Scale,
}

// Without `transforms`, the values are only shifted before they are rounded.
fn quantise_row(row: Row, count: u32, worked: Worked, transforms: bool, levels: u32) {
    var largest = all_max(2u, worked.own_peak);
    var lift = 30 - bits(largest);
    var unit = times_power(worked.unit, -lift);
    if transforms {
        let first_lift = TRANSFORM_BITS - bits(largest);
        largest = all_max(3u, transform_row(row, count, first_lift));
        lift = 0;
        unit = times_power(worked.unit, -first_lift - TRANSFORM_GAIN_BITS);
    }
    round_row(row, count, lift, largest << (u32(lift) & 31u), unit, levels);
}

// The shift that brings the product of two vectors within 30 bits, from this invocation's peak of each.
fn product_shift(peaks: vec2<u32>) -> i32 {
    let first = bits(all_max(0u, peaks.x));
    return max(first + bits(all_max(1u, peaks.y)) - 30, 1);
}

// Multiplies the values at `source` and at `factors` into the work area, and gives this invocation's peak.
fn multiply_row(row: Row, count: u32, source: u32, factors: u32, excess: i32) -> u32 {
    var largest = 0u;
    for (var index = thread; index < count; index += THREADS) {
        let product = mul_shift(row_values[source + index], row_values[factors + index], u32(excess));
        row_values[row.work + index] = product;
        largest = max(largest, peak(product));
    }
    return largest;
}
