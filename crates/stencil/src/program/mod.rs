//! Stencil programs: fields that expressions update, step after step.

mod cpu;
mod derivative;
mod expr;
pub(crate) mod formula;
mod functions;
pub(crate) mod gpu;
pub(crate) mod graph;
mod handles;
mod lower;
mod points;
pub(crate) mod reference;
mod run;
mod split;
mod state;
pub(crate) mod system;

use purlin_core::internal::invalid;
use purlin_core::{DType, Error, Result};

pub use self::expr::Expr;
use self::graph::{Graph, Node};
use self::handles::Handle;
pub use self::handles::{Field, Parameter, Receivers, Reduction, Sources};
pub(crate) use self::run::inspect;
pub use self::run::{Domain, Run};
use self::system::{Extent, Fold};
use crate::axis::Boundary;

/// Named fields on a grid of one to three axes, and the equations that advance them by a step.
///
/// ```
/// use purlin_stencil::{AnyDevice, Program};
///
/// let mut program = Program::new(1);
/// let (u, rate) = (program.field("u"), program.parameter("rate"));
/// program.update(u, u + rate * u.laplacian(2));
///
/// let mut run = program.plan(&AnyDevice::auto(), &[5])?;
/// run.write(u, &[0.0f32, 0.0, 16.0, 0.0, 0.0])?;
/// run.set(rate, 0.25)?;
/// run.advance(2)?;
/// assert_eq!(run.to_vec::<f32>(u)?, [1.0, 4.0, 6.0, 4.0, 1.0]);
/// # Ok::<(), purlin_stencil::Error>(())
/// ```
///
/// Describing cannot fail: [`Self::plan`] reports the first mistake. Names serve only its messages.
#[derive(Debug)]
pub struct Program {
    graph: Graph,
    rank: usize,
    dtype: DType,
    fields: Vec<Declared>,
    parameters: Vec<String>,
    sources: usize,
    /// The field that each set reads.
    receivers: Vec<usize>,
    reductions: Vec<(Fold, Expr)>,
    mistake: Option<Error>,
}

#[derive(Debug)]
struct Declared {
    name: String,
    extent: Extent,
    boundaries: Vec<Boundary>,
    fill: f64,
    update: Option<Expr>,
}

impl Program {
    /// The most expressions that can be built for one program, used or not.
    pub const MAX_EXPRESSIONS: usize = 1 << 16;
    /// The most reads and operations for each cell, in all updates and reductions together.
    pub const MAX_OPERATIONS: usize = 1 << 13;
    /// The most fields, coefficients and profiles. Each earlier time level counts as one more.
    pub const MAX_GRIDS: usize = 64;
    /// The most expressions of parameters alone that the others use.
    pub const MAX_UNIFORMS: usize = 256;
    /// The most sets of sources, and of receivers. A set has any number of points.
    pub const MAX_POINT_SETS: usize = 8;

    /// An empty program in `f32`, for grids of `rank` axes.
    pub fn new(rank: usize) -> Self {
        Self {
            graph: Graph::new(rank),
            rank,
            dtype: DType::F32,
            fields: Vec::new(),
            parameters: Vec::new(),
            sources: 0,
            receivers: Vec::new(),
            reductions: Vec::new(),
            mistake: None,
        }
    }

    /// The type of all grids and of the arithmetic, `F32` or `F64`.
    #[must_use]
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    fn handle(&self, count: usize) -> Handle {
        Handle { graph: self.graph.number, index: count - 1 }
    }

    fn declare(&mut self, name: &str, extent: Extent) -> Field {
        let boundaries = vec![Boundary::Constant];
        self.fields.push(Declared { name: name.into(), extent, boundaries, fill: 0.0, update: None });
        Field::new(self.handle(self.fields.len()), 0)
    }

    /// A value at each cell of each shot. It starts as zeros, and stays as it is written unless it has an update.
    pub fn field(&mut self, name: &str) -> Field {
        self.declare(name, Extent::Shots)
    }

