//! `purlin conv`: a 2-D convolution of array files.

use std::path::PathBuf;

use clap::Args;
use purlin_conv::internal::{host_bytes, parse_pair};
use purlin_conv::{Conv2d, Layout, Padding, Weights};
use purlin_core::internal::{Dims, invalid};

use crate::devices::DeviceOptions;
use crate::failure::Result;
use crate::job::{FileOptions, Job};
use crate::product::{ProductOptions, with_bias};
use crate::tensor::bytes;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The images, as a picture or an array in the order of --layout. The batch axis may be left out, and then the channels
    x: PathBuf,
    /// The weights, as [filters, channels / groups, height, width]; or [height, width], to filter each channel by itself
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
    /// How many independent parts the channels and filters are split into [default: 1]
    #[arg(long, value_name = "G")]
    groups: Option<usize>,
    /// The order of the axes of the images and of the result: nchw or nhwc
    #[arg(long, default_value_t)]
    layout: Layout,
}

pub fn run(arguments: Arguments, devices: &DeviceOptions) -> Result<()> {
    let mut job = Job::start(devices, &arguments.files)?;
    let (mut x, w) = (job.open(&arguments.x)?, job.open(&arguments.w)?.with_rows_and_columns());
    let channel_axis = if arguments.layout == Layout::Nhwc { 3 } else { 1 };
    if arguments.layout == Layout::Nhwc {
        x = x.channels_last();
        job.put_channels_last();
    }
    let input_shape = match *x.shape() {
        [height, width] if arguments.layout == Layout::Nhwc => [1, height, width, 1],
        [height, width] => [1, 1, height, width],
        [a, b, c] => [1, a, b, c],
        [images, a, b, c] => [images, a, b, c],
        _ => return Err(invalid("the shape of X", Dims(x.shape()), "one of 2 to 4 axes").into()),
    };
    let (channels, is_one_filter) = (input_shape[channel_axis], w.shape().len() == 2);
    let (weight_shape, groups) = match (w.shape(), arguments.groups) {
        ([_, _], Some(groups)) if groups != channels => {
            return Err(invalid("--groups", groups, "left out, since W has 2 axes").into());
        }
        (&[height, width], _) => ([channels, 1, height, width], channels),
        (&[filters, group_channels, height, width], groups) => {
            ([filters, group_channels, height, width], groups.unwrap_or(1))
        }
        _ => return Err(invalid("the shape of W", Dims(w.shape()), "one of 2 or 4 axes").into()),
    };
    let dtype = arguments.product.working_type(&mut job, &x)?;
    let layer = Conv2d::new(weight_shape)
        .stride(arguments.stride)
        .padding(arguments.pad)
        .dilation(arguments.dilation)
        .groups(groups)
        .layout(arguments.layout)
        .activation(arguments.product.activation)
        .precision(arguments.product.precision)
        .dtype(dtype);

    // The result lacks the axes that X lacks, unless it has several channels.
    let mut output_shape = layer.output_shape(input_shape)?.to_vec();
    if x.shape().len() == 2 && output_shape[channel_axis] == 1 {
        output_shape.remove(channel_axis);
    }
    if x.shape().len() < 4 {
        output_shape.remove(0);
    }
    let bias = arguments.product.open_bias(&mut job, &weight_shape[..1])?;
    let held = [
        bytes(dtype, x.shape()),
        bytes(dtype, w.shape()),
        bias.bytes(),
        host_bytes(&layer, job.device(), input_shape)?,
    ];
    job.check_room(&held, dtype, &output_shape)?;

    let packed = {
        let (bias, w) = (bias.load(&mut job)?, job.load_on_host(w, dtype)?);
        if w.keeps_brightness(weight_shape[1..].iter().product()) {
            job.keep_shades_of(&x)?;
        }
        let w = w.moved_to(job.device())?;
        let filters =
            if is_one_filter { w.view().strided(0, &weight_shape, &[0, 0, weight_shape[3], 1])? } else { w.view() };
        layer.pack(job.device(), with_bias(Weights::new(filters), bias.as_ref()))?
    };
    let (x, mut y) = (job.load(x, dtype)?, job.zeros(dtype, &output_shape)?);
    packed.plan(input_shape)?.run(x.view(), y.view_mut())?;
    job.finish(y)
}
