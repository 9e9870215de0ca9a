//! Any layer on any views, forward or transposed, slowly.

use std::sync::Arc;

use purlin_core::internal::{Launch, MAX_GRID_X, fatbin};
use purlin_core::{GpuInfo, Result};

use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, Work};
use crate::forms::{Form, group_panels};
use crate::mirrored::general::{GeneralParams, THREADS};
use crate::params;
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "general",
    fatbin: fatbin!("general"),
    uses_tensor_cores: false,
    scope: Scope::EITHER_WAY,
    reads: &[Form::Master],
    offer,
};

#[derive(Debug)]
struct General {
    /// Along each axis, and the most outputs that a phase has there.
    phases: [usize; 3],
    cells: [usize; 3],
    tiles: usize,
}

/// It takes empty problems too.
fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    const SETUP_CYCLES: f64 = 900.0;
    const TERM_CYCLES: f64 = 36.0;

    let (layer, routes) = (&problem.selected_layer(), problem.routes());
    let phases = routes.map(|route| route.phases.min(route.outputs));
    let cells = routes.map(|route| route.outputs.div_ceil(route.phases));
    let [all_phases, all_cells] = [phases, cells].map(|counts| counts.iter().product::<usize>());
    let tiles = (problem.batch * all_cells).div_ceil(THREADS) * all_phases * layer.groups * group_panels(layer);
    let launch = Launch::linear(tiles.min(MAX_GRID_X as usize) as u32, THREADS as u32);
    let terms = layer.taps() as f64 / routes.iter().map(|route| route.phases as f64).product::<f64>();
    let work = Work::new(problem, gpu, tiles, SETUP_CYCLES + TERM_CYCLES * terms);
    Ok(Offer { tiling: Arc::new(General { phases, cells, tiles }), launch, work })
}

impl Tiling for General {
    fn entry(&self, _problem: &Problem) -> String {
        "general".into()
    }

    fn takes(&self, _views: &Views) -> bool {
        true
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let [deep, down, across] = run.problem.routes().map(Into::into);
        let params = GeneralParams {
            p: run.base,
            depth: params::depth(run.problem, run.views),
            weights: run.forms.located(),
            tiles: self.tiles as u64,
            deep,
            down,
            across,
            phases: self.phases.map(|count| count as u32),
            cells: self.cells.map(|count| count as u32),
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
