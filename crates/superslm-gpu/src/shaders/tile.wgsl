// The matmul for a batch. A workgroup computes 64 outputs of 64 rows, 32 columns at a time through workgroup memory,
// and each invocation keeps four outputs of eight rows in registers. With HEAD, those are four rows in two planes.

// For each quad of columns: 64 outputs, or 64 rows. The spare element staggers the banks that are written at once.
var<workgroup> weight_tile: array<array<Words, 17>, 8>;
var<workgroup> input_tile: array<array<array<Words, 2>, 9>, 8>;

const ROWS_EACH = select(8u, 4u, HEAD);

struct Halves {
    early: Sums,
    late: Sums,
}

// Where an invocation's outputs and rows are in the tiles, and where it puts the inputs that it loads.
struct Places {
    outputs: u32,
    rows: u32,
    loaded: vec3<u32>,
    has_rows: bool,
}

fn add_quad(sums: Halves, quad: u32, places: Places) -> Halves {
    let quads = weight_tile[quad][places.outputs];
    let early = accumulate(sums.early, quads, input_tile[quad][places.rows][0]);
    return Halves(early, accumulate(sums.late, quads, input_tile[quad][places.rows][1]));
}

fn add_tiles(before: Halves, places: Places) -> Halves {
    var sums = before;
    if places.has_rows {
        for (var n = 0u; n < 8u; n++) { sums = add_quad(sums, n, places); } // unrolled
    }
    return sums;
}

// Each loop loads its next columns before it multiplies the present ones. The last load is not used.
fn plain_tiles(first_output: u32, inputs: Words, thread: u32, places: Places) -> Halves {
    let own = panel_at(first_output + thread / 32u * PANEL) + thread % 32u;
    let place = vec2(thread / 4u % 8u, thread / 32u * 4u + thread % 4u);
    var quads = weights[own];
    var codes = gather(inputs);
    var sums = Halves();
    for (var next = 32u; next <= params.columns; next += 32u) {
        weight_tile[place.x][place.y] = quads;
        input_tile[places.loaded.x][places.loaded.y][places.loaded.z] = codes;
        workgroupBarrier();
        let column = min(next, params.columns - 32u);
        quads = weights[own + column];
        codes = gather(inputs + column / 4u);
        sums = add_tiles(sums, places);
        workgroupBarrier();
    }
    return sums;
}

fn packed_tiles(first_output: u32, inputs: Words, thread: u32, places: Places) -> Halves {
    let unpacker = thread % UNPACKERS;
    let own = panel_at(first_output + unpacker / 16u * PANEL) + unpacker % 16u;
    let place = vec2(unpacker / 4u % 4u * 2u, unpacker / 16u * 4u + unpacker % 4u);
    let choosing = tables_for(own);
    var nibbles = weights[own];
    var table = table_of(choosing, own);
    var codes = gather(inputs);
    var sums = Halves();
    for (var next = 32u; next <= params.columns; next += 32u) {
        if thread < UNPACKERS {
            let both = unpack_group(unpacker, nibbles, table);
            weight_tile[place.x][place.y] = both[0];
            weight_tile[place.x + 1u][place.y] = both[1];
        }
        input_tile[places.loaded.x][places.loaded.y][places.loaded.z] = codes;
        workgroupBarrier();
        let column = min(next, params.columns - 32u);
        nibbles = weights[own + column / 2u];
        table = table_of(choosing, own + column / 2u);
        codes = gather(inputs + column / 4u);
        sums = add_tiles(sums, places);
        workgroupBarrier();
    }
    return sums;
}

@compute @workgroup_size(THREADS)
fn tile(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first_output = params.first_output + TILE_OUTPUTS * group.y;
    let tile_row = 8u * ROWS_EACH * group.x;
    // The first 64 invocations load the early halves, and the others the late ones.
    let is_late = thread >= 64u;
    let loaded_row = tile_row + thread / 8u % 8u * ROWS_EACH + select(0u, 4u, is_late && !HEAD);
    let inputs = code_starts(loaded_row) + select(INPUT, LOW_PLANE, is_late && HEAD) + thread % 8u;
    let first_row = tile_row + thread / 16u * ROWS_EACH;
    let places = Places(
        thread % 16u,
        thread / 16u,
        vec3(thread % 8u, thread / 8u % 8u, thread / 64u),
        first_row < params.rows,
    );

    var sums = Halves();
    if is_packed(first_output) {
        sums = packed_tiles(first_output, inputs, thread, places);
    } else {
        sums = plain_tiles(first_output, inputs, thread, places);
    }
    for (var row = first_row; row < min(first_row + ROWS_EACH, params.rows); row++) {
        let early = sums.early;
        let late = sums.late;
        store_outputs(batch_row(row), row, first_output + thread % 16u * 4u, early.a, select(Ints(0), late.a, HEAD));
        sums = Halves(Sums(early.b, early.c, early.d, late.a), Sums(late.b, late.c, late.d, late.d));
    }
}
