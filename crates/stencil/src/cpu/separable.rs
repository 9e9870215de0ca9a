//! One step of separable weights, in one pass over memory.
//!
//! A task walks down a strip of columns. Rows are filtered along themselves into a ring of rows, and the sums across
//! that ring go to the output, or into a ring of planes that is summed in the same way. Both rings stay in the cache.

mod kernel;
mod layout;
mod window;

use std::ops::Range;

use purlin_core::internal::vector::{MAX_LANES, prefetch};
use purlin_core::internal::{Workers, simd_level};
use purlin_core::{Cpu, DType, Result, ViewMut};

use super::source::{copy_strided, part_within};
use super::{LINE_BYTES, PIECE_LEN, Piece, Real, Step, Tasks, offset};
use crate::axis::Boundary;
use crate::channels;
use crate::factors::Factor;
use crate::pass::Pass;
use crate::problem::Problem;
use crate::stencil::AXES;
use kernel::{Across, Along, BAND, Target};
use layout::{Layout, Room};

/// The plan for a problem's factors.
#[derive(Debug)]
pub(crate) struct Separable {
    cpu: Cpu,
    workers: Workers,
    tasks: Tasks,
    layout: Layout,
    filters: Typed,
    /// The columns that stand before a row's first, and after its last.
    halos: [Vec<Option<usize>>; 2],
    /// Where the tap of the planes lies, if they have only one.
    plane_offset: isize,
    /// For operands whose [channels] can be merged with their rows. It gives the same bits.
    merged: Option<Box<(Problem, Self)>>,
}

#[derive(Debug)]
enum Typed {
    F32(Filters<f32>),
    F64(Filters<f64>),
}

#[derive(Debug)]
struct Filters<T> {
    planes: Across<T>,
    rows: Across<T>,
    columns: Along<T>,
}

impl<T: Real> Filters<T> {
    fn new([planes, rows, columns]: &[Factor; AXES], [_, depth, height, width]: [usize; 4], pairs: bool) -> Self {
        Self {
            planes: Across::new(planes, depth),
            rows: Across::new(rows, height),
            columns: Along::new(columns, width, pairs),
        }
    }
}

impl Separable {
    /// `None` if the problem has no factors, or no cell to write.
    pub(crate) fn new(cpu: &Cpu, problem: &Problem) -> Option<Self> {
        let plan = Self::of_pixels(cpu, problem, None)?;
        let plan_merged = |merged| Self::of_pixels(cpu, &merged, Some(problem.axes[2].size)).map(|plan| (merged, plan));
        Some(Self { merged: channels::merge(problem).and_then(plan_merged).map(Box::new), ..plan })
    }

    /// `channels` are those of a pixel, if the problem is a merged one.
    fn of_pixels(cpu: &Cpu, problem: &Problem, channels: Option<usize>) -> Option<Self> {
        let factors = problem.factors.as_ref().filter(|_| problem.written_len() > 0)?;
        let layout = Layout::new(problem, factors, cpu.threads());
        let tasks = Tasks::new(problem, layout.tile);
        let (columns, reach) = (problem.axes[2], problem.tap_radii[3] as isize);
        let source = |place| channels::source(columns, channels.unwrap_or(1), place);
        let halo = |first: isize| (first..first + reach).map(source).collect();
        Some(Self {
            cpu: cpu.clone(),
            workers: Workers::new(cpu, cpu.threads(), tasks.count(), layout.room_bytes() / size_of::<f32>()),
            tasks,
            layout,
            filters: match problem.dtype {
                DType::F64 => Typed::F64(Filters::new(factors, problem.tap_radii, channels.is_none())),
                _ => Typed::F32(Filters::new(factors, problem.tap_radii, channels.is_none())),
            },
            halos: [halo(-reach), halo(columns.size as isize)],
            plane_offset: factors[0][0].0,
            merged: None,
        })
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.workers.scratch_bytes().max(self.merged.as_ref().map_or(0, |merged| merged.1.scratch_bytes()))
    }

    /// `problem` is the one that was planned for, and `scratch` has [`Self::scratch_bytes`].
    pub(crate) fn run(&self, problem: &Problem, mut pass: Pass<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let strides = [pass.input.strides(), pass.output.strides()];
        let merged_strides = strides.map(|strides| channels::merge_strides(strides, problem.axes[2].size));
        let (problem, plan, strides) = match (self.merged.as_deref(), merged_strides) {
            (Some((problem, plan)), [Some(input), Some(output)]) if pass.update.is_none() => {
                (problem, plan, [input, output])
            }
            _ => (problem, self, strides),
        };
        let (level, scratch) = (simd_level(&self.cpu), scratch.slice(0, plan.workers.scratch_bytes())?);
        match &plan.filters {
            Typed::F32(filters) => plan.run_as(filters, Step::new(level, problem, &mut pass), strides, scratch),
            Typed::F64(filters) => plan.run_as(filters, Step::new(level, problem, &mut pass), strides, scratch),
        }
    }

