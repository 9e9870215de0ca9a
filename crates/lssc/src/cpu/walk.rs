//! Moves blocks between a strided tensor and a batch, a run of neighbours at a time.

use std::ptr;

use purlin_core::Element;
use purlin_core::internal::SharedSlice;

use super::batch::{BATCH_BLOCKS, BATCH_CELLS, index_mask, row_start};
use crate::problem::SIDE;

/// A position that steps through the blocks of a tensor in their packed order.
pub(super) struct Walk {
    shape: [usize; 4],
    strides: [usize; 4],
    /// The coordinates of cell 0.
    at: [usize; 4],
}

/// Rows of blocks that lie above each other in a plane, or whole planes that follow each other.
#[derive(Clone, Copy)]
struct Run {
    /// The offset of the first cell.
    offset: usize,
    planes: usize,
    /// The cells of each plane.
    rows: usize,
    columns: usize,
}

impl Run {
    /// The rows and columns of each plane's blocks.
    #[inline(always)]
    fn blocks(&self) -> [usize; 2] {
        [self.rows.div_ceil(SIDE), self.columns.div_ceil(SIDE)]
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.planes * self.blocks()[0] * self.blocks()[1]
    }
}

impl Walk {
    /// Starts at block number `block`, which exists.
    pub(super) fn from(mut block: usize, mut shape: [usize; 4], strides: [usize; 4]) -> Self {
        // Planes of whole blocks with no gap between them are walked as one.
        for outer in [1, 0] {
            if shape[2].is_multiple_of(SIDE)
                && strides[outer] == shape[2] * strides[2]
                && shape[outer + 1..2].iter().all(|&size| size == 1)
            {
                (shape[outer], shape[2]) = (1, shape[outer] * shape[2]);
            }
        }
        let mut at = [0; 4];
        for (axis, step) in [1, 1, SIDE, SIDE].into_iter().enumerate().rev() {
            let count = shape[axis].div_ceil(step);
            (at[axis], block) = (block % count * step, block / count);
        }
        Self { shape, strides, at }
    }

    /// How many of `most` blocks make a batch. Cutting a short strip would cost more than the lanes that this leaves idle.
    pub(super) fn batch_len(&self, most: usize) -> usize {
        let (strip, ahead) = (self.shape[3].div_ceil(SIDE), self.at[3] / SIDE);
        if most <= BATCH_BLOCKS || strip > BATCH_BLOCKS / 8 {
            most.min(BATCH_BLOCKS)
        } else {
            BATCH_BLOCKS - (ahead + BATCH_BLOCKS) % strip
        }
    }

    /// The offset of the cells that are worth fetching while a batch is coded, if the tensor has no gaps.
    ///
    /// A strip's rows are needed together, so they lie a whole strip ahead.
    pub(super) fn ahead(&self) -> usize {
        let ([image, channel, y, x], [image_step, channel_step, pitch, _]) = (self.at, self.strides);
        let strip = SIDE.min(self.shape[2]);
        image * image_step + channel * channel_step + y * pitch + strip * (x + self.shape[3]) + 2 * BATCH_CELLS
    }

    /// Steps over the next run, which has at most `most` blocks.
    #[inline(always)]
    fn take(&mut self, most: usize) -> Run {
        let ([_, channels, height, width], strides, [image, channel, y, x]) = (self.shape, self.strides, &mut self.at);
        let offset = *image * strides[0] + *channel * strides[1] + *y * strides[2] + *x * strides[3];
        let mut run = Run { offset, planes: 1, rows: SIDE.min(height - *y), columns: (most * SIDE).min(width - *x) };
        if run.columns == width {
            run.rows = height - *y;
            if run.len() > most {
                run.rows = most / run.blocks()[1] * SIDE;
            } else if *y == 0 && 2 * run.len() <= most {
                run.planes = (most / run.len()).min(channels - *channel);
            }
        }
        *x += run.columns;
        if *x == width {
            (*x, *y) = (0, *y + run.rows);
            if *y == height {
                (*channel, *y) = (*channel + run.planes, 0);
                if *channel == channels {
                    (*image, *channel) = (*image + 1, 0);
                }
            }
        }
        run
    }

    /// The distance from a run's first cell to its last.
    #[inline(always)]
    fn reach(&self, run: &Run) -> usize {
        (run.planes - 1) * self.strides[1] + (run.rows - 1) * self.strides[2] + (run.columns - 1) * self.strides[3]
    }

    /// Puts the next `count` blocks into `batch`, and the index bits of their cells inside the plane into `masks`.
    ///
    /// A cell outside the plane repeats an earlier one, which changes neither endpoint.
    #[inline(always)]
    pub(super) fn read<T: Element>(
        &mut self,
        values: &[T],
        count: usize,
        batch: &mut [T; BATCH_CELLS],
        masks: &mut [i32; BATCH_BLOCKS],
    ) {
        masks.fill(index_mask([SIDE; 2]));
        let mut slot = 0;
        while slot < count {
            let run @ Run { offset, rows, columns, .. } = self.take(count - slot);
            let (tensor, masks) =
                (values[offset..=offset + self.reach(&run)].as_ptr().cast_mut(), &mut masks[slot..][..run.len()]);
            let batch = batch[row_start(slot, 0)..].as_mut_ptr();
            // SAFETY: the run lies within `values`, which are only read, and its blocks have masks and so slots.
            unsafe { Rows { tensor, strides: self.strides, batch, run }.copy::<true>() };
            let [strips, strip] = run.blocks();
            if !columns.is_multiple_of(SIDE) {
                masks.chunks_exact_mut(strip).for_each(|masks| masks[strip - 1] = index_mask([SIDE, columns % SIDE]));
            }
            if !rows.is_multiple_of(SIDE) {
                for masks in masks.chunks_exact_mut(strips * strip) {
                    masks[(strips - 1) * strip..].iter_mut().for_each(|mask| *mask &= index_mask([rows % SIDE, SIDE]));
                }
            }
            slot += run.len();
        }
    }

