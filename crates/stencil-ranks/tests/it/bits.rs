//! Every field and record has the bits of the single run.

use purlin_stencil::{DType, Device, Float};
use purlin_stencil_ranks::Group;

use crate::case::{Case, Pair};
use crate::job::{Jobs, Transport};

fn check<T: Float>(case: &Case, group: &Group) {
    let mut pair = Pair::<T>::new(case, group);
    pair.start(20, true);
    pair.advance(1);
    pair.advance(12);
    pair.compare();
    pair.disturb();
    pair.advance(9);
    pair.compare();
}

fn on(count: usize, transport: Transport) {
    let jobs = Jobs::of(transport, |process| {
        let group = process.join();
        // Each program is compiled for a GPU, so there each number of processes gets a few others.
        let seeds = group.device().as_gpu().map_or(0..60, |_| 4 * count as u64 - 4..4 * count as u64);
        for case in seeds.map(|seed| Case::new(seed, count)) {
            if case.outline.dtype == DType::F64 { check::<f64>(&case, &group) } else { check::<f32>(&case, &group) }
        }
    });
    jobs.inspect(|jobs| jobs.run(count, "compare"));
}

pub fn one_process_has_the_bits_of_a_single_run(transport: Transport) {
    on(1, transport);
}

pub fn two_processes_have_them(transport: Transport) {
    on(2, transport);
}

pub fn three_processes_have_them(transport: Transport) {
    on(3, transport);
}

pub fn four_processes_have_them(transport: Transport) {
    on(4, transport);
}
