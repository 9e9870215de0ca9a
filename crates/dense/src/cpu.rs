//! The CPU path: binds layers and products to the shared matrix product.

use purlin_core::internal::vector::MAX_LANES;
use purlin_core::internal::{Memory, element_count, simd_level};
use purlin_core::{Cpu, DType, Float, Result, ViewMut, with_float};
use purlin_gemm_cpu::{self as cpu, Left, Matrices, Outputs, Panels, Product, Right, Skinny, Tensor};
use purlin_gemm_cuda::Problem;

use crate::call::{Addend, Call, Factor, RightFactor};
use crate::layer::BoundWeights;

/// Panels of the layer's type, and an f32 bias.
#[derive(Debug)]
pub(crate) struct PackedWeights {
    cpu: Cpu,
    dtype: DType,
    layout: Panels,
    panels: Memory,
    /// Empty if there is none, and otherwise padded by a vector.
    bias: Memory,
}

impl PackedWeights {
    /// The panels' layout, and the bytes of the panels and of a bias.
    pub(crate) fn sizes(cpu: &Cpu, problem: &Problem) -> Result<(Panels, [usize; 2])> {
        let layout = Panels::for_right(cpu, [1, problem.n, problem.k]);
        let len = element_count("the packed weights", &layout.shape())?;
        Ok((layout, [len * problem.dtype.size_bytes(), (problem.n + MAX_LANES) * size_of::<f32>()]))
    }

    pub(crate) fn allocate(cpu: &Cpu, problem: &Problem, has_bias: bool) -> Result<Self> {
        let (layout, [panel_bytes, bias_bytes]) = Self::sizes(cpu, problem)?;
        let (panels, bias) =
            (Memory::zeroed(cpu, panel_bytes)?, Memory::zeroed(cpu, usize::from(has_bias) * bias_bytes)?);
        Ok(Self { cpu: cpu.clone(), dtype: problem.dtype, layout, panels, bias })
    }

    pub(crate) fn fill(&mut self, weights: &BoundWeights<'_>) {
        with_float!(self.dtype, T => self.fill_panels::<T>(weights), _ => unreachable!("a layer's type is a float"));
        if let Some(bias) = weights.bias {
            with_float!(bias.values.dtype(), T => {
                for (slot, offset) in self.bias.host_mut::<f32>().iter_mut().zip(bias.offsets()) {
                    *slot = Float::to_f32(bias.values.host::<T>()[offset]);
                }
            }, _ => unreachable!("the bias is bound as floats"));
        }
    }

    fn fill_panels<T: Float>(&mut self, weights: &BoundWeights<'_>) {
        let (BoundWeights { values, sizes, strides, .. }, slots) = (weights, self.panels.host_mut::<T>());
        let converts = values.dtype() == T::DTYPE
            || values.dtype() != DType::F64 && [values.dtype(), T::DTYPE].contains(&DType::F32);
        if converts && sizes[1] <= 2 && sizes[2] == 1 {
            let tensor = Tensor::of_input(values, [0, strides[1], strides[0], strides[3]]);
            return self.layout.pack(&self.cpu, slots, tensor, sizes[1]);
        }
        with_float!(values.dtype(), Stored => {
            let values = values.host::<Stored>();
            let weight = |offset: usize| T::from_f64(Float::to_f64(values[offset]));
            self.layout.fill(&self.cpu, slots, |n| weights.row_offset(n), || weights.k_offsets(), weight);
        }, _ => unreachable!("weights are bound as floats"));
    }

    fn right(&self) -> Right<'_> {
        let bias = self.bias.host();
        with_float!(self.dtype, T => match self.dtype {
            DType::F32 => Right::Packed { panels: self.panels.host(), bias },
            _ => Right::Narrow { panels: Tensor::of_slice(self.panels.host::<T>(), [0; 4]), bias },
        }, _ => unreachable!("a layer's type is a float"))
    }
}

#[derive(Debug)]
enum Method {
    Panels(Product),
    Skinny(Skinny),
}

/// One problem, cut into tasks.
#[derive(Debug)]
pub(crate) struct Tasks {
    cpu: Cpu,
    method: Method,
    gated: bool,
}

/// A batch of matrices as a batch of images of one row.
fn as_images([batch, row, column]: [usize; 3]) -> [usize; 4] {
    [batch, 0, row, column]
}

fn tensor<'a>(factor: &Factor<'a>) -> Tensor<'a> {
    Tensor::of_input(&factor.values, as_images(factor.strides))
}

impl Tasks {
    pub(crate) fn new(cpu: &Cpu, problem: &Problem) -> Self {
        let (sizes, plain_x) =
            ([problem.m, problem.n, problem.k], problem.dtype == DType::F32 && !problem.x.transposed);
        let packed = problem.packed.then_some(problem.dtype);
        let by_panels =
            || Product::new(cpu, Matrices::Batch(problem.batch), sizes, plain_x, packed == Some(DType::F32));
        let method =
            Skinny::new(cpu, problem.batch, sizes, packed).map_or_else(|| Method::Panels(by_panels()), Method::Skinny);
        Self { cpu: cpu.clone(), method, gated: problem.gated }
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        match &self.method {
            Method::Panels(product) => product.scratch_bytes(),
            Method::Skinny(product) => product.scratch_bytes(),
        }
    }

    /// `call` and `w` were bound to the problem that these tasks were made for, whose output is not empty.
    pub(crate) fn run(
        &self,
        call: &mut Call<'_>,
        w: RightFactor<'_, PackedWeights>,
        scratch: ViewMut<'_>,
    ) -> Result<()> {
        let w = match w {
            RightFactor::Packed(w) => w.right(),
            RightFactor::Plain(w) => Right::Plain(tensor(&w)),
        };
        let addend = match call.addend {
            Addend::Nothing => cpu::Addend::Nothing,
            Addend::Residual(values, order) => {
                cpu::Addend::Residual(Tensor::of_input(&values, as_images(values.strides())), order)
            }
            Addend::OldOutput(beta) => cpu::Addend::OldOutput(beta),
        };
        let (strides, image) = (as_images(call.y.strides()), [1, call.y.shape()[1]]);
        let epilogue = (call.alpha, addend, call.activation);
        let outputs = Outputs::new(simd_level(&self.cpu), (&mut call.y, strides), image, epilogue);
        let outputs = if self.gated { outputs.gated() } else { outputs };
        let bias = call.bias.map(|bias| Tensor::of_input(&bias, [0, 0, 0, bias.strides()[0]]));
        let outputs = bias.into_iter().fold(outputs, Outputs::with_bias);
        // SAFETY: the output was bound at the sizes of this product.
        unsafe {
            match &self.method {
                Method::Panels(product) => product.run(Left::Plain(tensor(&call.x)), w, &outputs, scratch),
                Method::Skinny(product) => product.run(tensor(&call.x), w, outputs, scratch),
            }
        }
    }
}
