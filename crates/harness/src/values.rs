//! Flat data whose element type is chosen at run time, on the host and on a device.
#![forbid(unsafe_code)]

use std::fmt;
use std::ops::Range;

use purlin_core::internal::{Memory, copy, element_count, fill_bytes, invalid, with_float};
use purlin_core::{Cpu, DType, Device, Element, Float, View, ViewMut};
use rayon::prelude::*;

use crate::draw::Draw;
use crate::error::{Error, Result};

/// Enough work for a thread to be worth waking.
const CHUNK_LEN: usize = 1 << 16;

/// Before and after an output. It is a multiple of every alignment that a kernel may test for.
const GUARD_BYTES: usize = 4096;
const GUARD_FILL: u8 = 0xf3;

pub(crate) const WHOLE_ELEMENTS: &str = "the memory is aligned, and was sized for these elements";

/// Elements on the host. Methods that take an index panic if it is out of bounds.
#[derive(Clone)]
pub struct Values {
    dtype: DType,
    len: usize,
    /// Words are aligned for every element type.
    words: Vec<u64>,
    draw: Option<Draw>,
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}: ", self.len, self.dtype)?;
        f.debug_list().entries((0..self.len.min(32)).map(|index| self.get(index))).finish()
    }
}

impl PartialEq for Values {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, self.len, &self.words) == (other.dtype, other.len, &other.words)
    }
}

impl Eq for Values {}

impl Values {
    /// `len` zeros.
    pub fn zeros(dtype: DType, len: usize) -> Result<Self> {
        let words = (element_count("the number of values", &[len])? * dtype.size_bytes()).div_ceil(8);
        let words = match bytemuck::allocation::try_zeroed_vec(words) {
            Ok(words) => words,
            // Core's allocator words the failure.
            Err(()) => Cpu::new().zeros(words)?.to_vec()?,
        };
        Ok(Self { dtype, len, words, draw: None })
    }

    /// What `fill` copies into a flat view of `len` elements.
    #[doc(hidden)]
    pub fn filled(dtype: DType, len: usize, fill: impl FnOnce(ViewMut<'_>) -> purlin_core::Result<()>) -> Result<Self> {
        let mut values = Self::zeros(dtype, len)?;
        // Fresh pages cost more than the copy, unless all threads take the faults.
        values
            .words
            .par_chunks_mut(CHUNK_LEN)
            .for_each(|chunk| chunk.iter_mut().step_by(512).for_each(|word| *word = 1));
        values.words.last_mut().into_iter().for_each(|padding| *padding = 0);
        fill(values.view_mut())?;
        Ok(values)
    }

    /// A copy of `values`.
    pub fn from_slice<T: Element>(values: &[T]) -> Self {
        let words = vec![0; size_of_val(values).div_ceil(8)];
        let mut copy = Self { dtype: T::DTYPE, len: values.len(), words, draw: None };
        copy.as_mut_slice().copy_from_slice(values);
        copy
    }

    /// `value` of each index, rounded once to the floating-point type `dtype`.
    pub fn from_fn(dtype: DType, len: usize, value: impl Fn(usize) -> f64 + Sync) -> Result<Self> {
        with_float!(dtype, T => Self::generate(len, |index| <T as Float>::from_f64(value(index))), _ => not_float(dtype))
    }

    /// `values`, each rounded once to the floating-point type `dtype`.
    pub fn from_f64(dtype: DType, values: &[f64]) -> Result<Self> {
        Self::from_fn(dtype, values.len(), |index| values[index])
    }

    /// Floating-point numbers that are uniform in `range` and use their whole mantissa.
    pub fn random(dtype: DType, len: usize, range: Range<f64>, seed: u64) -> Result<Self> {
        let draw = Draw::uniform(range.clone(), seed);
        let number = draw.numbers();
        let values = with_float!(dtype, T => {
            let (start, end) = (<T as Float>::from_f64(range.start), <T as Float>::from_f64(range.end));
            Self::generate(len, |index| {
                let exact = number(index);
                let value = if size_of::<T>() == 8 { <T as Float>::from_f64(exact) } else { <T as Float>::from_f32(exact as f32) };
                if value == end { start } else { value }
            })
        }, _ => not_float(dtype));
        Ok(Self { draw: Some(draw), ..values? })
    }

    /// How [`Self::random`] drew them, if it did and they have not been changed.
    pub fn draw(&self) -> Option<Draw> {
        self.draw.clone()
    }

    fn generate<T: Element>(len: usize, value: impl Fn(usize) -> T + Sync) -> Result<Self> {
        let mut values = Self::zeros(T::DTYPE, len)?;
        values.as_mut_slice().par_chunks_mut(CHUNK_LEN).enumerate().for_each(|(chunk, slots)| {
            (chunk * CHUNK_LEN..).zip(slots).for_each(|(index, slot)| *slot = value(index));
        });
        Ok(values)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len * self.dtype.size_bytes()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// One element, of any type. Like a slice, it panics past the end.
    #[inline]
    pub fn get(&self, index: usize) -> f64 {
        with_float!(self.dtype, T => Float::to_f64(self.as_slice::<T>()[index]), _ => self.bits(index) as f64)
    }

    /// Sets one element to the nearest value to `value`. Like a slice, it panics past the end.
    pub fn set(&mut self, index: usize, value: f64) {
        with_float!(self.dtype, T => self.as_mut_slice()[index] = <T as Float>::from_f64(value), _ => {
            self.set_bits(index, value as u64);
        });
    }

    #[inline]
    pub(crate) fn bits(&self, index: usize) -> u64 {
        match self.dtype.size_bytes() {
            1 => self.cast::<u8>()[index].into(),
            2 => self.cast::<u16>()[index].into(),
            4 => self.cast::<u32>()[index].into(),
            _ => self.words[index],
        }
    }

    /// Keeps as many low bits as the element has.
    #[inline]
    pub(crate) fn set_bits(&mut self, index: usize, bits: u64) {
        match self.dtype.size_bytes() {
            1 => self.cast_mut()[index] = bits as u8,
            2 => self.cast_mut()[index] = bits as u16,
            4 => self.cast_mut()[index] = bits as u32,
            _ => self.cast_mut()[index] = bits,
        }
    }

    #[inline]
    fn cast<T: Element>(&self) -> &[T] {
        &bytemuck::cast_slice(&self.words)[..self.len * self.dtype.size_bytes() / size_of::<T>()]
    }

    #[inline]
    pub(crate) fn cast_mut<T: Element>(&mut self) -> &mut [T] {
        self.draw = None;
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len * self.dtype.size_bytes() / size_of::<T>()]
    }

    /// The elements. Panics unless `T` is their type.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> &[T] {
        assert_eq!(self.dtype, T::DTYPE);
        self.cast()
    }

