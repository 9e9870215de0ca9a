//! The parameters of this crate's kernels. A valid problem's sizes all fit 32 bits.
#![forbid(unsafe_code)]

use purlin_core::DType;
use purlin_core::internal::Divisor;
use purlin_matmul::internal::Epilogue;

use super::views::Views;
use crate::geometry::{Axis, Layout};
use crate::planner::{Bundles, ColumnsTiling, PatchTiling, PixelsTiling, RowsTiling};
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
}

/// `ColumnsParams` in `depthwise_columns.cu`.
#[derive(Debug)]
#[repr(C)]
pub(super) struct ColumnsParams {
    base: Params,
    weights: u64,
    weight_steps: [u32; 2],
    divisors: [Divisor; 4],
    threads: u32,
    channels_are_adjacent: u32,
}

impl ColumnsParams {
    pub(super) fn new(base: Params, problem: &Problem, tiling: &ColumnsTiling, weights: u64) -> Self {
        let layer = &problem.layer;
        Self {
            base,
            weights,
            weight_steps: layer.depthwise_steps().map(|step| step as u32),
            divisors: [layer.filters(), problem.columns.output, tiling.row_tiles, layer.group_filters()]
                .map(Divisor::new),
            threads: tiling.threads as u32,
            channels_are_adjacent: (layer.layout == Layout::Nhwc).into(),
        }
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
    divisors: [Divisor; 3],
}

impl From<Bundles> for BundlesParams {
    fn from(Bundles { count, channels, filters, units, steps, blocks, chunks, .. }: Bundles) -> Self {
        Self {
            sizes: [channels, filters, blocks, steps].map(|size| size as u32),
            divisors: [count, chunks, units].map(Divisor::new),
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
    divisors: [Divisor; 7],
    tile_height: u32,
    pixel_pitch: u32,
    has_units: u32,
    has_runs: u32,
    has_pairs: u32,
    padding: u32,
}

impl PatchParams {
    pub(super) fn new(base: Params, problem: &Problem, views: &Views, tiling: &PatchTiling, weights: u64) -> Self {
        let PatchTiling { bundles, tile, tiles, patch, block_chunks } = *tiling;
        let (unit, run) = (4, 2 * bundles.blocks);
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
            ]
            .map(Divisor::new),
            tile_height: tile[0] as u32,
            pixel_pitch: bundles.pixel_pitch() as u32,
            has_units: (bundles.channels.is_multiple_of(unit) && views.input.has_runs_of_channels(unit)).into(),
            has_runs: (bundles.filters.is_multiple_of(run)
                && views.like_output().all(|view| view.has_runs_of_channels(run)))
            .into(),
            has_pairs: ((problem.columns.output | tile[1]).is_multiple_of(2) && views.output.has_runs_of_columns(2))
                .into(),
            padding: 0,
        }
    }
}

const _: () =
    assert!(size_of::<Params>() == 232 && size_of::<ColumnsParams>() == 304 && size_of::<RowsParams>() == 296);
const _: () = assert!(size_of::<PixelsParams>() == 296 && size_of::<PatchParams>() == 400);
