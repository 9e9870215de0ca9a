//! DLPack's C structs, and its two ways to ask an array where it lies.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use purlin_core::DType;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};

use crate::array::{Array, Location, Region, dense_strides};
use crate::error::{Result, bad_type, bad_value};

const MAJOR_VERSION: u32 = 1;

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// Null means row-major.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct VersionedTensor {
    version: [u32; 2],
    context_and_deleter: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

/// A library's table of C functions, which spare a call the cost of capsules and Python frames.
#[repr(C)]
pub struct Exchange {
    version: [u32; 2],
    older_table: usize,
    owning_functions: [usize; 3],
    describe: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int>,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

impl Exchange {
    /// The table in an array type's `__dlpack_c_exchange_api__`.
    pub fn of(capsule: &Bound<'_, PyAny>) -> Result<&'static Self> {
        let table = capsule.cast::<PyCapsule>().map_err(PyErr::from)?.pointer_checked(Some(c"dlpack_exchange_api"))?;
        // SAFETY: every version of the table starts with its number.
        check_version(unsafe { table.cast().read() })?;
        // SAFETY: this is the layout of that version, and DLPack has the table live as long as the process.
        Ok(unsafe { table.cast().as_ref() })
    }

    /// `array` must be of this table's library, which refuses others.
    pub fn read<'py>(&self, name: &str, array: &Bound<'py, PyAny>) -> Result<Array<'py>> {
        let describe = self.describe.ok_or_else(|| bad_type(name, "of a library without DLTensors", "of another"))?;
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the thread is attached, and both pointers are valid.
        if unsafe { describe(array.as_ptr(), tensor.as_mut_ptr()) } != 0 {
            return Err(PyErr::fetch(array.py()).into());
        }
        // SAFETY: the call filled it in, with pointers that last until Python code runs. The array owns the memory.
        unsafe { Ok(Array::new(array.clone(), None, tensor.assume_init_ref().region(name)?)) }
    }

    /// The handle of the stream on which the library now queues this thread's work.
    pub fn current_stream(&self, py: Python<'_>, location: Location) -> Result<usize> {
        let (Location::Cuda(ordinal), mut stream) = (location, std::ptr::null_mut()) else { return Ok(0) };
        // SAFETY: the thread is attached, and the pointer is valid. 2 is kDLCUDA.
        match unsafe { (self.current_stream)(2, ordinal as i32, &mut stream) } {
            0 => Ok(stream.expose_provenance()),
            _ => Err(PyErr::fetch(py).into()),
        }
    }
}

/// Reads `array` through `__dlpack__`, to which `stream` is passed on.
pub fn read<'py>(name: &str, array: &Bound<'py, PyAny>, stream: Option<isize>) -> Result<Array<'py>> {
    let (py, options) = (array.py(), PyDict::new(array.py()));
    let export = array.getattr(intern!(py, "__dlpack__"))?;
    options.set_item(intern!(py, "stream"), stream)?;
    // Only the versioned form can hold a read-only array, and only newer libraries know it.
    options.set_item(intern!(py, "max_version"), (MAJOR_VERSION, 0))?;
    let exported = match export.call((), Some(&options)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            options.del_item("max_version").and_then(|()| export.call((), Some(&options)))
        }
        exported => exported,
    }?;
    let capsule = exported.cast::<PyCapsule>().map_err(PyErr::from)?;
    let tensor = if capsule.is_valid_checked(Some(c"dltensor")) {
        capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ptr().cast_const()
    } else {
        let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?.cast::<VersionedTensor>();
        // SAFETY: a capsule of this name holds a struct that starts with its version, and in ours has this layout.
        unsafe {
            check_version(versioned.cast().read())?;
            &raw const versioned.as_ref().tensor
        }
    };
    // SAFETY: the capsule is never consumed, so it keeps the struct and the memory until it is dropped.
    unsafe { Ok(Array::new(array.clone(), Some(exported), (*tensor).region(name)?)) }
}

fn check_version([major, _]: [u32; 2]) -> Result<()> {
    if major == MAJOR_VERSION { Ok(()) } else { Err(bad_value("the version of DLPack", major, MAJOR_VERSION)) }
}

impl Tensor {
    /// # Safety
    /// The pointers to shape and strides are valid.
    unsafe fn region(&self, name: &str) -> Result<Region> {
        let list = |values: *const i64| match self.rank {
            ..=0 => &[],
            // SAFETY: the caller's promise.
            rank => unsafe { std::slice::from_raw_parts(values, rank as usize) },
        };
        let shape: Vec<usize> = list(self.shape).iter().map(|&size| size as usize).collect();
        let strides = if self.strides.is_null() {
            dense_strides(&shape, 0..shape.len())
        } else {
            let strides = list(self.strides);
            if strides.iter().zip(&shape).any(|(&stride, &size)| stride < 0 && size > 1) {
                return Err(bad_value(&format!("the list of {name}'s strides"), strides, "without negative ones"));
            }
            strides.iter().map(|stride| stride.unsigned_abs() as usize).collect()
        };
        let address = self.data.expose_provenance() as u64 + self.byte_offset;
        Ok(Region { location: self.location(name)?, address, dtype: self.dtype(name)?, shape, strides })
    }

    fn location(&self, name: &str) -> Result<Location> {
        match self.device_type {
            // Plain and pinned host memory.
            1 | 3 => Ok(Location::Host),
            // Plain and managed device memory.
            2 | 13 => Ok(Location::Cuda(self.device_id as usize)),
            other => Err(bad_value(&format!("the DLPack device of {name}"), other, "the CPU or a CUDA GPU")),
        }
    }

    fn dtype(&self, name: &str) -> Result<DType> {
        Ok(match (self.type_code, self.bits, self.lanes) {
            (1, 8, 1) => DType::U8,
            (1, 16, 1) => DType::U16,
            (1, 32, 1) => DType::U32,
            (1, 64, 1) => DType::U64,
            (2, 16, 1) => DType::F16,
            (2, 32, 1) => DType::F32,
            (2, 64, 1) => DType::F64,
            (4, 16, 1) => DType::BF16,
            (code, bits, _) => {
                let kinds = ["int", "uint", "float", "handle", "bfloat", "complex", "bool"];
                let kind = kinds.get(usize::from(code)).unwrap_or(&"float");
                return Err(bad_type(name, format_args!("{kind}{bits}"), "floating-point, of 16 to 64 bits"));
            }
        })
    }
}
