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

#[cfg(feature = "mpi")]
#[path = "../../examples/seismic_slabs.rs"]
#[allow(dead_code, reason = "its picture is not drawn")]
mod example;

#[cfg(feature = "mpi")]
#[test]
fn the_seismic_example_has_one_record_on_any_number_of_processes() {
    let jobs = Jobs::of(Transport::Mpi, |process| {
        let (group, folder) = (process.join(), process.folder.join("state"));
        // One process runs the whole shot, and then reads what the others have saved.
        let record = example::shoot(&group, Some(&*folder).filter(|_| group.size() > 1)).unwrap();
        assert!(record.iter().any(|&pressure| pressure > 0.01));
        assert!(
            example::shoot(&group, Some(&folder)).unwrap() == record && folder.join("slab-3-2.safetensors").exists()
        );
    });
    jobs.inspect(|jobs| [3, 1].into_iter().for_each(|count| jobs.run(count, "shoot")));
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
