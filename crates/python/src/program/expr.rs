//! Expressions with Python's operators. A mistake raises where it is made.

use purlin_stencil as stencil;
use pyo3::PyClass;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;

use crate::error::{Result, bad_type, bad_value, count};

/// Beyond this, the roundings of repeated products cost more than those of `exp` and `log`.
const MAX_EXPONENT: f64 = 64.0;

/// A value at each cell, made of the fields, parameters and sources of one `Program`, and of numbers.
///
/// A comparison gives 1 where it holds, and elsewhere 0.
#[pyclass(frozen, subclass, module = "purlin")]
pub struct Expr(stencil::Expr);

/// An expression or a number.
pub struct Operand(pub stencil::Expr);

impl FromPyObject<'_, '_> for Operand {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(expr) = object.cast::<Expr>() {
            return Ok(Self(expr.get().0));
        }
        let Ok(number) = object.extract::<f64>() else {
            let found = format_args!("of type {}", object.get_type().name()?);
            return Err(bad_type("an operand", found, "an expression or a number; an array goes into a field").into());
        };
        Ok(Self(number.into()))
    }
}

fn checked(expr: stencil::Expr) -> Result<Expr> {
    Ok(Expr(expr.check()?))
}

/// The Python object of a `handle` that also stands for `expr`.
pub fn subclass<T: PyClass<BaseType = Expr>>(py: Python<'_>, expr: stencil::Expr, handle: T) -> Result<Py<T>> {
    Ok(Py::new(py, PyClassInitializer::from(Expr(expr)).add_subclass(handle))?)
}

impl Expr {
    fn differenced(
        &self,
        how: fn(stencil::Expr, usize, usize) -> stencil::Expr,
        axis: i64,
        order: i64,
    ) -> Result<Self> {
        checked(how(self.0, count("the axis", axis)?, count("the order", order)?))
    }
}

fn whole_power(base: stencil::Expr, exponent: u32) -> stencil::Expr {
    match exponent {
        0 => 1.0.into(),
        1 => base,
        _ if exponent % 2 == 1 => whole_power(base, exponent - 1) * base,
        _ => whole_power(base * base, exponent / 2),
    }
}

#[pymethods]
impl Expr {
    /// Makes NumPy leave its operators to these.
    #[classattr]
    fn __array_ufunc__() -> Option<bool> {
        None
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(PyTypeError::new_err("an expression has no single truth value; use its select(), min() or max()"))
    }

    fn __hash__(this: &Bound<'_, Self>) -> usize {
        this.as_ptr().addr()
    }

    fn __add__(&self, other: Operand) -> Result<Self> {
        checked(self.0 + other.0)
    }

    fn __radd__(&self, other: Operand) -> Result<Self> {
        checked(other.0 + self.0)
    }

    fn __sub__(&self, other: Operand) -> Result<Self> {
        checked(self.0 - other.0)
    }

    fn __rsub__(&self, other: Operand) -> Result<Self> {
        checked(other.0 - self.0)
    }

    fn __mul__(&self, other: Operand) -> Result<Self> {
        checked(self.0 * other.0)
    }

    fn __rmul__(&self, other: Operand) -> Result<Self> {
        checked(other.0 * self.0)
    }

    fn __truediv__(&self, other: Operand) -> Result<Self> {
        checked(self.0 / other.0)
    }

    fn __rtruediv__(&self, other: Operand) -> Result<Self> {
        checked(other.0 / self.0)
    }

    fn __pow__(&self, exponent: f64, modulo: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        if let Some(modulo) = modulo {
            return Err(bad_type("the modulo", modulo, "None"));
        }
        let power = match exponent.abs() {
            0.5 => self.0.sqrt(),
            whole if whole.fract() == 0.0 && whole <= MAX_EXPONENT => whole_power(self.0, whole as u32),
            _ => {
                let expected = format_args!("0.5 or whole, up to {MAX_EXPONENT} in size; or write (p * x.log()).exp()");
                return Err(bad_value("the exponent", exponent, expected));
            }
        };
        checked(if exponent < 0.0 { 1.0 / power } else { power })
    }

    // A refused `Operand` would make Python answer `==` by identity.
    fn __richcmp__(&self, other: &Bound<'_, PyAny>, comparison: CompareOp) -> Result<Self> {
        let (own, Operand(other)) = (self.0, other.extract()?);
        let equal = || own.at_most(other) * own.at_least(other);
        checked(match comparison {
            CompareOp::Lt => own.less_than(other),
            CompareOp::Le => own.at_most(other),
            CompareOp::Gt => own.greater_than(other),
            CompareOp::Ge => own.at_least(other),
            CompareOp::Eq => equal(),
            CompareOp::Ne => 1.0 - equal(),
        })
    }

