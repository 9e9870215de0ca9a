//! Refusing a workload that cannot fit, before anything is allocated.
#![forbid(unsafe_code)]

use purlin_core::Device;
use purlin_core::internal::{free_host_bytes, too_large};

use crate::{Cost, Result, Timer};

/// The host holds the inputs, the reference and the output that is read back, and for the CPU also the operands.
const HOST_COPIES_FOR_A_GPU: usize = 2;
const HOST_COPIES_FOR_THE_CPU: usize = 3;

/// Refuses a problem whose operand sets would not fit the free memory of the device or the host.
pub fn check_room(timer: &Timer, cost: &Cost) -> Result<()> {
    let (bytes, gpu) = (cost.step_bytes(), timer.device().as_gpu());
    let refuse_above = |limit: usize, place: &str| match bytes > limit {
        true => Err(too_large(
            "the size of the operands",
            format_args!("{bytes} bytes"),
            format_args!("{limit}, for the memory that is free on {place}"),
        )),
        false => Ok(()),
    };
    if let Some(gpu) = gpu {
        refuse_above(gpu.free_bytes()? / timer.cold_sets(bytes), "the GPU")?;
    }
    let copies = if gpu.is_some() { HOST_COPIES_FOR_A_GPU } else { HOST_COPIES_FOR_THE_CPU };
    Ok(refuse_above(free_host_bytes() / copies, "the host")?)
}
