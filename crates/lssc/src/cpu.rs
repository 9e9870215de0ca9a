//! The CPU path. Each thread walks a run of blocks, and moves them through a [`Batch`] that is coded in vectors.

mod batch;

use std::sync::atomic::{AtomicU64, Ordering};

use purlin_core::internal::fearless_simd::dispatch;
use purlin_core::internal::{Input, Output, SharedSlice, for_each_chunk, for_each_index, simd_level};
use purlin_core::{Cpu, f16};

use crate::problem::{Rounding, SIDE};
use crate::reference::Block;
use batch::{BATCH_BLOCKS, Batch};

/// 128 KB of values: tens of microseconds, which hides the cost of a task.
const TASK_BLOCKS: usize = 4096;

/// Returns how many blocks held a NaN or an infinity.
pub(crate) fn encode(cpu: &Cpu, x: &Input<'_, 4>, packed: &mut Output<'_, 4>) -> u64 {
    let (values, shape, strides) = (bytemuck::cast_slice(x.host::<f16>()), x.shape(), x.strides());
    let (level, non_finite_blocks) = (simd_level(cpu), AtomicU64::new(0));
    for_each_chunk(cpu, packed.host_mut().as_chunks_mut().0, TASK_BLOCKS, |task, blocks: &mut [Block]| {
        let (mut walk, mut batch) = (Walk::from(task * TASK_BLOCKS, shape, strides), Batch::new());
        let mut non_finite = 0;
        for blocks in blocks.chunks_mut(BATCH_BLOCKS) {
            for slot in 0..blocks.len() {
                let [rows, columns] = walk.extent();
                batch.extents[slot] = [rows as u8, columns as u8];
                batch.set_rows(slot, walk.read(values));
                walk.advance();
            }
            non_finite += dispatch!(level, simd => batch.encode(simd, blocks));
        }
        non_finite_blocks.fetch_add(non_finite, Ordering::Relaxed);
    });
    non_finite_blocks.into_inner()
}

pub(crate) fn decode(cpu: &Cpu, rounding: Rounding, packed: &Input<'_, 4>, y: &mut Output<'_, 4>) {
    let (blocks, shape, strides) = (packed.host().as_chunks().0, y.shape(), y.strides());
    let (level, values) = (simd_level(cpu), SharedSlice::new(bytemuck::cast_slice_mut(y.host_mut::<f16>())));
    for_each_index(cpu, blocks.len().div_ceil(TASK_BLOCKS), |task| {
        let first = task * TASK_BLOCKS;
        let (mut walk, mut batch) = (Walk::from(first, shape, strides), Batch::new());
        for blocks in blocks[first..blocks.len().min(first + TASK_BLOCKS)].chunks(BATCH_BLOCKS) {
            dispatch!(level, simd => batch.decode(simd, blocks, rounding));
            for slot in 0..blocks.len() {
                // SAFETY: each block belongs to one task, and an output holds no element twice.
                unsafe { walk.write(&values, batch.rows(slot)) };
                walk.advance();
            }
        }
    });
}

/// The bits of a block's cells, by row and column.
type Rows = [[u16; SIDE]; SIDE];

/// A position that steps through the blocks of a strided tensor in their packed order.
struct Walk {
    shape: [usize; 4],
    strides: [usize; 4],
    /// The coordinates of cell 0.
    at: [usize; 4],
    /// The offset of cell 0.
    offset: usize,
}

impl Walk {
    /// How far neighbouring blocks are apart along each axis.
    const STEPS: [usize; 4] = [1, 1, SIDE, SIDE];

    /// Starts at block number `block`, which exists.
    fn from(mut block: usize, shape: [usize; 4], strides: [usize; 4]) -> Self {
        let mut walk = Self { shape, strides, at: [0; 4], offset: 0 };
        for axis in (0..4).rev() {
            let count = shape[axis].div_ceil(Self::STEPS[axis]);
            walk.at[axis] = block % count * Self::STEPS[axis];
            walk.offset += walk.at[axis] * strides[axis];
            block /= count;
        }
        walk
    }

    #[inline(always)]
    fn advance(&mut self) {
        for axis in (0..4).rev() {
            if self.at[axis] + Self::STEPS[axis] < self.shape[axis] {
                self.at[axis] += Self::STEPS[axis];
                self.offset += Self::STEPS[axis] * self.strides[axis];
                return;
            }
            self.offset -= std::mem::take(&mut self.at[axis]) * self.strides[axis];
        }
    }

    /// How many of the block's rows and columns are inside the plane.
    #[inline(always)]
    fn extent(&self) -> [usize; 2] {
        [SIDE.min(self.shape[2] - self.at[2]), SIDE.min(self.shape[3] - self.at[3])]
    }

    /// A cell outside the plane repeats an earlier one, which changes neither endpoint.
    #[inline(always)]
    fn read(&self, values: &[u16]) -> Rows {
        let ([rows, columns], [.., pitch, step]) = (self.extent(), self.strides);
        let mut cells = [[0; SIDE]; SIDE];
        for (r, row) in cells.iter_mut().enumerate() {
            let start = self.offset + r.min(rows - 1) * pitch;
            if (columns, step) == (SIDE, 1) {
                row.copy_from_slice(&values[start..start + SIDE]);
            } else {
                let cell = |c: usize| values[start + c.min(columns - 1) * step];
                *row = [cell(0), cell(1), cell(2), cell(3)];
            }
        }
        cells
    }

    /// # Safety
    /// No other thread uses this block's cells.
    #[inline(always)]
    unsafe fn write(&self, values: &SharedSlice<'_, u16>, cells: Rows) {
        let ([rows, columns], [.., pitch, step]) = (self.extent(), self.strides);
        // SAFETY: only cells of this block are asked for below, and the caller has those to itself.
        let put = |at: usize, cells: &[u16]| unsafe { values.slice_mut(at..at + cells.len()) }.copy_from_slice(cells);
        for (r, row) in cells.iter().enumerate().take(rows) {
            let start = self.offset + r * pitch;
            if (columns, step) == (SIDE, 1) {
                put(start, row);
            } else {
                (0..columns).for_each(|c| put(start + c * step, &row[c..=c]));
            }
        }
    }
}
