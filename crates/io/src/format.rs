//! Which format a file has. Its first bytes count for more than its extension.

use crate::error::{Fault, unexpected};
use crate::npy;

/// Enough to tell the formats apart, and less than any of their headers.
pub(crate) const START_BYTES: u64 = 9;

const FORMATS: &str = ".npy, .npz, .safetensors, .png, .jpg, .csv, .txt, or raw values named like FILE:f32:2x3";
pub(crate) const SAVE_AGAIN: &str = "its array saved as .npy or .safetensors";
pub(crate) const SAVE_SHEET: &str = "its sheet saved as CSV";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Npy,
    Npz,
    Safetensors,
    Png,
    Jpeg,
    Text,
}

impl Format {
    pub(crate) fn detect(start: &[u8], extension: &str) -> Result<Self, Fault> {
        Ok(match (start, extension) {
            // First, since the length that it starts with can look like any signature.
            ([_, _, _, _, 0, 0, 0, 0, b'{'], _) => Self::Safetensors,
            _ if start.starts_with(npy::MAGIC) => Self::Npy,
            ([b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..], _) => Self::Npz,
            ([0x89, b'P', b'N', b'G', ..], _) => Self::Png,
            ([0xff, 0xd8, 0xff, ..], _) => Self::Jpeg,
            _ if foreign(start).is_some() => return Err(refusal(start)),
            (_, "safetensors") => Self::Safetensors,
            (_, "" | "csv" | "tsv" | "txt" | "dat") => Self::Text,
            _ => return Err(refusal(start)),
        })
    }
}

/// Names the files that people mistake for arrays, and the way to one that can be read.
fn foreign(start: &[u8]) -> Option<(&'static str, &'static str)> {
    const CONVERT: &str = "a PNG or a JPEG; convert it, or save its values with numpy.save";
    Some(match start {
        [] => ("an empty file", FORMATS),
        [0x80, 2..=5, ..] => ("a Python pickle", SAVE_AGAIN),
        [0x1f, 0x8b, ..] => ("a gzip file", "an array; unpack it with gunzip"),
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file", SAVE_AGAIN),
        [b'C', b'D', b'F', 1 | 2 | 5, ..] => ("a NetCDF file", SAVE_AGAIN),
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("a Parquet file", SAVE_AGAIN),
        [b'G', b'G', b'U', b'F', 1..=3, ..] => ("a GGUF file", SAVE_AGAIN),
        b"SIMPLE  =" => ("a FITS file", SAVE_AGAIN),
        b"MATLAB 5." | b"MATLAB 7." => ("a MATLAB file", SAVE_AGAIN),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => ("an Excel workbook", SAVE_SHEET),
        b"version h" => ("a Git LFS pointer", "the file itself; fetch it with git lfs pull"),
        [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => ("a TIFF picture", CONVERT),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => ("a GIF picture", CONVERT),
        [b'B', b'M', _, _, _, _, 0, 0, 0] => ("a BMP picture", CONVERT),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W'] => ("a WebP picture or a WAV sound", CONVERT),
        [0, 0, 0, _, b'f', b't', b'y', b'p', _] => ("a HEIC or AVIF picture, or a video", CONVERT),
        _ => return None,
    })
}

pub(crate) fn refusal(start: &[u8]) -> Fault {
    let start = &start[..start.len().min(START_BYTES as usize)];
    match foreign(start) {
        Some((found, expected)) => unexpected(found, expected),
        None => unexpected(format_args!("a file that starts with \"{}\"", start.escape_ascii()), FORMATS),
    }
}
