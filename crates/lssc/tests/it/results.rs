//! Results that are known beforehand: ccv's vectors, and the cases that the format page spells out.

use std::fs;

use purlin_harness::{Placement, Result, Values, compare_bits, fixtures_dir};
use purlin_io::Source;
use purlin_lssc::internal::reference;
use purlin_lssc::{Device, Element, Lssc, Operands, Rounding, View, ViewMut, f16};

use crate::backend::{Backend, Places};

crate::on_every_backend!(
    vectors_match_ccv,
    special_blocks_follow_the_format,
    nearest_rounding_moves_only_inner_levels,
    flat_blocks_are_lossless,
    the_counter_adds_up,
    a_channel_slice_keeps_its_batch_stride,
    a_broadcast_input_is_read_in_place,
    empty_tensors_touch_nothing,
);

struct Vector {
    name: String,
    codec: Lssc,
    input: Vec<f16>,
    packed: Vec<u16>,
    decoded: Vec<f16>,
}

fn vectors() -> Vec<Vector> {
    fn open(name: &str, part: &str) -> Source {
        Source::open(fixtures_dir().join(format!("lssc/{name}.{part}.npy"))).unwrap()
    }
    fn read<T: Element>(name: &str, part: &str) -> Vec<T> {
        open(name, part).read().unwrap().values
    }
    let files = fs::read_dir(fixtures_dir().join("lssc")).unwrap();
    let names = files.filter_map(|file| Some(file.unwrap().file_name().to_str()?.strip_suffix(".input.npy")?.into()));
    let vector = |name: String| {
        let codec = Lssc::new(open(&name, "input").shape()).unwrap();
        assert_eq!(codec.packed_shape(), open(&name, "packed").shape());
        let (input, packed, decoded) = (read(&name, "input"), read(&name, "packed"), read(&name, "decoded"));
        Vector { name, codec, input, packed, decoded }
    };
    let mut vectors: Vec<Vector> = names.map(vector).collect();
    vectors.sort_by(|a, b| a.name.cmp(&b.name));
    assert_eq!(vectors.len(), 12);
    vectors
}

fn bits(values: &[f16]) -> &[u16] {
    bytemuck::cast_slice(values)
}

fn halves(bits: &[u16]) -> Values {
    Values::from_slice::<f16>(bytemuck::cast_slice(bits))
}

#[test]
fn the_reference_matches_ccv() {
    let row = |Vector { name, codec, input, packed, decoded }| {
        let encoded = reference::encode(&codec, &input);
        assert_eq!(encoded.packed, packed, "{name}");
        assert_eq!(bits(&reference::decode(&codec, &packed)), bits(&decoded), "{name}");
        let (bytes, ratio, non_finite) = (codec.packed_bytes(), codec.ratio(), encoded.non_finite_blocks);
        format!("{name}: {bytes} bytes, ratio {ratio:.2}, {non_finite} non-finite blocks\n")
    };
    insta::assert_snapshot!(vectors().into_iter().map(row).collect::<String>());
}

fn vectors_match_ccv(backend: &Backend) -> Result<()> {
    vectors().into_iter().try_for_each(|Vector { name, codec, input, packed, decoded }| {
        let (places, packed) = (Places::plain(&codec), Values::from_slice(&packed));
        let (found, _) = backend.encode(&codec, &Values::from_slice(&input), &places)?;
        compare_bits(&found, codec.packed_shape(), &packed).map_err(|error| error.context(&name))?;
        let found = backend.decode(&codec, &packed, &places)?;
        compare_bits(&found, codec.shape(), &Values::from_slice(&decoded)).map_err(|error| error.context(&name))
    })
}

fn special_blocks_follow_the_format(backend: &Backend) -> Result<()> {
    let codec = Lssc::new(&[1, 3])?;
    for (what, cells, words, count) in [
        ("+0 first", [0, 0x8000, 0x3c00], [0, 0x3c00, 0x30, 0], 0),
        ("-0 first", [0x8000, 0, 0x3c00], [0x8000, 0x3c00, 0x30, 0], 0),
        ("-0 first on top", [0xbc00, 0x8000, 0], [0xbc00, 0x8000, 0x3c, 0], 0),
        ("only zeros", [0x8000, 0, 0], [0x8000, 0x8000, 0, 0], 0),
        ("a span of 5 units", [0, 5, 0], [0, 5, 0x4, 0], 0),
        ("NaN in cell 0", [0xfd01, 0, 0x3c00], [0xfd01, 0xfd01, 0, 0], 1),
        ("NaN at the edge", [0x3c00, 0, 0x7e00], [0, 0x3c00, 0xffc3, 0xffff], 1),
        ("infinity", [0x3c00, 0x7c00, 0], [0, 0x7c00, 0, 0], 1),
    ] {
        let (packed, non_finite_blocks) = backend.encode(&codec, &halves(&cells), &Places::plain(&codec))?;
        assert_eq!((packed.as_slice::<u16>(), non_finite_blocks), (&words[..], count), "{what}");
    }
    Ok(())
}

