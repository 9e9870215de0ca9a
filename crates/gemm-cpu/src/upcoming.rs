//! Memory that is read after a product, and so is fetched bit by bit while that is summed.
#![forbid(unsafe_code)]

use std::cell::Cell;

use purlin_core::internal::vector::prefetch;

use crate::block::Block;
use crate::kernel::LINE_BYTES;

/// Evenly spaced runs of bytes, whose addresses need not be valid. By default there are none.
#[derive(Debug, Clone, Copy, Default)]
pub struct Upcoming {
    pub start: usize,
    pub runs: usize,
    pub run_bytes: usize,
    pub pitch: usize,
}

impl Upcoming {
    /// The memory of a block whose rows or columns have no gaps. Of any other block, nothing.
    pub(super) fn of(block: Block<'_>) -> Self {
        let block = if block.steps()[1] == 1 { block } else { block.transposed() };
        let ([rows, columns], [pitch, step], bytes) = (block.sizes(), block.steps(), block.dtype().size_bytes());
        let (start, runs) = (block.address::<u8>([0, 0]).addr(), if step == 1 { rows } else { 0 });
        let skew = start % LINE_BYTES;
        Self { start: start - skew, runs, run_bytes: columns * bytes + skew, pitch: pitch.wrapping_mul(bytes) }
    }
}

/// Goes through [`Upcoming`] memory in equal steps.
pub(super) struct Fetcher {
    rest: Cell<Upcoming>,
    /// How much of the first run of the rest is done.
    done: Cell<usize>,
    step_lines: usize,
}

impl Fetcher {
    pub(super) fn new(upcoming: Upcoming, steps: usize) -> Self {
        let lines = upcoming.runs * upcoming.run_bytes.div_ceil(LINE_BYTES);
        Self { rest: Cell::new(upcoming), done: Cell::new(0), step_lines: lines.div_ceil(steps.max(1)) }
    }

    #[inline(always)]
    pub(super) fn step(&self) {
        let (mut rest, mut done) = (self.rest.get(), self.done.get());
        if rest.runs == 0 {
            return;
        }
        for _ in 0..self.step_lines {
            prefetch(std::ptr::without_provenance::<u8>(rest.start.wrapping_add(done)));
            done += LINE_BYTES;
            if done >= rest.run_bytes {
                (rest.start, rest.runs, done) = (rest.start.wrapping_add(rest.pitch), rest.runs.saturating_sub(1), 0);
            }
        }
        self.rest.set(rest);
        self.done.set(done);
    }
}
