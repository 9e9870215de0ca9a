//! Another library's array, and its memory as Purlin's views.

use std::ops::{Deref, Range};

use purlin_core::{AnyDevice, DType, View, ViewMut};
use pyo3::prelude::*;

use crate::error::{Result, bad_type, bad_value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Host,
    Cuda(usize),
}

/// Where an array's elements lie. Unlike the array, it may be used without the GIL.
#[derive(Debug, Clone)]
pub struct Region {
    pub location: Location,
    pub address: u64,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

/// The strides of `shape` without gaps, where `order` lists the axes from the outermost in memory on.
pub fn dense_strides(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Vec<usize> {
    let (mut strides, mut inner) = (vec![0; shape.len()], 1usize);
    for axis in order.rev() {
        strides[axis] = inner;
        inner = inner.saturating_mul(shape[axis].max(1));
    }
    strides
}

impl Region {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has these strides, on the axes where they matter.
    pub fn has_strides(&self, strides: &[usize]) -> bool {
        self.shape.iter().zip(&self.strides).zip(strides).all(|((&size, own), other)| size == 1 || own == other)
    }

    /// The same elements with the axes in this order.
    pub fn permuted(&self, order: impl Iterator<Item = usize>) -> Self {
        let (shape, strides) = order.map(|axis| (self.shape[axis], self.strides[axis])).unzip();
        Self { shape, strides, ..*self }
    }

    fn bytes(&self) -> Range<u64> {
        let last: usize = self.shape.iter().zip(&self.strides).map(|(size, step)| size.saturating_sub(1) * step).sum();
        self.address..self.address + ((last + 1) * self.dtype.size_bytes()) as u64
    }

    /// Whether the two share a byte, counting their gaps.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (own, other) = (self.bytes(), other.bytes());
        own.start < other.end && other.start < own.end
    }

    /// Refuses an operand of another type or device than `first`, which errors call `first_name`.
    pub fn check_like(&self, name: &str, first: &Self, first_name: &str) -> Result<()> {
        if self.location != first.location {
            let expected = format_args!("{:?}, like that of {first_name}", first.location);
            return Err(bad_value(&format!("the device of {name}"), self.location, expected));
        }
        if self.dtype != first.dtype {
            return Err(bad_type(name, self.dtype, format_args!("{}, like {first_name}", first.dtype)));
        }
        Ok(())
    }

    /// Refuses all but a vector of `len` values that is like `input`.
    pub fn check_bias(&self, input: &Self, len: usize) -> Result<()> {
        self.check_like("bias", input, "the input")?;
        if self.shape == [len] {
            Ok(())
        } else {
            Err(bad_value("the shape of bias", &self.shape, format_args!("[{len}]")))
        }
    }

    /// # Safety
    /// The region is part of an [`Array`] that outlives the view, on `device`. On a GPU, the array's library orders its
    /// uses and its release with that stream.
    pub unsafe fn view(&self, device: &AnyDevice) -> purlin_core::Result<View<'_>> {
        // SAFETY: the caller's promise. As with any extension, Python code must not write an array during a call on it.
        unsafe { View::from_raw(device, self.address, self.dtype, &self.shape, &self.strides) }
    }

    /// # Safety
    /// As for [`Self::view`], and no other view overlaps it.
    pub unsafe fn view_mut(&self, device: &AnyDevice) -> purlin_core::Result<ViewMut<'_>> {
        // SAFETY: the caller's promise.
        unsafe { ViewMut::from_raw(device, self.address, self.dtype, &self.shape, &self.strides) }
    }
}

/// Keeps its region's memory alive.
#[derive(Clone)]
pub struct Array<'py> {
    pub object: Bound<'py, PyAny>,
    _capsule: Option<Bound<'py, PyAny>>,
    region: Region,
}

impl<'py> Array<'py> {
    /// # Safety
    /// `object` or `capsule` owns all of `region`.
    pub unsafe fn new(object: Bound<'py, PyAny>, capsule: Option<Bound<'py, PyAny>>, region: Region) -> Self {
        Self { object, _capsule: capsule, region }
    }
}

impl Deref for Array<'_> {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}
