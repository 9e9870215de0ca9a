//! What a family of kernels gives the drivers.

use std::fmt::Display;
use std::time::Instant;

use purlin_core::internal::CPU_VARIANT;
use purlin_core::{AnyDevice, DType, Device, GpuInfo, PlanOptions};
use purlin_gemm_cuda::cost::Table;
use purlin_harness::{Cost, Draw, OperandSet, Reference, Result, Values};

use crate::fields::Fields;
use crate::peers::Entrant;

/// One family of kernels. Its folder defines `pub(crate) static FAMILY: Family`.
pub struct Family {
    /// The name that `purlin check` takes.
    pub name: &'static str,
    /// The words before the colon in its workloads, such as `lssc-encode`.
    pub kinds: &'static [&'static str],
    /// Reads and validates a workload of one of `kinds`. It allocates no operand, since any size may be asked for.
    pub parse: fn(kind: &str, fields: &mut Fields<'_>) -> Result<Box<dyn Workload>>,
    /// The names in the table of GPU variants.
    pub variants: fn() -> Vec<&'static str>,
    /// Draws a small problem. Every variant must suit one in a hundred or more.
    pub random_case: fn(rng: &mut fastrand::Rng) -> Box<dyn Case>,
}

/// One problem to verify and time. The driver owns the operands, and gives the same ones to us and to the peers.
///
/// ```
/// use purlin_core::{DType, internal::copy};
/// use purlin_harness::{Cost, Expected, OperandSet, Reference, Result, Values, compare_bits};
/// use purlin_suite::{Planned, Setup, Workload, peers::candle};
///
/// struct Identity(usize);
///
/// impl Workload for Identity {
///     fn cost(&self) -> Cost {
///         Cost::bytes(8 * self.0)
///     }
///     fn inputs(&self) -> Result<Vec<Values>> {
///         Ok(vec![Values::random(DType::F32, self.0, -1.0..1.0, 1)?])
///     }
///     fn output(&self) -> (DType, usize) {
///         (DType::F32, self.0)
///     }
///     fn plan(&self, setup: &mut Setup, _: &OperandSet) -> Result<Planned> {
///         let device = setup.device().clone();
///         Ok(Planned::new("copy", move |set| copy(&device, set.inputs[0].view(), set.output.view_mut())))
///     }
///     fn reference(&self, inputs: &[Values], samples: usize) -> Result<Reference> {
///         Ok(Reference::sampled(&[self.0], samples, |index| Expected::exactly(inputs[0].get(index))))
///     }
///     fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
///         compare_bits(output, &[self.0], &candle::values(&candle::tensor(&inputs[0], &[self.0])?)?)
///     }
/// }
/// ```
pub trait Workload {
    /// The compulsory bytes and arithmetic. The bytes also decide the number of operand sets, and what is too large.
    fn cost(&self) -> Cost;

    /// The same for one variant, where that uses slower units than it might, or its loads and stores are known.
    fn variant_cost(&self, _variant: &str) -> Cost {
        self.cost()
    }

    /// Whether `variant` is right with any grid and any number of warps, and takes them from the plan's options.
    fn has_free_launch(&self, _variant: &str) -> bool {
        false
    }

    /// The schedule that the planner chooses on `card`, if the family has a cost model that is fitted.
    fn choice(&self, _card: &GpuInfo) -> Option<Box<dyn Modelled>> {
        None
    }

    /// All that it chooses among, from the cheapest on.
    fn schedules(&self, _card: &GpuInfo) -> Vec<Box<dyn Modelled>> {
        Vec::new()
    }

    /// Seeded inputs and weights, in the order in which [`OperandSet::inputs`] will hold them.
    fn inputs(&self) -> Result<Vec<Values>>;

    /// How each of those was drawn, or the values that it was made from.
    fn draws(&self, inputs: &[Values]) -> Vec<Option<Draw>> {
        inputs.iter().map(Values::draw).collect()
    }

    /// A workload with the same output, and its inputs, to check in this one's place where that would take too long.
    fn stand_in(&self, _device: &AnyDevice, _inputs: &[Values]) -> Result<Option<StandIn>> {
        Ok(None)
    }

    /// The output's type and length.
    fn output(&self) -> (DType, usize);

    /// Packs this set's weights, inside [`Setup::pack`], and plans with [`Setup::options`]. Called once for each set.
    fn plan(&self, setup: &mut Setup, set: &OperandSet) -> Result<Planned>;

    /// Packs this set's weights once, for many plans. It is for workloads with [schedules](Self::schedules).
    fn planner(&self, _setup: &mut Setup, _set: &OperandSet) -> Result<Planner> {
        Err(purlin_harness::Error::foreign("its schedules are not ranked"))
    }

    /// The family's own reference. Where outputs are costly, about `samples` of them are enough.
    fn reference(&self, inputs: &[Values], samples: usize) -> Result<Reference>;

    /// Checks our `output` against candle on the CPU. Of a large problem it takes a part that costs milliseconds.
    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()>;

    /// The libraries to compare with on `device`: cuBLASLt or cuDNN on a GPU, and candle on the CPU.
    fn peers(&self, _device: &AnyDevice, _inputs: &[Values], _sets: &[OperandSet]) -> Vec<Entrant> {
        Vec::new()
    }
}

