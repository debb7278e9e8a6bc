// Turns each head of Q, K and V into codes, and stores keys and values: a workgroup for each head of each row.

@group(1) @binding(0) var<storage, read_write> kv: array<u32>;

@compute @workgroup_size(THREADS)
fn store(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    begin(local);
    let head = group.x;
    let row = batch_row(group.y);
    let is_query = head < HEADS;
    let is_value = head >= HEADS + KV_HEADS;
    var four = row_values[row.values + PROJECTED + head * THREADS + thread];
    var unit = scale_of(1u, -ACTIVATION_POINT);

    if params.qk_norm != 0u && !is_value {
        let lift = 30 - bits(all_max(0u, peak(four)));
        four = shift(four, lift);
        let squares = all_sum(1u, u32(sum(mul_shift(four, four, square_shift(HEAD_DIM)))));
        let gains_exponent = select(params.key_gains_exponent, params.gains_exponent, is_query);
        unit = norm_unit(squares, HEAD_DIM, ACTIVATION_POINT, lift, gains_exponent);
        four = mul_shift(four, constants[select(params.key_gains_at, params.gains_at, is_query) + thread], 30u);
    }
    exchange[thread] = four;
    workgroupBarrier();
    if params.rope != 0u && !is_value {
        let half = THREADS / 2u;
        let angle = params.rope_at + row.position * THREADS + thread % half;
        let turned = mul_shift(exchange[thread ^ half], constants[angle + half], 31u);
        four = mul_shift(four, constants[angle], 31u) + select(turned, -turned, thread < half);
        unit = times_power(unit, 1);
    }

    let wide = params.wide != 0u && !is_value;
    if TRANSFORMS_HEADS {
        let lift = TRANSFORM_BITS - bits(all_max(2u, peak(four)));
        four = transform(shift(four, lift));
        unit = times_power(unit, -lift - TRANSFORM_GAIN_BITS);
    }
    let size = scale_for_peak(all_max(3u, peak(four)), select(NARROW_LEVELS, WIDE_LEVELS, wide));
    four = round_to(four, size);
    unit = scale_mul(size, unit);

    let word = select(thread, 2u * thread, wide);
    let words = vec2(select(pack_narrow(four), pack_wide(four.x, four.y), wide), pack_wide(four.z, four.w));
    if is_query {
        let at = row.codes + QUERIES + head * HEAD_DIM / 2u + word;
        row_codes[at] = words.x;
        if wide {
            row_codes[at + 1u] = words.y;
        }
        if thread == 0u {
            store_scale(row.codes + QUERY_SCALES + 2u * head, unit);
        }
    } else {
        let scales = scales_at(row.block_table, (head - HEADS) % KV_HEADS, row.position);
        let at = select(key_at(scales, word), value_at(scales, word), is_value);
        kv[at] = words.x;
        if wide {
            kv[at + 1u] = words.y;
        }
        if thread == 0u {
            kv[scales + select(0u, PAGE, is_value)] = u32(scale_to_fixed(unit, KV_SCALE_POINT));
            report(row, select(SITE_KEYSTEP, SITE_VALUESTEP, is_value));
        }
    }
}

// Copies one head at one position to the scratch buffer, in canonical order.
@compute @workgroup_size(THREADS)
fn canonical(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) local: u32) {
    let scales = scales_at(params.list_at, group.x, params.first_output + group.y);
    let words = 2u + key_words() + VALUE_WORDS;
    for (var word = local; word < words; word += THREADS) {
        var at = scales + PAGE * word;
        if word >= 2u + key_words() {
            at = value_at(scales, word - 2u - key_words());
        } else if word >= 2u {
            at = key_at(scales, word - 2u);
        }
        scratch[group.y * params.stride + params.destination + group.x * words + word] = bitcast<i32>(kv[at]);
    }
}