fn nearest_rounding_moves_only_inner_levels(backend: &Backend) -> Result<()> {
    // Between 0 and 5, the levels 5/3 and 10/3 lie two thirds of a step above an f16.
    let packed = Values::from_slice(&[0u16, 0x4500, 0b11_10_01_00, 0]);
    for (rounding, expected) in
        [(Rounding::TowardZero, [0, 0x3eaa, 0x42aa, 0x4500]), (Rounding::Nearest, [0, 0x3eab, 0x42ab, 0x4500])]
    {
        let codec = Lssc::new(&[1, 4])?.rounding(rounding);
        compare_bits(&backend.decode(&codec, &packed, &Places::plain(&codec))?, &[4], &halves(&expected))?;
    }
    Ok(())
}

fn flat_blocks_are_lossless(backend: &Backend) -> Result<()> {
    let finite = (0..=u16::MAX).map(f16::from_bits).filter(|value| value.is_finite());
    let values = Values::from_slice(&finite.flat_map(|value| [value; 4]).collect::<Vec<_>>());
    let codec = Lssc::new(&[values.len() / 4, 2, 2])?;
    let (packed, _) = backend.encode(&codec, &values, &Places::plain(&codec))?;
    assert_eq!(packed.as_slice::<u16>().chunks(4).filter(|block| block[2..] != [0, 0]).count(), 2743);
    compare_bits(&backend.decode(&codec, &packed, &Places::plain(&codec))?, codec.shape(), &values)
}

fn the_counter_adds_up(backend: &Backend) -> Result<()> {
    let mut values = [f16::ONE; 5 * 9];
    // Two in the first block, and one that is the whole of the last.
    (values[1], values[10], values[44]) = (f16::NAN, f16::INFINITY, f16::NEG_INFINITY);
    let (codec, device) = (Lssc::new(&[5, 9])?, &backend.device);
    let (x, mut packed) = (device.upload(&values)?, device.zeros::<u16>(codec.packed_len())?);
    let mut counter = device.upload(&[u64::from(u32::MAX)])?;
    let mut plan = codec.plan_encode_with(device, &backend.options)?;
    plan.run_with(Operands::new(&x, &mut packed).count_non_finite(&mut counter))?;
    plan.run(&x, &mut packed)?;
    plan.run_with(Operands::new(&x, &mut packed).count_non_finite(&mut counter))?;
    assert_eq!(counter.to_vec()?, [u64::from(u32::MAX) + 4]);
    Ok(())
}

fn iota(len: usize) -> Vec<f16> {
    (0..len).map(|index| f16::from_f32(index as f32)).collect()
}

fn a_channel_slice_keeps_its_batch_stride(backend: &Backend) -> Result<()> {
    let codec = Lssc::new(&[3, 2, 5, 8])?;
    let values = Placement::new(codec.shape()).strides(&[7 * 40, 40, 8, 1]);
    backend.check_round_trip(&codec, &iota(240), &Places { values, ..Places::plain(&codec) })
}

fn a_broadcast_input_is_read_in_place(backend: &Backend) -> Result<()> {
    let codec = Lssc::new(&[3, 5, 6])?;
    let values = iota(30).repeat(3);
    let places = Places { values: Placement::new(codec.shape()).strides(&[0, 6, 1]), ..Places::plain(&codec) };
    let (packed, _) = backend.encode(&codec, &Values::from_slice(&values), &places)?;
    compare_bits(&packed, codec.packed_shape(), &Values::from_slice(&reference::encode(&codec, &values).packed))
}

fn empty_tensors_touch_nothing(backend: &Backend) -> Result<()> {
    [&[0, 7, 7][..], &[3, 0, 7], &[7, 0], &[0, 1 << 40]].into_iter().try_for_each(|shape| {
        let codec = Lssc::new(shape)?;
        assert_eq!((codec.packed_bytes(), codec.ratio()), (0, 1.0));
        let nowhere = Places { values: Placement::new(&[0]), packed: Placement::new(&[0]) };
        backend.check_round_trip(&codec, &[], &nowhere)
    })
}

#[test]
#[ignore = "needs a GPU"]
fn offsets_go_beyond_32_bits() -> Result<()> {
    use purlin_core::internal::copy;

    Backend::each(Backend::gpus()?, |Backend { device, options, .. }| {
        let codec = Lssc::new(&[8_388_609, 512])?;
        let (len, marker) = (8_388_609 * 512, [f16::from_f32(7.0)]);
        let (mut values, mut packed) = (device.zeros::<f16>(len)?, device.zeros::<u16>(codec.packed_len())?);
        copy(device, (&marker).into(), ViewMut::from(&mut values).slice(len - 1, 1)?)?;
        codec.plan_encode_with(device, options)?.run(&values, &mut packed)?;
        let mut last_block = [0u16; 4];
        copy(device, View::from(&packed).slice(packed.len() - 4, 4)?, (&mut last_block).into())?;
        assert_eq!(last_block, [0, marker[0].to_bits(), 0xc0, 0]);

        let mut last_values = [f16::NAN; 2];
        copy(device, (&last_values).into(), ViewMut::from(&mut values).slice(len - 2, 2)?)?;
        codec.plan_decode_with(device, options)?.run(&packed, &mut values)?;
        copy(device, View::from(&values).slice(len - 2, 2)?, (&mut last_values).into())?;
        assert_eq!(last_values, [f16::ZERO, marker[0]]);
        Ok(())
    })
}
