//! What a program's run promises between its steps.

use std::collections::BTreeSet;

use purlin_harness::{Result, Values};
use purlin_stencil::{Boundary, Cpu, DType, Device, Domain, Field, Gpu, Parameter, Program, Receivers, Run, Sources};

use crate::backend::{Backend, for_each_run, on_each_device};

on_each_device!(
    of_gpu_programs: steps_may_be_divided_and_a_run_continued_from_what_was_read,
    parameters_and_writes_take_effect_between_steps,
    points_share_their_values_among_cells,
    reductions_fold_each_shot,
    names_are_only_names,
    an_evolving_level_moves_between_two_grids,
);

const SHAPE: [usize; 2] = [45, 70];
const STEPS: usize = 10;

/// A wave, and a field that reads its next level.
struct Wave {
    program: Program,
    /// The evolving levels, and then the coefficient.
    fields: [Field; 4],
    decay: Parameter,
    sources: Sources,
    receivers: Receivers,
}

/// The bits of the evolving levels.
type Levels = [Vec<u32>; 3];

impl Wave {
    fn new() -> Self {
        let mut program = Program::new(2);
        let (u, heat, c) = (program.field("u"), program.field("heat"), program.coefficient("c"));
        let (decay, sources, receivers) = (program.parameter("decay"), program.sources(), program.receivers(u));
        program.update(heat, decay * heat + u.next().derivative(1, 2));
        program.update(u, 2.0 * u - u.before(1) + c * u.laplacian(2) + sources);
        Self { program, fields: [u, u.before(1), heat, c], decay, sources, receivers }
    }

    fn start(&self, run: &mut Run) -> Result<()> {
        for (seed, field) in (1..).zip(self.fields) {
            run.write(field, Values::random(DType::F32, run.view(field)?.len(), 0.0..0.3, seed)?.view())?;
        }
        run.set(self.decay, 0.9)?;
        self.place_points(run, 0)
    }

    /// For the steps from `first` on.
    fn place_points(&self, run: &mut Run, first: usize) -> Result<()> {
        let series: Vec<f32> = (2 * first..2 * STEPS).map(|index| (index as f32).sin()).collect();
        run.inject(self.sources, &[20.5, 31.25, 0.0, 68.5], &series)?;
        Ok(run.record(self.receivers, &[21.75, 30.5, 44.0, 0.0], STEPS - first)?)
    }

    fn levels(&self, run: &Run) -> Levels {
        [0, 1, 2].map(|nth| run.to_vec(self.fields[nth]).unwrap().into_iter().map(f32::to_bits).collect())
    }

    fn record(&self, run: &Run) -> Vec<f32> {
        let mut record = vec![f32::NAN; run.view_record(self.receivers).unwrap().len()];
        run.read_record(self.receivers, &mut record).unwrap();
        record
    }
}

fn steps_may_be_divided_and_a_run_continued_from_what_was_read(backends: &[Backend]) {
    let wave = Wave::new();
    for_each_run(backends, &wave.program, SHAPE, |run| {
        let mut outcome = |calls: &[usize]| -> Result<_> {
            wave.start(run)?;
            calls.iter().try_for_each(|&steps| run.advance(steps))?;
            Ok((wave.levels(run), wave.record(run)))
        };
        let (whole, half) = (outcome(&[10])?, outcome(&[5])?);
        for calls in [&[5, 5][..], &[1; 10], &[0, 3, 0, 6, 1]] {
            assert!(outcome(calls)? == whole, "{calls:?}");
        }
        assert_eq!(run.steps(), 45);
        assert!(half.0 != whole.0 && whole.1.iter().all(|&value| value != 0.0));
        assert_eq!(half.1, [&whole.1[..10], &[0.0; 10]].concat());

        for (field, bits) in wave.fields.into_iter().zip(half.0) {
            run.write(field, &Vec::from_iter(bits.into_iter().map(f32::from_bits)))?;
        }
        wave.place_points(run, 5)?;
        run.advance(5)?;
        assert!(wave.levels(run) == whole.0);
        assert_eq!(wave.record(run), whole.1[10..]);
        Ok(())
    });
}

