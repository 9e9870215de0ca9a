//! Small random stencil problems for `purlin check`.

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use fastrand::Rng;
use purlin_core::internal::Dims;
use purlin_core::{AnyDevice, DType, PlanOptions};
use purlin_harness::{DeviceValues, Expected, Guarded, Placement, Result, Values, compare};
use purlin_stencil::internal::{Problem, UpdateValues};
use purlin_stencil::{Boundary, Coefficient, Operands, Stencil, Sweep};

use super::expected::Given;
use super::{Pattern, candle};
use crate::family::Case;

/// The reference sums about this many terms of a case, at most.
const MOST_TERMS: usize = 1_500_000;
/// It sums separable weights as plain taps too, which must leave room for grids that are larger than the window.
const MOST_SEPARABLE_TERMS: usize = 12_000_000;

/// What the update's `v` is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Addend {
    Source,
    Previous,
    Output,
}

#[derive(Debug, Clone, Copy)]
struct Update {
    /// `a`, `b` and `c`, where they are numbers and not fields.
    numbers: [Option<f32>; 3],
    v: Addend,
}

#[derive(Debug)]
struct StencilCase {
    shape: Vec<usize>,
    batch: usize,
    radii: Vec<usize>,
    /// Empty for the default.
    boundaries: Vec<Boundary>,
    pattern: Pattern,
    /// Whether a box is the outer product of weights for each axis.
    is_separable: bool,
    has_zeros: bool,
    /// What the centre's weight makes the sum of all, which decides the form of the sum and the default border.
    sum: Option<f64>,
    /// Several steps chain launches through two reused buffers.
    steps: usize,
    update: Option<Update>,
    part: Option<Vec<Range<usize>>>,
    dtype: DType,
    /// Draws the weights, the grids and the operands' places.
    seed: u64,
    /// All variants share it.
    expected: OnceLock<Vec<Expected>>,
}

