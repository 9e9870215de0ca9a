//! An array that is ready to be read, in whichever format it has.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use purlin_core::Element;

use crate::decode::decode;
use crate::error::{Fault, Result, unexpected};
use crate::stored::{Encoding, StoredType};
use crate::{npy, raw, safetensors};

/// An array file whose header has been read and checked against the file's size.
pub struct Source {
    path: PathBuf,
    encoding: Encoding,
    metadata: BTreeMap<String, String>,
    values: Box<dyn Read + Send>,
}

/// An array's values, in row-major order.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded<T> {
    /// The values.
    pub values: Vec<T>,
    /// How many finite values were too large for `T`, and became infinite.
    pub overflowed: usize,
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").field("path", &self.path).field("encoding", &self.encoding).finish_non_exhaustive()
    }
}

impl Source {
    /// Opens `FILE.safetensors[:NAME]`, raw little-endian values named like `FILE:f32:1x3x4`, or else a `.npy` file,
    /// whatever its extension. The name may be left out if the file has one tensor.
    ///
    /// An array has at most 64 axes, a `.npy` header at most 1 MiB, and a safetensors header 100 MB.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let name = name.as_ref();
        let mut metadata = BTreeMap::new();
        let (path, opened) = match (raw::split_name(name), safetensors::split_name(name)) {
            (_, Some((path, tensor))) => (path, open_safetensors(path, tensor, &mut metadata)),
            (Some((path, stored, shape)), _) => (path, open_raw(path, stored, shape)),
            _ => (name, open_npy(name)),
        };
        let (encoding, file) = opened.map_err(|fault| fault.while_trying_to("read", path))?;
        Ok(Self { path: path.into(), encoding, metadata, values: Box::new(file) })
    }

    /// The file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size of each axis; none for a scalar.
    pub fn shape(&self) -> &[usize] {
        self.encoding.shape()
    }

    /// The type of the elements in the file.
    pub fn stored_type(&self) -> StoredType {
        self.encoding.stored
    }

    /// The text that a safetensors file has under this key of its `__metadata__`. Other formats have none.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    /// Whether the file has any [`metadata`](Self::metadata).
    pub fn has_metadata(&self) -> bool {
        !self.metadata.is_empty()
    }

    /// Reads all values. A floating-point `T` takes any stored type, rounded to nearest; an integer takes only its own.
    pub fn read<T: Element>(self) -> Result<Loaded<T>> {
        let out_of_memory = |()| Fault::from(io::Error::from(io::ErrorKind::OutOfMemory));
        let values = bytemuck::allocation::try_zeroed_vec(self.encoding.len()).map_err(out_of_memory);
        let mut values = values.map_err(|fault| fault.while_trying_to("read", &self.path))?;
        let overflowed = self.read_into(&mut values)?;
        Ok(Loaded { values, overflowed })
    }

    /// Like [`read`](Self::read), into a slice of the array's length. Returns [`Loaded::overflowed`].
    pub fn read_into<T: Element>(mut self, values: &mut [T]) -> Result<usize> {
        let result = if values.len() == self.encoding.len() {
            decode(&self.encoding, &mut self.values, values)
        } else {
            Err(unexpected(format_args!("{} values", self.encoding.len()), values.len()))
        };
        result.map_err(|fault| fault.while_trying_to("read", &self.path))
    }
}

fn open_npy(path: &Path) -> Result<(Encoding, File), Fault> {
    let mut file = File::open(path)?;
    let encoding = npy::read_header(&mut file)?;
    // As in NumPy, more may follow: several arrays can be saved to one file.
    match bytes_left(&mut file)? {
        Some(left) if left < encoding.bytes() => Err(encoding.wrong_size(left)),
        _ => Ok((encoding, file)),
    }
}

fn open_safetensors(
    path: &Path,
    tensor: Option<&str>,
    metadata: &mut BTreeMap<String, String>,
) -> Result<(Encoding, File), Fault> {
    let mut file = File::open(path)?;
    let header = safetensors::read_header(&mut file)?;
    let (encoding, offset) = header.find(tensor)?;
    match bytes_left(&mut file)?.map(|left| left.saturating_sub(offset)) {
        Some(left) if left < encoding.bytes() => return Err(encoding.wrong_size(left)),
        Some(left) if left > 0 => file.seek_relative(offset as i64)?,
        _ => drop(io::copy(&mut (&file).take(offset), &mut io::sink())?),
    }
    *metadata = header.metadata;
    Ok((encoding, file))
}

fn open_raw(path: &Path, stored: &str, shape: &str) -> Result<(Encoding, File), Fault> {
    let (mut file, encoding) = (File::open(path)?, raw::encoding(stored, shape)?);
    match bytes_left(&mut file)? {
        Some(left) if left != encoding.bytes() => Err(encoding.wrong_size(left)),
        _ => Ok((encoding, file)),
    }
}

/// A pipe has no size, and is found to be cut off only when it is read.
fn bytes_left(file: &mut File) -> io::Result<Option<u64>> {
    let metadata = file.metadata()?;
    metadata.is_file().then(|| Ok(metadata.len().saturating_sub(file.stream_position()?))).transpose()
}
