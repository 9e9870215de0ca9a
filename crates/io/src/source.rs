//! An array that is ready to be read, in whichever format it has.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use purlin_core::Element;
use purlin_core::internal::Dims;

use crate::decode::{Changed, decode};
use crate::error::{Fault, Result, unexpected};
use crate::format::{Format, START_BYTES};
use crate::picture::Picture;
use crate::remarks::Remarks;
use crate::stored::{Encoding, StoredType, check_memory};
use crate::{name, npy, npz, raw, safetensors, text};

pub(crate) type Stream = Box<dyn Read + Send>;

/// An array file whose header has been read and checked against the file's size.
pub struct Source {
    path: PathBuf,
    encoding: Encoding,
    values: Values,
    metadata: BTreeMap<String, String>,
    remarks: Remarks,
    /// The rows and columns of a table of text.
    table_shape: Option<Vec<usize>>,
}

enum Values {
    Stream(Stream),
    Picture(Picture),
}

/// An array's values, in row-major order.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded<T> {
    /// The values.
    pub values: Vec<T>,
    /// How many finite values were too large for `T`, and became infinite.
    pub overflowed: usize,
    /// As [`Changed::rounded`].
    pub rounded: usize,
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").field("path", &self.path).field("encoding", &self.encoding).finish_non_exhaustive()
    }
}

