//! Few channels a group on the tensor cores. `patch.cuh` explains the terms.

mod cost;

use purlin_core::internal::{Divisor, Launch, MAX_GRID_X, MAX_GRID_YZ, fatbin};
use purlin_core::{DType, GpuInfo, Result};
use purlin_layer::Precision;

use crate::bundles::{Bundles, STEP_BYTES};
use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling};
use crate::forms::Form;
use crate::geometry::Layout;
use crate::mirrored::patch::{PatchParams, SECTOR_FLOATS, WARP_PIXELS};
use crate::params;
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "patch",
    fatbin: fatbin!("patch"),
    uses_tensor_cores: true,
    scope: Scope::FORWARD,
    reads: &[Form::Panels, Form::Bundles],
    offer,
};

/// Of a 16-bit plane.
const SECTOR_PIXELS: usize = 16;

/// Pairs are for rows and then columns.
#[derive(Debug, Clone, Copy)]
struct Patch {
    bundles: Bundles,
    tile: [usize; 2],
    tiles: [usize; 2],
    patch: [usize; 2],
    block_bundles: usize,
    /// Of all those bundles.
    block_chunks: usize,
    pixel_pitch: usize,
    /// Whether lanes trade their outputs, so that each store covers 32 pixels of one plane.
    turns_pixels: bool,
    /// Whether it copies 16 bytes at a time, where the input's view allows that.
    copies_vectors: bool,
    /// From one warp's pixels to the next one's. If they overlap, each stores only whole sectors.
    warp_step: usize,
}

fn stores_pairs(problem: &Problem) -> bool {
    let layer = &problem.layer;
    layer.layout == Layout::Nchw && layer.output_type() != DType::F32 && problem.columns.output.is_multiple_of(2)
}

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    let (layer, axes, bundles) = (&problem.layer, [problem.rows, problem.columns], Bundles::of(&problem.layer)?);
    let turns_pixels =
        layer.layout == Layout::Nchw && !stores_pairs(problem) && !problem.columns.output.is_multiple_of(8);
    let copies_vectors =
        layer.layout == Layout::Nhwc && (bundles.channels * layer.dtype.size_bytes()).is_multiple_of(16);
    let candidate = |limits: [usize; 2], block_bundles: usize, block_chunks: usize| {
        let tiles = [0, 1].map(|axis| axes[axis].output.div_ceil(limits[axis]));
        let tile = [0, 1].map(|axis| axes[axis].output.div_ceil(tiles[axis]));
        // A plane's rows are best cut between sectors, and seldom.
        let cuts_pairs = stores_pairs(problem) && tiles[1] > 1;
        let tile = [tile[0], tile[1].next_multiple_of(if cuts_pairs { limits[1].min(SECTOR_PIXELS) } else { 1 })];
        let patch = [0, 1].map(|axis| axes[axis].reach(tile[axis]));
        let pixels = patch[0].checked_mul(patch[1]).filter(|&pixels| pixels < 1 << 16)?;
        let pixel_pitch = bundles.pixel_pitch(layer, block_bundles);
        let shared_bytes = problem.depth.filter * pixels * pixel_pitch * bundles.unit_bytes
            + bundles.steps * STEP_BYTES / bundles.unit_bytes * size_of::<u32>();
        let grid = [
            problem.batch * problem.depth.output * tiles[0] * tiles[1] * bundles.count / block_bundles,
            (block_bundles * bundles.chunks).div_ceil(block_chunks),
        ];
        if shared_bytes > gpu.shared_bytes_per_block as usize
            || grid[0] > MAX_GRID_X as usize
            || grid[1] > MAX_GRID_YZ as usize
        {
            return None;
        }
        let launch = Launch {
            grid: [grid[0] as u32, grid[1] as u32, 1],
            shared_bytes: shared_bytes as u32,
            ..Launch::linear(0, 0)
        };
        let tiling = Patch {
            bundles,
            tile,
            tiles,
            patch,
            block_bundles,
            block_chunks,
            pixel_pitch,
            turns_pixels,
            copies_vectors,
            warp_step: WARP_PIXELS,
        };
        Some((tiling, launch))
    };
    let widths = if problem.rows.output == 1 { &[32, 64, 128, 256, 512, 1024][..] } else { &[8, 16, 32, 64, 128] };
    // Limits past the first that holds the whole axis give the same tiles.
    let up_to = |limits: &'static [usize], size: usize| {
        limits.iter().copied().take(1 + limits.partition_point(|&limit| limit < size))
    };
    let limits = up_to(&[1, 2, 4, 8, 16, 32], axes[0].output)
        .flat_map(|height| up_to(widths, axes[1].output).map(move |width| [height, width]));
    let blocks = || {
        bundles
            .sets(layer)
            .map(|set| (set, set * bundles.chunks))
            .chain((bundles.chunks > 1).then_some((1, bundles.chunks.div_ceil(4))))
    };
    let tilings = limits.flat_map(|limits| {
        blocks().filter_map(move |(block_bundles, block_chunks)| candidate(limits, block_bundles, block_chunks))
    });
    let tilings = tilings.flat_map(|(tiling, launch)| {
        // The outputs of a tile of one row, or of whole rows, follow each other in their plane.
        let may_overlap =
            turns_pixels && layer.output_type() == DType::F32 && (tiling.tile[0] == 1 || tiling.tiles[1] == 1);
        let overlapping = may_overlap.then_some(Patch { warp_step: WARP_PIXELS - SECTOR_FLOATS, ..tiling });
        [tiling].into_iter().chain(overlapping).map(move |tiling| (tiling, launch))
    });
    let launches = tilings.flat_map(|(tiling, launch)| {
        [64, 128, 256]
            .map(|threads| Launch { block: [threads, 1, 1], ..launch })
            .map(|launch| (tiling, launch, cost::work(problem, &tiling, &launch, gpu)))
    });
    Offer::best_of(launches).ok_or("its patch does not fit shared memory")
}

