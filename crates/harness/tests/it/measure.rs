//! Timing, ceilings and NVML.

use std::time::{Duration, Instant};

use purlin_core::internal::copy;
use purlin_core::{Cpu, DType, Device, Gpu};
use purlin_harness::*;

/// Contender `n` spins for `micros[n]`, and fails if that is 0.
fn spinning(micros: &[u64]) -> impl FnMut(usize, usize) -> Result<()> {
    |contender, _| {
        let start = Instant::now();
        while start.elapsed() < Duration::from_micros(micros[contender]) {}
        if micros[contender] == 0 { Err(Error::foreign("unsupported")) } else { Ok(()) }
    }
}

#[test]
fn contenders_take_turns_and_one_failure_stops_no_other() -> Result<()> {
    let (mut spin, mut order) = (spinning(&[100, 0, 200]), Vec::new());
    let mut calls = |contender, set| {
        order.push(contender);
        spin(contender, set)
    };
    // SAFETY: nothing is replayed on the CPU.
    let timings = unsafe { Timer::new(&Cpu::new(), Effort::Quick).in_turns(3, 1, &mut calls) }?;
    assert!(timings[0].clone()?.median_us >= 100.0 && timings[2].clone()?.median_us >= 200.0);
    assert_eq!(timings[1], Err(Error::foreign("unsupported")));
    order.dedup();
    assert!(order.starts_with(&[0, 1, 2, 0, 2, 0, 2]), "{order:?}");
    Ok(())
}

#[test]
fn ranking_leaves_out_what_fails() {
    let timer = Timer::new(&Cpu::new(), Effort::Quick);
    // SAFETY: nothing is replayed on the CPU.
    let rank = |micros: &[u64]| unsafe { timer.rank(micros.len(), 1, &mut spinning(micros)) };
    assert_eq!(rank(&[50_000, 0, 10]), Ok(vec![2, 0]));
    assert_eq!(rank(&[0, 0]), Err(Error::foreign("unsupported")));
}

#[test]
fn the_roofline_is_the_slowest_of_memory_arithmetic_and_launch() {
    let mut ceilings = Ceilings::default();
    (ceilings.copy_bytes_per_second, ceilings.f32_flops, ceilings.launch_us) = (1e12, 1e13, Some(0.5));
    let floor_us = |ceilings: &Ceilings, cost: Cost| (ceilings.roofline_us(&cost) * 1e3).round() / 1e3;
    assert_eq!(floor_us(&ceilings, Cost::bytes(10)), 0.5);
    assert_eq!(floor_us(&ceilings, Cost::bytes(2_000_000).flops(1e6, Arithmetic::F32).steps(10)), 2.0);
    assert_eq!(floor_us(&ceilings, Cost::bytes(2_000_000).flops(1e7, Arithmetic::F32).steps(10)), 10.0);
    let costs = [Cost::bytes(10), Cost::bytes(2_000_000), Cost::bytes(2_000_000).flops(1e8, Arithmetic::F32)];
    assert_eq!(costs.map(|cost| ceilings.bound(&cost)), [Bound::Launch, Bound::Memory, Bound::Arithmetic]);
    let split = Cost::bytes(0).flops(1e9, Arithmetic::TensorF32);
    assert_eq!(floor_us(&ceilings, split), 100.0);
    ceilings.tensor_f16_flops = Some(3e14);
    assert_eq!(floor_us(&ceilings, split), 10.0);
}

#[test]
fn tensor_peaks_match_the_data_sheets() {
    let teraflops = purlin_core::internal::cards().map(|card| (card.peak_tensor_flops() / 1e12).round());
    assert_eq!(teraflops, [1071.0, 312.0, 165.0]);
}

#[test]
fn kernel_resources() {
    insta::assert_snapshot!(kernel_rows(include_str!("../../kernels/built/manifest.txt")));
}

