//! Turns the operations of the forward pass into dispatches.

mod adapt;
mod attend;
mod convolve;
mod export;
mod head;
mod host_head;
mod matmul;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

use head::HeadRun;
use superslm_core::{BackendError, Batch, ComputeBackend, Delivery, HeadRows, Pass, Route, Segment, lock};
use superslm_format::{Activation, Config, Norm, PANEL, Projection, QUAD, Tag};

use crate::params::{Params, Preparation};
use crate::recording::Recording;
use crate::source::EntryPoint;
use crate::{Adapter, Gpu, OutputBuffer, Page, submission};

/// One step on the GPU: what it records becomes one submission.
#[derive(Debug)]
pub struct GpuPass<'a> {
    gpu: &'a Gpu,
    config: &'a Config,
    recording: Recording,
    /// The last list of rows, which the next operation nearly always wants again, and where it is in the tables.
    last_rows: (Vec<RowEntry>, u32),
    /// Where each sequence's block table is, by its counter and, since it may grow, its length.
    block_tables: HashMap<(u32, usize), u32>,
    /// Slices of the head that wait to become one dispatch.
    head_run: Option<HeadRun>,
    /// The preparing of an input, which waits to see whether its matmul can do it in the same dispatch.
    preparation: Option<Params>,
    /// Whether the next operation needs something that this submission reads back.
    awaits_readback: bool,
}

/// A row's slot, position, counter and block table, as `batch_row` in `bindings.wgsl` reads them.
type RowEntry = [u32; 4];

#[derive(Clone, Copy)]
enum Which<'a> {
    All,
    WithResults,
    /// All, each as if it were the last of its text, so that it sees the whole.
    Bidirectional,
    Adapted(&'a Adapter),
}

impl Which<'_> {
    fn has(self, segment: &Segment<'_, Gpu>) -> bool {
        let Self::Adapted(adapter) = self else { return true };
        segment.adapter.is_some_and(|own| std::ptr::eq(own, adapter))
    }
}

impl<'a> GpuPass<'a> {
    pub(crate) fn new(gpu: &'a Gpu) -> Self {
        Self {
            gpu,
            config: gpu.file().config(),
            recording: Recording::new(),
            last_rows: (Vec::new(), 0),
            block_tables: HashMap::new(),
            head_run: None,
            preparation: None,
            awaits_readback: false,
        }
    }

    /// Lists rows of `batch` for the kernels, and gives parameters that name the list.
    fn list_rows(&mut self, batch: Batch<'_, '_, Gpu>, which: Which<'_>) -> Params {
        let mut entries = Vec::new();
        for segment in batch.iter_mut().filter(|segment| which.has(segment)) {
            let counter = segment.output_buffer.join(&mut self.recording);
            let block_table = self.block_table(counter, segment.pages);
            let skipped = if matches!(which, Which::WithResults) { segment.rows_without_results() } else { 0 };
            let rows = (segment.position..).zip(&*segment.rows).skip(skipped);
            let seen_from =
                |position| if matches!(which, Which::Bidirectional) { segment.length - 1 } else { position };
            entries
                .extend(rows.map(|(position, row)| [row.slot.index, seen_from(position) as u32, counter, block_table]));
        }
        if entries != self.last_rows.0 {
            let at = self.recording.table(entries.as_flattened().iter().copied());
            self.last_rows = (entries, at);
        }
        Params { rows_at: self.last_rows.1, rows: self.last_rows.0.len() as u32, ..Params::default() }
    }

    fn block_table(&mut self, counter: u32, pages: &[Arc<Page>]) -> u32 {
        let known = self.block_tables.entry((counter, pages.len()));
        *known.or_insert_with(|| self.recording.table(pages.iter().map(|page| page.index)))
    }

    /// The recording, with every earlier operation in it.
    fn record(&mut self) -> &mut Recording {
        self.end_head_run();
        if let Some(params) = self.preparation.take() {
            self.each_row(EntryPoint::Prepare, params);
        }
        &mut self.recording
    }

    fn prepare(&mut self, params: Params) {
        self.record();
        self.preparation = Some(params);
    }

    /// The preparation that waits, if it is for these `rows` and the caller `can_do` it. Otherwise just the rows.
    fn take_preparation(&mut self, rows: Params, can_do: impl FnOnce(&Params) -> bool) -> Params {
        let is_same = |waiting: &Params| (waiting.rows_at, waiting.rows) == (rows.rows_at, rows.rows);
        self.preparation.take_if(|waiting| is_same(waiting) && can_do(waiting)).unwrap_or(rows)
    }

    /// Runs a kernel that has a workgroup for each row.
    fn each_row(&mut self, kernel: EntryPoint, params: Params) {
        if params.rows > 0 {
            self.record().dispatch(kernel, None, params, [params.rows as usize, 1, 1]);
        }
    }

    /// Where a norm's gains are, and their exponent.
    fn gains(&self, norm: Norm) -> (u32, i32) {
        (self.gpu.weights.start(norm.section()), self.gpu.file().gains(norm).exponent)
    }
}

fn same_pool(a: &Segment<'_, Gpu>, b: &Segment<'_, Gpu>) -> bool {
    Arc::ptr_eq(&a.pages[0].pool, &b.pages[0].pool)
}

