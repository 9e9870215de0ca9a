//! Turns stored values into row-major elements of the type that was asked for, a chunk at a time.

use std::io::Read;

use purlin_core::internal::with_float;
use purlin_core::{Element, Float, bf16, f16};

use crate::error::{Fault, unexpected};
use crate::stored::{Encoding, StoredType};

const CHUNK_LEN: usize = 1 << 15;

/// Fills `values`, and returns how many finite values became infinite.
pub(crate) fn decode<T: Element>(encoding: &Encoding, reader: &mut dyn Read, values: &mut [T]) -> Result<usize, Fault> {
    let (stored, size) = (encoding.stored, encoding.stored.size_bytes());
    let is_same_type = stored.dtype() == Some(T::DTYPE);
    if !is_same_type && !T::DTYPE.is_float() {
        return Err(unexpected(format_args!("elements of {stored}"), T::DTYPE));
    }
    let (mut bytes, mut chunk) = (Vec::new(), vec![T::default(); CHUNK_LEN.min(values.len())]);
    let mut places = encoding.column_major.then(|| ColumnMajorPlaces::new(encoding.shape()));
    let mut overflowed = 0;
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
            overflowed +=
                with_float!(T::DTYPE, F => convert::<F>(stored, &bytes, bytemuck::cast_slice_mut(chunk)), _ => 0);
        }
        match &mut places {
            Some(places) => chunk.iter().for_each(|&value| values[places.advance()] = value),
            None => values[start..][..chunk.len()].copy_from_slice(chunk),
        }
    }
    Ok(overflowed)
}

fn convert<T: Float>(stored: StoredType, bytes: &[u8], values: &mut [T]) -> usize {
    match stored {
        StoredType::F16 => convert_from(bytes, values, f16::to_f64),
        StoredType::BF16 => convert_from(bytes, values, bf16::to_f64),
        StoredType::F32 => convert_from::<f32, T>(bytes, values, f64::from),
        StoredType::F64 => convert_from::<f64, T>(bytes, values, f64::from),
        StoredType::I8 => convert_from::<i8, T>(bytes, values, f64::from),
        StoredType::I16 => convert_from::<i16, T>(bytes, values, f64::from),
        StoredType::I32 => convert_from::<i32, T>(bytes, values, f64::from),
        StoredType::I64 => convert_from(bytes, values, |value: i64| value as f64),
        StoredType::U8 => convert_from::<u8, T>(bytes, values, f64::from),
        StoredType::U16 => convert_from::<u16, T>(bytes, values, f64::from),
        StoredType::U32 => convert_from::<u32, T>(bytes, values, f64::from),
        StoredType::U64 => convert_from(bytes, values, |value: u64| value as f64),
        StoredType::Bool => convert_from(bytes, values, |value: u8| f64::from(value != 0)),
    }
}

fn convert_from<S: bytemuck::Pod, T: Float>(bytes: &[u8], values: &mut [T], widen: impl Fn(S) -> f64) -> usize {
    let mut overflowed = 0;
    for (stored, value) in bytes.chunks_exact(size_of::<S>()).zip(values) {
        let wide = widen(bytemuck::pod_read_unaligned(stored));
        *value = T::from_f64(wide);
        overflowed += usize::from(wide.is_finite() && value.to_f64().is_infinite());
    }
    overflowed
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
