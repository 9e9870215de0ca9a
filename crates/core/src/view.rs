//! Borrowed operands: an element type, a shape and strides over memory on some device.

use std::marker::PhantomData;

use crate::buffer::Buffer;
use crate::device::{Device, Place};
use crate::element::{DType, Element};
use crate::error::{Result, invalid};
use crate::layout::{Dims, Layout};

/// A view without its borrow. The address is aligned to the element, and the whole span is valid.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RawView {
    pub(crate) place: Place,
    pub(crate) address: u64,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
}

impl RawView {
    pub(crate) fn flat(place: Place, address: u64, dtype: DType, len: usize) -> Self {
        Self { place, address, dtype, layout: Layout::flat(len) }
    }

    fn aligned(self) -> Result<Self> {
        let size = self.dtype.size_bytes() as u64;
        if self.layout.span() == 0 {
            // Empty slices need an aligned address that is not null.
            return Ok(Self { address: size, ..self });
        }
        if self.address == 0 || !self.address.is_multiple_of(size) {
            let expected = format_args!("a non-zero multiple of {size} for {}", self.dtype);
            return Err(invalid("the address", format_args!("{:#x}", self.address), expected));
        }
        Ok(self)
    }

    /// Gaps between a strided view's elements are not its own, so only a gapless one may be cut anew.
    pub(crate) fn contiguous_len(&self) -> Result<usize> {
        if !self.layout.is_contiguous() {
            return Err(invalid("the view", self.layout, "contiguous"));
        }
        Ok(self.layout.span())
    }

    fn shaped(self, shape: &[usize]) -> Result<Self> {
        let (len, layout) = (self.contiguous_len()?, Layout::row_major(shape)?);
        if layout.len() != len {
            return Err(invalid("the shape", Dims(shape), format_args!("one of {len} elements, as the view has")));
        }
        Ok(Self { layout, ..self })
    }

    fn strided(self, offset: usize, shape: &[usize], strides: &[usize]) -> Result<Self> {
        let (len, layout) = (self.contiguous_len()?, Layout::new(shape, strides)?);
        if offset > len || layout.span() > len - offset {
            let expected = format_args!("within the {len} elements that it is cut from");
            return Err(invalid("the view", format_args!("{layout} at offset {offset}"), expected));
        }
        Ok(Self { address: self.address + (offset * self.dtype.size_bytes()) as u64, layout, ..self })
    }

    fn reinterpret(self, dtype: DType) -> Result<Self> {
        let bytes = self.contiguous_len()? * self.dtype.size_bytes();
        if !bytes.is_multiple_of(dtype.size_bytes()) {
            let expected = format_args!("a whole number of {dtype} elements");
            return Err(invalid("the view", format_args!("{bytes} bytes"), expected));
        }
        Self::flat(self.place, self.address, dtype, bytes / dtype.size_bytes()).aligned()
    }

    fn writable(self) -> Result<Self> {
        if !self.layout.is_injective() {
            return Err(invalid("the writable view", self.layout, "one whose axes do not overlap"));
        }
        Ok(self)
    }
}

/// An operand that is read.
///
/// A view of a slice or [`Buffer`] is flat, and fits any operand with that many elements, in row-major order. A view
/// with a shape fits an operand of that shape, apart from axes of size 1 and axes that merge without a gap. Offsets
/// and strides count elements. The rank is at most 8.
#[derive(Debug, Clone, Copy)]
pub struct View<'a> {
    pub(crate) raw: RawView,
    borrow: PhantomData<&'a [u8]>,
}

/// An operand that is written. It follows the rules of [`View`], and its axes cannot overlap.
#[derive(Debug)]
pub struct ViewMut<'a> {
    pub(crate) raw: RawView,
    borrow: PhantomData<&'a mut [u8]>,
}

