//! Where a call runs: its arrays' library, device and stream.

use purlin_core::{AnyDevice, Cpu, Device};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{intern, sync::PyOnceLock};

use crate::array::{Array, Location};
use crate::cuda::Entered;
use crate::dlpack::{self, Exchange};
use crate::error::Result;

/// Tells `__dlpack__` not to order any streams.
const SAME_STREAM: isize = -1;

enum Library<'py> {
    /// It has a current stream, and its arrays have `new_empty`.
    Torch(&'static Exchange),
    /// One of `_arrays.py`'s. Without a stream object, the work goes on the default stream and is waited for.
    Other { empty: Bound<'py, PyAny>, stream: Option<Bound<'py, PyAny>> },
}

pub struct Site<'py> {
    library: Library<'py>,
    /// The call's first operand. New arrays get its type and device.
    pub first: Array<'py>,
    pub stream: usize,
}

impl<'py> Site<'py> {
    /// The site of `first`, which errors call `name`, and of the `others`, which must be of the same library.
    pub fn of(name: &str, first: &Bound<'py, PyAny>, others: &[Option<&Bound<'py, PyAny>>]) -> Result<Self> {
        static DESCRIBE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let describe = DESCRIBE.import(first.py(), "purlin._arrays", "library_of")?;
        let (exchange, empty, stream): (Option<Bound<'py, PyAny>>, _, Option<Bound<'py, PyAny>>) =
            describe.call1((first, others))?.extract()?;
        if let Some(exchange) = exchange {
            let exchange = Exchange::of(&exchange)?;
            return Self::of_tensor(exchange, exchange.read(name, first)?);
        }
        let handle = stream.as_ref().map_or(Ok(0), |stream| stream.getattr(intern!(first.py(), "ptr"))?.extract())?;
        let library = Library::Other { empty, stream };
        Ok(Self { first: library.read(name, first)?, library, stream: handle })
    }

    /// The site of a PyTorch tensor.
    pub fn of_tensor(exchange: &'static Exchange, first: Array<'py>) -> Result<Self> {
        let stream = exchange.current_stream(first.object.py(), first.location)?;
        Ok(Self { library: Library::Torch(exchange), first, stream })
    }

    pub fn py(&self) -> Python<'py> {
        self.first.object.py()
    }

    pub fn read(&self, name: &str, array: &Bound<'py, PyAny>) -> Result<Array<'py>> {
        self.library.read(name, array)
    }

    /// A new row-major array from the library's own allocator.
    pub fn empty(&self, shape: &[usize]) -> Result<Array<'py>> {
        let shape = PyTuple::new(self.py(), shape)?;
        let array = match &self.library {
            Library::Torch(_) => self.first.object.call_method1(intern!(self.py(), "new_empty"), (shape,)),
            Library::Other { empty, .. } => empty.call1((shape,)),
        };
        self.read("a new array", &array?)
    }

    /// What keeps the stream from being destroyed. PyTorch destroys none.
    pub fn stream_owner(&self) -> Option<Py<PyAny>> {
        if let Library::Other { stream, .. } = &self.library { stream.clone().map(Bound::unbind) } else { None }
    }

    /// Whether the library knows nothing of the stream, so that work must have finished before it gets its arrays back.
    pub fn must_wait(&self) -> bool {
        matches!(self.library, Library::Other { stream: None, .. })
    }

    /// The device, whose card is current until the guard is dropped. Whatever is made from it and outlives the site must
    /// be kept with the [`Self::stream_owner`].
    pub fn enter(&self) -> Result<(AnyDevice, Option<Entered>)> {
        let Location::Cuda(ordinal) = self.first.location else { return Ok((Cpu::new().to_any(), None)) };
        let entered = Entered::new(ordinal)?;
        // SAFETY: these libraries work in the primary context, and the site holds the stream's owner.
        Ok((unsafe { entered.stream(self.stream) }?.to_any(), Some(entered)))
    }
}

impl<'py> Library<'py> {
    fn read(&self, name: &str, array: &Bound<'py, PyAny>) -> Result<Array<'py>> {
        match self {
            Self::Torch(exchange) => exchange.read(name, array),
            Self::Other { stream, .. } => dlpack::read(name, array, stream.as_ref().map(|_| SAME_STREAM)),
        }
    }
}
