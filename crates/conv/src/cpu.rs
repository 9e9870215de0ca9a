//! The CPU path.
//!
//! A task takes tiles of one image's output pixels through some of one group's filters. It gathers what a few taps see
//! in a tile into a block that fits the first-level cache, and multiplies that block by each panel of filters.

use std::ops::Range;

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::{SharedSlice, for_each_index, simd_level, with_float};
use purlin_core::{Cpu, Float};
use purlin_matmul::Activation;
use purlin_matmul::internal::ResidualOrder;

use crate::geometry::{Axis, reorder_to_nchw};
use crate::plan::Bound;
use crate::problem::Problem;
use crate::weights::{PANEL, Storage, group_panels};

pub(crate) const VARIANT: &str = "cpu";

/// The pixels of a tile: a multiple of every vector's length.
const TILE: usize = 64;
/// The taps of a block, which has 24 KB. Summing each block apart also keeps the rounding error of long sums small.
const BLOCK_TAPS: usize = 96;
const TASK_PIXELS: usize = 4 * TILE;
const TASK_FILTERS: usize = 8 * PANEL;

/// One value for each pixel of a tile, aligned so that no vector straddles cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([f32; TILE]);

/// A tensor's memory, with its steps in NCHW order.
struct Tensor<Memory> {
    memory: Memory,
    strides: [usize; 4],
}

impl<Memory> Tensor<Memory> {
    fn new(problem: &Problem, strides: [usize; 4], memory: Memory) -> Self {
        Self { memory, strides: reorder_to_nchw(problem.layer.layout, strides) }
    }

    fn offset(&self, position: [usize; 4]) -> usize {
        position.iter().zip(self.strides).map(|(at, stride)| at * stride).sum()
    }
}

/// The part of a tile that lies in one output row.
struct Run {
    row: usize,
    column: usize,
    lanes: Range<usize>,
}

struct Job<'a, In, Out> {
    problem: &'a Problem,
    storage: &'a Storage,
    level: Level,
    input: Tensor<&'a [In]>,
    output: Tensor<SharedSlice<'a, Out>>,
    residual: Option<(Tensor<&'a [Out]>, ResidualOrder)>,
}

/// Runs a problem whose output is not empty.
pub(crate) fn run(cpu: &Cpu, problem: &Problem, storage: &Storage, bound: Bound<'_>) {
    let layer = &problem.layer;
    with_float!(layer.dtype, T => if layer.output_type() == layer.dtype {
        run_typed::<T, T>(cpu, problem, storage, bound);
    } else {
        run_typed::<T, f32>(cpu, problem, storage, bound);
    }, _ => unreachable!("a valid layer has a floating-point type"));
}

fn run_typed<In: Float, Out: Float>(cpu: &Cpu, problem: &Problem, storage: &Storage, bound: Bound<'_>) {
    let Bound { input, mut output, residual } = bound;
    let job = Job::<In, Out> {
        problem,
        storage,
        level: simd_level(cpu),
        input: Tensor::new(problem, input.strides(), input.host()),
        output: Tensor::new(problem, output.strides(), SharedSlice::new(output.host_mut())),
        residual: residual.map(|(values, order)| (Tensor::new(problem, values.strides(), values.host()), order)),
    };
    let (groups, filters) = (problem.layer.groups, problem.layer.group_filters());
    let pixels = problem.rows.output * problem.columns.output;
    let (pixel_parts, filter_parts) = (pixels.div_ceil(TASK_PIXELS), filters.div_ceil(TASK_FILTERS));
    for_each_index(cpu, problem.batch * groups * filter_parts * pixel_parts, |task| {
        let plane = task / pixel_parts / filter_parts;
        let filters = part(task / pixel_parts % filter_parts * TASK_FILTERS, TASK_FILTERS, filters);
        job.task(plane / groups, plane % groups, filters, part(task % pixel_parts * TASK_PIXELS, TASK_PIXELS, pixels));
    });
}

fn part(start: usize, len: usize, end: usize) -> Range<usize> {
    start..end.min(start + len)
}

fn runs(pixels: Range<usize>, width: usize) -> impl Iterator<Item = Run> {
    (pixels.start / width..pixels.end.div_ceil(width)).map(move |row| {
        let (start, end) = (pixels.start.max(row * width), pixels.end.min((row + 1) * width));
        Run { row, column: start - row * width, lanes: start - pixels.start..end - pixels.start }
    })
}

/// The outputs along `axis` whose `tap` is not over the padding.
fn outputs_inside(axis: &Axis, tap: usize) -> Range<usize> {
    let first_at = |padded: usize| padded.saturating_sub(tap * axis.dilation).div_ceil(axis.stride);
    first_at(axis.pad_before)..first_at(axis.pad_before + axis.input)
}

