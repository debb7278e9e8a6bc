use std::sync::Arc;

use bevy::asset::AssetLoadError;

/// Why a talker [failed](crate::Failed).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TalkError {
    /// The library refused something, or its work failed.
    #[error(transparent)]
    Library(#[from] superslm::Error),
    /// The talker's model, embedder or lore did not load, so it will never talk.
    #[error(transparent)]
    Asset(Arc<AssetLoadError>),
    /// The talker was asked, although it could not be built.
    #[error("this talker could not be built: its first error said why")]
    NotBuilt,
    /// A request or a turn was dropped, because 1,024 were waiting already. A save that has more is refused too.
    #[error("the talker has {MOST_QUEUED} requests and turns waiting, which is the most that it takes")]
    QueueFull,
}

pub(crate) const MOST_QUEUED: usize = 1024;
