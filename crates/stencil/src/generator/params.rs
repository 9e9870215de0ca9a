//! The one parameter of every generated kernel. Its axes are the [kernel's](super::Frame), and its strides count bytes.

use std::mem::offset_of;

use purlin_core::DType;

use super::arithmetic::Real;
use super::ptx::{Class, Ptx, Value};
use crate::program::Program;

#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct PointParams {
    /// The address of the [lists](super::lists) for this kernel.
    pub(crate) lists: u64,
    /// The row of the series for the pass's first step, and the bytes to the next row.
    pub(crate) series: u64,
    pub(crate) row_bytes: u64,
    /// How many of the pass's steps have a row. With none, nothing else is read.
    pub(crate) rows: u64,
}

/// Of one [`Side`](super::Side).
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct SideParams {
    /// Between shots, and along the axes.
    pub(crate) strides: [u64; 4],
    /// Whether columns are neighbours and all else is a multiple of 16 bytes. Padded grids need not say so.
    pub(crate) is_aligned: u32,
    /// Only an operand needs to say so.
    pub(crate) is_given: u32,
}

#[derive(Debug, Clone)]
#[repr(C)]
pub(crate) struct Params {
    pub(super) sizes: [u32; 3],
    /// The box of cells that are written.
    pub(super) first: [u32; 3],
    pub(super) end: [u32; 3],
    /// The blocks of a shot along each axis, and the planes of each.
    pub(super) counts: [u32; 3],
    pub(super) planes: u32,
    pub(crate) sides: [SideParams; 6],
    /// The address of each grid's cell 0. There is room for all levels before a pass and after it, and for one more.
    pub(crate) grids: [u64; 2 * Program::MAX_GRIDS + 1],
    pub(super) uniforms: [u64; Program::MAX_UNIFORMS],
    pub(crate) sources: [PointParams; Program::MAX_POINT_SETS],
    pub(crate) receivers: [PointParams; Program::MAX_POINT_SETS],
}

impl Default for Params {
    fn default() -> Self {
        let (sizes, first, end, counts, planes, sides, sources, receivers) = Default::default();
        Self { sizes, first, end, counts, planes, sides, grids: [0; _], uniforms: [0; _], sources, receivers }
    }
}

impl Params {
    pub(super) fn grid(ptx: &mut Ptx, slot: usize) -> Value {
        ptx.param(Class::Wide, offset_of!(Self, grids) + 8 * slot)
    }

    pub(crate) fn set_uniforms(&mut self, dtype: DType, values: &[f64]) {
        for (slot, &value) in self.uniforms.iter_mut().zip(values) {
            *slot = Real(dtype).bits(value);
        }
    }
}
