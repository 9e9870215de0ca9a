//! A program on its grids.
#![forbid(unsafe_code)]

#[path = "inspect.rs"]
pub(crate) mod inspect;

use std::ops::Range;

use purlin_core::internal::{Dims, Kind, copy, copy_rows, element_count, invalid, too_large};
use purlin_core::{AnyDevice, Device, Element, PlanOptions, Result, View, ViewMut};

use super::handles::{Field, Parameter, Receivers, Reduction, Sources};
use super::points::Points;
use super::state::State;
use super::system::{Extent, Fold};
use super::{Program, cpu, gpu};
use crate::stencil::{pad_axes, round_to};

/// The grid that a program runs on. A shape converts to one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Domain {
    grid: Vec<usize>,
    pub(super) batch: Option<usize>,
}

impl Domain {
    /// The most cells along an axis, and the most shots.
    pub const MAX_SIZE: usize = 1 << 30;

    /// One grid of this shape, which has the program's rank.
    pub fn new(shape: &[usize]) -> Self {
        Self { grid: shape.to_vec(), batch: None }
    }

    /// Runs `count` shots at once. Fields then have a leading axis for them, and points a first coordinate.
    #[must_use]
    pub fn batch(self, count: usize) -> Self {
        Self { batch: Some(count), ..self }
    }

    /// That of a field.
    pub(super) fn shape(&self) -> Vec<usize> {
        [self.batch.as_slice(), &self.grid].concat()
    }

    /// Shots, planes, rows and columns.
    pub(crate) fn sizes(&self, rank: usize) -> Result<[usize; 4]> {
        let shape = self.shape();
        if self.grid.len() != rank || shape.contains(&0) {
            return Err(invalid("the grid", Dims(&shape), format_args!("{rank}-D, like the program, and not empty")));
        }
        if let Some(size) = shape.iter().find(|&&size| size > Self::MAX_SIZE) {
            return Err(too_large("a size of the grid", size, Self::MAX_SIZE));
        }
        element_count("the grid", &shape)?;
        let [planes, rows, columns] = pad_axes(&self.grid, 1);
        Ok([self.batch.unwrap_or(1), planes, rows, columns])
    }
}

impl<Shape: AsRef<[usize]>> From<Shape> for Domain {
    fn from(shape: Shape) -> Self {
        Self::new(shape.as_ref())
    }
}

#[derive(Debug)]
pub(super) enum Engine {
    Cpu(cpu::Engine),
    Gpu(gpu::Engine),
}

/// A program with its grids, from [`Program::plan`]. Its calls take views on its device, or of the host's memory.
///
/// On a GPU, those that involve the host's memory wait for the queued work, and the others only add to it.
#[derive(Debug)]
pub struct Run {
    graph: u64,
    device: AnyDevice,
    domain: Domain,
    names: Vec<String>,
    parameters: Vec<Option<f64>>,
    /// A parameter that is needed and has no value yet.
    unset: Option<usize>,
    pub(super) state: State,
    pub(super) engine: Engine,
}

impl Program {
    /// Checks the program, compiles it for `device`, and allocates its grids as zeros.
    pub fn plan(&self, device: &impl Device, domain: impl Into<Domain>) -> Result<Run> {
        self.plan_with(device, domain, &PlanOptions::new())
    }

    /// Like [`Self::plan`], with options that can force a variant.
    pub fn plan_with(&self, device: &impl Device, domain: impl Into<Domain>, options: &PlanOptions) -> Result<Run> {
        let (system, device, domain) = (self.lower()?, device.to_any(), domain.into());
        let sizes = domain.sizes(self.rank)?;
        let (engine, storage) = match device.kind() {
            Kind::Cpu(cpu) => cpu::Engine::new(cpu, &system, sizes, options)
                .map(|(engine, storage)| (Engine::Cpu(engine), storage))?,
            Kind::Gpu(gpu) => gpu::Engine::new(gpu, &system, sizes, options)
                .map(|(engine, storage)| (Engine::Gpu(engine), storage))?,
        };
        let mut state = State::new(&device, system, sizes, storage)?;
        let no_points = |_| Points::new(&device, self.dtype, &domain, &[], (0, 0));
        state.sources = (0..self.sources).map(no_points).collect::<Result<_>>()?;
        state.receivers = (0..self.receivers.len()).map(no_points).collect::<Result<_>>()?;
        let (names, parameters) = (self.parameters.clone(), vec![None; self.parameters.len()]);
        let mut run = Run { graph: self.graph.number, device, domain, names, parameters, unset: None, state, engine };
        run.renew_uniforms().map(|()| run)
    }
}

