//! Runs a system on the CPU, a cell at a time.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::{check_cpu_variant, with_float};
use purlin_core::{Cpu, Float, PlanOptions, Result};

use super::formula::{Formula, Op, Primitive};
use super::graph::{Level, Time};
use super::points::Points;
use super::state::{State, Storage};
use super::system::{Fold, System};
use crate::axis::Axis;

#[derive(Debug)]
pub(super) struct Engine;

fn place(state: &State, field: usize, cell: [usize; 4]) -> usize {
    state.storage.margin + cell.iter().zip(state.strides(field)).map(|(at, stride)| at * stride).sum::<usize>()
}

fn cells(shots: Range<usize>, [planes, rows, columns]: [Range<usize>; 3]) -> Vec<[usize; 4]> {
    let lines = shots.flat_map(|shot| planes.clone().map(move |z| (shot, z)));
    let lines = lines.flat_map(|(shot, z)| rows.clone().map(move |y| (shot, z, y)));
    lines.flat_map(|(shot, z, y)| columns.clone().map(move |x| [shot, z, y, x])).collect()
}

fn evaluate<T: Float>(state: &State, formula: &Formula<Level>, cell: [usize; 4]) -> f64 {
    let mut values: Vec<f64> = Vec::new();
    let round = |value: f64| T::from_f64(value).to_f64();
    for op in &formula.ops {
        let value = match *op {
            Op::Number(bits) => f64::from_bits(bits),
            Op::Uniform(index) => state.uniforms[index],
            Op::Read(Level { field, time }, offset) => {
                let info = &state.system.fields[field];
                let grid = &state.grids[field][if let Time::Before(level) = time { level } else { info.levels }];
                let source = |axis: usize| {
                    let boundary = info.edges.modes[axis];
                    Axis { size: state.sizes[1 + axis], radius: 0, boundary }.source(cell[1 + axis], offset[axis])
                };
                match [0, 1, 2].map(source) {
                    [Some(z), Some(y), Some(x)] => grid.host::<T>()[place(state, field, [cell[0], z, y, x])].to_f64(),
                    _ => info.edges.fill,
                }
            }
            Op::Sources(set) => {
                let points = &state.sources[set];
                let corners = points.corners.iter().filter(|corner| corner.cell == cell);
                points.row(state.step).map_or(0.0, |row| {
                    let series = &points.series.host::<T>()[row * points.count..];
                    corners.fold(0.0, |sum, corner| round(corner.weight.mul_add(series[corner.point].to_f64(), sum)))
                })
            }
            Op::Apply(primitive, operands) => apply(primitive, operands.map(|operand| values[operand])),
        };
        values.push(round(value));
    }
    values[values.len() - 1]
}

fn apply(primitive: Primitive, [a, b, c, d]: [f64; 4]) -> f64 {
    let choose = |condition| if condition { c } else { d };
    match primitive {
        Primitive::Neg => -a,
        Primitive::Abs => a.abs(),
        Primitive::Sqrt => a.sqrt(),
        Primitive::Round => a.round_ties_even(),
        Primitive::Power2 => a.exp2(),
        Primitive::Exponent => (a.to_bits() >> 52) as f64 - 1023.0,
        Primitive::Add => a + b,
        Primitive::Sub => a - b,
        Primitive::Mul => a * b,
        Primitive::Div => a / b,
        Primitive::Min | Primitive::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Primitive::Min => a.min(b),
        Primitive::Max => a.max(b),
        Primitive::MulAdd => a.mul_add(b, c),
        Primitive::MulSub => a.mul_add(b, -c),
        Primitive::NegMulAdd => (-a).mul_add(b, c),
        Primitive::IfLess => choose(a < b),
        Primitive::IfAtMost => choose(a <= b),
        Primitive::IfEqual => choose(a == b),
    }
}

fn step<T: Float>(state: &mut State) {
    for update in state.system.updates.clone() {
        for cell in cells(0..state.sizes[0], [1, 2, 3].map(|axis| 0..state.sizes[axis])) {
            let is_kept =
                |axis: usize| cell[1 + axis].min(state.sizes[1 + axis] - 1 - cell[1 + axis]) < update.kept[axis];
            let (at, spare) = (place(state, update.field, cell), state.system.fields[update.field].levels);
            state.grids[update.field][spare].host_mut()[at] = match (0..3).any(is_kept) {
                true => state.grids[update.field][0].host::<T>()[at],
                false => T::from_f64(evaluate::<T>(state, &update.value, cell)),
            };
        }
    }
    state.finish_pass(1);
    for (set, field) in state.system.receivers.clone().into_iter().enumerate() {
        let Some(row) = state.receivers[set].row(state.step - 1) else { continue };
        for corner in state.receivers[set].corners.clone() {
            let value = state.grids[field][0].host::<T>()[place(state, field, corner.cell)].to_f64();
            let points = &mut state.receivers[set];
            let slot = &mut points.series.host_mut::<T>()[row * points.count + corner.point];
            *slot = T::from_f64(corner.weight.mul_add(value, slot.to_f64()));
        }
    }
}

impl Engine {
    pub(super) fn new(_: &Cpu, _: &System, sizes: [usize; 4], options: &PlanOptions) -> Result<(Self, Storage)> {
        check_cpu_variant(options, || ["fused", "single", "general"])?;
        Ok((Self, Storage { margin: 0, pitch: sizes[3], depth: 1 }))
    }

    pub(super) fn place_sources(&mut self, _set: usize, _: &Points) -> Result<()> {
        Ok(())
    }

    pub(super) fn place_receivers(&mut self, _set: usize, _: &Points) -> Result<()> {
        Ok(())
    }

    pub(super) fn advance(&mut self, state: &mut State, steps: usize) -> Result<()> {
        with_float!(state.system.dtype, T => (0..steps).for_each(|_| step::<T>(state)), _ => ());
        Ok(())
    }

    pub(super) fn split(&mut self, _: &State, _inner: Range<usize>, _outer: Range<usize>) -> Result<()> {
        Ok(())
    }

    /// It leaves all cells to [`Self::advance_edges`].
    pub(super) fn advance_inner(&mut self, _: &mut State, _steps: usize) -> Result<()> {
        Ok(())
    }

    pub(super) fn advance_edges(&mut self, state: &mut State, steps: usize) -> Result<()> {
        self.advance(state, steps)
    }

    /// Each shot's partial result over these planes, rows and columns.
    pub(super) fn reduce(&mut self, state: &mut State, index: usize, within: [Range<usize>; 3]) -> Result<Vec<f64>> {
        let (fold, formula) = &state.system.reductions[index];
        let value = |cell| with_float!(state.system.dtype, T => evaluate::<T>(state, formula, cell), _ => f64::NAN);
        let of_shot = |shot| {
            let values = cells(shot..shot + 1, within.clone()).into_iter().map(value);
            values.fold(fold.neutral(), |all, value| {
                fold.combine(all, if *fold == Fold::Norm { value * value } else { value })
            })
        };
        Ok((0..state.sizes[0]).map(of_shot).collect())
    }
}
