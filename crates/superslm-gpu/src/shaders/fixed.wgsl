// The twins of superslm-core's primitives, on four values at once and without 64-bit integers.

alias Ints = vec4<i32>;
alias Words = vec4<u32>;

// What this invocation has clamped and not yet reported.
var<private> clamps: u32;

fn bits(value: u32) -> i32 {
    return 32 - i32(countLeadingZeros(value));
}

fn peak(values: Ints) -> u32 {
    let sizes = bitcast<Words>(abs(values));
    return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
}

fn sum(values: Ints) -> i32 {
    return values.x + values.y + values.z + values.w;
}

fn shift(values: Ints, exponent: i32) -> Ints {
    if exponent >= 0 {
        return values << Words(u32(exponent) & 31u);
    }
    let doubled = values >> Words(u32(-exponent - 1) & 31u);
    return doubled - (doubled >> Words(1u));
}

fn shift_for(exponent: i32) -> u32 {
    return u32(clamp(-exponent, 1, 62));
}

struct Wide {
    high: Ints,
    low: Ints,
}

// `a * b / 2^count`, with halves rounded up, in two words.
fn rounded_product(a: Ints, b: Ints, count: u32) -> Wide {
    let mask = Words(0xffffu);
    let half = Words(16u);
    let x = bitcast<Words>(a);
    let y = bitcast<Words>(b);
    let middle = (x >> half) * (y & mask) + (((x & mask) * (y & mask)) >> half);
    let carried = (x & mask) * (y >> half) + (middle & mask);
    var high = (x >> half) * (y >> half) + (middle >> half) + (carried >> half);
    high -= (y & bitcast<Words>(a >> Words(31u))) + (x & bitcast<Words>(b >> Words(31u)));

    let rounding = 1u << ((count - 1u) & 31u);
    let low = x * y + Words(select(0u, rounding, count <= 32u));
    high += select(Words(0u), Words(1u), low < x * y) + Words(select(rounding, 0u, count <= 32u));
    let upper = bitcast<Ints>(high);
    if count >= 32u {
        return Wide(upper >> Words(31u), upper >> Words((count - 32u) & 31u));
    }
    let lower = (low >> Words(count & 31u)) | (high << Words((32u - count) & 31u));
    return Wide(upper >> Words(count & 31u), bitcast<Ints>(lower));
}

fn mul_shift(a: Ints, b: Ints, count: u32) -> Ints {
    return rounded_product(a, b, count).low;
}

fn clamped(values: Ints) -> Ints {
    let held = clamp(values, Ints(-LIMIT), Ints(LIMIT));
    clamps += u32(sum(select(Ints(0), Ints(1), held != values)));
    return held;
}

fn mul_shift_clamped(a: Ints, b: Ints, count: u32) -> Ints {
    let product = rounded_product(a, b, count);
    let beyond = select(Ints(LIMIT + 1), Ints(-LIMIT - 1), product.high < Ints(0));
    return clamped(select(beyond, product.low, product.high == (product.low >> Words(31u))));
}

fn exp2_negative(distance: Words) -> Ints {
    let point = Words(u32(SCORE_POINT));
    let x = bitcast<Ints>(distance & Words((1u << u32(SCORE_POINT)) - 1u));
    var curve = HALVING_1 + ((HALVING_0 * x) >> point);
    curve = HALVING_2 + ((curve * x) >> point);
    curve = HALVING_3 + ((curve * x) >> point);
    return (curve << Words(14u)) >> min(distance >> point, Words(31u));
}

fn tail(distance: Ints) -> Ints {
    let decay = exp2_negative(bitcast<Words>(distance));
    let x = decay >> Words(15u);
    var curve = RECIPROCAL_1 + ((RECIPROCAL_0 * x) >> Words(15u));
    curve = RECIPROCAL_2 + ((curve * x) >> Words(15u));
    curve = RECIPROCAL_3 + ((curve * x) >> Words(15u));
    curve = RECIPROCAL_4 + ((curve * x) >> Words(15u));
    curve = RECIPROCAL_5 + ((curve * x) >> Words(15u));
    return mul_shift(decay, curve, 16u);
}

fn sigmoid(values: Ints) -> Ints {
    let below = tail(mul_shift(abs(values), Ints(LOG2_E), LOG2_E_SHIFT));
    return select(Ints(1 << 30u) - below, below, values < Ints(0));
}

fn silu(values: Ints) -> Ints {
    let size = abs(values);
    return max(values, Ints(0)) - mul_shift(size, tail(mul_shift(size, Ints(LOG2_E), LOG2_E_SHIFT)), 30u);
}

fn gelu(values: Ints) -> Ints {
    let size = min(abs(values), Ints(GELU_REACH));
    let point = u32(ACTIVATION_POINT);
    let slope = GELU_SLOPE_0 + mul_shift(mul_shift(size, size, point), Ints(GELU_SLOPE_1), point);
    return max(values, Ints(0)) - mul_shift(size, tail(mul_shift(size, slope, GELU_SHIFT)), 30u);
}

fn gelu_erf(values: Ints) -> Ints {
    let size = min(abs(values) >> Words(3u), Ints(32767));
    let rest = 32767 - size;
    var curve = ROOT_OF_TAIL_1 + ((ROOT_OF_TAIL_0 * rest) >> Words(15u));
    curve = ROOT_OF_TAIL_2 + ((curve * rest) >> Words(15u));
    curve = ROOT_OF_TAIL_3 + ((curve * rest) >> Words(15u));
    let root = (curve * rest) >> Words(13u);
    return max(values, Ints(0)) - ((((root * root) >> Words(15u)) * size) >> Words(12u));
}

// The curves that no layer has are left out of the compiled code.
fn activation(values: Ints, curve: u32) -> Ints {
    if HAS_GELUERF && curve == CURVE_GELUERF {
        return gelu_erf(values);
    } else if HAS_GELU && curve == CURVE_GELU {
        return gelu(values);
    } else if HAS_SILU {
        return silu(values);
    }
    return values;
}

fn unpack_narrow(word: u32) -> Ints {
    return bitcast<Ints>(Words(word) << Words(24u, 16u, 8u, 0u)) >> Words(24u);
}

fn pack_narrow(codes: Ints) -> u32 {
    let bytes = (bitcast<Words>(codes) & Words(0xffu)) << Words(0u, 8u, 16u, 24u);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

fn pack_wide(first: i32, second: i32) -> u32 {
    return (bitcast<u32>(first) & 0xffffu) | (bitcast<u32>(second) << 16u);
}

// The sums of four pairs of words of narrow codes.
fn dot_narrow(a: Words, b: Words) -> Ints {
    return Ints(dot_quad(a.x, b.x), dot_quad(a.y, b.y), dot_quad(a.z, b.z), dot_quad(a.w, b.w));
}

// The sums of four pairs of words of wide codes.
fn dot_wide(a: Words, b: Words) -> Ints {
    let half = Words(16u);
    let lows = (bitcast<Ints>(a << half) >> half) * (bitcast<Ints>(b << half) >> half);
    return lows + (bitcast<Ints>(a) >> half) * (bitcast<Ints>(b) >> half);
}
