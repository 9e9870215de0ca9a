//! Kernels for PyTorch's dispatcher. It calls them without a Python frame, since declined calls pay for the detour too.

mod choice;
mod conv;
mod product;
pub mod tally;

use purlin_dense::{DType, Precision};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::array::Array;
use crate::dlpack::Exchange;
use crate::error::{Error, bad_value};
use crate::site::Site;
use choice::{Form, Reason};
use tally::Kind;

type Take = for<'py> fn(&mut Call<'_, 'py>) -> Attempt<Bound<'py, PyAny>>;

const OPERATORS: [(&str, Take); 6] = [
    ("mm", |call| product::take(call, 2, false)),
    ("addmm", |call| product::take(call, 2, true)),
    ("bmm", |call| product::take(call, 3, false)),
    ("baddbmm", |call| product::take(call, 3, true)),
    ("convolution", conv::take_forward),
    ("convolution_backward", conv::take_backward),
];

/// What the kernels ask of PyTorch. `_hooks.py` explains each.
#[derive(FromPyObject)]
struct Hooks {
    exchange: Py<PyAny>,
    fp32_precision: Py<PyAny>,
    cudnn_enabled: Py<PyAny>,
    cudnn_benchmark: Py<PyAny>,
    cudnn_deterministic: Py<PyAny>,
    deterministic_algorithms: Py<PyAny>,
    convolution: Py<PyAny>,
    is_channels_last: Py<PyAny>,
}

enum Miss {
    Declined(Reason),
    Failed(Error),
}

type Attempt<T> = Result<T, Miss>;

/// A call that Purlin refuses goes to PyTorch, which then computes it or raises its own error.
impl<E: Into<Error>> From<E> for Miss {
    fn from(error: E) -> Self {
        use purlin_core::Error::{Driver, OutOfMemory, Unavailable};
        let is_refusal = |error: &PyErr| {
            Python::attach(|py| error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyTypeError>(py))
        };
        match error.into() {
            Error::Python(error) if !is_refusal(&error) => Self::Failed(error.into()),
            error @ Error::Purlin(Driver { .. }) => Self::Failed(error),
            Error::Purlin(OutOfMemory { .. }) => Self::Declined(Reason::Memory),
            Error::Purlin(Unavailable { .. }) => Self::Declined(Reason::Device),
            _ => Self::Declined(Reason::Operands),
        }
    }
}

fn require(condition: bool) -> Attempt<()> {
    if condition { Ok(()) } else { Err(Miss::Declined(Reason::Operands)) }
}

/// Stands in for the kernel `original` of an aten operator.
#[pyclass(frozen, module = "purlin._native")]
pub struct Kernel {
    operator: &'static str,
    take: Take,
    original: Py<PyAny>,
    hooks: Hooks,
    exchange: &'static Exchange,
    always: bool,
}

#[pymethods]
impl Kernel {
    #[new]
    fn new(py: Python<'_>, operator: &str, original: Py<PyAny>, hooks: Hooks, always: bool) -> PyResult<Self> {
        let known = OPERATORS.into_iter().find(|(name, _)| *name == operator);
        let (operator, take) = known.ok_or_else(|| bad_value("the operator", operator, "one that Purlin takes"))?;
        Ok(Self { operator, take, original, exchange: Exchange::of(hooks.exchange.bind(py))?, hooks, always })
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let kind = Kind { operator: self.operator, dtype: None, precision: Precision::F32, reason: None };
        let mut call = Call { kernel: self, py: args.py(), args, keywords, kind };
        match (self.take)(&mut call) {
            Ok(result) => {
                tally::note(call.kind);
                Ok(result)
            }
            Err(Miss::Failed(error)) => Err(error.into()),
            Err(Miss::Declined(reason)) => {
                tally::note(Kind { reason: Some(reason), ..call.kind });
                match self.operator {
                    "convolution" => conv::pass_on(&call),
                    _ => self.original.bind(args.py()).call(args, keywords),
                }
            }
        }
    }
}

