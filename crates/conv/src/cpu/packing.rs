//! Copies the caller's weights to the master, and the master's to panels. A training step does both each time.
#![forbid(unsafe_code)]

use std::ops::Range;

use bytemuck::cast_slice;
use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, load, store};
use purlin_core::internal::{Input, Memory, for_each_chunk_while_locked, simd_level, with_float};
use purlin_core::{Cpu, DType, Float};
use purlin_gemm_cpu::{Block, BlockMut, Panels, Parts, Tensor, copy};

use super::has_filter_lanes;
use super::weights::{panels, tensor_over};
use super::windows::pieces;
use crate::geometry::position_of;
use crate::layer::Layer;
use crate::master::Master;
use crate::selection::{Located, Selection};

/// Enough values to hide the cost of a task.
const TASK_LEN: usize = 1 << 15;
/// How many scattered values are located at once.
const GATHERED_LEN: usize = 512;
/// The lines between a transposition and their panel. They stay in the first-level cache.
const STAGED_LINES: usize = 128;
const MAX_WIDTH: usize = 3 * MAX_LANES;

/// Copies `source` in row-major order, rounding each value once.
pub(crate) fn round_into<T: Float, const RANK: usize>(cpu: &Cpu, source: &Input<'_, RANK>, target: &mut [T]) {
    let (level, is_contiguous) = (simd_level(cpu), source.is_contiguous());
    let axes: [_; RANK] = std::array::from_fn(|axis| (source.shape()[axis], source.strides()[axis] as isize));
    for_each_chunk_while_locked(cpu, target, TASK_LEN, |task, slots| {
        with_float!(source.dtype(), S => {
            let (values, first) = (source.host::<S>(), task * TASK_LEN);
            if is_contiguous {
                return convert(level, &values[first..][..slots.len()], slots);
            }
            let (mut offsets, mut gathered) = ([0; GATHERED_LEN], [S::default(); GATHERED_LEN]);
            for (first, slots) in (first..).step_by(GATHERED_LEN).zip(slots.chunks_mut(GATHERED_LEN)) {
                locate(0, axes, first, &mut offsets[..slots.len()]);
                gathered.iter_mut().zip(&offsets[..slots.len()]).for_each(|(slot, &at)| *slot = values[at]);
                convert(level, &gathered[..slots.len()], slots);
            }
        }, _ => ())
    });
}

/// Rounds each value once. Both slices have one length.
fn convert<From: Float, To: Float>(level: Level, values: &[From], slots: &mut [To]) {
    #[inline(always)]
    fn through_f32<S: Simd, From: Float, To: Float>(simd: S, values: &[From], slots: &mut [To]) {
        let (mut values, mut slots) = (values.chunks_exact(S::f32s::LEN), slots.chunks_exact_mut(S::f32s::LEN));
        for (values, slots) in values.by_ref().zip(slots.by_ref()) {
            store(simd, load(simd, values), slots);
        }
        store(simd, load(simd, values.remainder()), slots.into_remainder());
    }
    if const { From::DTYPE as u8 == To::DTYPE as u8 } {
        slots.copy_from_slice(cast_slice(values));
    } else if const { size_of::<From>() == 8 || size_of::<To>() == 8 } {
        slots.iter_mut().zip(values).for_each(|(slot, &value)| *slot = To::from_f64(value.to_f64()));
    } else {
        dispatch!(level, simd => through_f32(simd, values, slots));
    }
}

/// Fills `offsets` with those of an array's elements in row-major order, from number `first` on.
///
/// The array has that many, starts at `origin`, and has these sizes and steps.
fn locate<const RANK: usize>(origin: usize, mut axes: [(usize, isize); RANK], first: usize, offsets: &mut [usize]) {
    // Axes of size 1 go to the front, where no carry reaches them.
    axes.sort_by_key(|&(size, _)| size != 1);
    let mut position = position_of(first, axes.map(|(size, _)| size));
    let moved = |at: usize, count: isize, step: isize| at.wrapping_add_signed(count.wrapping_mul(step));
    let mut at = position.iter().zip(axes).fold(origin, |at, (&count, (_, step))| moved(at, count as isize, step));
    for offset in offsets {
        *offset = at;
        for (count, &(size, step)) in position.iter_mut().zip(&axes).rev() {
            (*count, at) = (*count + 1, moved(at, 1, step));
            if *count < size {
                break;
            }
            (*count, at) = (0, moved(at, -(size as isize), step));
        }
    }
}

