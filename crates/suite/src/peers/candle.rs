//! candle on the CPU, as a second opinion and as a peer. `map_err(Error::foreign)` converts its errors.
#![forbid(unsafe_code)]

use std::ops::Range;

use candle_core::{Device, Tensor};
use purlin_core::{Cpu, DType, bf16, f16};
use purlin_harness::{Error, OperandSet, Result, Values};

use super::{Entrant, Peer};

/// Floating-point `values` as a tensor of `shape`, in their own type.
pub fn tensor(values: &Values, shape: &[usize]) -> Result<Tensor> {
    tensor_of(values, 0..values.len(), shape)
}

/// Like [`tensor`], for the elements in `range` alone.
pub fn tensor_of(values: &Values, range: Range<usize>, shape: &[usize]) -> Result<Tensor> {
    let tensor = purlin_core::with_float!(values.dtype(), T => {
        Tensor::from_slice(&values.as_slice::<T>()[range], shape, &Device::Cpu)
    }, _ => return Err(unsupported(values.dtype())));
    tensor.map_err(Error::foreign)
}

/// The elements of a floating-point tensor, in row-major order.
pub fn values(tensor: &Tensor) -> Result<Values> {
    let flat = tensor.flatten_all().map_err(Error::foreign)?;
    let values = match flat.dtype() {
        candle_core::DType::F16 => flat.to_vec1::<f16>().map(|all| Values::from_slice(&all)),
        candle_core::DType::BF16 => flat.to_vec1::<bf16>().map(|all| Values::from_slice(&all)),
        candle_core::DType::F32 => flat.to_vec1::<f32>().map(|all| Values::from_slice(&all)),
        _ => flat.to_vec1::<f64>().map(|all| Values::from_slice(&all)),
    };
    values.map_err(Error::foreign)
}

fn unsupported(dtype: DType) -> Error {
    Error::foreign(format_args!("candle is given no {dtype} tensors"))
}

/// Leaves candle out where a call would move so many `elements` one by one that it takes seconds.
pub(crate) fn check_time(elements: f64) -> Result<()> {
    const ELEMENTS_A_SECOND: f64 = 5e8;
    if elements > ELEMENTS_A_SECOND { Err(Error::foreign("a call of this size would take seconds")) } else { Ok(()) }
}

/// The peer `candle`, on as many threads as `cpu` has.
///
/// `prepare` makes the tensors, outside the time. It returns the call that is timed, whose result is laid out as ours.
pub fn peer<Call>(cpu: &Cpu, prepare: impl FnOnce() -> Result<Call>) -> Entrant
where
    Call: Fn() -> candle_core::Result<Tensor> + Sync + 'static,
{
    let pool = rayon::ThreadPoolBuilder::new().num_threads(cpu.threads()).build().map_err(Error::foreign);
    Entrant::new("candle", pool.and_then(|pool| Ok(Candle { pool, call: prepare()?, result: None })))
}

struct Candle<Call> {
    pool: rayon::ThreadPool,
    call: Call,
    result: Option<Tensor>,
}

impl<Call: Fn() -> candle_core::Result<Tensor> + Sync> Peer for Candle<Call> {
    fn run(&mut self, _: usize, _: usize, _: &mut OperandSet) -> Result<()> {
        // Freed first, so that the allocator can hand the same pages out again.
        self.result = None;
        self.result = Some(self.pool.install(&self.call).map_err(Error::foreign)?);
        Ok(())
    }

    fn output(&self, _: &OperandSet) -> Result<Values> {
        values(self.result.as_ref().ok_or_else(|| Error::foreign("candle has not run"))?)
    }
}
