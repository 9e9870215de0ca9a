//! Views, and their binding to what a plan expects, held against a list of every element's offset.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use purlin_core::internal::{Input, Output};
use purlin_core::{Cpu, DType, Result, View, ViewMut};

/// The offset of each element, in row-major order.
fn offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    let descend = |outer: Vec<usize>, (&size, &stride): (&usize, &usize)| {
        outer.iter().flat_map(|start| (0..size).map(move |at| start + at * stride)).collect()
    };
    shape.iter().zip(strides).fold(vec![0], descend)
}

fn strides_as<const RANK: usize>(view: View<'_>, shape: [usize; RANK]) -> Result<[usize; RANK]> {
    Ok(Input::bind("x", view, &Cpu::new(), view.dtype(), shape)?.strides())
}

fn layouts() -> impl Strategy<Value = (Vec<usize>, Vec<usize>)> {
    prop::collection::vec((0..4usize, 0..10usize), 0..5).prop_map(|axes| axes.into_iter().unzip())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_view_is_accepted_just_if_it_is_in_bounds((shape, strides) in layouts(), offset in 0..45usize) {
        let fits = offset <= 40 && offsets(&shape, &strides).iter().all(|at| offset + at < 40);
        prop_assert_eq!(View::from(&[0u16; 40]).strided(offset, &shape, &strides).is_ok(), fits);
    }

    #[test]
    fn a_writable_view_has_no_element_twice((shape, strides) in layouts()) {
        let all = offsets(&shape, &strides);
        let accepted = ViewMut::from(&mut [0u16; 80]).strided(0, &shape, &strides).is_ok();
        prop_assert!(!accepted || all.iter().collect::<HashSet<_>>().len() == all.len());
    }

    #[test]
    fn binding_keeps_every_element_where_it_is((shape, strides) in layouts(), split in 0..5usize) {
        let view = View::from(&[0u16; 80]).strided(0, &shape, &strides)?;
        let (outer, inner) = shape.split_at(split.min(shape.len()));
        let merged = [outer.iter().product(), inner.iter().product()];
        match strides_as(view, merged) {
            Ok(bound) => prop_assert_eq!(offsets(&merged, &bound), offsets(&shape, &strides)),
            Err(_) => prop_assert!(shape.len() > 2 || (shape.len() == 2 && split != 1)),
        }
    }

    #[test]
    fn huge_sizes_never_overflow(axes in prop::collection::vec((0..65u32, 0..65u32), 0..10), offset: usize) {
        let power = |bits: u32| 1usize.checked_shl(bits).map_or(usize::MAX, |power| power - usize::from(bits == 0));
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().map(|(size, stride)| (power(size), power(stride))).unzip();
        for offset in [0, offset] {
            if let Ok(view) = ViewMut::from(&mut [0u8; 16]).strided(offset, &shape, &strides) {
                prop_assert!(view.len() <= 16);
            }
        }
        prop_assert!(View::from(&[0u8; 16]).shaped(&shape).map_or(true, |view| view.len() == 16));
    }
}

#[test]
fn a_flat_view_fits_any_shape_and_a_shaped_one_only_its_own() -> Result<()> {
    let flat = View::from(&[0f32; 24]);
    assert_eq!(strides_as(flat, [2, 3, 4])?, [12, 4, 1]);
    assert_eq!(strides_as(flat.shaped(&[2, 3, 4])?, [6, 1, 4])?, [4, 4, 1]);
    assert!(strides_as(flat.shaped(&[4, 6])?, [6, 4]).is_err());
    Ok(())
}

#[test]
fn offsets_gaps_and_broadcasts_survive_binding() -> Result<()> {
    let (cpu, mut values) = (Cpu::new(), [0u32, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(strides_as(View::from(&values).strided(0, &[5, 2], &[0, 1])?, [5, 2])?, [0, 1]);
    let view = ViewMut::from(&mut values).strided(1, &[2, 2], &[4, 1])?;
    let mut output = Output::bind("y", view, &cpu, DType::U32, [2, 2])?;
    assert!(!output.is_contiguous());
    assert_eq!(output.host_mut::<u32>(), [1, 2, 3, 4, 5, 6]);
    Ok(())
}

#[test]
fn an_empty_view_binds_and_reinterprets() -> Result<()> {
    let empty = View::from(&[0u8; 3]).slice(3, 0)?.reinterpret(DType::F64)?;
    assert!(Input::bind("x", empty, &Cpu::new(), DType::F64, [4, 0])?.host::<f64>().is_empty());
    Ok(())
}
