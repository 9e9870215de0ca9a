//! The tilings of the Hopper product, and the shared memory and the launch of each.

use purlin_core::GpuInfo;
use purlin_core::internal::Launch;

use super::schedule::{L2_SHARES, STRIP_BYTES, SharedLayout, Tiling, packed_pitch};
use crate::engine::problem::Problem;
use crate::engine::split_weights::SCALE_BYTES;
use crate::engine::variants::{Arithmetic, Variant};
use crate::matrix::Shape;

const MAX_STAGES: usize = 16;
const BARRIER_BYTES: usize = (2 * MAX_STAGES + 4) * size_of::<u64>();
/// As many as hide the latency of DRAM.
const ENOUGH_STAGES: usize = 6;
const MAX_CLUSTER: usize = 8;
const TEAMS: [[usize; 2]; 6] = [[1, 1], [2, 1], [1, 2], [2, 2], [4, 1], [1, 4]];
/// Those of a warpgroup.
const GROUP_ROWS: usize = 64;
/// As `wgmma_product.cuh` has it.
const MAX_LINE_COLUMNS: usize = 128;
/// TMA's limit.
const MAX_BOX_ROWS: usize = 256;
/// With more, it matters little how full the last is, and splitting K does not pay.
const FEW_WAVES: usize = 3;

/// `whole` has the variant's tile. X comes in boxes if K is its outer axis.
pub(super) fn for_each_tiling(
    whole: Tiling,
    problem: &Problem,
    has_boxes: bool,
    card: &GpuInfo,
    visit: &mut dyn FnMut(Tiling),
) {
    let (arithmetic, element_bytes) = (Arithmetic::of(problem), problem.dtype.size_bytes());
    let w_bytes = problem.matrices(problem.w) * problem.n * packed_pitch(problem.k, element_bytes) * element_bytes;
    let prefetch_bytes = if problem.packed && w_bytes <= card.l2_bytes / L2_SHARES { w_bytes } else { 0 };
    let tiles_n = problem.n.div_ceil(whole.columns);
    // Each block of a team has columns of its own, and TMA cannot share the windows of a group.
    let teams = TEAMS.into_iter().filter(|&[down, across]| {
        tiles_n.is_multiple_of(across) && (down * across == 1 || problem.window.is_none() || problem.batch == 1)
    });
    let mut offer = |m: usize, tiling: Tiling| {
        let [down, across] = tiling.team;
        // Most blocks of a team have rows, and one warp's are not worth sharing.
        if (down == 1 || m > tiling.rows * down / 2) && (across == 1 || tiling.rows > 16) {
            visit(Tiling { warps: 4 * tiling.rows.div_ceil(GROUP_ROWS), prefetch_bytes, ..tiling });
        }
    };
    if let (Some(window), Some(lines)) = (problem.window, problem.as_lines()) {
        let tiling = Tiling { taps: window.filter[1], ..whole };
        if arithmetic.is_half() && whole.columns <= MAX_LINE_COLUMNS && tiling.x_rows(problem) <= MAX_BOX_ROWS {
            teams.clone().for_each(|team| offer(lines.m, Tiling { team, ..tiling }));
        }
    }
    for splits in 1..=MAX_CLUSTER.min(problem.k.div_ceil(arithmetic.depth())) {
        // A warp takes 16 rows whole if it splits them, or has TMA store them.
        let step = match arithmetic.is_half() && splits > 1 {
            _ if has_boxes => 128 / element_bytes,
            true => 8,
            false => 16,
        };
        let rows_of = |tiles_m: usize| problem.m.div_ceil(tiles_m.max(1)).max(1).next_multiple_of(step);
        let [tall, short] = [whole.rows, GROUP_ROWS].map(|most| rows_of(problem.m.div_ceil(most)));
        for team in teams.clone().filter(|[down, across]| down * across * splits <= MAX_CLUSTER) {
            let tiling = Tiling { splits, team, ..whole };
            let resident = card.clusters[tiling.cluster_blocks() - 1] as usize;
            let side_by_side = (problem.batch * tiles_n / team[1]).max(1);
            let waves = (problem.m.div_ceil(tall * team[0]) * side_by_side).div_ceil(resident.max(1));
            if resident == 0 || (splits > 1 && waves > FEW_WAVES) {
                continue;
            }
            offer(problem.m, Tiling { rows: tall, ..tiling });
            if whole.rows == 2 * GROUP_ROWS && short != tall {
                offer(problem.m, Tiling { rows: short, ..tiling });
            }
            // Lower tiles fill the last wave, and each SM then has less to load.
            let filling = rows_of(waves * resident / side_by_side * team[0]);
            let least = if whole.rows == 2 * GROUP_ROWS { GROUP_ROWS / 2 } else { 2 * GROUP_ROWS + 1 };
            if waves <= FEW_WAVES && (least..tall).contains(&filling) && filling != short {
                offer(problem.m, Tiling { rows: filling, ..tiling });
            }
        }
    }
}

