//! Seeded problems, compared with the reference bit for bit.

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use purlin_harness::{Placement, Result, Values};
use purlin_lssc::{DType, Lssc, f16};

use crate::backend::{Backend, Places};
use crate::data::{DTYPES, awkward_values};

crate::on_every_backend!(any_shape_and_placement, shapes_around_the_tile_sizes, any_words_decode, every_tiny_span);

fn any_shape_and_placement(backend: &Backend) -> Result<()> {
    let planes = prop::collection::vec(1..5usize, 0..4);
    let gaps = prop_oneof![3 => Just([0; 4]), 1 => [0..9usize, 0..9usize, 0..9usize, 0..3usize]];
    let misalignments = (0..8usize, prop_oneof![3 => Just(0), 1 => 1..4usize]);
    let cases = (
        planes,
        [prop_oneof![1..3usize, 1..20usize], prop_oneof![1..3usize, 1..38usize]],
        gaps,
        misalignments,
        any::<u64>(),
    );
    let config = Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&cases, |(planes, plane, gaps, (values_offset, packed_offset), seed)| {
        let shape = [&planes[..], &plane].concat();
        let codec = Lssc::new(&shape)?;
        // Axes before the last four must merge, so they get no gaps.
        let gaps = [&[0][..], &gaps].concat().split_off(5 - shape.len());
        let mut places = Places::misaligned(&codec, values_offset, packed_offset);
        places.values = places.values.padded(&gaps);
        let values = awkward_values(DTYPES[seed as usize % 3], shape.iter().product(), seed);
        Ok(backend.check_round_trip(&codec, &values, &places)?)
    });
    outcome.map_err(purlin_harness::Error::wrong)
}

/// Many tiles and CPU tasks, strips that just fit a tile or just do not, and a transposed plane.
fn shapes_around_the_tile_sizes(backend: &Backend) -> Result<()> {
    let wide = [512, 513, 1023, 1024, 1025, 1026, 2048, 2052, 4611].map(|width| [2, 6, width]);
    let many = [[5000, 1, 1], [1100, 7, 7], [270, 14, 14], [90, 28, 28], [5, 113, 114], [1, 17_001, 3]];
    let thin =
        [[2100, 2, 2], [2100, 1, 2], [700, 1, 5], [3, 1, 4096], [3, 1, 4099], [3, 2, 2051], [3, 2051, 2], [3, 2051, 1]];
    for (seed, shape) in wide.into_iter().chain(many).chain(thin).enumerate() {
        for (nth, offset) in [0, 3, 6].into_iter().enumerate() {
            let values = awkward_values(DTYPES[(seed + nth) % 3], shape.iter().product(), seed as u64);
            let codec = Lssc::new(&shape)?;
            backend.check_round_trip(&codec, &values, &Places::misaligned(&codec, offset, 0))?;
        }
    }
    let codec = Lssc::new(&[301, 258])?;
    let places = Places { values: Placement::new(codec.shape()).strides(&[1, 301]), ..Places::plain(&codec) };
    backend.check_round_trip(&codec, &awkward_values(DType::F16, 301 * 258, 0), &places)
}

/// Every `lo`, with a `hi` that is near it, its opposite, or anything: unordered and non-finite ones too.
fn any_words_decode(backend: &Backend) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let block = |lo: u16| {
        let hi = [lo.wrapping_add(rng.u16(..5)), lo ^ 0x8000, rng.u16(..)][rng.usize(..3)];
        [lo, hi, rng.u16(..) << 8 | 0b11_10_01_00, rng.u16(..)]
    };
    let words: Vec<u16> = (0..=u16::MAX).flat_map(block).collect();
    let codec = Lssc::new(&[words.len() / 4, 1, 4])?;
    let places = Places::plain(&codec);
    DTYPES.into_iter().try_for_each(|dtype| backend.check_decoding(&codec.clone().dtype(dtype)?, &words, &places))
}

/// Around the span of 1e-6 where the scale is capped, with every value between the endpoints.
fn every_tiny_span(backend: &Backend) -> Result<()> {
    let units = |count: i32| f16::from_f32(count as f32 / (1 << 24) as f32);
    let blocks = (-30..10).flat_map(|lo| (lo..lo + 24).flat_map(move |hi| (lo..=hi).map(move |x| [x, hi, lo])));
    let values: Vec<f16> = blocks.flatten().map(units).collect();
    let codec = Lssc::new(&[values.len() / 3, 1, 3])?;
    backend.check_round_trip(&codec, &Values::from_slice(&values), &Places::plain(&codec))
}
