//! Runs a system on the CPU.
//!
//! [`tiling`] orders the boxes of a pass, and [`layout`] cuts each into strips. A [`kernel`] finds a strip's operands,
//! and the [`machine`] evaluates it. A cell's arithmetic is the same in any strip, so no bit depends on the cuts.

mod compile;
mod corners;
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
use self::tiling::{MOST_STEPS, Tiling};
use super::points::Points;
use super::state::{State, Storage};
use super::system::System;
use crate::cpu::Real;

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
        let (cpu, level) = (cpu.clone(), simd_level(cpu));
        Ok((Self { cpu, level, dtype, layout, tiling, kernels, rooms, sources, receivers }, storage))
    }

    pub(super) fn place_sources(&mut self, set: usize, points: &Points) -> Result<()> {
        self.sources[set] = Corners::new(&self.layout, points);
        Ok(())
    }

    pub(super) fn place_receivers(&mut self, set: usize, points: &Points) -> Result<()> {
        self.receivers[set] = Receivers::new(&self.cpu, self.dtype, Corners::new(&self.layout, points))?;
        Ok(())
    }

    pub(super) fn advance(&mut self, state: &mut State, steps: usize) -> Result<()> {
        match self.dtype {
            DType::F64 => self.advance_as::<f64>(state, steps),
            _ => self.advance_as::<f32>(state, steps),
        }
        Ok(())
    }

    pub(super) fn split(&mut self, _: &State, _inner: Range<usize>, _outer: Range<usize>) -> Result<()> {
        Ok(())
    }

    /// It leaves all cells to [`Self::advance_edges`].
    pub(super) fn advance_inner(&mut self, _: &mut State, _steps: usize) -> Result<()> {
        Ok(())
    }

    pub(super) fn advance_edges(&mut self, state: &mut State, steps: usize) -> Result<()> {
        self.advance(state, steps)
    }

    /// Each shot's partial result over these planes, rows and columns.
    pub(super) fn reduce(&mut self, state: &mut State, index: usize, within: [Range<usize>; 3]) -> Result<Vec<f64>> {
        Ok(match self.dtype {
            DType::F64 => self.reduce_as::<f64>(state, index, within),
            _ => self.reduce_as::<f32>(state, index, within),
        })
    }

    /// Takes in what the user has changed since the last call.
    fn prepare<T: Real>(&mut self, state: &mut State) {
        self.kernels.iter_mut().for_each(|kernel| kernel.set_numbers::<T>(&state.uniforms));
        if state.is_written.contains(&true) {
            self.rooms.iter_mut().flatten().for_each(Scratch::forget_profiles);
            self.layout.set_ghosts::<T>(state);
            state.is_written.fill(false);
        }
    }

    fn advance_as<T: Real>(&mut self, state: &mut State, mut left: usize) {
        self.prepare::<T>(state);
        let Self { cpu, level, layout, tiling, kernels, rooms, sources, receivers, .. } = self;
        let most_steps = receivers.iter().map(|set| set.steps).fold(MOST_STEPS, usize::min);
        while left > 0 {
            let pass = tiling.pass(left, most_steps, rooms.len());
            let scene = Scene { level: *level, layout, state, sources, step: 0, is_cold: tiling.is_uncached() };
            for seams in pass.phases() {
                share(cpu, &mut rooms[..pass.threads], pass.tasks(seams), &|task, room| {
                    pass.walk(seams, task, &mut |step, update, shot, cells| {
                        let scene = Scene { step, is_cold: scene.is_cold && step == 0, ..scene };
                        let stage = (&scene.state.system.updates[update], &kernels[update], &mut room[update]);
                        // SAFETY: the tiling keeps all that run at once out of each other's reach.
                        unsafe { update::update_box::<T>(&scene, stage, receivers, shot, cells) };
                    });
                });
            }
            for step in 0..pass.steps {
                for (set, points) in receivers.iter().zip(&mut state.receivers) {
                    set.record::<T>(*level, step, points, state.step);
                }
                state.finish_pass(1);
            }
            left -= pass.steps;
        }
    }

    fn reduce_as<T: Real>(&mut self, state: &mut State, index: usize, within: [Range<usize>; 3]) -> Vec<f64> {
        self.prepare::<T>(state);
        let (fold, kernel) = (state.system.reductions[index].0, state.system.updates.len() + index);
        let scene =
            Scene { level: self.level, layout: &self.layout, state, sources: &self.sources, step: 0, is_cold: false };
        let boxes = reduce::boxes(within);
        let mut partials = vec![0.0; state.sizes[0] * boxes.len()];
        let slots = SharedSlice::new(&mut partials);
        share(&self.cpu, &mut self.rooms, slots.span(), &|task, room| {
            let (shot, cells) = (task / boxes.len(), boxes[task % boxes.len()].clone());
            // SAFETY: each task comes once, and the state is borrowed.
            unsafe {
                let partial =
                    reduce::fold_box::<T>(&scene, (fold, &self.kernels[kernel], &mut room[kernel]), shot, cells);
                slots.slice_mut(task..task + 1)[0] = partial;
            }
        });
        let of_shot = |shot: usize| {
            partials[shot * boxes.len()..][..boxes.len()]
                .iter()
                .fold(fold.neutral(), |all, &part| fold.combine(all, part))
        };
        (0..state.sizes[0]).map(of_shot).collect()
    }
}
