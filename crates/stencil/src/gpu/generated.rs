//! Launches the kernel that the generator writes for a linear stencil.

use purlin_core::internal::{Kernel, Launch, UntypedKernel};
use purlin_core::{Gpu, Result};

use crate::generator::{Frame, Marching, Params, VECTOR_BYTES};
use crate::pass::Pass;
use crate::planner::generated::{INPUT, OUTPUT, weights};
use crate::problem::Problem;

#[derive(Debug)]
pub(super) struct Generated {
    kernel: Kernel<Params>,
    launch: Launch,
    frame: Frame,
    /// All but what the operands give.
    params: Box<Params>,
}

impl Generated {
    pub(super) fn load(gpu: &Gpu, problem: &Problem, marching: &Marching) -> Result<Self> {
        let mut params = Box::<Params>::default();
        params.set_uniforms(problem.dtype, &weights(problem));
        marching.cover.describe(&mut params);
        let kernel = UntypedKernel::compile(gpu, &[&marching.ptx(gpu.info())])?.swap_remove(0).typed()?;
        Ok(Self { kernel, launch: marching.cover.launch(), frame: marching.cover.region.frame, params })
    }

    /// Queues one step, on any views. The pass has no update.
    pub(super) fn launch(&self, problem: &Problem, pass: &Pass<'_>) -> Result<()> {
        let (bytes, mut params) = (problem.dtype.size_bytes(), (*self.params).clone());
        let in_bytes = |[shot, strides @ ..]: [usize; 4]| {
            let [plane, row, column] = self.frame.axes(strides);
            [shot, plane, row, column].map(|stride| (stride as u64).wrapping_mul(bytes as u64))
        };
        (params.input_strides, params.output_strides) =
            (in_bytes(pass.input.strides()), in_bytes(pass.output.strides()));
        // The kernel counts all positions from the input's first cell.
        let cut = problem
            .axes
            .iter()
            .zip(pass.output.strides().into_iter().skip(1))
            .map(|(axis, stride)| axis.origin().wrapping_mul(stride));
        let output =
            cut.fold(pass.output.address(), |address, cut| address.wrapping_sub(cut.wrapping_mul(bytes) as u64));
        (params.grids[INPUT], params.grids[OUTPUT]) = (pass.input.address(), output);
        let is_aligned = |address: u64, [outer @ .., column]: [usize; 4]| {
            let used = outer.iter().zip(problem.input_sizes()).filter(|&(_, size)| size > 1);
            let offsets = used.fold(address as usize, |all, (stride, _)| all | stride.wrapping_mul(bytes));
            u32::from(column == 1 && offsets.is_multiple_of(VECTOR_BYTES))
        };
        params.are_aligned =
            [is_aligned(pass.input.address(), pass.input.strides()), is_aligned(output, pass.output.strides())];
        // SAFETY: the kernel was written for this problem, and waits first. It reads cells within the input's sizes and
        // strides, writes those of the output that the problem names, and takes vectors only where told that it may.
        unsafe { self.kernel.launch(&self.launch, &params) }
    }
}
