//! Strided matrices in host memory, whose bounds are checked once, when they are made.

use std::marker::PhantomData;
use std::ops::Range;

use purlin_core::internal::{Input, Output};
use purlin_core::{DType, Element, Float, with_float};

/// Rows and columns to read.
#[derive(Debug, Clone, Copy)]
pub struct Block<'a> {
    start: *mut u8,
    dtype: DType,
    sizes: [usize; 2],
    steps: [usize; 2],
    borrow: PhantomData<&'a [u8]>,
}

/// Rows and columns to write. Nothing else uses their elements, and none occurs twice.
#[derive(Debug)]
pub struct BlockMut<'a>(Block<'a>);

impl<'a> Block<'a> {
    /// Panics unless `values` hold all elements.
    #[inline]
    pub fn new(values: &'a [f32], sizes: [usize; 2], steps: [usize; 2]) -> Self {
        Tensor::of_slice(values, [0; 4]).block([0; 4], sizes, steps)
    }

    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline(always)]
    pub fn sizes(&self) -> [usize; 2] {
        self.sizes
    }

    #[inline(always)]
    pub fn steps(&self) -> [usize; 2] {
        self.steps
    }

    /// Whether the elements of each row are adjacent.
    #[inline(always)]
    pub fn has_rows(&self) -> bool {
        self.steps[1] == 1 || self.sizes[1] <= 1
    }

    /// Whether kernels can take it as it is.
    #[inline(always)]
    pub fn has_f32_rows(&self) -> bool {
        self.dtype == DType::F32 && self.has_rows()
    }

    #[inline(always)]
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { sizes: [self.sizes[1], self.sizes[0]], steps: [self.steps[1], self.steps[0]], ..self }
    }

    /// These rows and columns of it.
    #[inline(always)]
    #[must_use]
    pub fn part(self, [rows, columns]: [Range<usize>; 2]) -> Self {
        assert!(rows.end <= self.sizes[0] && columns.end <= self.sizes[1]);
        Self { start: self.address([rows.start, columns.start]), sizes: [rows.len(), columns.len()], ..self }
    }

    /// Where an element is, or would be.
    #[inline(always)]
    pub fn address<T>(&self, [row, column]: [usize; 2]) -> *mut T {
        let offset = row.wrapping_mul(self.steps[0]).wrapping_add(column.wrapping_mul(self.steps[1]));
        self.start.wrapping_add(offset.wrapping_mul(self.dtype.size_bytes())).cast()
    }

    /// Where `len` adjacent elements of a row start. Panics unless it has them.
    #[inline(always)]
    fn run<T: Element>(&self, [row, column]: [usize; 2], len: usize) -> *mut T {
        assert!(self.dtype == T::DTYPE && (len == 1 || self.has_rows()));
        assert!(row < self.sizes[0] && column < self.sizes[1] && len <= self.sizes[1] - column);
        self.start.cast::<T>().wrapping_add(row * self.steps[0] + column * self.steps[1])
    }

    /// A row of a block that has rows and is not empty.
    #[inline(always)]
    pub fn row<T: Element>(&self, row: usize) -> &[T] {
        // SAFETY: `run` checked that these are elements of the block, which may be read.
        unsafe { std::slice::from_raw_parts(self.run([row, 0], self.sizes[1]), self.sizes[1]) }
    }

    #[inline(always)]
    pub(super) fn get<T: Element>(&self, at: [usize; 2]) -> T {
        // SAFETY: as in `row`.
        unsafe { *self.run(at, 1) }
    }
}

impl<'a> BlockMut<'a> {
    /// Rows that are `pitch` apart. Panics unless `values` hold them all.
    #[inline]
    pub fn new(values: &'a mut [f32], sizes: [usize; 2], pitch: usize) -> Self {
        Self::of_slice(values, sizes, pitch)
    }

    /// The same for any type.
    #[inline]
    pub(super) fn of_slice<T: Float>(values: &'a mut [T], sizes: [usize; 2], pitch: usize) -> Self {
        assert!(sizes[1] <= pitch);
        Self(Tensor::over(values.as_mut_ptr(), values.len(), [0; 4]).block([0; 4], sizes, [pitch, 1]))
    }

    /// # Safety
    /// `block` comes from [`Tensor::of_output`] and holds no element twice, and nothing else uses its elements.
    #[inline(always)]
    pub(super) unsafe fn claim(block: Block<'a>) -> Self {
        Self(block)
    }

    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    #[inline(always)]
    pub fn sizes(&self) -> [usize; 2] {
        self.0.sizes
    }

