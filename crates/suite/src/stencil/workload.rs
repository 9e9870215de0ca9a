//! One stencil on one grid, to verify and time.

use purlin_core::internal::{Kind, invalid, too_large};
use purlin_core::{AnyDevice, DType, PlanOptions};
use purlin_harness::{Arithmetic, Cost, DeviceValues, OperandSet, Reference, Result, Values};
use purlin_stencil::internal::{Problem, UpdateValues};
use purlin_stencil::{Boundary, Operands, Stencil, Sweep};

use super::expected::{Given, Patch};
use super::{Pattern, candle};
use crate::family::{Planned, Setup, StandIn, Workload};
use crate::fields::Fields;
use crate::peers::Entrant;

/// A wave's factors of the level before and of the present one.
pub(super) const WAVE: [f64; 2] = [-1.0, 2.0];

/// The reference takes about a second for a patch of outputs that depends on this many terms.
const MOST_PATCH_TERMS: f64 = 3e8;
/// The largest window of separable weights, which the checks sum as plain taps.
const MOST_SEPARABLE_CELLS: usize = 1 << 21;

#[derive(Clone)]
struct StencilWorkload {
    stencil: Stencil,
    sweep: Sweep,
    problem: Problem,
    /// Whether the inputs go on with the level before and a field of squared velocities.
    is_wave: bool,
}

