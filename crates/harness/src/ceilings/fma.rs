//! The rate of fused multiply-adds.

use std::hint::black_box;

use purlin_core::internal::fearless_simd::{Simd, dispatch, prelude::*};
use purlin_core::internal::{Kernel, Kind, Launch, Memory, for_each_index, simd_level};
use purlin_core::{Cpu, Gpu};

use super::KERNELS;
use crate::error::Result;
use crate::timing::Timer;

/// As in `ceilings.cu`.
const GPU_FMAS_PER_ROUND: f64 = 256.0;
/// Enough to fill two pipes of five stages, and few enough for sixteen registers.
const CPU_CHAINS: usize = 12;
const CPU_ROUNDS: usize = 1 << 18;
/// Below 1, so that the chains stay finite and normal.
const FACTOR: f32 = 0.731;

#[repr(C)]
struct FmaParams {
    sink: u64,
    factor: f32,
    rounds: u32,
}
const _: () = assert!(size_of::<FmaParams>() == 16);

pub(super) fn flops(timer: &Timer) -> Result<f64> {
    match timer.device().kind() {
        Kind::Cpu(cpu) => on_cpu(timer, cpu),
        Kind::Gpu(gpu) => on_gpu(timer, gpu),
    }
}

fn on_gpu(timer: &Timer, gpu: &Gpu) -> Result<f64> {
    let (kernel, sink) = (Kernel::load(gpu, &KERNELS, "multiply_add", 0)?, Memory::zeroed(gpu, 4)?);
    let (blocks, threads) = (gpu.info().sms * 32, 256);
    let params = FmaParams { sink: sink.address(), factor: FACTOR, rounds: 64 };
    // SAFETY: the parameter mirrors the kernel's, which waits and then writes at most `sink`; that outlives the timing.
    let timing = unsafe { timer.time(1, |_| Ok(kernel.launch(&Launch::linear(blocks, threads), &params)?)) }?;
    Ok(2e6 * GPU_FMAS_PER_ROUND * f64::from(params.rounds) * f64::from(blocks * threads) / timing.median_us)
}

fn on_cpu(timer: &Timer, cpu: &Cpu) -> Result<f64> {
    let task = || dispatch!(simd_level(cpu), simd => multiply_add(simd));
    let call = |_| {
        for_each_index(cpu, cpu.threads(), |_| _ = task());
        Ok(())
    };
    // SAFETY: nothing is replayed on the CPU.
    let timing = unsafe { timer.time(1, call) }?;
    Ok(2e6 * (task() * cpu.threads()) as f64 / timing.median_us)
}

/// Returns how many multiply-adds it did.
#[inline(always)]
fn multiply_add<S: Simd>(simd: S) -> usize {
    let factor = S::f32s::splat(simd, black_box(FACTOR));
    let mut chains = black_box([factor; CPU_CHAINS]);
    // Spelled out, so that the chains stay in registers at any level of optimisation.
    macro_rules! step {
        ($($chain:ident)*) => {{
            let [$(mut $chain),*] = chains;
            for _ in 0..CPU_ROUNDS {
                $($chain = $chain.mul_add(factor, factor);)*
            }
            chains = [$($chain),*];
        }};
    }
    step!(a b c d e f g h i j k l);
    black_box(chains);
    CPU_ROUNDS * CPU_CHAINS * size_of_val(factor.as_slice()) / size_of::<f32>()
}
