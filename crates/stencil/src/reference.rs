//! The plain reference, summed in f64. It works out only the cells that the wanted ones depend on.
#![forbid(unsafe_code)]

use std::collections::BTreeSet;

use purlin_core::DType;

use crate::axis::Axis;
use crate::problem::Problem;
use crate::stencil::{AXES, Tap};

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

/// The update `a * stencil(u) + b * v + c * u`.
#[derive(Clone, Copy)]
pub struct UpdateValues<'a> {
    /// `a`, `b`, `c` and `v` at a row-major index of the whole output.
    pub at: &'a (dyn Fn(usize) -> [f64; 4] + Sync),
    /// Whether each step after the first takes the input of the step before as its `v`.
    pub leapfrogs: bool,
}

/// A cell, and what stood in its place one step earlier.
type Levels = (Estimate, Option<Estimate>);

fn exact(value: f64) -> Estimate {
    Estimate { value, tolerance: 0.0 }
}

/// The `wanted` outputs of grid number `grid`. `input` gives the cell at a row-major index of the whole input.
pub fn reference(
    problem: &Problem,
    input: &dyn Fn(usize) -> f64,
    update: Option<UpdateValues<'_>>,
    grid: usize,
    wanted: &Lattice,
) -> Vec<Estimate> {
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
    let start = places(first).map(|place| (exact(read([0, 1, 2].map(|a| first[a][place[a]]))), None)).collect();
    let advance = |cells: Vec<_>, left| step(problem, update, grid, &cells, [lattice(left + 1), lattice(left)]);
    (0..problem.steps).rev().fold(start, advance).into_iter().map(|(cell, _)| cell).collect()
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

/// `u + sum of w * (x - u)`. These terms are what is rounded, while earlier errors pass through the plain weights.
fn sum_fluxes(
    u: Estimate,
    terms: impl Iterator<Item = (f64, Estimate)>,
    relative_bound: f64,
    underflow: f64,
) -> Estimate {
    let (mut value, mut centre_weight, mut inherited) = (u.value, 1.0, 0.0);
    let mut magnitude = u.value.abs() + u.tolerance;
    for (weight, x) in terms {
        value += weight * (x.value - u.value);
        magnitude += weight.abs() * ((x.value - u.value).abs() + x.tolerance + u.tolerance);
        inherited += weight.abs() * x.tolerance;
        centre_weight -= weight;
    }
    let tolerance = inherited + f64::abs(centre_weight) * u.tolerance + relative_bound * magnitude + underflow;
    Estimate { value, tolerance }
}

/// One step from `cells`, which lie on the sorted lattice `from`, to the lattice `to`.
fn step(
    problem: &Problem,
    update: Option<UpdateValues<'_>>,
    grid: usize,
    cells: &[Levels],
    [from, to]: [&Lattice; 2],
) -> Vec<Levels> {
    let axes = &problem.axes;
    // The reference rounds as often as an f64 kernel does, so it counts twice there.
    let (roundoff, underflow) = match problem.dtype {
        DType::F64 => (f64::EPSILON, f64::MIN_POSITIVE),
        _ => (f64::from(f32::EPSILON) / 2.0, f32::MIN_POSITIVE.into()),
    };
    // Weights that exist only as factors are always summed as such, which rounds far less often.
    let roundings = problem.factor_tap_count().filter(|_| !problem.has_taps()).unwrap_or(problem.taps.len());
    let relative_bound = (roundings + 16) as f64 * roundoff;
    let products: Vec<Tap> = if problem.has_taps() { Vec::new() } else { problem.plain_taps().collect() };
    let windows = [0, 1, 2].map(|a| {
        let position = |source: Option<usize>| source.map(|index| from[a].partition_point(|&at| at < index));
        to[a].iter().map(|&index| window(&axes[a], index).map(position).collect()).collect::<Vec<Vec<_>>>()
    });
    let cell = |place: [usize; AXES], offset: [isize; AXES]| {
        let along = |a: usize| windows[a][place[a]][axes[a].radius.wrapping_add_signed(offset[a])];
        match (along(0), along(1), along(2)) {
            (Some(z), Some(y), Some(x)) => cells[(z * from[1].len() + y) * from[2].len() + x],
            _ => (exact(problem.fill), None),
        }
    };
    let add = |sum: Estimate, (weight, Estimate { value, tolerance }): (f64, Estimate)| {
        let error = weight.abs() * (tolerance + relative_bound * (value.abs() + tolerance));
        Estimate { value: sum.value + weight * value, tolerance: sum.tolerance + error }
    };
    let zero = Estimate { value: 0.0, tolerance: underflow };
    let output = |place: [usize; AXES]| {
        let (u, before) = cell(place, [0; AXES]);
        if (0..AXES).any(|a| !axes[a].summed().contains(&(to[a][place[a]] + axes[a].origin()))) {
            return (if problem.clears_border && update.is_none() { exact(0.0) } else { u }, Some(u));
        }
        let terms = problem.taps.iter().chain(&products).map(|tap| (tap.weight, cell(place, tap.offset).0));
        let sum = if problem.is_flux { sum_fluxes(u, terms, relative_bound, underflow) } else { terms.fold(zero, add) };
        let Some(UpdateValues { at, leapfrogs }) = update else { return (sum, Some(u)) };
        let [a, b, c, v] = at((0..AXES).fold(grid, |outer, a| outer * axes[a].output_size() + to[a][place[a]]));
        let v = before.filter(|_| leapfrogs).unwrap_or(exact(v));
        // The sum's bound has room for the update's three roundings.
        let scaled = Estimate { value: a * sum.value, tolerance: a.abs() * sum.tolerance + underflow };
        ([(b, v), (c, u)].into_iter().fold(scaled, add), Some(u))
    };
    places(to).map(output).collect()
}
