use std::ops::Range;

use crate::{Config, Projection};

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
}

impl Module {
    /// All seven, in the order that a layer uses them.
    pub const ALL: [Self; 7] = [Self::Query, Self::Key, Self::Value, Self::Output, Self::Gate, Self::Up, Self::Down];
    /// The most that one projection stacks.
    pub const MOST_STACKED: usize = 3;

    /// Those that a projection stacks, from its first rows.
    pub fn of(projection: Projection) -> &'static [Self] {
        match projection {
            Projection::Qkv => &[Self::Query, Self::Key, Self::Value],
            Projection::Output => &[Self::Output],
            Projection::GateUp => &[Self::Gate, Self::Up],
            Projection::Down => &[Self::Down],
        }
    }

    /// Its rows in its projection.
    pub fn outputs(self, config: &Config) -> Range<usize> {
        let (start, rows) = match self {
            Self::Query => (0, config.query_width()),
            Self::Key => (config.query_width(), config.kv_width()),
            Self::Value => (config.query_width() + config.kv_width(), config.kv_width()),
            Self::Output | Self::Down => (0, config.hidden),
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
