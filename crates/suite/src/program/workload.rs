//! One program on one grid, to verify and time.
//!
//! The inputs are the values of [`Model::fields`]. The output is each evolving field, and then any record.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use purlin_core::internal::{Memory, copy, element_count, invalid, too_large};
use purlin_core::{AnyDevice, DType, Device, PlanOptions, View, ViewMut};
use purlin_harness::{Arithmetic, Cost, Expected, OperandSet, Reference, Result, Values, sample_indices};
use purlin_stencil::internal::Interpreter;
use purlin_stencil::{Boundary, Domain, Field, Run};

use super::candle;
use super::model::{Model, NAMES, Start, ricker};
use crate::family::{Planned, Setup, StandIn, Workload};
use crate::fields::Fields;

const MOST_STEPS: usize = 1 << 20;
const MOST_RECEIVERS: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct ProgramWorkload {
    pub(super) name: &'static str,
    pub(super) model: Arc<Model>,
    pub(super) grid: Vec<usize>,
    batch: Option<usize>,
    pub(super) boundary: Boundary,
    dtype: DType,
    /// Only the last is checked, so the inputs of more than one go through [`Workload::stand_in`]. It adds the record.
    pub(super) steps: usize,
    /// For each shot.
    receivers: usize,
}

pub(super) fn parse(_: &str, fields: &mut Fields<'_>) -> Result<Box<dyn Workload>> {
    let (name, shape) = (fields.required("name")?.one_of(&NAMES)?, fields.required("shape")?);
    let (grid, least_rank) = (shape.sizes()?, if name == "fdtd" { 2 } else { 1 });
    if !(least_rank..=3).contains(&grid.len()) {
        return Err(invalid("shape", shape.text(), format_args!("{least_rank} to 3 sizes joined by x")).into());
    }
    let batch = fields.optional("batch").map(|batch| batch.number()).transpose()?;
    let (steps, dtype) = (fields.number_or("steps", 1)?, fields.parse_or("dtype", DType::F32)?);
    if !(1..=MOST_STEPS).contains(&steps) {
        return Err(invalid("steps", steps, format_args!("from 1 to {MOST_STEPS}")).into());
    }
    if !matches!(dtype, DType::F32 | DType::F64) {
        return Err(invalid("dtype", dtype, "f32 or f64").into());
    }
    let boundary = fields.parse_or("boundary", Boundary::Constant)?;
    if boundary == Boundary::Valid {
        return Err(invalid("boundary", boundary, "another, since a program's grids cannot shrink").into());
    }
    let (mut model, mut receivers) = (Model::new(name, grid.len(), dtype, boundary), 0);
    if model.points.is_some() {
        receivers = fields.number_or("receivers", 100)?;
        if fields.optional("start").map(|start| start.one_of(&["random", "rest"])).transpose()? == Some("rest") {
            model.fields[..model.levels].iter_mut().for_each(|(_, start)| *start = Start::Zeros);
        }
    }
    let workload = ProgramWorkload { name, model: Arc::new(model), grid, batch, boundary, dtype, steps, receivers };
    Interpreter::new(&workload.model.program, &workload.domain())?;
    element_count("the grids", &[workload.model.grids, workload.cells()])?;
    if receivers.saturating_mul(workload.shots()) > MOST_RECEIVERS {
        return Err(too_large("receivers", receivers, format_args!("{MOST_RECEIVERS} in all shots")).into());
    }
    Ok(Box::new(workload))
}

/// The value at `index` of a field whose `values` repeat.
pub(super) fn repeated(values: &Values, index: usize) -> f64 {
    values.get(index % values.len())
}

/// A run whose calls go on from each other.
struct Marching {
    workload: ProgramWorkload,
    device: AnyDevice,
    run: Run,
    /// Until the series of the sources and the receivers end.
    steps_left: usize,
}

impl Marching {
    fn new(workload: &ProgramWorkload, device: &AnyDevice, options: &PlanOptions) -> purlin_core::Result<Self> {
        let run = workload.model.program.plan_with(device, workload.domain(), options)?;
        Ok(Self { workload: workload.clone(), device: device.clone(), run, steps_left: 0 })
    }

    fn write_repeated(&mut self, field: Field, values: View<'_>) -> purlin_core::Result<()> {
        let (len, dtype) = (self.run.view(field)?.len(), values.dtype());
        if values.len() >= len {
            return self.run.write(field, values.slice(0, len)?);
        }
        let mut whole = Memory::zeroed(&self.device, len * dtype.size_bytes())?;
        for first in (0..len).step_by(values.len()) {
            let part = values.len().min(len - first);
            copy(&self.device, values.slice(0, part)?, whole.view_mut().reinterpret(dtype)?.slice(first, part)?)?;
        }
        self.run.write(field, whole.view().reinterpret(dtype)?)
    }

