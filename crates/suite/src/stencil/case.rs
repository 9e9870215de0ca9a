//! Small random stencil problems for `purlin check`.

use std::fmt;

use fastrand::Rng;
use purlin_core::internal::Dims;
use purlin_core::{AnyDevice, DType, PlanOptions};
use purlin_harness::{DeviceValues, Guarded, Placement, Result, Values, compare};
use purlin_stencil::internal::Problem;
use purlin_stencil::{Boundary, Operands, Sweep};

use super::{Pattern, candle, expected};
use crate::family::Case;

#[derive(Debug)]
struct StencilCase {
    shape: Vec<usize>,
    batch: usize,
    radii: Vec<usize>,
    boundaries: Vec<Boundary>,
    pattern: Pattern,
    /// Several steps chain launches through two reused buffers.
    steps: usize,
    dtype: DType,
    /// Draws the weights, the grid and the operands' places.
    seed: u64,
}

pub(super) fn random(rng: &mut Rng) -> Box<dyn Case> {
    let rank = [1, 2, 2, 2, 2, 3][rng.usize(..6)];
    let pattern = if rng.u8(..4) == 0 { Pattern::Box } else { Pattern::Star };
    let (longest, widest): (&[usize], _) = match (rank, pattern) {
        (1, _) => (&[3000], 40),
        (2, Pattern::Star) => (&[110, 420], 9),
        (2, Pattern::Box) => (&[40, 150], 3),
        _ => (&[12, 14, 40], 2),
    };
    let radii: Vec<usize> = longest.iter().map(|_| rng.usize(..=widest)).collect();
    let size = |&longest: &usize| match rng.u8(..5) {
        0 => rng.usize(1..=4),
        1 => rng.usize(1..=longest).next_multiple_of(4),
        _ => rng.usize(1..=longest),
    };
    let shape: Vec<usize> = longest.iter().map(size).collect();
    let steps = [0, 1, 1, 1, 1, 1, 2, 3, 4][rng.usize(..9)];
    let boundary = |(size, radius): (&usize, &usize)| match Boundary::ALL[rng.usize(..Boundary::ALL.len())] {
        Boundary::Valid if steps != 1 || *size <= 2 * radius => Boundary::Keep,
        boundary => boundary,
    };
    let boundaries = shape.iter().zip(&radii).map(boundary).collect();
    let (batch, dtype) = ([1, 1, 2, 3][rng.usize(..4)], if rng.u8(..3) == 0 { DType::F64 } else { DType::F32 });
    Box::new(StencilCase { shape, batch, radii, boundaries, pattern, steps, dtype, seed: rng.u64(..) })
}

fn random_placement(shape: &[usize], rng: &mut Rng) -> Placement {
    let (placement, last) = (Placement::new(shape), shape.len() - 1);
    let mut gaps = vec![0; shape.len()];
    match rng.u8(..8) {
        0 | 1 => return placement,
        // Aligned rows, whatever their length.
        2..=4 => gaps[last - 1] = shape[last].next_multiple_of(4) - shape[last],
        5 | 6 => gaps[..last].fill_with(|| rng.usize(..4)),
        _ => gaps[last] = 1,
    }
    placement.padded(&gaps).misaligned(if rng.bool() { 0 } else { rng.usize(1..4) })
}

impl fmt::Display for StencilCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shape, batch, radii, boundaries, pattern, steps, dtype, .. } = self;
        write!(f, "{pattern:?} of radii {radii:?}, {boundaries:?}, {steps} steps, {batch} of {} {dtype}", Dims(shape))
    }
}

impl Case for StencilCase {
    fn run(&self, device: &AnyDevice, options: &PlanOptions) -> Result<()> {
        let mut rng = Rng::with_seed(self.seed);
        let stencil = self.pattern.stencil(&self.radii, || if rng.u8(..8) == 0 { 0.0 } else { rng.f64() - 0.5 })?;
        let stencil = stencil.boundaries(&self.boundaries).fill(rng.f64()).dtype(self.dtype);
        let sweep = Sweep::new(&self.shape).batch(self.batch).steps(self.steps);
        let problem = Problem::new(&stencil, &sweep)?;
        let mut plan = stencil.pack(device)?.plan_with(sweep, &options.clone().caller_scratch())?;

        let values = Values::random(self.dtype, problem.input_len(), -1.0..1.0, self.seed)?;
        let x = Guarded::input(device, &values, &random_placement(&problem.input_shape(), &mut rng))?;
        let mut y = Guarded::output(device, self.dtype, &random_placement(plan.output_shape(), &mut rng))?;
        let mut scratch = DeviceValues::poisoned(device, DType::U8, plan.scratch_bytes())?;
        plan.run_with(Operands::new(x.view(), y.view_mut()).scratch(scratch.view_mut()))?;

        let (found, expected) = (y.read()?, expected::everywhere(&problem, &values));
        x.check_untouched()?;
        compare(&found, plan.output_shape(), |index| expected[index])?;
        candle::cross_check(&problem, &values, &found).map_err(|error| error.context("against candle"))
    }
}