    /// The elements, to write. Panics unless `T` is their type.
    pub fn as_mut_slice<T: Element>(&mut self) -> &mut [T] {
        assert_eq!(self.dtype, T::DTYPE);
        self.cast_mut()
    }

    pub(crate) fn is_finite(&self) -> bool {
        with_float!(self.dtype, T => {
            let all_finite = |chunk: &[T]| chunk.iter().fold(true, |all, value| all & value.is_finite());
            self.as_slice().par_chunks(CHUNK_LEN).all(all_finite)
        }, _ => true)
    }

    /// All elements, widened.
    pub fn to_f64(&self) -> Vec<f64> {
        (0..self.len).into_par_iter().with_min_len(CHUNK_LEN).map(|index| self.get(index)).collect()
    }

    /// A flat view on the host.
    pub fn view(&self) -> View<'_> {
        let bytes = View::from(&self.words).reinterpret(self.dtype);
        bytes.and_then(|all| all.slice(0, self.len)).expect(WHOLE_ELEMENTS)
    }

    /// A flat view on the host, to write.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        self.draw = None;
        let bytes = ViewMut::from(&mut self.words).reinterpret(self.dtype);
        bytes.and_then(|all| all.slice(0, self.len)).expect(WHOLE_ELEMENTS)
    }

    /// A copy on `device`.
    pub fn upload(&self, device: &impl Device) -> Result<DeviceValues> {
        let mut values = DeviceValues::zeros(device, self.dtype, self.len, 0)?;
        copy(device, self.view(), values.view_mut())?;
        Ok(values)
    }
}

fn not_float<T>(dtype: DType) -> Result<T> {
    Err(invalid("dtype", dtype, "a floating-point type").into())
}

/// Elements on a device.
#[derive(Debug)]
pub struct DeviceValues {
    dtype: DType,
    memory: Memory,
    /// At each end of the memory.
    guard_bytes: usize,
}

impl DeviceValues {
    fn zeros(device: &impl Device, dtype: DType, len: usize, guard_bytes: usize) -> Result<Self> {
        let bytes = element_count("the number of values", &[len])? * dtype.size_bytes();
        Ok(Self { dtype, memory: Memory::zeroed(device, bytes + 2 * guard_bytes)?, guard_bytes })
    }

    /// `len` elements with all bits set, which is a NaN in every floating-point type, between two guard zones.
    pub fn poisoned(device: &impl Device, dtype: DType, len: usize) -> Result<Self> {
        let mut values = Self::zeros(device, dtype, len, GUARD_BYTES)?;
        values.poison().map(|()| values)
    }

    /// Sets all bits, so that no earlier result is taken for a new one.
    pub fn poison(&mut self) -> Result<()> {
        let device = self.memory.device().clone();
        fill_bytes(&device, self.memory.view_mut(), GUARD_FILL)?;
        Ok(fill_bytes(&device, self.view_mut(), 0xff)?)
    }

    /// Another copy, made on the device.
    pub fn try_clone(&self) -> Result<Self> {
        let mut clone = Self::zeros(self.memory.device(), self.dtype, self.view().len(), 0)?;
        copy(self.memory.device(), self.view(), clone.view_mut())?;
        Ok(clone)
    }

    /// A flat view.
    pub fn view(&self) -> View<'_> {
        let inside = self.memory.view().slice(self.guard_bytes, self.bytes());
        inside.and_then(|bytes| bytes.reinterpret(self.dtype)).expect(WHOLE_ELEMENTS)
    }

    /// A flat view, to write.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let len = self.bytes();
        let inside = self.memory.view_mut().slice(self.guard_bytes, len);
        inside.and_then(|bytes| bytes.reinterpret(self.dtype)).expect(WHOLE_ELEMENTS)
    }

    fn bytes(&self) -> usize {
        self.memory.bytes() - 2 * self.guard_bytes
    }

    fn check_guards(&self) -> Result<()> {
        let mut guard = vec![0u8; self.guard_bytes];
        for (start, place) in [(0, "before the start"), (self.guard_bytes + self.bytes(), "past the end")] {
            copy(self.memory.device(), self.memory.view().slice(start, guard.len())?, (&mut guard).into())?;
            let written = guard.iter().filter(|&&byte| byte != GUARD_FILL).count();
            if written > 0 {
                return Err(Error::wrong(format_args!("{written} bytes were written {place} of the output")));
            }
        }
        Ok(())
    }

    /// Waits for the work that is queued, and returns the elements. It is an error if a guard zone was written.
    pub fn read(&self) -> Result<Values> {
        self.check_guards()?;
        Values::filled(self.dtype, self.view().len(), |target| copy(self.memory.device(), self.view(), target))
    }
}
