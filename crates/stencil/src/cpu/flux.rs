//! The kernel for the flux form, `u + sum of w * (x - u)`.

use purlin_core::internal::fearless_simd::prelude::*;

use super::Real;
use super::kernel::{Pass, Shape, Taps, Tile};

/// A pass whose first lines are the piece's own rows.
pub(super) struct Flux<'a, T>(pub(super) &'a Pass<'a, T>);

impl<S: Simd, T: Real, const HEIGHT: usize> Taps<S, T, HEIGHT> for Flux<'_, T> {
    #[inline(always)]
    unsafe fn add_to<const WIDTH: usize>(&mut self, tile: &mut Tile<S, T, HEIGHT, WIDTH>) {
        let pass = self.0;
        // SAFETY: the caller's promise, and each group has the lines that its shape needs.
        unsafe {
            let centres = tile.cells(pass.lines, 0);
            if !pass.continues {
                tile.start_from(centres);
            }
            for group in pass.groups {
                for (nth, &(weight, column)) in pass.taps[group.tap..][..group.len].iter().enumerate() {
                    let line = group.line + if group.shape == Shape::Column { nth } else { 0 };
                    tile.add_fluxes(&tile.cells(&pass.lines[line..], column), &centres, weight);
                }
            }
        }
    }
}
