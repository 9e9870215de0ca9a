//! Which planes of which levels must travel before a pass or a reduction.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ops::Range;

use purlin_stencil::Field;
use purlin_stencil::internal::{Outline, Read};

use crate::layout::Layout;

/// So many planes below and above a slab.
type Depths = [usize; 2];
/// Those of each field after so many of a pass's steps. Earlier levels have fewer than none.
type Needs = HashMap<(usize, isize), Depths>;

/// Planes of one shot of one level. Both ranges are positions in the slab's run.
#[derive(Debug)]
pub(crate) struct Transfer {
    pub(crate) level: Field,
    pub(crate) shot: usize,
    pub(crate) sent: Range<usize>,
    pub(crate) received: Range<usize>,
}

/// What fills the halos on one side of all slabs. Each process lists the same transfers, in the same order.
#[derive(Debug)]
pub(crate) struct Shift {
    pub(crate) from: Option<usize>,
    pub(crate) to: Option<usize>,
    pub(crate) transfers: Vec<Transfer>,
}

/// For the lower halos and the upper ones.
pub(crate) type Exchange = [Shift; 2];

#[derive(Debug)]
struct Level {
    handle: Field,
    key: (usize, isize),
    shots: usize,
    evolves: bool,
    /// How far its halos equal the neighbours' planes. That is the same on all processes.
    fresh: Depths,
}

#[derive(Debug)]
pub(crate) struct Halos {
    own: Range<usize>,
    /// Those that vary along the first axis.
    levels: Vec<Level>,
    /// The planes beyond the slab that a pass computes too, for receivers.
    pub(crate) computed: Depths,
    /// From one step on.
    passes: Vec<Needs>,
    reductions: Vec<Needs>,
    exchange: Exchange,
}

/// Adds what `reads` need for the cells of a slab and so many planes beyond.
fn add_reads(needs: &mut Needs, reads: &[Read], [below, above]: Depths, time: impl Fn(&Read) -> isize) {
    for read in reads {
        let need = needs.entry((read.field, time(read))).or_default();
        *need = [
            need[0].max(below.saturating_add_signed(-read.offset)),
            need[1].max(above.saturating_add_signed(read.offset)),
        ];
    }
}

fn evolves(outline: &Outline, field: usize) -> bool {
    outline.updates.iter().any(|&(updated, _)| updated == field)
}

/// Follows the reads back from the last step. Every level is to be right as far as is `computed`.
fn needs_of_pass(outline: &Outline, steps: isize, computed: Depths) -> Needs {
    let times = |field: usize| (1 - outline.fields[field].levels.len() as isize..=steps).map(move |time| (field, time));
    let mut needs: Needs =
        outline.updates.iter().flat_map(|&(field, _)| times(field)).map(|key| (key, computed)).collect();
    for step in (1..=steps).rev() {
        for (field, reads) in outline.updates.iter().rev() {
            let (depths, time) = (needs[&(*field, step)], |read: &Read| step - 1 - read.steps_ago);
            add_reads(&mut needs, reads, depths, |read| if evolves(outline, read.field) { time(read) } else { 0 });
        }
    }
    needs
}

impl Halos {
    /// For passes of up to `most_steps`, which the layout has room for.
    pub(crate) fn new(outline: &Outline, layout: &Layout, most_steps: usize) -> Self {
        let mut levels = Vec::new();
        for (index, field) in outline.fields.iter().enumerate().filter(|(_, field)| field.profile.unwrap_or(0) == 0) {
            let (shots, evolves) = (outline.batch.filter(|_| field.has_shots).unwrap_or(1), evolves(outline, index));
            let level =
                |(&handle, age): (_, isize)| Level { handle, key: (index, -age), shots, evolves, fresh: [0; 2] };
            levels.extend(field.levels.iter().zip(0..).map(level));
        }
        let of_reduction = |(_, reads): &(_, Vec<Read>)| {
            let mut needs = Needs::new();
            add_reads(&mut needs, reads, [0; 2], |read| -read.steps_ago);
            needs
        };
        let (computed, [lower, upper]) = ([0, usize::from(!outline.receivers.is_empty())], layout.neighbours);
        Self {
            own: layout.own(),
            levels,
            computed,
            passes: (1..=most_steps).map(|steps| needs_of_pass(outline, steps as isize, computed)).collect(),
            reductions: outline.reductions.iter().map(of_reduction).collect(),
            exchange: [(lower, upper), (upper, lower)].map(|(from, to)| Shift { from, to, transfers: Vec::new() }),
        }
    }

