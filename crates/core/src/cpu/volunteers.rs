//! Sharing out work while holding a lock.
//!
//! A thread that waits in rayon runs other jobs meanwhile, and needs the pool to start its own. Either hangs if those
//! jobs want the lock that it holds. Here the caller can do all the work alone, and waits only for threads that joined in.

use std::sync::{Arc, Mutex, PoisonError, RwLock};

use super::{Cpu, Threads};

/// Like [`for_each_chunk`](super::for_each_chunk), for a caller that holds a lock. `task` must not wait or use rayon.
pub fn for_each_chunk_while_locked<T: Send>(
    cpu: &Cpu,
    values: &mut [T],
    chunk_len: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    let chunk_len = chunk_len.max(1);
    let count = values.len().div_ceil(chunk_len);
    let threads = if count <= 1 { 1 } else { cpu.threads().min(count) };
    let batch = count.div_ceil(16 * threads).max(1);
    let batches = Mutex::new(values.chunks_mut(batch * chunk_len).enumerate());
    let take = || batches.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || {
        for (index, chunks) in std::iter::from_fn(take) {
            (index * batch..).zip(chunks.chunks_mut(chunk_len)).for_each(|(index, chunk)| task(index, chunk));
        }
    };
    if threads == 1 { work() } else { with_volunteers(cpu, threads - 1, &work) }
}

type Work<'a> = &'a (dyn Fn() + Sync);

/// Work that threads may join in, holding the read lock meanwhile. Dropping it waits for them, and turns later ones away.
struct Offer(Arc<RwLock<Option<Work<'static>>>>);

impl Drop for Offer {
    fn drop(&mut self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Calls `work` here, and on up to `count` of the pool's threads if they come free before it returns.
fn with_volunteers(cpu: &Cpu, count: usize, work: Work<'_>) {
    // SAFETY: the reference is used only under the offer's read lock. The offer is dropped before this function returns
    // or unwinds, and takes the reference back under the write lock.
    let offer = Offer(Arc::new(RwLock::new(Some(unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) }))));
    for _ in 0..count {
        let offered = Arc::clone(&offer.0);
        let volunteer = move || {
            let held = offered.read().unwrap_or_else(PoisonError::into_inner);
            held.iter().for_each(|work| work());
        };
        match &cpu.threads {
            Threads::OwnPool(pool) => pool.spawn(volunteer),
            Threads::CallersPool | Threads::One => rayon::spawn(volunteer),
        }
    }
    work();
}
