//! One process's part of a run.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::{Dims, copy_rows, invalid};
use purlin_stencil::internal::Outline;
use purlin_stencil::{Device, Domain, Element, Field, Parameter, PlanOptions, Program, Reduction, Run, View, ViewMut};

use crate::error::Result;
use crate::group::Group;
use crate::halos::Halos;
use crate::layout::Layout;
use crate::points::Series;

/// The CPU keeps its tiles in the cache for several of the steps that it is given at once, so it gets up to so many.
const CPU_STEPS: usize = 32;

/// This process's planes of a run, from [`Group::plan`]. Its calls are like those of a [`Run`].
///
/// Those that take `&mut self` are collective: all processes make them in the same order and with the same arguments,
/// but for the values of their own slabs. If they do not, or one refuses its arguments, all get an error and can go on.
#[derive(Debug)]
pub struct Slab {
    pub(crate) run: Run,
    pub(crate) group: Group,
    pub(crate) domain: Domain,
    pub(crate) outline: Outline,
    pub(crate) layout: Layout,
    pub(crate) halos: Halos,
    pub(crate) step: u64,
    pub(crate) parameters: Vec<Option<f64>>,
    pub(crate) sources: Vec<Series>,
    pub(crate) receivers: Vec<Series>,
}

impl Group {
    /// Cuts the first axis of `domain` into a slab for each process, and plans `program` on this one's. It is collective.
    pub fn plan(&self, program: &Program, domain: impl Into<Domain>) -> Result<Slab> {
        self.plan_with(program, domain, &PlanOptions::new())
    }

    /// Like [`Self::plan`], with options that can force a variant.
    pub fn plan_with(&self, program: &Program, domain: impl Into<Domain>, options: &PlanOptions) -> Result<Slab> {
        let domain = domain.into();
        let outline = program.outline(&domain).map_err(Into::into);
        self.agree(outline.clone().map(|Outline { fingerprint, grid, batch, .. }| {
            format!("plan program {fingerprint:016x} on {}", Dims(&[batch.as_slice(), &grid].concat()))
        }))?;
        let outline = outline?;
        let plan = |layout: &Layout| {
            let part = Domain::new(&[&[layout.len()], &outline.grid[1..]].concat());
            let run = program.plan_with(self.device(), outline.batch.into_iter().fold(part, Domain::batch), options);
            let run = self.settle(run.map_err(Into::into))?;
            let steps = self.device().as_gpu().map_or(CPU_STEPS, |_| run.steps_per_pass());
            let all = self.share(Ok(steps.to_ne_bytes().into()))?;
            Result::<_>::Ok((
                run,
                all.iter().map(|steps| bytemuck::pod_read_unaligned(steps)).fold(usize::MAX, usize::min),
            ))
        };
        // The halos depend on the steps of a pass, and those on the shape with its halos. So a first plan tells them.
        let shallow = Layout::new(&outline, program.reach()?, self.rank(), self.size())?;
        let (mut run, mut steps) = plan(&shallow)?;
        let layout = shallow.deepened(steps);
        if layout.has_halos() && layout.steps > 1 {
            drop(run);
            (run, steps) = plan(&layout)?;
        }
        let halos = Halos::new(&outline, &layout, steps.min(layout.steps));
        let [inner, outer] = layout.split(halos.computed[1]);
        self.settle(run.split(inner, outer).map_err(Into::into))?;
        let no_points = |count| (0..count).map(|_| Series::none()).collect::<Result<_>>();
        Ok(Slab {
            run,
            group: self.clone(),
            domain,
            layout,
            halos,
            step: 0,
            parameters: vec![None; outline.parameters.len()],
            sources: no_points(outline.sources.len())?,
            receivers: no_points(outline.receivers.len())?,
            outline,
        })
    }
}

/// Where the values of a field's slab are.
pub(crate) struct Part {
    pub(crate) shape: Vec<usize>,
    pub(crate) shots: usize,
    /// The axis of the planes, which follows that of the shots.
    pub(crate) axis: usize,
    /// A profile along another axis than the first is not.
    pub(crate) is_cut: bool,
    /// Those of each shot, in the run.
    planes: Range<usize>,
}

impl Part {
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    fn check(&self, slab: &Slab, values: View<'_>) -> Result<()> {
        let is_shaped = values.shape() == self.shape || values.shape() == [self.len()];
        if !is_shaped || values.dtype() != slab.outline.dtype {
            let found = format_args!("{} of {}", Dims(values.shape()), values.dtype());
            let expected = format_args!("{} of {}, like this process's slab", Dims(&self.shape), slab.outline.dtype);
            return Err(invalid("the array", found, expected).into());
        }
        Ok(values.slice(0, self.len()).map(drop)?)
    }
}

impl Slab {
    /// This process's positions along the grid's first axis. Slabs differ by at most one, and the first are the thicker.
    pub fn planes(&self) -> Range<usize> {
        self.layout.planes.clone()
    }

