//! One dot product for each output.

use std::fmt;

use purlin_core::internal::{Fatbin, Launch, fatbin};

use crate::class::{ALL, Class, Convolves, Obstacle, Tiling, Units, variant};
use crate::cost::{Demand, Figures, Table, limited_by, when};
use crate::mirrored::dot_product::{TERMS_IN_FLIGHT, VECTORS_IN_FLIGHT};
use crate::problem::Problem;
use crate::search::{Search, shape};

pub(super) static CLASS: Class = Class {
    name: "dot",
    variants: &[variant!("dot", 1 x 1, ALL)],
    units: Units::Fma,
    needs_aligned_rows: false,
    convolves: Convolves::Matrices,
    offer,
};

static FATBIN: Fatbin = fatbin!("dot_product");
const LEAST_THREADS: usize = 128;
const MOST_THREADS: usize = 1024;
/// With more rows and more columns than this, tiles are better.
const FEW: usize = 8;
const FEW_OUTPUTS: usize = 1 << 14;

crate::terms! {
    fixed,
    /// The wait for a round of loads, and for each part of a sum that goes through shared memory.
    round,
    part,
    /// Issue slots: for each warp, and for each term that one has in flight.
    warp,
    term,
    /// Each cache line that one load of a warp touches, and each byte that an SM loads.
    line,
    byte,
    dram,
}

#[derive(Debug)]
struct Dot {
    /// The threads of an output, and the outputs of a block.
    sharers: usize,
    outputs: usize,
}

/// The terms of one load, and those that a thread has in flight.
fn terms_at_once(problem: &Problem) -> [usize; 2] {
    let vector = 16 / problem.dtype.size_bytes();
    let has_vectors = problem.has_pieces() == [true; 2];
    if has_vectors { [vector, VECTORS_IN_FLIGHT * vector] } else { [1, TERMS_IN_FLIGHT] }
}

/// Whether the rows of neighbouring outputs are adjacent in memory, and not the terms of one.
fn has_adjacent_rows(problem: &Problem) -> bool {
    if problem.n > 1 { problem.w.transposed } else { problem.x.transposed }
}

fn offer(search: &mut Search<'_>) -> Result<(), Obstacle> {
    let problem = search.problem;
    if problem.gated {
        return Err("a gate needs two sums");
    }
    if problem.m.min(problem.n) > FEW && problem.m * problem.n > FEW_OUTPUTS {
        return Err("it takes at most 8 rows or columns, or small matrices");
    }
    let shape = shape(problem, [1, 1], 1).ok_or("it takes fewer than 2^31 outputs")?;
    let (most_sharers, least_outputs): (_, &[usize]) =
        if has_adjacent_rows(problem) { (MOST_THREADS / 4, &[4, 8, 32]) } else { (MOST_THREADS, &[1]) };
    let most = problem.k.div_ceil(terms_at_once(problem)[1]).next_power_of_two().min(most_sharers);
    for sharers in (0..=most.ilog2()).rev().take(6).map(|power| 1 << power) {
        let mut previous = 0;
        for threads in least_outputs.iter().map(|outputs| LEAST_THREADS.max(outputs * sharers)) {
            if threads > std::mem::replace(&mut previous, threads) && threads <= MOST_THREADS {
                // So many of the sharers are neighbouring lanes.
                let lanes = if has_adjacent_rows(problem) { sharers.div_ceil(threads / 32) } else { sharers.min(32) };
                let block @ [_, outputs, parts] = [lanes, threads / sharers, sharers / lanes].map(|count| count as u32);
                let launch = Launch {
                    block,
                    shared_bytes: 4 * outputs * parts,
                    ..Launch::linear(shape.items.div_ceil(outputs), 0)
                };
                search.offer(Dot { sharers, outputs: outputs as usize }, shape, launch);
            }
        }
    }
    Ok(())
}

impl Tiling for Dot {
    fn demand(&self, f: &Figures<'_>, table: &Table) -> Demand {
        let (t, problem) = (Terms::read(table, CLASS.name), &f.cut.problem);
        let ([lanes, outputs, parts], [load, in_flight]) =
            (f.cut.launch.block.map(f64::from), terms_at_once(problem).map(|terms| terms as f64));
        let terms = (f.depth / self.sharers as f64).ceil();
        let rounds = (terms / in_flight).ceil();
        let w_lines = match has_adjacent_rows(problem) {
            true => (32.0 / outputs).max(1.0),
            false => 32.0 / lanes * (f.row_bytes / 128.0).min(1.0),
        };
        // Where rows of Y are short, a warp has several, and each has its row of X.
        let x_rows = if problem.n > 1 { (outputs.min(32.0 / lanes) / problem.n as f64).max(1.0) } else { 1.0 };
        let x_lines = if problem.x.transposed && problem.m.min(problem.n) > 1 { lanes } else { x_rows };
        let work = limited_by([
            f.waves((32.0 / f.warps).floor()) * (rounds * t.round + parts * t.part),
            f.blocks * f.warps * (t.warp + rounds * in_flight * t.term),
            f.blocks * f.warps * (terms / load).ceil() * (w_lines + x_lines) * t.line,
            f.blocks * outputs * f.row_bytes * t.byte,
        ]);
        // Each row of Y reads all of its matrix of W.
        let rereads = when(problem.n as f64 * f.row_bytes > f.rates.card.l2_bytes as f64 / 2.0, problem.m as f64);
        Demand { fixed: t.fixed, work, dram: t.dram * rereads.max(1.0), stages_rows: !problem.y_transposed }
    }

    fn source(&self, problem: &Problem) -> (&'static Fatbin, &'static str) {
        (&FATBIN, problem.dtype_name())
    }

    fn band(&self) -> usize {
        1
    }
}

impl fmt::Display for Dot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ",threads={}x{}", self.sharers, self.outputs)
    }
}
