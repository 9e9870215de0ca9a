//! What is promised of the errors: their bound in every type and range, and what refitting gains.
//!
//! These run the CPU codec. The other tests show that every back end gives its bits.

use fastrand::Rng;
use purlin_harness::{Result, Values};
use purlin_lssc::{Cpu, DType, Lssc, Quality, Rounding};

use crate::data::{ROUNDINGS, awkward_values, normal};

fn round_trip(codec: &Lssc, x: &Values) -> Result<Vec<f64>> {
    let mut y = Values::zeros(x.dtype(), x.len())?;
    codec.clone().dtype(x.dtype())?.compress(&Cpu::new(), x.view())?.without_signs().restore(y.view_mut())?;
    Ok(y.to_f64())
}

/// Calls `check` with the values of each finite block, and what they become by default and when refitted.
fn for_each_block(x: &Values, plane: [usize; 2], rounding: Rounding, check: impl Fn([&[f64]; 3])) -> Result<()> {
    let cells = plane[0] * plane[1];
    let codec = Lssc::new(&[x.len() / cells, plane[0], plane[1]])?.rounding(rounding);
    let all = [x.to_f64(), round_trip(&codec, x)?, round_trip(&codec.quality(Quality::Refit), x)?];
    let blocks = (0..x.len()).step_by(cells).map(|start| all.each_ref().map(|values| &values[start..][..cells]));
    blocks.filter(|[x, ..]| x.iter().all(|value| value.is_finite())).for_each(check);
    Ok(())
}

fn for_each_awkward_block(check: impl Fn(DType, [&[f64]; 3])) -> Result<()> {
    for (seed, plane) in [[4, 4], [4, 4], [4, 4], [3, 3], [1, 4], [3, 1]].into_iter().enumerate() {
        for dtype in [DType::F16, DType::BF16] {
            let x = awkward_values(dtype, 30_000 * plane[0] * plane[1], seed as u64);
            for rounding in ROUNDINGS {
                for_each_block(&x, plane, rounding, |block| check(dtype, block))?;
            }
        }
    }
    Ok(())
}

fn squared_error(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| (x - y).powi(2)).sum()
}

#[test]
fn the_error_bound_holds_over_each_types_whole_range() -> Result<()> {
    for_each_awkward_block(|dtype, [x, y, _]| {
        let (lo, hi) = (x.iter().copied().fold(f64::MAX, f64::min), x.iter().copied().fold(f64::MIN, f64::max));
        let (relative, absolute) = if dtype == DType::F16 { (0.001, 1.1e-6) } else { (0.008, 1e-40) };
        let bound = if lo == hi { 0.0 } else { (hi - lo) / 6.0 + relative * lo.abs().max(hi.abs()) + absolute };
        assert!(x.iter().zip(y).all(|(x, y)| (x - y).abs() <= bound), "{dtype}: {x:?} became {y:?}");
    })
}

#[test]
fn refitting_makes_no_block_worse_and_keeps_zeros() -> Result<()> {
    for_each_awkward_block(|dtype, [x, plain, refitted]| {
        let is_no_worse = squared_error(x, refitted) <= squared_error(x, plain) * (1.0 + 1e-14);
        assert!(is_no_worse, "{dtype}: {x:?} became {refitted:?}, and by default {plain:?}");
        if x.iter().all(|&value| value >= 0.0) {
            let is_kept = |(&x, &y): (&f64, &f64)| if x == 0.0 { y == 0.0 } else { y >= 0.0 };
            assert!(x.iter().zip(refitted).all(is_kept), "{dtype}: {x:?} became {refitted:?}");
        }
    })
}

#[test]
fn refitting_lowers_the_rmse() -> Result<()> {
    let (codec, mut rng) = (Lssc::new(&[400, 28, 28])?, Rng::with_seed(5));
    let normals: Vec<f64> = (0..400 * 28 * 28).map(|_| normal(&mut rng)).collect();
    for (dtype, scale) in [(DType::F16, 1.0), (DType::F32, 1.0), (DType::BF16, 1.0), (DType::BF16, 5e37)] {
        for (floor, least_gain) in [(f64::MIN, 0.12), (0.0, 0.05)] {
            let x = Values::from_fn(dtype, normals.len(), |index| normals[index].max(floor) * scale)?;
            let error =
                |quality| round_trip(&codec.clone().quality(quality), &x).map(|y| squared_error(&x.to_f64(), &y));
            let gain = 1.0 - (error(Quality::Refit)? / error(Quality::Ccv)?).sqrt();
            assert!(gain >= least_gain, "{dtype} above {floor:e}: {gain}");
        }
    }
    Ok(())
}
