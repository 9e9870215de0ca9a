//! Random problems for `purlin check`.

use std::fmt;

use fastrand::Rng;
use purlin_core::internal::Dims;
use purlin_core::{AnyDevice, DType, Device, PlanOptions, bf16, f16};
use purlin_harness::{Guarded, Placement, Result, Values, compare_bits};
use purlin_lssc::internal::reference;
use purlin_lssc::{Lssc, Operands, Quality, Rounding};

use super::cross_check::{check_decoding, check_encoding, check_signs};
use super::{channels_last_strides, decoded_by_the_reference};
use crate::Case;

#[derive(Debug, Clone, Copy)]
enum Data {
    /// Uniform, at any of the format's magnitudes.
    Uniform,
    /// Half are zeros, of either sign.
    Masked,
    /// On seven evenly spaced points, so on a block's levels or midway between them.
    Ties,
    /// A few steps around one value: flat blocks and tiny spans.
    Close,
    /// Any bit pattern, so NaN too, and some infinities.
    Bits,
}

impl Data {
    const ALL: [Self; 5] = [Self::Uniform, Self::Masked, Self::Ties, Self::Close, Self::Bits];

    fn draw(self, codec: &Lssc, rng: &mut Rng) -> Result<Values> {
        let (dtype, len) = (codec.value_dtype(), codec.shape().iter().product());
        let is_bf16 = codec.endpoint_dtype() == DType::BF16;
        let (exponents, infinity) = if is_bf16 { (-133..128, 0x7f80) } else { (-24..16, 0x7c00) };
        let (scale, centre, steps) = (2f64.powi(rng.i32(exponents)), rng.u16(..infinity - 16), rng.u16(..8));
        let from_bits = |bits| if is_bf16 { bf16::from_bits(bits).into() } else { f16::from_bits(bits).into() };
        let mut value = || match self {
            Self::Masked if rng.bool() => [0.0, -0.0][rng.usize(..2)],
            Self::Masked => scale * rng.f64(),
            Self::Uniform => scale * (2.0 * rng.f64() - 1.0),
            Self::Ties => scale / 8.0 * f64::from(rng.i16(-2..5)),
            Self::Close => from_bits(centre + rng.u16(..=steps)),
            Self::Bits => from_bits(rng.u16(..) & if rng.u8(..4) == 0 { 0x8000 | infinity } else { 0xffff }),
        };
        Values::from_f64(dtype, &(0..len).map(|_| value()).collect::<Vec<_>>())
    }
}

struct RoundTrips {
    shape: Vec<usize>,
    dtype: DType,
    quality: Quality,
    rounding: Rounding,
    keeps_signs: bool,
    is_full_range: bool,
    data: Data,
    seed: u64,
    gaps: Vec<usize>,
    /// The third axis from the end is then the innermost, and only it has a gap.
    has_channels_last: bool,
    /// Of the input, the packed words and the output.
    misalignments: [usize; 3],
    /// Each further trip encodes the last one's output into the same words, and nothing waits in between.
    trips: usize,
}

pub(super) fn random(rng: &mut Rng) -> Box<dyn Case> {
    let mut shape = match rng.u8(..9) {
        0 => vec![rng.usize(1..14), rng.usize(700..5000)],
        1 => vec![rng.usize(1..3), rng.usize(40..200), rng.usize(40..200)],
        2 => vec![rng.usize(100..3000), rng.usize(1..8), rng.usize(1..8)],
        3 => vec![rng.usize(100..3000), rng.usize(1..3), rng.usize(1..3)],
        _ => vec![rng.usize(1..4), rng.usize(1..20), rng.usize(1..33), rng.usize(1..33)],
    };
    if let (Some(width), true) = (shape.last_mut().filter(|width| **width > 2), rng.bool()) {
        *width = width.next_multiple_of(2 << rng.usize(..2));
    }
    let strided = rng.u8(..4) == 0;
    let gaps = shape.iter().map(|_| if strided { rng.usize(..3) } else { 0 }).collect();
    let misalignments = [2, 6, 2].map(|one_in| if rng.u8(..one_in) == 0 { rng.usize(1..8) } else { 0 });
    Box::new(RoundTrips {
        has_channels_last: shape.len() > 2 && rng.u8(..3) == 0,
        shape,
        dtype: [DType::F16, DType::BF16, DType::F32][rng.usize(..3)],
        quality: if rng.bool() { Quality::Ccv } else { Quality::Refit },
        rounding: if rng.bool() { Rounding::TowardZero } else { Rounding::Nearest },
        keeps_signs: rng.bool(),
        is_full_range: rng.u8(..3) == 0,
        data: Data::ALL[rng.usize(..Data::ALL.len())],
        seed: rng.u64(..),
        gaps,
        misalignments,
        trips: rng.usize(1..4),
    })
}

