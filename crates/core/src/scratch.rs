//! A plan's working memory, its own or the caller's.

use crate::device::Device;
use crate::element::DType;
use crate::error::{Result, invalid};
use crate::memory::Memory;
use crate::operand::check_place;
use crate::options::PlanOptions;
use crate::view::{RawView, ViewMut};

const ALIGNMENT: usize = 256;

/// Working memory whose contents mean nothing from one run to the next.
#[derive(Debug)]
pub struct Scratch {
    needed_bytes: usize,
    /// Empty if the caller supplies the scratch.
    owned: Memory,
}

impl Scratch {
    /// Allocates `bytes`, unless `options` leave that to the caller.
    pub fn new(device: &impl Device, bytes: usize, options: &PlanOptions) -> Result<Self> {
        let owned = Memory::zeroed(device, if options.caller_scratch { 0 } else { Self::padded(bytes) })?;
        Ok(Self { needed_bytes: bytes, owned })
    }

    fn padded(bytes: usize) -> usize {
        if bytes == 0 { 0 } else { bytes.saturating_add(ALIGNMENT) }
    }

    /// The size to ask of a caller, which leaves room to align any address.
    pub fn bytes(&self) -> usize {
        Self::padded(self.needed_bytes)
    }

    /// The bytes for one run, aligned to 256: from `supplied` if there is one, else the plan's own.
    pub fn get<'a>(&'a mut self, supplied: Option<ViewMut<'a>>) -> Result<ViewMut<'a>> {
        let (needed_bytes, asked_bytes, place) = (self.needed_bytes, self.bytes(), self.owned.device().place());
        let raw = supplied.unwrap_or_else(|| self.owned.view_mut()).raw;
        check_place("scratch", raw.place, place)?;
        let bytes = raw.contiguous_len()? * raw.dtype.size_bytes();
        if bytes < asked_bytes {
            return Err(invalid("scratch", format_args!("{bytes} bytes"), format_args!("at least {asked_bytes}")));
        }
        Ok(ViewMut::new(RawView::flat(place, raw.address.next_multiple_of(ALIGNMENT as u64), DType::U8, needed_bytes)))
    }
}

/// The first `len` elements of a contiguous view, and the rest.
pub fn split(view: ViewMut<'_>, len: usize) -> Result<[ViewMut<'_>; 2]> {
    let (rest, twin) = (view.len().saturating_sub(len), ViewMut::new(view.raw));
    Ok([view.slice(0, len)?, twin.slice(len, rest)?])
}
