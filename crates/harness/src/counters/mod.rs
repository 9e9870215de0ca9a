//! Hardware counters, from CUPTI's range profiler.

mod cupti;

use std::ffi::{CStr, c_char};
use std::sync::{Mutex, PoisonError};

use purlin_core::cudarc_0_19::stream;
use purlin_core::internal::failed_to;
use purlin_core::{Device, Gpu};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use cupti::*;

const METRICS: [&CStr; 7] = [
    c"smsp__thread_inst_executed.sum",
    c"smsp__inst_executed.sum",
    c"dram__bytes_read.sum",
    c"dram__bytes_write.sum",
    c"lts__t_sectors_srcunit_tex.sum",
    c"sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active",
    c"sm__cycles_active.avg",
];
const SECTOR_BYTES: f64 = 32.0;
/// Starting the profiler dirties some megabytes of the L2, whose write-back falls to the first calls. The median of this
/// many ignores them.
const CALLS: usize = 9;
/// The profiler stops the card around each kernel, so calls of many kernels are counted fewer times.
const MAX_KERNELS: usize = 64;
const MAX_PASSES: usize = 64;

/// What one call does in all its kernels, with cold operands.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Counters {
    /// Instructions, counted once for each active thread.
    pub thread_instructions: f64,
    /// Instructions, counted once for each warp.
    pub warp_instructions: f64,
    /// Bytes read from DRAM.
    pub dram_read_bytes: f64,
    /// Bytes written to DRAM.
    pub dram_written_bytes: f64,
    /// Bytes that the SMs read from or wrote to the L2.
    pub l2_bytes: f64,
    /// The share of the SMs' active cycles in which the tensor pipe was busy.
    pub tensor_use: f64,
}

impl Counters {
    /// The median call, from the [`METRICS`] of each kernel of so many calls.
    fn of(kernels: &[[f64; METRICS.len()]], calls: usize) -> Result<Self> {
        if kernels.as_flattened().iter().any(|value| !value.is_finite()) {
            return Err(Error::foreign("CUPTI left a counter unread; check that no other profiler is running"));
        }
        let median = |of_call: &dyn Fn(&[[f64; METRICS.len()]]) -> f64| {
            let mut values: Vec<f64> = kernels.chunks(kernels.len() / calls).map(of_call).collect();
            values.sort_by(f64::total_cmp);
            values[(values.len() - 1) / 2]
        };
        let sum = |call: &[[f64; METRICS.len()]], metric: usize| call.iter().map(|values| values[metric]).sum::<f64>();
        let total = |metric: usize| median(&|call| sum(call, metric));
        Ok(Self {
            thread_instructions: total(0),
            warp_instructions: total(1),
            dram_read_bytes: total(2),
            dram_written_bytes: total(3),
            l2_bytes: total(4) * SECTOR_BYTES,
            tensor_use: median(&|call| {
                call.iter().map(|[.., percent, cycles]| percent / 100.0 * cycles).sum::<f64>() / sum(call, 6).max(1.0)
            }),
        })
    }
}

/// Bytes that CUPTI fills, aligned as it needs.
struct Image {
    words: Vec<u64>,
    bytes: usize,
}

impl Image {
    fn new(bytes: usize) -> Self {
        Self { words: vec![0; bytes.div_ceil(8)], bytes }
    }

    fn address(&mut self) -> Address {
        self.words.as_mut_ptr().expose_provenance()
    }
}

