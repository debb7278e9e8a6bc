// The matmul for a batch. A workgroup computes 32 outputs of every row, 64 columns at a time through workgroup memory,
// and each invocation keeps four outputs of four rows in registers.

// For each of two panels, for each quad of columns: sixteen outputs.
var<workgroup> weight_tile: array<Words, 128>;
// For each four rows, for each quad of columns: those rows.
var<workgroup> high_tile: array<Words, 128>;
var<workgroup> low_tile: array<Words, 128>;

struct Tile {
    a: Ints,
    b: Ints,
    c: Ints,
    d: Ints,
}

fn accumulate(sums: Tile, quads: Words, rows: Words) -> Tile {
    return Tile(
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

@compute @workgroup_size(THREADS)
fn tile(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first = params.first_output + TILE_OUTPUTS * group.y;
    let panel = (first - params.part_start) / PANEL * panel_length();
    let early_rows = code_starts(thread / 16u * 4u) + thread % 16u;
    let late_rows = code_starts(thread / 16u * 4u + 16u) + thread % 16u;
    let first_row = thread / 8u * 4u;
    let own_weights = (thread & 4u) * 16u + thread % 4u;

    var high = Tile(Ints(0), Ints(0), Ints(0), Ints(0));
    var low = high;
    for (var column = 0u; column < params.columns; column += 64u) {
        if PACKED {
            let both = unpack_group(panel + thread / 32u * panel_length() + column / 2u + thread % 32u);
            let at = thread / 4u * 8u + thread % 4u;
            weight_tile[at] = both[0];
            weight_tile[at + 4u] = both[1];
        } else {
            weight_tile[thread] = weights[panel + column + thread];
            weight_tile[64u + thread] = weights[panel + params.columns + column + thread];
        }
        high_tile[thread] = gather(early_rows + INPUT + column / 4u);
        high_tile[64u + thread] = gather(late_rows + INPUT + column / 4u);
        if HEAD {
            low_tile[thread] = gather(early_rows + LOW_PLANE + column / 4u);
            low_tile[64u + thread] = gather(late_rows + LOW_PLANE + column / 4u);
        }
        workgroupBarrier();
        if first_row < params.rows {
            for (var quad = 0u; quad < 16u; quad++) {
                let quads = weight_tile[own_weights + 4u * quad];
                high = accumulate(high, quads, high_tile[4u * first_row + quad]);
                if HEAD {
                    low = accumulate(low, quads, low_tile[4u * first_row + quad]);
                }
            }
        }
        workgroupBarrier();
    }

    for (var row = first_row; row < min(first_row + 4u, params.rows); row++) {
        store_outputs(row, first + thread % 8u * 4u, high.a, low.a);
        high = Tile(high.b, high.c, high.d, high.a);
        low = Tile(low.b, low.c, low.d, low.a);
    }
}
