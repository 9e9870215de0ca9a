//! What a file of several arrays holds, so that a command can tell what replacing it would lose.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use crate::error::{Fault, Result};
use crate::format::{Format, START_BYTES};
use crate::{name, npy, npz, safetensors};

/// The parts of an archive. Other files have none.
#[derive(Debug, Default)]
pub struct Contents {
    /// The names of its arrays.
    pub arrays: Vec<String>,
    /// The names of a zip archive's other files.
    pub files: Vec<String>,
    /// The keys of its metadata.
    pub metadata: Vec<String>,
    /// Whether a `.npy` file goes on after its first array.
    pub has_appended_arrays: bool,
}

impl Contents {
    /// Goes by the file's first bytes. It fails for an archive, by its extension, whose parts cannot be listed.
    pub fn of(path: &Path) -> Result<Self> {
        match path.is_file().then(|| Self::read(path)) {
            Some(Ok(contents)) => Ok(contents),
            Some(Err(fault)) if name::is_archive(&path.to_string_lossy()) => Err(fault.while_trying_to("read", path)),
            // Raw values can start like any format.
            _ => Ok(Self::default()),
        }
    }

    fn read(path: &Path) -> Result<Self, Fault> {
        let (mut file, mut start) = (File::open(path)?, Vec::new());
        (&file).take(START_BYTES).read_to_end(&mut start)?;
        file.rewind()?;
        Ok(match Format::detect(&start, "") {
            Ok(Format::Npz) => npz::contents(file)?,
            Ok(Format::Safetensors) => safetensors::read_header(&mut file)?.into_contents(),
            Ok(Format::Npy) => {
                let end = npy::read_header(&mut file)?.bytes().saturating_add(file.stream_position()?);
                Self { has_appended_arrays: file.metadata()?.len() > end, ..Self::default() }
            }
            _ => Self::default(),
        })
    }
}
