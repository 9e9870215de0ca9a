//! The parameters of this crate's kernels. A valid problem's sizes all fit 32 bits.
#![forbid(unsafe_code)]

use purlin_core::DType;
use purlin_core::internal::Divisor;
use purlin_matmul::internal::{Epilogue, Matrix};

use super::views::Views;
use crate::geometry::{Axis, Layout};
use crate::planner::{Bundles, ColumnsTiling, LinesTiling, PIXEL_RUN, PatchTiling, PixelsTiling, RowsTiling};
use crate::problem::Problem;
use crate::weights::Storage;

/// `Params` in `params.cuh`.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Params {
    input: u64,
    output: u64,
    panels: u64,
    epilogue: Epilogue,
    /// Of the input, the output and the residual, in NCHW order.
    strides: [[u64; 4]; 3],
    /// The rows and the columns.
    axes: [[u32; 6]; 2],
    /// Images, groups, and a group's channels and filters.
    sizes: [u32; 4],
    input_type: DType,
    output_type: DType,
    block_filters: u32,
    padding: u32,
}

impl Params {
    pub(super) fn new(problem: &Problem, storage: &Storage, views: &Views) -> Self {
        let axis = |axis: Axis| {
            [axis.input, axis.output, axis.filter, axis.stride, axis.dilation, axis.pad_before].map(|size| size as u32)
        };
        let (layer, residual) = (&problem.layer, views.residual.map_or(views.output, |(residual, _)| residual));
        Self {
            input: views.input.address,
            output: views.output.address,
            panels: storage.panels.address(),
            epilogue: Epilogue::new(
                Some(storage.bias.address()),
                layer.activation,
                views.residual.map(|(view, order)| (view.address, order)),
            ),
            strides: [views.input, views.output, residual].map(|view| view.strides.map(|stride| stride as u64)),
            axes: [problem.rows, problem.columns].map(axis),
            sizes: [problem.batch, layer.groups, layer.group_channels(), layer.group_filters()].map(|size| size as u32),
            input_type: layer.dtype,
            output_type: layer.output_type(),
            block_filters: 0,
            padding: 0,
        }
    }

    pub(super) fn with_block_filters(self, filters: usize) -> Self {
        Self { block_filters: filters as u32, ..self }
    }

    /// With rows for columns. The weights keep their order only if the filter has one row.
    fn turned(self) -> Self {
        let strides = self.strides.map(|[image, channel, row, column]| [image, channel, column, row]);
        Self { strides, axes: [self.axes[1], self.axes[0]], ..self }
    }
}

/// `PointwiseParams` in `pointwise.cu`.
#[derive(Debug)]
#[repr(C)]
pub(super) struct PointwiseParams {
    base: Params,
    weights: u64,
    divisors: [Divisor; 2],
    weights_pitch: u32,
    runs: u32,
}

impl PointwiseParams {
    pub(super) fn new(base: Params, problem: &Problem, filter_tiles: usize, weights: Matrix) -> Self {
        let runs = problem.pixels() / PIXEL_RUN;
        Self {
            base,
            weights: weights.address,
            divisors: [runs / problem.batch, filter_tiles].map(Divisor::new),
            weights_pitch: weights.strides[1] as u32,
            runs: runs as u32,
        }
    }
}

/// `ColumnsParams` in `depthwise_columns.cu`.
#[derive(Debug)]
#[repr(C)]
pub(super) struct ColumnsParams {
    base: Params,
    weights: u64,
    weight_steps: [u32; 2],
    divisors: [Divisor; 6],
    threads: u32,
    channels_are_adjacent: u32,
}

impl ColumnsParams {
    pub(super) fn new(base: Params, problem: &Problem, tiling: &ColumnsTiling, weights: u64) -> Self {
        let (layer, ColumnsTiling { is_turned, filters, spacing, phases, row_tiles, threads }) =
            (&problem.layer, *tiling);
        let (base, columns) = if is_turned { (base.turned(), problem.rows) } else { (base, problem.columns) };
        Self {
            base,
            weights,
            weight_steps: layer.depthwise_steps().map(|step| step as u32),
            divisors: [layer.filters() / filters, columns.output, row_tiles, layer.group_filters(), spacing, phases]
                .map(Divisor::new),
            threads: threads as u32,
            channels_are_adjacent: (layer.layout == Layout::Nhwc).into(),
        }
    }
}

/// `LinesParams` in `depthwise_lines.cu`.
#[derive(Debug)]
#[repr(C)]
pub(super) struct LinesParams {
    base: Params,
    weights: u64,
    divisors: [Divisor; 4],
    all_segments: u32,
    pitch: u32,
    reach: u32,
    padding: u32,
}

