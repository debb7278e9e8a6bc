//! Forgetting without a pause. A sequence's *shadow* is a second KV cache, for the turns that it will keep.
//!
//! The shadow is prefilled beforehand, in spare pages, and takes the place of the first cache when the tokens come to
//! be its own. Both equal a fresh prefill, so whether there was a shadow decides only how soon a reply comes.

use superslm_core::PAGE;

use super::foresight::{Forecast, TurnCounts};
use super::member::Member;
use super::state::SequenceState;
use crate::cache::Spare;
use crate::weights::AdapterSpans;

/// The spare pages that a sequence of so many `tokens` can use: it forgets a third of them.
pub(crate) fn shadow_pages(tokens: usize) -> usize {
    (tokens - tokens / 3).div_ceil(PAGE) + 1
}

/// A conversation's new tokens.
pub(crate) struct Change<R> {
    /// They replace those from this position on.
    pub(crate) start: usize,
    pub(crate) runs: R,
    /// Those of all its tokens, unless they have not changed.
    pub(crate) adapters: Option<AdapterSpans>,
    /// Whether it may have a forecast.
    pub(crate) may_forget: bool,
    /// Whether the next request will probably have to forget.
    pub(crate) is_nearly_full: bool,
    pub(crate) forgotten: TurnCounts,
}

/// Gives `state` its new tokens, and whichever KV cache has more of them.
pub(crate) fn sync_tokens<'a>(state: &mut SequenceState, change: Change<impl IntoIterator<Item = &'a [u32]>>) {
    let Change { start, runs, adapters, may_forget, is_nearly_full, forgotten } = change;
    let before = std::mem::replace(&mut state.foresight.forgotten, forgotten);
    let is_cancelled = before.displaced > 0 && forgotten == TurnCounts { displaced: 0, ..before };
    // The next request is likely to forget the same turns as the one that was cancelled.
    let retired = if is_cancelled && may_forget { retire(state) } else { None };
    state.sync_tokens(start, runs, adapters);
    if let Some(mut shadow) = retired {
        shadow.saturation.counts.tokens = state.cache.cached;
        let length = shadow.cache.cached;
        let granted = ask_for_pages(state, &shadow, length);
        shadow.truncate(granted);
        put(state, shadow);
    }
    adopt(state);

    let foresight = &mut state.foresight;
    (foresight.needs_forecast, foresight.forecast, foresight.has_failed) = (may_forget, None, false);
    foresight.is_nearly_full = is_nearly_full;
    if !may_forget {
        foresight.drop_shadow();
    }
}

/// Makes a shadow of the KV cache as it is. Only a sequence that has never clamped can, since the counts are not kept.
fn retire(state: &mut SequenceState) -> Option<Box<SequenceState>> {
    if state.is_stand_in || state.missing_base().is_some() || state.saturation.counts.total.total() > 0 {
        return None;
    }
    state.halt();
    state.foresight.drop_shadow();
    let mut shadow = branch(state, state.cache.cached.min(state.first_uncounted()));
    state.swap_kv(&mut shadow);
    shadow.saturation.has_strays = true;
    Some(shadow)
}

fn adopt(state: &mut SequenceState) {
    state.foresight.shadow_tokens = 0;
    let Some(mut shadow) = take(state) else { return };
    let (usable, counted_from) =
        (shadow.cache.agreement(&state.cache.tokens, &state.cache.adapters), shadow.first_uncounted());
    if usable.min(shadow.cache.cached) <= state.cache.cached || counted_from > state.first_uncounted() {
        return put(state, shadow);
    }
    state.swap_kv(&mut shadow);
    state.saturation.has_strays |= counted_from < state.first_uncounted();
    state.truncate(usable);
    state.foresight.drop_shadow();
}

/// Asks the conversation for its forecast, if that may have changed.
pub(super) fn look_ahead(member: &mut Member<'_>) {
    if std::mem::take(&mut member.state.foresight.needs_forecast) {
        match member.consumer.as_ref().and_then(|consumer| consumer.forecast()) {
            None => member.state.foresight.drop_shadow(),
            forecast => member.state.foresight.forecast = forecast,
        }
    }
}

/// Whether idle steps have left so much undone that the shadow should have rows beside the reply's own.
pub(super) fn is_behind(state: &SequenceState) -> bool {
    let done = state.foresight.shadow_tokens.max(state.base.as_ref().map_or(0, |base| base.tokens));
    state.foresight.forecast.as_ref().is_some_and(|it| it.tokens.len().saturating_sub(done) > it.slack / 2)
}

/// Takes out the shadow, with the rest of the forecast queued, if there are pages for any of that.
pub(super) fn borrow(state: &mut SequenceState) -> Option<Box<SequenceState>> {
    let forecast = state.foresight.forecast.take().filter(|_| state.missing_base().is_none())?;
    let Forecast { tokens, adapters, .. } = &forecast;
    let shared = state.cache.agreement(tokens, adapters).min(state.cache.cached).min(state.first_uncounted());
    let is_of_use = |shadow: &SequenceState| {
        shadow.first_uncounted() <= shared
            && shared <= shadow.cache.agreement(tokens, adapters).min(shadow.cache.cached)
    };
    let mut shadow = take(state).filter(|shadow| is_of_use(shadow)).unwrap_or_else(|| branch(state, shared));
    let granted = ask_for_pages(state, &shadow, tokens.len()).max(shadow.first_uncounted());
    shadow.sync_tokens(0, [&tokens[..granted]], Some(adapters.clone()));
    shadow.extend_queue(None);
    if shadow.pending() == 0 {
        put(state, shadow);
        return None;
    }
    state.foresight.forecast = Some(forecast);
    Some(shadow)
}

/// Puts it back after a round. It is dropped if anyone has lacked pages meanwhile, since it may hold the very ones.
pub(super) fn give_back(state: &mut SequenceState, shadow: Box<SequenceState>) {
    if shadow.cache.pool().spares.are_wanted() || shadow.failure.is_some() {
        return state.foresight.drop_shadow();
    }
    if shadow.pending() == 0 {
        state.foresight.forecast = None;
    }
    put(state, shadow);
}

/// A new state, which shares the first `count` positions and counts its clamps from there.
pub(super) fn branch(state: &SequenceState, count: usize) -> Box<SequenceState> {
    let mut shadow = Box::new(SequenceState::new(state.seat().without_base()));
    shadow.copy_kv(state, count).expect("pages of one pool are shared without a copy");
    (shadow.saturation.counts.tokens, shadow.queue.chunk_limit) = (count, state.queue.chunk_limit);
    shadow
}

/// Asks for the pages that `shadow` needs of its own to have so many `tokens`, and says how many tokens it may have.
fn ask_for_pages(state: &mut SequenceState, shadow: &SequenceState, tokens: usize) -> usize {
    let (pool, shared) = (state.cache.pool(), shadow.first_uncounted() / PAGE);
    let spare = state.foresight.spare.get_or_insert_with(|| Spare::new(&pool.spares, *state.id));
    let wanted = tokens.div_ceil(PAGE).saturating_sub(shared);
    let pages = spare.ask_for(wanted, pool.pages - pool.reserved_pages(), state.foresight.recency);
    tokens.min((shared + pages) * PAGE)
}

fn take(state: &SequenceState) -> Option<Box<SequenceState>> {
    state.foresight.spare.as_ref()?.take()
}

fn put(state: &mut SequenceState, shadow: Box<SequenceState>) {
    state.foresight.shadow_tokens = shadow.cache.cached;
    // A reply that has ended meanwhile may have given up its place.
    if let Some(spare) = &state.foresight.spare {
        spare.put(shadow);
    }
}
