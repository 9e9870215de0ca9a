//! Packs weights and runs calls on a GPU.

use std::sync::OnceLock;

use purlin_core::internal::{Memory, fence};
use purlin_core::{Gpu, Result, ViewMut};
use purlin_matmul::engine::{self, Addresses, Problem};
use purlin_matmul::internal::{Destination, Matrix, Rearrange, ResidualOrder, Side};

use crate::call::{Addend, Call, Factor, RightFactor};
use crate::channel;
use crate::layer::BoundWeights;
use crate::planner::Schedule;

#[derive(Debug)]
pub(crate) struct PackedWeights {
    gpu: Gpu,
    problem: Problem,
    channels: Option<[usize; 4]>,
    packed: engine::PackedWeights,
    /// The channel layer's own layout. It is made when the first teaching variant is planned.
    unpacked: OnceLock<(Rearrange, Memory)>,
}

/// Packed weights, with N and K each as the two axes of `sizes`.
fn nested(exact: Matrix, problem: &Problem, sizes: [usize; 4]) -> Side<4> {
    let pitch = exact.strides[1] as usize;
    Side { address: exact.address, strides: [sizes[1] * pitch, pitch, sizes[3], 1], dtype: problem.dtype }
}

impl PackedWeights {
    pub(crate) fn allocate(gpu: &Gpu, problem: &Problem, channels: Option<[usize; 4]>, has_bias: bool) -> Result<Self> {
        let packed = engine::PackedWeights::allocate(
            gpu,
            [1, problem.n, problem.k],
            problem.dtype,
            problem.precision,
            has_bias,
        )?;
        Ok(Self { gpu: gpu.clone(), problem: *problem, channels, packed, unpacked: OnceLock::new() })
    }

    pub(crate) fn fill(&mut self, weights: &BoundWeights<'_>) -> Result<()> {
        let source =
            Side { address: weights.values.address(), strides: weights.strides, dtype: weights.values.dtype() };
        // SAFETY: the weights and the bias were bound to this GPU at the sizes that were allocated; the fence is below.
        unsafe {
            self.packed.fill(self.problem.k, weights.bias, |rearrange, exact| {
                rearrange.launch(source, nested(exact, &self.problem, weights.sizes), weights.sizes)
            })
        }?;
        self.unpacked.get().map_or(Ok(()), |unpacked| self.unpack_into(unpacked))?;
        fence(&self.gpu)
    }

    fn unpack_into(&self, (rearrange, memory): &(Rearrange, Memory)) -> Result<()> {
        let Some([out_channels, in_channels, in_neurons, out_neurons]) = self.channels else { return Ok(()) };
        let sizes = [out_neurons, out_channels, in_channels, in_neurons];
        let strides = [1, self.problem.k * out_neurons, in_neurons * out_neurons, out_neurons];
        let target = Side { address: memory.address(), strides, dtype: self.problem.dtype };
        // SAFETY: `memory` holds `n * k` values of the layer's type, which these strides visit once each.
        unsafe { rearrange.launch(nested(self.packed.exact(), &self.problem, sizes), target, sizes) }
    }

    /// Makes the copy that the teaching variants read.
    pub(crate) fn unpack(&self) -> Result<()> {
        if self.unpacked.get().is_none() {
            let bytes = self.problem.n * self.problem.k * self.problem.dtype.size_bytes();
            let unpacked = (Rearrange::load(&self.gpu)?, Memory::zeroed(&self.gpu, bytes)?);
            self.unpack_into(&unpacked)?;
            self.unpacked.get_or_init(|| unpacked);
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Launcher {
    gpu: Gpu,
    /// With a teaching variant, this takes only the inputs that have gaps.
    product: engine::Launcher,
    channel: Option<channel::Launcher>,
}

impl Launcher {
    pub(crate) fn new(gpu: &Gpu, problem: &Problem, schedule: Schedule) -> Result<Self> {
        match schedule {
            Schedule::Product(schedule) => {
                Ok(Self { gpu: gpu.clone(), product: engine::Launcher::new(gpu, schedule)?, channel: None })
            }
            Schedule::Channel(schedule) => Ok(Self {
                gpu: gpu.clone(),
                product: engine::Launcher::new(gpu, engine::fallback(problem, gpu.info())?)?,
                channel: Some(channel::Launcher::new(gpu, schedule)?),
            }),
        }
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub(crate) fn variant(&self) -> &str {
        self.channel.as_ref().map_or(self.product.schedule().variant(), |channel| &channel.schedule.variant.name)
    }

    pub(crate) fn reads_unpacked_weights(&self) -> bool {
        self.channel.is_some()
    }

    /// `scratch` has the schedule's size and is aligned to 256 bytes.
    pub(crate) fn run(
        &self,
        call: &mut Call<'_>,
        w: RightFactor<'_, PackedWeights>,
        scratch: ViewMut<'_>,
    ) -> Result<()> {
        let factor = |factor: &Factor<'_>| Matrix::new(factor.values.address(), factor.strides);
        let (w, weights) = match w {
            RightFactor::Packed(weights) => (weights.packed.exact(), Some(weights)),
            RightFactor::Plain(w) => (factor(&w), None),
        };
        let (x, packed) = (factor(&call.x), weights.map(|weights| &weights.packed));
        let to = destination(call, packed.and_then(engine::PackedWeights::bias));
        let teaching = self.channel.as_ref().zip(weights.and_then(|weights| weights.unpacked.get()));
        // SAFETY: the operands were bound to this GPU at the problem's sizes, and Y is borrowed exclusively.
        unsafe {
            match teaching.filter(|_| call.x.strides[1..] == [call.x.values.shape()[2], 1]) {
                Some((channel, (_, unpacked))) => channel.run(x.address, unpacked.address(), to),
                None => self.product.run(Addresses { x, image_strides: [0; 2], w, packed, to }, scratch.address()),
            }
        }
    }
}

fn destination(call: &Call<'_>, bias: Option<(u64, usize)>) -> Destination {
    let like_y = |address, [batch, row, column]: [usize; 3]| {
        Matrix::new(address, [if call.y.shape()[0] == 1 { 0 } else { batch }, row, column])
    };
    let y = like_y(call.y.address(), call.y.strides());
    let residual = match call.addend {
        Addend::Nothing => None,
        Addend::Residual(residual, order) => Some((like_y(residual.address(), residual.strides()), 1.0, order)),
        Addend::OldOutput(beta) => Some((y, beta, ResidualOrder::BeforeActivation)),
    };
    Destination::new(y, call.y.dtype()).finished(call.alpha, bias, call.activation, residual)
}
