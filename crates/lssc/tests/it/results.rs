//! Results that are known beforehand: ccv's vectors, and the cases that the format page spells out.

use std::fs;

use purlin_harness::{Placement, Result, Values, compare_bits, fixtures_dir};
use purlin_io::Source;
use purlin_lssc::internal::reference;
use purlin_lssc::{DType, Device, Element, Lssc, Operands, Rounding, f16};

use crate::backend::{Backend, Places, decoded_by_the_reference};
use crate::data::from_bits;

crate::on_every_backend!(
    vectors_match_ccv,
    special_blocks_follow_the_format,
    nearest_rounding_moves_only_inner_levels,
    flat_blocks_are_lossless,
    the_counter_adds_up,
    f32_is_narrowed_and_its_overflow_counted,
    bf16_works_at_both_ends_of_its_range,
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

fn halves(bits: &[u16]) -> Values {
    from_bits(DType::F16, bits)
}

#[test]
fn the_reference_matches_ccv() {
    let row = |Vector { name, codec, input, packed, decoded }| {
        let encoded = reference::encode(&codec, (&input).into()).unwrap();
        assert_eq!(encoded.packed, packed, "{name}");
        assert_eq!(decoded_by_the_reference(&codec, &packed).unwrap(), Values::from_slice(&decoded), "{name}");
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

fn f32_is_narrowed_and_its_overflow_counted(backend: &Backend) -> Result<()> {
    let codec = Lssc::new(&[4, 1, 2])?.dtype(DType::F32)?;
    // Just under the least f32 that narrows to infinity, that one, two ties, and a NaN with a sign and a payload.
    let (tie, nan) = (1.0 + 1.0 / 2048.0, f32::from_bits(0xffc1_2345));
    let x = Values::from_slice(&[0.0, 65520f32.next_down(), -65520.0, 0.0, tie, tie + 1.0 / 1024.0, nan, 0.0]);
    let (packed, non_finite_blocks) = backend.encode(&codec, &x, &Places::plain(&codec))?;
    let endpoints: Vec<&[u16]> = packed.as_slice().chunks(4).map(|block| &block[..2]).collect();
    assert_eq!(endpoints, [[0, 0x7bff], [0xfc00, 0], [0x3c00, 0x3c02], [0x7fff, 0x7fff]]);
    assert_eq!(non_finite_blocks, 2);
    let y = backend.decode(&codec, &packed, &Places::plain(&codec))?.to_f64();
    assert_eq!(y[..6], [0.0, 65504.0, f64::NEG_INFINITY, f64::NEG_INFINITY, 1.0, 1.0 + 1.0 / 512.0]);
    Ok(())
}

fn bf16_works_at_both_ends_of_its_range(backend: &Backend) -> Result<()> {
    let codec = Lssc::new(&[1, 4])?.dtype(DType::BF16)?;
    // The span of the first overflows f32, and 3 over that of the second. Each cell lies on its own level.
    for cells in [[0xff7f, 0xfeaa, 0x7eaa, 0x7f7f], [0, 1, 2, 3], [0x8006, 0x8002, 2, 6]] {
        let x = from_bits(DType::BF16, &cells);
        let (packed, non_finite_blocks) = backend.encode(&codec, &x, &Places::plain(&codec))?;
        assert_eq!((packed.as_slice(), non_finite_blocks), (&[cells[0], cells[3], 0b11_10_01_00, 0][..], 0));
        compare_bits(&backend.decode(&codec, &packed, &Places::plain(&codec))?, &[4], &x)?;
    }
    Ok(())
}

fn iota(len: usize, period: usize) -> Result<Values> {
    Values::from_fn(DType::F16, len, |index| (index % period) as f64)
}

fn a_channel_slice_keeps_its_batch_stride(backend: &Backend) -> Result<()> {
    let codec = Lssc::new(&[3, 2, 5, 8])?;
    let values = Placement::new(codec.shape()).strides(&[7 * 40, 40, 8, 1]);
    backend.check_round_trip(&codec, &iota(240, 240)?, &Places { values, ..Places::plain(&codec) })
}

fn a_broadcast_input_is_read_in_place(backend: &Backend) -> Result<()> {
    let codec = Lssc::new(&[3, 5, 6])?;
    let values = iota(90, 30)?;
    let places = Places { values: Placement::new(codec.shape()).strides(&[0, 6, 1]), ..Places::plain(&codec) };
    let (packed, _) = backend.encode(&codec, &values, &places)?;
    compare_bits(&packed, codec.packed_shape(), &Values::from_slice(&reference::encode(&codec, values.view())?.packed))
}

fn empty_tensors_touch_nothing(backend: &Backend) -> Result<()> {
    [&[0, 7, 7][..], &[3, 0, 7], &[7, 0], &[0, 1 << 40]].into_iter().try_for_each(|shape| {
        let codec = Lssc::new(shape)?;
        assert_eq!((codec.packed_bytes(), codec.ratio()), (0, 1.0));
        let nowhere = Places { values: Placement::new(&[0]), packed: Placement::new(&[0]) };
        backend.check_round_trip(&codec, &halves(&[]), &nowhere)
    })
}
