//! How one tile of pixels is added to the sums of some weights.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::Cpu;
use purlin_core::internal::vector::MAX_LANES;
use purlin_gemm_cpu::kernel::{self, Factor, Lines, MAX_DEPTH, Start, multiply};
use purlin_gemm_cpu::{Block, BlockMut, Finish, Panels, Parts};

use super::cutout::{Cuboid, Cutout, cuboids, sizes_of};
use super::lanewise::add_products;
use super::pointwise;
use crate::cpu::bands::bands_of;
use crate::cpu::bands::roll::{Plane, Window, roll_gradient};
use crate::cpu::patches::plane_pitch;
use crate::cpu::pixels::list;
use crate::cpu::source::{Source, Walk};
use crate::geometry::Layout;
use crate::problem::Problem;

/// With both, a task's sums and its copies of x and y stay in a second-level cache.
const TASK_TAPS: usize = 576;
const TASK_FILTERS: usize = 192;
/// The same for a depthwise layer, for its taps and its groups alike.
const DEPTHWISE_TASK: usize = 64;
/// With few uses of each value memory is the limit, and a processor fetches ahead in only so many planes.
const STREAMED_PLANES: usize = MAX_LANES;
/// Narrower images leave so many lanes empty that transposing them is faster.
const LEAST_BAND_WIDTH: usize = 10;

/// The weights of one task.
pub(super) struct Share {
    /// Channels of x, and taps along each axis.
    pub(super) taps: Cuboid,
    /// Channels of y.
    pub(super) filters: Range<usize>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Method {
    /// A matrix product with a row for each tap, filters in the lanes, and pixels for terms. It copies y to panels.
    Product { panel_width: usize },
    /// Depthwise, with channels in the lanes.
    Lanewise,
    /// Depthwise, with columns in the lanes, in bands of this many rows.
    Bands(Window, usize),
}

impl Method {
    pub(super) fn new(cpu: &Cpu, problem: &Problem) -> Self {
        let layer = &problem.layer;
        let is_depthwise = (layer.group_channels(), layer.group_filters()) == (1, 1);
        match bands_of(cpu, problem) {
            Some((window, rows)) if is_depthwise && problem.columns.output >= LEAST_BAND_WIDTH => {
                Self::Bands(window, rows)
            }
            _ if is_depthwise && layer.groups > 1 => Self::Lanewise,
            _ => Self::Product { panel_width: Panels::for_right(cpu, [1, layer.group_filters(), 1]).width() },
        }
    }

    /// Whether a task takes several groups, and the channels of its filters.
    pub(super) fn is_depthwise(self) -> bool {
        !matches!(self, Self::Product { .. })
    }

    /// The tiles, the taps of a group's tasks, and their filters.
    pub(super) fn cuts(self, problem: &Problem) -> ([Parts; 4], [Parts; 4], Parts) {
        let (layer, [batch, _, depth, rows, columns]) = (&problem.layer, problem.sizes()[1]);
        let ([_, window @ ..], has_planes) = (layer.weight_sizes, layer.layout == Layout::Nchw);
        let (pixels, taps, filters) = match self {
            Self::Product { panel_width } => {
                // As for the bias.
                let most = if has_planes && layer.taps() == 1 { STREAMED_PLANES } else { TASK_FILTERS };
                (MAX_DEPTH, TASK_TAPS, Parts::new(layer.group_filters(), panel_width.min(most), most))
            }
            Self::Lanewise => {
                let most = if has_planes && rows * columns > MAX_DEPTH { STREAMED_PLANES } else { DEPTHWISE_TASK };
                (MAX_DEPTH, DEPTHWISE_TASK, Parts::new(layer.groups, MAX_LANES, most))
            }
            Self::Bands(_, rows) => (rows * columns, DEPTHWISE_TASK, Parts::new(layer.groups, 1, DEPTHWISE_TASK)),
        };
        (cuboids([batch, depth, rows, columns], pixels), cuboids(window, taps), filters)
    }

    /// The room that x and y take, for the first tile and share or any smaller ones.
    pub(super) fn buffer_lens(self, problem: &Problem, tile: &Cuboid, share: &Share) -> [usize; 2] {
        let pixels = sizes_of(tile).iter().product::<usize>();
        match self {
            Self::Bands(window, rows) => [problem.rows.reach(rows) * window.loaded(problem.columns.output), pixels],
            _ => {
                let y_len = pixels * share.filters.len().next_multiple_of(self.panel_width(share));
                [self.cutout_of_x(problem, tile, share).len, y_len]
            }
        }
    }

