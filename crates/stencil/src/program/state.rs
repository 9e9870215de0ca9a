//! What a run holds on its device.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::{Memory, element_count};
use purlin_core::{AnyDevice, Result};

use super::points::Points;
use super::system::{Extent, System};
use crate::stencil::AXES;

/// How a device wants its grids. A profile is one such row, along whichever axis it lies.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Storage {
    /// The elements before the first row, and after the last one's pitch.
    pub(crate) margin: usize,
    /// The elements from one row to the next. Those of all planes and shots are evenly spaced.
    pub(crate) pitch: usize,
    /// The most steps of one pass. A field has a spare grid for each level that this renews.
    pub(crate) depth: usize,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) system: System,
    /// Shots, planes, rows and columns. None is zero.
    pub(crate) sizes: [usize; 4],
    pub(crate) storage: Storage,
    /// Each field's levels from the present one back, and then its spare grids.
    pub(crate) grids: Vec<Vec<Memory>>,
    /// Whether each field is new, or may have been written since the engine last cleared this.
    pub(crate) is_written: Vec<bool>,
    /// Rounded to the element type.
    pub(crate) uniforms: Vec<f64>,
    pub(crate) sources: Vec<Points>,
    pub(crate) receivers: Vec<Points>,
    /// How many steps have been made.
    pub(crate) step: u64,
}

impl State {
    /// With grids of zeros, and no sets of points yet.
    pub(super) fn new(device: &AnyDevice, system: System, sizes: [usize; 4], storage: Storage) -> Result<Self> {
        let (grids, uniforms, sources, receivers) = Default::default();
        let is_written = vec![true; system.fields.len()];
        let mut state = Self { system, sizes, storage, grids, is_written, uniforms, sources, receivers, step: 0 };
        for (field, info) in state.system.fields.iter().enumerate() {
            let ([rows, _], pitch) = state.rows(field);
            let len = element_count("the grid", &[rows, pitch])? + 2 * storage.margin;
            let spare = if state.system.evolves(field) { info.levels.min(storage.depth) } else { 0 };
            let grid = |_| Memory::zeroed(device, len * state.system.dtype.size_bytes());
            state.grids.push((0..info.levels + spare).map(grid).collect::<Result<_>>()?);
        }
        Ok(state)
    }

    /// Which of planes, rows and columns is the grid's first axis.
    pub(crate) fn first_axis(&self) -> usize {
        AXES - self.system.rank
    }

    /// The planes, rows and columns of these positions along the first axis.
    pub(crate) fn slab(&self, range: Range<usize>) -> [Range<usize>; AXES] {
        let mut cells = [1, 2, 3].map(|axis| 0..self.sizes[axis]);
        cells[self.first_axis()] = range;
        cells
    }

    /// How many rows each of a field's grids has and how long they are, and their pitch.
    pub(crate) fn rows(&self, field: usize) -> ([usize; 2], usize) {
        let [shots, planes, rows, columns] = self.sizes;
        match self.system.fields[field].extent {
            Extent::Shots => ([shots * planes * rows, columns], self.storage.pitch),
            Extent::Grid => ([planes * rows, columns], self.storage.pitch),
            Extent::Line(axis) => ([1, self.sizes[1 + axis]], self.sizes[1 + axis]),
        }
    }

    /// The elements between a field's shots, planes, rows and columns. They are 0 where it has one value for all.
    pub(crate) fn strides(&self, field: usize) -> [usize; 4] {
        let ([_, planes, rows, _], pitch) = (self.sizes, self.storage.pitch);
        match self.system.fields[field].extent {
            Extent::Shots => [planes * rows * pitch, rows * pitch, pitch, 1],
            Extent::Grid => [0, rows * pitch, pitch, 1],
            Extent::Line(axis) => [0, 1, 2, 3].map(|other| usize::from(other == 1 + axis)),
        }
    }

    /// Ends a pass that wrote each field's newest levels to its first spare grids, from the present one back.
    pub(crate) fn finish_pass(&mut self, steps: usize) {
        for update in &self.system.updates {
            let levels = self.system.fields[update.field].levels;
            self.grids[update.field][..levels + levels.min(steps)].rotate_left(levels);
        }
        self.step += steps as u64;
    }
}
