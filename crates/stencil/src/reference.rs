//! The plain reference, summed in f64. It works out only the cells that the wanted ones depend on.
#![forbid(unsafe_code)]

use std::collections::BTreeSet;

use purlin_core::DType;

use crate::axis::Axis;
use crate::problem::Problem;
use crate::stencil::AXES;

/// The cells at every combination of some planes, rows and columns, in row-major order.
pub type Lattice = [Vec<usize>; AXES];

/// A cell's value, and how far a right result may lie from it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    /// The sum in f64.
    pub value: f64,
    /// The promised bound on the rounding error, carried through all steps.
    pub tolerance: f64,
}

/// The `wanted` outputs of grid number `grid`. `input` gives the cell at a row-major index of the whole input.
pub fn reference(problem: &Problem, input: &dyn Fn(usize) -> f64, grid: usize, wanted: &Lattice) -> Vec<Estimate> {
    if wanted.iter().any(Vec::is_empty) {
        return Vec::new();
    }
    // At index n are the cells that matter n steps before the end. Once they stop spreading, the last entry repeats.
    let mut needed = vec![wanted.clone()];
    for steps_left in 0..problem.steps {
        let later = &needed[steps_left];
        let earlier = [0, 1, 2].map(|axis| sources(&problem.axes[axis], &later[axis]));
        if earlier == *later {
            break;
        }
        needed.push(earlier);
    }
    let lattice = |steps_left: usize| &needed[steps_left.min(needed.len() - 1)];
    let [_, planes, rows, columns] = problem.input_sizes();
    let read = |[z, y, x]: [usize; AXES]| input(((grid * planes + z) * rows + y) * columns + x);
    let first = lattice(problem.steps);
    let exact = |place: [usize; AXES]| Estimate { value: read([0, 1, 2].map(|a| first[a][place[a]])), tolerance: 0.0 };
    let start = places(first).map(exact).collect();
    (0..problem.steps).rev().fold(start, |cells: Vec<_>, left| step(problem, &cells, lattice(left + 1), lattice(left)))
}

/// For the output at `index`, the input index under each place of the window.
fn window(axis: &Axis, index: usize) -> impl Iterator<Item = Option<usize>> {
    let radius = axis.radius as isize;
    (-radius..=radius).map(move |offset| axis.source(index + axis.origin(), offset))
}

fn sources(axis: &Axis, outputs: &[usize]) -> Vec<usize> {
    let sources: BTreeSet<usize> = outputs.iter().flat_map(|&index| window(axis, index)).flatten().collect();
    sources.into_iter().collect()
}

/// Every position in the lattice's three lists.
fn places(lattice: &Lattice) -> impl Iterator<Item = [usize; AXES]> + use<> {
    let [planes, rows, columns] = lattice.each_ref().map(Vec::len);
    (0..planes).flat_map(move |z| (0..rows).flat_map(move |y| (0..columns).map(move |x| [z, y, x])))
}

/// One step from `cells`, which lie on the sorted lattice `from`, to the lattice `to`.
fn step(problem: &Problem, cells: &[Estimate], from: &Lattice, to: &Lattice) -> Vec<Estimate> {
    let axes = &problem.axes;
    // The reference rounds as often as an f64 kernel does, so it counts twice there.
    let (roundoff, underflow) = match problem.dtype {
        DType::F64 => (f64::EPSILON, f64::MIN_POSITIVE),
        _ => (f64::from(f32::EPSILON) / 2.0, f32::MIN_POSITIVE.into()),
    };
    let relative_bound = (problem.taps.len() + 16) as f64 * roundoff;
    let windows = [0, 1, 2].map(|a| {
        let position = |source: Option<usize>| source.map(|index| from[a].partition_point(|&at| at < index));
        to[a].iter().map(|&index| window(&axes[a], index).map(position).collect()).collect::<Vec<Vec<_>>>()
    });
    let cell = |place: [usize; AXES], offset: [isize; AXES]| {
        let along = |a: usize| windows[a][place[a]][axes[a].radius.wrapping_add_signed(offset[a])];
        match (along(0), along(1), along(2)) {
            (Some(z), Some(y), Some(x)) => cells[(z * from[1].len() + y) * from[2].len() + x],
            _ => Estimate { value: problem.fill, tolerance: 0.0 },
        }
    };
    let output = |place: [usize; AXES]| {
        if (0..AXES).any(|a| !axes[a].summed().contains(&(to[a][place[a]] + axes[a].origin()))) {
            return cell(place, [0; AXES]);
        }
        problem.taps.iter().fold(Estimate { value: 0.0, tolerance: underflow }, |sum, tap| {
            let Estimate { value, tolerance } = cell(place, tap.offset);
            let error = tap.weight.abs() * (tolerance + relative_bound * (value.abs() + tolerance));
            Estimate { value: sum.value + tap.weight * value, tolerance: sum.tolerance + error }
        })
    };
    places(to).map(output).collect()
}
