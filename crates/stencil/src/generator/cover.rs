//! How blocks share a grid: each takes a tile of a run of planes. The host and the kernel both work that out here.

use std::mem::offset_of;
use std::ops::Range;

use purlin_core::internal::Launch;

use super::params::{Params, SideParams};
use super::ptx::Class::{Wide, Word};
use super::ptx::{Class, Ptx, TRUE, Value};

/// Tiles start on multiples of this many columns, which keeps vectors aligned in either type.
pub(crate) const ALIGNMENT: usize = 4;

/// What a grid is to a kernel, which marches through planes of rows of columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Frame {
    /// One row.
    Line,
    /// One plane, so a block takes a single turn.
    Plane,
    /// A 2-D grid as planes of one row.
    Rows,
    Volume,
}

impl Frame {
    /// Those that suit a rank. The first suits any kernel.
    pub(crate) fn all(rank: usize) -> &'static [Self] {
        match rank {
            1 => &[Self::Line],
            2 => &[Self::Rows, Self::Plane],
            _ => &[Self::Volume],
        }
    }

    /// The grid's planes, rows and columns as the kernel's.
    pub(crate) fn axes<T>(self, [planes, rows, columns]: [T; 3]) -> [T; 3] {
        if self == Self::Rows { [rows, planes, columns] } else { [planes, rows, columns] }
    }

    /// Which of the kernel's axes the grid has.
    pub(crate) fn has_axes(self) -> [bool; 3] {
        [matches!(self, Self::Rows | Self::Volume), matches!(self, Self::Plane | Self::Volume), true]
    }

    pub(super) fn marches(self) -> bool {
        self.has_axes()[0]
    }
}

/// Each pair is of rows and columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tile {
    pub(super) threads: [usize; 2],
    /// Those of one thread.
    pub(super) cells: [usize; 2],
    /// Those that the threads compute before the useful ones, for the sake of later stages.
    pub(super) margin: [usize; 2],
    /// Those that the block writes.
    pub(super) useful: [usize; 2],
}

impl Tile {
    pub(super) fn thread_count(&self) -> usize {
        self.threads[0] * self.threads[1]
    }

    /// So many threads at a time share a row and a warp.
    pub(super) fn group(&self) -> usize {
        1 << self.threads[1].trailing_zeros().min(5)
    }

    /// The rows and columns that the threads compute.
    pub(super) fn sizes(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.threads[axis] * self.cells[axis])
    }

    /// The row and column of each of a thread's cells, in row-major order.
    pub(super) fn own_cells(&self) -> impl Iterator<Item = [isize; 2]> + use<> {
        let [rows, columns] = self.cells.map(|count| count as isize);
        (0..rows).flat_map(move |row| (0..columns).map(move |column| [row, column]))
    }
}

/// The grids of a launch, on the kernel's axes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) frame: Frame,
    pub(crate) shots: usize,
    pub(crate) sizes: [usize; 3],
    pub(crate) written: [Range<usize>; 3],
}

impl Region {
    /// Where the first block's useful cells start.
    pub(super) fn origin(&self) -> [usize; 3] {
        let [planes, rows, columns] = &self.written;
        [planes.start, rows.start, columns.start / ALIGNMENT * ALIGNMENT]
    }

    /// The cells from there to the end of those that are written.
    pub(super) fn spans(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.written[axis].end - self.origin()[axis])
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Cover {
    pub(crate) region: Region,
    pub(super) tile: Tile,
    /// Those of one block.
    pub(super) planes: usize,
    pub(super) shared_bytes: usize,
}

impl Cover {
    /// The planes, rows and columns that a block writes.
    pub(super) fn steps(&self) -> [usize; 3] {
        [self.planes, self.tile.useful[0], self.tile.useful[1]]
    }

    pub(super) fn counts(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.region.spans()[axis].div_ceil(self.steps()[axis]))
    }

    pub(crate) fn blocks(&self) -> usize {
        self.region.shots * self.counts().iter().product::<usize>()
    }

    /// The same tiles for a box of the grid, with no more planes a block. None if it is empty.
    pub(crate) fn within(&self, cells: [Range<usize>; 3]) -> Option<Self> {
        let region = Region { written: self.region.frame.axes(cells), ..self.region.clone() };
        let planes = region.written[0].len();
        let has_cells = !region.written.iter().any(Range::is_empty);
        has_cells.then(|| Self { planes: planes.div_ceil(planes.div_ceil(self.planes)), region, ..*self })
    }

    pub(crate) fn launch(&self) -> Launch {
        let launch = Launch::linear(self.blocks() as u32, self.tile.thread_count() as u32);
        Launch { shared_bytes: self.shared_bytes as u32, ..launch }
    }

    /// Fills in what [`Place`] reads.
    pub(crate) fn describe(&self, params: &mut Params) {
        let Region { sizes, written, .. } = &self.region;
        (params.sizes, params.counts) = (sizes.map(|size| size as u32), self.counts().map(|count| count as u32));
        params.first = written.each_ref().map(|range| range.start as u32);
        params.end = written.each_ref().map(|range| range.end as u32);
        params.planes = self.planes as u32;
    }
}

/// Where a thread works. Along an axis that the grid lacks, all are constants.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) block: Value,
    pub(super) thread: Value,
    pub(super) shot: Value,
    pub(super) sizes: [Value; 3],
    /// The block's first useful cell.
    pub(super) origin: [Value; 3],
    /// The box that the block writes.
    pub(super) first: [Value; 3],
    pub(super) end: [Value; 3],
    /// The thread's first row and column: among those of all threads, and in the grid.
    pub(super) local: [Value; 2],
    pub(super) own: [Value; 2],
}

