//! Launches a schedule. It neither allocates nor synchronises.

use purlin_core::internal::Kernel;
use purlin_core::{DType, Gpu, Result};

use super::add_slices::SliceAdder;
use super::packed::PackedWeights;
use super::params::{Factors, Order, StridedParams, ThinParams, WgmmaParams};
use super::planner::{self, Schedule};
use super::split_weights::{SplitWeights, WeightSplitter};
use super::variants::Class;
use super::window::WindowParams;
use crate::Precision;
use crate::matrix::{Destination, Matrix};
use crate::rearrange::{Rearrange, Side};

#[derive(Debug)]
enum MainKernel {
    Plain(Kernel<Factors>),
    Thin(Kernel<ThinParams>),
    Strided(Kernel<StridedParams>),
    Wgmma(Kernel<WgmmaParams>),
}

/// The operands of one run, in the terms of the problem that was asked for.
#[derive(Debug, Clone, Copy)]
pub struct Addresses<'a> {
    /// For windows, the strides are those of groups, of the pixels of a line, and of channels.
    pub x: Matrix,
    /// For windows, the strides of images and of lines.
    pub image_strides: [u64; 2],
    pub w: Matrix,
    /// Where `w` is from, if the problem is packed.
    pub packed: Option<&'a PackedWeights>,
    pub to: Destination,
}

/// A schedule with its kernels loaded.
#[derive(Debug)]
pub struct Launcher {
    gpu: Gpu,
    schedule: Schedule,
    main: MainKernel,
    rearrange: Option<Rearrange>,
    splitter: Option<WeightSplitter>,
    add_slices: Option<SliceAdder>,
    /// Takes the runs whose strides or alignment the main kernel cannot.
    fallback: Option<Box<Self>>,
}

