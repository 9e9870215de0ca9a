//! `purlin lssc encode` and `purlin lssc decode`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use purlin_core::internal::{Dims, copy, invalid};
use purlin_core::{DType, Device, f16};
use purlin_harness::coordinates;
use purlin_io::{Source, StoredType};
use purlin_lssc::{Lssc, Operands, Rounding};

use crate::console;
use crate::devices::DeviceOptions;
use crate::failure::{Failure, Result};
use crate::job::{FileOptions, Job};
use crate::tensor::Tensor;

const TYPES: [DType; 1] = [DType::F16];

#[derive(Debug, Subcommand)]
pub enum Arguments {
    /// Compresses an array, whose last two axes are the plane, to uint16 words
    Encode(Encode),
    /// Restores an f16 array from its words
    Decode(Decode),
}

#[derive(Debug, Args)]
pub struct Encode {
    /// The values, with two axes or more
    x: PathBuf,
    /// Encode NaN and infinities too, although the format does not keep them
    #[arg(long)]
    allow_non_finite: bool,
    #[command(flatten)]
    files: FileOptions,
}

#[derive(Debug, Args)]
pub struct Decode {
    /// The words that encode wrote
    packed: PathBuf,
    /// The shape of the values, which the words do not hold
    #[arg(long, value_name = "NxCxHxW")]
    shape: Option<String>,
    /// How levels are narrowed to f16: toward-zero, as by ccv on the CPU, or nearest
    #[arg(long, value_name = "R", default_value_t)]
    rounding: Rounding,
    #[command(flatten)]
    files: FileOptions,
}

pub fn run(arguments: Arguments, devices: &DeviceOptions) -> Result<()> {
    match arguments {
        Arguments::Encode(arguments) => encode(arguments, devices),
        Arguments::Decode(arguments) => decode(arguments, devices),
    }
}

fn encode(arguments: Encode, devices: &DeviceOptions) -> Result<()> {
    let mut job = Job::start(devices, &arguments.files)?;
    let source = Source::open(&arguments.x)?;
    let (codec, dtype) = (Lssc::new(source.shape())?, job.working_type(&source, &TYPES)?);
    let x = job.load(source, dtype)?;
    let (mut packed, mut counter) = (job.zeros(DType::U16, codec.packed_shape())?, job.device().zeros::<u64>(1)?);
    let operands = Operands::new(x.view(), packed.view_mut()).count_non_finite(&mut counter);
    codec.plan_encode(job.device())?.run_with(operands)?;

    let blocks = counter.to_vec()?[0];
    if blocks > 0 {
        let (file, first) = (arguments.x.display(), first_non_finite(&x, &job)?);
        let found =
            format!("{file}: {blocks} of its blocks hold NaN or a value beyond f16's range, first at {first:?}");
        if !arguments.allow_non_finite {
            return Err(Failure::bad_input(format_args!("{found}; --allow-non-finite encodes it anyway")));
        }
        job.note(found);
    }
    job.finish(packed)?;
    console::print(format_args!(
        "{} in {} bytes, ratio {:.2}",
        Dims(codec.shape()),
        codec.packed_bytes(),
        codec.ratio()
    ))
}

/// Reads `x` back piece by piece, so that a refusal needs no second copy of it.
fn first_non_finite(x: &Tensor, job: &Job) -> Result<Vec<usize>> {
    const PIECE_LEN: usize = 1 << 20;
    let len = x.view().len();
    for start in (0..len).step_by(PIECE_LEN) {
        let mut piece = vec![f16::ZERO; PIECE_LEN.min(len - start)];
        copy(job.device(), x.view().slice(start, piece.len())?, (&mut piece).into())?;
        if let Some(index) = piece.iter().position(|value| !value.is_finite()) {
            return Ok(coordinates(start + index, x.shape()));
        }
    }
    Err(Failure::check("the encoder counted a value that is not finite, but the input has none"))
}

fn decode(arguments: Decode, devices: &DeviceOptions) -> Result<()> {
    let mut job = Job::start(devices, &arguments.files)?;
    let dtype = job.requested_type(&TYPES)?.unwrap_or(TYPES[0]);
    let source = Source::open(&arguments.packed)?;
    let file = source.path().display();
    if source.stored_type() != StoredType::U16 {
        return Err(Failure::bad_input(format_args!(
            "{file} holds {}, but packed words are u16",
            source.stored_type()
        )));
    }
    let codec = Lssc::new(&parse_shape(arguments.shape.as_deref())?)?.rounding(arguments.rounding);
    if !fits(source.shape(), codec.packed_shape()) {
        let [found, shape, expected] = [source.shape(), codec.shape(), codec.packed_shape()].map(Dims);
        return Err(Failure::bad_input(format_args!("{file} is {found}, but --shape {shape} packs to {expected}")));
    }
    let packed = job.load(source, DType::U16)?;
    let mut y = job.zeros(dtype, codec.shape())?;
    codec.plan_decode(job.device())?.run(packed.view(), y.view_mut())?;
    job.finish(y)
}

fn parse_shape(text: Option<&str>) -> Result<Vec<usize>> {
    let text = text.ok_or_else(|| invalid("--shape", "missing", "given, since bare words do not hold it"))?;
    let sizes: Option<_> = text.split('x').map(|size| size.parse().ok()).collect();
    Ok(sizes.ok_or_else(|| invalid("--shape", format_args!("{text:?}"), "sizes joined by x, as in 1x64x56x56"))?)
}

/// Whether words of shape `found` are `expected`, with the planes grouped in any way, or as a flat list.
fn fits(found: &[usize], expected: &[usize]) -> bool {
    let same_planes = found.len() == 1 || found.last_chunk::<2>() == expected.last_chunk();
    same_planes && found.iter().product::<usize>() == expected.iter().product::<usize>()
}
