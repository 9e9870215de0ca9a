//! cuDNN's handle, and the descriptors of its graph interface, which alone reaches all of its engines.

use std::ffi::{CStr, c_void};
use std::rc::Rc;

use cudarc::cudnn::sys::cudnnBackendAttributeType_t::*;
use cudarc::cudnn::sys::{self, cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Kind};
use purlin_core::{Device, Gpu, cudarc_0_19};
use purlin_harness::{Error, Result};

use crate::peers::Library;

fn check(action: impl std::fmt::Display, status: sys::cudnnStatus_t) -> Result<()> {
    status.result().map_err(|_| {
        let mut text = [0u8; 512];
        // SAFETY: a status shows that the library is loaded, and it writes at most this many bytes.
        unsafe { sys::cudnnGetLastErrorString(text.as_mut_ptr().cast(), text.len()) };
        let reason = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        let words: String = reason.split_whitespace().flat_map(|word| [" ", word]).collect();
        Error::foreign(format_args!("cuDNN failed to {action}: {status:?}{words}"))
    })
}

/// cuDNN on one stream. Having one shows that the library is loaded.
pub(super) struct Handle {
    raw: sys::cudnnHandle_t,
    gpu: Gpu,
}

impl Handle {
    pub(super) fn new(gpu: &Gpu) -> Result<Self> {
        Library::cudnn().version()?;
        // This also makes the context current.
        gpu.synchronize()?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the library is present, and the pointer is valid.
        check("start", unsafe { sys::cudnnCreate(&mut raw) })?;
        let handle = Self { raw, gpu: gpu.clone() };
        // SAFETY: the handle keeps the stream alive.
        check("take the stream", unsafe { sys::cudnnSetStream(raw, cudarc_0_19::stream(gpu).cu_stream().cast()) })?;
        Ok(handle)
    }

