//! A batch of blocks, laid out so that the codec can take one block in each vector lane.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::prefetch;

use crate::problem::SIDE;
use crate::reference::Block;

/// Enough that a vector is not loaded right after the narrower stores that filled it, which stalls.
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
    next: *const u8,
    is_wide: bool,
}

impl Ahead {
    pub(super) fn new<T>(values: *const T) -> Self {
        Self { next: values.cast(), is_wide: size_of::<T>() > size_of::<u16>() }
    }

    /// Fetches the values of the next `blocks` blocks.
    #[inline(always)]
    pub(super) fn fetch(&mut self, blocks: usize) {
        let bytes = blocks * SIDE * SIDE * size_of::<u16>();
        let mut fetch_lines = || {
            (0..bytes / LINE_BYTES).for_each(|line| prefetch(self.next.wrapping_add(line * LINE_BYTES)));
            self.next = self.next.wrapping_add(bytes);
        };
        fetch_lines();
        if self.is_wide {
            fetch_lines();
        }
    }
}

/// Fetches the packed words that a later batch has in place of these blocks.
#[inline(always)]
pub(super) fn fetch_packed(blocks: &[Block], first: usize, count: usize) {
    for line in 0..(count * size_of::<Block>()).div_ceil(LINE_BYTES) {
        prefetch(blocks.as_ptr().wrapping_add(2 * BATCH_BLOCKS + first).wrapping_byte_add(line * LINE_BYTES));
    }
}

/// Four words for each 32-bit lane, which are a row of cells or a packed block.
#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, words: &[u16]) -> (S::u16s, S::u16s) {
    let (front, back) = words[..4 * S::i32s::LEN].split_at(S::u16s::LEN);
    (S::u16s::from_slice(simd, front), S::u16s::from_slice(simd, back))
}
