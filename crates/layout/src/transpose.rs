//! Finds the copies that `transpose.cu` can take, and their launches.
#![forbid(unsafe_code)]

use purlin_core::internal::{Divisor, Launch, MAX_GRID_X};

use crate::Axis;
use crate::mirrored::transpose::{AXES, Method, TransposeParams as Params};

const VECTOR_BYTES: usize = 16;
const SECTOR_BYTES: usize = 32;
const SQUARE: usize = 4;
/// The base-2 logarithm of a block's squares.
const SQUARES_SHIFT: u32 = 7;
/// A span is at least four vectors long, so this many lines fill 16 KiB.
const MAX_SPAN_LINES: usize = 256;
/// Smaller spans leave too few bytes in flight, and larger ones meet in the banks of shared memory.
const LEAST_SPAN_BYTES: usize = 3000;

/// A copy whose first axis is the source's nearest, and whose second is the target's.
#[derive(Debug, Clone, Copy)]
pub(super) struct Transposition {
    pub(super) axes: [Axis; AXES],
    pub(super) addresses: [u64; 2],
    pub(super) element_bytes: usize,
}

impl Transposition {
    pub(super) fn launch(&self) -> Option<(Launch, Params)> {
        let [columns, rows, ..] = self.axes;
        if columns.strides[0] != 1 || rows.strides[1] != 1 || columns.size == 1 || rows.size == 1 {
            return None;
        }
        // Squares are slow on long lines that start within sectors.
        let short = columns.size.min(rows.size);
        let is_ragged = short > 64 && !(short * self.element_bytes).is_multiple_of(SECTOR_BYTES);
        let spans = || self.spans(usize::from(rows.size < columns.size));
        if is_ragged { spans().or_else(|| self.squares()) } else { self.squares().or_else(spans) }
    }

    /// Whether the steps of one side along these axes keep vectors of `count` elements aligned.
    fn is_aligned(&self, side: usize, axes: impl IntoIterator<Item = usize>, count: usize) -> bool {
        let keeps = |Axis { size, strides }: Axis| size == 1 || strides[side].is_multiple_of(count);
        self.addresses[side].is_multiple_of((count * self.element_bytes) as u64)
            && axes.into_iter().chain(2..AXES).all(|axis| keeps(self.axes[axis]))
    }

    fn squares(&self) -> Option<(Launch, Params)> {
        let fits =
            |side: usize| self.axes[side].size.is_multiple_of(SQUARE) && self.is_aligned(side, [1 - side], SQUARE);
        if !(fits(0) && fits(1)) {
            return None;
        }
        let [whole_columns, whole_rows] =
            [0, 1].map(|axis| (self.axes[axis].size / SQUARE).next_power_of_two().ilog2());
        let across = whole_columns.min(SQUARES_SHIFT - whole_rows.min(4));
        let lanes_shift = across.min(across.max(4) - 2);
        let tile = [SQUARE << (SQUARES_SHIFT - across), SQUARE << across];
        let (blocks, params) = self.tiled(Method::Squares, 1, tile, [lanes_shift, across - lanes_shift])?;
        Some((Launch::linear(blocks, 1 << SQUARES_SHIFT), params))
    }

    /// With spans on this side, whose nearest axis is the short one.
    fn spans(&self, side: usize) -> Option<(Launch, Params)> {
        let (lines, long, count) = (self.axes[side].size, self.axes[1 - side], VECTOR_BYTES / self.element_bytes);
        let is_aligned = self.is_aligned(side, [], count) && self.is_aligned(1 - side, [side], count);
        if lines > MAX_SPAN_LINES || long.strides[side] != lines || !long.size.is_multiple_of(count) || !is_aligned {
            return None;
        }
        let lanes = LEAST_SPAN_BYTES.div_ceil(lines * VECTOR_BYTES).next_power_of_two().max(4);
        let (method, span_bytes) = ([Method::FromSpans, Method::ToSpans][side], lanes * lines * VECTOR_BYTES);
        let (blocks, params) = self.tiled(method, 1 - side, [lanes * count, lines], [lanes.ilog2(), 0])?;
        let threads = if span_bytes > 7000 { 256 } else { 128 };
        Some((Launch { shared_bytes: span_bytes as u32, ..Launch::linear(blocks, threads) }, params))
    }

    /// The number of blocks and their parameter, with the axis `first` first.
    fn tiled(&self, method: Method, first: usize, tile: [usize; 2], shifts: [u32; 2]) -> Option<(u32, Params)> {
        let mut axes = self.axes;
        axes.swap(0, first);
        let blocks: [usize; AXES] = std::array::from_fn(|axis| axes[axis].size.div_ceil(*tile.get(axis).unwrap_or(&1)));
        let [source_strides, target_strides] = [0, 1].map(|side| axes.map(|axis| axis.strides[side] as u64));
        let params = Params {
            source: self.addresses[0],
            target: self.addresses[1],
            source_strides,
            target_strides,
            blocks: blocks.map(Divisor::new),
            sizes: [0, 1].map(|axis| axes[axis].size as u32),
            tile: tile.map(|size| size as u32),
            lanes_shift: shifts[0],
            warps_shift: shifts[1],
            method,
            element_bytes: self.element_bytes as u32,
        };
        let blocks = u32::try_from(blocks.iter().product::<usize>()).ok().filter(|&blocks| blocks <= MAX_GRID_X)?;
        Some((blocks, params))
    }
}

#[cfg(test)]
mod tests {
    use super::{Method, Transposition};
    use crate::arrange;

    fn method(sizes @ [_, channels, pixels]: [usize; 3], element_bytes: usize, address: u64) -> [Option<Method>; 2] {
        let (planes, interleaved) = ([channels * pixels, pixels, 1], [channels * pixels, 1, channels]);
        [[planes, interleaved], [interleaved, planes]].map(|strides| {
            let copy = Transposition { axes: arrange(sizes, strides), addresses: [256, address], element_bytes };
            copy.launch().map(|(_, params)| params.method)
        })
    }

    #[test]
    fn usual_tensors_move_in_vectors() {
        use Method::*;
        for bytes in [2, 4] {
            assert_eq!(method([32, 64, 56 * 56], bytes, 0), [Some(Squares); 2]);
            assert_eq!(method([32, 3, 224 * 224], bytes, 0), [Some(ToSpans), Some(FromSpans)]);
            assert_eq!(method([32, 256, 14 * 14], bytes, 0), [Some(FromSpans), Some(ToSpans)]);
            assert_eq!(method([32, 512, 7 * 7], bytes, 0), [Some(FromSpans), Some(ToSpans)]);
            assert_eq!(method([32, 3, 299 * 299], bytes, 0), [None; 2]);
            assert_eq!(method([32, 64, 56 * 56], bytes, 4), [None; 2]);
        }
    }
}
