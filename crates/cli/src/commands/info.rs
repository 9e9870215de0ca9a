//! `purlin info`: the processor, the GPUs and the libraries.

use purlin_core::{Gpu, Isa};
use purlin_harness::Monitor;
use purlin_harness::report::Hardware;
use purlin_suite::peers::Library;

use crate::console::print;
use crate::devices::{DeviceChoice, DeviceOptions};
use crate::failure::Result;

#[derive(Debug, clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments, devices: &DeviceOptions) -> Result<()> {
    let cpu = devices.cpu()?;
    let gpus: Vec<_> = match devices.device {
        DeviceChoice::Cpu => Vec::new(),
        DeviceChoice::Cuda(ordinal) => vec![(ordinal, Ok(Gpu::new(ordinal)?))],
        // Without any, opening the first tells why.
        DeviceChoice::Auto => {
            (0..Gpu::count().unwrap_or(0).max(1)).map(|ordinal| (ordinal, Gpu::new(ordinal))).collect()
        }
    };
    let levels: Vec<String> = Isa::available().map(|isa| isa.to_string()).collect();
    print(format_args!("cpu: {}", Hardware::of(&cpu).name))?;
    print(format_args!("  threads   {}\n  level     {} (of {})", cpu.threads(), cpu.isa(), levels.join(", ")))?;
    for (ordinal, gpu) in gpus {
        print(format_args!("cuda:{ordinal}: {}", gpu.map_or_else(|reason| reason.to_string(), |gpu| describe(&gpu))))?;
    }
    let nvml = Monitor::driver_version().map(|version| format!("of driver {version}"));
    let peers =
        [Library::cublaslt(), Library::cudnn()].map(|library| (library.name(), library.version().map(Into::into)));
    print("libraries, which only benchmarks use:")?;
    [("NVML", nvml)].into_iter().chain(peers).try_for_each(|(name, version)| {
        print(format_args!("  {name:9} {}", version.unwrap_or_else(|reason| format!("none: {reason}"))))
    })
}

fn describe(gpu: &Gpu) -> String {
    let info = gpu.info();
    let ((major, minor), code) = (
        info.compute_capability,
        if info.architecture == purlin_core::Architecture::Sm90a { "Hopper" } else { "portable" },
    );
    let (bandwidth, fma, tensor) =
        (info.peak_bytes_per_second() / 1e9, info.peak_f32_flops() / 1e12, info.peak_tensor_flops() / 1e12);
    let lines = [
        info.name.clone(),
        format!("compute   {major}.{minor}, with the {code} kernels"),
        format!("SMs       {} at up to {} MHz", info.sms, info.sm_clock_mhz),
        format!("L2        {} MiB", info.l2_bytes >> 20),
        format!(
            "memory    {} MiB, {} bits at {} MHz",
            info.memory_bytes >> 20,
            info.memory_bus_bits,
            info.memory_clock_mhz
        ),
        format!("peaks     {bandwidth:.0} GB/s, f32 FMA {fma:.1} TFLOP/s, f16 tensor {tensor:.0} TFLOP/s"),
    ];
    lines.join("\n  ")
}
