//! `purlin lssc encode` and `purlin lssc decode`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use purlin_core::internal::{Dims, invalid};
use purlin_core::{DType, Device};
use purlin_io::{Source, StoredType};
use purlin_lssc::{Lssc, Operands, Quality, Rounding};

use crate::console;
use crate::devices::DeviceOptions;
use crate::failure::{Failure, Result};
use crate::job::{FileOptions, Job};
use crate::loss::{describe_loss, first_non_finite};
use crate::overwrite::PACKED;

const TYPES: [DType; 3] = [DType::F16, DType::BF16, DType::F32];

#[derive(Debug, Subcommand)]
pub enum Arguments {
    /// Compresses an array, whose last two axes are the plane, to uint16 words: bare in .npy, described in .safetensors
    Encode(Encode),
    /// Restores an array from its words
    Decode(Decode),
}

#[derive(Debug, Args)]
pub struct Encode {
    /// The values, with two axes or more
    x: PathBuf,
    /// ccv, or refit for least-squares endpoints: a lower error, for the same decoders
    #[arg(long, value_name = "Q", default_value_t)]
    quality: Quality,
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
    /// The shape of the values, which bare words do not hold
    #[arg(long, value_name = "NxCxHxW")]
    shape: Option<String>,
    /// How levels are narrowed to 16 bits: toward-zero, as by ccv on the CPU, or nearest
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
    let source = job.open(&arguments.x)?;
    let (codec, dtype) = (Lssc::new(source.shape())?, job.working_type(&source, &TYPES)?);
    let codec = codec.dtype(dtype)?.quality(arguments.quality);
    if dtype == DType::BF16 && !job.target().keeps_metadata() {
        let (file, remedy) = (job.target().path().display(), "write a .safetensors file, or give --dtype f16");
        return Err(Failure::bad_input(format_args!("{file} would hold bare words, which are for f16 only; {remedy}")));
    }
    job.check_room(&[codec.value_bytes()], DType::U16, codec.packed_shape())?;
    let x = job.load(source, dtype)?;
    let (mut packed, mut counter) = (job.zeros(DType::U16, codec.packed_shape())?, job.device().zeros::<u64>(1)?);
    let operands = Operands::new(x.view(), packed.view_mut()).count_non_finite(&mut counter);
    codec.plan_encode(job.device())?.run_with(operands)?;

    let blocks = counter.to_vec()?[0];
    if blocks > 0 {
        let (file, first) = (arguments.x.display(), first_non_finite(&x, job.device())?);
        let range = if dtype == DType::BF16 { dtype } else { DType::F16 };
        let found =
            format!("{file}: {blocks} of its blocks hold NaN or a value beyond {range}'s range, first at {first:?}");
        if !arguments.allow_non_finite {
            return Err(Failure::bad_input(format_args!("{found}; --allow-non-finite encodes it anyway")));
        }
        job.note(found);
    }
    let loss = describe_loss(&x, &packed, job.device())?;
    job.describe(PACKED, codec.metadata());
    job.finish(packed)?;
    let (shape, bytes, ratio) = (Dims(codec.shape()), codec.packed_bytes(), codec.ratio());
    console::print(format_args!("{shape} {dtype} in {bytes} bytes, ratio {ratio:.2}, {loss}"))
}

fn decode(arguments: Decode, devices: &DeviceOptions) -> Result<()> {
    let mut job = Job::start(devices, &arguments.files)?;
    let source = job.open(&arguments.packed)?;
    let file = source.path().display().to_string();
    if source.stored_type() != StoredType::U16 {
        let found = source.stored_type();
        return Err(Failure::bad_input(format_args!("{file} holds {found}, but packed words are u16")));
    }
    let shape = arguments.shape.as_deref().map(parse_shape).transpose()?;
    let (codec, origin) = match shape {
        _ if ["codec", "format_version"].iter().any(|key| source.metadata(key).is_some()) => {
            (stored_codec(&source, shape).map_err(|error| Failure::from(error).about(&file))?, "its shape")
        }
        Some(shape) => (Lssc::new(&shape)?, "--shape"),
        None => return Err(invalid("--shape", "missing", "given, since bare words do not hold it").into()),
    };
    if !fits(source.shape(), codec.packed_shape()) {
        let [found, shape, expected] = [source.shape(), codec.shape(), codec.packed_shape()].map(Dims);
        return Err(Failure::bad_input(format_args!("{file} is {found}, but {origin} {shape} packs to {expected}")));
    }
    // f32 shares its words with one of the narrow types.
    let shares_words =
        |&dtype: &DType| codec.clone().dtype(dtype).is_ok_and(|other| other.endpoint_dtype() == codec.endpoint_dtype());
    let types: Vec<DType> = TYPES.into_iter().filter(shares_words).collect();
    let dtype = job.requested_type(&types).map_err(|failure| failure.about(&file))?.unwrap_or(codec.value_dtype());
    let codec = codec.dtype(dtype)?.rounding(arguments.rounding);

    job.check_room(&[codec.packed_bytes()], dtype, codec.shape())?;
    let packed = job.load(source, DType::U16)?;
    let mut y = job.zeros(dtype, codec.shape())?;
    codec.plan_decode(job.device())?.run(packed.view(), y.view_mut())?;
    job.finish(y)
}

fn stored_codec(source: &Source, asked_shape: Option<Vec<usize>>) -> purlin_core::Result<Lssc> {
    let codec = Lssc::from_metadata(|key| source.metadata(key))?;
    match asked_shape.filter(|shape| shape != codec.shape()) {
        Some(other) => Err(invalid("--shape", Dims(&other), format_args!("the file's own {}", Dims(codec.shape())))),
        None => Ok(codec),
    }
}

fn parse_shape(text: &str) -> Result<Vec<usize>> {
    let sizes: Option<_> = text.split('x').map(|size| size.parse().ok()).collect();
    Ok(sizes.ok_or_else(|| invalid("--shape", format_args!("{text:?}"), "sizes joined by x, as in 1x64x56x56"))?)
}

/// Whether words of shape `found` are `expected`, with the planes grouped in any way, or as a flat list.
fn fits(found: &[usize], expected: &[usize]) -> bool {
    let same_planes = found.len() == 1 || found.last_chunk::<2>() == expected.last_chunk();
    same_planes && found.iter().product::<usize>() == expected.iter().product::<usize>()
}