/// Operand sets for a cold copy of `len` floats.
fn copy_sets(timer: &Timer, len: usize) -> Result<Vec<OperandSet>> {
    let input = Values::random(DType::F32, len, -1.0..1.0, 1)?;
    OperandSet::many(timer.device(), &[input], (DType::F32, len), timer.cold_sets(8 * len))
}

fn copy_part(gpu: &Gpu, set: &mut OperandSet, len: usize) -> Result<()> {
    Ok(copy(gpu, set.inputs[0].view().slice(0, len)?, set.output.view_mut().slice(0, len)?)?)
}

#[test]
#[ignore = "needs a GPU"]
fn graphs_run_every_set_and_survive_a_contender_that_cannot_be_captured() -> Result<()> {
    let _card = crate::card::exclusive();
    let (gpu, len) = (Gpu::new(0)?, 1 << 20);
    let timer = Timer::new(&gpu, Effort::Quick);
    let mut sets = copy_sets(&timer, len)?;
    assert!(sets.len() * 8 * len > 4 * gpu.info().l2_bytes);
    let count = sets.len();
    let mut calls = |contender, set| match contender {
        0 => Ok(gpu.synchronize()?),
        _ => copy_part(&gpu, &mut sets[set], len),
    };
    // SAFETY: the sets outlive the call, and the contender that waits is refused by the driver.
    let timings = unsafe { timer.in_turns(2, count, &mut calls) }?;
    assert!(timings[0].is_err() && timings[1].clone()?.median_us > 0.5, "{timings:?}");
    let input = sets[0].inputs[0].read()?;
    sets.iter().try_for_each(|set| compare_bits(&set.output.read()?, &[len], &input))
}

#[test]
#[ignore = "needs a GPU"]
fn the_order_of_contenders_does_not_matter() -> Result<()> {
    let _card = crate::card::exclusive();
    let (gpu, len) = (Gpu::new(0)?, 4 << 20);
    let timer = Timer::new(&gpu, Effort::Full);
    let mut sets = copy_sets(&timer, len)?;
    let count = sets.len();
    // SAFETY: the copies only queue work, and the sets outlive the call.
    let mut time = |lens: [usize; 2]| unsafe {
        timer.in_turns(2, count, &mut |nth, set| copy_part(&gpu, &mut sets[set], lens[nth]))
    };
    let (forward, backward) = (time([len, len * 3 / 4])?, time([len * 3 / 4, len])?);
    for (first, second) in forward.into_iter().zip(backward.into_iter().rev()) {
        let (first, second) = (first?, second?);
        let allowed = 0.01 + first.noise + second.noise;
        assert!((first.median_us / second.median_us - 1.0).abs() <= allowed, "{first:?} {second:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn ceilings_stay_under_the_rated_peaks() -> Result<()> {
    let _card = crate::card::exclusive();
    let gpu = Gpu::new(0)?;
    let ceilings = Ceilings::measure(&Timer::new(&gpu, Effort::Quick))?;
    assert!((0.05..1.0).contains(&(ceilings.copy_bytes_per_second / gpu.info().peak_bytes_per_second())), "{ceilings}");
    // Some cards boost past the clock that they state.
    assert!((0.05..1.2).contains(&(ceilings.f32_flops / gpu.info().peak_f32_flops())), "{ceilings}");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn nvml_finds_the_card_and_its_clock() -> Result<()> {
    let _card = crate::card::exclusive();
    let (gpu, len) = (Gpu::new(0)?, 4 << 20);
    let mut sets = copy_sets(&Timer::new(&gpu, Effort::Full), len)?;
    // SAFETY: the copies only queue work, and the sets outlive the call.
    let readings = unsafe { Monitor::new(&gpu)?.watch(sets.len(), |set| copy_part(&gpu, &mut sets[set], len)) }?;
    assert!(readings.sm_clock_mhz > Some(100.0), "{readings:?}");
    assert!(readings.energy_uj > Some(1.0) || readings.missing.contains_key("energy_uj"), "{readings:?}");
    Ok(())
}
