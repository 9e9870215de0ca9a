//! Turns stored values into row-major elements of the type that was asked for, a chunk at a time.

use std::io::Read;

use purlin_core::internal::with_float;
use purlin_core::{Element, Float, bf16, f16};

use crate::error::{Fault, unexpected};
use crate::stored::{Encoding, StoredType};

const CHUNK_LEN: usize = 1 << 15;

/// How many of a file's values changed on their way into another type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changed {
    /// The finite values that were too large, and became infinite.
    pub overflowed: usize,
    /// Those that became another finite value. In text only whole numbers count, since no type holds `0.1`.
    pub rounded: usize,
}

pub(crate) fn decode<T: Element>(
    encoding: &Encoding,
    reader: &mut dyn Read,
    values: &mut [T],
) -> Result<Changed, Fault> {
    let (stored, size) = (encoding.stored, encoding.stored.size_bytes());
    let is_same_type = stored.dtype() == Some(T::DTYPE);
    if !is_same_type && !T::DTYPE.is_float() {
        return Err(unexpected(format_args!("elements of {stored}"), T::DTYPE));
    }
    let (mut bytes, mut chunk) = (Vec::new(), vec![T::default(); CHUNK_LEN.min(values.len())]);
    let mut places = encoding.column_major.then(|| ColumnMajorPlaces::new(encoding.shape()));
    let mut changed = Changed::default();
    for start in (0..values.len()).step_by(CHUNK_LEN) {
        let chunk = &mut chunk[..CHUNK_LEN.min(values.len() - start)];
        bytes.clear();
        if reader.take((chunk.len() * size) as u64).read_to_end(&mut bytes)? < chunk.len() * size {
            return Err(encoding.wrong_size((start * size + bytes.len()) as u64));
        }
        if encoding.big_endian != cfg!(target_endian = "big") {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        if is_same_type {
            bytemuck::cast_slice_mut(chunk).copy_from_slice(&bytes);
        } else {
            with_float!(T::DTYPE, F => convert::<F>(encoding, &bytes, bytemuck::cast_slice_mut(chunk), &mut changed), _ => ());
        }
        match &mut places {
            Some(places) => chunk.iter().for_each(|&value| values[places.advance()] = value),
            None => values[start..][..chunk.len()].copy_from_slice(chunk),
        }
    }
    Ok(changed)
}

fn convert<T: Float>(encoding: &Encoding, bytes: &[u8], values: &mut [T], changed: &mut Changed) {
    let conversion = Conversion { bytes, values, changed };
    match encoding.stored {
        StoredType::F16 => conversion.exactly(f16::to_f64),
        StoredType::BF16 => conversion.exactly(bf16::to_f64),
        StoredType::F32 => conversion.exactly::<f32>(f64::from),
        StoredType::F64 if encoding.was_decimal => {
            conversion.run(f64::from, |old: f64, new| new != old && old.fract() == 0.0)
        }
        StoredType::F64 => conversion.exactly::<f64>(f64::from),
        StoredType::I8 => conversion.exactly::<i8>(f64::from),
        StoredType::I16 => conversion.exactly::<i16>(f64::from),
        StoredType::I32 => conversion.exactly::<i32>(f64::from),
        StoredType::I64 => conversion.run(|old: i64| old as f64, |old, new| new as i128 != old.into()),
        StoredType::U8 => conversion.exactly::<u8>(f64::from),
        StoredType::U16 => conversion.exactly::<u16>(f64::from),
        StoredType::U32 => conversion.exactly::<u32>(f64::from),
        StoredType::U64 => conversion.run(|old: u64| old as f64, |old, new| new as i128 != old.into()),
        StoredType::Bool => conversion.exactly(|old: u8| f64::from(old != 0)),
    }
}

struct Conversion<'a, T> {
    bytes: &'a [u8],
    values: &'a mut [T],
    changed: &'a mut Changed,
}

impl<T: Float> Conversion<'_, T> {
    /// For stored types all of whose values f64 holds.
    fn exactly<S: bytemuck::Pod>(self, widen: impl Fn(S) -> f64) {
        self.run(&widen, |old, new| new != widen(old));
    }

    fn run<S: bytemuck::Pod>(self, widen: impl Fn(S) -> f64, is_rounded: impl Fn(S, f64) -> bool) {
        for (stored, value) in self.bytes.chunks_exact(size_of::<S>()).zip(self.values) {
            let old = bytemuck::pod_read_unaligned(stored);
            *value = T::from_f64(widen(old));
            let new = value.to_f64();
            self.changed.overflowed += usize::from(widen(old).is_finite() && new.is_infinite());
            self.changed.rounded += usize::from(new.is_finite() && is_rounded(old, new));
        }
    }
}

/// The row-major index of each element, in the order in which a column-major file holds them.
struct ColumnMajorPlaces {
    axes: Vec<Axis>,
    place: usize,
}

struct Axis {
    size: usize,
    stride: usize,
    position: usize,
}

impl ColumnMajorPlaces {
    fn new(shape: &[usize]) -> Self {
        let axis = |(index, &size)| Axis { size, stride: shape[index + 1..].iter().product(), position: 0 };
        Self { axes: shape.iter().enumerate().map(axis).collect(), place: 0 }
    }

    fn advance(&mut self) -> usize {
        let current = self.place;
        for axis in &mut self.axes {
            axis.position += 1;
            self.place += axis.stride;
            if axis.position < axis.size {
                break;
            }
            axis.position = 0;
            self.place -= axis.size * axis.stride;
        }
        current
    }
}
