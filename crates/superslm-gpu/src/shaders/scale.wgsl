// The twin of superslm-core's `Scale`.

struct Scale {
    mantissa: u32,
    exponent: i32,
}

// A multiplier of at most 2^30, and its binary exponent.
struct Reciprocal {
    multiplier: i32,
    exponent: i32,
}

fn scale_of(value: u32, exponent: i32) -> Scale {
    let positive = max(value, 1u);
    let excess = bits(positive) - 15;
    var mantissa = positive << (u32(-excess) & 31u);
    if excess > 0 {
        mantissa = ((positive >> (u32(excess - 1) & 31u)) + 1u) >> 1u;
    }
    let carry = mantissa >> 15u;
    return Scale(mantissa >> (carry & 31u), exponent + excess + i32(carry));
}

// The scale of `upper * 2^16 + lower`, for a sum that may pass 32 bits.
fn scale_of_wide(upper: u32, lower: u32) -> Scale {
    let top = upper + (lower >> 16u);
    if top >= 0x10000u {
        return scale_of(top, 16);
    }
    return scale_of((top << 16u) | (lower & 0xffffu), 0);
}

fn scale_for_peak(largest: u32, levels: u32) -> Scale {
    let size = (largest + levels - 1u) / levels;
    let excess = u32(max(bits(size) - 15, 0)) & 31u;
    return scale_of((size + (1u << excess) - 1u) >> excess, i32(excess));
}

fn times_power(a: Scale, exponent: i32) -> Scale {
    return Scale(a.mantissa, a.exponent + exponent);
}

fn scale_mul(a: Scale, b: Scale) -> Scale {
    return scale_of(a.mantissa * b.mantissa, a.exponent + b.exponent);
}

fn scale_div(a: Scale, b: Scale) -> Scale {
    return scale_of((a.mantissa << 16u) / b.mantissa, a.exponent - 16 - b.exponent);
}

fn scale_add(a: Scale, b: Scale) -> Scale {
    let exponent = max(a.exponent, b.exponent);
    let first = (a.mantissa << 15u) >> (u32(min(exponent - a.exponent, 31)) & 31u);
    let second = (b.mantissa << 15u) >> (u32(min(exponent - b.exponent, 31)) & 31u);
    return scale_of(first + second, exponent - 15);
}

fn scale_sqrt(a: Scale) -> Scale {
    let lift = 16 + (a.exponent & 1);
    let square = a.mantissa << (u32(lift) & 31u);
    var root = 0u;
    for (var bit = 0x8000u; bit > 0u; bit >>= 1u) {
        root |= select(0u, bit, (root | bit) * (root | bit) <= square);
    }
    return scale_of(root, (a.exponent - lift) >> 1u);
}

fn scale_reciprocal(a: Scale) -> Reciprocal {
    let high = (1u << 29u) / a.mantissa;
    let low = (((1u << 29u) % a.mantissa) << 15u) / a.mantissa;
    return Reciprocal(i32((high << 15u) + low), -44 - a.exponent);
}

fn scale_to_fixed(a: Scale, point: i32) -> i32 {
    let exponent = a.exponent + point;
    if exponent > 15 {
        clamps += 1u;
        return LIMIT;
    }
    return shift(Ints(i32(a.mantissa)), max(exponent, -31)).x;
}

// The codes of `values` at `size` a scale.
fn round_to(values: Ints, size: Scale) -> Ints {
    let inverse = scale_reciprocal(size);
    return mul_shift(values, Ints(inverse.multiplier), shift_for(inverse.exponent));
}

// Turns the exact sums of four rows of a matrix into activations. Each word of `scales` has an exponent and a scale.
fn rescaled(sums: Ints, scales: Words, size: Scale, point: i32) -> Ints {
    let factors = bitcast<Ints>((scales & Words(0xffffu)) * size.mantissa);
    return mul_shift_clamped(sums, factors, shift_for((bitcast<i32>(scales.x) >> 16u) + size.exponent + point));
}

// The unit of a normalised vector of `count` values, from the sum of their squares after `lift`.
fn norm_unit(squares: u32, count: u32, point: i32, lift: i32, gains_exponent: i32) -> Scale {
    let exponent = -point - lift;
    let mean = scale_div(scale_of(squares, i32(square_shift(count)) + 2 * exponent), scale_of(count, 0));
    let variance = scale_add(mean, Scale(EPSILON_MANTISSA, EPSILON_EXPONENT));
    return scale_div(scale_of(1u, exponent + gains_exponent + 30), scale_sqrt(variance));
}

fn square_shift(count: u32) -> u32 {
    return u32(30 + bits(count - 1u));
}
