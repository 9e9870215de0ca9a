//! The options that every subcommand takes, and the device that they name.

use std::str::FromStr;

use clap::Args;
use purlin_core::{AnyDevice, Cpu, Device, Gpu, Isa};

use crate::console;
use crate::failure::Result;

#[derive(Debug, Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceOptions {
    /// auto, cpu, cuda or cuda:N. auto takes the GPU if there is a usable one; cuda never falls back
    #[arg(long, global = true, default_value = "auto")]
    pub device: DeviceChoice,
    /// How many threads the CPU uses [default: all]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<usize>,
    /// The CPU's instructions: auto, scalar, sse, avx2, avx512 or neon
    #[arg(long, global = true, default_value = "auto")]
    isa: IsaChoice,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => {
                let ordinal = text.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok());
                ordinal.map(Self::Cuda).ok_or("must be auto, cpu, cuda or cuda:N")
            }
        }
    }
}

/// `None` is the best that the processor has.
#[derive(Debug, Clone, Copy)]
struct IsaChoice(Option<Isa>);

impl FromStr for IsaChoice {
    type Err = purlin_core::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (text != "auto").then(|| text.parse()).transpose().map(Self)
    }
}

impl DeviceOptions {
    /// The CPU with `--threads` and `--isa`, whatever `--device` is.
    pub fn cpu(&self) -> Result<Cpu> {
        let cpu = self.isa.0.map_or(Ok(Cpu::new()), |isa| Cpu::new().with_isa(isa))?;
        Ok(self.threads.map_or(Ok(cpu.clone()), |count| cpu.with_threads(count))?)
    }

    /// Whether `--threads` or `--isa` was given.
    pub fn sets_cpu(&self) -> bool {
        self.threads.is_some() || self.isa.0.is_some()
    }

    /// Opens the device. With `auto`, says on standard error which it is.
    pub fn open(&self) -> Result<AnyDevice> {
        let (device, notes) = self.open_with_notes()?;
        notes.into_iter().for_each(console::note);
        Ok(device)
    }

    /// Opens the device, and leaves the notes to the caller.
    pub fn open_with_notes(&self) -> Result<(AnyDevice, Vec<String>)> {
        let cpu = AnyDevice::Cpu(self.cpu()?);
        let (device, choice) = match self.device {
            DeviceChoice::Cpu => (cpu, None),
            DeviceChoice::Cuda(ordinal) => (AnyDevice::Gpu(Gpu::new(ordinal)?), None),
            DeviceChoice::Auto => match Gpu::new(0) {
                Ok(gpu) => (AnyDevice::Gpu(gpu.clone()), Some(format!("using cuda:0 ({})", gpu.info().name))),
                Err(reason) => (cpu, Some(format!("using the CPU ({reason})"))),
            },
        };
        let is_unused = self.sets_cpu() && device.as_gpu().is_some();
        let unused = is_unused.then(|| "--threads and --isa change nothing on a GPU; give --device cpu".into());
        Ok((device, choice.into_iter().chain(unused).collect()))
    }
}
