//! Writes out a convolution's windows, so that a product can read the weights where they lie.

use candle_core::{Device, Tensor};
use purlin_conv::Precision;

use crate::convolution::Convolution;
use crate::error::Result;
use crate::graph;
use crate::layer::{Call, Operator, Parameters};
use crate::plans::SHARED;
use crate::site::Site;

/// Each image reads all the weights. Packing takes about as many passes over them.
const MOST_IMAGES: usize = 4;
/// Up to here, f32 holds each pixel's number.
const MOST_PIXELS: usize = 1 << f32::MANTISSA_DIGITS;

/// Whether the windows of a call with channels first are no more values than these weights, and cheap to locate.
pub(crate) fn is_small(weight: &Tensor, call: &Call) -> bool {
    let pixels = |shape: &[usize]| shape[2..].iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    let (images, filters, taps) = (call.x.dims()[0], weight.dims()[0], pixels(weight.dims()));
    (1..=MOST_IMAGES).contains(&images)
        && (1..=MOST_PIXELS).contains(&pixels(call.x.dims()))
        && (1..=filters / images).contains(&pixels(&call.output_shape))
        && taps <= weight.elem_count() / taps
}

/// `[images, channels * taps, output pixels]`, for a layer without groups that is not transposed.
pub(crate) fn windows<const RANK: usize, const AXES: usize>(
    conv: &Convolution<RANK, AXES>,
    weight: &Tensor,
    call: &Call,
) -> Result<Tensor> {
    let (x, filter, output) = (call.x.detach(), &weight.dims()[2..], &call.output_shape[2..]);
    let (site, image) = (Site::of(&x)?, &x.dims()[2..]);
    let (owner, sizes) = (site.stream_owner(), [filter, image].concat());
    let make = || Ok((site.custody(owner), sources(conv, filter, image)?.to_device(x.device())?));
    let bytes = size_of::<u32>() * filter.iter().chain(output).product::<usize>();
    SHARED.with_weights((site.key, owner, *conv, sizes), bytes, make, |(_, sources)| {
        let gathered = x.contiguous()?.flatten_from(2)?.index_select(sources, 2)?;
        Ok(gathered.reshape((x.dim(0)?, (), output.iter().product::<usize>()))?)
    })
}

/// The pixel under each tap of each window, or `u32::MAX`, which `index_select` takes for a zero.
///
/// The layer finds them itself, with a filter for each tap, on an image of the pixels' numbers from 1 on.
fn sources<const RANK: usize, const AXES: usize>(
    conv: &Convolution<RANK, AXES>,
    filter: &[usize],
    image: &[usize],
) -> Result<Tensor> {
    let (taps, pixels) = (filter.iter().product(), image.iter().product());
    let filters = Tensor::eye(taps, candle_core::DType::F32, &Device::Cpu)?.reshape([&[taps, 1], filter].concat())?;
    let parameters = Parameters { precision: Precision::Strict, ..Parameters::new(filters, None) };
    let numbers = (1..=pixels).map(|number: usize| number as f32).collect();
    let numbers = Tensor::from_vec(numbers, [&[1, 1], image].concat(), &Device::Cpu)?;
    let call = Call::new(&numbers, conv.output_shape(&parameters, numbers.dims())?);
    let found = graph::untracked(conv.run_on_packed_copy(&parameters, &call)?, &call.output_shape);
    let found = found.flatten_all()?.to_vec1::<f32>()?;
    Ok(Tensor::from_iter(found.into_iter().map(|number| (number as u32).wrapping_sub(1)), &Device::Cpu)?)
}
