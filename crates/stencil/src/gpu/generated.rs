//! Launches the kernels that the generator writes for a linear stencil.

use purlin_core::internal::{Kernel, UntypedKernel};
use purlin_core::{Gpu, Result};

use crate::generator::{Cover, Params, Side, SideParams, VECTOR_BYTES};
use crate::operands::{Addend, Value};
use crate::pass::{Pass, Update};
use crate::planner::generated::{Step, V, uniforms, update_uniforms};
use crate::problem::Problem;

#[derive(Debug)]
pub(super) struct Generated {
    /// Without an update, and with one.
    kernels: Vec<(Kernel<Params>, Cover)>,
    /// With the weights.
    params: Box<Params>,
}

impl Generated {
    pub(super) fn load(gpu: &Gpu, problem: &Problem, step: &Step) -> Result<Self> {
        let (mut params, both) = (Box::<Params>::default(), [&step.plain, &step.updating]);
        params.set_uniforms(problem.dtype, &uniforms(problem));
        let texts = both.map(|marching| marching.ptx(gpu.info()));
        let kernels = UntypedKernel::compile(gpu, &texts.each_ref().map(String::as_str))?.into_iter().zip(both);
        let kernels = kernels.map(|(kernel, marching)| Ok((kernel.typed()?, marching.cover.clone())));
        Ok(Self { kernels: kernels.collect::<Result<_>>()?, params })
    }

    /// Queues one step, on any views.
    pub(super) fn launch(&self, problem: &Problem, pass: &Pass<'_>) -> Result<()> {
        let ((kernel, cover), mut params) = (&self.kernels[usize::from(pass.update.is_some())], (*self.params).clone());
        cover.describe(&mut params);
        let (input, output) =
            ((pass.input.address(), pass.input.strides()), (pass.output.address(), pass.output.strides()));
        bind(&mut params, (problem, cover), Side::Input, input);
        bind(&mut params, (problem, cover), Side::Output, output);
        if let Some(Update { a, b_and_v, c }) = pass.update {
            let coefficients = [Some(a), b_and_v.map(|(b, _)| b), c];
            params.set_uniforms(problem.dtype, &update_uniforms(coefficients));
            for (nth, coefficient) in coefficients.into_iter().enumerate() {
                if let Some(Value::Field(field)) = coefficient {
                    bind(&mut params, (problem, cover), Side::Operand(nth), (field.address(), field.strides()));
                }
            }
            if let Some((_, v)) = b_and_v {
                let v = if let Addend::Grid(v) = v { (v.address(), v.strides()) } else { output };
                bind(&mut params, (problem, cover), Side::Operand(V), v);
            }
        }
        // SAFETY: the kernel was written for this problem, and waits first. It reads cells within the input's sizes and
        // strides, touches those of the other grids that the problem writes, and takes vectors only where told that it may.
        unsafe { kernel.launch(&cover.launch(), &params) }
    }
}

fn bind(params: &mut Params, (problem, cover): (&Problem, &Cover), side: Side, (address, strides): (u64, [usize; 4])) {
    let in_bytes @ [shot, along_axes @ ..] =
        strides.map(|stride| stride.wrapping_mul(problem.dtype.size_bytes()) as u64);
    // The kernel counts all positions from the input's first cell.
    let origin = |axis: usize| if side == Side::Input { 0 } else { problem.axes[axis].origin() as u64 };
    let address =
        (0..3).fold(address, |address, axis| address.wrapping_sub(origin(axis).wrapping_mul(along_axes[axis])));
    let used = in_bytes[..3].iter().zip(problem.input_sizes()).filter(|&(_, size)| size > 1);
    let offsets = used.fold(address, |all, (stride, _)| all | stride);
    let is_aligned = strides[3] == 1 && offsets.is_multiple_of(VECTOR_BYTES as u64);
    let [plane, row, column] = cover.region.frame.axes(along_axes);
    params.grids[side.index()] = address;
    params.sides[side.index()] =
        SideParams { strides: [shot, plane, row, column], is_aligned: is_aligned.into(), is_given: 1 };
}
