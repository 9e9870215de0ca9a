//! What the commands on files share: read the operands, run on one device, and write one result.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use purlin_core::internal::{free_host_bytes, invalid, too_large};
use purlin_core::{AnyDevice, Cpu, DType, Device, Element};
use purlin_io::internal::Destination;
use purlin_io::{Source, Target, Written};

use crate::devices::DeviceOptions;
use crate::failure::Result;
use crate::tensor::{Tensor, bytes};
use crate::{console, overwrite, shades};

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
    /// The values that a .png shows as black and white; what lies beyond is clipped [default: to suit the result]
    #[arg(long, value_name = "LOW:HIGH", allow_hyphen_values = true, value_parser = shades::parse_range)]
    range: Option<[f64; 2]>,
}

/// One run of a command on files. Its notes wait until the result is written, so that a failure prints one line.
#[derive(Debug)]
pub struct Job {
    device: AnyDevice,
    target: Target,
    output: Destination,
    replaces_an_input: bool,
    has_range: bool,
    dtype: Option<DType>,
    notes: Vec<String>,
}

impl Job {
    /// Checks that the output can be written, and opens the device.
    pub fn start(devices: &DeviceOptions, files: &FileOptions) -> Result<Self> {
        let target = Target::new(&files.output)?;
        let target = if let Some(range) = files.range { target.with_range(range)? } else { target };
        let (output, has_range) = (Destination::new(&files.output)?, files.range.is_some());
        let (device, notes) = devices.open_with_notes()?;
        Ok(Self { device, target, output, replaces_an_input: false, has_range, dtype: files.dtype, notes })
    }

    /// Opens an operand. All are opened before [`Self::check_room`], which must know whether one is the output.
    pub fn open(&mut self, name: &Path) -> Result<Source> {
        self.take_as_input(Source::open(name)?)
    }

    /// As [`Self::open`], for an operand that is open already.
    pub fn take_as_input(&mut self, source: Source) -> Result<Source> {
        overwrite::check_input(&self.output, &source)?;
        self.replaces_an_input |= self.output.is(source.path());
        Ok(source)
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

    /// For a result that is as bright as `x`: if both are pictures, they share black and white, unless `--range` is given.
    pub fn keep_shades_of(&mut self, x: &Source) -> Result<()> {
        if let Some(range) = shades::own_range(x).filter(|_| self.target.is_picture() && !self.has_range) {
            self.target = self.target.clone().with_range(range)?;
        }
        Ok(())
    }

    /// Checks, before anything large is read, that the result suits its file, destroys nothing else there, and fits the
    /// memory beside the rest.
    pub fn check_room(&self, other_bytes: &[usize], dtype: DType, result: &[usize]) -> Result<()> {
        overwrite::check_contents(&self.output, self.replaces_an_input)?;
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
        Ok(self.load_on_host(source, dtype)?.moved_to(&self.device)?)
    }

    pub fn load_on_host(&mut self, source: Source, dtype: DType) -> Result<Tensor> {
        let path = self.take_notes(&source);
        let (tensor, changed) = Tensor::read(source, dtype)?;
        self.note_changes(&path, [changed.overflowed, changed.rounded], dtype);
        Ok(tensor)
    }

    /// Reads `source` for use on the host.
    pub fn read<T: Element>(&mut self, source: Source) -> Result<Vec<T>> {
        let path = self.take_notes(&source);
        let loaded = source.read()?;
        self.note_changes(&path, [loaded.overflowed, loaded.rounded], T::DTYPE);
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
        let result = result.moved_to(&Cpu::new().to_any())?;
        let Written { stretched, clipped, .. } = result.write(&self.target)?;
        let (file, dtype) = (self.target.path().display().to_string(), result.dtype());
        let (stored, [infinite, nan]) = (self.target.stored_dtype(dtype), result.count_non_finite());
        if stored != dtype {
            self.note(format_args!("{file} cannot hold {dtype}; writing {stored}"));
        }
        self.note_count(&file, infinite, format_args!("are infinite, or too large for {dtype}"));
        self.note_count(&file, nan, "are NaN");
        if let Some(ends) = stretched {
            let digits = |end: f64| if dtype == DType::F64 { format!("{end:?}") } else { format!("{:?}", end as f32) };
            let [black, white] = ends.map(digits);
            self.note(format_args!("{file} shows {black} as black and {white} as white"));
        }
        self.note_count(&file, clipped, "are clipped to black or white; --range sets those");
        self.notes.iter().for_each(console::note);
        Ok(())
    }

    /// Returns the path, for notes that come once `source` is used up.
    fn take_notes(&mut self, source: &Source) -> PathBuf {
        self.notes.extend(source.notes().iter().map(|note| format!("{}: {note}", source.path().display())));
        source.path().into()
    }

    fn note_changes(&mut self, path: &Path, [overflowed, rounded]: [usize; 2], dtype: DType) {
        let file = path.display();
        if overflowed > 0 {
            self.note(format_args!("{file}: too large for {dtype}, {overflowed} of its values became infinite"));
        }
        self.note_count(file, rounded, format_args!("were rounded to {dtype}"));
    }

    fn note_count(&mut self, file: impl Display, count: usize, what: impl Display) {
        if count > 0 {
            self.note(format_args!("{file}: {count} of its values {what}"));
        }
    }
}
