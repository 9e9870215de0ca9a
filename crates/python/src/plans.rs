//! A bounded cache of one family's plans, and the way from a site to a run.

use std::sync::{Mutex, MutexGuard, PoisonError, Weak};

use purlin_core::{AnyDevice, Device, PlanOptions, ViewMut};
use pyo3::prelude::*;

use crate::array::Location;
use crate::capture::{self, Capture};
use crate::cuda::{Entered, Relaxed};
use crate::error::Result;
use crate::site::Site;

const MAX_PLANS: usize = 512;
const MAX_WEIGHT_BYTES: usize = 1 << 30;

pub trait Plan: Send {
    fn scratch_bytes(&self) -> usize;

    /// The size of the weights of which it holds packed forms.
    fn weight_bytes(&self) -> usize {
        0
    }
}

impl<P: Plan + ?Sized> Plan for Box<P> {
    fn scratch_bytes(&self) -> usize {
        P::scratch_bytes(self)
    }

    fn weight_bytes(&self) -> usize {
        P::weight_bytes(self)
    }
}

/// The work that a plan's runs are ordered with.
#[derive(Clone, Copy, PartialEq)]
struct Queue {
    location: Location,
    stream: usize,
    capture: Option<u64>,
}

struct Entry<K, P> {
    key: K,
    queue: Queue,
    plan: P,
    device: AnyDevice,
    /// Of the graph that points at the plan's memory.
    token: Option<Weak<()>>,
    /// Last, since the plan frees its memory on that stream.
    _stream_owner: Option<Py<PyAny>>,
}

/// The idle plans, from the least recently used on.
///
/// A call takes its plan out. So no lock is held while it runs, and no other thread refills its weights meanwhile.
pub struct Plans<K, P>(Mutex<Vec<Box<Entry<K, P>>>>);

impl<K: PartialEq, P: Plan> Plans<K, P> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Box<Entry<K, P>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `run` on the plan for `key`, which `make` makes if there is none. Both run without the GIL, and get a
    /// device that is ordered with the site's stream. The scratch comes from the site's library.
    pub fn run(
        &self,
        site: &Site<'_>,
        key: K,
        make: impl FnOnce(&AnyDevice, &PlanOptions) -> Result<P> + Send,
        run: impl FnOnce(&mut P, &AnyDevice, ViewMut<'_>) -> Result<()> + Send,
    ) -> Result<()> {
        let (device, _entered) = site.enter()?;
        let capture = Capture::on(&device)?;
        let queue =
            Queue { location: site.first.location, stream: site.stream, capture: capture.as_ref().map(|c| c.id) };
        let kept = {
            let mut idle = self.idle();
            idle.iter().rposition(|entry| entry.key == key && entry.queue == queue).map(|index| idle.remove(index))
        };
        let is_new = kept.is_none();
        let mut entry = match kept {
            Some(entry) => entry,
            None => {
                let token = capture.as_ref().map(Capture::token).transpose()?;
                let (device, plan) = site.py().detach(|| make_plan(&device, token.is_some(), make))?;
                Box::new(Entry { key, queue, plan, device, token, _stream_owner: site.stream_owner() })
            }
        };
        let result = entry.run(site, &device, run);
        self.idle().push(entry);
        if is_new {
            self.shrink_to(MAX_PLANS, MAX_WEIGHT_BYTES);
        }
        result
    }

    /// Drops all plans that no graph needs.
    pub fn clear(&self) {
        self.shrink_to(0, 0);
    }

    pub fn len(&self) -> usize {
        self.idle().len()
    }

    fn shrink_to(&self, max_plans: usize, max_weight_bytes: usize) {
        let mut idle = self.idle();
        let evictable = || idle.iter().filter(|entry| entry.token.is_none());
        let (mut plans, mut bytes) = (evictable().count(), evictable().map(|e| e.plan.weight_bytes()).sum::<usize>());
        let is_surplus = |entry: &mut Box<Entry<K, P>>| match &entry.token {
            Some(token) => token.strong_count() == 0,
            // Freeing on a captured stream would become part of the graph.
            None if (plans > max_plans || bytes > max_weight_bytes)
                && matches!(Capture::on(&entry.device), Ok(None)) =>
            {
                (plans, bytes) = (plans - 1, bytes - entry.plan.weight_bytes());
                true
            }
            None => false,
        };
        let surplus: Vec<_> = idle.extract_if(.., is_surplus).collect();
        // Dropping a stream's owner may run Python code.
        drop(idle);
        for entry in surplus {
            let card = if let Location::Cuda(ordinal) = entry.queue.location { Some(ordinal) } else { None };
            let _guards = card.map(|ordinal| (Entered::new(ordinal), Relaxed::new()));
            drop(entry);
        }
    }
}

fn make_plan<P>(
    device: &AnyDevice,
    is_captured: bool,
    make: impl FnOnce(&AnyDevice, &PlanOptions) -> Result<P>,
) -> Result<(AnyDevice, P)> {
    let _relaxed = device.as_gpu().map(|_| Relaxed::new());
    let device = match device.as_gpu() {
        Some(gpu) if is_captured => gpu.new_stream()?.to_any(),
        _ => device.clone(),
    };
    let plan = make(&device, &PlanOptions::new().caller_scratch())?;
    if is_captured {
        // The graph will not wait for what was queued outside it.
        device.synchronize()?;
    }
    Ok((device, plan))
}

impl<K, P: Plan> Entry<K, P> {
    fn run(
        &mut self,
        site: &Site<'_>,
        callers: &AnyDevice,
        run: impl FnOnce(&mut P, &AnyDevice, ViewMut<'_>) -> Result<()> + Send,
    ) -> Result<()> {
        let Self { plan, device, token, .. } = self;
        let dtype = site.first.dtype;
        let len = plan.scratch_bytes().div_ceil(dtype.size_bytes());
        let scratch = (len > 0).then(|| site.empty(&[len])).transpose()?;
        let (address, must_wait) = (scratch.as_ref().map_or(0, |scratch| scratch.address), site.must_wait());
        site.py().detach(|| {
            // SAFETY: these elements were just allocated for this stream, and are released after the run is queued.
            let scratch = unsafe { ViewMut::from_raw(device, address, dtype, &[len], &[1]) }?;
            match (callers.as_gpu(), device.as_gpu()) {
                (Some(captured), Some(side)) if token.is_some() => {
                    capture::branch(captured, side, || run(plan, device, scratch))
                }
                _ => run(plan, device, scratch),
            }?;
            if must_wait { Ok(device.synchronize()?) } else { Ok(()) }
        })
    }
}