    /// A value at each cell that all shots of a batch share, such as a velocity. It takes no update.
    pub fn coefficient(&mut self, name: &str) -> Field {
        self.declare(name, Extent::Grid)
    }

    /// A coefficient that depends only on the position along `axis`, such as the damping of an absorbing layer.
    pub fn profile(&mut self, name: &str, axis: usize) -> Field {
        self.declare(name, Extent::Line(axis))
    }

    /// A number that is given when the program runs.
    pub fn parameter(&mut self, name: &str) -> Parameter {
        self.parameters.push(name.into());
        let handle = self.handle(self.parameters.len());
        Parameter { handle, expr: Expr::added(handle.graph, |_, _| Ok(Node::Parameter(handle.index))) }
    }

    /// A set of sources, to be used as a term of an update.
    pub fn sources(&mut self) -> Sources {
        self.sources += 1;
        let handle = self.handle(self.sources);
        Sources { handle, expr: Expr::added(handle.graph, |_, _| Ok(Node::Sources(handle.index))) }
    }

    /// A set of receivers of `field`, which has an update.
    pub fn receivers(&mut self, field: Field) -> Receivers {
        self.amend(field, |_| Ok(()));
        self.receivers.push(field.handle.index);
        Receivers(self.handle(self.receivers.len()))
    }

    fn amend(&mut self, field: Field, change: impl FnOnce(&mut Declared) -> Result<()>) {
        let outcome = field.handle.index_in(self.graph.number, "the field").and_then(|index| match field.steps_ago {
            0 => change(&mut self.fields[index]),
            _ => Err(invalid("the field", "an earlier level", "the present one")),
        });
        self.mistake = self.mistake.take().or(outcome.err());
    }

    /// Makes `value` the field's next level. Updates may be given in any order, and read each other's through
    /// [`Field::next`].
    pub fn update(&mut self, field: Field, value: impl Into<Expr>) {
        self.amend(field, |declared| {
            if declared.extent != Extent::Shots || declared.update.is_some() {
                let expected = "one that is no coefficient or profile, and has no other update";
                return Err(invalid("the updated field", format_args!("{:?}", declared.name), expected));
            }
            declared.update = Some(value.into());
            Ok(())
        });
    }

    /// What lies beyond the field's edges on every axis. The default is [`Boundary::Constant`].
    pub fn boundary(&mut self, field: Field, boundary: Boundary) {
        self.boundaries(field, &[boundary]);
    }

    /// One mode for each axis, or a single mode for all.
    ///
    /// Under [`Boundary::Keep`], cells keep their values as far from both edges as their update reaches, and other
    /// updates find the fill value beyond. [`Boundary::Valid`] is refused, since a run's grids cannot shrink.
    pub fn boundaries(&mut self, field: Field, boundaries: &[Boundary]) {
        self.amend(field, |declared| {
            declared.boundaries = boundaries.to_vec();
            Ok(())
        });
    }

    /// The value beyond a [`Boundary::Constant`] edge. The default is 0.
    pub fn fill(&mut self, field: Field, fill: f64) {
        self.amend(field, |declared| {
            declared.fill = fill;
            Ok(())
        });
    }

    fn reduction(&mut self, fold: Fold, value: Expr) -> Reduction {
        self.reductions.push((fold, value));
        Reduction(self.handle(self.reductions.len()))
    }

    /// The sum of `value` over all cells.
    pub fn sum(&mut self, value: impl Into<Expr>) -> Reduction {
        self.reduction(Fold::Sum, value.into())
    }

    /// The root of the sum of its squares.
    pub fn norm(&mut self, value: impl Into<Expr>) -> Reduction {
        self.reduction(Fold::Norm, value.into())
    }

    /// Its greatest value, or NaN if it has one.
    pub fn maximum(&mut self, value: impl Into<Expr>) -> Reduction {
        self.reduction(Fold::Maximum, value.into())
    }
}