impl Launcher {
    pub fn new(gpu: &Gpu, schedule: Schedule) -> Result<Self> {
        let (fatbin, entry) = schedule.variant.entry(&schedule.problem);
        let shared_bytes = schedule.launch.shared_bytes;
        let main = match schedule.variant.class {
            Class::Strided { .. } => MainKernel::Strided(Kernel::load(gpu, fatbin, &entry, shared_bytes)?),
            Class::Thin => MainKernel::Thin(Kernel::load(gpu, fatbin, &entry, shared_bytes)?),
            Class::Wgmma => MainKernel::Wgmma(Kernel::load(gpu, fatbin, &entry, shared_bytes)?),
            _ => MainKernel::Plain(Kernel::load(gpu, fatbin, &entry, shared_bytes)?),
        };
        let fallback = || Self::new(gpu, planner::fallback(&schedule.asked(), gpu.info())?).map(Box::new);
        let splits_w = schedule.split_layout().is_some() && !schedule.problem.packed;
        Ok(Self {
            gpu: gpu.clone(),
            main,
            rearrange: schedule.copies.contains(&true).then(|| Rearrange::load(gpu)).transpose()?,
            splitter: splits_w.then(|| WeightSplitter::load(gpu)).transpose()?,
            add_slices: (schedule.shape.slices > 1).then(|| SliceAdder::load(gpu)).transpose()?,
            fallback: schedule.needs_aligned_rows().then(fallback).transpose()?,
            schedule,
        })
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Queues the product, which has at least one output.
    ///
    /// # Safety
    /// The operands are valid memory of this stream at the problem's sizes and types, and packed weights were made for
    /// it. Y may be written, and overlaps no input but the residual. So may `scratch`, which has the schedule's size
    /// and is aligned to 256 bytes.
    pub unsafe fn run(&self, asked: Addresses<'_>, scratch: u64) -> Result<()> {
        let swapped = || Addresses { x: asked.w, w: asked.x, to: asked.to.transposed(), ..asked };
        let operands = if self.schedule.swapped { swapped() } else { asked };
        // Only the rows of Y can skip from image to image.
        let can_write = !(self.schedule.swapped && asked.to.has_images());
        // SAFETY: the caller's promise; the fallback needs no scratch, and the main kernel can read what it gets.
        unsafe {
            match &self.fallback {
                Some(fallback) if !(can_write && self.schedule.can_read(&operands)) => fallback.run(asked, scratch),
                _ => self.enqueue(self.copy_to_scratch(operands, scratch)?, scratch),
            }
        }
    }

    /// Gives X and W aligned rows, where the schedule says so. The conditions are those of [`Self::run`].
    unsafe fn copy_to_scratch<'a>(&self, mut operands: Addresses<'a>, scratch: u64) -> Result<Addresses<'a>> {
        let (Some(rearrange), schedule) = (&self.rearrange, &self.schedule) else { return Ok(operands) };
        let (problem, dtype) = (&schedule.problem, schedule.problem.dtype);
        let copy = |matrix: &mut Matrix, matrices, rows, address| {
            let source = std::mem::replace(matrix, Matrix::pitched(address, matrices, rows, schedule.copy_pitch()));
            // SAFETY: the caller's promise; `scratch_parts` sized the target with the same pitch.
            unsafe { rearrange.launch(source.side(dtype), matrix.side(dtype), [matrices, rows, problem.k]) }
        };
        if schedule.copies[1] {
            copy(
                &mut operands.w,
                problem.matrices(problem.w),
                problem.n,
                scratch + schedule.scratch_parts()[0] as u64,
            )?;
        }
        match problem.window {
            _ if !schedule.copies[0] => {}
            None => copy(&mut operands.x, problem.matrices(problem.x), problem.m, scratch)?,
            Some(window) => {
                let side = |operands: &Addresses<'_>| {
                    let ([image, line], [group, pixel, channel]) = (operands.image_strides, operands.x.strides);
                    Side {
                        address: operands.x.address,
                        strides: [image, line, pixel, group, channel].map(|stride| stride as usize),
                        dtype,
                    }
                };
                let (source, [height, width], pixel) =
                    (side(&operands), window.input, problem.batch * schedule.copy_pitch());
                operands.x = Matrix::new(scratch, [schedule.copy_pitch(), pixel, 1]);
                operands.image_strides = [height * width * pixel, width * pixel].map(|stride| stride as u64);
                // SAFETY: as above.
                unsafe {
                    rearrange.launch(
                        source,
                        side(&operands),
                        [window.images, height, width, problem.batch, window.channels],
                    )
                }?;
            }
        }
        Ok(operands)
    }

    /// The conditions are those of [`Self::run`], and that the kernel can read the operands.
    unsafe fn enqueue(&self, operands: Addresses<'_>, scratch: u64) -> Result<()> {
        let schedule @ Schedule { problem, shape, .. } = &self.schedule;
        let [x_bytes, w_bytes, _] = schedule.scratch_parts().map(|bytes| bytes as u64);
        let (w_scratch, sums_scratch) = (scratch + x_bytes, scratch + x_bytes + w_bytes);
        let split = match (&self.splitter, schedule.split_layout()) {
            (Some(splitter), Some(layout)) => {
                // SAFETY: W is f32 of the layout's sizes, which the planner limited, and this is its part of the scratch.
                unsafe { splitter.launch(operands.w, &layout, layout.k, w_scratch).map(|()| layout.at(w_scratch)) }?
            }
            _ => operands.packed.map_or_else(SplitWeights::default, PackedWeights::split),
        };

        let sums =
            Matrix::pitched(sums_scratch, problem.batch * shape.slices as usize, problem.m, schedule.sums_pitch());
        let window = schedule
            .tiling
            .walked(problem)
            .window
            .map(|window| WindowParams::new(&window, problem.batch, operands.image_strides));
        let factors = Factors {
            shape: *shape,
            order: Order::new(schedule, self.gpu.info()),
            x: operands.x,
            w: operands.w,
            window: window.unwrap_or_default(),
            to: if self.add_slices.is_some() { Destination::new(sums, DType::F32) } else { operands.to },
            split,
            dtype: problem.dtype,
            w_is_settled: schedule.has_packed_w().into(),
            fma_only: (problem.precision == Precision::Strict).into(),
            prefetch_bytes: schedule.tiling.prefetch_bytes as u32,
        };
        // SAFETY: the planner made the launch for this kernel and shape. Each kernel stays within the operands' sizes,
        // but for the padding of the bias and the scales, and reads only packed weights before it waits.
        unsafe {
            match &self.main {
                MainKernel::Plain(kernel) => kernel.launch(&schedule.launch, &factors),
                MainKernel::Thin(kernel) => kernel.launch(&schedule.launch, &ThinParams::new(schedule, factors)),
                MainKernel::Strided(kernel) => kernel.launch(&schedule.launch, &StridedParams::new(schedule, factors)),
                MainKernel::Wgmma(kernel) => {
                    kernel.launch(&schedule.launch, &WgmmaParams::new(&self.gpu, schedule, factors)?)
                }
            }
        }?;

        // SAFETY: the caller's promise; the sums are those that the kernel above writes.
        self.add_slices.as_ref().map_or(Ok(()), |adder| unsafe { adder.launch(schedule, sums, operands.to) })
    }
}
