//! The checks must fail on every kind of wrong kernel.

use purlin_core::internal::{Output, copy};
use purlin_core::{Cpu, DType, ViewMut};
use purlin_harness::*;

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

#[test]
fn random_values_are_seeded_in_range_and_use_the_last_bit() -> Result<()> {
    for dtype in FLOATS {
        let values = Values::random(dtype, 100_000, -0.5..0.5, 3)?;
        assert_eq!(values, Values::random(dtype, 100_000, -0.5..0.5, 3)?);
        assert_ne!(values, Values::random(dtype, 100_000, -0.5..0.5, 4)?);
        assert!(values.to_f64().iter().all(|value| (-0.5..0.5).contains(value)));
        assert!(values.to_f64().iter().sum::<f64>().abs() < 400.0);
    }
    let values = Values::random(DType::F32, 1000, 0.0..1.0, 0)?;
    assert!(values.as_slice::<f32>().iter().filter(|value| value.to_bits() & 1 == 1).count() > 400);
    Ok(())
}

#[test]
fn a_strided_operand_reads_back_in_row_major_order() -> Result<()> {
    for dtype in FLOATS {
        let values = Values::from_fn(dtype, 24, |index| index as f64)?;
        let placement = Placement::new(&[2, 3, 4]);
        for placement in [placement.clone().padded(&[5, 2, 1]), placement.strides(&[1, 2, 6])] {
            let operand = Guarded::input(&Cpu::new(), &values, &placement.misaligned(3))?;
            assert_eq!(operand.view().address() % 64, 3 * dtype.size_bytes() as u64);
            assert_eq!(operand.read()?, values);
            operand.check_untouched()?;
        }
    }
    Ok(())
}

#[test]
fn writes_to_gaps_guards_and_inputs_are_caught() -> Result<()> {
    let cpu = Cpu::new();
    let mut y = Guarded::output(&cpu, DType::F32, &Placement::new(&[2, 2]).padded(&[1]))?;
    Output::bind("y", y.view_mut(), &cpu, DType::F32, [2, 2])?.host_mut()[2] = 7.0f32;
    // SAFETY: the element past the operand's last lies in its guard, which nothing else uses now.
    let past_end = unsafe { ViewMut::from_raw(&cpu, y.view_mut().address() + 20, DType::F32, &[1], &[1]) }?;
    copy(&cpu, (&[8.0f32]).into(), past_end)?;
    let expected = "2 guard elements were written (2x2, strides [3, 1]): 7 at offset 2, 8 at offset 5";
    assert_eq!(y.read().unwrap_err().to_string(), expected);

    let mut x = Guarded::input(&cpu, &Values::from_slice(&[1u16]), &Placement::new(&[1]))?;
    copy(&cpu, (&[2u16]).into(), x.view_mut())?;
    assert!(x.check_untouched().is_err());
    Ok(())
}

#[test]
fn an_unwritten_output_fails_even_where_nan_is_expected() -> Result<()> {
    for dtype in FLOATS {
        let found = Guarded::output(&Cpu::new(), dtype, &Placement::new(&[1]))?.read()?;
        assert!(compare(&found, &[1], |_| Expected::exactly(f64::NAN)).is_err());
        assert_eq!(compare(&Values::from_f64(dtype, &[f64::NAN])?, &[1], |_| Expected::exactly(f64::NAN)), Ok(0.0));
    }
    Ok(())
}

#[test]
fn a_failure_counts_and_lists_the_first_four() {
    let found = Values::from_slice(&[1.0, f32::NAN, f32::INFINITY, 1.5, 0.0, 2.0]);
    insta::assert_snapshot!(compare(&found, &[2, 3], |_| Expected::within(1.0, 0.25)).unwrap_err(), @r"
    5 of 6 values are wrong
      at [0, 1]: found NaN, expected 1.0 within 2.5e-1
      at [0, 2]: found inf, expected 1.0 within 2.5e-1
      at [1, 0]: found 1.5, expected 1.0 within 2.5e-1
      at [1, 1]: found 0.0, expected 1.0 within 2.5e-1
    ");
    assert!(compare_at(&found, &[6], &[0], |_| Expected::within(1.0, f64::NAN)).is_err());
    assert!(compare_at(&found, &[6], &[2], |_| Expected::within(1.0, f64::INFINITY)).is_err());
    let past_the_end = compare_at(&found, &[6], &[6], |_| Expected::exactly(1.0));
    assert!(past_the_end.unwrap_err().to_string().starts_with("an index is 6"));
    assert!(compare_bits(&Values::from_slice(&[0.0f32]), &[1], &Values::from_slice(&[-0.0f32])).is_err());
}

#[test]
fn rounding_allows_half_a_unit_and_overflow() -> Result<()> {
    let exact = [1.000_48, -3e-8, 65519.0, 65520.0, -1e39, 0.1];
    for dtype in FLOATS {
        compare(&Values::from_f64(dtype, &exact)?, &[6], |index| Expected::exactly(exact[index]).rounded_to(dtype))?;
    }
    let one_unit_off = Values::from_f64(DType::F16, &[1.001])?;
    assert!(compare(&one_unit_off, &[1], |_| Expected::exactly(1.0).rounded_to(DType::F16)).is_err());
    Ok(())
}

#[test]
fn the_relative_error_is_never_nan() {
    assert_eq!(relative_error(&[3.0, 5.0], &[3.0, 4.0]), 0.2);
    assert_eq!(relative_error(&[0.0], &[0.0]), 0.0);
    assert_eq!(relative_error(&[f64::NAN], &[1.0]), f64::INFINITY);
}

#[test]
fn a_sample_has_every_corner_and_stays_in_bounds() {
    let indices = sample_indices(&[1, 1000, 500], 100, 1);
    assert!([0, 499, 499_500, 499_999].iter().all(|corner| indices.contains(corner)));
    assert!(indices.len() > 150 && indices.iter().all(|&index| index < 500_000));
    assert_eq!(sample_indices(&[2, 2], 100, 1), [0, 1, 2, 3]);
}
