//! A stashed tensor.
#![forbid(unsafe_code)]

use purlin_core::internal::Input;
use purlin_core::{Buffer, DType, Device, Result, View, ViewMut};

use crate::plan::{DecodePlan, EncodePlan, Operands};
use crate::problem::Lssc;

/// A compressed tensor that owns its words on a device, and knows its shape and type.
///
/// ```
/// use purlin_lssc::{AnyDevice, DType, Device, Lssc};
///
/// let device = AnyDevice::auto();
/// let x = device.upload(&[0.5f32; 2 * 7 * 7])?;
/// let stash = Lssc::new(&[2, 7, 7])?.dtype(DType::F32)?.compress(&device, &x)?;
/// drop(x);
/// assert_eq!((stash.codec().packed_bytes(), stash.codec().ratio()), (64, 6.125));
///
/// let mut y = device.zeros::<f32>(2 * 7 * 7)?;
/// stash.restore(&mut y)?;
/// assert_eq!(y.to_vec()?, [0.5; 2 * 7 * 7]);
/// # Ok::<(), purlin_lssc::Error>(())
/// ```
#[derive(Debug)]
pub struct Compressed {
    words: Buffer<u16>,
    encoder: EncodePlan,
    decoder: DecodePlan,
}

impl Lssc {
    /// Encodes `x` into new memory on `device`. On a GPU this only queues the work.
    pub fn compress<'a>(&self, device: &impl Device, x: impl Into<View<'a>>) -> Result<Compressed> {
        let mut compressed = Compressed::zeros(device, self)?;
        compressed.store(x).map(|()| compressed)
    }
}

impl Compressed {
    /// Room for one tensor, which restores to zeros until one is stored.
    pub fn zeros(device: &impl Device, codec: &Lssc) -> Result<Self> {
        Self::from_words(device, codec, device.zeros(codec.packed_len())?)
    }

    /// Adopts words that were encoded before. They must be on `device`, and as many as `codec` packs to.
    pub fn from_words(device: &impl Device, codec: &Lssc, words: Buffer<u16>) -> Result<Self> {
        Input::bind("packed", (&words).into(), device, DType::U16, codec.packed_nchw())?;
        Ok(Self { words, encoder: codec.plan_encode(device)?, decoder: codec.plan_decode(device)? })
    }

    /// Replaces the tensor by `x`, without allocating.
    pub fn store<'a>(&mut self, x: impl Into<View<'a>>) -> Result<()> {
        self.encoder.run(x.into(), &mut self.words)
    }

    /// Like [`Self::store`], and adds to `counter` as [`Operands::count_non_finite`] does.
    pub fn store_counting<'a>(&mut self, x: impl Into<View<'a>>, counter: impl Into<ViewMut<'a>>) -> Result<()> {
        self.encoder.run_with(Operands::new(x.into(), &mut self.words).count_non_finite(counter.into()))
    }

    /// Decodes the tensor into `y`, as [`DecodePlan::run`] does.
    pub fn restore<'a>(&self, y: impl Into<ViewMut<'a>>) -> Result<()> {
        self.decoder.decode((&self.words).into(), y.into())
    }

    /// The codec, which has the shape, the type, the sizes and the ratio.
    pub fn codec(&self) -> &Lssc {
        self.decoder.codec()
    }

    /// The packed tensor.
    pub fn words(&self) -> &Buffer<u16> {
        &self.words
    }
}
