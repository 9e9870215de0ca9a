//! Loads the kernels of a schedule, and launches them.

mod generated;
mod params;
mod tables;

use std::sync::Arc;

use purlin_core::internal::{Fatbin, Kernel, Variant, fatbin};
use purlin_core::{AnyDevice, DType, Gpu, Result, ViewMut};

use crate::by_axis::{AxisByAxis, Part, Role};
use crate::pass::Pass;
use crate::planner::{Entry, Fused, Schedule, Stage};
use crate::problem::Problem;
use generated::Generated;
use params::{GeneralParams, Grids, PatternParams, TileParams, TiledParams, Weights};
use tables::Table;
pub(crate) use tables::Tables;

static GENERAL: Fatbin = fatbin!("general");
static TILED: Fatbin = fatbin!("tiled");
// For f32, then for f64.
static TILE2D: [Fatbin; 2] = [fatbin!("tile2d_f32"), fatbin!("tile2d_f64")];

#[derive(Debug)]
enum Loaded {
    Pattern(Kernel<PatternParams>, Weights),
    Tiled(Kernel<TiledParams>, TileParams),
    General(Kernel<GeneralParams>),
}

/// A stage with its kernel.
#[derive(Debug)]
struct Launcher {
    stage: Stage,
    kernel: Loaded,
}

impl Launcher {
    fn load(gpu: &Gpu, problem: &Problem, stage: Stage) -> Result<Self> {
        let (name, shared_bytes) = (stage.entry.name(problem.dtype), stage.launch.shared_bytes);
        let kernel = match &stage.entry {
            &Entry::Tile(pattern, _) => {
                let kernel = Kernel::load(gpu, &TILE2D[usize::from(problem.dtype == DType::F64)], &name, shared_bytes)?;
                Loaded::Pattern(kernel, Weights::new(problem, pattern))
            }
            Entry::Tiled(tile) => Loaded::Tiled(Kernel::load(gpu, &TILED, &name, shared_bytes)?, tile.into()),
            Entry::General => Loaded::General(Kernel::load(gpu, &GENERAL, &name, shared_bytes)?),
        };
        Ok(Self { stage, kernel })
    }

    /// Unless this is the general kernel, the pass's columns are neighbours. A fused stage takes no update.
    fn launch(&self, problem: &Problem, tables: &Table, pass: &Pass<'_>) -> Result<()> {
        let Stage { launch, tiling, .. } = &self.stage;
        let (grids, tiling) = (Grids::new(problem, pass, tiling), tiling.into());
        // SAFETY: the layouts agree, and the planner has checked the kernel's limits and sized its shared memory. The
        // kernel waits, then touches only the tables, whose offsets lie within the taps' radii, and cells within the
        // sizes and strides of the bound operands. Only `general.cu` is given columns that are not neighbours.
        unsafe {
            match &self.kernel {
                &Loaded::Pattern(ref kernel, weights) => {
                    kernel.launch(launch, &PatternParams { grids, tiling, weights })
                }
                &Loaded::Tiled(ref kernel, tile) => {
                    let (pieces, piece_count) = (tables.pieces.address(), tables.piece_count);
                    kernel.launch(launch, &TiledParams { grids, tiling, pieces, piece_count, tile })
                }
                Loaded::General(kernel) => {
                    let (taps, tap_count) = (tables.taps.address(), problem.taps.len() as u32);
                    kernel.launch(launch, &GeneralParams { grids, taps, tap_count, is_flux: problem.is_flux.into() })
                }
            }
        }
    }
}

/// The loaded kernels of a schedule.
#[derive(Debug)]
pub(crate) struct Kernels {
    pub(crate) schedule: Schedule,
    pub(crate) tables: Arc<Tables>,
    general: Launcher,
    generated: Generated,
    /// The single step first, then the fused stages.
    stages: Vec<Launcher>,
    /// With the launchers of the schedule's `parts`.
    by_axis: Option<(AxisByAxis, Vec<[Launcher; 2]>)>,
}

impl Kernels {
    /// `tables` are those of the problem's stencil, and `schedule` was made for the problem.
    pub(crate) fn load(gpu: &Gpu, problem: &Problem, schedule: Schedule, tables: Arc<Tables>) -> Result<Self> {
        let tiled =
            schedule.fused.iter().filter_map(|pass| if let Fused::Tiled(stage) = pass { Some(stage) } else { None });
        let stages = std::iter::once(&schedule.single).chain(tiled);
        let stages = stages.map(|&stage| Launcher::load(gpu, problem, stage)).collect::<Result<_>>()?;
        let load_parts = |(stages, by_axis): (&Vec<[Stage; 2]>, AxisByAxis)| -> Result<_> {
            let load = |(part, &[single, general]): (&Part, &[Stage; 2])| {
                Ok([Launcher::load(gpu, &part.problem, single)?, Launcher::load(gpu, &part.problem, general)?])
            };
            let launchers = by_axis.parts.iter().zip(stages).map(load).collect::<Result<_>>()?;
            Ok((by_axis, launchers))
        };
        let by_axis = schedule.parts.as_ref().zip(AxisByAxis::new(problem)).map(load_parts).transpose()?;
        Ok(Self {
            general: Launcher::load(gpu, problem, schedule.general)?,
            generated: Generated::load(gpu, problem, &schedule)?,
            stages,
            by_axis,
            schedule,
            tables,
        })
    }

    /// What one step needs.
    pub(crate) fn scratch_bytes(&self) -> usize {
        self.by_axis.as_ref().map_or(0, |(by_axis, _)| by_axis.scratch_bytes())
    }

    pub(crate) fn variant(&self) -> &str {
        self.schedule.variant.name()
    }

    /// How many steps the passes of a run on such operands make. Only the last one may make fewer.
    pub(crate) fn steps_per_pass(&self, operands: &Pass<'_>) -> usize {
        let can_fuse = operands.columns_are_neighbours() && operands.update.is_none();
        self.schedule.fused.first().filter(|_| can_fuse).map_or(1, Fused::steps)
    }

    /// Queues a pass that was bound to `problem`. `steps` is 1, [`Self::steps_per_pass`], or what that leaves over.
    ///
    /// Without `scratch`, the problem has taps.
    pub(crate) fn run(
        &self,
        device: &AnyDevice,
        problem: &Problem,
        pass: Pass<'_>,
        steps: usize,
        scratch: Option<ViewMut<'_>>,
    ) -> Result<()> {
        if let Some(launched) = self.generated.launch(problem, &pass, steps) {
            return launched;
        }
        if let (Some((by_axis, launchers)), Some(scratch)) = (&self.by_axis, scratch) {
            return by_axis.run(device, pass, scratch, |index, pass| {
                let Part { role, problem } = &by_axis.parts[index];
                // The other parts have no taps and run the general kernel, which then reads no table.
                let table = if let Role::Sums(nth) = *role { &self.tables.passes[nth] } else { &self.tables.plain };
                launchers[index][usize::from(!pass.columns_are_neighbours())].launch(problem, table, &pass)
            });
        }
        let stage = self.stages.iter().find(|launcher| launcher.stage.tiling.steps == steps);
        stage.filter(|_| pass.columns_are_neighbours()).unwrap_or(&self.general).launch(
            problem,
            &self.tables.plain,
            &pass,
        )
    }
}
