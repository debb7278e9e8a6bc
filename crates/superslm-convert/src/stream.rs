//! Takes runs of text through the integer engine, a layer at a time, and keeps the inputs of its matmuls.

use std::sync::Arc;

use rayon::prelude::*;
use superslm_core::{
    BackendError, ComputeBackend, Operation, Output, PAGE, Pass, Scale, Segment, UNIT_BATCH, layer_operations,
};
use superslm_cpu::{Cpu, OutputBuffer, Page, Row};
use superslm_format::{Norm, Projection};

/// The input of one matmul, for each token of one run.
#[derive(Default)]
pub(crate) struct Inputs {
    pub(crate) codes: Vec<i8>,
    pub(crate) scales: Vec<Scale>,
}

pub(crate) struct Stream<'a> {
    cpu: &'a Cpu,
    /// The tokens of each run, and their residual streams.
    runs: Vec<(Vec<u32>, Vec<i32>)>,
}

/// What one thread needs for a run.
struct Room {
    rows: Vec<Row>,
    pages: Vec<Arc<Page>>,
}

impl<'a> Stream<'a> {
    /// Stands before the first layer.
    pub(crate) fn new(cpu: &'a Cpu, runs: Vec<Vec<u32>>) -> Result<Self, BackendError> {
        let hidden = cpu.file().config().hidden;
        let runs = runs.into_iter().map(|tokens| (vec![0; tokens.len() * hidden], tokens));
        let mut stream = Self { cpu, runs: runs.map(|(residuals, tokens)| (tokens, residuals)).collect() };
        stream.advance(&[Operation::Embed]).map(|_| stream)
    }

    /// The residual stream of each token of one run.
    pub(crate) fn residuals(&mut self, run: usize) -> &mut [i32] {
        &mut self.runs[run].1
    }

    /// Goes through the next layer, and gives each projection's inputs.
    pub(crate) fn layer(&mut self, layer: usize) -> Result<Vec<(Projection, Vec<Inputs>)>, BackendError> {
        let config = self.cpu.file().config();
        let inputs = self.advance(&layer_operations(config, layer).collect::<Vec<_>>())?;
        Ok(config.layers[layer].projections().iter().copied().zip(inputs).collect())
    }

    /// After the last layer, gives the head's inputs.
    pub(crate) fn head(&mut self) -> Result<Vec<Inputs>, BackendError> {
        Ok(self.advance(&[Operation::Normalise(Norm::Final), Operation::Head(0..0)])?.remove(0))
    }

    /// Runs `operations`, and gives the inputs of each matmul among them.
    fn advance(&mut self, operations: &[Operation]) -> Result<Vec<Vec<Inputs>>, BackendError> {
        let (cpu, longest) = (self.cpu, self.runs.iter().map(|(tokens, _)| tokens.len()).max().unwrap_or(0));
        let run = |room: &mut Result<Room, BackendError>, (tokens, residuals): &mut (Vec<u32>, Vec<i32>)| {
            room.as_mut().map_err(|error| error.clone())?.run(cpu, operations, tokens, residuals)
        };
        let by_run: Vec<_> = self.runs.par_iter_mut().map_init(|| Room::new(cpu, longest), run).collect();
        let mut by_matmul: Vec<_> =
            operations.iter().filter(|operation| is_matmul(operation)).map(|_| Vec::new()).collect();
        for inputs in by_run {
            for (all, inputs) in by_matmul.iter_mut().zip(inputs?) {
                all.push(inputs);
            }
        }
        Ok(by_matmul)
    }
}

fn is_matmul(operation: &Operation) -> bool {
    matches!(operation, Operation::Project(..) | Operation::Head(_))
}

impl Room {
    fn new(cpu: &Cpu, positions: usize) -> Result<Self, BackendError> {
        let rows = (0..UNIT_BATCH).map(|_| cpu.new_row()).collect::<Result<_, _>>()?;
        Ok(Self { rows, pages: cpu.new_pool(positions.div_ceil(PAGE))?.into_iter().map(Arc::new).collect() })
    }

    fn run(
        &mut self,
        cpu: &Cpu,
        operations: &[Operation],
        tokens: &[u32],
        residuals: &mut [i32],
    ) -> Result<Vec<Inputs>, BackendError> {
        let (mut pass, hidden) = (cpu.begin(tokens.len())?, cpu.file().config().hidden);
        let mut kept: Vec<Inputs> =
            operations.iter().filter(|operation| is_matmul(operation)).map(|_| Inputs::default()).collect();
        let output_buffer = &mut OutputBuffer::default();
        for (index, (tokens, residuals)) in
            tokens.chunks(UNIT_BATCH).zip(residuals.chunks_mut(UNIT_BATCH * hidden)).enumerate()
        {
            let (position, rows, pages) = (index * UNIT_BATCH, &mut self.rows[..tokens.len()], &mut self.pages[..]);
            rows.iter_mut().zip(residuals.chunks_exact(hidden)).for_each(|(row, residual)| row.set_residual(residual));
            let batch = &mut [Segment::<Cpu> {
                position,
                length: 0,
                tokens,
                rows,
                pages,
                first_result: 0,
                output: Output::None,
                listed: &[],
                adapter: None,
                output_buffer,
            }];
            let mut matmuls = kept.iter_mut();
            for operation in operations {
                if is_matmul(operation) {
                    let Inputs { codes, scales } = matmuls.next().expect("there is a place for each matmul");
                    scales.extend(batch[0].rows.iter().map(|row| row.append_input(codes)));
                }
                // Nothing needs the logits.
                if !matches!(operation, Operation::Head(_)) {
                    operation.clone().run(&mut pass, batch)?;
                }
            }
            residuals
                .chunks_exact_mut(hidden)
                .zip(&*batch[0].rows)
                .for_each(|(to, row)| to.copy_from_slice(row.residual()));
        }
        pass.end().map(|()| kept)
    }
}
