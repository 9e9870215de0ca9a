//! Schedules `patch.cu`, whose terms `patch.cuh` explains.

use purlin_core::internal::{Launch, MAX_GRID_X, MAX_GRID_YZ};
use purlin_core::{DType, GpuInfo};
use purlin_matmul::Precision;

use super::{Obstacle, OwnSchedule, Tiling, cost_us};
use crate::geometry::Layout;
use crate::problem::{Conv2d, Problem};
use crate::variants::Variant;

const STEP_BYTES: usize = 32;
const WARP_PIXELS: usize = 32;
/// Of a 16-bit plane.
const SECTOR_PIXELS: usize = 16;
/// Wider groups fill the tiles of a matrix product.
const MAX_CHANNELS: usize = 48;
const MAX_STEPS: usize = 512;
/// Narrow groups are merged up to this many channels, which is a sector of 16-bit values.
const BUNDLE_CHANNELS: usize = 16;

/// How a layer's groups are merged, and its weights packed. It depends on the layer alone.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bundles {
    pub(crate) count: usize,
    pub(crate) channels: usize,
    pub(crate) filters: usize,
    pub(crate) units: usize,
    unit_bytes: usize,
    pub(crate) steps: usize,
    pub(crate) blocks: usize,
    pub(crate) chunks: usize,
}

impl Bundles {
    pub(crate) fn of(layer: &Conv2d) -> Result<Self, Obstacle> {
        let (group_channels, [rows, columns]) = (layer.group_channels(), layer.filter_size());
        if layer.precision == Precision::Strict {
            return Err("it uses tensor cores, which strict precision forbids");
        }
        if !(1..=MAX_CHANNELS).contains(&group_channels)
            || layer.filters() == 0
            || (group_channels == 1 && layer.groups > 1)
        {
            return Err("it takes groups of at most 48 channels that are not depthwise");
        }
        let merged =
            (1..=BUNDLE_CHANNELS / group_channels).rfind(|&count| layer.groups.is_multiple_of(count)).unwrap_or(1);
        let (channels, filters) = (merged * group_channels, merged * layer.group_filters());
        let unit_bytes = if layer.dtype == DType::F32 { 4 } else { 8 };
        let units = (channels * layer.dtype.size_bytes()).div_ceil(unit_bytes);
        let steps = Some((rows * columns).saturating_mul(units * unit_bytes).div_ceil(STEP_BYTES))
            .filter(|&steps| steps <= MAX_STEPS);
        let steps = steps.ok_or("its filters are too large")?;
        let blocks = if filters.div_ceil(16) % 2 == 1 && filters < 64 { 2 } else { 4 };
        Ok(Self {
            count: layer.groups / merged,
            channels,
            filters,
            units,
            unit_bytes,
            steps,
            blocks,
            chunks: filters.div_ceil(8 * blocks),
        })
    }

    /// The size of the packed weights.
    pub(crate) fn bytes(&self) -> usize {
        self.count * self.chunks * self.steps * self.blocks * 8 * STEP_BYTES
    }

    /// The step between pixels in shared memory, in units, at which the lanes of a warp read from different banks.
    pub(crate) fn pixel_pitch(&self) -> usize {
        if self.units <= 4 { self.units } else { (self.units - 4).next_multiple_of(8) + 4 }
    }
}

/// Pairs are for rows and then columns.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PatchTiling {
    pub(crate) bundles: Bundles,
    pub(crate) tile: [usize; 2],
    pub(crate) tiles: [usize; 2],
    pub(crate) patch: [usize; 2],
    pub(crate) block_chunks: usize,
}

fn stores_pairs(problem: &Problem) -> bool {
    let layer = &problem.layer;
    layer.layout == Layout::Nchw && layer.output_type() != DType::F32 && problem.columns.output.is_multiple_of(2)
}

/// What it adds to load or store elements in less than whole units and runs, whatever the tiling.
fn single_elements_us(problem: &Problem, bundles: &Bundles, gpu: &GpuInfo) -> f64 {
    // Cycles of an SM for each element.
    const PLANAR_INPUT: f64 = 0.15;
    const PLANAR_OUTPUT: f64 = 0.1;
    const PART_SECTOR_OUTPUT: f64 = 0.6;
    const SCATTERED_OUTPUT: f64 = 1.5;

    let (layer, is_planar) = (&problem.layer, problem.layer.layout == Layout::Nchw);
    let input = if is_planar && layer.dtype != DType::F32 { PLANAR_INPUT } else { 0.0 };
    let output = match is_planar {
        true if stores_pairs(problem) || layer.output_type() == DType::F32 => PLANAR_OUTPUT,
        true => PART_SECTOR_OUTPUT,
        false if bundles.filters.is_multiple_of(2 * bundles.blocks) => 0.0,
        false => SCATTERED_OUTPUT,
    };
    let elements = |shape: [usize; 4]| shape.iter().product::<usize>() as f64;
    (input * elements(problem.input_shape()) + output * elements(problem.output_shape()))
        / f64::from(gpu.sms * gpu.sm_clock_mhz)
}

