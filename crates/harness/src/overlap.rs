//! Calls that overlap in every way that a thread pool allows, for tests.
#![forbid(unsafe_code)]

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use purlin_core::Cpu;
use purlin_core::internal::{for_each_index, install};

/// Calls `job` with the indices below `count` from inside `cpu`'s pool and from a thread outside it, at once.
///
/// Panics if a job does, or if they hang.
pub fn overlap_jobs(cpu: &Cpu, count: usize, job: impl Fn(usize) + Send + Sync + 'static) {
    let (cpu, (done, all_done)) = (cpu.clone(), mpsc::channel());
    // Never joined, since a hung thread would hang the test.
    thread::spawn(move || {
        thread::scope(|scope| {
            scope.spawn(|| (0..count).for_each(&job));
            install(&cpu, || for_each_index(&cpu, count, &job));
        });
        done.send(())
    });
    all_done.recv_timeout(Duration::from_secs(60)).expect("the jobs failed or hung");
}