impl Source {
    /// Opens `FILE`, `FILE.npz:NAME`, `FILE.safetensors:NAME`, or raw little-endian values named like `FILE:f32:1x3x4`.
    /// The name may be left out if the archive has one array.
    ///
    /// A picture is `[height, width]` if it is grey and `[3, height, width]` if not, and has its stored values: 0 to
    /// 255, or to 65535. Text is f64, and a table of one row or one column has one axis. Both are decoded here.
    ///
    /// An array has at most 64 axes, a `.npy` header at most 1 MiB, a safetensors header 100 MB, text 16 MiB, and a
    /// picture 2 GiB and 2^28 pixels. An array that was compressed more than 500 times has at most 2 GiB.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let name = name.as_ref();
        let (path, opened) = match (name::split_archive(name), raw::split_name(name)) {
            (Some((path, array)), _) => (path, Self::open_file(path, Some(array))),
            (_, Some((path, stored, shape))) => (path, Self::open_raw(path, stored, shape)),
            _ => (name, Self::open_file(name, None)),
        };
        opened.map(|source| Self { path: path.into(), ..source }).map_err(|fault| fault.while_trying_to("read", path))
    }

    /// Gives a colour picture the axes `[height, width, 3]`. Other arrays stay as they are.
    #[must_use]
    pub fn channels_last(mut self) -> Self {
        if let Values::Picture(picture) = &mut self.values {
            picture.channels_last = true;
            self.encoding.reshape(&picture.shape());
        }
        self
    }

    /// Gives a table of one row or one column both of its axes. Other arrays stay as they are.
    #[must_use]
    pub fn with_rows_and_columns(mut self) -> Self {
        if let Some(shape) = &self.table_shape {
            self.encoding.reshape(shape);
        }
        self
    }

    /// Whether the file is a PNG or a JPEG.
    pub fn is_picture(&self) -> bool {
        matches!(self.values, Values::Picture(_))
    }

    /// What the file's owner may want to be told, such as that headings were skipped. The text may change.
    pub fn notes(&self) -> &[String] {
        &self.remarks.notes
    }

    /// What a picture or a text holds beside the array, such as `transparency` or `headings`. The words may change.
    pub fn left_out(&self) -> &[&'static str] {
        &self.remarks.left_out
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

    /// Reads all values. A floating-point `T` takes any stored type, rounded to nearest; an integer takes only its own.
    ///
    /// An array that is larger than the free memory is refused.
    pub fn read<T: Element>(self) -> Result<Loaded<T>> {
        let len = self.encoding.len();
        let allocate = || {
            check_memory(format_args!("{} as {}", Dims(self.shape()), T::DTYPE), len * size_of::<T>())?;
            bytemuck::allocation::try_zeroed_vec(len).map_err(|()| Fault::System(io::ErrorKind::OutOfMemory.into()))
        };
        let mut values = allocate().map_err(|fault| fault.while_trying_to("read", &self.path))?;
        let Changed { overflowed, rounded } = self.read_counting(&mut values)?;
        Ok(Loaded { values, overflowed, rounded })
    }

    /// Like [`read`](Self::read), into a slice of the array's length. Returns [`Loaded::overflowed`].
    pub fn read_into<T: Element>(self, values: &mut [T]) -> Result<usize> {
        self.read_counting(values).map(|changed| changed.overflowed)
    }

    /// Like [`read_into`](Self::read_into), and counts the rounded values too.
    pub fn read_counting<T: Element>(self, values: &mut [T]) -> Result<Changed> {
        let result = match self.values {
            _ if values.len() != self.encoding.len() => {
                Err(unexpected(format_args!("{} values", self.encoding.len()), values.len()))
            }
            Values::Stream(mut stream) => decode(&self.encoding, &mut stream, values),
            Values::Picture(picture) => decode(&self.encoding, &mut &picture.into_values()[..], values),
        };
        result.map_err(|fault| fault.while_trying_to("read", &self.path))
    }

    fn new(encoding: Encoding, values: Values) -> Self {
        Self {
            path: PathBuf::new(),
            encoding,
            values,
            metadata: BTreeMap::new(),
            remarks: Remarks::default(),
            table_shape: None,
        }
    }

    fn open_file(path: &Path, array: Option<&str>) -> Result<Self, Fault> {
        let (file, mut start) = (File::open(path)?, Vec::new());
        (&file).take(START_BYTES).read_to_end(&mut start)?;
        match Format::detect(&start, &name::extension(path))? {
            Format::Npz => npz::open(file, array).map(|(encoding, stream)| Self::new(encoding, Values::Stream(stream))),
            Format::Safetensors => Self::open_safetensors(&start, file, array),
            _ if array.is_some() => Err(unexpected("one array without a name", "an archive, since a name was given")),
            Format::Npy => Self::open_npy(&start, file),
            Format::Png => {
                Self::of_picture(Picture::from_png(&whole(start, file, "a picture", Picture::MAX_FILE_BYTES)?)?)
            }
            Format::Jpeg => {
                Self::of_picture(Picture::from_jpeg(&whole(start, file, "a picture", Picture::MAX_FILE_BYTES)?)?)
            }
            Format::Text => Self::of_text(text::parse(&whole(start, file, "text", text::MAX_FILE_BYTES)?)?),
        }
    }

    fn open_npy(start: &[u8], mut file: File) -> Result<Self, Fault> {
        let encoding = npy::read_header(&mut start.chain(&file))?;
        // As in NumPy, more may follow: several arrays can be saved to one file.
        match bytes_left(&mut file)? {
            Some(left) if left < encoding.bytes() => Err(encoding.wrong_size(left)),
            _ => Ok(Self::new(encoding, Values::Stream(Box::new(file)))),
        }
    }

    fn open_safetensors(start: &[u8], mut file: File, tensor: Option<&str>) -> Result<Self, Fault> {
        let header = safetensors::read_header(&mut start.chain(&file))?;
        let (encoding, offset) = header.find(tensor)?;
        match bytes_left(&mut file)?.map(|left| left.saturating_sub(offset)) {
            Some(left) if left < encoding.bytes() => return Err(encoding.wrong_size(left)),
            Some(left) if left > 0 => file.seek_relative(offset as i64)?,
            _ => drop(io::copy(&mut (&file).take(offset), &mut io::sink())?),
        }
        Ok(Self { metadata: header.metadata, ..Self::new(encoding, Values::Stream(Box::new(file))) })
    }

    fn open_raw(path: &Path, stored: &str, shape: &str) -> Result<Self, Fault> {
        let (mut file, encoding) = (File::open(path)?, raw::encoding(stored, shape)?);
        match bytes_left(&mut file)? {
            Some(left) if left != encoding.bytes() => Err(encoding.wrong_size(left)),
            _ => Ok(Self::new(encoding, Values::Stream(Box::new(file)))),
        }
    }

    fn of_picture(picture: Picture) -> Result<Self, Fault> {
        Ok(Self { remarks: picture.remarks(), ..Self::new(picture.encoding()?, Values::Picture(picture)) })
    }

    fn of_text(text::Parsed { shape, values, is_table, remarks }: text::Parsed) -> Result<Self, Fault> {
        let table_shape = is_table.then(|| shape.clone());
        let shape = if is_table && shape.contains(&1) { vec![values.len()] } else { shape };
        let bytes: Vec<u8> = values.into_iter().flat_map(f64::to_le_bytes).collect();
        let values = Values::Stream(Box::new(io::Cursor::new(bytes)));
        let mut encoding = Encoding::new(StoredType::F64, shape)?;
        encoding.was_decimal = true;
        Ok(Self { remarks, table_shape, ..Self::new(encoding, values) })
    }
}

/// `start` and the rest of `file`.
fn whole(mut start: Vec<u8>, file: File, kind: &str, max_bytes: u64) -> Result<Vec<u8>, Fault> {
    let is_too_long = file.metadata()?.len() > max_bytes || {
        file.take(max_bytes).read_to_end(&mut start)?;
        start.len() as u64 > max_bytes
    };
    if is_too_long {
        return Err(unexpected("a longer file", format_args!("at most {} MiB for {kind}; use .npy", max_bytes >> 20)));
    }
    Ok(start)
}

/// A pipe has no size, and is found to be cut off only when it is read.
fn bytes_left(file: &mut File) -> io::Result<Option<u64>> {
    let metadata = file.metadata()?;
    metadata.is_file().then(|| Ok(metadata.len().saturating_sub(file.stream_position()?))).transpose()
}
