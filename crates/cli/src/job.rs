//! What the commands on files share: read the operands, run on one device, and write one result.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use purlin_core::internal::{free_host_bytes, invalid, too_large};
use purlin_core::{AnyDevice, DType, Device, Element};
use purlin_io::{Source, Target};

use crate::console;
use crate::devices::DeviceOptions;
use crate::failure::Result;
use crate::tensor::{Tensor, bytes};

pub const OPERAND_HELP: &str = "\
An array is FILE.npy, FILE.npz[:NAME], FILE.safetensors[:NAME], a .png or .jpg picture, a .csv or .txt table, or raw \
little-endian values named like FILE:f32:1x3x416x416.";

#[derive(Debug, Args)]
pub struct FileOptions {
    /// Where the result goes: .npy, .npz, .safetensors, .png, .csv, .txt, or .raw or .bin for bare values
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The type to work in [default: the input's]
    #[arg(long, value_parser = PossibleValuesParser::new(["f16", "bf16", "f32", "f64"]).try_map(|name| name.parse::<DType>()))]
    dtype: Option<DType>,
}

/// One run of a command on files. Its notes wait until the result is written, so that a failure prints one line.
#[derive(Debug)]
pub struct Job {
    device: AnyDevice,
    target: Target,
    dtype: Option<DType>,
    notes: Vec<String>,
}

impl Job {
    /// Checks that the output can be written, and opens the device.
    pub fn start(devices: &DeviceOptions, files: &FileOptions) -> Result<Self> {
        let target = Target::new(&files.output)?;
        let (device, note) = devices.open_with_note()?;
        Ok(Self { device, target, dtype: files.dtype, notes: note.into_iter().collect() })
    }

    pub fn device(&self) -> &AnyDevice {
        &self.device
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Gives the result this name and metadata, where its format has them.
    pub fn describe(&mut self, tensor: &str, metadata: Vec<(String, String)>) {
        self.target = self.target.clone().described(tensor, metadata);
    }

    /// Takes the result's last axis for its channels, if it is written as a picture.
    pub fn put_channels_last(&mut self) {
        self.target = self.target.clone().channels_last();
    }

    /// Checks, before anything large is read, that the result suits its file, and fits the memory beside the rest.
    pub fn check_room(&self, other_bytes: &[usize], dtype: DType, result: &[usize]) -> Result<()> {
        self.target.check(result, dtype)?;
        let sizes = other_bytes.iter().copied().chain([bytes(dtype, result)]);
        let needed = match self.device.as_gpu() {
            // The host holds one array at a time, and a GPU refuses an allocation that it cannot back.
            Some(_) => sizes.max().unwrap_or(0),
            None => sizes.fold(0, usize::saturating_add),
        };
        let free = free_host_bytes();
        if needed > free {
            let (needed, free) = (format_args!("{needed} bytes"), format_args!("the {free} that are free"));
            return Err(too_large("the memory for the operands and the result", needed, free).into());
        }
        Ok(())
    }

    /// `--dtype`, if it was given. It must be among `supported`.
    pub fn requested_type(&self, supported: &[DType]) -> Result<Option<DType>> {
        match self.dtype {
            Some(dtype) if !supported.contains(&dtype) => {
                let names: Vec<String> = supported.iter().map(DType::to_string).collect();
                Err(invalid("--dtype", dtype, format_args!("{} for this command", names.join(" or "))).into())
            }
            dtype => Ok(dtype),
        }
    }

    /// `--dtype`, or else the type of `input` if it is among `supported`, or else the first of those, with a note.
    pub fn working_type(&mut self, input: &Source, supported: &[DType]) -> Result<DType> {
        let own = input.stored_type().dtype().filter(|dtype| supported.contains(dtype));
        Ok(self.requested_type(supported)?.or(own).unwrap_or_else(|| {
            self.note(format_args!(
                "{} holds {}; working in {}",
                input.path().display(),
                input.stored_type(),
                supported[0]
            ));
            supported[0]
        }))
    }

    /// Reads `source` as `dtype` onto the device.
    pub fn load(&mut self, source: Source, dtype: DType) -> Result<Tensor> {
        let path = self.take_notes(&source);
        let (tensor, overflowed) = Tensor::read(source, dtype)?;
        self.note_overflow(&path, overflowed, dtype);
        Ok(tensor.moved_to(&self.device)?)
    }

    /// Reads `source` for use on the host.
    pub fn read<T: Element>(&mut self, source: Source) -> Result<Vec<T>> {
        let path = self.take_notes(&source);
        let loaded = source.read()?;
        self.note_overflow(&path, loaded.overflowed, T::DTYPE);
        Ok(loaded.values)
    }

    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Ok(Tensor::zeros(&self.device, dtype, shape)?)
    }

    pub fn note(&mut self, text: impl Display) {
        self.notes.push(text.to_string());
    }

    /// Waits for `result`, writes it, and prints the notes.
    pub fn finish(mut self, result: Tensor) -> Result<()> {
        let (dtype, stored) = (result.dtype(), self.target.stored_dtype(result.dtype()));
        if stored != dtype {
            self.notes.push(format!("{} cannot hold {dtype}; writing {stored}", self.target.path().display()));
        }
        if let Some([black, white]) = result.write(&self.target)?.stretched {
            let (file, [black, white]) = (self.target.path().display(), [black, white].map(|value| value as f32));
            self.notes.push(format!("{file} shows {black:?} as black and {white:?} as white"));
        }
        self.notes.iter().for_each(console::note);
        Ok(())
    }

    /// Returns the path, for notes that come once `source` is used up.
    fn take_notes(&mut self, source: &Source) -> PathBuf {
        self.notes.extend(source.notes().iter().map(|note| format!("{}: {note}", source.path().display())));
        source.path().into()
    }

    fn note_overflow(&mut self, path: &Path, count: usize, dtype: DType) {
        if count > 0 {
            self.note(format_args!("{}: too large for {dtype}, {count} of its values became infinite", path.display()));
        }
    }
}
