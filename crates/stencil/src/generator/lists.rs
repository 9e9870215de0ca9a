//! Sources and receivers, as a list for each thread that it walks along as it passes the planes.
//!
//! A thread's turn thus costs one comparison, and each corner a few loads. The lists are words of 32 bits: for each block
//! where its table starts, in each table where a thread's entries start, and the entries.

use std::mem::offset_of;

use purlin_core::internal::too_large;
use purlin_core::{DType, Result};

use super::arithmetic::Real;
use super::cover::{Cover, Place};
use super::params::{Params, PointParams};
use super::ptx::Class::{Wide, Word};
use super::ptx::{Ptx, TRUE, Value};
use crate::program::formula::Primitive;

/// An entry has its plane, the cell among the thread's, the column of the series, a gap, and the weight.
const ENTRY_WORDS: usize = 6;
/// The plane of the entry that ends a list.
const NEVER: i32 = i32::MAX;

/// A cell on the kernel's axes, and its part in a series.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) shot: usize,
    pub(crate) cell: [usize; 3],
    pub(crate) column: usize,
    pub(crate) weight: f64,
}

/// Which blocks are told of a cell, besides the one that writes it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Halo {
    /// Those whose useful cells start or end so near.
    pub(super) widths: [[usize; 2]; 3],
    /// Along these axes, also across the ends.
    pub(super) wraps: [bool; 3],
}

/// A thread's entries keep the order of `marks` within each plane.
pub(crate) fn lists(cover: &Cover, halo: Halo, dtype: DType, marks: impl Iterator<Item = Mark>) -> Result<Vec<u32>> {
    let (tile, counts, steps, origin) = (&cover.tile, cover.counts(), cover.steps(), cover.region.origin());
    // Each block along an axis that computes a position, with the position as it sees it.
    let holders = |axis: usize, position: usize| {
        let ([before, after], step) = (halo.widths[axis].map(|width| width as isize), steps[axis] as isize);
        let turns = if halo.wraps[axis] { -1..=1 } else { 0..=0 };
        turns.flat_map(move |turn| {
            let at = position as isize + turn * cover.region.sizes[axis] as isize;
            let [first, last] = [-after, before].map(|away| (at - origin[axis] as isize + away).div_euclid(step));
            (first.max(0)..=last.min(counts[axis] as isize - 1)).map(move |index| (index as usize, at))
        })
    };
    let local = |axis: usize, (index, at): (usize, isize)| {
        let local = (at + tile.margin[axis - 1] as isize) as usize - origin[axis] - index * steps[axis];
        (local / tile.cells[axis - 1], local % tile.cells[axis - 1])
    };
    let mut entries = Vec::new();
    for mark in marks {
        for (run, plane) in holders(0, mark.cell[0]) {
            for (row, column) in
                holders(1, mark.cell[1]).flat_map(|row| holders(2, mark.cell[2]).map(move |column| (row, column)))
            {
                let block = ((mark.shot * counts[0] + run) * counts[1] + row.0) * counts[2] + column.0;
                let ((thread_row, own_row), (thread_column, own_column)) = (local(1, row), local(2, column));
                let (cell, weight) = (own_row * tile.cells[1] + own_column, Real(dtype).bits(mark.weight));
                let words = [plane as u32, cell as u32, mark.column as u32, 0, weight as u32, (weight >> 32) as u32];
                entries.push(([block, thread_row * tile.threads[1] + thread_column], plane, words));
            }
        }
    }
    entries.sort_by_key(|&(owner, plane, _)| (owner, plane));

    // Even lengths keep the weights of f64 aligned.
    let (end, table_len) = ([NEVER as u32; ENTRY_WORDS], tile.thread_count().next_multiple_of(2));
    let empty_list = cover.blocks().next_multiple_of(2);
    let mut words = vec![(empty_list + ENTRY_WORDS) as u32; empty_list];
    words.extend(end.into_iter().chain(vec![empty_list as u32; table_len]));
    for of_block in entries.chunk_by(|a, b| a.0[0] == b.0[0]) {
        let table = words.len();
        words[of_block[0].0[0]] = table as u32;
        words.resize(table + table_len, empty_list as u32);
        for of_thread in of_block.chunk_by(|a, b| a.0 == b.0) {
            words[table + of_thread[0].0[1]] = words.len() as u32;
            words.extend(of_thread.iter().flat_map(|entry| entry.2).chain(end));
        }
    }
    if u32::try_from(words.len()).is_err() {
        return Err(too_large("the length of the points' lists", words.len(), u32::MAX));
    }
    Ok(words)
}

