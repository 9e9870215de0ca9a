//! The sign plane, the full range, and values whose channels lie side by side.

use fastrand::Rng;
use purlin_harness::{Guarded, Placement, Result, Values, compare_bits};
use purlin_lssc::internal::reference;
use purlin_lssc::{Cpu, DType, Device, Lssc, Operands};

use crate::backend::{Backend, Places};
use crate::data::{DTYPES, QUALITIES, ROUNDINGS, awkward_values};

crate::on_every_backend!(any_shape_and_layout, shapes_around_the_tile_sizes, the_full_range_keeps_any_magnitude);

/// `gap` is the number of unused elements after each pixel's channels.
fn channels_last(codec: &Lssc, gap: usize) -> Places {
    let &[_, channels, height, width] = codec.shape() else { panic!("{codec:?} is not of rank 4") };
    let step = channels + gap;
    let values = Placement::new(codec.shape()).strides(&[height * width * step, 1, width * step, step]);
    Places { values, ..Places::plain(codec) }
}

/// f32 values of any exponent too, which f16 would flush to zero or overflow on.
fn any_values(dtype: DType, len: usize, rng: &mut Rng) -> Values {
    if dtype != DType::F32 || rng.bool() {
        return awkward_values(dtype, len, rng.u64(..));
    }
    let narrow = awkward_values(DType::BF16, len, rng.u64(..));
    let widen = |value: &purlin_lssc::bf16| {
        f32::from_bits((u32::from(value.to_bits()) << 16) | (rng.u32(..2) * rng.u32(..1 << 16)))
    };
    Values::from_slice(&narrow.as_slice().iter().map(widen).collect::<Vec<_>>())
}

/// Encodes and decodes with signs, compares each step with the reference, and returns the restored values.
fn restored(backend: &Backend, codec: &Lssc, values: &Values, places: &Places) -> Result<Values> {
    let Backend { device, options, .. } = backend;
    let x = Guarded::input(device, values, &places.values)?;
    let mut packed = Guarded::output(device, DType::U16, &places.packed)?;
    let mut signs = Guarded::output(device, DType::U16, &Placement::new(&[codec.signs_len()]).misaligned(1))?;
    let mut y = Guarded::output(device, values.dtype(), &places.values)?;
    let mut counter = device.zeros::<u64>(1)?;
    let operands = Operands::new(x.view(), packed.view_mut()).keep_signs(signs.view_mut());
    codec.plan_encode_with(device, options)?.run_with(operands.count_non_finite(&mut counter))?;
    codec.plan_decode_with(device, options)?.run_with_signs(packed.view(), signs.view(), y.view_mut())?;
    x.check_untouched()?;

    let (encoded, mut expected) = (reference::encode(codec, values.view())?, values.clone());
    reference::decode_with_signs(codec, &encoded.packed, Some(&encoded.signs), expected.view_mut())?;
    compare_bits(&packed.read()?, codec.packed_shape(), &Values::from_slice(&encoded.packed))?;
    compare_bits(&signs.read()?, &[codec.signs_len()], &Values::from_slice(&encoded.signs))?;
    compare_bits(&y.read()?, codec.shape(), &expected)?;
    assert_eq!(counter.to_vec()?, [encoded.non_finite_blocks]);
    y.read()
}

fn check(backend: &Backend, codec: &Lssc, places: &Places, rng: &mut Rng) -> Result<()> {
    let values = any_values(DTYPES[rng.usize(..3)], codec.shape().iter().product(), rng);
    let codec = codec.clone().dtype(values.dtype())?;
    let codec = codec.quality(QUALITIES[rng.usize(..2)]).rounding(ROUNDINGS[rng.usize(..2)]);
    for (codec, is_full_range) in [(codec.clone(), false), (codec.full_range(), true)] {
        let y =
            restored(backend, &codec, &values, places).map_err(|e| e.context(format_args!("{codec:?} {places:?}")))?;
        for (x, y) in values.to_f64().into_iter().zip(y.to_f64()) {
            let is_hidden = is_full_range && !x.is_finite() && y.is_finite();
            assert!((x > 0.0) == (y > 0.0) && !is_hidden, "{x} became {y} in {codec:?}");
        }
        backend.check_round_trip(&codec, &values, places)?;
    }
    Ok(())
}

#[test]
fn signs_move_no_value_further_from_its_original() -> Result<()> {
    for (dtype, least_positive) in [(DType::F16, 0.0), (DType::BF16, f64::from(f32::MIN_POSITIVE))] {
        let (codec, x) = (Lssc::new(&[400, 400])?.dtype(dtype)?, awkward_values(dtype, 400 * 400, 3));
        let (stash, mut signed, mut plain) = (codec.compress(&Cpu::new(), x.view())?, x.clone(), x.clone());
        stash.restore(signed.view_mut())?;
        stash.without_signs().restore(plain.view_mut())?;
        for [x, signed, plain] in (0..x.len()).map(|index| [&x, &signed, &plain].map(|values| values.get(index))) {
            let is_no_further = (x - signed).abs() <= (x - plain).abs().max(least_positive);
            assert!(is_no_further || !(x + plain).is_finite(), "{dtype}: {x} became {signed}, not {plain}");
        }
    }
    Ok(())
}

fn any_shape_and_layout(backend: &Backend) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    (0..200).try_for_each(|_| {
        let shape = [4, 70, 20, 20].map(|limit| if rng.u8(..5) == 0 { rng.usize(1..3) } else { rng.usize(1..limit) });
        let codec = Lssc::new(&shape)?;
        let mut places = Places::misaligned(&codec, rng.usize(..2) * rng.usize(..8), usize::from(rng.u8(..8) == 0));
        match rng.u8(..5) {
            0 => places.values = places.values.padded(&[1, 0, 2, 1]),
            1 | 2 => places.values = channels_last(&codec, rng.usize(..2) * 3).values,
            _ => {}
        }
        check(backend, &codec, &places, &mut rng)
    })
}

/// Several CPU tasks, strips wider than a tile, and tiles of each number of channels.
fn shapes_around_the_tile_sizes(backend: &Backend) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let shapes = [[2, 3, 113, 114], [1, 2, 6, 2052], [3, 33, 28, 28], [2, 1100, 7, 7], [2, 513, 3, 4], [1, 9, 32, 36]];
    shapes.into_iter().try_for_each(|shape| {
        let codec = Lssc::new(&shape)?;
        check(backend, &codec, &Places::plain(&codec), &mut rng)?;
        check(backend, &codec, &channels_last(&codec, 0), &mut rng)
    })
}

fn the_full_range_keeps_any_magnitude(backend: &Backend) -> Result<()> {
    let codec = Lssc::new(&[8, 8])?.dtype(DType::F32)?.full_range();
    for magnitude in [1e-30, 1e-9, 1e6, f64::from(f32::MAX)] {
        let x = Values::from_fn(DType::F32, 64, |index| magnitude * (index as f64).cos())?;
        let y = restored(backend, &codec, &x, &Places::plain(&codec))?;
        // Four levels over a range of 2 are a third from any value at most.
        assert!((0..64).all(|index| (x.get(index) - y.get(index)).abs() < 0.35 * magnitude), "{magnitude}");
    }
    Ok(())
}
