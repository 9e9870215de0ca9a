//! Which format a file has. Its first bytes count for more than its extension.

use crate::error::{Fault, unexpected};
use crate::npy;

/// Enough to tell the formats apart, and less than any of their headers.
pub(crate) const START_BYTES: u64 = 9;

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

/// Names the files that people mistake for arrays.
fn foreign(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [] => "an empty file",
        [0x80, 2..=5, ..] => "a Python pickle",
        [0x1f, 0x8b, ..] => "a gzip file",
        [0x89, b'H', b'D', b'F', ..] => "an HDF5 file",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook",
        b"MATLAB 5." | b"MATLAB 7." => "a MATLAB file",
        b"version h" => "a Git LFS pointer",
        _ => return None,
    })
}

pub(crate) fn refusal(start: &[u8]) -> Fault {
    let shown = start[..start.len().min(START_BYTES as usize)].escape_ascii();
    not_an_array(&foreign(start).map_or_else(|| format!("a file that starts with \"{shown}\""), String::from))
}

pub(crate) fn not_an_array(found: &str) -> Fault {
    unexpected(found, ".npy, .npz, .safetensors, .png, .jpg, .csv, .txt, or raw values named like FILE:f32:2x3")
}
