//! Which planes each process has. A plane is all cells at one position along the grid's first axis.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::invalid;
use purlin_stencil::internal::{Outline, Read};
use purlin_stencil::{Boundary, Result};

/// Pairs are of the lower and the upper side.
#[derive(Debug, Clone)]
pub(crate) struct Layout {
    /// The planes of the whole grid, and the processes.
    size: usize,
    count: usize,
    /// The planes that a step reads on either side, and that a reduction does.
    reach: usize,
    reduction_reach: usize,
    pub(crate) wraps: bool,
    pub(crate) planes: Range<usize>,
    /// A real edge has none, and no halo, so the program's own boundary applies there.
    pub(crate) neighbours: [Option<usize>; 2],
    /// The most steps of a pass, which the halos are deep enough for.
    pub(crate) steps: usize,
}

impl Layout {
    /// For passes of one step.
    pub(crate) fn new(outline: &Outline, reach: usize, rank: usize, count: usize) -> Result<Self> {
        let (size, wraps) = (outline.grid[0], wraps(outline)?);
        let reads = outline.reductions.iter().flat_map(|(_, reads)| reads);
        let reduction_reach = reads.map(|read| read.offset.unsigned_abs()).fold(0, usize::max);
        let start = |rank: usize| rank * (size / count) + rank.min(size % count);
        let neighbours = [(rank > 0, rank + count - 1), (rank + 1 < count, rank + 1)]
            .map(|(is_within, other)| (is_within || wraps).then_some(other % count));
        let planes = start(rank)..start(rank + 1);
        let layout = Self { size, count, reach, reduction_reach, wraps, planes, neighbours, steps: 1 };
        if layout.has_halos() && size / count < layout.halo() {
            let found = format_args!("{} planes thick, with {size} for {count} processes", size / count);
            return Err(invalid("a slab", found, format_args!("at least as thick as its halo of {}", layout.halo())));
        }
        Ok(layout)
    }

    /// The process whose slab has a plane.
    pub(crate) fn owner(&self, plane: usize) -> usize {
        let (thin, thicker) = (self.size / self.count, self.size % self.count);
        (plane / (thin + 1)).max(plane.saturating_sub(thicker) / thin)
    }

    pub(crate) fn has_halos(&self) -> bool {
        self.neighbours != [None; 2]
    }

    /// The same for passes of up to `steps`, as far as that pays.
    ///
    /// Each pass costs about a quarter of a step more, and each step `steps * reach` planes that another slab computes too.
    /// The sum is least at the root below, where the halo is also well within the thinnest slab.
    pub(crate) fn deepened(&self, steps: usize) -> Self {
        let most = (self.size / self.count).checked_div(4 * self.reach).map(usize::isqrt).filter(|_| self.has_halos());
        Self { steps: steps.min(most.unwrap_or(steps)).max(1), ..self.clone() }
    }

    /// One plane more than is read, so that a receiver between two slabs is whole in the lower one.
    fn halo(&self) -> usize {
        (self.steps * self.reach).max(self.reduction_reach) + 1
    }

    /// So many planes on each side that has a neighbour.
    fn sides(&self, planes: usize) -> [usize; 2] {
        self.neighbours.map(|neighbour| neighbour.map_or(0, |_| planes))
    }

    /// The planes of the run that holds the slab and its halos.
    pub(crate) fn len(&self) -> usize {
        self.own().end + self.sides(self.halo())[1]
    }

    /// Where the slab is in that run.
    pub(crate) fn own(&self) -> Range<usize> {
        let start = self.sides(self.halo())[0];
        start..start + self.planes.len()
    }

    /// Where that run starts in the whole grid.
    pub(crate) fn origin(&self) -> isize {
        self.planes.start as isize - self.own().start as isize
    }

    /// The run's planes that a pass can compute without halos, and all that it computes: the slab and `beyond` more.
    pub(crate) fn split(&self, beyond: usize) -> [Range<usize>; 2] {
        let (own, [below, above]) = (self.own(), self.sides(self.steps * self.reach));
        let start = own.start + below;
        [start..start.max(own.end - above), own.start..own.end + self.sides(beyond)[1]]
    }
}

/// Whether the first axis is a ring. Halos across its ends are computed like any cells, so it is one for all or for none.
fn wraps(outline: &Outline) -> Result<bool> {
    let is_across = |read: &&Read| read.offset != 0;
    let reads = outline.updates.iter().map(|(_, reads)| reads).chain(outline.reductions.iter().map(|(_, reads)| reads));
    let read_across = reads.flatten().filter(is_across).map(|read| &outline.fields[read.field]);
    let reaching = outline.updates.iter().filter(|(_, reads)| reads.iter().any(|read| is_across(&read)));
    let kept = reaching.map(|&(field, _)| &outline.fields[field]).filter(|field| field.boundary == Boundary::Keep);
    let (rings, others): (Vec<_>, Vec<_>) = read_across.chain(kept).partition(|field| field.boundary == Boundary::Wrap);
    match (rings.first(), others.first()) {
        (Some(ring), Some(other)) => {
            let found = format_args!("wrap for {:?} and {} for {:?}", ring.name, other.boundary, other.name);
            Err(invalid(
                "the boundary of the first axis",
                found,
                "wrap for all fields that reach along it, or for none",
            ))
        }
        (ring, _) => Ok(ring.is_some()),
    }
}
