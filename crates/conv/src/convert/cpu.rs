//! The layout conversion on the CPU.

use purlin_core::Cpu;
use purlin_core::internal::fearless_simd::{dispatch, prelude::*, u16x8, u32x8};
use purlin_core::internal::{SharedSlice, for_each_index, simd_level};

/// The side of a square that is turned in registers.
const SIDE: usize = 8;
/// A task takes about this many elements, as whole pixels.
const TASK_ELEMENTS: usize = 1 << 14;
/// With fewer pixels, tasks would share cache lines of the planes.
const LEAST_TASK_PIXELS: usize = 64;

/// The bits of an element.
pub(super) trait Word: Copy + Send + Sync {
    type Row<S: Simd>: SimdBase<S, Element = Self>;
}

impl Word for u16 {
    type Row<S: Simd> = u16x8<S>;
}

impl Word for u32 {
    type Row<S: Simd> = u32x8<S>;
}

/// Copies a tensor whose `sizes`, and `strides` in the source and the target, are in NCHW order.
///
/// # Safety
/// The target's strides give each position an element of its own.
pub(super) unsafe fn copy<T: Word>(
    cpu: &Cpu,
    sizes: [usize; 4],
    strides: [[usize; 4]; 2],
    source: &[T],
    target: &mut [T],
) {
    if sizes.contains(&0) {
        return;
    }
    let ([images, channels, height, width], target) = (sizes, SharedSlice::new(target));
    let is_one_line = strides.iter().all(|steps| steps[2] == width * steps[3]);
    let (height, width) = if is_one_line { (1, height * width) } else { (height, width) };
    let task_pixels = (TASK_ELEMENTS / channels).next_multiple_of(LEAST_TASK_PIXELS).max(LEAST_TASK_PIXELS);
    let pieces = (width / task_pixels).max(1);
    for_each_index(cpu, images * height * pieces, |task| {
        let (line, first) = (task / pieces, task % pieces * task_pixels);
        let pixels = if task % pieces + 1 == pieces { width - first } else { task_pixels };
        let starts = strides.map(|steps| line / height * steps[0] + line % height * steps[2] + first * steps[3]);
        let mut axes =
            [(channels, 1), (pixels, 3)].map(|(size, axis)| Axis { size, steps: strides.map(|all| all[axis]) });
        if axes[0].steps[1] < axes[1].steps[1] {
            axes.reverse();
        }
        let last =
            |side: usize| starts[side] + axes.iter().map(|axis| (axis.size - 1) * axis.steps[side]).sum::<usize>();
        assert!(last(0) < source.len() && last(1) < target.span());
        let matrix = Matrix { source: source[starts[0]..].as_ptr(), target: target.address(starts[1]), axes };
        dispatch!(simd_level(cpu), simd => matrix.copy(simd));
    });
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    /// Of the source and the target.
    steps: [usize; 2],
}

/// One task's elements, which are in bounds and which no other task writes. The second axis is the target's nearer one.
#[derive(Clone, Copy)]
struct Matrix<T> {
    source: *const T,
    target: *mut T,
    axes: [Axis; 2],
}

impl<T: Word> Matrix<T> {
    #[inline(always)]
    fn copy<S: Simd>(self, simd: S) {
        let [rows, columns] = self.axes;
        // SAFETY: positions stay below the sizes, and runs go along an axis whose step on that side is 1.
        unsafe {
            let copy_run = |at, len| self.write(at, self.read(at, len));
            match (rows.steps, columns.steps) {
                (_, [1, 1]) => (0..rows.size).for_each(|row| copy_run([row, 0], columns.size)),
                ([1, _], [_, 1]) if rows.size >= SIDE && columns.size >= SIDE => {
                    for top in corners(rows.size) {
                        for left in corners(columns.size) {
                            self.turn_square(simd, top, left);
                        }
                    }
                }
                _ if rows.size < columns.size => {
                    (0..rows.size).for_each(|row| (0..columns.size).for_each(|column| copy_run([row, column], 1)));
                }
                _ => (0..columns.size).for_each(|column| (0..rows.size).for_each(|row| copy_run([row, column], 1))),
            }
        }
    }

    /// # Safety
    /// The square is within the matrix, whose rows are adjacent in the source and whose columns are in the target.
    #[inline(always)]
    unsafe fn turn_square<S: Simd>(self, simd: S, top: usize, left: usize) {
        // SAFETY: the caller's promise.
        let mut square: [T::Row<S>; SIDE] =
            std::array::from_fn(|column| T::Row::from_slice(simd, unsafe { self.read([top, left + column], SIDE) }));
        // Each perfect shuffle moves one bit of an element's column number into its row number.
        for _ in 0..SIDE.ilog2() {
            let before = square;
            for pair in 0..SIDE / 2 {
                (square[2 * pair], square[2 * pair + 1]) = before[pair].interleave(before[SIDE / 2 + pair]);
            }
        }
        for (row, vector) in square.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { self.write([top + row, left], vector.as_slice()) };
        }
    }

    #[inline(always)]
    fn offset(self, side: usize, [row, column]: [usize; 2]) -> usize {
        row * self.axes[0].steps[side] + column * self.axes[1].steps[side]
    }

    /// # Safety
    /// The `len` elements of the source from `at` on belong to the matrix.
    #[inline(always)]
    unsafe fn read(&self, at: [usize; 2], len: usize) -> &[T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.source.add(self.offset(0, at)), len) }
    }

    /// # Safety
    /// As many elements of the target from `at` on belong to the matrix.
    #[inline(always)]
    unsafe fn write(self, at: [usize; 2], values: &[T]) {
        // SAFETY: the caller's promise; the target is borrowed exclusively, so `values` lie elsewhere.
        unsafe { self.target.add(self.offset(1, at)).copy_from_nonoverlapping(values.as_ptr(), values.len()) };
    }
}

/// Where squares start. A last one that overlaps the one before it is cheaper than a partial one.
#[inline(always)]
fn corners(size: usize) -> impl Iterator<Item = usize> {
    (0..size.div_ceil(SIDE)).map(move |nth| (nth * SIDE).min(size - SIDE))
}