impl<In: Float, Out: Float> Job<'_, In, Out> {
    /// `filters` count from the start of the group, and begin with a panel.
    fn task(&self, image: usize, group: usize, filters: Range<usize>, pixels: Range<usize>) {
        let layer = &self.problem.layer;
        let (taps, first_output) = (layer.taps(), group * layer.group_filters() + filters.start);
        let first_panel = group * group_panels(layer) + filters.start / PANEL;
        let panels = &self.storage.panels.host::<f32>().as_chunks::<PANEL>().0[first_panel * taps..];
        let mut block = vec![Line([0.0; TILE]); taps.min(BLOCK_TAPS)];
        let mut sums = vec![Line([0.0; TILE]); filters.len()];
        let mut tile = Vec::new();

        for start in pixels.clone().step_by(TILE) {
            let pixels = part(start, TILE, pixels.end);
            tile.clear();
            tile.extend(runs(pixels.clone(), self.problem.columns.output));
            for (line, &bias) in sums.iter_mut().zip(&self.storage.bias.host::<f32>()[first_output..]) {
                line.0.fill(bias);
            }
            for first_tap in (0..taps).step_by(BLOCK_TAPS) {
                let block = &mut block[..BLOCK_TAPS.min(taps - first_tap)];
                for (tap, line) in (first_tap..).zip(&mut *block) {
                    self.gather(image, group, tap, &tile, line);
                }
                for (panel, sums) in sums.chunks_mut(PANEL).enumerate() {
                    let weights = &panels[panel * taps + first_tap..];
                    dispatch!(self.level, simd => multiply(simd, block, weights, pixels.len(), sums));
                }
            }
            for (channel, line) in (first_output..).zip(&mut sums) {
                for run in &tile {
                    self.finish([image, channel, run.row, run.column], &mut line.0[run.lanes.clone()]);
                }
            }
        }
    }

    /// Fills `line` with the input under `tap` for each pixel of `tile`.
    fn gather(&self, image: usize, group: usize, tap: usize, tile: &[Run], line: &mut Line) {
        let Problem { layer, rows, columns, .. } = self.problem;
        let [channel, r, s] = layer.tap_position(tap);
        let inside = outputs_inside(columns, s);
        line.0.fill(0.0);
        for run in tile {
            let (start, end) = (inside.start.max(run.column), inside.end.min(run.column + run.lanes.len()));
            let Some(row) = rows.source(run.row, r).filter(|_| start < end) else { continue };
            let Some(column) = columns.source(start, s) else { continue };
            let first = self.input.offset([image, group * layer.group_channels() + channel, row, column]);
            let (values, step) = (&self.input.memory[first..], self.input.strides[3].saturating_mul(columns.stride));
            let lanes = &mut line.0[run.lanes.start + start - run.column..][..end - start];
            if step == 1 {
                lanes.iter_mut().zip(values).for_each(|(lane, value)| *lane = value.to_f32());
            } else {
                lanes.iter_mut().enumerate().for_each(|(index, lane)| *lane = values[index * step].to_f32());
            }
        }
    }

    /// Applies the epilogue to `sums`, and stores them along the row from `position`.
    fn finish(&self, position: [usize; 4], sums: &mut [f32]) {
        let activation = self.problem.layer.activation;
        if let Some((residual, order)) = &self.residual {
            let values = &residual.memory[residual.offset(position)..];
            for (index, sum) in sums.iter_mut().enumerate() {
                let value = values[index * residual.strides[3]].to_f64();
                *sum = ResidualOrder::finish(activation, f64::from(*sum), Some((value, *order))) as f32;
            }
        } else if activation != Activation::Identity {
            sums.iter_mut().for_each(|sum| *sum = activation.apply(f64::from(*sum)) as f32);
        }

        let (first, step) = (self.output.offset(position), self.output.strides[3]);
        let store = |offset: usize, sums: &[f32]| {
            // SAFETY: these elements are outputs of this task alone, and no element occurs twice in an output view.
            let slots = unsafe { self.output.memory.slice_mut(offset..offset + sums.len()) };
            slots.iter_mut().zip(sums).for_each(|(slot, &sum)| *slot = Out::from_f32(sum));
        };
        if step == 1 {
            store(first, sums);
        } else {
            sums.chunks(1).enumerate().for_each(|(index, sum)| store(first + index * step, sum));
        }
    }
}

/// Adds `block` times a panel's `weights` to the first `pixels` lanes of each filter's line in `sums`.
#[inline(always)]
fn multiply<S: Simd>(simd: S, block: &[Line], weights: &[[f32; PANEL]], pixels: usize, sums: &mut [Line]) {
    match sums.len() {
        1 => multiply_filters::<S, 1>(simd, block, weights, pixels, sums),
        _ => multiply_filters::<S, PANEL>(simd, block, weights, pixels, sums),
    }
}

#[inline(always)]
fn multiply_filters<S: Simd, const FILTERS: usize>(
    simd: S,
    block: &[Line],
    weights: &[[f32; PANEL]],
    pixels: usize,
    sums: &mut [Line],
) {
    for lane in (0..pixels.min(TILE)).step_by(S::f32s::LEN) {
        let lanes = lane..lane + S::f32s::LEN;
        let mut partial = [S::f32s::splat(simd, 0.0); FILTERS];
        for (line, weights) in block.iter().zip(weights) {
            let inputs = S::f32s::from_slice(simd, &line.0[lanes.clone()]);
            for (sum, &weight) in partial.iter_mut().zip(weights) {
                *sum = inputs.mul_add(weight, *sum);
            }
        }
        for (line, sum) in sums.iter_mut().zip(partial) {
            let slots = &mut line.0[lanes.clone()];
            (S::f32s::from_slice(simd, slots) + sum).store_slice(slots);
        }
    }
}
