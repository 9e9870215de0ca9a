//! Small random convolutions, on guarded, misaligned and strided operands.
#![forbid(unsafe_code)]

use std::cell::OnceCell;
use std::fmt;

use fastrand::Rng;
use purlin_conv::internal::AnyPlan;
use purlin_conv::{Layout, Update, WeightGradientOperands, WeightGradientPlan};
use purlin_core::{AnyDevice, Device, PlanOptions};
use purlin_harness::{DeviceValues, Expected, Guarded, Placement, Reference, Result, Values, compare, compare_bits};
use rayon::prelude::*;

use super::candle;
use super::random::{pick, random_spec};
use super::spec::{BIAS, INPUT, RESIDUAL, Spec, WEIGHTS};
use crate::Case;

/// How many calls follow one another without a wait.
const CHAIN_CALLS: usize = 6;
/// A case with more terms is checked at a sample of its outputs that has about as many.
const REFERENCE_TERMS: usize = 1 << 25;

#[derive(Debug)]
pub(super) struct RandomCase {
    spec: Spec,
    /// For the values and the placements.
    seed: u64,
    /// Worked out for the first variant that takes the case.
    truth: OnceCell<Result<Truth>>,
}

#[derive(Debug)]
enum Truth {
    Finite {
        ours: Reference,
        candle: Option<Reference>,
    },
    /// Every output of a case with a NaN or an infinity, which candle's ReLU would drop.
    NotFinite(Vec<Expected>),
}

/// Puts operands among guards. Tidy ones are whole, or aligned channels of a larger tensor, as the fast paths want.
struct Placer {
    rng: Rng,
    layout: Layout,
    is_tidy: bool,
}

impl Placer {
    fn place(&mut self, shape: &[usize]) -> Placement {
        let (rng, whole) = (&mut self.rng, Placement::new(shape));
        let mut gaps: Vec<usize> = shape.iter().map(|_| rng.usize(..4)).collect();
        if rng.usize(..4) > 0 {
            gaps[shape.len() - 1] = 0;
        }
        match rng.usize(..3) {
            0 => whole,
            _ if self.is_tidy => {
                let outside_channels = if self.layout == Layout::Nhwc { shape.len().saturating_sub(2) } else { 0 };
                whole.padded(&[vec![0; outside_channels], vec![8 * gaps[0]]].concat()).misaligned(8)
            }
            1 => whole.padded(&gaps.iter().map(|gap| 2 * gap).collect::<Vec<_>>()),
            _ => whole.padded(&gaps).misaligned(rng.usize(..4)),
        }
    }
}

