use std::io::{self, Read, Seek, Write};

use crate::error::within;
use crate::{Config, Container, FormatError, Projection, SectionId, Tag, Writer, limits};

/// The largest magnitude of a 32-bit value, stored or computed. Two such values add without overflow.
pub const LIMIT: i32 = (1 << 30) - 1;

/// The places where a model normalises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Norm {
    /// Before a layer's mixer.
    Mixer(usize),
    /// Before a layer's feed-forward part.
    FeedForward(usize),
    /// What a layer's mixer adds to the residual stream.
    AfterMixer(usize),
    /// What its feed-forward part adds.
    AfterFeedForward(usize),
    /// Each query head of a layer.
    Query(usize),
    /// Each key head of a layer.
    Key(usize),
    /// Before the head.
    Final,
}

impl Norm {
    /// The section that holds its gains.
    pub fn section(self) -> SectionId {
        match self {
            Self::AfterMixer(layer) => Tag(*b"NAMX").at(layer),
            Self::AfterFeedForward(layer) => Tag(*b"NAFF").at(layer),
            Self::Mixer(layer) => Tag(*b"NATT").at(layer),
            Self::FeedForward(layer) => Tag(*b"NFFN").at(layer),
            Self::Query(layer) => Tag(*b"NQRY").at(layer),
            Self::Key(layer) => Tag(*b"NKEY").at(layer),
            Self::Final => Tag(*b"NFIN").at(0),
        }
    }

    /// The section that holds its offsets, which only an encoder's norms have.
    pub fn offsets(self) -> SectionId {
        let Tag([_, a, b, c]) = self.section().tag();
        Tag([b'O', a, b, c]).at(self.section().index())
    }

    /// The layer and the matrix whose result is added to what this norm of an encoder gives.
    pub fn followed_by(self) -> Option<(usize, Projection)> {
        match self {
            Self::Mixer(layer) => Some((layer, Projection::Output)),
            Self::FeedForward(layer) => Some((layer, Projection::Down)),
            _ => None,
        }
    }

    /// How many gains this norm has.
    pub fn width(self, config: &Config) -> usize {
        if matches!(self, Self::Query(_) | Self::Key(_)) { config.head_dim } else { config.hidden }
    }

    /// Every norm of a model.
    pub fn all(config: &Config) -> impl Iterator<Item = Self> {
        config.layers.iter().enumerate().flat_map(|(layer, spec)| spec.norms(layer)).chain([Self::Final])
    }
}

/// A norm's gains, or a convolution's weights: each value times 2^`exponent`.
#[derive(Debug, Clone, Copy)]
pub struct Gains<'a> {
    /// One for each element.
    pub values: &'a [i32],
    /// Their shared binary exponent.
    pub exponent: i32,
}

impl<'a> Gains<'a> {
    /// Writes these as section `id`.
    pub fn write<W: Read + Write + Seek>(&self, writer: &mut Writer<W>, id: SectionId) -> io::Result<()> {
        writer.section(id, self.values)?;
        writer.append(&[self.exponent])
    }

    pub(crate) fn read(file: &'a Container, id: SectionId, width: usize) -> Result<Self, FormatError> {
        let words = file.exactly::<i32>(id, width as u64 + 1)?;
        let allowed = -limits::EXPONENT..=limits::EXPONENT;
        let exponent = within(format_args!("the exponent of section {id}"), words[width], allowed)?;
        Ok(Self { values: &words[..width], exponent })
    }
}

pub(crate) fn check_limit(id: SectionId, values: &[i32]) -> Result<(), FormatError> {
    values
        .iter()
        .try_for_each(|&value| within(format_args!("a value in section {id}"), value, -LIMIT..=LIMIT).map(drop))
}
