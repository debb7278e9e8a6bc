//! Where the results of a layer's operations go, which every backend must agree on.

use superslm_format::{Config, Norm, Projection};

use crate::Site;
use crate::fixed::ACTIVATION_POINT;

/// The residual stream at one of two places. A row keeps them apart, so that no operation overwrites its input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Residual {
    /// Between layers.
    BetweenLayers,
    /// Between a layer's mixer and its feed-forward part. An encoder keeps the result of every norm here.
    AfterMixer,
}

/// What becomes of a result.
#[derive(Debug, Clone, Copy)]
pub struct Route {
    /// The residual stream that is added to it, to make the other. Without one, the next operation takes it as it is.
    pub addend: Option<Residual>,
    /// Where its clamps are counted.
    pub site: Site,
    /// Its binary point.
    pub point: i32,
}

impl Route {
    /// That of a matmul.
    pub fn of_projection(config: &Config, layer: usize, projection: Projection) -> Self {
        let apart = |site| Self { addend: None, site, point: ACTIVATION_POINT };
        let post_norms = config.layers[layer].post_norms;
        match projection {
            Projection::Qkv | Projection::GatedQkv | Projection::ConvolutionIn => apart(Site::Qkv),
            Projection::GateUp | Projection::Up => apart(Site::GateUp),
            // Not the residual stream's sites, whose clamps tell the converter where to put its binary point.
            Projection::Output | Projection::ConvolutionOut if post_norms => apart(Site::Attention),
            Projection::Down if post_norms => apart(Site::GateUp),
            Projection::Output | Projection::ConvolutionOut => Self::of_norm(config, Norm::AfterMixer(layer)),
            Projection::Down => Self::of_norm(config, Norm::AfterFeedForward(layer)),
        }
    }

    /// That of a norm which follows a mixer or a feed-forward part.
    pub fn of_norm(config: &Config, norm: Norm) -> Self {
        let (addend, site) = match norm {
            Norm::AfterMixer(_) => (Residual::BetweenLayers, Site::AttentionResidual),
            _ => (Residual::AfterMixer, Site::FeedForwardResidual),
        };
        let addend = if config.is_encoder() { Residual::AfterMixer } else { addend };
        Self { addend: Some(addend), site, point: config.residual_point as i32 }
    }
}
