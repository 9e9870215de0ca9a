//! The fastest plain copy of a given size.

use purlin_core::internal::{Kernel, Kind, Launch, MAX_GRID_X, Memory, copy, for_each_chunk};
use purlin_core::{AnyDevice, Cpu, DType, Gpu};

use super::KERNELS;
use crate::error::{Error, Result};
use crate::timing::{Timer, Timing};
use crate::values::Values;

const VECTOR_BYTES: usize = 16;
/// Each set starts as an allocation of its own would.
const SET_ALIGNMENT: usize = 512;
/// The source repeats this much random data, since zeros are cheaper to move.
const PATTERN_BYTES: usize = 4 << 20;

/// Entry point, vectors a thread, threads a block, and the most blocks an SM. Which is fastest depends on the size.
const GPU_COPIES: &[(&str, usize, u32, u32)] =
    &[("copy_1", 1, 256, u32::MAX), ("copy_1", 1, 1024, u32::MAX), ("copy_4", 4, 128, u32::MAX), ("copy_4", 4, 256, 4)];

#[repr(C)]
struct CopyParams {
    source: u64,
    target: u64,
    vectors: i64,
}
const _: () = assert!(size_of::<CopyParams>() == 24);

/// Times the fastest plain copy that reads and writes `bytes` in all, in the way that kernels are timed.
///
/// On a GPU the candidates are the driver's copy and kernels of several shapes. On the CPU they are `memcpy` on one
/// thread and on all, in large and in small pieces.
pub fn copy_timing(timer: &Timer, bytes: usize) -> Result<Timing> {
    let sets = timer.cold_sets(bytes);
    let mut copies = Copies::new(timer.device(), bytes.div_ceil(2).max(1).next_multiple_of(VECTOR_BYTES), sets)?;
    let count = copies.count();
    // SAFETY: the copies only queue work, on memory that lives to the end of this function.
    let timings = unsafe { timer.brief().in_turns(count, sets, &mut |which, set| copies.run(which, set)) }?;
    let timings = timings.into_iter().collect::<Result<Vec<_>>>()?;
    let fastest = (0..count).min_by(|&a, &b| timings[a].median_us.total_cmp(&timings[b].median_us));
    let fastest = fastest.ok_or_else(|| Error::foreign("there is no copy to time"))?;
    // Timed anew, since the least of several noisy times is too low.
    // SAFETY: as above.
    unsafe { timer.time(sets, |set| copies.run(fastest, set)) }
}

struct Copies {
    device: AnyDevice,
    /// The bytes that one copy reads.
    len: usize,
    source: Memory,
    target: Memory,
    kernels: Vec<(Kernel<CopyParams>, Launch)>,
}

impl Copies {
    fn new(device: &AnyDevice, len: usize, sets: usize) -> Result<Self> {
        let total = len.next_multiple_of(SET_ALIGNMENT).saturating_mul(sets);
        let (mut source, target) = (Memory::zeroed(device, total)?, Memory::zeroed(device, total)?);
        let pattern = Values::random(DType::F32, PATTERN_BYTES.min(total) / 4, -1.0..1.0, 0)?.upload(device)?;
        for start in (0..total).step_by(PATTERN_BYTES) {
            let bytes = PATTERN_BYTES.min(total - start);
            copy(
                device,
                pattern.view().reinterpret(DType::U8)?.slice(0, bytes)?,
                source.view_mut().slice(start, bytes)?,
            )?;
        }
        let kernels = match device.kind() {
            Kind::Cpu(_) => Vec::new(),
            Kind::Gpu(gpu) => load_kernels(gpu, len / VECTOR_BYTES)?,
        };
        Ok(Self { device: device.clone(), len, source, target, kernels })
    }

    fn count(&self) -> usize {
        match self.device.kind() {
            Kind::Cpu(_) => 3,
            Kind::Gpu(_) => self.kernels.len() + 1,
        }
    }

    fn run(&mut self, which: usize, set: usize) -> Result<()> {
        let (start, len) = (set * self.len.next_multiple_of(SET_ALIGNMENT), self.len);
        if let AnyDevice::Cpu(cpu) = &self.device {
            on_cpu(
                cpu,
                which,
                &self.source.host()[start..start + len],
                &mut self.target.host_mut()[start..start + len],
            );
            return Ok(());
        }
        let (source, target) = (self.source.view().slice(start, len)?, self.target.view_mut().slice(start, len)?);
        let Some((kernel, launch)) = self.kernels.get(which) else { return Ok(copy(&self.device, source, target)?) };
        let params =
            CopyParams { source: source.address(), target: target.address(), vectors: (len / VECTOR_BYTES) as i64 };
        // SAFETY: the parameter mirrors the kernel's, which waits and then stays within these two aligned views.
        Ok(unsafe { kernel.launch(launch, &params) }?)
    }
}

fn load_kernels(gpu: &Gpu, vectors: usize) -> Result<Vec<(Kernel<CopyParams>, Launch)>> {
    let load = |&(entry, loads, threads, blocks_an_sm): &(&str, usize, u32, u32)| {
        let most = blocks_an_sm.saturating_mul(gpu.info().sms).min(MAX_GRID_X);
        let blocks = vectors.div_ceil(loads * threads as usize).min(most as usize) as u32;
        Ok((Kernel::load(gpu, &KERNELS, entry, 0)?, Launch::linear(blocks, threads)))
    };
    GPU_COPIES.iter().map(load).collect()
}

/// `memcpy` bypasses the cache for large pieces and not for small ones, and either can be faster.
fn on_cpu(cpu: &Cpu, which: usize, source: &[u8], target: &mut [u8]) {
    let piece = [source.len(), source.len().div_ceil(cpu.threads()).next_multiple_of(64), 256 << 10][which];
    for_each_chunk(cpu, target, piece, |index, part| part.copy_from_slice(&source[index * piece..][..part.len()]));
}

#[cfg(test)]
mod tests {
    use super::*;
    use purlin_core::internal::fill_bytes;

    /// A copy that skipped bytes would make every kernel look slow beside it.
    fn every_copy_moves_just_its_bytes(device: AnyDevice) -> Result<()> {
        let len = (9 << 20) + 48;
        let mut copies = Copies::new(&device, len, 3)?;
        let (start, total) = (len.next_multiple_of(SET_ALIGNMENT), copies.source.bytes());
        let (mut source, mut expected, mut found) = (vec![0u8; total], vec![0u8; total], vec![0u8; total]);
        copy(&device, copies.source.view(), (&mut source).into())?;
        assert!(source[total - 64..].iter().any(|&byte| byte != 0));
        expected[start..start + len].copy_from_slice(&source[start..start + len]);
        for which in 0..copies.count() {
            fill_bytes(&device, copies.target.view_mut(), 0)?;
            copies.run(which, 1)?;
            copy(&device, copies.target.view(), (&mut found).into())?;
            assert!(found == expected, "copy {which} is wrong");
        }
        Ok(())
    }

    #[test]
    fn every_cpu_copy_moves_just_its_bytes() -> Result<()> {
        every_copy_moves_just_its_bytes(AnyDevice::Cpu(Cpu::new()))
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn every_gpu_copy_moves_just_its_bytes() -> Result<()> {
        every_copy_moves_just_its_bytes(AnyDevice::Gpu(Gpu::new(0)?))
    }
}
