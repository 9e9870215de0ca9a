//! Launches a schedule. It neither allocates nor synchronises.

use purlin_core::internal::{Divisor, UntypedKernel};
use purlin_core::{DType, Gpu, Result};
use purlin_layer::Precision;
use purlin_layout::{Rearrange, Side};

use crate::add_slices::SliceAdder;
use crate::cut::Cut;
use crate::matrix::Addresses;
use crate::mirrored::factors::Factors;
use crate::mirrored::product::{Destination, Matrix, Order};
use crate::mirrored::window::{Images, Window as WindowParams};
use crate::schedule::Schedule;
use crate::split_chunks::ChunkSplitter;
use crate::split_weights::WeightSplitter;
use crate::window::Window;

/// A schedule with its kernels loaded.
#[derive(Debug)]
pub struct Launcher {
    schedule: Schedule,
    order: Order,
    main: UntypedKernel,
    rearrange: Option<Rearrange>,
    splitter: Option<WeightSplitter>,
    chunk_splitter: Option<ChunkSplitter>,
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
            chunk_splitter: cut.split_chunks().map(|chunks| ChunkSplitter::load(gpu, chunks)).transpose()?,
            add_slices: (cut.shape.slices > 1 && !cut.problem.leaves_slices())
                .then(|| SliceAdder::load(gpu))
                .transpose()?,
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
        let cut = &self.schedule.cut;
        (operands.w_image_skip == 0 || cut.copies[1] || cut.splits_w())
            && self.schedule.tiling.takes(cut, &self.turned(*operands))
    }

    /// These operands with X as the main kernel reads it: the copy that a run leaves in this scratch, if it makes one.
    pub fn with_x_as_read(&self, operands: Addresses, scratch: u64) -> Addresses {
        let cut @ Cut { problem, .. } = &self.schedule.cut;
        let pitch = cut.copy_pitches()[0];
        match problem.window {
            _ if !cut.copies[0] => operands,
            None => {
                Addresses { x: Matrix::pitched(scratch, problem.matrices(problem.x), problem.m, pitch), ..operands }
            }
            Some(Window { input: [depth, height, width], .. }) => {
                let pixel = problem.batch * pitch;
                let image_strides = [depth * height, height, 1].map(|lines| (lines * width * pixel) as u64);
                Addresses { x: Matrix::new(scratch, [pitch, pixel, 1]), image_strides, ..operands }
            }
        }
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
    unsafe fn copy_to_scratch(&self, sources: Addresses, scratch: u64) -> Result<Addresses> {
        let (Some(rearrange), cut) = (&self.rearrange, &self.schedule.cut) else { return Ok(sources) };
        let (problem, dtype, mut copies) = (&cut.problem, cut.problem.dtype, self.with_x_as_read(sources, scratch));
        if cut.copies[1] {
            let (matrices, address) = (problem.matrices(problem.w), scratch + cut.scratch_parts()[0] as u64);
            (copies.w, copies.w_image_skip) = (Matrix::pitched(address, matrices, problem.n, cut.copy_pitches()[1]), 0);
            let [images, pixels] =
                problem.window.map_or([1, problem.k], |window| [window.images, window.image_outputs()]);
            let [source, target] = [sources, copies].map(|Addresses { w, w_image_skip, .. }| {
                let [batch, row, step] = w.strides();
                Side {
                    address: w.base,
                    strides: [batch, row, (pixels * step).wrapping_add(w_image_skip as usize), step],
                    dtype,
                }
            });
            // SAFETY: the caller's promise; `scratch_parts` sized the target with the same pitch.
            unsafe { rearrange.launch(source, target, [matrices, problem.n, images, pixels]) }?;
        }
        if cut.copies[0] {
            let (images, [depth, height, width]) =
                problem.window.map_or((1, [1, 1, problem.m]), |window| (window.images, window.input));
            let sizes = [images, depth, height, width, problem.matrices(problem.x), problem.tap_length()];
            let [source, target] = [sources, copies].map(|Addresses { x, image_strides, .. }| {
                let ([image, plane, line], [batch, row, step]) =
                    (image_strides.map(|stride| stride as usize), x.strides());
                Side { address: x.base, strides: [image, plane, line, row, batch, step], dtype }
            });
            // SAFETY: as above.
            unsafe { rearrange.launch(source, target, sizes) }?;
        }
        Ok(copies)
    }

    /// The conditions are those of [`Self::run`], and that the kernel can read the operands.
    unsafe fn enqueue(&self, operands: Addresses, scratch: u64) -> Result<()> {
        let cut @ Cut { problem, shape, .. } = &self.schedule.cut;
        let (w_scratch, sums) = (scratch + cut.scratch_parts()[0] as u64, cut.sums(scratch));
        let images =
            |window: Window| Images { skip: operands.w_image_skip, pixels: Divisor::new(window.image_outputs()) };
        let w_images = problem.window.map(images).unwrap_or_default();
        let split = match (&self.splitter, cut.split_layout()) {
            (Some(splitter), Some(layout)) => {
                // SAFETY: W is f32 of the layout's sizes, which the planner limited, and this is its part of the scratch.
                unsafe {
                    match &self.chunk_splitter {
                        Some(in_chunks) => in_chunks.launch(operands.w, w_images, w_scratch),
                        None => splitter.launch(operands.w, w_images, &layout, layout.k, w_scratch),
                    }
                }?;
                layout.at(w_scratch)
            }
            _ => operands.split,
        };

        let window = problem.window.map(|window| WindowParams::new(&window, problem.batch, operands.image_strides));
        let factors = Factors {
            shape: *shape,
            order: self.order,
            x: operands.x,
            w: operands.w,
            window: window.unwrap_or_default(),
            w_images,
            to: if cut.is_sliced() { Destination::new(sums, DType::F32) } else { operands.to },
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
