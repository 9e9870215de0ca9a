//! The device that holds a run's grids, and how arrays reach it.
//!
//! A run outlives the calls on it, and its library's current stream may change between them. So on a GPU it has a
//! stream of its own, which each copy orders with the caller's in both directions.

use purlin_core::{AnyDevice, Cpu, Device, Gpu};

use crate::array::Location;
use crate::capture::{self, Capture};
use crate::cuda::{Entered, Relaxed};
use crate::error::{Result, bad_value};
use crate::site::Site;

pub struct Home {
    pub location: Location,
    pub device: AnyDevice,
}

impl Home {
    /// Without a name it is the first GPU, or the CPU if that cannot be used.
    pub fn open(name: Option<&str>) -> Result<Self> {
        let host = || Self { location: Location::Host, device: Cpu::new().to_any() };
        match name {
            None => Ok(Self::on_card(0).unwrap_or_else(|_| host())),
            Some("cpu") => Ok(host()),
            Some("cuda") => Self::on_card(0),
            Some(name) => match name.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()) {
                Some(ordinal) => Self::on_card(ordinal),
                None => Err(bad_value("device", name, "cpu, cuda or cuda:N")),
            },
        }
    }

    fn on_card(ordinal: usize) -> Result<Self> {
        let count = Gpu::count()?;
        if ordinal >= count {
            return Err(bad_value("the number of the GPU", ordinal, format_args!("below {count}")));
        }
        let (entered, _relaxed) = (Entered::new(ordinal)?, Relaxed::new());
        // SAFETY: the default stream lasts as long as its context.
        let device = unsafe { entered.stream(0) }?.new_stream()?.to_any();
        Ok(Self { location: Location::Cuda(ordinal), device })
    }

    /// Calls `work` with the card current, and without harm to a capture on another stream.
    pub fn enter<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let Location::Cuda(ordinal) = self.location else { return work() };
        let _guards = (Entered::new(ordinal)?, Relaxed::new());
        work()
    }

    /// Calls `copy` without the GIL, with the device for views of the site's arrays. On a GPU its work follows what
    /// their library has queued so far, and precedes what that queues later, such as the reuse of their memory.
    pub fn exchange(&self, site: &Site<'_>, copy: impl FnOnce(&AnyDevice) -> Result<()> + Send) -> Result<()> {
        let location = site.first.location;
        if ![Location::Host, self.location].contains(&location) {
            return Err(bad_value(
                "the array's device",
                location,
                format_args!("Host, or the run's, {:?}", self.location),
            ));
        }
        let ((callers, _entered), must_wait) = (site.enter()?, site.must_wait());
        if Capture::on(&callers)?.is_some() {
            return Err(bad_value("the current stream", format_args!("being captured"), "outside a graph for a run"));
        }
        site.py().detach(|| {
            let (Some(callers), Some(own)) = (callers.as_gpu(), self.device.as_gpu()) else { return copy(&callers) };
            capture::branch(callers, own, || copy(&self.device))?;
            if must_wait { Ok(own.synchronize()?) } else { Ok(()) }
        })
    }
}
