//! Runs a system on a GPU, by the kernels that the [generator](crate::generator) writes for it.

mod passes;
mod receivers;
mod schedule;

use std::ops::Range;

use purlin_core::internal::{Kernel, Memory, UntypedKernel, copy};
use purlin_core::{DType, Gpu, PlanOptions, Result};

use self::passes::Grid;
use self::receivers::Gather;
use self::schedule::{Pass, Source};
pub use self::schedule::{Schedule, variant_names};
use super::points::{Corner, Points};
use super::state::{State, Storage};
use super::system::System;
use crate::generator::{Cover, GatherParams, Halo, Mark, Params, PointParams, VECTOR_BYTES, lists};

/// Rows start on cache lines, unless they are much shorter.
const LINE_BYTES: usize = 128;

#[derive(Debug)]
struct Loaded {
    kernel: Kernel<Params>,
    cover: Cover,
    halo: Halo,
    grids: Vec<Grid>,
    /// The lists of each set of sources and of receivers, once it has been placed.
    lists: [Vec<Option<Memory>>; 2],
}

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
            let lists = [system.sources, system.receivers.len()].map(|sets| (0..sets).map(|_| None).collect());
            Ok(Loaded { kernel, cover, halo, grids, lists })
        };
        let mut passes = Vec::new();
        for Pass { steps, kernels } in schedule.passes {
            passes.push(Pass { steps, kernels: kernels.into_iter().map(&mut load).collect::<Result<_>>()? });
        }
        let reductions: Vec<Loaded> = schedule.reductions.into_iter().map(load).collect::<Result<_>>()?;
        let blocks = reductions.iter().map(|reduction| reduction.cover.blocks()).max().unwrap_or(0);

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

    /// Gives the kernels of passes with at least `steps` their lists, all or none. `column` gets each corner's index.
    fn place(
        &mut self,
        [kind, set]: [usize; 2],
        steps: usize,
        points: &Points,
        column: fn(usize, &Corner) -> usize,
    ) -> Result<()> {
        let kernels = self.passes.iter_mut().filter(|pass| pass.steps >= steps).flat_map(|pass| &mut pass.kernels);
        let with_lists = kernels.map(|kernel| {
            let marks = points.corners.iter().enumerate().map(
                |(index, corner @ &Corner { cell: [shot, cell @ ..], weight, .. })| Mark {
                    shot,
                    cell: kernel.cover.region.frame.axes(cell),
                    column: column(index, corner),
                    weight,
                },
            );
            let halo = if kind == SOURCES { kernel.halo } else { Halo::default() };
            Ok((Memory::from_slice(&self.gpu, &lists(&kernel.cover, halo, self.dtype, marks)?)?, kernel))
        });
        for (lists, kernel) in with_lists.collect::<Result<Vec<_>>>()? {
            kernel.lists[kind][set] = Some(lists);
        }
        Ok(())
    }

    pub(super) fn place_sources(&mut self, set: usize, points: &Points) -> Result<()> {
        self.place([SOURCES, set], 1, points, |_, corner| corner.point)
    }

    pub(super) fn place_receivers(&mut self, state: &State, set: usize, points: &Points) -> Result<()> {
        let gather = Gather::new(&self.gpu, state, set, points)?;
        self.place([RECEIVERS, set], 2, points, |index, _| index)?;
        self.gathers[set] = Some(gather);
        Ok(())
    }

    pub(super) fn advance(&mut self, state: &mut State, mut steps: usize) -> Result<()> {
        self.params.set_uniforms(self.dtype, &state.uniforms);
        for pass in &self.passes {
            for _ in 0..steps / pass.steps {
                for kernel in &pass.kernels {
                    kernel.bind(state, &self.gathers, pass.steps, &mut self.params);
                    // SAFETY: the kernel was written for this system and cover, and waits first. It reads the grids in its
                    // slots and the series' rows that `bind` counted, and writes spare grids and samples alone.
                    unsafe { kernel.kernel.launch(&kernel.cover.launch(), &self.params) }?;
                }
                state.finish_pass(pass.steps);
                for (set, gather) in self.gathers.iter().enumerate() {
                    if let Some((gather, kernel)) = gather.as_ref().zip(self.gather.as_ref()) {
                        gather.launch(kernel, state, set, pass.steps)?;
                    }
                }
            }
            steps %= pass.steps;
        }
        Ok(())
    }

    /// Each shot's partial result over these planes, rows and columns.
    pub(super) fn reduce(&mut self, state: &State, index: usize, within: [Range<usize>; 3]) -> Result<Vec<f64>> {
        let (reduction, fold) = (&self.reductions[index], state.system.reductions[index].0);
        let mut cover = reduction.cover.clone();
        cover.region.written = cover.region.frame.axes(within);
        if cover.region.written.iter().any(Range::is_empty) {
            return Ok(vec![fold.neutral(); cover.region.shots]);
        }
        self.params.set_uniforms(self.dtype, &state.uniforms);
        reduction.bind(state, &[], 0, &mut self.params);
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

const SOURCES: usize = 0;
const RECEIVERS: usize = 1;

impl Loaded {
    /// Fills in all but the uniforms, for a pass of `steps` from the present one on.
    fn bind(&self, state: &State, gathers: &[Option<Gather>], steps: usize, params: &mut Params) {
        self.cover.describe(params);
        for (address, &[field, grid]) in params.grids.iter_mut().zip(&self.grids) {
            *address = state.grids[field][grid].address();
        }
        let ([_, planes, rows, _], element_bytes) = (state.sizes, state.system.dtype.size_bytes());
        let row = state.storage.pitch * element_bytes;
        let [plane, line, column] = self.cover.region.frame.axes([rows * row, row, element_bytes]);
        params.input_strides = [planes * rows * row, plane, line, column].map(|stride| stride as u64);
        params.output_strides = params.input_strides;
        let rows = |points: &Points| points.rows(state.step, steps);
        for (set, (points, lists)) in state.sources.iter().zip(&self.lists[SOURCES]).enumerate() {
            let row_bytes = (points.count * element_bytes) as u64;
            params.sources[set] = lists.as_ref().map_or_else(PointParams::default, |lists| {
                let series = points.series.address() + rows(points).start as u64 * row_bytes;
                PointParams { lists: lists.address(), series, row_bytes, rows: rows(points).len() as u64 }
            });
        }
        for (set, (gather, lists)) in gathers.iter().zip(&self.lists[RECEIVERS]).enumerate() {
            params.receivers[set] =
                gather.as_ref().zip(lists.as_ref()).map_or_else(PointParams::default, |(gather, lists)| {
                    let ([series, row_bytes], rows) = (gather.samples(), rows(&state.receivers[set]).len() as u64);
                    PointParams { lists: lists.address(), series, row_bytes, rows }
                });
        }
    }
}
