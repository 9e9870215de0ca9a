//! The kernels' parameters, as `kernels/` declares them.
#![forbid(unsafe_code)]

use purlin_core::DType;

use crate::axis::{Axis, Boundary};
use crate::generator::element_bits;
use crate::operands::{Addend, Value};
use crate::pass::{Grid, Pass};
use crate::planner::{Tile, Tiling};
use crate::problem::Problem;
use crate::stencil::AXES;
use crate::variants::Pattern;

/// Makes `value` number `index` of an array of `dtype` that lies in `words`.
pub(super) fn put(words: &mut [u64], index: usize, value: f64, dtype: DType) {
    let bit = 8 * index * dtype.size_bytes();
    words[bit / 64] |= element_bits(dtype, value) << (bit % 64);
}

#[derive(Debug, Clone, Copy)]
#[repr(C)]
struct AxisParams {
    input_size: usize,
    output_size: usize,
    origin: usize,
    input_stride: usize,
    output_stride: usize,
    radius: usize,
    reach: usize,
    boundary: Boundary,
}

#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
struct Field {
    cells: u64,
    strides: [usize; 4],
    number: u64,
}

#[derive(Debug)]
#[repr(C)]
pub(super) struct Grids {
    input: u64,
    output: u64,
    axes: [AxisParams; 4],
    fill: u64,
    has_update: bool,
    clears_border: bool,
    /// `a`, `b`, `c` and `v`.
    update: [Field; 4],
}

impl Grids {
    /// The kernel sees only the written part of the output, and the operands' axes in the tiling's order.
    pub(super) fn new(problem: &Problem, pass: &Pass<'_>, tiling: &Tiling) -> Self {
        let &Pass { ref input, ref output, ref update, clears_border } = pass;
        let (dtype, order, written) = (problem.dtype, tiling.order, problem.written_ranges());
        let cut = |address: u64, strides: [usize; 4]| {
            let skipped: usize = written.iter().zip(strides).map(|(range, stride)| range.start * stride).sum();
            let cells = address + (skipped * dtype.size_bytes()) as u64;
            Field { cells, strides: order.map(|axis| strides[axis]), number: 0 }
        };
        let (target, grid) = (cut(output.address(), output.strides()), |x: &Grid<'_>| cut(x.address(), x.strides()));
        let value = |value: &Value<Grid<'_>>| match value {
            &Value::Number(number) => Field { number: element_bits(dtype, number), ..Field::default() },
            Value::Field(field) => grid(field),
        };
        let fields = update.as_ref().map(|update| {
            let [b, v] = match &update.b_and_v {
                Some((b, Addend::Grid(v))) => [value(b), grid(v)],
                Some((b, Addend::Output)) => [value(b), target],
                None => [Field::default(); 2],
            };
            [value(&update.a), b, update.c.as_ref().map(value).unwrap_or_default(), v]
        });
        let axes = order.map(|index| {
            let axis: Axis = problem.batched_axes()[index];
            AxisParams {
                input_size: axis.size,
                output_size: written[index].len(),
                origin: axis.origin() + written[index].start,
                input_stride: input.strides()[index],
                output_stride: output.strides()[index],
                radius: axis.radius,
                reach: tiling.reaches[index],
                boundary: axis.boundary,
            }
        });
        let (fill, has_update, update) =
            (element_bits(dtype, problem.fill), fields.is_some(), fields.unwrap_or_default());
        Self { input: input.address(), output: target.cells, axes, fill, has_update, clears_border, update }
    }
}

/// For every `n` below 2^31, `n * multiplier >> shift` is `n / value`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
struct Divisor {
    value: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// `value` is below 2^31. A launch with a count of 0 has no blocks, and never divides.
    fn new(value: usize) -> Self {
        let shift = 31 + value.next_power_of_two().ilog2();
        Self { value: value as u32, multiplier: (1u64 << shift).div_ceil(value.max(1) as u64) as u32, shift }
    }
}

#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(super) struct TilingParams {
    counts: [Divisor; AXES],
    sizes: [u32; AXES],
    margins: [u32; AXES],
    steps: u32,
}

impl From<&Tiling> for TilingParams {
    fn from(Tiling { cuts, steps, .. }: &Tiling) -> Self {
        Self {
            counts: cuts.map(|cut| Divisor::new(cut.count)),
            sizes: cuts.map(|cut| cut.size as u32),
            margins: cuts.map(|cut| cut.margin as u32),
            steps: *steps as u32,
        }
    }
}

#[derive(Debug, Clone, Copy)]
#[repr(transparent)]
pub(super) struct Weights([u64; 49]);

impl Weights {
    /// `pattern` holds all of the problem's taps.
    pub(super) fn new(problem: &Problem, pattern: Pattern) -> Self {
        let mut words = [0; _];
        for (index, place) in pattern.places().enumerate() {
            let tap = problem.taps.iter().find(|tap| tap.offset == place);
            put(&mut words, index, tap.map_or(0.0, |tap| tap.weight), problem.dtype);
        }
        Self(words)
    }
}

#[derive(Debug)]
#[repr(C)]
pub(super) struct PatternParams {
    pub(super) grids: Grids,
    pub(super) tiling: TilingParams,
    pub(super) weights: Weights,
}
const _: () = assert!(size_of::<PatternParams>() == 936);

#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(super) struct TileParams {
    shifts: [u32; 2],
    radii: [u32; AXES],
    padded: [Divisor; AXES],
}

impl From<&Tile> for TileParams {
    fn from(tile: &Tile) -> Self {
        let [_, rows, vectors] = tile.vectors;
        let shifts = [(rows * vectors).ilog2(), vectors.ilog2()];
        Self { shifts, radii: tile.radii.map(|radius| radius as u32), padded: tile.padded().map(Divisor::new) }
    }
}

#[derive(Debug)]
#[repr(C)]
pub(super) struct TiledParams {
    pub(super) grids: Grids,
    pub(super) tiling: TilingParams,
    pub(super) pieces: u64,
    pub(super) piece_count: u32,
    pub(super) tile: TileParams,
}
const _: () = assert!(size_of::<TiledParams>() == 616);

#[derive(Debug)]
#[repr(C)]
pub(super) struct GeneralParams {
    pub(super) grids: Grids,
    pub(super) taps: u64,
    pub(super) tap_count: u32,
    pub(super) is_flux: u32,
}
const _: () = assert!(size_of::<GeneralParams>() == 496);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divisors_are_exact_around_the_last_multiples() {
        let most = i32::MAX as usize;
        for value in (1..2000).chain([65_535, 65_537, (1 << 30) + 1, most]) {
            let Divisor { multiplier, shift, .. } = Divisor::new(value);
            for number in [0, value - 1, value, most / value * value - 1, most / value * value, most] {
                assert_eq!((number * multiplier as usize) >> shift, number / value, "{number} / {value}");
            }
        }
    }
}
