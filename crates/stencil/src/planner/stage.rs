//! One launch of a schedule, and how it shares out the output.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::DType;
use purlin_core::internal::{Dims, Launch, MAX_GRID_X};

use super::tiled::Tile;
use crate::axis::Boundary;
use crate::problem::Problem;
use crate::stencil::AXES;
use crate::variants::Pattern;

pub(crate) const VECTOR_BYTES: usize = 16;
pub(crate) const WARP: usize = 32;

/// The cells that a thread reads at once.
pub(crate) fn vector_len(dtype: DType) -> usize {
    VECTOR_BYTES / dtype.size_bytes()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entry {
    /// With its warps a block.
    Tile(Pattern, usize),
    Tiled(Tile),
    General,
}

impl Entry {
    pub(crate) fn name(&self, dtype: DType) -> String {
        match self {
            Self::Tile(pattern, warps) => pattern.tile_entry(dtype, *warps),
            Self::Tiled(tile) => format!("tiled_{dtype}{}", tile.terms.suffix()),
            Self::General => format!("general_{dtype}"),
        }
    }
}

/// How blocks share out one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cut {
    pub(crate) count: usize,
    /// The outputs of each block.
    pub(crate) size: usize,
    /// The cells on either side of those that the block also sums, and that fused steps spoil.
    pub(crate) margin: usize,
}

impl Cut {
    /// Pieces of `size` outputs.
    pub(super) fn plain(outputs: usize, size: usize) -> Self {
        Self { count: outputs.div_ceil(size), size, margin: 0 }
    }

    /// For tiles that sum `extent` cells along one of the problem's batched axes, if the steps leave any outputs.
    pub(super) fn overlapping(problem: &Problem, axis: usize, extent: usize, steps: usize) -> Option<Self> {
        let outputs = problem.written_ranges()[axis].len();
        // A tile that holds a whole axis makes its own ghosts, and has no rim to spoil.
        if outputs <= extent && problem.batched_axes()[axis].boundary != Boundary::Wrap {
            return Some(Self::plain(outputs, extent));
        }
        let unit = if axis == AXES { vector_len(problem.dtype) } else { 1 };
        let margin = ((steps - 1) * problem.tap_radii[axis]).next_multiple_of(unit);
        let size = extent.checked_sub(2 * margin).filter(|&size| size > 0)?;
        Some(Self { margin, ..Self::plain(outputs, size) })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tiling {
    /// Which of the problem's batched axes the kernel takes as its grids, planes, rows and columns.
    pub(crate) order: [usize; 4],
    /// For the last three of those.
    pub(crate) cuts: [Cut; AXES],
    pub(crate) steps: usize,
    /// For each batched axis, how far beyond its ends the kernel loads.
    pub(crate) reaches: [usize; 4],
}

impl Tiling {
    pub(super) fn new(problem: &Problem, order: [usize; 4], cuts: [Cut; AXES], steps: usize) -> Self {
        let wraps = problem.batched_axes().map(|axis| axis.boundary == Boundary::Wrap);
        let reaches = std::array::from_fn(|axis| problem.tap_radii[axis] * if wraps[axis] { steps } else { 1 });
        Self { order, cuts, steps, reaches }
    }

    pub(super) fn launch(&self, problem: &Problem, threads: usize, shared_bytes: usize) -> Result<Launch, String> {
        let grids = problem.written_ranges()[self.order[0]].len();
        let blocks = self.cuts.iter().fold(grids, |blocks, cut| blocks * cut.count);
        if blocks > MAX_GRID_X as usize {
            return Err(format!("it needs at most {MAX_GRID_X} tiles"));
        }
        Ok(Launch { shared_bytes: shared_bytes as u32, ..Launch::linear(blocks as u32, threads as u32) })
    }
}

/// A kernel, its launch, and the time that the cost model expects of it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Stage {
    pub(crate) entry: Entry,
    pub(crate) tiling: Tiling,
    pub(crate) launch: Launch,
    pub(crate) time_us: f64,
}

impl Stage {
    pub(super) fn describe(&self, dtype: DType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.entry.name(dtype))?;
        if self.entry != Entry::General {
            write!(f, ", {} outputs a block", Dims(&self.tiling.cuts.map(|cut| cut.size)))?;
        }
        write!(f, ", {}", self.launch)
    }
}

/// The stage that takes the least time, or else the first reason why there is none.
pub(super) fn fastest(candidates: impl Iterator<Item = Result<Stage, String>>) -> Result<Stage, String> {
    let time = |candidate: &Result<Stage, String>| candidate.as_ref().map_or(f64::INFINITY, |stage| stage.time_us);
    candidates.min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or_else(|| Err("it has no kernel for this".into()))
}
