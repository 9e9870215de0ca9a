//! Gives cells their next values, with their ghosts, and samples them for receivers.

use std::ops::Range;
use std::ptr::with_exposed_provenance;

use purlin_core::internal::fearless_simd::dispatch;

use super::corners::Receivers;
use super::kernel::{Kernel, Scratch};
use super::layout::{Layout, Strip, elements};
use super::scene::Scene;
use crate::cpu::Real;
use crate::program::graph::{Level, Time};
use crate::program::system::Update;

/// # Safety
/// The kernel and its scratch are the update's, the cells are within the grid, and the receivers have samples for the
/// scene's step. Nothing else writes what is within the update's reach, or uses the cells' next level or its ghosts.
pub(super) unsafe fn update_box<T: Real>(
    scene: &Scene<'_>,
    (&Update { field, kept, .. }, kernel, scratch): (&Update, &Kernel, &mut Scratch),
    receivers: &[Receivers],
    shot: usize,
    cells: [Range<usize>; 3],
) {
    let (Scene { layout, state, .. }, size) = (scene, size_of::<T>());
    let [present, next] = [Time::Before(0), Time::Next].map(|time| scene.address::<T>(Level { field, time }));
    let fill = T::from_f64(state.system.fields[field].edges.fill);
    dispatch!(scene.level, _ => for strip in layout.strips(layout.cuts_for(kernel.cuts, &cells[2]), shot, cells) {
        let positions = layout.positions(&strip);
        let (first, len) = (positions.start * size, positions.len());
        // SAFETY: the caller's promise. An update does not read its own next level, and a cell's samples are its own.
        unsafe {
            let values = elements::<T>(next + first, len);
            kernel.evaluate(scene, scratch, &strip, values);
            layout.fill_gaps(values, &strip, fill);
            if kept != [0; 3] {
                keep(layout, &strip, kept, std::slice::from_raw_parts(with_exposed_provenance(present + first), len), values);
            }
            for (set, _) in receivers.iter().zip(&state.system.receivers).filter(|&(_, &read)| read == field) {
                for (at, corner) in set.corners.within(positions.clone()) {
                    elements::<T>(set.sample_address::<T>(scene.step, corner), 1)[0] = values[at];
                }
            }
            layout.repeat_ends::<T>(field, next + first - strip.columns.start * size, strip.rows.len(), &strip.columns);
        }
    });
}

/// Puts the present values back in the cells near the edges.
#[inline(always)]
fn keep<T: Real>(layout: &Layout, strip: &Strip, kept: [usize; 3], present: &[T], next: &mut [T]) {
    // The strip's positions along an axis that are not kept, counted from its first.
    let updated = |axis: usize, Range { start, end }: Range<usize>| {
        let [first, last] = [kept[axis], layout.sizes[1 + axis].saturating_sub(kept[axis])];
        first.clamp(start, end) - start..last.max(first).clamp(start, end) - start
    };
    let is_kept = updated(0, strip.plane..strip.plane + 1).is_empty();
    let (rows, columns) =
        (if is_kept { 0..0 } else { updated(1, strip.rows.clone()) }, updated(2, strip.columns.clone()));
    let (pitch, len) = (layout.storage.pitch, strip.columns.len());
    for first in (0..rows.start).chain(rows.end..strip.rows.len()).map(|row| row * pitch) {
        next[first..][..len].copy_from_slice(&present[first..][..len]);
    }
    for column in (0..columns.start).chain(columns.end..len) {
        rows.clone().map(|row| row * pitch + column).for_each(|cell| next[cell] = present[cell]);
    }
}
