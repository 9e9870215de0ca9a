//! Operands of any floating-point type and strides, one element at a time.

use purlin_core::internal::{Input, Output, SharedSlice, for_each_index, with_float};
use purlin_core::{Cpu, Float};

use crate::geometry::position_of;

fn offset_of<const RANK: usize>(position: [usize; RANK], strides: [usize; RANK]) -> usize {
    position.iter().zip(strides).map(|(at, stride)| at * stride).sum()
}

pub(super) fn load<const RANK: usize>(values: &Input<'_, RANK>, position: [usize; RANK]) -> f64 {
    let offset = offset_of(position, values.strides());
    with_float!(values.dtype(), T => Float::to_f64(values.host::<T>()[offset]), _ => f64::NAN)
}

/// Sets each element to `value(its position, its old value)`, on the device's threads.
pub(super) fn store_each<const RANK: usize>(
    cpu: &Cpu,
    target: &mut Output<'_, RANK>,
    value: &(dyn Fn([usize; RANK], f64) -> f64 + Sync),
) {
    let (shape, strides) = (target.shape(), target.strides());
    with_float!(target.dtype(), T => {
        let slots = SharedSlice::new(target.host_mut::<T>());
        for_each_index(cpu, shape.iter().product(), |index| {
            let position = position_of(index, shape);
            let offset = offset_of(position, strides);
            // SAFETY: each index comes once, and a bound output holds no element twice.
            let slot = &mut unsafe { slots.slice_mut(offset..offset + 1) }[0];
            *slot = <T as Float>::from_f64(value(position, Float::to_f64(*slot)));
        });
    }, _ => ());
}
