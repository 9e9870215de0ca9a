//! What some taps see of an input for a tile of pixels: in place, or as a padded copy.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_gemm_cpu::{Parts, Tensor};

use crate::axis::Axis;
use crate::cpu::patches::plane_pitch;
use crate::cpu::source::{Source, Walk};
use crate::problem::Problem;

/// Pixels or planes that are a multiple of this many values apart compete for too few sets of a cache.
const ALIASING_PIXELS: usize = 256;
const ALIASING_PLANES: usize = 1024;

/// Images or channels, and then positions or taps along the depth, the rows and the columns.
pub(super) type Cuboid = [Range<usize>; 4];

/// Cuts four axes into cuboids of at most `most` positions, which follow each other in row-major order.
pub(super) fn cuboids(sizes: [usize; 4], most: usize) -> [Parts; 4] {
    std::array::from_fn(|axis| {
        Parts::new(sizes[axis], 1, sizes[axis + 1..].iter().fold(most, |most, size| most / size))
    })
}

pub(super) fn sizes_of(cuboid: &Cuboid) -> [usize; 4] {
    cuboid.each_ref().map(Range::len)
}

/// The cells along one axis: all that lie under the windows or, if that is fewer, a run for each tap.
#[derive(Debug, Clone, Copy)]
struct Cells {
    axis: Axis,
    is_by_tap: bool,
    len: usize,
}

impl Cells {
    fn new(axis: Axis, outputs: usize, taps: usize) -> Self {
        let axis = Axis { output: outputs, filter: taps, ..axis };
        let (reach, by_tap) = (axis.reach(outputs), outputs * taps);
        Self { axis, is_by_tap: by_tap < reach, len: reach.min(by_tap) }
    }

    /// From one output to the next, and from one tap to the next.
    fn steps(&self) -> [usize; 2] {
        if self.is_by_tap { [1, self.axis.output] } else { [self.axis.stride, self.axis.dilation] }
    }

    /// The input positions from the first output's first tap on, each walk with its first cell.
    fn walks(self, output: usize, tap: usize) -> impl Iterator<Item = (usize, Walk)> {
        let Self { axis, is_by_tap, len } = self;
        let (count, step, len) = if is_by_tap { (axis.filter, axis.stride, axis.output) } else { (1, 1, len) };
        let start = move |nth: usize| output * axis.stride + (tap + nth) * axis.dilation;
        (0..count).map(move |nth| (nth * len, Walk::new(&axis, start(nth), step, len)))
    }
}

#[derive(Debug)]
pub(super) struct Cutout {
    images: usize,
    cells: [Cells; 3],
    /// Between images, sheets, rows, columns and channels.
    steps: [usize; 5],
    pub(super) len: usize,
}

impl Cutout {
    /// For cuboids of pixels and of taps of these sizes. With a `pitch` between pixels, channels are adjacent.
    pub(super) fn new(
        problem: &Problem,
        [images, outputs @ ..]: [usize; 4],
        [channels, taps @ ..]: [usize; 4],
        pitch: Option<usize>,
    ) -> Self {
        let cells = [0, 1, 2].map(|axis| Cells::new(problem.axes()[axis], outputs[axis], taps[axis]));
        let mut steps = [pitch.unwrap_or(1); 5];
        (0..3).rev().for_each(|axis| steps[axis] = steps[axis + 1] * cells[axis].len);
        let plane = images * steps[0];
        steps[4] = if pitch.is_some() { 1 } else { plane_pitch(plane) };
        Self { images, cells, steps, len: if pitch.is_some() { plane } else { channels * steps[4] } }
    }

    /// The same within the input's own memory, if that is f32, has no padding there and spreads over a cache's sets.
    pub(super) fn in_place<'a>(
        &self,
        source: &Source<'a>,
        pixels: &Cuboid,
        taps: &Cuboid,
    ) -> Option<(Self, &'a [f32])> {
        let Tensor { strides: [image, row, column, channel], depth_stride, .. } = source.images;
        let steps = [image, depth_stride, row, column, channel];
        let (mut first, mut last) = (
            pixels[0].start * image + taps[0].start * channel,
            (self.images - 1) * image + (taps[0].len() - 1) * channel,
        );
        for (nth, Cells { axis, .. }) in (1..).zip(&self.cells) {
            let start = axis.source(pixels[nth].start, taps[nth].start)?;
            let end = axis.source(pixels[nth].end - 1, taps[nth].end - 1)?;
            (first, last) = (first + start * steps[nth], last + (end - start) * steps[nth]);
        }
        let (step, aliasing) = if column > channel { (column, ALIASING_PIXELS) } else { (channel, ALIASING_PLANES) };
        let aliases = step > 0 && step.is_multiple_of(aliasing);
        let values = source.f32_cells.get(first..=first + last).filter(|_| !aliases && u32::try_from(last).is_ok())?;
        let cells = self.cells.map(|cells| Cells { is_by_tap: false, ..cells });
        Some((Self { cells, steps, ..*self }, values))
    }

    pub(super) fn fill(&self, source: &Source<'_>, pixels: &Cuboid, taps: &Cuboid, room: &mut [f32]) {
        let walks = |axis: usize| self.cells[axis].walks(pixels[axis + 1].start, taps[axis + 1].start);
        if (0..3).flat_map(walks).any(|(_, walk)| walk.inside.len() < walk.len) {
            room[..self.len].fill(0.0);
        }
        let [image_step, sheet_step, steps @ ..] = self.steps;
        for (top, down) in walks(1) {
            for (left, across) in walks(2) {
                for (front, deep) in walks(0) {
                    for (nth, image) in pixels[0].clone().enumerate() {
                        for (cell, at) in deep.inside.clone().zip((0..).map(|nth| deep.first + nth * deep.step)) {
                            let first =
                                nth * image_step + (front + cell) * sheet_step + top * steps[0] + left * steps[1];
                            let sheet = source.images.offset_of(image, at);
                            source.cuboid(sheet, [&down, &across], taps[0].clone(), (&mut room[first..], steps));
                        }
                    }
                }
            }
        }
    }

    /// Where each pixel's window starts.
    pub(super) fn windows<'a>(&self, slots: &'a mut [u32]) -> &'a [u32] {
        let along = |axis: usize| {
            (self.cells[axis].axis.output, self.cells[axis].steps()[0].wrapping_mul(self.steps[axis + 1]))
        };
        offsets([(self.images, self.steps[0]), along(0), along(1), along(2)], slots)
    }

    /// Where in a window each tap of the first channels looks.
    pub(super) fn taps<'a>(&self, channels: usize, slots: &'a mut [u32]) -> &'a [u32] {
        let along = |axis: usize| {
            (self.cells[axis].axis.filter, self.cells[axis].steps()[1].wrapping_mul(self.steps[axis + 1]))
        };
        offsets([(channels, self.steps[4]), along(0), along(1), along(2)], slots)
    }
}

/// Lists the offsets of all positions along axes of these sizes and steps, in row-major order.
fn offsets(axes: [(usize, usize); 4], slots: &mut [u32]) -> &[u32] {
    slots[0] = 0;
    let mut len = 1;
    for (size, step) in axes.into_iter().rev() {
        let (inner, rest) = slots.split_at_mut(len);
        for (nth, block) in (1..size).zip(rest.chunks_mut(len)) {
            block.iter_mut().zip(&*inner).for_each(|(slot, inner)| *slot = inner + (nth * step) as u32);
        }
        len *= size;
    }
    &slots[..len]
}
