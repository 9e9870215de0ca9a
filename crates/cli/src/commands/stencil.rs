//! `purlin stencil`: correlates a grid with weights or a preset.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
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

const PRESETS: &str = "slope, laplacian, laplacian:ORDER or heat:ALPHA_DT";
const SLOPE_RADIUS: usize = 5;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The 1-, 2- or 3-D grid, or a picture, whose colours are filtered one by one
    x: PathBuf,
    /// Centred weights of the grid's rank and odd sizes; or slope, laplacian, laplacian:ORDER or heat:ALPHA_DT
    w: PathBuf,
    #[command(flatten)]
    files: FileOptions,
    /// keep, valid, constant, nearest, wrap, reflect or mirror; one for all axes, or one for each
    /// [default: the border keeps its values, or is 0 if the weights sum to zero]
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
    let stencil = weights(&mut job, &x, &arguments.w, &arguments.spacing, grid.len())?;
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
fn weights(job: &mut Job, x: &Source, w: &Path, spacing: &[f64], rank: usize) -> Result<Stencil> {
    let text = w.to_string_lossy();
    let with_parameter = text.split_once(':').filter(|_| !w.is_file());
    let (name, parameter) = with_parameter.map_or((&*text, None), |(name, rest)| (name, Some(rest)));
    let spacings = || match spacing {
        [] => Ok(vec![1.0; rank]),
        [all] => Ok(vec![*all; rank]),
        each if each.len() == rank => Ok(each.to_vec()),
        other => Err(invalid("the number of spacings", other.len(), format_args!("1, or one for each of {rank} axes"))),
    };
    let stencil = match (name, parameter) {
        ("laplacian", order) => {
            Stencil::laplacian(number("ORDER", order.unwrap_or("2"), "a whole number")?, &spacings()?)
        }
        ("heat", rate) => {
            job.keep_shades_of(x)?;
            Stencil::heat(number("ALPHA_DT", rate.unwrap_or(""), "a number, as in heat:0.1")?, &spacings()?)
        }
        _ if !spacing.is_empty() => Err(invalid("--spacing", "given", "left out unless W is laplacian or heat")),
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
            let source = if rank == 2 { source.with_rows_and_columns() } else { source };
            let (shape, weights) = (source.shape().to_vec(), job.read::<f64>(source)?);
            if shades::keep_brightness(weights.iter().copied()) {
                job.keep_shades_of(x)?;
            }
            Stencil::from_array(&shape, &weights)
        }
    };
    Ok(stencil?)
}

fn number<T: FromStr>(argument: &'static str, text: &str, expected: &str) -> Result<T> {
    Ok(text.parse().map_err(|_| invalid(argument, format_args!("{text:?}"), expected))?)
}
