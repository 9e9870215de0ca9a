//! `Compressed`, and the containers that earlier releases wrote.

use purlin_harness::{Result, Values, compare_bits, fixtures_dir};
use purlin_io::Source;
use purlin_lssc::internal::reference;
use purlin_lssc::{Compressed, DType, Device, Lssc, bf16, f16};

use crate::backend::Backend;
use crate::data::awkward_values;

crate::on_every_backend!(a_stash_outlives_its_input_and_can_be_refilled, every_version_of_the_container_opens);

fn a_stash_outlives_its_input_and_can_be_refilled(Backend { device, .. }: &Backend) -> Result<()> {
    let codec = Lssc::new(&[40, 7, 7])?.dtype(DType::BF16)?;
    let [first, second] = [1, 2].map(|seed| awkward_values(DType::BF16, 40 * 49, seed));
    let check = |stash: &Compressed, x: &Values| -> Result<u64> {
        let (expected, mut values) = (reference::encode(&codec, x.view())?, x.clone());
        let signs = stash.signs().map(|_| &expected.signs[..]);
        reference::decode_with_signs(&codec, &expected.packed, signs, values.view_mut())?;
        let mut y = first.upload(device)?;
        stash.restore(y.view_mut())?;
        compare_bits(&y.read()?, stash.codec().shape(), &values)?;
        assert_eq!(stash.words().to_vec()?, expected.packed);
        Ok(expected.non_finite_blocks)
    };
    let mut stash = codec.compress(device, first.upload(device)?.view())?;
    assert_eq!((2 * stash.words().len(), stash.codec().ratio()), (codec.packed_bytes(), 3.0625));
    check(&stash, &first)?;
    let plain = codec.compress(device, first.upload(device)?.view())?.without_signs();
    assert_eq!([stash.size_bytes(), plain.size_bytes()], [1600, 1280]);
    check(&plain, &first)?;

    let mut counter = device.upload(&[100u64])?;
    stash.store_counting(second.upload(device)?.view(), &mut counter)?;
    assert_eq!(counter.to_vec()?, [100 + check(&stash, &second)?]);
    stash.store_counting(&device.upload(&[bf16::NAN; 40 * 49])?, &mut counter)?;
    assert!(counter.to_vec()?[0] >= 100 + 40 * 4);
    Ok(())
}

fn every_version_of_the_container_opens(Backend { device, .. }: &Backend) -> Result<()> {
    // The format page's example, which the bf16 file holds times 2^127.
    let f16_levels = [0x3c00, 0xbc00, 0x3555, 0x3555, 0xb555, 0xb555].map(f16::from_bits);
    let bf16_levels = [0x7f00, 0xff00, 0x7e2a, 0x7e2a, 0xfe2a, 0xfe2a].map(bf16::from_bits);
    for (name, expected) in [
        ("v1_f16", Values::from_slice(&f16_levels)),
        ("v1_f32", Values::from_slice(&f16_levels.map(f16::to_f32))),
        ("v1_bf16", Values::from_slice(&bf16_levels)),
    ] {
        let source = Source::open(fixtures_dir().join(format!("lssc/{name}.safetensors"))).unwrap();
        let codec = Lssc::from_metadata(|key| source.metadata(key))?;
        assert_eq!((codec.shape(), codec.packed_shape()), (&[1, 2, 3][..], source.shape()));
        let stash = Compressed::from_words(device, &codec, device.upload(&source.read().unwrap().values)?)?;
        let mut y = Values::zeros(codec.value_dtype(), 6)?.upload(device)?;
        stash.restore(y.view_mut())?;
        compare_bits(&y.read()?, codec.shape(), &expected).map_err(|error| error.context(name))?;
    }

    // The same example times 2^100, with 1 in place of its zero.
    let open = |tensor| Source::open(fixtures_dir().join(format!("lssc/v2_f32.safetensors:{tensor}"))).unwrap();
    let (packed, signs) = (open("packed"), open("signs"));
    let codec = Lssc::from_metadata(|key| packed.metadata(key))?;
    assert_eq!(codec.metadata(), Lssc::new(&[1, 2, 3])?.dtype(DType::F32)?.full_range().metadata());
    let [words, signs] = [packed, signs].map(|source| device.upload(&source.read().unwrap().values));
    let mut y = device.zeros::<f32>(6)?;
    Compressed::from_words(device, &codec, words?)?.with_signs(signs?)?.restore(&mut y)?;
    assert_eq!(
        y.to_vec()?,
        [0x7180, 0xf180, 0x70aa, 0x70aa, 0x0080, 0xf0aa].map(|bits| bf16::from_bits(bits).to_f32())
    );
    Ok(())
}
