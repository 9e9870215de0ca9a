//! Operands among guard zones, which show stray reads and writes without a sanitizer.
#![forbid(unsafe_code)]

use purlin_core::internal::{Dims, element_count, invalid, too_large};
use purlin_core::{DType, Device, View, ViewMut};

use crate::error::{Error, Result};
use crate::values::{DeviceValues, Values, WHOLE_ELEMENTS};

/// A multiple of every alignment that a kernel may test for, so that only `misaligned` moves an operand off it.
const GUARD_BYTES: usize = 4096;

/// Cut to any floating-point type, this is a NaN that arithmetic does not produce.
pub(crate) const POISON: u64 = 0xfff5_fff5_fff5_fff5;
/// Around inputs: a NaN, which spreads to the outputs if it is used.
const INPUT_GUARD: u64 = u64::MAX;
/// Around outputs: unlike an input's guard, so that copying from guard to guard shows.
const OUTPUT_GUARD: u64 = 0xfff3_fff3_fff3_fff3;

/// Where an operand's elements lie. The default is row-major, without gaps, and aligned to at least 64 bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    shape: Vec<usize>,
    strides: Vec<usize>,
    misalignment: usize,
}

impl Placement {
    /// An operand of this shape.
    pub fn new(shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), strides: vec![0; shape.len()], misalignment: 0 }.padded(&[])
    }

    /// Uses these steps, in elements. Where an input's elements coincide, the last of their values counts.
    #[must_use]
    pub fn strides(self, strides: &[usize]) -> Self {
        Self { strides: strides.to_vec(), ..self }
    }

    /// Row-major, with `gaps[axis]` unused elements added to the step of each of the first axes.
    #[must_use]
    pub fn padded(mut self, gaps: &[usize]) -> Self {
        let mut inner = 1usize;
        for (axis, (stride, size)) in self.strides.iter_mut().zip(&self.shape).enumerate().rev() {
            *stride = inner.saturating_add(gaps.get(axis).copied().unwrap_or(0));
            inner = stride.saturating_mul(*size.max(&1));
        }
        self
    }

    /// Starts this many elements past an aligned address.
    #[must_use]
    pub fn misaligned(self, elements: usize) -> Self {
        Self { misalignment: elements, ..self }
    }

    /// Elements from the aligned address to just past the last one.
    fn reach(&self) -> Option<usize> {
        let add = |reach: usize, (size, stride): (&usize, &usize)| {
            reach.checked_add(size.saturating_sub(1).checked_mul(*stride)?)
        };
        self.shape.iter().zip(&self.strides).try_fold(self.misalignment.checked_add(1)?, add)
    }

    /// Calls `visit` with each element's row-major index and its offset, counted from `start`.
    fn for_each(&self, start: usize, mut visit: impl FnMut(usize, usize)) {
        let (mut position, mut offset) = (vec![0; self.shape.len()], start);
        for index in 0..self.shape.iter().product() {
            visit(index, offset);
            for ((at, size), stride) in position.iter_mut().zip(&self.shape).zip(&self.strides).rev() {
                if *at + 1 < *size {
                    (*at, offset) = (*at + 1, offset + stride);
                    break;
                }
                (*at, offset) = (0, offset - *at * stride);
            }
        }
    }
}

/// An operand on a device, with guards before it, after it and in its gaps.
#[derive(Debug)]
pub struct Guarded {
    placement: Placement,
    /// The offset of the first element.
    start: usize,
    /// What was uploaded, guards included.
    before: Values,
    on_device: DeviceValues,
}

impl Guarded {
    /// An operand that holds `values`, in row-major order, with NaN all around them.
    pub fn input(device: &impl Device, values: &Values, placement: &Placement) -> Result<Self> {
        if values.len() != element_count("the shape", &placement.shape)? {
            let expected = format_args!("that of {}", Dims(&placement.shape));
            return Err(invalid("the number of values", values.len(), expected).into());
        }
        Self::new(device, values.dtype(), placement, INPUT_GUARD, |index| values.bits(index))
    }

    /// An operand that is full of poison: a NaN which the comparisons report as never written.
    pub fn output(device: &impl Device, dtype: DType, placement: &Placement) -> Result<Self> {
        let mut output = Self::new(device, dtype, placement, OUTPUT_GUARD, |_| POISON)?;
        output.on_device.view_mut().strided(output.start, &placement.shape, &placement.strides)?;
        Ok(output)
    }

    fn new(
        device: &impl Device,
        dtype: DType,
        placement: &Placement,
        guard: u64,
        bits: impl Fn(usize) -> u64,
    ) -> Result<Self> {
        let guard_len = GUARD_BYTES / dtype.size_bytes();
        let len = placement.reach().and_then(|reach| reach.checked_add(2 * guard_len));
        let len = len.ok_or_else(|| too_large("the operand", format_args!("{placement:?}"), "the address space"))?;
        let (mut before, start) = (Values::zeros(dtype, len)?, guard_len + placement.misalignment);
        before.view().strided(start, &placement.shape, &placement.strides)?;
        (0..len).for_each(|offset| before.set_bits(offset, guard));
        placement.for_each(start, |index, offset| before.set_bits(offset, bits(index)));
        Ok(Self { placement: placement.clone(), start, on_device: before.upload(device)?, before })
    }

    /// The operand, with its shape and strides.
    pub fn view(&self) -> View<'_> {
        self.on_device.view().strided(self.start, &self.placement.shape, &self.placement.strides).expect(WHOLE_ELEMENTS)
    }

    /// The operand, to write. Panics on an input whose elements coincide.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let view = self.on_device.view_mut().strided(self.start, &self.placement.shape, &self.placement.strides);
        view.expect("an operand that is written has no element twice")
    }

    /// Waits for the device and returns the elements in row-major order. It is an error if a guard was written.
    pub fn read(&self) -> Result<Values> {
        let mut after = self.on_device.read()?;
        let mut values = Values::zeros(after.dtype(), self.placement.shape.iter().product())?;
        self.placement.for_each(self.start, |index, offset| values.set_bits(index, after.bits(offset)));
        self.placement.for_each(self.start, |_, offset| after.set_bits(offset, self.before.bits(offset)));
        self.check_same(&after, "guard elements").map(|()| values)
    }

    /// Waits for the device. It is an error if an element or a guard has changed.
    pub fn check_untouched(&self) -> Result<()> {
        self.check_same(&self.on_device.read()?, "elements in or around an input")
    }

    fn check_same(&self, after: &Values, what: &str) -> Result<()> {
        if *after == self.before {
            return Ok(());
        }
        let changed = || (0..after.len()).filter(|&offset| after.bits(offset) != self.before.bits(offset));
        let describe = |offset| format!("{} at offset {}", after.get(offset), offset as isize - self.start as isize);
        let first: Vec<String> = changed().take(4).map(describe).collect();
        let (count, shape, strides) = (changed().count(), Dims(&self.placement.shape), &self.placement.strides);
        Err(Error::wrong(format_args!(
            "{count} {what} were written ({shape}, strides {strides:?}): {}",
            first.join(", ")
        )))
    }
}
