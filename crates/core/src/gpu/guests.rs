//! Orders the use of packed weights by other streams than the one that fills and frees them.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};

use super::Gpu;
use super::driver::failed_to;
use crate::device::{AnyDevice, Device};
use crate::error::{Error, Result, invalid};

/// The streams whose plans read some weights. It must be dropped before those are.
#[derive(Debug)]
pub struct Guests {
    home: Option<Gpu>,
    streams: Mutex<Vec<Arc<Gpu>>>,
}

/// A plan's leave to read the weights on its stream. The default is that of their own stream.
#[derive(Debug, Default)]
pub struct Stay(#[expect(dead_code, reason = "its count tells whether the stream has plans left")] Option<Arc<Gpu>>);

fn captured(what: &'static str) -> Error {
    invalid(what, "inside a graph capture", "before or after it, since other streams must wait for it")
}

/// Refuses to move a plan from `from`, which it returns, to a stream of another card.
pub fn check_same_card<'a>(from: Option<&'a Gpu>, to: &Gpu) -> Result<&'a Gpu> {
    let from = from.ok_or_else(|| invalid("the plan", "on the CPU", "on a GPU, to change streams"))?;
    let is_same = Arc::ptr_eq(&from.0.card, &to.0.card);
    if is_same { Ok(from) } else { Err(invalid("the stream", "of another card or context", "of the plan's own")) }
}

impl Guests {
    /// For weights on `home`.
    pub fn new(home: &AnyDevice) -> Self {
        Self { home: home.as_gpu().cloned(), streams: Mutex::default() }
    }

    /// Makes `gpu` wait for the weights, and their next change wait for `gpu`.
    pub fn admit(&self, gpu: &Gpu) -> Result<Stay> {
        let home = check_same_card(self.home.as_ref(), gpu)?;
        let is_this = |other: &Gpu| other.stream_place() == gpu.stream_place();
        let mut streams = self.streams.lock().unwrap_or_else(PoisonError::into_inner);
        if is_this(home) {
            return Ok(Stay::default());
        }
        if let Some(known) = streams.iter().find(|guest| is_this(guest)) {
            return Ok(Stay(Some(known.clone())));
        }
        if home.is_capturing() || gpu.is_capturing() {
            return Err(captured("the first move to a stream"));
        }
        dismiss_idle(home, &mut streams);
        gpu.wait_for(home).map_err(failed_to("order two streams"))?;
        streams.push(Arc::new(gpu.clone()));
        Ok(Stay(streams.last().cloned()))
    }

    /// Whether the weights' own stream is being captured.
    pub fn is_home_captured(&self) -> bool {
        self.home.as_ref().is_some_and(Gpu::is_capturing)
    }

    /// Refuses `what` while the weights' stream or a guest is being captured.
    pub fn check_uncaptured(&self, what: &'static str) -> Result<()> {
        let streams = self.streams.lock().unwrap_or_else(PoisonError::into_inner);
        if self.home.iter().chain(streams.iter().map(Arc::as_ref)).any(Gpu::is_capturing) {
            return Err(invalid(what, "inside a graph capture", "before it"));
        }
        Ok(())
    }

    /// Orders what `write` queues after all guests' work so far, and before their later work.
    pub fn while_waiting(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut streams = self.streams.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(home) = self.home.as_ref().filter(|_| !streams.is_empty()) else { return write() };
        if home.is_capturing() || streams.iter().any(|guest| guest.is_capturing()) {
            return Err(captured("a refill of weights that streams share"));
        }
        dismiss_idle(home, &mut streams);
        let failed = failed_to("order two streams");
        streams.iter().try_for_each(|guest| home.wait_for(guest)).map_err(&failed)?;
        let written = write();
        streams.iter().try_for_each(|guest| guest.wait_for(home)).map_err(&failed)?;
        written
    }
}

/// Forgets the streams that have no plan left, once `home` waits for their last work.
fn dismiss_idle(home: &Gpu, streams: &mut Vec<Arc<Gpu>>) {
    streams.retain(|guest| Arc::strong_count(guest) > 1 || guest.is_capturing() || home.wait_for(guest).is_err());
}

impl Drop for Guests {
    fn drop(&mut self) {
        let Some(home) = &self.home else { return };
        let streams = self.streams.get_mut().unwrap_or_else(PoisonError::into_inner);
        // An event in a capture would draw the other stream into it.
        for guest in streams.iter().filter(|guest| !(guest.is_capturing() || home.is_capturing())) {
            home.stream().context().record_err(home.wait_for(guest));
        }
    }
}