impl RandomCase {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        Self { spec: random_spec(rng), seed: rng.u64(..), truth: OnceCell::new() }
    }

    fn verify(&self, inputs: &[Values], is_finite: bool, found: &Values) -> Result<()> {
        let (spec, shape) = (&self.spec, self.spec.problem.output_shape());
        let expected = |index| spec.expected(inputs, index);
        let work_out = || {
            if !is_finite {
                return Ok(Truth::NotFinite((0..found.len()).into_par_iter().map(expected).collect()));
            }
            let ours = Reference::sampled(&shape, spec.outputs_of(REFERENCE_TERMS).div_ceil(2), expected);
            let limit = if spec.is_of_weights() { spec.rel_error_limit() } else { f64::INFINITY };
            Ok(Truth::Finite { ours: ours.rel_error_limit(limit), candle: candle::reference(spec, inputs)? })
        };
        match self.truth.get_or_init(work_out).as_ref().map_err(Clone::clone)? {
            Truth::NotFinite(expected) => compare(found, &shape, |index| expected[index]).map(drop),
            Truth::Finite { ours, candle } => {
                ours.verify(found)?;
                let against_candle = candle.iter().try_for_each(|theirs| theirs.verify(found).map(drop));
                against_candle.map_err(|error| error.context("against candle"))
            }
        }
    }

    /// The last of several outputs, each of which is the next call's input.
    fn chain(&self, plan: &mut AnyPlan, device: &AnyDevice, inputs: &[Values], waits: bool) -> Result<Values> {
        let residual = inputs[RESIDUAL].upload(device)?;
        let (mut from, mut to) = (inputs[INPUT].upload(device)?, inputs[INPUT].upload(device)?);
        for _ in 0..CHAIN_CALLS {
            plan.run_with(self.spec.operands(from.view(), residual.view(), to.view_mut()))?;
            if waits {
                device.synchronize()?;
            }
            (from, to) = (to, from);
        }
        from.read()
    }

    /// The sum of several gradients. Two inputs take turns, so that each call changes what is in the scratch.
    fn accumulate(
        &self,
        plan: &mut WeightGradientPlan,
        device: &AnyDevice,
        inputs: &[Values],
        waits: bool,
    ) -> Result<Values> {
        let other = Values::random(inputs[INPUT].dtype(), inputs[INPUT].len(), -1.0..1.0, !self.seed)?;
        let (turns, gradient) =
            ([inputs[INPUT].upload(device)?, other.upload(device)?], inputs[WEIGHTS].upload(device)?);
        let mut sum = DeviceValues::poisoned(device, self.spec.settings.output_dtype, self.spec.output_len())?;
        for call in 0..CHAIN_CALLS {
            let operands = WeightGradientOperands::new(turns[call % 2].view(), gradient.view(), sum.view_mut());
            plan.run_with(operands.update(if call == 0 { Update::Overwrite } else { Update::Accumulate }))?;
            if waits {
                device.synchronize()?;
            }
        }
        sum.read()
    }

    /// The result of a pass that reads the weights.
    fn images(&self, run: &mut Run<'_>, guarded: &[Guarded]) -> Result<Values> {
        let (spec @ Spec { settings, problem }, Run { device, options, inputs, placer }) = (&self.spec, run);
        let shape = problem.output_shape();
        let mut output = Guarded::output(*device, settings.output_dtype, &placer.place(&shape))?;
        let packed = settings.layer()?.pack(device, spec.weights(guarded[WEIGHTS].view(), guarded[BIAS].view()))?;
        let mut plan = spec.plan_on(&packed, options)?;
        plan.run_with(spec.operands(guarded[INPUT].view(), guarded[RESIDUAL].view(), output.view_mut()))?;
        if (shape, settings.output_dtype) == (problem.input_shape(), settings.dtype) {
            check_chain(&shape, |waits| self.chain(&mut plan, device, inputs, waits))?;
        }
        output.read()
    }

    /// Checks the bias's gradient, and returns that of the weights.
    fn weight_gradient(&self, run: &mut Run<'_>, guarded: &[Guarded]) -> Result<Values> {
        let (spec @ Spec { settings, problem }, Run { device, options, inputs, placer }) = (&self.spec, run);
        let (shape, channels) = (problem.output_shape(), [inputs[BIAS].len()]);
        let mut target = |old: usize, shape: &[usize]| match settings.residual {
            Some(_) => Guarded::input(*device, &inputs[old], &placer.place(shape)),
            None => Guarded::output(*device, settings.output_dtype, &placer.place(shape)),
        };
        let (mut weights, mut bias) = (target(RESIDUAL, &shape)?, target(BIAS, &channels)?);
        let mut plan = spec.plan_weight_gradient(device, options)?;
        let operands = WeightGradientOperands::new(guarded[INPUT].view(), guarded[WEIGHTS].view(), weights.view_mut())
            .update(settings.residual.map_or(Update::Overwrite, |_| Update::Accumulate));
        plan.run_with(if settings.bias { operands.bias_gradient(bias.view_mut()) } else { operands })?;
        let expected = |channel| spec.rounded(spec.exact(inputs, |reference| reference.bias_gradient(channel)));
        compare(&bias.read()?, &channels, expected).map_err(|error| error.context("the bias's gradient"))?;
        if placer.rng.usize(..3) == 0 {
            check_chain(&shape, |waits| self.accumulate(&mut plan, device, inputs, waits))?;
        }
        weights.read()
    }
}

/// What one variant's run of a case works with.
struct Run<'a> {
    device: &'a AnyDevice,
    options: &'a PlanOptions,
    inputs: &'a [Values],
    placer: Placer,
}

/// `calls` must give the same bits whether it waits after each or not.
fn check_chain(shape: &[usize], mut calls: impl FnMut(bool) -> Result<Values>) -> Result<()> {
    let waited = calls(true)?;
    compare_bits(&calls(false)?, shape, &waited).map_err(|error| error.context("in a chain of calls"))
}

impl fmt::Display for RandomCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.settings.fmt(f)
    }
}

impl Case for RandomCase {
    fn run(&self, device: &AnyDevice, options: &PlanOptions) -> Result<()> {
        let (spec, mut rng) = (&self.spec, Rng::with_seed(self.seed));
        if let Some(gpu) = device.as_gpu() {
            purlin_conv::internal::schedule(&spec.problem, gpu.info(), options)?;
        }
        let mut inputs = spec.random_inputs(self.seed)?;
        let is_finite = rng.usize(..6) > 0 || spec.terms() > REFERENCE_TERMS as f64;
        for values in inputs[..=WEIGHTS].iter_mut().filter(|values| !is_finite && !values.is_empty()) {
            values.set(rng.usize(..values.len()), pick(&mut rng, [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 0.0]));
        }
        let mut placer = Placer { is_tidy: rng.usize(..3) > 0, rng, layout: spec.settings.layout };
        let guard = |(values, (_, shape)): (_, (_, Vec<_>))| Guarded::input(device, values, &placer.place(&shape));
        let guarded = inputs.iter().zip(spec.input_kinds()).map(guard).collect::<Result<Vec<_>>>()?;

        let run = if spec.is_of_weights() { Self::weight_gradient } else { Self::images };
        let found = run(self, &mut Run { device, options, inputs: &inputs, placer }, &guarded)?;
        guarded.iter().try_for_each(Guarded::check_untouched)?;
        self.verify(&inputs, is_finite, &found)
    }
}
