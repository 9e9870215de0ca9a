//! Brings the inputs' planes into their rings, with what lies beyond the grid.

use super::{March, Member};
use crate::axis::Boundary;
use crate::generator::VECTOR_BYTES;
use crate::generator::cover::Side;
use crate::generator::layout::Ring;
use crate::generator::pipeline::Input;
use crate::generator::ptx::Class::Word;
use crate::generator::ptx::{FALSE, Ptx, TRUE, Value};

/// One vector of a plane.
struct Piece {
    /// Its plane and row in memory, and its first column, which may be beyond the grid.
    position: [Value; 3],
    /// Whether the plane and the row are in memory, and not of the fill value.
    exists: [Value; 2],
    is_wanted: Value,
    target: (Value, isize),
}

impl March<'_> {
    /// Asks for the planes that `turn` needs, as one group. `slot` says where each ring takes them.
    pub(super) fn copy_inputs(&self, ptx: &mut Ptx, turn: Value, slot: impl Fn(&mut Ptx, &Ring) -> Value) {
        for member in self.members() {
            if let (Some(input), Some(ring)) = (member.stage.input(), &member.home.ring) {
                let (plane, slot) = (ptx.add(turn, member.timing.lead), slot(ptx, ring));
                self.copy_plane(ptx, member, input, (ring, slot), plane);
            }
        }
        ptx.effect(TRUE, "cp.async.commit_group");
    }

    fn lanes(&self) -> usize {
        VECTOR_BYTES / self.real.0.size_bytes()
    }

    fn copy_plane(&self, ptx: &mut Ptx, member: Member<'_>, input: &Input, (ring, slot): (&Ring, Value), plane: Value) {
        let (Member { timing, home, .. }, place, tile) = (member, &self.place, &self.layout.tile);
        let [first, end] = [(place.first, timing.need[0].start()), (place.end, timing.need[0].end())]
            .map(|(bounds, &beyond)| ptx.add(bounds[0], beyond));
        let is_needed = ptx.within(plane, first, end);
        let (plane, has_plane) = ptx.source(input.edges.modes[0], plane, place.sizes[0], false);
        let [rows, vectors] = home.copied_vectors(self.lanes());
        let corner = home.copied.each_ref().map(|cells| *cells.start());
        for first in (0..rows * vectors).step_by(tile.thread_count()) {
            let index = ptx.add(place.thread, first);
            let is_mine =
                if first + tile.thread_count() <= rows * vectors { TRUE } else { ptx.less(index, rows * vectors) };
            let (row, vector) = if rows == 1 { (0.into(), index) } else { ptx.divide(index, vectors) };
            let local = [row, ptx.mad(vector, self.lanes(), 0)];
            let [row, column] = [0, 1].map(|axis| {
                let start = ptx.add(place.origin[1 + axis], corner[axis]);
                ptx.add(start, local[axis])
            });
            let (row, has_row) = ptx.source(input.edges.modes[1], row, place.sizes[1], false);
            let away = [0, 1].map(|axis| corner[axis] + tile.margin[axis] as isize);
            let (target, is_wanted) = (self.shared_address(ptx, ring, slot, local, away), ptx.and(is_mine, is_needed));
            self.copy_piece(
                ptx,
                input,
                &Piece { position: [plane, row, column], exists: [has_plane, has_row], is_wanted, target },
            );
        }
    }

    fn address(&self, ptx: &mut Ptx, input: &Input, cell: [Value; 3]) -> Value {
        Side::Input.address(ptx, input.slot, if input.has_shots { self.place.shot } else { 0.into() }, cell)
    }

    /// One instruction copies the cells that lie in a row in memory, and zeros after them. Any other goes by elements.
    fn copy_piece(&self, ptx: &mut Ptx, input: &Input, piece: &Piece) {
        let &Piece { position: [plane, row, column], exists: [has_plane, has_row], is_wanted, target: (to, offset) } =
            piece;
        let (mode, size, lanes) = (input.edges.modes[2], self.place.sizes[2], self.lanes());
        let is_zero_filled = input.edges.fill.to_bits() == 0;
        let (start, has_start) =
            ptx.source(if mode == Boundary::Wrap { mode } else { Boundary::Constant }, column, size, false);
        let rest = ptx.sub(size, start);
        let (cells, exists) = (ptx.clamp(rest, 0, lanes), ptx.and(has_start, has_row));
        let bytes = ptx.mad(cells, self.real.0.size_bytes(), 0);
        let bytes = ptx.select(Word, exists, bytes, 0);
        let aligned_start = ptx.pure(Word, "and.b32", &[start, (-(lanes as isize)).into()]);

        let mut is_simple = if self.pipeline.is_padded { TRUE } else { Side::Input.is_aligned(ptx) };
        if mode != Boundary::Constant || !is_zero_filled {
            let (is_whole, is_aligned) = (ptx.equal(bytes, VECTOR_BYTES), ptx.equal(start, aligned_start));
            let is_zeros = if is_zero_filled { ptx.not(has_row) } else { FALSE };
            let is_vector = ptx.and(is_whole, is_aligned);
            let is_vector = ptx.or(is_vector, is_zeros);
            is_simple = ptx.and(is_simple, is_vector);
        }
        let is_simple = ptx.and(is_simple, if is_zero_filled { TRUE } else { has_plane });
        let (from, bytes) =
            (self.address(ptx, input, [plane, row, aligned_start]), ptx.select(Word, has_plane, bytes, 0));
        let (goes_whole, is_hard) = (ptx.and(is_wanted, is_simple), ptx.not(is_simple));
        ptx.effect(goes_whole, format_args!("cp.async.cg.shared.global [{to}+{offset}], [{from}], 16, {bytes}"));
        if is_hard != FALSE {
            let goes_by_elements = ptx.and(is_wanted, is_hard);
            let branch = ptx.begin_if(goes_by_elements);
            self.copy_elements(ptx, input, piece);
            ptx.end_if(branch);
        }
    }

    fn copy_elements(&self, ptx: &mut Ptx, input: &Input, piece: &Piece) {
        let &Piece { position: [plane, row, first], exists: [has_plane, has_row], target: (to, offset), .. } = piece;
        let (bytes, class, fill) =
            (self.real.0.size_bytes(), self.real.class(), self.real.number(ptx, input.edges.fill));
        let has_line = ptx.and(has_plane, has_row);
        for lane in 0..self.lanes() {
            let column = ptx.add(first, lane);
            let (column, has_column) = ptx.source(input.edges.modes[2], column, self.place.sizes[2], false);
            let (from, exists) = (self.address(ptx, input, [plane, row, column]), ptx.and(has_line, has_column));
            let (offset, is_filled) = (offset + (lane * bytes) as isize, ptx.not(exists));
            ptx.effect(exists, format_args!("cp.async.ca.shared.global [{to}+{offset}], [{from}], {bytes}"));
            ptx.effect(is_filled, format_args!("st.shared.{class} [{to}+{offset}], {fill}"));
        }
    }
}