/// A schedule, as the planner sees it. It prints its name, and with `{:#}` its launch too.
pub trait Modelled: Display + Send + Sync {
    /// The time that the cost model expects on `card`, with these terms.
    fn cost_under(&self, table: &Table, card: &GpuInfo) -> f64;
}

/// Where and how to plan, and the clock for packing.
#[derive(Debug)]
pub struct Setup {
    device: AnyDevice,
    options: PlanOptions,
    pack_us: Option<f64>,
}

impl Setup {
    /// Plans go on `device`, with `options`.
    pub fn new(device: &AnyDevice, options: PlanOptions) -> Self {
        Self { device: device.clone(), options, pack_us: None }
    }

    /// The device.
    pub fn device(&self) -> &AnyDevice {
        &self.device
    }

    /// The options, which may force a variant.
    pub fn options(&self) -> &PlanOptions {
        &self.options
    }

    /// Runs `pack`, and notes the wall time until the device has finished it.
    pub fn pack<T>(&mut self, pack: impl FnOnce(&AnyDevice) -> purlin_core::Result<T>) -> Result<T> {
        self.device.synchronize()?;
        let start = Instant::now();
        let packed = pack(&self.device)?;
        self.device.synchronize()?;
        let elapsed_us = start.elapsed().as_secs_f64() * 1e6;
        self.pack_us = Some(self.pack_us.map_or(elapsed_us, |least| least.min(elapsed_us)));
        Ok(packed)
    }

    /// The shortest packing so far. The first also loads kernels.
    pub fn pack_us(&self) -> Option<f64> {
        self.pack_us
    }
}

/// What [`Workload::stand_in`] gives.
pub type StandIn = (Box<dyn Workload>, Vec<Values>);

/// What [`Workload::planner`] gives.
pub type Planner = Box<dyn Fn(&PlanOptions) -> Result<Planned>>;

type Run = dyn FnMut(&mut OperandSet) -> purlin_core::Result<()>;

/// A plan of ours, for one operand set.
pub struct Planned {
    /// The variant that the plan holds.
    pub variant: String,
    /// Makes one call. On a GPU it only queues work, since it is captured in a graph.
    pub run: Box<Run>,
    afresh: Option<Box<Run>>,
}

impl Planned {
    /// A plan that holds `variant`. `run` leaves the inputs as they are.
    pub fn new(
        variant: impl Into<String>,
        run: impl FnMut(&mut OperandSet) -> purlin_core::Result<()> + 'static,
    ) -> Self {
        Self { variant: variant.into(), run: Box::new(run), afresh: None }
    }

    /// For a plan that owns its state, where each call goes on from the last and writes no output. `afresh` starts
    /// from the inputs, makes one call and copies the result to the output. It is never timed.
    #[must_use]
    pub fn with_state(self, afresh: impl FnMut(&mut OperandSet) -> purlin_core::Result<()> + 'static) -> Self {
        Self { afresh: Some(Box::new(afresh)), ..self }
    }

    /// Leaves the result of one call on the inputs in the output.
    pub fn write_output(&mut self, set: &mut OperandSet) -> purlin_core::Result<()> {
        self.afresh.as_mut().unwrap_or(&mut self.run)(set)
    }

    /// The same after a call, which has done it already unless the plan owns its state.
    pub(crate) fn complete_output(&mut self, set: &mut OperandSet) -> purlin_core::Result<()> {
        self.afresh.as_mut().map_or(Ok(()), |afresh| afresh(set))
    }
}

/// A small random problem, which prints as a description of itself.
pub trait Case: Display {
    /// Runs the problem on [`Guarded`](purlin_harness::Guarded), misaligned and strided operands, and checks the
    /// result against the reference and candle, and that guards and inputs are untouched.
    ///
    /// It is called once for each variant, which `options` force. It plans before it does anything costly, and passes
    /// on the planner's refusal, which counts as a skip. Some cases should chain calls through reused buffers without
    /// waiting between them, since no sanitizer sees a kernel that starts too early.
    fn run(&self, device: &AnyDevice, options: &PlanOptions) -> Result<()>;
}

/// Whether `error` says only that a forced variant is not for this problem.
pub(crate) fn is_refusal(error: &purlin_harness::Error) -> bool {
    use purlin_core::Error::{InvalidArgument, UnsuitableVariant};
    matches!(error, purlin_harness::Error::Core(UnsuitableVariant { .. } | InvalidArgument { argument: "variant", .. }))
}

impl Family {
    /// The variants that `device` has a table for.
    pub fn variants_on(&self, device: &AnyDevice) -> Vec<&'static str> {
        if device.as_gpu().is_some() { (self.variants)() } else { vec![CPU_VARIANT] }
    }

    /// Those of them that `asked` names, where `all` names every one.
    pub fn variants_among(&self, device: &AnyDevice, asked: &[String]) -> Vec<&'static str> {
        let is_asked = |variant: &&str| asked.iter().any(|name| name == variant || name == "all");
        self.variants_on(device).into_iter().filter(is_asked).collect()
    }
}