impl Run {
    /// The index of the field, and of the level among its grids.
    fn locate(&self, field: Field) -> Result<[usize; 2]> {
        let index = field.handle.index_in(self.graph, "the field")?;
        let info = &self.state.system.fields[index];
        if field.steps_ago >= info.levels {
            let found = format_args!("{:?} as it was {} steps ago", info.name, field.steps_ago);
            return Err(invalid("the field", found, "a level that the program reads, or a later one"));
        }
        Ok([index, field.steps_ago])
    }

    /// The shape of a field's values. Those of coefficients have no axis for the batch, and those of profiles just one.
    pub fn shape(&self, field: Field) -> Result<Vec<usize>> {
        Ok(match self.state.system.fields[self.locate(field)?[0]].extent {
            Extent::Shots => self.domain.shape(),
            Extent::Grid => self.domain.grid.clone(),
            Extent::Line(axis) => vec![self.state.sizes[1 + axis]],
        })
    }

    /// The shape and the strides of a field's grids.
    fn layout(&self, field: Field) -> Result<[Vec<usize>; 2]> {
        let (shape, (_, pitch)) = (self.shape(field)?, self.state.rows(field.handle.index));
        let stride = |axis: usize| match &shape[axis + 1..] {
            [] => 1,
            [outer @ .., _] => pitch * outer.iter().product::<usize>(),
        };
        let strides = (0..shape.len()).map(stride).collect();
        Ok([shape, strides])
    }

