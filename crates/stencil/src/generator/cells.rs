//! The general kernel: a thread takes one cell of each plane in a run, and reads all that it needs through the caches.
//!
//! It takes any formula, reach and boundaries, one stage a launch. It also makes reductions.

use purlin_core::{DType, GpuInfo};

use super::arithmetic::Real;
use super::cover::{Cover, Place, Region, Side, Tile};
use super::lists::Cursor;
use super::params::Params;
use super::pipeline::{Input, Pipeline, Stage};
use super::ptx::Class::{Wide, Word};
use super::ptx::{Ptx, TRUE, Value};
use crate::program::formula::{Op, Primitive};
use crate::program::system::Fold;

pub(super) const THREADS: usize = 256;

pub(crate) fn cover(region: Region, card: &GpuInfo) -> Cover {
    let columns = if region.frame.has_axes()[1] { region.sizes[2].next_power_of_two().min(64) } else { THREADS };
    let threads = [THREADS / columns, columns];
    let tile = Tile { threads, cells: [1; 2], margin: [0; 2], useful: threads };
    let mut cover = Cover { tile, planes: region.sizes[0], region, shared_bytes: THREADS * size_of::<f64>() };
    cover.planes = cover.planes.div_ceil((32 * card.sms as usize).div_ceil(cover.blocks().max(1)));
    cover
}

/// An input's value at a position that may lie beyond the grid: by less than its size, unless `is_far`.
pub(super) fn read_memory(
    ptx: &mut Ptx,
    real: Real,
    place: &Place,
    input: &Input,
    cell: [Value; 3],
    is_far: bool,
) -> Value {
    let (mut exists, mut source) = (TRUE, [Value::from(0); 3]);
    for axis in (0..3).rev().filter(|&axis| input.line.is_none_or(|own| own == axis)) {
        let is_there;
        (source[axis], is_there) = ptx.source(input.edges.modes[axis], cell[axis], place.sizes[axis], is_far);
        exists = ptx.and(exists, is_there);
    }
    let address = match input.line {
        Some(axis) => {
            let base = Params::grid(ptx, input.slot);
            ptx.step(base, source[axis], real.0.size_bytes())
        }
        None => Side::Input.address(ptx, input.slot, if input.has_shots { place.shot } else { 0.into() }, source),
    };
    let (value, fill) = (ptx.fetch(real.class(), address, 0), real.number(ptx, input.edges.fill));
    ptx.select(real.class(), exists, value, fill)
}

