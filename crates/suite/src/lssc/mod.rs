//! LSSC's workloads and random cases.
//!
//! There is no peer. candle has neither 16-bit words nor narrowing toward zero, so it cannot give the format's bits.
#![forbid(unsafe_code)]

mod case;
mod cross_check;
mod workload;

use purlin_harness::{Result, Values};
use purlin_lssc::Lssc;
use purlin_lssc::internal::reference;

use crate::Family;

pub(crate) static FAMILY: Family = Family {
    name: "lssc",
    kinds: &[workload::ENCODE, workload::DECODE],
    parse: workload::parse,
    variants: purlin_lssc::internal::variant_names,
    random_case: case::random,
};

fn decoded_by_the_reference(codec: &Lssc, words: &[u16], signs: Option<&[u16]>) -> Result<Values> {
    let mut values = Values::zeros(codec.value_dtype(), codec.shape().iter().product())?;
    reference::decode_with_signs(codec, words, signs, values.view_mut())?;
    Ok(values)
}

/// For three or four axes, with `gap` unused elements after each pixel's channels.
fn channels_last_strides(shape: &[usize], gap: usize) -> Vec<usize> {
    let [channels, height, width] = *shape.last_chunk().expect("the shape has channels");
    let step = channels + gap;
    [height * width * step, 1, width * step, step][4 - shape.len()..].into()
}
