//! Stages for any taps: `tiled.cu` and `general.cu`.
#![forbid(unsafe_code)]

use purlin_core::internal::Launch;
use purlin_core::{DType, GpuInfo};

use super::cost::{self, Work};
use super::stage::{Cut, Entry, Stage, Tiling, VECTOR_BYTES, fastest, vector_len};
use crate::conservation::are_nearest;
use crate::problem::Problem;
use crate::stencil::{AXES, Tap};

const THREADS: usize = 256;
const VECTORS_PER_THREAD: usize = 4;
/// The most steps in a launch of the tiled kernel, beyond which its loads and stores no longer matter.
pub(super) const MOST_STEPS: usize = 256;
/// How much longer the tiled kernel takes on an H100 than its instructions and traffic, since no block loads while it sums.
const TILED_LAG: f64 = 1.6;
/// The general kernel strides over larger grids. This many waves keep the last, partial one unimportant.
const GENERAL_WAVES: usize = 32;

/// The part of the grid that a block of `tiled.cu` sums.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tile {
    /// Planes, rows, and vectors in a row. Each is a power of two.
    pub(crate) vectors: [usize; AXES],
    /// Of the taps, in cells.
    pub(crate) radii: [usize; AXES],
    vector_len: usize,
    pub(super) terms: Terms,
}

/// Which entry point of `tiled.cu` sums them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Terms {
    Products,
    Fluxes,
    NearestFluxes,
}

impl Terms {
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Products => "",
            Self::Fluxes => "_flux",
            Self::NearestFluxes => "_nearest_flux",
        }
    }
}

impl Tile {
    /// `vectors`, with halos.
    pub(crate) fn padded(&self) -> [usize; AXES] {
        [0, 1, 2].map(|axis| self.vectors[axis] + 2 * self.radii[axis].div_ceil([1, 1, self.vector_len][axis]))
    }
}

/// The runs of `taps` that lie under one aligned vector, each of which is a piece of the tiled kernel's table.
pub(crate) fn piece_runs(taps: &[Tap], dtype: DType) -> impl Iterator<Item = &[Tap]> {
    let vector = move |&Tap { offset: [z, y, x], .. }: &Tap| [z, y, x.div_euclid(vector_len(dtype) as isize)];
    taps.chunk_by(move |a, b| vector(a) == vector(b))
}

/// Plans the tiled kernel for one problem, whose taps it has counted once.
pub(super) struct TiledPlanner<'a> {
    problem: &'a Problem,
    card: &'a GpuInfo,
    /// What a warp issues for each step.
    step_instructions: f64,
    terms: Terms,
}

impl<'a> TiledPlanner<'a> {
    pub(super) fn new(problem: &'a Problem, card: &'a GpuInfo) -> Self {
        let products =
            (problem.taps.len() << u32::from(problem.is_flux)) * VECTORS_PER_THREAD * vector_len(problem.dtype);
        let pieces = piece_runs(&problem.taps, problem.dtype).count().next_multiple_of(2);
        let (terms, piece_instructions) = match problem.is_flux {
            false => (Terms::Products, 55.0),
            true if are_nearest(&problem.taps) => (Terms::NearestFluxes, 15.0),
            true => (Terms::Fluxes, 55.0),
        };
        let step_instructions =
            products as f64 * cost::fma_cost(card, problem.dtype) + piece_instructions * pieces as f64 + 110.0;
        Self { problem, card, step_instructions, terms }
    }

    /// `steps` in one launch, on the best of all shapes of tile.
    pub(super) fn stage(&self, steps: usize) -> Result<Stage, String> {
        let bits = (THREADS * VECTORS_PER_THREAD).ilog2();
        // Rows of fewer than 4 vectors would use half of each sector and bank, unless the grid's are that short.
        let narrowest = self.problem.written[2].len().div_ceil(vector_len(self.problem.dtype)).clamp(1, 4).ilog2();
        let shapes = (narrowest..=bits).flat_map(|x| (0..=bits - x).map(move |y| [bits - x - y, y, x]));
        let shapes = shapes.filter(|&[_, y, _]| y == 0 || self.problem.rank > 1);
        fastest(shapes.map(|shifts| self.stage_on(shifts.map(|shift| 1 << shift), steps)))
    }

    fn stage_on(&self, vectors: [usize; AXES], steps: usize) -> Result<Stage, String> {
        let Self { problem, card, step_instructions, terms } = *self;
        // Grids of a lower rank stand in for the planes, so that small ones can share a tile.
        let (order, len) = (if problem.rank == AXES { [0, 1, 2, 3] } else { [1, 0, 2, 3] }, vector_len(problem.dtype));
        let tile =
            Tile { vectors, radii: [1, 2, 3].map(|axis| problem.tap_radii[order[axis]]), vector_len: len, terms };
        let loaded: usize = tile.padded().iter().product();
        let too_wide = || "it needs a tile and its halo to fit in shared memory".to_owned();
        if loaded * VECTOR_BYTES > card.shared_bytes_per_block as usize {
            return Err(too_wide());
        }
        let cut = |axis: usize, unit| Cut::overlapping(problem, order[axis + 1], vectors[axis] * unit, steps);
        let (Some(planes), Some(rows), Some(columns)) = (cut(0, 1), cut(1, 1), cut(2, len)) else {
            return Err(too_wide());
        };
        let tiling = Tiling::new(problem, order, [planes, rows, columns], steps);
        let launch = tiling.launch(problem, THREADS, loaded * VECTOR_BYTES)?;
        let work = Work {
            instructions: 350.0 + 60.0 * loaded.div_ceil(THREADS) as f64 + steps as f64 * step_instructions,
            read_ratio: (loaded * len) as f64 / (planes.size * rows.size * columns.size) as f64,
            most_blocks: if terms == Terms::Fluxes { 2 } else { 3 },
        };
        let time_us = TILED_LAG * cost::time_us(problem, card, &launch, &work);
        Ok(Stage { entry: Entry::Tiled(tile), tiling, launch, time_us })
    }
}

/// One step by the general kernel, which takes every problem.
pub(super) fn general(problem: &Problem, card: &GpuInfo) -> Stage {
    let (resident, tiles) = (card.threads_per_sm as usize / THREADS, problem.written_len().div_ceil(THREADS));
    let blocks = tiles.min(GENERAL_WAVES * card.sms as usize * resident);
    let launch = Launch::linear(blocks as u32, THREADS as u32);
    let cell = 200.0 + problem.taps.len() as f64 * (20.0 + cost::fma_cost(card, problem.dtype));
    let work =
        Work { instructions: cell * tiles as f64 / blocks.max(1) as f64, read_ratio: 1.0, most_blocks: resident };
    let tiling = Tiling::new(problem, [0, 1, 2, 3], [Cut::plain(1, 1); AXES], 1);
    Stage { entry: Entry::General, tiling, launch, time_us: cost::time_us(problem, card, &launch, &work) }
}
