//! Runs a system on the CPU.
//!
//! [`tiling`] orders the boxes of a pass, and [`layout`] cuts each into strips. A [`kernel`] finds a strip's operands,
//! and the [`machine`] evaluates it. A cell's arithmetic is the same in any strip, so no bit depends on the cuts.

mod compile;
mod corners;
mod hoist;
mod kernel;
mod layout;
mod machine;
mod reduce;
mod scene;
mod tiling;
mod update;
mod window;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use purlin_core::internal::{SharedSlice, check_cpu_variant, fearless_simd, for_each_chunk, simd_level};
use purlin_core::{Cpu, DType, PlanOptions, Result};

use self::corners::{Corners, Receivers};
use self::kernel::{Kernel, Scratch};
use self::layout::Layout;
use self::scene::Scene;
use self::tiling::{MOST_STEPS, Slab, Tiling};
use super::points::Points;
use super::state::{State, Storage};
use super::system::System;
use crate::stencil::AXES;

/// Evaluates `$body` with `$T` as the program's type.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        if $dtype == DType::F64 {
            type $T = f64;
            $body
        } else {
            type $T = f32;
            $body
        }
    };
}

#[derive(Debug)]
pub(super) struct Engine {
    cpu: Cpu,
    level: fearless_simd::Level,
    dtype: DType,
    layout: Layout,
    tiling: Tiling,
    /// Those of the updates, and then of the reductions.
    kernels: Vec<Kernel>,
    /// For each thread, each kernel's scratch.
    rooms: Vec<Vec<Scratch>>,
    sources: Vec<Corners>,
    receivers: Vec<Receivers>,
    /// The inner cells of a split pass, and then its edges.
    slabs: [Slab; 3],
}

/// Calls `task` once for each index below `count`, on a thread for each room.
fn share(cpu: &Cpu, rooms: &mut [Vec<Scratch>], count: usize, task: &(dyn Fn(usize, &mut [Scratch]) + Sync)) {
    let (next, threads) = (AtomicUsize::new(0), rooms.len().min(count));
    for_each_chunk(cpu, &mut rooms[..threads], 1, |_, room| {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.take_while(|&index| index < count).for_each(|index| task(index, &mut room[0]));
    });
}

impl Engine {
    pub(super) fn new(cpu: &Cpu, system: &System, sizes: [usize; 4], options: &PlanOptions) -> Result<(Self, Storage)> {
        check_cpu_variant(options, super::gpu::variant_names)?;
        let (layout, dtype) = (Layout::new(system, sizes), system.dtype);
        let (tiling, storage) = (Tiling::new(system, &layout), layout.storage);
        let kernels: Vec<_> =
            system.formulas().map(|formula| Kernel::new(cpu, system, &layout, formula)).collect::<Result<_>>()?;
        let room = |_| kernels.iter().map(|kernel| kernel.scratch(cpu, dtype.size_bytes())).collect();
        let rooms = (0..cpu.threads()).map(room).collect::<Result<_>>()?;
        let sources = (0..system.sources).map(|_| Corners::default()).collect();
        let receivers =
            system.receivers.iter().map(|_| Receivers::new(cpu, dtype, Corners::default())).collect::<Result<_>>()?;
        let first_axis = AXES - system.rank;
        let slabs = Slab::split(first_axis, 0..0, 0..sizes[1 + first_axis]);
        let (cpu, level) = (cpu.clone(), simd_level(cpu));
        Ok((Self { cpu, level, dtype, layout, tiling, kernels, rooms, sources, receivers, slabs }, storage))
    }

    pub(super) fn place_sources(&mut self, set: usize, points: &Points) -> Result<()> {
        self.sources[set] = Corners::new(&self.layout, points);
        Ok(())
    }

    pub(super) fn place_receivers(&mut self, set: usize, points: &Points) -> Result<()> {
        self.receivers[set] = Receivers::new(&self.cpu, self.dtype, Corners::new(&self.layout, points))?;
        Ok(())
    }

    pub(super) fn advance(&mut self, state: &mut State, mut left: usize) -> Result<()> {
        while left > 0 {
            let steps = self.compute(state, left, None);
            self.finish(state, steps);
            left -= steps;
        }
        Ok(())
    }

