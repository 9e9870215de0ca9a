//! Chooses how many steps a pass makes, and its kernels, from the system and a description of the card alone.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::internal::{MAX_GRID_X, forced_schedule, too_large};
use purlin_core::{GpuInfo, PlanOptions, Result};

use super::passes::{self, Grid};
use crate::generator::pipeline::Pipeline;
use crate::generator::{
    Cover, DEPTHS, Frame, Halo, LEAST_GAIN, Marching, Region, gather_ptx, general_cover, general_ptx,
};
use crate::program::system::{Fold, System};
use crate::program::{Domain, Program};

const FUSED: &str = "fused";
const SINGLE: &str = "single";
const GENERAL: &str = "general";

/// The names of the GPU variants for programs.
pub fn variant_names() -> Vec<&'static str> {
    vec![FUSED, SINGLE, GENERAL]
}

/// One kernel, before it is compiled.
#[derive(Debug)]
pub(super) struct Source {
    pub(super) ptx: String,
    pub(super) cover: Cover,
    pub(super) halo: Halo,
    /// The grid in each slot of its parameter.
    pub(super) grids: Vec<Grid>,
}

#[derive(Debug)]
pub(super) struct Pass<Kernel> {
    pub(super) steps: usize,
    pub(super) kernels: Vec<Kernel>,
}

/// What a run of a program launches.
#[derive(Debug)]
pub struct Schedule {
    pub(super) variant: &'static str,
    /// From the most steps on. The last makes one.
    pub(super) passes: Vec<Pass<Source>>,
    pub(super) reductions: Vec<Source>,
    pub(super) gather: Option<String>,
    description: String,
}

/// The tiles of each pass.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.variant, self.description)
    }
}

struct Way {
    steps: usize,
    marching: Marching,
    grids: Vec<Grid>,
}

impl Way {
    fn step_us(&self) -> f64 {
        self.marching.time_us / self.steps as f64
    }
}

struct Planner<'a> {
    system: &'a System,
    sizes: [usize; 4],
    card: &'a GpuInfo,
}

impl Planner<'_> {
    fn region(&self, frame: Frame) -> Region {
        let [shots, sizes @ ..] = self.sizes;
        Region { frame, shots, sizes: frame.axes(sizes), written: frame.axes(sizes).map(|size| 0..size) }
    }

    fn way(&self, steps: usize) -> Result<Way, &'static str> {
        let in_frame = |&frame: &Frame| {
            Marching::fastest(passes::fused(self.system, frame, steps)?.0, &self.region(frame), self.card)
        };
        let marching = Marching::fastest_of(Frame::all(self.system.rank).iter().map(in_frame))?;
        Ok(Way { steps, grids: passes::fused(self.system, marching.cover.region.frame, steps)?.1, marching })
    }

    /// The best depth from `least` on, then about half that for the steps left over, and then one step.
    fn ways(&self, least: usize) -> Result<Vec<Way>, &'static str> {
        let mut ways = (1..=least).map(|steps| self.way(steps)).collect::<Result<Vec<_>, _>>()?;
        for steps in DEPTHS.into_iter().filter(|&steps| steps > least) {
            let best_us = ways[ways.len() - 1].step_us();
            match self.way(steps) {
                Ok(way) if way.step_us() * LEAST_GAIN < best_us => ways.push(way),
                _ => break,
            }
        }
        let deepest = ways[ways.len() - 1].steps;
        let middle = ways.iter().map(|way| way.steps).filter(|steps| steps * steps <= 2 * deepest).max();
        ways.retain(|way| [Some(deepest), middle, Some(1)].contains(&Some(way.steps)));
        ways.reverse();
        Ok(ways)
    }

    fn general(&self, (pipeline, grids): (Pipeline, Vec<Grid>), fold: Option<Fold>) -> Result<Source> {
        let cover = general_cover(self.region(pipeline.frame), self.card);
        if cover.blocks() > MAX_GRID_X as usize {
            return Err(too_large("the grid's number of tiles", cover.blocks(), MAX_GRID_X));
        }
        Ok(Source { ptx: general_ptx(&pipeline, &cover, fold, self.card), cover, halo: Halo::default(), grids })
    }
}

impl Schedule {
    /// The one that a plan on `card` would get.
    pub fn of(program: &Program, domain: &Domain, card: &GpuInfo, options: &PlanOptions) -> Result<Self> {
        let system = program.lower()?;
        Self::new(&system, domain.sizes(system.rank)?, card, options)
    }

    pub(super) fn new(system: &System, sizes: [usize; 4], card: &GpuInfo, options: &PlanOptions) -> Result<Self> {
        let planner = Planner { system, sizes, card };
        let forced = forced_schedule(options, variant_names(), |name| match name {
            FUSED => planner.ways(2),
            SINGLE => planner.way(1).map(|way| vec![way]),
            _ => Ok(Vec::new()),
        })?;
        let ways = forced.unwrap_or_else(|| planner.ways(1).unwrap_or_default());
        let variant = ways.first().map_or(GENERAL, |way| if way.steps > 1 { FUSED } else { SINGLE });
        let description = ways.iter().map(|way| format!("; {} by {}", way.steps, way.marching)).collect();

        let pass = |Way { steps, marching, grids }| {
            let source = Source { ptx: marching.ptx().into(), halo: marching.halo(), cover: marching.cover, grids };
            Pass { steps, kernels: vec![source] }
        };
        let mut passes: Vec<_> = ways.into_iter().map(pass).collect();
        if passes.is_empty() {
            let kernels = system.updates.iter().map(|update| planner.general(passes::one_update(system, update), None));
            passes.push(Pass { steps: 1, kernels: kernels.collect::<Result<_>>()? });
        }
        let reduction = |(fold, formula): &(Fold, _)| planner.general(passes::reduction(system, formula), Some(*fold));
        let reductions = system.reductions.iter().map(reduction).collect::<Result<_>>()?;
        let gather = (!system.receivers.is_empty()).then(|| gather_ptx(system.dtype, card));
        Ok(Self { variant, passes, reductions, gather, description })
    }

    /// Each kernel's PTX, from the deepest pass on.
    pub fn ptx(&self) -> Vec<&str> {
        let sources = self.passes.iter().flat_map(|pass| &pass.kernels).chain(&self.reductions);
        sources.map(|source| &source.ptx[..]).chain(self.gather.as_deref()).collect()
    }
}
