use std::sync::Arc;
use std::task::{Poll, Waker};

use superslm_core::{Backend, Cursor, Goal, PAGE, Pass, Segment};

use super::{Device, Reader, Tape};
use crate::{Budget, Error, Step};

/// Takes one sequence's tokens through the model, a chunk at a time.
#[derive(Debug)]
pub(super) struct BackendReader<B: Backend> {
    device: Arc<Device<B>>,
    held: Held<B>,
}

#[derive(Debug)]
struct Held<B: Backend> {
    chunk_limit: usize,
    /// How many of the unread tokens are under way, and how far they have come.
    chunk: Option<(usize, Cursor)>,
    rows: Vec<B::Row>,
    pages: Vec<Arc<B::Page>>,
    outbox: B::Outbox,
}

impl<B: Backend> BackendReader<B> {
    pub(super) fn new(device: Arc<Device<B>>, capacity: usize, chunk_limit: usize) -> Result<Self, Error> {
        let pages = device.backend.new_pool(capacity.div_ceil(PAGE))?.into_iter().map(Arc::new).collect();
        let (mut rows, mut outbox) = (Vec::with_capacity(chunk_limit), B::Outbox::default());
        device.backend.reserve(&mut outbox, 0)?;
        // One row stays for good, so that a reply needs nothing from anyone.
        rows.push(device.borrow_row()?);
        Ok(Self { device, held: Held { chunk_limit, chunk: None, rows, pages, outbox } })
    }

    /// Runs `work` in a pass, which is ended even after an error: what it recorded counts as done.
    fn in_pass<T>(
        &mut self,
        work: impl FnOnce(&Device<B>, &mut Held<B>, &mut B::Pass<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut pass = self.device.backend.begin(self.held.pages.len() * PAGE)?;
        let outcome = work(&self.device, &mut self.held, &mut pass);
        pass.end()?;
        outcome
    }
}

impl<B: Backend> Reader for BackendReader<B> {
    fn reserve(&mut self, values: usize) -> Result<(), Error> {
        Ok(self.device.backend.reserve(&mut self.held.outbox, values)?)
    }

    fn step(
        &mut self,
        tape: &mut Tape,
        budget: &mut Budget,
        deliver: &mut dyn FnMut(&mut Tape, &[i32]),
    ) -> Result<Step, Error> {
        if self.device.backend.poll(&mut self.held.outbox, None)?.is_pending() {
            return Ok(Step::InFlight);
        }
        let step = self.in_pass(|device, held, pass| held.work(device, pass, tape, budget, deliver))?;
        // Not before the pass has ended, or another sequence's work on these rows could be submitted ahead of ours.
        if self.held.rows.len() > 1
            && self.held.chunk.is_none_or(|(count, _)| count == 1)
            && tape.queued - tape.read <= 1
        {
            self.device.return_rows(self.held.rows.drain(1..));
        }
        Ok(step)
    }

    fn poll(&mut self, waker: &Waker) -> Result<Poll<()>, Error> {
        Ok(self.device.backend.poll(&mut self.held.outbox, Some(waker))?)
    }

    fn wait(&mut self) -> Result<(), Error> {
        Ok(self.device.backend.wait(&mut self.held.outbox)?)
    }

    fn request_kv(&mut self, layer: usize, positions: usize) -> Result<(), Error> {
        self.in_pass(|_, held, pass| {
            pass.export(layer, &held.pages, positions, &mut held.outbox)?;
            Ok(pass.collect(&mut held.outbox).map(drop)?)
        })
    }

    fn results(&mut self, count: usize) -> Result<Vec<i32>, Error> {
        self.in_pass(|_, held, pass| match pass.collect(&mut held.outbox)? {
            Poll::Ready(delivery) => Ok(delivery.values[..count].to_vec()),
            Poll::Pending => Err(Error::Busy),
        })
    }
}

impl<B: Backend> Held<B> {
    fn work(
        &mut self,
        device: &Device<B>,
        pass: &mut B::Pass<'_>,
        tape: &mut Tape,
        budget: &mut Budget,
        deliver: &mut dyn FnMut(&mut Tape, &[i32]),
    ) -> Result<Step, Error> {
        loop {
            while tape.read < tape.queued {
                if budget.is_spent() || !self.advance_chunk(device, pass, tape, budget)? {
                    return Ok(if budget.is_spent() { Step::OutOfBudget } else { Step::InFlight });
                }
            }
            let Poll::Ready(delivery) = pass.collect(&mut self.outbox)? else { return Ok(Step::InFlight) };
            tape.saturation = *delivery.saturation;
            deliver(tape, delivery.values);
            if tape.read == tape.queued {
                return Ok(Step::Done);
            }
        }
    }

    fn advance_chunk(
        &mut self,
        device: &Device<B>,
        pass: &mut B::Pass<'_>,
        tape: &mut Tape,
        budget: &mut Budget,
    ) -> Result<bool, Error> {
        let (count, cursor) =
            self.chunk.get_or_insert((self.chunk_limit.min(tape.queued - tape.read), Cursor::default()));
        while self.rows.len() < *count {
            self.rows.push(device.borrow_row()?);
        }
        let end = tape.read + *count;
        let segment = Segment {
            position: tape.read,
            tokens: &tape.tokens[tape.read..end],
            rows: &mut self.rows[..*count],
            pages: &mut self.pages,
            first_result: tape.first_result,
            outbox: &mut self.outbox,
        };
        let goal = if end > tape.first_result { tape.goal } else { Goal::Kv };
        let done = cursor.advance(device.backend.file().config(), goal, pass, &mut [segment], &mut budget.units)?;
        if done {
            (tape.read, self.chunk) = (end, None);
        }
        Ok(done)
    }
}
