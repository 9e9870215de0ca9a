//! Launches `add_slices.cu`, which finishes a product whose K was cut into slices.

use purlin_core::internal::{Fatbin, Kernel, Launch, fatbin};
use purlin_core::{Gpu, Result};

use crate::cut::Cut;
use crate::mirrored::add_slices::{AddSlicesParams as Params, LOADS_IN_FLIGHT};
use crate::mirrored::product::{Destination, Matrix};

static FATBIN: Fatbin = fatbin!("add_slices");
const THREADS: usize = 128;
/// A warp then still reads whole sectors.
const MOST_SHARERS: usize = 16;
/// More threads than these hide no more latency.
const ENOUGH_THREADS: usize = 1 << 17;

impl Cut {
    /// The groups of four sums in one slice of the whole batch.
    fn quads(&self) -> usize {
        self.problem.batch * self.problem.m * self.sums_pitch() / 4
    }

    /// How many lanes share the slices of a quad.
    fn sharers(&self) -> usize {
        let useful = (self.shape.slices as usize).div_ceil(LOADS_IN_FLIGHT);
        useful.min(ENOUGH_THREADS.div_ceil(self.quads().max(1))).next_power_of_two().min(MOST_SHARERS)
    }

    /// How often each thread of the adding kernel waits for memory.
    pub(crate) fn adding_rounds(&self) -> usize {
        (self.shape.slices as usize).div_ceil(self.sharers() * LOADS_IN_FLIGHT)
    }
}

/// The loaded kernel.
#[derive(Debug)]
pub(crate) struct SliceAdder(Kernel<Params>);

impl SliceAdder {
    pub(crate) fn load(gpu: &Gpu) -> Result<Self> {
        Kernel::load(gpu, &FATBIN, "add_slices", 0).map(Self)
    }

    /// Queues the adding of `sums` into `to`.
    ///
    /// # Safety
    /// Both are valid memory of this stream at the cut's sizes, which have at least one output, and Y may be written.
    pub(crate) unsafe fn launch(&self, cut: &Cut, sums: Matrix, to: Destination) -> Result<()> {
        let (quads, sharers) = (cut.quads(), cut.sharers());
        let launch = Launch::linear((quads * sharers).div_ceil(THREADS).min(1 << 20) as u32, THREADS as u32);
        let params = Params { shape: cut.shape, sums, to, quads: quads as u64, sharers_log2: sharers.ilog2() };
        // SAFETY: the caller's promise; the kernel waits first.
        unsafe { self.0.launch(&launch, &params) }
    }
}
