//! The CPU's threads and instruction sets.

use std::thread;

use purlin_core::internal::{for_each_chunk, for_each_index};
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
