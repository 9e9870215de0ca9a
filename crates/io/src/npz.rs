//! NumPy's `.npz`: a zip archive of `.npy` files, stored or deflated.
//!
//! The zip crate reads only the directory here, since its readers borrow the archive and a source owns its reader.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use purlin_core::Element;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::contents::Contents;
use crate::error::{Fault, damaged, unexpected};
use crate::source::Stream;
use crate::stored::{Encoding, MAX_DEFLATE_RATIO};
use crate::{format, name, npy};

const ENDING: &str = ".npy";
/// Only nearly constant data shrinks this much, which suits a bomb as well as a grid at rest.
const SUSPECT_RATIO: u64 = 500;
const MAX_SUSPECT_BYTES: u64 = 2 << 30;

/// What the directory says of one file.
struct Member {
    start: u64,
    is_deflated: bool,
    packed_bytes: u64,
    bytes: u64,
    checksum: u32,
}

/// The array of this name, or else the only one.
pub(crate) fn open(file: File, wanted: Option<&str>) -> Result<(Encoding, Stream), Fault> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(unexpected("a zip archive in a pipe", "one in a file, since its directory is at its end"));
    }
    let mut reader = BufReader::with_capacity(1 << 16, file);
    let member = find(&mut reader, wanted)?;
    member.check_sizes(metadata.len())?;
    reader.seek(SeekFrom::Start(member.start))?;
    let packed = reader.take(member.packed_bytes);
    let unpacked: Stream = if member.is_deflated { Box::new(DeflateDecoder::new(packed)) } else { Box::new(packed) };
    let mut contents = Verified { reader: CrcReader::new(unpacked.take(member.bytes)), checksum: member.checksum };
    let encoding = npy::read_header(&mut contents)?;
    match contents.bytes_left() {
        left if left == encoding.bytes() => Ok((encoding, Box::new(contents))),
        left => Err(encoding.wrong_size(left)),
    }
}

/// The names of all that the archive holds.
pub(crate) fn contents(file: File) -> Result<Contents, Fault> {
    let (archive, mut contents) = (ZipArchive::new(BufReader::new(file)).map_err(damage)?, Contents::default());
    for file in archive.file_names() {
        let file = file.map_err(damage)?;
        match without_ending(&file) {
            _ if !is_content(&file) => {}
            Some(array) => contents.arrays.push(array.into()),
            None => contents.files.push(file.into()),
        }
    }
    Ok(contents)
}

fn damage(cause: ZipError) -> Fault {
    damaged("zip archive", cause)
}

/// Folders are none, and macOS adds a file of attributes for each one that it zips.
fn is_content(file: &str) -> bool {
    !file.ends_with('/') && !file.starts_with("__MACOSX/")
}

fn find(reader: &mut BufReader<File>, wanted: Option<&str>) -> Result<Member, Fault> {
    let mut archive = ZipArchive::new(reader).map_err(damage)?;
    let files = archive.file_names().collect::<Result<Vec<_>, _>>().map_err(damage)?;
    let arrays = files.iter().enumerate().filter(|(_, file)| is_content(file));
    let (indices, names): (Vec<usize>, Vec<&str>) =
        arrays.filter_map(|(index, file)| Some((index, without_ending(file)?))).unzip();
    let holds = |ending| names.is_empty() && files.iter().any(|file| file.ends_with(ending));
    if holds(".pkl") {
        return Err(unexpected("a PyTorch checkpoint, which is a Python pickle", format::SAVE_AGAIN));
    }
    if holds("workbook.xml") || holds("content.xml") {
        return Err(unexpected("a spreadsheet's workbook", format::SAVE_SHEET));
    }
    // NumPy finds an array by its file's name too.
    let wanted = wanted.map(|name| without_ending(name).filter(|_| !names.contains(&name)).unwrap_or(name));
    let index = indices[name::choose(&names, wanted)?];
    let entry = archive.by_index_raw(index).map_err(damage)?;
    let is_deflated = entry.compression() == CompressionMethod::DEFLATE;
    if entry.encrypted() || !(is_deflated || entry.compression() == CompressionMethod::STORE) {
        let found = if entry.encrypted() { "an encrypted array" } else { "another kind of compression" };
        return Err(unexpected(found, "what numpy.savez or numpy.savez_compressed writes"));
    }
    let start = entry.data_start().ok_or_else(|| damaged("zip archive", "an array has no start"))?;
    Ok(Member {
        start,
        is_deflated,
        packed_bytes: entry.compressed_size(),
        bytes: entry.size(),
        checksum: entry.crc32(),
    })
}

fn without_ending(file: &str) -> Option<&str> {
    let (stem, ending) = file.split_at_checked(file.len().checked_sub(ENDING.len())?)?;
    ending.eq_ignore_ascii_case(ENDING).then_some(stem)
}

impl Member {
    fn check_sizes(&self, file_bytes: u64) -> Result<(), Fault> {
        let Self { packed_bytes, bytes, .. } = *self;
        let most = packed_bytes.saturating_mul(if self.is_deflated { MAX_DEFLATE_RATIO } else { 1 });
        if packed_bytes > file_bytes.saturating_sub(self.start) || bytes > most {
            return Err(damaged("zip archive", format_args!("its {file_bytes} bytes cannot hold an array of {bytes}")));
        }
        if bytes > MAX_SUSPECT_BYTES && bytes / SUSPECT_RATIO > packed_bytes {
            return Err(unexpected(
                format_args!("{packed_bytes} bytes that unpack to {bytes}, like an archive bomb"),
                format_args!("at most {MAX_SUSPECT_BYTES} at such a ratio; save the array uncompressed"),
            ));
        }
        Ok(())
    }
}

/// Fails the read that ends the file, if the checksum is wrong.
struct Verified {
    reader: CrcReader<io::Take<Stream>>,
    checksum: u32,
}

impl Verified {
    fn bytes_left(&self) -> u64 {
        self.reader.get_ref().limit()
    }
}

impl Read for Verified {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        if self.bytes_left() == 0 && self.reader.crc().sum() != self.checksum {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the array is damaged: its checksum is wrong"));
        }
        Ok(count)
    }
}

/// An uncompressed archive of one array.
pub(crate) fn write<T: Element>(writer: &mut dyn Write, name: &str, shape: &[usize], values: &[T]) -> io::Result<()> {
    let cause = |error| if let ZipError::Io(cause) = error { cause } else { error.into() };
    let mut archive = ZipWriter::new_stream(FailsOnce(Some(writer)));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::STORE).large_file(true);
    archive.start_file(format!("{name}{ENDING}"), options).map_err(cause)?;
    npy::write(&mut archive, shape, values)?;
    archive.finish().map(drop).map_err(cause)
}

/// Takes everything after its first failure, since a dropped `ZipWriter` writes on and prints what goes wrong.
struct FailsOnce<'a>(Option<&'a mut dyn Write>);

impl Write for FailsOnce<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(writer) = self.0.take() {
            writer.write_all(bytes)?;
            self.0 = Some(writer);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), |writer| writer.flush())
    }
}
