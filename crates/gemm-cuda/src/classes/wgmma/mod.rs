//! Persistent blocks on Hopper, whose stages TMA fills.

mod cost;
mod params;
mod shared;

use std::fmt;

use purlin_core::internal::{Fatbin, Launch, UntypedKernel, fatbin};
use purlin_core::{Architecture, Result};

use self::shared::SharedLayout;
use crate::aligned::can_read;
use crate::class::{ALL, Class, Convolves, F32, HALF, Obstacle, Tiling, Units, variant};
use crate::cost::{Demand, Figures, Table};
use crate::cut::Cut;
use crate::matrix::Addresses;
use crate::mirrored::factors::Factors;
use crate::mirrored::wgmma_product::MAX_LINE_COLUMNS;
use crate::problem::Arithmetic::{Bf16, F16, Split, Tf32};
use crate::problem::{Problem, Writes};
use crate::search::{LEAST_SLICE, Search, copies};

pub(super) static CLASS: Class = Class {
    name: "wgmma",
    variants: &[
        variant!("wgmma", 128 x 128, ALL),
        variant!("wgmma", 128 x 256, &[Tf32, F16, Bf16]),
        variant!("wgmma", 128 x 192, &[Tf32]),
        variant!("wgmma", 128 x 160, HALF),
        variant!("wgmma", 128 x 96, &[Split, F16, Bf16]),
        variant!("wgmma", 128 x 80, &[Split]),
        variant!("wgmma", 128 x 64, F32),
        variant!("wgmma", 128 x 32, &[Split, F16, Bf16]),
        variant!("wgmma", 192 x 128, HALF),
        variant!("wgmma", 192 x 96, HALF),
        variant!("wgmma", 192 x 64, &[Split, F16, Bf16]),
        variant!("wgmma", 192 x 32, &[Split]),
    ],
    units: Units::Wgmma,
    needs_aligned_rows: true,
    convolves: Convolves::AllPasses,
    offer,
};

/// In the order of `Arithmetic`.
static FATBINS: [Fatbin; 4] =
    [fatbin!("wgmma_f32_sm90"), fatbin!("wgmma_tf32_sm90"), fatbin!("wgmma_f16_sm90"), fatbin!("wgmma_bf16_sm90")];
/// Those of a warpgroup.
const GROUP_ROWS: usize = 64;
const MAX_CLUSTER: usize = 8;
/// TMA's limit.
const MAX_BOX_ROWS: usize = 256;
const MULTICASTS: [[usize; 2]; 3] = [[1, 1], [2, 1], [1, 2]];
/// With more, it matters little how full the last is.
const FEW_WAVES: usize = 3;

#[derive(Debug, Clone, Copy)]
struct Wgmma {
    /// Of a block's tile.
    rows: usize,
    /// How many blocks, one above the other, share the loads of each tile of W; and how many side by side those of X.
    multicast: [usize; 2],
    /// Parts of K whose sums one cluster adds.
    split_k: usize,
    /// The taps of a filter's row that share a stage's pixels: all of them, or 1.
    taps: usize,
    shared: SharedLayout,
}

impl Wgmma {
    fn groups(&self) -> usize {
        self.rows.div_ceil(GROUP_ROWS)
    }

    fn cluster(&self) -> usize {
        self.multicast[0] * self.multicast[1] * self.split_k
    }

    /// The rows of X in a stage.
    fn x_rows(&self, problem: &Problem) -> usize {
        self.rows + problem.window.filter(|_| self.taps > 1).map_or(0, |window| window.reach().next_multiple_of(8))
    }

    /// Offers it for `walked`, the problem that the loaders walk, with K whole and perhaps in slices.
    fn offer(self, search: &mut Search<'_>, walked: &Problem) {
        let ([down, across], columns, card) = (self.multicast, search.variant.tile[1], search.card);
        // Most blocks of a cluster have rows, and one warp's are not worth sharing.
        if (down > 1 && walked.m <= self.rows * down / 2) || (across > 1 && self.rows <= 16) {
            return;
        }
        let resident = card.clusters[self.cluster() - 1];
        // A gradient's K is so long that a few full waves can be worth their slices.
        let waves: &[usize] = match (self.cluster() * self.taps, walked.leaves_slices()) {
            (1, true) => &[1, FEW_WAVES],
            (1, false) => &[1],
            _ => &[],
        };
        for shape in search.shapes_of(walked, [self.rows * down, columns * across], waves, LEAST_SLICE) {
            // A cluster that splits K takes one tile.
            let clusters = if self.split_k > 1 { shape.items } else { shape.items.min(resident) };
            if let Some((shared, shared_bytes)) = SharedLayout::new(&self, search, &shape, clusters) {
                let (cluster, threads) = (self.cluster() as u32, 128 * (1 + self.groups() as u32));
                let launch = Launch { grid: [cluster, clusters, 1], block: [threads, 1, 1], shared_bytes, cluster };
                search.offer(Self { shared, ..self }, shape, launch);
            }
        }
    }
}