    pub(super) fn split(&mut self, state: &State, inner: Range<usize>, outer: Range<usize>) -> Result<()> {
        self.slabs = Slab::split(state.first_axis(), inner, outer);
        Ok(())
    }

    /// A split pass has at most one step, since a longer one overwrites the present levels.
    pub(super) fn advance_inner(&mut self, state: &mut State, steps: usize) -> Result<()> {
        if steps > 0 {
            self.compute(state, 1, Some(self.slabs[0].clone()));
        }
        Ok(())
    }

    pub(super) fn advance_edges(&mut self, state: &mut State, steps: usize) -> Result<()> {
        if steps > 0 {
            for edge in 1..self.slabs.len() {
                self.compute(state, 1, Some(self.slabs[edge].clone()));
            }
            self.finish(state, 1);
        }
        Ok(())
    }

    /// Each shot's partial result over these planes, rows and columns.
    pub(super) fn reduce(&mut self, state: &mut State, index: usize, within: [Range<usize>; 3]) -> Result<Vec<f64>> {
        self.prepare(state);
        let (fold, kernel) = (state.system.reductions[index].0, state.system.updates.len() + index);
        let scene =
            Scene { level: self.level, layout: &self.layout, state, sources: &self.sources, step: 0, is_cold: false };
        let fold_box = with_real!(self.dtype, T => reduce::fold_box::<T>);
        let boxes = reduce::boxes(within);
        let mut partials = vec![0.0; state.sizes[0] * boxes.len()];
        let slots = SharedSlice::new(&mut partials);
        share(&self.cpu, &mut self.rooms, slots.span(), &|task, room| {
            let (shot, cells) = (task / boxes.len(), boxes[task % boxes.len()].clone());
            // SAFETY: each task comes once, and the state is borrowed.
            unsafe {
                let partial = fold_box(&scene, (fold, &self.kernels[kernel], &mut room[kernel]), shot, cells);
                slots.slice_mut(task..task + 1)[0] = partial;
            }
        });
        let of_shot = |shot: usize| {
            partials[shot * boxes.len()..][..boxes.len()]
                .iter()
                .fold(fold.neutral(), |all, &part| fold.combine(all, part))
        };
        Ok((0..state.sizes[0]).map(of_shot).collect())
    }

    /// Takes in what the user has changed since the last call.
    fn prepare(&mut self, state: &mut State) {
        for kernel in &mut self.kernels {
            with_real!(self.dtype, T => kernel.set_numbers::<T>(&state.uniforms));
        }
        if state.is_written.contains(&true) {
            self.rooms.iter_mut().flatten().for_each(Scratch::forget_profiles);
            with_real!(self.dtype, T => self.layout.set_ghosts::<T>(state));
            state.is_written.fill(false);
        }
    }

    /// Computes the cells of a pass of at most `left` steps, and returns how many it has.
    fn compute(&mut self, state: &mut State, left: usize, slab: Option<Slab>) -> usize {
        self.prepare(state);
        let Self { cpu, level, dtype, layout, tiling, kernels, rooms, sources, receivers, .. } = self;
        let most_steps = receivers.iter().map(|set| set.steps).fold(MOST_STEPS, usize::min);
        let pass = tiling.pass(left, most_steps, rooms.len(), slab);
        let scene = Scene { level: *level, layout, state, sources, step: 0, is_cold: tiling.is_uncached() };
        let update_box = with_real!(*dtype, T => update::update_box::<T>);
        for seams in pass.phases() {
            share(cpu, &mut rooms[..pass.threads], pass.tasks(seams), &|task, room| {
                pass.walk(seams, task, &mut |step, update, shot, cells| {
                    let scene = Scene { step, is_cold: scene.is_cold && step == 0, ..scene };
                    let stage = (&scene.state.system.updates[update], &kernels[update], &mut room[update]);
                    // SAFETY: the tiling keeps all that run at once out of each other's reach.
                    unsafe { update_box(&scene, stage, receivers, shot, cells) };
                });
            });
        }
        pass.steps
    }

    /// Ends a pass whose cells are all computed.
    fn finish(&self, state: &mut State, steps: usize) {
        for step in 0..steps {
            for (set, points) in self.receivers.iter().zip(&mut state.receivers) {
                with_real!(self.dtype, T => set.record::<T>(self.level, step, points, state.step));
            }
            state.finish_pass(1);
        }
    }
}
