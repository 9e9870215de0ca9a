//! Benchmarks a PTX kernel of your own. `purlin compare` reads the `axpy.json` that this writes.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use purlin_harness::{Arithmetic, DType, Effort, Error, Expected, OperandSet, Problem, Reference, Session, Values};

const LEN: usize = 1 << 22;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    purlin_harness::Gpu::count()?; // Without a driver this is an error, where cudarc would panic.
    let stream = CudaContext::new(0)?.new_stream()?;
    let kernel = stream.context().load_module(include_str!("axpy.ptx").into())?.load_function("axpy")?;

    let (x, y) = (Values::random(DType::F32, LEN, -1.0..1.0, 1)?, Values::random(DType::F32, LEN, -1.0..1.0, 2)?);
    let reference = Reference::all(&[LEN], |i| Expected::exactly(2.0 * x.get(i) + y.get(i)).rounded_to(DType::F32));
    let problem = Problem::new("axpy", vec![x, y], DType::F32, reference).flops(2.0 * LEN as f64, Arithmetic::F32);

    let launch = |set: &mut OperandSet| {
        let [x, y, z] = [&set.inputs[0], &set.inputs[1], &set.output].map(|operand| operand.view().address());
        let (len, mut launch) = (LEN as u32, stream.launch_builder(&kernel));
        // SAFETY: these are the kernel's parameters, and each operand has `len` elements.
        unsafe { launch.arg(&x).arg(&y).arg(&z).arg(&len).launch(LaunchConfig::for_num_elems(len)) }
            .map(drop)
            .map_err(Error::foreign)
    };
    let mut session = Session::new(&purlin_harness::cudarc_0_19::gpu(stream.clone())?, Effort::Full).with_counters();
    // SAFETY: `launch` only queues a kernel on the session's stream, and uses no memory but the set's.
    let outcome = unsafe { session.run(&problem, "one-a-thread", launch) }?;
    let report = session.finish();
    println!("{report}\n{}", outcome.kernels[0]);
    Ok(std::fs::write("axpy.json", report.to_json())?)
}
