//! The CPU path. Each thread walks a run of blocks, and moves them through a batch that is coded in vectors.

mod batch;
mod lanes;
mod refit;
mod value;

use std::sync::atomic::{AtomicU64, Ordering};

use purlin_core::internal::fearless_simd::{Level, dispatch};
use purlin_core::internal::{Input, Output, SharedSlice, for_each_chunk, for_each_index, simd_level};
use purlin_core::{Cpu, DType, bf16, f16};

use crate::problem::{Lssc, SIDE};
use crate::reference::Block;
use batch::{BATCH_BLOCKS, BATCH_CELLS, index_mask, row_start};
use value::Value;

/// 128 KB of 16-bit values: tens of microseconds, which hides the cost of a task.
const TASK_BLOCKS: usize = 4096;

/// Returns how many blocks held a NaN or an infinity.
pub(crate) fn encode(cpu: &Cpu, codec: &Lssc, x: &Input<'_, 4>, packed: &mut Output<'_, 4>) -> u64 {
    match codec.dtype {
        DType::F16 => encode_from::<f16>(cpu, codec, x, packed),
        DType::BF16 => encode_from::<bf16>(cpu, codec, x, packed),
        _ => encode_from::<f32>(cpu, codec, x, packed),
    }
}

pub(crate) fn decode(cpu: &Cpu, codec: &Lssc, packed: &Input<'_, 4>, y: &mut Output<'_, 4>) {
    match codec.dtype {
        DType::F16 => decode_to::<f16>(cpu, codec, packed, y),
        DType::BF16 => decode_to::<bf16>(cpu, codec, packed, y),
        _ => decode_to::<f32>(cpu, codec, packed, y),
    }
}

fn encode_from<T: Value>(cpu: &Cpu, codec: &Lssc, x: &Input<'_, 4>, packed: &mut Output<'_, 4>) -> u64 {
    let (values, shape, strides) = (x.host::<T>(), x.shape(), x.strides());
    let (level, non_finite_blocks) = (simd_level(cpu), AtomicU64::new(0));
    for_each_chunk(cpu, packed.host_mut().as_chunks_mut().0, TASK_BLOCKS, |task, blocks: &mut [Block]| {
        let (mut walk, mut non_finite) = (Walk::from(task * TASK_BLOCKS, shape, strides), 0);
        let (mut batch, mut room, mut masks) = ([T::default(); BATCH_CELLS], [0; BATCH_CELLS], [0; BATCH_BLOCKS]);
        for blocks in blocks.chunks_mut(BATCH_BLOCKS) {
            for (slot, mask) in masks[..blocks.len()].iter_mut().enumerate() {
                *mask = index_mask(walk.extent());
                walk.read(values, &mut batch, slot);
                walk.advance();
            }
            non_finite += encode_batch(level, codec, T::to_cells(&batch, &mut room), &masks, blocks);
        }
        non_finite_blocks.fetch_add(non_finite, Ordering::Relaxed);
    });
    non_finite_blocks.into_inner()
}

fn decode_to<T: Value>(cpu: &Cpu, codec: &Lssc, packed: &Input<'_, 4>, y: &mut Output<'_, 4>) {
    let (blocks, shape, strides) = (packed.host().as_chunks().0, y.shape(), y.strides());
    let (level, values) = (simd_level(cpu), SharedSlice::new(y.host_mut::<T>()));
    for_each_index(cpu, blocks.len().div_ceil(TASK_BLOCKS), |task| {
        let first = task * TASK_BLOCKS;
        let mut walk = Walk::from(first, shape, strides);
        let (mut cells, mut room) = ([0; BATCH_CELLS], [T::default(); BATCH_CELLS]);
        for blocks in blocks[first..blocks.len().min(first + TASK_BLOCKS)].chunks(BATCH_BLOCKS) {
            decode_batch(level, codec, blocks, &mut cells);
            let batch = &T::from_cells(&cells, &mut room)[..BATCH_CELLS];
            for slot in 0..blocks.len() {
                // SAFETY: each block belongs to one task, and an output holds no element twice.
                unsafe { walk.write(&values, batch, slot) };
                walk.advance();
            }
        }
    });
}

/// This and the next are not generic, so that each instruction set's code is compiled once for all types.
fn encode_batch(level: Level, codec: &Lssc, cells: &[u16], masks: &[i32; BATCH_BLOCKS], blocks: &mut [Block]) -> u64 {
    dispatch!(level, simd => batch::encode(simd, (codec.format(), codec.quality), cells, masks, blocks))
}

fn decode_batch(level: Level, codec: &Lssc, blocks: &[Block], cells: &mut [u16; BATCH_CELLS]) {
    dispatch!(level, simd => batch::decode(simd, (codec.format(), codec.rounding), blocks, cells));
}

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
    fn read<T: Value>(&self, values: &[T], batch: &mut [T; BATCH_CELLS], slot: usize) {
        let ([rows, columns], [.., pitch, step]) = (self.extent(), self.strides);
        for r in 0..SIDE {
            let (row, start) = (&mut batch[row_start(slot, r)..][..SIDE], self.offset + r.min(rows - 1) * pitch);
            if (columns, step) == (SIDE, 1) {
                row.copy_from_slice(&values[start..start + SIDE]);
            } else {
                let cell = |c: usize| values[start + c.min(columns - 1) * step];
                row.copy_from_slice(&[cell(0), cell(1), cell(2), cell(3)]);
            }
        }
    }

    /// # Safety
    /// No other thread uses this block's cells.
    #[inline(always)]
    unsafe fn write<T: Value>(&self, values: &SharedSlice<'_, T>, batch: &[T], slot: usize) {
        let ([rows, columns], [.., pitch, step]) = (self.extent(), self.strides);
        // SAFETY: only cells of this block are asked for below, and the caller has those to itself.
        let put = |at: usize, cells: &[T]| unsafe { values.slice_mut(at..at + cells.len()) }.copy_from_slice(cells);
        for r in 0..rows {
            let (row, start) = (&batch[row_start(slot, r)..][..SIDE], self.offset + r * pitch);
            if (columns, step) == (SIDE, 1) {
                put(start, row);
            } else {
                (0..columns).for_each(|c| put(start + c * step, &row[c..=c]));
            }
        }
    }
}
