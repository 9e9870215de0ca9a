//! A schedule: everything about how a problem runs on a GPU that is known before its operands are.

use std::fmt;

use purlin_core::GpuInfo;
use purlin_core::internal::Launch;

use crate::engine::problem::{Problem, Storage};
use crate::engine::split_weights::SplitLayout;
use crate::engine::variants::{Arithmetic, Class, Variant};
use crate::matrix::Shape;

/// Weights that take more than one of this many shares of L2 would crowd out the operands of other kernels.
pub(super) const L2_SHARES: usize = 3;

/// An operand stays in L2 while Y streams through, if it takes at most one of this many shares.
const PASSED_SHARES: usize = 6;

/// A warp's 16 rows of 32 sums.
pub(super) const STRIP_BYTES: usize = 2048;

/// The free choices within a variant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tiling {
    /// The rows and the columns that a block takes at a time.
    pub rows: usize,
    pub columns: usize,
    /// Parts of K whose sums go through scratch to a second kernel.
    pub slices: usize,
    /// Parts of K whose sums one cluster adds.
    pub splits: usize,
    /// How many blocks, one above the other, share the loads of each tile of W; and how many side by side those of X.
    pub team: [usize; 2],
    /// The warps that multiply.
    pub warps: usize,
    /// The threads of `dot-1xN` that share an item.
    pub sharers: usize,
    /// The taps of a filter's row that share a stage's pixels: all of them, or 1.
    pub taps: usize,
    /// How much of the packed weights is fetched into L2 while the previous kernel runs: of each row, or for wgmma in all.
    pub prefetch_bytes: usize,
}

impl Tiling {
    pub(in crate::engine) fn team_blocks(&self) -> usize {
        self.team[0] * self.team[1]
    }

    pub(in crate::engine) fn cluster_blocks(&self) -> usize {
        self.team_blocks() * self.splits
    }

    /// The problem that the kernel's loaders walk.
    pub(in crate::engine) fn walked(&self, problem: &Problem) -> Problem {
        problem.as_lines().filter(|_| self.taps > 1).unwrap_or(*problem)
    }

    /// The rows of X in a stage.
    pub(in crate::engine) fn x_rows(&self, problem: &Problem) -> usize {
        self.rows + problem.window.filter(|_| self.taps > 1).map_or(0, |window| window.reach().next_multiple_of(8))
    }
}

/// What is where in a block's shared memory. `wgmma_block.cuh` explains the offsets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SharedLayout {
    pub stages: usize,
    pub slots_offset: usize,
    pub staging_offset: usize,
    pub terms: [usize; 2],
    /// W stays in the stages from tile to tile.
    pub keeps_w: bool,
}

/// How a problem runs on a GPU.
#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    /// The problem as the kernel sees it.
    pub problem: Problem,
    /// X and W have changed places, so the kernel writes the transpose of Y.
    pub swapped: bool,
    pub variant: &'static Variant,
    pub tiling: Tiling,
    pub shape: Shape,
    pub shared: SharedLayout,
    pub launch: Launch,
    /// Whether X and W are first copied into aligned rows in the scratch.
    pub copies: [bool; 2],
    pub cost_us: f64,
}

/// The step between aligned rows of `k` elements. Long rows start on cache lines.
fn aligned_pitch(k: usize, element_bytes: usize) -> usize {
    k.next_multiple_of(if k * element_bytes < 512 { 16 } else { 128 } / element_bytes)
}

/// The same for packed weights, whose rows are padded with zeros. All but the shortest take whole cache lines.
pub fn packed_pitch(k: usize, element_bytes: usize) -> usize {
    k.next_multiple_of(if k * element_bytes < 32 { 16 } else { 128 } / element_bytes)
}

impl Schedule {
    pub fn arithmetic(&self) -> Arithmetic {
        Arithmetic::of(&self.problem)
    }

    /// Whether the kernel needs operands with aligned rows.
    pub fn needs_aligned_rows(&self) -> bool {
        self.variant.class.needs_aligned_rows()
    }

    /// Whether the kernel's W is a layer's packed weights.
    pub(in crate::engine) fn has_packed_w(&self) -> bool {
        self.problem.packed && !self.swapped
    }

    /// The problem as the caller sees it.
    pub fn asked(&self) -> Problem {
        if self.swapped { self.problem.swapped() } else { self.problem }
    }

    /// The step between the rows of an operand's copy; for windows, between the groups of a pixel.
    pub fn copy_pitch(&self) -> usize {
        let element_bytes = self.problem.dtype.size_bytes();
        match self.problem.window {
            Some(window) => window.channels.next_multiple_of(16 / element_bytes),
            None => aligned_pitch(self.problem.k, element_bytes),
        }
    }

