//! Launches a schedule. It neither allocates nor synchronises.

mod packed;
mod params;

use purlin_core::internal::{Fatbin, Kernel, Launch, fatbin};
use purlin_core::{DType, Gpu, Result, ViewMut};
use purlin_matmul::internal::{
    Destination, Epilogue, Matrix, Rearrange, ResidualOrder, Side, SplitWeights, WeightSplitter,
};
use purlin_matmul::{Activation, Precision};

pub(crate) use packed::PackedWeights;
use params::{AddSlicesParams, ChannelParams, Factors, WgmmaParams};

use crate::call::{Addend, Call, Factor, RightFactor};
use crate::planner::{self, Schedule, aligned_pitch};
use crate::problem::{Problem, Storage};
use crate::variants::Class;

static ADD_SLICES: Fatbin = fatbin!("add_slices");

#[derive(Debug)]
enum MainKernel {
    Plain(Kernel<Factors>),
    Wgmma(Kernel<WgmmaParams>),
    Channel(Kernel<ChannelParams>),
}

/// The operands of one run, as addresses.
#[derive(Debug, Clone, Copy)]
struct Addresses<'a> {
    x: Matrix,
    w: Matrix,
    packed: Option<&'a PackedWeights>,
    to: Destination,
}

impl<'a> Addresses<'a> {
    fn new(call: &Call<'_>, w: RightFactor<'a, PackedWeights>, swapped: bool) -> Self {
        let factor = |factor: &Factor<'_>| Matrix::new(factor.values.address(), factor.strides);
        let (x, w, packed) = match w {
            RightFactor::Packed(packed) => (factor(&call.x), packed.exact(), Some(packed)),
            RightFactor::Plain(w) if swapped => (factor(&w), factor(&call.x), None),
            RightFactor::Plain(w) => (factor(&call.x), factor(&w), None),
        };
        let like_y = |address, [batch, row, column]: [usize; 3]| {
            let matrix = Matrix::new(address, [if call.y.shape()[0] == 1 { 0 } else { batch }, row, column]);
            if swapped { matrix.transposed() } else { matrix }
        };
        let y = like_y(call.y.address(), call.y.strides());
        let residual = match call.addend {
            Addend::Nothing => None,
            Addend::Residual(residual, order) => Some((like_y(residual.address(), residual.strides()), 1.0, order)),
            Addend::OldOutput(beta) => Some((y, beta, ResidualOrder::BeforeActivation)),
        };
        let bias = packed.and_then(PackedWeights::bias);
        let epilogue = Epilogue::new(bias, call.activation, residual.map(|(matrix, _, order)| (matrix.address, order)));
        let residual = residual.map(|(matrix, beta, _)| (matrix, beta));
        Self { x, w, packed, to: Destination::new(y, call.y.dtype(), call.alpha, epilogue, residual) }
    }
}

/// A schedule with its kernels loaded.
#[derive(Debug)]
pub(crate) struct Launcher {
    gpu: Gpu,
    schedule: Schedule,
    main: MainKernel,
    rearrange: Option<Rearrange>,
    splitter: Option<WeightSplitter>,
    add_slices: Option<Kernel<AddSlicesParams>>,
    /// Takes the runs whose strides or alignment the main kernel cannot.
    fallback: Option<Box<Self>>,
}

