//! The three types of values, and their conversion to and from a batch's 16-bit cells.
#![forbid(unsafe_code)]

use purlin_core::internal::half::slice::HalfFloatSliceExt;
use purlin_core::{Element, bf16, f16};

use crate::format::{NARROW_NAN, WIDE_NAN};

pub(super) trait Value: Element {
    /// The cells of `values`, which are put in `room` if they need converting.
    fn to_cells<'a>(values: &'a [Self], _room: &'a mut [u16]) -> &'a [u16] {
        bytemuck::cast_slice(values)
    }

    /// The values of `cells`, which are put in `room` if they need converting.
    fn from_cells<'a>(cells: &'a [u16], _room: &'a mut [Self]) -> &'a [Self] {
        bytemuck::cast_slice(cells)
    }
}

impl Value for f16 {}
impl Value for bf16 {}

impl Value for f32 {
    fn to_cells<'a>(values: &'a [f32], room: &'a mut [u16]) -> &'a [u16] {
        bytemuck::cast_slice_mut::<_, f16>(room).convert_from_f32_slice(values);
        room.iter_mut().for_each(|cell| *cell = if f16::from_bits(*cell).is_nan() { NARROW_NAN } else { *cell });
        room
    }

    fn from_cells<'a>(cells: &'a [u16], room: &'a mut [f32]) -> &'a [f32] {
        bytemuck::cast_slice::<_, f16>(cells).convert_to_f32_slice(room);
        room.iter_mut().for_each(|value| *value = if value.is_nan() { WIDE_NAN } else { *value });
        room
    }
}