fn offer(search: &mut Search<'_>) -> Result<(), Obstacle> {
    let (problem, card, [most_rows, columns]) = (search.problem, search.card, search.variant.tile);
    if card.architecture != Architecture::Sm90a {
        return Err("it needs a Hopper GPU");
    }
    if !problem.suits_tma() {
        return Err("the stride, padding, dilation or groups are past TMA's limits");
    }
    let (arithmetic, tiles_n) = (problem.arithmetic(), problem.n.div_ceil(columns));
    search.copies = copies(problem, [true, arithmetic.is_half()]);
    // Each block has columns of its own, and TMA cannot share the windows of a group, or boxes of them.
    let multicasts = MULTICASTS.into_iter().filter(|&[down, across]| {
        (across == 1 || (tiles_n.is_multiple_of(across) && !problem.sums_pixels()))
            && (down * across == 1 || problem.window.is_none() || problem.batch == 1)
    });
    let plain = Wgmma { rows: most_rows, multicast: [1; 2], split_k: 1, taps: 1, shared: SharedLayout::default() };
    if let (Some(window), Some(lines)) = (problem.window, problem.as_lines()) {
        let tiling = Wgmma { taps: window.filter[2], ..plain };
        if arithmetic.is_half() && columns <= MAX_LINE_COLUMNS && tiling.x_rows(problem) <= MAX_BOX_ROWS {
            multicasts.clone().for_each(|multicast| Wgmma { multicast, ..tiling }.offer(search, &lines));
        }
    }
    let has_boxes = problem.sums_pixels() || (problem.x.transposed && !search.copies[0]);
    for split_k in [1, 2, 4, 8].into_iter().filter(|&split_k| split_k <= problem.k.div_ceil(arithmetic.depth())) {
        // A warp takes 16 rows whole if it splits them, or has TMA store them.
        let step = match arithmetic.is_half() && split_k > 1 {
            _ if has_boxes => 128 / problem.dtype.size_bytes(),
            true => 8,
            false => 16,
        };
        let rows_of = |tiles_m: usize| problem.m.div_ceil(tiles_m.max(1)).max(1).next_multiple_of(step);
        let [tall, short] = [most_rows, GROUP_ROWS].map(|most| rows_of(problem.m.div_ceil(most)));
        for multicast @ [down, across] in
            multicasts.clone().filter(|[down, across]| down * across * split_k <= MAX_CLUSTER)
        {
            let tiling = Wgmma { multicast, split_k, ..plain };
            let (resident, side_by_side) =
                (card.clusters[tiling.cluster() - 1] as usize, (problem.batch * tiles_n / across).max(1));
            let waves = (problem.m.div_ceil(tall * down) * side_by_side).div_ceil(resident.max(1));
            if resident == 0 || (split_k > 1 && waves > 1) {
                continue;
            }
            Wgmma { rows: tall, ..tiling }.offer(search, problem);
            if most_rows == 2 * GROUP_ROWS && short != tall && waves <= FEW_WAVES {
                Wgmma { rows: short, ..tiling }.offer(search, problem);
            }
            // Lower tiles fill the last wave, and each SM then has less to load.
            let filling = rows_of(waves * resident / side_by_side * down);
            let least = if most_rows == 2 * GROUP_ROWS { GROUP_ROWS / 2 } else { 2 * GROUP_ROWS + 1 };
            if waves <= FEW_WAVES && (least..tall).contains(&filling) && filling != short {
                Wgmma { rows: filling, ..tiling }.offer(search, problem);
            }
        }
    }
    Ok(())
}

impl Tiling for Wgmma {
    fn demand(&self, figures: &Figures<'_>, table: &Table) -> Demand {
        cost::demand(self, figures, table)
    }

    fn source(&self, problem: &Problem) -> (&'static Fatbin, &'static str) {
        let arithmetic = problem.arithmetic();
        let needs_all_passes = arithmetic == Split && (problem.writes == Writes::Spread || problem.sums_pixels());
        (&FATBINS[arithmetic as usize], if needs_all_passes { "all_passes_f32" } else { arithmetic.name() })
    }

    /// About as tall as a wave of tiles is then wide.
    fn band(&self) -> usize {
        2048 / (self.rows * self.multicast[0])
    }

    fn takes(&self, cut: &Cut, operands: &Addresses) -> bool {
        can_read(cut, operands)
    }

    unsafe fn launch(&self, kernel: &UntypedKernel, cut: &Cut, factors: Factors) -> Result<()> {
        // SAFETY: the caller's promise; the maps cover just the operands, and the offsets the launch's shared memory.
        unsafe { kernel.launch(&cut.launch, &params::params(self, kernel.gpu(), cut, factors)?) }
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SharedLayout { stages, keeps_w, slots_offset, .. } = self.shared;
        write!(f, ", {stages} stages{}", if keeps_w { ", keeps W" } else { "" })?;
        f.write_str(if slots_offset != 0 { ", own slots" } else { "" })
    }
}

impl fmt::Display for Wgmma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, multicast: [down, across], split_k, taps, .. } = *self;
        write!(f, ",rows={rows}")?;
        if down * across > 1 {
            write!(f, ",multicast={down}x{across}")?;
        }
        let counts = [("split-k", split_k), ("taps", taps)];
        counts.into_iter().filter(|count| count.1 > 1).try_for_each(|(name, count)| write!(f, ",{name}={count}"))
    }
}
