//! Chooses a GPU variant. No kernel is registered yet.
#![forbid(unsafe_code)]

use purlin_core::internal::invalid;
use purlin_core::{GpuInfo, PlanOptions, Result};

use crate::problem::Problem;
use crate::{Dense, Product};

/// How a problem runs on a GPU.
#[derive(Debug)]
pub struct Schedule(Problem);

impl Schedule {
    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.0.operand_bytes()
    }
}

pub(crate) fn schedule(_: &Problem, card: &GpuInfo, _: &PlanOptions) -> Result<Schedule> {
    Err(invalid("the device", &card.name, "the CPU"))
}

/// How `layer` would run on `card`.
pub fn layer_schedule(layer: &Dense, rows: usize, card: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    schedule(&layer.problem(rows)?, card, options)
}

/// How `product` would run on `card`.
pub fn product_schedule(product: &Product, card: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    schedule(&product.problem()?, card, options)
}
