use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;
use superslm_core::curves::sigmoid;
use superslm_core::fixed::{ACTIVATION_POINT, KV_SCALE_POINT, bits};
use superslm_core::kv::KvEntry;
use superslm_core::{BackendError, Batch, Levels, MAX_BATCH, PAGE, Site};
use superslm_format::{Attention, BLOCK, Config, Module, Norm, PANEL};

use super::rows::each_row;
use super::softmax::{Query, attend_tile};
use super::tally::Tally;
use super::{ACTIVATION_UNIT, narrow_heads};
use crate::kernels::{Kernels, MAX_PARTS, MAX_QUERIES};
use crate::page::{HeadLayout, HeadPages};
use crate::parallel::Disjoint;
use crate::quantise::{normalise, quantise_each, quantise_transformed};
use crate::{Cpu, CpuPass, Row, prefetch};

pub(crate) fn store(pass: &mut CpuPass<'_>, layer: usize, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
    let [keys, values] = store_heads(pass, layer, batch)?;
    keys.commit(Site::KeyStep, batch);
    values.commit(Site::ValueStep, batch);
    Ok(())
}

pub(crate) fn attend(pass: &mut CpuPass<'_>, layer: usize, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
    let (kernels, config) = (pass.kernels, pass.file.config());
    let (spec, layout) = (config.attention(layer), HeadLayout::first(config, layer));
    let [keys, values] = if config.is_encoder() { Default::default() } else { store_heads(pass, layer, batch)? };
    let [scores, sums] =
        if config.head_dim < BLOCK { narrow_heads::mix(pass, layout, batch) } else { mix(pass, spec, layout, batch) }?;
    each_row(pass, batch, |place, scratch| {
        if config.head_dim < BLOCK {
            let Row { mixed, input, .. } = &mut *place.row;
            // Attending again would make those sums anew.
            return kernels.quantise_input(&mut mixed[..config.query_width()], ACTIVATION_UNIT, input);
        }
        let (codes, gated) = scratch[..2 * config.query_width()].split_at_mut(config.query_width());
        let (mixed, lift) = match spec.head_gates {
            true => gate_heads(kernels, config, place.row, gated),
            false => (&place.row.mixed[..codes.len()], 0),
        };
        // The values were stored transformed, so their weighted sum is too.
        let scale = quantise_transformed(kernels, mixed, ACTIVATION_UNIT.times_power(-lift), codes);
        place.row.input.set_input(kernels, codes, scale);
    })?;
    keys.commit(Site::KeyStep, batch);
    values.commit(Site::ValueStep, batch);
    scores.commit(Site::Score, batch);
    sums.commit(Site::Attention, batch);
    Ok(())
}

/// Multiplies each head's result by its gate, after a lift that keeps the precision of heads that are nearly shut.
fn gate_heads<'a>(kernels: &dyn Kernels, config: &Config, row: &Row, to: &'a mut [i32]) -> (&'a [i32], i32) {
    let (mixed, gates) = (&row.mixed[..to.len()], &row.projected[Module::HeadGates.outputs(config)]);
    let lift = 30 - bits(kernels.peak(mixed)) as i32;
    kernels.shift(mixed, lift, to);
    to.chunks_exact_mut(config.head_dim).zip(gates).for_each(|(head, &gate)| kernels.scale(head, sigmoid(gate), 30));
    (to, lift)
}

/// Turns each head of Q, K and V into codes: per-head norm, RoPE, transform.
fn quantise_heads(pass: &mut CpuPass<'_>, layer: usize, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
    let (kernels, file, config) = (pass.kernels, pass.file, pass.file.config());
    let spec = config.attention(layer);
    let gains = spec.qk_norm.then(|| [Norm::Query(layer), Norm::Key(layer)].map(|norm| file.gains(norm)));
    let width = config.head_dim;
    let key_levels = Levels::of_keys(spec.wide_keys, width);
    each_row(pass, batch, |place, scratch| {
        let rope = spec.rope.map(|table| file.rope(table, place.position));
        let Row { projected, heads, .. } = &mut *place.row;
        let is_value = |head: usize| head >= config.heads + config.kv_heads;
        let levels = |head| if is_value(head) { Levels::Narrow } else { key_levels };
        for (first, heads) in (0..).step_by(MAX_PARTS).zip(heads.chunks_mut(MAX_PARTS)) {
            let (values, units) =
                (&mut scratch[..heads.len() * width], &mut [ACTIVATION_UNIT; MAX_PARTS][..heads.len()]);
            values.copy_from_slice(&projected[first * width..][..values.len()]);
            let all = (first..).zip(values.chunks_exact_mut(width).zip(&mut *units));
            for (head, (values, unit)) in all.take_while(|&(head, _)| !is_value(head)) {
                if let Some(gains) = gains.map(|gains| gains[usize::from(head >= config.heads)]) {
                    let from = (&projected[head * width..][..width], ACTIVATION_POINT);
                    *unit = normalise(kernels, config, gains, from, values);
                }
                if let Some(rope) = rope {
                    kernels.rotate(values, rope);
                    *unit = unit.times_power(1);
                }
            }
            if key_levels == Levels::Narrow {
                kernels.quantise_parts(values, units, heads);
                heads.iter_mut().take(config.heads.saturating_sub(first)).for_each(|query| query.spill(kernels));
                continue;
            }
            quantise_each::<MAX_PARTS>(kernels, values, units, |index| levels(first + index));
            for ((head, to), (codes, &scale)) in (first..).zip(heads).zip(values.chunks_exact(width).zip(&*units)) {
                match levels(head) {
                    Levels::Narrow => to.set_narrow(kernels, codes, scale),
                    _ => to.set_wide(kernels, codes, scale),
                }
            }
        }
    })
}

