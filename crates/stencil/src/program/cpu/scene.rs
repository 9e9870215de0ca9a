//! What strips read, in the middle of a pass.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd;

use super::corners::Corners;
use super::layout::Layout;
use crate::program::graph::{Level, Time};
use crate::program::state::State;

#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub(super) level: fearless_simd::Level,
    pub(super) layout: &'a Layout,
    pub(super) state: &'a State,
    pub(super) sources: &'a [Corners],
    /// The steps since the state's. Each has turned a field's grids by one.
    pub(super) step: usize,
    /// Whether the grids come from memory, not from a cache.
    pub(super) is_cold: bool,
}

impl Scene<'_> {
    /// That of the level's first cell.
    #[inline(always)]
    pub(super) fn address<T>(&self, Level { field, time }: Level) -> usize {
        let grids = &self.state.grids[field];
        let last = grids.len() - 1;
        let now = if let Time::Before(steps) = time { steps } else { last };
        let index = (now + self.step * last) as u32 % grids.len() as u32;
        grids[index as usize].address() as usize + self.layout.storage.margin * size_of::<T>()
    }
}
