//! The parameter of the Hopper product, and its operands as TMA sees them.

use purlin_core::internal::{Divisor, MapSource, Swizzle, TensorMap, WindowWalk};
use purlin_core::{DType, Gpu, Result};

use super::Factors;
use crate::engine::launcher::Addresses;
use crate::engine::planner::{Schedule, packed_pitch};
use crate::engine::variants::Arithmetic;
use crate::matrix::{Destination, Matrix};

/// Mirrors `Sharers` in `wgmma_block.cuh`.
#[derive(Debug)]
#[repr(C)]
struct Sharers {
    shift: u32,
    ranks: u32,
}

impl Sharers {
    /// `count` blocks whose ranks are `step` apart.
    fn new(count: usize, step: usize) -> Self {
        Self { shift: count.ilog2(), ranks: (0..count).map(|block| 1 << (block * step)).sum() }
    }
}

/// Mirrors `TmaStores` in `wgmma_block.cuh`.
#[derive(Debug)]
#[repr(u32)]
enum TmaStores {
    None,
    Rows,
    Columns,
}

/// Mirrors `WgmmaParams` in `wgmma_block.cuh`.
#[derive(Debug)]
#[repr(C)]
pub(in crate::engine) struct WgmmaParams {
    x_map: TensorMap,
    w_map: TensorMap,
    y_map: TensorMap,
    factors: Factors,
    tile_rows: u32,
    stages: u32,
    team: u32,
    x_sharers: Sharers,
    w_sharers: Sharers,
    splits: Divisor,
    staging_offset: u32,
    slots_offset: u32,
    terms: [u32; 2],
    k_outermost: [u32; 2],
    tma_stores: TmaStores,
    prefetchers: u32,
    taps: u32,
    line_outputs: u32,
    x_rows: u32,
    streams_w: u32,
    keeps_w: u32,
}

const _: () = assert!(size_of::<WgmmaParams>() == 960);

/// A batch of matrices as TMA sees it: the last axis is the adjacent one.
#[derive(Debug, Clone, Copy)]
pub(in crate::engine) struct Tensor {
    address: u64,
    dtype: DType,
    shape: [usize; 3],
    strides: [usize; 3],
}

impl Tensor {
    /// `shape` is batch, rows and columns, whether or not the matrices are stored `transposed`.
    pub(in crate::engine) fn new(
        matrix: Matrix,
        dtype: DType,
        [batch, rows, columns]: [usize; 3],
        transposed: bool,
    ) -> Self {
        let (matrix, [outer, inner]) =
            if transposed { (matrix.transposed(), [columns, rows]) } else { (matrix, [rows, columns]) };
        let [batch_stride, pitch, step] = matrix.strides.map(|stride| stride as usize);
        let (batch, batch_stride) = if batch_stride == 0 { (1, pitch) } else { (batch, batch_stride) };
        Self { address: matrix.address, dtype, shape: [batch, outer, inner], strides: [batch_stride, pitch, step] }
    }

    /// Whether TMA, and so cp.async too, can address it.
    pub(in crate::engine) fn has_aligned_rows(&self) -> bool {
        self.strides[1] >= self.shape[2] && self.source(false).fits()
    }

    fn source(&self, round_to_tf32: bool) -> MapSource<3> {
        MapSource { address: self.address, dtype: self.dtype, shape: self.shape, strides: self.strides, round_to_tf32 }
    }

    /// The map for tiles of `rows` rows of `row_bytes`, which are 64 or 128.
    fn map(&self, gpu: &Gpu, rows: usize, row_bytes: usize, round_to_tf32: bool) -> Result<TensorMap> {
        let tile = [1, rows as u32, (row_bytes / self.dtype.size_bytes()) as u32];
        let swizzle = if row_bytes == 64 { Swizzle::Bytes64 } else { Swizzle::Bytes128 };
        TensorMap::tiled(gpu, &self.source(round_to_tf32), tile, swizzle)
    }
}

impl Schedule {
    /// Whether the kernel finds X and W with K outermost.
    pub(in crate::engine) fn k_outermost(&self) -> [bool; 2] {
        let w_in_place = !self.copies[1] && self.split_layout().is_none();
        [self.problem.x.transposed && !self.copies[0], self.problem.w.transposed && w_in_place]
    }

    /// The image under the windows, as groups, images, lines, pixels and channels.
    fn image(&self, x: Matrix, [image, line]: [u64; 2]) -> Option<MapSource<5>> {
        let (problem, [group, pixel, channel]) = (&self.problem, x.strides);
        let window = problem.window?;
        let shape = [problem.batch, window.images, window.input[0], window.input[1], window.channels];
        let strides = [group, image, line, pixel, channel];
        // The step along an axis of one cell may be anything, but TMA checks it.
        let strides = std::array::from_fn(|axis| if shape[axis] == 1 && axis < 4 { 8 } else { strides[axis] as usize });
        Some(MapSource {
            address: x.address,
            dtype: problem.dtype,
            shape,
            strides,
            round_to_tf32: self.arithmetic() == Arithmetic::Tf32,
        })
    }

