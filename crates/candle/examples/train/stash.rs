//! What the forward pass keeps of a ReLU's result for the backward pass.

use candle_core::{Result, Tensor};
use purlin_candle::{Compressed, Quality};

pub enum Stash {
    Whole(Tensor),
    Compressed(Compressed),
}

impl Stash {
    pub fn compress(y: &Tensor) -> Result<Self> {
        Compressed::new(y, Quality::Refit).map(Self::Compressed)
    }

    /// Just those are positive that were, so they give the ReLU's mask too.
    pub fn values(self) -> Result<Tensor> {
        match self {
            Self::Whole(y) => Ok(y),
            Self::Compressed(stash) => stash.restore(),
        }
    }
}
