//! Where a block keeps each stage's planes: in a thread's registers, or in a ring in shared memory.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::cover::{ALIGNMENT, Tile};
use super::pipeline::{Input, Pipeline, Reach, Stage, Timing, Use, union};
use super::vector_len;
use crate::axis::Boundary;

const SECTOR_BYTES: usize = 32;

/// The free choices of a marching kernel. Pairs are of rows and columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) threads: [usize; 2],
    pub(super) cells: [usize; 2],
    /// How many turns before its use an input's plane is asked for. It is 0 in a single turn.
    pub(super) ahead: usize,
    /// The turns of one trip of the loop, at whose end the registers' planes move up.
    pub(super) unroll: usize,
}

/// The planes of a stage that other threads read. Each has the tile, and a rim for reads beyond that.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Ring {
    /// The ages at which a plane is in it.
    pub(super) ages: RangeInclusive<isize>,
    pub(super) slots: usize,
    /// The rows and columns before the tile.
    pub(super) rim: [usize; 2],
    pub(super) sizes: [usize; 2],
    /// In elements, from the start of shared memory.
    pub(super) start: usize,
}

impl Ring {
    pub(super) fn slot_len(&self) -> usize {
        self.sizes[0] * self.sizes[1]
    }
}

#[derive(Debug, Clone)]
pub(super) struct Home {
    pub(super) ring: Option<Ring>,
    /// The ages at which a thread has its own cells in registers, since an earlier turn.
    pub(super) queue: RangeInclusive<isize>,
    /// Of an input: the rows and columns that are copied, from the first useful cell.
    pub(super) copied: [RangeInclusive<isize>; 2],
    /// Of an input, the cells of a row that no vector brings: those before the grid, and those from the end of its last
    /// whole vector on.
    pub(super) ends: [usize; 2],
}

#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub(super) shape: Shape,
    pub(super) tile: Tile,
    /// None for profiles, and for what nothing needs.
    pub(super) homes: Vec<Option<Home>>,
    pub(super) shared_len: usize,
    /// Those of the grid. Only their remainder in a vector changes the kernel.
    pub(super) columns: usize,
}

fn span(ranges: impl Iterator<Item = RangeInclusive<isize>>) -> Option<RangeInclusive<isize>> {
    ranges.reduce(|a, b| union(&a, &b))
}

/// The cells before and after, in whole vectors along the columns.
fn sides(axis: usize, offsets: &RangeInclusive<isize>) -> [usize; 2] {
    [-offsets.start(), *offsets.end()].map(|cells| (cells.max(0) as usize).next_multiple_of([1, ALIGNMENT][axis]))
}

fn across(timings: &[&Timing], axis: usize) -> RangeInclusive<isize> {
    let offsets = timings.iter().flat_map(|timing| &timing.uses).map(|read| read.across[axis]..=read.across[axis]);
    span(offsets).unwrap_or(0..=0)
}

fn needed(timings: &[&Timing], axis: usize) -> RangeInclusive<isize> {
    span(timings.iter().map(|timing| timing.need[1 + axis].clone())).unwrap_or(0..=0)
}

fn has_halo(timing: &Timing) -> bool {
    let [_, rest @ ..]: &Reach = &timing.need;
    *rest != [0..=0, 0..=0] || timing.uses.iter().any(|read| read.across != [0; 2])
}

/// The ages in the ring, and those in registers.
fn ages(stage: &Stage, uses: &BTreeSet<Use>) -> (Option<RangeInclusive<isize>>, RangeInclusive<isize>) {
    let oldest = uses.last().map_or(0, |read| read.age);
    let shared = span(uses.iter().filter(|read| read.across != [0; 2]).map(|read| read.age..=read.age));
    if stage.input().is_none() {
        // A plane that is published a turn early needs no barrier of its own.
        return (shared.map(|ages| (ages.start() - 1).max(0)..=*ages.end()), 1..=oldest);
    }
    let last = shared.map_or(0, |ages| *ages.end());
    let older: BTreeSet<isize> = uses.iter().map(|read| read.age).filter(|&age| age > last).collect();
    // Moving through registers costs a plane at every age, and the ring only at those that are read.
    let last = if 2 * older.len() as isize > oldest - last { last } else { oldest };
    (Some(0..=last), last + 1..=oldest)
}

