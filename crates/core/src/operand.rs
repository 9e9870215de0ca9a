//! Views that were checked against what a plan expects. Kernels get their addresses and slices only from here.

use std::marker::PhantomData;

use crate::device::{Device, Place};
use crate::element::{DType, Element};
use crate::error::{Error, Result, invalid};
use crate::layout::{Dims, Layout, element_count, fill_row_major};
use crate::view::{RawView, View, ViewMut};

/// An operand to read, on the right device and of the right type and shape.
#[derive(Debug, Clone, Copy)]
pub struct Input<'a, const RANK: usize> {
    name: &'static str,
    raw: RawView,
    shape: [usize; RANK],
    strides: [usize; RANK],
    borrow: PhantomData<&'a [u8]>,
}

/// An operand to write, on the right device and of the right type and shape. No element occurs in it twice.
#[derive(Debug)]
pub struct Output<'a, const RANK: usize> {
    name: &'static str,
    raw: RawView,
    shape: [usize; RANK],
    strides: [usize; RANK],
    borrow: PhantomData<&'a mut [u8]>,
}

/// Evenly spaced positions along one axis of an operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    /// The first of them.
    pub first: usize,
    /// At least 1.
    pub step: usize,
    /// Their number.
    pub len: usize,
}

impl Span {
    /// The first `len` positions.
    pub fn whole(len: usize) -> Self {
        Self { first: 0, step: 1, len }
    }

    fn is_within(&self, size: usize) -> bool {
        let last = |steps: usize| steps.saturating_mul(self.step).saturating_add(self.first);
        self.step > 0 && self.len.checked_sub(1).is_none_or(|steps| last(steps) < size)
    }
}

pub(crate) fn check_place(name: &'static str, found: Place, expected: Place) -> Result<()> {
    match (found, expected) {
        _ if found == expected => Ok(()),
        (Place::Host, _) => Err(invalid(name, "in host memory", "on the GPU")),
        (_, Place::Host) => Err(invalid(name, "on a GPU", "in host memory")),
        _ => Err(invalid(name, "memory of another stream or context", "memory of this Gpu's stream")),
    }
}

fn wrong_type(name: &'static str, found: DType, planned: DType) -> Error {
    if !(found.is_float() && planned.is_float()) {
        return invalid(name, found, planned);
    }
    invalid(name, found, format_args!("{planned}, as planned (`.dtype(..)` on the description chooses the type)"))
}

