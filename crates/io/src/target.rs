//! Where an array is written, and the write that leaves no partial file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use purlin_core::internal::{Dims, element_count};
use purlin_core::{DType, Element};
use tempfile::NamedTempFile;

use crate::error::{Fault, Result, unexpected};
use crate::{npy, raw, safetensors};

const EXTENSIONS: &str = ".npy, .safetensors, .raw or .bin";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    Npy,
    Safetensors,
    Raw,
}

/// A file that an array can be written to.
#[derive(Debug, Clone)]
pub struct Target {
    path: PathBuf,
    format: Format,
    tensor: String,
    metadata: Vec<(String, String)>,
}

impl Target {
    /// Checks, before any long work, that `path` can be written. Its extension, in any letter case, gives the format:
    /// `.npy`, `.safetensors`, or `.raw` or `.bin` for bare little-endian values.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let checked = || {
            let format = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
                "npy" => Format::Npy,
                "safetensors" => Format::Safetensors,
                "raw" | "bin" => Format::Raw,
                "" => return Err(unexpected("no extension", EXTENSIONS)),
                other => return Err(unexpected(format_args!("the extension .{other}"), EXTENSIONS)),
            };
            temporary_beside(&followed(path))?;
            Ok(Self { path: path.into(), format, tensor: "values".into(), metadata: Vec::new() })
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
    pub fn described(self, tensor: &str, metadata: Vec<(String, String)>) -> Self {
        Self { tensor: tensor.into(), metadata, ..self }
    }

    /// The type in which elements of `dtype` are written: their own, or f32 for bf16 where the format lacks it.
    pub fn stored_dtype(&self, dtype: DType) -> DType {
        if (self.format, dtype) == (Format::Npy, DType::BF16) { DType::F32 } else { dtype }
    }

    /// Writes row-major `values` of this shape.
    pub fn write<T: Element>(&self, shape: &[usize], values: &[T]) -> Result<()> {
        if element_count("the shape", shape) != Ok(values.len()) {
            let fault = unexpected(format_args!("{} values", values.len()), format_args!("those of {}", Dims(shape)));
            return Err(fault.while_trying_to("write", &self.path));
        }
        write_atomically(&self.path, |writer| match self.format {
            Format::Npy => npy::write(writer, shape, values),
            Format::Safetensors => safetensors::write(writer, &self.tensor, &self.metadata, shape, values),
            Format::Raw => raw::write(writer, values),
        })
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
    let replace = |path: PathBuf| {
        let Some(mut temporary) = temporary_beside(&path)? else { return write(&mut File::create(path)?) };
        write(temporary.as_file_mut())?;
        if let Ok(old) = fs::metadata(&path) {
            temporary.as_file().set_permissions(old.permissions())?;
        }
        temporary.as_file().sync_all()?;
        temporary.persist(path).map(drop).map_err(|failure| failure.error)
    };
    replace(followed(path)).map_err(|cause| Fault::from(cause).while_trying_to("write", path))
}

fn followed(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

/// A new file on the same file system, so that renaming it is atomic. `None` if `path` is a pipe or device.
fn temporary_beside(path: &Path) -> io::Result<Option<NamedTempFile>> {
    match fs::metadata(path) {
        Ok(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Ok(old) if !old.is_file() => return Ok(None),
        _ => {}
    }
    // Opened by hand for the usual permissions, where tempfile's own are private to the user.
    let create = |temporary: &Path| File::create_new(temporary);
    tempfile::Builder::new().prefix(".purlin-").make_in(path.parent().unwrap_or(Path::new(".")), create).map(Some)
}