    fn start<'a>(&mut self, inputs: impl Iterator<Item = View<'a>>) -> purlin_core::Result<()> {
        let workload = self.workload.clone();
        workload
            .model
            .fields
            .iter()
            .zip(inputs)
            .try_for_each(|(&(field, _), values)| self.write_repeated(field, values))?;
        self.steps_left = workload.steps_of_a_start();
        let Some((sources, receivers)) = workload.model.points else { return Ok(()) };
        let series = (0..self.steps_left).flat_map(|step| std::iter::repeat_n(ricker(step), workload.shots()));
        match workload.dtype {
            DType::F64 => self.run.inject(sources, &workload.sources(), &Vec::from_iter(series)),
            _ => self.run.inject(sources, &workload.sources(), &Vec::from_iter(series.map(|value| value as f32))),
        }?;
        self.run.record(receivers, &workload.receivers(), self.steps_left)
    }

    fn start_from(&mut self, set: &OperandSet) -> purlin_core::Result<()> {
        self.start(set.inputs.iter().map(|values| values.view()))
    }

    fn call(&mut self, set: &OperandSet) -> purlin_core::Result<()> {
        // The CPU's calls are not counted out, and its subnormals are slow. A GPU's graphs hold the series' addresses.
        if self.steps_left < self.workload.steps {
            match self.device.as_gpu() {
                None => self.start_from(set)?,
                Some(_) if self.workload.model.points.is_none() => (),
                Some(_) => {
                    return Err(too_large("the number of timed steps", "higher", self.workload.steps_of_a_start()));
                }
            }
        }
        self.steps_left = self.steps_left.saturating_sub(self.workload.steps);
        self.run.advance(self.workload.steps)
    }

    /// Fills `target` with the record's first rows.
    fn read_record(&self, target: ViewMut<'_>) -> purlin_core::Result<()> {
        let Some((_, receivers)) = self.workload.model.points.filter(|_| !target.is_empty()) else { return Ok(()) };
        copy(&self.device, self.run.view_record(receivers)?.slice(0, target.len())?, target)
    }

    fn afresh(&mut self, set: &mut OperandSet) -> purlin_core::Result<()> {
        self.start_from(set)?;
        self.call(set)?;
        let (model, cells) = (&self.workload.model, self.workload.cells());
        for (nth, &(field, _)) in model.fields[..model.evolving].iter().enumerate() {
            self.run.read(field, set.output.view_mut().slice(nth * cells, cells)?)?;
        }
        self.read_record(
            set.output.view_mut().slice(model.evolving * cells, self.workload.record_len(self.workload.steps))?,
        )
    }
}

impl ProgramWorkload {
    fn shots(&self) -> usize {
        self.batch.unwrap_or(1)
    }

    fn domain(&self) -> Domain {
        self.batch.into_iter().fold(Domain::new(&self.grid), Domain::batch)
    }

    /// Those of a field.
    pub(super) fn cells(&self) -> usize {
        self.shots() * self.grid.iter().product::<usize>()
    }

    fn record_len(&self, steps: usize) -> usize {
        steps * self.shots() * self.receivers
    }

    /// The output's, which is flat where it has a record.
    pub(super) fn output_shape(&self) -> Vec<usize> {
        match self.record_len(self.steps) {
            0 => [&[self.model.evolving], self.batch.as_slice(), &self.grid].concat(),
            _ => vec![self.output().1],
        }
    }

    /// More than the timer's calls make on a GPU: a few, and 14 ms of them at 0.5 us or 2e6 cells a microsecond.
    fn steps_of_a_start(&self) -> usize {
        32 * self.steps + 28_000 / (self.cells() / 1_000_000).max(1)
    }

    /// Where a shot's source lies: near the middle, and between cells.
    pub(super) fn source(&self) -> Vec<f64> {
        self.grid.iter().map(|&size| ((size / 2) as f64 + 0.3).min((size - 1) as f64)).collect()
    }

    /// The coordinates of these points in every shot.
    fn in_each_shot(&self, points: &[Vec<f64>]) -> Vec<f64> {
        let of_shot =
            |shot| points.iter().flat_map(move |at| self.batch.map(|_| shot as f64).into_iter().chain(at.clone()));
        (0..self.shots()).flat_map(of_shot).collect()
    }

    fn sources(&self) -> Vec<f64> {
        self.in_each_shot(&[self.source()])
    }