/// A thread's place in its list, for one stage.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// The offset of the set's [`PointParams`].
    params: usize,
    step: usize,
    word: Value,
    plane: Value,
}

impl Cursor {
    pub(super) fn of_sources(ptx: &mut Ptx, place: &Place, set: usize, step: usize) -> Self {
        Self::new(ptx, place, offset_of!(Params, sources) + set * size_of::<PointParams>(), step)
    }

    pub(super) fn of_receivers(ptx: &mut Ptx, place: &Place, set: usize, step: usize) -> Self {
        Self::new(ptx, place, offset_of!(Params, receivers) + set * size_of::<PointParams>(), step)
    }

    fn new(ptx: &mut Ptx, place: &Place, params: usize, step: usize) -> Self {
        let cursor = Self { params, step, word: ptx.variable(Word, 0.into()), plane: ptx.variable(Word, NEVER.into()) };
        let rows = ptx.param(Word, params + offset_of!(PointParams, rows));
        let has_row = ptx.less(step, rows);
        let branch = ptx.begin_if(has_row);
        let table = cursor.fetch(ptx, place.block, 0);
        let own = ptx.add(table, place.thread);
        let first = cursor.fetch(ptx, own, 0);
        cursor.move_to(ptx, first);
        ptx.end_if(branch);
        cursor
    }

    fn address(&self, ptx: &mut Ptx, word: Value) -> Value {
        let lists = ptx.param(Wide, self.params + offset_of!(PointParams, lists));
        ptx.pure(Wide, "mad.wide.u32", &[word, 4.into(), lists])
    }

    fn fetch(&self, ptx: &mut Ptx, word: Value, offset: usize) -> Value {
        let address = self.address(ptx, word);
        ptx.fetch(Word, address, 4 * offset)
    }

    fn move_to(&self, ptx: &mut Ptx, word: Value) {
        let plane = self.fetch(ptx, word, 0);
        ptx.assign(self.word, word);
        ptx.assign(self.plane, plane);
    }

    /// Passes the entries up to `plane`. `visit` gets each one's cell, or -1 if it is of an earlier plane, the address of
    /// its value in the series, and its own.
    fn walk(&self, ptx: &mut Ptx, real: Real, plane: Value, visit: impl FnOnce(&mut Ptx, [Value; 3])) {
        let is_due = |ptx: &mut Ptx| {
            let is_later = ptx.less(plane, self.plane);
            ptx.not(is_later)
        };
        let due = is_due(ptx);
        let branch = ptx.begin_if(due);
        let label = ptx.begin_loop();
        let (is_here, [cell, column]) =
            (ptx.equal(self.plane, plane), [1, 2].map(|word| self.fetch(ptx, self.word, word)));
        let [series, row_bytes] = [offset_of!(PointParams, series), offset_of!(PointParams, row_bytes)]
            .map(|offset| ptx.param(Wide, self.params + offset));
        let row = ptx.step(series, self.step.into(), row_bytes);
        let found = [
            ptx.select(Word, is_here, cell, -1),
            ptx.step(row, column, real.0.size_bytes()),
            self.address(ptx, self.word),
        ];
        visit(ptx, found);
        let next = ptx.add(self.word, ENTRY_WORDS);
        self.move_to(ptx, next);
        let due = is_due(ptx);
        ptx.end_loop(&label, due);
        ptx.end_if(branch);
    }

