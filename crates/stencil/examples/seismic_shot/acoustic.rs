//! The acoustic wave equation in a layered earth, with an absorbing layer on all sides. Axis 0 is depth.

use std::f64::consts::PI;
use std::ops::Range;

use purlin_stencil::{Device, Expr, Field, Program, Receivers, Result, Run, Sources};

const ORDER: usize = 8;
const SPACING_M: f64 = 10.0;
/// Order 8 is stable in 3-D while the fastest wave crosses less than 0.45 cells in a step.
const STEP_S: f64 = 1.25e-3;
const PEAK_HZ: f64 = 20.0;
/// From the top down.
const VELOCITIES_M_PER_S: [f64; 4] = [1500.0, 2000.0, 2600.0, 3300.0];

/// What the equation needs to know of the earth.
pub struct Model {
    pub shape: Vec<usize>,
    /// The square of the cells that a wave crosses in a step, at each cell.
    pub courant_squared: Vec<f32>,
    /// Half the damping rate in a step, along each axis.
    pub damping: Vec<Vec<f32>>,
}

impl Model {
    /// Four layers that dip along the last axis. The outer `absorbing` cells of `shape` damp the waves.
    pub fn layered(shape: &[usize], absorbing: usize) -> Self {
        Self::slab(shape, absorbing, 0..shape[0])
    }

    /// The part of that at these depths.
    pub fn slab(shape: &[usize], absorbing: usize, within: Range<usize>) -> Self {
        let (depths, columns, plane) = (shape[0], shape[shape.len() - 1], shape[1..].iter().product::<usize>());
        let courant_squared = |cell: usize| {
            let (depth, column) = (cell / plane, cell % columns);
            let layer = (5 * depth.saturating_sub(column / 8) / depths).saturating_sub(1).min(3);
            (VELOCITIES_M_PER_S[layer] * STEP_S / SPACING_M).powi(2) as f32
        };
        // It rises as a square, since a sudden start would reflect.
        let damping = |size: usize, at: usize| {
            let inside = absorbing.saturating_sub(at.min(size - 1 - at)) as f32 / absorbing as f32;
            3.0 / absorbing as f32 * inside * inside
        };
        let mut axes: Vec<_> = shape.iter().map(|&size| 0..size).collect();
        axes[0] = within.clone();
        Self {
            shape: axes.iter().map(Range::len).collect(),
            courant_squared: (within.start * plane..within.end * plane).map(courant_squared).collect(),
            damping: axes
                .into_iter()
                .zip(shape)
                .map(|(axis, &size)| axis.map(|at| damping(size, at)).collect())
                .collect(),
        }
    }
}

/// Ricker's wavelet at each step. It peaks after one period.
pub fn ricker(steps: usize) -> Vec<f32> {
    let squares = (0..steps).map(|step| (PI * (PEAK_HZ * STEP_S * step as f64 - 1.0)).powi(2));
    squares.map(|square| ((1.0 - 2.0 * square) * (-square).exp()) as f32).collect()
}

/// `(u_tt + rate * u_t) / velocity^2 = laplacian(u) + sources`, by central differences.
pub struct Acoustic {
    pub program: Program,
    pub pressure: Field,
    pub sources: Sources,
    pub receivers: Receivers,
    courant_squared: Field,
    damping: Vec<Field>,
}

impl Acoustic {
    pub fn new(rank: usize) -> Self {
        let mut program = Program::new(rank);
        let (u, c, sources) = (program.field("pressure"), program.coefficient("courant^2"), program.sources());
        let damping: Vec<Field> = (0..rank).map(|axis| program.profile("damping", axis)).collect();
        let d: Expr = damping.iter().copied().sum();
        program.update(u, (2.0 * u + (d - 1.0) * u.before(1) + c * (u.laplacian(ORDER) + sources)) / (1.0 + d));
        let receivers = program.receivers(u);
        Self { program, pressure: u, sources, receivers, courant_squared: c, damping }
    }

    /// The fields that hold `model`, and their values.
    pub fn inputs<'a>(&self, model: &'a Model) -> impl Iterator<Item = (Field, &'a Vec<f32>)> {
        self.damping.iter().copied().zip(&model.damping).chain([(self.courant_squared, &model.courant_squared)])
    }

    /// A run in `model`, at rest.
    pub fn plan(&self, device: &impl Device, model: &Model) -> Result<Run> {
        let mut run = self.program.plan(device, &model.shape)?;
        self.inputs(model).try_for_each(|(field, values)| run.write(field, values))?;
        Ok(run)
    }
}