    /// Whether a kernel that needs aligned rows can read those of the operands that are not copied.
    pub(in crate::engine) fn can_read(&self, operands: &Addresses<'_>) -> bool {
        let [x, w] = self.tensors(operands.x, operands.w);
        let x_is_aligned =
            self.image(operands.x, operands.image_strides).map_or_else(|| x.has_aligned_rows(), |image| image.fits());
        (self.copies[0] || x_is_aligned) && (self.copies[1] || self.split_layout().is_some() || w.has_aligned_rows())
    }

    /// Y and whether it is transposed, if TMA can store it.
    fn stored_by_tma(&self, to: &Destination) -> Option<(Tensor, bool)> {
        let Self { problem, tiling, shape, .. } = self;
        // Splits deal a tile out by warps or by strips, and columns take a whole warpgroup.
        let rows = to.quads().filter(|_| tiling.splits <= 2).map(|y| (y, false));
        let columns = || to.row_quads().filter(|_| tiling.splits == 1 && tiling.taps == 1).map(|y| (y, true));
        let ((y, dtype), transposed) = rows.or_else(columns)?;
        let y = Tensor::new(y, dtype, [problem.batch * shape.slices as usize, problem.m, problem.n], transposed);
        // TMA stores whole 16-byte words at the end of a row.
        (dtype != DType::F32 && y.has_aligned_rows() && y.shape[2].is_multiple_of(8)).then_some((y, transposed))
    }

    /// X and W as the kernel reads them.
    pub(in crate::engine) fn tensors(&self, x: Matrix, w: Matrix) -> [Tensor; 2] {
        let (problem, [x_transposed, w_transposed]) = (&self.problem, self.k_outermost());
        [
            Tensor::new(x, problem.dtype, [problem.batch, problem.m, problem.k], x_transposed),
            Tensor::new(w, problem.dtype, [problem.batch, problem.n, problem.k], w_transposed),
        ]
    }
}

impl WgmmaParams {
    pub(in crate::engine) fn new(gpu: &Gpu, schedule: &Schedule, factors: Factors) -> Result<Self> {
        let (problem, tiling, columns) = (&schedule.problem, &schedule.tiling, schedule.variant.tile[1]);
        let [x, mut w] = schedule.tensors(factors.x, factors.w);
        if let Some(layout) = schedule.split_layout() {
            let Matrix { address, strides: [batch, row, _] } = factors.split.parts;
            let halves = Matrix { address, strides: [2 * batch, 2 * row, 1] };
            w = Tensor::new(halves, DType::F16, [problem.batch, problem.n, 2 * layout.pitch()], false);
        } else if schedule.has_packed_w() {
            // TMA is much slower on rows that end within its box, so it reads the padding too.
            w.shape[2] = packed_pitch(problem.k, problem.dtype.size_bytes());
        }
        let [x_transposed, w_transposed] = schedule.k_outermost();
        let tf32 = schedule.arithmetic() == Arithmetic::Tf32;
        let ([cluster, clusters, _], [down, across]) = (schedule.launch.grid, tiling.team);
        let x_map = match tiling.walked(problem).window.zip(schedule.image(factors.x, factors.window.image_strides)) {
            Some((window, image)) => {
                let walk = WindowWalk {
                    corners: window.corners(),
                    stride: window.stride,
                    pixels: tiling.x_rows(problem) / across,
                };
                TensorMap::windows(gpu, &image, &walk)?
            }
            None => {
                x.map(gpu, if x_transposed { schedule.arithmetic().depth() } else { tiling.rows } / across, 128, tf32)?
            }
        };
        let box_row_bytes = if columns.is_multiple_of(64) { 128 } else { 64 };
        let (w_rows, w_row_bytes) = if w_transposed { (64, box_row_bytes) } else { (columns, 128) };
        let (tma_stores, y_map) = match schedule.stored_by_tma(&factors.to) {
            Some((y, false)) => (TmaStores::Rows, y.map(gpu, 16, box_row_bytes, false)?),
            Some((y, true)) => (TmaStores::Columns, y.map(gpu, 16, 128, false)?),
            None => (TmaStores::None, TensorMap::default()),
        };
        Ok(Self {
            x_map,
            w_map: w.map(gpu, w_rows / down, w_row_bytes, tf32)?,
            y_map,
            factors,
            tile_rows: tiling.rows as u32,
            stages: schedule.shared.stages as u32,
            team: tiling.team_blocks() as u32,
            x_sharers: Sharers::new(across, down),
            w_sharers: Sharers::new(down, 1),
            splits: Divisor::new(tiling.splits),
            staging_offset: schedule.shared.staging_offset as u32,
            slots_offset: schedule.shared.slots_offset as u32,
            terms: schedule.shared.terms.map(|offset| offset as u32),
            prefetchers: gpu.info().clusters[cluster as usize - 1].saturating_sub(clusters).min(clusters) * cluster,
            k_outermost: [x_transposed.into(), w_transposed.into()],
            tma_stores,
            taps: tiling.taps as u32,
            line_outputs: problem.window.map_or(0, |window| window.output[1] as u32),
            x_rows: tiling.x_rows(problem) as u32,
            keeps_w: schedule.shared.keeps_w.into(),
            streams_w: schedule.streams_w(gpu.info()).into(),
        })
    }
}
