//! The matrix engine's schedules for the products of one convolution.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::GpuInfo;
use purlin_gemm_cuda::cost::{SUSTAINED, Table};
use purlin_gemm_cuda::{self as engine, SliceSums, Storage};

use super::phases::has_holes;
use super::{Piece, batch_is_images};
use crate::class::Obstacle;
use crate::layer::Layer;
use crate::problem::{Direction, Problem};
use crate::weight_gradient::StridedSums;

/// The first product is chosen as any other, and the rest take its variant.
#[derive(Debug, Clone)]
pub struct ProductSchedule {
    pub(super) pieces: Vec<(Piece, engine::Schedule)>,
    /// The time of writing the outputs that have no terms.
    holes_us: f64,
    pub(crate) partial_sums: Option<StridedSums>,
}

impl ProductSchedule {
    /// One for each schedule that `choose` gives for a form of the first product. The problem is lowered, and not empty.
    pub(crate) fn each<Chosen: IntoIterator<Item = engine::Schedule>>(
        problem: &Problem,
        gpu: &GpuInfo,
        choose: impl FnMut(engine::Problem) -> Chosen,
    ) -> Result<Vec<Self>, Obstacle> {
        let pieces = Piece::all(problem)?;
        let (first, rest) = (pieces[0], &pieces[1..]);
        let forms =
            first.plain(problem).filter(|_| rest.is_empty()).into_iter().chain([first.windowed(&problem.layer)]);
        let output_bytes =
            problem.operand_sizes()[1].iter().product::<usize>() * problem.layer.output_type().size_bytes();
        let holes_us = match problem.direction == Direction::Transposed && has_holes(problem) {
            true => 1e6 * output_bytes as f64 / (SUSTAINED * gpu.peak_bytes_per_second()),
            false => 0.0,
        };
        let complete = |chosen: engine::Schedule| {
            let (variant, is_copied) = (chosen.variant(), chosen.x_copy_bytes() > 0);
            let partial_sums = first.window.sums_pixels.then(|| partial_sums(&problem.layer, &first, &chosen));
            let others = rest.iter().map(|piece| {
                let form = piece.windowed(&problem.layer);
                let form = if is_copied { engine::Problem { x: Storage::default(), ..form } } else { form };
                Some((*piece, engine::cheapest_of(variant, &form, gpu).ok()?))
            });
            Some(Self {
                pieces: [Some((first, chosen))].into_iter().chain(others).collect::<Option<_>>()?,
                holes_us,
                partial_sums,
            })
        };
        Ok(forms.flat_map(choose).filter_map(complete).collect())
    }

    pub(crate) fn first(&self) -> &engine::Schedule {
        &self.pieces[0].1
    }

    /// The first one's copy of the input stays for the rest.
    pub(crate) fn scratch_bytes(&self) -> usize {
        let later = self.pieces[1..].iter().map(|(_, schedule)| self.first().x_copy_bytes() + schedule.scratch_bytes());
        later.fold(self.first().scratch_bytes(), usize::max)
    }

    pub(crate) fn cost_us(&self) -> f64 {
        self.holes_us + self.pieces.iter().map(|(_, schedule)| schedule.cost_us()).sum::<f64>()
    }

    pub(crate) fn cost_under(&self, table: &Table, gpu: &GpuInfo) -> f64 {
        self.holes_us + self.pieces.iter().map(|(_, schedule)| schedule.cost_under(table, gpu)).sum::<f64>()
    }
}

fn partial_sums(layer: &Layer, piece: &Piece, schedule: &engine::Schedule) -> StridedSums {
    let (form, SliceSums { offset, slices, strides: [batch, slice_stride, row, column] }) =
        (schedule.problem(), schedule.slice_sums());
    let ([depth, height, width], tap) = (piece.window.filter, piece.window.channel_pitch * row);
    StridedSums {
        offset,
        slices: if batch_is_images(&form, layer) { form.batch * slices } else { slices },
        slice_stride,
        sizes: [layer.groups, form.n, piece.window.channels, depth, height, width],
        strides: [batch, column, row, height * width * tap, width * tap, tap],
    }
}

impl fmt::Display for ProductSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first().fmt(f)?;
        match self.pieces.len() {
            count if count > 1 && f.alternate() => write!(f, ", first of {count} products"),
            _ => Ok(()),
        }
    }
}
