//! Runs a system on a GPU, by the kernels that the [generator](crate::generator) writes for it.

mod kernel;
mod passes;
mod receivers;
mod schedule;

use std::ops::Range;

use purlin_core::internal::{Kernel, Memory, UntypedKernel, copy};
use purlin_core::{DType, Gpu, PlanOptions, Result};

use self::kernel::{Cells, Loaded, Part, Role};
use self::receivers::Gather;
use self::schedule::{Pass, Source};
pub use self::schedule::{Schedule, variant_names};
use super::points::Points;
use super::state::{State, Storage};
use super::system::System;
use crate::generator::{ALIGNMENT, GatherParams, Params};
use crate::planner::VECTOR_BYTES;

/// Rows start on cache lines, unless they are much shorter.
const LINE_BYTES: usize = 128;

#[derive(Debug)]
pub(super) struct Engine {
    gpu: Gpu,
    dtype: DType,
    pub(super) variant: &'static str,
    passes: Vec<Pass<Loaded>>,
    reductions: Vec<Loaded>,
    /// An f64 for each block of a reduction.
    totals: Memory,
    gather: Option<Kernel<GatherParams>>,
    gathers: Vec<Option<Gather>>,
    params: Box<Params>,
}

impl Engine {
    pub(super) fn new(gpu: &Gpu, system: &System, sizes: [usize; 4], options: &PlanOptions) -> Result<(Self, Storage)> {
        let schedule = Schedule::new(system, sizes, gpu.info(), options)?;
        let mut compiled = UntypedKernel::compile(gpu, &schedule.ptx())?.into_iter();
        let mut load = |Source { cover, halo, grids, .. }| {
            let kernel = compiled.next().expect("there is one for each text").typed()?;
            let parts = vec![Part::new(cover, [system.sources, system.receivers.len()])];
            Ok(Loaded { kernel, halo, grids, parts, inner_parts: None })
        };
        let mut passes = Vec::new();
        for Pass { steps, kernels } in schedule.passes {
            passes.push(Pass { steps, kernels: kernels.into_iter().map(&mut load).collect::<Result<_>>()? });
        }
        let reductions: Vec<Loaded> = schedule.reductions.into_iter().map(load).collect::<Result<_>>()?;
        let blocks = reductions.iter().map(|reduction| reduction.parts[0].cover.blocks()).max().unwrap_or(0);

        let (dtype, row_bytes) = (system.dtype, sizes[3] * system.dtype.size_bytes());
        let alignment = if row_bytes > 4 * LINE_BYTES { LINE_BYTES } else { 2 * VECTOR_BYTES };
        let pitch = row_bytes.next_multiple_of(alignment) / dtype.size_bytes();
        let storage = Storage { margin: 0, pitch, depth: passes[0].steps };
        let engine = Self {
            gpu: gpu.clone(),
            dtype,
            variant: schedule.variant,
            passes,
            reductions,
            totals: Memory::zeroed(gpu, blocks * size_of::<f64>())?,
            gather: compiled.next().map(UntypedKernel::typed).transpose()?,
            gathers: system.receivers.iter().map(|_| None).collect(),
            params: Box::default(),
        };
        Ok((engine, storage))
    }

    /// Gives the kernels their lists, all or none. After a single step, receivers read the grid itself.
    fn place(&mut self, role: Role, set: usize, points: &Points) -> Result<()> {
        let passes = self.passes.iter_mut().filter(|pass| role == Role::Sources || pass.steps > 1);
        let mut placed = Vec::new();
        for Loaded { halo, parts, .. } in passes.flat_map(|pass| &mut pass.kernels) {
            for part in parts {
                placed.push((part.lists_of(&self.gpu, (self.dtype, *halo), role, points)?, part));
            }
        }
        placed.into_iter().for_each(|(lists, part)| part.lists[role as usize][set] = lists);
        Ok(())
    }

    pub(super) fn place_sources(&mut self, set: usize, points: &Points) -> Result<()> {
        self.place(Role::Sources, set, points)
    }

    pub(super) fn place_receivers(&mut self, state: &State, set: usize, points: &Points) -> Result<()> {
        let gather = Gather::new(&self.gpu, state, set, points)?;
        self.place(Role::Receivers, set, points)?;
        self.gathers[set] = Some(gather);
        Ok(())
    }

