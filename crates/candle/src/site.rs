//! Lends candle's memory to Purlin's kernels, without a copy.

use std::cell::Cell;
use std::thread::ThreadId;

use candle_core::backend::BackendStorage;
use candle_core::{DType, Device, Storage, Tensor, WithDType};
use purlin_core::{AnyDevice, Cpu, View, ViewMut};

#[cfg(feature = "cuda")]
use crate::cuda;
use crate::error::{Result, invalid, shown};

/// A thread keeps the CPU's scratch up to this size, since clearing it anew can take longer than the call.
const MOST_KEPT_SCRATCH_BYTES: usize = 64 << 20;

thread_local! {
    static HOST_SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Evaluates `$body` with `$T` as the Rust type of one of candle's types that Purlin has too.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!($dtype, $T => $body, F16 purlin_core::f16, BF16 purlin_core::bf16, F32 f32, F64 f64, U32 u32)
    };
    ($dtype:expr, $T:ident => $body:expr, $($name:ident $element:ty),*) => {
        match $dtype {
            $(DType::$name => {
                type $T = $element;
                $body
            })*
            other => return Err($crate::site::unknown_type(other)),
        }
    };
}
#[cfg(feature = "cuda")]
pub(crate) use with_element;

pub(crate) fn unknown_type(dtype: DType) -> crate::error::Error {
    invalid("the tensor's type", dtype.as_str(), "a floating-point one of 16 to 64 bits")
}

/// The kernel crates' own refusal names a setting that these layers take from their tensors.
pub(crate) fn check_type(name: &'static str, tensor: &Tensor, expected: DType) -> Result<()> {
    if tensor.dtype() == expected { Ok(()) } else { Err(invalid(name, tensor.dtype().as_str(), expected.as_str())) }
}

/// u32 holds LSSC's words.
pub(crate) fn purlin_dtype(dtype: DType) -> Result<purlin_core::DType> {
    Ok(with_element!(dtype, T => <T as purlin_core::Element>::DTYPE))
}

/// The one stride that walks all these axes, if there is one.
pub(crate) fn merged_stride(sizes: &[usize], strides: &[usize]) -> Option<usize> {
    let long = || sizes.iter().zip(strides).filter(|&(&size, _)| size > 1);
    let merges = long().zip(long().skip(1)).all(|((_, &outer), (&size, &inner))| outer == size * inner);
    merges.then(|| long().next_back().map_or(0, |(_, &stride)| stride))
}

/// `tensor`, such that its first `axes` axes can be walked as one. It is copied only if their strides rule that out.
pub(crate) fn merge_leading(tensor: &Tensor, axes: usize) -> Result<Tensor> {
    let merges = merged_stride(&tensor.dims()[..axes], tensor.stride()).is_some();
    Ok(if merges { tensor.clone() } else { tensor.contiguous()? })
}

/// Tells apart the sites that cannot share a plan.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SiteKey {
    Cpu {
        threads: usize,
    },
    #[cfg(feature = "cuda")]
    Cuda(candle_core::cuda::DeviceId),
}

/// Put before some memory in a struct, it delays the freeing until other threads' streams are done with that memory.
#[derive(Debug, Default)]
pub(crate) struct Custody {
    #[cfg(feature = "cuda")]
    _wait: Option<cuda::WaitOnDrop>,
}

/// One of candle's devices, and the same as Purlin knows it.
pub(crate) struct Site<'a> {
    candle: &'a Device,
    pub(crate) device: AnyDevice,
    pub(crate) key: SiteKey,
}

impl<'a> Site<'a> {
    pub(crate) fn of(tensor: &'a Tensor) -> Result<Self> {
        let (device, key) = match tensor.device() {
            Device::Cpu => (AnyDevice::Cpu(Cpu::new()), SiteKey::Cpu { threads: Cpu::new().threads() }),
            #[cfg(feature = "cuda")]
            Device::Cuda(device) => (AnyDevice::Gpu(cuda::gpu(device)?), SiteKey::Cuda(device.id())),
            other => {
                let expected = "the CPU, or CUDA with purlin-candle's cuda feature";
                return Err(invalid("the device", format_args!("{:?}", other.location()), expected));
            }
        };
        Ok(Self { candle: tensor.device(), device, key })
    }

    /// This thread, if it has a stream to itself. It belongs in the key of a plan that has memory of its own.
    pub(crate) fn stream_owner(&self) -> Option<ThreadId> {
        #[cfg(feature = "cuda")]
        if cuda::per_thread_stream(&self.device).is_some() {
            return Some(std::thread::current().id());
        }
        None
    }

    /// For memory that only the `owner` uses, or without one any thread.
    pub(crate) fn custody(
        &self,
        #[cfg_attr(not(feature = "cuda"), expect(unused))] owner: Option<ThreadId>,
    ) -> Custody {
        Custody {
            #[cfg(feature = "cuda")]
            _wait: cuda::per_thread_stream(&self.device).map(|stream| cuda::WaitOnDrop::new(stream, owner)),
        }
    }

