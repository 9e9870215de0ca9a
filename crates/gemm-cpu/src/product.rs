//! `Y[b,m,n] = sum over k of X[b,m,k] * W[b,n,k]`, with N in the vectors' lanes.
//!
//! A task takes some rows and columns of one matrix through all of K, a few hundred terms at a time.

use std::ops::Range;

use purlin_core::internal::fearless_simd::Level;
use purlin_core::internal::vector::MAX_LANES;
use purlin_core::internal::{Workers, simd_level};
use purlin_core::{Cpu, Result, ViewMut};

use crate::block::{Block, BlockMut, Tensor};
use crate::copy::{copy, read};
use crate::kernel::{Factor, Layout, Lines, MAX_DEPTH, STRIP, Start, multiply, parts_of_terms};
use crate::outputs::{Along, Outputs, Region};
use crate::panels::{ALIASING_PITCH, Panels};
use crate::parts::{Parts, carve, cut, room_len, spread, threads_for};
use crate::upcoming::Upcoming;

/// With [`MAX_DEPTH`], a task's part of X and its sums each take under 400 KB, which a second-level cache holds.
const TASK_ROWS: usize = 256;
const TASK_COLUMNS: usize = 384;
/// Copying X costs about as much as multiplying it by three columns, so tasks that copy it get many more.
const COPYING_TASK_COLUMNS: usize = 96;