pub(super) fn schedule(problem: &Problem, gpu: &GpuInfo) -> Result<OwnSchedule, Obstacle> {
    // Cycles of one scheduler.
    const MMA_CYCLES: f64 = 8.5;
    const STEP_CYCLES: f64 = 35.0;
    const ITEM_CYCLES: f64 = 260.0;
    const COPY_CYCLES: f64 = 45.0;
    const WARP_CYCLES: f64 = 150.0;
    /// A block's wait for its patch, which the other blocks of its SM hide.
    const LATENCY_CYCLES: f64 = 3000.0;
    /// These bring the times by which tilings are compared into line with those of other variants.
    const OPTIMISM: f64 = 1.17;
    const HIDDEN_US: f64 = 2.1;
    /// As the kernel's registers allow.
    const WARPS_AN_SM: usize = 16;

    let (layer, axes, bundles) = (&problem.layer, [problem.rows, problem.columns], Bundles::of(&problem.layer)?);
    let (arithmetic, products) = match (layer.dtype, layer.precision) {
        (DType::F32, Precision::Tf32) => ("tf32".into(), 1),
        (dtype, _) => (dtype.to_string(), if dtype == DType::F32 { 3 } else { 1 }),
    };
    let item_cycles =
        ITEM_CYCLES + bundles.steps as f64 * (STEP_CYCLES + MMA_CYCLES * (2 * bundles.blocks * products) as f64);
    let candidate = |limits: [usize; 2], block_chunks: usize, warps: usize| {
        let tiles = [0, 1].map(|axis| axes[axis].output.div_ceil(limits[axis]));
        let tile = [0, 1].map(|axis| axes[axis].output.div_ceil(tiles[axis]));
        // A plane's rows are best cut between sectors, and seldom.
        let cuts_pairs = stores_pairs(problem) && tiles[1] > 1;
        let tile = [tile[0], tile[1].next_multiple_of(if cuts_pairs { limits[1].min(SECTOR_PIXELS) } else { 1 })];
        let cut_slowdown = if cuts_pairs { 1.0 + SECTOR_PIXELS as f64 / tile[1] as f64 / 2.0 } else { 1.0 };
        let patch = [0, 1].map(|axis| axes[axis].reach(tile[axis]));
        let pixels = patch[0].checked_mul(patch[1]).filter(|&pixels| pixels < 1 << 16)?;
        let shared_bytes = pixels * bundles.pixel_pitch() * bundles.unit_bytes
            + bundles.steps * STEP_BYTES / bundles.unit_bytes * size_of::<u32>();
        let grid = [problem.batch * tiles[0] * tiles[1] * bundles.count, bundles.chunks.div_ceil(block_chunks)];
        if shared_bytes > gpu.shared_bytes_per_block as usize
            || grid[0] > MAX_GRID_X as usize
            || grid[1] > MAX_GRID_YZ as usize
        {
            return None;
        }
        let (blocks, items) = (grid[0] * grid[1], (tile[0] * tile[1]).div_ceil(WARP_PIXELS) * block_chunks);
        // A quarter of shared memory is better left to L1, for the weights.
        let resident = (gpu.shared_bytes_per_block as usize * 3 / 4 / shared_bytes)
            .clamp(1, WARPS_AN_SM / warps)
            .min(blocks.div_ceil(gpu.sms as usize));
        let copy_cycles = (pixels * bundles.units).div_ceil(32) as f64 * COPY_CYCLES + warps as f64 * WARP_CYCLES;
        let issue_cycles = (items as f64 * item_cycles + copy_cycles) / 4.0;
        // A warp alone runs at about half of its scheduler's rate.
        let alone_cycles =
            LATENCY_CYCLES + 2.0 * (items.div_ceil(warps) as f64 * item_cycles + copy_cycles / warps as f64);
        let cycles = (issue_cycles.powi(3) + (alone_cycles / resident as f64).powi(3)).cbrt();
        let launch = Launch {
            grid: [grid[0] as u32, grid[1] as u32, 1],
            shared_bytes: shared_bytes as u32,
            ..Launch::linear(0, 32 * warps as u32)
        };
        let tiling = PatchTiling { bundles, tile, tiles, patch, block_chunks };
        Some((cut_slowdown * cost_us(problem, gpu, blocks, cycles), launch, tiling))
    };
    let mut best = None;

    for limits in [1, 2, 4, 8, 16, 32].into_iter().flat_map(|height| [8, 16, 32, 64, 128].map(|width| [height, width]))
    {
        for (block_chunks, warps) in [bundles.chunks, bundles.chunks.div_ceil(4)]
            .into_iter()
            .flat_map(|chunks| [2, 4, 8].map(|warps| (chunks, warps)))
        {
            best = best.into_iter().chain(candidate(limits, block_chunks, warps)).min_by(|a, b| a.0.total_cmp(&b.0));
        }
    }
    let (cost_us, launch, tiling) = best.ok_or("its patch does not fit shared memory")?;
    let cost_us = OPTIMISM * cost_us - HIDDEN_US + single_elements_us(problem, &bundles, gpu);
    let entry = format!("patch_{arithmetic}_b{}", bundles.blocks);
    Ok(OwnSchedule { variant: Variant::Patch, entry, launch, tiling: Tiling::Patch(tiling), cost_us })
}
