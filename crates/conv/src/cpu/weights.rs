//! How a layer's weights are stored, and how tasks read them.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::fearless_simd::Level;
use purlin_core::internal::{Memory, simd_level, with_float};
use purlin_core::{Cpu, DType};
use purlin_gemm_cpu::{Block, BlockMut, Panels, Tensor, copy};

use super::has_filter_lanes;
use crate::forms::Form;
use crate::layer::Layer;
use crate::selection::Selection;

/// The shape of a selected layer's weights, which keep their type.
pub(crate) fn panels(cpu: &Cpu, layer: &Layer) -> Panels {
    if has_filter_lanes(cpu, layer) {
        Panels::for_right(cpu, [layer.groups, layer.group_filters(), layer.taps()])
    } else {
        Panels::for_left(layer.filters(), layer.taps())
    }
}

/// The form that holds the [`panels`] of a selected layer. The master often does, and then nothing is packed.
pub(super) fn form_of(cpu: &Cpu, layer: &Layer, selection: &Selection) -> Form {
    let panels = panels(cpu, layer);
    // Only a transposed problem selects some of the taps.
    let is_row_major = (panels.width(), panels.step()) == (1, layer.taps());
    if is_row_major && !selection.exchanged { Form::Master } else { Form::Panels }
}

/// All of `memory`, with the offset of an element for its first axis.
pub(super) fn tensor_over<'a>(memory: &'a Memory, dtype: DType) -> Tensor<'a> {
    with_float!(dtype, T => Tensor::of_slice(memory.host::<T>(), [1, 0, 0, 0]), _ => unreachable!("weights are floats"))
}

/// The room that a task needs to [read](Weights::rows) this many of the layer's weights at once.
pub(super) fn widened_len(layer: &Layer, len: usize) -> usize {
    if layer.dtype == DType::F32 { 0 } else { len }
}

/// The [`panels`] of one run.
pub(super) struct Weights<'a> {
    level: Level,
    pub(super) values: Tensor<'a>,
    /// The same if they are f32, and otherwise nothing.
    pub(super) f32_values: &'a [f32],
    /// From one filter to the next, unless filters lie in lanes.
    pitch: usize,
}

impl<'a> Weights<'a> {
    pub(super) fn new(cpu: &Cpu, layer: &Layer, memory: &'a Memory) -> Self {
        let (panels, dtype) = (panels(cpu, layer), layer.dtype);
        let f32_values = if dtype == DType::F32 { memory.host() } else { &[] };
        Self { level: simd_level(cpu), values: tensor_over(memory, dtype), f32_values, pitch: panels.step() }
    }

    /// A row for each of these filters, which do not lie in lanes.
    pub(super) fn block(&self, filters: Range<usize>, taps: Range<usize>) -> Block<'a> {
        let first = [filters.start * self.pitch + taps.start, 0, 0, 0];
        self.values.block(first, [filters.len(), taps.len()], [self.pitch, 1])
    }

    /// The same in f32, and its pitch. 16-bit weights are widened into `room`.
    #[inline]
    pub(super) fn rows<'b>(
        &'b self,
        filters: Range<usize>,
        taps: Range<usize>,
        room: &'b mut [f32],
    ) -> (&'b [f32], usize) {
        if !self.f32_values.is_empty() {
            return (&self.f32_values[filters.start * self.pitch + taps.start..], self.pitch);
        }
        let block = self.block(filters, taps.clone());
        copy(self.level, block, BlockMut::new(room, block.sizes(), taps.len()));
        (room, taps.len())
    }
}