impl StencilWorkload {
    fn with_given<R>(&self, inputs: &[Values], work: impl FnOnce(&Given<'_>) -> R) -> R {
        let at = |index| [inputs[2].get(index), WAVE[0], WAVE[1], inputs[1].get(index)];
        let update = self.is_wave.then_some(UpdateValues { at: &at, leapfrogs: true });
        work(&Given { problem: &self.problem, input: &inputs[0], update })
    }

    fn with_steps(&self, steps: usize) -> Result<Self> {
        let sweep = self.sweep.clone().steps(steps);
        Ok(Self { problem: Problem::new(&self.stencil, &sweep)?, sweep, ..self.clone() })
    }
}

pub(super) fn parse(_: &str, fields: &mut Fields<'_>) -> Result<Box<dyn Workload>> {
    let shape_field = fields.required("shape")?;
    let shape = shape_field.sizes()?;
    if shape.len() > 3 {
        return Err(invalid("shape", shape_field.text(), "1, 2 or 3 sizes joined by x").into());
    }
    let taps = fields.required("taps")?.one_of(&["slope", "star", "box", "heat", "gaussian"])?;
    let radius = fields.required("radius")?.number()?;
    // The checks visit the whole window, even of a star.
    let most_cells = if taps == "gaussian" { MOST_SEPARABLE_CELLS } else { Stencil::MAX_TAPS };
    let fits = |radius: &usize| (2 * radius + 1).pow(shape.len() as u32) <= most_cells;
    let most = (0..=Stencil::MAX_RADIUS).take_while(fits).count() - 1;
    if radius > most {
        return Err(too_large("radius", radius, format_args!("{most} for a {}-D workload", shape.len())).into());
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let mut seeded = |pattern: Pattern| {
        let (window, weights) = pattern.weights(&vec![radius; shape.len()], || 0.5 + rng.f64());
        Stencil::from_array(&window, &weights)
    };
    let stencil = match taps {
        "slope" => Stencil::slope(radius)?,
        "heat" if radius != 1 => return Err(invalid("radius", radius, "1 for heat").into()),
        "heat" => Stencil::heat(0.1, &vec![1.0; shape.len()])?,
        "gaussian" => Stencil::gaussian(&vec![radius as f64 / 4.0; shape.len()])?,
        "star" => seeded(Pattern::Star)?,
        _ => seeded(Pattern::Box)?,
    };
    let sweep = Sweep::new(&shape).steps(fields.number_or("steps", 1)?);
    let stencil = stencil.boundary(fields.parse_or("boundary", Boundary::Keep)?);
    let stencil = stencil.dtype(fields.parse_or("dtype", DType::F32)?);
    let is_wave = fields.optional("update").map(|update| update.one_of(&["wave"])).transpose()?.is_some();
    Ok(Box::new(StencilWorkload { problem: Problem::new(&stencil, &sweep)?, stencil, sweep, is_wave }))
}

impl Workload for StencilWorkload {
    fn cost(&self) -> Cost {
        let problem = &self.problem;
        let (grids, more_terms) = if self.is_wave { (3, 3) } else { (1, 0) };
        let bytes = (problem.input_len() + grids * problem.output_len()).saturating_mul(problem.dtype.size_bytes());
        let sums: usize = problem.axes.iter().map(|axis| axis.summed().len()).product();
        let terms = problem.factor_tap_count().unwrap_or_else(|| problem.plain_taps().count());
        let flops = 2.0 * sums as f64 * (terms + more_terms) as f64 * f64::from(problem.steps > 0);
        let arithmetic = if problem.dtype == DType::F64 { Arithmetic::F64 } else { Arithmetic::F32 };
        Cost::bytes(bytes).flops(flops, arithmetic).steps(problem.steps.max(1))
    }

    fn inputs(&self) -> Result<Vec<Values>> {
        let (dtype, outputs) = self.output();
        let mut inputs = vec![Values::random(dtype, self.problem.input_len(), -1.0..1.0, 1)?];
        if self.is_wave {
            inputs
                .extend([Values::random(dtype, outputs, -1.0..1.0, 2)?, Values::random(dtype, outputs, 0.05..0.2, 3)?]);
        }
        Ok(inputs)
    }

    /// The last step, on what the device makes of all others one at a time. Fused steps promise the bits of those.
    fn stand_in(&self, device: &AnyDevice, inputs: &[Values]) -> Result<Option<StandIn>> {
        if self.problem.steps < 2 || Patch::terms(&self.problem) <= MOST_PATCH_TERMS {
            return Ok(None);
        }
        let last = self.with_steps(1)?;
        let mut set = OperandSet::many(device, inputs, self.output(), 1)?.remove(0);
        let mut step = last.plan(&mut Setup::new(device, PlanOptions::new()), &set)?;
        for _ in 1..self.problem.steps {
            (step.run)(&mut set)?;
            if self.is_wave {
                set.inputs.swap(0, 1);
            }
            std::mem::swap(&mut set.inputs[0], &mut set.output);
        }
        let inputs = set.inputs.iter().map(DeviceValues::read).collect::<Result<_>>()?;
        Ok(Some((Box::new(last), inputs)))
    }

    fn output(&self) -> (DType, usize) {
        (self.problem.dtype, self.problem.output_len())
    }

    fn plan(&self, setup: &mut Setup, _: &OperandSet) -> Result<Planned> {
        let packed = setup.pack(|device| self.stencil.pack(device))?;
        let mut plan = packed.plan_with(self.sweep.clone(), setup.options())?;
        Ok(Planned::new(plan.variant().to_owned(), move |set| {
            let operands = Operands::new(set.inputs[0].view(), set.output.view_mut());
            plan.run_with(match &set.inputs[1..] {
                [v, a] => operands.scale(a.view()).plus_previous(WAVE[0], v.view()).plus_input(WAVE[1]),
                _ => operands,
            })
        }))
    }

    fn reference(&self, inputs: &[Values], samples: usize) -> Result<Reference> {
        Ok(self.with_given(inputs, |given| given.sampled(samples)))
    }

    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        self.with_given(inputs, |given| candle::cross_check(given, output))
    }

    fn peers(&self, device: &AnyDevice, inputs: &[Values], _: &[OperandSet]) -> Vec<Entrant> {
        match device.kind() {
            Kind::Cpu(cpu) => vec![candle::peer(cpu, &self.problem, inputs)],
            Kind::Gpu(_) => Vec::new(),
        }
    }
}
