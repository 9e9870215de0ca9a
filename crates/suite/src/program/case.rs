//! Random programs on random grids, for `purlin check`.

use std::cell::OnceCell;
use std::fmt;
use std::ops::Range;

use fastrand::Rng;
use purlin_core::internal::{Dims, forced_variant};
use purlin_core::{AnyDevice, DType, Device, PlanOptions};
use purlin_harness::{Error, Expected, Result, Values, compare, compare_bits};
use purlin_stencil::internal::{Estimate, Interpreter};
use purlin_stencil::{Domain, Field, Run};

use super::equations::{self, Equations};
use crate::family::Case;

/// The variant that takes every program, and whose bits the others must give.
const GENERAL: &str = "general";

/// The reference does about so many operations for a case, at most.
const BUDGETS: [usize; 4] = [1_000_000, 5_000_000, 20_000_000, 60_000_000];

/// A set of sources or of receivers.
struct Points {
    coordinates: Vec<f64>,
    count: usize,
    /// The rows of its series, which may end before the run does, or after.
    steps: usize,
}

/// Each level of each evolving field, and then each record, with its name and shape.
type Outcome = Vec<(String, Vec<usize>, Values)>;

/// What all variants share.
struct Truth {
    start: Vec<(Field, Values)>,
    series: Vec<Values>,
    /// In the order of an [`Outcome`].
    results: Vec<Vec<Estimate>>,
    /// Each reduction's value for each shot.
    reductions: Vec<Vec<Estimate>>,
}

struct ProgramCase {
    equations: Equations,
    dtype: DType,
    domain: Domain,
    /// That of a field, with the batch if there is one.
    shape: Vec<usize>,
    steps: usize,
    sources: Vec<Points>,
    receivers: Vec<Points>,
    /// The part of the first axis that is reduced.
    within: Range<usize>,
    /// Draws the grids and the series.
    seed: u64,
    truth: OnceCell<Result<Truth>>,
    /// It is kept, since a GPU compiles each plan.
    general: OnceCell<Result<Outcome>>,
}

pub(super) fn random(rng: &mut Rng) -> Box<dyn Case> {
    Box::new(ProgramCase::random(rng))
}

impl Points {
    fn random(rng: &mut Rng, shape: &[usize], is_batch: bool, steps: usize) -> Self {
        let (count, mut coordinates) = ([0, 1, 1, 2, 5, 5, 40, 300][rng.usize(..8)], Vec::<f64>::new());
        for point in 0..count {
            let (is_on_a_cell, is_beside_the_last) = (rng.u8(..5) == 0, point > 0 && rng.u8(..4) == 0);
            for (axis, &size) in shape.iter().enumerate() {
                let cell = match rng.u8(..8) {
                    _ if is_beside_the_last => coordinates[coordinates.len() - shape.len()] as usize,
                    0 => 0,
                    1 => size.saturating_sub(rng.usize(1..=2)),
                    _ => rng.usize(..size),
                };
                let is_whole = is_on_a_cell || is_batch && axis == 0 || cell + 1 == size || rng.u8(..8) == 0;
                coordinates.push(cell as f64 + if is_whole { 0.0 } else { f64::from(rng.u8(1..100)) / 100.0 });
            }
        }
        let steps = [steps, steps, steps + 2, rng.usize(..=steps)][rng.usize(..4)];
        Self { coordinates, count, steps }
    }
}

impl fmt::Display for ProgramCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} steps in {} on {:?}{}", self.steps, self.dtype, self.domain, self.equations.text)?;
        for (kind, sets) in [("sources", &self.sources), ("receivers", &self.receivers)] {
            for (set, Points { coordinates, count, steps }) in sets.iter().enumerate() {
                let first: Vec<_> = coordinates.chunks(self.shape.len()).take(5).collect();
                write!(f, "\n    {kind}{set}: {count} for {steps} steps, the first at {first:?}")?;
            }
        }
        write!(f, "\n  with fields of {}", Dims(&self.shape))
    }
}

fn check(name: &str, shape: &[usize], found: &Values, expected: &[Estimate]) -> Result<()> {
    let at = |index: usize| Expected::within(expected[index].value, expected[index].tolerance);
    compare(found, shape, at).map(drop).map_err(|error| error.context(name))
}

fn check_same_bits(found: &Outcome, expected: &Outcome, what: &str) -> Result<()> {
    found.iter().zip(expected).try_for_each(|((name, shape, found), (_, _, expected))| {
        compare_bits(found, shape, expected).map_err(|error| error.context(format_args!("{name}, {what}")))
    })
}

