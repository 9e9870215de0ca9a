//! `purlin dense`: one dense layer on array files.

use std::path::PathBuf;

use clap::Args;
use purlin_core::internal::{Dims, invalid};
use purlin_dense::internal::host_bytes;
use purlin_dense::{Dense, Weights, WeightsLayout};

use crate::devices::DeviceOptions;
use crate::failure::Result;
use crate::job::{FileOptions, Job};
use crate::product::{self, ProductOptions};
use crate::tensor::bytes;

#[derive(Debug, Args)]
pub struct Arguments {
    /// The input: [..., K], or [B, C, I] for the channel layer
    x: PathBuf,
    /// The weights: [N, K], or [O, C, I, M] for the channel layer, whose result is [B, M, O]
    w: PathBuf,
    #[command(flatten)]
    files: FileOptions,
    #[command(flatten)]
    product: ProductOptions,
    /// nk if W is [N, K], or kn if it is [K, N]
    #[arg(long, value_name = "LAYOUT", default_value_t)]
    weights_layout: WeightsLayout,
    /// The activation of the first N/2 outputs multiplies the others: SwiGLU with silu, GeGLU with gelu
    #[arg(long)]
    gated: bool,
}

pub fn run(arguments: Arguments, devices: &DeviceOptions) -> Result<()> {
    let mut job = Job::start(devices, &arguments.files)?;
    let (x, w) = (job.open(&arguments.x)?, job.open(&arguments.w)?.with_rows_and_columns());
    let (layer, row_in, row_out) = match (w.shape(), arguments.weights_layout) {
        (&[k, n], WeightsLayout::Kn) | (&[n, k], _) => match arguments.gated {
            true if n % 2 == 1 => return Err(invalid("N", n, "even, with --gated").into()),
            true => (Dense::new(n / 2, k), vec![k], vec![n / 2]),
            false => (Dense::new(n, k), vec![k], vec![n]),
        },
        (&[o, c, i, m], _) => (Dense::channels([o, c, i, m]), vec![c, i], vec![m, o]),
        (shape, _) => return Err(invalid("the shape of W", Dims(shape), "one of 2 or 4 axes").into()),
    };
    let Some(batch) = x.shape().strip_suffix(&row_in[..]).map(<[usize]>::to_vec) else {
        let expected = format_args!("one that ends in {}, since W is {}", Dims(&row_in), Dims(w.shape()));
        return Err(invalid("the shape of X", Dims(x.shape()), expected).into());
    };

    let (options, rows, output_shape) = (&arguments.product, batch.iter().product(), [&batch[..], &row_out].concat());
    let bias_shape = if arguments.gated { [&[2], &row_out[..]].concat() } else { row_out };
    let (dtype, bias) = (options.working_type(&mut job, &x)?, options.open_bias(&mut job, &bias_shape)?);
    let layer = layer.weights_layout(arguments.weights_layout).dtype(dtype);
    let layer = layer.precision(options.precision).activation(options.activation).gated(arguments.gated);
    let held =
        [bytes(dtype, x.shape()), bytes(dtype, w.shape()), bias.bytes(), host_bytes(&layer, job.device(), rows)?];
    job.check_room(&held, dtype, &output_shape)?;
    let packed = {
        let (bias, w) = (bias.load(&mut job)?, job.load(w, dtype)?);
        layer.pack(job.device(), product::with_bias(Weights::new(w.view()), bias.as_ref()))?
    };
    let mut plan = packed.plan(rows)?;
    let (x, mut y) = (job.load(x, dtype)?, job.zeros(dtype, &output_shape)?);
    plan.run(x.view(), y.view_mut())?;
    job.finish(y)
}
