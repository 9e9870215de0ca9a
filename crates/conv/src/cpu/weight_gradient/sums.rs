//! One gradient, cut into tasks.
//!
//! A task takes some taps and filters through a slice of the pixels, a tile at a time. Few weights have many slices,
//! whose sums a second round of tasks adds in order. Tiles and slices depend on the problem alone, and so do the bits.

use purlin_core::internal::vector::MAX_LANES;
use purlin_core::internal::{Output, SharedSlice, Workers};
use purlin_core::{Cpu, DType, Result, ViewMut};
use purlin_gemm_cpu::{Along, BlockMut, Outputs, Parts, Region, carve, room_len, spread, threads_for};

use super::cutout::sizes_of;
use super::method::{Method, Share};
use crate::cpu::source::Source;
use crate::geometry::index_of;
use crate::problem::Problem;

/// Slices make up this many tasks, unless that takes more memory or shorter slices than these.
const WANTED_TASKS: usize = 32;
const MOST_PARTIAL_SUMS: usize = 1 << 20;
const LEAST_SLICE_TILES: usize = 4;

#[derive(Debug)]
pub(super) struct Sums {
    pub(super) cpu: Cpu,
    pub(super) problem: Problem,
    method: Method,
    /// Images, and positions along each axis.
    tiles: [Parts; 4],
    /// Of the tiles.
    slices: Parts,
    /// A group's channels, and taps along each axis.
    taps: [Parts; 4],
    /// A group's, or in a depthwise layer all.
    filters: Parts,
    /// The tasks of one slice.
    shares: usize,
    /// For x, y and the sums.
    buffer_lens: [usize; 3],
    workers: Workers,
    /// Those that add the slices, if there are several.
    adders: Option<Workers>,
}

fn count(axes: &[Parts]) -> usize {
    axes.iter().map(Parts::count).product()
}

impl Sums {
    pub(super) fn new(cpu: &Cpu, problem: &Problem) -> Self {
        let (layer, method) = (&problem.layer, Method::new(cpu, problem));
        let (tiles, mut taps, mut filters) = method.cuts(problem);
        let groups = if method.is_depthwise() { 1 } else { layer.groups };
        let tile_count = if problem.batch == 0 { 0 } else { count(&tiles) };
        let slices = (WANTED_TASKS / (groups * count(&taps) * filters.count()))
            .min(MOST_PARTIAL_SUMS / (layer.filters() * layer.taps()).max(1))
            .min(tile_count / LEAST_SLICE_TILES);
        let slices = Parts::new(tile_count, 1, tile_count.div_ceil(slices.max(1)));

        // Few taps take about as long as these, since they wait for memory.
        let threads = threads_for(cpu, &[problem.pixels(), layer.filters(), layer.taps().max(MAX_LANES)]);
        let repeats = groups * slices.count() * count(&taps[1..]);
        let tasks = spread(threads, 2, repeats, &mut [(&mut filters, 1), (&mut taps[0], MAX_LANES)]);
        let largest = Share { taps: Parts::of_task(0, taps.each_ref()).1, filters: filters.get(0) };
        let [x_len, y_len] = method.buffer_lens(problem, &Parts::of_task(0, tiles.each_ref()).1, &largest);
        let sums_len = room_len(&[sizes_of(&largest.taps).iter().product::<usize>() * filters.longest()]);
        let (buffer_lens, shares) = ([x_len, y_len, sums_len], tasks / slices.count());
        let workers = Workers::new(cpu, threads, tasks, room_len(&buffer_lens));
        let adders = (slices.count() > 1).then(|| Workers::new(cpu, threads, shares, sums_len));
        let (cpu, problem) = (cpu.clone(), *problem);
        Self { cpu, problem, method, tiles, slices, taps, filters, shares, buffer_lens, workers, adders }
    }

    /// The sums of all slices that wait to be added.
    fn partial_len(&self) -> usize {
        if self.adders.is_some() { self.slices.count() * self.shares * self.buffer_lens[2] } else { 0 }
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.partial_len() * size_of::<f32>() + self.workers.scratch_bytes()
    }

    fn share(&self, index: usize) -> (Share, Region) {
        let (layer, [channels, depth, rows, columns]) = (&self.problem.layer, &self.taps);
        let (group, [mut taps @ .., filters]) = Parts::of_task(index, [channels, depth, rows, columns, &self.filters]);
        let ([_, window @ ..], feature) = (layer.weight_sizes, group * layer.group_filters() + filters.start);
        let region = Region {
            pixel: index_of(taps.each_ref().map(|range| range.start), window),
            feature,
            axes: [Along::Pixels, Along::Features],
            sizes: [sizes_of(&taps).iter().product(), filters.len()],
        };
        let (filters, first) = (feature..feature + filters.len(), group * layer.group_channels());
        taps[0] = if self.method.is_depthwise() { filters.clone() } else { first + taps[0].start..first + taps[0].end };
        (Share { taps, filters }, region)
    }

    /// # Safety
    /// `outputs` has a feature for each of the problem's filters, and a pixel for each of their weights.
    pub(super) unsafe fn run(
        &self,
        factors: &[Source<'_>; 2],
        outputs: &Outputs<'_>,
        scratch: ViewMut<'_>,
    ) -> Result<()> {
        let (len, pitch) = (self.scratch_bytes() / size_of::<f32>(), self.buffer_lens[2]);
        let scratch = scratch.slice(0, self.scratch_bytes())?.reinterpret(DType::F32)?;
        let mut scratch = Output::bind("scratch", scratch, &self.cpu, DType::F32, [len])?;
        let (partial_sums, rooms) = scratch.host_mut::<f32>().split_at_mut(self.partial_len());
        let shared = SharedSlice::new(partial_sums);
        self.workers.run(ViewMut::from(&mut *rooms), &|task, room| {
            let ((share, region), [x, y, sums_room]) = (self.share(task % self.shares), carve(room, self.buffer_lens));
            let mut sum = |mut sums: BlockMut<'_>| {
                sums.reborrow().clear();
                for tile in self.slices.get(task / self.shares) {
                    let (_, tile) = Parts::of_task(tile, self.tiles.each_ref());
                    self.method.add(factors, &tile, &share, [x, y], sums.reborrow());
                }
            };
            if self.adders.is_none() {
                // SAFETY: tasks differ in their taps or filters, all of which the caller says are outputs.
                return unsafe { outputs.produce(region, sums_room, |sums, _| sum(sums)) };
            }
            // SAFETY: each task comes once, and has its own part.
            let sums = unsafe { shared.slice_mut(task * pitch..(task + 1) * pitch) };
            sum(BlockMut::new(sums, region.sizes, share.filters.len()));
        })?;
        let Some(adders) = &self.adders else { return Ok(()) };
        adders.run(ViewMut::from(&mut rooms[..adders.scratch_bytes() / size_of::<f32>()]), &|task, room| {
            let (_, region @ Region { sizes: [taps, filters], .. }) = self.share(task);
            let add = |mut sums: BlockMut<'_>, _| {
                sums.reborrow().clear();
                for slice in partial_sums.chunks(pitch).skip(task).step_by(self.shares) {
                    for (tap, terms) in (0..taps).zip(slice.chunks(filters)) {
                        sums.row::<f32>(tap).iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                    }
                }
            };
            // SAFETY: as above.
            unsafe { outputs.produce(region, room, add) };
        })
    }
}