    /// `strides` are those of the input and the output, in the step's problem.
    fn run_as<T: Real>(
        &self,
        filters: &Filters<T>,
        mut step: Step<'_, T>,
        strides: [[usize; 4]; 2],
        scratch: ViewMut<'_>,
    ) -> Result<()> {
        [step.source.strides, step.strides] = strides;
        self.workers.run(scratch, &|number, room| {
            let task = Task { plan: self, filters, step: &step, ranges: self.tasks.ranges(number) };
            // SAFETY: the tasks' boxes do not overlap.
            unsafe { task.sweep(self.layout.cut(room)) };
        })
    }
}

struct Task<'a, T> {
    plan: &'a Separable,
    filters: &'a Filters<T>,
    step: &'a Step<'a, T>,
    /// A box of the output.
    ranges: [Range<usize>; 4],
}

/// The parts of a room that filter the rows of a plane.
struct RowRing<'a, T> {
    padded: &'a mut [T],
    ring: &'a mut [T],
    table: &'a [usize],
}

/// The first place and the length of each band in `places`.
fn bands(places: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    let end = places.end;
    places.step_by(BAND).map(move |first| (first, BAND.min(end - first)))
}

impl<T: Real> Task<'_, T> {
    /// Where the box lies in the input along a batched axis.
    fn centres(&self, axis: usize) -> Range<usize> {
        self.ranges[axis].start + self.step.origin[axis]..self.ranges[axis].end + self.step.origin[axis]
    }

    /// # Safety
    /// No other thread writes the task's box.
    unsafe fn sweep(&self, Room { tables, padded, rows: ring, planes: plane_ring, results }: Room<'_, T>) {
        let (Self { plan, filters, step, .. }, layout) = (self, &self.plan.layout);
        let [grids, planes, rows, columns] = &self.ranges;
        let [plane_table, row_table] = tables;
        layout.rows.fill_table(self.centres(2), layout.pitch, row_table);
        let mut row_ring = RowRing { padded, ring, table: row_table };
        if layout.rows.axis.boundary == Boundary::Constant {
            self.filter_rows(&mut row_ring, &[(None, layout.rows.fill_slot())]);
        }
        let Some(window) = &layout.planes else {
            for (grid, z) in grids.clone().flat_map(|grid| planes.clone().map(move |z| (grid, z))) {
                let plane = step.source.problem.axes[0].source(z + step.origin[1], plan.plane_offset);
                self.walk_rows(&mut row_ring, grid, plane, |y, count, ring, table| {
                    let sum = |target: &Target<T>| filters.rows.sum(step.level, ring, table, target);
                    // SAFETY: the caller's promise.
                    unsafe { self.write([grid, z, rows.start + y, columns.start], (2, count), results, sum) };
                });
            }
            return;
        };
        window.fill_table(self.centres(1), layout.plane_pitch, plane_table);
        let mut filter_plane = |plane_ring: &mut [T], grid, (plane, slot): (Option<usize>, usize)| {
            self.walk_rows(&mut row_ring, grid, plane, |y, count, ring, table| {
                let starts = (y..y + count).map(|y| slot * layout.plane_pitch + y * layout.pitch);
                filters.rows.sum(step.level, ring, table, &Target::within(plane_ring, starts, self.padded_len()));
            });
        };
        if window.axis.boundary == Boundary::Constant {
            filter_plane(plane_ring, 0, (None, window.fill_slot()));
        }
        for grid in grids.clone() {
            let mut walk = window.walk(self.centres(1));
            for (z, count) in bands(0..planes.len()) {
                walk.advance(count).for_each(|line| filter_plane(plane_ring, grid, line));
                for y in 0..rows.len() {
                    let (ring, table) = (&plane_ring[y * layout.pitch..], &plane_table[z..]);
                    let sum = |target: &Target<T>| filters.planes.sum(step.level, ring, table, target);
                    // SAFETY: the caller's promise.
                    unsafe {
                        self.write([grid, planes.start + z, rows.start + y, columns.start], (1, count), results, sum)
                    };
                }
            }
        }
    }

    /// The strip's width in whole vectors.
    fn padded_len(&self) -> usize {
        self.ranges[3].len().next_multiple_of(LINE_BYTES / size_of::<T>())
    }

    /// Calls `sum` for each band of the box's rows, with its first row in the box and its height, once the ring has what
    /// it needs of this plane. `None` is a plane of the fill value.
    fn walk_rows(
        &self,
        rows: &mut RowRing<'_, T>,
        grid: usize,
        plane: Option<usize>,
        mut sum: impl FnMut(usize, usize, &[T], &[usize]),
    ) {
        let mut walk = self.plan.layout.rows.walk(self.centres(2));
        for (y, count) in bands(0..self.ranges[2].len()) {
            let (mut band, mut len) = ([(None, 0); BAND], 0);
            for (row, slot) in walk.advance(count) {
                let start = plane.zip(row).map(|(z, y)| offset([grid, z, y, 0], self.step.source.strides));
                (band[len], len) = ((start, slot), (len + 1) % BAND);
                if len == 0 {
                    self.filter_rows(rows, &band);
                }
            }
            if len > 0 {
                self.filter_rows(rows, &band[..len]);
            }
            sum(y, count, rows.ring, &rows.table[y..]);
        }
    }

    /// Filters up to a band of rows along themselves. Each has its start in the input or else is fill, and a slot.
    fn filter_rows(&self, RowRing { padded, ring, .. }: &mut RowRing<'_, T>, band: &[(Option<usize>, usize)]) {
        let (layout, source, centres) = (&self.plan.layout, &self.step.source, self.centres(3));
        let (reach, len) = (source.problem.tap_radii[3], self.padded_len());
        let mut target = Target::within(ring, band.iter().map(|(_, slot)| slot * layout.pitch), len);
        let first = centres.start as isize - reach as isize;
        for (nth, &(start, _)) in band.iter().enumerate() {
            self.copy_row(start, first, &mut padded[nth * layout.padded_pitch..][..centres.len() + 2 * reach]);
            if let Some(start) = start.filter(|_| source.strides[3] == 1) {
                let below = source.cells.as_ptr().wrapping_add(start).wrapping_add(BAND * source.strides[2]);
                let [from, to] =
                    [centres.start.saturating_sub(reach), source.problem.axes[2].size.min(centres.end + reach)];
                target.ahead[nth] = below.wrapping_add(from);
                // The kernel fetches as much as it writes, which leaves out the halo.
                (from + len..to).step_by(LINE_BYTES / size_of::<T>()).for_each(|x| prefetch(below.wrapping_add(x)));
                prefetch(below.wrapping_add(to - 1));
            }
        }
        self.filters.columns.sum(self.step.level, padded, layout.padded_pitch, &target);
    }

    /// Fills `slots` with a row's cells from column `first` on, which may lie in its halo.
    #[inline(always)]
    fn copy_row(&self, start: Option<usize>, first: isize, slots: &mut [T]) {
        let (source, [before, after]) = (&self.step.source, &self.plan.halos);
        let (fill, step) = (T::from_f64(source.problem.fill), source.strides[3]);
        let Some(row) = start.map(|start| &source.cells[start..]) else { return slots.fill(fill) };
        let inside = part_within(first, slots.len(), 0..source.problem.axes[2].size);
        copy_strided(&row[inside.start.wrapping_add_signed(first) * step..], step, &mut slots[inside.clone()]);
        for (first, columns) in [(0, &before[before.len() - inside.start..]), (inside.end, after)] {
            for (slot, column) in slots[first..].iter_mut().zip(columns) {
                *slot = column.map_or(fill, |x| row[x * step]);
            }
        }
    }

    /// Writes `count` rows of the strip, which follow `first` along a batched `axis`, and which `sum` works out.
    ///
    /// # Safety
    /// No other thread writes them.
    unsafe fn write(
        &self,
        first: [usize; 4],
        (axis, count): (usize, usize),
        results: &mut [T],
        sum: impl FnOnce(&Target<T>),
    ) {
        let (step, len) = (self.step, self.ranges[3].len());
        let place = |nth: usize| std::array::from_fn(|other| first[other] + if other == axis { nth } else { 0 });
        let in_place = step.strides[3] == 1 && step.update.is_none() && len >= MAX_LANES;
        let (buffers, results) = results.split_at_mut(2 * PIECE_LEN);
        if in_place {
            let rows = (0..count).map(|nth| step.output.address(offset(place(nth), step.strides)));
            let next = step.strides[2] * if axis == 2 { BAND } else { 1 };
            // SAFETY: the caller's promise.
            sum(&unsafe { Target::new(rows, len, next) });
        } else {
            sum(&Target::within(results, (0..count).map(|nth| nth * PIECE_LEN), self.padded_len()));
        }
        for nth in 0..count {
            let piece = Piece { first: place(nth), rows: 1, len };
            let summed = step.source.summed(std::array::from_fn(|axis| piece.first[axis] + step.origin[axis]), len);
            if !in_place || summed.len() < len {
                let (buffers, room) = (buffers.split_at_mut(PIECE_LEN).into(), &mut results[nth * PIECE_LEN..]);
                // SAFETY: the caller's promise.
                unsafe { step.finish(piece, summed, in_place.then_some(0), buffers, room) };
            }
        }
    }
}
