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

/// Rows of blocks that lie above each other in a plane.
#[derive(Clone, Copy)]
struct Run {
    /// The offset of the first cell.
    offset: usize,
    strips: usize,
    /// How many rows and columns of each strip are inside the plane.
    rows: usize,
    columns: usize,
}

impl Run {
    #[inline(always)]
    fn strip_blocks(&self) -> usize {
        self.columns.div_ceil(SIDE)
    }
}

impl Walk {
    /// Starts at block number `block`, which exists.
    pub(super) fn from(mut block: usize, shape: [usize; 4], strides: [usize; 4]) -> Self {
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
        let mut run = Run { offset, strips: 1, rows: SIDE.min(height - *y), columns: (most * SIDE).min(width - *x) };
        if run.columns == width {
            let (whole, blocks) = ((height - *y) / SIDE, run.strip_blocks());
            run.strips = if whole * blocks <= most { whole.max(1) } else { most / blocks };
        }
        *x += run.columns;
        if *x == width {
            (*x, *y) = (0, *y + run.strips * run.rows);
            if *y == height {
                (*image, *channel, *y) =
                    if *channel + 1 == channels { (*image + 1, 0, 0) } else { (*image, *channel + 1, 0) };
            }
        }
        run
    }

    /// The distance from a run's first cell to its last.
    #[inline(always)]
    fn reach(&self, run: &Run) -> usize {
        ((run.strips - 1) * SIDE + run.rows - 1) * self.strides[2] + (run.columns - 1) * self.strides[3]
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
        let ([.., pitch, step], mut slot) = (self.strides, 0);
        masks[..count].fill(index_mask([SIDE; 2]));
        while slot < count {
            let run @ Run { offset, strips, columns, .. } = self.take(count - slot);
            let (tensor, blocks) = (values[offset..=offset + self.reach(&run)].as_ptr(), run.strip_blocks());
            let rows =
                Rows { tensor: tensor.cast_mut(), pitch, step, batch: batch[row_start(slot, 0)..].as_mut_ptr(), run };
            // SAFETY: the run lies within `values`, which are only read, and its blocks are among the first `count`.
            unsafe { rows.copy::<true>() };
            let masks = &mut masks[slot..slot + strips * blocks];
            if run.rows < SIDE {
                masks.fill(index_mask([run.rows, SIDE]));
            }
            if columns < blocks * SIDE {
                for strip in 1..=strips {
                    masks[strip * blocks - 1] = index_mask([run.rows, columns % SIDE]);
                }
            }
            slot += strips * blocks;
        }
    }

    /// Stores the first `count` blocks of `batch` as the next ones.
    ///
    /// # Safety
    /// No other thread uses those blocks' cells.
    #[inline(always)]
    pub(super) unsafe fn write<T: Element>(&mut self, values: &SharedSlice<'_, T>, count: usize, batch: &[T]) {
        let ([.., pitch, step], mut slot) = (self.strides, 0);
        assert!(count <= BATCH_BLOCKS && batch.len() >= BATCH_CELLS);
        while slot < count {
            let run = self.take(count - slot);
            assert!(run.offset + self.reach(&run) < values.span());
            let batch = batch[row_start(slot, 0)..].as_ptr().cast_mut();
            // SAFETY: the run lies within `values` and is the caller's. Its blocks are in the batch, which is only read.
            unsafe { Rows { tensor: values.address(run.offset), pitch, step, batch, run }.copy::<false>() };
            slot += run.strips * run.strip_blocks();
        }
    }
}

/// A run's place in the tensor and in the batch.
struct Rows<T> {
    tensor: *mut T,
    pitch: usize,
    step: usize,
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
            match if self.step == 1 { self.run.columns * size_of::<T>() } else { 0 } {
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
        let (Run { strips, rows, columns, .. }, len) = (self.run, (BYTES / size_of::<T>()).max(1));
        let padded = self.run.strip_blocks() * SIDE;
        for strip in 0..strips {
            for r in 0..SIDE {
                if !READS && r >= rows {
                    break;
                }
                // SAFETY: the caller's promise; all offsets are those of the run's cells, or of its blocks' in the batch.
                unsafe {
                    let in_tensor = self.tensor.add((strip * SIDE + r.min(rows - 1)) * self.pitch);
                    let in_batch = self.batch.add(strip * padded + row_start(0, r));
                    let copy = |column: usize| {
                        let (a, b) =
                            (in_tensor.add(if BYTES == 0 { column * self.step } else { column }), in_batch.add(column));
                        if READS { ptr::copy_nonoverlapping(a, b, len) } else { ptr::copy_nonoverlapping(b, a, len) }
                    };
                    if READS && columns < padded {
                        let last = *in_tensor.add((columns - 1) * self.step);
                        in_batch.add(padded - SIDE).cast::<[T; SIDE]>().write([last; SIDE]);
                    }
                    if BYTES == 0 {
                        (0..columns).for_each(copy);
                        continue;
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
    }
}
