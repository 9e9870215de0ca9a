//! Collects the tilings that a class offers for one variant, and costs them.
#![forbid(unsafe_code)]

use std::sync::Arc;

use purlin_core::GpuInfo;
use purlin_core::internal::{Launch, MAX_GRID_X};

use crate::class::{Class, Tiling, Variant};
use crate::cost::{self, Rates, Table};
use crate::cut::Cut;
use crate::mirrored::product::Shape;
use crate::mirrored::split::SPLIT_DEPTH;
use crate::problem::{Arithmetic, Problem, Storage, Writes};
use crate::schedule::Schedule;

/// What a plan adds to a schedule's scratch, so that it can align the caller's.
const SCRATCH_SLACK_BYTES: usize = 256;
/// Slices of K shorter than this cannot pay for their trip through memory.
pub(crate) const LEAST_SLICE: usize = 256;

/// Which of the offers are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    Cheapest,
    /// Of those that take any strides, and need no scratch unless the problem writes slices.
    CheapestTolerant,
    All,
}

#[derive(Debug)]
pub(crate) struct Found {
    pub(crate) keep: Keep,
    pub(crate) schedules: Vec<Schedule>,
}

impl Found {
    /// Whether a schedule of this cost would be kept.
    pub(crate) fn wants(&self, cost_us: f64) -> bool {
        self.keep == Keep::All || self.schedules.first().is_none_or(|best| cost_us < best.cost_us)
    }
}

pub(crate) struct Search<'a> {
    pub(crate) class: &'static Class,
    pub(crate) variant: &'static Variant,
    /// As the kernel sees it.
    pub(crate) problem: &'a Problem,
    pub(crate) swapped: bool,
    pub(crate) card: &'a GpuInfo,
    pub(crate) rates: &'a Rates<'a>,
    /// See [`Cut::copies`]. A class that can read more than [`copies`] says changes it.
    pub(crate) copies: [bool; 2],
    pub(crate) found: &'a mut Found,
}

/// Whether X and W must be copied for a kernel that needs aligned rows, and can read these two with K outermost.
pub(crate) fn copies(problem: &Problem, takes_transposed: [bool; 2]) -> [bool; 2] {
    let must_copy = |storage: Storage, [rows, length]: [usize; 2], takes_transposed: bool| {
        let inner = if storage.transposed { rows } else { length };
        !(inner * problem.dtype.size_bytes()).is_multiple_of(16) || (storage.transposed && !takes_transposed)
    };
    let is_w_ready = problem.packed || problem.arithmetic() == Arithmetic::Split;
    [
        must_copy(problem.x, [problem.m, problem.tap_length()], takes_transposed[0] && problem.window.is_none()),
        !is_w_ready && (problem.w_is_in_images() || must_copy(problem.w, [problem.n, problem.k], takes_transposed[1])),
    ]
}

/// `problem` in tiles of this size, and in at most so many slices. `None` if a grid cannot hold them.
pub(crate) fn shape(problem: &Problem, [rows, columns]: [usize; 2], slices: usize) -> Option<Shape> {
    // Sizes are at most 2^30, and narrow divisions are faster.
    let [m, n, k] = [problem.m, problem.n, problem.k].map(|size| size as u32);
    let slice_k = if slices > 1 { k.div_ceil(slices as u32) } else { k }.max(1).next_multiple_of(SPLIT_DEPTH as u32);
    let slices = if slices > 1 { k.div_ceil(slice_k).max(1) } else { 1 };
    let (tiles_m, tiles_n) = (m.div_ceil(rows as u32), n.div_ceil(columns as u32));
    let items = (problem.batch * tiles_m as usize * tiles_n as usize).checked_mul(slices as usize)?;
    (items <= MAX_GRID_X as usize).then_some(Shape { m, n, k, slices, slice_k, tiles_m, tiles_n, items: items as u32 })
}