impl LinesParams {
    pub(super) fn new(base: Params, problem: &Problem, tiling: &LinesTiling, weights: u64) -> Self {
        let layer = &problem.layer;
        let divisors =
            [tiling.segments[0], problem.rows.output, layer.filters(), layer.group_filters()].map(Divisor::new);
        let [all_segments, pitch, reach] = [tiling.segments[1], tiling.pitch, tiling.reach].map(|count| count as u32);
        Self { base, weights, divisors, all_segments, pitch, reach, padding: 0 }
    }
}

/// `RowsParams` in `depthwise_rows.cu`.
#[derive(Debug)]
#[repr(C)]
pub(super) struct RowsParams {
    base: Params,
    weights: u64,
    divisors: [Divisor; 4],
    threads: u32,
    padding: u32,
}

impl RowsParams {
    pub(super) fn new(base: Params, problem: &Problem, tiling: &RowsTiling, weights: u64) -> Self {
        let (layer, runs) = (&problem.layer, problem.columns.output / tiling.width);
        let divisors = [runs, tiling.row_tiles, layer.filters(), layer.group_filters()].map(Divisor::new);
        Self { base, weights, divisors, threads: tiling.threads as u32, padding: 0 }
    }
}

/// `PixelsParams` in `depthwise_pixels.cu`.
#[derive(Debug)]
#[repr(C)]
pub(super) struct PixelsParams {
    base: Params,
    weights: u64,
    divisors: [Divisor; 4],
    patch_pixels: u32,
    has_vectors: u32,
}

impl PixelsParams {
    pub(super) fn new(base: Params, views: &Views, tiling: &PixelsTiling, weights: u64) -> Self {
        let PixelsTiling { chunks, tiles, patch } = *tiling;
        Self {
            base,
            weights,
            divisors: [chunks, tiles[1], tiles[0], patch[1]].map(Divisor::new),
            patch_pixels: (patch[0] * patch[1]) as u32,
            has_vectors: views.input.has_runs_of_channels(16 / views.input.dtype.size_bytes()).into(),
        }
    }
}

/// `Bundles` in `patch.cuh`.
#[derive(Debug)]
#[repr(C)]
pub(super) struct BundlesParams {
    sizes: [u32; 4],
    divisors: [Divisor; 2],
}

impl From<Bundles> for BundlesParams {
    fn from(Bundles { channels, filters, units, steps, blocks, chunks, .. }: Bundles) -> Self {
        Self {
            sizes: [channels, filters, blocks, steps].map(|size| size as u32),
            divisors: [chunks, units].map(Divisor::new),
        }
    }
}

/// `PatchParams` in `patch.cu`.
#[derive(Debug)]
#[repr(C)]
pub(super) struct PatchParams {
    base: Params,
    weights: u64,
    bundles: BundlesParams,
    divisors: [Divisor; 9],
    tile_height: u32,
    block_bundles: u32,
    pixel_pitch: u32,
    has_units: u32,
    has_vectors: u32,
    has_runs: u32,
    has_pairs: u32,
    turns_pixels: u32,
}

impl PatchParams {
    pub(super) fn new(base: Params, problem: &Problem, views: &Views, tiling: &PatchTiling, weights: u64) -> Self {
        let PatchTiling { bundles, tile, tiles, patch, block_bundles, block_chunks, pixel_pitch, turns_pixels, .. } =
            *tiling;
        let (unit, run, vector) = (4, 2 * bundles.blocks, 16 / views.input.dtype.size_bytes());
        let channels = block_bundles * bundles.channels;
        let has_vectors = tiling.copies_vectors
            && (pixel_pitch * bundles.unit_bytes).is_multiple_of(16)
            && views.input.has_runs_of_channels(vector);
        Self {
            base,
            weights,
            bundles: bundles.into(),
            divisors: [
                problem.columns.filter,
                patch[1],
                patch[0] * patch[1],
                tile[1],
                tiles[1],
                tiles[0],
                block_chunks,
                bundles.count / block_bundles,
                if has_vectors { channels / vector } else { block_bundles * bundles.units },
            ]
            .map(Divisor::new),
            tile_height: tile[0] as u32,
            block_bundles: block_bundles as u32,
            pixel_pitch: pixel_pitch as u32,
            has_units: (bundles.channels.is_multiple_of(unit) && views.input.has_runs_of_channels(unit)).into(),
            has_vectors: has_vectors.into(),
            has_runs: (bundles.filters.is_multiple_of(run)
                && views.like_output().all(|view| view.has_runs_of_channels(run)))
            .into(),
            has_pairs: ((problem.columns.output | tile[1]).is_multiple_of(2) && views.output.has_runs_of_columns(2))
                .into(),
            turns_pixels: turns_pixels.into(),
        }
    }
}

const _: () =
    assert!(size_of::<Params>() == 232 && size_of::<ColumnsParams>() == 328 && size_of::<RowsParams>() == 296);
const _: () =
    assert!(size_of::<PixelsParams>() == 296 && size_of::<LinesParams>() == 304 && size_of::<PatchParams>() == 424);
const _: () = assert!(size_of::<PointwiseParams>() == 272);