fn ends(pipeline: &Pipeline, input: &Input, needed: &RangeInclusive<isize>, columns: usize) -> [usize; 2] {
    let rest = columns % vector_len(pipeline.dtype);
    let has_vectors = match input.edges.modes[2] {
        Boundary::Constant => input.edges.fill.to_bits() == 0,
        Boundary::Wrap => pipeline.is_padded && rest == 0,
        _ => false,
    };
    let [before, after] = [-needed.start(), *needed.end()].map(|cells| cells.max(0) as usize);
    if has_vectors || before + after == 0 && input.edges.fill.to_bits() == 0 { [0; 2] } else { [before, rest + after] }
}

impl Layout {
    /// None if the margins leave nothing of the tile.
    pub(super) fn new(pipeline: &Pipeline, timings: &[Option<Timing>], shape: Shape, columns: usize) -> Option<Self> {
        let streamed = || {
            let all = pipeline.stages.iter().zip(timings);
            all.map(|(stage, timing)| {
                timing
                    .as_ref()
                    .filter(|_| stage.input().is_none_or(|input| input.line.is_none()))
                    .map(|timing| (stage, timing))
            })
        };
        let those = |test: &dyn Fn(&Stage, &Timing) -> bool| {
            streamed()
                .flatten()
                .filter(|(stage, timing)| test(stage, timing))
                .map(|(_, timing)| timing)
                .collect::<Vec<_>>()
        };
        let computed = those(&|stage, _| stage.input().is_none());
        let margins = [0, 1].map(|axis| sides(axis, &needed(&computed, axis)));
        let useful = |axis: usize| {
            let rest = (shape.threads[axis] * shape.cells[axis]).checked_sub(margins[axis].iter().sum())?;
            // Whole sectors of memory, so that no two blocks write one.
            Some(rest - rest % [1, 2 * ALIGNMENT][axis]).filter(|&cells| cells > 0)
        };
        let Shape { threads, cells, .. } = shape;
        let tile = Tile { threads, cells, margin: margins.map(|[before, _]| before), useful: [useful(0)?, useful(1)?] };

        // Shared memory starts with a row of cells for each thread, which stores trade.
        let mut shared_len =
            if pipeline.is_padded { 0 } else { (tile.thread_count() * cells[1]).next_multiple_of(ALIGNMENT) };
        // Inputs with a halo all get the same, so that their copies share the registers for offsets.
        let with_halo = those(&|stage, timing| stage.input().is_some() && has_halo(timing));
        let mut home = |(stage, timing): (&Stage, &Timing)| {
            let alike = if stage.input().is_some() && has_halo(timing) { &with_halo[..] } else { &[timing] };
            let rims = [0, 1].map(|axis| sides(axis, &across(alike, axis)));
            let (in_ring, queue) = ages(stage, &timing.uses);
            let ring = in_ring.map(|ages| {
                let slots = ages.clone().count() + if stage.input().is_some() { shape.ahead } else { 0 };
                let [rows, columns] = [0, 1].map(|axis| rims[axis][0] + tile.sizes()[axis] + rims[axis][1]);
                // A sector of memory that lands across two of shared memory is fetched twice.
                let unit = if stage.input().is_some() { SECTOR_BYTES / pipeline.dtype.size_bytes() } else { 1 };
                let before = rims[1][0] + tile.margin[1];
                let (start, sizes) =
                    ((shared_len + before).next_multiple_of(unit) - before, [rows, columns.next_multiple_of(unit)]);
                let ring = Ring { ages, slots, rim: rims.map(|[before, _]| before), sizes, start };
                shared_len = start + slots * ring.slot_len();
                ring
            });
            let copied = [0, 1].map(|axis| {
                let [before, after] = sides(axis, &needed(alike, axis));
                -(before as isize)..=(tile.useful[axis] + after) as isize - 1
            });
            let ends = stage.input().map_or([0; 2], |input| ends(pipeline, input, &needed(alike, 1), columns));
            Home { ring, queue, copied, ends }
        };
        let homes = streamed().map(|both| both.map(&mut home)).collect();
        Some(Self { shape, tile, homes, shared_len, columns })
    }
}

impl Home {
    /// The rows that a block copies of an input, and the vectors of each.
    pub(super) fn copied_vectors(&self, lanes: usize) -> [usize; 2] {
        [self.copied[0].clone().count(), self.copied[1].clone().count() / lanes]
    }
}
