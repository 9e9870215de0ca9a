//! Keeps the tests that time a GPU from disturbing each other.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No other test uses the card while this lives.
pub fn exclusive() -> MutexGuard<'static, ()> {
    static CARD: Mutex<()> = Mutex::new(());
    // One test's failure says nothing of the next.
    CARD.lock().unwrap_or_else(PoisonError::into_inner)
}
