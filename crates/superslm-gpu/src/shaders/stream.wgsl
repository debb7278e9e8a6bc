// The matmul for one row, or with SHARED for four that share each load. It is bound by memory.
//
// A team of invocations takes a panel of sixteen outputs. Neighbours load neighbouring elements, four each at a time.

const ROWS = select(1u, 4u, SHARED);
const PLANES = select(1u, 2u, HEAD);

// For each panel of the workgroup, for each row and plane: sixteen outputs.
var<workgroup> totals: array<atomic<i32>, MOST_PANELS * ROWS * PLANES * PANEL>;

struct Planes {
    high: Sums,
    low: Sums,
}

// A quad of each row's codes, or zeros if it is not `wanted`.
fn load_inputs(at: Words, wanted: bool) -> Words {
    var quads = Words(row_codes[at.x]);
    if SHARED {
        quads = gather(at);
    }
    return select(Words(0u), quads, wanted);
}

fn add_element(sums: Planes, quads: Words, at: Words, wanted: bool) -> Planes {
    var added = Planes(accumulate(sums.high, quads, load_inputs(at + INPUT, wanted)), sums.low);
    if HEAD {
        added.low = accumulate(sums.low, quads, load_inputs(at + LOW_PLANE, wanted));
    }
    return added;
}

fn plain_sums(panel: u32, inputs: Words, lane: u32) -> Planes {
    var sums = Planes();
    for (var first = lane; first < params.columns; first += 4u * params.lanes) {
        let all_four = first + params.lanes * Words(0u, 1u, 2u, 3u);
        let wanted = all_four < Words(params.columns);
        let index = select(Words(first), all_four, wanted);
        var loaded: array<Words, 4>;
        for (var n = 0u; n < 4u; n++) { loaded[n] = weights[panel + index[n]]; } // unrolled
        for (var n = 0u; n < 4u; n++) { sums = add_element(sums, loaded[n], inputs + index[n] / 4u, n == 0u || wanted[n]); } // unrolled
    }
    return sums;
}

// An element of nibbles, with all that is loaded for it.
struct Group {
    nibbles: Words,
    table: Words,
    inputs: array<Words, 2>,
}

fn load_group(panel: u32, choosing: Tables, index: u32, inputs: Words, wanted: bool) -> Group {
    let at = inputs + INPUT + index / 4u * 2u;
    return Group(
        weights[panel + index],
        table_of(choosing, panel + index),
        array(load_inputs(at, wanted), load_inputs(at + 1u, wanted)),
    );
}

fn add_group(sums: Sums, group: Group) -> Sums {
    let both = unpack_group(thread, group.nibbles, group.table);
    return accumulate(accumulate(sums, both[0], group.inputs[0]), both[1], group.inputs[1]);
}

fn packed_sums(panel: u32, inputs: Words, lane: u32) -> Sums {
    let choosing = tables_for(lane);
    var sums = Sums();
    for (var first = lane; first < params.columns / 2u; first += 4u * params.lanes) {
        let all_four = first + params.lanes * Words(0u, 1u, 2u, 3u);
        let wanted = all_four < Words(params.columns / 2u);
        let index = select(Words(first), all_four, wanted);
        var loaded: array<Group, 4>;
        for (var n = 0u; n < 4u; n++) { loaded[n] = load_group(panel, choosing, index[n], inputs, n == 0u || wanted[n]); } // unrolled
        for (var n = 0u; n < 4u; n++) { sums = add_group(sums, loaded[n]); } // unrolled
    }
    return sums;
}

// Where the totals of four outputs are. They count in fours from the workgroup's first output.
fn totals_at(four: u32, row: u32, plane: u32) -> u32 {
    return ((four * ROWS + row) * PLANES + plane) * 4u;
}

fn add_four(at: u32, sums: Ints) {
    atomicAdd(&totals[at], sums.x);
    atomicAdd(&totals[at + 1u], sums.y);
    atomicAdd(&totals[at + 2u], sums.z);
    atomicAdd(&totals[at + 3u], sums.w);
}

fn add_to_totals(four: u32, plane: u32, sums: Sums) {
    add_four(totals_at(four, 0u, plane), sums.a);
    if SHARED {
        add_four(totals_at(four, 1u, plane), sums.b);
        add_four(totals_at(four, 2u, plane), sums.c);
        add_four(totals_at(four, 3u, plane), sums.d);
    }
}

fn total(four: u32, row: u32, plane: u32) -> Ints {
    if plane >= PLANES {
        return Ints(0);
    }
    let at = totals_at(four, row, plane);
    return Ints(
        atomicLoad(&totals[at]),
        atomicLoad(&totals[at + 1u]),
        atomicLoad(&totals[at + 2u]),
        atomicLoad(&totals[at + 3u]),
    );
}

// Fills the totals of so many `panels`, from `first_output` on.
fn sum_panels(first_output: u32, panels: u32, inputs: Words) {
    for (var at = thread; at < totals_at(4u * panels, 0u, 0u); at += THREADS) {
        atomicStore(&totals[at], 0);
    }
    workgroupBarrier();
    let teams = THREADS / params.lanes;
    let team = thread / params.lanes;
    let lane = thread % params.lanes;
    for (var panel = select(panels, team, team < teams); panel < panels; panel += teams) {
        let output = first_output + PANEL * panel;
        var sums = Planes();
        if is_packed(output) {
            sums.high = packed_sums(panel_at(output), inputs, lane);
        } else {
            sums = plain_sums(panel_at(output), inputs, lane);
        }
        add_to_totals(4u * panel + lane % 4u, 0u, sums.high);
        if HEAD {
            add_to_totals(4u * panel + lane % 4u, 1u, sums.low);
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn stream(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let first_row = ROWS * group.x;
    let input = own_input(batch_row(first_row), group.y);
    let first = params.first_output + PANEL * params.panels * group.y;
    let panels = min(params.panels, (params.end_output - first) / PANEL);
    sum_panels(first, panels, select(Words(input), code_starts(first_row), SHARED));
    for (var index = thread; index < 4u * panels * ROWS; index += THREADS) {
        let four = index / ROWS;
        let own = index % ROWS;
        if first_row + own < params.rows {
            var row = batch_row(first_row + own);
            row.input = select(input, row.input, SHARED);
            store_outputs(row, first_row + own, first + 4u * four, total(four, own, 0u), total(four, own, 1u));
        }
    }
}

// One logit of a list of tokens. Those in other parts of the table are left to other dispatches.
@compute @workgroup_size(THREADS)
fn listed(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let row = batch_row(group.x);
    let token = tables[params.list_at + group.y];
    let here = token - params.part_start < params.part_rows;
    sum_panels(token - token % PANEL, select(0u, 1u, here), Words(row.input));
    if here && thread == 0u {
        // The other three are not asked for, so they must not count as clamped.
        let wanted = select(Ints(0), Ints(1), Words(token % 4u) == Words(0u, 1u, 2u, 3u));
        let four = token % PANEL / 4u;
        let logits = rescale(row, token & ~3u, total(four, 0u, 0u) * wanted, total(four, 0u, 1u) * wanted);
        scratch[group.x * params.stride + group.y] = sum(logits);
        report(row, params.site);
    }
}
