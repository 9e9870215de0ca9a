//! One step on the CPU. Each piece of a row gathers its sums tap by tap, in a buffer that stays in the L1 cache.

use std::ops::{Add, Mul, Range};

use purlin_core::internal::fearless_simd::dispatch;
use purlin_core::internal::{SharedSlice, for_each_index, simd_level};
use purlin_core::{Cpu, DType, Float, Isa};

use crate::operands::{Addend, Value};
use crate::pass::{Grid, Pass, Update};
use crate::problem::Problem;

/// The most cells in a piece of a row.
const PIECE_LEN: usize = 1024;
/// Enough cells for a thread to be worth waking.
const TASK_LEN: usize = 1 << 15;

trait Real: Float + Add<Output = Self> + Mul<Output = Self> {
    fn fused_mul_add(self, factor: Self, addend: Self) -> Self;
}

macro_rules! reals {
    ($($type:ty),*) => {$(
        impl Real for $type {
            #[inline(always)]
            fn fused_mul_add(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend)
            }
        }
    )*};
}
reals!(f32, f64);

#[repr(align(64))]
struct Sums<T>([T; PIECE_LEN]);

/// At least one cell is written.
pub(crate) fn run(cpu: &Cpu, problem: &Problem, pass: Pass<'_>) {
    // Without the instruction, a fused multiply-add is a slow call for each cell.
    match (problem.dtype, matches!(cpu.isa(), Isa::Avx2 | Isa::Avx512 | Isa::Neon)) {
        (DType::F64, true) => run_as::<f64, true>(cpu, problem, pass),
        (DType::F64, false) => run_as::<f64, false>(cpu, problem, pass),
        (_, true) => run_as::<f32, true>(cpu, problem, pass),
        (_, false) => run_as::<f32, false>(cpu, problem, pass),
    }
}

fn run_as<T: Real, const FUSED: bool>(cpu: &Cpu, problem: &Problem, Pass { input, mut output, update }: Pass<'_>) {
    let source = Source::<T, FUSED> { problem, cells: input.host(), strides: input.strides() };
    let (written, strides) = (problem.written_ranges(), output.strides());
    let [grids, planes, rows, columns] = written.each_ref().map(ExactSizeIterator::len);
    let origin = problem.batched_axes().map(|axis| axis.origin());
    let target = SharedSlice::new(output.host_mut::<T>());
    let pieces_per_row = columns.div_ceil(PIECE_LEN);
    let (pieces, pieces_per_task) = (grids * planes * rows * pieces_per_row, TASK_LEN / columns.min(PIECE_LEN));
    let level = simd_level(cpu);
    for_each_index(cpu, pieces.div_ceil(pieces_per_task), |task| {
        let mut buffer = Sums([T::default(); PIECE_LEN]);
        for piece in task * pieces_per_task..pieces.min((task + 1) * pieces_per_task) {
            let (row, x) = (piece / pieces_per_row, piece % pieces_per_row * PIECE_LEN);
            let in_box = [row / rows / planes, row / rows % planes, row % rows, x];
            let place = std::array::from_fn(|axis| written[axis].start + in_box[axis]);
            let centre = std::array::from_fn(|axis| origin[axis] + place[axis]);
            let (start, sums) = (offset(place, strides), &mut buffer.0[..PIECE_LEN.min(columns - x)]);
            let cells = |index: usize, len: usize| {
                let at = start + index * strides[3];
                // SAFETY: these are cells of this piece alone, and no cell occurs twice in an output. Each use of
                // them ends before the next begins.
                unsafe { target.slice_mut(at..at + len) }
            };
            dispatch!(level, _simd => {
                let summed = source.apply(centre, sums);
                if let Some(update) = &update {
                    let input = Line::of(&input, centre);
                    update_sums::<T, FUSED>(update, place, input, |index| cells(index, 1)[0], sums, summed);
                }
            });
            let run_len = if strides[3] == 1 { sums.len() } else { 1 };
            for (index, run) in sums.chunks(run_len).enumerate() {
                cells(index, run_len).copy_from_slice(run);
            }
        }
    });
}

#[inline(always)]
fn offset(place: [usize; 4], strides: [usize; 4]) -> usize {
    place.iter().zip(strides).map(|(at, stride)| at * stride).sum()
}

/// An operand of the update, along a piece of a row.
#[derive(Clone, Copy)]
enum Line<'a, T> {
    Number(T),
    Cells(&'a [T], usize),
}

impl<'a, T: Real> Line<'a, T> {
    #[inline(always)]
    fn of(grid: &Grid<'a>, first: [usize; 4]) -> Self {
        Self::Cells(&grid.host()[offset(first, grid.strides())..], grid.strides()[3])
    }