    /// The field where it lies on the device, with padded rows. The next step moves it.
    pub fn view(&self, field: Field) -> Result<View<'_>> {
        let ([index, level], [shape, strides], state) = (self.locate(field)?, self.layout(field)?, &self.state);
        state.grids[index][level].view().reinterpret(state.system.dtype)?.strided(
            state.storage.margin,
            &shape,
            &strides,
        )
    }

    /// The same, to write.
    pub fn view_mut(&mut self, field: Field) -> Result<ViewMut<'_>> {
        let ([index, level], [shape, strides], state) = (self.locate(field)?, self.layout(field)?, &mut self.state);
        state.is_written[index] = true;
        let grid = state.grids[index][level].view_mut().reinterpret(state.system.dtype)?;
        grid.strided(state.storage.margin, &shape, &strides)
    }

    /// Overwrites the field with `values`, in row-major order.
    pub fn write<'a>(&mut self, field: Field, values: impl Into<View<'a>>) -> Result<()> {
        copy_rows(&self.device.clone(), &self.shape(field)?, values.into(), self.view_mut(field)?)
    }

    /// Copies the field into `values`.
    pub fn read<'a>(&self, field: Field, values: impl Into<ViewMut<'a>>) -> Result<()> {
        copy_rows(&self.device, &self.shape(field)?, self.view(field)?, values.into())
    }

    /// The field's values on the host. `T` is the program's type.
    pub fn to_vec<T: Element>(&self, field: Field) -> Result<Vec<T>> {
        let mut values = vec![T::default(); self.view(field)?.len()];
        self.read(field, &mut values[..]).map(|()| values)
    }

    /// Gives a parameter its value for the steps from now on.
    pub fn set(&mut self, parameter: Parameter, value: f64) -> Result<()> {
        let index = parameter.handle.index_in(self.graph, "the parameter")?;
        let before = self.parameters[index].replace(value);
        self.renew_uniforms().inspect_err(|_| self.parameters[index] = before)
    }

    fn renew_uniforms(&mut self) -> Result<()> {
        let values = self.state.system.uniforms.values(&self.parameters);
        let round = |&value: &f64| round_to(self.state.system.dtype, "an expression of parameters", value);
        self.state.uniforms = values.iter().flatten().map(round).collect::<Result<_>>()?;
        self.unset = values.err();
        Ok(())
    }

    pub(super) fn check_parameters(&self) -> Result<()> {
        let unset = |index: usize| format!("{:?}, which has no value", self.names[index]);
        self.unset.map_or(Ok(()), |index| Err(invalid("a parameter", unset(index), "set first")))
    }

    fn points(&self, coordinates: &[f64], steps: usize) -> Result<Points> {
        Points::new(&self.device, self.state.system.dtype, &self.domain, coordinates, (self.state.step, steps))
    }

    /// Places the sources anew, at points whose coordinates count cells and follow each other in `coordinates`.
    ///
    /// `series` is `[steps, points]`, and starts with the next step. Each value is shared among the cells around its
    /// point, by linear interpolation. After the last row the sources are silent.
    pub fn inject<'a>(&mut self, sources: Sources, coordinates: &[f64], series: impl Into<View<'a>>) -> Result<()> {
        let (set, series) = (sources.handle.index_in(self.graph, "the set of sources")?, series.into());
        let count = Points::count(&self.domain, coordinates)?;
        let steps = series.len().checked_div(count).unwrap_or(0);
        if steps * count != series.len() || series.shape().len() > 1 && series.shape() != [steps, count] {
            let expected = format_args!("a row of {count} for each step, with one value for each point");
            return Err(invalid("the time series", Dims(series.shape()), expected));
        }
        self.place_sources(set, self.points(coordinates, steps)?, series)
    }

    pub(super) fn place_sources(&mut self, set: usize, mut points: Points, series: View<'_>) -> Result<()> {
        copy(&self.device, series, points.series.view_mut().reinterpret(self.state.system.dtype)?)?;
        match &mut self.engine {
            Engine::Cpu(engine) => engine.place_sources(set, &points)?,
            Engine::Gpu(engine) => engine.place_sources(set, &points)?,
        }
        self.state.sources[set] = points;
        Ok(())
    }

    /// Places the receivers anew, as [`Self::inject`] does sources, and has them record after each of the next `steps`.
    pub fn record(&mut self, receivers: Receivers, coordinates: &[f64], steps: usize) -> Result<()> {
        let set = receivers.0.index_in(self.graph, "the set of receivers")?;
        self.place_receivers(set, self.points(coordinates, steps)?)
    }

    pub(super) fn place_receivers(&mut self, set: usize, points: Points) -> Result<()> {
        match &mut self.engine {
            Engine::Cpu(engine) => engine.place_receivers(set, &points)?,
            Engine::Gpu(engine) => engine.place_receivers(&self.state, set, &points)?,
        }
        self.state.receivers[set] = points;
        Ok(())
    }

    /// The record on the device, as `[steps, points]`. The rows of steps that are still to come are zeros.
    pub fn view_record(&self, receivers: Receivers) -> Result<View<'_>> {
        let points = &self.state.receivers[receivers.0.index_in(self.graph, "the set of receivers")?];
        points.series.view().reinterpret(self.state.system.dtype)?.shaped(&[points.steps, points.count])
    }

    /// Copies that into `values`.
    pub fn read_record<'a>(&self, receivers: Receivers, values: impl Into<ViewMut<'a>>) -> Result<()> {
        copy(&self.device, self.view_record(receivers)?, values.into())
    }

    /// Makes so many more steps. However they are divided among calls, the bits are the same.
    pub fn advance(&mut self, steps: usize) -> Result<()> {
        self.check_parameters()?;
        match &mut self.engine {
            Engine::Cpu(engine) => engine.advance(&mut self.state, steps),
            Engine::Gpu(engine) => engine.advance(&mut self.state, steps),
        }
    }

    /// How many steps have been made.
    pub fn steps(&self) -> u64 {
        self.state.step
    }

    /// The reduction's present value, for each shot. It waits for a GPU.
    pub fn reduce(&mut self, reduction: Reduction) -> Result<Vec<f64>> {
        self.reduce_within(reduction, 0..self.domain.grid[0])
    }

    /// The same over the cells whose position along the grid's first axis is in `range`.
    pub fn reduce_within(&mut self, reduction: Reduction, range: Range<usize>) -> Result<Vec<f64>> {
        let index = reduction.0.index_in(self.graph, "the reduction")?;
        self.check_parameters()?;
        let (whole, cells) = (0..self.domain.grid[0], self.state.slab(range.clone()));
        if range.start > range.end || range.end > whole.end {
            return Err(invalid("the range", format_args!("{range:?}"), format_args!("a part of {whole:?}")));
        }
        let partial = match &mut self.engine {
            Engine::Cpu(engine) => engine.reduce(&mut self.state, index, cells)?,
            Engine::Gpu(engine) => engine.reduce(&self.state, index, cells)?,
        };
        let is_norm = self.state.system.reductions[index].0 == Fold::Norm;
        Ok(partial.into_iter().map(|value| if is_norm { value.sqrt() } else { value }).collect())
    }

    /// The name of the variant that makes the steps, by which [`PlanOptions::variant`] can force it.
    pub fn variant(&self) -> &str {
        match &self.engine {
            Engine::Cpu(_) => purlin_core::internal::CPU_VARIANT,
            Engine::Gpu(engine) => engine.variant,
        }
    }
}
