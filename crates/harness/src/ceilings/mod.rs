//! The most that a device can do, and the roofline that follows from it.

mod copy;
mod fma;

use std::fmt;

pub use copy::copy_timing;
use purlin_core::internal::{Fatbin, Kernel, Launch, fatbin};
use purlin_core::{Device, Gpu, GpuInfo};
use serde::{Deserialize, Serialize};

use crate::cost::{Arithmetic, Cost};
use crate::error::Result;
use crate::timing::Timer;

static KERNELS: Fatbin = fatbin!("ceilings");

/// Past the caches of most processors.
const CPU_COPY_BYTES: usize = 256 << 20;
/// Long enough that the start and the end of a kernel do not count.
const GPU_COPY_BYTES: usize = 1 << 30;

/// The ceiling that allows a problem the least speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Bound {
    /// The time of an empty kernel.
    Launch,
    /// The rate of a large copy.
    Memory,
    /// The rate of the units that may do its arithmetic.
    Arithmetic,
    /// One that a later release wrote.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A device's best rates. A multiply-add counts as two operations.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Ceilings {
    /// Bytes read plus written a second by a large copy, as measured.
    pub copy_bytes_per_second: f64,
    /// The rate of f32 fused multiply-adds, as measured.
    pub f32_flops: f64,
    /// The rate of f64 ones, from that and the ratio of the units.
    pub f64_flops: f64,
    /// The tensor cores' dense f16 rate, from the card's description. The CPU has none.
    pub tensor_f16_flops: Option<f64>,
    /// A GPU kernel that does nothing, as measured.
    pub launch_us: Option<f64>,
}

impl Ceilings {
    /// Measures the timer's device, briefly.
    pub fn measure(timer: &Timer) -> Result<Self> {
        let (timer, gpu) = (timer.brief(), timer.device().as_gpu());
        let bytes = gpu.map_or(Ok(CPU_COPY_BYTES), |gpu| gpu.free_bytes().map(|free| GPU_COPY_BYTES.min(free / 2)))?;
        let f32_flops = fma::flops(&timer)?;
        Ok(Self {
            copy_bytes_per_second: bytes as f64 * 1e6 / copy_timing(&timer, bytes)?.median_us,
            f32_flops,
            f64_flops: f32_flops * gpu.map_or(0.5, |gpu| f64_share(gpu.info())),
            tensor_f16_flops: gpu.map(|gpu| gpu.info().peak_tensor_flops()),
            launch_us: gpu.map(|gpu| launch_us(&timer, gpu)).transpose()?,
        })
    }

    fn flops(&self, arithmetic: Arithmetic) -> f64 {
        let tensor = |products: f64| self.f32_flops.max(self.tensor_f16_flops.unwrap_or(0.0) / products);
        match arithmetic {
            Arithmetic::F32 => self.f32_flops,
            Arithmetic::F64 => self.f64_flops,
            Arithmetic::TensorF32 => tensor(3.0),
            Arithmetic::TensorTf32 => tensor(2.0),
            Arithmetic::TensorF16 => tensor(1.0),
        }
    }

    /// Steps can share one pass over memory.
    pub(crate) fn memory_us(&self, cost: &Cost) -> f64 {
        cost.bytes as f64 * 1e6 / self.copy_bytes_per_second
    }

    pub(crate) fn arithmetic_us(&self, cost: &Cost) -> f64 {
        cost.flops * cost.steps as f64 * 1e6 / self.flops(cost.arithmetic)
    }

    /// The multiply-adds, plus the loads and stores at a quarter of the rate of f32 multiply-adds.
    pub(crate) fn modelled_issue_us(&self, cost: &Cost) -> f64 {
        self.arithmetic_us(cost) + 4.0 * cost.accesses * 1e6 / (self.f32_flops / 2.0)
    }

    fn floor(&self, cost: &Cost) -> (Bound, f64) {
        let others = [(Bound::Arithmetic, self.arithmetic_us(cost)), (Bound::Launch, self.launch_us.unwrap_or(0.0))];
        others.into_iter().fold((Bound::Memory, self.memory_us(cost)), |a, b| if b.1 > a.1 { b } else { a })
    }

    /// The least time for a call: that of its bytes, its arithmetic or a launch.
    pub fn roofline_us(&self, cost: &Cost) -> f64 {
        self.floor(cost).1
    }

    /// Which of those three it is.
    pub fn bound(&self, cost: &Cost) -> Bound {
        self.floor(cost).0
    }
}

/// Cards for data centres have half as many f64 units as f32 ones, and the others a token few.
fn f64_share(info: &GpuInfo) -> f64 {
    if matches!(info.compute_capability, (8..=10, 0)) { 0.5 } else { 1.0 / 64.0 }
}

fn launch_us(timer: &Timer, gpu: &Gpu) -> Result<f64> {
    let kernel = Kernel::<u32>::load(gpu, &KERNELS, "empty", 0)?;
    // SAFETY: the kernel takes one word, waits for the previous one, and touches no memory.
    let timing = unsafe { timer.time(1, |_| Ok(kernel.launch(&Launch::linear(1, 32), &0)?)) }?;
    Ok(timing.median_us)
}