/// Fills f32 rows with these rows and terms of one matrix.
type Gather<'a> = &'a (dyn Fn(usize, Range<usize>, Range<usize>, BlockMut<'_>) + Sync);

/// X, for one run.
#[derive(Clone, Copy)]
pub enum Left<'a> {
    /// With the axes `[matrix, unused, row, term]`.
    Plain(Tensor<'a>),
    Gathered(Gather<'a>),
}

/// W, for one run.
#[derive(Debug, Clone, Copy)]
pub enum Right<'a> {
    /// As [`Panels::for_right`] has it, with no bias or one for each feature, and then a vector to spare.
    Packed { panels: &'a [f32], bias: &'a [f32] },
    /// The same with 16-bit panels, whose strides do not matter.
    Narrow { panels: Tensor<'a>, bias: &'a [f32] },
    /// With the axes `[matrix, unused, column, term]`.
    Plain(Tensor<'a>),
}

impl<'a> Right<'a> {
    pub(super) fn bias(self) -> Option<&'a [f32]> {
        match self {
            Self::Packed { bias, .. } | Self::Narrow { bias, .. } if !bias.is_empty() => Some(bias),
            _ => None,
        }
    }

    /// W with the axes `[matrix, panel, column, term]`, and the columns of a panel. A plain W is one panel.
    pub(super) fn by_panels(self, layout: &Panels) -> (Tensor<'a>, usize) {
        let mut panels = match self {
            Self::Packed { panels, .. } => Tensor::of_slice(panels, [0; 4]),
            Self::Narrow { panels, .. } => panels,
            Self::Plain(w) => return (w, usize::MAX),
        };
        panels.strides = [layout.offset(1, 0, 0), layout.step(), 1, layout.width];
        (panels, layout.width)
    }
}

/// How the matrices of Y follow each other in the output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Matrices {
    /// Each is an image.
    Batch(usize),
    /// Each has some of every pixel's features.
    Groups(usize),
}

/// A product of one size, cut into tasks.
#[derive(Debug)]
pub struct Product {
    level: Level,
    workers: Workers,
    panels: Panels,
    /// The pixels and the features from one matrix of Y to the next.
    matrix_step: [usize; 2],
    rows: Parts,
    columns: Parts,
    terms: Parts,
    /// For X, W and the sums.
    buffer_lens: [usize; 3],
}

/// The pitch of copied rows of X, which start on cache lines.
fn pitch(terms: usize) -> usize {
    terms.next_multiple_of(MAX_LANES)
}

impl Product {
    /// `plain_x` says that X is expected to be f32 rows, which need no copy, and `packed_w` that W is f32 panels.
    pub fn new(cpu: &Cpu, matrices: Matrices, [m, n, k]: [usize; 3], plain_x: bool, packed_w: bool) -> Self {
        let (count, matrix_step) = match matrices {
            Matrices::Batch(count) => (count, [m, 0]),
            Matrices::Groups(count) => (count, [0, n]),
        };
        let panels = Panels::for_right(cpu, [count, n, k]);
        let (mut rows, mut columns) = (Parts::new(m, STRIP, TASK_ROWS), Parts::new(n, panels.width, TASK_COLUMNS));
        let terms = parts_of_terms(k);
        // A few rows or columns take about as long as a whole tile, since they wait for memory.
        let threads = threads_for(cpu, &[count, m.max(STRIP), n.max(MAX_LANES), k.max(STRIP)]);
        let least_columns = if plain_x && !k.is_multiple_of(ALIASING_PITCH) { 1 } else { COPYING_TASK_COLUMNS };
        let (repeats, least_rows) = (if m * n == 0 { 0 } else { count }, if packed_w { 4 * STRIP } else { 8 * STRIP });
        spread(threads, 12, repeats, &mut [(&mut columns, least_columns), (&mut rows, least_rows)]);
        let tasks = spread(threads, 1, repeats, &mut [(&mut columns, 1), (&mut rows, 1)]);
        let buffer_lens = [
            rows.longest() * pitch(terms.longest()),
            if packed_w { 0 } else { panels.width * terms.longest() },
            rows.longest() * columns.longest(),
        ];
        let workers = Workers::new(cpu, threads, tasks, room_len(&buffer_lens));
        Self { level: simd_level(cpu), workers, panels, matrix_step, rows, columns, terms, buffer_lens }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.workers.scratch_bytes()
    }

    /// # Safety
    /// `outputs` has the pixels and features of this product's matrices.
    pub unsafe fn run(&self, x: Left<'_>, w: Right<'_>, outputs: &Outputs<'_>, scratch: ViewMut<'_>) -> Result<()> {
        self.workers.run(scratch, &|task, room| {
            let (matrix, [columns, rows]) = Parts::of_task(task, [&self.columns, &self.rows]);
            let region = Region {
                pixel: matrix * self.matrix_step[0] + rows.start,
                feature: matrix * self.matrix_step[1] + columns.start,
                axes: [Along::Pixels, Along::Features],
                sizes: [rows.len(), columns.len()],
            };
            let mut starts = [0; MAX_DEPTH];
            (0..).zip(&mut starts[..self.terms.longest()]).for_each(|(term, at)| *at = term * self.panels.width as u32);
            let [x_room, w_room, sums_room] = carve(room, self.buffer_lens);
            let sum = |mut sums: BlockMut<'_>, finish| {
                for terms in self.terms.iter() {
                    let left = Factor::Block(self.left(x, matrix, rows.clone(), terms.clone(), x_room));
                    let mut add = |values: &[f32], layout, some: Range<usize>| {
                        let bias = w.bias().map(|bias| Start::ColumnBias(&bias[region.feature + some.start..]));
                        let ends = bias.unwrap_or(Start::Zero).of_part(finish, &terms, self.terms.total());
                        let right = Lines { values, starts: &starts[..terms.len()], layout };
                        multiply(self.level, left, right, ends, sums.part([0..rows.len(), some]));
                    };
                    if let Right::Packed { panels, .. } = w {
                        let values = &panels[self.panels.offset(matrix, columns.start, terms.start)..];
                        add(values, Layout::Panels { step: self.panels.step() }, 0..columns.len());
                        continue;
                    }
                    // One panel at a time is copied, and stays in the cache while the source of the next is fetched.
                    let ((w, period), width) = (w.by_panels(&self.panels), self.panels.width);
                    let lines = |column: usize, terms: Range<usize>| {
                        let sizes = [width.min(columns.end - column), terms.len()];
                        w.matrix([matrix, column / period, column % period, terms.start], sizes).transposed()
                    };
                    for some in cut(columns.clone(), width) {
                        let panel = BlockMut::new(w_room, [terms.len(), some.len()], width);
                        copy(self.level, lines(some.start, terms.clone()), panel);
                        let next = match some.end < columns.end {
                            true => lines(some.end, terms.clone()),
                            false => lines(columns.start, terms.end..self.terms.total().min(terms.end + terms.len())),
                        };
                        let layout = Layout::Straight { next: Upcoming::of(next) };
                        add(w_room, layout, some.start - columns.start..some.end - columns.start);
                    }
                }
            };
            // SAFETY: tasks differ in their matrix, rows or columns, all of which the caller says are outputs.
            unsafe { outputs.produce(region, sums_room, sum) };
        })
    }

    fn left<'a>(
        &self,
        x: Left<'a>,
        matrix: usize,
        rows: Range<usize>,
        terms: Range<usize>,
        room: &'a mut [f32],
    ) -> Block<'a> {
        let (sizes, pitch) = ([rows.len(), terms.len()], pitch(terms.len()));
        match x {
            Left::Plain(x) => {
                let (first, steps) = ([matrix, 0, rows.start, terms.start], [x.strides[2], x.strides[3]]);
                let block = x.block(first, sizes, steps);
                if block.has_f32_rows() && !steps[0].is_multiple_of(ALIASING_PITCH) {
                    return block;
                }
                read(self.level, &x, first, steps, BlockMut::new(room, sizes, pitch));
            }
            Left::Gathered(gather) => gather(matrix, rows, terms, BlockMut::new(room, sizes, pitch)),
        }
        Block::new(room, sizes, [pitch, 1])
    }
}
