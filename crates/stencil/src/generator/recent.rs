//! The latest choices of tiles. A search takes milliseconds, and a caller who changes only weights repeats it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use purlin_core::GpuInfo;

use super::pipeline::Pipeline;
use super::{Marching, Region};

/// A plan makes up to about 30 searches.
const MOST_SEARCHES: usize = 256;

type Search = (Region, GpuInfo, Pipeline);
type Choice = Result<Arc<Marching>, &'static str>;

static RECENT: Mutex<VecDeque<(Search, Choice)>> = Mutex::new(VecDeque::new());

/// What [`Marching::fastest`] gives.
pub(crate) fn recall_fastest(pipeline: Pipeline, region: &Region, card: &GpuInfo) -> Choice {
    let (search, recent) =
        ((region.clone(), card.clone(), pipeline), || RECENT.lock().unwrap_or_else(PoisonError::into_inner));
    if let Some((_, choice)) = recent().iter().find(|(known, _)| *known == search) {
        return choice.clone();
    }
    let (choice, mut recent) = (Marching::fastest(search.2.clone(), region, card).map(Arc::new), recent());
    recent.truncate(MOST_SEARCHES - 1);
    recent.push_front((search, choice.clone()));
    choice
}
