//! The CPU path. Each thread walks a run of blocks, and moves them through a batch that is coded in vectors.

mod batch;
mod decode;
mod encode;
mod extras;
mod lanes;
mod refit;
mod value;
mod walk;

use std::sync::atomic::{AtomicU64, Ordering};

use purlin_core::internal::fearless_simd::{Level, dispatch};
use purlin_core::internal::{Input, Output, SharedSlice, for_each_chunk, for_each_index, simd_level};
use purlin_core::{Cpu, DType, bf16, f16};

use crate::format::Format;
use crate::problem::Lssc;
use crate::reference::Block;
use batch::{Ahead, BATCH_BLOCKS, BATCH_CELLS};
use encode::Encoder;
use value::Value;
use walk::Walk;

/// The least is 256 KB of 16-bit values: tens of microseconds, which is worth waking a thread for.
fn task_blocks(cpu: &Cpu, blocks: usize) -> usize {
    (blocks / (16 * cpu.threads())).clamp(8192, 65536).next_multiple_of(BATCH_BLOCKS)
}

#[repr(align(64))]
struct Aligned<T>([T; BATCH_CELLS]);

/// Returns how many blocks held a NaN or an infinity.
pub(crate) fn encode(
    cpu: &Cpu,
    codec: &Lssc,
    x: &Input<'_, 4>,
    packed: &mut Output<'_, 4>,
    signs: Option<&mut [u16]>,
) -> u64 {
    match codec.dtype {
        DType::F16 => encode_from::<f16>(cpu, codec, x, packed, signs),
        DType::BF16 => encode_from::<bf16>(cpu, codec, x, packed, signs),
        _ => encode_from::<f32>(cpu, codec, x, packed, signs),
    }
}

pub(crate) fn decode(cpu: &Cpu, codec: &Lssc, packed: &Input<'_, 4>, signs: Option<&[u16]>, y: &mut Output<'_, 4>) {
    match codec.dtype {
        DType::F16 => decode_to::<f16>(cpu, codec, packed, signs, y),
        DType::BF16 => decode_to::<bf16>(cpu, codec, packed, signs, y),
        _ => decode_to::<f32>(cpu, codec, packed, signs, y),
    }
}

fn encode_from<T: Value>(
    cpu: &Cpu,
    codec: &Lssc,
    x: &Input<'_, 4>,
    packed: &mut Output<'_, 4>,
    signs: Option<&mut [u16]>,
) -> u64 {
    let (values, shape, strides) = (x.host::<T>(), x.shape(), x.strides());
    let (level, non_finite_blocks) = (simd_level(cpu), AtomicU64::new(0));
    let blocks = packed.host_mut().as_chunks_mut().0;
    let (task_blocks, signs, format) = (task_blocks(cpu, blocks.len()), signs.map(SharedSlice::new), codec.format());
    for_each_chunk(cpu, blocks, task_blocks, |task, mut rest: &mut [Block]| {
        let first = task * task_blocks;
        let (mut walk, mut non_finite) = (Walk::from(first, shape, strides), 0);
        // SAFETY: these are the signs of this task's own blocks.
        let mut signs = signs.as_ref().map(|signs| unsafe { signs.slice_mut(first..first + rest.len()) });
        let (mut batch, mut room, mut encoder) =
            (Aligned([T::default(); BATCH_CELLS]), Aligned([0; BATCH_CELLS]), Encoder::new());
        while let Some(blocks @ [_, ..]) = rest.split_off_mut(..walk.batch_len(rest.len())) {
            let ahead = Ahead::new(values.as_ptr().wrapping_add(walk.ahead()));
            dispatch!(level, _simd => walk.read(values, blocks.len(), &mut batch.0, &mut encoder.inside));
            if let Some(signs) = signs.as_mut().and_then(|rest| rest.split_off_mut(..blocks.len())) {
                let (format, cells) = T::to_sign_cells(level, format, &batch.0, &mut room.0);
                dispatch!(level, simd => extras::find_signs(simd, format, cells, &encoder.inside, signs));
            }
            let cells = T::to_cells(level, format, &batch.0, &mut room.0);
            let found = encode_batch(level, codec, &mut encoder, cells, blocks, ahead);
            if found > 0 && codec.is_full_range {
                extras::spread_non_finite(format, cells, blocks);
            }
            non_finite += found;
        }
        non_finite_blocks.fetch_add(non_finite, Ordering::Relaxed);
    });
    non_finite_blocks.into_inner()
}

fn decode_to<T: Value>(cpu: &Cpu, codec: &Lssc, packed: &Input<'_, 4>, signs: Option<&[u16]>, y: &mut Output<'_, 4>) {
    let (blocks, shape, strides) = (packed.host().as_chunks().0, y.shape(), y.strides());
    let (level, values) = (simd_level(cpu), SharedSlice::new(y.host_mut::<T>()));
    let task_blocks = task_blocks(cpu, blocks.len());
    for_each_index(cpu, blocks.len().div_ceil(task_blocks), |task| {
        let first = task * task_blocks;
        let mut walk = Walk::from(first, shape, strides);
        let (mut cells, mut room) = (Aligned([0; BATCH_CELLS]), Aligned([T::default(); BATCH_CELLS]));
        let mut rest = &blocks[first..blocks.len().min(first + task_blocks)];
        let mut signs = signs.map(|signs| &signs[first..]);
        while let Some(blocks @ [_, ..]) = rest.split_off(..walk.batch_len(rest.len())) {
            decode_batch(level, codec, blocks, &mut cells.0, Ahead::new(values.address(walk.ahead())));
            if let Some(signs) = signs.as_mut().and_then(|rest| rest.split_off(..blocks.len())) {
                dispatch!(level, simd => extras::apply_signs(simd, codec.format(), signs, &mut cells.0));
            }
            let batch = &T::from_cells(level, codec.format(), &cells.0, &mut room.0)[..BATCH_CELLS];
            // SAFETY: each block belongs to one task, and an output holds no element twice.
            dispatch!(level, _simd => unsafe { walk.write(&values, blocks.len(), batch) });
        }
    });
}

/// This and the next are not generic, so that each instruction set's code is compiled once for all types.
fn encode_batch(
    level: Level,
    codec: &Lssc,
    encoder: &mut Encoder,
    cells: &[u16],
    blocks: &mut [Block],
    ahead: Ahead,
) -> u64 {
    match codec.format() {
        Format::F16 => {
            dispatch!(level, simd => encoder.encode(simd, (Format::F16, codec.quality), cells, blocks, ahead))
        }
        Format::BF16 => {
            dispatch!(level, simd => encoder.encode(simd, (Format::BF16, codec.quality), cells, blocks, ahead))
        }
    }
}

fn decode_batch(level: Level, codec: &Lssc, blocks: &[Block], cells: &mut [u16; BATCH_CELLS], ahead: Ahead) {
    match codec.format() {
        Format::F16 => {
            dispatch!(level, simd => decode::decode(simd, (Format::F16, codec.rounding), blocks, cells, ahead))
        }
        Format::BF16 => {
            dispatch!(level, simd => decode::decode(simd, (Format::BF16, codec.rounding), blocks, cells, ahead))
        }
    }
}
