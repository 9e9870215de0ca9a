//! The expressions of one program, as its user wrote them.
//!
//! An [`Expr`](super::Expr) is `Copy` and borrows nothing, so its operators find their graph by its number.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::stencil::AXES;

/// Planes, rows and columns.
pub type Offset = [isize; AXES];

/// Which of a field's values are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Time {
    /// Those that this step's update gives.
    Next,
    /// Those of so many steps ago. 0 is the present.
    Before(usize),
}

/// A field at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Level {
    /// Its place among the program's fields.
    pub field: usize,
    /// The time.
    pub time: Time,
}

/// What an expression can do with its operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Neg,
    Abs,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    Less,
    AtMost,
    Select,
}

impl Function {
    /// Its value in f64. Operands that it lacks are ignored.
    pub fn of(self, [a, b, c]: [f64; 3]) -> f64 {
        match self {
            Self::Neg => -a,
            Self::Abs => a.abs(),
            Self::Sqrt => a.sqrt(),
            Self::Exp => a.exp(),
            Self::Log => a.ln(),
            Self::Sin => a.sin(),
            Self::Cos => a.cos(),
            Self::Tanh => a.tanh(),
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Min | Self::Max if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Less => (a < b).into(),
            Self::AtMost => (a <= b).into(),
            Self::Select if a == 0.0 => c,
            Self::Select => b,
        }
    }
}

/// One value at each cell. Its operands stand before it in the graph.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Node {
    /// A constant.
    Number(f64),
    /// The parameter of this index.
    Parameter(usize),
    /// A field's value at the cell.
    Field(Level),
    /// What the sources of this index add to the cell.
    Sources(usize),
    /// Another node, at a neighbour.
    Shift(usize, Offset),
    /// A function of fewer than three operands repeats the last.
    Apply(Function, [usize; 3]),
}

fn graphs() -> MutexGuard<'static, BTreeMap<u64, (usize, Vec<Node>)>> {
    static GRAPHS: Mutex<BTreeMap<u64, (usize, Vec<Node>)>> = Mutex::new(BTreeMap::new());
    GRAPHS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `work` with the rank and the nodes of a graph, unless that was dropped.
pub(super) fn with_graph<R>(number: u64, work: impl FnOnce(usize, &mut Vec<Node>) -> R) -> Option<R> {
    graphs().get_mut(&number).map(|(rank, nodes)| work(*rank, nodes))
}

/// Owns a graph.
#[derive(Debug)]
pub(super) struct Graph {
    pub(super) number: u64,
}

impl Graph {
    pub(super) fn new(rank: usize) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        graphs().insert(number, (rank, Vec::new()));
        Self { number }
    }

    pub(super) fn nodes(&self) -> Vec<Node> {
        with_graph(self.number, |_, nodes| nodes.clone()).unwrap_or_default()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        graphs().remove(&self.number);
    }
}
