//! Where sums go, and what happens to them on the way.

use purlin_core::internal::Output;
use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, finish_streams, load, store};

use crate::activation::{Ramp, activate};
use crate::block::{Block, BlockMut, Tensor};
use crate::copy::copy;
use crate::parts::Parts;
use purlin_layer::{Activation, internal::ResidualOrder};

/// How many addends are widened at once.
pub(super) const WIDENED_LEN: usize = 2048;

/// An output of this size pushes itself out of most caches, so it may as well be written past them.
const STREAMED_BYTES: usize = 16 << 20;

/// What is added to the scaled sums.
#[derive(Debug, Clone, Copy)]
pub enum Addend<'a> {
    Nothing,
    Residual(Tensor<'a>, ResidualOrder),
    /// The output's old values, times this.
    OldOutput(f32),
}

/// A direction through the output, whose axes are images, rows, columns and features.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Along {
    Rows = 1,
    /// Along a row, and on into the next row, sheet and image.
    Pixels = 2,
    Features = 3,
}

/// The outputs of one matrix of sums.
#[derive(Debug, Clone, Copy)]
pub struct Region {
    /// The first pixel, counted through all images.
    pub pixel: usize,
    /// The first feature.
    pub feature: usize,
    /// Where the matrix's rows and columns lead. One is `Pixels`.
    pub axes: [Along; 2],
    pub sizes: [usize; 2],
}

/// What a kernel does to finished sums while it has them in registers. By default that is nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct Finish {
    pub ramp: Option<Ramp>,
    /// The sums are the outputs, and nothing touches them again before the thread has finished its streams.
    pub(super) streams: bool,
}

/// The output of one run, which its tasks share: `y = finish(alpha * sums)`.
#[derive(Debug)]
pub struct Outputs<'a> {
    level: Level,
    y: Tensor<'a>,
    /// The sheets, rows and columns of an image.
    image: [usize; 3],
    /// After each multiple of this many pixels, the step to the next may differ.
    run_len: usize,
    alpha: f32,
    addend: Addend<'a>,
    activation: Activation,
    /// Each two sums of a row make one output: this function of the first, times the second.
    gate: Option<Activation>,
    /// One for each feature. It is added to the scaled sums.
    bias: Option<Tensor<'a>>,
    /// The whole epilogue, if a kernel can apply it.
    fused: Option<Finish>,
}

