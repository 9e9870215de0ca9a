//! `purlin conv`: a convolution of array files.

use std::path::PathBuf;

use clap::Args;
use purlin_conv::internal::{Layer, Problem, host_bytes, parse_sizes, reorder_from_nchw};
use purlin_conv::{Layout, Operands, Padding, Weights};
use purlin_core::PlanOptions;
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
    /// The weights, as [filters, channels / groups, ...] with one, two or three sizes of the filter, for a 1-D, 2-D or 3-D
    /// layer; or [height, width], to filter each channel by itself
    w: PathBuf,
    #[command(flatten)]
    files: FileOptions,
    #[command(flatten)]
    product: ProductOptions,
    /// The step between windows: N, or one for each axis, as in HxW
    #[arg(long, value_name = "S", default_value = "1", value_parser = per_axis)]
    stride: PerAxis,
    /// Zeros around each image: N, one for each axis, all beginnings and then all ends (TxLxBxR), valid, same or same-lower
    #[arg(long, value_name = "P", default_value = "valid")]
    pad: String,
    /// The step between a filter's taps: N, or one for each axis
    #[arg(long, value_name = "D", default_value = "1", value_parser = per_axis)]
    dilation: PerAxis,
    /// Makes it a transposed layer, as in PyTorch: W is [channels, filters / groups, ...], and --pad is cut from the result
    #[arg(long)]
    transposed: bool,
    /// More cells at the end of a transposed layer's result, fewer than the stride or the dilation: N, or one for each axis
    #[arg(long, value_name = "P", default_value = "0", value_parser = per_axis, requires = "transposed")]
    output_pad: PerAxis,
    /// How many independent parts the channels and filters are split into [default: 1]
    #[arg(long, value_name = "G")]
    groups: Option<usize>,
    /// The order of the axes of the images and of the result: nchw or nhwc
    #[arg(long, default_value_t)]
    layout: Layout,
}

type PerAxis = Box<[usize]>;

fn per_axis(text: &str) -> std::result::Result<PerAxis, &'static str> {
    Some(parse_sizes(text))
        .filter(|sizes| !sizes.is_empty())
        .map(Into::into)
        .ok_or("it must be whole numbers joined by x")
}

impl Arguments {
    /// The shape of X with the axes that it lacks, for a layer with `rank` spatial axes.
    fn input_shape(&self, x: &[usize], rank: usize) -> Result<Vec<usize>> {
        match x.len().checked_sub(rank) {
            Some(0) => Ok(reorder_from_nchw(self.layout, [&[1, 1], x].concat())),
            Some(1) => Ok([&[1], x].concat()),
            Some(2) => Ok(x.into()),
            _ => {
                let expected = format_args!("one of {rank} to {} axes, since W makes the layer {rank}-D", rank + 2);
                Err(invalid("the shape of X", Dims(x), expected).into())
            }
        }
    }

    fn layer(&self, w: &[usize], channels: usize) -> Result<Layer> {
        let (layer, groups) = match (w, self.groups) {
            ([_, _], Some(groups)) if groups != channels => {
                return Err(invalid("--groups", groups, "left out, since W has 2 axes").into());
            }
            (&[height, width], _) => (Layer::new(&[channels, 1, height, width])?, channels),
            (_, groups) => (Layer::new(w)?, groups.unwrap_or(1)),
        };
        let mut layer =
            layer.with_stride(&self.stride)?.with_dilation(&self.dilation)?.with_output_padding(&self.output_pad)?;
        (layer.padding, layer.transposed) = (Padding::parse(&self.pad, layer.rank())?, self.transposed);
        (layer.groups, layer.layout) = (groups, self.layout);
        (layer.activation, layer.precision) = (self.product.activation, self.product.precision);
        Ok(layer)
    }
}

pub fn run(arguments: Arguments, devices: &DeviceOptions) -> Result<()> {
    let mut job = Job::start(devices, &arguments.files)?;
    let (mut x, w) = (job.open(&arguments.x)?, job.open(&arguments.w)?.with_rows_and_columns());
    let (rank, is_one_filter) = match w.shape().len() {
        2 => (2, true),
        axes @ 3..=5 => (axes - 2, false),
        _ => return Err(invalid("the shape of W", Dims(w.shape()), "one of 2 to 5 axes").into()),
    };
    let channel_axis = if arguments.layout == Layout::Nhwc { rank + 1 } else { 1 };
    if arguments.layout == Layout::Nhwc {
        x = x.channels_last();
        job.put_channels_last();
    }
    let input_shape = arguments.input_shape(x.shape(), rank)?;
    let mut layer = arguments.layer(w.shape(), input_shape[channel_axis])?;
    let (dtype, weight_shape) = (arguments.product.working_type(&mut job, &x)?, layer.weight_shape());
    layer.dtype = dtype;

    // The result lacks the axes that X lacks, unless it has several channels.
    let mut output_shape = Problem::new(&layer, &input_shape)?.output_shape().to_vec();
    if x.shape().len() == rank && output_shape[channel_axis] == 1 {
        output_shape.remove(channel_axis);
    }
    if x.shape().len() < rank + 2 {
        output_shape.remove(0);
    }
    let bias = arguments.product.open_bias(&mut job, &[layer.output_channels()])?;
    let held = [
        bytes(dtype, x.shape()),
        bytes(dtype, w.shape()),
        bias.bytes(),
        host_bytes(&layer, job.device(), &input_shape)?,
    ];
    job.check_room(&held, dtype, &output_shape)?;

    let packed = {
        let (bias, w) = (bias.load(&mut job)?, job.load_on_host(w, dtype)?);
        if !layer.transposed && w.keeps_brightness(weight_shape[1..].iter().product()) {
            job.keep_shades_of(&x)?;
        }
        let w = w.moved_to(job.device())?;
        let filters =
            if is_one_filter { w.view().strided(0, &weight_shape, &[0, 0, weight_shape[3], 1])? } else { w.view() };
        layer.pack(job.device(), with_bias(Weights::new(filters), bias.as_ref()))?
    };
    let (x, mut y) = (job.load(x, dtype)?, job.zeros(dtype, &output_shape)?);
    packed.plan(&input_shape, &PlanOptions::new())?.run_with(Operands::new(x.view(), y.view_mut()))?;
    job.finish(y)
}
