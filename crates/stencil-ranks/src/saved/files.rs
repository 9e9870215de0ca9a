//! The files of a saved state: a safetensors file for each slab, and `state.json`, which lists them.
//!
//! Each save has a new number in its slabs' names, and ends by renaming its list. So the last list is always whole, and
//! so are its files.
#![forbid(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use safetensors::tensor::{Dtype, Metadata, TensorView};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const FORMAT: &str = "purlin-stencil-state";
const VERSION: u64 = 1;
const LIST: &str = "state.json";
/// Each such block has a checksum, so that a part of a file can be read and checked.
const BLOCK_BYTES: usize = 1 << 20;

pub(super) fn refusal<E: ToString>(path: &Path) -> impl Fn(E) -> Error {
    move |reason| Error::Saved { path: path.into(), reason: reason.to_string() }
}

/// What every version starts with.
#[derive(Serialize, Deserialize)]
struct Head {
    format: String,
    version: u64,
}

/// What a run must have in common with the state that it resumes.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Contents {
    pub(super) dtype: String,
    pub(super) grid: Vec<usize>,
    pub(super) batch: Option<usize>,
    /// Each one's name and levels.
    pub(super) fields: Vec<(String, usize)>,
    pub(super) parameters: usize,
    pub(super) sources: usize,
    pub(super) receivers: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) planes: Range<usize>,
    bytes: u64,
    /// The CRC-32 of each block.
    checksums: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct List {
    #[serde(flatten)]
    head: Head,
    pub(super) number: u64,
    pub(super) contents: Contents,
    pub(super) slabs: Vec<Entry>,
}

pub(super) fn list_path(folder: &Path) -> PathBuf {
    folder.join(LIST)
}

fn slab_name(number: u64, rank: usize) -> String {
    format!("slab-{number}-{rank}.safetensors")
}

/// The number of the save that wrote a file of this name.
fn number_of(name: &str) -> Option<u64> {
    let (number, rank) = name.strip_prefix("slab-")?.split_once('.')?.0.split_once('-')?;
    let (number, rank) = (number.parse().ok()?, rank.parse().ok()?);
    [slab_name(number, rank), slab_name(number, rank) + ".new"].contains(&name.into()).then_some(number)
}

/// Returns once the bytes are on the disk, under a name that never has a part of them.
fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let new = path.with_added_extension("new");
        let mut file = File::create(&new)?;
        io::Write::write_all(&mut file, bytes).and_then(|()| file.sync_all())?;
        fs::rename(new, path)?;
        File::open(path.with_file_name("."))?.sync_all()
    };
    write().map_err(refusal(path))
}

impl List {
    /// None if the folder has none.
    pub(super) fn read(folder: &Path) -> Result<Option<Self>> {
        let path = list_path(folder);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(refusal(&path))?,
        };
        let damaged = |error| refusal(&path)(format!("it is damaged, or lists no saved state: {error}"));
        let Head { format, version } = serde_json::from_slice(&text).map_err(damaged)?;
        if (&format[..], version) != (FORMAT, VERSION) {
            return Err(refusal(&path)(format!("it is version {version} of {format:?}, not {VERSION} of {FORMAT:?}")));
        }
        let list: Self = serde_json::from_slice(&text).map_err(damaged)?;
        let follows =
            |end: usize, slab: &Entry| (slab.planes.start == end && end < slab.planes.end).then_some(slab.planes.end);
        if list.slabs.iter().try_fold(0, follows).is_none_or(|end| Some(&end) != list.contents.grid.first()) {
            return Err(refusal(&path)("it is damaged: its slabs do not make up the grid"));
        }
        Ok(Some(list))
    }

    /// Makes these slabs the folder's state, and removes those of other saves.
    pub(super) fn commit(folder: &Path, number: u64, contents: Contents, slabs: Vec<Entry>) -> Result<()> {
        for path in (0..slabs.len()).map(|rank| folder.join(slab_name(number, rank))) {
            File::open(&path)
                .map_err(|error| refusal(&path)(format!("all processes must see the same folder: {error}")))?;
        }
        let list = Self { head: Head { format: FORMAT.into(), version: VERSION }, number, contents, slabs };
        write_whole(&list_path(folder), &serde_json::to_vec(&list).map_err(refusal(folder))?)?;
        for file in fs::read_dir(folder).map_err(refusal(folder))? {
            let path = file.map_err(refusal(folder))?.path();
            if path.file_name().and_then(|name| number_of(name.to_str()?)).is_some_and(|other| other != number) {
                fs::remove_file(&path).map_err(refusal(&path))?;
            }
        }
        Ok(())
    }

    pub(super) fn open(&self, folder: &Path, rank: usize) -> Result<SlabFile<'_>> {
        let (path, entry) = (folder.join(slab_name(self.number, rank)), &self.slabs[rank]);
        let file = File::open(&path).map_err(refusal(&path))?;
        let bytes = file.metadata().map_err(refusal(&path))?.len();
        if bytes != entry.bytes {
            return Err(refusal(&path)(format!(
                "it is damaged: it has {bytes} bytes, but was saved with {}",
                entry.bytes
            )));
        }
        let mut blocks = Blocks { path, file, entry, held: None, block: Vec::new() };
        let header_bytes = u64::from_le_bytes(bytemuck::pod_read_unaligned(&blocks.read(0..8)?)) as usize;
        let start = header_bytes.saturating_add(8);
        let header = serde_json::from_slice(&blocks.read(8..start)?).map_err(refusal(&blocks.path))?;
        Ok(SlabFile { blocks, header, start })
    }
}

