//! The equations that are timed, and their starting values.

use std::f64::consts::PI;
use std::ops::Range;

use purlin_core::DType;
use purlin_harness::{Result, Values};
use purlin_stencil::{Boundary, Expr, Field, Program, Receivers, Sources};

pub(super) const NAMES: [&str; 4] = ["diffusion", "gray-scott", "fdtd", "acoustic"];

/// About how many values are drawn for a grid. A larger one repeats them, so that they are quick to make and to send.
const DRAWN: usize = 1 << 20;

/// How a field starts.
#[derive(Clone)]
pub(super) enum Start {
    Zeros,
    Uniform(Range<f64>),
    /// The first value in cubes and the second between them, with some noise. From noise alone Gray-Scott dies out.
    Spots([f64; 2]),
    /// The profile of an absorbing layer, along an axis.
    Damping(usize),
}

pub(super) struct Model {
    pub(super) program: Program,
    /// The present levels of those that evolve, then any earlier level, and then the coefficients and profiles.
    pub(super) fields: Vec<(Field, Start)>,
    pub(super) evolving: usize,
    /// With the earlier level.
    pub(super) levels: usize,
    pub(super) points: Option<(Sources, Receivers)>,
    /// The grids that a step reads or writes.
    pub(super) grids: usize,
    /// Those of a cell's step.
    pub(super) flops: usize,
}

impl Model {
    /// `name` is one of [`NAMES`], and `fdtd` has at least two axes.
    pub(super) fn new(name: &str, rank: usize, dtype: DType, boundary: Boundary) -> Self {
        let program = Program::new(rank).dtype(dtype);
        let mut model = match name {
            "diffusion" => diffusion(program, rank),
            "gray-scott" => gray_scott(program, rank),
            "fdtd" => fdtd(program, rank),
            _ => acoustic(program, rank),
        };
        for &(field, _) in model.fields[..model.evolving].iter().chain(&model.fields[model.levels..]) {
            model.program.boundary(field, boundary);
        }
        model
    }
}

fn diffusion(mut program: Program, rank: usize) -> Model {
    let (u, k) = (program.field("u"), program.coefficient("k"));
    let flux = |axis, side| (k + k.along(axis, side)) * (u.along(axis, side) - u);
    program.update(u, u + 0.05 * (0..rank).flat_map(|axis| [flux(axis, -1), flux(axis, 1)]).sum::<Expr>());
    let fields = vec![(u, Start::Uniform(0.0..1.0)), (k, Start::Uniform(0.1..1.0))];
    Model { program, fields, evolving: 1, levels: 1, points: None, grids: 3, flops: 8 * rank + 1 }
}

fn gray_scott(mut program: Program, rank: usize) -> Model {
    let (u, v) = (program.field("u"), program.field("v"));
    let reaction = u * v * v;
    program.update(u, u + 0.16 * u.laplacian(2) - reaction + 0.035 * (1.0 - u));
    program.update(v, v + 0.08 * v.laplacian(2) + reaction - 0.095 * v);
    let fields = vec![(u, Start::Spots([0.5, 0.95])), (v, Start::Spots([0.25, 0.01]))];
    Model { program, fields, evolving: 2, levels: 2, points: None, grids: 4, flops: 4 * rank + 15 }
}

fn fdtd(mut program: Program, rank: usize) -> Model {
    // A plane has the components of a transverse magnetic wave.
    let mut component = |name: &str, in_a_plane| (rank == 3 || in_a_plane).then(|| program.field(name));
    let e = [("ex", false), ("ey", false), ("ez", true)].map(|(name, in_a_plane)| component(name, in_a_plane));
    let h = [("hx", true), ("hy", true), ("hz", false)].map(|(name, in_a_plane)| component(name, in_a_plane));
    let curl = |of: [Option<Field>; 3], axis: usize, derivative: fn(Field, usize) -> Expr| {
        let part = |component: usize, along: usize| of[component % 3].map(|field| derivative(field, along % 3));
        match (part(axis + 2, axis + 1), part(axis + 1, axis + 2)) {
            (Some(plus), Some(minus)) => 0.5 * (plus - minus),
            (plus, minus) => plus.map(|plus| 0.5 * plus).into_iter().chain(minus.map(|minus| -0.5 * minus)).sum(),
        }
    };
    for axis in 0..3 {
        if let Some(own) = h[axis] {
            program.update(own, own - curl(e, axis, |e, along| e.forward_derivative(along, 2)));
        }
        if let Some(own) = e[axis] {
            program.update(own, own + curl(h, axis, |h, along| h.next().backward_derivative(along, 2)));
        }
    }
    let fields: Vec<_> = e.into_iter().chain(h).flatten().map(|field| (field, Start::Uniform(-1.0..1.0))).collect();
    let (count, flops) = (fields.len(), if rank == 3 { 30 } else { 11 });
    Model { program, fields, evolving: count, levels: count, points: None, grids: 2 * count, flops }
}

fn acoustic(mut program: Program, rank: usize) -> Model {
    let (u, c, sources) = (program.field("u"), program.coefficient("c"), program.sources());
    let profiles: Vec<_> = (0..rank).map(|axis| (program.profile("damping", axis), Start::Damping(axis))).collect();
    let d: Expr = profiles.iter().map(|&(profile, _)| profile).sum();
    program.update(u, (2.0 * u + (d - 1.0) * u.before(1) + c * u.laplacian(8)) / (1.0 + d) + sources);
    let points = Some((sources, program.receivers(u)));
    let noise = Start::Uniform(-1.0..1.0);
    let fields = [vec![(u, noise.clone()), (u.before(1), noise), (c, Start::Uniform(0.05..0.15))], profiles].concat();
    Model { program, fields, evolving: 1, levels: 2, points, grids: 4, flops: 9 * rank + 13 }
}

/// The source's value in a step: a Ricker wavelet that comes again and again.
pub(super) fn ricker(step: usize) -> f64 {
    const PERIOD: usize = 64;
    const PEAK: usize = 16;
    let phase = (PI * 0.05 * (((step + PERIOD / 2 - PEAK) % PERIOD) as f64 - (PERIOD / 2) as f64)).powi(2);
    (1.0 - 2.0 * phase) * (-phase).exp()
}

impl Start {
    /// Values that repeat to fill `grid`, or a batch of it. They hold an odd number of its planes or rows, or all.
    pub(super) fn values(&self, dtype: DType, grid: &[usize], shots: usize, seed: u64) -> Result<Values> {
        let slab: usize = grid[1..].iter().product();
        let len = slab * ((DRAWN / slab).max(22) | 1).min(grid[0] * shots);
        match *self {
            Self::Zeros => Values::zeros(dtype, len),
            Self::Uniform(ref range) => Values::random(dtype, len, range.clone(), seed),
            Self::Spots([inside, outside]) => {
                let noise = Values::random(dtype, len, 0.0..0.02, seed)?;
                Values::from_fn(dtype, len, |index| {
                    let further = |rest: usize, size: &usize| (rest % size % 23 < 10).then_some(rest / size);
                    noise.get(index) + grid.iter().rev().try_fold(index, further).map_or(outside, |_| inside)
                })
            }
            Self::Damping(axis) => Values::from_fn(dtype, grid[axis], |at| {
                let (width, from_edge) = (grid[axis].div_ceil(4).min(40), at.min(grid[axis] - 1 - at));
                0.05 * (width.saturating_sub(from_edge) as f64 / width as f64).powi(2)
            }),
        }
    }
}
