//! A file that an array is written to, in the format of its extension.

use std::path::{Path, PathBuf};

use bytemuck::cast_slice;
use purlin_core::internal::{Dims, element_count, with_float};
use purlin_core::{DType, Element};

use crate::destination::Destination;
use crate::error::{Error, Fault, Result, unexpected};
use crate::{name, npy, npz, picture, raw, safetensors, text};

const EXTENSIONS: &str = ".npy, .npz, .safetensors, .raw, .bin, .csv, .txt or .png";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    Npy,
    Npz,
    Safetensors,
    Raw,
    Text { separator: char },
    Png,
}

/// A file that an array can be written to.
#[derive(Debug, Clone)]
pub struct Target {
    path: PathBuf,
    format: Format,
    tensor: String,
    metadata: Vec<(String, String)>,
    channels_last: bool,
    range: Option<[f64; 2]>,
}

/// What [`Target::write`] did to the values.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Written {
    /// The values that became black and white, if a picture's range was stretched.
    pub stretched: Option<[f64; 2]>,
    /// How many values lay beyond a picture's black or white.
    pub clipped: usize,
}

impl Target {
    /// Checks, before any long work, that `path` can be written. Its extension, in any letter case, gives the format:
    /// `.npy`, `.npz`, `.safetensors`, `.raw` or `.bin` for bare little-endian values, `.csv` or `.txt` for a table,
    /// or `.png` for a picture of 8 bits a channel.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let refusal = |found: &str| unexpected(found, EXTENSIONS).while_trying_to("write", path);
        let format = match name::extension(path).as_str() {
            "npy" => Format::Npy,
            "npz" => Format::Npz,
            "csv" => Format::Text { separator: ',' },
            "txt" => Format::Text { separator: ' ' },
            "png" => Format::Png,
            "safetensors" => Format::Safetensors,
            "raw" | "bin" => Format::Raw,
            "" => return Err(refusal("no extension")),
            other => return Err(refusal(&format!("the extension .{other}"))),
        };
        Destination::new(path)?;
        let (tensor, metadata) = ("values".into(), Vec::new());
        Ok(Self { path: path.into(), format, tensor, metadata, channels_last: false, range: None })
    }

    /// The file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the file is a PNG.
    pub fn is_picture(&self) -> bool {
        self.format == Format::Png
    }

    /// Whether the format keeps what [`Self::described`] is given.
    pub fn keeps_metadata(&self) -> bool {
        self.format == Format::Safetensors
    }

    /// Gives the array this name instead of `values`, and the file this metadata, where the format has them.
    #[must_use]
    pub fn described(self, tensor: &str, metadata: Vec<(String, String)>) -> Self {
        Self { tensor: tensor.into(), metadata, ..self }
    }

    /// Takes a picture's axes as `[height, width, channels]` instead of `[channels, height, width]`.
    #[must_use]
    pub fn channels_last(self) -> Self {
        Self { channels_last: true, ..self }
    }

    /// Shows the first of these values as a picture's black and the second as its white, and clips what lies beyond.
    /// Both are finite, and the first is the lower. Other formats refuse a range.
    pub fn with_range(self, range @ [low, high]: [f64; 2]) -> Result<Self> {
        let found = format_args!("the range {low:?}:{high:?}");
        if !self.is_picture() {
            return Err(self.error(unexpected(found, "none, since only a .png has one")));
        }
        if !(low.is_finite() && high.is_finite() && low < high) {
            return Err(self.error(unexpected(found, "finite ends, the lower one first")));
        }
        Ok(Self { range: Some(range), ..self })
    }

    /// The type in which elements of `dtype` are written: their own, or f32 for bf16 in NumPy's formats.
    pub fn stored_dtype(&self, dtype: DType) -> DType {
        if matches!((self.format, dtype), (Format::Npy | Format::Npz, DType::BF16)) { DType::F32 } else { dtype }
    }

    /// Checks, before any long work, that the format can hold such an array. Only tables and pictures refuse any.
    pub fn check(&self, shape: &[usize], dtype: DType) -> Result<()> {
        let checked = match self.format {
            Format::Text { .. } | Format::Png if !dtype.is_float() => {
                Err(unexpected(format_args!("elements of {dtype}"), "floating-point ones for this format"))
            }
            Format::Text { .. } => text::columns(shape).map(drop),
            Format::Png => picture::Canvas::new(shape, self.channels_last).map(drop),
            _ => Ok(()),
        };
        checked.map_err(|fault| self.error(fault))
    }

    /// Writes row-major `values` of this shape, in place of all that the file held.
    ///
    /// Without [a range](Self::with_range), a picture keeps values from 0 to 255, rounded, if they are whole numbers
    /// that reach above 1, or span at least 64 shades. Any others are stretched from black to white. NaN is black.
    pub fn write<T: Element>(&self, shape: &[usize], values: &[T]) -> Result<Written> {
        if element_count("the shape", shape) != Ok(values.len()) {
            let found = format_args!("{} values", values.len());
            return Err(self.error(unexpected(found, format_args!("those of {}", Dims(shape)))));
        }
        self.check(shape, T::DTYPE)?;
        let mut written = Written::default();
        Destination::new(&self.path)?.fill(|writer| match self.format {
            Format::Npy => Ok(npy::write(writer, shape, values)?),
            Format::Npz => Ok(npz::write(writer, &self.tensor, shape, values)?),
            Format::Safetensors => Ok(safetensors::write(writer, &self.tensor, &self.metadata, shape, values)?),
            Format::Raw => Ok(raw::write(writer, values)?),
            Format::Text { separator } => {
                with_float!(T::DTYPE, F => text::write::<F>(writer, separator, shape, cast_slice(values)), _ => Ok(()))
            }
            Format::Png => {
                let canvas = picture::Canvas::new(shape, self.channels_last)?;
                with_float!(T::DTYPE, F => written = canvas.write::<F>(writer, cast_slice(values), self.range)?, _ => ());
                Ok(())
            }
        })?;
        Ok(written)
    }

    fn error(&self, fault: Fault) -> Error {
        fault.while_trying_to("write", &self.path)
    }
}
