//! Brings the inputs' planes into their rings, with what lies beyond the grid.

use super::{March, Member};
use crate::axis::Boundary;
use crate::generator::VECTOR_BYTES;
use crate::generator::cover::Side;
use crate::generator::layout::Ring;
use crate::generator::pipeline::Input;
use crate::generator::ptx::Class::Word;
use crate::generator::ptx::{FALSE, Ptx, TRUE, Value};

/// One plane of an input, on its way.
struct Transfer<'a> {
    member: Member<'a>,
    input: &'a Input,
    ring: &'a Ring,
    slot: Value,
    /// In memory.
    plane: Value,
    /// Whether it is in memory, and not of the fill value.
    has_plane: Value,
    is_needed: Value,
}

/// One vector of a plane.
struct Piece {
    /// Its row and first column in memory.
    position: [Value; 2],
    has_row: Value,
    /// The lanes that are in memory, if its row is.
    lanes: [Value; 2],
    is_wanted: Value,
    target: (Value, isize),
}

impl March<'_> {
    /// Asks for the planes that `turn` needs, as one group. `slot` says where each ring takes them.
    pub(super) fn copy_inputs(&self, ptx: &mut Ptx, turn: Value, slot: impl Fn(&mut Ptx, &Ring) -> Value) {
        for member @ Member { timing, home, .. } in self.members() {
            let (Some(input), Some(ring), place) = (member.stage.input(), &home.ring, &self.place) else { continue };
            let (plane, slot) = (ptx.add(turn, timing.lead), slot(ptx, ring));
            let [first, end] = [(place.first, timing.need[0].start()), (place.end, timing.need[0].end())]
                .map(|(bounds, &beyond)| ptx.add(bounds[0], beyond));
            let (is_near, is_given) = (ptx.within(plane, first, end), input.side.is_given(ptx));
            let (plane, has_plane) = ptx.source(input.edges.modes[0], plane, place.sizes[0], false);
            let transfer =
                Transfer { member, input, ring, slot, plane, has_plane, is_needed: ptx.and(is_near, is_given) };
            self.copy_vectors(ptx, &transfer);
            self.copy_ends(ptx, &transfer);
        }
        ptx.effect(TRUE, "cp.async.commit_group");
    }

    fn lanes(&self) -> usize {
        VECTOR_BYTES / self.real.0.size_bytes()
    }

    /// Each thread's share of `rows` by `across` things: the row, the place in it, and whether there is one.
    fn share(&self, ptx: &mut Ptx, [rows, across]: [usize; 2]) -> Vec<[Value; 3]> {
        let threads = self.layout.tile.thread_count();
        let item = |first: usize| {
            let index = ptx.add(self.place.thread, first);
            let is_mine = if first + threads <= rows * across { TRUE } else { ptx.less(index, rows * across) };
            let (row, nth) = if rows == 1 { (0.into(), index) } else { ptx.divide(index, across) };
            [row, nth, is_mine]
        };
        (0..rows * across).step_by(threads).map(item).collect()
    }

    /// Where the copied rows or columns start in the grid.
    fn corner(&self, ptx: &mut Ptx, transfer: &Transfer<'_>, axis: usize) -> Value {
        ptx.add(self.place.origin[1 + axis], *transfer.member.home.copied[axis].start())
    }

    /// The row in memory of one of those that are copied, and whether there is one.
    fn row(&self, ptx: &mut Ptx, transfer: &Transfer<'_>, local: Value) -> (Value, Value) {
        let corner = self.corner(ptx, transfer, 0);
        let row = ptx.add(corner, local);
        ptx.source(transfer.input.edges.modes[1], row, self.place.sizes[1], false)
    }

    fn target(
        &self,
        ptx: &mut Ptx,
        &Transfer { member, ring, slot, .. }: &Transfer<'_>,
        local: [Value; 2],
    ) -> (Value, isize) {
        let away = [0, 1].map(|axis| member.home.copied[axis].start() + self.layout.tile.margin[axis] as isize);
        self.shared_address(ptx, ring, slot, local, away)
    }

    fn address(
        &self,
        ptx: &mut Ptx,
        &Transfer { input, plane, .. }: &Transfer<'_>,
        [row, column]: [Value; 2],
    ) -> Value {
        input.side.address(
            ptx,
            input.slot,
            if input.has_shots { self.place.shot } else { 0.into() },
            [plane, row, column],
        )
    }

    fn copy_vectors(&self, ptx: &mut Ptx, transfer @ &Transfer { member, input, .. }: &Transfer<'_>) {
        let (place, lanes) = (&self.place, self.lanes());
        let has_ends = member.home.ends(input, self.columns, lanes) != [0; 2];
        let wraps = input.edges.modes[2] == Boundary::Wrap && !has_ends;
        for [local_row, vector, is_mine] in self.share(ptx, member.home.copied_vectors(lanes)) {
            let (local_column, corner) = (ptx.mad(vector, lanes, 0), self.corner(ptx, transfer, 1));
            let ((row, has_row), column) = (self.row(ptx, transfer, local_row), ptx.add(corner, local_column));
            let (start, has_start) =
                ptx.source(if wraps { Boundary::Wrap } else { Boundary::Constant }, column, place.sizes[2], false);
            let up_to = |ptx: &mut Ptx, end: Value| {
                let rest = ptx.sub(end, start);
                let cells = ptx.clamp(rest, 0, lanes);
                ptx.select(Word, has_start, cells, 0)
            };
            let (present, is_useful) = if let Side::Operand(_) = input.side {
                // It has the output's shape, so only the cells that are written are sure to exist.
                let present = [place.first[2], place.end[2]].map(|end| up_to(ptx, end));
                let (corner, has_cells) = (self.corner(ptx, transfer, 0), ptx.less(present[0], present[1]));
                let row = ptx.add(corner, local_row);
                let writes_row = place.writes(ptx, 1, row);
                (present, ptx.and(writes_row, has_cells))
            } else {
                let cells = up_to(ptx, place.sizes[2]);
                if has_ends { ([0.into(), lanes.into()], ptx.equal(cells, lanes)) } else { ([0.into(), cells], TRUE) }
            };
            let start = ptx.pure(Word, "and.b32", &[start, (-(lanes as isize)).into()]);
            let (target, is_mine) =
                (self.target(ptx, transfer, [local_row, local_column]), ptx.and(is_mine, is_useful));
            let is_wanted = ptx.and(is_mine, transfer.is_needed);
            self.copy_piece(
                ptx,
                transfer,
                &Piece { position: [row, start], has_row, lanes: present, is_wanted, target },
            );
        }
    }

    /// One instruction copies the cells that lie in a row in memory, and zeros after them. Any other goes by elements.
    fn copy_piece(&self, ptx: &mut Ptx, transfer @ &Transfer { input, has_plane, .. }: &Transfer<'_>, piece: &Piece) {
        let &Piece { position, has_row, lanes: [first, end], is_wanted, target: (to, offset) } = piece;
        let (element_bytes, has_line) = (self.real.0.size_bytes(), ptx.and(has_plane, has_row));
        let bytes = ptx.mad(end, element_bytes, 0);
        let bytes = ptx.select(Word, has_row, bytes, 0);
        let (from, bytes) = (self.address(ptx, transfer, position), ptx.select(Word, has_plane, bytes, 0));

        let is_aligned = if self.pipeline.is_padded { TRUE } else { input.side.is_aligned(ptx) };
        let has_first = ptx.less(first, 1);
        let is_vector = ptx.and(is_aligned, has_first);
        let is_simple = ptx.and(is_vector, if input.edges.fill.to_bits() == 0 { TRUE } else { has_line });
        let (goes_whole, is_hard) = (ptx.and(is_wanted, is_simple), ptx.not(is_simple));
        ptx.effect(goes_whole, format_args!("cp.async.cg.shared.global [{to}+{offset}], [{from}], 16, {bytes}"));
        if is_hard == FALSE {
            return;
        }
        let goes_by_elements = ptx.and(is_wanted, is_hard);
        let branch = ptx.begin_if(goes_by_elements);
        for lane in 0..self.lanes() {
            let (stride, has_column) = (input.side.stride(ptx, 3), ptx.within(lane.into(), first, end));
            let (from, exists) = (ptx.step(from, lane.into(), stride), ptx.and(has_line, has_column));
            self.copy_cell(ptx, input, (from, exists), (to, offset + (lane * element_bytes) as isize), TRUE);
        }
        ptx.end_if(branch);
    }

    /// The [ends](crate::generator::layout::Home::ends) of the rows, a cell to a thread. Within a branch of the
    /// vectors' threads they would hold up nearly every warp.
    fn copy_ends(&self, ptx: &mut Ptx, transfer @ &Transfer { member, input, .. }: &Transfer<'_>) {
        let (size, lanes) = (self.place.sizes[2], self.lanes());
        let ([before, after], [rows, vectors]) =
            (member.home.ends(input, self.columns, lanes), member.home.copied_vectors(lanes));
        for [local_row, nth, is_mine] in self.share(ptx, [rows, before + after]) {
            let (is_before, last_vector) = (ptx.less(nth, before), ptx.sub(size, self.columns % lanes));
            let (start, nth) = (ptx.select(Word, is_before, 0, last_vector), ptx.sub(nth, before));
            let (column, corner) = (ptx.add(start, nth), self.corner(ptx, transfer, 1));
            let local_column = ptx.sub(column, corner);
            let is_in_tile = ptx.within(local_column, 0, vectors * lanes);
            let (row, has_row) = self.row(ptx, transfer, local_row);
            let (column, has_column) = ptx.source(input.edges.modes[2], column, size, false);
            let (is_mine, has_place) = (ptx.and(is_mine, is_in_tile), ptx.and(has_row, has_column));
            let (is_wanted, exists) = (ptx.and(is_mine, transfer.is_needed), ptx.and(has_place, transfer.has_plane));
            let (from, to) =
                (self.address(ptx, transfer, [row, column]), self.target(ptx, transfer, [local_row, local_column]));
            self.copy_cell(ptx, input, (from, exists), to, is_wanted);
        }
    }

    fn copy_cell(
        &self,
        ptx: &mut Ptx,
        input: &Input,
        (from, exists): (Value, Value),
        (to, offset): (Value, isize),
        is_wanted: Value,
    ) {
        let (bytes, class, is_missing) = (self.real.0.size_bytes(), self.real.class(), ptx.not(exists));
        let (is_copied, is_filled) = (ptx.and(is_wanted, exists), ptx.and(is_wanted, is_missing));
        let fill = self.real.number(ptx, input.edges.fill);
        ptx.effect(is_copied, format_args!("cp.async.ca.shared.global [{to}+{offset}], [{from}], {bytes}"));
        ptx.effect(is_filled, format_args!("st.shared.{class} [{to}+{offset}], {fill}"));
    }
}
