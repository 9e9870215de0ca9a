//! The cost of the Hopper product: stages that the tensor cores or the loads limit, and tiles that end them.

use purlin_core::GpuInfo;

use super::{Model, Outputs, limited_by, sharply_limited_by, when};
use crate::engine::planner::Schedule;
use crate::engine::variants::Arithmetic;

impl Model<'_> {
    pub(super) fn wgmma(&self, card: &GpuInfo) -> (f64, f64) {
        const WGMMA_FIXED: f64 = 763.0;
        /// W is asked for only when the previous kernel has finished.
        const WGMMA_UNPACKED: f64 = 91.7;
        const THIRD_GROUP_FIXED: f64 = 264.0;
        /// Blocks that find no free SM cannot set up, nor fetch W, while the previous kernel runs.
        const LATE_START: f64 = 907.0;
        const LATE_MAJORITY: f64 = 413.0;
        /// Blocks that split K take one tile, so each further wave starts with empty stages.
        const RELAUNCH: f64 = 4610.0;
        /// What rows without quads add, however many tiles there are.
        const TURNING_FIXED: f64 = 772.0;
        const FIRST_STAGE_BYTE: f64 = 0.036;
        const SM_DRAM_BYTES_A_CYCLE: f64 = 23.8;
        /// TMA is slow on a row that ends within its box.
        const RAGGED_ROW: f64 = 5.9;
        const RAGGED_TAP_ROW: f64 = 0.984;
        /// The share of a tile's end during which the loaders wait too.
        const STALLED: f64 = 0.558;

        let Self { schedule: Schedule { problem, tiling, .. }, rows, columns, .. } = *self;
        let (cluster, splits) = (tiling.cluster_blocks(), tiling.splits as f64);
        let resident = f64::from(card.clusters[cluster - 1]);
        let (active, waves) = (self.items.min(resident), (self.items / resident).ceil());
        let steps = ((self.depth / self.arithmetic.depth() as f64).ceil() / splits).ceil();
        let tile = self.tile_end();

        let is_ragged = !(problem.tap_length() * problem.dtype.size_bytes()).is_multiple_of(128);
        let taps = problem.window.map_or(1, |window| window.filter[0] * window.filter[1]) / tiling.taps;
        let ragged = when(is_ragged, (RAGGED_ROW + RAGGED_TAP_ROW * taps as f64) * rows / tiling.team[1] as f64);
        let work = sharply_limited_by([
            waves * (steps * self.multiplying() + tile),
            waves * (steps * self.loading(active, resident) + ragged) + STALLED * tile,
        ]);
        let stage_bytes = (rows + tiling.taps as f64 * columns) * self.arithmetic.stage_row_bytes() as f64;
        let fixed = WGMMA_FIXED
            + when(!problem.packed, WGMMA_UNPACKED)
            + when(self.schedule.variant.tile[0] > 128, THIRD_GROUP_FIXED)
            + LATE_START * (active / resident).powi(3)
            + when(2.0 * active > resident, LATE_MAJORITY)
            + when(tiling.splits > 1, RELAUNCH * (waves - 1.0))
            + when(self.outputs.are_turned(), TURNING_FIXED)
            + FIRST_STAGE_BYTE * stage_bytes;
        let reading = problem.touched_bytes() / (active * cluster as f64 * SM_DRAM_BYTES_A_CYCLE);
        (fixed, limited_by([work, reading]))
    }

    /// Of one stage.
    fn multiplying(&self) -> f64 {
        const TENSOR_SLOWDOWN: f64 = 1.01;
        const THREE_GROUPS_SLOWDOWN: f64 = 1.06;
        /// Narrow tiles are limited by reading X from shared memory.
        const GROUP_STEP: f64 = 38.0;
        const GROUP_COLUMN: f64 = 0.729;
        const PLAIN_STEP: f64 = 220.0;
        /// A warp's splitting and adding, and what each column adds, with one warpgroup and with two.
        const SPLIT_STEP_ALONE: f64 = 584.0;
        const SPLIT_COLUMN_ALONE: f64 = 6.94;
        const SPLIT_STEP: f64 = 948.0;
        const SPLIT_COLUMN: f64 = 8.05;

        let (groups, is_split) = (self.warps / 4.0, self.arithmetic == Arithmetic::Split);
        let issuing = match (is_split, self.schedule.tiling.warps) {
            (false, _) => PLAIN_STEP.max(groups * (GROUP_STEP + GROUP_COLUMN * self.columns)),
            (true, 4) => SPLIT_STEP_ALONE + SPLIT_COLUMN_ALONE * self.columns,
            (true, _) => SPLIT_STEP + SPLIT_COLUMN * self.columns,
        };
        let products = groups * self.columns * if is_split { 6.0 } else { 2.0 };
        let slowdown = if groups > 2.0 { THREE_GROUPS_SLOWDOWN } else { TENSOR_SLOWDOWN };
        self.schedule.tiling.taps as f64 * sharply_limited_by([slowdown * products, issuing])
    }

    /// Of one stage, while `active` of the clusters that fit are at work.
    fn loading(&self, active: f64, resident: f64) -> f64 {
        const SM_BYTES_A_CYCLE: f64 = 73.6;
        const TMA_BYTES_A_CYCLE: f64 = 183.0;
        /// TMA gathers windows a pixel at a time.
        const WINDOW_SLOWDOWN: f64 = 3.91;
        const STRIDED_WINDOW_SLOWDOWN: f64 = 1.51;
        const L2_BYTES_A_CYCLE_AND_SM: f64 = 27.5;
        /// What a load costs L2 that other blocks ask for at about the same time, and one that a team shares.
        const SHARED_LOAD: f64 = 0.614;
        const PAIR_LOAD: f64 = 0.552;
        const QUARTET_LOAD: f64 = 0.182;
        /// What a row costs TMA and L2 that starts within a sector of 32 bytes, and L2 if only within a cache line.
        const SPLIT_SECTORS: f64 = 7.01;
        const SPLIT_SECTORS_L2: f64 = 1.24;
        const SPLIT_LINES_L2: f64 = 1.06;
        /// What multiplies both where the boxes of a K-outermost W are half a cache line wide.
        const HALF_BOXES: f64 = 1.95;
        const HALF_BOXES_L2: f64 = 1.31;
        /// The zeros of a row past the end take the same way as loads do.
        const MISSING_ROW: f64 = 2.02;
        /// The SMs of a GPC share one link to L2, and the fullest GPC sets the pace. Once over half of the clusters are
        /// at work, this share of the idle ones counts as busy: of large clusters, and of small ones.
        const CROWDED: f64 = 0.519;
        const CROWDED_SMALL: f64 = 0.498;

        let Schedule { problem, tiling, shape, shared, copies, .. } = self.schedule;
        let slowdowns = |row_length: usize, is_aligned: bool| match row_length * problem.dtype.size_bytes() % 128 {
            offset if is_aligned || offset == 0 => [1.0; 2],
            32 | 64 | 96 => [1.0, SPLIT_LINES_L2],
            _ => [SPLIT_SECTORS, SPLIT_SECTORS_L2],
        };
        // The caller's operands have changed places in a swapped layer, whose weights are aligned as ever.
        let (x_is_packed, w_is_packed) = (problem.packed && self.schedule.swapped, self.schedule.has_packed_w());
        let x = match problem.window {
            Some(_) => slowdowns(problem.batch * self.schedule.copy_pitch(), false),
            None => slowdowns(if problem.x.transposed { problem.m } else { problem.k }, copies[0] || x_is_packed),
        };
        let w_is_aligned = copies[1] || w_is_packed || self.arithmetic == Arithmetic::Split;
        let w = slowdowns(if problem.w.transposed { problem.n } else { problem.k }, w_is_aligned);
        let has_half_boxes = self.schedule.k_outermost()[1] && !tiling.columns.is_multiple_of(64);
        let w = if has_half_boxes { [w[0] * HALF_BOXES, w[1] * HALF_BOXES_L2] } else { w };
        let gathering = problem
            .window
            .map_or(1.0, |window| if window.stride[1] > 1 { STRIDED_WINDOW_SLOWDOWN } else { WINDOW_SLOWDOWN });

        let [down, across] = tiling.team.map(|blocks| blocks as f64);
        let taps = tiling.taps as f64 * if shared.keeps_w { active / self.items } else { 1.0 };
        let share = |readers: f64, team: usize| {
            (SHARED_LOAD + (1.0 - SHARED_LOAD) / readers.min(active).sqrt())
                * [1.0, PAIR_LOAD, QUARTET_LOAD][team.ilog2() as usize]
        };
        // A tap's last panel is filled with zeros, which come from nowhere.
        let tap_bytes = (problem.tap_length() * problem.dtype.size_bytes()) as f64;
        let filled = tap_bytes / (128.0 * (tap_bytes / 128.0).ceil());
        let l2_rows = filled * x[1] * self.loaded[0] * share(f64::from(shape.tiles_n), tiling.team[1])
            + w[1] * taps * self.loaded[1] * share(self.w_readers(), tiling.team[0]);
        let missing = |length: u32, tiles: u32, tile: f64| tile - f64::from(length) / f64::from(tiles);
        let missing_rows = missing(shape.m, shape.tiles_m, self.rows * down)
            + taps * missing(shape.n, shape.tiles_n, self.columns * across);
        let l2_rows = l2_rows + MISSING_ROW * missing_rows / (down * across);
        let crowding = if tiling.cluster_blocks() > 4 { CROWDED } else { CROWDED_SMALL };
        let busy = active + when(2.0 * active > resident, crowding * (resident - active));
        let row_bytes = self.arithmetic.stage_row_bytes() as f64;
        sharply_limited_by([
            (self.rows + taps * self.columns) * row_bytes / SM_BYTES_A_CYCLE,
            (x[0].max(gathering) * self.rows / across + w[0] * taps * self.columns / down) * row_bytes
                / TMA_BYTES_A_CYCLE,
            busy * tiling.cluster_blocks() as f64 * l2_rows * row_bytes / (L2_BYTES_A_CYCLE_AND_SM * self.sms),
        ])
    }

    /// From a tile's last product to the next one's first.
    fn tile_end(&self) -> f64 {
        const TILE: f64 = 1130.0;
        const TILE_GROUP: f64 = 43.6;
        const TILE_COLUMN: f64 = 6.48;
        const EMPTY_COLUMN: f64 = 12.5;
        const UNSCALE: f64 = 572.0;
        /// Each 16-bit output that TMA stores.
        const OUTPUT: f64 = 0.0103;
        /// Of rows that start within a sector.
        const SPLIT_OUTPUT: f64 = 0.0725;
        /// What 16-bit outputs cost of which TMA leaves some to the lanes.
        const PART_BOXES: f64 = 1.73;
        /// Outputs that the lanes store: 16-bit ones, f32, and transposed ones.
        const LANE_OUTPUT: f64 = 0.13;
        const WIDE_OUTPUT: f64 = 0.154;
        const TRANSPOSED_OUTPUT: f64 = 0.212;
        /// Transposed ones that TMA stores, for which the warps of a group wait for each other.
        const BOXED_COLUMN: f64 = 10.3;
        const BOXED_OUTPUT: f64 = 0.0103;
        /// Rows that start within sectors: what each of a warp's columns adds, and what each output costs.
        const STRIP_COLUMN: f64 = 78.7;
        const STRIP_OUTPUT: f64 = 0.0267;
        const STAGED_COLUMN: f64 = 10.6;
        const STAGED_OUTPUT: f64 = 0.116;
        const STAGED_HALF_COLUMN: f64 = 14.2;
        const STAGED_HALF_OUTPUT: f64 = 0.0648;
        const STAGED_QUAD_COLUMN: f64 = 9.1;
        /// The adding of splits: two, or more.
        const HALF_EXCHANGE: f64 = 426.0;
        const EXCHANGE: f64 = 329.0;
        const EXCHANGED_SUM: f64 = 0.274;
        const EXCHANGED_COLUMN: f64 = 0.903;
        const EXCHANGE_A_SPLIT: f64 = 68.3;

        let Self { schedule: Schedule { problem, tiling, shape, .. }, rows, columns, .. } = *self;
        let splits = tiling.splits as f64;
        let is_half = self.arithmetic.is_half();
        let (column, output) = match self.outputs {
            Outputs::Strips => (STRIP_COLUMN, STRIP_OUTPUT),
            Outputs::StagedRows if is_half => (STAGED_HALF_COLUMN, STAGED_HALF_OUTPUT),
            Outputs::StagedRows => (STAGED_COLUMN, STAGED_OUTPUT),
            Outputs::Columns if self.schedule.boxes_columns() => (BOXED_COLUMN, BOXED_OUTPUT),
            Outputs::Columns => (0.0, TRANSPOSED_OUTPUT),
            Outputs::Quads if !is_half && problem.splits_sectors() => (STAGED_QUAD_COLUMN, WIDE_OUTPUT),
            outputs if outputs == Outputs::Sums || !is_half => (0.0, WIDE_OUTPUT),
            _ if tiling.splits > 2 || !problem.n.is_multiple_of(8) => (0.0, LANE_OUTPUT),
            _ if !problem.n.is_multiple_of(16) => (0.0, SPLIT_OUTPUT),
            _ if tiling.columns.is_multiple_of(32) => (0.0, OUTPUT),
            _ => (0.0, PART_BOXES * OUTPUT),
        };
        let exchange = (EXCHANGED_SUM * rows + EXCHANGED_COLUMN) * columns * (1.0 - 1.0 / splits)
            + if tiling.splits == 2 { HALF_EXCHANGE } else { EXCHANGE + EXCHANGE_A_SPLIT * splits };
        // Two splits leave each warp's rows whole, and more share them out.
        let warp_columns = if tiling.splits > 2 { columns / splits } else { columns };
        let filled = problem.n as f64 / (f64::from(shape.tiles_n) * tiling.team[1] as f64 * columns);
        TILE + TILE_GROUP * self.warps / 4.0
            + (filled * (TILE_COLUMN + column) + (1.0 - filled) * EMPTY_COLUMN) * warp_columns
            + when(self.arithmetic == Arithmetic::Split, UNSCALE)
            + output * rows * self.loaded[1] / splits
            + when(tiling.splits > 1, exchange)
    }
}
