//! The parts of a save's state that say how tokens are picked: decoders, and the sources of schemas.

use superslm_format::FormatError;
use superslm_schema::{Narrowing, Source, limits};

use super::codec::{StateReader, StateWriter, THREE_KINDS, malformed};
use crate::generate::{Damping, Decoder, MAX_BIASES, Sampling, Strategy};

pub(super) fn write_decoder(out: &mut StateWriter, decoder: &Decoder) {
    match decoder.strategy {
        Strategy::Greedy => out.choice(0, &THREE_KINDS),
        Strategy::Damped(Damping { alpha, order, top_k }) => {
            out.choice(1, &THREE_KINDS);
            out.long(alpha);
            out.number(order);
            out.number(top_k);
        }
        Strategy::Sample(Sampling { seed, temperature, top_k, top_p, min_p }) => {
            out.choice(2, &THREE_KINDS);
            for setting in [seed.cast_signed(), temperature, top_p, min_p] {
                out.long(setting);
            }
            out.number(top_k);
        }
    }
    out.option(decoder.penalty, StateWriter::long);
    out.list(&decoder.biases, |out, &(token, amount)| {
        out.number(token as usize);
        out.long(amount);
    });
}

/// Its settings have yet to be checked.
pub(super) fn read_decoder(from: &mut StateReader<'_>) -> Result<Decoder, FormatError> {
    let mut decoder = Decoder::of(match from.choice(&THREE_KINDS)? {
        0 => Strategy::Greedy,
        1 => Strategy::Damped(Damping { alpha: from.long()?, order: from.number()?, top_k: from.number()? }),
        _ => {
            let (seed, temperature, top_p, min_p) =
                (from.long()?.cast_unsigned(), from.long()?, from.long()?, from.long()?);
            Strategy::Sample(Sampling { seed, temperature, top_p, min_p, top_k: from.number()? })
        }
    });
    decoder.penalty = from.option(StateReader::long)?;
    decoder.biases = from.list(MAX_BIASES, |from| Ok((from.number()? as u32, from.long()?)))?;
    let is_in_order = decoder.biases.is_sorted_by(|a, b| a.0 < b.0);
    if is_in_order { Ok(decoder) } else { Err(malformed("has biases out of order")) }
}

pub(super) fn write_source(out: &mut StateWriter, source: &Source) {
    let texts = |out: &mut StateWriter, texts: &[String]| out.list(texts, |out, text| out.text(text));
    match source {
        Source::Json(text, narrowings) => {
            out.choice(0, &THREE_KINDS);
            out.text(text);
            out.list(narrowings, |out, (field, narrowing)| {
                out.text(field);
                out.flag(matches!(narrowing, Narrowing::Range(_)));
                match narrowing {
                    Narrowing::Choices(choices) => texts(out, choices),
                    Narrowing::Range(range) => {
                        out.long(*range.start());
                        out.long(*range.end());
                    }
                }
            });
        }
        Source::Regex(pattern) => {
            out.choice(1, &THREE_KINDS);
            out.text(pattern);
        }
        Source::Choice(choices) => {
            out.choice(2, &THREE_KINDS);
            texts(out, choices);
        }
    }
}

pub(super) fn read_source(from: &mut StateReader<'_>) -> Result<Source, FormatError> {
    let texts = |from: &mut StateReader<'_>| from.list(limits::SOURCE_BYTES, StateReader::text);
    let narrowing = |from: &mut StateReader<'_>| {
        let field = from.text()?;
        Ok((
            field,
            if from.flag()? { Narrowing::Range(from.long()?..=from.long()?) } else { Narrowing::Choices(texts(from)?) },
        ))
    };
    Ok(match from.choice(&THREE_KINDS)? {
        0 => Source::Json(from.text()?, from.list(limits::NARROWINGS, narrowing)?),
        1 => Source::Regex(from.text()?),
        _ => Source::Choice(texts(from)?),
    })
}