    /// A step of several kernels stays whole, since each may read the results of the others at a neighbour.
    pub(super) fn split(&mut self, state: &State, inner: Range<usize>, outer: Range<usize>) -> Result<()> {
        // A row is written in whole vectors.
        let unit = if state.system.rank == 1 { ALIGNMENT } else { 1 };
        let (first, end) = (inner.start.next_multiple_of(unit), inner.end / unit * unit);
        let outer = outer.start / unit * unit..outer.end;
        let [first, end] = if first < end { [first, end] } else { [outer.start; 2] };
        for pass in &mut self.passes {
            let [kernel] = &mut pass.kernels[..] else { continue };
            let ranges = [first..end, outer.start..first, end..outer.end];
            let covers = ranges.into_iter().filter_map(|range| kernel.parts[0].cover.within(state.slab(range)));
            let mut parts: Vec<Part> = covers.map(|cover| Part::new(cover, [0; 2])).collect();
            for part in &mut parts {
                for (role, sets) in [(Role::Sources, &state.sources), (Role::Receivers, &state.receivers)] {
                    let lists =
                        sets.iter().map(|points| part.lists_of(&self.gpu, (self.dtype, kernel.halo), role, points));
                    part.lists[role as usize] = lists.collect::<Result<_>>()?;
                }
            }
            kernel.parts.splice(1.., parts);
            kernel.inner_parts = Some(usize::from(first < end));
        }
        Ok(())
    }

    /// Queues these cells of the pass with this index.
    fn launch(&mut self, state: &State, index: usize, cells: Cells) -> Result<()> {
        let pass = &self.passes[index];
        for kernel in &pass.kernels {
            for part in &kernel.parts[kernel.parts_of(cells)] {
                kernel.bind(part, state, &self.gathers, pass.steps, &mut self.params);
                // SAFETY: the kernel was written for this system and these tiles, and waits first. It reads the grids in
                // its slots and the series' rows that `bind` counted, and writes spare grids and samples alone.
                unsafe { kernel.kernel.launch(&part.cover.launch(), &self.params) }?;
            }
        }
        Ok(())
    }

    /// Queues the last cells of a pass, and what its receivers read.
    fn finish(&mut self, state: &mut State, index: usize, cells: Cells) -> Result<()> {
        self.launch(state, index, cells)?;
        let steps = self.passes[index].steps;
        state.finish_pass(steps);
        for (set, gather) in self.gathers.iter().enumerate() {
            if let Some((gather, kernel)) = gather.as_ref().zip(self.gather.as_ref()) {
                gather.launch(kernel, state, set, steps)?;
            }
        }
        Ok(())
    }

    pub(super) fn advance(&mut self, state: &mut State, mut steps: usize) -> Result<()> {
        self.params.set_uniforms(self.dtype, &state.uniforms);
        for index in 0..self.passes.len() {
            (0..steps / self.passes[index].steps).try_for_each(|_| self.finish(state, index, Cells::All))?;
            steps %= self.passes[index].steps;
        }
        Ok(())
    }

    fn pass_of(&self, steps: usize) -> Option<usize> {
        self.passes.iter().position(|pass| pass.steps == steps)
    }

    /// Steps that take several passes are all left to [`Self::advance_edges`].
    pub(super) fn advance_inner(&mut self, state: &State, steps: usize) -> Result<()> {
        self.params.set_uniforms(self.dtype, &state.uniforms);
        self.pass_of(steps).map_or(Ok(()), |index| self.launch(state, index, Cells::Inner))
    }

    pub(super) fn advance_edges(&mut self, state: &mut State, steps: usize) -> Result<()> {
        match self.pass_of(steps) {
            Some(index) => self.finish(state, index, Cells::Edges),
            None => self.advance(state, steps),
        }
    }

    /// Each shot's partial result over these planes, rows and columns.
    pub(super) fn reduce(&mut self, state: &State, index: usize, within: [Range<usize>; 3]) -> Result<Vec<f64>> {
        let (reduction, fold) = (&self.reductions[index], state.system.reductions[index].0);
        let Some(cover) = reduction.parts[0].cover.within(within) else {
            return Ok(vec![fold.neutral(); state.sizes[0]]);
        };
        self.params.set_uniforms(self.dtype, &state.uniforms);
        reduction.bind(&reduction.parts[0], state, &[], 0, &mut self.params);
        cover.describe(&mut self.params);
        self.params.grids[reduction.grids.len()] = self.totals.address();
        // SAFETY: the kernel was written for this system, and waits first. It reads the grids in its slots, and writes an
        // f64 for each block, of which a part of the grid has no more than the whole.
        unsafe { reduction.kernel.launch(&cover.launch(), &self.params) }?;
        let mut totals = vec![0.0; cover.blocks()];
        copy(&self.gpu, self.totals.view().reinterpret(DType::F64)?.slice(0, totals.len())?, (&mut totals[..]).into())?;
        let of_shot = |totals: &[f64]| totals.iter().fold(fold.neutral(), |all, &total| fold.combine(all, total));
        Ok(totals.chunks(totals.len() / cover.region.shots).map(of_shot).collect())
    }
}