/// Packs selected weights into their [`panels`].
pub(crate) fn fill_panels(cpu: &Cpu, master: &Master, selection: &Selection, memory: &mut Memory) {
    let (layer, located) = (selection.layer(&master.layer), selection.locate(&master.layer));
    let (panels, window) = (panels(cpu, &layer), master.layer.window());
    let packer = Packer { cpu, layer, located, panels, window, weights: tensor_over(&master.weights, layer.dtype) };
    let (has_lanes, is_matrix) = (has_filter_lanes(cpu, &layer), window == 1 && layer.dtype == DType::F32);
    with_float!(layer.dtype, T => match master.weights.host::<T>() {
        _ if layer.taps() == 0 => (),
        _ if has_lanes && is_matrix => packer.copy_to_lanes(memory.host_mut()),
        weights if has_lanes && selection.exchanged => packer.gather_to_lanes(weights, memory.host_mut()),
        _ if has_lanes => packer.transpose_to_lanes(memory.host_mut::<T>()),
        _ if is_matrix && layer.group_filters() >= MAX_LANES => packer.copy_to_rows(memory.host_mut()),
        weights => packer.gather_to_rows(weights, memory.host_mut()),
    }, _ => ());
}

struct Packer<'a> {
    cpu: &'a Cpu,
    /// The selected one, which has taps.
    layer: Layer,
    located: Located,
    panels: Panels,
    /// The master's taps for each channel.
    window: usize,
    weights: Tensor<'a>,
}

