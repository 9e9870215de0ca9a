//! Launches on a GPU. No kernel is registered yet, so nothing here can be made.

use purlin_core::internal::invalid;
use purlin_core::{Gpu, Result, ViewMut};

use crate::call::Call;
use crate::layer::BoundWeights;
use crate::plan::RightFactor;
use crate::planner::Schedule;
use crate::problem::Problem;

#[derive(Debug)]
pub(crate) enum PackedWeights {}

impl PackedWeights {
    pub(crate) fn allocate(gpu: &Gpu, _: &Problem, _: bool) -> Result<Self> {
        Err(invalid("the device", &gpu.info().name, "the CPU"))
    }

    pub(crate) fn fill(&mut self, _: &BoundWeights<'_>) -> Result<()> {
        match *self {}
    }
}

#[derive(Debug)]
pub(crate) enum Launcher {}

impl Launcher {
    pub(crate) fn new(gpu: &Gpu, _: Schedule) -> Result<Self> {
        Err(invalid("the device", &gpu.info().name, "the CPU"))
    }

    pub(crate) fn variant(&self) -> &str {
        match *self {}
    }

    pub(crate) fn run(&self, _: Call<'_>, _: RightFactor<'_, PackedWeights>, _: ViewMut<'_>) -> Result<()> {
        match *self {}
    }
}
