//! How a problem is cut into tiles and slices of K, and the scratch that this takes. All classes share it.
#![forbid(unsafe_code)]

use purlin_core::GpuInfo;
use purlin_core::internal::{Divisor, Launch};

use crate::class::{Class, Variant};
use crate::mirrored::product::{Matrix, Order, Shape};
use crate::problem::{Arithmetic, Problem, Storage};
use crate::split_chunks::Chunks;
use crate::split_weights::SplitLayout;

/// An operand stays in L2 while Y streams through, if it takes at most one of this many shares.
const PASSED_SHARES: usize = 6;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Cut {
    /// The problem as the kernel sees it.
    pub(crate) problem: Problem,
    /// X and W have changed places, so the kernel writes the transpose of Y.
    pub(crate) swapped: bool,
    pub(crate) class: &'static Class,
    pub(crate) variant: &'static Variant,
    pub(crate) shape: Shape,
    pub(crate) launch: Launch,
    /// Whether X and W are first copied into aligned rows in the scratch.
    pub(crate) copies: [bool; 2],
}

/// The step between the rows of packed weights, which are padded with zeros. All but the shortest take whole cache lines.
pub(crate) fn packed_pitch(k: usize, element_bytes: usize) -> usize {
    k.next_multiple_of(if k * element_bytes < 32 { 16 } else { 128 } / element_bytes)
}

impl Cut {
    /// The steps between the rows of the copies of X and of W; for windows, between the groups of a pixel.
    pub(crate) fn copy_pitches(&self) -> [usize; 2] {
        let (problem, element_bytes) = (&self.problem, self.problem.dtype.size_bytes());
        // Long rows start on cache lines.
        let line = if problem.k * element_bytes >= 512 { 128 } else { 16 };
        let row = problem.k.next_multiple_of(line / element_bytes);
        [problem.window.map_or(row, |window| window.channels.next_multiple_of(16 / element_bytes)), row]
    }

    /// Whether the main kernel writes its sums to the scratch.
    pub(crate) fn is_sliced(&self) -> bool {
        self.shape.slices > 1 || self.problem.leaves_slices()
    }

    /// Those sums, in a scratch at this address.
    pub(crate) fn sums(&self, scratch: u64) -> Matrix {
        let (problem, [x_bytes, w_bytes, _]) = (&self.problem, self.scratch_parts());
        let matrices = problem.batch * self.shape.slices as usize;
        Matrix::pitched(scratch + (x_bytes + w_bytes) as u64, matrices, problem.m, self.sums_pitch())
    }

    /// The layout of the split form of W, if the kernel reads one.
    pub(crate) fn split_layout(&self) -> Option<SplitLayout> {
        let Problem { n, k, w, packed, .. } = self.problem;
        (self.class.needs_aligned_rows && self.problem.arithmetic() == Arithmetic::Split).then(|| {
            let whole = SplitLayout::whole([self.problem.matrices(w), n, k]);
            if packed { whole } else { SplitLayout { slice_k: self.shape.slice_k as usize, ..whole } }
        })
    }

    /// Whether each run first makes that form in the scratch.
    pub(crate) fn splits_w(&self) -> bool {
        !self.problem.packed && self.split_layout().is_some()
    }

    /// The chunks in which it does so, if in two launches.
    pub(crate) fn split_chunks(&self) -> Option<Chunks> {
        Chunks::of(self.split_layout().filter(|_| !self.problem.packed)?, self.problem.w.transposed)
    }

    /// The step between the rows of a slice's sums.
    pub(crate) fn sums_pitch(&self) -> usize {
        self.problem.n.next_multiple_of(4)
    }

    /// The sizes of the parts of the scratch: the copy of X, the copy or split form of W, and the slices' sums.
    pub(crate) fn scratch_parts(&self) -> [usize; 3] {
        let problem = &self.problem;
        let copy = |operand: usize, storage: Storage, rows: usize| match self.copies[operand] {
            true => (problem.matrices(storage) * rows)
                .saturating_mul(self.copy_pitches()[operand] * problem.dtype.size_bytes()),
            false => 0,
        };
        let w = match self.split_layout() {
            Some(layout) if !problem.packed => self.split_chunks().map_or(layout.bytes(), |chunks| chunks.bytes()),
            _ => copy(1, problem.w, problem.n),
        };
        let slices = if self.is_sliced() { self.shape.slices as usize } else { 0 };
        let sums = (problem.batch * problem.m).saturating_mul(slices * self.sums_pitch() * size_of::<f32>());
        [copy(0, problem.x, problem.window.map_or(problem.m, |window| window.pixels())), w, sums]
            .map(|bytes| bytes.min(usize::MAX / 4).next_multiple_of(256))
    }

    /// Tiles are taken down a band of rows of tiles, and then along it. `usual_band` is the class's height of one.
    pub(crate) fn order(&self, usual_band: usize, card: &GpuInfo) -> Order {
        let Self { problem, shape, .. } = self;
        let [tiles_m, tiles_n, slices] = [shape.tiles_m, shape.tiles_n, shape.slices].map(|count| count as usize);
        // Tiles that share sectors of Y go one after the other, so that L2 need not fetch what the first leaves out.
        // Each such pass over Y reads one of the operands whole.
        let shares_sectors = usual_band > 1 && slices == 1 && problem.splits_sectors() && problem.window.is_none();
        let stays_in_l2 =
            problem.output_run() * problem.k * problem.dtype.size_bytes() <= card.l2_bytes / PASSED_SHARES;
        let band = match (shares_sectors && stays_in_l2, problem.y_transposed) {
            (true, true) => tiles_m.max(1),
            (true, false) => 1,
            (false, _) => usual_band,
        };
        let (height, last_band) = (band.min(tiles_m), tiles_m.saturating_sub(1) / band);
        Order {
            tiles: Divisor::new(tiles_m * tiles_n),
            slices: Divisor::new(slices),
            band_tiles: Divisor::new(height * tiles_n),
            band_height: Divisor::new(height),
            last_band_height: Divisor::new(tiles_m - last_band * band),
            last_band: last_band as u32,
        }
    }
}
