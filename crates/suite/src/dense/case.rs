//! Runs one of the problems of `purlin check dense`.
#![forbid(unsafe_code)]

use std::cell::OnceCell;
use std::fmt;

use purlin_core::{AnyDevice, DType, Device, PlanOptions, View};
use purlin_harness::{DeviceValues, Expected, Guarded, Placement, Result, Values, compare, compare_bits};
use rayon::prelude::*;

use super::problem::{Form, Inputs, Plan, Problem};
use super::{candle, teaching};
use crate::family::Case;

const CHAIN_ROUNDS: usize = 3;
/// Filling this takes a GPU longer than the host takes to queue a chain, whose kernels then run back to back.
const HEAD_START_BYTES: usize = 1 << 27;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Data {
    Signed,
    /// Rounding errors of one sign add up.
    Positive,
    /// Magnitudes differ widely within a row, and a quarter are zero.
    WideRange,
    /// Each input holds an infinity or a NaN.
    NotFinite,
}

pub(super) struct DenseCase {
    pub(super) problem: Problem,
    pub(super) placements: Inputs<Placement>,
    pub(super) output_placement: Placement,
    pub(super) data: Data,
    /// The output is of the input's shape and type, and is also fed back.
    pub(super) chained: bool,
    pub(super) caller_scratch: bool,
    pub(super) seed: u64,
    /// Worked out for the first variant that takes the case.
    pub(super) truth: OnceCell<Result<Truth>>,
}

pub(super) struct Truth {
    inputs: Inputs<Values>,
    expected: Vec<Expected>,
}

impl fmt::Display for DenseCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Problem { m, n, k, dtype, output, precision, layout, form } = self.problem;
        write!(
            f,
            "m={m} n={n} k={k}, {dtype} to {output}, precision {precision}, W {layout:?}, {form:?}, {:?} data",
            self.data
        )?;
        write!(f, ", X {:?}, W {:?}, Y {:?}", self.placements.x, self.placements.w, self.output_placement)?;
        f.write_str(if self.caller_scratch { ", the caller's scratch" } else { "" })
    }
}

impl Case for DenseCase {
    fn run(&self, device: &AnyDevice, options: &PlanOptions) -> Result<()> {
        let (problem, shape) = (&self.problem, self.problem.output_shape());
        problem.check_suits(device, options)?;
        let truth = self.truth.get_or_init(|| self.work_out()).as_ref().map_err(Clone::clone)?;
        let is_teaching = teaching::forced(options).is_some();
        let gapless = problem.input_shapes().map(|(_, shape)| Placement::new(&shape));
        let placed = truth.inputs.as_ref().zip(if is_teaching { &gapless } else { &self.placements }.as_ref());
        let inputs = placed.try_map(|(values, placement)| Guarded::input(device, values, placement))?;
        let views = inputs.as_ref().map(Guarded::view);

        let options = if self.caller_scratch { options.clone().caller_scratch() } else { options.clone() };
        let plan = problem.plan_packed(device, problem.pack(device, &views)?, &options)?;
        let words = Placement::new(&[plan.scratch_bytes().div_ceil(8)]).misaligned(1);
        let scratch = self.caller_scratch.then(|| Guarded::output(device, DType::U64, &words)).transpose()?;
        let mut runner = Runner { plan, scratch };

        let mut run_once = || {
            let mut output = self.new_output(device, truth)?;
            runner.run(views, &mut output)?;
            output.read()
        };
        let output = run_once()?;
        let rel_error = compare(&output, &shape, |index| truth.expected[index])?;
        if matches!(self.data, Data::Signed | Data::Positive) && rel_error > problem.rel_error_limit() {
            let limit = problem.rel_error_limit();
            return Err(purlin_harness::Error::wrong(format_args!(
                "the relative error is {rel_error:.1e}, over {limit:.0e}"
            )));
        }
        compare_bits(&run_once()?, &shape, &output).map_err(|error| error.context("a second run"))?;
        // candle's ReLU drops NaN, and its product refuses an empty axis.
        if self.data != Data::NotFinite && problem.outputs() * problem.k > 0 {
            candle::cross_check(problem, truth.inputs.as_ref(), &output)
                .map_err(|error| error.context("against candle"))?;
        }
        if self.chained && !is_teaching {
            let mut chain = |waits| self.run_chain(device, truth, &mut runner, views, waits);
            compare_bits(&chain(false)?, &shape, &chain(true)?).map_err(|error| error.context("a chain of calls"))?;
        }
        runner.scratch.map(|scratch| scratch.read().map_err(|error| error.context("scratch"))).transpose()?;
        inputs.into_list().iter().try_for_each(Guarded::check_untouched)
    }
}