/// The kernel of a pipeline whose last stage is the only computed one. With a fold, its output is an f64 for each block.
pub(super) fn general(pipeline: &Pipeline, cover: &Cover, fold: Option<Fold>) -> Ptx {
    /// Short formulas take several planes at once, so that enough loads are in flight.
    const UNROLLED_OPS: usize = 32;
    let (mut text, real, wide) = (Ptx::default(), Real(pipeline.dtype), Real(DType::F64));
    let (ptx, stage): (_, &Stage) = (&mut text, &pipeline.stages[pipeline.stages.len() - 1]);
    let (place, formula) = (Place::new(ptx, pipeline.frame, &cover.tile), stage.formula().expect("it is computed"));
    let slot = stage.output.expect("it is written");
    let sets = formula.ops.iter().filter_map(|op| if let &Op::Sources(set) = op { Some(set) } else { None });
    let cursors: Vec<_> = sets.map(|set| (set, Cursor::of_sources(ptx, &place, set, 0))).collect();
    let neutral = wide.number(ptx, fold.map_or(0.0, Fold::neutral));
    let (trip, total) = (ptx.variable(Word, place.first[0]), ptx.variable(Wide, neutral));
    let unroll = if pipeline.frame.marches() && formula.ops.len() <= UNROLLED_OPS { 4 } else { 1 };

    let label = ptx.begin_loop();
    let mut results = Vec::new();
    for tick in 0..unroll {
        let plane = ptx.add(trip, tick);
        let amounts: Vec<_> =
            cursors.iter().map(|(set, cursor)| (*set, cursor.amounts(ptx, real, plane, 1)[0])).collect();
        let mut leaf = |ptx: &mut Ptx, op: &Op<usize>| match *op {
            Op::Read(source, offset @ [planes, rows, columns]) => {
                let (input, plane) =
                    (pipeline.stages[source].input().expect("all others are inputs"), ptx.add(plane, planes));
                let cell = place.cell(ptx, plane, [rows, columns]);
                let is_far = (0..3).any(|axis| offset[axis].unsigned_abs() >= cover.region.sizes[axis]);
                read_memory(ptx, real, &place, input, cell, is_far)
            }
            _ => amounts.iter().find(|(set, _)| *op == Op::Sources(*set)).expect("formulas have no other leaves").1,
        };
        let (mut value, cell) = (real.evaluate(ptx, formula, &mut leaf), place.cell(ptx, plane, [0; 2]));
        if let Some((widths, Some(other))) = stage.kept {
            let (kept, is_inner) = (leaf(ptx, &Op::Read(other, [0; 3])), place.is_inner_cell(ptx, cell, widths));
            value = ptx.select(real.class(), is_inner, value, kept);
        }
        let writes = (0..3).rev().fold(TRUE, |all, axis| {
            let writes = place.writes(ptx, axis, cell[axis]);
            ptx.and(all, writes)
        });
        results.push((cell, writes, value));
    }
    for (cell, writes, value) in results {
        let Some(fold) = fold else {
            let to = Side::Output.address(ptx, slot, place.shot, cell);
            ptx.effect(writes, format_args!("st.global.{} [{to}], {value}", real.class()));
            continue;
        };
        let value = if real.class() == Wide { value } else { ptx.pure(Wide, "cvt.f64.f32", &[value]) };
        let value = if fold == Fold::Norm { wide.apply(ptx, Primitive::Mul, [value; 4]) } else { value };
        let value = ptx.select(Wide, writes, value, neutral);
        let more = combine(ptx, fold, total, value);
        ptx.assign(total, more);
    }
    let next = ptx.add(trip, unroll);
    ptx.assign(trip, next);
    let repeats = ptx.less(trip, place.end[0]);
    ptx.end_loop(&label, repeats);
    if let Some(fold) = fold {
        write_total(ptx, &place, slot, fold, total);
    }
    text
}

fn combine(ptx: &mut Ptx, fold: Fold, a: Value, b: Value) -> Value {
    Real(DType::F64).apply(ptx, if fold == Fold::Maximum { Primitive::Max } else { Primitive::Add }, [a, b, b, b])
}

/// Combines the threads' totals in a fixed tree.
fn write_total(ptx: &mut Ptx, place: &Place, slot: usize, fold: Fold, total: Value) {
    let shared = ptx.named(Word, "shared");
    let own = ptx.mad(place.thread, size_of::<f64>(), shared);
    for half in (0..THREADS.ilog2()).rev().map(|power| 1usize << power) {
        let (hands_over, goes_on) = (ptx.within(place.thread, half, 2 * half), ptx.less(place.thread, half));
        ptx.effect(hands_over, format_args!("st.shared.b64 [{own}], {total}"));
        // The upper half's totals have been written, each to a place that is used once.
        ptx.effect(TRUE, "bar.sync 0");
        let branch = ptx.begin_if(goes_on);
        let other = ptx.load_shared(Wide, 1, own, (half * size_of::<f64>()) as isize)[0];
        let both = combine(ptx, fold, total, other);
        ptx.assign(total, both);
        ptx.end_if(branch);
    }
    let (is_first, totals) = (ptx.equal(place.thread, 0), Params::grid(ptx, slot));
    let to = ptx.step(totals, place.block, size_of::<f64>());
    ptx.effect(is_first, format_args!("st.global.b64 [{to}], {total}"));
}
