//! Chooses the tile that a pipeline marches with.

use std::borrow::Borrow;
use std::fmt;
use std::sync::OnceLock;

use purlin_core::internal::{MAX_GRID_X, blocks_that_fit};
use purlin_core::{Architecture, DType, GpuInfo};

use super::cost;
use super::cover::{ALIGNMENT, Cover, Frame, Region};
use super::layout::{Layout, Shape};
use super::lists::Halo;
use super::march::march;
use super::pipeline::{Pipeline, Timing};
use super::{Domain, Params, vector_len};
use crate::axis::Boundary;
use crate::planner::{WARP, fma_cost};

const SM_REGISTERS: usize = 1 << 16;
const MOST_REGISTERS: usize = 255;
const MOST_BLOCKS: usize = 16;
/// Of one trip of the loop. It bounds the time that the driver takes to compile.
const MOST_INSTRUCTIONS: f64 = 6000.0;

/// A pipeline with its tile and its blocks.
#[derive(Debug, Clone)]
pub(crate) struct Marching {
    pipeline: Pipeline,
    timings: Vec<Option<Timing>>,
    layout: Layout,
    /// How many blocks an SM is to hold.
    resident: usize,
    pub(crate) cover: Cover,
    pub(crate) time_us: f64,
    architecture: Architecture,
    ptx: OnceLock<String>,
}

impl PartialEq for Marching {
    fn eq(&self, other: &Self) -> bool {
        (self.layout.shape, &self.cover) == (other.layout.shape, &other.cover)
    }
}

impl fmt::Display for Marching {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shape { threads, cells, ahead, unroll } = self.layout.shape;
        write!(f, "threads={}x{},cells={}x{},", threads[0], threads[1], cells[0], cells[1])?;
        write!(f, "ahead={ahead},unroll={unroll},planes={}", self.cover.planes)
    }
}

fn shapes(frame: Frame, dtype: DType) -> Vec<Shape> {
    let (lanes, [marches, has_rows, _]) = (vector_len(dtype), frame.has_axes());
    let blocks: Vec<([usize; 2], usize)> = if has_rows {
        // The odd widths make tiles of 64, 96 and 128 useful columns.
        let of_width = |columns| [128, 256, 384, 512].map(|threads| [threads / columns, columns]);
        let threads = [8, 16, 18, 26, 32, 34].into_iter().flat_map(of_width);
        threads.flat_map(|threads| [1, 2, 4].map(|rows| (threads, rows))).collect()
    } else {
        [32, 64, 128, 256].map(|threads| ([1, threads], 1)).into()
    };
    let loops: &[[usize; 2]] = match frame {
        _ if !marches => &[[0, 1]],
        Frame::Rows => &[[2, 1], [2, 2], [4, 1], [4, 2]],
        _ => &[[2, 1], [2, 2]],
    };
    let mut shapes = Vec::new();
    for width in [lanes, lanes / 2, lanes / 4].into_iter().filter(|&width| width > 0) {
        for &(threads, rows) in blocks.iter().filter(|(threads, _)| (threads[1] * width).is_multiple_of(ALIGNMENT)) {
            shapes.extend(loops.iter().map(|&[ahead, unroll]| Shape { threads, cells: [rows, width], ahead, unroll }));
        }
    }
    shapes
}

struct Way {
    shape: Shape,
    resident: usize,
    cover: Cover,
    time_us: f64,
}

