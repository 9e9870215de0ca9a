//! Packs weights and runs calls on a GPU.

use purlin_core::internal::{fence, no_variant};
use purlin_core::{DType, Gpu, Result, ViewMut};
use purlin_gemm_cuda::{self as engine, Addresses, Destination, Launcher, MAX_TILE_COLUMNS, Matrix, Problem, Schedule};
use purlin_layer::internal::ResidualOrder;
use purlin_layout::{Rearrange, Side};

use crate::call::{Addend, Call, Factor, RightFactor};
use crate::layer::BoundWeights;

#[derive(Debug)]
pub(crate) struct PackedWeights {
    gpu: Gpu,
    problem: Problem,
    packed: engine::PackedWeights,
}

impl PackedWeights {
    pub(crate) fn allocate(
        gpu: &Gpu,
        problem @ &Problem { n, k, dtype, precision, .. }: &Problem,
        has_bias: bool,
    ) -> Result<Self> {
        let packed = engine::PackedWeights::allocate(gpu, [1, n, k], dtype, precision, has_bias)?;
        Ok(Self { gpu: gpu.clone(), problem: *problem, packed })
    }

    pub(crate) fn fill(&mut self, &BoundWeights { values, sizes, strides, bias }: &BoundWeights<'_>) -> Result<()> {
        let source = Side { address: values.address(), strides, dtype: values.dtype() };
        let bias = bias.map(|bias| {
            (Side { address: bias.values.address(), strides: bias.strides(), dtype: bias.values.dtype() }, bias.sizes)
        });
        // SAFETY: the weights and the bias were bound to this GPU at the sizes that were allocated; the fence is below.
        unsafe {
            self.packed.fill(self.problem.k, bias, |rearrange, exact| {
                let pitch = exact.row_stride as usize;
                let strides = [sizes[1] * pitch, pitch, sizes[3], 1];
                rearrange.launch(source, Side { address: exact.base, strides, dtype: self.problem.dtype }, sizes)
            })
        }?;
        fence(&self.gpu)
    }
}

/// All that a plan may launch.
#[derive(Debug)]
pub(crate) struct Launchers {
    /// The chosen schedule, and then any for the operands that it cannot take, which needs no scratch.
    in_order: Vec<Launcher>,
    /// Copies a run's own bias behind the product's scratch, as f32 with room for whole tiles.
    bias_copier: Option<Rearrange>,
}

impl Launchers {
    pub(crate) fn new(gpu: &Gpu, schedules: Vec<Schedule>, takes_bias: bool) -> Result<Self> {
        let in_order = schedules.into_iter().map(|schedule| Launcher::new(gpu, schedule)).collect::<Result<_>>()?;
        Ok(Self { in_order, bias_copier: takes_bias.then(|| Rearrange::load(gpu)).transpose()? })
    }

    pub(crate) fn schedules(&self) -> impl Iterator<Item = &Schedule> {
        self.in_order.iter().map(Launcher::schedule)
    }

    fn chosen(&self) -> &Schedule {
        self.in_order[0].schedule()
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        let bias_bytes = (self.chosen().problem().n + MAX_TILE_COLUMNS) * size_of::<f32>();
        self.chosen().scratch_bytes() + if self.bias_copier.is_some() { bias_bytes } else { 0 }
    }

    /// `bias` is the address of a run's own.
    fn addresses(&self, call: &Call<'_>, w: RightFactor<'_, PackedWeights>, bias: Option<u64>) -> Addresses {
        let factor = |factor: &Factor<'_>| Matrix::new(factor.values.address(), factor.strides);
        let (w, split, bias) = match w {
            RightFactor::Packed(PackedWeights { packed, .. }) => (packed.exact(), packed.split(), packed.bias()),
            RightFactor::Plain(w) => (factor(&w), Default::default(), bias.map(|address| (address, 0))),
        };
        let to = destination(call, bias).gated(self.chosen().problem().gated);
        Addresses { x: factor(&call.x), image_strides: [0; 3], w, w_image_skip: 0, split, to }
    }

    fn taking(&self, operands: &Addresses) -> Option<&Launcher> {
        self.in_order.iter().find(|launcher| launcher.takes(operands))
    }

    pub(crate) fn variant_for(&self, call: &Call<'_>, w: RightFactor<'_, PackedWeights>) -> &'static str {
        self.taking(&self.addresses(call, w, None)).map_or(self.chosen(), Launcher::schedule).variant()
    }

    /// `scratch` has the size of [`Self::scratch_bytes`] and is aligned to 256 bytes.
    pub(crate) fn run(
        &self,
        call: &mut Call<'_>,
        w: RightFactor<'_, PackedWeights>,
        scratch: ViewMut<'_>,
    ) -> Result<()> {
        let mut bias = None;
        if let Some((copier, values)) = self.bias_copier.as_ref().zip(call.bias) {
            let address = *bias.insert(scratch.address() + self.chosen().scratch_bytes() as u64);
            let source = Side { address: values.address(), strides: values.strides(), dtype: values.dtype() };
            // SAFETY: the bias was bound to this GPU with N values, for which `scratch_bytes` left room there.
            unsafe { copier.launch(source, Side { address, strides: [1], dtype: DType::F32 }, values.shape()) }?;
        }
        let operands = self.addresses(call, w, bias);
        // SAFETY: the launcher takes the operands, which were bound to this GPU at the problem's sizes. Y is borrowed
        // exclusively, and this stream is ordered after the packing of the weights.
        unsafe { self.taking(&operands).ok_or_else(no_variant)?.run(operands, scratch.address()) }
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
