//! Which values a PNG shows as black and white.

use purlin_io::{Source, StoredType};

/// Weights that are typed to two digits, as nine of 0.11, miss 1 by this much.
const SUM_TOLERANCE: f64 = 0.015;

/// Reads `LOW:HIGH`.
pub fn parse_range(text: &str) -> Result<[f64; 2], &'static str> {
    let ends = text.split_once(':').and_then(|(low, high)| Some([low.parse().ok()?, high.parse().ok()?]));
    ends.ok_or("must be two numbers, as in 0:255")
}

/// The black and white of `source`, if it is a picture.
pub fn own_range(source: &Source) -> Option<[f64; 2]> {
    let white = if source.stored_type() == StoredType::U16 { u16::MAX } else { u8::MAX.into() };
    source.is_picture().then_some([0.0, white.into()])
}

/// Whether these weights sum to 1, so that their result is as bright as their input.
pub fn keep_brightness(weights: impl IntoIterator<Item = f64>) -> bool {
    (weights.into_iter().sum::<f64>() - 1.0).abs() <= SUM_TOLERANCE
}
