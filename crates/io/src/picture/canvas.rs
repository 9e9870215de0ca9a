//! Writes an array as a PNG to look at.

use std::io::{self, Write};

use purlin_core::Float;
use purlin_core::internal::Dims;

use crate::error::{Fault, unexpected};
use crate::target::Written;

const WHITE: f64 = 255.0;
/// Fractions that span fewer shades would be rounded to a picture that shows little of them.
const LEAST_SPAN: f64 = 64.0;
/// The format's own limit.
const MAX_SIDE: usize = i32::MAX as usize;

/// A shape that is a picture.
pub(crate) struct Canvas {
    channels: usize,
    height: usize,
    width: usize,
    channels_last: bool,
}

impl Canvas {
    pub(crate) fn new(shape: &[usize], channels_last: bool) -> Result<Self, Fault> {
        let (batch, picture) = shape.split_at(shape.len().saturating_sub(3));
        let [channels, height, width] = match *picture {
            [height, width] => [1, height, width],
            [height, width, channels] if channels_last => [channels, height, width],
            [channels, height, width] => [channels, height, width],
            _ => [0; 3],
        };
        let has_sides = [height, width].iter().all(|side| (1..=MAX_SIDE).contains(side));
        if !(has_sides && matches!(channels, 1 | 3) && batch.iter().all(|&size| size == 1)) {
            let expected = if channels_last { "HxW, HxWx1 or HxWx3" } else { "HxW, 1xHxW or 3xHxW" };
            return Err(unexpected(format_args!("the shape {}", Dims(shape)), format_args!("one picture: {expected}")));
        }
        Ok(Self { channels, height, width, channels_last })
    }

    /// `range` has the values for black and white. Without it they follow from `values`.
    pub(crate) fn write<T: Float>(
        &self,
        writer: &mut dyn Write,
        values: &[T],
        range: Option<[f64; 2]>,
    ) -> io::Result<Written> {
        let Self { channels, height, width, channels_last } = *self;
        let stretched = range.or_else(|| range_to_stretch(values)).filter(|&range| range != [0.0, WHITE]);
        let ([black, white], mut clipped) = (stretched.unwrap_or([0.0, WHITE]), 0);
        let mut shade = |value: T| {
            // Halves keep the widest range finite. The cast saturates, and makes NaN black.
            let shade = ((value.to_f64() / 2.0 - black / 2.0) / (white / 2.0 - black / 2.0) * WHITE).round();
            clipped += usize::from(!shade.is_nan() && !(0.0..=WHITE).contains(&shade));
            shade as u8
        };
        let [pixel_step, channel_step] = if channels_last { [channels, 1] } else { [1, height * width] };

        let mut encoder = png::Encoder::new(writer, width as u32, height as u32);
        encoder.set_color(if channels == 1 { png::ColorType::Grayscale } else { png::ColorType::Rgb });
        let mut file = encoder.write_header()?;
        let (mut rows, mut row) = (file.stream_writer_with_size(1 << 16)?, Vec::new());
        for first in (0..height * width).step_by(width) {
            row.clear();
            for pixel in first..first + width {
                row.extend((0..channels).map(|channel| shade(values[pixel * pixel_step + channel * channel_step])));
            }
            rows.write_all(&row)?;
        }
        rows.finish()?;
        file.finish()?;
        Ok(Written { stretched, clipped })
    }
}

/// The least and greatest finite value, unless the values are shades already.
fn range_to_stretch<T: Float>(values: &[T]) -> Option<[f64; 2]> {
    let finite = || values.iter().map(|value| value.to_f64()).filter(|value| value.is_finite());
    let [least, greatest] = finite().fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)]);
    let fit = least > -0.5 && greatest > 1.0 && greatest < WHITE + 0.5;
    let are_shades = fit && (greatest - least >= LEAST_SPAN || finite().all(|value| value.fract() == 0.0));
    (least < greatest && !are_shades).then_some([least, greatest])
}
