//! What all streams of one context share.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use cudarc::driver::CudaContext;

use super::driver::driver;
use super::info::GpuInfo;
use super::modules::Modules;
use crate::error::Result;

pub(super) struct Card {
    pub(super) modules: Modules,
    pub(super) info: GpuInfo,
}

impl Card {
    /// Two of cudarc's wrappers of one context get the same card.
    pub(super) fn of(context: &Arc<CudaContext>) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Weak<Card>>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|card| card.strong_count() > 0);
        let mut cards = open.iter().filter_map(Weak::upgrade);
        if let Some(card) = cards.find(|card| card.modules.context().cu_ctx() == context.cu_ctx()) {
            return Ok(card);
        }
        let modules = Modules::new(context.clone(), driver()?);
        let card = Arc::new(Self { info: GpuInfo::query(context, &modules)?, modules });
        open.push(Arc::downgrade(&card));
        Ok(card)
    }
}
