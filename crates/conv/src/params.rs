//! The parameters that this crate's kernels share. A valid problem's sizes all fit their 32 bits.
//!
//! They describe what a kernel reads as its input and what it writes as its output. So for a transposed convolution an
//! axis's `input` is the size of y, and the filters are the channels of x.
#![forbid(unsafe_code)]

use purlin_core::internal::Memory;
use purlin_layer::internal::Epilogue;

use crate::axis;
use crate::master::Master;
use crate::mirrored::master::Located;
use crate::mirrored::params::{Axis, Params, Strides};
use crate::mirrored::volume::Depth;
use crate::problem::{Direction, Problem, exchanged_if};
use crate::selection::Selection;
use crate::storage::Forms;
use crate::views::Views;

fn axis(problem: &Problem, axis: axis::Axis) -> Axis {
    let [input, output] = exchanged_if(problem.direction == Direction::Transposed, [axis.input, axis.output]);
    Axis {
        input: input as u32,
        output: output as u32,
        filter: axis.filter as u32,
        stride: axis.stride as u32,
        dilation: axis.dilation as u32,
        pad_before: axis.pad_before as u32,
    }
}

pub(crate) fn params(problem: &Problem, forms: Forms<'_>, views: &Views) -> Params {
    let (layer, residual) = (&problem.layer, views.residual.map(|(view, order)| (view.address, order)));
    let [group_channels, group_filters] = problem.operand_sizes().map(|sizes| (sizes[1] / layer.groups) as u32);
    Params {
        input: views.input.address,
        output: views.output.address,
        panels: forms.panels().map_or(0, Memory::address),
        epilogue: Epilogue::new(forms.bias().map(Memory::address), layer.activation, residual),
        input_strides: views.input.strides.into(),
        output_strides: views.output.strides.into(),
        residual_strides: views.residual_or_output().strides.into(),
        rows: axis(problem, problem.rows),
        columns: axis(problem, problem.columns),
        batch: problem.batch as u32,
        groups: layer.groups as u32,
        group_channels,
        group_filters,
        input_type: views.input.dtype,
        output_type: views.output.dtype,
        block_filters: 0,
    }
}

pub(crate) fn depth(problem: &Problem, views: &Views) -> Depth {
    Depth {
        input_stride: views.input.depth_stride as u64,
        output_stride: views.output.depth_stride as u64,
        residual_stride: views.residual_or_output().depth_stride as u64,
        axis: axis(problem, problem.depth),
    }
}

/// With the axes of `order` as the depth, the rows and the columns.
pub(crate) fn reordered(p: Params, depth: Depth, order: [usize; 3]) -> (Params, Depth) {
    let [deep, rows, columns] = order.map(|axis| [depth.axis, p.rows, p.columns][axis]);
    let reorder = |plane: u64, strides: Strides| {
        let [plane, row, column] = order.map(|axis| [plane, strides.row, strides.column][axis]);
        (plane, Strides { row, column, ..strides })
    };
    let (input_stride, input_strides) = reorder(depth.input_stride, p.input_strides);
    let (output_stride, output_strides) = reorder(depth.output_stride, p.output_strides);
    let (residual_stride, residual_strides) = reorder(depth.residual_stride, p.residual_strides);
    (
        Params { input_strides, output_strides, residual_strides, rows, columns, ..p },
        Depth { input_stride, output_stride, residual_stride, axis: deep },
    )
}

/// The selected weights within the master.
pub(crate) fn located(master: &Master, selection: &Selection) -> Located {
    let located = selection.locate(&master.layer);
    Located {
        first: master.weights.address() + (located.first * master.layer.dtype.size_bytes()) as u64,
        group_step: located.group_step as u64,
        filter_step: located.filter_step as u64,
        channel_step: located.channel_step as u64,
        tap_steps: located.tap_steps.map(|step| step as u64),
    }
}

impl From<[usize; 4]> for Strides {
    fn from(strides: [usize; 4]) -> Self {
        let [image, channel, row, column] = strides.map(|stride| stride as u64);
        Self { image, channel, row, column }
    }
}
