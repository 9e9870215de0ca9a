//! The teaching variants of the channel layer, from `channel_layer.cu`. They run only when they are forced.

use std::fmt;

use purlin_core::internal::{Fatbin, FreeLaunch, Kernel, Launch, fatbin, unsuitable};
use purlin_core::{DType, Gpu, GpuInfo, Result};
use purlin_matmul::engine::Problem;
use purlin_matmul::internal::Destination;

static FATBIN: Fatbin = fatbin!("channel_layer");

/// The batch rows, neurons and channels of one thread.
const BLOCKS: [[usize; 3]; 7] = [[1, 1, 1], [4, 1, 1], [2, 1, 2], [4, 1, 2], [4, 1, 4], [4, 2, 4], [8, 2, 4]];
/// The batch, channels and neurons for which the kernels are also compiled.
const FIXED_SHAPES: [[usize; 3]; 2] = [[200, 20, 32], [200, 52, 48]];
const DEFAULT_WARPS: u32 = 8;
/// With this many threads and the most work, the kernels' counter still fits 31 bits.
const MAX_THREADS: u64 = 1 << 30;

#[derive(Debug)]
pub(crate) struct Variant {
    pub(crate) name: String,
    block: [usize; 3],
    fixed: Option<[usize; 3]>,
}

pub(crate) fn variants() -> impl Iterator<Item = Variant> {
    BLOCKS.into_iter().flat_map(|[rows, neurons, channels]| {
        [None].into_iter().chain(FIXED_SHAPES.map(Some)).map(move |fixed| {
            let suffix =
                fixed.map_or(String::new(), |[batch, channels, neurons]| format!("-{batch}x{channels}x{neurons}"));
            Variant {
                name: format!("channel-{rows}x{neurons}x{channels}{suffix}"),
                block: [rows, neurons, channels],
                fixed,
            }
        })
    })
}

/// The loads for each multiply-add of the teaching variant of this name, if there is one.
pub fn loads_a_term(name: &str) -> Option<f64> {
    let [rows, neurons, channels] = variants().find(|variant| variant.name == name)?.block;
    Some((rows + neurons * channels) as f64 / (rows * neurons * channels) as f64)
}

impl Variant {
    /// `channels` is the shape of the channel layer's weights.
    pub(crate) fn schedule(
        &'static self,
        problem: &Problem,
        channels: Option<[usize; 4]>,
        card: &GpuInfo,
        free: FreeLaunch,
    ) -> Result<Schedule, &'static str> {
        let [out_channels, in_channels, in_neurons, out_neurons] = channels.ok_or("it takes only the channel layer")?;
        let sides = [[problem.m, in_channels, in_neurons], [problem.m, out_channels, out_neurons]];
        if problem.dtype != DType::F32 {
            return Err("it takes only f32");
        }
        if problem.operand_bytes() > i32::MAX as usize {
            return Err("it takes at most 2 GiB of operands");
        }
        if self.fixed.is_some_and(|fixed| sides != [fixed; 2]) {
            return Err("it is compiled for another shape");
        }
        let (blocks, warps) = (free.blocks.unwrap_or(4 * card.sms), free.warps.unwrap_or(DEFAULT_WARPS));
        if !(1..=32).contains(&warps) || !(1..=MAX_THREADS).contains(&(u64::from(blocks) * u64::from(32 * warps))) {
            return Err("it takes 1 to 32 warps a block, and 1 to 2^30 threads");
        }
        let sizes = [problem.m, in_channels, in_neurons, out_channels, out_neurons, 0].map(|size| size as u32);
        Ok(Schedule { variant: self, launch: Launch::linear(blocks, 32 * warps), sizes })
    }
}

/// How a teaching variant runs.
#[derive(Debug, Clone)]
pub struct Schedule {
    pub(crate) variant: &'static Variant,
    launch: Launch,
    sizes: [u32; 6],
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.variant.name, self.launch)
    }
}

/// Mirrors `ChannelParams` in `channel_layer.cu`.
#[derive(Debug)]
#[repr(C)]
struct Params {
    x: u64,
    w: u64,
    to: Destination,
    /// The batch, the input's channels and neurons, the output's, and padding.
    sizes: [u32; 6],
}

const _: () = assert!(size_of::<Params>() == 184);

#[derive(Debug)]
pub(crate) struct Launcher {
    pub(crate) schedule: Schedule,
    kernel: Kernel<Params>,
}

impl Launcher {
    pub(crate) fn new(gpu: &Gpu, schedule: Schedule) -> Result<Self> {
        let name = &schedule.variant.name;
        let kernel = Kernel::load(gpu, &FATBIN, &name.replace('-', "_"), 0)?;
        let largest = kernel.largest_block()?;
        if schedule.launch.block[0] > largest {
            let reason = format!("its registers allow {} warps a block", largest / 32);
            return Err(unsuitable(name, reason));
        }
        Ok(Self { kernel, schedule })
    }

    /// # Safety
    /// `x` and `w` are f32 of the schedule's sizes without gaps, and `to` may be written, all on this stream.
    pub(crate) unsafe fn run(&self, x: u64, w: u64, to: Destination) -> Result<()> {
        // SAFETY: the caller's promise; the kernel waits first, and strides over its work.
        unsafe { self.kernel.launch(&self.schedule.launch, &Params { x, w, to, sizes: self.schedule.sizes }) }
    }
}
