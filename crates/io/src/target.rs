//! Where an array is written, and the write that leaves no partial file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytemuck::cast_slice;
use purlin_core::internal::{Dims, element_count, with_float};
use purlin_core::{DType, Element};
use tempfile::NamedTempFile;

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
}

/// What [`Target::write`] did to the values.
#[derive(Debug)]
#[non_exhaustive]
pub struct Written {
    /// The values that became black and white, if a picture's range was stretched.
    pub stretched: Option<[f64; 2]>,
}

impl Target {
    /// Checks, before any long work, that `path` can be written. Its extension, in any letter case, gives the format:
    /// `.npy`, `.npz`, `.safetensors`, `.raw` or `.bin` for bare little-endian values, `.csv` or `.txt` for a table,
    /// or `.png` for a picture of 8 bits a channel.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let checked = || {
            let format = match name::extension(path).as_str() {
                "npy" => Format::Npy,
                "npz" => Format::Npz,
                "csv" => Format::Text { separator: ',' },
                "txt" => Format::Text { separator: ' ' },
                "png" => Format::Png,
                "safetensors" => Format::Safetensors,
                "raw" | "bin" => Format::Raw,
                "" => return Err(unexpected("no extension", EXTENSIONS)),
                other => return Err(unexpected(format_args!("the extension .{other}"), EXTENSIONS)),
            };
            temporary_beside(&followed(path))?;
            Ok(Self { path: path.into(), format, tensor: "values".into(), metadata: Vec::new(), channels_last: false })
        };
        checked().map_err(|fault| fault.while_trying_to("write", path))
    }

    /// The file's path.
    pub fn path(&self) -> &Path {
        &self.path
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

    /// Writes row-major `values` of this shape.
    ///
    /// A picture keeps values from 0 to 255, rounded. If some lie outside, or none is above 1, their range is stretched
    /// from black to white. NaN is black.
    pub fn write<T: Element>(&self, shape: &[usize], values: &[T]) -> Result<Written> {
        if element_count("the shape", shape) != Ok(values.len()) {
            let found = format_args!("{} values", values.len());
            return Err(self.error(unexpected(found, format_args!("those of {}", Dims(shape)))));
        }
        self.check(shape, T::DTYPE)?;
        let mut stretched = None;
        replace(&self.path, |writer| match self.format {
            Format::Npy => Ok(npy::write(writer, shape, values)?),
            Format::Npz => Ok(npz::write(writer, &self.tensor, shape, values)?),
            Format::Safetensors => Ok(safetensors::write(writer, &self.tensor, &self.metadata, shape, values)?),
            Format::Raw => Ok(raw::write(writer, values)?),
            Format::Text { separator } => {
                with_float!(T::DTYPE, F => text::write::<F>(writer, separator, shape, cast_slice(values)), _ => Ok(()))
            }
            Format::Png => {
                let canvas = picture::Canvas::new(shape, self.channels_last)?;
                stretched = with_float!(T::DTYPE, F => canvas.write::<F>(writer, cast_slice(values))?, _ => None);
                Ok(())
            }
        })?;
        Ok(Written { stretched })
    }

    fn error(&self, fault: Fault) -> Error {
        fault.while_trying_to("write", &self.path)
    }
}

/// Checks, before any long work, that [`write_atomically`] could write `path`.
pub fn check_writable(path: &Path) -> Result<()> {
    temporary_beside(&followed(path)).map(drop).map_err(|cause| Fault::from(cause).while_trying_to("write", path))
}

/// Has `write` fill a temporary file, which then replaces `path`. After a failure the old file is still whole.
///
/// Links are followed and permissions kept. A pipe or device cannot be replaced, and is written directly.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    replace(path, |writer| Ok(write(writer)?))
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<(), Fault>) -> Result<()> {
    let replace = |path: PathBuf| {
        let Some(mut temporary) = temporary_beside(&path)? else { return write(&mut File::create(path)?) };
        write(temporary.as_file_mut())?;
        if let Ok(old) = fs::metadata(&path) {
            temporary.as_file().set_permissions(old.permissions())?;
        }
        temporary.as_file().sync_all()?;
        temporary.persist(path).map(drop).map_err(|failure| failure.error.into())
    };
    replace(followed(path)).map_err(|fault| fault.while_trying_to("write", path))
}

fn followed(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

/// A new file on the same file system, so that renaming it is atomic. `None` if `path` is a pipe or device.
fn temporary_beside(path: &Path) -> io::Result<Option<NamedTempFile>> {
    match fs::metadata(path) {
        Ok(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Ok(old) if !old.is_file() => return Ok(None),
        // Renaming would replace it all the same.
        Ok(old) if old.permissions().readonly() => return Err(io::Error::other("the file is read-only")),
        _ => {}
    }
    // Opened by hand for the usual permissions, where tempfile's own are private to the user.
    let create = |temporary: &Path| File::create_new(temporary);
    tempfile::Builder::new().prefix(".purlin-").make_in(path.parent().unwrap_or(Path::new(".")), create).map(Some)
}