impl fmt::Display for RoundTrips {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shape, dtype, quality, rounding, data, gaps, misalignments, trips, .. } = self;
        write!(f, "lssc of {} {dtype} ({data:?}), {quality}, {rounding}, ", Dims(shape))?;
        let extras = [
            ("signs", self.keeps_signs),
            ("full range", self.is_full_range),
            ("channels last", self.has_channels_last),
        ];
        extras.iter().filter(|extra| extra.1).try_for_each(|(name, _)| write!(f, "{name}, "))?;
        write!(f, "gaps {gaps:?}, misaligned by {misalignments:?}, round trips: {trips}")
    }
}

impl RoundTrips {
    fn placement(&self) -> Placement {
        let placement = Placement::new(&self.shape);
        if !self.has_channels_last {
            return placement.padded(&self.gaps);
        }
        placement.strides(&channels_last_strides(&self.shape, self.gaps[self.shape.len() - 3]))
    }
}

impl Case for RoundTrips {
    fn run(&self, device: &AnyDevice, options: &PlanOptions) -> Result<()> {
        let codec = Lssc::new(&self.shape)?.dtype(self.dtype)?.quality(self.quality).rounding(self.rounding);
        let codec = if self.is_full_range { codec.full_range() } else { codec };
        let mut encoder = codec.plan_encode_with(device, options)?;
        let mut decoder = codec.plan_decode_with(device, options)?;

        let mut expected = self.data.draw(&codec, &mut Rng::with_seed(self.seed))?;
        let [x_offset, packed_offset, y_offset] = self.misalignments;
        let placed = |offset| self.placement().misaligned(offset);
        let x = Guarded::input(device, &expected, &placed(x_offset))?;
        let packed_place = Placement::new(codec.packed_shape()).misaligned(packed_offset);
        let mut packed = Guarded::output(device, DType::U16, &packed_place)?;
        let mut y = Guarded::output(device, self.dtype, &placed(y_offset))?;
        let mut signs = Guarded::output(device, DType::U16, &Placement::new(&[codec.signs_len()]))?;
        let mut counter = device.zeros::<u64>(1)?;
        for trip in 0..self.trips {
            let source = if trip == 0 { &x } else { &y };
            let operands = Operands::new(source.view(), packed.view_mut()).count_non_finite(&mut counter);
            if self.keeps_signs {
                encoder.run_with(operands.keep_signs(signs.view_mut()))?;
                decoder.run_with_signs(packed.view(), signs.view(), y.view_mut())?;
            } else {
                encoder.run_with(operands)?;
                decoder.run(packed.view(), y.view_mut())?;
            }
        }
        x.check_untouched()?;
        let (packed, y) = (packed.read()?, y.read()?);

        let (mut last_input, mut words, mut non_finite_blocks) = (expected.clone(), Vec::new(), 0);
        for _ in 0..self.trips {
            let encoded = reference::encode(&codec, expected.view())?;
            let decoded =
                decoded_by_the_reference(&codec, &encoded.packed, self.keeps_signs.then_some(&encoded.signs))?;
            last_input = std::mem::replace(&mut expected, decoded);
            (words, non_finite_blocks) = (encoded.packed, non_finite_blocks + encoded.non_finite_blocks);
        }
        compare_bits(&packed, codec.packed_shape(), &Values::from_slice(&words)).map_err(|e| e.context("packed"))?;
        compare_bits(&y, &self.shape, &expected).map_err(|e| e.context("decoded"))?;
        compare_bits(&Values::from_slice(&counter.to_vec()?), &[1], &Values::from_slice(&[non_finite_blocks]))
            .map_err(|e| e.context("non-finite blocks"))?;
        if non_finite_blocks == 0 {
            check_encoding(&codec, self.quality, &last_input, &packed)?;
        }
        match (self.keeps_signs, non_finite_blocks) {
            // Reading the plane checks its guard zones.
            (true, _) => signs.read().and_then(|_| check_signs(&last_input, &y)),
            (false, 0) => check_decoding(&codec, &packed, &y),
            (false, _) => Ok(()),
        }
    }
}
