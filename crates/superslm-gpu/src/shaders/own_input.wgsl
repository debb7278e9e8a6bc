// Lets a matmul for one row prepare its own input, which saves a dispatch. Each workgroup does so by itself.

// Gives the place of the input. The first workgroup's is the row's, for any later slice of the matmul.
fn own_input(shared_row: Row, workgroup: u32) -> u32 {
    var row = shared_row;
    if params.preparation != 0u {
        row.work = workgroup * SPARE_VALUES;
        row.is_copy = workgroup > 0u;
        row.input = select(row.input, workgroup * SPARE_CODES, row.is_copy);
        prepare_row(row, 0u);
        storageBarrier();
    }
    return row.input;
}
