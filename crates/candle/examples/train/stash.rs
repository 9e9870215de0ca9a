//! What the forward pass keeps of a ReLU's result for the backward pass.

use candle_core::{DType, Result, Tensor};
use purlin_candle::{Compressed, Quality};

pub enum Stash {
    Whole(Tensor),
    /// Small positive values decode to zero, so which were positive is kept apart, in one bit each.
    Compressed {
        values: Compressed,
        mask: Tensor,
    },
}

impl Stash {
    /// The number of elements is a multiple of 8.
    pub fn compress(y: &Tensor) -> Result<Self> {
        let bits = Tensor::from_iter((0..8).map(|bit| 1u8 << bit), y.device())?;
        let mask =
            y.gt(0.0)?.reshape(((), 8))?.broadcast_mul(&bits)?.to_dtype(DType::U32)?.sum(1)?.to_dtype(DType::U8)?;
        Ok(Self::Compressed { values: Compressed::new(y, Quality::Refit)?, mask })
    }

    pub fn values(&self) -> Result<Tensor> {
        match self {
            Self::Whole(y) => Ok(y.clone()),
            Self::Compressed { values, .. } => values.restore(),
        }
    }

    /// `gradient` where the ReLU let its input through, and zero elsewhere.
    pub fn let_through(&self, gradient: &Tensor) -> Result<Tensor> {
        let was_positive = match self {
            Self::Whole(y) => y.gt(0.0)?,
            Self::Compressed { mask, .. } => {
                let bits_of_each_byte = (0..=u8::MAX).flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1));
                let table = Tensor::from_iter(bits_of_each_byte, mask.device())?.reshape((256, 8))?;
                // As a u8, the index 255 would mean a row of zeros to candle.
                table.index_select(&mask.to_dtype(DType::U32)?, 0)?.reshape(gradient.shape())?
            }
        };
        let zeros = Tensor::zeros((), gradient.dtype(), gradient.device())?.broadcast_as(gradient.shape())?;
        was_positive.where_cond(gradient, &zeros)
    }
}

#[test]
fn the_mask_is_exact() -> Result<()> {
    let device = candle_core::Device::cuda_if_available(0)?;
    let y = Tensor::arange(0f32, 64.0, &device)?.affine(0.25, 0.001)?.sin()?.relu()?.reshape((4, 16))?;
    let passed = |stash: Stash| stash.let_through(&y.ones_like()?)?.to_vec2::<f32>();
    assert_eq!(passed(Stash::compress(&y)?)?, passed(Stash::Whole(y.clone()))?);
    Ok(())
}
