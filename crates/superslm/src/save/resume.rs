//! Brings the reply under way back to where it stood.

use superslm_schema::Matcher;

use super::codec::malformed;
use super::state::SavedSequence;
use crate::error::Error;
use crate::generate::{Constraint, FinishReason, Generation, GrammarCache, Screening, Writer};
use crate::tokenizer::TextStream;

/// The transcript has its tokens. With `is_from_text`, those were made from another model's text.
pub(super) fn resume_reply(
    mut writer: Writer<'_>,
    saved: &SavedSequence,
    grammars: &GrammarCache,
    is_from_text: bool,
) -> Result<(), Error> {
    let (generation, progress) = (&mut *writer.generation, &saved.progress);
    generation.controls = progress.controls.clone();
    if let Some((source, _)) = &saved.schema {
        if progress.controls.options.is_some() {
            return Err(Error::Save(malformed("has a ranking with a schema")));
        }
        let grammar = grammars.grammar(&writer.transcript.weights, source.clone())?;
        generation.constraint = Some(Constraint::new(Matcher::new(grammar), None));
    }
    generation.equip(writer.transcript, grammars)?;
    resume_thought(&mut writer, saved, is_from_text)?;

    let tokens = writer.transcript.body().to_vec();
    let is_whole = writer.replay(tokens.len()) && !writer.transcript.last_is_empty();
    writer.transcript.last_mut().body = tokens;
    if !is_whole {
        writer.generation.finish_reason.get_or_insert(FinishReason::Interrupted);
    }
    resume_counts(writer.generation, saved, writer.transcript.body().len(), is_from_text)?;

    if writer.generation.finish_reason.is_some() {
        *writer.stream = TextStream::of_text(saved.turns.last().map(|turn| turn.text.clone()).unwrap_or_default());
        writer.stream.end();
    } else {
        writer.transcript.last_mut().calls.clear();
        writer.stream.show(progress.shown, progress.shown);
        writer.show_within(None);
    }
    writer.stream.skip([saved.taken, progress.spoken]);
    Ok(())
}

/// Gives the last turn its thought again, if it has one and the model can think.
fn resume_thought(writer: &mut Writer<'_>, saved: &SavedSequence, is_from_text: bool) -> Result<(), Error> {
    let (Writer { generation, transcript, .. }, (tokens, text)) = (writer, &saved.thought);
    generation.is_thinking &= generation.thought_tags.is_some() && transcript.body().is_empty();
    transcript.last_mut().thought = match generation.thought_tags.as_ref().filter(|_| !tokens.is_empty()) {
        Some(tags) if is_from_text => tags.around(&transcript.weights, text, !generation.is_thinking)?,
        Some(_) if transcript.weights.check_tokens(tokens).is_ok() => tokens.clone(),
        Some(_) => return Err(Error::Save(malformed("has a token that the model lacks"))),
        None => Vec::new(),
    };
    Ok(())
}

/// For a reply that has so many `tokens`.
fn resume_counts(
    generation: &mut Generation,
    saved: &SavedSequence,
    tokens: usize,
    is_from_text: bool,
) -> Result<(), Error> {
    let (progress, is_open) = (&saved.progress, generation.finish_reason.is_none());
    if let Some(constraint) = &mut generation.constraint {
        constraint.was_hurried = progress.was_hurried || saved.schema.as_ref().is_some_and(|schema| schema.1);
        constraint.was_cut = progress.was_cut;
        // Under another tokenizer the rest may need a higher limit.
        let least = tokens.saturating_add(constraint.matcher.tokens_to_end());
        generation.ending.max_tokens = generation.ending.max_tokens.map(|most| most.max(least));
    }
    // An open ranking starts again, since it may have been loaded onto another prefix.
    if let Some(ranking) = generation.ranking.as_mut().filter(|_| !is_open) {
        ranking.scores = progress.scores.iter().copied().take(ranking.options.len()).collect();
    }
    if let Some(scores) = generation.scores.as_mut().filter(|_| !(is_from_text && is_open)) {
        *scores = progress.scores.iter().map(|&score| score.clamp(i32::MIN.into(), 0) as i32).collect();
        scores.resize(if is_open { tokens } else { scores.len() }, 0);
    }
    if let Some(screen) = generation.screen.as_mut().filter(|_| is_open) {
        let Screening { settled, ref picks, .. } = progress.screening;
        screen.standing = match is_from_text {
            true => Screening { settled: tokens, ..Screening::default() },
            false if settled <= tokens && picks.iter().all(|pick| (settled..tokens).contains(pick)) => {
                progress.screening.clone()
            }
            false => return Err(Error::Save(malformed("screens tokens that its reply lacks"))),
        };
        if progress.shown > screen.settled_bytes() && !is_from_text {
            return Err(Error::Save(malformed("has shown text that is not settled")));
        }
    }
    Ok(())
}