    pub(crate) fn most_steps(&self) -> usize {
        self.passes.len()
    }

    /// Notes that the slabs of a field have been written.
    pub(crate) fn forget(&mut self, field: usize) {
        self.levels.iter_mut().filter(|level| level.key.0 == field).for_each(|level| level.fresh = [0; 2]);
    }

    /// What must travel for a pass that is made now.
    pub(crate) fn for_pass(&mut self, steps: usize) -> &Exchange {
        refresh(&mut self.levels, &self.passes[steps - 1], &self.own, &mut self.exchange);
        self.levels.iter_mut().filter(|level| level.evolves).for_each(|level| level.fresh = self.computed);
        &self.exchange
    }

    /// The same for a reduction of this program.
    pub(crate) fn for_reduction(&mut self, index: usize) -> &Exchange {
        refresh(&mut self.levels, &self.reductions[index], &self.own, &mut self.exchange);
        &self.exchange
    }
}

/// Lists the planes that are needed and not fresh, which they then count as.
fn refresh(levels: &mut [Level], needs: &Needs, own: &Range<usize>, exchange: &mut Exchange) {
    for (side, shift) in exchange.iter_mut().enumerate() {
        shift.transfers.clear();
        for level in &mut *levels {
            let (near, far) = (level.fresh[side], needs.get(&level.key).map_or(0, |depths| depths[side]));
            if far > near {
                // A side without a neighbour has no halo, and its range is not used.
                let below = |edge: usize| edge.saturating_sub(far)..edge.saturating_sub(near);
                let above = |edge: usize| edge + near..edge + far;
                let [sent, received] =
                    if side == 0 { [own.end, own.start].map(below) } else { [own.start, own.end].map(above) };
                let transfer =
                    |shot| Transfer { level: level.handle, shot, sent: sent.clone(), received: received.clone() };
                shift.transfers.extend((0..level.shots).map(transfer));
                level.fresh[side] = far;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use purlin_stencil::{Domain, Program};

    use super::*;

    /// For the middle one of three slabs.
    fn halos(program: &Program, steps: usize) -> Halos {
        let outline = program.outline(&Domain::new(&[300])).unwrap();
        Halos::new(&outline, &Layout::new(&outline, program.reach().unwrap(), 1, 3).unwrap().deepened(steps), steps)
    }

    /// Each transfer's field and planes, for each side.
    fn planes(exchange: &Exchange) -> [Vec<(usize, usize)>; 2] {
        exchange.each_ref().map(|shift| shift.transfers.iter().map(|t| (t.level.index(), t.sent.len())).collect())
    }

    #[test]
    fn a_wave_sends_one_level_in_each_step_and_its_coefficient_once() {
        let mut program = Program::new(1);
        let (u, c) = (program.field("u"), program.coefficient("c"));
        program.update(u, 2.0 * u - u.before(1) + c * u.laplacian(8));
        program.receivers(u);
        let mut halos = halos(&program, 2);
        assert_eq!(planes(halos.for_pass(1)), [vec![(0, 4)], vec![(0, 5), (0, 1), (1, 1)]]);
        assert_eq!(planes(halos.for_pass(1)), [vec![(0, 4)], vec![(0, 4)]]);
        assert_eq!(planes(halos.for_pass(2)), [(); 2].map(|()| vec![(0, 8), (0, 4), (1, 4)]));
        halos.forget(c.index());
        assert_eq!(planes(halos.for_pass(1)), [vec![(0, 4)], vec![(0, 4), (1, 1)]]);
    }

    #[test]
    fn a_staggered_scheme_sends_only_to_the_side_that_reads() {
        let mut program = Program::new(1);
        let (e, h) = (program.field("e"), program.field("h"));
        program.update(h, h + 0.5 * e.forward_derivative(0, 2));
        program.update(e, e + 0.5 * h.next().backward_derivative(0, 2));
        assert_eq!(planes(halos(&program, 3).for_pass(3)), [vec![(0, 3), (1, 3)], vec![(0, 3), (1, 2)]]);
    }
}