fn parameters_and_writes_take_effect_between_steps(backends: &[Backend]) {
    let mut program = Program::new(2);
    let (u, k, rate) = (program.field("u"), program.profile("k", 0), program.parameter("rate"));
    program.update(u, u.at(&[0, -1]) + k * (rate * rate));
    program.boundary(u, Boundary::Wrap);
    for backend in backends {
        for_each_run(std::slice::from_ref(backend), &program, [2, 3], |run| {
            assert_eq!((run.shape(u)?, run.shape(k)?, run.to_vec::<f32>(u)?), (vec![2, 3], vec![2], vec![0.0; 6]));
            run.write(u, &backend.device.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?)?;
            run.write(k, &[10.0f32, 0.0])?;
            run.set(rate, 1.0)?;
            run.advance(4)?;
            assert_eq!(run.to_vec::<f32>(u)?, [43.0, 41.0, 42.0, 6.0, 4.0, 5.0]);
            run.write(k, &[0.0f32, 100.0])?;
            run.set(rate, 2.0)?;
            run.advance(2)?;
            let mut on_device = backend.device.zeros::<f32>(6)?;
            run.read(u, &mut on_device)?;
            assert_eq!(on_device.to_vec()?, [41.0, 42.0, 43.0, 804.0, 805.0, 806.0]);
            Ok(())
        });
    }
}

fn points_share_their_values_among_cells(backends: &[Backend]) {
    let mut program = Program::new(2);
    let (u, sources) = (program.field("u"), program.sources());
    let receivers = program.receivers(u);
    program.update(u, u + sources);
    for_each_run(backends, &program, Domain::new(&[2, 3]).batch(2), |run| {
        run.advance(3)?;
        // Two share a cell, and one is in the last corner of the second shot.
        run.inject(sources, &[0.0, 0.25, 0.5, 0.0, 0.0, 1.0, 1.0, 1.0, 2.0], &[8.0f32, 1.0, 5.0, 16.0, 0.0, 2.0])?;
        run.record(receivers, &[0.0, 0.5, 1.0, 1.0, 1.0, 1.5], 3)?;
        run.advance(6)?;
        assert_eq!(run.to_vec::<f32>(u)?, [9.0, 10.0, 0.0, 3.0, 3.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 7.0]);
        let mut record = [f32::NAN; 6];
        run.read_record(receivers, &mut record)?;
        assert_eq!(record, [2.5, 2.5, 6.5, 3.5, 6.5, 3.5]);
        Ok(())
    });
}

fn reductions_fold_each_shot(backends: &[Backend]) {
    let (mut program, [rows, columns]) = (Program::new(2), [130, 301]);
    let (u, weight) = (program.field("u"), program.parameter("weight"));
    program.update(u, u + u);
    let (sum, change, highest) = (program.sum(weight * u), program.norm(u - u.before(1)), program.maximum(u));
    let neighbours = program.sum(u.at(&[1, 0]));
    // Whole numbers, all negative, whose sums are exact in f64 and not in f32.
    let start: Vec<f32> = (0..2 * rows * columns).map(|index| -1.0 - (index * 7919 % 60_013) as f32).collect();
    let each_shot = |within: std::ops::Range<usize>, fold: fn(&[f64]) -> f64| {
        let widened = |shot: &[f32]| {
            Vec::from_iter(shot[within.start * columns..within.end * columns].iter().map(|&x| f64::from(x)))
        };
        Vec::from_iter(start.chunks(rows * columns).map(|shot| fold(&widened(shot))))
    };
    for_each_run(backends, &program, Domain::new(&[rows, columns]).batch(2), |run| {
        run.write(u, &start)?;
        run.set(weight, 0.5)?;
        run.advance(1)?;
        assert_eq!(run.reduce(sum)?, each_shot(0..rows, |cells| cells.iter().sum()));
        assert_eq!(run.reduce_within(sum, 17..99)?, each_shot(17..99, |cells| cells.iter().sum()));
        assert_eq!(run.reduce(neighbours)?, each_shot(1..rows, |cells| 2.0 * cells.iter().sum::<f64>()));
        assert_eq!(run.reduce(change)?, each_shot(0..rows, |cells| cells.iter().map(|x| x * x).sum::<f64>().sqrt()));
        let greatest = |cells: &[f64]| 2.0 * cells.iter().copied().fold(f64::MIN, f64::max);
        assert_eq!(run.reduce_within(highest, 5..6)?, each_shot(5..6, greatest));
        assert_eq!(
            [run.reduce_within(sum, 9..9)?, run.reduce_within(highest, 9..9)?],
            [[0.0; 2], [f64::NEG_INFINITY; 2]]
        );

        let mut spoilt = start.clone();
        spoilt[rows * columns + 12_345] = f32::NAN;
        run.write(u, &spoilt)?;
        for reduction in [sum, change, highest] {
            assert_eq!(run.reduce(reduction)?.into_iter().map(f64::is_nan).collect::<Vec<_>>(), [false, true]);
        }
        Ok(())
    });
}

