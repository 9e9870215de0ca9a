//! The f32 sums that a gradient's kernel leaves in scratch, and the kernel of `add_sums.cu`, which finishes them.

use purlin_core::internal::{Fatbin, Kernel, Launch, MAX_GRID_X, fatbin};
use purlin_core::{Gpu, Result};
use purlin_layout::Side;

use super::Update;
use crate::mirrored::add_sums::AddParams;
use crate::mirrored::block_sum::SUM_THREADS;
use crate::problem::Problem;

static ADD_SUMS: Fatbin = fatbin!("add_sums");

/// One whole gradient for each slice of the pixels, without gaps, at the start of the scratch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PartialSums {
    pub(crate) slices: usize,
    /// The gradient's: filters, channels, depth, rows and columns.
    pub(crate) sizes: [usize; 5],
    /// Those axes as they lie in a slice, from the outermost on.
    pub(crate) order: [usize; 5],
}

impl PartialSums {
    pub(crate) const ROW_MAJOR: [usize; 5] = [0, 1, 2, 3, 4];

    /// The most slices of the weights' gradient that take no more room than x and y, and at least 1.
    pub(crate) fn most_slices(problem: &Problem) -> usize {
        let (layer, [x, y]) = (&problem.layer, problem.sizes().map(|sizes| sizes.iter().product::<usize>()));
        let slice_bytes = layer.filters() * layer.taps() * size_of::<f32>();
        ((x + y) * layer.dtype.size_bytes()).checked_div(slice_bytes).unwrap_or(1).max(1)
    }

    fn values(&self) -> usize {
        self.sizes.iter().product()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.slices * self.values() * size_of::<f32>()
    }
}

#[derive(Debug)]
pub(super) struct Adder(Kernel<AddParams>);

impl Adder {
    pub(super) fn load(gpu: &Gpu) -> Result<Self> {
        Kernel::load(gpu, &ADD_SUMS, "add_sums", 0).map(Self)
    }

    /// Queues the adding of the slices into `target`.
    ///
    /// # Safety
    /// `sums` lie at `scratch`. That and `target`, which may be written at their sizes, are memory of this stream.
    pub(super) unsafe fn launch(
        &self,
        sums: &PartialSums,
        scratch: u64,
        target: Side<5>,
        update: Update,
    ) -> Result<()> {
        /// A row of threads still reads whole sectors.
        const MOST_ROWS: usize = SUM_THREADS / 8;
        /// What a thread has in flight at once.
        const THREAD_SLICES: usize = 4;

        let rows = sums.slices.div_ceil(THREAD_SLICES).next_power_of_two().min(MOST_ROWS);
        let params = AddParams {
            sums: scratch,
            target: target.address,
            slices: sums.slices as u64,
            values: sums.values() as u64,
            strides: sums.order.map(|axis| target.strides[axis] as u64),
            sizes: sums.order.map(|axis| sums.sizes[axis] as u32),
            rows: rows as u32,
            accumulates: (update == Update::Accumulate).into(),
            dtype: target.dtype,
        };
        let blocks = sums.values().div_ceil(SUM_THREADS / rows).min(MAX_GRID_X as usize);
        // SAFETY: the caller's promise; the kernel waits first.
        unsafe { self.0.launch(&Launch::linear(blocks as u32, SUM_THREADS as u32), &params) }
    }
}
