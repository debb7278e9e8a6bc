// What the THREADS invocations of a workgroup do together. Every one of them must make each call.

var<private> thread: u32;
// Each reduction in a kernel has a slot of its own, so that they are cleared only once.
var<workgroup> reductions: array<atomic<u32>, 6>;
var<workgroup> exchange: array<Ints, THREADS>;

fn begin(local: u32) {
    thread = local;
    if local < 6u {
        atomicStore(&reductions[local], 0u);
    }
    workgroupBarrier();
}

fn all_max(slot: u32, value: u32) -> u32 {
    let largest = subgroup_max(value);
    if leads_subgroup() {
        atomicMax(&reductions[slot], largest);
    }
    workgroupBarrier();
    return atomicLoad(&reductions[slot]);
}

fn all_sum(slot: u32, value: u32) -> u32 {
    let total = subgroup_sum(value);
    if leads_subgroup() {
        atomicAdd(&reductions[slot], total);
    }
    workgroupBarrier();
    return atomicLoad(&reductions[slot]);
}

// The Hadamard transform, each sixteen invocations holding a block.
fn transform(v: Ints) -> Ints {
    let pairs = Ints(v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w);
    exchange[thread] = Ints(pairs.xy + pairs.zw, pairs.xy - pairs.zw);
    workgroupBarrier();
    let half = butterflies(1u);
    workgroupBarrier();
    exchange[thread] = half;
    workgroupBarrier();
    let whole = butterflies(4u);
    workgroupBarrier();
    return whole;
}

// Two stages of the transform, over the invocations `distance` and twice that apart.
fn butterflies(distance: u32) -> Ints {
    let first = thread & ~(3u * distance);
    let near = select(1, -1, (thread & distance) != 0u);
    let far = select(1, -1, (thread & (2u * distance)) != 0u);
    let low = exchange[first] + near * exchange[first + distance];
    return low + far * (exchange[first + 2u * distance] + near * exchange[first + 3u * distance]);
}
