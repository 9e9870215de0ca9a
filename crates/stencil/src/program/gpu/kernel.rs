//! A compiled kernel, and the parts of the grid that it is launched on.

use std::ops::Range;

use purlin_core::internal::{Kernel, Memory};
use purlin_core::{DType, Gpu, Result};

use super::passes::Grid;
use super::receivers::Gather;
use crate::generator::{Cover, Halo, Mark, Params, PointParams, Side, lists};
use crate::program::points::Points;
use crate::program::state::State;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Sources,
    Receivers,
}

/// The blocks of one launch.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) cover: Cover,
    /// The lists of each set of sources and of receivers that has points.
    pub(super) lists: [Vec<Option<Memory>>; 2],
}

impl Part {
    pub(super) fn new(cover: Cover, [sources, receivers]: [usize; 2]) -> Self {
        Self { cover, lists: [sources, receivers].map(|sets| (0..sets).map(|_| None).collect()) }
    }

    /// A source's marks hold its point, and a receiver's their corner.
    pub(super) fn lists_of(
        &self,
        gpu: &Gpu,
        (dtype, halo): (DType, Halo),
        role: Role,
        points: &Points,
    ) -> Result<Option<Memory>> {
        let region = &self.cover.region;
        let marks = points.corners.iter().enumerate().map(|(index, corner)| {
            let ([shot, cell @ ..], column) = (corner.cell, if role == Role::Sources { corner.point } else { index });
            Mark { shot, cell: region.frame.axes(cell), column, weight: corner.weight }
        });
        let is_written = |mark: &Mark| (0..3).all(|axis| region.written[axis].contains(&mark.cell[axis]));
        let words = match role {
            _ if points.count == 0 => return Ok(None),
            Role::Sources => lists(&self.cover, halo, dtype, marks),
            Role::Receivers => lists(&self.cover, Halo::default(), dtype, marks.filter(is_written)),
        };
        Memory::from_slice(gpu, &words?).map(Some)
    }
}

#[derive(Debug)]
pub(super) struct Loaded {
    pub(super) kernel: Kernel<Params>,
    pub(super) halo: Halo,
    pub(super) grids: Vec<Grid>,
    /// The whole grid, and then those of a split pass.
    pub(super) parts: Vec<Part>,
    /// How many of the latter are inner ones, if the pass is split.
    pub(super) inner_parts: Option<usize>,
}

/// Which cells of a pass.
#[derive(Clone, Copy)]
pub(super) enum Cells {
    All,
    Inner,
    Edges,
}

impl Loaded {
    /// Where their parts are. A pass that is not split has only edges.
    pub(super) fn parts_of(&self, cells: Cells) -> Range<usize> {
        match (cells, self.inner_parts) {
            (Cells::Inner, inner) => 1..1 + inner.unwrap_or(0),
            (Cells::Edges, Some(inner)) => 1 + inner..self.parts.len(),
            _ => 0..1,
        }
    }

    /// Fills in all but the uniforms, for a pass of `steps` from the present one on.
    pub(super) fn bind(
        &self,
        part: &Part,
        state: &State,
        gathers: &[Option<Gather>],
        steps: usize,
        params: &mut Params,
    ) {
        part.cover.describe(params);
        for (address, &[field, grid]) in params.grids.iter_mut().zip(&self.grids) {
            *address = state.grids[field][grid].address();
        }
        let ([_, planes, rows, _], element_bytes) = (state.sizes, state.system.dtype.size_bytes());
        let row = state.storage.pitch * element_bytes;
        let [plane, line, column] = part.cover.region.frame.axes([rows * row, row, element_bytes]);
        for side in [Side::Input, Side::Output] {
            params.sides[side.index()].strides = [planes * rows * row, plane, line, column].map(|stride| stride as u64);
        }
        let (rows, [sources, receivers]) = (|points: &Points| points.rows(state.step, steps), &part.lists);
        for (set, (points, lists)) in state.sources.iter().zip(sources).enumerate() {
            let row_bytes = (points.count * element_bytes) as u64;
            params.sources[set] = lists.as_ref().map_or_else(PointParams::default, |lists| {
                let series = points.series.address() + rows(points).start as u64 * row_bytes;
                PointParams { lists: lists.address(), series, row_bytes, rows: rows(points).len() as u64 }
            });
        }
        for (set, (gather, lists)) in gathers.iter().zip(receivers).enumerate() {
            params.receivers[set] =
                gather.as_ref().zip(lists.as_ref()).map_or_else(PointParams::default, |(gather, lists)| {
                    let ([series, row_bytes], rows) = (gather.samples(), rows(&state.receivers[set]).len() as u64);
                    PointParams { lists: lists.address(), series, row_bytes, rows }
                });
        }
    }
}
