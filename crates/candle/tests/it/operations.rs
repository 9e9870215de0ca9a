use candle_core::{DType, Device, Result, Tensor, Var};
use purlin_candle::{Boundary, Compressed, Quality, Stencil, StencilLayer, matmul};

use crate::{
    assert_close, assert_gradient_by_steps, assert_refused, assert_same_gradients, assert_within, on_every_device,
    random, variable,
};

const WEIGHTS: [f32; 3] = [1.0, -2.0, 0.5];

fn layer(boundary: Boundary) -> StencilLayer {
    StencilLayer::new(Stencil::from_array(&[1, 3], &WEIGHTS).unwrap().boundary(boundary))
}

fn one_step_with_zeros_around(x: &Tensor) -> Result<Tensor> {
    let (axis, width) = (x.rank() - 1, x.dim(x.rank() - 1)?);
    let padded = x.pad_with_zeros(axis, 1, 1)?;
    (0..3).try_fold(x.zeros_like()?, |sum, tap| sum + padded.narrow(axis, tap, width)? * f64::from(WEIGHTS[tap]))
}

#[test]
fn products_of_transposed_operands_and_their_gradients() -> Result<()> {
    on_every_device(|device| {
        let (a, b) = (Var::from_tensor(&random(&[9, 9], 1, device)?)?, Var::from_tensor(&random(&[9, 9], 2, device)?)?);
        for (left, right) in [(a.detach(), b.t()?), (a.t()?, b.as_tensor().clone()), (a.t()?, b.t()?)] {
            let (left, right) = (left.narrow(0, 2, 5)?, right.narrow(1, 1, 7)?);
            let variables = if left.track_op() { vec![&*a, &*b] } else { vec![&*b] };
            assert_same_gradients(
                &matmul(&left, &right)?,
                &left.contiguous()?.matmul(&right.contiguous()?)?,
                &variables,
            );
        }
        assert_refused(
            matmul(&a, &b.narrow(0, 0, 2)?),
            "the shape of B is 2x9, but must be one of 9 rows, since A is 9x9",
        );
        Ok(())
    })
}

#[test]
fn batches_broadcast() -> Result<()> {
    on_every_device(|device| {
        let batches: [[&[usize]; 2]; 7] = [
            [&[2, 3], &[2, 3]],
            [&[2, 3], &[]],
            [&[], &[3]],
            [&[2, 1], &[3]],
            [&[1], &[1, 1]],
            [&[3], &[2, 1]],
            [&[3], &[1]],
        ];
        for ([a_batch, b_batch], [m, k, n]) in
            batches.into_iter().flat_map(|pair| [(pair, [4, 5, 6]), (pair, [1, 5, 1])])
        {
            let a = variable(&[a_batch, &[m, k]].concat(), 1, device)?;
            let b = variable(&[b_batch, &[n, k]].concat(), 2, device)?;
            assert_same_gradients(&matmul(&a, &b.t()?)?, &a.broadcast_matmul(&b.t()?.contiguous()?)?, &[&a, &b]);
        }
        let tokens = variable(&[2, 5, 3, 4], 3, device)?;
        let heads = tokens.transpose(1, 2)?;
        let expected = heads.contiguous()?.matmul(&heads.t()?.contiguous()?)?;
        assert_same_gradients(&matmul(&heads, &heads.t()?)?, &expected, &[&tokens]);
        assert_eq!(matmul(&heads.narrow(0, 0, 0)?, &heads.get(0)?.t()?)?.dims(), [0, 3, 5, 5]);
        let unlike =
            "the shape of B is 2x2x4x5, but must be one whose leading axes broadcast with A's, since A is 2x3x5x4";
        assert_refused(matmul(&heads, &heads.narrow(1, 0, 2)?.t()?), unlike);
        assert_refused(matmul(&tokens.flatten_all()?, &heads), "the shape of A is 120, but must be of 2 axes or more");
        Ok(())
    })
}

