//! Interpolates receivers after a pass: from the grid after a single step, and from what a fused pass has sampled.

use purlin_core::internal::{Kernel, Launch, Memory};
use purlin_core::{Gpu, Result};

use crate::generator::{GATHER_THREADS, GatherParams, element_bits};
use crate::program::points::Points;
use crate::program::state::State;

/// The tables of one set.
#[derive(Debug)]
pub(super) struct Gather {
    starts: Memory,
    /// Where the corners are in the grid, and among the samples.
    corners: [Memory; 2],
    /// The value at each corner after each step of a pass.
    samples: Memory,
    row_bytes: usize,
}

impl Gather {
    pub(super) fn new(gpu: &Gpu, state: &State, set: usize, points: &Points) -> Result<Self> {
        let (dtype, strides, corners) =
            (state.system.dtype, state.strides(state.system.receivers[set]), &points.corners);
        let start = |point: usize| corners.partition_point(|corner| corner.point < point) as u32;
        let table = |place: &dyn Fn(usize) -> usize| {
            let entry =
                |index: usize| [(place(index) * dtype.size_bytes()) as u64, element_bits(dtype, corners[index].weight)];
            Memory::from_slice(gpu, &(0..corners.len()).flat_map(entry).collect::<Vec<_>>())
        };
        let in_grid = |index: usize| corners[index].cell.iter().zip(strides).map(|(at, stride)| at * stride).sum();
        let row_bytes = corners.len() * dtype.size_bytes();
        Ok(Self {
            starts: Memory::from_slice(gpu, &(0..=points.count).map(start).collect::<Vec<_>>())?,
            corners: [table(&in_grid)?, table(&|index| index)?],
            samples: Memory::zeroed(gpu, state.storage.depth * row_bytes)?,
            row_bytes,
        })
    }

    /// Their address, and the bytes from one step to the next.
    pub(super) fn samples(&self) -> [u64; 2] {
        [self.samples.address(), self.row_bytes as u64]
    }

    /// Queues the rows for the pass of `steps` that `state` has just finished.
    pub(super) fn launch(&self, kernel: &Kernel<GatherParams>, state: &State, set: usize, steps: usize) -> Result<()> {
        let (points, grid) = (&state.receivers[set], &state.grids[state.system.receivers[set]][0]);
        let (rows, row_bytes) =
            (points.rows(state.step - steps as u64, steps), points.count * state.system.dtype.size_bytes());
        let params = GatherParams {
            starts: self.starts.address(),
            corners: self.corners[usize::from(steps > 1)].address(),
            values: if steps > 1 { self.samples() } else { [grid.address(), 0] },
            record: [points.series.address() + (rows.start * row_bytes) as u64, row_bytes as u64],
            points: points.count as u64,
        };
        let grid = [points.count.div_ceil(GATHER_THREADS) as u32, rows.len() as u32, 1];
        // SAFETY: the kernel waits first. The tables were made for these points, which lie in the grid, and the rows are
        // within both the record and the samples.
        unsafe { kernel.launch(&Launch { grid, ..Launch::linear(0, GATHER_THREADS as u32) }, &params) }
    }
}
