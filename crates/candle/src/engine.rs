//! Packed weights and plans that a layer keeps between calls.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use purlin_core::AnyDevice;

use crate::error::Result;

/// Plans own scratch, so a layer that sees ever new shapes must not keep them all.
const KEPT_PLANS: usize = 4;

/// A layer's packed form for one kind of input, with its plans for the latest shapes.
pub(crate) struct Engine<Packed, Plan> {
    /// First, so that it is dropped before the memory that it guards.
    #[cfg(feature = "cuda")]
    custody: Option<crate::cuda::Custody>,
    pub(crate) packed: Packed,
    plans: Vec<(Vec<usize>, Plan)>,
}

impl<Packed, Plan> Engine<Packed, Plan> {
    /// The plan that was kept for `shape`, or else a new one.
    pub(crate) fn plan(
        &mut self,
        shape: &[usize],
        make: impl FnOnce(&Packed) -> purlin_core::Result<Plan>,
    ) -> Result<&mut Plan> {
        let entry = match self.plans.iter().position(|(planned, _)| planned == shape) {
            Some(index) => self.plans.remove(index),
            None => (shape.to_vec(), make(&self.packed)?),
        };
        self.plans.insert(0, entry);
        self.plans.truncate(KEPT_PLANS);
        Ok(&mut self.plans[0].1)
    }
}

/// The engines that are idle. Clones share them.
///
/// A call takes one out, so no lock is held while rayon runs a kernel and perhaps, meanwhile, another call.
pub(crate) struct Pool<Key, Packed, Plan>(Arc<Mutex<Idle<Key, Packed, Plan>>>);

type Idle<Key, Packed, Plan> = Vec<(Key, Engine<Packed, Plan>)>;

impl<Key: PartialEq, Packed, Plan> Pool<Key, Packed, Plan> {
    /// Runs `body` on an engine for `key`, and tells it whether `pack` has just made that engine.
    pub(crate) fn with<R>(
        &self,
        key: Key,
        #[cfg_attr(not(feature = "cuda"), expect(unused_variables))] device: &AnyDevice,
        pack: impl FnOnce() -> Result<Packed>,
        body: impl FnOnce(&mut Engine<Packed, Plan>, bool) -> Result<R>,
    ) -> Result<R> {
        let idle = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = {
            let mut idle = idle();
            idle.iter().rposition(|(kept, _)| *kept == key).map(|index| idle.remove(index).1)
        };
        let is_new = kept.is_none();
        let mut engine = match kept {
            Some(engine) => engine,
            None => Engine {
                #[cfg(feature = "cuda")]
                custody: purlin_core::Device::as_gpu(device).and_then(crate::cuda::Custody::new),
                packed: pack()?,
                plans: Vec::new(),
            },
        };
        #[cfg(feature = "cuda")]
        engine.custody.as_mut().map_or(Ok(()), crate::cuda::Custody::take_over)?;
        let result = body(&mut engine, is_new);
        idle().push((key, engine));
        result
    }
}

impl<Key, Packed, Plan> Default for Pool<Key, Packed, Plan> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<Key, Packed, Plan> Clone for Pool<Key, Packed, Plan> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Key, Packed, Plan> fmt::Debug for Pool<Key, Packed, Plan> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}
