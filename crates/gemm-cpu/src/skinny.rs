//! Products with few rows or few columns, and batches of small ones.
//!
//! Each element of the larger factor is used so few times that a copy into panels would take most of the time, so it
//! is read where it lies, if its strides allow. The smaller one is copied where it is not f32, or is read many times.

mod tiles;

use std::iter::repeat;

use purlin_core::internal::fearless_simd::Level;
use purlin_core::internal::vector::MAX_LANES;
use purlin_core::internal::{Workers, simd_level};
use purlin_core::{Cpu, DType, Result, ViewMut};

use crate::block::{Block, BlockMut, Tensor};
use crate::copy::copy;
use crate::kernel::{MAX_DEPTH, STRIP, lanes};
use crate::outputs::{Along, Outputs, Region, WIDENED_LEN};
use crate::panels::Panels;
use crate::parts::{Parts, carve, cut, room_len, spread, threads_for};
use crate::product::Right;
use tiles::Tiles;

/// Values that the first-level cache holds, and a fraction of the second.
const NEAR_LEN: usize = 8 << 10;
const FAR_LEN: usize = 32 << 10;
/// With more rows, the copy of W into f32 panels pays.
const MOST_ROWS: usize = 64;
/// The columns of the widest tile.
const PIECE: usize = 96;

/// A skinny product of one size, cut into tasks.
#[derive(Debug)]
pub struct Skinny {
    level: Level,
    workers: Workers,
    panels: Panels,
    /// The tiles' rows are those of W, and their columns those of X.
    swapped: bool,
    /// There are enough terms to pay for adding up the lanes of dot products.
    dots_pay: bool,
    /// A task takes several whole matrices.
    is_small: bool,
    /// The matrices, rows and columns of Y.
    parts: [Parts; 3],
    terms: Parts,
    /// For the two factors of the tiles, and the sums.
    buffer_lens: [usize; 3],
}

/// The pitch of copied rows: an odd number of cache lines, so that they spread over the cache's sets.
fn pitch(terms: usize) -> usize {
    (terms.div_ceil(MAX_LANES) | 1) * MAX_LANES
}

impl Skinny {
    /// `None` if a [`Product`](crate::Product) is faster. `packed_w` is the type of W's panels, if it has any.
    pub fn new(cpu: &Cpu, count: usize, [m, n, k]: [usize; 3], packed_w: Option<DType>) -> Option<Self> {
        let (level, panels) = (simd_level(cpu), Panels::for_right(cpu, [count, n, k]));
        // Costs are vector operations for one row of the larger factor. Tiles of one vector run below the peak.
        let (lanes, vectors) = (lanes(level), k.div_ceil(lanes(level)));
        let dots_cost = |few: usize| few.saturating_mul(vectors + 4);
        let swapped = n < m && n <= panels.width && dots_cost(n) <= k.saturating_mul(n.div_ceil(lanes)).max(k + k / 2);
        let most_rows = if packed_w == Some(DType::F32) { STRIP } else { MOST_ROWS };
        if [count, m, n, k].contains(&0) || !(swapped || m <= most_rows || n < lanes && k <= MAX_LANES) {
            return None;
        }
        let [few, many] = if swapped { [n, m] } else { [m, n] };
        let rows = Parts::new(few, 1, MOST_ROWS.max(NEAR_LEN / pitch(k)));
        let mut columns = Parts::new(many, PIECE, (FAR_LEN / rows.longest()).min(WIDENED_LEN));
        let terms = Parts::new(k, MAX_LANES, (FAR_LEN / rows.longest()).min(MAX_DEPTH * lanes));
        let matrix_len = few.saturating_mul(pitch(k)).saturating_add(many.saturating_mul(few + k));
        let is_small = count > 1 && matrix_len <= NEAR_LEN / 2 && rows.count() * columns.count() == 1;
        let mut matrices = Parts::new(count, 1, if is_small { FAR_LEN / matrix_len } else { 1 });
        // A few rows take about as long as a whole tile, since they wait for memory.
        let threads = threads_for(cpu, &[count, few.max(STRIP), many, k.max(STRIP)]);
        let least = if is_small { usize::MAX } else { 1 };
        let tasks = spread(threads, 4, 1, &mut [(&mut matrices, 1), (&mut columns, least)]) * rows.count();
        let [stack, height, width] = [matrices, rows, columns].map(|parts| parts.longest());
        let copied_len = if is_small { stack * width * k } else { width.saturating_mul(k).min(NEAR_LEN) };
        let buffer_lens = [stack * height * pitch(terms.longest()), copied_len, stack * height * width];
        let workers = Workers::new(cpu, threads, tasks, room_len(&buffer_lens));
        let parts = if swapped { [matrices, columns, rows] } else { [matrices, rows, columns] };
        let dots_pay = dots_cost(few) <= (few + 8).saturating_mul(vectors) + 8;
        Some(Self { level, workers, panels, swapped, dots_pay, is_small, parts, terms, buffer_lens })
    }

