//! Stages that the tensor cores or the loads limit, and tiles that end them.

use super::{CLASS, Wgmma};
use crate::aligned::k_outermost;
use crate::cost::{Demand, Figures, Table, limited_by, sharply_limited_by, when};
use crate::cut::Cut;
use crate::problem::{Arithmetic, Writes};

crate::terms! {
    fixed,
    /// What it adds if no SM is free while the previous kernel runs, and for each byte of the first stage.
    late,
    first_byte,
    /// A stage's products, over their time at the tensor cores' peak; and the least time of a stage.
    tensor,
    stage,
    /// Splitting and adding a stage of f32: once, for each warpgroup, and for each column.
    split,
    split_group,
    split_column,
    /// Each byte that an SM takes in, that TMA asks for in awkward rows, and that L2 sends while all SMs load.
    sm_byte,
    tma_byte,
    l2_byte,
    /// How many times slower TMA is on rows that start within sectors, and the time of one that ends within its box.
    misaligned,
    ragged_row,
    /// What a load costs L2 that other blocks ask for at about the same time, and each row past an operand's end.
    shared_load,
    missing_row,
    /// Each byte that an SM reads from DRAM.
    sm_dram_byte,
    /// The end of a tile: once, for each column, and for each output that the lanes store, in quads or not.
    tile,
    column,
    output,
    scattered_output,
    /// Each output of a spread Y in planes, and each of its bytes where the channels are adjacent.
    spread_output,
    spread_piece,
    /// What a curved activation adds to each output.
    curved,
    /// Adding the sums of a cluster that splits K: each sum that is sent, and each doubling of the blocks.
    sent,
    exchange,
    /// With endless stages, what it adds over their number, and what each doubling of the blocks that share W adds.
    dram,
    few_stages_dram,
    multicast_dram,
}

pub(super) fn demand(tiling: &Wgmma, f: &Figures<'_>, table: &Table) -> Demand {
    let (t, Cut { problem, .. }, arithmetic) = (Terms::read(table, CLASS.name), f.cut, f.cut.problem.arithmetic());
    let (rows, taps, groups) = (tiling.rows as f64, tiling.taps as f64, tiling.groups() as f64);
    let resident = f64::from(f.rates.card.clusters[tiling.cluster() - 1]);
    let (active, waves) = (f.items.min(resident), (f.items / resident).ceil());
    let stages = ((f.depth / arithmetic.depth() as f64).ceil() / tiling.split_k as f64).ceil();

    let products = t.tensor * 64.0 * groups * f.columns * arithmetic.depth() as f64 / f.rates.products;
    let issuing = if arithmetic == Arithmetic::Split {
        t.split + t.split_group * groups + t.split_column * f.columns
    } else {
        t.stage
    };
    let multiplying = taps * sharply_limited_by([products, issuing]);
    let tile = tile_end(tiling, f, &t);
    let is_ragged = !problem.sums_pixels() && !(problem.tap_length() * problem.dtype.size_bytes()).is_multiple_of(128);
    let boxes = problem.taps() as f64 / taps;
    let ragged = when(is_ragged, t.ragged_row * (6.0 + boxes) * rows / tiling.multicast[1] as f64);
    // The loaders run ahead during about half of a tile's end.
    let loading = waves * (stages * loading(tiling, f, &t, active, resident) + ragged) + 0.5 * tile;
    let work = sharply_limited_by([waves * (stages * multiplying + tile), loading]);
    let reading = t.sm_dram_byte * f.rates.bytes() / (active * tiling.cluster() as f64);

    let stage_bytes = (rows + taps * f.columns) * arithmetic.stage_row_bytes() as f64;
    let fixed = t.fixed + t.late * (active / resident).powi(2) + t.first_byte * stage_bytes;
    let dram = t.dram
        + t.few_stages_dram / tiling.shared.stages as f64
        + t.multicast_dram * f64::from(tiling.multicast[0].ilog2());
    Demand { fixed, work: limited_by([work, reading]), dram, stages_rows: tiling.split_k <= 2 && f.columns > 32.0 }
}