impl Place {
    pub(super) fn new(ptx: &mut Ptx, frame: Frame, tile: &Tile) -> Self {
        let has_axis = frame.has_axes();
        let mut triple = |offset: usize, missing: i32| {
            [0, 1, 2].map(|axis| if has_axis[axis] { ptx.param(Word, offset + 4 * axis) } else { missing.into() })
        };
        let (sizes, counts) = (triple(offset_of!(Params, sizes), 1), triple(offset_of!(Params, counts), 1));
        let (mut first, mut end) = (triple(offset_of!(Params, first), 0), triple(offset_of!(Params, end), 1));
        let steps = [ptx.param(Word, offset_of!(Params, planes)), tile.useful[0].into(), tile.useful[1].into()];
        let (block, thread) = (ptx.named(Word, "%ctaid.x"), ptx.named(Word, "%tid.x"));

        let (mut shot, mut origin) = (block, first);
        origin[2] = ptx.pure(Word, "and.b32", &[first[2], (-(ALIGNMENT as isize)).into()]);
        for axis in (0..3).rev().filter(|&axis| has_axis[axis]) {
            let index;
            (shot, index) = ptx.divide(shot, counts[axis]);
            origin[axis] = ptx.mad(index, steps[axis], origin[axis]);
            let beyond = ptx.add(origin[axis], steps[axis]);
            first[axis] = ptx.pure(Word, "max.s32", &[first[axis], origin[axis]]);
            end[axis] = ptx.pure(Word, "min.s32", &[end[axis], beyond]);
        }
        let (row, column) = if tile.threads[0] == 1 { (0.into(), thread) } else { ptx.divide(thread, tile.threads[1]) };
        let local = [ptx.mad(row, tile.cells[0], 0), ptx.mad(column, tile.cells[1], 0)];
        let own = [0, 1].map(|axis| {
            let start = ptx.sub(origin[1 + axis], tile.margin[axis]);
            ptx.add(start, local[axis])
        });
        Self { block, thread, shot, sizes, origin, first, end, local, own }
    }

    /// The position of one of the thread's cells in `plane`.
    pub(super) fn cell(&self, ptx: &mut Ptx, plane: Value, [row, column]: [isize; 2]) -> [Value; 3] {
        [plane, ptx.add(self.own[0], row), ptx.add(self.own[1], column)]
    }

    /// Whether the block writes this position along `axis`.
    pub(super) fn writes(&self, ptx: &mut Ptx, axis: usize, position: Value) -> Value {
        ptx.within(position, self.first[axis], self.end[axis])
    }

    /// Whether a position lies `width` or more cells from both ends of `axis`.
    fn is_inner(&self, ptx: &mut Ptx, axis: usize, position: Value, width: usize) -> Value {
        if width == 0 {
            return TRUE;
        }
        let end = ptx.sub(self.sizes[axis], width);
        ptx.within(position, width, end)
    }

    /// The same along all axes.
    pub(super) fn is_inner_cell(&self, ptx: &mut Ptx, cell: [Value; 3], widths: [usize; 3]) -> Value {
        (0..3).rev().fold(TRUE, |all, axis| {
            let is_inner = self.is_inner(ptx, axis, cell[axis], widths[axis]);
            ptx.and(all, is_inner)
        })
    }
}

/// Grids that share their strides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Input,
    Output,
    /// An input that a launch may lack, and that is read only at the cells that are written.
    Operand(usize),
}

impl Side {
    /// Its place in [`Params::sides`].
    pub(crate) fn index(self) -> usize {
        match self {
            Self::Input => 0,
            Self::Output => 1,
            Self::Operand(nth) => 2 + nth,
        }
    }

    fn param(self, ptx: &mut Ptx, class: Class, offset: usize) -> Value {
        ptx.param(class, offset_of!(Params, sides) + self.index() * size_of::<SideParams>() + offset)
    }

    /// The bytes between shots, planes, rows or columns.
    pub(super) fn stride(self, ptx: &mut Ptx, axis: usize) -> Value {
        self.param(ptx, Wide, offset_of!(SideParams, strides) + 8 * axis)
    }

    pub(super) fn is_aligned(self, ptx: &mut Ptx) -> Value {
        let flag = self.param(ptx, Word, offset_of!(SideParams, is_aligned));
        ptx.equal(flag, 1)
    }

    pub(super) fn is_given(self, ptx: &mut Ptx) -> Value {
        let Self::Operand(_) = self else { return TRUE };
        let flag = self.param(ptx, Word, offset_of!(SideParams, is_given));
        ptx.equal(flag, 1)
    }

    /// The address of a cell. The part within the plane is added last, since grids and planes share it.
    pub(super) fn address(self, ptx: &mut Ptx, slot: usize, shot: Value, [plane, row, column]: [Value; 3]) -> Value {
        let (base, strides) = (Params::grid(ptx, slot), [0, 1, 2, 3].map(|axis| self.stride(ptx, axis)));
        let grid = ptx.step(base, shot, strides[0]);
        let plane = ptx.step(grid, plane, strides[1]);
        let row = ptx.step(0.into(), row, strides[2]);
        let within = ptx.step(row, column, strides[3]);
        ptx.pure(Wide, "add.s64", &[plane, within])
    }
}
