//! `purlin stencil`: correlates a grid with weights or a preset.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::str::FromStr;

use clap::Args;
use purlin_core::DType;
use purlin_core::internal::{Dims, invalid};
use purlin_io::{Source, StoredType};
use purlin_stencil::{Boundary, Stencil, Sweep};

use crate::devices::DeviceOptions;
use crate::failure::Result;
use crate::job::{FileOptions, Job};
use crate::shades;
use crate::tensor::bytes;

const PRESETS: &str = "slope, laplacian, laplacian:ORDER, heat:ALPHA_DT, gaussian:SIGMA, uniform:SIZE or sobel:AXIS";
const SLOPE_RADIUS: usize = 5;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The 1-, 2- or 3-D grid, or a picture, whose colours are filtered one by one
    x: PathBuf,
    /// Centred weights of the grid's rank and odd sizes; or slope, laplacian, laplacian:ORDER, heat:ALPHA_DT,
    /// gaussian:SIGMA, uniform:SIZE or sobel:AXIS. SIGMA and SIZE are one for all axes, or one for each
    w: PathBuf,
    #[command(flatten)]
    files: FileOptions,
    /// keep, valid, constant, nearest, wrap, reflect or mirror; one for all axes, or one for each
    /// [default: reflect for gaussian, uniform and sobel; else the border keeps its values, or is 0 if the weights sum to zero]
    #[arg(long, value_name = "MODE", value_delimiter = ',')]
    boundary: Vec<Boundary>,
    /// The value beyond a constant boundary [default: 0]
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    fill: Option<f64>,
    /// How often to apply the stencil
    #[arg(long, value_name = "N", default_value_t = 1)]
    steps: usize,
    /// The distance between cells, for laplacian and heat; one for all axes, or one for each [default: 1]
    #[arg(long, value_name = "H", value_delimiter = ',', allow_negative_numbers = true)]
    spacing: Vec<f64>,
    /// Apply a file of 1-D weights along this axis; -1 is the last
    #[arg(long, value_name = "AXIS", allow_negative_numbers = true)]
    axis: Option<isize>,
}

pub fn run(arguments: Arguments, devices: &DeviceOptions) -> Result<()> {
    if arguments.fill.is_some() && !arguments.boundary.contains(&Boundary::Constant) {
        return Err(invalid("--fill", "given", "left out unless a --boundary is constant").into());
    }
    let mut job = Job::start(devices, &arguments.files)?;
    let x = job.open(&arguments.x)?;
    if !(1..=3).contains(&x.shape().len()) {
        return Err(invalid("the grid", Dims(x.shape()), "1-, 2- or 3-D").into());
    }
    let dtype = job.working_type(&x, &types_for(x.stored_type()))?;
    let (grid, sweep) = match x.shape() {
        [colours, grid @ ..] if x.is_picture() && grid.len() == 2 => (grid, Sweep::new(grid).batch(*colours)),
        grid => (grid, Sweep::new(grid)),
    };
    let stencil = weights(&mut job, &x, &arguments, grid.len())?;
    let stencil = if arguments.boundary.is_empty() { stencil } else { stencil.boundaries(&arguments.boundary) };
    let stencil = stencil.fill(arguments.fill.unwrap_or(0.0)).dtype(dtype);
    let mut plan = stencil.pack(job.device())?.plan(sweep.steps(arguments.steps))?;
    job.check_room(&[bytes(dtype, x.shape()), plan.scratch_bytes()], dtype, plan.output_shape())?;
    let x = job.load(x, dtype)?;
    let mut y = job.zeros(dtype, plan.output_shape())?;
    plan.run(x.view(), y.view_mut())?;
    job.finish(y)
}

/// The first is for a grid of neither type. Differences of large integers would vanish in f32.
fn types_for(grid: StoredType) -> [DType; 2] {
    match grid {
        StoredType::I32 | StoredType::U32 | StoredType::I64 | StoredType::U64 => [DType::F64, DType::F32],
        _ => [DType::F32, DType::F64],
    }
}

