//! The format's definition in docs/lssc-format.md, followed step by step.
#![forbid(unsafe_code)]

mod refit;

use std::array;
use std::borrow::Cow;

use purlin_core::internal::{Input, Output};
use purlin_core::{Cpu, DType, Result, View, ViewMut, bf16, f16};
use rayon::prelude::*;

use crate::format::{Format, NAN_BLOCK, NARROW_NAN, WIDE_NAN};
use crate::problem::{BLOCK_WORDS, Lssc, Quality, Rounding, SIDE};

/// The bits of a block's values, in row-major order.
pub(crate) type Cells = [u16; SIDE * SIDE];
/// A packed block: `lo`, `hi`, and the low and high half of the indices.
pub(crate) type Block = [u16; BLOCK_WORDS];
type Indices = [usize; SIDE * SIDE];

/// What encoding gives.
#[derive(Debug)]
pub struct Encoded {
    /// The packed tensor.
    pub packed: Vec<u16>,
    /// The sign plane.
    pub signs: Vec<u16>,
    /// How many blocks held a NaN or an infinity.
    pub non_finite_blocks: u64,
}

/// Encodes contiguous values on the host.
pub fn encode(codec: &Lssc, x: View<'_>) -> Result<Encoded> {
    let (format, [_, _, height, width]) = (codec.format(), codec.nchw());
    let x = Input::bind("x", x, &Cpu::new(), codec.dtype, codec.nchw())?.contiguous()?;
    let narrowing = if format == Format::BF16 { Rounding::TowardZero } else { Rounding::Nearest };
    let values: Cow<'_, [u16]> = match codec.dtype {
        DType::F16 => bytemuck::cast_slice(x.host::<f16>()).into(),
        DType::BF16 => bytemuck::cast_slice(x.host::<bf16>()).into(),
        _ => Cow::Owned(x.host().par_iter().map(|&value| format.narrow(value, narrowing)).collect()),
    };
    let mut blocks = vec![Block::default(); codec.blocks()];
    let encode_plane = |(plane, blocks): (&[u16], &mut [Block])| {
        let mut non_finite_blocks = 0;
        for (block, (top, left)) in blocks.iter_mut().zip(corners(height, width)) {
            let is_inside = array::from_fn(|k| top + k / SIDE < height && left + k % SIDE < width);
            let cell = |k: usize| plane[(top + k / SIDE) * width + left + k % SIDE];
            let cells: Cells = array::from_fn(|k| cell(if is_inside[k] { k } else { 0 }));
            *block = encode_block(format, &cells);
            if cells.iter().any(|&cell| !format.widen(cell).is_finite()) {
                non_finite_blocks += 1;
                if codec.is_full_range {
                    *block = NAN_BLOCK;
                }
            } else if codec.quality == Quality::Refit {
                *block = refit::refit_block(format, &cells, &is_inside, *block);
            }
        }
        non_finite_blocks
    };
    let (plane_len, plane_blocks) = plane_sizes(height, width);
    let planes = values.par_chunks(plane_len).zip(blocks.par_chunks_mut(plane_blocks));
    let non_finite_blocks = planes.map(encode_plane).sum();
    let signs = match codec.dtype {
        DType::F32 => signs(codec, x.host::<f32>(), |value| value > 0.0),
        _ => signs(codec, &values, |bits| format.widen(bits) > 0.0),
    };
    Ok(Encoded { packed: blocks.into_flattened(), signs, non_finite_blocks })
}

fn signs<T: Copy + Sync>(codec: &Lssc, values: &[T], is_above_zero: impl Fn(T) -> bool + Sync) -> Vec<u16> {
    let [_, _, height, width] = codec.nchw();
    let word = |plane: &[T], (top, left): (usize, usize)| {
        let is_set = |&k: &usize| {
            let (row, column) = (top + k / SIDE, left + k % SIDE);
            row < height && column < width && is_above_zero(plane[row * width + column])
        };
        (0..SIDE * SIDE).filter(is_set).map(|k| 1 << k).sum::<u16>()
    };
    let planes = values.par_chunks(plane_sizes(height, width).0);
    planes.flat_map_iter(|plane| corners(height, width).map(|corner| word(plane, corner))).collect()
}

/// Decodes `packed` into contiguous values on the host.
pub fn decode(codec: &Lssc, packed: &[u16], y: ViewMut<'_>) -> Result<()> {
    decode_with_signs(codec, packed, None, y)
}