fn names_are_only_names(backends: &[Backend]) {
    let long = "x".repeat(100_000);
    let names = ["", "u", "u", "%r1", "a;\n\ttrap;\n} //", "*/ {0} \"\\", "\0", "θ′ 波", &long];
    let mut program = Program::new(1);
    let (fields, rate) = (names.map(|name| program.field(name)), program.parameter(names[4]));
    for (nth, &field) in fields.iter().enumerate() {
        program.update(field, field + rate * nth as f64);
    }
    for_each_run(backends, &program, [3], |run| {
        run.set(rate, 0.5)?;
        run.advance(2)?;
        fields
            .iter()
            .enumerate()
            .for_each(|(nth, &field)| assert_eq!(run.to_vec::<f32>(field).unwrap(), [nth as f32; 3]));
        Ok(())
    });
}

fn an_evolving_level_moves_between_two_grids(backends: &[Backend]) {
    let wave = Wave::new();
    for_each_run(backends, &wave.program, [100, 1001], |run| {
        wave.start(run)?;
        let mut addresses: [BTreeSet<u64>; 4] = Default::default();
        for steps in [1, 1, 1, 2, 9, 1, 3, 16, 1, 1] {
            run.advance(steps)?;
            for (seen, field) in addresses.iter_mut().zip(wave.fields) {
                assert!(run.view(field)?.strides()[0] <= 1200);
                seen.insert(run.view(field)?.address());
            }
        }
        let [u, before, heat, c] = addresses;
        assert!(u.union(&before).count() <= 4 && heat.len() <= 2 && c.len() == 1);
        Ok(())
    });
}

#[test]
fn the_cpu_allocates_two_grids_for_an_evolving_level_and_little_more() {
    let (wave, cpu, mut run) = (Wave::new(), Cpu::new().with_threads(1).unwrap(), None);
    let allocated = allocation_counter::measure(|| run = Some(wave.program.plan(&cpu, [3000, 3000]).unwrap()));
    let grids = allocated.bytes_max as f64 / 36e6;
    assert!((4.0..7.5).contains(&grids), "{grids} for three levels and a coefficient");
}

fn advancing_allocates_nothing(device: &impl Device) -> Result<()> {
    let wave = Wave::new();
    let started = || {
        let mut run = wave.program.plan(device, SHAPE)?;
        wave.start(&mut run).map(|()| run)
    };
    let advance = |run: &mut Run| [1, 7, 20].into_iter().for_each(|steps| run.advance(steps).unwrap());
    // A process looks each of the driver's functions up once.
    advance(&mut started()?);
    let mut run = started()?;
    assert_eq!(allocation_counter::measure(|| advance(&mut run)).count_total, 0);
    Ok(device.synchronize()?)
}

#[test]
fn advancing_on_one_thread_allocates_nothing() -> Result<()> {
    advancing_allocates_nothing(&Cpu::new().with_threads(1)?)
}

#[test]
#[ignore = "needs a GPU"]
fn advancing_on_a_gpu_allocates_nothing() -> Result<()> {
    advancing_allocates_nothing(&Gpu::new(0)?)
}

#[test]
fn naming_a_level_does_not_fill_the_program() {
    let Wave { program, fields: [u, ..], .. } = Wave::new();
    (0..=Program::MAX_EXPRESSIONS).for_each(|_| _ = u.before(1));
    program.plan(&Cpu::new(), SHAPE).unwrap();
}