    /// Stores the first `count` blocks of `batch` as the next ones.
    ///
    /// # Safety
    /// No other thread uses those blocks' cells.
    #[inline(always)]
    pub(super) unsafe fn write<T: Element>(&mut self, values: &SharedSlice<'_, T>, count: usize, batch: &[T]) {
        assert!(count <= BATCH_BLOCKS && batch.len() >= BATCH_CELLS);
        let mut slot = 0;
        while slot < count {
            let run = self.take(count - slot);
            assert!(run.offset + self.reach(&run) < values.span());
            let batch = batch[row_start(slot, 0)..].as_ptr().cast_mut();
            // SAFETY: the run lies within `values` and is the caller's. Its blocks are in the batch, which is only read.
            unsafe { Rows { tensor: values.address(run.offset), strides: self.strides, batch, run }.copy::<false>() };
            slot += run.len();
        }
    }
}

/// A run's place in the tensor and in the batch.
struct Rows<T> {
    tensor: *mut T,
    strides: [usize; 4],
    batch: *mut T,
    run: Run,
}

impl<T: Element> Rows<T> {
    /// Copies the run to the batch if it `READS`, and otherwise from it.
    ///
    /// # Safety
    /// The run's cells can be read on the one side and written on the other.
    #[inline(always)]
    unsafe fn copy<const READS: bool>(&self) {
        // SAFETY: the caller's promise, and no move is longer than a row.
        unsafe {
            match if self.strides[3] == 1 { self.run.columns * size_of::<T>() } else { 0 } {
                65.. => self.copy_in_moves::<READS, 64, true>(),
                32.. => self.copy_in_moves::<READS, 32, false>(),
                16.. => self.copy_in_moves::<READS, 16, false>(),
                8.. => self.copy_in_moves::<READS, 8, false>(),
                _ => self.copy_in_moves::<READS, 0, false>(),
            }
        }
    }

    /// Rows are short, so each takes moves of `BYTES` that overlap: two unless it is `LONG`. With 0 it goes cell by cell.
    ///
    /// # Safety
    /// As for [`Self::copy`]. Unless `BYTES` is 0, the cells of a row are adjacent and have at least that size.
    #[inline(always)]
    unsafe fn copy_in_moves<const READS: bool, const BYTES: usize, const LONG: bool>(&self) {
        let (Run { planes, rows, .. }, [_, plane_step, pitch, _]) = (self.run, self.strides);
        let (mut in_batch, padded) = (self.batch, self.run.blocks()[1] * SIDE);
        for plane in 0..planes {
            let mut in_tensor = self.tensor.wrapping_add(plane * plane_step);
            // SAFETY: the caller's promise; all offsets are those of the run's rows, or of its blocks' in the batch.
            unsafe {
                for _ in 0..rows / SIDE {
                    for row in 0..SIDE {
                        self.copy_row::<READS, BYTES, LONG>(
                            in_tensor.add(row * pitch),
                            in_batch.add(row_start(0, row)),
                        );
                    }
                    (in_tensor, in_batch) = (in_tensor.wrapping_add(SIDE * pitch), in_batch.add(padded));
                }
                if let Some(last) = (rows % SIDE).checked_sub(1) {
                    for row in (0..SIDE).filter(|&row| READS || row <= last) {
                        let in_tensor = in_tensor.add(row.min(last) * pitch);
                        self.copy_row::<READS, BYTES, LONG>(in_tensor, in_batch.add(row_start(0, row)));
                    }
                    in_batch = in_batch.add(padded);
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::copy_in_moves`], and one of the run's rows starts at both places.
    #[inline(always)]
    unsafe fn copy_row<const READS: bool, const BYTES: usize, const LONG: bool>(
        &self,
        in_tensor: *mut T,
        in_batch: *mut T,
    ) {
        let (columns, len, step) =
            (self.run.columns, (BYTES / size_of::<T>()).max(1), if BYTES == 0 { self.strides[3] } else { 1 });
        // SAFETY: the caller's promise. In the batch, the row has whole blocks.
        unsafe {
            let copy = |column: usize| {
                let (a, b) = (in_tensor.add(column * step), in_batch.add(column));
                if READS { ptr::copy_nonoverlapping(a, b, len) } else { ptr::copy_nonoverlapping(b, a, len) }
            };
            if READS && !columns.is_multiple_of(SIDE) {
                let last = *in_tensor.add((columns - 1) * step);
                in_batch.add(columns / SIDE * SIDE).cast::<[T; SIDE]>().write([last; SIDE]);
            }
            if BYTES == 0 {
                return (0..columns).for_each(copy);
            }
            let mut column = 0;
            while column == 0 || LONG && column < columns - len {
                copy(column);
                column += len;
            }
            copy(columns - len);
        }
    }
}
