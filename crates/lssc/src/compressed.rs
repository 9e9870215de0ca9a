//! A stashed tensor.
#![forbid(unsafe_code)]

use purlin_core::internal::Input;
use purlin_core::{Buffer, DType, Device, Result, View, ViewMut};

use crate::plan::{DecodePlan, EncodePlan, Operands};
use crate::problem::Lssc;

/// A compressed tensor that owns its words on a device, and knows its shape and type.
///
/// It also keeps a [sign plane](Operands::keep_signs), so that `restored > 0` is exactly `x > 0`.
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
    signs: Option<Buffer<u16>>,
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
        Self::from_words(device, codec, device.zeros(codec.packed_len())?)?.with_signs(device.zeros(codec.signs_len())?)
    }

    /// Adopts words that were encoded before. They must be on `device`, and as many as `codec` packs to.
    ///
    /// The stash has no sign plane, unless [`Self::with_signs`] adds it.
    pub fn from_words(device: &impl Device, codec: &Lssc, words: Buffer<u16>) -> Result<Self> {
        Input::bind("packed", (&words).into(), device, DType::U16, codec.packed_nchw())?;
        Ok(Self { words, signs: None, encoder: codec.plan_encode(device)?, decoder: codec.plan_decode(device)? })
    }

    /// Adopts the sign plane that was made with the words.
    pub fn with_signs(self, signs: Buffer<u16>) -> Result<Self> {
        self.decoder.bind_signs((&signs).into())?;
        Ok(Self { signs: Some(signs), ..self })
    }

    /// Frees the sign plane, a fifth of the stash. This tensor and later ones restore as the plain decoder gives them.
    #[must_use]
    pub fn without_signs(self) -> Self {
        Self { signs: None, ..self }
    }

    /// Replaces the tensor by `x`, without allocating.
    pub fn store<'a>(&mut self, x: impl Into<View<'a>>) -> Result<()> {
        self.encode(x.into(), None)
    }

    /// Like [`Self::store`], and adds to `counter` as [`Operands::count_non_finite`] does.
    pub fn store_counting<'a>(&mut self, x: impl Into<View<'a>>, counter: impl Into<ViewMut<'a>>) -> Result<()> {
        self.encode(x.into(), Some(counter.into()))
    }

    /// Decodes the tensor into `y`, as [`DecodePlan::run_with_signs`] does.
    pub fn restore<'a>(&self, y: impl Into<ViewMut<'a>>) -> Result<()> {
        self.decoder.decode((&self.words).into(), self.signs.as_ref().map(Into::into), y.into())
    }

    /// The codec, which has the shape, the type, the sizes and the ratio.
    pub fn codec(&self) -> &Lssc {
        self.decoder.codec()
    }

    /// The packed tensor.
    pub fn words(&self) -> &Buffer<u16> {
        &self.words
    }

    /// The sign plane, if it is kept.
    pub fn signs(&self) -> Option<&Buffer<u16>> {
        self.signs.as_ref()
    }

    /// The size of the words and the signs.
    pub fn size_bytes(&self) -> usize {
        (self.words.len() + self.signs().map_or(0, Buffer::len)) * size_of::<u16>()
    }

    fn encode(&mut self, x: View<'_>, counter: Option<ViewMut<'_>>) -> Result<()> {
        let mut operands = Operands::new(x, &mut self.words);
        if let Some(signs) = &mut self.signs {
            operands = operands.keep_signs(signs);
        }
        if let Some(counter) = counter {
            operands = operands.count_non_finite(counter);
        }
        self.encoder.run_with(operands)
    }
}
