//! How a kernel that takes both directions finds the terms of an output, along one axis.
#![forbid(unsafe_code)]

use purlin_core::internal::Divisor;

use crate::layer::Layer;
use crate::mirrored::walk;
use crate::problem::{Direction, Problem};
use crate::selection::Selection;

/// `walk.cuh` explains the steps.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Route {
    pub(crate) outputs: usize,
    /// The most that add to one output.
    pub(crate) taps: usize,
    pub(crate) phases: usize,
    pub(crate) step: usize,
    pub(crate) leap: usize,
    tap_step: usize,
    is_transposed: bool,
}

impl From<Route> for walk::Route {
    fn from(route: Route) -> Self {
        Self {
            phases: Divisor::new(route.phases),
            tap_step: Divisor::new(route.tap_step),
            step: route.step as u32,
            leap: route.leap as u32,
            is_transposed: route.is_transposed.into(),
        }
    }
}

impl Problem {
    /// Along the depth, the rows and the columns.
    pub(crate) fn routes(&self) -> [Route; 3] {
        let is_transposed = self.direction == Direction::Transposed;
        self.axes().map(|axis| {
            let (outputs, phases, leap, tap_step, step) = if is_transposed {
                (axis.input, axis.stride, 1, axis.tap_step(), axis.window_step())
            } else {
                (axis.output, 1, axis.stride, 1, axis.dilation)
            };
            let taps = axis.filter.div_ceil(tap_step);
            Route { outputs, taps, phases, step: if taps > 1 { step } else { 1 }, leap, tap_step, is_transposed }
        })
    }

    /// The plain layer whose weights a kernel reads. Its filters are the channels of the kernel's output.
    pub(crate) fn selected_layer(&self) -> Layer {
        Selection::whole(&self.layer, self.direction == Direction::Transposed).layer(&self.layer)
    }
}