/// Of one stage, while `active` of the clusters that fit are at work.
fn loading(tiling: &Wgmma, f: &Figures<'_>, t: &Terms, active: f64, resident: f64) -> f64 {
    let cut @ Cut { problem, shape, copies, .. } = f.cut;
    let (rows, [down, across]) = (tiling.rows as f64, tiling.multicast.map(|blocks| blocks as f64));
    let slowdown = |is_aligned: bool, length: usize| {
        when(!is_aligned && !(length * problem.dtype.size_bytes()).is_multiple_of(32), t.misaligned)
    };
    let x_length = match problem.window {
        Some(_) => problem.batch * cut.copy_pitches()[0],
        None if problem.x.transposed => problem.m,
        None => problem.k,
    };
    let w_is_aligned = copies[1] || problem.packed || problem.arithmetic() == Arithmetic::Split;
    let w_slowdown = slowdown(w_is_aligned, if problem.w.transposed { problem.n } else { problem.k });
    // TMA gathers windows a pixel at a time, and the boxes of a K-outermost W may be half a cache line wide.
    let x_slowdown = slowdown(copies[0] && problem.window.is_none(), x_length).max(when(problem.window.is_some(), 1.0));
    let w_slowdown = w_slowdown + when(k_outermost(cut)[1] && !cut.variant.tile[1].is_multiple_of(64), 1.0);

    let w_tiles = tiling.taps as f64 * if tiling.shared.keeps_w { active / f.items } else { 1.0 };
    let share = |readers: f64| t.shared_load + 1.0 / readers.min(active).sqrt();
    let w_readers = f64::from(shape.tiles_m) * if problem.w.broadcast { problem.batch as f64 } else { 1.0 };
    // A tap's last panel is filled with zeros, which come from nowhere.
    let tap_bytes = problem.tap_length() * problem.dtype.size_bytes();
    let filled = tap_bytes as f64 / tap_bytes.next_multiple_of(128) as f64;
    let x_rows = f64::from(shape.m) / (f64::from(shape.tiles_m) * down);
    let w_rows = f64::from(shape.n) / (f64::from(shape.tiles_n) * across);
    let l2_rows = filled * x_rows * share(f64::from(shape.tiles_n)) / across
        + w_tiles * w_rows * share(w_readers) / down
        + t.missing_row * ((rows - x_rows) / across + w_tiles * (f.columns - w_rows) / down);
    // The SMs of a GPC share one link to L2, and the fullest GPC sets the pace.
    let busy = (active + when(2.0 * active > resident, 0.5 * (resident - active))) * tiling.cluster() as f64 / f.sms;
    let limits = [
        t.sm_byte * (rows + w_tiles * f.columns),
        t.tma_byte * (x_slowdown * rows / across + w_slowdown * w_tiles * f.columns / down),
        t.l2_byte * busy * l2_rows,
    ];
    sharply_limited_by(limits) * problem.arithmetic().stage_row_bytes() as f64
}

/// From a tile's last product to the next one's first.
fn tile_end(tiling: &Wgmma, f: &Figures<'_>, t: &Terms) -> f64 {
    let (Cut { problem, shape, .. }, splits) = (f.cut, tiling.split_k as f64);
    let is_narrow = problem.output.size_bytes() == 2 && shape.slices == 1;
    let image_rows = problem.window.map_or(problem.m, |window| window.image_outputs());
    let output = match problem.y_transposed && shape.slices == 1 {
        true if problem.writes == Writes::Spread => t.spread_output,
        false if problem.writes == Writes::Spread && shape.slices == 1 => {
            t.spread_piece * problem.output.size_bytes() as f64
        }
        false if f.has_ragged_outputs() => t.scattered_output,
        false if is_narrow && tiling.split_k <= 2 && problem.n.is_multiple_of(16) => 0.0,
        false => t.output,
        // TMA stores the columns of whole warpgroups.
        true if is_narrow
            && (tiling.split_k, tiling.taps, image_rows) == (1, 1, problem.m)
            && problem.m.is_multiple_of(8)
            && (tiling.rows.is_multiple_of(64) || tiling.rows >= problem.m) =>
        {
            t.output / 2.0
        }
        true => (t.output + t.scattered_output) / 2.0,
    };
    let sums = tiling.rows as f64 * f.columns;
    // Two splits leave each warp's rows whole, and more share them out.
    let warp_columns = if tiling.split_k > 2 { f.columns / splits } else { f.columns };
    t.tile
        + t.column * warp_columns
        + (output * f.loaded()[1] / f.columns + when(f.is_curved(), t.curved)) * sums / splits
        + t.sent * sums * (1.0 - 1.0 / splits)
        + t.exchange * f64::from(tiling.split_k.ilog2())
}
