//! The head on the CPU: the last residuals are read back, and the CPU backend takes them from there.

use superslm_core::{BackendError, Batch, ComputeBackend, HeadRows, Pass, Segment, UNIT_BATCH};
use superslm_cpu::Cpu;
use superslm_format::Norm;

use super::GpuPass;
use crate::Gpu;
use crate::recording::Source;

/// Where a position's residual lies in the output buffer. No two rows of a batch have the same place.
fn place(position: usize, hidden: usize) -> usize {
    position % UNIT_BATCH * hidden
}

impl GpuPass<'_> {
    pub(super) fn send_residuals(&mut self, batch: Batch<'_, '_, Gpu>) {
        let (hidden, layout) = (self.config.hidden, self.gpu.layout);
        for segment in batch {
            segment.output_buffer.join(&mut self.recording);
            let skipped = segment.rows_without_results();
            for (position, row) in (segment.position..).zip(segment.rows.iter_mut()).skip(skipped) {
                let target = segment.output_buffer.target(place(position, hidden), place(position, hidden) + hidden);
                self.record().copy(Source::RowValues, 4 * layout.values_at(row.slot.index as usize), hidden, target);
                row.crossing = true;
            }
            segment.output_buffer.request(self.record());
        }
        self.awaits_readback = true;
    }

    pub(super) fn run_head_on_host(
        &mut self,
        logits: HeadRows<'_>,
        batch: Batch<'_, '_, Gpu>,
    ) -> Result<(), BackendError> {
        let (host, hidden) = (&*self.gpu.host, self.config.hidden);
        let mut arrived = false;
        for segment in batch.iter_mut() {
            let skipped = segment.rows_without_results();
            for (position, row) in (segment.position..).zip(segment.rows.iter_mut()).skip(skipped) {
                let twin = row.host.take().map_or_else(|| host.new_row(), Ok)?;
                let twin = row.host.insert(twin);
                if row.crossing {
                    twin.set_residual(&segment.output_buffer.landed()[place(position, hidden)..][..hidden]);
                    arrived = true;
                }
            }
        }

        // The CPU wants its rows side by side, so the twins are lent out and then put back.
        let lend = |segment: &mut Segment<'_, Gpu>| {
            let skipped = segment.rows_without_results();
            segment.rows[skipped..].iter_mut().filter_map(|row| row.host.take()).collect()
        };
        let mut twins: Vec<Vec<_>> = batch.iter_mut().map(lend).collect();
        let mut on_host = Vec::new();
        for (segment, rows) in batch.iter_mut().zip(&mut twins) {
            let skipped = segment.rows_without_results();
            let (position, tokens, first_result) =
                (segment.position + skipped, &segment.tokens[skipped..], segment.first_result);
            segment.output_buffer.results_are_on_host = true;
            on_host.push(Segment {
                length: segment.length,
                position,
                tokens,
                rows,
                pages: &mut [],
                first_result,
                output: segment.output,
                listed: &[],
                adapter: None,
                output_buffer: &mut segment.output_buffer.host,
            });
        }
        let outcome = run(host, arrived, logits, &mut on_host);
        for (segment, twins) in batch.iter_mut().zip(twins) {
            for (row, twin) in segment.rows.iter_mut().rev().zip(twins.into_iter().rev()) {
                row.host = Some(twin);
                row.crossing &= outcome.is_err();
            }
        }
        outcome
    }
}

fn run(host: &Cpu, normalise: bool, logits: HeadRows<'_>, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
    let mut pass = host.begin(0)?;
    let outcome = if normalise { pass.normalise(Norm::Final, batch) } else { Ok(()) };
    let outcome = outcome.and_then(|()| pass.head(logits, batch));
    pass.end().and(outcome)
}
