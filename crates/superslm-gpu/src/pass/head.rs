//! The operations with results. Each writes them to the scratch buffer, from which they are copied to the outboxes.

use std::ops::Range;

use superslm_core::fixed::{ACTIVATION_POINT, PLANE_BITS};
use superslm_core::{Batch, Site};
use superslm_format::{Norm, Tag};

use super::{GpuPass, Which};
use crate::Gpu;
use crate::recording::{Params, Source};
use crate::source::Kernel;

/// Where each row's results start.
type Targets = Vec<(wgpu::Buffer, u64)>;

#[derive(Debug)]
pub(super) struct HeadRun {
    params: Params,
    outputs: Range<usize>,
    targets: Targets,
}

impl GpuPass<'_> {
    pub(super) fn record_head(&mut self, outputs: Range<usize>, batch: Batch<'_, '_, Gpu>) {
        let (params, targets) = (self.head_params(batch), targets(batch, self.config.vocabulary));
        match &mut self.head_run {
            Some(run) if (run.params.rows_at, run.outputs.end) == (params.rows_at, outputs.start) => {
                run.outputs.end = outputs.end
            }
            _ => {
                self.end_head_run();
                self.head_run = Some(HeadRun { params, outputs, targets });
            }
        }
    }

    pub(super) fn end_head_run(&mut self) {
        let Some(HeadRun { params, outputs, targets }) = self.head_run.take() else { return };
        self.record_product([Kernel::HeadStream, Kernel::HeadTile], Tag::HEAD.at(0), outputs.clone(), params);
        self.copy_results(params, outputs.start..outputs.end.min(self.config.vocabulary), targets);
    }

    pub(super) fn record_listed_head(&mut self, tokens: &[u32], batch: Batch<'_, '_, Gpu>) {
        let params = Params { list_at: self.recording.table(tokens.iter().copied()), ..self.head_params(batch) };
        for part in self.gpu.weights.parts(Tag::HEAD.at(0)) {
            if params.rows > 0 && tokens.iter().any(|&token| part.rows.contains(&(token as usize))) {
                let params = Params { part_start: part.rows.start as u32, part_rows: part.rows.len() as u32, ..params };
                self.record().dispatch(
                    Kernel::HeadListed,
                    Some(&part.group),
                    params,
                    [params.rows as usize, tokens.len(), 1],
                );
            }
        }
        self.copy_results(params, 0..tokens.len(), targets(batch, tokens.len()));
    }

    pub(super) fn record_hidden(&mut self, batch: Batch<'_, '_, Gpu>) {
        let ((gains_at, gains_exponent), width) = (self.gains(Norm::Final), self.config.hidden);
        let params =
            Params { gains_at, gains_exponent, stride: width as u32, ..self.list_rows(batch, Which::WithResults) };
        self.each_row(Kernel::Hidden, params);
        self.copy_results(params, 0..width, targets(batch, width));
    }

    fn head_params(&mut self, batch: Batch<'_, '_, Gpu>) -> Params {
        let (columns, stride) = (self.config.hidden as u32, self.config.table_rows() as u32);
        let (point, site) = (ACTIVATION_POINT + PLANE_BITS, Site::Logit as u32);
        Params { columns, stride, point, site, ..self.list_rows(batch, Which::WithResults) }
    }

    fn copy_results(&mut self, params: Params, results: Range<usize>, targets: Targets) {
        for (row, (buffer, offset)) in targets.into_iter().enumerate().filter(|_| !results.is_empty()) {
            let target = (buffer, offset + 4 * results.start as u64);
            self.record().copy(Source::Scratch, row * params.stride as usize + results.start, results.len(), target);
        }
    }
}

/// For rows whose results are `width` values each.
fn targets(batch: Batch<'_, '_, Gpu>, width: usize) -> Targets {
    let mut targets = Vec::new();
    for segment in batch {
        segment.outbox.results_are_on_host = false;
        let slots = segment.result_slots();
        targets.extend(slots.map(|slot| segment.outbox.target(slot * width, (slot + 1) * width)));
    }
    targets
}