    /// Its elements, to read.
    #[inline(always)]
    pub fn as_block(&self) -> Block<'_> {
        self.0
    }

    #[inline(always)]
    pub fn reborrow(&mut self) -> BlockMut<'_> {
        BlockMut(self.0)
    }

    #[inline(always)]
    #[must_use]
    pub fn transposed(self) -> Self {
        Self(self.0.transposed())
    }

    /// These rows and columns of it.
    #[inline(always)]
    pub fn part(&mut self, ranges: [Range<usize>; 2]) -> BlockMut<'_> {
        BlockMut(self.0.part(ranges))
    }

    /// A row of a block that has rows and is not empty.
    #[inline(always)]
    pub fn row<T: Element>(&mut self, row: usize) -> &mut [T] {
        let len = self.0.sizes[1];
        // SAFETY: `run` checked that these are elements of the block, which has them to itself.
        unsafe { std::slice::from_raw_parts_mut(self.0.run([row, 0], len), len) }
    }

    #[inline(always)]
    pub(super) fn set<T: Element>(&mut self, at: [usize; 2], value: T) {
        // SAFETY: as in `row`.
        unsafe { *self.0.run(at, 1) = value }
    }

    /// Sets f32 rows to zero.
    #[inline]
    pub fn clear(mut self) {
        match self.sizes() {
            // Narrow margins would spend their time in calls of `memset`.
            [rows, columns @ 0..4] => (0..columns).for_each(|x| (0..rows).for_each(|y| self.set([y, x], 0f32))),
            [rows, _] => (0..rows).for_each(|row| self.row(row).fill(0f32)),
        }
    }
}

/// A bound operand of any floating-point type, with four axes.
#[derive(Debug, Clone, Copy)]
pub struct Tensor<'a> {
    start: *mut u8,
    len: usize,
    dtype: DType,
    /// In elements.
    pub strides: [usize; 4],
    /// From one sheet of an image to the next, if it has several.
    pub depth_stride: usize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it is only read through, except by `BlockMut::claim`, whose callers keep their elements apart.
unsafe impl Sync for Tensor<'_> {}

impl<'a> Tensor<'a> {
    /// The memory of a host operand, under these strides.
    pub fn of_input<const RANK: usize>(input: &Input<'a, RANK>, strides: [usize; 4]) -> Self {
        with_float!(input.dtype(), T => Self::of_slice(input.host::<T>(), strides), _ => unreachable!("operands are bound as floats"))
    }

    #[inline]
    pub fn of_slice<T: Float>(values: &'a [T], strides: [usize; 4]) -> Self {
        Self::over(values.as_ptr().cast_mut(), values.len(), strides)
    }

    /// A one, at every position.
    pub fn ones() -> Self {
        Self::of_slice(&[1f32], [0; 4])
    }

    pub(super) fn of_output<const RANK: usize>(output: &'a mut Output<'_, RANK>, strides: [usize; 4]) -> Self {
        with_float!(output.dtype(), T => {
            let values = output.host_mut::<T>();
            Self::over(values.as_mut_ptr(), values.len(), strides)
        }, _ => unreachable!("operands are bound as floats"))
    }

    #[inline(always)]
    fn over<T: Element>(start: *mut T, len: usize, strides: [usize; 4]) -> Self {
        Self { start: start.cast(), len, dtype: T::DTYPE, strides, depth_stride: 0, borrow: PhantomData }
    }

    #[inline]
    pub(super) fn dtype(&self) -> DType {
        self.dtype
    }

    /// What lies from `place` on.
    #[inline]
    pub(super) fn starting_at(self, place: [usize; 4]) -> Self {
        let offset: usize = place.iter().zip(self.strides).map(|(at, stride)| at * stride).sum();
        let start = self.start.wrapping_add(offset * self.dtype.size_bytes());
        Self { start, len: self.len.saturating_sub(offset), ..self }
    }

    /// With the last two axes exchanged.
    #[inline]
    pub(super) fn transposed(mut self) -> Self {
        self.strides.swap(2, 3);
        self
    }

    /// The [block](Self::block) along the last two axes.
    #[inline]
    pub(super) fn matrix(&self, first: [usize; 4], sizes: [usize; 2]) -> Block<'a> {
        self.block(first, sizes, [self.strides[2], self.strides[3]])
    }

    /// The same memory, whose first axis is the offset of a sheet.
    #[inline]
    #[must_use]
    pub fn by_offsets(mut self) -> Self {
        self.strides[0] = 1;
        self
    }

    /// Where the sheet at this depth of an image starts.
    #[inline]
    pub fn offset_of(&self, image: usize, depth: usize) -> usize {
        image * self.strides[0] + depth * self.depth_stride
    }

    /// Where an element is, or would be.
    #[inline]
    pub fn address(&self, place: [usize; 4]) -> *const u8 {
        let offset = (0..4).fold(0usize, |sum, axis| sum.wrapping_add(place[axis].wrapping_mul(self.strides[axis])));
        self.start.wrapping_add(offset.wrapping_mul(self.dtype.size_bytes()))
    }

    /// The matrix whose first element is at `first`. Panics unless it lies within the memory.
    #[inline]
    pub fn block(&self, first: [usize; 4], sizes: [usize; 2], steps: [usize; 2]) -> Block<'a> {
        let mut block = Block { start: self.start, dtype: self.dtype, sizes, steps, borrow: PhantomData };
        if sizes[0] > 0 && sizes[1] > 0 {
            let offset: usize = first.iter().zip(self.strides).map(|(at, stride)| at * stride).sum();
            let reach = |axis: usize| (sizes[axis] - 1).saturating_mul(steps[axis]);
            assert!(offset.saturating_add(reach(0)).saturating_add(reach(1)) < self.len);
            block.start = block.start.wrapping_add(offset * self.dtype.size_bytes());
        }
        block
    }
}
