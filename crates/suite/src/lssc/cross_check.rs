//! What the format promises of finite values, checked in candle's tensor operations on a sample of windows.
//!
//! It shares no arithmetic with the codec. The two halves together give the error bound of docs/lssc.md.

use candle_core::{Device, Tensor};
use purlin_core::{DType, bf16, f16};
use purlin_harness::{Error, Result, Values, coordinates, sample_indices};
use purlin_lssc::{Lssc, Quality};

/// Blocks along each side of a window.
const WINDOW_BLOCKS: usize = 32;
const SAMPLED_WINDOWS: usize = 8;
const SAMPLED_SIGNS: usize = 1 << 16;
/// Covers the f32 roundings that choose an index or make a level, as a share of the block's magnitude.
const ROUNDING_SLACK: f64 = 1.0 / (1 << 20) as f64;

/// What the bounds depend on in f16 and bf16.
#[derive(Clone, Copy)]
struct Format {
    /// Covers the indices of blocks whose span is below it, which the format biases low.
    tiny_span: f64,
    /// The distance between neighbours, at most: as a share of their magnitude, and among subnormals.
    relative_step: f64,
    subnormal_step: f64,
    widen: fn(u16) -> f64,
    narrow: fn(f32) -> u16,
}

impl Format {
    fn of(codec: &Lssc) -> Self {
        match codec.endpoint_dtype() {
            DType::BF16 => Self {
                tiny_span: 0.0,
                relative_step: bf16::EPSILON.into(),
                subnormal_step: bf16::MIN_POSITIVE_SUBNORMAL.into(),
                widen: |bits| bf16::from_bits(bits).into(),
                narrow: |value| (value.to_bits() >> 16) as u16,
            },
            _ => Self {
                tiny_span: 1e-6,
                relative_step: f16::EPSILON.into(),
                subnormal_step: f16::MIN_POSITIVE_SUBNORMAL.into(),
                widen: |bits| f16::from_bits(bits).into(),
                narrow: |value| f16::from_f32(value).to_bits(),
            },
        }
    }
}

/// By default the endpoints are each block's minimum and maximum, and each value is within half a level of its index.
/// A refitted block has no greater squared error, so no value is more than four times as far.
pub(super) fn check_encoding(codec: &Lssc, quality: Quality, values: &Values, packed: &Values) -> Result<()> {
    let format = Format::of(codec);
    check_windows(codec, values, packed, |window| {
        let padded = window.padded_values()?;
        let (least, greatest) = (padded.min_keepdim(3)?.min_keepdim(1)?, padded.max_keepdim(3)?.max_keepdim(1)?);
        let magnitude = least.abs()?.maximum(&greatest.abs()?)?;
        let mut bound = (((&greatest - &least)? / 6.0)? + magnitude.affine(ROUNDING_SLACK, format.tiny_span)?)?;
        let wrong_endpoints = if quality == Quality::Ccv {
            count(&least.ne(&window.lo)?)? + count(&greatest.ne(&window.hi)?)?
        } else {
            bound = ((bound + magnitude.affine(2.0 * format.relative_step, 2.0 * format.subnormal_step)?)? * 4.0)?;
            count(&(least.eq(0.0)? * window.lo.ne(0.0)?)?)? + count(&window.lo.gt(&window.hi)?)?
        };
        Ok(vec![(wrong_endpoints, "endpoints"), (window.count_far_from_levels(&bound)?, "indices")])
    })
}

/// Each value is the level of its index, but for the narrowing to 16 bits.
pub(super) fn check_decoding(codec: &Lssc, packed: &Values, values: &Values) -> Result<()> {
    let format = Format::of(codec);
    check_windows(codec, values, packed, |window| {
        let bound = window.magnitude()?.affine(format.relative_step + ROUNDING_SLACK, format.subnormal_step)?;
        Ok(vec![(window.count_far_from_levels(&bound)?, "values")])
    })
}

/// With a sign plane, just the same values are above zero.
pub(super) fn check_signs(x: &Values, restored: &Values) -> Result<()> {
    let samples = sample_indices(&[x.len()], SAMPLED_SIGNS, 0);
    let is_above_zero = |values: &Values| tensor(&[samples.len()], |nth| values.get(samples[nth]))?.gt(0.0);
    let differences = || count(&is_above_zero(x)?.ne(&is_above_zero(restored)?)?);
    match differences().map_err(Error::foreign)? {
        0 => Ok(()),
        count => Err(Error::wrong(format_args!("{count} signs disagree with candle"))),
    }
}