/// The room for the sums that other blocks send, as the exchanges of `wgmma_output.cuh` have it.
fn slots_bytes(tiling: Tiling, columns: usize) -> usize {
    let warps = tiling.rows.div_ceil(16);
    match tiling.splits {
        1 => 0,
        2 => warps.div_ceil(2) * 16 * columns * size_of::<f32>(),
        splits => (warps * columns.div_ceil(32)).next_multiple_of(splits) * STRIP_BYTES,
    }
}

pub(super) fn lay_out(
    variant: &Variant,
    problem: &Problem,
    swapped: bool,
    shape: &Shape,
    tiling: Tiling,
    stage_bytes: usize,
    card: &GpuInfo,
) -> Option<(SharedLayout, Launch)> {
    let (arithmetic, columns, cluster) = (Arithmetic::of(problem), tiling.columns, tiling.cluster_blocks());
    let (items, resident) = (shape.items as usize, card.clusters[cluster - 1] as usize);
    // A cluster that splits K takes one tile.
    if resident == 0 || (tiling.splits > 1 && items > FEW_WAVES * resident) {
        return None;
    }
    let clusters = if tiling.splits > 1 { items } else { items.min(resident) };
    let skew = usize::from(arithmetic == Arithmetic::Split);
    let turns = items.div_ceil(clusters.max(1));
    let blocks_of_k = ((shape.slice_k as usize / arithmetic.depth()).div_ceil(tiling.splits) + skew) * turns;
    // As `wgmma_block.cuh` has it. A tile's terms are in use from its first load to the end of its epilogue.
    let tile_terms_bytes = skew * columns * SCALE_BYTES
        + size_of::<f32>() * if swapped && arithmetic.is_half() { tiling.rows } else { columns };
    let least_stages = ((shape.k - (shape.slices - 1) * shape.slice_k) as usize).div_ceil(arithmetic.depth()) + skew;
    let terms_bytes = |stages: usize| tile_terms_bytes * turns.min(stages.div_ceil(least_stages) + 1);

    // As `NarrowStorer` in `wgmma_output.cuh` has it.
    let narrow_strips = match (variant.tile[0] / GROUP_ROWS, columns) {
        _ if !arithmetic.is_half() => 0,
        (_, 193..) => 4,
        (3, 161..) => 2,
        (3, 129..) => 3,
        _ => columns / 32,
    };
    let staging_bytes = tiling.warps * STRIP_BYTES.max(narrow_strips * STRIP_BYTES / 2);
    // With 16-bit types, a block that splits K stages its outputs only after it has read all of its stages.
    let stages_late = tiling.splits > 1 && arithmetic.is_half();
    let own_staging_bytes = if stages_late { 0 } else { staging_bytes };
    let room = (card.shared_bytes_per_block as usize).checked_sub(own_staging_bytes + BARRIER_BYTES)?;
    let slots_bytes = slots_bytes(tiling, columns);
    // With slots of their own, sums can be sent before the other blocks have finished.
    let stages_in = |room: usize| {
        let most = (room / stage_bytes).min(MAX_STAGES);
        most - usize::from(most > 0 && most * stage_bytes + terms_bytes(most) > room)
    };
    let has_own_slots =
        tiling.splits > 1 && stages_in(room.saturating_sub(slots_bytes)) >= blocks_of_k.clamp(2, ENOUGH_STAGES);
    let stages = stages_in(room - if has_own_slots { slots_bytes } else { 0 }).min(blocks_of_k).max(2);
    // All SMs asking for one small W again and again would queue at the same slices of L2.
    let has_one_w = shape.tiles_n == 1 && shape.slices == 1 && problem.matrices(problem.w) == 1;
    let whole_tiles = stages - stages % (shape.k as usize).div_ceil(arithmetic.depth());
    let keeps_w =
        arithmetic.is_half() && has_one_w && cluster == 1 && items > clusters && 4 * whole_tiles >= 3 * stages;
    let stages = if keeps_w { whole_tiles } else { stages };
    if tiling.taps > 1 && stages < blocks_of_k.min(3) {
        return None;
    }
    let stages_end = stages * stage_bytes;
    let (slots_offset, staging_offset) = match (has_own_slots, stages_late) {
        (true, true) => (stages_end.max(staging_bytes), 0),
        (true, false) => (stages_end, stages_end + slots_bytes),
        (false, true) => (0, slots_bytes),
        (false, false) => (0, stages_end.max(slots_bytes)),
    };
    let end = stages_end.max(slots_offset + slots_bytes).max(staging_offset + staging_bytes);
    // A warpgroup reads all of its rows, also those past the tile, whose sums it drops.
    let read_bytes = (stages - 1) * stage_bytes + tiling.warps / 4 * GROUP_ROWS * 128;
    let terms = [end, end + terms_bytes(stages)];
    let launch = Launch {
        grid: [cluster as u32, clusters as u32, 1],
        block: [128 + 32 * tiling.warps as u32, 1, 1],
        shared_bytes: (terms[1].max(read_bytes) + BARRIER_BYTES) as u32,
        cluster: cluster as u32,
    };
    Some((SharedLayout { stages, slots_offset, staging_offset, terms, keeps_w }, launch))
}
