//! The operations with results. Each writes them to the scratch buffer, from which they are copied to the output buffers.

use std::ops::Range;

use superslm_core::fixed::{ACTIVATION_POINT, PLANE_BITS};
use superslm_core::{Batch, ComputeBackend, Output, Site};
use superslm_format::{Norm, Tag};

use super::{GpuPass, Which};
use crate::Gpu;
use crate::connection::Buffer;
use crate::layout::MOST_SHORTLISTS;
use crate::params::Params;
use crate::recording::Source;
use crate::source::{EntryPoint, Matmul};

/// Fewer logits than this are not worth a shortlist of their own.
const SHORTEST_SPLIT: usize = 2048;

/// Where each row's results start. The logits of a row that wants only the top k stay on the device.
type Targets = Vec<Option<(Buffer, u64)>>;

#[derive(Debug)]
pub(super) struct HeadRun {
    params: Params,
    outputs: Range<usize>,
    targets: Targets,
    /// Each row's `k`, or 0 if it wants every logit.
    top_k: Vec<u32>,
}

impl GpuPass<'_> {
    pub(super) fn record_head(&mut self, outputs: Range<usize>, batch: Batch<'_, '_, Gpu>) {
        let params = self.head_params(batch);
        if let Some(run) = &mut self.head_run
            && (run.params.rows_at, run.outputs.end) == (params.rows_at, outputs.start)
        {
            run.outputs.end = outputs.end;
            return;
        }
        self.record();
        let (mut all_targets, mut top_k) = (Vec::new(), Vec::new());
        for one in batch.chunks_mut(1) {
            let rows = top_k.len() + one[0].result_slots().len();
            if let Output::TopK(k) = one[0].output {
                top_k.resize(rows, k as u32);
                all_targets.resize(rows, None);
            } else {
                top_k.resize(rows, 0);
                all_targets.extend(targets(one, self.config.vocabulary));
            }
        }
        self.head_run = Some(HeadRun { params, outputs, targets: all_targets, top_k });
    }

    pub(super) fn end_head_run(&mut self) {
        let Some(HeadRun { params, outputs, targets, top_k }) = self.head_run.take() else { return };
        self.record_matmul(true, Tag::HEAD.at(0), outputs.clone(), params);
        let tokens = outputs.start..outputs.end.min(self.gpu.file().token_count());
        if !tokens.is_empty() && top_k.iter().any(|&k| k > 0) {
            let (first_output, part_rows) = (tokens.start as u32, tokens.len() as u32);
            let list_at = self.recording.table(top_k);
            let splits = tokens.len().div_ceil(SHORTEST_SPLIT).min(MOST_SHORTLISTS);
            let params = Params { first_output, part_rows, list_at, splits: splits as u32, ..params };
            self.recording.dispatch(EntryPoint::TopK, None, params, [params.rows as usize, splits, 1]);
            self.each_row(EntryPoint::TopK, Params { merges: 1, ..params });
        }
        self.copy_results(params, outputs.start..outputs.end.min(self.config.vocabulary), targets);
    }

    /// Each run of the head has brought the rows' lists up to date, so they only have to be copied.
    pub(super) fn send_top_k(&mut self, batch: Batch<'_, '_, Gpu>) {
        let layout = self.gpu.layout;
        for one in batch.chunks_mut(1) {
            let Output::TopK(k) = one[0].output else { continue };
            if self.gpu.head_on_host {
                let slots = one[0].result_slots();
                one[0].output_buffer.host.keep_top_k(self.gpu.file(), k, slots);
                continue;
            }
            one[0].output_buffer.join(&mut self.recording);
            let targets = targets(one, 2 * k).into_iter().flatten();
            for (row, target) in one[0].rows[one[0].rows_without_results()..].iter().zip(targets) {
                let list = layout.codes_at(row.slot.index as usize) + layout.top_k;
                self.record().copy(Source::RowCodes, list, 2 * k, target);
            }
        }
    }

    pub(super) fn record_listed_head(&mut self, tokens: &[u32], batch: Batch<'_, '_, Gpu>) {
        let params = Params { list_at: self.recording.table(tokens.iter().copied()), ..self.head_params(batch) };
        let lanes = Matmul::Stream.threads(false) as u32;
        for part in self.gpu.weights.parts(Tag::HEAD.at(0)) {
            if params.rows > 0 && tokens.iter().any(|&token| part.rows.contains(&(token as usize))) {
                let params =
                    Params { part_start: part.rows.start as u32, part_rows: part.rows.len() as u32, lanes, ..params };
                self.record().dispatch(
                    EntryPoint::HeadListed,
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
        if self.config.is_encoder() {
            let offsets_at = self.gpu.weights.start(Norm::Final.offsets());
            self.each_row(EntryPoint::LastLayerNorm, Params { offsets_at, ..params });
        } else {
            self.each_row(EntryPoint::Hidden, params);
        }
        self.copy_results(params, 0..width, targets(batch, width));
    }

    fn head_params(&mut self, batch: Batch<'_, '_, Gpu>) -> Params {
        let (columns, stride) = (self.config.hidden as u32, self.config.table_rows() as u32);
        let (point, site) = (ACTIVATION_POINT + PLANE_BITS, Site::Logit as u32);
        Params { columns, stride, point, site, ..self.list_rows(batch, Which::WithResults) }
    }

    fn copy_results(&mut self, params: Params, results: Range<usize>, targets: Targets) {
        for (row, target) in targets.into_iter().enumerate() {
            let Some((buffer, offset)) = target.filter(|_| !results.is_empty()) else { continue };
            let target = (buffer, offset + 4 * results.start as u64);
            self.record().copy(Source::Scratch, row * params.stride as usize + results.start, results.len(), target);
        }
    }
}

/// For rows whose results are `width` values each.
fn targets(batch: Batch<'_, '_, Gpu>, width: usize) -> Targets {
    let mut targets = Vec::new();
    for segment in batch {
        segment.output_buffer.results_are_on_host = false;
        let slots = segment.result_slots();
        targets.extend(slots.map(|slot| Some(segment.output_buffer.target(slot * width, (slot + 1) * width))));
    }
    targets
}