/// `faults` counts what is wrong in a window, by kind.
fn check_windows(
    codec: &Lssc,
    values: &Values,
    packed: &Values,
    faults: impl Fn(&Window) -> candle_core::Result<Vec<(u32, &'static str)>>,
) -> Result<()> {
    let (planes, plane) = codec.shape().split_at(codec.shape().len() - 2);
    let (height, width) = (plane[0], plane[1]);
    let windows = [planes.iter().product(), height.div_ceil(4 * WINDOW_BLOCKS), width.div_ceil(4 * WINDOW_BLOCKS)];
    for index in sample_indices(&windows, SAMPLED_WINDOWS, 0) {
        let at = coordinates(index, &windows);
        let corner @ [plane, top, left] = [at[0], 4 * WINDOW_BLOCKS * at[1], 4 * WINDOW_BLOCKS * at[2]];
        let window = Window::cut(Format::of(codec), values, packed, [height, width], corner);
        let found = window.and_then(|window| faults(&window));
        if let Some((count, what)) = found.map_err(Error::foreign)?.into_iter().find(|fault| fault.0 > 0) {
            let place = format_args!("plane {plane}, from row {top} and column {left} on");
            return Err(Error::wrong(format_args!("{count} {what} disagree with candle in {place}")));
        }
    }
    Ok(())
}

/// Part of one plane, in f64. All but `values` have the axes: block row, row in it, block column, column in it.
struct Window {
    values: Tensor,
    lo: Tensor,
    hi: Tensor,
    indices: Tensor,
}

impl Window {
    fn cut(
        format: Format,
        values: &Values,
        packed: &Values,
        plane: [usize; 2],
        corner: [usize; 3],
    ) -> candle_core::Result<Self> {
        let ([height, width], [plane, top, left]) = (plane, corner);
        let [rows, columns] = [height - top, width - left].map(|rest| rest.min(4 * WINDOW_BLOCKS));
        let value = |i: usize| values.get((plane * height + top + i / columns) * width + left + i % columns);
        let value = |i| (format.widen)((format.narrow)(value(i) as f32));
        let (down, across) = (rows.div_ceil(4), columns.div_ceil(4));
        let word = |block: usize, field: usize| {
            let strip = plane * height.div_ceil(4) + top / 4 + block / across;
            packed.as_slice::<u16>()[4 * (strip * width.div_ceil(4) + left / 4 + block % across) + field]
        };
        let endpoint = |field| tensor(&[down, 1, across, 1], |block| (format.widen)(word(block, field)));
        let index = |i: usize| (word(i / 16, 2 + i / 8 % 2) >> (2 * (i % 8)) & 3).into();
        Ok(Self {
            values: tensor(&[rows, columns], value)?,
            lo: endpoint(0)?,
            hi: endpoint(1)?,
            indices: tensor(&[down, across, 4, 4], index)?.transpose(1, 2)?,
        })
    }

    /// The values in whole blocks. Repeating the last row and column changes no minimum or maximum.
    fn padded_values(&self) -> candle_core::Result<Tensor> {
        let (rows, columns) = self.values.dims2()?;
        let padded = self.values.pad_with_same(0, 0, rows.next_multiple_of(4) - rows)?;
        padded.pad_with_same(1, 0, columns.next_multiple_of(4) - columns)?.reshape(self.indices.shape())
    }

    fn magnitude(&self) -> candle_core::Result<Tensor> {
        self.lo.abs()?.maximum(&self.hi.abs()?)
    }

    /// How many values are not within their block's `bound` of the exact level that their index names.
    fn count_far_from_levels(&self, bound: &Tensor) -> candle_core::Result<u32> {
        let levels = self.indices.broadcast_mul(&((&self.hi - &self.lo)? / 3.0)?)?.broadcast_add(&self.lo)?;
        let near = (self.padded_values()? - levels)?.abs()?.broadcast_le(bound)?;
        let ((rows, columns), (down, _, across, _)) = (self.values.dims2()?, near.dims4()?);
        // A NaN is not near anything, so it is counted.
        count(&near.reshape((4 * down, 4 * across))?.narrow(0, 0, rows)?.narrow(1, 0, columns)?.eq(0u8)?)
    }
}

fn tensor(shape: &[usize], element: impl Fn(usize) -> f64) -> candle_core::Result<Tensor> {
    Tensor::from_vec((0..shape.iter().product()).map(element).collect(), shape, &Device::Cpu)
}

fn count(flags: &Tensor) -> candle_core::Result<u32> {
    flags.to_dtype(candle_core::DType::U32)?.sum_all()?.to_scalar()
}

#[cfg(test)]
mod tests {
    use purlin_lssc::internal::reference;

    use super::*;

    #[test]
    fn each_kind_of_fault_is_found() -> Result<()> {
        let codec = Lssc::new(&[2, 6, 133])?;
        let x = Values::random(DType::F16, 2 * 6 * 133, -1.0..1.0, 3)?;
        let packed = Values::from_slice(&reference::encode(&codec, x.view())?.packed);
        let mut y = crate::lssc::decoded_by_the_reference(&codec, packed.as_slice(), None)?;
        check_encoding(&codec, Quality::Ccv, &x, &packed)?;
        check_decoding(&codec, &packed, &y)?;

        let place = "disagree with candle in plane 1, from row 0 and column 128 on";
        for (field, flip, what) in [(0, 1, "endpoints"), (1, 1, "endpoints"), (2, 2, "indices")] {
            let mut damaged = packed.clone();
            damaged.as_mut_slice::<u16>()[packed.len() - 4 + field] ^= flip;
            assert_eq!(
                check_encoding(&codec, Quality::Ccv, &x, &damaged),
                Err(Error::wrong(format_args!("1 {what} {place}")))
            );
        }
        let shrunk = Values::from_fn(DType::F16, x.len(), |index| x.get(index) / 4.0)?;
        assert!(check_encoding(&codec, Quality::Refit, &shrunk, &packed).is_err());
        check_signs(&x, &shrunk)?;
        assert!(check_signs(&x, &y).is_err());
        let last = y.len() - 1;
        for wrong in [y.get(last) + 0.01, f64::NAN] {
            y.set(last, wrong);
            assert_eq!(check_decoding(&codec, &packed, &y), Err(Error::wrong(format_args!("1 values {place}"))));
        }
        Ok(())
    }
}
