//! Whole tensors of the sizes that training has, and one beyond 2^32 elements. They need a GPU's memory and a server's.

use purlin_core::internal::copy;
use purlin_harness::{Result, Values, compare_bits};
use purlin_lssc::internal::reference;
use purlin_lssc::{Cpu, DType, Device, Lssc, PlanOptions, View, ViewMut, f16};

use crate::backend::{Backend, decoded_by_the_reference};
use crate::data::{QUALITIES, awkward_values};

const HEADLINE_SHAPES: [[usize; 4]; 4] =
    [[128, 512, 7, 7], [128, 512, 14, 14], [128, 256, 28, 28], [128, 64, 113, 114]];

fn backends() -> Result<Vec<Backend>> {
    let cpu = Backend { name: "cpu".into(), device: Cpu::new().to_any(), options: PlanOptions::new() };
    Ok(Backend::gpus()?.into_iter().chain([cpu]).collect())
}

/// Without guard zones, whose checks would take most of the time.
fn check_in_full(codec: &Lssc, x: &Values) -> Result<()> {
    let words = reference::encode(codec, x.view())?.packed;
    let (decoded, words) = (decoded_by_the_reference(codec, &words)?, Values::from_slice(&words));
    Backend::each(backends()?, |Backend { device, options, .. }| {
        let (mut values, mut packed) = (x.upload(device)?, words.upload(device)?);
        packed.poison()?;
        codec.plan_encode_with(device, options)?.run(values.view(), packed.view_mut())?;
        values.poison()?;
        codec.plan_decode_with(device, options)?.run(packed.view(), values.view_mut())?;
        compare_bits(&packed.read()?, codec.packed_shape(), &words)?;
        compare_bits(&values.read()?, codec.shape(), &decoded)
    })
}

#[test]
#[ignore = "needs a GPU"]
fn headline_shapes_of_random_values() -> Result<()> {
    HEADLINE_SHAPES.iter().try_for_each(|shape| {
        check_in_full(&Lssc::new(shape)?, &Values::random(DType::F16, shape.iter().product(), -4.0..4.0, 1)?)
    })
}

#[test]
#[ignore = "needs a GPU"]
fn headline_shapes_of_four_levels_a_block() -> Result<()> {
    HEADLINE_SHAPES.iter().try_for_each(|shape @ &[.., height, width]| {
        let (codec, len) = (Lssc::new(shape)?, shape.iter().product());
        let ends = Values::random(DType::F32, codec.packed_len() / 2, -4.0..4.0, 2)?;
        let levels = Values::random(DType::F32, len, 0.0..4.0, 3)?;
        let value = |index: usize| {
            let strip = index / (height * width) * height.div_ceil(4) + index / width % height / 4;
            let block = strip * width.div_ceil(4) + index % width / 4;
            let (from, to) = (ends.get(2 * block), ends.get(2 * block + 1));
            from + (to - from) * levels.get(index).floor() / 3.0
        };
        check_in_full(&codec, &Values::from_fn(DType::F16, len, value)?)
    })
}

#[test]
#[ignore = "needs a GPU"]
fn many_awkward_blocks_of_each_kind() -> Result<()> {
    crate::data::DTYPES.into_iter().try_for_each(|dtype| {
        let (codec, x) = (Lssc::new(&[1 << 18, 4, 4])?.dtype(dtype)?, awkward_values(dtype, 1 << 22, 4));
        QUALITIES.into_iter().try_for_each(|quality| check_in_full(&codec.clone().quality(quality), &x))
    })
}

/// The first planes and those around element 2^32 hold data, and the rest zeros.
#[test]
#[ignore = "needs a GPU"]
fn offsets_go_beyond_32_bits() -> Result<()> {
    const PLANE_LEN: usize = 113 * 114;
    let planes = (1 << 32) / PLANE_LEN + 3;
    let (codec, part) = (Lssc::new(&[planes, 113, 114])?, Lssc::new(&[4, 113, 114])?);
    let parts = [0, planes - 4].map(|plane| (plane, awkward_values(DType::F16, 4 * PLANE_LEN, plane as u64)));
    Backend::each(backends()?, |Backend { device, options, .. }| {
        let mut values = device.zeros::<f16>(planes * PLANE_LEN)?;
        let mut packed = device.zeros::<u16>(codec.packed_len())?;
        for (plane, x) in &parts {
            copy(device, x.view(), ViewMut::from(&mut values).slice(plane * PLANE_LEN, x.len())?)?;
        }
        codec.plan_encode_with(device, options)?.run(&values, &mut packed)?;
        codec.plan_decode_with(device, options)?.run(&packed, &mut values)?;
        parts.iter().try_for_each(|(plane, x)| {
            let (mut words, mut y) = (Values::zeros(DType::U16, part.packed_len())?, x.clone());
            copy(device, View::from(&packed).slice(plane * words.len() / 4, words.len())?, words.view_mut())?;
            copy(device, View::from(&values).slice(plane * PLANE_LEN, y.len())?, y.view_mut())?;
            let expected = reference::encode(&part, x.view())?.packed;
            compare_bits(&words, part.packed_shape(), &Values::from_slice(&expected))?;
            compare_bits(&y, part.shape(), &decoded_by_the_reference(&part, &expected)?)
        })
    })
}
