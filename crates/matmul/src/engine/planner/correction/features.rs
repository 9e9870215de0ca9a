//! What the correction is told of a schedule.

use purlin_core::GpuInfo;

use crate::engine::planner::Schedule;
use crate::engine::planner::cost::{Estimate, Outputs};
use crate::engine::problem::Storage;
use crate::engine::variants::{Arithmetic, Class};

const FLAGS: usize = 30;
const SIZES: usize = 23;
const SHARES: usize = 10;
const ALIGNMENTS: usize = 12;

/// How many numbers describe a schedule.
pub const FEATURES: usize = FLAGS + SIZES + SHARES + ALIGNMENTS;

/// The logarithm to the base 2, but straight between powers of two. It is quick, and the same on every platform.
fn octaves(value: f32) -> f32 {
    (value.to_bits() as i32 - 1.0f32.to_bits() as i32) as f32 / (1 << 23) as f32
}

/// The share of whole `units` that `length` fills.
fn filled(length: usize, unit: usize) -> f32 {
    length as f32 / length.max(1).next_multiple_of(unit.max(1)) as f32
}

impl Schedule {
    pub(super) fn features(&self, estimate: &Estimate, card: &GpuInfo) -> [f32; FEATURES] {
        let mut features = [0.0; FEATURES];
        let (flags, rest) = features.split_at_mut(FLAGS);
        let (sizes, rest) = rest.split_at_mut(SIZES);
        let (shares, alignments) = rest.split_at_mut(SHARES);
        flags.copy_from_slice(&self.flags(card).map(f32::from));
        sizes.copy_from_slice(&self.sizes(estimate).map(|size| octaves(size.max(1.0))));
        shares.copy_from_slice(&self.shares(estimate, card));
        alignments.copy_from_slice(self.alignments().as_flattened());
        features
    }

    fn flags(&self, card: &GpuInfo) -> [bool; FLAGS] {
        let Self { problem, tiling, shared, .. } = self;
        let (class, arithmetic, outputs) = (self.variant.class, self.arithmetic(), Outputs::of(self));
        [
            class == Class::Fma,
            class == Class::Dot,
            class == Class::Stream,
            matches!(class, Class::Direct { .. }),
            class == Class::Small,
            class == Class::Thin,
            matches!(class, Class::Strided { .. }),
            class == Class::Mma,
            class == Class::Wgmma,
            arithmetic == Arithmetic::Split,
            arithmetic == Arithmetic::Tf32,
            problem.packed,
            self.swapped,
            problem.x.transposed,
            problem.w.transposed,
            problem.y_transposed,
            problem.window.is_some(),
            problem.window.is_some_and(|window| window.stride[1] > 1),
            self.copies[0],
            self.copies[1],
            outputs == Outputs::Sums,
            outputs == Outputs::ShortRows,
            outputs == Outputs::Strips,
            outputs == Outputs::StagedRows,
            tiling.taps > 1,
            tiling.splits == 2,
            tiling.columns.is_multiple_of(64),
            shared.keeps_w,
            shared.slots_offset > 0,
            self.streams_w(card),
        ]
    }

    fn sizes(&self, estimate: &Estimate) -> [f32; SIZES] {
        let Self { problem, tiling, shape, launch, .. } = self;
        let element_bytes = problem.dtype.size_bytes();
        let depth = shape.k.min(shape.slice_k) as usize;
        [
            (estimate.total * 16.0) as usize,
            problem.batch,
            problem.m,
            problem.n,
            problem.k,
            problem.tap_length(),
            problem.matrices(problem.x) * problem.m * problem.tap_length() * element_bytes / 65536,
            problem.w_bytes() / 65536,
            problem.outputs() * problem.output.size_bytes() / 65536,
            tiling.rows,
            tiling.columns,
            tiling.warps,
            tiling.sharers,
            tiling.splits,
            tiling.team[0],
            tiling.team[1],
            (depth * element_bytes).div_ceil(128 * tiling.splits),
            shape.slices as usize,
            shape.tiles_m as usize,
            shape.tiles_n as usize,
            self.blocks(),
            self.shared.stages,
            launch.shared_bytes as usize / 4096,
        ]
        .map(|size| size as f32)
    }

    /// Those that there would be, if none were persistent.
    fn blocks(&self) -> usize {
        match self.variant.class {
            Class::Wgmma => self.shape.items as usize * self.tiling.cluster_blocks(),
            _ => self.launch.grid[0] as usize,
        }
    }

    fn shares(&self, estimate: &Estimate, card: &GpuInfo) -> [f32; SHARES] {
        let Self { problem, tiling, shape, .. } = self;
        let [fixed, work, dram, others] = estimate.parts.map(|part| (part / estimate.total) as f32);
        let cluster = tiling.cluster_blocks();
        let wave = if cluster > 1 { card.clusters[cluster - 1] as usize * cluster } else { card.sms as usize };
        [
            fixed,
            work,
            dram,
            others,
            filled(self.blocks(), wave),
            (self.blocks() as f32 / wave as f32).min(1.0),
            filled(shape.m as usize, tiling.rows * tiling.team[0]),
            filled(problem.n, tiling.columns * tiling.team[1]),
            filled(tiling.rows, 64),
            filled(problem.tap_length() * problem.dtype.size_bytes(), 128 * tiling.splits),
        ]
    }

    /// Whether the runs of adjacent values in X, W and Y are whole words, vectors, sectors and cache lines.
    fn alignments(&self) -> [[f32; 4]; ALIGNMENTS / 4] {
        let problem = &self.problem;
        let run = |storage: Storage, rows: usize, is_packed: bool| match storage.transposed {
            _ if is_packed => 0,
            true => rows * problem.dtype.size_bytes(),
            false => problem.tap_length() * problem.dtype.size_bytes(),
        };
        [
            run(problem.x, problem.m, problem.packed && self.swapped),
            run(problem.w, problem.n, self.has_packed_w()),
            problem.output_run() * problem.output.size_bytes(),
        ]
        .map(|bytes| [4, 16, 32, 128].map(|unit| f32::from(!bytes.is_multiple_of(unit))))
    }
}