impl Launcher {
    /// `problem` is the caller's, of which the schedule may hold the swapped form.
    pub(crate) fn new(gpu: &Gpu, problem: &Problem, schedule: Schedule) -> Result<Self> {
        let (fatbin, entry) = schedule.variant.entry(schedule.arithmetic());
        let shared_bytes = schedule.launch.shared_bytes;
        let main = match schedule.variant.class {
            Class::Wgmma => MainKernel::Wgmma(Kernel::load(gpu, fatbin, &entry, shared_bytes)?),
            Class::Channel { .. } => MainKernel::Channel(Kernel::load(gpu, fatbin, &entry, shared_bytes)?),
            _ => MainKernel::Plain(Kernel::load(gpu, fatbin, &entry, shared_bytes)?),
        };
        let takes_any_strides = matches!(schedule.variant.class, Class::Fma | Class::Direct { .. });
        let fallback = || Self::new(gpu, problem, planner::fallback(problem, gpu.info())?).map(Box::new);
        let splits_w = schedule.split_layout().is_some() && !problem.packed;
        Ok(Self {
            gpu: gpu.clone(),
            main,
            rearrange: schedule.copies.contains(&true).then(|| Rearrange::load(gpu)).transpose()?,
            splitter: splits_w.then(|| WeightSplitter::load(gpu)).transpose()?,
            add_slices: (schedule.shape.slices > 1)
                .then(|| Kernel::load(gpu, &ADD_SLICES, "add_slices", 0))
                .transpose()?,
            fallback: (!takes_any_strides).then(fallback).transpose()?,
            schedule,
        })
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub(crate) fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// `scratch` has the schedule's size and is aligned to 256 bytes.
    pub(crate) fn run(
        &self,
        call: &mut Call<'_>,
        w: RightFactor<'_, PackedWeights>,
        scratch: ViewMut<'_>,
    ) -> Result<()> {
        let operands = Addresses::new(call, w, self.schedule.swapped);
        match &self.fallback {
            Some(fallback) if !self.can_read(&operands) => fallback.run(call, w, scratch),
            // SAFETY: the operands were bound to this GPU at the problem's sizes, Y is borrowed exclusively, and the
            // kernel can read them.
            _ => unsafe { self.enqueue(operands, scratch.address()) },
        }
    }

    fn can_read(&self, operands: &Addresses<'_>) -> bool {
        let schedule = &self.schedule;
        if let MainKernel::Channel(_) = self.main {
            return operands.x.strides[1..] == [schedule.problem.k as u64, 1];
        }
        let [x, w] = schedule.tensors(operands.x, operands.w);
        (schedule.copies[0] || x.has_aligned_rows())
            && (schedule.copies[1] || schedule.split_layout().is_some() || w.has_aligned_rows())
    }

    /// # Safety
    /// `source` is a valid operand with `rows` rows, and `target` is its part of the scratch.
    unsafe fn copy_aligned(
        &self,
        wanted: bool,
        source: Matrix,
        storage: Storage,
        rows: usize,
        target: u64,
    ) -> Result<Matrix> {
        let Some(rearrange) = self.rearrange.as_ref().filter(|_| wanted) else { return Ok(source) };
        let problem @ Problem { k, dtype, .. } = self.schedule.problem;
        let matrices = problem.matrices(storage);
        let target = Matrix::pitched(target, matrices, rows, aligned_pitch(k, dtype.size_bytes()));
        // SAFETY: the caller's promise; `scratch_parts` sized the target with the same pitch.
        unsafe { rearrange.launch(Side::plain(source, dtype), Side::plain(target, dtype), matrices, [1, rows, 1, k]) }?;
        Ok(target)
    }

    /// # Safety
    /// The operands are valid at the schedule's sizes and the kernel can read them; Y and the scratch may be written.
    unsafe fn enqueue(&self, operands: Addresses<'_>, scratch: u64) -> Result<()> {
        let schedule @ Schedule { problem, shape, copies, .. } = &self.schedule;
        let [x_bytes, w_bytes, _] = schedule.scratch_parts().map(|bytes| bytes as u64);
        let (w_scratch, sums_scratch) = (scratch + x_bytes, scratch + x_bytes + w_bytes);
        // SAFETY: the caller's promise.
        let x = unsafe { self.copy_aligned(copies[0], operands.x, problem.x, problem.m, scratch) }?;
        // SAFETY: the caller's promise.
        let w = unsafe { self.copy_aligned(copies[1], operands.w, problem.w, problem.n, w_scratch) }?;
        let split = match (&self.splitter, schedule.split_layout()) {
            // SAFETY: W is f32 of the layout's sizes, which the planner limited, and this is its part of the scratch.
            (Some(splitter), Some(layout)) => {
                unsafe { splitter.launch(w, &layout, w_scratch).map(|()| layout.at(w_scratch)) }?
            }
            _ => operands.packed.map_or_else(SplitWeights::default, PackedWeights::split),
        };

        let sums =
            Matrix::pitched(sums_scratch, problem.batch * shape.slices as usize, problem.m, schedule.sums_pitch());
        let to_sums = Destination::new(sums, DType::F32, 1.0, Epilogue::new(None, Activation::Identity, None), None);
        let factors = Factors {
            shape: *shape,
            x,
            w,
            to: if self.add_slices.is_some() { to_sums } else { operands.to },
            split,
            dtype: problem.dtype,
            w_is_settled: problem.packed.into(),
            fma_only: (problem.precision == Precision::Strict).into(),
            prefetch_bytes: schedule.tiling.prefetch_bytes as u32,
        };
        // SAFETY: the planner made the launch for this kernel and shape. Each kernel stays within the operands' sizes,
        // but for the padding of the bias and the scales, and reads only packed weights before it waits.
        unsafe {
            match &self.main {
                MainKernel::Plain(kernel) => kernel.launch(&schedule.launch, &factors),
                MainKernel::Wgmma(kernel) => {
                    kernel.launch(&schedule.launch, &WgmmaParams::new(&self.gpu, schedule, factors)?)
                }
                MainKernel::Channel(kernel) => kernel.launch(&schedule.launch, &channel_params(problem, &operands)),
            }
        }?;

        let Some(kernel) = &self.add_slices else { return Ok(()) };
        let quads = (problem.batch * problem.m * schedule.sums_pitch() / 4) as u64;
        let launch = Launch::linear(quads.div_ceil(128).min(1 << 20) as u32, 128);
        // SAFETY: the sums are those that the kernel above writes, and this one waits for it.
        unsafe { kernel.launch(&launch, &AddSlicesParams { shape: *shape, sums, to: operands.to, quads }) }
    }
}

fn channel_params(problem: &Problem, operands: &Addresses<'_>) -> ChannelParams {
    let (Some(sizes), Some(w)) = (problem.channels, operands.packed.and_then(PackedWeights::unpacked)) else {
        unreachable!("a teaching variant is planned only for a channel layer, whose weights are then unpacked")
    };
    let sizes = [problem.m, sizes.in_channels, sizes.in_neurons, sizes.out_channels, sizes.out_neurons, 0];
    ChannelParams { x: operands.x.address, w, to: operands.to, sizes: sizes.map(|size| size as u32) }
}