pub(super) fn random(rng: &mut Rng) -> Box<dyn Case> {
    let rank = [1, 2, 2, 2, 3, 3][rng.usize(..6)];
    let pattern = if rng.u8(..3) == 0 { Pattern::Box } else { Pattern::Star };
    let is_separable = pattern == Pattern::Box && rank > 1 && rng.bool();
    let (longest, widest): (&[usize], _) = match (rank, pattern) {
        (2, _) if is_separable => (&[70, 700], 24),
        _ if is_separable => (&[24, 70, 280], 6),
        (1, _) => (&[9000], 40),
        (2, Pattern::Star) => (&[110, 1200], 9),
        (2, Pattern::Box) => (&[70, 700], 4),
        (_, Pattern::Star) => (&[24, 70, 280], 5),
        _ => (&[24, 70, 280], 2),
    };
    // Narrow stencils come most often, since they have the most kernels.
    let (radius, is_even) = (rng.usize(1..=widest).min(rng.usize(1..=widest)), rng.u8(..3) > 0);
    let radii: Vec<usize> = longest.iter().map(|_| if is_even { radius } else { rng.usize(..=radius) }).collect();
    // Now and then, more taps than the limit for weights that are not separable.
    let radii = if is_separable && rng.u8(..8) == 0 { vec![[160, 25][rank - 2]; rank] } else { radii };
    let steps = [0, 1, 1, 1, 1, 1, 2, 3, 4, 7, 9][rng.usize(..11)];
    let batch = [1, 1, 2, 3][rng.usize(..4)];

    let size = |&longest: &usize| if rng.u8(..8) == 0 { rng.usize(1..=4) } else { rng.usize(1..=longest) };
    let mut shape: Vec<usize> = longest.iter().map(size).collect();
    let windows = radii.iter().map(|radius| 2 * radius + 1);
    let taps: usize = if pattern == Pattern::Box { windows.product() } else { windows.sum() };
    let most_terms = if is_separable { MOST_SEPARABLE_TERMS } else { MOST_TERMS };
    while batch * shape.iter().product::<usize>() * taps * steps.max(1) > most_terms {
        let size = &mut shape[rng.usize(..rank)];
        *size = size.div_ceil(2);
    }
    if rng.bool() {
        shape[rank - 1] = shape[rank - 1].next_multiple_of(4);
    }

    let boundary = |(size, radius): (&usize, &usize)| match Boundary::ALL[rng.usize(..Boundary::ALL.len())] {
        Boundary::Valid if steps != 1 || *size <= 2 * radius => Boundary::Keep,
        boundary => boundary,
    };
    let boundaries: Vec<Boundary> = shape.iter().zip(&radii).map(boundary).collect();
    let update = (rng.u8(..if steps == 1 { 3 } else { 8 }) == 0).then(|| Update {
        numbers: [(); 3].map(|()| [None, None, Some(0.0), Some(-0.625)][rng.usize(..4)]),
        v: [Addend::Source, Addend::Previous, Addend::Output][rng.usize(..3)],
    });
    let part = (steps == 1 && rng.u8(..4) == 0).then(|| {
        let range = |axis: usize| {
            let outputs = shape[axis] - if boundaries[axis] == Boundary::Valid { 2 * radii[axis] } else { 0 };
            rng.usize(..=outputs / 3)..outputs - rng.usize(..=outputs / 3)
        };
        (0..rank).map(range).collect()
    });
    let (dtype, has_zeros) = (if rng.u8(..3) == 0 { DType::F64 } else { DType::F32 }, rng.u8(..3) == 0);
    let sum = [Some(0.0), Some(1.0), Some(1.0)].get(rng.usize(..8)).copied().flatten();
    let has_inside = shape.iter().zip(&radii).all(|(size, radius)| *size > 2 * radius);
    let boundaries = if sum == Some(0.0) && has_inside { Vec::new() } else { boundaries };
    let (seed, expected) = (rng.u64(..), OnceLock::new());
    Box::new(StencilCase {
        shape,
        batch,
        radii,
        boundaries,
        pattern,
        is_separable,
        has_zeros,
        sum,
        steps,
        update,
        part,
        dtype,
        seed,
        expected,
    })
}

fn random_placement(shape: &[usize], rng: &mut Rng) -> Placement {
    let (placement, last) = (Placement::new(shape), shape.len() - 1);
    let mut gaps = vec![0; shape.len()];
    match rng.u8(..16) {
        0..=5 => return placement,
        // Aligned rows, whatever their length.
        6..=11 => gaps[last - 1] = shape[last].next_multiple_of(4) - shape[last],
        12..=14 => gaps[..last].fill_with(|| rng.usize(..4)),
        _ => gaps[last] = 1,
    }
    placement.padded(&gaps).misaligned(if rng.bool() { 0 } else { rng.usize(1..4) })
}

impl fmt::Display for StencilCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shape, batch, radii, boundaries, pattern, steps, update, part, dtype, .. } = self;
        write!(f, "{pattern:?} of radii {radii:?}, {boundaries:?}, {steps} steps, {batch} of {} {dtype}", Dims(shape))?;
        f.write_str(if self.is_separable { ", separable" } else { "" })?;
        self.sum.iter().try_for_each(|sum| write!(f, ", weights that sum to {sum}"))?;
        update.iter().try_for_each(|update| write!(f, ", {update:?}"))?;
        part.iter().try_for_each(|part| write!(f, ", within {part:?}"))
    }
}

impl Update {
    /// `fields` are for `a`, `b`, `c` and `v`.
    fn apply<'a>(&self, operands: Operands<'a>, fields: &'a [Guarded]) -> Operands<'a> {
        let [a, b, c] = [0, 1, 2].map(|nth| self.numbers[nth].map_or(fields[nth].view().into(), Coefficient::from));
        let operands = operands.scale(a).plus_input(c);
        match self.v {
            Addend::Source => operands.plus(b, fields[3].view()),
            Addend::Previous => operands.plus_previous(b, fields[3].view()),
            Addend::Output => operands.plus_output(b),
        }
    }
}

