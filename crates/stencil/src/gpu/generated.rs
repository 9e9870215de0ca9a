//! Launches the kernels that the generator writes for a linear stencil.

use purlin_core::internal::{Kernel, UntypedKernel};
use purlin_core::{Gpu, Result};

use crate::channels;
use crate::generator::{Cover, Params, Side, SideParams};
use crate::operands::{Addend, Value};
use crate::pass::{Pass, Update};
use crate::planner::generated::Step;
use crate::planner::linear::{V, uniforms, update_uniforms};
use crate::planner::{Fused, Schedule, VECTOR_BYTES};
use crate::problem::Problem;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Task {
    Steps(usize),
    Update,
    /// One step, where pixels follow each other without gaps.
    MergedChannels,
}

#[derive(Debug)]
pub(super) struct Generated {
    kernels: Vec<(Task, Kernel<Params>, Cover)>,
    uniforms: Vec<f64>,
    merged: Option<Problem>,
}

impl Generated {
    pub(super) fn load(gpu: &Gpu, problem: &Problem, schedule: &Schedule) -> Result<Self> {
        let single = schedule.generated.iter().flat_map(|Step { plain, updating, merged }| {
            let merged = merged.iter().map(|merged| (Task::MergedChannels, merged));
            [(Task::Steps(1), plain), (Task::Update, updating)].into_iter().chain(merged)
        });
        let fused = schedule.fused.iter().filter_map(|pass| match pass {
            Fused::Generated(steps, marching) => Some((Task::Steps(*steps), marching)),
            Fused::Tiled(_) => None,
        });
        let ways: Vec<_> = fused.chain(single).collect();
        if ways.is_empty() {
            return Ok(Self { kernels: Vec::new(), uniforms: Vec::new(), merged: None });
        }
        let texts: Vec<&str> = ways.iter().map(|(_, marching)| marching.ptx()).collect();
        let kernels = UntypedKernel::compile(gpu, &texts)?.into_iter().zip(ways);
        let kernels = kernels.map(|(kernel, (task, marching))| Ok((task, kernel.typed()?, marching.cover.clone())));
        Ok(Self {
            kernels: kernels.collect::<Result<_>>()?,
            uniforms: uniforms(problem),
            merged: channels::merge(problem),
        })
    }

    /// Queues a pass on any views, if there is a kernel for it.
    pub(super) fn launch(&self, problem: &Problem, pass: &Pass<'_>, steps: usize) -> Option<Result<()>> {
        let find = |wanted: Task| self.kernels.iter().find(|(task, ..)| *task == wanted);
        let (task, strides) = (
            if pass.update.is_some() { Task::Update } else { Task::Steps(steps) },
            [pass.input.strides(), pass.output.strides()],
        );
        let merged = || {
            let [input, output] = strides.map(|strides| channels::merge_strides(strides, problem.axes[2].size));
            Some((
                find(Task::MergedChannels).filter(|_| task == Task::Steps(1))?,
                self.merged.as_ref()?,
                [input?, output?],
            ))
        };
        let ((_, kernel, cover), problem, [input, output]) =
            merged().or(find(task).map(|way| (way, problem, strides)))?;
        let (mut params, output) = (Params::default(), (pass.output.address(), output));
        params.set_uniforms(problem.dtype, &self.uniforms);
        cover.describe(&mut params);
        bind(&mut params, (problem, cover), Side::Input, (pass.input.address(), input));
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
        Some(unsafe { kernel.launch(&cover.launch(), &params) })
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
