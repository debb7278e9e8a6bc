//! The parts of a save's state that say how tokens are picked: decoders, schemas and tools.

use std::sync::Arc;

use superslm_format::FormatError;
use superslm_schema::{Narrowing, Source, ToolList, limits};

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
    let penalties = [decoder.penalty, decoder.loop_penalty];
    out.flags(penalties.map(|penalty| penalty.is_some()));
    penalties.into_iter().flatten().for_each(|penalty| out.long(penalty));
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
    let [repeats, loops] = from.flags()?;
    decoder.penalty = repeats.then(|| from.long()).transpose()?;
    decoder.loop_penalty = loops.then(|| from.long()).transpose()?;
    decoder.biases = from.list(MAX_BIASES, |from| Ok((from.number()? as u32, from.long()?)))?;
    let is_in_order = decoder.biases.is_sorted_by(|a, b| a.0 < b.0);
    if is_in_order { Ok(decoder) } else { Err(malformed("has biases out of order")) }
}

/// A reply's tools are among its controls, and are not its schema.
pub(super) fn write_source(out: &mut StateWriter, source: &Source) {
    match source {
        Source::Json(text, narrowings) => {
            out.choice(0, &THREE_KINDS);
            out.text(text);
            write_narrowings(out, narrowings);
        }
        Source::Regex(pattern) => {
            out.choice(1, &THREE_KINDS);
            out.text(pattern);
        }
        Source::Choice(choices) => {
            out.choice(2, &THREE_KINDS);
            out.texts(choices);
        }
        Source::Tools(_) => unreachable!("no schema is made of tools"),
    }
}

pub(super) fn read_source(from: &mut StateReader<'_>) -> Result<Source, FormatError> {
    Ok(match from.choice(&THREE_KINDS)? {
        0 => Source::Json(from.text()?, read_narrowings(from)?),
        1 => Source::Regex(from.text()?),
        _ => Source::Choice(from.list(limits::SOURCE_BYTES, StateReader::text)?),
    })
}

pub(super) fn write_tools(out: &mut StateWriter, tools: &ToolList) {
    out.text(&tools.to_json());
    write_narrowings(out, tools.narrowings());
}

pub(super) fn read_tools(from: &mut StateReader<'_>) -> Result<Arc<ToolList>, FormatError> {
    ToolList::parse(&from.text()?, read_narrowings(from)?).map(Arc::new).map_err(|_| malformed("has malformed tools"))
}

fn write_narrowings(out: &mut StateWriter, narrowings: &[(String, Narrowing)]) {
    out.list(narrowings, |out, (field, narrowing)| {
        out.text(field);
        out.flag(matches!(narrowing, Narrowing::Range(_)));
        match narrowing {
            Narrowing::Choices(choices) => out.texts(choices),
            Narrowing::Range(range) => {
                out.long(*range.start());
                out.long(*range.end());
            }
        }
    });
}

fn read_narrowings(from: &mut StateReader<'_>) -> Result<Vec<(String, Narrowing)>, FormatError> {
    from.list(limits::NARROWINGS, |from| {
        let field = from.text()?;
        let narrowing = match from.flag()? {
            true => Narrowing::Range(from.long()?..=from.long()?),
            false => Narrowing::Choices(from.list(limits::SOURCE_BYTES, StateReader::text)?),
        };
        Ok((field, narrowing))
    })
}
