//! Any forward or transposed problem, one output at a time, from the master weights.
#![forbid(unsafe_code)]

use purlin_core::internal::with_float;
use purlin_core::{Cpu, Float};
use purlin_layer::internal::ResidualOrder;

use super::elements::{load, store_each};
use crate::geometry::{reorder_from_nchw, reorder_to_nchw};
use crate::lowering::Part;
use crate::master::Master;
use crate::operands::Bound;

/// `bound` holds the part's own windows.
pub(super) fn run(cpu: &Cpu, part: &Part, master: &Master, bias: &[f32], bound: Bound<'_>) {
    let (Bound { input, mut output, residual }, Part { problem, selection, .. }) = (bound, part);
    let (layer, located) = (selection.layer(&master.layer), selection.locate(&master.layer));
    let weight =
        |at: usize| with_float!(layer.dtype, T => Float::to_f64(master.weights.host::<T>()[at]), _ => f64::NAN);
    store_each(cpu, &mut output, &|position, _| {
        let [image, filter, pixel @ ..] = reorder_to_nchw(layer.layout, position);
        let first_channel = filter / layer.group_filters() * layer.group_channels();
        let (first_weight, mut sum) = (located.filter(filter, layer.group_filters()), f64::from(bias[filter]));
        problem.for_each_tap(pixel, |tap, under| {
            for channel in 0..layer.group_channels() {
                let at =
                    |[d, h, w]: [usize; 3]| reorder_from_nchw(layer.layout, [image, first_channel + channel, d, h, w]);
                sum +=
                    weight(first_weight + located.tap(channel, tap)) * under.map_or(0.0, |cell| load(&input, at(cell)));
            }
        });
        let residual = residual.map(|(values, order)| (load(&values, position), order));
        ResidualOrder::finish(problem.layer.activation, sum, residual)
    });
}
