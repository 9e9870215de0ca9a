//! The CPU path: W in panels of f32, multiplied tile by tile with the widest vectors there are.

use std::ops::Range;

use purlin_core::internal::fearless_simd::{dispatch, prelude::*};
use purlin_core::internal::{Memory, SharedSlice, for_each_chunk, for_each_index, simd_level};
use purlin_core::{Cpu, DType, Float, Result, bf16, f16, with_float};
use purlin_matmul::internal::ResidualOrder;

use crate::call::{Addend, Call, Factor, RightFactor, offset};
use crate::layer::BoundWeights;
use purlin_matmul::engine::Problem;

pub(crate) const VARIANT: &str = "cpu";

/// Outputs a panel of W: four AVX-512 vectors.
const PANEL: usize = 64;
/// Rows of X that share each load of W. With the vectors a row, this fills the registers at every level.
const STRIP: usize = 6;
/// Rows of X a task.
const TILE_ROWS: usize = 8 * STRIP;
/// Terms that are summed apart before they join the total. It keeps a block of a panel in L1, and the error small.
const DEPTH: usize = 128;

type PanelRow = [f32; PANEL];

/// `[panels, k, PANEL]` f32 values, zero past the last output, and the bias.
#[derive(Debug)]
pub(crate) struct PackedWeights {
    cpu: Cpu,
    problem: Problem,
    panels: Memory,
    bias: Memory,
}

impl PackedWeights {
    pub(crate) fn allocate(cpu: &Cpu, problem: &Problem, has_bias: bool) -> Result<Self> {
        let panels = Memory::zeroed(cpu, problem.n.div_ceil(PANEL) * problem.k * size_of::<PanelRow>())?;
        let bias = Memory::zeroed(cpu, usize::from(has_bias) * problem.n * size_of::<f32>())?;
        Ok(Self { cpu: cpu.clone(), problem: *problem, panels, bias })
    }

    pub(crate) fn fill(&mut self, weights: &BoundWeights<'_>) {
        let Problem { n, k, dtype, .. } = self.problem;
        let round = |value: f32| match dtype {
            DType::F16 => f16::from_f32(value).to_f32(),
            DType::BF16 => bf16::from_f32(value).to_f32(),
            _ => value,
        };
        with_float!(weights.values.dtype(), T => {
            let values = weights.values.host::<T>();
            for_each_chunk(&self.cpu, self.panels.host_mut::<f32>(), k * PANEL, |index, panel| {
                let columns = part(index, PANEL, n);
                let rows: [usize; PANEL] = std::array::from_fn(|lane| weights.row_offset(columns.start + lane));
                for (panel_row, k_offset) in panel.chunks_exact_mut(PANEL).zip(weights.k_offsets()) {
                    for (slot, row) in panel_row.iter_mut().zip(&rows[..columns.len()]) {
                        *slot = round(Float::to_f32(values[row + k_offset]));
                    }
                }
            });
        }, _ => unreachable!("weights are bound as floats"));
        if let Some(bias) = weights.bias {
            with_float!(bias.dtype(), T => {
                for (index, slot) in self.bias.host_mut::<f32>().iter_mut().enumerate() {
                    *slot = Float::to_f32(bias.host::<T>()[index * bias.strides()[0]]);
                }
            }, _ => unreachable!("the bias is bound as floats"));
        }
    }
}

/// Part `index` of `0..total`, cut into parts of `size`.
fn part(index: usize, size: usize, total: usize) -> Range<usize> {
    index * size..total.min((index + 1) * size)
}

pub(crate) fn run(cpu: &Cpu, problem: &Problem, call: &mut Call<'_>, w: RightFactor<'_, PackedWeights>) {
    match (problem.dtype, problem.output) {
        (DType::F16, DType::F16) => run_typed::<f16, f16>(cpu, problem, call, w),
        (DType::F16, _) => run_typed::<f16, f32>(cpu, problem, call, w),
        (DType::BF16, DType::BF16) => run_typed::<bf16, bf16>(cpu, problem, call, w),
        (DType::BF16, _) => run_typed::<bf16, f32>(cpu, problem, call, w),
        _ => run_typed::<f32, f32>(cpu, problem, call, w),
    }
}

