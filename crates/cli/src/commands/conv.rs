//! `purlin conv`: a 2-D convolution of array files.

use std::path::PathBuf;

use clap::Args;
use purlin_conv::internal::parse_pair;
use purlin_conv::{Conv2d, Layout, Padding, Weights};
use purlin_core::internal::{Dims, invalid};
use purlin_io::Source;

use crate::devices::DeviceOptions;
use crate::failure::Result;
use crate::job::{FileOptions, Job};
use crate::product::{ProductOptions, TYPES, with_bias};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The images, as a 4-D array in the order of --layout
    x: PathBuf,
    /// The weights, as [filters, channels / groups, height, width]
    w: PathBuf,
    #[command(flatten)]
    files: FileOptions,
    #[command(flatten)]
    product: ProductOptions,
    /// The step between windows: N or HxW
    #[arg(long, value_name = "S", default_value = "1", value_parser = |text: &str| parse_pair("stride", text))]
    stride: [usize; 2],
    /// Zeros around each image: N, HxW, TxLxBxR, valid, same or same-lower
    #[arg(long, value_name = "P", default_value_t)]
    pad: Padding,
    /// The step between a filter's taps: N or HxW
    #[arg(long, value_name = "D", default_value = "1", value_parser = |text: &str| parse_pair("dilation", text))]
    dilation: [usize; 2],
    /// How many independent parts the channels and filters are split into
    #[arg(long, value_name = "G", default_value_t = 1)]
    groups: usize,
    /// The order of the axes of the images and of the result: nchw or nhwc
    #[arg(long, default_value_t)]
    layout: Layout,
}

pub fn run(arguments: Arguments, devices: &DeviceOptions) -> Result<()> {
    let mut job = Job::start(devices, &arguments.files)?;
    let (x, w) = (Source::open(&arguments.x)?, Source::open(&arguments.w)?);
    let (input_shape, weight_shape) = (four_axes("the shape of X", &x)?, four_axes("the shape of W", &w)?);
    let dtype = job.working_type(&x, &TYPES)?;
    let layer = Conv2d::new(weight_shape)
        .stride(arguments.stride)
        .padding(arguments.pad)
        .dilation(arguments.dilation)
        .groups(arguments.groups)
        .layout(arguments.layout)
        .activation(arguments.product.activation)
        .precision(arguments.product.precision)
        .dtype(dtype);
    let output_shape = layer.output_shape(input_shape)?;

    let bias = arguments.product.load_bias(&mut job, &weight_shape[..1])?;
    let (x, w) = (job.load(x, dtype)?, job.load(w, dtype)?);
    let mut y = job.zeros(dtype, &output_shape)?;
    let packed = layer.pack(job.device(), with_bias(Weights::new(w.view()), bias.as_ref()))?;
    packed.plan(input_shape)?.run(x.view(), y.view_mut())?;
    job.finish(y)
}

fn four_axes(argument: &'static str, source: &Source) -> Result<[usize; 4]> {
    source.shape().try_into().map_err(|_| invalid(argument, Dims(source.shape()), "one of 4 axes").into())
}
