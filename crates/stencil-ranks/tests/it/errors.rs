//! Whatever one process refuses, all report, and none hangs.

use std::time::Duration;

use purlin_stencil::{Boundary, Field, Program};
use purlin_stencil_ranks::{Error, Group, Result};

use crate::job::{Jobs, Process, Transport};

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let text = outcome.map(drop).expect_err(words).to_string();
    assert!(text.contains(words), "{text:?} lacks {words:?}");
}

fn diffusion(rate: f64, order: usize) -> (Program, Field) {
    let mut program = Program::new(2);
    let u = program.field("u");
    program.update(u, u + rate * u.laplacian(order));
    (program, u)
}

fn mistakes_in_plans(group: &Group, is_odd: bool) {
    let ((mut program, u), (other, _)) = (diffusion(0.1, 8), diffusion(if is_odd { 0.2 } else { 0.1 }, 8));
    assert_refused(group.plan(&other, [30, 8]), "but process 1 would plan program");
    assert_refused(group.plan(&program, [30, 8 + usize::from(is_odd)]), "on 30x9");
    assert_refused(group.plan(&program, &[30, 8][usize::from(is_odd)..]), "the grid is 8, but must be 2-D");
    let thin = "a slab is 4 planes thick, with 14 for 3 processes, but must be at least as thick as its halo of 5";
    assert_refused(group.plan(&program, [14, 8]), thin);
    let c = program.coefficient("c");
    program.sum(c.along(0, 1));
    program.boundary(u, Boundary::Wrap);
    assert_refused(group.plan(&program, [30, 8]), "wrap for \"u\" and constant for \"c\"");
}

fn mistakes_in_calls(group: &Group, is_odd: bool) {
    let mut program = Program::new(1);
    let (u, rate, sources) = (program.field("u"), program.parameter("rate"), program.sources());
    program.update(u, u + rate * u.laplacian(2) + sources);
    program.boundary(u, Boundary::Wrap);
    let (receivers, total, odd) = (program.receivers(u), program.sum(u), usize::from(is_odd));
    let mut slab = group.plan(&program, [12]).unwrap();
    slab.write(u, &[1.0f32; 4]).unwrap();
    assert_refused(slab.advance(1), "\"rate\", which has no value");
    assert_refused(slab.set(rate, odd as f64), "process 1 would set parameter 0 to 1.0");
    slab.set(rate, 0.25).unwrap();
    slab.inject(sources, &[3.5], &[4.0f32]).unwrap();
    slab.record(receivers, &[3.5], 1).unwrap();

    let short = slab.write(u, &[9.0f32; 4][odd..]);
    assert!(matches!((&short, is_odd), (Err(Error::Local(_)), true) | (Err(Error::Peer { rank: 1, .. }), false)));
    assert_refused(short, "the array is 3 of f32, but must be 4 of f32");
    assert_refused(slab.write(if is_odd { diffusion(0.1, 2).1 } else { u }, &[9.0f32; 4]), "of another program");
    assert_refused(slab.advance(1 + odd), "process 1 would advance 2 steps");
    assert_refused(if is_odd { slab.advance(1) } else { slab.reduce(total).map(drop) }, "would compute reduction 0");
    assert_refused(slab.inject(sources, &[3.5], &[odd as f32]), "process 1 would place 1 sources");
    assert_refused(slab.inject(sources, &[3.5, 4.5], &[0.0f32; 3]), "the time series is 3");
    assert_refused(slab.record(receivers, &[odd as f64], 1), "process 1 would place 1 receivers");
    assert_refused(slab.record(receivers, &[11.5], 1), "from 0 to 11");
    assert_refused(slab.read_record(receivers, &mut [0.0f32; 1][odd..]), "the source is 1 elements");

    let mut record = [0.0f32];
    slab.advance(1).unwrap();
    slab.read_record(receivers, &mut record).unwrap();
    assert_eq!((slab.reduce(total).unwrap(), record), (vec![16.0], [3.0]));
    if !is_odd {
        assert_refused(slab.advance(1), "process 1 has left the group");
        assert_refused(slab.reduce(total), "process 1 has left the group");
    }
}

pub fn all_hear_of_each_mistake_and_can_go_on(transport: Transport) {
    let jobs = Jobs::of(transport, |process| {
        let group = process.join();
        mistakes_in_plans(&group, group.rank() == 1);
        mistakes_in_calls(&group, group.rank() == 1);
    });
    jobs.inspect(|jobs| jobs.run(3, "err"));
}

pub fn all_hear_of_a_missing_library(transport: Transport) {
    let scenario =
        |process: &Process| assert_refused(process.join_nccl(Duration::from_secs(10)), "cannot load libnccl.so");
    let Some(mut jobs) = Jobs::of(transport, scenario) else { return };
    // The loader stops at the first file of that name, so this hides a real one.
    std::fs::write(jobs.folder.path().join("libnccl.so"), "").unwrap();
    let others = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let paths = [jobs.folder.path().into()].into_iter().chain(std::env::split_paths(&others));
    jobs.environment.push(("LD_LIBRARY_PATH", std::env::join_paths(paths).unwrap()));
    jobs.run(2, "start");
}

#[test]
#[ignore = "needs a GPU and NCCL"]
fn a_process_that_is_absent_or_silent_over_nccl_is_given_up() {
    const TIMEOUT: Duration = Duration::from_secs(6);
    let jobs = Jobs::of(Transport::Nccl, |process| {
        if process.task == "absent" {
            let gpu = purlin_stencil::Gpu::new(0).unwrap();
            return assert_refused(
                Group::nccl(&gpu, process.folder.join("id"), 0, 2, TIMEOUT / 3),
                "has not answered for 2s",
            );
        }
        let (group, (program, _)) = (process.join_nccl(TIMEOUT).unwrap(), diffusion(0.1, 2));
        match group.rank() {
            0 => assert_refused(group.plan(&program, [30, 8]), "has not answered for 6s"),
            _ => std::thread::sleep(TIMEOUT + Duration::from_millis(500)),
        }
    });
    jobs.inspect(|jobs| [(1, "absent"), (2, "silent")].into_iter().for_each(|(count, task)| jobs.run(count, task)));
}
