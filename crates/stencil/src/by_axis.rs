//! One step of separable weights as plain problems: a pass for each axis, through scratch.
//!
//! Those passes see only sums, so whatever needs the input's own cells is left to passes without taps.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::{Input, Output, Span, split};
use purlin_core::{AnyDevice, DType, Result, View, ViewMut};

use crate::axis::{Axis, Boundary};
use crate::factors::{Factor, outer_product};
use crate::operands::{Addend, Value};
use crate::pass::{Pass, Update};
use crate::problem::Problem;
use crate::stencil::{AXES, Tap};

/// Each grid in the scratch starts on a multiple of this.
const GRID_ALIGNMENT: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Sums the taps at this index of [`taps_of_passes`].
    Sums(usize),
    /// Adds an update's `c * u`.
    AddsInput,
    /// Writes a slab of kept cells.
    Keeps,
}

#[derive(Debug, Clone)]
pub(crate) struct Part {
    pub(crate) role: Role,
    pub(crate) problem: Problem,
}

/// The parts of a step, in their order.
#[derive(Debug, Clone)]
pub(crate) struct AxisByAxis {
    pub(crate) parts: Vec<Part>,
}

/// Which axes each pass sums along: one that has several taps, and in the first pass also those that have one.
fn axes_of_passes(factors: &[Factor; AXES]) -> impl Iterator<Item = [bool; AXES]> {
    let long = (0..AXES).filter(|&axis| factors[axis].len() > 1).enumerate();
    long.map(|(nth, own)| std::array::from_fn(|axis| axis == own || nth == 0 && factors[axis].len() == 1))
}

pub(crate) fn taps_of_passes(factors: &[Factor; AXES]) -> impl Iterator<Item = Vec<Tap>> {
    axes_of_passes(factors).map(|sums_along| {
        let factor = |axis: usize| if sums_along[axis] { factors[axis].clone() } else { [(0, 1.0)].into() };
        outer_product([0, 1, 2].map(factor)).collect()
    })
}

impl AxisByAxis {
    /// `None` if the problem has no factors.
    pub(crate) fn new(problem: &Problem) -> Option<Self> {
        let factors = problem.factors.as_ref()?;
        let summed: [Range<usize>; AXES] = std::array::from_fn(|axis| {
            let (written, axis) = (&problem.written[axis], problem.axes[axis]);
            let start = (axis.summed().start - axis.origin()).clamp(written.start, written.end);
            start..axis.summed().end.saturating_sub(axis.origin()).clamp(start, written.end)
        });
        let plain = Problem { steps: 1, factors: None, taps: [].into(), tap_radii: [0; 4], ..problem.clone() };
        let mut parts = Vec::new();
        if !summed.iter().any(Range::is_empty) {
            parts.extend(sums(problem, factors, &plain, &summed));
            parts.push(Part { role: Role::AddsInput, problem: Problem { written: summed.clone(), ..plain.clone() } });
        }
        let mut rest = problem.written.clone();
        for axis in 0..AXES {
            for slab in [rest[axis].start..summed[axis].start, summed[axis].end..rest[axis].end] {
                let mut written = rest.clone();
                written[axis] = slab;
                parts.push(Part { role: Role::Keeps, problem: Problem { written, ..plain.clone() } });
            }
            rest[axis] = summed[axis].clone();
        }
        parts.retain(|part| part.problem.written_len() > 0);
        Some(Self { parts })
    }

    fn sums(&self) -> &[Part] {
        &self.parts[..self.parts.partition_point(|part| matches!(part.role, Role::Sums(_)))]
    }

    /// The bytes of the grid that each pass but the last writes.
    fn grid_bytes(&self) -> [usize; AXES - 1] {
        let bytes = |part: &Part| part.problem.output_len() * part.problem.dtype.size_bytes();
        let sums = self.sums();
        std::array::from_fn(
            |nth| if nth + 1 < sums.len() { bytes(&sums[nth]).next_multiple_of(GRID_ALIGNMENT) } else { 0 },
        )
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.grid_bytes().into_iter().fold(0, usize::saturating_add)
    }