    fn __neg__(&self) -> Result<Self> {
        checked(-self.0)
    }

    fn __pos__(&self) -> Result<Self> {
        checked(self.0)
    }

    fn __abs__(&self) -> Result<Self> {
        self.abs()
    }

    /// The magnitude.
    fn abs(&self) -> Result<Self> {
        checked(self.0.abs())
    }

    /// The square root.
    fn sqrt(&self) -> Result<Self> {
        checked(self.0.sqrt())
    }

    /// e to this power.
    fn exp(&self) -> Result<Self> {
        checked(self.0.exp())
    }

    /// The natural logarithm.
    fn log(&self) -> Result<Self> {
        checked(self.0.log())
    }

    /// The sine, of radians.
    fn sin(&self) -> Result<Self> {
        checked(self.0.sin())
    }

    /// The cosine, of radians.
    fn cos(&self) -> Result<Self> {
        checked(self.0.cos())
    }

    /// The hyperbolic tangent.
    fn tanh(&self) -> Result<Self> {
        checked(self.0.tanh())
    }

    /// The lesser of the two, or NaN if either is one.
    fn min(&self, other: Operand) -> Result<Self> {
        checked(self.0.min(other.0))
    }

    /// The greater of the two, or NaN if either is one.
    fn max(&self, other: Operand) -> Result<Self> {
        checked(self.0.max(other.0))
    }

    /// `then` where this is not zero, and elsewhere `otherwise`.
    fn select(&self, then: Operand, otherwise: Operand) -> Result<Self> {
        checked(self.0.select(then.0, otherwise.0))
    }

    /// Its value at the cell that lies these offsets away, one for each axis.
    #[pyo3(signature = (*offsets))]
    fn at(&self, offsets: Vec<isize>) -> Result<Self> {
        checked(self.0.at(&offsets))
    }

    /// Its value at the cell that lies `offset` away along `axis`.
    fn along(&self, axis: i64, offset: isize) -> Result<Self> {
        checked(self.0.along(count("the axis", axis)?, offset))
    }

    /// The first derivative along `axis`, by central differences of an even `order`, at a spacing of 1.
    fn derivative(&self, axis: i64, order: i64) -> Result<Self> {
        self.differenced(stencil::Expr::derivative, axis, order)
    }

    /// The first derivative half a cell further along `axis`. At order 2 it is `u[i + 1] - u[i]`.
    fn forward_derivative(&self, axis: i64, order: i64) -> Result<Self> {
        self.differenced(stencil::Expr::forward_derivative, axis, order)
    }

    /// The first derivative half a cell back. At order 2 it is `u[i] - u[i - 1]`.
    fn backward_derivative(&self, axis: i64, order: i64) -> Result<Self> {
        self.differenced(stencil::Expr::backward_derivative, axis, order)
    }

    /// The second derivative along `axis`, by central differences of an even `order`.
    fn second_derivative(&self, axis: i64, order: i64) -> Result<Self> {
        self.differenced(stencil::Expr::second_derivative, axis, order)
    }

    /// The sum of the second derivatives along all axes.
    fn laplacian(&self, order: i64) -> Result<Self> {
        checked(self.0.laplacian(count("the order", order)?))
    }
}

/// A field, a coefficient or a profile, at one time level.
#[pyclass(frozen, extends = Expr, module = "purlin")]
pub struct Field(pub stencil::Field);

impl Field {
    /// The expression is not checked: a run takes the field even when its program is gone.
    pub fn new(py: Python<'_>, field: stencil::Field) -> Result<Py<Self>> {
        subclass(py, field.into(), Self(field))
    }
}

#[pymethods]
impl Field {
    /// The field as it was so many steps ago.
    fn before(&self, py: Python<'_>, steps: i64) -> Result<Py<Self>> {
        Self::new(py, self.0.before(count("steps", steps)?))
    }

    /// The field one step later: for the present one, what this step's update gives.
    fn next(&self) -> Result<Expr> {
        checked(self.0.next())
    }
}

/// A number that `Run.set` can change between steps.
#[pyclass(frozen, extends = Expr, module = "purlin")]
pub struct Parameter(pub stencil::Parameter);

/// Points that `Run.inject` places. As an expression they are zero but at the cells around them.
#[pyclass(frozen, extends = Expr, module = "purlin")]
pub struct Sources(pub stencil::Sources);
