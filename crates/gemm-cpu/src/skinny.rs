//! Products with few rows or few columns, and batches of small ones.
//!
//! Each element of the larger factor is used so few times that a copy into panels would take most of the time, so it
//! is read where it lies. A task takes all of the smaller factor and a part of the larger, or several whole matrices.

mod tiles;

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
    /// W is the smaller factor, and X the larger.
    swapped: bool,
    /// There are enough terms to pay for adding up the lanes of dot products.
    dots_pay: bool,
    /// The rows of the smaller factor, and those of the larger.
    few: usize,
    many: Parts,
    matrices: Parts,
    terms: Parts,
    /// For the smaller factor, a piece of the larger, and the sums.
    buffer_lens: [usize; 3],
}

impl Skinny {
    /// `None` if a [`Product`](crate::Product) is faster. `packed_w` is the type of W's panels, if it has any.
    pub fn new(cpu: &Cpu, count: usize, [m, n, k]: [usize; 3], packed_w: Option<DType>) -> Option<Self> {
        let (level, lanes) = (simd_level(cpu), lanes(simd_level(cpu)));
        // In vector operations, for one row of the larger factor.
        let dots_cost = |few: usize| few.saturating_mul(k.div_ceil(lanes) + 4);
        let swapped = n < m && n <= lanes && dots_cost(n) <= k + k / 2;
        let [few, many] = if swapped { [n, m] } else { [m, n] };
        let pitch = |terms: usize| (terms.div_ceil(MAX_LANES) | 1) * MAX_LANES;
        let matrix_len = few.saturating_mul(pitch(k)).saturating_add(many.saturating_mul(few + k));
        let most_rows = if packed_w == Some(DType::F32) { STRIP } else { MOST_ROWS };
        let is_small = packed_w.is_none() && matrix_len <= NEAR_LEN;
        if [count, m, n, k].contains(&0) || !(swapped || is_small || m <= most_rows) {
            return None;
        }
        let panels = Panels::for_right(cpu, [count, n, k]);
        let terms = Parts::new(k, MAX_LANES, (FAR_LEN / few).min(MAX_DEPTH * lanes));
        let mut matrices = Parts::new(count, 1, NEAR_LEN / matrix_len);
        let mut parts = Parts::new(many, PIECE, (FAR_LEN / few).min(WIDENED_LEN));
        // A few rows take about as long as a whole tile, since they wait for memory.
        let threads = threads_for(cpu, &[count, few.max(8), many, k.max(8)]);
        let least = if matrices.longest() > 1 { usize::MAX } else { 1 };
        let tasks = spread(threads, 4, 1, &mut [(&mut matrices, 1), (&mut parts, least)]);
        let buffer_lens = [few * pitch(terms.longest()), parts.longest() * k, few * parts.longest()];
        let [few_len, many_len, sums_len] = buffer_lens.map(|len| len * matrices.longest());
        let buffer_lens = [few_len, many_len.min(NEAR_LEN), sums_len];
        let workers = Workers::new(cpu, threads, tasks, room_len(&buffer_lens));
        let dots_pay = dots_cost(few) <= (few + 8) * k.div_ceil(lanes) + 8;
        Some(Self { level, workers, panels, swapped, dots_pay, few, many: parts, matrices, terms, buffer_lens })
    }

    pub fn scratch_bytes(&self) -> usize {
        self.workers.scratch_bytes()
    }

    /// `x` has the axes `[matrix, unused, row, term]`.
    ///
    /// # Safety
    /// `outputs` has an image for each of this product's matrices.
    pub unsafe fn run(&self, x: Tensor<'_>, w: Right<'_>, outputs: Outputs<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let (bias, outputs, (w, panel_width)) = (w.bias(), outputs.without_ramp(), w.by_panels(&self.panels));
        let (few, many, panel_width) = if self.swapped { (w, x, usize::MAX) } else { (x, w, panel_width) };
        self.workers.run(scratch, &|task, room| {
            let (_, [matrices, part]) = Parts::of_task(task, [&self.matrices, &self.many]);
            let (m, rows, columns) = match self.swapped {
                true => (self.many.total(), part.clone(), 0..self.few),
                false => (self.few, 0..self.few, part.clone()),
            };
            let (pixel, sizes) = (matrices.start * m + rows.start, [matrices.len() * rows.len(), columns.len()]);
            let region = Region { pixel, feature: columns.start, axes: [Along::Pixels, Along::Features], sizes };
            let [few_room, many_room, sums_room] = carve(room, self.buffer_lens);
            let sum = |mut sums: BlockMut<'_>, _| {
                if let Some(bias) = bias {
                    copy(self.level, Block::new(&bias[columns.start..], sizes, [0, 1]), sums.reborrow());
                }
                let dots = many.strides[3] == 1 && self.dots_pay;
                let in_place = dots || many.strides[2] == 1 || self.many.total() == 1;
                let (width, depth) =
                    if in_place || matrices.len() > 1 { (panel_width, usize::MAX) } else { (PIECE, NEAR_LEN / PIECE) };
                for terms in self.terms.iter() {
                    let (mut few, count) = (few.starting_at([matrices.start, 0, 0, terms.start]), matrices.len());
                    // Vectors that are loaded many times had better be aligned.
                    if few.dtype() != DType::F32 || dots && (few.strides[3] != 1 || self.many.total() >= PIECE) {
                        let pitch = (terms.len().div_ceil(MAX_LANES) | 1) * MAX_LANES;
                        few = self.widen(few, [count, self.few, terms.len()], pitch, few_room);
                    }
                    for piece in cut(0..part.len(), width) {
                        let (column, mut ranges) = (part.start + piece.start, sizes.map(|size| 0..size));
                        if piece.len() < part.len() {
                            ranges[usize::from(!self.swapped)] = piece.clone();
                        }
                        for some in cut(0..terms.len(), depth) {
                            let first = terms.start + some.start;
                            let mut many =
                                many.starting_at([matrices.start, column / panel_width, column % panel_width, first]);
                            if !in_place {
                                let sizes = [count, some.len(), piece.len()];
                                many = self.widen(many.transposed(), sizes, piece.len(), many_room).transposed();
                            }
                            let (few, sizes) =
                                (few.starting_at([0, 0, 0, some.start]), [count, self.few, piece.len(), some.len()]);
                            let tiles = Tiles { few, many, sizes, dots, adds: first > 0 || bias.is_some() };
                            tiles.multiply(self.level, sums.part(ranges.clone()), self.swapped);
                        }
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
