//! What LSSC lost of an array. It is decoded a piece at a time, so that no second array of its size is held.

use std::ops::Range;

use purlin_core::internal::copy;
use purlin_core::{AnyDevice, DType, f16};
use purlin_harness::{Values, coordinates};
use purlin_lssc::Lssc;

use crate::failure::{Failure, Result};
use crate::tensor::Tensor;

const PIECE_LEN: usize = 1 << 20;
const BLOCK_SIDE: usize = 4;

fn read(tensor: &Tensor, range: Range<usize>, device: &AnyDevice) -> Result<Vec<f64>> {
    let mut piece = Values::zeros(tensor.dtype(), range.len())?;
    copy(device, tensor.view().slice(range.start, range.len())?, piece.view_mut())?;
    Ok(piece.to_f64())
}

fn ranges(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// Whether the format has a finite value for this one of type `dtype`.
fn is_kept(value: f64, dtype: DType) -> bool {
    if dtype == DType::F32 { f16::from_f32(value as f32).is_finite() } else { value.is_finite() }
}

pub fn first_non_finite(x: &Tensor, device: &AnyDevice) -> Result<Vec<usize>> {
    for range in ranges(x.view().len(), PIECE_LEN) {
        if let Some(index) = read(x, range.clone(), device)?.into_iter().position(|value| !is_kept(value, x.dtype())) {
            return Ok(coordinates(range.start + index, x.shape()));
        }
    }
    Err(Failure::check("the encoder counted a value that is not finite, but the input has none"))
}

/// Boxes of whole blocks, in the order of their packed words: several planes, some rows of one, or part of four rows.
fn pieces([planes, height, width]: [usize; 3], piece_len: usize) -> impl Iterator<Item = [Range<usize>; 3]> {
    let plane_step = (piece_len / (height * width)).max(1);
    let row_step =
        if height * width <= piece_len { height } else { (piece_len / width / BLOCK_SIDE).max(1) * BLOCK_SIDE };
    let column_step = if height.min(row_step) * width <= piece_len { width } else { piece_len / BLOCK_SIDE };
    ranges(planes, plane_step).flat_map(move |planes| {
        ranges(height, row_step).flat_map(move |rows| {
            let planes = planes.clone();
            ranges(width, column_step).map(move |columns| [planes.clone(), rows.clone(), columns])
        })
    })
}

#[derive(Debug, Default, PartialEq)]
struct Errors {
    count: usize,
    squares: f64,
    largest: f64,
}

/// `piece_len` is a multiple of a block's 16 values.
fn measure(x: &Tensor, packed: &Tensor, device: &AnyDevice, piece_len: usize) -> Result<Errors> {
    let (mut errors, mut first_word) = (Errors::default(), 0);
    let Some((planes, &[height, width])) = x.shape().split_last_chunk().filter(|_| !x.view().is_empty()) else {
        return Ok(errors);
    };
    for [planes, rows, columns] in pieces([planes.iter().product(), height, width], piece_len) {
        let codec = Lssc::new(&[planes.len(), rows.len(), columns.len()])?.dtype(x.dtype())?;
        let mut y = Tensor::zeros(device, x.dtype(), codec.shape())?;
        codec.plan_decode(device)?.run(packed.view().slice(first_word, codec.packed_len())?, y.view_mut())?;
        first_word += codec.packed_len();

        let (start, len) = ((planes.start * height + rows.start) * width + columns.start, y.view().len());
        let run_len = if columns.len() == width { len } else { columns.len() };
        for (run, decoded) in read(&y, 0..len, device)?.chunks(run_len).enumerate() {
            let original = read(x, start + run * width..start + run * width + run_len, device)?;
            let pairs =
                original.into_iter().zip(decoded).filter(|pair| is_kept(pair.0, x.dtype()) && pair.1.is_finite());
            for error in pairs.map(|(original, decoded)| (original - decoded).abs()) {
                let Errors { count, squares, largest } = errors;
                errors = Errors { count: count + 1, squares: squares + error * error, largest: largest.max(error) };
            }
        }
    }
    Ok(errors)
}

/// The errors of what `packed` decodes to, where that and `x` are both finite.
pub fn describe_loss(x: &Tensor, packed: &Tensor, device: &AnyDevice) -> Result<String> {
    let Errors { count, squares, largest } = measure(x, packed, device, PIECE_LEN)?;
    let errors = format!("RMSE {:.3e}, largest error {largest:.3e}", (squares / count.max(1) as f64).sqrt());
    Ok(match count {
        _ if count == x.view().len() => errors,
        0 => "no value stays finite".into(),
        _ => format!("{errors} over the {count} values that stay finite"),
    })
}

#[cfg(test)]
mod tests {
    use purlin_core::{Cpu, Device};

    use super::*;

    #[test]
    fn the_size_of_the_pieces_does_not_matter() -> Result<()> {
        let (device, codec) = (Cpu::new().to_any(), Lssc::new(&[5, 11, 13])?);
        let mut x = Tensor::zeros(&device, DType::F16, codec.shape())?;
        copy(&device, Values::random(DType::F16, 5 * 11 * 13, -1.0..1.0, 1)?.view(), x.view_mut())?;
        let mut packed = Tensor::zeros(&device, DType::U16, codec.packed_shape())?;
        codec.plan_encode(&device)?.run(x.view(), packed.view_mut())?;
        let whole = measure(&x, &packed, &device, PIECE_LEN)?;
        assert!(whole.count == 5 * 11 * 13 && (0.2..0.34).contains(&whole.largest), "{whole:?}");
        for piece_len in [16, 48, 64, 112, 144, 320] {
            let found = measure(&x, &packed, &device, piece_len)?;
            assert_eq!((found.count, found.largest), (whole.count, whole.largest), "{piece_len}");
            assert!((found.squares - whole.squares).abs() < 1e-9, "{piece_len}");
        }
        Ok(())
    }
}