    /// Makes `pass`, by calling `run` with the index and the operands of each part that it needs.
    pub(crate) fn run(
        &self,
        device: &AnyDevice,
        pass: Pass<'_>,
        scratch: ViewMut<'_>,
        run: impl Fn(usize, Pass<'_>) -> Result<()>,
    ) -> Result<()> {
        let Pass { input, mut output, update, clears_border } = pass;
        let (mut grids, sums) = (split(scratch, self.grid_bytes()[0])?, self.sums().len());
        for (index, Part { role, problem }) in self.parts.iter().enumerate() {
            let (dtype, output) = (problem.dtype, output.window(output.shape().map(Span::whole)));
            let mut pass = Pass { input, output, update: None, clears_border };
            match (*role, update) {
                (Role::Sums(nth), _) => {
                    let (read, free) = grids.split_at_mut(nth);
                    if let Some(grid) = read.last() {
                        let cells = View::from(grid).reinterpret(dtype)?.slice(0, problem.input_len())?;
                        pass.input = Input::bind("scratch", cells, device, dtype, problem.input_sizes())?;
                    }
                    if nth + 1 < sums {
                        let cells = ViewMut::from(&mut free[0]).reinterpret(dtype)?.slice(0, problem.output_len())?;
                        pass.output = Output::bind("scratch", cells, device, dtype, problem.output_sizes())?;
                    } else {
                        pass.update = update.map(|update| Update { c: None, ..update });
                    }
                    run(index, pass)?;
                }
                (Role::AddsInput, Some(Update { c: c @ Some(_), .. })) => {
                    let one = Value::Number(1.0);
                    run(
                        index,
                        Pass { update: Some(Update { a: one, b_and_v: Some((one, Addend::Output)), c }), ..pass },
                    )?;
                }
                (Role::AddsInput, _) => {}
                (Role::Keeps, _) => run(index, pass)?,
            }
        }
        Ok(())
    }
}

/// The passes that give the `summed` box of the output its sums. `plain` is the problem without weights.
fn sums(problem: &Problem, factors: &[Factor; AXES], plain: &Problem, summed: &[Range<usize>; AXES]) -> Vec<Part> {
    let untouched = |size| Axis { size, radius: 0, boundary: Boundary::Keep };
    let mut pass = Problem { axes: problem.axes.map(|axis| untouched(axis.size)), ..plain.clone() };
    pass.written = std::array::from_fn(|axis| sources(problem.axes[axis], &summed[axis], problem.tap_radii[axis + 1]));
    let mut parts = Vec::new();
    for (nth, (sums_along, taps)) in axes_of_passes(factors).zip(taps_of_passes(factors)).enumerate() {
        for axis in (0..AXES).filter(|&axis| sums_along[axis]) {
            (pass.axes[axis], pass.written[axis]) = (problem.axes[axis], summed[axis].clone());
            pass.tap_radii[axis + 1] = problem.tap_radii[axis + 1];
        }
        // The next pass sees, beyond its ends, what this one makes of the fill value.
        let fill: f64 = taps.iter().map(|tap| tap.weight * pass.fill).sum();
        parts.push(Part { role: Role::Sums(nth), problem: Problem { taps: taps.into(), ..pass.clone() } });
        pass.fill = if problem.dtype == DType::F32 { (fill as f32).into() } else { fill };
        (pass.axes, pass.tap_radii) = (pass.axes.map(|axis| untouched(axis.output_size())), [0; 4]);
    }
    parts
}

/// A range of the input that holds all cells that these outputs depend on.
fn sources(axis: Axis, outputs: &Range<usize>, reach: usize) -> Range<usize> {
    let (start, end) = (outputs.start + axis.origin(), outputs.end + axis.origin() + reach);
    let wraps = axis.boundary == Boundary::Wrap && (start < reach || end > axis.size);
    if wraps { 0..axis.size } else { start.saturating_sub(reach)..end.min(axis.size) }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use purlin_core::{Cpu, Device};

    use super::*;
    use crate::reference::{UpdateValues, reference};
    use crate::{Operands, Stencil, Sweep, cpu};

    fn random_problem(rng: &mut Rng) -> Problem {
        let rank = rng.usize(2..=3);
        let mut line = |len: usize| (0..len).map(|_| if rng.u8(..8) == 0 { 0.0 } else { rng.f64() - 0.4 }).collect();
        let mut lines: Vec<Vec<f64>> = vec![line(9), line(7), line(3)];
        if rng.bool() {
            lines[2] = vec![0.0, 0.0, 0.0, 1.5, 0.0];
        }
        rng.shuffle(&mut lines[..rank]);
        let (mut shape, mut modes, mut ranges) = (Vec::new(), Vec::new(), Vec::new());
        for line in &lines[..rank] {
            let (mode, outputs) = (Boundary::ALL[rng.usize(..Boundary::ALL.len())], rng.usize(1..16));
            shape.push(outputs + if mode == Boundary::Valid { line.len() - 1 } else { 0 });
            modes.push(mode);
            ranges.push(if rng.bool() {
                0..outputs
            } else {
                rng.usize(..=outputs / 2)..rng.usize(outputs / 2..=outputs)
            });
        }
        let stencil = Stencil::separable(&lines[..rank].iter().map(Vec::as_slice).collect::<Vec<_>>()).unwrap();
        let stencil = stencil.boundaries(&modes).fill(0.75).dtype(DType::F64);
        let problem = Problem::new(&stencil, &Sweep::new(&shape).batch(rng.usize(1..3)).within(&ranges)).unwrap();
        Problem { clears_border: rng.bool(), ..problem }
    }

    /// The CPU's plain kernels stand in for the GPU's.
    #[test]
    fn the_parts_together_make_the_step() {
        let (mut rng, cpu, mut taken) = (Rng::with_seed(1), Cpu::new(), 0);
        for _ in 0..400 {
            let problem = random_problem(&mut rng);
            let Some(by_axis) = AxisByAxis::new(&problem) else { continue };
            let mut cells = |len: usize| (0..len).map(|_| rng.f64() - 0.5).collect::<Vec<_>>();
            let (x, c, old) = (cells(problem.input_len()), cells(problem.output_len()), cells(problem.output_len()));
            let (mut y, mut scratch) = (old.clone(), vec![f64::NAN; by_axis.scratch_bytes() / 8]);
            let (operands, has_update) = (Operands::new(&x, &mut y), rng.bool());
            let operands = if has_update { operands.scale(0.5).plus_output(-2.0).plus_input(&c) } else { operands };
            let pass = Pass::bind(&cpu.to_any(), &problem, (operands.input, operands.output), &operands.terms).unwrap();
            let run = |index: usize, pass: Pass<'_>| {
                cpu::run(&cpu, &by_axis.parts[index].problem, pass);
                Ok(())
            };
            by_axis.run(&cpu.to_any(), pass, ViewMut::from(&mut scratch).reinterpret(DType::U8).unwrap(), run).unwrap();

            let at = |index| [0.5, -2.0, c[index], old[index]];
            let update = has_update.then_some(UpdateValues { at: &at, leapfrogs: false });
            let ([grids, planes, rows, columns], written) = (problem.output_sizes(), problem.written.clone());
            let lattice = written.clone().map(Vec::from_iter);
            let mut expected =
                (0..grids).flat_map(|grid| reference(&problem, &|index| x[index], update, grid, &lattice));
            for (index, &found) in y.iter().enumerate() {
                let place = [index / columns / rows % planes, index / columns % rows, index % columns];
                let cell = (0..AXES).all(|axis| written[axis].contains(&place[axis])).then(|| expected.next().unwrap());
                let (value, tolerance) = cell.map_or((old[index], 0.0), |cell| (cell.value, cell.tolerance));
                assert!((found - value).abs() <= tolerance, "{found} for {value} at {place:?} of {problem}");
            }
            taken += 1;
        }
        assert!(taken > 200, "{taken}");
    }
}
