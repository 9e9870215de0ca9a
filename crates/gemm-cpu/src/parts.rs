//! How work is cut into tasks, and a task's room into buffers.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::Cpu;
use purlin_core::internal::vector::MAX_LANES;

/// Multiply-adds that take about as long as waking a thread.
const WORK_PER_THREAD: usize = 1 << 19;

/// How many threads are worth waking for the product of `work` multiply-adds.
pub fn threads_for(cpu: &Cpu, work: &[usize]) -> usize {
    let work = work.iter().fold(1, |product: usize, &factor| product.saturating_mul(factor));
    if work < 2 * WORK_PER_THREAD { 1 } else { cpu.threads().min(work / WORK_PER_THREAD) }
}

/// A range from 0, cut into parts of whole units that are as equal as can be. There is at least one.
#[derive(Debug, Clone, Copy)]
pub struct Parts {
    total: usize,
    unit: usize,
    count: usize,
}

impl Parts {
    /// The fewest parts that are no longer than `most`, or than one unit.
    pub fn new(total: usize, unit: usize, most: usize) -> Self {
        Self { total, unit, count: total.div_ceil(unit).div_ceil((most / unit).max(1)).max(1) }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn get(&self, index: usize) -> Range<usize> {
        let units = self.total.div_ceil(self.unit);
        let (each, longer) = (units / self.count, units % self.count);
        let start = |index: usize| ((index * each + index.min(longer)) * self.unit).min(self.total);
        start(index)..start(index + 1)
    }

    /// The parts of these axes that task number `task` takes, the last changing fastest, and which repeat it is in.
    pub fn of_task<const AXES: usize>(mut task: usize, axes: [&Self; AXES]) -> (usize, [Range<usize>; AXES]) {
        let mut ranges = [const { 0..0 }; AXES];
        for (range, parts) in ranges.iter_mut().zip(axes).rev() {
            (*range, task) = (parts.get(task % parts.count), task / parts.count);
        }
        (task, ranges)
    }

    /// The length of the longest part.
    pub fn longest(&self) -> usize {
        self.get(0).len()
    }

    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |index| self.get(index))
    }
}

/// Pieces of `range` of this length, and then the rest.
pub(super) fn cut(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..start + len.min(range.end - start))
}

/// Cuts the axes finer, each in turn and down to its least length, until each of several threads has `each` tasks.
///
/// The axes' parts are repeated `repeats` times. It returns the number of tasks.
pub fn spread(threads: usize, each: usize, repeats: usize, axes: &mut [(&mut Parts, usize)]) -> usize {
    let mut tasks = axes.iter().fold(repeats, |tasks, (parts, _)| tasks * parts.count);
    for (parts, least) in axes.iter_mut().filter(|_| threads > 1 && repeats > 0) {
        let (others, most) =
            (tasks / parts.count, parts.total.div_ceil(parts.unit) / least.div_ceil(parts.unit).max(1));
        parts.count = parts.count.max((threads * each).div_ceil(others).min(most));
        tasks = others * parts.count;
    }
    tasks
}

/// The length of a room from which buffers of these lengths are carved.
pub fn room_len(lens: &[usize]) -> usize {
    lens.iter().map(|len| len.next_multiple_of(MAX_LANES)).sum()
}

/// Buffers that each start on a cache line.
pub fn carve<const COUNT: usize>(mut room: &mut [f32], lens: [usize; COUNT]) -> [&mut [f32]; COUNT] {
    lens.map(|len| {
        let buffer;
        (buffer, room) = std::mem::take(&mut room).split_at_mut(len.next_multiple_of(MAX_LANES));
        buffer
    })
}