impl<'a> Outputs<'a> {
    /// `strides` are those of `y`, which is not empty, in the order of [`Along`].
    pub fn new<const RANK: usize>(
        level: Level,
        (y, strides): (&'a mut Output<'_, RANK>, [usize; 4]),
        [height, width]: [usize; 2],
        (alpha, addend, activation): (f32, Addend<'a>, Activation),
    ) -> Self {
        let (ramp, bytes) = (Ramp::of(activation), y.shape().iter().product::<usize>() * y.dtype().size_bytes());
        let fuses =
            alpha == 1.0 && matches!(addend, Addend::Nothing) && (ramp.is_some() || activation == Activation::Identity);
        let fused = fuses.then_some(Finish { ramp, streams: bytes >= STREAMED_BYTES });
        let (y, image) = (Tensor::of_output(y, strides), [1, height, width]);
        Self { level, y, image, run_len: 1, alpha, addend, activation, gate: None, bias: None, fused }.with_depth(1, 0)
    }

    /// Gives each image `depth` sheets of rows and columns, which are `stride` apart in the output.
    #[must_use]
    pub fn with_depth(mut self, depth: usize, stride: usize) -> Self {
        (self.image[0], self.y.depth_stride) = (depth, stride);
        let [_, height, width] = self.image;
        let run_len = |&Tensor { strides: [image, row, column, _], depth_stride, .. }| match () {
            () if height > 1 && row != column.saturating_mul(width) => width,
            () if depth > 1 && depth_stride != column.saturating_mul(height * width) => height * width,
            () if image != column.saturating_mul(depth * height * width) => depth * height * width,
            () => usize::MAX,
        };
        let addends = if let Addend::Residual(residual, _) = &self.addend { residual } else { &self.y };
        Self { run_len: run_len(&self.y).min(run_len(addends)), ..self }
    }

    /// Makes the activation a gate. Regions then count sums, and have an even number of them along their rows.
    #[must_use]
    pub fn gated(self) -> Self {
        Self { gate: Some(self.activation), activation: Activation::Identity, fused: None, ..self }
    }

    /// Adds a value for each feature to the scaled sums. Regions then have up to 2048 features along their rows.
    #[must_use]
    pub fn with_bias(self, bias: Tensor<'a>) -> Self {
        Self { bias: Some(bias), fused: None, ..self }
    }

    /// For kernels that ignore their [`Finish`].
    pub(super) fn without_ramp(self) -> Self {
        Self { fused: self.fused.filter(|finish| finish.ramp.is_none()), ..self }
    }

    /// Whether the pixels of an image's sheet are evenly spaced, so that a region of several rows needs no copy.
    pub fn joins_rows(&self) -> bool {
        self.run_len > self.image[2]
    }

    /// Has `sum` fill f32 rows with the region's sums, and turns those into outputs.
    ///
    /// The rows are the output's own if possible, and otherwise in `room`. `sum` applies the [`Finish`] last.
    ///
    /// # Safety
    /// The region lies within the output, and overlaps none that another thread produces.
    pub unsafe fn produce(&self, mut region: Region, room: &mut [f32], sum: impl FnOnce(BlockMut<'_>, Finish)) {
        let along = usize::from(region.axes[1] == Along::Pixels);
        let finish = self.fused.unwrap_or_default();
        let run_from = |pixel: usize| self.run_len - pixel % self.run_len;
        let may_overwrite = self.gate.is_none() && !matches!(self.addend, Addend::OldOutput(_));
        if run_from(region.pixel) >= region.sizes[along] && may_overwrite {
            let block = self.block(&self.y, region);
            if block.has_f32_rows() {
                // SAFETY: the caller's promise, and a bound output holds no element twice.
                let mut sums = unsafe { BlockMut::claim(block) };
                sum(sums.reborrow(), finish);
                if finish.streams {
                    finish_streams();
                }
                return self.finish(region, sums);
            }
        }
        let mut sums = BlockMut::new(room, region.sizes, region.sizes[1]);
        sum(sums.reborrow(), Finish { streams: false, ..finish });
        if let Some(activation) = self.gate {
            dispatch!(self.level, simd => gate(simd, sums.reborrow(), activation));
            (region.feature, region.sizes[1]) = (region.feature / 2, region.sizes[1] / 2);
        }
        let mut done = 0;
        while done < region.sizes[along] {
            let (mut ranges, pixel) = (region.sizes.map(|size| 0..size), region.pixel + done);
            ranges[along] = done..done + run_from(pixel).min(region.sizes[along] - done);
            done = ranges[along].end;
            let mut sums = sums.part(ranges);
            let piece = Region { pixel, sizes: sums.sizes(), ..region };
            self.finish(piece, sums.reborrow());
            // SAFETY: as above.
            copy(self.level, sums.as_block(), unsafe { BlockMut::claim(self.block(&self.y, piece)) });
        }
    }

    fn block(&self, tensor: &Tensor<'a>, Region { pixel, feature, axes, sizes }: Region) -> Block<'a> {
        let ([depth, height, width], steps) = (self.image, axes.map(|axis| tensor.strides[axis as usize]));
        let (row, sheet) = (pixel / width, pixel / width / height);
        let first = [tensor.offset_of(sheet / depth, sheet % depth), row % height, pixel % width, feature];
        tensor.by_offsets().block(first, sizes, steps)
    }

    /// Applies the epilogue, unless the kernel has, to the sums of a region whose pixels are evenly spaced.
    fn finish(&self, region: Region, mut sums: BlockMut<'_>) {
        let (addends, beta, order) = match &self.addend {
            _ if self.fused.is_some() => return,
            Addend::Nothing => return self.apply(sums, region.feature, None),
            Addend::Residual(residual, order) => (self.block(residual, region), 1.0, *order),
            Addend::OldOutput(beta) => (self.block(&self.y, region), *beta, ResidualOrder::BeforeActivation),
        };
        if addends.has_f32_rows() {
            return self.apply(sums, region.feature, Some((addends, beta, order)));
        }
        let mut widened = [0.0; WIDENED_LEN];
        for columns in Parts::new(region.sizes[1], 16, WIDENED_LEN / 16).iter() {
            for rows in Parts::new(region.sizes[0], 1, WIDENED_LEN / columns.len()).iter() {
                let mut widened = BlockMut::new(&mut widened, [rows.len(), columns.len()], columns.len());
                let ranges = [rows, columns.clone()];
                copy(self.level, addends.part(ranges.clone()), widened.reborrow());
                self.apply(sums.part(ranges), region.feature + columns.start, Some((widened.as_block(), beta, order)));
            }
        }
    }

    fn apply(&self, sums: BlockMut<'_>, feature: usize, addends: Option<(Block<'_>, f32, ResidualOrder)>) {
        let widen = |bias: Tensor<'_>| {
            let (mut values, sizes) = ([0.0; WIDENED_LEN], [1, sums.sizes()[1]]);
            let block = bias.block([0, 0, 0, feature], sizes, [0, bias.strides[3]]);
            copy(self.level, block, BlockMut::new(&mut values, sizes, WIDENED_LEN));
            values
        };
        let bias = self.bias.map(widen);
        let bias = bias.as_ref().map(|values| &values[..]);
        dispatch!(self.level, simd => apply(simd, sums, self.alpha, bias, addends, self.activation));
    }
}

#[inline(always)]
fn apply<S: Simd>(
    simd: S,
    mut sums: BlockMut<'_>,
    alpha: f32,
    bias: Option<&[f32]>,
    addends: Option<(Block<'_>, f32, ResidualOrder)>,
    activation: Activation,
) {
    let lanes = S::f32s::LEN;
    for row in 0..sums.sizes()[0] {
        let addends = addends.as_ref().map(|(block, beta, order)| (block.row::<f32>(row), *beta, *order));
        for (index, slots) in sums.row::<f32>(row).chunks_mut(lanes).enumerate() {
            let mut value = load(simd, slots) * alpha;
            if let Some(bias) = bias {
                value += load(simd, &bias[index * lanes..]);
            }
            if let Some((addends, beta, ResidualOrder::BeforeActivation)) = addends {
                value = load(simd, &addends[index * lanes..]).mul_add(beta, value);
            }
            value = activate(simd, activation, value);
            if let Some((addends, _, ResidualOrder::AfterActivation)) = addends {
                value += load(simd, &addends[index * lanes..]);
            }
            store(simd, value, slots);
        }
    }
}

/// Leaves each row's outputs in its first half.
#[inline(always)]
fn gate<S: Simd>(simd: S, mut sums: BlockMut<'_>, activation: Activation) {
    let (lanes, [rows, columns]) = (S::f32s::LEN, sums.sizes());
    for row in 0..rows {
        let row = sums.row::<f32>(row);
        for first in (0..columns / 2).step_by(lanes) {
            let [mut gates, mut values] = [[0.0; MAX_LANES]; 2];
            for (lane, pair) in row[2 * first..].chunks_exact(2).take(lanes).enumerate() {
                (gates[lane], values[lane]) = (pair[0], pair[1]);
            }
            let outputs = activate(simd, activation, load(simd, &gates)) * load(simd, &values);
            store(simd, outputs, &mut row[first..columns / 2]);
        }
    }
}
