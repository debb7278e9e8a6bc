//! The parts of a save's state that say what rules a reply has, and how far it has come under them.

use superslm_format::{FormatError, limits};

use super::codec::{StateReader, StateWriter, malformed};
use super::decoding::{read_decoder, read_tools, write_decoder, write_tools};
use super::turns::{read_ephemeral, write_ephemeral};
use crate::chat::Ephemeral;
use crate::generate::{
    Bans, Controls, Ending, FollowUp, Generation, MAX_BANS, MAX_OPTIONS, MAX_STOPS, Screening, ToolChoice,
};
use crate::tokenizer::TextStream;

const TOOL_CHOICES: [ToolChoice; 3] = [ToolChoice::Auto, ToolChoice::Required, ToolChoice::None];

/// All of a reply under way that does not follow from its tokens, its schema and its ending.
#[derive(Debug, Default)]
pub(super) struct SavedProgress {
    pub(super) controls: Controls,
    /// Bytes of its text that are shown, and that were taken as sentences.
    pub(super) shown: usize,
    pub(super) spoken: usize,
    pub(super) was_hurried: bool,
    pub(super) was_cut: bool,
    /// The log probability of each token, or of each option of a ranking.
    pub(super) scores: Vec<i64>,
    pub(super) screening: Screening,
}

impl SavedProgress {
    pub(super) fn write(out: &mut StateWriter, generation: &Generation, stream: &TextStream) {
        let Generation { controls, constraint, screen, ranking, scores, .. } = generation;
        write_controls(out, controls);
        out.number(stream.shown().len());
        out.number(stream.taken()[1]);
        out.flags(constraint.as_ref().map_or([false; 2], |constraint| [constraint.was_hurried, constraint.was_cut]));
        let of_tokens = || scores.iter().flatten().copied().map(i64::from).collect();
        out.list(&ranking.as_ref().map_or_else(of_tokens, |ranking| ranking.scores.clone()), |out, &score| {
            out.long(score)
        });
        out.option(screen.as_ref(), |out, screen| {
            let Screening { settled, picks, vetoed_at, vetoed, is_waived } = &screen.standing;
            out.number(*settled);
            out.list(picks, |out, &pick| out.number(pick));
            out.number(*vetoed_at);
            out.tokens(vetoed);
            out.flag(*is_waived);
        });
    }

    pub(super) fn read(from: &mut StateReader<'_>) -> Result<Self, FormatError> {
        let (controls, shown, spoken) = (read_controls(from)?, from.number()?, from.number()?);
        let ([was_hurried, was_cut], scores) = (from.flags()?, from.list(limits::CONTEXT, StateReader::long)?);
        let screening = from.option(|from| {
            Ok(Screening {
                settled: from.number()?,
                picks: from.list(limits::CONTEXT, StateReader::number)?,
                vetoed_at: from.number()?,
                vetoed: from.tokens(limits::VOCABULARY)?,
                is_waived: from.flag()?,
            })
        })?;
        Ok(Self { controls, shown, spoken, was_hurried, was_cut, scores, screening: screening.unwrap_or_default() })
    }
}

pub(super) fn write_follow_up(out: &mut StateWriter, follow_up: &FollowUp) {
    out.number(follow_up.turn);
    write_ephemeral(out, &follow_up.ephemeral);
    write_ending(out, &follow_up.ending);
    write_decoder(out, &follow_up.decoder);
    write_controls(out, &follow_up.controls);
}

pub(super) fn read_follow_up(from: &mut StateReader<'_>) -> Result<FollowUp, FormatError> {
    let (turn, ephemeral, ending, decoder) =
        (from.number()?, read_ephemeral(from)?, read_ending(from)?, read_decoder(from)?);
    Ok(FollowUp {
        turn,
        ephemeral: Ephemeral { query: None, ..ephemeral },
        ending,
        decoder,
        controls: Controls { options: None, ..read_controls(from)? },
    })
}

pub(super) fn write_ending(out: &mut StateWriter, ending: &Ending) {
    out.option(ending.max_tokens, StateWriter::number);
    out.texts(&ending.stops);
}

pub(super) fn read_ending(from: &mut StateReader<'_>) -> Result<Ending, FormatError> {
    let ending =
        Ending { max_tokens: from.option(StateReader::number)?, stops: from.list(MAX_STOPS, StateReader::text)? };
    ending.check().map(|()| ending).map_err(|_| malformed("has a stop string that is empty or too long"))
}

pub(super) fn write_controls(out: &mut StateWriter, controls: &Controls) {
    let Controls { max_sentences, has_whole_sentences, bans, tools, tool_choice, wants_probability, options } =
        controls;
    out.option(*max_sentences, StateWriter::number);
    out.flags([*has_whole_sentences, *wants_probability]);
    out.option(bans.as_ref(), |out, bans| out.texts(bans.entries()));
    out.option(tools.as_deref(), write_tools);
    out.choice(*tool_choice, &TOOL_CHOICES);
    out.option(options.as_deref(), StateWriter::texts);
}

pub(super) fn read_controls(from: &mut StateReader<'_>) -> Result<Controls, FormatError> {
    let (max_sentences, [has_whole_sentences, wants_probability]) = (from.option(StateReader::number)?, from.flags()?);
    let controls = Controls {
        bans: from.option(|from| from.list(MAX_BANS, |from| Ok(from.text()?.into())).map(Bans::of_entries))?,
        tools: from.option(read_tools)?,
        tool_choice: from.choice(&TOOL_CHOICES)?,
        options: from.option(|from| from.list(MAX_OPTIONS, StateReader::text))?,
        max_sentences,
        has_whole_sentences,
        wants_probability,
    };
    controls.check().map(|()| controls).map_err(|_| malformed("has a reply with no sentences, or no options"))
}
