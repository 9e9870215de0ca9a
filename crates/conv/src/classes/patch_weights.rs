//! The weights' gradient of layers with few channels a group, on the tensor cores.

use purlin_core::internal::fatbin;
use purlin_core::{DType, GpuInfo, Result};
use purlin_layer::Precision;

use super::weight_tiles::{self, LANES, Worker};
use crate::class::{Class, Obstacle, Offer, Scope};
use crate::mirrored::patch_weights::RUN;
use crate::problem::{Direction, Problem};

pub(crate) static CLASS: Class = Class {
    name: "patch-weights",
    fatbin: fatbin!("patch_weights"),
    uses_tensor_cores: true,
    scope: Scope { directions: &[Direction::Weights], takes_depth: true },
    reads: &[],
    offer,
};

/// The filters and lines of each kernel.
const TASKS: [[usize; 2]; 3] = [[16, 40], [32, 32], [32, 40]];
/// Of one scheduler.
const MMA_CYCLES: f64 = 7.0;

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    let layer = &problem.layer;
    if layer.precision == Precision::Strict {
        return Err("it uses the tensor cores");
    }
    if layer.group_filters() == 1 {
        return Err("it takes two or more filters a group");
    }
    let rounds_to_tf32 = (layer.dtype, layer.precision) == (DType::F32, Precision::Tf32);
    // For 16 x 8 sums and for a loaded element, in one run.
    let (products, load_instructions) = match layer.dtype {
        _ if rounds_to_tf32 => (2, 2),
        DType::F32 => (6, 4),
        _ => (1, 2),
    };
    let workers = TASKS.map(|[filters, lines]| {
        let (loads, blocks) = ([lines, filters].map(|count| count * RUN / LANES), filters / 16 * lines / 8);
        Worker {
            class: "patch",
            rounds_to_tf32,
            threads: LANES,
            filters,
            lines,
            taps: 1,
            run: RUN,
            loads,
            instructions: blocks * (products + 4) + load_instructions * (loads[0] + loads[1]) + (filters + lines) / 4,
            tensor_cycles: (blocks * products) as f64 * MMA_CYCLES,
        }
    });
    weight_tiles::offer(problem, gpu, &workers)
}
