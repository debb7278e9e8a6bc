use std::ops::Range;

use crate::{BLOCK, Config, Projection};

/// One of the linear maps that a checkpoint keeps apart, and a [`Projection`] stacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the map of its name")]
pub enum Module {
    Query,
    Key,
    Value,
    Output,
    Gate,
    Up,
    Down,
    HeadGates,
    ConvolutionIn,
    ConvolutionOut,
}

impl Module {
    /// The most that one projection stacks.
    pub const MOST_STACKED: usize = 4;

    /// Those that a projection stacks, from its first rows.
    pub fn of(projection: Projection) -> &'static [Self] {
        match projection {
            Projection::Qkv => &[Self::Query, Self::Key, Self::Value],
            Projection::Output => &[Self::Output],
            Projection::GateUp => &[Self::Gate, Self::Up],
            Projection::Down => &[Self::Down],
            Projection::Up => &[Self::Gate],
            Projection::GatedQkv => &[Self::Query, Self::Key, Self::Value, Self::HeadGates],
            Projection::ConvolutionIn => &[Self::ConvolutionIn],
            Projection::ConvolutionOut => &[Self::ConvolutionOut],
        }
    }

    /// Its rows in its projection, with their padding.
    pub fn outputs(self, config: &Config) -> Range<usize> {
        let (start, rows) = match self {
            Self::Query => (0, config.query_width()),
            Self::Key => (config.query_width(), config.kv_width()),
            Self::Value => (config.query_width() + config.kv_width(), config.kv_width()),
            Self::HeadGates => (config.query_width() + 2 * config.kv_width(), config.heads.next_multiple_of(BLOCK)),
            Self::Output | Self::Down | Self::ConvolutionOut => (0, config.hidden),
            Self::ConvolutionIn => (0, 3 * config.hidden),
            Self::Gate => (0, config.feed_forward),
            Self::Up => (config.feed_forward, config.feed_forward),
        };
        start..start + rows
    }

    /// Its outputs and inputs.
    pub fn shape(self, config: &Config) -> (usize, usize) {
        let inputs = match self {
            Self::Output => config.query_width(),
            Self::Down => config.feed_forward,
            _ => config.hidden,
        };
        (self.outputs(config).len(), inputs)
    }
}
