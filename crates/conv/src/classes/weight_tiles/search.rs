//! Chooses the worker, the share and the tile.
#![forbid(unsafe_code)]

use std::iter::successors;

use purlin_core::GpuInfo;

use super::cost::{RUN_INSTRUCTIONS, first_loads, launch, stage_bytes};
use super::{Cut, Share, Tiles, Worker, axes};
use crate::axis::Axis;
use crate::class::{Obstacle, Offer};
use crate::mirrored::region::TILE_THREADS;
use crate::mirrored::weight_tiles::{COLUMN, IMAGE, PLANE, ROW};
use crate::problem::Problem;

/// Beyond this many channels and filters a group, a tile is read too often.
const MOST_CHANNELS: usize = 32;
/// The tilings whose loads are spread over the banks, and counted again.
const FINALISTS: usize = 6;

pub(in crate::classes) fn offer(problem: &Problem, gpu: &GpuInfo, workers: &[Worker]) -> Result<Offer, Obstacle> {
    const TOO_LARGE: Obstacle = "its windows do not fit shared memory";
    let (layer, axes) = (&problem.layer, axes(problem));
    if layer.group_channels().min(layer.group_filters()) > MOST_CHANNELS {
        return Err("it takes up to 32 channels a group, or as many filters");
    }
    // These keep all of the kernel's numbers within 31 bits.
    let is_modest = |axis: &Axis| {
        axis.input < 1 << 30
            && axis.stride <= 1 << 12
            && axis.dilation.max(axis.pad_before).max(axis.pad_after) <= 1 << 14
    };
    if !axes.iter().all(is_modest) {
        return Err("it takes sizes below 2^30, strides up to 2^12, and dilation and padding up to 2^14");
    }
    if layer.channels().max(layer.filters()).max(layer.taps()) >= 1 << 24 {
        return Err("it takes fewer than 2^24 channels, filters and weights a filter");
    }
    let room = stage_bytes(gpu);
    if layer.window() > room {
        return Err(TOO_LARGE);
    }
    let group_work = |worker: &Worker| {
        let tasks = worker.tasks(problem, [1, layer.group_channels(), layer.group_filters()]);
        tasks.iter().product::<usize>() * (worker.instructions + RUN_INSTRUCTIONS)
    };
    let worker = workers.iter().copied().min_by_key(group_work).expect("a class has kernels");

    let tilings = shares(problem, &worker).flat_map(|share| fitting_tiles(problem, worker, share, room));
    let timed = tilings.filter_map(|tiles| launch(problem, gpu, tiles, [1, 1]));
    let timed = timed.map(|(tiles, _, work)| (work.waiting_us + work.issue_us.hypot(work.dram_us), tiles));
    let mut finalists: Vec<(f64, Tiles)> = Vec::new();
    for entry in timed {
        let rank = finalists.partition_point(|other| other.0 <= entry.0);
        if rank < FINALISTS {
            finalists.insert(rank, entry);
            finalists.truncate(FINALISTS);
        }
    }
    let spread = finalists.into_iter().filter_map(|(_, mut tiles)| {
        let cells = first_loads(problem, &tiles);
        for side in [1, 0] {
            tiles.regions[side] = tiles.regions[side].spread(&cells[side], room - tiles.regions[1 - side].bytes());
        }
        launch(problem, gpu, tiles, [0, 1].map(|side| tiles.regions[side].wavefronts(&cells[side])))
    });
    Offer::best_of(spread).ok_or(TOO_LARGE)
}

/// `first`, doubled until it reaches `whole`, which comes last.
fn doublings(first: usize, whole: usize) -> impl Iterator<Item = usize> + Clone {
    successors(Some(first.min(whole)), move |&size| (size < whole).then(|| whole.min(2 * size)))
}

/// Those that a block has workers for, and one panel with one channel or all.
fn shares(problem: &Problem, worker: &Worker) -> impl Iterator<Item = Share> {
    let layer = &problem.layer;
    let (channels, filters) = (layer.group_channels(), layer.group_filters());
    let parts = doublings(1, channels)
        .flat_map(move |part| doublings(worker.filters, filters).map(move |panels| [1, part, panels]));
    let groups = doublings(1, layer.groups).skip(1).chain([24, 48].into_iter().filter(|&groups| groups < layer.groups));
    let fits = |share| worker.tasks(problem, share).iter().product::<usize>() * worker.threads <= TILE_THREADS;
    let shares = parts.chain(groups.map(move |groups| [groups, channels, filters]));
    let panel = worker.filters.min(filters);
    shares.filter(move |&share| fits(share) || [[1, 1, panel], [1, channels, panel]].contains(&share))
}

/// A tile spans planes only if it has several rows or all, and images only if it has the whole of one.
fn fitting_tiles(problem: &Problem, worker: Worker, share: Share, room: usize) -> Vec<Tiles> {
    let axes = axes(problem);
    let (skips, [run_step, _]) = (worker.skips_columns(problem), worker.steps(problem));
    let width = Cut::new(&axes[COLUMN], 1, skips).tiles;
    // The sizes that cut an axis evenly, each an eighth or more larger than the one before.
    let even_cuts = |index: usize| {
        let whole = Cut::new(&axes[index], 1, true).tiles;
        let next =
            move |&size: &usize| (size < whole).then(|| whole.div_ceil(((whole - 1) / (size + size / 8)).max(1)));
        successors(Some(1), next).map(move |size| Cut::new(&axes[index], size, true))
    };
    let mut found = Vec::new();
    for limit in doublings(worker.run * run_step, width) {
        // A warp multiplies whole runs, and so needs the zeros after dy.
        let size =
            if worker.threads > 1 { width.div_ceil(width.div_ceil(limit)).next_multiple_of(worker.run) } else { limit };
        let (columns, before) = (Cut::new(&axes[COLUMN], size, skips), found.len());
        for rows in even_cuts(ROW) {
            let before = found.len();
            for planes in even_cuts(PLANE).take(if rows.size >= 4 || rows.tiles == 1 { usize::MAX } else { 1 }) {
                let (is_whole, before) = (columns.tiles * rows.tiles * planes.tiles == 1, found.len());
                let tilings = even_cuts(IMAGE).take(if is_whole { usize::MAX } else { 1 });
                let tilings = tilings.map(|images| Tiles::new(problem, worker, share, [columns, rows, planes, images]));
                found.extend(tilings.take_while(|tiles| tiles.stage_bytes() <= room));
                if found.len() == before {
                    break;
                }
            }
            if found.len() == before {
                break;
            }
        }
        if found.len() == before {
            break;
        }
    }
    found
}
