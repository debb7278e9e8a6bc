//! Attention with heads of 32, which only an encoder has.

use std::sync::Arc;

use arrayvec::ArrayVec;
use superslm_core::{BackendError, Batch, MAX_BATCH, PAGE};

use super::rows::each_row;
use super::softmax::{Query, attend_tile};
use super::tally::Tally;
use crate::codes::NarrowHead;
use crate::kernels::{LEAST_HEAD, MAX_QUERIES};
use crate::page::{HeadLayout, HeadPages};
use crate::parallel::Disjoint;
use crate::{Cpu, CpuPass, Row};

/// Rounds each row's heads, copies its keys and values into its page, and counts their clamped scales.
pub(super) fn store(
    pass: &mut CpuPass<'_>,
    layout: HeadLayout,
    batch: Batch<'_, '_, Cpu>,
) -> Result<[Tally; 2], BackendError> {
    let (kernels, heads, tallies) = (pass.kernels, pass.file.config().heads, [Tally::default(), Tally::default()]);
    each_row(pass, batch, |place, _| {
        let Row { projected, narrow_heads, .. } = &mut *place.row;
        kernels.round_heads(projected.as_chunks().0, heads, narrow_heads);
    })?;
    for (index, segment) in batch.iter_mut().enumerate() {
        let mut clamps = [0, 0];
        for (position, row) in (segment.position..).zip(&*segment.rows) {
            let page = Arc::get_mut(&mut segment.pages[position / PAGE]).expect("a page being written is not shared");
            let (keys, values) = row.narrow_heads[heads..].split_at(heads);
            page.store_narrow(layout, position % PAGE, (keys, values), &mut clamps);
        }
        tallies.iter().zip(clamps).for_each(|(tally, clamps)| tally.add(index, clamps));
    }
    Ok(tallies)
}

/// Attends with every query, and counts the clamped scores and sums. An item is one head of one segment.
pub(super) fn mix(
    pass: &mut CpuPass<'_>,
    layout: HeadLayout,
    batch: Batch<'_, '_, Cpu>,
) -> Result<[Tally; 2], BackendError> {
    let (kernels, heads, tallies) = (pass.kernels, pass.file.config().heads, [Tally::default(), Tally::default()]);
    let (mut rows, mut segments) = (ArrayVec::<_, MAX_BATCH>::new(), ArrayVec::<_, MAX_BATCH>::new());
    for segment in batch {
        segments.push((rows.len()..rows.len() + segment.rows.len(), &*segment.pages, segment.length));
        rows.extend(
            segment.rows.iter_mut().map(|Row { narrow_heads, mixed, .. }| (&**narrow_heads, Disjoint::new(mixed))),
        );
    }
    let fused = pass.encoder_kernels;
    pass.crew.run(&pass.workspace, heads * segments.len(), &|scratch, item| {
        let (head, segment) = (item / segments.len(), item % segments.len());
        let (ref range, pages, length) = segments[segment];
        let (rows, pages) = (&rows[range.clone()], HeadPages { pages, layout: layout.after(head), warm: 0 });
        let queries: ArrayVec<&NarrowHead, MAX_BATCH> = rows.iter().map(|(heads, _)| &heads[head]).collect();
        let results = &mut [[0; LEAST_HEAD]; MAX_BATCH][..rows.len()];
        if !fused.is_some_and(|fused| fused.try_attend(pages, length, &queries, results)) {
            for (queries, results) in queries.chunks(MAX_QUERIES).zip(results.chunks_mut(MAX_QUERIES)) {
                let tile =
                    queries.iter().map(|query| Query { codes: query.codes(), scale: query.scale, seen: 0..length });
                let clamps = attend_tile(kernels, pages, &tile.collect::<ArrayVec<_, MAX_QUERIES>>(), scratch);
                tallies.iter().zip(clamps).for_each(|(tally, clamps)| tally.add(segment, clamps));
                results.copy_from_slice(&scratch.vector.as_chunks().0[..queries.len()]);
            }
        }
        for ((_, mixed), result) in rows.iter().zip(&*results) {
            // SAFETY: each item runs once, and no other item has this head of this row.
            unsafe { mixed.write(head * LEAST_HEAD, result) };
        }
    })?;
    Ok(tallies)
}
