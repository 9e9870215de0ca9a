//! The tables of weights that `general.cu` and `tiled.cu` read from device memory.
#![forbid(unsafe_code)]

use purlin_core::Device;
use purlin_core::internal::Guests;
use purlin_core::internal::Memory;
use purlin_core::{Gpu, Result};

use super::params::{put, slot};
use crate::planner::{piece_runs, vector_len};
use crate::stencil::{Stencil, Tap};

const PIECE_WORDS: usize = 4;

/// Their upload has finished once they exist, and kernels read them only after their wait.
#[derive(Debug)]
pub(crate) struct Tables {
    /// It is dropped before the memory.
    pub(crate) guests: Guests,
    pub(super) taps: Memory,
    pub(super) pieces: Memory,
    pub(super) piece_count: u32,
}

impl Tables {
    pub(crate) fn pack(gpu: &Gpu, stencil: &Stencil) -> Result<Self> {
        const _: () = assert!(Stencil::MAX_RADIUS <= i16::MAX as usize);
        let tap = |&Tap { offset, weight }: &Tap| {
            [offset.iter().rfold(0, |word, &along| word << 16 | u64::from(along as u16)), slot(weight, stencil.dtype)]
        };
        let taps: Vec<u64> = stencil.taps.iter().flat_map(tap).collect();
        let mut pieces = pieces(stencil);
        // The kernel takes two at a time, and fetches one ahead. A piece of zeros adds nothing.
        let piece_count = pieces.len().next_multiple_of(2);
        pieces.resize(piece_count + 1, [0; PIECE_WORDS]);
        let (taps, pieces) = (Memory::from_slice(gpu, &taps)?, Memory::from_slice(gpu, pieces.as_flattened())?);
        Ok(Self { guests: Guests::new(&gpu.to_any()), taps, pieces, piece_count: piece_count as u32 })
    }
}

/// `tiled.cu`'s `Piece`s.
fn pieces(stencil: &Stencil) -> Vec<[u64; PIECE_WORDS]> {
    let len = vector_len(stencil.dtype) as isize;
    let pair = |low: isize, high: isize| u64::from(low as u32) | u64::from(high as u32) << 32;
    let mut held_by_last = None;
    let piece = |taps: &[Tap]| {
        let [z, y, x] = taps[0].offset;
        let x = x.div_euclid(len) * len;
        let (continues, reads_next) = (held_by_last == Some([z, y, x]), taps.iter().any(|tap| tap.offset[2] != x));
        held_by_last = reads_next.then_some([z, y, x + len]);
        let mut words = [pair(z, y), pair(x, isize::from(continues) | isize::from(reads_next) << 8), 0, 0];
        taps.iter().for_each(|tap| put(&mut words[2..], (tap.offset[2] - x) as usize, tap.weight, stencil.dtype));
        words
    };
    piece_runs(&stencil.taps, stencil.dtype).map(piece).collect()
}