    pub(crate) fn part(&self, field: Field) -> Result<Part> {
        let (mut shape, outline) = (self.run.shape(field)?, &self.outline.fields[field.index()]);
        let batch = self.outline.batch.filter(|_| outline.has_shots);
        let (axis, is_cut) = (usize::from(batch.is_some()), outline.profile.unwrap_or(0) == 0);
        let planes = if is_cut { self.layout.own() } else { 0..shape[0] };
        shape[axis] = planes.len();
        Ok(Part { shape, shots: batch.unwrap_or(1), axis, is_cut, planes })
    }

    /// The shape of this process's values of a field. A profile along another axis than the first is whole.
    pub fn shape(&self, field: Field) -> Result<Vec<usize>> {
        Ok(self.part(field)?.shape)
    }

    /// Overwrites this process's slab of the field with contiguous `values`, in row-major order.
    pub fn write<'a>(&mut self, field: Field, values: impl Into<View<'a>>) -> Result<()> {
        let values = values.into();
        let checked = self.part(field).and_then(|part| part.check(self, values));
        self.group.agree(checked.map(|()| format!("write {:?}", self.outline.fields[field.index()].name)))?;
        self.halos.forget(field.index());
        let outcome = self.write_own(field, values);
        self.group.settle(outcome)
    }

    pub(crate) fn write_own(&mut self, field: Field, values: View<'_>) -> Result<()> {
        let part = self.part(field)?;
        for shot in 0..part.shots {
            let target = self.run.view_planes_mut(field, shot, part.planes.clone())?;
            let (shape, len) = (target.shape().to_vec(), target.len());
            copy_rows(self.group.device(), &shape, values.slice(shot * len, len)?, target)?;
        }
        Ok(())
    }

    /// Copies this process's slab of the field into contiguous `values`.
    pub fn read<'a>(&self, field: Field, values: impl Into<ViewMut<'a>>) -> Result<()> {
        let (part, mut values) = (self.part(field)?, values.into());
        part.check(self, (&values).into())?;
        for shot in 0..part.shots {
            let source = self.run.view_planes(field, shot, part.planes.clone())?;
            let target = ViewMut::from(&mut values).slice(shot * source.len(), source.len())?;
            copy_rows(self.group.device(), source.shape(), source, target)?;
        }
        Ok(())
    }

    /// The same on the host. `T` is the program's type.
    pub fn to_vec<T: Element>(&self, field: Field) -> Result<Vec<T>> {
        let mut values = vec![T::default(); self.part(field)?.len()];
        self.read(field, &mut values).map(|()| values)
    }

    /// Gives a parameter its value for the steps from now on.
    pub fn set(&mut self, parameter: Parameter, value: f64) -> Result<()> {
        self.group.agree(Ok(format!("set parameter {} to {value:?}", parameter.index())))?;
        let outcome = self.set_own(parameter, value);
        self.group.settle(outcome)
    }

    pub(crate) fn set_own(&mut self, parameter: Parameter, value: f64) -> Result<()> {
        self.run.set(parameter, value)?;
        self.parameters[parameter.index()] = Some(value);
        Ok(())
    }

    /// Makes so many more steps. The processes wait for each other once in each call, so prefer few calls.
    pub fn advance(&mut self, steps: usize) -> Result<()> {
        let call = format!("advance {steps} steps from step {}", self.step);
        self.group.agree(self.run.advance(0).map(|()| call).map_err(Into::into))?;
        self.group.with_transport(|transport| {
            let mut left = steps;
            while left > 0 {
                let pass = left.min(self.halos.most_steps());
                transport.pass(&mut self.run, self.halos.for_pass(pass), pass)?;
                (left, self.step) = (left - pass, self.step + pass as u64);
            }
            transport.wait()
        })
    }

    /// How many steps have been made, with those before the state was saved.
    pub fn steps(&self) -> u64 {
        self.step
    }

    /// The reduction's present value over the whole grid, for each shot. All processes get the same bits.
    pub fn reduce(&mut self, reduction: Reduction) -> Result<Vec<f64>> {
        // Over no planes it only checks the call.
        let (index, checked) = (reduction.index(), self.run.reduce_within(reduction, 0..0));
        self.group.agree(checked.map(|_| format!("compute reduction {index}")).map_err(Into::into))?;
        let exchange = self.halos.for_reduction(index);
        self.group
            .with_transport(|transport| transport.pass(&mut self.run, exchange, 0).and_then(|()| transport.wait()))?;
        let own = self.run.reduce_within(reduction, self.layout.own());
        let all = self.group.share(own.map(|values| bytemuck::cast_slice(&values).to_vec()).map_err(Into::into))?;
        let all: Vec<Vec<f64>> = all.iter().map(|bytes| bytemuck::pod_collect_to_vec(bytes)).collect();
        let (fold, _) = self.outline.reductions[index];
        Ok((0..all[0].len()).map(|shot| fold.of_parts(all.iter().map(|part| part[shot]))).collect())
    }
}
