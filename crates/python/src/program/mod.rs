//! Stencil programs.

mod expr;
mod home;
mod run;

use purlin_stencil::{self as stencil, DType, Domain};
use pyo3::prelude::*;

pub use self::expr::{Expr, Field, Parameter, Sources};
use self::expr::{Operand, subclass};
use self::home::Home;
pub use self::run::Run;
use crate::arguments::Boundaries;
use crate::error::{Result, bad_type, count};

/// Named fields on a grid of `rank` axes, and the equations that advance them by a step.
///
/// `dtype` is float32 (the default) or float64, as a name or as any library's type.
#[pyclass(module = "purlin")]
pub struct Program {
    program: stencil::Program,
    dtype: DType,
}

/// Points that `Run.record` places, at which a field is read after each step.
#[pyclass(frozen, module = "purlin")]
pub struct Receivers(stencil::Receivers);

/// A sum, norm or maximum over the grid, which `Run.reduce` computes.
#[pyclass(frozen, module = "purlin")]
pub struct Reduction(stencil::Reduction);

fn dtype_of(dtype: &Bound<'_, PyAny>) -> Result<DType> {
    let name = dtype.getattr("__name__").unwrap_or_else(|_| dtype.clone()).str()?.to_string();
    match name.trim_start_matches("torch.") {
        "f32" | "float32" => Ok(DType::F32),
        "f64" | "float64" | "float" => Ok(DType::F64),
        _ => Err(bad_type("dtype", name, "float32 or float64")),
    }
}

impl Program {
    fn describe<R>(&mut self, call: impl FnOnce(&mut stencil::Program) -> R) -> Result<R> {
        let result = call(&mut self.program);
        Ok(self.program.check().map(|()| result)?)
    }
}

#[pymethods]
impl Program {
    #[new]
    #[pyo3(signature = (rank, dtype = None))]
    fn new(rank: i64, dtype: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        let dtype = dtype.map_or(Ok(DType::F32), dtype_of)?;
        let program = stencil::Program::new(count("the program's rank", rank)?).dtype(dtype);
        program.check()?;
        Ok(Self { program, dtype })
    }

    /// A value at each cell of each shot. It starts as zeros, and stays as it is written unless it has an update.
    fn field(&mut self, py: Python<'_>, name: &str) -> Result<Py<Field>> {
        Field::new(py, self.program.field(name))
    }

    /// A value at each cell that all shots of a batch share. It takes no update.
    fn coefficient(&mut self, py: Python<'_>, name: &str) -> Result<Py<Field>> {
        Field::new(py, self.program.coefficient(name))
    }

    /// A coefficient that depends only on the position along `axis`.
    fn profile(&mut self, py: Python<'_>, name: &str, axis: i64) -> Result<Py<Field>> {
        let axis = count("a profile's axis", axis)?;
        Field::new(py, self.describe(|program| program.profile(name, axis))?)
    }

    /// A number that is given when the program runs.
    fn parameter(&mut self, py: Python<'_>, name: &str) -> Result<Py<Parameter>> {
        let parameter = self.program.parameter(name);
        subclass(py, parameter.check()?, Parameter(parameter))
    }

    /// A set of sources, to be used as a term of an update.
    fn sources(&mut self, py: Python<'_>) -> Result<Py<Sources>> {
        let sources = self.program.sources();
        subclass(py, sources.check()?, Sources(sources))
    }

    /// A set of receivers of `field`, which has an update.
    fn receivers(&mut self, field: &Field) -> Result<Receivers> {
        self.describe(|program| Receivers(program.receivers(field.0)))
    }

    /// Makes `value` the field's next level.
    fn update(&mut self, field: &Field, value: Operand) -> Result<()> {
        self.describe(|program| program.update(field.0, value.0))
    }

    /// What lies beyond the field's edges, on all axes or on each: "constant" (the default), "keep", "nearest",
    /// "wrap", "reflect" or "mirror".
    fn boundary(&mut self, field: &Field, boundary: Boundaries) -> Result<()> {
        let modes = boundary.modes()?;
        self.describe(|program| program.boundaries(field.0, &modes))
    }

    /// The value beyond a "constant" edge. The default is 0.
    fn fill(&mut self, field: &Field, fill: f64) -> Result<()> {
        self.describe(|program| program.fill(field.0, fill))
    }

    /// The sum of `value` over all cells.
    fn sum(&mut self, value: Operand) -> Result<Reduction> {
        self.describe(|program| Reduction(program.sum(value.0)))
    }

    /// The root of the sum of its squares.
    fn norm(&mut self, value: Operand) -> Result<Reduction> {
        self.describe(|program| Reduction(program.norm(value.0)))
    }

    /// Its greatest value, or NaN if it has one.
    fn maximum(&mut self, value: Operand) -> Result<Reduction> {
        self.describe(|program| Reduction(program.maximum(value.0)))
    }

    /// Compiles the program for grids of `shape`, and allocates them as zeros.
    ///
    /// With a `batch` of shots, fields have a leading axis for them, and points a first coordinate. `device` is "cpu",
    /// "cuda" or "cuda:N". The default is the first GPU if there is one.
    #[pyo3(signature = (shape, *, batch = None, device = None))]
    fn plan(
        &self,
        py: Python<'_>,
        shape: Vec<i64>,
        batch: Option<i64>,
        device: Option<&Bound<'_, PyAny>>,
    ) -> Result<Run> {
        let grid = shape.into_iter().map(|size| count("a size of the grid", size)).collect::<Result<Vec<_>>>()?;
        let batch = batch.map(|batch| count("batch", batch)).transpose()?;
        let domain = batch.into_iter().fold(Domain::new(&grid), Domain::batch);
        let name = device.map(Bound::str).transpose()?.map(|name| name.to_string());
        py.detach(|| {
            let home = Home::open(name.as_deref())?;
            let run = home.enter(|| Ok(self.program.plan(&home.device, domain)?))?;
            Ok(Run::new(run, home, self.dtype, grid.len(), batch.is_some()))
        })
    }
}
