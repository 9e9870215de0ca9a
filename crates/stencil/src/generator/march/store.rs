//! Writes a stage's plane to memory.

use super::March;
use crate::generator::cover::Side;
use crate::generator::ptx::Class::{Wide, Word};
use crate::generator::ptx::{FALSE, Ptx, TRUE, Value, vector};

impl March<'_> {
    /// Without aligned vectors, a group's threads trade cells and store neighbours, since L2 takes a write for each sector.
    pub(super) fn store(&self, ptx: &mut Ptx, slot: usize, plane: Value, values: &[Value]) {
        let (place, tile, is_aligned) = (&self.place, &self.layout.tile, self.has_vectors(ptx, Side::Output));
        let (width, is_scattered, writes_plane) = (tile.cells[1], ptx.not(is_aligned), place.writes(ptx, 0, plane));
        let nth = ptx.divide(place.thread, tile.group()).1;
        let shift = ptx.mad(nth, width - 1, 0);
        let first = ptx.sub(place.own[1], shift);
        let column = ptx.select(Word, is_aligned, place.own[1], first);
        let mut scattered = Vec::new();
        for (row, values) in values.chunks(width).enumerate() {
            let row = ptx.add(place.own[0], row);
            let to = Side::Output.address(ptx, slot, place.shot, [plane, row, column]);
            let (writes_row, writes_column) = (place.writes(ptx, 1, row), place.writes(ptx, 2, column));
            let writes =
                [writes_column, is_aligned, writes_plane].into_iter().fold(writes_row, |all, more| ptx.and(all, more));
            let (suffix, source) = vector(self.real.class(), values);
            ptx.effect(writes, format_args!("st.global.{suffix} [{to}], {source}"));
            if is_scattered != FALSE {
                let cells = ptx.bits_within(first, tile.group(), width, [place.first[2], place.end[2]]);
                scattered.push((to, ptx.select(Word, writes_row, cells, 0), values));
            }
        }
        if is_scattered != FALSE {
            let by_cells = ptx.and(is_scattered, writes_plane);
            let branch = ptx.begin_if(by_cells);
            scattered.into_iter().for_each(|(to, cells, values)| self.store_scattered(ptx, to, cells, shift, values));
            ptx.end_if(branch);
        }
    }

    /// `cells` has a bit for each that is written. The first lies `shift` before the thread's own.
    fn store_scattered(&self, ptx: &mut Ptx, mut to: Value, cells: Value, shift: Value, values: &[Value]) {
        let (class, bytes, shared) = (self.real.class(), self.real.0.size_bytes(), ptx.named(Word, "shared"));
        let (own, (suffix, source)) = (ptx.mad(self.place.thread, values.len() * bytes, shared), vector(class, values));
        ptx.effect(TRUE, format_args!("st.shared.{suffix} [{own}], {source}"));
        // Each lane's cells have been written, before others read them.
        ptx.effect(TRUE, "bar.warp.sync -1");
        let (from, stride) = (ptx.mad(shift, -(bytes as isize), own), Side::Output.stride(ptx, 3));
        let (group, step) = (self.layout.tile.group(), ptx.step(0.into(), self.layout.tile.group().into(), stride));
        for lane in 0..values.len() {
            let (value, writes) =
                (ptx.load_shared(class, 1, from, (lane * group * bytes) as isize)[0], ptx.has_bit(cells, lane));
            ptx.effect(writes, format_args!("st.global.{class} [{to}], {value}"));
            to = ptx.pure(Wide, "add.s64", &[to, step]);
        }
        // They have been read, before the next row's are written.
        ptx.effect(TRUE, "bar.warp.sync -1");
    }
}
