//! Takes all the calibration text through the integer engine, a layer at a time, and keeps the inputs of its products.

use std::sync::Arc;

use rayon::prelude::*;
use superslm_core::{Backend, BackendError, Goal, MAX_BATCH, Operation, PAGE, Pass, Scale, Segment, operations};
use superslm_cpu::{Cpu, Outbox, Page, Row};
use superslm_format::Norm;

/// The input of one product, for each token of one run.
#[derive(Default)]
pub(super) struct Inputs {
    pub(super) codes: Vec<i8>,
    pub(super) steps: Vec<Scale>,
}

pub(super) struct Stream<'a> {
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
    pub(super) fn new(cpu: &'a Cpu, runs: Vec<Vec<u32>>) -> Result<Self, BackendError> {
        let hidden = cpu.file().config().hidden;
        let runs = runs.into_iter().map(|tokens| (vec![0; tokens.len() * hidden], tokens));
        let mut stream = Self { cpu, runs: runs.map(|(residuals, tokens)| (tokens, residuals)).collect() };
        stream.advance::<0>(&[Operation::Embed]).map(|_| stream)
    }

    /// Goes through the next layer, and gives each projection's inputs.
    pub(super) fn layer(&mut self, layer: usize) -> Result<[Vec<Inputs>; 4], BackendError> {
        let all: Vec<_> = operations(self.cpu.file().config(), Goal::Kv).skip(1).collect();
        self.advance(all.split_inclusive(Operation::ends_a_unit).nth(layer).expect("the model has this layer"))
    }

    /// After the last layer, gives the head's inputs.
    pub(super) fn head(&mut self) -> Result<Vec<Inputs>, BackendError> {
        self.advance(&[Operation::Normalise(Norm::Final)]).map(|[inputs]| inputs)
    }

    /// Runs `operations`, of which `N` make the input of a product.
    fn advance<const N: usize>(&mut self, operations: &[Operation]) -> Result<[Vec<Inputs>; N], BackendError> {
        let (cpu, longest) = (self.cpu, self.runs.iter().map(|(tokens, _)| tokens.len()).max().unwrap_or(0));
        let read = |room: &mut Result<Room, BackendError>, (tokens, residuals): &mut (Vec<u32>, Vec<i32>)| {
            room.as_mut().map_err(|error| error.clone())?.read::<N>(cpu, operations, tokens, residuals)
        };
        let by_run: Vec<_> = self.runs.par_iter_mut().map_init(|| Room::new(cpu, longest), read).collect();
        let mut by_product = std::array::from_fn(|_| Vec::new());
        for inputs in by_run {
            by_product.iter_mut().zip(inputs?).for_each(|(all, inputs)| all.push(inputs));
        }
        Ok(by_product)
    }
}

impl Room {
    fn new(cpu: &Cpu, positions: usize) -> Result<Self, BackendError> {
        let rows = (0..MAX_BATCH).map(|_| cpu.new_row()).collect::<Result<_, _>>()?;
        Ok(Self { rows, pages: cpu.new_pool(positions.div_ceil(PAGE))?.into_iter().map(Arc::new).collect() })
    }

    fn read<const N: usize>(
        &mut self,
        cpu: &Cpu,
        operations: &[Operation],
        tokens: &[u32],
        residuals: &mut [i32],
    ) -> Result<[Inputs; N], BackendError> {
        let (mut pass, hidden) = (cpu.begin(tokens.len())?, cpu.file().config().hidden);
        let (mut kept, outbox) = (std::array::from_fn(|_| Inputs::default()), &mut Outbox::default());
        for (index, (tokens, residuals)) in
            tokens.chunks(MAX_BATCH).zip(residuals.chunks_mut(MAX_BATCH * hidden)).enumerate()
        {
            let (position, rows, pages) = (index * MAX_BATCH, &mut self.rows[..tokens.len()], &mut self.pages[..]);
            rows.iter_mut().zip(residuals.chunks_exact(hidden)).for_each(|(row, residual)| row.set_residual(residual));
            let batch =
                &mut [Segment { position, tokens, rows, pages, first_result: 0, listed: &[], adapter: None, outbox }];
            let mut products = kept.iter_mut();
            for operation in operations {
                operation.clone().run(&mut pass, batch)?;
                if matches!(operation, Operation::Normalise(_) | Operation::Attend(_) | Operation::Gate) {
                    let Inputs { codes, steps } = products.next().expect("there is a place for each product");
                    steps.extend(batch[0].rows.iter().map(|row| row.append_input(codes)));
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
