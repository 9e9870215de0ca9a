//! The kernel's parameter, with the maps by which TMA finds the operands.

use purlin_core::internal::{Divisor, TensorMap, WindowWalk};
use purlin_core::{DType, Gpu, Result};

use super::Wgmma;
use crate::aligned::{Tensor, image, k_outermost, tensors};
use crate::cut::{Cut, packed_pitch};
use crate::mirrored::factors::Factors;
use crate::mirrored::product::{Destination, Matrix};
use crate::mirrored::wgmma_block::{Sharers, TmaStores, WgmmaParams};
use crate::mirrored::window::Window as WindowParams;
use crate::problem::Arithmetic;

/// Weights that take more than one of this many shares of L2 would crowd out the operands of other kernels.
const L2_SHARES: usize = 3;

/// `count` blocks whose ranks are `step` apart.
fn sharers(count: usize, step: usize) -> Sharers {
    Sharers { shift: count.ilog2(), ranks: (0..count).map(|block| 1 << (block * step)).sum() }
}

/// Y and whether it is transposed, if TMA can store it.
fn stored_by_tma(tiling: &Wgmma, Cut { problem, shape, .. }: &Cut, to: &Destination) -> Option<(Tensor, bool)> {
    // Splits deal a tile out by warps or by strips, and columns take a whole warpgroup.
    let rows = to.quads().filter(|_| tiling.split_k <= 2).map(|y| (y, false));
    let columns = || to.row_quads().filter(|_| tiling.split_k == 1 && tiling.taps == 1).map(|y| (y, true));
    let ((y, dtype), transposed) = rows.or_else(columns)?;
    let y = Tensor::new(y, dtype, [problem.batch * shape.slices as usize, problem.m, problem.n], transposed);
    // TMA stores whole 16-byte words at the end of a row.
    let fits = dtype != DType::F32 && !problem.gated && y.has_aligned_rows() && y.shape[2].is_multiple_of(8);
    fits.then_some((y, transposed))
}

pub(super) fn params(tiling: &Wgmma, gpu: &Gpu, cut: &Cut, mut factors: Factors) -> Result<WgmmaParams> {
    let (problem, card, columns) = (&cut.problem, gpu.info(), cut.variant.tile[1]);
    let (arithmetic, element_bytes) = (problem.arithmetic(), problem.dtype.size_bytes());
    let [x, mut w] = tensors(cut, factors.x, factors.w);
    let pitch = packed_pitch(problem.k, element_bytes);
    if let Some(layout) = cut.split_layout() {
        let [batch, row, _] = factors.split.parts.strides();
        let halves = Matrix::new(factors.split.parts.base, [2 * batch, 2 * row, 1]);
        w = Tensor::new(halves, DType::F16, [problem.batch, problem.n, 2 * layout.pitch()], false);
    } else if problem.packed {
        // TMA is much slower on rows that end within its box, so it reads the padding too.
        w.shape[2] = pitch;
    }
    let packed_bytes = problem.matrices(problem.w) * problem.n * pitch * element_bytes;
    if problem.packed && packed_bytes <= card.l2_bytes / L2_SHARES {
        factors.prefetch_bytes = packed_bytes as u32;
    }

    let ([x_transposed, w_transposed], tf32) = (k_outermost(cut), arithmetic == Arithmetic::Tf32);
    let ([cluster, clusters, _], [down, across]) = (cut.launch.grid, tiling.multicast);
    let image_strides = factors.window.image_strides();
    let x_map = match problem.window.zip(image(cut, factors.x, image_strides)) {
        Some((window, image)) => {
            let window = if tiling.taps > 1 { window.as_lines() } else { window };
            factors.window = WindowParams::new(&window, problem.batch, image_strides);
            let walk = WindowWalk {
                corners: window.corners(),
                stride: window.stride,
                pixels: if window.sums_pixels { arithmetic.depth() } else { tiling.x_rows(problem) / across },
                has_five_axes: factors.window.has_five_axes != 0,
            };
            TensorMap::windows(gpu, &image, &walk)?
        }
        None => x.map(gpu, if x_transposed { arithmetic.depth() } else { tiling.rows } / across, 128, tf32)?,
    };
    let box_row_bytes = if columns.is_multiple_of(64) { 128 } else { 64 };
    let (w_rows, w_row_bytes) = if w_transposed { (64, box_row_bytes) } else { (columns, 128) };
    let (tma_stores, y_map) = match stored_by_tma(tiling, cut, &factors.to) {
        Some((y, false)) => (TmaStores::Rows, y.map(gpu, 16, box_row_bytes, false)?),
        Some((y, true)) => (TmaStores::Columns, y.map(gpu, 16, 128, false)?),
        None => (TmaStores::None, TensorMap::default()),
    };
    let w_readers = cut.shape.tiles_m as usize * down * problem.batch / problem.matrices(problem.w).max(1);
    Ok(WgmmaParams {
        x_map,
        w_map: w.map(gpu, w_rows / down, w_row_bytes, tf32)?,
        y_map,
        factors,
        tile_rows: tiling.rows as u32,
        stages: tiling.shared.stages as u32,
        team: (down * across) as u32,
        x_sharers: sharers(across, down),
        w_sharers: sharers(down, 1),
        splits: Divisor::new(tiling.split_k),
        staging_offset: tiling.shared.staging_offset as u32,
        slots_offset: tiling.shared.slots_offset as u32,
        terms_offset: tiling.shared.terms[0] as u32,
        terms_end: tiling.shared.terms[1] as u32,
        x_k_outermost: x_transposed.into(),
        w_k_outermost: w_transposed.into(),
        tma_stores,
        prefetchers: card.clusters[cluster as usize - 1].saturating_sub(clusters).min(clusters) * cluster,
        taps: tiling.taps as u32,
        line_outputs: problem.window.map_or(0, |window| window.output[2] as u32),
        x_rows: tiling.x_rows(problem) as u32,
        streams_w: (w_readers == 1 && problem.w_bytes() > card.l2_bytes / L2_SHARES).into(),
        keeps_w: tiling.shared.keeps_w.into(),
    })
}
