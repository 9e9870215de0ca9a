//! Gives a computed stage its values beyond the grid. Along a wrapped axis they are simply computed.

use super::{March, Member};
use crate::axis::Boundary;
use crate::generator::layout::Ring;
use crate::generator::ptx::{FALSE, Ptx, TRUE, Value};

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
        let (place, tile, [_, folds @ ..]) = (&self.place, &self.layout.tile, member.stage.folds());
        let Some(edges) = member.stage.edges().filter(|_| folds.contains(&true)) else { return };
        let starts = [0, 1].map(|axis| ptx.sub(place.origin[1 + axis], tile.margin[axis]));
        let mut is_at_edge = FALSE;
        for axis in (0..2).filter(|&axis| folds[axis]) {
            let last_start = ptx.sub(place.sizes[1 + axis], tile.sizes()[axis] - 1);
            let is_within = ptx.within(starts[axis], 0, last_start);
            let is_beyond = ptx.not(is_within);
            is_at_edge = ptx.or(is_at_edge, is_beyond);
        }
        let branch = ptx.begin_if(is_at_edge);
        // The cells within the grid have been published. They are the only ones that count, and are not written here.
        ptx.effect(TRUE, "bar.sync 0");
        for cell in tile.own_cells() {
            let (mut is_ghost, mut is_in_tile) = (FALSE, TRUE);
            let source = [0, 1].map(|axis| {
                let mut position = ptx.add(place.own[axis], cell[axis]);
                if folds[axis] {
                    let folded = ptx.source(edges.modes[1 + axis], position, place.sizes[1 + axis], false).0;
                    let stays = ptx.equal(folded, position);
                    let moves = ptx.not(stays);
                    (position, is_ghost) = (folded, ptx.or(is_ghost, moves));
                }
                let local = ptx.sub(position, starts[axis]);
                let is_near = ptx.within(local, 0, tile.sizes()[axis]);
                is_in_tile = ptx.and(is_in_tile, is_near);
                local
            });
            let ((from, from_offset), (to, to_offset)) = (
                self.shared_address(ptx, ring, slot, source, [0; 2]),
                self.shared_address(ptx, ring, slot, place.local, cell),
            );
            let (class, is_copied) = (self.real.class(), ptx.and(is_ghost, is_in_tile));
            let value = ptx.variable(class, 0.into());
            ptx.effect(is_copied, format_args!("ld.shared.{class} {value}, [{from}+{from_offset}]"));
            ptx.effect(is_copied, format_args!("st.shared.{class} [{to}+{to_offset}], {value}"));
        }
        ptx.end_if(branch);
    }
}