impl ProgramCase {
    fn random(rng: &mut Rng) -> Self {
        let rank = [1, 2, 2, 2, 3, 3][rng.usize(..6)];
        let dtype = if rng.u8(..3) == 0 { DType::F64 } else { DType::F32 };
        let equations = equations::random(rng, rank, dtype);
        let steps = [1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 17, 20][rng.usize(..12)];
        let batch = [None, None, None, Some(1), Some(2), Some(3)][rng.usize(..6)];

        let longest = [&[9000][..], &[300, 1200], &[40, 70, 150]][rank - 1];
        let size = |&longest: &usize| if rng.u8(..10) == 0 { rng.usize(1..=4) } else { rng.usize(1..=longest) };
        let mut grid: Vec<usize> = longest.iter().map(size).collect();
        let most_cells = BUDGETS[rng.usize(..BUDGETS.len())] / (equations.operations * steps * batch.unwrap_or(1));
        while grid.iter().product::<usize>() > most_cells.max(1) {
            let size = &mut grid[rng.usize(..rank)];
            *size -= *size / 2;
        }
        if rng.bool() {
            grid[rank - 1] = grid[rank - 1].next_multiple_of(4);
        }
        let (domain, shape) =
            (batch.into_iter().fold(Domain::new(&grid), Domain::batch), [batch.as_slice(), &grid].concat());

        let mut sets = |count| (0..count).map(|_| Points::random(rng, &shape, batch.is_some(), steps)).collect();
        let (sources, receivers) = (sets(equations.sources.len()), sets(equations.receivers.len()));
        let within = if rng.bool() { 0..grid[0] } else { rng.usize(..=grid[0] / 2)..rng.usize(grid[0] / 2..=grid[0]) };
        let (seed, truth, general) = (rng.u64(..), OnceCell::new(), OnceCell::new());
        Self { equations, dtype, domain, shape, steps, sources, receivers, within, seed, truth, general }
    }

    /// The levels that a run keeps of each field, or only of those that evolve.
    fn levels(&self, only_evolving: bool) -> impl Iterator<Item = (String, Field)> {
        self.equations.fields.iter().filter(move |named| named.evolves || !only_evolving).flat_map(|named| {
            let name = |steps| if steps == 0 { named.name.clone() } else { format!("{}.before({steps})", named.name) };
            (0..named.levels).map(move |steps| (name(steps), named.field.before(steps)))
        })
    }

    /// `run` gives only the fields' shapes.
    fn interpret(&self, run: &Run) -> Result<Truth> {
        let mut seeds = Rng::with_seed(self.seed);
        let mut draw = |len, most: f64| Values::random(self.dtype, len, -most..most, seeds.u64(..));
        let start = self.levels(false).map(|(_, field)| Ok((field, draw(run.view(field)?.len(), 1.0)?)));
        let start = start.collect::<Result<Vec<_>>>()?;
        let series = self
            .sources
            .iter()
            .map(|points| draw(points.steps * points.count, 0.3 / (points.count as f64).sqrt().max(1.0)));
        let series = series.collect::<Result<Vec<_>>>()?;

        let Equations { program, parameters, sources, receivers, reductions, .. } = &self.equations;
        let mut interpreter = Interpreter::new(program, &self.domain)?;
        start.iter().for_each(|(field, values)| interpreter.write(*field, |index| values.get(index)));
        parameters.iter().for_each(|&(parameter, value)| interpreter.set(parameter, value));
        for ((&set, points), series) in sources.iter().zip(&self.sources).zip(&series) {
            interpreter.inject(set, &points.coordinates, &series.to_f64());
        }
        let empty = |points: &Points| vec![Estimate { value: 0.0, tolerance: 0.0 }; points.steps * points.count];
        let mut records: Vec<_> = self.receivers.iter().map(empty).collect();
        for step in 0..self.steps {
            interpreter.advance();
            for ((&(_, field), points), record) in receivers.iter().zip(&self.receivers).zip(&mut records) {
                let row = record.iter_mut().skip(step * points.count);
                for (slot, position) in row.zip(points.coordinates.chunks(self.shape.len())) {
                    *slot = interpreter.interpolate(position, |index| interpreter.value(field, index));
                }
            }
        }
        let cells =
            |(_, field)| (0..self.shape.iter().product()).map(|index| interpreter.value(field, index)).collect();
        let results = self.levels(true).map(cells).chain(records).collect();
        let reductions = reductions.iter().map(|&reduction| interpreter.reduce(reduction, self.within.clone()));
        let reductions = reductions.collect::<Result<_, _>>()?;
        drop(interpreter);
        Ok(Truth { start, series, results, reductions })
    }

