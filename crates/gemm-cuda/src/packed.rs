//! A layer's weights on a GPU.

use purlin_core::internal::{Memory, element_count};
use purlin_core::{DType, Gpu, Result};
use purlin_layer::Precision;
use purlin_layout::{Rearrange, Side};

use crate::cut::packed_pitch;
use crate::matrix::MAX_TILE_COLUMNS;
use crate::mirrored::product::Matrix;
use crate::mirrored::split::SplitWeights;
use crate::mirrored::split_rows::SplitWeightsParams;
use crate::mirrored::window::Images;
use crate::split_weights::{SplitLayout, WeightSplitter};

#[derive(Debug)]
pub struct PackedWeights {
    layout: SplitLayout,
    dtype: DType,
    rearrange: Rearrange,
    /// `[matrices, n, k]` in the layer's type, with aligned rows.
    exact: Memory,
    /// For the default f32 precision, whose repairs need the exact weights too.
    split: Option<(WeightSplitter, Memory)>,
    bias: Option<Memory>,
}

impl PackedWeights {
    /// Zeros for `matrices` matrices of `n` rows of `k`. Each size is at most 2^30, and so is `matrices * n`.
    pub fn allocate(
        gpu: &Gpu,
        [matrices, n, k]: [usize; 3],
        dtype: DType,
        precision: Precision,
        has_bias: bool,
    ) -> Result<Self> {
        let layout = SplitLayout::whole([matrices, n, k]);
        let values = element_count("the packed weights", &[matrices, n, packed_pitch(k, dtype.size_bytes())])?;
        let split = || Ok((WeightSplitter::load(gpu)?, Memory::zeroed(gpu, layout.bytes())?));
        let bias_bytes = (matrices * n.next_multiple_of(4) + MAX_TILE_COLUMNS) * size_of::<f32>();
        Ok(Self {
            layout,
            dtype,
            rearrange: Rearrange::load(gpu)?,
            exact: Memory::zeroed(gpu, values * dtype.size_bytes())?,
            split: (dtype == DType::F32 && precision == Precision::F32 && k > 0).then(split).transpose()?,
            bias: has_bias.then(|| Memory::zeroed(gpu, bias_bytes)).transpose()?,
        })
    }

    /// Has `write` queue the copy of the weights into [`Self::exact`], and derives the other forms.
    /// Each row has `terms` values that are not padding.
    ///
    /// # Safety
    /// `bias` is valid memory of this GPU. Its sizes are `[matrices, n]`, or for one matrix any with `n` values in all.
    /// A `fence` follows before the next run.
    pub unsafe fn fill(
        &mut self,
        terms: usize,
        bias: Option<(Side<2>, [usize; 2])>,
        write: impl FnOnce(&Rearrange, Matrix) -> Result<()>,
    ) -> Result<()> {
        write(&self.rearrange, self.exact())?;
        if let Some((splitter, memory)) = &self.split {
            // SAFETY: `exact` is f32 of the layout's sizes, and `memory` was allocated for it.
            unsafe { splitter.launch(self.exact(), Images::default(), &self.layout, terms, memory.address()) }?;
        }
        let (Some((source, sizes)), Some((address, pitch))) = (bias, self.bias()) else { return Ok(()) };
        let strides = [if self.layout.matrices > 1 { pitch } else { sizes[1] }, 1];
        // SAFETY: both hold `matrices` rows of `n` values.
        unsafe { self.rearrange.launch(source, Side { address, strides, dtype: DType::F32 }, sizes) }
    }

    /// For a kernel that writes [`Self::exact`] and splits it too, in place of [`Self::fill`]. It is blank if there is no split form.
    pub fn splitting(&self, terms: usize) -> SplitWeightsParams {
        self.split
            .as_ref()
            .map(|(_, memory)| self.layout.params(self.exact(), terms, memory.address()))
            .unwrap_or_default()
    }

    pub fn exact(&self) -> Matrix {
        let SplitLayout { matrices, n, k, .. } = self.layout;
        Matrix::pitched(self.exact.address(), matrices, n, packed_pitch(k, self.dtype.size_bytes()))
    }

    pub fn split(&self) -> SplitWeights {
        self.split.as_ref().map(|(_, memory)| self.layout.at(memory.address())).unwrap_or_default()
    }

    /// The address of the f32 bias, and the step between the matrices' parts of it.
    pub fn bias(&self) -> Option<(u64, usize)> {
        self.bias.as_ref().map(|memory| (memory.address(), self.layout.n.next_multiple_of(4)))
    }
}
