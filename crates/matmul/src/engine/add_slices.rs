//! Launches `add_slices.cu`, which finishes a product whose K was cut into slices.

use purlin_core::internal::{Fatbin, Kernel, Launch, fatbin};
use purlin_core::{Gpu, Result};

use super::planner::Schedule;
use crate::matrix::{Destination, Matrix, Shape};

static FATBIN: Fatbin = fatbin!("add_slices");
const THREADS: usize = 128;
const LOADS_IN_FLIGHT: usize = 8;
/// A warp then still reads whole sectors.
const MOST_SHARERS: usize = 16;
/// More threads than these hide no more latency.
const ENOUGH_THREADS: usize = 1 << 17;

#[derive(Debug)]
#[repr(C)]
struct Params {
    shape: Shape,
    sums: Matrix,
    to: Destination,
    quads: u64,
    sharers_log2: u32,
    padding: u32,
}

const _: () = assert!(size_of::<Params>() == 224);

impl Schedule {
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
    pub(super) fn adding_rounds(&self) -> usize {
        (self.shape.slices as usize).div_ceil(self.sharers() * LOADS_IN_FLIGHT)
    }
}

/// The loaded kernel.
#[derive(Debug)]
pub(super) struct SliceAdder(Kernel<Params>);

impl SliceAdder {
    pub(super) fn load(gpu: &Gpu) -> Result<Self> {
        Kernel::load(gpu, &FATBIN, "add_slices", 0).map(Self)
    }

    /// Queues the adding of the schedule's `sums` into `to`.
    ///
    /// # Safety
    /// Both are valid memory of this stream at the schedule's sizes, which have at least one output, and Y may be written.
    pub(super) unsafe fn launch(&self, schedule: &Schedule, sums: Matrix, to: Destination) -> Result<()> {
        let (quads, sharers) = (schedule.quads(), schedule.sharers());
        let launch = Launch::linear((quads * sharers).div_ceil(THREADS).min(1 << 20) as u32, THREADS as u32);
        let params =
            Params { shape: schedule.shape, sums, to, quads: quads as u64, sharers_log2: sharers.ilog2(), padding: 0 };
        // SAFETY: the caller's promise; the kernel waits first.
        unsafe { self.0.launch(&launch, &params) }
    }
}
