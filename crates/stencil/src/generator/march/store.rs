//! Writes a stage's plane to memory.

use super::March;
use crate::generator::cover::Side;
use crate::generator::pipeline::Part;
use crate::generator::ptx::Class::Word;
use crate::generator::ptx::{Ptx, Value, vector};

impl March<'_> {
    pub(super) fn store(&self, ptx: &mut Ptx, slot: usize, part: Part, plane: Value, values: &[Value]) {
        let (place, class, width) = (&self.place, self.real.class(), self.layout.tile.cells[1]);
        let writes_plane = place.writes(ptx, 0, plane);
        for (row, values) in values.chunks(width).enumerate() {
            let cell = place.cell(ptx, plane, [row as isize, 0]);
            let (to, (suffix, source)) = (Side::Output.address(ptx, slot, place.shot, cell), vector(class, values));
            if self.pipeline.is_padded {
                let [writes_row, writes_column] = [1, 2].map(|axis| place.writes(ptx, axis, cell[axis]));
                let is_mine = ptx.and(writes_row, writes_column);
                let writes = ptx.and(writes_plane, is_mine);
                ptx.effect(writes, format_args!("st.global.{suffix} [{to}], {source}"));
                continue;
            }
            let lanes = self.lanes_of(ptx, part, plane, row as isize);
            let (lanes, is_aligned) = (ptx.select(Word, writes_plane, lanes, 0), Side::Output.is_aligned(ptx));
            let whole = ptx.select(Word, is_aligned, (1 << width) - 1, -1);
            let (is_whole, is_empty) = (ptx.equal(lanes, whole), ptx.equal(lanes, 0));
            ptx.effect(is_whole, format_args!("st.global.{suffix} [{to}], {source}"));
            let is_done = ptx.or(is_whole, is_empty);
            let is_partial = ptx.not(is_done);
            let branch = ptx.begin_if(is_partial);
            for (lane, value) in values.iter().enumerate() {
                let (bit, stride) =
                    (ptx.pure(Word, "and.b32", &[lanes, (1 << lane).into()]), Side::Output.stride(ptx, 3));
                let (writes, to) = (ptx.less(0, bit), ptx.step(to, lane.into(), stride));
                ptx.effect(writes, format_args!("st.global.{class} [{to}], {value}"));
            }
            ptx.end_if(branch);
        }
    }

    /// A bit for each of the thread's cells in this row that is written, if the plane is.
    fn lanes_of(&self, ptx: &mut Ptx, part: Part, plane: Value, row: isize) -> Value {
        let (place, Part::Inner(widths) | Part::Border(widths)) = (&self.place, part);
        let [mut written, mut inner] = [Value::from(0); 2];
        for lane in 0..self.layout.tile.cells[1] {
            let cell = place.cell(ptx, plane, [row, lane as isize]);
            let [writes_row, writes_column] = [1, 2].map(|axis| place.writes(ptx, axis, cell[axis]));
            let (writes, is_inner) =
                (ptx.and(writes_row, writes_column), place.is_inner_cell(ptx, cell, [0, widths[1], widths[2]]));
            let bit = ptx.select(Word, writes, 1 << lane, 0);
            let inner_bit = ptx.select(Word, is_inner, bit, 0);
            (written, inner) = (ptx.add(written, bit), ptx.add(inner, inner_bit));
        }
        let is_inner_plane = place.is_inner(ptx, 0, plane, widths[0]);
        let inner = ptx.select(Word, is_inner_plane, inner, 0);
        if part == Part::Inner(widths) { inner } else { ptx.sub(written, inner) }
    }
}