#[test]
fn a_stencil_has_a_gradient_with_every_boundary() -> Result<()> {
    on_every_device(|device| {
        let weights = (random(&[15], 1, device)? * 0.06)?.to_vec1::<f32>()?;
        let (stencil, x) = (Stencil::from_array(&[3, 5], &weights).unwrap().fill(0.5), random(&[1, 4, 6], 2, device)?);
        let check = |stencil: Stencil, steps, x: &Tensor| {
            let layer = StencilLayer::new(stencil).steps(steps);
            assert_gradient_by_steps(&x.to_dtype(DType::F64)?, |x| x.apply(&layer))
        };
        for &first in Boundary::ALL {
            for &second in Boundary::ALL {
                let steps = if [first, second].contains(&Boundary::Valid) { 1 } else { 2 };
                check(stencil.clone().boundaries(&[first, second]), steps, &x)?;
            }
            if first != Boundary::Valid {
                check(stencil.clone().boundary(first), 1, &random(&[2, 1, 2], 3, device)?)?;
            }
        }
        check(Stencil::from_array(&[3], &[1.0, -3.0, 2.0]).unwrap(), 1, &x)?;
        check(Stencil::heat(0.1, &[1.0; 3]).unwrap(), 3, &random(&[3, 4, 3], 4, device)?)
    })
}

/// The matrix that applies centred `weights` along an axis of `size` cells.
fn banded(weights: &[f64], size: usize, mode: Boundary, device: &Device) -> Result<Tensor> {
    let mut matrix = vec![0.0; size * size];
    for (row, (tap, weight)) in (0..size).flat_map(|row| weights.iter().enumerate().map(move |tap| (row, tap))) {
        if let Some(column) = mode.source((row + tap) as isize - (weights.len() / 2) as isize, size) {
            matrix[row * size + column] += weight;
        }
    }
    Tensor::from_vec(matrix, (size, size), device)
}

#[test]
fn separable_stencils_are_a_matrix_on_each_side() -> Result<()> {
    let line = |len: usize, seed| random(&[len], seed, &Device::Cpu)?.to_dtype(DType::F64)? / (len as f64).sqrt();
    let bell = |sigma: f64| {
        let curve = (-4 * sigma as i32..=4 * sigma as i32).map(|tap| (-0.5 * (f64::from(tap) / sigma).powi(2)).exp());
        curve.clone().map(|value| value / curve.clone().sum::<f64>()).collect::<Vec<_>>()
    };
    let uneven = |rows, columns| {
        let lines = [line(rows, 1)?.to_vec1::<f64>()?, line(columns, 2)?.to_vec1()?];
        Result::Ok((Stencil::separable(&[&lines[0], &lines[1]]).unwrap(), lines))
    };
    const { assert!(259 * 257 > Stencil::MAX_TAPS) };
    let stencils =
        [(Stencil::gaussian(&[1.0, 2.0]).unwrap(), [bell(1.0), bell(2.0)]), uneven(7, 11)?, uneven(259, 257)?];
    let modes = [Boundary::Constant, Boundary::Wrap, Boundary::Nearest, Boundary::Reflect, Boundary::Mirror];
    on_every_device(|device| {
        for ((stencil, [down, across]), index) in stencils.iter().flat_map(|stencil| (0..5).map(move |i| (stencil, i)))
        {
            let (modes, dtype) = ([modes[index], modes[(index + 1) % 5]], [DType::F32, DType::F64][index % 2]);
            let x = variable(&[2, 13, 20], 1, device)?;
            let layer = StencilLayer::new(stencil.clone().boundaries(&modes)).steps(2);
            let (down, across) = (banded(down, 13, modes[0], device)?, banded(across, 20, modes[1], device)?.t()?);
            let step = |x: Tensor| down.broadcast_matmul(&x)?.broadcast_matmul(&across);
            let expected = step(step(x.to_dtype(DType::F64)?)?)?.to_dtype(DType::F32)?;
            assert_same_gradients(&x.to_dtype(dtype)?.apply(&layer)?.to_dtype(DType::F32)?, &expected, &[&x]);
        }
        Ok(())
    })
}