impl Packer<'_> {
    /// The sizes and steps of the selected channels, depth, rows and columns.
    fn axes(&self) -> [(usize, isize); 4] {
        let [deep, down, across] = self.located.tap_steps;
        let steps = [self.located.channel_step as isize, deep, down, across];
        std::array::from_fn(|axis| (self.layer.weight_sizes[1 + axis], steps[axis]))
    }

    /// Where a filter's weights start. Filters are counted through all groups.
    fn start_of(&self, filter: usize) -> usize {
        self.located.filter(filter, self.layer.group_filters())
    }

    /// These filters of one group as columns, if their weights are `step` apart.
    fn block(&self, filters: &Range<usize>, terms: Range<usize>, step: usize) -> Block<'_> {
        let first = [self.start_of(filters.start) + terms.start * step, 0, 0, 0];
        self.weights.block(first, [terms.len(), filters.len()], [step, self.located.filter_step])
    }

    /// Calls `fill` with the filters and the slots of each panel, if filters lie in lanes.
    fn for_each_panel<T: Float>(&self, slots: &mut [T], fill: impl Fn(Range<usize>, &mut [T]) + Sync) {
        let ([_, panels, _, width], filters) = (self.panels.shape(), self.layer.group_filters());
        for_each_chunk_while_locked(self.cpu, slots, self.panels.step(), |panel, slots| {
            let (start, first) = (panel / panels * filters, panel % panels * width);
            fill(start + first..start + filters.min(first + width), slots);
        });
    }

    /// For filters in lanes, if each channel has one tap.
    fn copy_to_lanes(&self, slots: &mut [f32]) {
        self.for_each_panel(slots, |filters, slots| {
            let block = self.block(&filters, 0..self.layer.taps(), self.located.channel_step);
            copy(simd_level(self.cpu), block, BlockMut::new(slots, block.sizes(), self.panels.width()));
        });
    }

    /// For all taps of the master's own filters. A transposition makes their lines, which then go from channel by channel to tap by tap.
    fn transpose_to_lanes<T: Float>(&self, slots: &mut [T]) {
        #[inline(always)]
        fn scatter<S: Simd, T: Float>(simd: S, lines: &[f32], width: usize, places: &[usize], slots: &mut [T]) {
            for (line, &at) in lines.chunks_exact(width).zip(places) {
                for (values, slots) in
                    line.chunks_exact(S::f32s::LEN).zip(slots[at..][..width].chunks_exact_mut(S::f32s::LEN))
                {
                    store(simd, load(simd, values), slots);
                    // Keeps the compiler from making the loop a call of `memcpy`, which costs more than a line.
                    std::hint::black_box(());
                }
            }
        }
        let (level, width, channels) = (simd_level(self.cpu), self.panels.width(), self.layer.group_channels());
        let axes = [(channels, width as isize), (self.window, (channels * width) as isize)];
        self.for_each_panel(slots, |filters, slots| {
            let (mut stage, mut places) = (Stage([0.0; STAGED_LINES * MAX_WIDTH]), [0; STAGED_LINES]);
            for terms in Parts::new(self.layer.taps(), MAX_LANES, STAGED_LINES).iter() {
                let (block, places) = (self.block(&filters, terms.clone(), 1), &mut places[..terms.len()]);
                copy(level, block, BlockMut::new(&mut stage.0, block.sizes(), width));
                locate(0, axes, terms.start, places);
                dispatch!(level, simd => scatter(simd, &stage.0, width, places, slots));
            }
        });
    }

    /// For filters in lanes that are the master's channels. Their windows follow each other there.
    fn gather_to_lanes<T: Float>(&self, weights: &[T], slots: &mut [T]) {
        let (width, [(channels, _), axes @ ..]) = (self.panels.width(), self.axes());
        self.for_each_panel(slots, |filters, slots| {
            let mut taps = [0; STAGED_LINES];
            for part in Parts::new(self.layer.window(), 1, STAGED_LINES).iter() {
                locate(self.located.first, axes, part.start, &mut taps[..part.len()]);
                for channel in 0..channels {
                    let start = self.start_of(filters.start) + channel * self.located.channel_step;
                    let windows = &weights[start..][..filters.len() * self.window];
                    for (nth, &tap) in part.clone().zip(&taps) {
                        let line = &mut slots[(nth * channels + channel) * width..][..filters.len()];
                        line.iter_mut()
                            .zip(windows[tap..].iter().step_by(self.window))
                            .for_each(|(slot, &weight)| *slot = weight);
                    }
                }
            }
        });
    }

    /// For filters in rows, if each channel has one tap.
    fn copy_to_rows(&self, slots: &mut [f32]) {
        let (pitch, group_filters) = (self.panels.step(), self.layer.group_filters());
        let rows = (TASK_LEN / pitch).max(1).next_multiple_of(MAX_LANES);
        for_each_chunk_while_locked(self.cpu, slots, rows * pitch, |task, slots| {
            for (group, filters, rows) in pieces(task * rows..task * rows + slots.len() / pitch, group_filters) {
                let filters = group * group_filters + filters.start..group * group_filters + filters.end;
                let block = self.block(&filters, 0..self.layer.taps(), self.located.channel_step).transposed();
                copy(
                    simd_level(self.cpu),
                    block,
                    BlockMut::new(&mut slots[rows.start * pitch..], block.sizes(), pitch),
                );
            }
        });
    }

    /// For any filters in rows.
    fn gather_to_rows<T: Float>(&self, weights: &[T], slots: &mut [T]) {
        let pitch = self.panels.step();
        // The terms are located once for so many rows.
        let rows = (TASK_LEN / pitch).max(4 * MAX_LANES);
        for_each_chunk_while_locked(self.cpu, slots, rows * pitch, |task, slots| {
            let mut offsets = [0; GATHERED_LEN];
            for terms in Parts::new(self.layer.taps(), 1, GATHERED_LEN).iter() {
                let offsets = &mut offsets[..terms.len()];
                locate(self.located.first, self.axes(), terms.start, offsets);
                for (filter, row) in (task * rows..).zip(slots.chunks_exact_mut(pitch)) {
                    let weights = &weights[self.start_of(filter)..];
                    row[terms.start..].iter_mut().zip(&*offsets).for_each(|(slot, &at)| *slot = weights[at]);
                }
            }
        });
    }
}

#[repr(align(64))]
struct Stage([f32; STAGED_LINES * MAX_WIDTH]);