    /// Puts all that any thread has queued before all that any thread will queue.
    pub(crate) fn order_threads(&self) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Some(stream) = cuda::per_thread_stream(&self.device) {
            cuda::wait_for_all_threads(stream)?;
        }
        Ok(())
    }

    fn check_device(&self, tensor: &Tensor) -> Result<()> {
        if tensor.device().same_device(self.candle) {
            return Ok(());
        }
        let (lhs, rhs) = (self.candle.location(), tensor.device().location());
        Err(candle_core::Error::DeviceMismatchBinaryOp { lhs, rhs, op: "purlin" }.bt().into())
    }

    /// Gives `body` a view of `tensor`, with its shape and strides.
    pub(crate) fn read<R>(&self, tensor: &Tensor, body: impl FnOnce(View<'_>) -> Result<R>) -> Result<R> {
        self.read_as(tensor, tensor.dims(), tensor.stride(), body)
    }

    /// The same, with these axes from the tensor's first element on.
    pub(crate) fn read_as<R>(
        &self,
        tensor: &Tensor,
        sizes: &[usize],
        strides: &[usize],
        body: impl FnOnce(View<'_>) -> Result<R>,
    ) -> Result<R> {
        self.check_device(tensor)?;
        let (storage, layout) = tensor.storage_and_layout();
        // candle lets an empty tensor start anywhere.
        let offset = if sizes.contains(&0) { 0 } else { layout.start_offset() };
        let body = |whole: View<'_>| body(whole.strided(offset, sizes, strides)?);
        match (&*storage, &self.device) {
            #[cfg(feature = "cuda")]
            (Storage::Cuda(storage), AnyDevice::Gpu(gpu)) => cuda::read(gpu, storage, body),
            (Storage::Cpu(storage), _) => {
                body(with_element!(tensor.dtype(), T => T::cpu_storage_as_slice(storage)?.into()))
            }
            _ => unreachable!("a site is made only for the devices above"),
        }
    }

    pub(crate) fn read_optional<R>(
        &self,
        tensor: Option<&Tensor>,
        body: impl FnOnce(Option<View<'_>>) -> Result<R>,
    ) -> Result<R> {
        match tensor {
            Some(tensor) => self.read(tensor, |view| body(Some(view))),
            None => body(None),
        }
    }

    /// New memory for a row-major tensor. `body` gets a flat view of it, and must write every element.
    pub(crate) fn write(
        &self,
        dtype: DType,
        shape: &[usize],
        body: impl FnOnce(ViewMut<'_>) -> Result<()>,
    ) -> Result<Storage> {
        self.write_and(dtype, shape, body).map(|(storage, ())| storage)
    }

    /// Like [`Self::write`], and passes on what `body` returns.
    pub(crate) fn write_and<R>(
        &self,
        dtype: DType,
        shape: &[usize],
        body: impl FnOnce(ViewMut<'_>) -> Result<R>,
    ) -> Result<(Storage, R)> {
        let storage = self.allocate(dtype, shape)?;
        self.change(storage, body)
    }

    /// Like [`Self::write_and`], where the memory starts as a copy of `initial`.
    pub(crate) fn update<R>(
        &self,
        initial: &Tensor,
        body: impl FnOnce(ViewMut<'_>) -> Result<R>,
    ) -> Result<(Storage, R)> {
        self.check_device(initial)?;
        let mut copy = self.allocate(initial.dtype(), initial.dims())?;
        match (&*initial.storage_and_layout().0, &mut copy) {
            _ if initial.elem_count() == 0 => {}
            (Storage::Cuda(source), Storage::Cuda(copy)) => source.copy_strided_src(copy, 0, initial.layout())?,
            (Storage::Cpu(source), Storage::Cpu(copy)) => source.copy_strided_src(copy, 0, initial.layout())?,
            _ => unreachable!("the devices were compared"),
        }
        self.change(copy, body)
    }

    /// On a GPU its contents are undefined.
    fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Storage> {
        let no_room = || invalid("the output's shape", shown(shape), "one that the free memory holds");
        let bytes = shape.iter().try_fold(dtype.size_in_bytes(), |bytes, &size| bytes.checked_mul(size.max(1)));
        let len = bytes.map(|_| shape.iter().product()).ok_or_else(no_room)?;
        #[cfg(feature = "cuda")]
        if let Device::Cuda(device) = self.candle {
            return cuda::allocate(device, dtype, len);
        }
        Ok(Storage::Cpu(with_element!(dtype, T => {
            T::to_cpu_storage_owned(bytemuck::allocation::try_zeroed_vec(len).map_err(|()| no_room())?)
        })))
    }

    fn change<R>(&self, storage: Storage, body: impl FnOnce(ViewMut<'_>) -> Result<R>) -> Result<(Storage, R)> {
        match (storage, &self.device) {
            #[cfg(feature = "cuda")]
            (Storage::Cuda(mut storage), AnyDevice::Gpu(gpu)) => {
                cuda::change(gpu, &mut storage, body).map(|result| (Storage::Cuda(storage), result))
            }
            (Storage::Cpu(storage), _) => with_element!(storage.dtype(), T => {
                let mut values = T::cpu_storage_data(storage)?;
                body((&mut values).into()).map(|result| (Storage::Cpu(T::to_cpu_storage_owned(values)), result))
            }),
            _ => unreachable!("it was allocated here"),
        }
    }

    /// Gives `body` working memory of at least this size.
    pub(crate) fn scratch<R>(&self, bytes: usize, body: impl FnOnce(ViewMut<'_>) -> Result<R>) -> Result<R> {
        #[cfg(feature = "cuda")]
        if let AnyDevice::Gpu(gpu) = &self.device {
            return cuda::scratch(gpu, bytes, body);
        }
        // It is taken out, since rayon may run another call on this thread meanwhile.
        let mut scratch = HOST_SCRATCH.try_with(Cell::take).unwrap_or_default();
        if scratch.len() < bytes {
            drop(scratch);
            let no_room = |()| invalid("the scratch", format_args!("{bytes} bytes"), "within the free memory");
            scratch = bytemuck::allocation::try_zeroed_vec(bytes).map_err(no_room)?;
        }
        let result = body((&mut scratch).into());
        if scratch.len() <= MOST_KEPT_SCRATCH_BYTES {
            // That fails only while the thread ends.
            let _ = HOST_SCRATCH.try_with(|kept| kept.set(scratch));
        }
        result
    }
}
