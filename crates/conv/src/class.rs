//! What a class of this crate's own kernels tells the planner and the launcher. Each module of `classes` is one.

use std::fmt;
use std::sync::{Arc, LazyLock};

use purlin_core::internal::{Fatbin, Launch, UntypedKernel};
use purlin_core::{GpuInfo, Result};
use purlin_gemm_cuda::cost::{SUSTAINED, Table};

use crate::forms::{Form, is_depthwise};
use crate::layer::Layer;
use crate::mirrored::params::Params;
use crate::problem::{Direction, Problem};
use crate::storage::Forms;
use crate::views::Views;
use crate::weight_gradient::PartialSums;

/// One warp for each of an SM's four schedulers.
pub(crate) const WARP_SET_THREADS: usize = 128;

/// Why a class cannot take a problem.
pub(crate) type Obstacle = &'static str;

/// The problems that a class is asked about.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scope {
    pub(crate) directions: &'static [Direction],
    /// Whether those that are not [flat](Problem::is_flat) are among them.
    pub(crate) takes_depth: bool,
}

impl Scope {
    /// Forward convolutions of single planes.
    pub(crate) const PLANES: Self = Self { directions: &[Direction::Forward], takes_depth: false };
    /// Forward convolutions of any rank.
    pub(crate) const FORWARD: Self = Self { takes_depth: true, ..Self::PLANES };
    /// Those, and strided transposed ones.
    pub(crate) const EITHER_WAY: Self =
        Self { directions: &[Direction::Forward, Direction::Transposed], takes_depth: true };

    pub(crate) fn check(&self, problem: &Problem) -> Result<(), Obstacle> {
        if !self.directions.contains(&problem.direction) {
            return Err(match problem.direction {
                Direction::Forward => "it takes no forward convolution",
                Direction::Transposed => "it takes no strided transposed convolution",
                Direction::Weights => "it takes no gradient of the weights",
            });
        }
        (self.takes_depth || problem.is_flat()).then_some(()).ok_or("it takes one or two spatial axes")
    }
}

/// One algorithm, with its own kernel source. It is also one variant.
#[derive(Debug)]
pub(crate) struct Class {
    pub(crate) name: &'static str,
    pub(crate) fatbin: Fatbin,
    pub(crate) uses_tensor_cores: bool,
    pub(crate) scope: Scope,
    /// The forms of the weights that a plan must have for it.
    pub(crate) reads: &'static [Form],
    /// Its best launch for a [lowered](Problem::lowered) problem in its scope that is not empty.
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

    /// What a kernel of the weights' gradient leaves in the scratch. It writes nothing else, and another adds them up.
    fn partial_sums(&self) -> Option<PartialSums> {
        None
    }

    /// The working memory that it needs.
    fn scratch_bytes(&self) -> usize {
        self.partial_sums().map_or(0, |sums| sums.bytes())
    }

    /// What the launch does not show, for people.
    fn notes(&self) -> String {
        String::new()
    }

    /// Queues the kernel.
    ///
    /// # Safety
    /// The run's kernel is the one that [`Self::entry`] names, with the launch that this tiling was offered with. Its
    /// views, which this tiling [takes](Self::takes), its weights and its scratch are valid for its problem on the
    /// kernel's stream.
    unsafe fn launch(&self, run: &Run<'_>) -> Result<()>;
}

/// All that one launch needs.
pub(crate) struct Run<'a> {
    pub(crate) kernel: &'a UntypedKernel,
    pub(crate) launch: &'a Launch,
    pub(crate) problem: &'a Problem,
    pub(crate) views: &'a Views,
    pub(crate) forms: Forms<'a>,
    pub(crate) base: Params,
    /// The address of the bytes that the tiling asked for.
    pub(crate) scratch: u64,
}

pub(crate) fn require_depthwise(layer: &Layer) -> Result<(), Obstacle> {
    is_depthwise(layer).then_some(()).ok_or("it takes one input channel a group, and fewer than 2^31 weights")
}

fn elements(sizes: [usize; 5]) -> f64 {
    sizes.iter().product::<usize>() as f64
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
        let (layer, [input, output]) = (&problem.layer, problem.operand_sizes().map(elements));
        let output_type = if problem.direction == Direction::Weights { layer.dtype } else { layer.output_type() };
        let traffic = input * layer.dtype.size_bytes() as f64 + output * output_type.size_bytes() as f64;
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
        let outputs = elements(problem.operand_sizes()[1]);
        let activation_us = t.curved * outputs / f64::from(gpu.sms) / f64::from(gpu.sm_clock_mhz);
        let issue_us = t.issue * work.issue_us + if layer.activation.is_curved() { activation_us } else { 0.0 };
        let peak_flops = match (self.uses_tensor_cores, layer.dtype.size_bytes(), layer.precision) {
            (false, ..) => gpu.peak_f32_flops(),
            (true, 2, _) => gpu.peak_tensor_flops(),
            (true, _, purlin_layer::Precision::Tf32) => gpu.peak_tensor_flops() / 2.0,
            // Three products of tf32.
            (true, ..) => gpu.peak_tensor_flops() / 6.0,
        };
        let floor_us = work.dram_us.max(2e6 * elements(problem.sizes()[1]) * layer.taps() as f64 / peak_flops);
        t.fixed + t.waiting * work.waiting_us + issue_us.hypot(t.dram * work.dram_us).max(floor_us)
    }
}