impl Pass<Gpu> for GpuPass<'_> {
    fn embed(&mut self, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        assert!(batch.iter().map(|segment| segment.rows.len()).sum::<usize>() <= self.gpu.layout.batch);
        // Listing the rows may clear their counts, to which earlier work must not add afterwards.
        self.record();
        let (table, params) = (self.gpu.file().embedding(), self.list_rows(batch, Which::All));
        let row = |token: usize| {
            let quad = move |start: usize| bytemuck::cast([0, 1, 2, 3].map(|offset| table.code(token, start + offset)));
            let scale = [table.scales[token].into(), i32::from(table.exponents[token / PANEL]) as u32];
            scale.into_iter().chain((0..table.columns).step_by(QUAD).map(quad))
        };
        let tokens = batch.iter().flat_map(|segment: &Segment<'_, Gpu>| segment.tokens);
        let list_at = self.recording.table(tokens.flat_map(|&token| row(token as usize)));
        let offsets_at = if self.config.is_encoder() { self.gpu.weights.start(Tag::POSITIONS.at(0)) } else { 0 };
        self.each_row(EntryPoint::Embed, Params { list_at, offsets_at, ..params });
        Ok(())
    }

    fn normalise(&mut self, norm: Norm, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        let is_final = norm == Norm::Final;
        if is_final && self.gpu.head_on_host {
            self.send_residuals(batch);
            return Ok(());
        }
        let params = self.list_rows(batch, if is_final { Which::WithResults } else { Which::All });
        let source = if matches!(norm, Norm::FeedForward(_)) { self.gpu.layout.attended as u32 } else { 0 };
        let (gains_at, gains_exponent) = self.gains(norm);
        if let Some((layer, next)) = norm.followed_by().filter(|_| self.config.is_encoder()) {
            let [offsets_at, addend_at] =
                [norm.offsets(), next.bias_tag().at(layer)].map(|id| self.gpu.weights.start(id));
            let (destination, site) =
                (self.gpu.layout.attended as u32, Route::of_projection(self.config, layer, next).site as u32);
            let params = Params { gains_at, gains_exponent, offsets_at, addend_at, destination, site, ..params };
            self.each_row(EntryPoint::LayerNorm, params);
            return Ok(());
        }
        let params = self.take_preparation(params, |waiting| waiting.preparation == 0 && waiting.source == source);
        let preparation = Preparation::Normalise as u32;
        self.prepare(Params { preparation, source, gains_at, gains_exponent, wide: is_final.into(), ..params });
        Ok(())
    }

    fn adapt(&mut self, layer: usize, projection: Projection, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        self.record_middles(layer, projection, batch);
        Ok(())
    }

    fn project(
        &mut self,
        layer: usize,
        projection: Projection,
        outputs: Range<usize>,
        batch: Batch<'_, '_, Gpu>,
    ) -> Result<(), BackendError> {
        self.record_projection(layer, projection, outputs, batch);
        Ok(())
    }

    fn store(&mut self, layer: usize, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        batch.chunk_by_mut(same_pool).for_each(|segments| self.record_store(layer, segments));
        Ok(())
    }

    fn attend(&mut self, layer: usize, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        if !self.config.is_encoder() {
            self.store(layer, batch)?;
        }
        batch.chunk_by_mut(same_pool).for_each(|segments| self.record_attention(layer, segments));
        Ok(())
    }

    fn convolve(&mut self, layer: usize, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        batch.chunk_by_mut(same_pool).for_each(|segments| self.record_convolution(layer, segments));
        Ok(())
    }

    fn add_normalised(&mut self, norm: Norm, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        let (layout, Route { addend, site, .. }) = (self.gpu.layout, Route::of_norm(self.config, norm));
        let [post_addend_at, source] = layout.residuals(addend.expect("a norm's result is added"));
        let ((post_gains_at, post_gains_exponent), rows) = (self.gains(norm), self.list_rows(batch, Which::All));
        let post_site = site as u32;
        self.prepare(Params {
            post_norm: 1,
            post_gains_at,
            post_gains_exponent,
            post_addend_at,
            post_site,
            source,
            ..rows
        });
        Ok(())
    }

    /// The matmul before it has applied the activation.
    fn gate(&mut self, _activation: Activation, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        let params = Params { preparation: Preparation::Gate as u32, ..self.list_rows(batch, Which::All) };
        self.prepare(params);
        Ok(())
    }

    fn head(&mut self, logits: HeadRows<'_>, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        match logits {
            _ if self.gpu.head_on_host => return self.run_head_on_host(logits, batch),
            HeadRows::Range(range) => self.record_head(range, batch),
            HeadRows::Tokens(tokens) => self.record_listed_head(tokens, batch),
        }
        Ok(())
    }

    fn top_k(&mut self, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        self.send_top_k(batch);
        Ok(())
    }

    fn hidden(&mut self, batch: Batch<'_, '_, Gpu>) -> Result<(), BackendError> {
        self.record_hidden(batch);
        Ok(())
    }

    fn export(
        &mut self,
        pages: &[Arc<Page>],
        positions: Range<usize>,
        output_buffer: &mut OutputBuffer,
    ) -> Result<(), BackendError> {
        self.record_export(pages, positions, output_buffer);
        Ok(())
    }

    fn collect<'a>(&mut self, output_buffer: &'a mut OutputBuffer) -> Result<Poll<Delivery<'a>>, BackendError> {
        output_buffer.request(self.record());
        Ok(if output_buffer.ticket.is_some() { Poll::Pending } else { Poll::Ready(output_buffer.deliver()) })
    }

    fn must_pause(&self) -> bool {
        self.awaits_readback || self.recording.is_full()
    }

    fn start_stopwatch(&mut self) -> bool {
        let stopwatch = &self.gpu.stopwatch;
        self.record().start(stopwatch)
    }

    fn end(mut self) -> Result<(), BackendError> {
        self.record();
        self.gpu.connection.guarded(|| submission::submit(self.gpu, &mut lock(&self.gpu.arena), &self.recording))
    }
}