    /// Starts `run` anew, and makes the steps in calls of `steps_a_call`.
    fn outcome(&self, run: &mut Run, truth: &Truth, steps_a_call: usize) -> Result<Outcome> {
        let Equations { parameters, sources, receivers, .. } = &self.equations;
        truth.start.iter().try_for_each(|(field, values)| run.write(*field, values.view()))?;
        parameters.iter().try_for_each(|&(parameter, value)| run.set(parameter, value))?;
        for ((&set, points), series) in sources.iter().zip(&self.sources).zip(&truth.series) {
            run.inject(set, &points.coordinates, series.view())?;
        }
        for (&(set, _), points) in receivers.iter().zip(&self.receivers) {
            run.record(set, &points.coordinates, points.steps)?;
        }
        (0..self.steps / steps_a_call).try_for_each(|_| run.advance(steps_a_call))?;

        let mut outcome = Outcome::new();
        for (name, field) in self.levels(true) {
            let mut values = Values::zeros(self.dtype, self.shape.iter().product())?;
            run.read(field, values.view_mut())?;
            outcome.push((name, self.shape.clone(), values));
        }
        for (index, (&(set, _), points)) in receivers.iter().zip(&self.receivers).enumerate() {
            let mut values = Values::zeros(self.dtype, points.steps * points.count)?;
            run.read_record(set, values.view_mut())?;
            outcome.push((format!("the record of receivers{index}"), vec![points.steps, points.count], values));
        }
        Ok(outcome)
    }

    /// The outcome of one plan, if it is right however the steps are divided.
    fn verified(&self, device: &AnyDevice, options: &PlanOptions) -> Result<Outcome> {
        let mut run = self.equations.program.plan_with(device, self.domain.clone(), options)?;
        let truth = self.truth.get_or_init(|| self.interpret(&run)).as_ref().map_err(Error::clone)?;
        let at_once = self.outcome(&mut run, truth, self.steps)?;
        for ((name, shape, found), expected) in at_once.iter().zip(&truth.results) {
            check(name, shape, found, expected)?;
        }
        for (index, (&reduction, expected)) in self.equations.reductions.iter().zip(&truth.reductions).enumerate() {
            let found = Values::from_slice(&run.reduce_within(reduction, self.within.clone())?);
            check(&format!("reduction{index} within {:?}", self.within), &[expected.len()], &found, expected)?;
        }
        let one_by_one = self.outcome(&mut run, truth, 1)?;
        check_same_bits(&one_by_one, &at_once, "a step at a time against all in one call").map(|()| at_once)
    }
}

impl Case for ProgramCase {
    fn run(&self, device: &AnyDevice, options: &PlanOptions) -> Result<()> {
        let general = || self.general.get_or_init(|| self.verified(device, &PlanOptions::new().variant(GENERAL)));
        if device.as_gpu().is_none() {
            return self.verified(device, options).map(drop);
        }
        if forced_variant(options) == Some(GENERAL) {
            return general().as_ref().map(drop).map_err(Error::clone);
        }
        let found = self.verified(device, options)?;
        // A fault of its own is reported in its turn.
        general().iter().try_for_each(|expected| check_same_bits(&found, expected, "against the general variant"))
    }
}

#[cfg(test)]
mod tests {
    use purlin_core::Cpu;
    use purlin_stencil::Boundary;

    use super::*;

    /// Of 40 small cases, how many fail against the truth of what they were before `spoil`.
    fn caught(spoil: impl Fn(&mut ProgramCase)) -> usize {
        let (cpu, options) = (Cpu::new().to_any(), PlanOptions::new());
        let cases = (0..).map(|seed| ProgramCase::random(&mut Rng::with_seed(seed)));
        let is_small = |case: &ProgramCase| (100..4000).contains(&case.shape.iter().product::<usize>());
        let is_caught = |mut case: ProgramCase| {
            case.run(&cpu, &options).unwrap();
            spoil(&mut case);
            usize::from(matches!(case.run(&cpu, &options), Err(Error::Wrong { .. })))
        };
        cases.filter(is_small).take(40).map(is_caught).sum()
    }

    /// A few programs settle at once, or read nothing beyond an edge, or have that boundary already.
    #[test]
    fn the_tolerances_let_no_wrong_step_or_boundary_pass() {
        let mirror = |case: &mut ProgramCase| {
            let Equations { program, fields, .. } = &mut case.equations;
            fields.iter().for_each(|named| program.boundary(named.field, Boundary::Mirror));
        };
        let counts = [caught(|case| case.steps += 1), caught(mirror)];
        assert!(counts.iter().all(|&count| count >= 36), "{counts:?}");
    }
}
