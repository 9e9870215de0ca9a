//! The public path, from a kernel to its row.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use purlin_core::internal::copy;
use purlin_core::{Device, ViewMut};
use purlin_harness::report::Report;
use purlin_harness::*;

const LEN: usize = 1 << 20;

/// A copy, which then writes `stray` at this distance from its output's start.
fn copy_then(device: &AnyDevice, set: &mut OperandSet, stray: Option<(isize, &DeviceValues)>) -> Result<()> {
    copy(device, set.inputs[0].view(), set.output.view_mut())?;
    let Some((index, value)) = stray else { return Ok(()) };
    let address = set.output.view_mut().address().wrapping_add_signed(4 * index as i64);
    // SAFETY: the element is in the output or in the guard zones around it, which are the same allocation.
    let element = unsafe { ViewMut::from_raw(device, address, DType::F32, &[1], &[1]) }?;
    Ok(copy(device, value.view(), element)?)
}

fn wrong_kernels_get_no_time(device: AnyDevice) -> Result<()> {
    let x = Values::random(DType::F32, LEN, 1.0..2.0, 1)?;
    let reference = Reference::all(&[LEN], |index| Expected::within(x.get(index), 1e-3));
    let problem = Problem::new("copy", vec![x], DType::F32, reference);
    let mut session = Session::new(&device, Effort::Quick);
    for (index, value, complaint) in [
        (777_777, 2.01, "1 of 1048576 values are wrong\n  at [777777]: found 2.0"),
        (5, f32::NAN, "1 of 1048576 values are wrong\n  at [5]: found NaN"),
        (LEN as isize, 1.5, "4 bytes were written past the end"),
        (-1, 1.5, "4 bytes were written before the start"),
    ] {
        let value = Values::from_slice(&[value]).upload(&device)?;
        // SAFETY: the copies only queue work, and `value` outlives the call.
        let outcome = unsafe { session.run(&problem, "wrong", |set| copy_then(&device, set, Some((index, &value)))) };
        assert!(outcome.as_ref().is_err_and(|error| error.to_string().starts_with(complaint)), "{outcome:?}");
    }
    // SAFETY: as above.
    let right = unsafe { session.run(&problem, "right", |set| copy_then(&device, set, None)) }?;
    assert!(right.time_us > Some(1.0) && right.bound == Some(Bound::Memory), "{right:?}");
    assert_eq!((right.operand_bytes, right.bytes), (vec![4 * LEN; 2], Some(8 * LEN)));

    let report = Report::from_json(&session.finish().to_json())?;
    assert_eq!(report.results[4].inputs, [Some(Draw::uniform(1.0..2.0, 1))]);
    let timed: Vec<_> = report.results.iter().map(|result| (result.ok, result.time_us.is_some())).collect();
    assert_eq!(timed, [[(false, false); 4].as_slice(), &[(true, true)]].concat());
    Ok(device.synchronize()?)
}

#[test]
fn wrong_kernels_get_no_time_on_the_cpu() -> Result<()> {
    wrong_kernels_get_no_time(Cpu::new().to_any())
}

#[test]
#[ignore = "needs a GPU"]
fn wrong_kernels_get_no_time_on_a_gpu() -> Result<()> {
    let _card = crate::card::exclusive();
    wrong_kernels_get_no_time(Gpu::new(0)?.to_any())
}

#[test]
#[ignore = "needs a GPU"]
fn a_foreign_kernel_is_described_and_counted() -> Result<(), Box<dyn std::error::Error>> {
    let _card = crate::card::exclusive();
    const LEN: usize = 1 << 23;
    let stream = CudaContext::new(0)?.new_stream()?;
    let kernel = stream.context().load_module(include_str!("../../examples/axpy.ptx").into())?.load_function("axpy")?;
    let x = Values::random(DType::F32, LEN, 1.0..2.0, 1)?;
    let reference = Reference::sampled(&[LEN], 1000, |index| Expected::within(3.0 * x.get(index), 1e-6));
    let problem = Problem::new("axpy", vec![x.clone(), x], DType::F32, reference);
    let launch = |set: &mut OperandSet| {
        let addresses = [&set.inputs[0], &set.inputs[1], &set.output].map(|operand| operand.view().address());
        let config =
            LaunchConfig { grid_dim: (LEN as u32 / 96 + 1, 1, 1), block_dim: (96, 1, 1), shared_mem_bytes: 40 };
        let mut launch = stream.launch_builder(&kernel);
        addresses.iter().for_each(|address| _ = launch.arg(address));
        // SAFETY: these are the kernel's parameters, and each operand has that many elements.
        unsafe { launch.arg(&(LEN as u32)).launch(config) }.map(drop).map_err(Error::foreign)
    };
    let mut session = Session::new(&cudarc_0_19::gpu(stream.clone())?, Effort::Quick).with_counters();
    // SAFETY: `launch` only queues a kernel on the session's stream, and uses no memory but the set's.
    let outcome = unsafe { session.run(&problem, "plain", launch) }?;

    let [found] = &outcome.kernels[..] else { panic!("{outcome:?}") };
    assert_eq!(found.to_string(), format!("axpy registers={} shared=40 constant=0 local=0", kernel.num_regs()?));
    assert_eq!((found.launches, found.threads, found.largest_block, found.active_warps % 3), (1, 96, 1024, 0));
    let Some(counters) = outcome.counters else {
        // The machine may lack CUPTI or the permission, and then the remedy is given.
        assert!(outcome.missing["counters"].contains("; "), "{:?}", outcome.missing);
        return Ok(());
    };
    let an_element = |count: f64| count / LEN as f64;
    assert!((8.0..40.0).contains(&an_element(counters.thread_instructions)), "{counters:?}");
    assert!((7.9..8.4).contains(&an_element(counters.dram_read_bytes)), "{counters:?}");
    assert!((11.9..12.3).contains(&an_element(counters.l2_bytes)) && counters.tensor_use == 0.0, "{counters:?}");
    Ok(())
}