/// Quantises each row's heads, copies its keys and values into its page, and counts their clamped scales.
fn store_heads(pass: &mut CpuPass<'_>, layer: usize, batch: Batch<'_, '_, Cpu>) -> Result<[Tally; 2], BackendError> {
    let (config, layout) = (pass.file.config(), HeadLayout::first(pass.file.config(), layer));
    if config.head_dim < BLOCK {
        return narrow_heads::store(pass, layout, batch);
    }
    quantise_heads(pass, layer, batch)?;
    let tallies = [Tally::default(), Tally::default()];
    for (index, segment) in batch.iter_mut().enumerate() {
        let mut clamps = [0, 0];
        for (position, row) in (segment.position..).zip(&*segment.rows) {
            let page = Arc::get_mut(&mut segment.pages[position / PAGE]).expect("a page being written is not shared");
            for head in 0..config.kv_heads {
                let (key, value) = (&row.heads[config.heads + head], &row.heads[config.heads + config.kv_heads + head]);
                let entry = KvEntry {
                    key_scale: key.scale.to_fixed(KV_SCALE_POINT, &mut clamps[0]),
                    value_scale: value.scale.to_fixed(KV_SCALE_POINT, &mut clamps[1]),
                    key: key.codes().words,
                    value: value.codes().words,
                };
                page.store(layout.after(head), position % PAGE, entry);
            }
        }
        tallies.iter().zip(clamps).for_each(|(tally, clamps)| tally.add(index, clamps));
    }
    Ok(tallies)
}

/// Attends with every query, and counts the clamped scores and sums.
///
/// An item is a few queries of one sequence that share a key/value head, and so one pass over its pages. Items go
/// head by head, so a prefix that several sequences share comes from memory once, and then from the core's cache.
fn mix(
    pass: &mut CpuPass<'_>,
    spec: Attention,
    layout: HeadLayout,
    batch: Batch<'_, '_, Cpu>,
) -> Result<[Tally; 2], BackendError> {
    let (kernels, config, workspace) = (pass.kernels, pass.file.config(), &pass.workspace);
    let (group, all_rows) =
        (config.heads / config.kv_heads, batch.iter().map(|segment| segment.rows.len()).sum::<usize>());
    // Smaller tiles read the KV cache more often, but give every thread one.
    let tile_size = (all_rows * config.heads).div_ceil(workspace.workers()).clamp(1, MAX_QUERIES);
    let mut rows = ArrayVec::<_, MAX_BATCH>::new();
    let mut segments = ArrayVec::<_, MAX_BATCH>::new();
    let mut tiles = 0;
    for segment in batch {
        let first_row = rows.len();
        for (position, Row { heads, mixed, .. }) in (segment.position..).zip(segment.rows.iter_mut()) {
            // A row of an encoder sees what the last one would in a causal layer.
            let position = if config.is_encoder() { segment.length - 1 } else { position };
            rows.push((position, &**heads, Disjoint::new(mixed)));
        }
        segments.push((tiles, first_row..rows.len(), &*segment.pages));
        tiles += ((rows.len() - first_row) * group).div_ceil(tile_size);
    }

    let tallies = [Tally::default(), Tally::default()];
    pass.crew.share(workspace, config.kv_heads * tiles, &|scratch, items| {
        // Whose pages the last item read, and how many of them were full.
        let mut last = (None, 0);
        for item in items {
            let (kv_head, tile) = (item / tiles, item % tiles);
            let segment = segments.partition_point(|&(first_tile, ..)| first_tile <= tile) - 1;
            let (first_tile, row_range, pages) = &segments[segment];
            let (rows, first) = (&rows[row_range.clone()], (tile - first_tile) * tile_size);
            let (mut members, mut row, mut head) = (ArrayVec::<_, MAX_QUERIES>::new(), first / group, first % group);
            while members.len() < tile_size && row < rows.len() {
                members.push((&rows[row], kv_head * group + head));
                (row, head) = if head + 1 == group { (row + 1, 0) } else { (row, head + 1) };
            }

            // Pages that lie before every query's window are left out, so that the work stops growing there.
            let first_page = spec.seen(members[0].0.0).start / PAGE;
            let mut queries = ArrayVec::<_, MAX_QUERIES>::new();
            for &((position, heads, mixed), head) in &members {
                let panels = config.head_dim / PANEL;
                (head * panels..(head + 1) * panels).for_each(|panel| prefetch::to_write(mixed.lanes(panel)));
                let Range { start, end } = spec.seen(*position);
                let seen = start - first_page * PAGE..end - first_page * PAGE;
                queries.push(Query { codes: heads[head].codes(), scale: heads[head].scale, seen });
            }
            let now = (Some((kv_head, segment, first_page)), queries[queries.len() - 1].seen.end / PAGE);
            let warm = if last.0 == now.0 { last.1.min(now.1) } else { 0 };
            last = now;
            let pages = HeadPages { pages: &pages[first_page..], layout: layout.after(kv_head), warm };
            let clamps = attend_tile(kernels, pages, &queries, scratch);
            tallies.iter().zip(clamps).for_each(|(tally, clamps)| tally.add(segment, clamps));
            for (((.., mixed), head), result) in members.into_iter().zip(scratch.vector.chunks_exact(config.head_dim)) {
                for (index, block) in result.as_chunks::<BLOCK>().0.iter().enumerate() {
                    // SAFETY: each item runs once, and no other item has this head of this row.
                    unsafe { mixed.write(head * config.head_dim + index * BLOCK, block) };
                }
            }
        }
    })?;
    Ok(tallies)
}