fn run_typed<In: Float, Out: Float>(
    cpu: &Cpu,
    problem: &Problem,
    call: &mut Call<'_>,
    w: RightFactor<'_, PackedWeights>,
) {
    let Call { x, ref mut y, alpha, addend, activation } = *call;
    let y_strides = y.strides();
    let y = SharedSlice::new(y.host_mut::<Out>());
    let bias = if let RightFactor::Packed(w) = w { w.bias.host::<f32>() } else { &[] };
    let (row_tiles, panels) = (problem.m.div_ceil(TILE_ROWS), problem.n.div_ceil(PANEL));
    for_each_index(cpu, problem.batch * panels * row_tiles, |task| {
        let (batch, panel) = (task / row_tiles / panels, task / row_tiles % panels);
        let (rows, columns) = (part(task % row_tiles, TILE_ROWS, problem.m), part(panel, PANEL, problem.n));
        let sums = tile_sums::<In>(cpu, problem, &x, &w, batch, &rows, &columns);
        for (row, sums) in rows.zip(&sums) {
            for (column, sum) in columns.clone().zip(sums) {
                let at = offset([batch, row, column], y_strides);
                // SAFETY: each output belongs to one task, and no element occurs twice in a writable view.
                let output = unsafe { &mut y.slice_mut(at..at + 1)[0] };
                let addend = match addend {
                    Addend::Nothing => None,
                    Addend::Residual(residual, order) => {
                        Some((residual.host::<Out>()[offset([batch, row, column], residual.strides())].to_f64(), order))
                    }
                    Addend::OldOutput(beta) => {
                        Some((f64::from(beta) * output.to_f64(), ResidualOrder::BeforeActivation))
                    }
                };
                let sum = f64::from(alpha) * f64::from(*sum) + bias.get(column).map_or(0.0, |&bias| f64::from(bias));
                *output = Out::from_f64(ResidualOrder::finish(activation, sum, addend));
            }
        }
    });
}

fn tile_sums<In: Float>(
    cpu: &Cpu,
    problem: &Problem,
    x: &Factor<'_>,
    w: &RightFactor<'_, PackedWeights>,
    batch: usize,
    rows: &Range<usize>,
    columns: &Range<usize>,
) -> [PanelRow; TILE_ROWS] {
    let mut sums = [[0.0; PANEL]; TILE_ROWS];
    let (mut x_block, mut w_block) = ([[0.0; DEPTH]; TILE_ROWS], [[0.0; PANEL]; DEPTH]);
    let level = simd_level(cpu);
    for depths in (0..problem.k.div_ceil(DEPTH)).map(|block| part(block, DEPTH, problem.k)) {
        for (row, target) in rows.clone().zip(&mut x_block) {
            widen::<In>(x, [batch, row, depths.start], 2, &mut target[..depths.len()]);
        }
        let panel = match w {
            RightFactor::Packed(w) => {
                &w.panels.host::<f32>().as_chunks().0[columns.start / PANEL * problem.k..][depths.clone()]
            }
            RightFactor::Plain(w) => {
                for (k, target) in depths.clone().zip(&mut w_block) {
                    widen::<In>(w, [batch, columns.start, k], 1, &mut target[..columns.len()]);
                }
                &w_block[..depths.len()]
            }
        };
        let strips = x_block.as_chunks().0.iter().zip(sums.as_chunks_mut().0).take(rows.len().div_ceil(STRIP));
        for (x, sums) in strips {
            dispatch!(level, simd => add_strip(simd, x, panel, sums));
        }
    }
    sums
}

/// Fills `target` with the factor's elements from `first` on, along `axis`.
fn widen<In: Float>(factor: &Factor<'_>, first: [usize; 3], axis: usize, target: &mut [f32]) {
    let values = &factor.values.host::<In>()[offset(first, factor.strides)..];
    match factor.strides[axis] {
        1 => target.iter_mut().zip(values).for_each(|(slot, value)| *slot = value.to_f32()),
        stride => target.iter_mut().enumerate().for_each(|(index, slot)| *slot = values[index * stride].to_f32()),
    }
}

#[inline(always)]
fn add_strip<S: Simd>(simd: S, x: &[[f32; DEPTH]; STRIP], panel: &[PanelRow], sums: &mut [PanelRow; STRIP]) {
    // AVX-512 has 32 registers, where the other x86 levels have 16.
    if S::f32s::LEN == 16 {
        add_vectors::<S, 4>(simd, x, panel, sums)
    } else {
        add_vectors::<S, 2>(simd, x, panel, sums)
    }
}

#[inline(always)]
fn add_vectors<S: Simd, const VECTORS: usize>(
    simd: S,
    x: &[[f32; DEPTH]; STRIP],
    panel: &[PanelRow],
    sums: &mut [PanelRow; STRIP],
) {
    let lanes = S::f32s::LEN;
    for first in (0..PANEL).step_by(VECTORS * lanes) {
        let mut parts = [[S::f32s::splat(simd, 0.0); VECTORS]; STRIP];
        for (k, w) in (0..DEPTH).zip(panel) {
            for (x, parts) in x.iter().zip(&mut parts) {
                for (vector, part) in parts.iter_mut().enumerate() {
                    *part = S::f32s::from_slice(simd, &w[first + vector * lanes..][..lanes]).mul_add(x[k], *part);
                }
            }
        }
        for (sums, parts) in sums.iter_mut().zip(parts) {
            for (sums, part) in sums[first..].chunks_exact_mut(lanes).zip(parts) {
                (S::f32s::from_slice(simd, sums) + part).store_slice(sums);
            }
        }
    }
}
