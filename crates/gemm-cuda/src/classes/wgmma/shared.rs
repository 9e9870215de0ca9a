//! What is where in a block's shared memory. `wgmma_block.cuh` explains the offsets.

use super::{GROUP_ROWS, Wgmma};
use crate::mirrored::pipeline_sm90::{Barriers, MAX_STAGES};
use crate::mirrored::product::Shape;
use crate::mirrored::warp_tile::{STAGING_BYTES, STRIP_COLUMNS};
use crate::mirrored::wgmma_output::MOST_STAGED_COLUMNS;
use crate::problem::Arithmetic;
use crate::search::Search;
use crate::split_weights::SCALE_BYTES;

/// As many as hide the latency of DRAM.
const ENOUGH_STAGES: usize = 6;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct SharedLayout {
    pub(super) stages: usize,
    pub(super) slots_offset: usize,
    pub(super) staging_offset: usize,
    pub(super) terms: [usize; 2],
    /// W stays in the stages from tile to tile.
    pub(super) keeps_w: bool,
}

/// The room for the sums that other blocks send, as the exchanges of `wgmma_output.cuh` have it.
fn slots_bytes(tiling: &Wgmma, columns: usize) -> usize {
    let warps = tiling.rows.div_ceil(16);
    match tiling.split_k {
        1 => 0,
        2 => warps.div_ceil(2) * 16 * columns * size_of::<f32>(),
        splits => (warps * columns.div_ceil(STRIP_COLUMNS)).next_multiple_of(splits) * STAGING_BYTES,
    }
}

impl SharedLayout {
    /// For a launch of so many `clusters`, with its size.
    pub(super) fn new(tiling: &Wgmma, search: &Search<'_>, shape: &Shape, clusters: u32) -> Option<(Self, u32)> {
        let Search { problem, swapped, card, .. } = *search;
        let (arithmetic, columns, [items, clusters]) =
            (problem.arithmetic(), search.variant.tile[1], [shape.items, clusters].map(|count| count as usize));
        let stage_bytes = (tiling.x_rows(problem) + tiling.taps * columns) * arithmetic.stage_row_bytes();
        let skew = usize::from(arithmetic == Arithmetic::Split);
        let turns = items.div_ceil(clusters.max(1));
        let blocks_of_k = ((shape.slice_k as usize / arithmetic.depth()).div_ceil(tiling.split_k) + skew) * turns;
        // As `wgmma_block.cuh` has it. A tile's terms are in use from its first load to the end of its epilogue.
        let tile_terms_bytes =
            skew * columns * SCALE_BYTES + size_of::<f32>() * if swapped { tiling.rows } else { columns };
        let least_stages =
            ((shape.k - (shape.slices - 1) * shape.slice_k) as usize).div_ceil(arithmetic.depth()) + skew;
        let terms_bytes = |stages: usize| tile_terms_bytes * turns.min(stages.div_ceil(least_stages) + 1);

        let staged_columns = if columns > MOST_STAGED_COLUMNS { columns / 2 } else { columns };
        let staging_bytes =
            4 * tiling.groups() * STAGING_BYTES.max(if arithmetic.is_half() { 32 * staged_columns } else { 0 });
        // With 16-bit types, a block that splits K stages its outputs only after it has read all of its stages.
        let stages_late = tiling.split_k > 1 && arithmetic.is_half();
        let own_staging_bytes = if stages_late { 0 } else { staging_bytes };
        let room = (card.shared_bytes_per_block as usize).checked_sub(own_staging_bytes + size_of::<Barriers>())?;
        let slots_bytes = slots_bytes(tiling, columns);
        // With slots of their own, sums can be sent before the other blocks have finished.
        let stages_in = |room: usize| {
            let most = (room / stage_bytes).min(MAX_STAGES);
            most - usize::from(most > 0 && most * stage_bytes + terms_bytes(most) > room)
        };
        let has_own_slots =
            tiling.split_k > 1 && stages_in(room.saturating_sub(slots_bytes)) >= blocks_of_k.clamp(2, ENOUGH_STAGES);
        let stages = stages_in(room - if has_own_slots { slots_bytes } else { 0 }).min(blocks_of_k).max(2);
        // All SMs asking for one small W again and again would queue at the same slices of L2.
        let has_one_w = shape.tiles_n == 1 && shape.slices == 1 && problem.matrices(problem.w) == 1;
        let whole_tiles = stages - stages % (shape.k as usize).div_ceil(arithmetic.depth());
        let keeps_w = arithmetic.is_half()
            && has_one_w
            && tiling.cluster() == 1
            && items > clusters
            && 4 * whole_tiles >= 3 * stages;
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
        let read_bytes = (stages - 1) * stage_bytes + tiling.groups() * GROUP_ROWS * 128;
        let terms = [end, end + terms_bytes(stages)];
        let bytes = terms[1].max(read_bytes) + size_of::<Barriers>();
        Some((Self { stages, slots_offset, staging_offset, terms, keeps_w }, bytes as u32))
    }
}
