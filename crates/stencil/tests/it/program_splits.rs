//! Passes in two parts, between which a slab's halos arrive.

use purlin_harness::{Result, Values};
use purlin_stencil::{Boundary, Cpu, DType, Domain, Error, Field, Program, Receivers, Run, Sources};

use crate::backend::{Backend, for_each_run, on_each_device};

on_each_device!(of_gpu_programs: halos_may_arrive_between_the_parts_of_a_pass);

const SHOTS: usize = 2;
/// Along the first axis. Its halos fit, however many steps a pass has.
const LENGTH: usize = 403;

/// A wave, and a field that reads its next level at a neighbour.
fn wave(rank: usize) -> (Program, [Field; 3], Sources, Receivers) {
    let mut program = Program::new(rank);
    let (u, v, sources) = (program.field("u"), program.field("v"), program.sources());
    program.update(u, 1.5 * u - 0.6 * u.before(1) + 0.1 * u.laplacian(2) + sources);
    program.update(v, 0.9 * v + u.next().along(0, 1));
    program.boundary(v, Boundary::Reflect);
    let receivers = program.receivers(v);
    (program, [u, u.before(1), v], sources, receivers)
}

fn halos_may_arrive_between_the_parts_of_a_pass(backends: &[Backend]) {
    for grid in [&[LENGTH][..], &[LENGTH, 37], &[LENGTH, 5, 6]] {
        let (program, fields, sources, receivers) = wave(grid.len());
        assert_eq!(program.reach().unwrap(), 2);
        let plane: usize = grid[1..].iter().product();
        let position = |cell: usize| cell / plane % LENGTH;
        for_each_run(backends, &program, Domain::new(grid).batch(SHOTS), |run| {
            for steps in [run.steps_per_pass(), run.steps_per_pass().div_ceil(2), 1] {
                let halo = 2 * steps;
                let (outer, inner) = (halo..LENGTH - halo, 2 * halo..LENGTH - 2 * halo);
                // At both sides of each seam.
                let along = [outer.start, inner.start - 1, inner.start, inner.end - 1, inner.end, outer.end - 2];
                let point = |&at: &usize| [&[1.0, at as f64 + 0.25][..], &[2.5; 2][..grid.len() - 1]].concat();
                let points: Vec<f64> = along.iter().flat_map(point).collect();
                let write = |run: &mut Run, has_halos: bool| -> Result<()> {
                    for (seed, field) in (1..).zip(fields) {
                        let random = Values::random(DType::F32, SHOTS * LENGTH * plane, -1.0..1.0, seed)?.to_f64();
                        let is_known = |cell| has_halos || outer.contains(&position(cell));
                        let values =
                            (0..).zip(random).map(|(cell, x)| if is_known(cell) { x as f32 } else { f32::NAN });
                        run.write(field, &values.collect::<Vec<_>>())?;
                    }
                    Ok(())
                };
                let mut outcome = |is_split: bool| -> Result<Vec<u32>> {
                    write(run, !is_split)?;
                    run.inject(sources, &points, &Vec::from_iter((0..steps * along.len()).map(|x| x as f32)))?;
                    run.split(inner.clone(), outer.clone())?;
                    run.record(receivers, &points, steps)?;
                    if is_split {
                        run.advance_split(steps, |run| write(run, true))?
                    } else {
                        run.advance(steps)?
                    }
                    let mut values = vec![0.0f32; steps * along.len()];
                    run.read_record(receivers, &mut values)?;
                    for field in fields {
                        let cells = (0..).zip(run.to_vec::<f32>(field)?);
                        values.extend(cells.filter(|&(cell, _)| outer.contains(&position(cell))).map(|(_, x)| x));
                    }
                    assert!(values.iter().all(|value| value.is_finite()));
                    Ok(values.into_iter().map(f32::to_bits).collect())
                };
                assert!(outcome(true)? == outcome(false)?, "{grid:?}, {steps} steps");
            }
            Ok(())
        });
    }
}

#[test]
fn a_split_pass_refuses_what_it_cannot_keep() {
    let mut run = wave(1).0.plan(&Cpu::new(), [20]).unwrap();
    let message = |outcome: Result<(), Error>| outcome.unwrap_err().to_string();
    assert!(message(run.split(2..10, 3..20)).contains("2..10 and 3..20"));
    assert!(message(run.split(2..10, 0..21)).contains("0..20"));
    run.split(4..16, 2..18).unwrap();
    assert!(message(run.advance_split(run.steps_per_pass() + 1, |_| Ok(()))).contains("those of a pass"));
    assert!(message(run.advance_split(1, |run| run.split(0..1, 1..2))).contains("the ranges"));
    assert_eq!(run.steps(), 0);
    assert!(message(run.advance_split(1, |run| run.advance(1))).contains("advanced between"));
}
