//! Makes a finished result a tensor, and a node of candle's graph if a gradient may be asked of it.

use std::sync::{Mutex, PoisonError};

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, CudaStorage, CustomOp3, Error, Layout, Result, Shape, Storage, Tensor};

/// One for each operand. candle needs that of every operand which it tracks.
pub(crate) type Gradients = [Option<Tensor>; 3];

pub(crate) fn untracked(storage: Storage, shape: &[usize]) -> Tensor {
    Tensor::from_storage(storage, shape, BackpropOp::none(), false)
}

/// `backward` gets the result and its gradient. An operation with fewer operands repeats one.
pub(crate) fn tracked(
    storage: Storage,
    shape: &[usize],
    [a, b, c]: [&Tensor; 3],
    backward: impl Fn(&Tensor, &Tensor) -> crate::error::Result<Gradients> + Send + Sync + 'static,
) -> Result<Tensor> {
    if !(a.track_op() || b.track_op() || c.track_op()) {
        return Ok(untracked(storage, shape));
    }
    a.apply_op3(b, c, Finished { storage: Mutex::new(Some(storage)), shape: shape.into(), backward })
}

/// A result of `input`, for which `backward` fails if it would need a gradient.
pub(crate) fn without_gradient(op: &'static str, storage: Storage, shape: &[usize], input: &Tensor) -> Result<Tensor> {
    tracked(storage, shape, [input; 3], move |_, _| Err(Error::BackwardNotSupported { op }.into()))
}

/// An operation whose forward pass has run already, and only hands over its result.
struct Finished<Backward> {
    storage: Mutex<Option<Storage>>,
    shape: Shape,
    backward: Backward,
}

impl<Backward> Finished<Backward> {
    fn take(&self) -> Option<Storage> {
        self.storage.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// A method that ignores its operands.
macro_rules! hand_over {
    ($method:ident, $S:ty, $Variant:ident) => {
        fn $method(&self, _: &$S, _: &Layout, _: &$S, _: &Layout, _: &$S, _: &Layout) -> Result<($S, Shape)> {
            let Some(Storage::$Variant(storage)) = self.take() else { candle_core::bail!("the result is elsewhere") };
            Ok((storage, self.shape.clone()))
        }
    };
}

impl<Backward: Fn(&Tensor, &Tensor) -> crate::error::Result<Gradients>> CustomOp3 for Finished<Backward> {
    fn name(&self) -> &'static str {
        "purlin"
    }

    hand_over!(cpu_fwd, CpuStorage, Cpu);
    hand_over!(cuda_fwd, CudaStorage, Cuda);

    fn bwd(
        &self,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        result: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        Ok((self.backward)(&result.detach(), &gradient.detach())?.into())
    }
}
