//! Weights in the order in which the kernel reads them.
#![forbid(unsafe_code)]

use purlin_core::internal::vector::MAX_LANES;
use purlin_core::internal::{for_each_chunk_while_locked, simd_level};
use purlin_core::{Cpu, Float};

use crate::block::{Block, BlockMut, Tensor};
use crate::copy::copy;
use crate::kernel::{lanes, panel_width};
use crate::parts::cut;

const MAX_WIDTH: usize = 3 * MAX_LANES;
/// The terms of a panel that are packed at once, through the first-level cache.
const STAGED_TERMS: usize = 128;

/// Rows that are a multiple of this many f32 values apart compete for the same few sets of the first-level cache.
pub(super) const ALIASING_PITCH: usize = 1024;

/// The shape `[matrices, panels, depth, width]` of weights. What no weight fills is zero.
#[derive(Debug, Clone, Copy)]
pub struct Panels {
    matrices: usize,
    /// The outputs of one matrix.
    outputs: usize,
    depth: usize,
    pub(super) width: usize,
}

impl Panels {
    /// As the right factor: the outputs of one tile lie side by side.
    pub fn for_right(cpu: &Cpu, [matrices, outputs, terms]: [usize; 3]) -> Self {
        let level = simd_level(cpu);
        let width = panel_width(level).min(outputs.max(1).next_multiple_of(lanes(level)));
        Self { matrices, outputs, depth: terms, width }
    }

    /// As the left factor: each output has a row, which is a panel of width 1.
    pub fn for_left(outputs: usize, terms: usize) -> Self {
        let padding = if terms > 0 && terms.is_multiple_of(ALIASING_PITCH) { MAX_LANES } else { 0 };
        Self { matrices: 1, outputs, depth: terms + padding, width: 1 }
    }

    pub fn shape(&self) -> [usize; 4] {
        [self.matrices, self.outputs.div_ceil(self.width), self.depth, self.width]
    }

    /// The outputs of a whole panel.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The distance between neighbouring panels.
    pub fn step(&self) -> usize {
        self.depth * self.width
    }

    /// Where a term's line starts in the panel that begins with `output`.
    pub fn offset(&self, matrix: usize, output: usize, term: usize) -> usize {
        (matrix * self.shape()[1] + output / self.width) * self.step() + term * self.width
    }

    /// Sets each slot to `weight(output's offset + term's offset)`. Outputs are counted through all matrices.
    pub fn fill<T: Float, Terms: Iterator<Item = usize>>(
        &self,
        cpu: &Cpu,
        slots: &mut [T],
        output_offset: impl Fn(usize) -> usize + Sync,
        term_offsets: impl Fn() -> Terms + Sync,
        weight: impl Fn(usize) -> T + Sync,
    ) {
        let panels = self.shape()[1];
        for_each_chunk_while_locked(cpu, slots, self.step(), |index, panel| {
            let (matrix, first) = (index / panels, index % panels * self.width);
            let mut offsets = [0; MAX_WIDTH];
            let offsets = &mut offsets[..self.width.min(self.outputs - first)];
            for (output, offset) in (matrix * self.outputs + first..).zip(&mut *offsets) {
                *offset = output_offset(output);
            }
            for (line, term) in panel.chunks_exact_mut(self.width).zip(term_offsets()) {
                line.iter_mut().zip(&*offsets).for_each(|(slot, output)| *slot = weight(output + term));
            }
        });
    }

    /// Fills the panels of one matrix by vectors, from weights that [`copy`] can turn into `T`.
    ///
    /// Their axes are `[unused, half, output, term]`, and the outputs of the `halves` take turns.
    pub fn pack<T: Float>(&self, cpu: &Cpu, slots: &mut [T], weights: Tensor<'_>, halves: usize) {
        // A transposition reads few rows at a time, and each to its end.
        let (level, across) =
            (simd_level(cpu), if weights.strides[2] == 1 { self.width } else { lanes(simd_level(cpu)) });
        for_each_chunk_while_locked(cpu, slots, self.step(), |index, panel| {
            let (first, mut staged) = (index * self.width, [0.0; MAX_WIDTH * STAGED_TERMS]);
            for outputs in cut(first..self.outputs.min(first + self.width), across) {
                for terms in cut(0..self.depth, STAGED_TERMS) {
                    let (sizes, at) =
                        ([outputs.len() / halves, terms.len()], terms.start * self.width + outputs.start - first);
                    let from = |half: usize| weights.matrix([0, half, outputs.start / halves, terms.start], sizes);
                    let lines = BlockMut::of_slice(&mut panel[at..], [terms.len(), outputs.len()], self.width);
                    if halves == 1 {
                        copy(level, from(0).transposed(), lines);
                        continue;
                    }
                    for half in 0..halves {
                        copy(
                            level,
                            from(half),
                            BlockMut::new(&mut staged[half * STAGED_TERMS..], sizes, halves * STAGED_TERMS),
                        );
                    }
                    copy(level, Block::new(&staged, lines.sizes(), [1, STAGED_TERMS]), lines);
                }
            }
        });
    }
}
