//! A plain description of a card, which is all that planners know of it.

use std::fmt;

use cudarc::driver::{CudaContext, sys};

use super::driver::{check, failed_to, no_gpu};
use super::kernel::{Launch, PROBE};
use super::modules::Modules;
use crate::error::Result;

/// For a driver that does not tell it. The cost models divide by the clock.
const USUAL_SM_CLOCK_MHZ: u32 = 1500;

/// Which of the kernels' code a card runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Architecture {
    /// Ampere's instructions. Ada and Blackwell run them too, and so does Hopper under `CUDA_FORCE_PTX_JIT`.
    Sm80,
    /// Hopper's own: wgmma, TMA and clusters.
    Sm90a,
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sm80 => "sm_80",
            Self::Sm90a => "sm_90a",
        })
    }
}

/// What a GPU has.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The product name.
    pub name: String,
    /// The compute capability, as major and minor number.
    pub compute_capability: (u32, u32),
    /// Streaming multiprocessors.
    pub sms: u32,
    /// The highest SM clock.
    pub sm_clock_mhz: u32,
    /// The highest memory clock.
    pub memory_clock_mhz: u32,
    /// The width of the memory bus.
    pub memory_bus_bits: u32,
    /// Device memory.
    pub memory_bytes: usize,
    /// The L2 cache.
    pub l2_bytes: usize,
    /// The most shared memory that one block can have.
    pub shared_bytes_per_block: u32,
    /// The most threads that one SM holds at once.
    pub threads_per_sm: u32,
    /// The code that it runs.
    pub architecture: Architecture,
    /// At index `n - 1`, how many clusters of `n` blocks fit at once, with one block an SM. Cards of one model differ.
    #[doc(hidden)]
    pub clusters: [u32; 8],
}

impl GpuInfo {
    /// The memory bandwidth that clock and bus allow, in bytes a second.
    ///
    /// Where the driver gives 0 for either, as on Jetson Thor, it is an estimate from the SMs.
    pub fn peak_bytes_per_second(&self) -> f64 {
        /// Between a GeForce card's 3 and an H100's 13.
        const USUAL_BYTES_AN_SM_CLOCK: f64 = 8.0;
        if self.memory_clock_mhz == 0 || self.memory_bus_bits == 0 {
            return 1e6 * USUAL_BYTES_AN_SM_CLOCK * f64::from(self.sms) * f64::from(self.sm_clock_mhz);
        }
        2e6 * f64::from(self.memory_clock_mhz) * f64::from(self.memory_bus_bits) / 8.0
    }

    /// The f32 rate of the FMA units at the highest clock, counting a multiply-add as two.
    pub fn peak_f32_flops(&self) -> f64 {
        let lanes = if self.compute_capability == (8, 0) { 64.0 } else { 128.0 };
        2e6 * lanes * f64::from(self.sms) * f64::from(self.sm_clock_mhz)
    }

    /// The tensor cores' dense rate for f16 with sums in f32, likewise. That for tf32 is half of it.
    pub fn peak_tensor_flops(&self) -> f64 {
        let flops_a_clock = match self.compute_capability {
            (8, 0 | 7) => 2048.0,
            (9, _) => 4096.0,
            (10 | 11, _) => 8192.0,
            // They reach their rated 1024 only with sums in f16.
            _ if self.name.contains("GeForce") => 512.0,
            _ => 1024.0,
        };
        1e6 * flops_a_clock * f64::from(self.sms) * f64::from(self.sm_clock_mhz)
    }

    pub(super) fn query(context: &CudaContext, modules: &Modules) -> Result<Self> {
        use sys::CUdevice_attribute::*;
        let failed = failed_to("describe the GPU");
        let attribute = |which| context.attribute(which).map(|value| value as u32).map_err(&failed);
        let name = context.name().map_err(&failed)?;
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if major < 8 {
            return Err(no_gpu(format_args!(
                "{name} has compute capability {major}.{minor}, but the kernels need 8.0"
            )));
        }
        let probe = modules.function(&PROBE, "probe", 0)?;
        let mut info = Self {
            name,
            compute_capability: (major, minor),
            sms: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            sm_clock_mhz: match attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? / 1000 {
                0 => USUAL_SM_CLOCK_MHZ,
                clock_mhz => clock_mhz,
            },
            memory_clock_mhz: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? / 1000,
            memory_bus_bits: attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
            memory_bytes: context.total_mem().map_err(&failed)?,
            l2_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
            shared_bytes_per_block: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            threads_per_sm: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            architecture: probe.architecture,
            clusters: [0; 8],
        };
        info.clusters[0] = info.sms;
        if info.architecture == Architecture::Sm90a {
            for size in 2..=8 {
                info.clusters[size as usize - 1] = clusters_that_fit(modules, size, info.shared_bytes_per_block)?;
            }
        }
        Ok(info)
    }
}

fn clusters_that_fit(modules: &Modules, cluster: u32, shared_bytes: u32) -> Result<u32> {
    let probe = modules.function(&PROBE, "probe", shared_bytes)?;
    let mut count = 0;
    let launch = Launch { shared_bytes, cluster, ..Launch::linear(cluster, 128) };
    let status = launch.with_config(std::ptr::null_mut(), false, |config| {
        // SAFETY: the context is current, the handle and pointers are valid, and nothing is launched.
        unsafe { sys::cuOccupancyMaxActiveClusters(&mut count, probe.handle, config) }
    });
    check("count the clusters that fit", status).map(|()| count as u32)
}

/// An H100, an A100 and an RTX 4090, for testing planners without a GPU.
pub fn cards() -> [GpuInfo; 3] {
    let h100 = GpuInfo {
        name: "H100".into(),
        compute_capability: (9, 0),
        sms: 132,
        sm_clock_mhz: 1980,
        memory_clock_mhz: 2619,
        memory_bus_bits: 5120,
        memory_bytes: 80 << 30,
        l2_bytes: 50 << 20,
        shared_bytes_per_block: 227 << 10,
        threads_per_sm: 2048,
        architecture: Architecture::Sm90a,
        clusters: [132, 66, 39, 30, 22, 17, 15, 15],
    };
    let a100 = GpuInfo {
        name: "A100".into(),
        compute_capability: (8, 0),
        sms: 108,
        sm_clock_mhz: 1410,
        memory_clock_mhz: 1593,
        l2_bytes: 40 << 20,
        shared_bytes_per_block: 163 << 10,
        architecture: Architecture::Sm80,
        clusters: [108, 0, 0, 0, 0, 0, 0, 0],
        ..h100.clone()
    };
    let rtx4090 = GpuInfo {
        name: "GeForce RTX 4090".into(),
        compute_capability: (8, 9),
        sms: 128,
        sm_clock_mhz: 2520,
        memory_clock_mhz: 10_501,
        memory_bus_bits: 384,
        memory_bytes: 24 << 30,
        l2_bytes: 72 << 20,
        shared_bytes_per_block: 99 << 10,
        threads_per_sm: 1536,
        architecture: Architecture::Sm80,
        clusters: [128, 0, 0, 0, 0, 0, 0, 0],
    };
    [h100, a100, rtx4090]
}