macro_rules! view_methods {
    ($View:ident, $check:expr) => {
        impl $View<'_> {
            pub(crate) fn new(raw: RawView) -> Self {
                Self { raw, borrow: PhantomData }
            }

            /// A view of memory that Purlin does not manage.
            ///
            /// # Safety
            /// `address` is a host address for the CPU, and a device address in the GPU's context otherwise. All
            /// memory from the first element to the last is initialised. It stays valid while the view lives, and on
            /// a GPU until the work queued with the view has finished. Until then nothing else writes that memory,
            /// nor reads it if the view is a [`ViewMut`]; on a GPU this holds only for the view's own elements, and
            /// not for work that is ordered with the GPU's stream.
            pub unsafe fn from_raw(
                device: &impl Device,
                address: u64,
                dtype: DType,
                shape: &[usize],
                strides: &[usize],
            ) -> Result<Self> {
                let layout = Layout::new(shape, strides)?;
                RawView { place: device.place(), address, dtype, layout }.aligned().and_then($check).map(Self::new)
            }

            /// The same elements in row-major `shape`. The view must be contiguous.
            pub fn shaped(self, shape: &[usize]) -> Result<Self> {
                self.raw.shaped(shape).map(Self::new)
            }

            /// The part of a contiguous view that starts at `offset` and has this shape and these strides.
            pub fn strided(self, offset: usize, shape: &[usize], strides: &[usize]) -> Result<Self> {
                self.raw.strided(offset, shape, strides).and_then($check).map(Self::new)
            }

            /// `len` elements of a contiguous view from `offset` on, as a flat view.
            pub fn slice(self, offset: usize, len: usize) -> Result<Self> {
                self.strided(offset, &[len], &[1])
            }

            /// The bytes of a contiguous view as a flat view of another type, to which they must be aligned.
            pub fn reinterpret(self, dtype: DType) -> Result<Self> {
                self.raw.reinterpret(dtype).map(Self::new)
            }

            /// The element type.
            pub fn dtype(&self) -> DType {
                self.raw.dtype
            }

            /// The size of each axis.
            pub fn shape(&self) -> &[usize] {
                self.raw.layout.shape()
            }

            /// The step of each axis, in elements.
            pub fn strides(&self) -> &[usize] {
                self.raw.layout.strides()
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                self.raw.layout.len()
            }

            /// Whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// The address of the first element, on the view's device.
            pub fn address(&self) -> u64 {
                self.raw.address
            }
        }
    };
}
view_methods!(View, Ok);
view_methods!(ViewMut, RawView::writable);

impl<'a, T: Element> From<&'a [T]> for View<'a> {
    fn from(slice: &'a [T]) -> Self {
        Self::new(RawView::flat(Place::Host, slice.as_ptr().expose_provenance() as u64, T::DTYPE, slice.len()))
    }
}

impl<'a, T: Element> From<&'a mut [T]> for ViewMut<'a> {
    fn from(slice: &'a mut [T]) -> Self {
        Self::new(RawView::flat(Place::Host, slice.as_mut_ptr().expose_provenance() as u64, T::DTYPE, slice.len()))
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for View<'a> {
    fn from(array: &'a [T; N]) -> Self {
        array.as_slice().into()
    }
}

impl<'a, T: Element, const N: usize> From<&'a mut [T; N]> for ViewMut<'a> {
    fn from(array: &'a mut [T; N]) -> Self {
        array.as_mut_slice().into()
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for View<'a> {
    fn from(vector: &'a Vec<T>) -> Self {
        vector.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a mut Vec<T>> for ViewMut<'a> {
    fn from(vector: &'a mut Vec<T>) -> Self {
        vector.as_mut_slice().into()
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for View<'a> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self::new(buffer.raw_view())
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for ViewMut<'a> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self::new(buffer.raw_view())
    }
}

impl<'a> From<&'a ViewMut<'_>> for View<'a> {
    fn from(view: &'a ViewMut<'_>) -> Self {
        Self::new(view.raw)
    }
}

impl<'a> From<&'a mut ViewMut<'_>> for ViewMut<'a> {
    fn from(view: &'a mut ViewMut<'_>) -> Self {
        Self::new(view.raw)
    }
}
