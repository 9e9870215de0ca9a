//! Gives a computed stage its values beyond the grid. Along a wrapped axis they are simply computed.

use super::{March, Member};
use crate::axis::Boundary;
use crate::generator::layout::Ring;
use crate::generator::pipeline::folds;
use crate::generator::ptx::Class::Word;
use crate::generator::ptx::{FALSE, Ptx, TRUE, Value};
use crate::program::system::Edges;

impl March<'_> {
    /// Beyond constant ends. Masks of bits take one instruction a cell, where predicates would run out.
    pub(super) fn fill_ghosts(&self, ptx: &mut Ptx, member: Member<'_>, plane: Value, values: &mut [Value]) {
        let (Some(edges), class) = (member.stage.edges(), self.real.class()) else { return };
        let is_masked = [0, 1, 2].map(|axis| edges.modes[axis] == Boundary::Constant && member.timing.is_shifted[axis]);
        let bitwise =
            |ptx: &mut Ptx, opcode: &str, a: Value, b: Value| ptx.pure(class, &format!("{opcode}.{class}"), &[a, b]);
        for (value, cell) in values.iter_mut().zip(self.layout.tile.own_cells()) {
            let cell = self.place.cell(ptx, plane, cell);
            let mut masks = Vec::new();
            for axis in (0..3).filter(|&axis| is_masked[axis]) {
                let exists = ptx.source(Boundary::Constant, cell[axis], self.place.sizes[axis], false).1;
                masks.push(ptx.select(class, exists, -1, 0));
            }
            let Some(mask) = masks.into_iter().reduce(|a, b| bitwise(ptx, "and", a, b)) else { return };
            if edges.fill.to_bits() == 0 {
                *value = bitwise(ptx, "and", *value, mask);
            } else {
                let fill = self.real.number(ptx, edges.fill);
                let difference = bitwise(ptx, "xor", *value, fill);
                let difference = bitwise(ptx, "and", difference, mask);
                *value = bitwise(ptx, "xor", difference, fill);
            }
        }
    }

    /// Beyond folded ends of the rows and columns, in a plane that was just published.
    pub(super) fn fold_ghosts(&self, ptx: &mut Ptx, member: Member<'_>, ring: &Ring, slot: Value) {
        let (place, tile, [_, is_folded @ ..]) = (&self.place, &self.layout.tile, member.stage.folds());
        let Some(edges) = member.stage.edges().filter(|_| is_folded.contains(&true)) else { return };
        let starts = [0, 1].map(|axis| ptx.sub(place.origin[1 + axis], tile.margin[axis]));
        let mut is_at_edge = FALSE;
        for axis in (0..2).filter(|&axis| is_folded[axis]) {
            let last_start = ptx.sub(place.sizes[1 + axis], tile.sizes()[axis] - 1);
            let is_within = ptx.within(starts[axis], 0, last_start);
            let is_beyond = ptx.not(is_within);
            is_at_edge = ptx.or(is_at_edge, is_beyond);
        }
        // Outside the branch, they are worked out once for all turns and stages.
        let distances: Vec<_> =
            tile.own_cells().map(|cell| self.fold_distance(ptx, edges, ring, starts, cell)).collect();
        let branch = ptx.begin_if(is_at_edge);
        // The cells within the grid have been published. They are the only ones that count, and are not written here.
        ptx.effect(TRUE, "bar.sync 0");
        let (class, mut copies) = (self.real.class(), Vec::new());
        for (cell, distance) in tile.own_cells().zip(distances) {
            let ((to, offset), stays) =
                (self.shared_address(ptx, ring, slot, place.local, cell), ptx.equal(distance, 0));
            let (from, moves, value) = (ptx.add(to, distance), ptx.not(stays), ptx.variable(class, 0.into()));
            ptx.effect(moves, format_args!("ld.shared.{class} {value}, [{from}+{offset}]"));
            copies.push((moves, format!("st.shared.{class} [{to}+{offset}], {value}")));
        }
        copies.into_iter().for_each(|(moves, store)| ptx.effect(moves, store));
        ptx.end_if(branch);
    }

    /// The bytes in a ring from one of the thread's cells to that which it is a copy of. It is 0 if the tile has none.
    fn fold_distance(&self, ptx: &mut Ptx, edges: Edges, ring: &Ring, starts: [Value; 2], cell: [isize; 2]) -> Value {
        let (mut cells, mut is_in_tile) = (Value::from(0), TRUE);
        for axis in (0..2).filter(|&axis| folds(edges.modes[1 + axis])) {
            let position = ptx.add(self.place.own[axis], cell[axis]);
            let folded = ptx.source(edges.modes[1 + axis], position, self.place.sizes[1 + axis], false).0;
            let (local, away) = (ptx.sub(folded, starts[axis]), ptx.sub(folded, position));
            let is_near = ptx.within(local, 0, self.layout.tile.sizes()[axis]);
            (cells, is_in_tile) = (ptx.mad(away, [ring.sizes[1], 1][axis], cells), ptx.and(is_in_tile, is_near));
        }
        let bytes = ptx.mad(cells, self.real.0.size_bytes(), 0);
        ptx.select(Word, is_in_tile, bytes, 0)
    }
}