/// One for each length of a block's run of planes, if the shape fits.
fn ways(pipeline: &Pipeline, timings: &[Option<Timing>], shape: Shape, region: &Region, card: &GpuInfo) -> Vec<Way> {
    let Some(layout) = Layout::new(pipeline, timings, shape, region.sizes[2]) else { return Vec::new() };
    let (shared_bytes, warps) =
        (layout.shared_len * pipeline.dtype.size_bytes(), layout.tile.thread_count().div_ceil(WARP));
    if shared_bytes > card.shared_bytes_per_block as usize {
        return Vec::new();
    }
    let work = cost::work(pipeline, timings, &layout, card);
    // Each quarter of an SM has its own registers.
    let most_warps =
        (SM_REGISTERS / 4 / WARP / work.registers.next_multiple_of(8) * 4).min(card.threads_per_sm as usize / WARP);
    let resident = (most_warps / warps).min(blocks_that_fit(card, shared_bytes)).min(MOST_BLOCKS);
    let code = work.instructions / fma_cost(card, pipeline.dtype) * shape.unroll as f64;
    if resident == 0 || work.registers > MOST_REGISTERS || code > MOST_INSTRUCTIONS {
        return Vec::new();
    }
    let whole = Cover { region: region.clone(), tile: layout.tile, planes: region.spans()[0].max(1), shared_bytes };
    let runs = |waves: usize| (waves * resident * card.sms as usize / whole.blocks().max(1)).max(1);
    let mut planes = [1, 2, 4, 8, 16, 32].map(|waves| whole.planes.div_ceil(runs(waves))).to_vec();
    planes.dedup();
    let way = |planes| {
        let cover = Cover { planes, ..whole.clone() };
        let time_us = cost::time_us((pipeline, timings), (&layout, &work), (&cover, resident), card);
        Way { shape, resident, cover, time_us }
    };
    planes.into_iter().map(way).filter(|way| way.cover.blocks() <= MAX_GRID_X as usize).collect()
}

impl Marching {
    /// The best way for `pipeline` to cover `region`, or the reason why there is none.
    pub(crate) fn fastest(pipeline: Pipeline, region: &Region, card: &GpuInfo) -> Result<Self, &'static str> {
        let timings = pipeline.timings();
        if (0..3).any(|axis| pipeline.least_size(&timings, axis) > region.sizes[axis]) {
            return Err("a wrapped or reflected axis is shorter than a pass reaches");
        }
        if region.sizes.iter().any(|&size| size > Domain::MAX_SIZE) {
            return Err("it takes at most 2^30 cells along an axis");
        }
        let shapes = shapes(pipeline.frame, pipeline.dtype);
        let all = shapes.into_iter().flat_map(|shape| ways(&pipeline, &timings, shape, region, card));
        let best = all.min_by(|a, b| a.time_us.total_cmp(&b.time_us));
        let Way { shape, resident, cover, time_us } =
            best.ok_or("its planes do not fit into registers and shared memory")?;
        let layout = Layout::new(&pipeline, &timings, shape, region.sizes[2]).expect("it has been made before");
        Ok(Self {
            pipeline,
            timings,
            layout,
            resident,
            cover,
            time_us,
            architecture: card.architecture,
            ptx: OnceLock::new(),
        })
    }

    /// If none of `ways` works, the reason of the first.
    pub(crate) fn fastest_of<Way: Borrow<Self>>(
        ways: impl Iterator<Item = Result<Way, &'static str>>,
    ) -> Result<Way, &'static str> {
        let time_us = |way: &Result<Way, _>| way.as_ref().map_or(f64::INFINITY, |way| way.borrow().time_us);
        ways.min_by(|a, b| time_us(a).total_cmp(&time_us(b))).expect("there is a way to try")
    }

    pub(crate) fn ptx(&self) -> &str {
        self.ptx.get_or_init(|| {
            let bounds = [self.layout.tile.thread_count(), self.resident];
            march(&self.pipeline, &self.timings, &self.layout).finish(self.architecture, size_of::<Params>(), bounds)
        })
    }

    /// Where sources matter beyond a block's useful cells.
    pub(crate) fn halo(&self) -> Halo {
        let mut halo = Halo::default();
        for (stage, timing) in self.pipeline.stages.iter().zip(&self.timings) {
            let (Some(edges), Some(timing)) = (stage.formula().and(stage.edges()), timing) else { continue };
            for (axis, need) in timing.need.iter().enumerate() {
                let [before, after] = halo.widths[axis];
                halo.widths[axis] = [before.max(0.max(-need.start()) as usize), after.max(0.max(*need.end()) as usize)];
                halo.wraps[axis] |= edges.modes[axis] == Boundary::Wrap;
            }
        }
        halo
    }
}
