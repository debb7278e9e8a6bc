// What every kernel is bound to. params.rs declares `Params`, and layout.rs gives the offsets.

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> tables: array<u32>;
@group(0) @binding(2) var<storage, read> constants: array<Ints>;
// Writing one component of a vector is a race with its neighbours, so what is written by words has its own buffer.
@group(0) @binding(3) var<storage, read_write> row_values: array<Ints>;
@group(0) @binding(4) var<storage, read_write> row_codes: array<u32>;
@group(0) @binding(5) var<storage, read_write> counters: array<atomic<u32>>;
@group(0) @binding(6) var<storage, read_write> scratch: array<i32>;

struct Row {
    values: u32,
    codes: u32,
    position: u32,
    counter: u32,
    block_table: u32,
    // Where its next input is worked out, and where that goes.
    work: u32,
    input: u32,
    // Whether another workgroup does the same work, and is the one to count its clamps and to keep its results.
    is_copy: bool,
}

fn batch_row(index: u32) -> Row {
    let at = params.rows_at + 4u * index;
    let values = FIRST_VALUES + tables[at] * ROW_VALUES;
    let codes = FIRST_CODES + tables[at] * ROW_CODES;
    return Row(values, codes, tables[at + 1u], tables[at + 2u], tables[at + 3u], values + WORK, codes, false);
}

// How many positions a row sees, its own included.
fn seen_count(row: Row) -> u32 {
    return min(row.position + 1u, params.span);
}

// Adds this invocation's clamps to a count of two words.
fn report(row: Row, site: u32) {
    if clamps > 0u && !row.is_copy {
        let at = row.counter * COUNTER_WORDS + 2u * site;
        if atomicAdd(&counters[at], clamps) + clamps < clamps {
            atomicAdd(&counters[at + 1u], 1u);
        }
    }
    clamps = 0u;
}

// Stores four outputs of a layer's matmul, and their activation if the feed-forward gate needs that.
fn store_result(row: Row, output: u32, result: Ints) {
    row_values[row.values + params.destination + output / 4u] = result;
    if output < params.end_opened {
        row_values[row.values + OPENED + output / 4u] = activation(result, params.activation);
    }
}

fn load_scale(at: u32) -> Scale {
    return Scale(row_codes[at], bitcast<i32>(row_codes[at + 1u]));
}

fn store_scale(at: u32, value: Scale) {
    row_codes[at] = value.mantissa;
    row_codes[at + 1u] = bitcast<u32>(value.exponent);
}

fn store_scratch(at: u32, four: Ints) {
    scratch[at] = four.x;
    scratch[at + 1u] = four.y;
    scratch[at + 2u] = four.z;
    scratch[at + 3u] = four.w;
}

fn load_scratch(at: u32) -> Ints {
    return Ints(scratch[at], scratch[at + 1u], scratch[at + 2u], scratch[at + 3u]);
}
