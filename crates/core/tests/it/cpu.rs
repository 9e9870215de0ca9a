//! The CPU's threads and instruction sets.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

use purlin_core::internal::{for_each_chunk, for_each_chunk_while_locked, for_each_index, install};
use purlin_core::{Cpu, Isa, Result};

#[test]
fn every_chunk_is_visited_once_on_any_number_of_threads() -> Result<()> {
    for threads in [1, 3] {
        let (cpu, mut values) = (Cpu::new().with_threads(threads)?, [0; 10]);
        for_each_chunk(&cpu, &mut values, 4, |index, chunk| chunk.iter_mut().for_each(|value| *value += index + 1));
        assert_eq!((cpu.threads(), values), (threads, [1, 1, 1, 1, 2, 2, 2, 2, 3, 3]));
    }
    Ok(())
}

#[test]
fn a_holder_of_a_lock_visits_every_chunk_once() -> Result<()> {
    for (threads, len) in [1, 3].into_iter().flat_map(|threads| [0, 1, 10, 1001].map(|len| (threads, len))) {
        let (cpu, mut values) = (Cpu::new().with_threads(threads)?, vec![0; len]);
        let add = |index: usize, chunk: &mut [usize]| chunk.iter_mut().for_each(|value| *value += index + 1);
        for_each_chunk_while_locked(&cpu, &mut values, 4, add);
        install(&cpu, || for_each_chunk_while_locked(&cpu, &mut values, 4, add));
        assert!(values.into_iter().eq((0..len).map(|place| 2 * (place / 4 + 1))));
    }
    Ok(())
}

#[test]
fn free_threads_help_a_holder_of_a_lock_and_it_waits_for_them() -> Result<()> {
    let (caller, started, changed, mut met) = (thread::current().id(), Mutex::new(0), Condvar::new(), [false; 2]);
    for_each_chunk_while_locked(&Cpu::new().with_threads(2)?, &mut met, 1, |_, met| {
        *started.lock().unwrap() += 1;
        changed.notify_all();
        let waited = changed.wait_timeout_while(started.lock().unwrap(), Duration::from_secs(60), |count| *count < 2);
        let both_started = *waited.unwrap().0 == 2;
        if thread::current().id() != caller {
            thread::sleep(Duration::from_millis(20));
        }
        met[0] = both_started;
    });
    assert_eq!(met, [true; 2]);
    Ok(())
}

#[test]
fn one_thread_is_the_callers_own() -> Result<()> {
    let caller = thread::current().id();
    for_each_index(&Cpu::new().with_threads(1)?, 100, |_| assert_eq!(thread::current().id(), caller));
    Ok(())
}

#[test]
fn just_the_available_instruction_sets_can_be_chosen() {
    assert_eq!(Some(Cpu::new().isa()), Isa::available().last());
    for isa in [Isa::Scalar, Isa::Sse, Isa::Avx2, Isa::Avx512, Isa::Neon] {
        assert_eq!(isa.to_string().parse(), Ok(isa));
        assert_eq!(Cpu::new().with_isa(isa).map(|cpu| cpu.isa()).ok(), Isa::available().find(|&other| other == isa));
    }
}

#[test]
fn every_index_comes_once_from_inside_a_pool_and_from_outside() -> Result<()> {
    let (own, callers) = (Cpu::new().with_threads(3)?, Cpu::new());
    for (cpu, count) in [&own, &callers].into_iter().flat_map(|cpu| [0, 2, 1001].map(|count| (cpu, count))) {
        let visits: Vec<AtomicUsize> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        let visit_all = || for_each_index(cpu, count, |index| _ = visits[index].fetch_add(1, Ordering::Relaxed));
        visit_all();
        install(&own, visit_all);
        assert!(visits.iter().all(|visits| visits.load(Ordering::Relaxed) == 2));
    }
    assert_eq!(install(&own, || callers.threads()), 3);
    Ok(())
}
