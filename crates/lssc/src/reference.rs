//! The format's definition in docs/lssc-format.md, followed step by step.
#![forbid(unsafe_code)]

use std::array;

use purlin_core::f16;
use rayon::prelude::*;

use crate::problem::{BLOCK_WORDS, Lssc, Rounding, SIDE};

/// A block's values, in row-major order.
pub(crate) type Cells = [f16; SIDE * SIDE];
/// A packed block: `lo`, `hi`, and the low and high half of the indices.
pub(crate) type Block = [u16; BLOCK_WORDS];

/// The format leaves the bits of an inner level that is NaN open. These are the ones that the GPU gives.
const INNER_NAN: f16 = f16::from_bits(0x7fff);

/// What encoding gives.
#[derive(Debug)]
pub struct Encoded {
    /// The packed tensor.
    pub packed: Vec<u16>,
    /// How many blocks held a NaN or an infinity.
    pub non_finite_blocks: u64,
}

/// Encodes row-major `values`. Panics unless they have the codec's shape.
pub fn encode(codec: &Lssc, values: &[f16]) -> Encoded {
    let [_, _, height, width] = codec.nchw();
    assert_eq!(values.len(), codec.shape().iter().product());
    let mut blocks = vec![Block::default(); codec.blocks()];
    let encode_plane = |(plane, blocks): (&[f16], &mut [Block])| {
        let mut non_finite_blocks = 0;
        for (block, (top, left)) in blocks.iter_mut().zip(corners(height, width)) {
            let cells: Cells = array::from_fn(|k| {
                let (row, column) = (top + k / SIDE, left + k % SIDE);
                if row < height && column < width { plane[row * width + column] } else { plane[top * width + left] }
            });
            *block = encode_block(&cells);
            non_finite_blocks += u64::from(cells.iter().any(|cell| !cell.is_finite()));
        }
        non_finite_blocks
    };
    let (plane_len, plane_blocks) = plane_sizes(height, width);
    let planes = values.par_chunks(plane_len).zip(blocks.par_chunks_mut(plane_blocks));
    let non_finite_blocks = planes.map(encode_plane).sum();
    Encoded { packed: blocks.into_flattened(), non_finite_blocks }
}

/// Decodes `packed` to row-major values. Panics unless it has the codec's packed length.
pub fn decode(codec: &Lssc, packed: &[u16]) -> Vec<f16> {
    let [_, _, height, width] = codec.nchw();
    assert_eq!(packed.len(), codec.packed_len());
    let mut values = vec![f16::ZERO; codec.shape().iter().product()];
    let (plane_len, plane_blocks) = plane_sizes(height, width);
    values.par_chunks_mut(plane_len).zip(packed.as_chunks().0.par_chunks(plane_blocks)).for_each(|(plane, blocks)| {
        for (&block, (top, left)) in blocks.iter().zip(corners(height, width)) {
            for (k, cell) in decode_block(block, codec.rounding).into_iter().enumerate() {
                let (row, column) = (top + k / SIDE, left + k % SIDE);
                if row < height && column < width {
                    plane[row * width + column] = cell;
                }
            }
        }
    });
    values
}

/// A plane's values and blocks, as lengths of chunks, which cannot be 0.
fn plane_sizes(height: usize, width: usize) -> (usize, usize) {
    ((height * width).max(1), (height.div_ceil(SIDE) * width.div_ceil(SIDE)).max(1))
}

/// The row and column of each block's cell 0.
fn corners(height: usize, width: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..height).step_by(SIDE).flat_map(move |top| (0..width).step_by(SIDE).map(move |left| (top, left)))
}

pub(crate) fn encode_block(cells: &Cells) -> Block {
    let wide = cells.map(f16::to_f32);
    let least = (1..cells.len()).fold(0, |best, k| if wide[k] < wide[best] { k } else { best });
    let greatest = (1..cells.len()).fold(0, |best, k| if wide[k] > wide[best] { k } else { best });
    let (lo, hi) = (wide[least], wide[greatest]);

    let base = 7.0 * lo / 6.0 - hi / 6.0;
    let span = hi - lo;
    let scale = if span > 1e-6 { 3.0 / span } else { 3e6 };
    let indices = wide.iter().rev().fold(0, |later, x| {
        let t = (x - base) * scale;
        later << 2 | (u32::from(t >= 1.0) + u32::from(t >= 2.0) + u32::from(t >= 3.0))
    });
    [cells[least].to_bits(), cells[greatest].to_bits(), indices as u16, (indices >> 16) as u16]
}

pub(crate) fn decode_block(block: Block, rounding: Rounding) -> Cells {
    let (first, last) = (f16::from_bits(block[0]), f16::from_bits(block[1]));
    let (lo, hi) = (first.to_f32(), last.to_f32());
    let second = narrow(hi / 3.0 + 2.0 * lo / 3.0, rounding);
    let third = narrow(2.0 * hi / 3.0 + lo / 3.0, rounding);
    let indices = usize::from(block[2]) | usize::from(block[3]) << 16;
    array::from_fn(|k| [first, second, third, last][indices >> (2 * k) & 3])
}

fn narrow(value: f32, rounding: Rounding) -> f16 {
    let nearest = f16::from_f32(value);
    match rounding {
        _ if value.is_nan() => INNER_NAN,
        Rounding::TowardZero if nearest.to_f32().abs() > value.abs() => f16::from_bits(nearest.to_bits() - 1),
        Rounding::TowardZero | Rounding::Nearest => nearest,
    }
}