/// The preset that `w` names, or else the weights in that file.
fn weights(job: &mut Job, x: &Source, arguments: &Arguments, rank: usize) -> Result<Stencil> {
    let Arguments { w, spacing, axis, .. } = arguments;
    let text = w.to_string_lossy();
    let with_parameter = text.split_once(':').filter(|_| !w.is_file());
    let (name, parameter) = with_parameter.map_or((&*text, None), |(name, rest)| (name, Some(rest)));
    let spacings = || for_each_axis("the number of spacings", if spacing.is_empty() { &[1.0] } else { spacing }, rank);
    let stencil = match (name, parameter) {
        _ if axis.is_some() && !w.exists() => {
            Err(invalid("--axis", "given", "left out unless W is a file that exists"))
        }
        ("laplacian", order) => {
            Stencil::laplacian(number("ORDER", order.unwrap_or("2"), "a whole number")?, &spacings()?)
        }
        ("heat", rate) => {
            job.keep_shades_of(x)?;
            Stencil::heat(number("ALPHA_DT", rate.unwrap_or(""), "a number, as in heat:0.1")?, &spacings()?)
        }
        _ if !spacing.is_empty() => Err(invalid("--spacing", "given", "left out unless W is laplacian or heat")),
        ("gaussian", sigma) if !w.is_file() => {
            job.keep_shades_of(x)?;
            let sigma = numbers("SIGMA", sigma, "a number, as in gaussian:2.5")?;
            Stencil::gaussian(&for_each_axis("the number of sigmas", &sigma, rank)?)
        }
        ("uniform", size) if !w.is_file() => {
            job.keep_shades_of(x)?;
            let size = numbers("SIZE", size, "a whole number, as in uniform:5")?;
            Stencil::uniform(&for_each_axis("the number of sizes", &size, rank)?)
        }
        ("sobel", axis) if !w.is_file() => {
            Stencil::sobel(rank, axis_of(number("AXIS", axis.unwrap_or(""), "a whole number, as in sobel:0")?, rank)?)
        }
        ("slope", None) => Stencil::slope(SLOPE_RADIUS),
        ("slope", Some(_)) => Err(invalid("the preset", &text, "slope alone")),
        _ => {
            let source = match Source::open(w) {
                Err(purlin_io::Error::System { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                    let expected = format_args!("a file that exists, or a preset: {PRESETS}");
                    return Err(invalid("W", format_args!("{text:?}"), expected).into());
                }
                source => job.take_as_input(source?)?,
            };
            let source = if rank == 2 && axis.is_none() { source.with_rows_and_columns() } else { source };
            let (shape, weights) = (source.shape().to_vec(), job.read::<f64>(source)?);
            if shades::keep_brightness(weights.iter().copied()) {
                job.keep_shades_of(x)?;
            }
            match *axis {
                None => Stencil::from_array(&shape, &weights),
                Some(axis) if shape.iter().filter(|&&size| size != 1).count() <= 1 => {
                    Stencil::along(rank, axis_of(axis, rank)?, &weights)
                }
                Some(_) => Err(invalid("the shape of the weights", Dims(&shape), "1-D with --axis")),
            }
        }
    };
    Ok(stencil?)
}

fn for_each_axis<T: Copy>(argument: &'static str, values: &[T], rank: usize) -> Result<Vec<T>> {
    match values {
        &[all] => Ok(vec![all; rank]),
        each if each.len() == rank => Ok(each.to_vec()),
        other => Err(invalid(argument, other.len(), format_args!("1, or one for each of {rank} axes")).into()),
    }
}

/// Negative axes count from the end, as in NumPy.
fn axis_of(axis: isize, rank: usize) -> Result<usize> {
    let axes = -(rank as isize)..rank as isize;
    if !axes.contains(&axis) {
        return Err(invalid("the axis", axis, format_args!("from {} to {}", axes.start, rank - 1)).into());
    }
    Ok(axis.rem_euclid(axes.end) as usize)
}

fn numbers<T: FromStr>(argument: &'static str, list: Option<&str>, expected: &str) -> Result<Vec<T>> {
    list.unwrap_or("").split(',').map(|text| number(argument, text, expected)).collect()
}

fn number<T: FromStr>(argument: &'static str, text: &str, expected: &str) -> Result<T> {
    Ok(text.parse().map_err(|_| invalid(argument, format_args!("{text:?}"), expected))?)
}
