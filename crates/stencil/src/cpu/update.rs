//! Turns a piece's sums into `a * sum + b * v + c * u`, in loops that the compiler vectorises.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd::{Level, dispatch};

use super::source::{Source, copy_strided};
use super::{Real, offset};
use crate::operands::{Addend, Value};
use crate::pass::{Grid, Update};

/// `place` is that of the piece in the output, and `centre` that in the input. `old` reads what the output holds.
pub(super) fn apply<T: Real>(
    level: Level,
    update: &Update<'_>,
    place: [usize; 4],
    (input, centre): (&Source<'_, T>, [usize; 4]),
    old: &dyn Fn(&mut [T]),
    [factors, cells]: [&mut [T]; 2],
    sums: &mut [T],
) {
    let (factors, cells) = (&mut factors[..sums.len()], &mut cells[..sums.len()]);
    combine(level, &update.a, place, factors, None, sums);
    if let Some((b, v)) = &update.b_and_v {
        let v = match v {
            Addend::Grid(v) => line(v, place, cells),
            Addend::Output => {
                old(cells);
                &*cells
            }
        };
        combine(level, b, place, factors, Some(v), sums);
    }
    if let Some(c) = &update.c {
        input.copy(centre, 0, cells);
        combine(level, c, place, factors, Some(cells), sums);
    }
}

/// The strides of the fields that the update reads.
pub(super) fn field_strides(update: &Update<'_>) -> impl Iterator<Item = [usize; 4]> {
    let (b, v) = update.b_and_v.as_ref().map(|(b, v)| (b, v)).unzip();
    let of_value = |value: Option<&Value<Grid<'_>>>| {
        if let Some(Value::Field(field)) = value { Some(field.strides()) } else { None }
    };
    let v = if let Some(Addend::Grid(v)) = v { Some(v.strides()) } else { None };
    [Some(&update.a), b, update.c.as_ref()].map(of_value).into_iter().chain([v]).flatten()
}

/// Adds `factor` times `cells` to the sums, or without cells, multiplies the sums by it.
fn combine<T: Real>(
    level: Level,
    factor: &Value<Grid<'_>>,
    place: [usize; 4],
    room: &mut [T],
    cells: Option<&[T]>,
    sums: &mut [T],
) {
    dispatch!(level, _simd => match factor {
        &Value::Number(number) => combine_each(std::iter::repeat_n(T::from_f64(number), sums.len()), cells, sums),
        Value::Field(field) => combine_each(line(field, place, room).iter().copied(), cells, sums),
    });
}

#[inline(always)]
fn combine_each<T: Real>(factors: impl Iterator<Item = T>, cells: Option<&[T]>, sums: &mut [T]) {
    if let Some(cells) = cells {
        for ((sum, &cell), factor) in sums.iter_mut().zip(cells).zip(factors) {
            *sum += factor * cell;
        }
    } else {
        for (sum, factor) in sums.iter_mut().zip(factors) {
            *sum *= factor;
        }
    }
}

/// As many cells of `grid` from `place` on as `room` has, which they are copied to unless they are adjacent.
#[inline(always)]
fn line<'a, T: Real>(grid: &Grid<'a>, place: [usize; 4], room: &'a mut [T]) -> &'a [T] {
    let (cells, step) = (&grid.host()[offset(place, grid.strides())..], grid.strides()[3]);
    if step == 1 {
        return &cells[..room.len()];
    }
    copy_strided(cells, step, room);
    room
}
