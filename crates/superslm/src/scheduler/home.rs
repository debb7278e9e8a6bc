use std::sync::Arc;

use superslm_core::PAGE;

use super::executor::Executor;
use super::pool::{Pool, PooledPrefix};
use super::shadow::shadow_pages;
use super::state::{Seat, SequenceState};
use crate::cache::{Base, PagePool, Reservation};
use crate::chat::{Preamble, TokenizedPrefix, Transcript, WhenFull};
use crate::error::{Error, in_range};
use crate::weights::Weights;

/// Where a sequence's KV cache is.
#[derive(Debug, Clone)]
pub(crate) enum Home {
    /// In memory of its own.
    Alone(Arc<Executor>),
    Pool(Arc<Pool>),
    Prefix(PooledPrefix),
}

impl Home {
    pub(crate) fn executor(&self) -> &Arc<Executor> {
        match self {
            Self::Alone(executor) => executor,
            Self::Pool(pool) | Self::Prefix(PooledPrefix { pool, .. }) => &pool.executor,
        }
    }

    pub(crate) fn weights(&self) -> &Arc<Weights> {
        &self.executor().weights
    }

    pub(crate) fn check_tokens(&self, count: usize) -> Result<usize, Error> {
        in_range("a sequence's size in tokens", count, 1, self.weights().config().context)
    }

    /// The size that its pool was planned for, as far as that fits beside the sequence's own part of `start`.
    pub(crate) fn planned_tokens(&self, start: &TokenizedPrefix) -> Option<usize> {
        let (pool, shared) = match self {
            Self::Alone(_) => return None,
            Self::Pool(pool) => (pool, 0),
            Self::Prefix(prefix) => (&prefix.pool, prefix.base_for(start).tokens),
        };
        let (tokens, pages) = pool.plan?;
        let fitting = ((pages + shared / PAGE) * PAGE).saturating_sub(start.length(true));
        Some(tokens.min(fitting).clamp(1, self.weights().config().context))
    }

    /// What a sequence starts with here, if `system` is its own system prompt.
    pub(crate) fn prefix_with(&self, system: Option<Preamble>) -> Result<Arc<TokenizedPrefix>, Error> {
        match self {
            Self::Prefix(prefix) => prefix.text.with_system(self.weights(), system),
            _ => TokenizedPrefix::new(self.weights(), Vec::new())?.with_system(self.weights(), system),
        }
    }

    /// A state for `transcript`, and the reservation of all that it can need.
    pub(crate) fn new_state(&self, transcript: &Transcript) -> Result<(SequenceState, Reservation), Error> {
        reserve(self.seat(transcript, None)?)
    }

    /// The same, with as much room and the same base as `other`, which is here.
    pub(crate) fn state_like(
        &self,
        other: &SequenceState,
        transcript: &Transcript,
    ) -> Result<(SequenceState, Reservation), Error> {
        let mut seat = other.seat();
        if let Self::Alone(executor) = self {
            seat.pages = private_pages(executor, seat.capacity, transcript)?;
        }
        reserve(seat)
    }

    /// Moves `state`, which is here, unless it already shares and has reserved what `transcript` calls for.
    pub(crate) fn seat_anew(
        &self,
        state: &mut SequenceState,
        reservation: &mut Reservation,
        transcript: &Transcript,
    ) -> Result<(), Error> {
        let shared = |base: &Option<Base<SequenceState>>| base.as_ref().map(|base| base.tokens);
        if state.cache.capacity() >= transcript.most_capacity() && shared(&state.base) == shared(&self.base(transcript))
        {
            return Ok(());
        }
        self.move_in(state, reservation, transcript)
    }

    /// Brings `state` and its `reservation` here for `transcript`, with an empty KV cache. If this fails, nothing has
    /// changed.
    pub(crate) fn move_in(
        &self,
        state: &mut SequenceState,
        reservation: &mut Reservation,
        transcript: &Transcript,
    ) -> Result<(), Error> {
        let seat = self.seat(transcript, Some(state))?;
        let (pages, before) = (seat.own_pages(), reservation.pages());
        if !Arc::ptr_eq(&seat.pages, &reservation.pool) {
            let new = Reservation::new(&seat.pages, pages)?;
            return state.move_to(seat).map(|()| *reservation = new);
        }
        reservation.grow(pages)?;
        let moved = state.move_to(seat);
        reservation.shrink(if moved.is_ok() { pages } else { before });
        moved
    }

    /// A sequence that has memory of its own keeps that of its `present` state, if that is enough.
    fn seat(&self, transcript: &Transcript, present: Option<&SequenceState>) -> Result<Seat, Error> {
        let capacity = transcript.most_capacity();
        let executor = match self {
            Self::Alone(executor) => executor,
            Self::Pool(pool) | Self::Prefix(PooledPrefix { pool, .. }) => {
                return Ok(pool.seat(self.base(transcript), capacity));
            }
        };
        let own = present.map(SequenceState::seat).filter(|seat| seat.pages.is_private && seat.capacity >= capacity);
        if let Some(seat) = own {
            return Ok(seat);
        }
        Ok(Seat {
            executor: Arc::clone(executor),
            pages: private_pages(executor, capacity, transcript)?,
            base: None,
            capacity,
        })
    }

    fn base(&self, transcript: &Transcript) -> Option<Base<SequenceState>> {
        let Self::Prefix(prefix) = self else { return None };
        let base = prefix.base_for(transcript.usual_prefix());
        // A part of the prefix is not worth waiting for the whole, so the layout for thinking shares all of it or none.
        (!transcript.is_in_thinking_layout() || prefix.base_for(transcript.prefix()).tokens >= base.tokens)
            .then_some(base)
    }
}

fn reserve(seat: Seat) -> Result<(SequenceState, Reservation), Error> {
    let reservation = Reservation::new(&seat.pages, seat.own_pages())?;
    let mut state = SequenceState::new(seat);
    state.cache.prepare()?;
    Ok((state, reservation))
}

fn private_pages(executor: &Executor, capacity: usize, transcript: &Transcript) -> Result<Arc<PagePool>, Error> {
    let spare = if transcript.when_full == WhenFull::Forget { shadow_pages(transcript.size()) } else { 0 };
    PagePool::private(&executor.weights, capacity, spare)
}