pub(super) fn write_slab(
    folder: &Path,
    (number, rank): (u64, usize),
    planes: Range<usize>,
    tensors: Vec<(String, TensorView<'_>)>,
) -> Result<Entry> {
    let path = folder.join(slab_name(number, rank));
    let bytes = safetensors::serialize(tensors, None).map_err(refusal(&path))?;
    fs::create_dir_all(folder).map_err(refusal(folder))?;
    write_whole(&path, &bytes)?;
    Ok(Entry { planes, bytes: bytes.len() as u64, checksums: bytes.chunks(BLOCK_BYTES).map(crc32fast::hash).collect() })
}

/// A file whose bytes are checked as they are read.
struct Blocks<'a> {
    path: PathBuf,
    file: File,
    entry: &'a Entry,
    held: Option<usize>,
    block: Vec<u8>,
}

impl Blocks<'_> {
    fn read(&mut self, range: Range<usize>) -> Result<Vec<u8>> {
        let damaged = |reason| refusal(&self.path)(format!("it is damaged: {reason}"));
        if range.end as u64 > self.entry.bytes {
            return Err(damaged("it ends too early".into()));
        }
        let mut bytes = Vec::with_capacity(range.len());
        while bytes.len() < range.len() {
            let at = range.start + bytes.len();
            let (index, start) = (at / BLOCK_BYTES, at - at % BLOCK_BYTES);
            if self.held != Some(index) {
                self.held = None;
                self.block.resize(BLOCK_BYTES.min(self.entry.bytes as usize - start), 0);
                let read =
                    self.file.seek(SeekFrom::Start(start as u64)).and_then(|_| self.file.read_exact(&mut self.block));
                read.map_err(refusal(&self.path))?;
                if self.entry.checksums.get(index) != Some(&crc32fast::hash(&self.block)) {
                    return Err(damaged(format!("the block at byte {start} does not match its checksum")));
                }
                self.held = Some(index);
            }
            bytes.extend(&self.block[at - start..self.block.len().min(range.end - start)]);
        }
        Ok(bytes)
    }
}

pub(super) struct SlabFile<'a> {
    blocks: Blocks<'a>,
    header: Metadata,
    /// Of the tensors' bytes.
    start: usize,
}

impl SlabFile<'_> {
    /// None if there is no such tensor.
    pub(super) fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.header.info(name).map(|info| info.shape.clone())
    }

    /// These elements of a tensor, which must have this type and shape.
    pub(super) fn read(
        &mut self,
        name: &str,
        dtype: Dtype,
        shape: &[usize],
        elements: Range<usize>,
    ) -> Result<Vec<u8>> {
        let Some(info) = self.header.info(name).filter(|info| (info.dtype, &info.shape[..]) == (dtype, shape)) else {
            return Err(refusal(&self.blocks.path)(format!(
                "it is of another run, and has no {name:?} as {shape:?} of {dtype}"
            )));
        };
        let at = |element: usize| self.start.saturating_add(info.data_offsets.0 + element * (dtype.bitsize() / 8));
        self.blocks.read(at(elements.start)..at(elements.end))
    }

    /// The whole of one.
    pub(super) fn read_all(&mut self, name: &str, dtype: Dtype, shape: &[usize]) -> Result<Vec<u8>> {
        self.read(name, dtype, shape, 0..shape.iter().fold(1, |len, &size| size.saturating_mul(len)))
    }
}
