//! Packed weights that plans on several threads share with whoever refills them.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use purlin_core::internal::{Guests, Stay, invalid};
use purlin_core::{AnyDevice, Device, Gpu, Result};

/// Weights of which each run sees one whole fill.
#[derive(Debug)]
pub struct Refillable<T> {
    /// It is dropped before the weights.
    guests: Guests,
    current: RwLock<Arc<T>>,
    on_gpu: bool,
    /// A graph holds a refill, which would never renew what is added after it. The lock on `current` orders this.
    has_captured_refill: AtomicBool,
}

impl<T> Refillable<T> {
    /// Shares `weights`, which are on `device`.
    pub fn new(device: &AnyDevice, weights: T) -> Self {
        Self {
            guests: Guests::new(device),
            current: RwLock::new(Arc::new(weights)),
            on_gpu: device.as_gpu().is_some(),
            has_captured_refill: AtomicBool::new(false),
        }
    }

    /// Lets plans read the weights on another stream of their card.
    pub fn admit(&self, gpu: &Gpu) -> Result<Stay> {
        self.guests.admit(gpu)
    }

    /// Calls `run` with the newest weights.
    pub fn read<R>(&self, run: impl FnOnce(&T) -> R) -> R {
        let current = self.current.read().unwrap_or_else(PoisonError::into_inner);
        if self.on_gpu {
            // Captured graphs hold their addresses, so a refill must wait and write in place.
            return run(&current);
        }
        // While it waits for its tasks, this thread may be given the pool's next job, and that may be a refill.
        let kept = Arc::clone(&current);
        drop(current);
        run(&kept)
    }

    /// Calls `fill` on the weights, or on new ones from `allocate` if a run on the CPU still reads the old.
    ///
    /// Both are called under the lock, so they must not wait in rayon.
    pub fn refill(&self, allocate: impl FnOnce() -> Result<T>, fill: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
        self.change(|_| allocate(), fill)
    }

    /// Like [`change`](Self::change), for an `add` that allocates. Memory from a capture would belong to the graph.
    pub fn extend(&self, copy: impl FnOnce(&T) -> Result<T>, add: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
        const WHAT: &str = "a plan that packs weights";
        self.guests.check_uncaptured(WHAT)?;
        self.change(copy, |weights| {
            if self.has_captured_refill.load(Ordering::Relaxed) {
                let expected = "before it, or on weights that are packed anew";
                return Err(invalid(WHAT, "after the capture of a refill", expected));
            }
            add(weights)
        })
    }

    /// Like [`refill`](Self::refill), where `allocate` is shown the old weights.
    pub fn change(
        &self,
        allocate: impl FnOnce(&T) -> Result<T>,
        fill: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<()> {
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(unread) = Arc::get_mut(&mut current) {
            return self.guests.while_waiting(|| {
                self.has_captured_refill.fetch_or(self.guests.is_home_captured(), Ordering::Relaxed);
                fill(unread)
            });
        }
        let mut fresh = allocate(&current)?;
        fill(&mut fresh).map(|()| *current = Arc::new(fresh))
    }
}

#[cfg(test)]
mod tests {
    use purlin_core::Cpu;

    use super::*;

    #[test]
    fn only_a_refill_during_a_run_allocates_and_a_failed_one_changes_nothing() {
        let weights = Refillable::new(&Cpu::new().to_any(), 1);
        let no_memory = || Err(invalid("the memory", "full", "free"));
        let set = |value| {
            move |slot: &mut i32| {
                *slot = value;
                Ok(())
            }
        };
        weights.refill(no_memory, set(2)).unwrap();
        weights.read(|running| {
            weights.refill(no_memory, set(3)).unwrap_err();
            assert_eq!(weights.read(|&newest| newest), 2);
            weights.refill(|| Ok(0), set(4)).unwrap();
            assert_eq!((*running, weights.read(|&newest| newest)), (2, 4));
        });
    }
}