#[test]
fn separable_stencils_have_a_gradient_beside_kept_and_cut_borders() -> Result<()> {
    let line = |len: usize, seed| random(&[len], seed, &Device::Cpu)?.affine(0.2, 0.1)?.to_vec1::<f32>();
    on_every_device(|device| {
        for ([rows, columns], mode) in
            [[7, 9], [259, 257]].into_iter().flat_map(|sizes| [(sizes, Boundary::Keep), (sizes, Boundary::Valid)])
        {
            let stencil = Stencil::separable(&[&line(rows, 1)?, &line(columns, 2)?]).unwrap().boundary(mode);
            let layer = StencilLayer::new(stencil);
            // The layer is linear, so any weighted sum of its output is the input's product with that sum's gradient.
            let x = Var::from_tensor(&random(&[rows + 3, columns + 4], 3, device)?.to_dtype(DType::F64)?)?;
            let y = x.apply(&layer)?;
            let sum = (random(y.dims(), 4, device)?.to_dtype(DType::F64)? * y)?.sum_all()?;
            assert_close(&x.mul(sum.backward()?.get(&x).unwrap())?.sum_all()?, &sum);
        }
        Ok(())
    })
}

#[test]
fn stencils_take_leading_axes_as_a_batch() -> Result<()> {
    let twice = layer(Boundary::Constant).steps(2);
    on_every_device(|device| {
        let whole = random(&[3, 2, 6, 11], 1, device)?;
        for x in
            [whole.get(1)?.get(1)?.t()?, whole.narrow(3, 2, 7)?, whole.transpose(0, 1)?, whole.to_dtype(DType::F64)?]
        {
            assert_close(&x.apply(&twice)?, &one_step_with_zeros_around(&one_step_with_zeros_around(&x)?)?);
        }
        assert_close(&whole.apply(&layer(Boundary::Valid))?, &one_step_with_zeros_around(&whole)?.narrow(3, 1, 9)?);
        assert_refused(whole.flatten_all()?.apply(&twice), "the input's shape is 396, but must be of 2 axes or more");
        Ok(())
    })
}

#[test]
fn compression_keeps_shape_and_type_whatever_the_strides() -> Result<()> {
    on_every_device(|device| {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let x = random(&[2, 3, 2, 10, 7], 1, device)?.to_dtype(dtype)?.narrow(3, 1, 8)?.t()?;
            for x in [x.get(1)?, x.transpose(0, 1)?] {
                let stash = Compressed::new(&x, Quality::Ccv)?;
                let (restored, blocks) = (stash.restore()?, x.elem_count() / 56 * 4);
                assert_eq!((restored.dtype(), stash.size_bytes(), stash.non_finite_blocks()?), (dtype, 10 * blocks, 0));
                // Four levels over a range of 2 are a third from any value at most.
                assert_within(0.34, &restored, &x);
                assert_within(0.0, &restored, &Compressed::new(&x.contiguous()?, Quality::Ccv)?.restore()?);
            }
        }
        let overflowing = Tensor::new(&[[1f32, 2.0, 3.0, 4.0, 65520.0]], device)?;
        assert_eq!(Compressed::new(&overflowing, Quality::Refit)?.non_finite_blocks()?, 1);
        Ok(())
    })
}

#[test]
fn a_stash_keeps_which_values_are_positive_unless_told_otherwise() -> Result<()> {
    on_every_device(|device| {
        let stash = Compressed::new(&Tensor::new(&[[-0.1f32, 1e-20, 0.1, 3.0]], device)?, Quality::Ccv)?;
        let mask = |stash: &Compressed| stash.restore()?.gt(0.0)?.to_vec2::<u8>();
        assert_eq!(mask(&stash)?, [[0, 1, 1, 1]]);
        let plain = stash.without_signs();
        assert_eq!((mask(&plain)?, plain.size_bytes()), (vec![vec![0, 0, 0, 1]], 8));
        Ok(())
    })
}

#[test]
fn a_missing_gradient_is_an_error() -> Result<()> {
    on_every_device(|device| {
        let x = Var::from_tensor(&random(&[4, 4], 1, device)?)?;
        let restored = |x: &Tensor| Compressed::new(x, Quality::Ccv)?.restore();
        assert_refused(restored(&x)?.backward(), "backward is not supported for purlin's LSSC");
        let constant = restored(&x.detach())?;
        assert_close(constant.mul(&x)?.backward()?.get(&x).unwrap(), &constant);
        Ok(())
    })
}
