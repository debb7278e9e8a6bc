// What the two matmul kernels share. With HEAD, the input has two planes and results go to the scratch buffer.

// Part of a matrix: its panels as in the file, then a word for each row with its scale and its exponent.
// With PACKED the panels are nibbles, and the choices and the tables follow.
@group(1) @binding(0) var<storage, read> weights: array<Words>;

// The elements of `weights` in one panel.
fn panel_length() -> u32 {
    return select(params.columns, params.columns / 2u, PACKED);
}

// The codes of one element of nibbles: two quads of columns, for four outputs.
fn unpack_group(at: u32) -> array<Words, 2> {
    let groups = params.part_rows / PANEL * panel_length();
    let choices = groups + params.part_rows / 4u;
    let choice = extractBits(weights[choices + at / 16u][at / 4u % 4u], at % 4u * 8u, 8u);
    let table = weights[choices + groups / 16u + choice] ^ Words(0x80808080u);
    let nibbles = weights[at];
    return array(look_up(table, nibbles), look_up(table, nibbles >> Words(4u)));
}

// Replaces each byte of `bytes` with the byte of `table` that its low nibble names.
fn look_up(table: Words, bytes: Words) -> Words {
    var codes = Words(0u);
    for (var place = 0u; place < 32u; place += 8u) {
        let nibble = bytes >> Words(place);
        let odd = (nibble & Words(4u)) != Words(0u);
        let upper = (nibble & Words(8u)) != Words(0u);
        let word = select(select(table.xxxx, table.yyyy, odd), select(table.zzzz, table.wwww, odd), upper);
        codes |= ((word >> ((nibble & Words(3u)) * 8u)) & Words(0xffu)) << Words(place);
    }
    return codes;
}

// Turns the exact sums of four outputs into activations.
fn rescale(row: Row, output: u32, high: Ints, low: Ints) -> Ints {
    let scales = weights[params.part_rows / PANEL * panel_length() + (output - params.part_start) / 4u];
    return rescaled(high + shift(low, -PLANE_BITS), scales, load_scale(row.codes + INPUT_SCALE), params.point);
}

fn store_outputs(row_index: u32, output: u32, high: Ints, low: Ints) {
    let row = batch_row(row_index);
    var result = rescale(row, output, high, low);
    if HEAD {
        store_scratch(row_index * params.stride + output, result);
    } else {
        if params.addend == ADDEND_IN_CONSTANTS {
            result += constants[params.addend_at + output / 4u];
        } else if params.addend == ADDEND_IN_ROW {
            result += row_values[row.values + params.addend_at + output / 4u];
        }
        row_values[row.values + params.destination + output / 4u] = clamped(result);
    }
    report(row, params.site);
}
