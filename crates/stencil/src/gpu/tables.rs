//! The tables of weights that `general.cu` and `tiled.cu` read from device memory.
#![forbid(unsafe_code)]

use purlin_core::Device;
use purlin_core::internal::Guests;
use purlin_core::internal::Memory;
use purlin_core::{DType, Gpu, Result};

use super::params::put;
use crate::by_axis::taps_of_passes;
use crate::generator::element_bits;
use crate::planner::{piece_runs, vector_len};
use crate::stencil::{Rounded, Stencil, Tap};

const PIECE_WORDS: usize = 4;

/// Their upload has finished once they exist, and kernels read them only after their wait.
#[derive(Debug)]
pub(crate) struct Tables {
    /// It is dropped before the memory.
    pub(crate) guests: Guests,
    pub(super) plain: Table,
    /// For the passes that sum separable weights axis by axis.
    pub(super) passes: Vec<Table>,
}

impl Tables {
    pub(crate) fn pack(gpu: &Gpu, Rounded { stencil, factors, .. }: &Rounded) -> Result<Self> {
        let passes = factors.iter().flat_map(taps_of_passes).map(|taps| Table::pack(gpu, &taps, stencil.dtype));
        let (plain, passes) = (Table::pack(gpu, &stencil.taps, stencil.dtype)?, passes.collect::<Result<_>>()?);
        Ok(Self { guests: Guests::new(&gpu.to_any()), plain, passes })
    }
}

#[derive(Debug)]
pub(super) struct Table {
    pub(super) taps: Memory,
    pub(super) pieces: Memory,
    pub(super) piece_count: u32,
}

impl Table {
    fn pack(gpu: &Gpu, taps: &[Tap], dtype: DType) -> Result<Self> {
        const _: () = assert!(Stencil::MAX_RADIUS <= i16::MAX as usize);
        let tap = |&Tap { offset, weight }: &Tap| {
            [offset.iter().rfold(0, |word, &along| word << 16 | u64::from(along as u16)), element_bits(dtype, weight)]
        };
        let mut pieces = pieces(taps, dtype);
        let taps: Vec<u64> = taps.iter().flat_map(tap).collect();
        // The kernel takes two at a time, and fetches one ahead. A piece of zeros adds nothing.
        let piece_count = pieces.len().next_multiple_of(2);
        pieces.resize(piece_count + 1, [0; PIECE_WORDS]);
        let (taps, pieces) = (Memory::from_slice(gpu, &taps)?, Memory::from_slice(gpu, pieces.as_flattened())?);
        Ok(Self { taps, pieces, piece_count: piece_count as u32 })
    }
}

/// `tiled.cu`'s `Piece`s.
fn pieces(taps: &[Tap], dtype: DType) -> Vec<[u64; PIECE_WORDS]> {
    let len = vector_len(dtype) as isize;
    let pair = |low: isize, high: isize| u64::from(low as u32) | u64::from(high as u32) << 32;
    let mut held_by_last = None;
    let piece = |taps: &[Tap]| {
        let [z, y, x] = taps[0].offset;
        let x = x.div_euclid(len) * len;
        let (continues, reads_next) = (held_by_last == Some([z, y, x]), taps.iter().any(|tap| tap.offset[2] != x));
        held_by_last = reads_next.then_some([z, y, x + len]);
        let mut words = [pair(z, y), pair(x, isize::from(continues) | isize::from(reads_next) << 8), 0, 0];
        taps.iter().for_each(|tap| put(&mut words[2..], (tap.offset[2] - x) as usize, tap.weight, dtype));
        words
    };
    piece_runs(taps, dtype).map(piece).collect()
}