    #[inline(always)]
    fn at(self, index: usize) -> T {
        match self {
            Self::Number(number) => number,
            Self::Cells(cells, stride) => cells[index * stride],
        }
    }
}

/// Updates the `summed` ones of the results from `place` on. `old` gives what the output holds at each index.
#[inline(always)]
fn update_sums<'a, T: Real, const FUSED: bool>(
    update: &Update<'a>,
    place: [usize; 4],
    input: Line<'a, T>,
    old: impl Fn(usize) -> T,
    results: &mut [T],
    summed: Range<usize>,
) {
    let line = |value: &Value<Grid<'a>>| match value {
        &Value::Number(number) => Line::Number(T::from_f64(number)),
        Value::Field(field) => Line::of(field, place),
    };
    let (a, c) = (line(&update.a), update.c.as_ref().map(line));
    let b_and_v = update.b_and_v.as_ref().map(|(b, v)| match v {
        Addend::Grid(v) => (line(b), Some(Line::of(v, place))),
        Addend::Output => (line(b), None),
    });
    for index in summed {
        let result = &mut results[index];
        *result = a.at(index) * *result;
        if let Some((b, v)) = b_and_v {
            Source::<T, FUSED>::add(result, b.at(index), v.map_or_else(|| old(index), |v| v.at(index)));
        }
        if let Some(c) = c {
            Source::<T, FUSED>::add(result, c.at(index), input.at(index));
        }
    }
}

struct Source<'a, T, const FUSED: bool> {
    problem: &'a Problem,
    cells: &'a [T],
    strides: [usize; 4],
}

impl<T: Real, const FUSED: bool> Source<'_, T, FUSED> {
    /// The results for the cells of a row from this place in the input on. It returns which of them are sums.
    #[inline(always)]
    fn apply(&self, [grid, z, y, x]: [usize; 4], results: &mut [T]) -> Range<usize> {
        let [planes, rows, columns] = &self.problem.axes;
        let is_summed = planes.summed().contains(&z) && rows.summed().contains(&y);
        let summed = part_within(x as isize, results.len(), if is_summed { columns.summed() } else { 0..0 });
        let own_row = self.row(grid, z, y);
        for index in (0..summed.start).chain(summed.end..results.len()) {
            results[index] = own_row[(x + index) * self.strides[3]];
        }
        let (x, sums) = (x + summed.start, &mut results[summed.clone()]);
        sums.fill(T::default());
        for tap in self.problem.taps.iter() {
            let ([dz, dy, dx], weight) = (tap.offset, T::from_f64(tap.weight));
            match (planes.source(z, dz), rows.source(y, dy)) {
                (Some(z), Some(y)) => self.add_tap(sums, weight, self.row(grid, z, y), x, dx),
                _ => sums.iter_mut().for_each(|sum| Self::add(sum, weight, T::from_f64(self.problem.fill))),
            }
        }
        summed
    }

    #[inline(always)]
    fn row(&self, grid: usize, z: usize, y: usize) -> &[T] {
        &self.cells[grid * self.strides[0] + z * self.strides[1] + y * self.strides[2]..]
    }

    /// Adds to the sums of the columns from `x` on the cells of `row` that are `dx` further along.
    #[inline(always)]
    fn add_tap(&self, sums: &mut [T], weight: T, row: &[T], x: usize, dx: isize) {
        let (columns, stride) = (&self.problem.axes[2], self.strides[3]);
        let direct = part_within(x as isize + dx, sums.len(), if stride == 1 { 0..columns.size } else { 0..0 });
        for index in (0..direct.start).chain(direct.end..sums.len()) {
            let cell = columns.source(x + index, dx).map_or(T::from_f64(self.problem.fill), |x| row[x * stride]);
            Self::add(&mut sums[index], weight, cell);
        }
        if !direct.is_empty() {
            let cells = &row[(x + direct.start).wrapping_add_signed(dx)..];
            for (sum, &cell) in sums[direct].iter_mut().zip(cells) {
                Self::add(sum, weight, cell);
            }
        }
    }

    #[inline(always)]
    fn add(sum: &mut T, weight: T, cell: T) {
        *sum = if FUSED { weight.fused_mul_add(cell, *sum) } else { weight * cell + *sum };
    }
}

/// Which of the `len` places from `first` on lie in `bounds`, counted from `first`.
#[inline(always)]
fn part_within(first: isize, len: usize, bounds: Range<usize>) -> Range<usize> {
    let [start, end] = [bounds.start, bounds.end].map(|bound| (bound as isize - first).clamp(0, len as isize) as usize);
    start..end.max(start)
}
