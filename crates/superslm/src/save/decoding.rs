//! The parts of a save's state that say how tokens are picked: decoders, and the sources of schemas.

use superslm_format::FormatError;
use superslm_schema::{Narrowing, Source, limits};

use super::codec::{Decoder as Reader, Encoder, THREE_KINDS};
use crate::Decoder;
use crate::decoder::{Damping, Kind, MAX_BIASES, Sampling};

pub(super) fn write_decoder(out: &mut Encoder, decoder: &Decoder) {
    match decoder.kind {
        Kind::Greedy => out.choice(0, &THREE_KINDS),
        Kind::Damped(Damping { alpha, order, top_k }) => {
            out.choice(1, &THREE_KINDS);
            out.long(alpha);
            [order, top_k].into_iter().for_each(|count| out.number(count));
        }
        Kind::Sample(Sampling { seed, temperature, top_k, top_p, min_p }) => {
            out.choice(2, &THREE_KINDS);
            [seed.cast_signed(), temperature, top_p, min_p].into_iter().for_each(|setting| out.long(setting));
            out.number(top_k);
        }
    }
    out.option(decoder.penalty, Encoder::long);
    out.list(&decoder.biases, |out, &(token, amount)| {
        out.number(token as usize);
        out.long(amount);
    });
}

/// Its settings have yet to be checked.
pub(super) fn read_decoder(from: &mut Reader<'_>) -> Result<Decoder, FormatError> {
    let mut decoder = Decoder::of(match from.choice(&THREE_KINDS)? {
        0 => Kind::Greedy,
        1 => Kind::Damped(Damping { alpha: from.long()?, order: from.number()?, top_k: from.number()? }),
        _ => {
            let (seed, temperature, top_p, min_p) =
                (from.long()?.cast_unsigned(), from.long()?, from.long()?, from.long()?);
            Kind::Sample(Sampling { seed, temperature, top_p, min_p, top_k: from.number()? })
        }
    });
    decoder.penalty = from.option(Reader::long)?;
    decoder.biases = from.list(MAX_BIASES, |from| Ok((from.number()? as u32, from.long()?)))?;
    let is_in_order = decoder.biases.is_sorted_by(|a, b| a.0 < b.0);
    if is_in_order { Ok(decoder) } else { Err(super::codec::malformed("has biases out of order")) }
}

pub(super) fn write_source(out: &mut Encoder, source: &Source) {
    let texts = |out: &mut Encoder, texts: &[String]| out.list(texts, |out, text| out.text(text));
    match source {
        Source::Json(text, narrowings) => {
            out.choice(0, &THREE_KINDS);
            out.text(text);
            out.list(narrowings, |out, (field, narrowing)| {
                out.text(field);
                out.flag(matches!(narrowing, Narrowing::Range(_)));
                match narrowing {
                    Narrowing::Choices(choices) => texts(out, choices),
                    Narrowing::Range(range) => [range.start(), range.end()].into_iter().for_each(|&end| out.long(end)),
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

pub(super) fn read_source(from: &mut Reader<'_>) -> Result<Source, FormatError> {
    let texts = |from: &mut Reader<'_>| from.list(limits::SOURCE_BYTES, Reader::text);
    let narrowing = |from: &mut Reader<'_>| {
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
