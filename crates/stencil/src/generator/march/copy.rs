//! Brings the inputs' planes into their rings, with what lies beyond the grid.

use super::{March, Member};
use crate::axis::Boundary;
use crate::generator::VECTOR_BYTES;
use crate::generator::cover::Side;
use crate::generator::layout::Ring;
use crate::generator::pipeline::Input;
use crate::generator::ptx::Class::{Wide, Word};
use crate::generator::ptx::{FALSE, Ptx, TRUE, Value, vector};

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

/// As many cells of a row as a vector has. Where vectors are not aligned, the row's threads take neighbouring cells.
struct Piece {
    from: Value,
    to: (Value, isize),
    has_row: Value,
    /// The cells of its vector that are in memory, and a bit for each of its scattered cells that is.
    cells: [Value; 2],
    is_mine: Value,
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
            self.copy_pieces(ptx, &transfer);
            self.copy_ends(ptx, &transfer);
        }
        ptx.effect(TRUE, "cp.async.commit_group");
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
        match transfer.input.side {
            Side::Operand(_) => (row, self.place.writes(ptx, 1, row)),
            _ => ptx.source(transfer.input.edges.modes[1], row, self.place.sizes[1], false),
        }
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

    fn copy_pieces(&self, ptx: &mut Ptx, transfer @ &Transfer { member, input, .. }: &Transfer<'_>) {
        let is_aligned = self.has_vectors(ptx, input.side);
        let items = self.share(ptx, member.home.copied_vectors(self.lanes()));
        let pieces: Vec<_> = items.into_iter().map(|item| self.piece(ptx, transfer, item)).collect();
        if is_aligned == TRUE {
            return pieces.iter().for_each(|piece| self.copy_vector(ptx, transfer, piece, transfer.is_needed));
        }
        let is_scattered = ptx.not(is_aligned);
        let [by_vectors, by_cells] = [is_aligned, is_scattered].map(|way| ptx.and(way, transfer.is_needed));
        let branch = ptx.begin_if(by_vectors);
        pieces.iter().for_each(|piece| self.copy_vector(ptx, transfer, piece, TRUE));
        ptx.end_if(branch);
        let branch = ptx.begin_if(by_cells);
        pieces.iter().for_each(|piece| self.copy_scattered(ptx, transfer, piece));
        ptx.end_if(branch);
    }

    fn piece(
        &self,
        ptx: &mut Ptx,
        transfer @ &Transfer { member, input, .. }: &Transfer<'_>,
        [local_row, nth, is_mine]: [Value; 3],
    ) -> Piece {
        let (place, lanes, has_ends) = (&self.place, self.lanes(), member.home.ends != [0; 2]);
        let (is_aligned, [_, across]) = (self.has_vectors(ptx, input.side), member.home.copied_vectors(lanes));
        let range @ [_, end] = match input.side {
            // It has the output's shape, so only the cells that are written are sure to exist.
            Side::Operand(_) => [place.first[2], place.end[2]],
            _ => [0.into(), ptx.sub(place.sizes[2], if has_ends { self.layout.columns % lanes } else { 0 })],
        };
        let spacing = ptx.select(Word, is_aligned, lanes, 1);
        let (local_column, corner) = (ptx.mad(nth, spacing, 0), self.corner(ptx, transfer, 1));
        let ((row, has_row), column) = (self.row(ptx, transfer, local_row), ptx.add(corner, local_column));
        let wraps = input.edges.modes[2] == Boundary::Wrap && self.pipeline.is_padded && !has_ends;
        let (start, has_start) =
            ptx.source(if wraps { Boundary::Wrap } else { Boundary::Constant }, column, end, false);
        let rest = ptx.sub(end, start);
        let whole = ptx.clamp(rest, 0, lanes);
        let cells = [ptx.select(Word, has_start, whole, 0), ptx.bits_within(column, across, lanes, range)];
        let start = ptx.pure(Word, "and.b32", &[start, (-(lanes as isize)).into()]);
        let start = ptx.select(Word, is_aligned, start, column);
        let (from, to) =
            (self.address(ptx, transfer, [row, start]), self.target(ptx, transfer, [local_row, local_column]));
        Piece { from, to, has_row, cells, is_mine }
    }

    fn copy_vector(&self, ptx: &mut Ptx, transfer: &Transfer<'_>, piece: &Piece, is_needed: Value) {
        let &Piece { from, to: to @ (target, offset), has_row, cells: [cells, _], is_mine } = piece;
        let (has_cells, has_ends) = (ptx.less(0, cells), transfer.member.home.ends != [0; 2]);
        let is_mine = ptx.and(is_mine, if has_ends { has_cells } else { TRUE });
        let (is_wanted, exists) =
            (ptx.and(is_mine, is_needed), ptx.and(has_row, if has_ends { TRUE } else { has_cells }));
        if has_ends || self.layout.columns.is_multiple_of(self.lanes()) {
            return self.copy(ptx, transfer, self.lanes(), (from, exists), to, is_wanted);
        }
        // A row's last vector is cut short, and gets zeros.
        let bytes = ptx.mad(cells, self.real.0.size_bytes(), 0);
        let bytes = ptx.select(Word, has_row, bytes, 0);
        let bytes = ptx.select(Word, transfer.has_plane, bytes, 0);
        ptx.effect(is_wanted, format_args!("cp.async.cg.shared.global [{target}+{offset}], [{from}], 16, {bytes}"));
    }

    fn copy_scattered(&self, ptx: &mut Ptx, transfer @ &Transfer { member, input, .. }: &Transfer<'_>, piece: &Piece) {
        let &Piece { mut from, to: (to, offset), has_row, cells: [_, cells], is_mine } = piece;
        let (stride, [_, across]) = (input.side.stride(ptx, 3), member.home.copied_vectors(self.lanes()));
        let step = ptx.step(0.into(), across.into(), stride);
        for lane in 0..self.lanes() {
            let has_column = ptx.has_bit(cells, lane);
            let (exists, is_wanted) = match member.home.ends {
                [0, 0] => (ptx.and(has_row, has_column), is_mine),
                _ => (has_row, ptx.and(is_mine, has_column)),
            };
            let offset = offset + (lane * across * self.real.0.size_bytes()) as isize;
            self.copy(ptx, transfer, 1, (from, exists), (to, offset), is_wanted);
            from = ptx.pure(Wide, "add.s64", &[from, step]);
        }
    }

    /// The [ends](crate::generator::layout::Home::ends) of the rows, a cell to a thread. Within a branch of the
    /// vectors' threads they would hold up nearly every warp.
    fn copy_ends(&self, ptx: &mut Ptx, transfer @ &Transfer { member, input, .. }: &Transfer<'_>) {
        let (size, lanes) = (self.place.sizes[2], self.lanes());
        let ([before, after], [rows, vectors]) = (member.home.ends, member.home.copied_vectors(lanes));
        for [local_row, nth, is_mine] in self.share(ptx, [rows, before + after]) {
            let (is_before, last_vector) = (ptx.less(nth, before), ptx.sub(size, self.layout.columns % lanes));
            let (start, nth) = (ptx.select(Word, is_before, 0, last_vector), ptx.sub(nth, before));
            let (column, corner) = (ptx.add(start, nth), self.corner(ptx, transfer, 1));
            let local_column = ptx.sub(column, corner);
            let is_in_tile = ptx.within(local_column, 0, vectors * lanes);
            let (row, has_row) = self.row(ptx, transfer, local_row);
            let (column, has_column) = self.source_column(ptx, input, column, before);
            let (is_mine, has_place) = (ptx.and(is_mine, is_in_tile), ptx.and(has_row, has_column));
            let is_wanted = ptx.and(is_mine, transfer.is_needed);
            let (from, to) =
                (self.address(ptx, transfer, [row, column]), self.target(ptx, transfer, [local_row, local_column]));
            self.copy(ptx, transfer, 1, (from, has_place), to, is_wanted);
        }
    }

    /// The column that stands for one that is at most `before` before the grid, and whether one does.
    fn source_column(&self, ptx: &mut Ptx, input: &Input, column: Value, before: usize) -> (Value, Value) {
        let channels = self.pipeline.channels;
        let raised = ptx.add(column, before * channels);
        let ((pixel, channel), (pixels, _)) = (ptx.divide(raised, channels), ptx.divide(self.place.sizes[2], channels));
        let pixel = ptx.sub(pixel, before);
        let (pixel, exists) = ptx.source(input.edges.modes[2], pixel, pixels, false);
        (ptx.mad(pixel, channels, channel), exists)
    }

    /// One cell or a vector. It gets the fill value unless the plane exists, and its place in that.
    fn copy(
        &self,
        ptx: &mut Ptx,
        transfer: &Transfer<'_>,
        len: usize,
        (from, has_place): (Value, Value),
        (to, offset): (Value, isize),
        is_wanted: Value,
    ) {
        let (bytes, fill) = (len * self.real.0.size_bytes(), transfer.input.edges.fill);
        let cache = if bytes == VECTOR_BYTES { "cg" } else { "ca" };
        let (copy, exists) = (
            format!("cp.async.{cache}.shared.global [{to}+{offset}], [{from}], {bytes}"),
            ptx.and(has_place, transfer.has_plane),
        );
        let is_missing = ptx.not(exists);
        if is_missing != FALSE && fill.to_bits() == 0 {
            return ptx.effect(is_wanted, format_args!("{copy}, {is_missing}"));
        }
        let (is_copied, is_filled) = (ptx.and(is_wanted, exists), ptx.and(is_wanted, is_missing));
        let (suffix, source) = vector(self.real.class(), &vec![self.real.number(ptx, fill); len]);
        ptx.effect(is_copied, copy);
        ptx.effect(is_filled, format_args!("st.shared.{suffix} [{to}+{offset}], {source}"));
    }
}
