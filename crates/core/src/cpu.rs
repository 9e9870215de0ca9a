//! The CPU device: its threads and its instruction set.

pub mod vector;
pub(crate) mod volunteers;
pub(crate) mod workers;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fearless_simd::Level;
use rayon::prelude::*;

use crate::error::{Error, Result, invalid, parse_name, too_large};

const MAX_THREADS: usize = 4096;

/// A level of vector instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Portable code, with whatever the compilation target guarantees.
    Scalar,
    /// SSE up to 4.2. Processors with AVX but not AVX2 run this.
    Sse,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512, as on Ice Lake, Zen 4 and later.
    Avx512,
    /// Arm's NEON.
    Neon,
}

impl Isa {
    const ALL: [Self; 5] = [Self::Scalar, Self::Sse, Self::Avx2, Self::Avx512, Self::Neon];

    /// The levels that this processor has, from the lowest to the best.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.level().is_some())
    }

    fn level(self) -> Option<Level> {
        match self {
            Self::Scalar => Some(Level::fallback()),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::Sse => Level::new().as_sse4_2().map(Level::Sse4_2).or(Level::new().as_sse2().map(Level::Sse2)),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::Avx2 => Level::new().as_avx2().map(Level::Avx2),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            Self::Avx512 => Level::new().as_avx512().map(Level::Avx512),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => Level::new().as_neon().map(Level::Neon),
            _ => None,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scalar => "scalar",
            Self::Sse => "sse",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        })
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_name("isa", text, &Self::ALL)
    }
}

#[derive(Debug, Clone)]
enum Threads {
    CallersPool,
    One,
    OwnPool(Arc<rayon::ThreadPool>),
}

/// The processor. Calls on it return when their work is done.
#[derive(Debug, Clone)]
pub struct Cpu {
    threads: Threads,
    isa: Isa,
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}

impl Cpu {
    /// The best instruction set, on the rayon pool that each call is made from, or else the global one.
    pub fn new() -> Self {
        Self { threads: Threads::CallersPool, isa: Isa::available().last().unwrap_or(Isa::Scalar) }
    }

    /// Works on a pool of its own with `count` threads, at most 4096. With 1, no thread is started.
    pub fn with_threads(self, count: usize) -> Result<Self> {
        let threads = match count {
            0 => return Err(invalid("threads", 0, "at least 1")),
            1 => Threads::One,
            2..=MAX_THREADS => match rayon::ThreadPoolBuilder::new().num_threads(count).build() {
                Ok(pool) => Threads::OwnPool(Arc::new(pool)),
                Err(error) => {
                    return Err(Error::Unavailable { reason: format!("cannot start {count} threads: {error}") });
                }
            },
            _ => return Err(too_large("threads", count, MAX_THREADS)),
        };
        Ok(Self { threads, ..self })
    }

    /// Uses this instruction set, which the processor must have.
    pub fn with_isa(self, isa: Isa) -> Result<Self> {
        if isa.level().is_none() {
            let present: Vec<String> = Isa::available().map(|isa| isa.to_string()).collect();
            return Err(Error::Unavailable {
                reason: format!("this processor lacks {isa}; it has {}", present.join(", ")),
            });
        }
        Ok(Self { isa, ..self })
    }

    /// How many threads a call from here would use.
    pub fn threads(&self) -> usize {
        match &self.threads {
            Threads::CallersPool => rayon::current_num_threads(),
            Threads::One => 1,
            Threads::OwnPool(pool) => pool.current_num_threads(),
        }
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }
}

/// The token for `fearless_simd::dispatch!`.
pub fn simd_level(cpu: &Cpu) -> Level {
    cpu.isa.level().unwrap_or(Level::fallback())
}

/// Runs `work` where rayon's calls use this device's pool. With one thread there is no pool to enter.
pub fn install<R: Send>(cpu: &Cpu, work: impl FnOnce() -> R + Send) -> R {
    match &cpu.threads {
        Threads::OwnPool(pool) => pool.install(work),
        Threads::CallersPool | Threads::One => work(),
    }
}

/// Calls `task` once for each index below `count`, on this device's threads.
pub fn for_each_index(cpu: &Cpu, count: usize, task: impl Fn(usize) + Sync) {
    fn run(cpu: &Cpu, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let in_pool = match &cpu.threads {
            _ if count <= 1 || cpu.threads() == 1 => return (0..count).for_each(task),
            Threads::OwnPool(pool) => pool.current_thread_index().is_some(),
            Threads::CallersPool | Threads::One => rayon::current_thread_index().is_some(),
        };
        if in_pool { (0..count).into_par_iter().for_each(task) } else { share_with_pool(cpu, count, task) }
    }
    run(cpu, count, &task);
}

/// The caller works too. If it slept, the threads that it woke would start late, and often on one core.
fn share_with_pool(cpu: &Cpu, count: usize, task: &(dyn Fn(usize) + Sync)) {
    /// About what a sleeping thread takes to wake, a few times over.
    const PATIENCE: Duration = Duration::from_micros(200);
    let threads = cpu.threads().min(count);
    let (next, busy, batch) = (AtomicUsize::new(0), AtomicUsize::new(threads), count.div_ceil(64 * threads));
    let work = || {
        let starts = std::iter::repeat_with(|| next.fetch_add(batch, Ordering::Relaxed));
        starts.take_while(|&start| start < count).for_each(|start| (start..count.min(start + batch)).for_each(task));
        busy.fetch_sub(1, Ordering::Relaxed);
    };
    fn lead<'a>(scope: &rayon::Scope<'a>, threads: usize, busy: &AtomicUsize, work: &'a (dyn Fn() + Sync)) {
        (1..threads).for_each(|_| scope.spawn(move |_| work()));
        work();
        // The scope sleeps until the others are done, which is mostly too soon to be worth it.
        let start = Instant::now();
        while busy.load(Ordering::Relaxed) > 0 && start.elapsed() < PATIENCE {
            std::thread::yield_now();
        }
    }
    match &cpu.threads {
        Threads::OwnPool(pool) => pool.in_place_scope(|scope| lead(scope, threads, &busy, &work)),
        Threads::CallersPool | Threads::One => rayon::in_place_scope(|scope| lead(scope, threads, &busy, &work)),
    }
}

/// Calls `task` with the index and the elements of each chunk of `values`, on this device's threads.
pub fn for_each_chunk<T: Send>(cpu: &Cpu, values: &mut [T], chunk_len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    let (len, chunk_len) = (values.len(), chunk_len.max(1));
    let shared = SharedSlice::new(values);
    for_each_index(cpu, len.div_ceil(chunk_len), |index| {
        let start = index * chunk_len;
        // SAFETY: each index comes once, and chunks do not overlap.
        task(index, unsafe { shared.slice_mut(start..start + chunk_len.min(len - start)) });
    });
}

/// A slice that several threads write, in parts that interleave and so cannot be split off beforehand.
#[derive(Debug)]
pub struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out parts that its callers promise to be disjoint, like a split `&mut [T]`.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    /// Borrows `values` for the threads.
    pub fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn span(&self) -> usize {
        self.len
    }

    /// Where an element is, or would be. Using it takes the same promise as [`Self::slice_mut`].
    #[inline]
    pub fn address(&self, index: usize) -> *mut T {
        self.start.wrapping_add(index)
    }

    /// The elements in `range`. Panics if it is out of bounds.
    ///
    /// # Safety
    /// No other part that is in use overlaps `range`.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "the caller promises that parts are disjoint")]
    pub unsafe fn slice_mut(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
