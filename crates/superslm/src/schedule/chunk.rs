//! What a reader does inside a pass: a chunk's start, its way through the model, and its results.

use std::task::Poll;

use superslm_core::{BackendError, Goal};

use super::advance::{Chunk, Cursor};
use super::{Listener, Meter, Reader};
use crate::engine::{Part, Session};
use crate::{Adapter, Priority};

impl Reader {
    /// Work that nobody waits for gives way to all other.
    pub(super) fn urgency(&self) -> Priority {
        // A follower has no tokens, and stands for a game that waits for its prefix.
        if self.wanted.is_some() || self.lacks_plan || self.tokens.is_empty() { self.priority } else { Priority::Low }
    }

    /// Whether someone waits for its results, and nothing is unread but a token, or those that a reply has just added.
    pub(crate) fn is_speaking(&self) -> bool {
        self.unread() <= self.spoken && (self.first_result() < usize::MAX || self.lacks_plan)
    }

    fn first_result(&self) -> usize {
        self.wanted.filter(|wanted| wanted.goal != Goal::Kv).map_or(usize::MAX, |wanted| wanted.first_result)
    }

    /// The adapter of its chunk.
    pub(super) fn adapter(&self) -> Option<&Adapter> {
        self.adapters.at(self.read).0
    }

    /// Starts up to `most` tokens of one adapter on their way, and says how many.
    pub(super) fn start_chunk(&mut self, most: usize) -> usize {
        let mut rows = most.min(self.chunk_limit).min(self.unread()).min(self.adapters.at(self.read).1);
        match self.first_uncounted().checked_sub(self.read) {
            Some(0) => {
                self.lane.clear_counts();
                self.has_stray_counts = false;
            }
            Some(counted) => rows = rows.min(counted),
            None => {}
        }
        self.chunk = (rows > 0).then_some(Chunk { rows, cursor: Cursor::START, rows_done: 0 });
        rows
    }

    pub(super) fn chunk(&mut self) -> &mut Chunk {
        self.chunk.as_mut().expect("only a reader with a chunk joins a batch")
    }

    /// Gets the chunk pages of its own and rows, and says whether it lacked any.
    pub(super) fn equip(&mut self, session: &mut dyn Session) -> Result<bool, BackendError> {
        let rows = self.chunk().rows;
        Ok(self.lane.own(self.read..self.read + rows)? | session.lend_rows(&mut *self.lane, rows)?)
    }

    /// Up to `most` of the rows that have not been through the present operation.
    pub(super) fn part(&mut self, most: usize) -> Part<'_> {
        let Chunk { rows, rows_done, .. } = *self.chunk();
        let (position, count, first_result) = (self.read + rows_done, most.min(rows - rows_done), self.first_result());
        let tokens = &self.tokens[position..position + count];
        Part {
            lane: &mut *self.lane,
            rows: rows_done..rows_done + count,
            position,
            tokens,
            first_result,
            listed: &self.listed,
            adapter: self.adapters.at(self.read).0.map(Adapter::weights),
        }
    }

    /// How many of the chunk's rows have results.
    pub(super) fn result_rows(&mut self) -> usize {
        let rows = self.chunk().rows;
        (self.read + rows).saturating_sub(self.first_result()).min(rows)
    }

    /// The chunk has reached its cursor's goal: it goes on to the head, or is read.
    pub(super) fn end_stage(&mut self, session: &mut dyn Session) {
        if !self.chunk().cursor.is_past_layers() {
            self.waited = 0;
            if let Some(wanted) = self.wanted.filter(|_| self.result_rows() > 0) {
                self.chunk().cursor.goal = wanted.goal;
                return;
            }
        }
        self.read += self.chunk().rows;
        self.chunk = None;
        session.take_back_rows(&mut *self.lane);
    }

    /// Asks for the results of the queued tokens, and hands them over if they are there and there is time.
    pub(super) fn collect(
        &mut self,
        session: &mut dyn Session,
        listener: Option<&mut dyn Listener>,
        meter: &mut Meter<'_>,
    ) -> Result<Poll<()>, BackendError> {
        let (first_uncounted, vocabulary) = (self.first_uncounted(), self.model().vocabulary_size());
        let Poll::Ready(delivery) = session.collect(&mut *self.lane)? else { return Ok(Poll::Pending) };
        if !meter.has_time() {
            return Ok(Poll::Ready(()));
        }
        meter.note_progress();
        if self.read > first_uncounted {
            let has_guessed = self.guesser.pending() > 0;
            if (self.has_stray_counts || has_guessed) && delivery.saturation.total() > 0 {
                // Only a model that clamps pays for getting its counts right.
                if has_guessed {
                    self.drop_guesses();
                    self.guesser.give_up();
                }
                self.rewind(first_uncounted);
                return Ok(Poll::Ready(()));
            }
            self.counts.total.absorb(delivery.saturation);
        }
        if let Some(base) = self.base.as_ref().filter(|base| self.counts.tokens < base.tokens) {
            self.counts.total.absorb(&base.shared.saturation());
        }
        let is_listed = self.wanted.take().is_some_and(|wanted| wanted.goal == Goal::Listed);
        if let Some(listener) = listener {
            let guesses = self.guesser.retract(&mut self.tokens);
            listener.hear(delivery.values, is_listed.then_some(&self.listed));
            let mut accepted = 0;
            while let Some(&guess) = guesses.get(accepted)
                && confirm(listener, guess, &mut self.tokens, &mut self.listed)
            {
                accepted += 1;
                listener.hear(&delivery.values[accepted * vocabulary..], None);
            }
            self.guesser.learn(guesses.len(), accepted);
            (self.queued, self.lacks_plan) = (self.queued - (guesses.len() - accepted), true);
            self.rewind(self.queued);
        }
        self.counts.tokens = self.read;
        Ok(Poll::Ready(()))
    }

    /// Queues what a reply needs for its next token, and up to `room` guesses at those after it. If it needs nothing
    /// more, nothing more is read.
    pub(super) fn plan(&mut self, listener: &mut dyn Listener, room: usize) {
        let (known, waited) = (self.tokens.len(), self.waited);
        let Some(goal) = listener.plan(&mut self.tokens, &mut self.listed) else { return self.halt() };
        if goal == Goal::Logits && self.tokens.len() == known + 1 {
            let most = room.min(self.model().most_guesses).min(self.capacity - self.tokens.len());
            self.guesser.extend(&mut self.tokens, most.min(self.chunk_limit - 1));
        }
        self.queue(Some((goal, 1 + self.guesser.pending())));
        (self.spoken, self.waited) = ((self.tokens.len() - known).max(1), waited);
    }
}

/// Adds `guess` to `tokens` if that is all that the listener has said, and it wants every logit after it.
fn confirm(listener: &mut dyn Listener, guess: u32, tokens: &mut Vec<u32>, listed: &mut Vec<u32>) -> bool {
    let known = tokens.len();
    let is_right = listener.plan(tokens, listed) == Some(Goal::Logits) && tokens[known..] == [guess];
    tokens.truncate(known + usize::from(is_right));
    is_right
}