    /// A descriptor without attributes, for cuDNN to fill in.
    pub(super) fn blank(&self, kind: Kind) -> Result<Descriptor> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: the pointer is valid.
        check(format_args!("create {kind:?}"), unsafe { sys::cudnnBackendCreateDescriptor(kind, &mut raw) })?;
        Ok(Descriptor { raw, parts: Vec::new() })
    }

    /// A finished descriptor with these attributes.
    pub(super) fn describe(&self, kind: Kind, attributes: &[(Name, Value<'_>)]) -> Result<Rc<Descriptor>> {
        let mut descriptor = self.blank(kind)?;
        for (name, value) in attributes {
            descriptor.set(*name, value)?;
        }
        // SAFETY: the descriptor is alive, as are those that it refers to.
        check(format_args!("finish {kind:?}"), unsafe { sys::cudnnBackendFinalize(descriptor.raw) })?;
        Ok(Rc::new(descriptor))
    }

    /// Queues `plan` on the addresses in `pack`.
    ///
    /// # Safety
    /// Each address is memory of this stream, as large as `plan` was told or asked for.
    pub(super) unsafe fn execute(&self, plan: &Descriptor, pack: &Descriptor) -> Result<()> {
        // SAFETY: the caller's promise.
        check("run", unsafe { sys::cudnnBackendExecute(self.raw, plan.raw, pack.raw) })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let stream = purlin_core::cudarc_0_19::stream(&self.gpu);
        purlin_core::internal::releasing(stream.context(), || {
            // If waiting fails, the context is lost and the handle's resources with it.
            stream.synchronize()?;
            // SAFETY: the handle is alive, and its work has finished.
            unsafe { sys::cudnnDestroy(self.raw) };
            Ok(())
        });
    }
}

/// An attribute's value.
pub(super) enum Value<'a> {
    Flag(bool),
    Integers(&'a [i64]),
    Float(f32),
    Double(f64),
    Addresses(&'a [u64]),
    DataType(sys::cudnnDataType_t),
    Convolution(sys::cudnnConvolutionMode_t),
    Pointwise(sys::cudnnPointwiseMode_t),
    Heuristic(sys::cudnnBackendHeurMode_t),
    Handle(&'a Handle),
    Part(&'a Rc<Descriptor>),
    Parts(&'a [Rc<Descriptor>]),
}

pub(super) struct Descriptor {
    raw: sys::cudnnBackendDescriptor_t,
    /// Those that it refers to, which must outlive it.
    parts: Vec<Rc<Descriptor>>,
}

impl Descriptor {
    fn set(&mut self, name: Name, value: &Value<'_>) -> Result<()> {
        fn many<T>(values: &[T]) -> (i64, *const c_void) {
            (values.len() as i64, values.as_ptr().cast())
        }
        fn one<T>(value: &T) -> (i64, *const c_void) {
            many(std::slice::from_ref(value))
        }
        let parts = match *value {
            Value::Part(part) => std::slice::from_ref(part),
            Value::Parts(parts) => parts,
            _ => &[],
        };
        self.parts.extend_from_slice(parts);
        let raw_parts: Vec<_> = parts.iter().map(|part| part.raw).collect();
        let (kind, (count, values)) = match value {
            Value::Flag(flag) => (CUDNN_TYPE_BOOLEAN, one(flag)),
            Value::Integers(integers) => (CUDNN_TYPE_INT64, many(integers)),
            Value::Float(number) => (CUDNN_TYPE_FLOAT, one(number)),
            Value::Double(number) => (CUDNN_TYPE_DOUBLE, one(number)),
            Value::Addresses(addresses) => (CUDNN_TYPE_VOID_PTR, many(addresses)),
            Value::DataType(data_type) => (CUDNN_TYPE_DATA_TYPE, one(data_type)),
            Value::Convolution(mode) => (CUDNN_TYPE_CONVOLUTION_MODE, one(mode)),
            Value::Pointwise(mode) => (CUDNN_TYPE_POINTWISE_MODE, one(mode)),
            Value::Heuristic(mode) => (CUDNN_TYPE_HEUR_MODE, one(mode)),
            Value::Handle(handle) => (CUDNN_TYPE_HANDLE, one(&handle.raw)),
            Value::Part(_) | Value::Parts(_) => (CUDNN_TYPE_BACKEND_DESCRIPTOR, many(&raw_parts)),
        };
        // SAFETY: `values` points to `count` values of the type that `kind` names.
        check(format_args!("set {name:?}"), unsafe {
            sys::cudnnBackendSetAttribute(self.raw, name, kind, count, values)
        })
    }

    /// Fills the start of `values`, and returns how many the attribute has, up to their number.
    ///
    /// # Safety
    /// `T` is the type that `kind` names, and descriptors among `values` are alive.
    unsafe fn get<T>(&self, name: Name, kind: sys::cudnnBackendAttributeType_t, values: &mut [T]) -> Result<usize> {
        let (room, mut count) = (values.len() as i64, 0);
        // SAFETY: the caller's promise; cuDNN writes at most `room` values.
        check(format_args!("read {name:?}"), unsafe {
            sys::cudnnBackendGetAttribute(self.raw, name, kind, room, &mut count, values.as_mut_ptr().cast())
        })?;
        Ok(count.clamp(0, room) as usize)
    }

    pub(super) fn integer(&self, name: Name) -> Result<i64> {
        let mut value = [0i64];
        // SAFETY: the type matches.
        unsafe { self.get(name, CUDNN_TYPE_INT64, &mut value) }.map(|_| value[0])
    }

    /// An engine's numerical notes, as numbers, since a newer cuDNN may have more than the bindings know.
    pub(super) fn numerical_notes(&self) -> Result<Vec<u32>> {
        let mut notes = [0u32; sys::cudnnBackendNumericalNote_t::CUDNN_NUMERICAL_NOTE_TYPE_COUNT as usize];
        // SAFETY: a note is a C enum of 32 bits.
        let count = unsafe { self.get(Name::CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, &mut notes) }?;
        Ok(notes[..count].into())
    }

    /// Has cuDNN fill in as many of `blanks` as the attribute has values.
    pub(super) fn fill(self: &Rc<Self>, name: Name, mut blanks: Vec<Self>) -> Result<Vec<Rc<Self>>> {
        let mut raw: Vec<_> = blanks.iter().map(|blank| blank.raw).collect();
        // SAFETY: the type matches, and `blanks` keeps the descriptors alive.
        blanks.truncate(unsafe { self.get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut raw) }?);
        blanks.iter_mut().for_each(|blank| blank.parts.push(self.clone()));
        Ok(blanks.into_iter().map(Rc::new).collect())
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is alive, and whatever referred to it held an `Rc`.
        unsafe { sys::cudnnBackendDestroyDescriptor(self.raw) };
    }
}