impl Tiling for Patch {
    fn entry(&self, problem: &Problem) -> String {
        let (layer, blocks) = (&problem.layer, self.bundles.blocks);
        let arithmetic = if (layer.dtype, layer.precision) == (DType::F32, Precision::Tf32) {
            "tf32".into()
        } else {
            layer.dtype.to_string()
        };
        let is_plain = blocks == 4 && problem.is_flat() && !self.turns_pixels && !self.copies_vectors;
        format!("patch_{arithmetic}_b{blocks}{}", if is_plain { "_plain" } else { "" })
    }

    fn takes(&self, views: &Views) -> bool {
        views.all().all(|view| view.has_short_steps())
    }

    fn notes(&self) -> String {
        let notes = [
            (self.block_bundles > 1, ", several bundles a block"),
            (self.turns_pixels, ", stores by plane"),
            (self.warp_step < WARP_PIXELS, " in whole sectors"),
        ];
        notes.into_iter().filter(|note| note.0).map(|note| note.1).collect()
    }

    fn is_tolerant(&self) -> bool {
        true
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let (Self { bundles, tile, tiles, patch, block_bundles, pixel_pitch, .. }, Run { problem, views, .. }) =
            (*self, run);
        let (unit, filters, vector) = (4, 2 * bundles.blocks, 16 / views.input.dtype.size_bytes());
        let has_vectors = self.copies_vectors
            && (pixel_pitch * bundles.unit_bytes).is_multiple_of(16)
            && views.input.has_runs_of_channels(vector);
        let has_runs = bundles.filters.is_multiple_of(filters)
            && views.like_output().all(|view| view.has_runs_of_channels(filters));
        let params = PatchParams {
            p: run.base,
            weights: run.forms.bundles(),
            bundles: bundles.into(),
            filter_width: Divisor::new(problem.columns.filter),
            patch_width: Divisor::new(patch[1]),
            patch_pixels: Divisor::new(patch[0] * patch[1]),
            tile_width: Divisor::new(tile[1]),
            tiles_across: Divisor::new(tiles[1]),
            tiles_down: Divisor::new(tiles[0]),
            block_chunks: Divisor::new(self.block_chunks),
            bundle_sets: Divisor::new(bundles.count / block_bundles),
            pixel_copies: Divisor::new(if has_vectors {
                block_bundles * bundles.channels / vector
            } else {
                block_bundles * bundles.units
            }),
            tile_height: tile[0] as u32,
            block_bundles: block_bundles as u32,
            pixel_pitch: pixel_pitch as u32,
            has_units: (bundles.channels.is_multiple_of(unit) && views.input.has_runs_of_channels(unit)).into(),
            has_vectors: has_vectors.into(),
            has_runs: has_runs.into(),
            has_pairs: ((problem.columns.output | tile[1]).is_multiple_of(2) && views.output.has_runs_of_columns(2))
                .into(),
            turns_pixels: self.turns_pixels.into(),
            warp_step: self.warp_step as u32,
            taps: problem.layer.taps() as u32,
            filter_height: Divisor::new(problem.rows.filter),
            planes: Divisor::new(problem.depth.output),
            depth: params::depth(problem, views),
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