    /// What the sources add to each of a thread's cells in `plane`.
    pub(super) fn amounts(&self, ptx: &mut Ptx, real: Real, plane: Value, cells: usize) -> Vec<Value> {
        let sums: Vec<Value> = (0..cells).map(|_| ptx.variable(real.class(), 0.into())).collect();
        self.walk(ptx, real, plane, |ptx, [cell, value, entry]| {
            let (value, weight) = (ptx.fetch(real.class(), value, 0), ptx.fetch(real.class(), entry, 16));
            for (index, &sum) in sums.iter().enumerate() {
                let (is_it, more) =
                    (ptx.equal(cell, index), real.apply(ptx, Primitive::MulAdd, [weight, value, sum, sum]));
                let chosen = ptx.select(real.class(), is_it, more, sum);
                ptx.assign(sum, chosen);
            }
        });
        sums
    }

    /// Copies those of a thread's `values` in `plane` that are beside receivers to the series.
    pub(super) fn sample(&self, ptx: &mut Ptx, real: Real, plane: Value, values: &[Value]) {
        self.walk(ptx, real, plane, |ptx, [cell, target, _]| {
            for (index, value) in values.iter().enumerate() {
                let is_it = ptx.equal(cell, index);
                ptx.effect(is_it, format_args!("st.global.{} [{target}], {value}", real.class()));
            }
        });
    }
}

/// The parameter of the kernel that interpolates receivers between their corners.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct GatherParams {
    /// For each point and one more, a u32 that says where its corners start.
    pub(crate) starts: u64,
    /// For each corner, its offset in bytes among the values and the bits of its weight, as two u64.
    pub(crate) corners: u64,
    /// The values and the record, each with the bytes from one step to the next.
    pub(crate) values: [u64; 2],
    pub(crate) record: [u64; 2],
    pub(crate) points: u64,
}

pub(crate) const GATHER_THREADS: usize = 128;

/// That kernel. A thread takes one point, and the grid's second axis has the steps.
pub(super) fn gather(real: Real) -> Ptx {
    let mut ptx = Ptx::default();
    let [block, thread, step] = ["%ctaid.x", "%tid.x", "%ctaid.y"].map(|name| ptx.named(Word, name));
    let (point, points) = (ptx.mad(block, GATHER_THREADS, thread), ptx.param(Word, offset_of!(GatherParams, points)));
    let [values, record] = [offset_of!(GatherParams, values), offset_of!(GatherParams, record)].map(|offset| {
        let [first, row_bytes] = [offset, offset + 8].map(|offset| ptx.param(Wide, offset));
        ptx.step(first, step, row_bytes)
    });
    let [starts, corners] =
        [offset_of!(GatherParams, starts), offset_of!(GatherParams, corners)].map(|offset| ptx.param(Wide, offset));
    let is_point = ptx.less(point, points);
    let branch = ptx.begin_if(is_point);
    let own = ptx.step(starts, point, 4);
    let [first, end] = [0, 4].map(|offset| ptx.fetch(Word, own, offset));
    let (index, sum) = (ptx.variable(Word, first), ptx.variable(real.class(), 0.into()));
    // A point's weights sum to 1, so it has a corner.
    let label = ptx.begin_loop();
    let corner = ptx.step(corners, index, 16);
    let (offset, weight) = (ptx.fetch(Wide, corner, 0), ptx.fetch(real.class(), corner, 8));
    let address = ptx.pure(Wide, "add.s64", &[values, offset]);
    let value = ptx.fetch(real.class(), address, 0);
    let (more, next) = (real.apply(&mut ptx, Primitive::MulAdd, [weight, value, sum, sum]), ptx.add(index, 1));
    ptx.assign(sum, more);
    ptx.assign(index, next);
    let repeats = ptx.less(index, end);
    ptx.end_loop(&label, repeats);
    let target = ptx.step(record, point, real.0.size_bytes());
    ptx.effect(TRUE, format_args!("st.global.{} [{target}], {sum}", real.class()));
    ptx.end_if(branch);
    ptx
}