macro_rules! operand_methods {
    ($Operand:ident, $View:ident) => {
        impl<'a, const RANK: usize> $Operand<'a, RANK> {
            /// Checks `view`. Errors call it `name`.
            pub fn bind(
                name: &'static str,
                view: $View<'a>,
                device: &impl Device,
                dtype: DType,
                shape: [usize; RANK],
            ) -> Result<Self> {
                Self::bind_shown_as(name, view, device, dtype, shape, &shape)
            }

            /// The same, where errors show the shape as `shown`, which lacks some of its axes of size 1.
            pub fn bind_shown_as(
                name: &'static str,
                view: $View<'a>,
                device: &impl Device,
                dtype: DType,
                shape: [usize; RANK],
                shown: &[usize],
            ) -> Result<Self> {
                let raw = view.raw;
                check_place(name, raw.place, device.place())?;
                if raw.dtype != dtype {
                    return Err(wrong_type(name, raw.dtype, dtype));
                }
                let count = element_count(name, &shape)?;
                let strides = raw.layout.strides_as(&shape).ok_or_else(|| match raw.layout.shape() {
                    [len] if *len != count => {
                        invalid(name, format_args!("{len} elements"), format_args!("{count} ({})", Dims(shown)))
                    }
                    _ => invalid(name, raw.layout, Dims(shown)),
                })?;
                Ok(Self { name, raw, shape, strides, borrow: PhantomData })
            }

            /// The address of the first element, which is aligned to the element.
            pub fn address(&self) -> u64 {
                self.raw.address
            }

            /// The element type.
            pub fn dtype(&self) -> DType {
                self.raw.dtype
            }

            /// The size of each axis.
            pub fn shape(&self) -> [usize; RANK] {
                self.shape
            }

            /// Steps in elements. An axis of size 1 has the stride that it would have without gaps.
            pub fn strides(&self) -> [usize; RANK] {
                self.strides
            }

            /// Whether the elements are in row-major order without gaps.
            pub fn is_contiguous(&self) -> bool {
                let mut row_major = [0; RANK];
                fill_row_major(&self.shape, &mut row_major);
                self.strides == row_major
            }

            /// Refuses an operand that has gaps or another order.
            pub fn contiguous(self) -> Result<Self> {
                if self.is_contiguous() { Ok(self) } else { Err(invalid(self.name, self.raw.layout, "contiguous")) }
            }

            /// The view, shape and strides of a window.
            fn cut(&self, spans: [Span; RANK]) -> (RawView, [usize; RANK], [usize; RANK]) {
                if spans == self.shape.map(Span::whole) {
                    return (self.raw, self.shape, self.strides);
                }
                let is_within = spans.iter().zip(self.shape).all(|(span, size)| span.is_within(size));
                assert!(is_within, "the window leaves {}", self.name);
                let shape = spans.map(|span| span.len);
                let steps: [usize; RANK] =
                    std::array::from_fn(|axis| self.strides[axis].saturating_mul(spans[axis].step));
                let layout = Layout::new(&shape, &steps).expect("a window spans no more than the whole");
                let starts = spans.iter().zip(self.strides).map(|(span, stride)| span.first * stride);
                let offset: usize = if layout.span() == 0 { 0 } else { starts.sum() };
                let address = self.raw.address + (offset * self.raw.dtype.size_bytes()) as u64;
                let strides = layout.strides_as(&shape).expect("a layout has its own shape");
                (RawView { address, layout, ..self.raw }, shape, strides)
            }

            fn host_pointer<T: Element>(&self) -> *mut T {
                assert!(
                    self.raw.place == Place::Host && self.raw.dtype == T::DTYPE,
                    "{} was bound otherwise",
                    self.name
                );
                std::ptr::with_exposed_provenance_mut(self.raw.address as usize)
            }
        }
    };
}
operand_methods!(Input, View);
operand_methods!(Output, ViewMut);

impl<'a, const RANK: usize> Input<'a, RANK> {
    /// These positions of each axis. Panics unless they all exist.
    #[must_use]
    pub fn window(&self, spans: [Span; RANK]) -> Self {
        let (raw, shape, strides) = self.cut(spans);
        Self { raw, shape, strides, ..*self }
    }

    /// The memory from the first element to the last. Panics unless it was bound to the CPU with `T`'s type.
    pub fn host<T: Element>(&self) -> &'a [T] {
        // SAFETY: a host view borrows its whole aligned span for 'a, and every bit pattern is a valid element.
        unsafe { std::slice::from_raw_parts(self.host_pointer(), self.raw.layout.span()) }
    }
}

impl<const RANK: usize> Output<'_, RANK> {
    /// These positions of each axis. Panics unless they all exist.
    pub fn window(&mut self, spans: [Span; RANK]) -> Output<'_, RANK> {
        let (raw, shape, strides) = self.cut(spans);
        Output { name: self.name, raw, shape, strides, borrow: PhantomData }
    }

    /// The memory from the first element to the last. Panics unless it was bound to the CPU with `T`'s type.
    pub fn host_mut<T: Element>(&mut self) -> &mut [T] {
        // SAFETY: a writable host view borrows its whole aligned span exclusively, and `&mut self` passes that on.
        unsafe { std::slice::from_raw_parts_mut(self.host_pointer(), self.raw.layout.span()) }
    }
}
