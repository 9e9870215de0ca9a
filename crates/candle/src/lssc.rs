//! Tensors that are compressed with LSSC.

use candle_core::{DType, Tensor, Var};
use purlin_lssc::{Lssc, Operands, Quality};

use crate::error::Result;
use crate::graph;
use crate::site::{Site, merge_leading, purlin_dtype};

const WORD: purlin_core::DType = purlin_core::DType::U16;

/// An f16, bf16 or f32 tensor in 10 bytes for each 4x4 block of its last two axes. The codec is lossy, but
/// `restored > 0` is exactly `x > 0`.
///
/// It keeps neither the tensor nor its graph alive. If the tensor had a graph, `backward` through the restored one fails.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use purlin_candle::{Compressed, Quality};
///
/// let stash = Compressed::new(&Tensor::new(&[[0f32, 1.2], [1.9, 3.0]], &Device::Cpu)?, Quality::Ccv)?;
/// assert_eq!(stash.restore()?.to_vec2::<f32>()?, [[0.0, 1.0], [2.0, 3.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Compressed {
    codec: Lssc,
    dtype: DType,
    /// Pairs of words, since candle has no u16.
    words: Tensor,
    /// The sign plane's words, as f16.
    signs: Option<Tensor>,
    /// An f64 that has the bits of a u64, which candle lacks too.
    counter: Tensor,
    was_tracked: bool,
}

impl Compressed {
    /// Encodes `x`, which has two axes or more, on its device.
    pub fn new(x: &Tensor, quality: Quality) -> candle_core::Result<Self> {
        Ok(Self::encode(x, quality)?)
    }

    /// Frees the sign plane, a fifth of the stash. The tensor then restores as the plain decoder gives it.
    #[must_use]
    pub fn without_signs(self) -> Self {
        Self { signs: None, ..self }
    }

    /// Decodes the tensor, in its shape and type.
    pub fn restore(&self) -> candle_core::Result<Tensor> {
        Ok(self.decode()?)
    }

    /// The size of the compressed tensor.
    pub fn size_bytes(&self) -> usize {
        self.codec.packed_bytes() + self.signs.as_ref().map_or(0, Tensor::elem_count) * size_of::<u16>()
    }

    /// How many blocks held NaN, an infinity or an f32 beyond f16's range, which are not kept. It waits for a GPU.
    pub fn non_finite_blocks(&self) -> candle_core::Result<u64> {
        self.counter.to_scalar::<f64>().map(f64::to_bits)
    }

    fn encode(x: &Tensor, quality: Quality) -> Result<Self> {
        let codec = Lssc::new(x.dims())?.dtype(purlin_dtype(x.dtype())?)?.quality(quality);
        let (site, planes) = (Site::of(x)?, merge_leading(&x.detach(), x.rank().saturating_sub(3))?);
        let (mut plan, pairs) = (codec.plan_encode(&site.device)?, [codec.packed_len() / 2]);
        let blocks = [codec.signs_len()];
        let (counter, (signs, words)) = site.update(&Tensor::zeros(1, DType::F64, x.device())?, |counter| {
            site.write_and(DType::F16, &blocks, |signs| {
                site.write(DType::U32, &pairs, |words| {
                    let (words, signs) = (words.reinterpret(WORD)?, signs.reinterpret(WORD)?);
                    let counter = counter.reinterpret(purlin_core::DType::U64)?;
                    site.read(&planes, |x| {
                        Ok(plan.run_with(Operands::new(x, words).keep_signs(signs).count_non_finite(counter))?)
                    })
                })
            })
        })?;
        let (words, counter) = (graph::untracked(words, &pairs), graph::untracked(counter, &[]));
        let signs = Some(graph::untracked(signs, &blocks));
        Ok(Self { codec, dtype: x.dtype(), words, signs, counter, was_tracked: x.track_op() })
    }

    fn decode(&self) -> Result<Tensor> {
        let (site, shape) = (Site::of(&self.words)?, self.codec.shape());
        let mut plan = self.codec.plan_decode(&site.device)?;
        let y = site.write(self.dtype, shape, |y| {
            site.read(&self.words, |words| {
                let words = words.reinterpret(WORD)?;
                site.read_optional(self.signs.as_ref(), |signs| match signs {
                    Some(signs) => Ok(plan.run_with_signs(words, signs.reinterpret(WORD)?, y)?),
                    None => Ok(plan.run(words, y)?),
                })
            })
        })?;
        if !self.was_tracked {
            return Ok(graph::untracked(y, shape));
        }
        // A variable of its own draws `backward` here, as the tensor's graph would have.
        let anchor = Var::zeros((), self.dtype, self.words.device())?;
        Ok(graph::without_gradient("purlin's LSSC", y, shape, &anchor)?)
    }
}
