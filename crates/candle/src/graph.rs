//! Makes a finished result a tensor, and a node of candle's graph if a gradient may be asked of it.

use std::sync::{Mutex, PoisonError};

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, CudaStorage, CustomOp2, Error, Layout, Result, Shape, Storage, Tensor};

/// The gradients of two operands, given those operands and the result's gradient.
pub(crate) type Backward = Box<dyn Fn(&Tensor, &Tensor, &Tensor) -> Result<[Option<Tensor>; 2]> + Send + Sync>;

pub(crate) fn untracked(storage: Storage, shape: &[usize]) -> Tensor {
    Tensor::from_storage(storage, shape, BackpropOp::none(), false)
}

pub(crate) fn tracked(storage: Storage, shape: &[usize], [a, b]: [&Tensor; 2], backward: Backward) -> Result<Tensor> {
    a.apply_op2(b, Finished { storage: Mutex::new(Some(storage)), shape: shape.into(), backward })
}

/// A result of `input`, for which `backward` fails if it would need a gradient.
pub(crate) fn without_gradient(op: &'static str, storage: Storage, shape: &[usize], input: &Tensor) -> Result<Tensor> {
    tracked(storage, shape, [input, input], Box::new(move |_, _, _| Err(Error::BackwardNotSupported { op })))
}

/// An operation whose forward pass has run already, and only hands over its result.
struct Finished {
    storage: Mutex<Option<Storage>>,
    shape: Shape,
    backward: Backward,
}

impl Finished {
    fn take(&self) -> Option<Storage> {
        self.storage.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl CustomOp2 for Finished {
    fn name(&self) -> &'static str {
        "purlin"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        let Some(Storage::Cpu(storage)) = self.take() else { candle_core::bail!("the result is not on the CPU") };
        Ok((storage, self.shape.clone()))
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        let Some(Storage::Cuda(storage)) = self.take() else { candle_core::bail!("the result is not on a GPU") };
        Ok((storage, self.shape.clone()))
    }

    fn bwd(&self, a: &Tensor, b: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<(Option<Tensor>, Option<Tensor>)> {
        (self.backward)(a, b, gradient).map(Into::into)
    }
}
