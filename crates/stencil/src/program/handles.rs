//! The names by which a program's parts are known to it and to its runs.
#![forbid(unsafe_code)]

use std::ops::Deref;

use purlin_core::Result;
use purlin_core::internal::invalid;

use super::expr::Expr;
use super::graph::{Level, Node, Time};

#[derive(Debug, Clone, Copy)]
pub(super) struct Handle {
    pub(super) graph: u64,
    pub(super) index: usize,
}

impl Handle {
    /// Its place among its kind, if it belongs to the program of `graph`.
    pub(super) fn index_in(self, graph: u64, kind: &'static str) -> Result<usize> {
        if self.graph == graph { Ok(self.index) } else { Err(invalid(kind, "of another program", "of this one")) }
    }
}

/// A field, a coefficient or a profile, at one time level. As an [`Expr`] it is the value at each cell.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub(super) handle: Handle,
    pub(super) steps_ago: usize,
    expr: Expr,
}

impl Field {
    pub(super) fn new(handle: Handle, steps_ago: usize) -> Self {
        Self { handle, steps_ago, expr: Self::read(handle, Time::Before(steps_ago)) }
    }

    fn read(handle: Handle, time: Time) -> Expr {
        Expr::added(handle.graph, |_, _| Ok(Node::Field(Level { field: handle.index, time })))
    }

    /// The field as it was so many steps ago. A run keeps the levels that its program reads.
    #[must_use]
    pub fn before(self, steps: usize) -> Self {
        Self::new(self.handle, self.steps_ago.saturating_add(steps))
    }

    /// The field one step later: for the present one, what this step's update gives.
    pub fn next(self) -> Expr {
        Self::read(self.handle, self.steps_ago.checked_sub(1).map_or(Time::Next, Time::Before))
    }
}

/// A number that [`Run::set`](super::Run::set) can change between steps.
#[derive(Debug, Clone, Copy)]
pub struct Parameter {
    pub(super) handle: Handle,
    pub(super) expr: Expr,
}

/// Points that [`Run::inject`](super::Run::inject) places. As an [`Expr`] they are zero but at the cells around them.
#[derive(Debug, Clone, Copy)]
pub struct Sources {
    pub(super) handle: Handle,
    pub(super) expr: Expr,
}

/// Points that [`Run::record`](super::Run::record) places, at which a field is read after each step.
#[derive(Debug, Clone, Copy)]
pub struct Receivers(pub(super) Handle);

/// A sum, norm or maximum over the grid, which [`Run::reduce`](super::Run::reduce) computes.
#[derive(Debug, Clone, Copy)]
pub struct Reduction(pub(super) Handle);

macro_rules! expressions {
    ($($Type:ty),*) => {$(
        impl Deref for $Type {
            type Target = Expr;

            fn deref(&self) -> &Expr {
                &self.expr
            }
        }

        impl From<$Type> for Expr {
            fn from(handle: $Type) -> Self {
                handle.expr
            }
        }
    )*};
}

expressions!(Field, Parameter, Sources);
