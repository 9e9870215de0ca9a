//! A batch of blocks, laid out so that the codec can take one block in each vector lane.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::prefetch;

use crate::problem::SIDE;
use crate::reference::Block;

/// Enough that a vector is not loaded right after the narrower stores that filled it, which stalls. A `u128` has a bit for each.
pub(super) const BATCH_BLOCKS: usize = 128;
pub(super) const BATCH_CELLS: usize = BATCH_BLOCKS * SIDE * SIDE;
const LINE_BYTES: usize = 64;

/// Where a row of the block in `slot` starts among a batch's cells: all first rows, then all second rows, and so on.
#[inline(always)]
pub(super) fn row_start(slot: usize, row: usize) -> usize {
    (row * BATCH_BLOCKS + slot) * SIDE
}

/// The index bits of the cells in the first `rows` and `columns`.
#[inline(always)]
pub(super) fn index_mask([rows, columns]: [usize; 2]) -> i32 {
    ((0x0101_0101u32 >> (32 - 8 * rows)) * (0xff >> (8 - 2 * columns))) as i32
}

/// The values that a later batch needs. Fetching a few with each vector keeps the memory busy all the time.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    values: *const u8,
    block_bytes: usize,
}

impl Ahead {
    pub(super) fn new<T>(values: *const T) -> Self {
        Self { values: values.cast(), block_bytes: SIDE * SIDE * size_of::<T>() }
    }

    /// Fetches the values and the packed words that correspond to these blocks of the batch.
    #[inline(always)]
    pub(super) fn fetch(self, blocks: &[Block], first: usize, count: usize) {
        for line in 0..count * self.block_bytes / LINE_BYTES {
            prefetch(self.values.wrapping_add(first * self.block_bytes + line * LINE_BYTES));
        }
        for block in (first..first + count).step_by(LINE_BYTES / size_of::<Block>()) {
            prefetch(blocks.as_ptr().wrapping_add(2 * BATCH_BLOCKS + block));
        }
    }
}

/// Four words for each 32-bit lane, which are a row of cells or a packed block.
#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, words: &[u16]) -> (S::u16s, S::u16s) {
    let (front, back) = words[..4 * S::i32s::LEN].split_at(S::u16s::LEN);
    (S::u16s::from_slice(simd, front), S::u16s::from_slice(simd, back))
}