/// The same under a sign plane, if one is given.
pub fn decode_with_signs(codec: &Lssc, packed: &[u16], signs: Option<&[u16]>, y: ViewMut<'_>) -> Result<()> {
    if let Some(signs) = signs {
        Input::bind("signs", signs.into(), &Cpu::new(), DType::U16, codec.signs_nchw())?;
    }
    let packed = Input::bind("packed", packed.into(), &Cpu::new(), DType::U16, codec.packed_nchw())?.host();
    let mut y = Output::bind("y", y, &Cpu::new(), codec.dtype, codec.nchw())?.contiguous()?;
    let widen = |bits| Some(Format::F16.widen(bits)).filter(|value| !value.is_nan()).unwrap_or(WIDE_NAN);
    let extend = |bits| f32::from_bits(u32::from(bits) << 16);
    match codec.dtype {
        DType::F16 => decode_planes(codec, packed, signs, y.host_mut(), f16::from_bits),
        DType::BF16 => decode_planes(codec, packed, signs, y.host_mut(), bf16::from_bits),
        _ if codec.is_full_range => decode_planes(codec, packed, signs, y.host_mut(), extend),
        _ => decode_planes(codec, packed, signs, y.host_mut(), widen),
    }
    Ok(())
}

fn decode_planes<T: Send>(
    codec: &Lssc,
    packed: &[u16],
    signs: Option<&[u16]>,
    values: &mut [T],
    from_bits: impl Fn(u16) -> T + Sync,
) {
    let [_, _, height, width] = codec.nchw();
    let (plane_len, plane_blocks) = plane_sizes(height, width);
    let (format, blocks) = (codec.format(), packed.as_chunks().0);
    values.par_chunks_mut(plane_len).enumerate().for_each(|(nth, plane)| {
        for (block, (top, left)) in (nth * plane_blocks..).zip(corners(height, width)) {
            for (k, cell) in decode_block(format, blocks[block], codec.rounding).into_iter().enumerate() {
                let cell = signs.map_or(cell, |signs| with_sign(format, cell, signs[block] >> k & 1 == 1));
                let (row, column) = (top + k / SIDE, left + k % SIDE);
                if row < height && column < width {
                    plane[row * width + column] = from_bits(cell);
                }
            }
        }
    });
}

fn with_sign(format: Format, cell: u16, is_above_zero: bool) -> u16 {
    let level = format.widen(cell);
    match is_above_zero {
        true if level.is_nan() => format.infinity(),
        true if level < format.widen(format.least_positive()) => format.least_positive(),
        false if level.is_nan() => NARROW_NAN,
        false if level > 0.0 => 0,
        _ => cell,
    }
}

/// A plane's values and blocks, as lengths of chunks, which cannot be 0.
fn plane_sizes(height: usize, width: usize) -> (usize, usize) {
    ((height * width).max(1), (height.div_ceil(SIDE) * width.div_ceil(SIDE)).max(1))
}

/// The row and column of each block's cell 0.
fn corners(height: usize, width: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..height).step_by(SIDE).flat_map(move |top| (0..width).step_by(SIDE).map(move |left| (top, left)))
}

pub(crate) fn encode_block(format: Format, cells: &Cells) -> Block {
    let wide = cells.map(|cell| format.widen(cell));
    let least = (1..cells.len()).fold(0, |best, k| if wide[k] < wide[best] { k } else { best });
    let greatest = (1..cells.len()).fold(0, |best, k| if wide[k] > wide[best] { k } else { best });
    let endpoints = [cells[least], cells[greatest]];
    let unit = format.unit(endpoints);
    let (lo, hi) = (wide[least] / unit, wide[greatest] / unit);

    let base = 7.0 * lo / 6.0 - hi / 6.0;
    let (span, (tiny_span, capped_scale)) = (hi - lo, format.tiny_span());
    let scale = if span > tiny_span { 3.0 / span } else { capped_scale };
    let index = |x: f32| {
        let t = (x / unit - base) * scale;
        usize::from(t >= 1.0) + usize::from(t >= 2.0) + usize::from(t >= 3.0)
    };
    pack(endpoints, wide.map(index))
}

pub(crate) fn decode_block(format: Format, block: Block, rounding: Rounding) -> Cells {
    let (endpoints, indices) = unpack(block);
    let levels = levels(format, endpoints, rounding);
    indices.map(|index| levels[index])
}

fn levels(format: Format, endpoints: [u16; 2], rounding: Rounding) -> [u16; 4] {
    let unit = format.unit(endpoints);
    let [lo, hi] = endpoints.map(|endpoint| format.widen(endpoint) / unit);
    let narrow = |level: f32| format.narrow(level * unit, rounding);
    [endpoints[0], narrow(hi / 3.0 + 2.0 * lo / 3.0), narrow(2.0 * hi / 3.0 + lo / 3.0), endpoints[1]]
}

fn pack([lo, hi]: [u16; 2], indices: Indices) -> Block {
    let word = indices.iter().rev().fold(0, |later, index| later << 2 | index);
    [lo, hi, word as u16, (word >> 16) as u16]
}

fn unpack(block: Block) -> ([u16; 2], Indices) {
    let word = usize::from(block[2]) | usize::from(block[3]) << 16;
    ([block[0], block[1]], array::from_fn(|k| word >> (2 * k) & 3))
}
