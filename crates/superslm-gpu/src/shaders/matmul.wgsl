// What the matmul kernels share. With HEAD, the input has two planes and results go to the scratch buffer. PACKED
// says that the model has 4-bit weights.

// Part of a matrix: the nibbles of its 4-bit panels and the codes of the others, as in the file; a word for each row
// with its scale and its exponent; and the choices and the tables. An element has four outputs' weights.
@group(1) @binding(0) var<storage, read> weights: array<Words>;

// The table that each invocation is using, a word for each code. Neighbours then never read from the same bank.
var<workgroup> codes_of: array<array<u32, UNPACKERS>, 16>;

fn is_packed(output: u32) -> bool {
    return PACKED && output - params.part_start < params.packed_rows;
}

// Where the panel of `output` starts.
fn panel_at(output: u32) -> u32 {
    let panel = (output - params.part_start) / PANEL;
    return panel * params.columns - min(panel, params.packed_rows / PANEL) * (params.columns / 2u);
}

fn scales_at() -> u32 {
    return panel_at(params.part_start + params.part_rows);
}

// Where the choices and the tables start, and the place of an invocation's choice in each word of those.
struct Tables {
    choices: u32,
    first: u32,
    shift: u32,
}

// For the element `at`, and those a multiple of four after it.
fn tables_for(at: u32) -> Tables {
    let choices = scales_at() + params.part_rows / 4u;
    return Tables(choices, choices + params.packed_rows * params.columns / 512u, at % 4u * 8u);
}

// The table of one element of nibbles.
fn table_of(own: Tables, at: u32) -> Words {
    return weights[own.first + ((weights[own.choices + at / 16u][at / 4u % 4u] >> (own.shift & 31u)) & 0xffu)];
}

fn spread(unpacker: u32, first: u32, word: u32) {
    codes_of[first][unpacker] = word & 0xffu;
    codes_of[first + 1u][unpacker] = (word >> 8u) & 0xffu;
    codes_of[first + 2u][unpacker] = (word >> 16u) & 0xffu;
    codes_of[first + 3u][unpacker] = word >> 24u;
}

// The codes that the low nibbles of four bytes stand for, a word each.
fn look_up(unpacker: u32, bytes: u32) -> Words {
    let nibbles = unpack_bytes(bytes & 0x0f0f0f0fu);
    return Words(
        codes_of[nibbles.x][unpacker],
        codes_of[nibbles.y][unpacker],
        codes_of[nibbles.z][unpacker],
        codes_of[nibbles.w][unpacker],
    );
}

fn pack_codes(codes: Words) -> u32 {
    return (((((codes.w << 8u) + codes.z) << 8u) + codes.y) << 8u) + codes.x;
}

// What was read last is used first, so that one wait covers all sixteen reads.
fn look_up_four(unpacker: u32, bytes: Words) -> Words {
    let codes = array(
        look_up(unpacker, bytes.x),
        look_up(unpacker, bytes.y),
        look_up(unpacker, bytes.z),
        look_up(unpacker, bytes.w),
    );
    return Words(pack_codes(codes[3]), pack_codes(codes[2]), pack_codes(codes[1]), pack_codes(codes[0])).wzyx;
}

// The codes of one element of nibbles: two quads of columns, for four outputs.
fn unpack_group(unpacker: u32, nibbles: Words, table: Words) -> array<Words, 2> {
    spread(unpacker, 0u, table.x);
    spread(unpacker, 4u, table.y);
    spread(unpacker, 8u, table.z);
    spread(unpacker, 12u, table.w);
    return array(look_up_four(unpacker, nibbles), look_up_four(unpacker, nibbles >> Words(4u)));
}

// The sums of four outputs, for each of four rows.
struct Sums {
    a: Ints,
    b: Ints,
    c: Ints,
    d: Ints,
}

fn accumulate(sums: Sums, quads: Words, rows: Words) -> Sums {
    return Sums(
        sums.a + dot_narrow(quads, rows.xxxx),
        sums.b + dot_narrow(quads, rows.yyyy),
        sums.c + dot_narrow(quads, rows.zzzz),
        sums.d + dot_narrow(quads, rows.wwww),
    );
}

// Where the codes of four rows start. Past the end of the batch, its last row stands in.
fn code_starts(first: u32) -> Words {
    let rows = min(first + Words(0u, 1u, 2u, 3u), Words(params.rows - 1u));
    return Words(batch_row(rows.x).codes, batch_row(rows.y).codes, batch_row(rows.z).codes, batch_row(rows.w).codes);
}

fn gather(at: Words) -> Words {
    return Words(row_codes[at.x], row_codes[at.y], row_codes[at.z], row_codes[at.w]);
}

// Turns the exact sums of four outputs into activations.
fn rescale(row: Row, output: u32, high: Ints, low: Ints) -> Ints {
    let scales = weights[scales_at() + (output - params.part_start) / 4u];
    return rescaled(high + shift(low, -PLANE_BITS), scales, load_scale(row.input + INPUT_SCALE), params.point);
}

fn store_outputs(row: Row, row_index: u32, output: u32, high: Ints, low: Ints) {
    var result = rescale(row, output, high, low);
    if HEAD {
        store_scratch(row_index * params.stride + output, result);
    } else {
        if params.addend == ADDEND_IN_CONSTANTS {
            result += constants[params.addend_at + output / 4u];
        } else if params.addend == ADDEND_IN_ROW {
            result += row_values[row.values + params.addend_at + output / 4u];
        }
        store_result(row, output, clamped(result));
    }
    report(row, params.site);
}