    fn panel_width(self, share: &Share) -> usize {
        let all = share.filters.len().max(1).next_multiple_of(MAX_LANES);
        if let Self::Product { panel_width } = self { panel_width.min(all) } else { all }
    }

    fn cutout_of_x(self, problem: &Problem, tile: &Cuboid, share: &Share) -> Cutout {
        let pitch = match (self, share.taps[0].len()) {
            (Self::Lanewise, _) => Some(self.panel_width(share)),
            _ if problem.layer.layout == Layout::Nchw => None,
            (_, channels) => Some(if channels > 4 * MAX_LANES { plane_pitch(channels) } else { channels }),
        };
        Cutout::new(problem, sizes_of(tile), sizes_of(&share.taps), pitch)
    }

    /// Adds a tile that is not empty to `sums`, which have a row for each tap and a column for each filter.
    pub(super) fn add(
        self,
        factors @ [x, y]: &[Source<'_>; 2],
        tile: &Cuboid,
        share: &Share,
        rooms: [&mut [f32]; 2],
        sums: BlockMut<'_>,
    ) {
        if let Self::Bands(window, _) = self {
            return add_bands(window, factors, tile, share, rooms, sums);
        }
        let ([x_room, y_room], problem, width) = (rooms, x.problem, self.panel_width(share));
        let panel =
            Cutout::new(&pointwise(problem, 1, problem.sizes()[1]), sizes_of(tile), [width, 1, 1, 1], Some(width));
        for (nth, first) in share.filters.clone().step_by(width).enumerate() {
            let filters = [first..share.filters.end.min(first + width), 0..1, 0..1, 0..1];
            panel.fill(y, tile, &filters, &mut y_room[nth * panel.len..]);
        }
        let cutout = self.cutout_of_x(problem, tile, share);
        let in_place = cutout.in_place(x, tile, &share.taps).filter(|_| !self.is_depthwise());
        let (cutout, values) = in_place.unwrap_or_else(|| {
            cutout.fill(x, tile, &share.taps, x_room);
            (cutout, x_room)
        });
        let (mut rows, mut terms, mut starts) = ([0; TASK_TAPS], [0; MAX_DEPTH], [0; MAX_DEPTH]);
        let terms = cutout.windows(&mut terms);
        if self.is_depthwise() {
            return add_products(x.level, (values, cutout.taps(1, &mut rows), terms), (y_room, width), sums);
        }
        let left = Factor::Listed { values, rows: cutout.taps(share.taps[0].len(), &mut rows), terms };
        let starts = list((0..terms.len()).map(|pixel| pixel * width), &mut starts);
        let right = Lines { values: y_room, starts, layout: kernel::Layout::Panels { step: panel.len } };
        multiply(x.level, left, right, (Start::Sums, Finish::default()), sums);
    }
}

fn add_bands(
    window: Window,
    [x, y]: &[Source<'_>; 2],
    [images, _, rows, columns]: &Cuboid,
    share: &Share,
    [x_room, y_room]: [&mut [f32]; 2],
    mut sums: BlockMut<'_>,
) {
    let (down, across) = (Walk::seen_by(&x.problem.rows, rows), Walk::seen_by(&x.problem.columns, columns));
    let y_walks = [&Walk { first: rows.start, ..Walk::whole(rows.len()) }, &Walk::whole(columns.len())];
    for image in images.clone() {
        let [x_sheet, y_sheet] = [x, y].map(|source| source.images.offset_of(image, 0));
        for (nth, channel) in share.filters.clone().enumerate() {
            let (values, pitch) = y.rows(y_sheet, channel, y_walks, columns.len(), y_room);
            let gradient = Block::new(values, [rows.len(), columns.len()], [pitch, 1]);
            let (cells, pitch) = x.rows(x_sheet, channel, [&down, &across], window.loaded(columns.len()), x_room);
            let ahead = [
                x.input.address([x_sheet, down.first, 0, channel + 1]),
                y.input.address([y_sheet, rows.start, 0, channel + 1]),
            ];
            let plane = Plane { cells, pitch, inside: [down.inside.clone(), across.inside.clone()], ahead };
            roll_gradient(x.level, window, &plane, gradient, sums.part([0..x.problem.layer.taps(), nth..nth + 1]));
        }
    }
}