    /// A line along the first axis, which passes beside the source.
    fn receivers(&self) -> Vec<f64> {
        let point = |nth: usize| {
            let mut position: Vec<f64> = self.source().iter().map(|at| (at - 2.7).max(0.0)).collect();
            position[0] = (self.grid[0] - 1) as f64 * (nth as f64 + 0.5) / self.receivers as f64;
            position
        };
        self.in_each_shot(&(0..self.receivers).map(point).collect::<Vec<_>>())
    }
}

impl Workload for ProgramWorkload {
    fn cost(&self) -> Cost {
        let arithmetic = if self.dtype == DType::F64 { Arithmetic::F64 } else { Arithmetic::F32 };
        // The shots share a coefficient.
        let shared = usize::from(self.model.fields.len() > self.model.levels);
        let elements = (self.model.grids - shared) * self.cells() + shared * self.cells() / self.shots();
        let cost = Cost::bytes(elements.saturating_mul(self.dtype.size_bytes()));
        cost.flops(self.model.flops as f64 * self.cells() as f64, arithmetic).steps(self.steps)
    }

    fn inputs(&self) -> Result<Vec<Values>> {
        let values = |(nth, (_, start)): (usize, &(Field, Start))| {
            start.values(self.dtype, &self.grid, if nth < self.model.levels { self.shots() } else { 1 }, nth as u64 + 1)
        };
        self.model.fields.iter().enumerate().map(values).collect()
    }

    /// The same on what the device makes of all steps but the last, one at a time. Fused steps promise those bits.
    fn stand_in(&self, device: &AnyDevice, inputs: &[Values]) -> Result<Option<StandIn>> {
        if self.steps == 1 {
            return Ok(None);
        }
        let mut marching = Marching::new(self, device, &PlanOptions::new())?;
        let uploaded = inputs.iter().map(|values| values.upload(device)).collect::<Result<Vec<_>>>()?;
        marching.start(uploaded.iter().map(|values| values.view()))?;
        (1..self.steps).try_for_each(|_| marching.run.advance(1))?;
        let mut later = Vec::new();
        for &(field, _) in &self.model.fields[..self.model.levels] {
            later.push(Values::filled(self.dtype, self.cells(), |target| marching.run.read(field, target))?);
        }
        later.extend_from_slice(&inputs[self.model.levels..]);
        later.push(Values::filled(self.dtype, self.record_len(self.steps - 1), |target| marching.read_record(target))?);
        Ok(Some((Box::new(self.clone()), later)))
    }

    fn output(&self) -> (DType, usize) {
        (self.dtype, self.model.evolving * self.cells() + self.record_len(self.steps))
    }

    fn plan(&self, setup: &mut Setup, set: &OperandSet) -> Result<Planned> {
        let mut marching = Marching::new(self, setup.device(), setup.options())?;
        marching.start_from(set)?;
        let (variant, timed) = (marching.run.variant().to_owned(), Rc::new(RefCell::new(marching)));
        let verified = timed.clone();
        Ok(Planned::new(variant, move |set| timed.borrow_mut().call(set))
            .with_state(move |set| verified.borrow_mut().afresh(set)))
    }

    fn reference(&self, inputs: &[Values], samples: usize) -> Result<Reference> {
        let (model, cells) = (&*self.model, self.cells());
        let mut interpreter = Interpreter::new(&model.program, &self.domain())?;
        for (&(field, _), values) in model.fields.iter().zip(inputs) {
            interpreter.write(field, |index| repeated(values, index));
        }
        // A cell costs little, and an error at the seam of two tiles is in few.
        let (record, receivers) = (model.evolving * cells, self.receivers());
        let axes = self.grid.len() + self.batch.iter().len();
        let mut indices = sample_indices(&[&[model.evolving, self.shots()], &self.grid[..]].concat(), 10 * samples, 0);
        if let Some((sources, _)) = model.points {
            let series = Values::from_fn(self.dtype, self.shots(), |_| ricker(self.steps - 1))?;
            interpreter.inject(sources, &self.sources(), &series.to_f64());
            indices.extend(self.sources().chunks(axes).flat_map(|at| interpreter.around(at)).map(|(index, _)| index));
            indices.extend(record..self.output().1);
        }
        let (fields, last_row) =
            (Vec::from_iter(model.fields.iter().map(|field| field.0)), record + self.record_len(self.steps - 1));
        Ok(Reference::at(&self.output_shape(), &indices, |index| {
            let estimate = if index < record {
                interpreter.next(fields[index / cells], index % cells)
            } else if index < last_row {
                return Expected::exactly(inputs[fields.len()].get(index - record));
            } else {
                let position = &receivers[(index - last_row) * axes..][..axes];
                interpreter.interpolate(position, |cell| interpreter.next(fields[0], cell))
            };
            Expected::within(estimate.value, estimate.tolerance)
        }))
    }

    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        candle::cross_check(self, inputs, output)
    }
}