impl DenseCase {
    fn work_out(&self) -> Result<Truth> {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let mut inputs =
            self.problem.input_shapes().try_map(|(dtype, shape)| self.draw(&mut rng, dtype, shape.iter().product()))?;
        if self.chained {
            // Values then stay near 1, however many layers they pass.
            let scale = (3.0 / self.problem.k as f64).sqrt();
            inputs.w = Values::random(self.problem.dtype, inputs.w.len(), -scale..scale, rng.u64(..))?;
        }
        let (problem, exact) = (self.problem, self.problem.expected(inputs.as_ref())?);
        let expected = (0..problem.outputs()).into_par_iter().map(|index| problem.rounded(exact(index))).collect();
        Ok(Truth { inputs, expected })
    }

    fn draw(&self, rng: &mut fastrand::Rng, dtype: DType, len: usize) -> Result<Values> {
        let mut values =
            Values::random(dtype, len, if self.data == Data::Positive { 0.0..1.0 } else { -1.0..1.0 }, rng.u64(..))?;
        match self.data {
            Data::WideRange => {
                // No sum can overflow its output's type.
                let exponents = if self.problem.dtype == DType::F16 { -20..=0 } else { -40..=40 };
                for index in 0..len {
                    let scale = if rng.usize(..4) == 0 { 0.0 } else { 2f64.powi(rng.i32(exponents.clone())) };
                    values.set(index, values.get(index) * scale);
                }
            }
            Data::NotFinite if len > 0 => {
                values.set(rng.usize(..len), [f64::INFINITY, f64::NEG_INFINITY, f64::NAN][rng.usize(..3)]);
            }
            _ => {}
        }
        Ok(values)
    }

    /// Poisoned, unless a product is to add to it.
    fn new_output(&self, device: &AnyDevice, truth: &Truth) -> Result<Guarded> {
        match (self.problem.form, &truth.inputs.addend) {
            (Form::Product(_), Some(old)) => Guarded::input(device, old, &self.output_placement),
            _ => Guarded::output(device, self.problem.output, &self.output_placement),
        }
    }

    /// Passes the input back and forth between two buffers. Each call overwrites what the one before it reads.
    fn run_chain(
        &self,
        device: &AnyDevice,
        truth: &Truth,
        runner: &mut Runner,
        inputs: Inputs<View<'_>>,
        waits: bool,
    ) -> Result<Values> {
        let mut from = Guarded::input(device, &truth.inputs.x, &self.output_placement)?;
        let mut to = self.new_output(device, truth)?;
        let head_start = if device.as_gpu().is_some() && !waits { HEAD_START_BYTES } else { 0 };
        let _busy = DeviceValues::poisoned(device, DType::U8, head_start)?;
        for _ in 0..2 * CHAIN_ROUNDS {
            runner.run(Inputs { x: from.view(), ..inputs }, &mut to)?;
            std::mem::swap(&mut from, &mut to);
            if waits {
                device.synchronize()?;
            }
        }
        from.read()
    }
}

struct Runner {
    plan: Plan,
    scratch: Option<Guarded>,
}

impl Runner {
    fn run(&mut self, inputs: Inputs<View<'_>>, output: &mut Guarded) -> Result<()> {
        Ok(self.plan.run(inputs, output.view_mut(), self.scratch.as_mut().map(Guarded::view_mut))?)
    }
}
