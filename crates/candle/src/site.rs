//! Lends candle's memory to Purlin's kernels, without a copy.

use candle_core::{DType, Device, Storage, Tensor, WithDType};
use purlin_core::internal::{Dims, element_count, invalid, too_large};
use purlin_core::{AnyDevice, Cpu, View, ViewMut};

use crate::error::Result;

/// Evaluates `$body` with `$T` as the Rust type of one of candle's types that Purlin has too.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $crate::site::purlin_dtype($dtype)? {
            dtype => purlin_core::internal::with_float!(dtype, $T => $body, _ => {
                type $T = u32;
                $body
            }),
        }
    };
}
#[cfg(feature = "cuda")]
pub(crate) use with_element;

/// The kernel crates' own refusal names a setting that these layers take from their tensors.
pub(crate) fn check_type(name: &'static str, tensor: &Tensor, expected: DType) -> Result<()> {
    if tensor.dtype() == expected {
        Ok(())
    } else {
        Err(invalid(name, tensor.dtype().as_str(), expected.as_str()).into())
    }
}

/// u32 holds LSSC's words.
pub(crate) fn purlin_dtype(dtype: DType) -> Result<purlin_core::DType> {
    Ok(match dtype {
        DType::F16 => purlin_core::DType::F16,
        DType::BF16 => purlin_core::DType::BF16,
        DType::F32 => purlin_core::DType::F32,
        DType::F64 => purlin_core::DType::F64,
        DType::U32 => purlin_core::DType::U32,
        other => {
            return Err(invalid("the tensor's type", other.as_str(), "a floating-point one of 16 to 64 bits").into());
        }
    })
}

/// `tensor`, such that its first `axes` axes can be walked as one. It is copied only if their strides rule that out.
pub(crate) fn merge_leading(tensor: &Tensor, axes: usize) -> Result<Tensor> {
    let long = || tensor.dims().iter().zip(tensor.stride()).take(axes).filter(|&(&size, _)| size > 1);
    let merges = long().zip(long().skip(1)).all(|((_, &outer), (&size, &inner))| outer == size * inner);
    Ok(if merges { tensor.clone() } else { tensor.contiguous()? })
}

/// One of candle's devices, and the same as Purlin knows it.
pub(crate) struct Site<'a> {
    candle: &'a Device,
    pub(crate) device: AnyDevice,
}

impl<'a> Site<'a> {
    pub(crate) fn of(tensor: &'a Tensor) -> Result<Self> {
        let device = match tensor.device() {
            Device::Cpu => AnyDevice::Cpu(Cpu::new()),
            #[cfg(feature = "cuda")]
            Device::Cuda(cuda) => AnyDevice::Gpu(crate::cuda::gpu(cuda)?),
            other => {
                let expected = "the CPU, or CUDA with purlin-candle's cuda feature";
                return Err(invalid("the device", format_args!("{:?}", other.location()), expected).into());
            }
        };
        Ok(Self { candle: tensor.device(), device })
    }

    /// Gives `body` a view of `tensor`, with its shape and strides.
    pub(crate) fn read<R>(&self, tensor: &Tensor, body: impl FnOnce(View<'_>) -> Result<R>) -> Result<R> {
        if !tensor.device().same_device(self.candle) {
            let (lhs, rhs) = (self.candle.location(), tensor.device().location());
            return Err(candle_core::Error::DeviceMismatchBinaryOp { lhs, rhs, op: "purlin" }.bt().into());
        }
        let (storage, layout) = tensor.storage_and_layout();
        // candle lets an empty tensor start anywhere.
        let offset = if tensor.elem_count() == 0 { 0 } else { layout.start_offset() };
        let body = |whole: View<'_>| body(whole.strided(offset, layout.dims(), layout.stride())?);
        match (&*storage, &self.device) {
            #[cfg(feature = "cuda")]
            (Storage::Cuda(storage), AnyDevice::Gpu(gpu)) => crate::cuda::read(gpu, storage, body),
            (Storage::Cpu(storage), _) => {
                with_element!(tensor.dtype(), T => body(T::cpu_storage_as_slice(storage)?.into()))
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
        let len = element_count("the output's shape", shape)?;
        #[cfg(feature = "cuda")]
        if let (Device::Cuda(cuda), AnyDevice::Gpu(gpu)) = (self.candle, &self.device) {
            return crate::cuda::write(cuda, gpu, dtype, len, body);
        }
        let no_room = |()| too_large("the output's shape", Dims(shape), "what the free memory holds");
        with_element!(dtype, T => {
            let mut values = bytemuck::allocation::try_zeroed_vec::<T>(len).map_err(no_room)?;
            let result = body((&mut values).into())?;
            Ok((Storage::Cpu(T::to_cpu_storage_owned(values)), result))
        })
    }
}