    pub fn scratch_bytes(&self) -> usize {
        self.workers.scratch_bytes()
    }

    /// `x` has the axes `[matrix, unused, row, term]`.
    ///
    /// # Safety
    /// `outputs` has an image for each of this product's matrices.
    pub unsafe fn run(&self, x: Tensor<'_>, w: Right<'_>, outputs: Outputs<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let (bias, outputs, (w, period)) = (w.bias(), outputs.without_ramp(), w.by_panels(&self.panels));
        self.workers.run(scratch, &|task, room| {
            let (_, [matrices, rows, columns]) = Parts::of_task(task, self.parts.each_ref());
            let (count, pixel) = (matrices.len(), matrices.start * self.parts[1].total() + rows.start);
            let sizes = [count * rows.len(), columns.len()];
            let region = Region { pixel, feature: columns.start, axes: [Along::Pixels, Along::Features], sizes };
            let [few_room, many_room, sums_room] = carve(room, self.buffer_lens);
            let x = x.starting_at([matrices.start, 0, rows.start, 0]);
            let sum = |mut sums: BlockMut<'_>, _| {
                if let Some(bias) = bias {
                    copy(self.level, Block::new(&bias[columns.start..], sizes, [0, 1]), sums.reborrow());
                }
                let w = w.starting_at([matrices.start, columns.start / period, columns.start % period, 0]);
                let (few, many, height, width, period) = match self.swapped {
                    true => (w, x, columns.len(), rows.len(), usize::MAX),
                    false => (x, w, rows.len(), columns.len(), period),
                };
                // These choices decide the bits, so they do not depend on how threads cut the work.
                let dots = many.strides[3] == 1 && self.dots_pay;
                let in_place = dots || many.strides[2] == 1 || self.parts[2 - usize::from(self.swapped)].total() == 1;
                let [piece, depth] =
                    if in_place || self.is_small { [period, usize::MAX] } else { [PIECE, NEAR_LEN / PIECE] };
                for terms in self.terms.iter() {
                    let mut few = few.starting_at([0, 0, 0, terms.start]);
                    // Vectors that are loaded many times had better be aligned.
                    if few.dtype() != DType::F32 || dots && (few.strides[3] != 1 || width >= PIECE) {
                        few = self.widen(few, [count, height, terms.len()], pitch(terms.len()), few_room);
                    }
                    for (piece, some) in
                        cut(0..width, piece).flat_map(|piece| repeat(piece).zip(cut(terms.clone(), depth)))
                    {
                        let mut many = many.starting_at([0, piece.start / period, piece.start % period, some.start]);
                        if !in_place {
                            let sizes = [count, some.len(), piece.len()];
                            many = self.widen(many.transposed(), sizes, piece.len(), many_room).transposed();
                        }
                        let (few, adds) =
                            (few.starting_at([0, 0, 0, some.start - terms.start]), some.start > 0 || bias.is_some());
                        let tiles = Tiles { few, many, sizes: [count, height, piece.len(), some.len()], dots, adds };
                        let ranges = if self.swapped {
                            [piece.start..count * piece.end, 0..height]
                        } else {
                            [0..sizes[0], piece]
                        };
                        tiles.multiply(self.level, sums.part(ranges), self.swapped);
                    }
                }
            };
            // SAFETY: tasks differ in their matrices, rows or columns, and one with several matrices has all their rows.
            unsafe { outputs.produce(region, sums_room, sum) };
        })
    }

    /// A copy of some matrices as f32 rows.
    fn widen<'a>(
        &self,
        from: Tensor<'_>,
        [count, rows, len]: [usize; 3],
        pitch: usize,
        room: &'a mut [f32],
    ) -> Tensor<'a> {
        if count > rows && from.strides[3] == 1 {
            for row in 0..rows {
                let block = from.block([0, 0, row, 0], [count, len], [from.strides[0], 1]);
                copy(self.level, block, BlockMut::new(&mut room[row * pitch..], [count, len], rows * pitch));
            }
        } else {
            for (matrix, room) in room.chunks_mut(rows * pitch).take(count).enumerate() {
                copy(self.level, from.matrix([matrix, 0, 0, 0], [rows, len]), BlockMut::new(room, [rows, len], pitch));
            }
        }
        Tensor::of_slice(room, [rows * pitch, 0, pitch, 1])
    }
}