struct Call<'a, 'py> {
    kernel: &'a Kernel,
    py: Python<'py>,
    args: &'a Bound<'py, PyTuple>,
    /// The dispatcher leaves out those that have their default.
    keywords: Option<&'a Bound<'py, PyDict>>,
    kind: Kind,
}

impl<'py> Call<'_, 'py> {
    fn read(&self, tensor: &Bound<'py, PyAny>) -> Attempt<Array<'py>> {
        self.kernel.exchange.read("a tensor", tensor).map_err(|_| Miss::Declined(Reason::Type))
    }

    fn tensor(&self, index: usize) -> Attempt<Array<'py>> {
        self.read(&self.args.get_item(index)?)
    }

    fn value<T: FromPyObjectOwned<'py>>(&self, index: usize) -> Attempt<T> {
        self.args.get_item(index)?.extract().map_err(|_| Miss::Declined(Reason::Operands))
    }

    fn keyword(&self, name: &Bound<'py, PyString>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.keywords.map_or(Ok(None), |keywords| keywords.get_item(name))
    }

    fn flag(&self, getter: &Py<PyAny>) -> PyResult<bool> {
        getter.bind(self.py).call0()?.is_truthy()
    }

    fn allows_tf32(&self, is_cudnn: bool) -> PyResult<bool> {
        let operation = if is_cudnn { intern!(self.py, "conv") } else { intern!(self.py, "matmul") };
        let precision = self.kernel.hooks.fp32_precision.bind(self.py).call1((intern!(self.py, "cuda"), operation))?;
        precision.eq(intern!(self.py, "tf32"))
    }

    /// The precision that PyTorch's flags ask for, if Purlin should take a call of `work` multiply-adds.
    fn choose(&mut self, form: Form, dtype: DType, work: usize) -> Attempt<Precision> {
        self.kind.dtype = Some(dtype);
        if !matches!(dtype, DType::F32 | DType::F16 | DType::BF16) {
            return Err(Miss::Declined(Reason::Type));
        }
        // Without cuDNN, PyTorch's convolutions are matrix products.
        let is_cudnn = matches!(form, Form::Conv { .. }) && self.flag(&self.kernel.hooks.cudnn_enabled)?;
        if dtype == DType::F32 && self.allows_tf32(is_cudnn)? {
            self.kind.precision = Precision::Tf32;
        }
        match choice::objection(form, dtype, self.kind.precision, work) {
            Some(reason) if !self.kernel.always => Err(Miss::Declined(reason)),
            _ => require(work > 0).map(|()| self.kind.precision),
        }
    }

    fn site(&self, first: &Array<'py>) -> Attempt<Site<'py>> {
        Ok(Site::of_tensor(self.kernel.exchange, first.clone())?)
    }

    fn empty(&self, like: &Array<'py>, shape: &[usize], strides: &[usize]) -> Attempt<Array<'py>> {
        self.read(&like.object.call_method1(intern!(self.py, "new_empty_strided"), (shape, strides))?)
    }

    /// `tensor`, or a copy, with these strides. Purlin takes any, but on kernels that cost far more than the copy.
    fn restrided(&self, tensor: Array<'py>, strides: &[usize]) -> Attempt<Array<'py>> {
        if tensor.has_strides(strides) {
            return Ok(tensor);
        }
        let copy = self.empty(&tensor, &tensor.shape, strides)?;
        copy.object.call_method1(intern!(self.py, "copy_"), (tensor.object,))?;
        Ok(copy)
    }
}

/// Drops the plans of products and convolutions, but for those of live CUDA graphs.
#[pyfunction]
pub fn release_plans() {
    crate::product::PLANS.clear();
    crate::conv::PLANS.clear();
    crate::conv::WEIGHT_GRADIENT_PLANS.clear();
}

/// How many of those are kept.
#[pyfunction]
pub fn kept_plans() -> usize {
    crate::product::PLANS.len() + crate::conv::PLANS.len() + crate::conv::WEIGHT_GRADIENT_PLANS.len()
}