    /// The layout of the split form of W, if the kernel reads one.
    pub fn split_layout(&self) -> Option<SplitLayout> {
        let Problem { n, k, w, packed, .. } = self.problem;
        let whole = SplitLayout::whole([self.problem.matrices(w), n, k]);
        let layout = if packed { whole } else { SplitLayout { slice_k: self.shape.slice_k as usize, ..whole } };
        (self.needs_aligned_rows() && self.arithmetic() == Arithmetic::Split).then_some(layout)
    }

    /// Whether each tile of W is read by one block, and all are too many to stay in L2.
    pub(in crate::engine) fn streams_w(&self, card: &GpuInfo) -> bool {
        let Self { problem, shape, tiling, .. } = self;
        let readers = shape.tiles_m as usize * tiling.team[0] * problem.batch / problem.matrices(problem.w).max(1);
        readers == 1 && problem.w_bytes() > card.l2_bytes / L2_SHARES
    }

    /// The rows of tiles in a band. Tiles are taken down a band, and then along it.
    pub(in crate::engine) fn band_height(&self, card: &GpuInfo) -> usize {
        let Self { problem, tiling, shape, variant, .. } = self;
        // Tiles that share sectors of Y go one after the other, so that L2 need not fetch what the first leaves out.
        // Each such pass over Y reads one of the operands whole.
        let shares_sectors = shape.slices == 1 && problem.splits_sectors();
        let stays_in_l2 =
            problem.output_run() * problem.k * problem.dtype.size_bytes() <= card.l2_bytes / PASSED_SHARES;
        match variant.class {
            Class::Dot | Class::Thin => 1,
            _ if shares_sectors && stays_in_l2 && problem.window.is_none() => {
                if problem.y_transposed {
                    shape.tiles_m.max(1) as usize
                } else {
                    1
                }
            }
            // About as tall as a wave of tiles is then wide.
            Class::Wgmma => 2048 / (tiling.rows * tiling.team[0]),
            Class::Fma | Class::Strided { .. } | Class::Mma => 8,
            Class::Stream | Class::Direct { .. } | Class::Small => 16,
        }
    }

    /// The step between the rows of a slice's sums.
    pub fn sums_pitch(&self) -> usize {
        self.problem.n.next_multiple_of(4)
    }

    /// The sizes of the parts of the scratch: the copy of X, the copy or split form of W, and the slices' sums.
    pub fn scratch_parts(&self) -> [usize; 3] {
        let problem = &self.problem;
        let element_bytes = problem.dtype.size_bytes();
        let copy = |wanted: bool, storage: Storage, rows: usize| {
            let row_bytes = usize::from(wanted) * self.copy_pitch() * element_bytes;
            (problem.matrices(storage) * rows).saturating_mul(row_bytes)
        };
        let w = match self.split_layout() {
            Some(layout) if !problem.packed => layout.bytes(),
            _ => copy(self.copies[1], problem.w, problem.n),
        };
        let slices = if self.shape.slices > 1 { self.shape.slices as usize } else { 0 };
        let sums = (problem.batch * problem.m).saturating_mul(slices * self.sums_pitch() * size_of::<f32>());
        [copy(self.copies[0], problem.x, problem.window.map_or(problem.m, |window| window.pixels())), w, sums]
            .map(|bytes| bytes.min(usize::MAX / 4).next_multiple_of(256))
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_parts().iter().sum()
    }

    /// The name of the variant.
    pub fn variant(&self) -> &'static str {
        self.variant.name
    }

    /// The time that the cost model expects.
    pub fn cost_us(&self) -> f64 {
        self.cost_us
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.variant.name, self.launch)?;
        let Tiling { rows, columns, splits, team, .. } = self.tiling;
        if self.variant.class == Class::Wgmma {
            write!(f, ", {rows} rows, {} stages", self.shared.stages)?;
        } else if self.variant.class == Class::Thin {
            write!(f, ", {rows} rows, {columns} columns")?;
        }
        let splits_w = self.split_layout().is_some() && !self.problem.packed;
        let notes = [(self.shared.keeps_w, "keeps W"), (self.swapped, "X and W swapped"), (splits_w, "splits W")];
        for (_, note) in
            notes.into_iter().chain(self.copies.into_iter().zip(["copies X", "copies W"])).filter(|note| note.0)
        {
            write!(f, ", {note}")?;
        }
        for (count, what) in [
            (team[0], "blocks share W"),
            (team[1], "blocks share X"),
            (self.tiling.taps, "taps a stage"),
            (splits, "splits of K"),
            (self.shape.slices as usize, "slices of K"),
            (self.scratch_bytes(), "scratch bytes"),
        ] {
            if count > 1 {
                write!(f, ", {count} {what}")?;
            }
        }
        Ok(())
    }
}
