//! Launches a schedule. It neither allocates nor synchronises.

use purlin_core::internal::UntypedKernel;
use purlin_core::{DType, Gpu, Result};
use purlin_layer::Precision;
use purlin_layout::{Rearrange, Side};

use crate::add_slices::SliceAdder;
use crate::cut::Cut;
use crate::matrix::Addresses;
use crate::mirrored::factors::Factors;
use crate::mirrored::product::{Destination, Matrix, Order};
use crate::mirrored::window::Window as WindowParams;
use crate::schedule::Schedule;
use crate::split_weights::WeightSplitter;

/// A schedule with its kernels loaded.
#[derive(Debug)]
pub struct Launcher {
    schedule: Schedule,
    order: Order,
    main: UntypedKernel,
    rearrange: Option<Rearrange>,
    splitter: Option<WeightSplitter>,
    add_slices: Option<SliceAdder>,
}

impl Launcher {
    pub fn new(gpu: &Gpu, schedule: Schedule) -> Result<Self> {
        let (cut, [rows, columns]) = (&schedule.cut, schedule.cut.variant.tile);
        let (fatbin, types) = schedule.tiling.source(&cut.problem);
        let entry = format!("{}_{types}_{rows}x{columns}", cut.class.name);
        Ok(Self {
            order: cut.order(schedule.tiling.band(), gpu.info()),
            main: UntypedKernel::load(gpu, fatbin, &entry, cut.launch.shared_bytes)?,
            rearrange: cut.copies.contains(&true).then(|| Rearrange::load(gpu)).transpose()?,
            splitter: cut.splits_w().then(|| WeightSplitter::load(gpu)).transpose()?,
            add_slices: (cut.shape.slices > 1).then(|| SliceAdder::load(gpu)).transpose()?,
            schedule,
        })
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// As the kernel sees them.
    fn turned(&self, asked: Addresses) -> Addresses {
        if self.schedule.cut.swapped {
            Addresses { x: asked.w, w: asked.x, to: asked.to.transposed(), ..asked }
        } else {
            asked
        }
    }

    /// Whether the kernels can take these strides and addresses.
    pub fn takes(&self, operands: &Addresses) -> bool {
        self.schedule.tiling.takes(&self.schedule.cut, &self.turned(*operands))
    }

    /// Queues the product, which has at least one output.
    ///
    /// # Safety
    /// It [takes](Self::takes) the operands. They are valid memory of this stream at the problem's sizes and types, and
    /// packed weights were made for it. Y may be written, and overlaps no input but the residual. So may `scratch`,
    /// which has the schedule's size and is aligned to 256 bytes.
    pub unsafe fn run(&self, operands: Addresses, scratch: u64) -> Result<()> {
        // SAFETY: the caller's promise; copies have aligned rows.
        unsafe { self.enqueue(self.copy_to_scratch(self.turned(operands), scratch)?, scratch) }
    }

    /// Gives X and W aligned rows, where the schedule says so. The conditions are those of [`Self::run`].
    unsafe fn copy_to_scratch(&self, mut operands: Addresses, scratch: u64) -> Result<Addresses> {
        let (Some(rearrange), cut) = (&self.rearrange, &self.schedule.cut) else { return Ok(operands) };
        let (problem, dtype) = (&cut.problem, cut.problem.dtype);
        let copy = |matrix: &mut Matrix, matrices, rows, address| {
            let source = std::mem::replace(matrix, Matrix::pitched(address, matrices, rows, cut.copy_pitch()));
            // SAFETY: the caller's promise; `scratch_parts` sized the target with the same pitch.
            unsafe { rearrange.launch(source.side(dtype), matrix.side(dtype), [matrices, rows, problem.k]) }
        };
        if cut.copies[1] {
            copy(&mut operands.w, problem.matrices(problem.w), problem.n, scratch + cut.scratch_parts()[0] as u64)?;
        }
        match problem.window {
            _ if !cut.copies[0] => {}
            None => copy(&mut operands.x, problem.matrices(problem.x), problem.m, scratch)?,
            Some(window) => {
                let side = |operands: &Addresses| {
                    let ([image, line], [group, pixel, channel]) = (operands.image_strides, operands.x.strides());
                    Side {
                        address: operands.x.base,
                        strides: [image as usize, line as usize, pixel, group, channel],
                        dtype,
                    }
                };
                let (source, [height, width], pixel) =
                    (side(&operands), window.input, problem.batch * cut.copy_pitch());
                operands.x = Matrix::new(scratch, [cut.copy_pitch(), pixel, 1]);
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
    unsafe fn enqueue(&self, operands: Addresses, scratch: u64) -> Result<()> {
        let cut @ Cut { problem, shape, .. } = &self.schedule.cut;
        let [x_bytes, w_bytes, _] = cut.scratch_parts().map(|bytes| bytes as u64);
        let (w_scratch, sums_scratch) = (scratch + x_bytes, scratch + x_bytes + w_bytes);
        let split = match (&self.splitter, cut.split_layout()) {
            (Some(splitter), Some(layout)) => {
                // SAFETY: W is f32 of the layout's sizes, which the planner limited, and this is its part of the scratch.
                unsafe { splitter.launch(operands.w, &layout, layout.k, w_scratch).map(|()| layout.at(w_scratch)) }?
            }
            _ => operands.split,
        };

        let sums = Matrix::pitched(sums_scratch, problem.batch * shape.slices as usize, problem.m, cut.sums_pitch());
        let window = problem.window.map(|window| WindowParams::new(&window, problem.batch, operands.image_strides));
        let factors = Factors {
            shape: *shape,
            order: self.order,
            x: operands.x,
            w: operands.w,
            window: window.unwrap_or_default(),
            to: if self.add_slices.is_some() { Destination::new(sums, DType::F32) } else { operands.to },
            split,
            dtype: problem.dtype,
            w_is_settled: problem.packed.into(),
            fma_only: (problem.precision == Precision::Strict).into(),
            prefetch_bytes: 0,
        };
        // SAFETY: the tiling named this kernel and was offered with this cut. Each kernel stays within the operands'
        // sizes, but for the padding of the bias and the scales, and reads only packed weights before it waits.
        unsafe { self.schedule.tiling.launch(&self.main, cut, factors) }?;

        // SAFETY: the caller's promise; the sums are those that the kernel above writes.
        self.add_slices.as_ref().map_or(Ok(()), |adder| unsafe { adder.launch(cut, sums, operands.to) })
    }
}