impl Search<'_> {
    /// The most slices of at least this length. For a gradient, they also leave room for its copies.
    fn most_slices(&self, least_slice: usize) -> usize {
        let problem = self.problem;
        if !problem.leaves_slices() {
            return problem.k / least_slice;
        }
        let splits_w = self.class.needs_aligned_rows && problem.arithmetic() == Arithmetic::Split;
        let copied = usize::from(self.copies[0]) * problem.x_bytes()
            + usize::from(self.copies[1] || splits_w) * problem.w_bytes();
        // An eighth is left for padding.
        let room = (problem.most_scratch_bytes() - copied) / 8 * 7;
        (room / (problem.outputs() * size_of::<f32>()).max(1)).min(problem.k / least_slice)
    }

    fn least_slices(&self) -> usize {
        /// Truncation then takes less than 1e-5 of a sum.
        const SHORT_SLICE: usize = 1536;
        match self.problem.writes == Writes::ShortSlices && self.class.uses_tensor_cores() {
            true => self.problem.k.div_ceil(SHORT_SLICE).min(self.most_slices(1)).max(1),
            false => 1,
        }
    }

    /// The variant's tiles with K whole, and then in the slices that give each SM so many blocks.
    pub(crate) fn shapes(
        &self,
        blocks_an_sm: &'static [usize],
        least_slice: usize,
    ) -> impl Iterator<Item = Shape> + use<> {
        self.shapes_of(self.problem, self.variant.tile, blocks_an_sm, least_slice)
    }

    /// The same for other tiles, of the problem that the kernel walks.
    pub(crate) fn shapes_of(
        &self,
        walked: &Problem,
        tile: [usize; 2],
        blocks_an_sm: &'static [usize],
        least_slice: usize,
    ) -> impl Iterator<Item = Shape> + use<> {
        let (problem, sms) = (*walked, self.card.sms as usize);
        let whole = shape(&problem, tile, 1);
        let blocks = whole.map_or(usize::MAX, |whole| whole.items.max(1) as usize);
        let (least, most) = (self.least_slices(), self.most_slices(least_slice));
        let counts = blocks_an_sm.iter().map(move |filling| (filling * sms / blocks).min(most).max(least));
        let sliced = counts.filter(|&slices| slices > 1).filter_map(move |slices| shape(&problem, tile, slices));
        // A slice is whole stages, so two counts may come to the same.
        let mut most = 1;
        whole
            .into_iter()
            .chain(sliced.filter(move |sliced| sliced.slices > std::mem::replace(&mut most, sliced.slices)))
    }

    /// Whether a schedule that takes at least this many cycles could be kept.
    pub(crate) fn wants(&self, least_cycles: f64) -> bool {
        self.found.wants(least_cycles / self.rates.cycles_a_us)
    }

    pub(crate) fn offer(&mut self, tiling: impl Tiling, shape: Shape, launch: Launch) {
        let Self { class, variant, swapped, copies, .. } = *self;
        let cut = Cut { problem: *self.problem, swapped, class, variant, shape, launch, copies };
        let scratch_bytes: usize = cut.scratch_parts().iter().sum();
        let longest_slice = cut.problem.k.div_ceil(self.least_slices()).max(1).next_multiple_of(SPLIT_DEPTH);
        if launch.shared_bytes > self.card.shared_bytes_per_block
            || shape.slice_k as usize > longest_slice
            || (scratch_bytes > 0 && self.found.keep == Keep::CheapestTolerant && !cut.problem.leaves_slices())
            || cut
                .split_layout()
                .is_some_and(|layout| !cut.problem.packed && layout.most_blocks() > MAX_GRID_X as usize)
        {
            return;
        }
        // Scratch larger than the operands is used only by a variant that is forced and has no other way.
        let fits = scratch_bytes == 0 || scratch_bytes + SCRATCH_SLACK_BYTES <= cut.problem.most_scratch_bytes();
        let cost_us =
            if fits { cost::estimate_us(&cut, &tiling, self.rates, Table::committed()) } else { f64::INFINITY };
        if self.found.wants(cost_us) {
            if self.found.keep != Keep::All {
                self.found.schedules.clear();
            }
            self.found.schedules.push(Schedule { cut, tiling: Arc::new(tiling), cost_us });
        }
    }
}
