// Reads a buffer as fast as the device can. A workgroup takes 16 KiB of it.

@group(0) @binding(0) var<storage, read_write> data: array<vec4<u32>>;

// Some cards compress memory that is all alike.
@compute @workgroup_size(256)
fn fill(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    for (var at = 1024u * group.x + thread; at < 1024u * (group.x + 1u); at += 256u) {
        data[at] = (at * vec4(0x9e3779b1u, 0x85ebca6bu, 0xc2b2ae35u, 0x27d4eb2fu)) | vec4(1u);
    }
}

@compute @workgroup_size(256)
fn read_all(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let at = 1024u * group.x + thread;
    let common_bits = data[at] & data[at + 256u] & data[at + 512u] & data[at + 768u];
    // Every word is odd, which the compiler cannot know, so it has to keep the loads.
    if all(common_bits == vec4(0u)) {
        data[at] = common_bits;
    }
}
