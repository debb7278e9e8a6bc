//! What may wait in a game's queue: a request that has not been asked yet, or a turn that has not been added.

use superslm_format::{FormatError, Kind};
use superslm_schema::Source;

use super::codec::{StateReader, StateWriter, malformed};
use super::decoding::{read_decoder, read_source, write_decoder, write_source};
use super::file::{self, Save};
use super::reply::{read_controls, read_ending, write_controls, write_ending};
use super::turns::{read_ephemeral, read_turn, write_ephemeral, write_turn};
use crate::chat::{Ephemeral, Turn};
use crate::error::Error;
use crate::generate::{Controls, Decoder, Ending};

/// The fields of the public `Request`, with a schema's source in place of the schema.
pub(crate) struct SavedRequest {
    pub(crate) turn: Turn,
    pub(crate) ephemeral: Ephemeral,
    pub(crate) ending: Ending,
    pub(crate) controls: Controls,
    pub(crate) decoder: Option<Decoder>,
    pub(crate) seed: Option<u64>,
    pub(crate) schema: Option<Source>,
    pub(crate) shows_schema: bool,
    pub(crate) query: Option<String>,
}

impl SavedRequest {
    pub(crate) fn write(&self) -> Vec<u8> {
        let mut out = StateWriter::default();
        write_turn(&mut out, &self.turn);
        write_ephemeral(&mut out, &self.ephemeral);
        write_ending(&mut out, &self.ending);
        write_controls(&mut out, &self.controls);
        out.option(self.decoder.as_ref(), write_decoder);
        out.option(self.seed.map(u64::cast_signed), StateWriter::long);
        out.option(self.schema.as_ref(), write_source);
        out.flag(self.shows_schema);
        out.option(self.query.as_deref(), StateWriter::text);
        file::small(Kind::Request, &out)
    }

    pub(crate) fn read(bytes: &[u8]) -> Result<Self, Error> {
        Ok(Save::read(bytes.into(), Kind::Request, Self::read_state)?.state)
    }

    fn read_state(from: &mut StateReader<'_>) -> Result<Self, FormatError> {
        let (turn, ephemeral, mut ending) = (read_turn(from)?, read_ephemeral(from)?, read_ending(from)?);
        let has_begun = turn.reply.is_some() || !turn.calls.is_empty();
        if has_begun || turn.request.is_none() || ephemeral.query.is_some() || !ephemeral.recalled.is_empty() {
            return Err(malformed("is not of a request that has yet to be asked"));
        }
        // The largest number that a save has stands for no limit.
        ending.max_tokens = ending.max_tokens.map(|most| if most == u32::MAX as usize { usize::MAX } else { most });
        Ok(Self {
            turn,
            ephemeral,
            ending,
            controls: read_controls(from)?,
            decoder: from.option(read_decoder)?,
            seed: from.option(StateReader::long)?.map(i64::cast_unsigned),
            schema: from.option(read_source)?,
            shows_schema: from.flag()?,
            query: from.option(StateReader::text)?,
        })
    }
}

pub(crate) fn save_turn(turn: &Turn) -> Vec<u8> {
    let mut out = StateWriter::default();
    write_turn(&mut out, turn);
    out.flag(turn.is_pinned);
    file::small(Kind::Turn, &out)
}

pub(crate) fn restore_turn(bytes: &[u8]) -> Result<Turn, Error> {
    let read = |from: &mut StateReader<'_>| {
        let turn = read_turn(from)?;
        Ok(Turn { is_pinned: from.flag()?, ..turn })
    };
    Ok(Save::read(bytes.into(), Kind::Turn, read)?.state)
}
