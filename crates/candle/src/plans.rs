//! Plans that are kept between calls.

use std::any::Any;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use purlin_core::PlanOptions;

use crate::error::Result;

/// Those that depend on no layer's weights. Layers of one shape share them, and so does a layer that is made anew.
pub(crate) static SHARED: Plans = Plans::new(512);

/// A layer's own serve its latest shapes, on the threads that are in it at once.
const MOST_PLANS_A_LAYER: usize = 64;
const MOST_WEIGHT_BYTES: usize = 256 << 20;

/// Scratch is the call's, so that a plan that is kept holds none.
pub(crate) fn options() -> PlanOptions {
    PlanOptions::new().caller_scratch()
}

/// Idle plans of any type, from the least recently used on.
///
/// A call takes its plan out, so no lock is held while rayon runs a kernel and perhaps, meanwhile, another call.
pub(crate) struct Plans {
    capacity: usize,
    idle: Mutex<Vec<Entry>>,
}

struct Entry {
    key_and_plan: Box<dyn Any + Send>,
    weight_bytes: usize,
}

impl Plans {
    const fn new(capacity: usize) -> Self {
        Self { capacity, idle: Mutex::new(Vec::new()) }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `run` on the plan that was kept for `key`, or else on a new one from `make`.
    pub(crate) fn with<Key: PartialEq + Send + 'static, Plan: Send + 'static, R>(
        &self,
        key: Key,
        make: impl FnOnce() -> Result<Plan>,
        run: impl FnOnce(&mut Plan) -> Result<R>,
    ) -> Result<R> {
        self.with_weights(key, 0, make, run)
    }

    /// The same, for a plan that has room for weights of this size.
    pub(crate) fn with_weights<Key: PartialEq + Send + 'static, Plan: Send + 'static, R>(
        &self,
        key: Key,
        weight_bytes: usize,
        make: impl FnOnce() -> Result<Plan>,
        run: impl FnOnce(&mut Plan) -> Result<R>,
    ) -> Result<R> {
        let kept = self.take::<Key, Plan>(&key);
        let is_new = kept.is_none();
        let mut key_and_plan = match kept {
            Some(kept) => kept,
            None => Box::new((key, make()?)),
        };
        let result = run(&mut key_and_plan.1);
        self.idle().push(Entry { key_and_plan, weight_bytes });
        if is_new {
            // Dropping may wait for a GPU, so it comes after the lock's release.
            drop(self.take_surplus());
        }
        result
    }

    fn take<Key: PartialEq + 'static, Plan: 'static>(&self, key: &Key) -> Option<Box<(Key, Plan)>> {
        let matches =
            |entry: &Entry| entry.key_and_plan.downcast_ref::<(Key, Plan)>().is_some_and(|(kept, _)| kept == key);
        let mut idle = self.idle();
        let index = idle.iter().rposition(matches)?;
        idle.remove(index).key_and_plan.downcast().ok()
    }

    fn take_surplus(&self) -> Vec<Entry> {
        let mut idle = self.idle();
        let (mut count, mut bytes) = (idle.len(), idle.iter().map(|entry| entry.weight_bytes).sum::<usize>());
        let is_surplus = |entry: &mut Entry| {
            let goes = count > self.capacity || (bytes > MOST_WEIGHT_BYTES && entry.weight_bytes > 0);
            if goes {
                (count, bytes) = (count - 1, bytes - entry.weight_bytes);
            }
            goes
        };
        idle.extract_if(.., is_surplus).collect()
    }
}

impl Default for Plans {
    fn default() -> Self {
        Self::new(MOST_PLANS_A_LAYER)
    }
}

impl fmt::Debug for Plans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plans").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn was_kept(plans: &Plans, key: u8, weight_bytes: usize) -> bool {
        matches!(
            plans.with_weights(key, weight_bytes, || Ok(false), |used| Ok(std::mem::replace(used, true))),
            Ok(true)
        )
    }

    #[test]
    fn the_least_recently_used_plan_goes() {
        let plans = Plans::new(2);
        assert_eq!([1, 2, 1, 3, 1, 2].map(|key| was_kept(&plans, key, 0)), [false, false, true, false, true, false]);
    }

    #[test]
    fn too_many_weights_push_out_only_plans_with_weights() {
        let (plans, most) = (Plans::new(8), MOST_WEIGHT_BYTES);
        let calls = [(1, 0), (2, most), (3, 1), (1, 0), (3, 1), (2, most)];
        assert_eq!(calls.map(|(key, bytes)| was_kept(&plans, key, bytes)), [false, false, false, true, true, false]);
    }
}
