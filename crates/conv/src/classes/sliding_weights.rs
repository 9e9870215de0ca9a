//! The weights' gradient of depthwise layers, small groups and few filters, on the FMA units.

use purlin_core::internal::fatbin;
use purlin_core::{GpuInfo, Result};

use super::weight_tiles::{self, Worker};
use crate::class::{Class, Obstacle, Offer, Scope};
use crate::mirrored::sliding_weights::RUN;
use crate::problem::{Direction, Problem};

pub(crate) static CLASS: Class = Class {
    name: "sliding-weights",
    fatbin: fatbin!("sliding_weights"),
    uses_tensor_cores: false,
    scope: Scope { directions: &[Direction::Weights], takes_depth: true },
    reads: &[],
    offer,
};

/// The filters, lines and taps of each kernel.
const TASKS: [[usize; 3]; 6] = [[1, 1, 4], [1, 2, 8], [1, 3, 3], [1, 5, 5], [1, 7, 7], [4, 3, 3]];

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    // 16-bit values are converted.
    let load_instructions = if problem.layer.dtype.size_bytes() == 2 { 2 } else { 1 };
    let workers = TASKS.map(|[filters, lines, taps]| {
        let loads = [lines * (RUN + taps - 1), filters * RUN];
        Worker {
            class: "sliding",
            rounds_to_tf32: false,
            threads: 1,
            filters,
            lines,
            taps,
            run: RUN,
            loads,
            instructions: filters * lines * taps * RUN + load_instructions * (loads[0] + loads[1]),
            tensor_cycles: 0.0,
        }
    });
    weight_tiles::offer(problem, gpu, &workers)
}
