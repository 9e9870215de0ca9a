//! Which rows or planes a ring holds as the window moves along an axis, and in which of its slots.
#![forbid(unsafe_code)]

use std::ops::Range;

use super::kernel::BAND;
use crate::axis::{Axis, Boundary};

/// A line that a boundary repeats is filtered only once, unless it wraps around from beyond the ring's reach.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    pub(super) axis: Axis,
    /// How far the taps lie from the centre.
    pub(super) reach: usize,
    slots: usize,
}

impl Window {
    pub(super) fn new(axis: Axis, reach: usize) -> Self {
        Self { axis, reach, slots: axis.size.min(2 * reach + BAND) }
    }

    /// The last slot, which has the filtered fill value.
    pub(super) fn fill_slot(&self) -> usize {
        self.slots
    }

    /// Whether places beyond the ends get slots of their own.
    fn unrolls(&self) -> bool {
        self.axis.boundary == Boundary::Wrap && self.axis.size > self.slots
    }

    fn slot(&self, place: isize) -> usize {
        self.reach.wrapping_add_signed(place) % self.slots
    }

    /// The entries of a table for this many centres.
    pub(super) fn table_len(&self, centres: usize) -> usize {
        centres.next_multiple_of(BAND) + 2 * self.reach
    }

    /// Lists where each line under the windows of `centres` starts, in a ring whose slots are `pitch` apart.
    pub(super) fn fill_table(&self, centres: Range<usize>, pitch: usize, table: &mut [usize]) {
        let first = centres.start as isize - self.reach as isize;
        for (start, place) in table[..self.table_len(centres.len())].iter_mut().zip(first..) {
            let held = if self.unrolls() { Some(place) } else { self.axis.source(0, place).map(|line| line as isize) };
            *start = pitch * held.map_or(self.fill_slot(), |place| self.slot(place));
        }
    }

    pub(super) fn walk(&self, centres: Range<usize>) -> Walk<'_> {
        let (first, reach, size) = (centres.start as isize, self.reach as isize, self.axis.size as isize);
        let (next, wanted, end) = match self.axis.boundary {
            _ if self.unrolls() => (first - reach, first + reach, isize::MAX),
            Boundary::Wrap => (0, size, size),
            _ => ((first - reach).max(0), first + reach, size),
        };
        Walk { window: self, next, slot: self.slot(next), wanted, end }
    }
}

/// How far a ring has been filled.
pub(super) struct Walk<'a> {
    window: &'a Window,
    next: isize,
    slot: usize,
    wanted: isize,
    end: isize,
}

impl Walk<'_> {
    /// The lines that the ring lacks for the next `count` centres, at most a band, and their slots.
    pub(super) fn advance(&mut self, count: usize) -> impl Iterator<Item = (Option<usize>, usize)> {
        self.wanted += count as isize;
        std::iter::from_fn(|| {
            let line =
                (self.next < self.wanted.min(self.end)).then(|| (self.window.axis.source(0, self.next), self.slot))?;
            self.next += 1;
            self.slot = if self.slot + 1 == self.window.slots { 0 } else { self.slot + 1 };
            Some(line)
        })
    }
}
