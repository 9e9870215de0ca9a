//! The CPU path. Each thread walks a run of blocks, and moves them through a batch that is coded in vectors.

mod batch;
mod decode;
mod encode;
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
    let blocks = packed.host_mut().as_chunks_mut().0;
    let task_blocks = task_blocks(cpu, blocks.len());
    for_each_chunk(cpu, blocks, task_blocks, |task, mut rest: &mut [Block]| {
        let (mut walk, mut non_finite) = (Walk::from(task * task_blocks, shape, strides), 0);
        let (mut batch, mut room, mut encoder) =
            (Aligned([T::default(); BATCH_CELLS]), Aligned([0; BATCH_CELLS]), Encoder::new());
        while let Some(blocks @ [_, ..]) = rest.split_off_mut(..walk.batch_len(rest.len())) {
            let ahead = Ahead::new(values.as_ptr().wrapping_add(walk.ahead()));
            dispatch!(level, _simd => walk.read(values, blocks.len(), &mut batch.0, &mut encoder.inside));
            non_finite +=
                encode_batch(level, codec, &mut encoder, T::to_cells(level, &batch.0, &mut room.0), blocks, ahead);
        }
        non_finite_blocks.fetch_add(non_finite, Ordering::Relaxed);
    });
    non_finite_blocks.into_inner()
}

fn decode_to<T: Value>(cpu: &Cpu, codec: &Lssc, packed: &Input<'_, 4>, y: &mut Output<'_, 4>) {
    let (blocks, shape, strides) = (packed.host().as_chunks().0, y.shape(), y.strides());
    let (level, values) = (simd_level(cpu), SharedSlice::new(y.host_mut::<T>()));
    let task_blocks = task_blocks(cpu, blocks.len());
    for_each_index(cpu, blocks.len().div_ceil(task_blocks), |task| {
        let first = task * task_blocks;
        let mut walk = Walk::from(first, shape, strides);
        let (mut cells, mut room) = (Aligned([0; BATCH_CELLS]), Aligned([T::default(); BATCH_CELLS]));
        let mut rest = &blocks[first..blocks.len().min(first + task_blocks)];
        while let Some(blocks @ [_, ..]) = rest.split_off(..walk.batch_len(rest.len())) {
            decode_batch(level, codec, blocks, &mut cells.0, Ahead::new(values.address(walk.ahead())));
            let batch = &T::from_cells(level, &cells.0, &mut room.0)[..BATCH_CELLS];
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