/// Makes a call when it is dropped, to give back what CUPTI holds.
struct Closing<C: Call>(&'static Cupti, C);

impl<C: Call> Drop for Closing<C> {
    fn drop(&mut self) {
        // SAFETY: the call's only input is a handle that CUPTI gave out, and that nothing uses later.
        drop(unsafe { self.0.call(self.1) });
    }
}

/// The plan by which one GPU's counters are read.
pub(crate) struct Profiler {
    gpu: Gpu,
    host: Closing<CloseHost>,
    config: Image,
    _availability: Image,
}

fn metric_names() -> [*const c_char; METRICS.len()] {
    METRICS.map(CStr::as_ptr)
}

fn enter(gpu: &Gpu) -> Result<Address> {
    let context = stream(gpu).context();
    context.bind_to_thread().map_err(failed_to("enter the context"))?;
    Ok(context.cu_ctx().expose_provenance())
}

impl Profiler {
    pub(crate) fn new(gpu: &Gpu) -> Result<Self> {
        let (cupti, context, names) = (Cupti::get()?, enter(gpu)?, metric_names());
        // SAFETY: the context is current, the handles come from the calls before, and each image has the size that
        // CUPTI asked for. The images live as long as the host, and CUPTI copies the names.
        unsafe {
            cupti.call(Initialize {})?;
            let chip = cupti.call(ChipName { device: stream(gpu).context().ordinal(), name: 0 })?.name;
            let mut available = Image::new(cupti.call(Availability { context, ..Default::default() })?.bytes);
            cupti.call(Availability { context, bytes: available.bytes, image: available.address() })?;
            let host = cupti.call(OpenHost { chip, availability: available.address(), ..Default::default() })?.host;
            let closing = Closing(cupti, CloseHost { host });
            cupti.call(AddMetrics { host, names: names.as_ptr().expose_provenance(), count: names.len() })?;
            let mut config = Image::new(cupti.call(ConfigSize { host, bytes: 0 })?.bytes);
            cupti.call(Config { host, bytes: config.bytes, image: config.address() })?;
            Ok(Self { gpu: gpu.clone(), host: closing, config, _availability: available })
        }
    }

    /// Counts `call`, which launches so many `kernels`, in the state that a rotation through `sets` leaves the L2 in.
    pub(crate) fn count(
        &mut self,
        sets: usize,
        kernels: usize,
        call: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Counters> {
        static COUNTING: Mutex<()> = Mutex::new(());
        let _alone = COUNTING.lock().unwrap_or_else(PoisonError::into_inner);
        if kernels == 0 {
            return Err(Error::foreign("it launches no kernel"));
        }
        let calls = (MAX_KERNELS / kernels).clamp(1, CALLS);
        let mut data = self.collect(sets, calls, calls * kernels, call)?;
        let Closing(cupti, CloseHost { host }) = self.host;
        let (bytes, data, metrics) = (data.bytes, data.address(), metric_names());
        // SAFETY: the image is one that CUPTI filled.
        let ranges = unsafe { cupti.call(RangeCount { data, bytes, ranges: 0 }) }?.ranges;
        if ranges != calls * kernels {
            return Err(Error::foreign(format_args!("CUPTI saw {ranges} of {} kernels", calls * kernels)));
        }
        let (names, count) = (metrics.as_ptr().expose_provenance(), metrics.len());
        let mut found = vec![[0.0; METRICS.len()]; ranges];
        for (range, values) in found.iter_mut().enumerate() {
            let values = values.as_mut_ptr().expose_provenance();
            // SAFETY: as above, and there is room for a value for each name.
            unsafe { cupti.call(Evaluate { host, data, bytes, range, names, count, values }) }?;
        }
        Counters::of(&found, calls)
    }

    /// Repeats the calls until every counter has had its pass. CUPTI's own replay would find the operands cached.
    fn collect(
        &mut self,
        sets: usize,
        calls: usize,
        ranges: usize,
        call: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Image> {
        let (cupti, context, metrics) = (self.host.0, enter(&self.gpu)?, metric_names());
        let (names, count) = (metrics.as_ptr().expose_provenance(), metrics.len());
        let mut data;
        // SAFETY: the context is current, the handle comes from the first call, and the image has the size that CUPTI
        // asked for. It is declared before the guard that disables the profiler, and so outlives that.
        unsafe {
            let profiler = cupti.call(Enable { context, profiler: 0 })?.profiler;
            let _enabled = Closing(cupti, Disable { profiler });
            let size = DataSize { profiler, names, count, ranges, nodes: ranges as u32, bytes: 0 };
            data = Image::new(cupti.call(size)?.bytes);
            cupti.call(ClearData { profiler, bytes: data.bytes, data: data.address() })?;
            cupti.call(Configure {
                profiler,
                config_bytes: self.config.bytes,
                config: self.config.address(),
                data_bytes: data.bytes,
                data: data.address(),
                range: AUTO_RANGE,
                replay: USER_REPLAY,
                ranges,
                levels: 1,
                least_level: 1,
                pass: 0,
                level: 1,
            })?;
            for _ in 0..MAX_PASSES {
                (0..sets).try_for_each(&mut *call)?;
                self.gpu.synchronize()?;
                cupti.call(Start { profiler })?;
                let counted = (0..calls).try_for_each(|number| call(number % sets));
                let is_done = cupti.call(Stop { profiler, ..Default::default() })?.is_done != 0;
                counted.and(self.gpu.synchronize().map_err(Error::from))?;
                if is_done {
                    cupti.call(Decode { profiler, dropped: 0 })?;
                    return Ok(data);
                }
            }
        }
        Err(Error::foreign(format_args!("CUPTI was not done after {MAX_PASSES} passes")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_add_up_to_the_median_call_and_tensor_use_is_weighted_by_time() {
        let (split, product) = ([64.0, 2.0, 10.0, 0.0, 1.0, 0.0, 100.0], [32.0, 1.0, 5.0, 7.0, 2.0, 80.0, 300.0]);
        let found = Counters::of(&[[900.0; 7], product, split, product, split, product], 3).unwrap();
        assert_eq!([found.thread_instructions, found.dram_read_bytes, found.l2_bytes], [96.0, 15.0, 96.0]);
        assert_eq!(found.tensor_use, 0.6);
        assert!(Counters::of(&[[f64::NAN; 7]], 1).is_err());
    }
}
