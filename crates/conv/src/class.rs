//! What a class of this crate's own kernels tells the planner and the launcher. Each module of `classes` is one.

use std::fmt;
use std::sync::{Arc, LazyLock};

use purlin_core::internal::{Fatbin, Launch, UntypedKernel};
use purlin_core::{GpuInfo, Result};
use purlin_gemm_cuda::cost::{SUSTAINED, Table};

use crate::forms::{GpuForms, is_depthwise};
use crate::mirrored::params::Params;
use crate::problem::{Conv2d, Problem};
use crate::views::Views;

/// One warp for each of an SM's four schedulers.
pub(crate) const WARP_SET_THREADS: usize = 128;

/// Why a class cannot take a problem.
pub(crate) type Obstacle = &'static str;

/// One algorithm, with its own kernel source. It is also one variant.
#[derive(Debug)]
pub(crate) struct Class {
    pub(crate) name: &'static str,
    pub(crate) fatbin: Fatbin,
    pub(crate) uses_tensor_cores: bool,
    /// Its best launch for a problem that is not empty.
    pub(crate) offer: fn(&Problem, &GpuInfo) -> Result<Offer, Obstacle>,
}

/// A class's free choices.
pub(crate) trait Tiling: fmt::Debug + Send + Sync + 'static {
    /// The kernel's name in the class's fatbin.
    fn entry(&self, problem: &Problem) -> String;

    /// Whether the kernel can take these strides and addresses.
    fn takes(&self, views: &Views) -> bool;

    /// Whether it takes all views whose steps within an image fit 32 bits.
    fn is_tolerant(&self) -> bool {
        false
    }

    /// What the launch does not show, for people.
    fn notes(&self) -> String {
        String::new()
    }

    /// Queues the kernel.
    ///
    /// # Safety
    /// The run's kernel is the one that [`Self::entry`] names, with the launch that this tiling was offered with. Its
    /// views, which this tiling [takes](Self::takes), and its weights are valid for its problem on the kernel's stream.
    unsafe fn launch(&self, run: &Run<'_>) -> Result<()>;
}

/// All that one launch needs.
pub(crate) struct Run<'a> {
    pub(crate) kernel: &'a UntypedKernel,
    pub(crate) launch: &'a Launch,
    pub(crate) problem: &'a Problem,
    pub(crate) views: &'a Views,
    pub(crate) forms: &'a GpuForms,
    pub(crate) base: Params,
}

pub(crate) fn require_depthwise(layer: &Conv2d) -> Result<(), Obstacle> {
    is_depthwise(layer).then_some(()).ok_or("it takes one input channel a group, and fewer than 2^31 weights")
}

/// What a launch asks of the card, from a count of its instructions.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Work {
    /// The time of the compulsory bytes at DRAM's peak, and that of the busiest SM's instructions.
    pub(crate) dram_us: f64,
    pub(crate) issue_us: f64,
    /// Waits that nothing overlaps.
    pub(crate) waiting_us: f64,
}

impl Work {
    /// Of `blocks` blocks that each keep an SM busy for `block_cycles`.
    pub(crate) fn new(problem: &Problem, gpu: &GpuInfo, blocks: usize, block_cycles: f64) -> Self {
        let bytes = |shape: [usize; 4], size: usize| shape.iter().product::<usize>() as f64 * size as f64;
        let traffic = bytes(problem.input_shape(), problem.layer.dtype.size_bytes())
            + bytes(problem.output_shape(), problem.layer.output_type().size_bytes());
        Self {
            dram_us: 1e6 * traffic / gpu.peak_bytes_per_second(),
            issue_us: blocks.div_ceil(gpu.sms as usize) as f64 * block_cycles
                / (SUSTAINED * f64::from(gpu.sm_clock_mhz)),
            waiting_us: 0.0,
        }
    }

    /// The time by which a class compares its own launches.
    fn rough_us(&self) -> f64 {
        self.waiting_us + ((self.dram_us / SUSTAINED).powi(2) + self.issue_us.powi(2)).sqrt()
    }
}

/// One launch of a class.
#[derive(Debug, Clone)]
pub(crate) struct Offer {
    pub(crate) tiling: Arc<dyn Tiling>,
    pub(crate) launch: Launch,
    pub(crate) work: Work,
}

impl Offer {
    pub(crate) fn best_of<T: Tiling>(candidates: impl IntoIterator<Item = (T, Launch, Work)>) -> Option<Self> {
        let timed = candidates.into_iter().map(|candidate| (candidate.2.rough_us(), candidate));
        let (_, (tiling, launch, work)) = timed.min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Self { tiling: Arc::new(tiling), launch, work })
    }
}

purlin_gemm_cuda::terms! {
    /// In microseconds.
    fixed,
    /// What multiplies each part of the work.
    waiting,
    issue,
    dram,
    /// The cycles of an SM that a curved activation adds to each output.
    curved,
}

/// The terms that bring each class's count into line with the clock.
pub fn committed_costs() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("../costs.txt")));
    &TABLE
}

impl Class {
    pub(crate) fn cost_us(&self, work: &Work, problem: &Problem, gpu: &GpuInfo, table: &Table) -> f64 {
        let (t, layer) = (Terms::read(table, self.name), &problem.layer);
        let outputs = (problem.pixels() * layer.filters()) as f64;
        let activation_us = t.curved * outputs / f64::from(gpu.sms) / f64::from(gpu.sm_clock_mhz);
        let issue_us = t.issue * work.issue_us + if layer.activation.is_curved() { activation_us } else { 0.0 };
        let peak_flops = match (self.uses_tensor_cores, layer.dtype.size_bytes(), layer.precision) {
            (false, ..) => gpu.peak_f32_flops(),
            (true, 2, _) => gpu.peak_tensor_flops(),
            (true, _, purlin_layer::Precision::Tf32) => gpu.peak_tensor_flops() / 2.0,
            // Three products of tf32.
            (true, ..) => gpu.peak_tensor_flops() / 6.0,
        };
        let floor_us = work.dram_us.max(2e6 * outputs * layer.taps() as f64 / peak_flops);
        t.fixed + t.waiting * work.waiting_us + issue_us.hypot(t.dram * work.dram_us).max(floor_us)
    }
}
