//! The work of embedding a list of texts.

use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use superslm_core::{UNIT_BATCH, lock};
use superslm_format::limits;

use super::embedding::Embedding;
use super::encoder::{Encoder, TextKind};
use super::work::{Progress, Work, advance, ready};
use crate::error::{Error, in_range};
use crate::scheduler::{Encoding, Meter};

/// The tokens of texts that go through the model together. More would fall out of the core's cache between stages.
const WAVE_TOKENS: usize = 4 * UNIT_BATCH;

pub(crate) fn check_text(text: &str) -> Result<(), Error> {
    in_range("the text's size in bytes", text.len(), 0, limits::DOCUMENT_BYTES).map(drop)
}

#[derive(Debug)]
pub(crate) struct Embed {
    encoder: Encoder,
    kind: TextKind,
    texts: Vec<Arc<str>>,
    /// How many of those have been tokenized, and the tokens of the ones that have yet to start.
    tokenized: usize,
    waiting: Vec<Vec<u32>>,
    wave: Option<Encoding>,
    done: Vec<Embedding>,
    /// Parts of the texts, in order, that have a thread each. Those never wait for each other, as threads that share
    /// each small matmul do.
    lanes: Vec<Mutex<Lane>>,
}

#[derive(Debug)]
struct Lane {
    work: Embed,
    outcome: Progress<Vec<Embedding>>,
}

impl Embed {
    pub(crate) fn new(encoder: &Encoder, kind: TextKind, texts: Vec<Arc<str>>) -> Self {
        Self {
            encoder: encoder.clone(),
            kind,
            texts,
            tokenized: 0,
            waiting: Vec::new(),
            wave: None,
            done: Vec::new(),
            lanes: Vec::new(),
        }
    }

    /// For one text that is tokenized already.
    pub(crate) fn of_tokens(encoder: &Encoder, tokens: Vec<u32>) -> Self {
        Self { waiting: vec![tokens], ..Self::new(encoder, TextKind::Plain, Vec::new()) }
    }

    /// As [`Work::wait`], without blocking.
    pub(crate) fn poll(&mut self, waker: &Waker) -> Progress<()> {
        Ok(self.wave.as_mut().map_or(Ok(Poll::Ready(())), |wave| wave.poll(Some(waker)))?)
    }

    /// Shares the texts among lanes, if each thread would get about as much, and at least a batch.
    fn share_out(&mut self) {
        let (lanes, most) = (&self.encoder.lanes, 4 * self.encoder.room());
        let size = |text: &Arc<str>| text.len().min(most) + 8;
        let (total, largest) =
            (self.texts.iter().map(size).sum::<usize>(), self.texts.iter().map(size).max().unwrap_or(0));
        let share = total.checked_div(lanes.len()).filter(|&share| share >= largest.max(4 * UNIT_BATCH));
        let (Some(share), mut before) = (share, 0) else { return };
        let lane =
            |encoder| Mutex::new(Lane { work: Self::new(encoder, self.kind, Vec::new()), outcome: Ok(Poll::Pending) });
        self.lanes = lanes.iter().map(lane).collect();
        for text in self.texts.drain(..) {
            let index = ((before + size(&text) / 2) / share).min(lanes.len() - 1);
            before += size(&text);
            lock(&self.lanes[index]).work.texts.push(text);
        }
    }

    fn advance_lanes(&mut self, meter: &mut Meter<'_>) -> Progress<Vec<Embedding>> {
        let is_open = |lane: &&Mutex<Lane>| !matches!(lock(lane).outcome, Ok(Poll::Ready(_)));
        let open = Vec::from_iter(self.lanes.iter().filter(is_open));
        if meter.counts_units() {
            for lane in &open {
                let Lane { work, outcome } = &mut *lock(lane);
                *outcome = work.advance(meter);
            }
        } else if !meter.is_spent() {
            self.encoder.weights().cpu.side_by_side(open.len(), &|index| {
                let Lane { work, outcome } = &mut *lock(open[index]);
                *outcome = advance(work, &mut meter.for_part(index == 0));
            })?;
            meter.end_parts(!open.iter().any(is_open));
        }
        if let Some(lane) = open.iter().find(|lane| lock(lane).outcome.is_err()) {
            return std::mem::replace(&mut lock(lane).outcome, Ok(Poll::Pending));
        } else if open.iter().any(is_open) {
            return Ok(Poll::Pending);
        }
        for lane in self.lanes.drain(..) {
            self.done.extend(ready!(std::mem::replace(&mut lock(&lane).outcome, Ok(Poll::Pending))));
        }
        Ok(Poll::Ready(std::mem::take(&mut self.done)))
    }

    /// Tokenizes texts until there are enough for a wave, or none are left.
    fn gather(&mut self, meter: &mut Meter<'_>) -> Progress<()> {
        while let Some(text) = self.texts.get(self.tokenized)
            && self.waiting.len() < UNIT_BATCH
            && self.waiting.iter().map(Vec::len).sum::<usize>() < WAVE_TOKENS
        {
            if meter.is_spent() || !meter.has_time() {
                return Ok(Poll::Pending);
            }
            self.waiting.push(self.encoder.tokens(self.kind, text)?);
            self.tokenized += 1;
            meter.note_chore();
        }
        Ok(Poll::Ready(()))
    }
}

impl Work<Vec<Embedding>> for Embed {
    fn advance(&mut self, meter: &mut Meter<'_>) -> Progress<Vec<Embedding>> {
        if self.tokenized == 0 && !meter.counts_units() {
            self.share_out();
        }
        if !self.lanes.is_empty() {
            return self.advance_lanes(meter);
        }
        loop {
            if let Self { wave: Some(wave), encoder, done, .. } = self {
                let (settings, width) = (encoder.settings(), encoder.width());
                ready!(wave.advance(meter, &mut |states| done.push(Embedding::pool(settings, width, states))));
                self.wave = None;
            }
            ready!(self.gather(meter));
            if self.waiting.is_empty() {
                return Ok(Poll::Ready(std::mem::take(&mut self.done)));
            }
            // The last text waits for the next wave if that leaves the batches fuller.
            let [with, without] =
                [0, 1].map(|left| self.waiting[..self.waiting.len() - left].iter().map(Vec::len).sum::<usize>());
            let is_fuller = without * with.div_ceil(UNIT_BATCH) > with * without.div_ceil(UNIT_BATCH);
            let count = self.waiting.len() - usize::from(is_fuller && self.tokenized < self.texts.len());
            self.wave = Some(Encoding::new(&self.encoder.stages, &self.waiting[..count])?);
            self.waiting.drain(..count);
        }
    }

    fn wait(&mut self) -> Result<(), Error> {
        Ok(self.wave.as_mut().map_or(Ok(()), Encoding::wait)?)
    }
}