impl StencilCase {
    fn weights(&self, rng: &mut Rng) -> purlin_core::Result<Stencil> {
        let mut draw = |radii: &[usize]| {
            let weight = || if self.has_zeros && rng.u8(..5) == 0 { 0.0 } else { rng.f64() - 0.5 };
            let (window, mut weights) = self.pattern.weights(radii, weight);
            if let Some(sum) = self.sum {
                // A centre that outweighs the rest leads to the flux form, which has no factors.
                weights.iter_mut().for_each(|weight| *weight /= if self.is_separable { 1.0 } else { 8.0 });
                let centre = weights.len() / 2;
                weights[centre] += sum - weights.iter().sum::<f64>();
            }
            (window, weights)
        };
        if self.is_separable {
            let lines: Vec<Vec<f64>> = self.radii.iter().map(|&radius| draw(&[radius]).1).collect();
            return Stencil::separable(&lines.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        let (window, weights) = draw(&self.radii);
        Stencil::from_array(&window, &weights)
    }
}

impl Case for StencilCase {
    fn run(&self, device: &AnyDevice, options: &PlanOptions) -> Result<()> {
        let mut rng = Rng::with_seed(self.seed);
        let stencil = self.weights(&mut rng)?;
        let stencil = if self.boundaries.is_empty() { stencil } else { stencil.boundaries(&self.boundaries) };
        let stencil = stencil.fill(rng.f64()).dtype(self.dtype);
        let sweep = Sweep::new(&self.shape).batch(self.batch).steps(self.steps);
        let sweep = self.part.iter().fold(sweep, |sweep, part| sweep.within(part));
        let problem = Problem::new(&stencil, &sweep)?;
        let mut plan = stencil.pack(device)?.plan_with(sweep, &options.clone().caller_scratch())?;

        let (shape, mut seeds) = (problem.output_shape(), rng.fork());
        let mut draw = |len| Values::random(self.dtype, len, -1.0..1.0, seeds.u64(..));
        let (input, v) = (draw(problem.input_len())?, draw(problem.output_len())?);
        let coefficients = self.update.iter().flat_map(|update| update.numbers);
        let coefficients = coefficients.map(|_| draw(problem.output_len())).collect::<Result<Vec<_>>>()?;
        let x = Guarded::input(device, &input, &random_placement(&problem.input_shape(), &mut rng))?;
        let mut place = |values| Guarded::input(device, values, &random_placement(&shape, &mut rng));
        let fields = coefficients.iter().chain(self.update.map(|_| &v)).map(&mut place).collect::<Result<Vec<_>>>()?;
        let mut y = match self.part.is_some() || self.update.is_some_and(|update| update.v == Addend::Output) {
            true => place(&v)?,
            false => Guarded::output(device, self.dtype, &random_placement(&shape, &mut rng))?,
        };
        let mut scratch = DeviceValues::poisoned(device, DType::U8, plan.scratch_bytes())?;
        let operands = Operands::new(x.view(), y.view_mut()).scratch(scratch.view_mut());
        plan.run_with(self.update.iter().fold(operands, |operands, update| update.apply(operands, &fields)))?;

        let at = |index| {
            let number = |nth: usize| self.update.and_then(|update| update.numbers[nth]).map(f64::from);
            let [a, b, c] = [0, 1, 2].map(|nth| number(nth).unwrap_or_else(|| coefficients[nth].get(index)));
            [a, b, c, v.get(index)]
        };
        let update = self.update.map(|update| UpdateValues { at: &at, leapfrogs: update.v != Addend::Source });
        let (found, given) = (y.read()?, Given { problem: &problem, input: &input, update });
        fields.iter().chain([&x]).try_for_each(Guarded::check_untouched)?;
        let expected = self.expected.get_or_init(|| given.everywhere(&v));
        compare(&found, &shape, |index| expected[index])?;
        candle::cross_check(&given, &found).map_err(|error| error.context("against candle"))
    }
}
