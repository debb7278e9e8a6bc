// What the two product kernels share. With HEAD, the input has two planes and results go to the scratch buffer.

// Part of a matrix: its panels as in the file, then a word for each row with its scale and its exponent.
@group(1) @binding(0) var<storage, read> weights: array<Words>;

const ADDEND_CONSTANTS = 1u;
const ADDEND_ROW = 2u;

// Turns the exact sums of four outputs into activations.
fn rescale(row: Row, output: u32, high: Ints, low: Ints) -> Ints {
    let scales = weights[params.part_rows / 16u * params.columns + (output - params.part_start) / 4u];
    return rescaled(high + shift(low, -7), scales, load_scale(row.codes + INPUT_STEP), params.point);
}

fn store_outputs(row_index: u32, output: u32, high: Ints, low: Ints) {
    let row = batch_row(row_index);
    var result = rescale(row, output, high, low);
    if HEAD {
        store_scratch(row_index * params.stride + output, result);
    } else {
        if params.addend == ADDEND_CONSTANTS {
            result += constants[params.addend_at + output / 4u];
        } else if params.addend == ADDEND_ROW {
            result += row_values[row.values + params.addend_at + output / 4u];
        }
        row_values[row.values + params.destination + output / 4u] = clamped(result);
    }
    report(row, params.site);
}
