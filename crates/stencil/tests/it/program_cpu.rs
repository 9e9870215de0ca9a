//! What only the CPU's engine for programs has: its instructions, strips, tiles and threads, at every level.

use std::ops::Range;

use fastrand::Rng;
use purlin_stencil::internal::Axis;
use purlin_stencil::{Boundary, Cpu, DType, Domain, Expr, Field, Float, Isa, Program, Result, Run};

const MODES: [Boundary; 6] =
    [Boundary::Keep, Boundary::Constant, Boundary::Nearest, Boundary::Wrap, Boundary::Reflect, Boundary::Mirror];
/// Sums modulo a prime are exact, and never forget a wrong cell.
const PRIME: f32 = 61.0;
const POINTS: usize = 9;

fn cpu(isa: Isa, threads: usize) -> Result<Cpu> {
    Cpu::new().with_isa(isa)?.with_threads(threads)
}

/// A field of a plain model on four axes.
struct Grid {
    field: Field,
    /// 1 along the axes where it does not vary.
    sizes: [usize; 4],
    modes: [Boundary; 3],
    fill: f32,
    /// The grids, their levels and the offsets that its update sums. Level 0 is the next.
    taps: Vec<(usize, usize, [isize; 3])>,
    levels: Vec<Vec<f32>>,
}

fn index_in(sizes: [usize; 4], cell: [usize; 4]) -> usize {
    (0..4).fold(0, |index, axis| index * sizes[axis] + cell[axis].min(sizes[axis] - 1))
}

impl Grid {
    fn at(&self, level: usize, mut cell: [usize; 4], offset: [isize; 3], sizes: [usize; 4]) -> f32 {
        for axis in (1..4).filter(|&axis| offset[axis - 1] != 0) {
            let boundary = self.modes[axis - 1];
            let Some(source) = Axis { size: sizes[axis], radius: 0, boundary }.source(cell[axis], offset[axis - 1])
            else {
                return self.fill;
            };
            cell[axis] = source;
        }
        self.levels[level][index_in(self.sizes, cell)]
    }
}

/// Points on cells and halfway between them, with each corner's point, index and weight.
fn points(sizes: [usize; 4], rank: usize, rng: &mut Rng) -> (Vec<f64>, Vec<(usize, usize, f32)>) {
    let (mut coordinates, mut corners) = (Vec::new(), Vec::new());
    for point in 0..POINTS {
        let halves = [0, 1, 2, 3]
            .map(|axis| if axis == 0 { 2 * rng.usize(..sizes[0]) } else { rng.usize(..2 * sizes[axis] - 1) });
        coordinates.extend([&halves[..1], &halves[4 - rank..]].concat().iter().map(|&half| half as f64 / 2.0));
        let corner = |sides: usize| [0, 1, 2, 3].map(|axis| (halves[axis] + (sides >> axis & 1)) / 2);
        corners.extend((0..8).map(|sides| (point, index_in(sizes, corner(2 * sides)), 0.125)));
    }
    (coordinates, corners)
}

/// Of a whole number below 16 times the prime.
fn modulo(sum: Expr) -> Expr {
    let multiples = [8.0, 4.0, 2.0, 1.0].map(|times| times * f64::from(PRIME));
    multiples.iter().fold(sum, |sum, &by| sum.less_than(by).select(sum, sum - by))
}

/// Holds a random system of modular sums against the model.
fn check_sums(shots: usize, shape: &[usize], reach: isize, steps: usize, seed: u64) -> Result<()> {
    let (rng, rank) = (&mut Rng::with_seed(seed), shape.len());
    let (mut program, mut sizes, mut grids) = (Program::new(rank), [shots, 1, 1, 1], Vec::<Grid>::new());
    sizes[4 - rank..].copy_from_slice(shape);
    let (evolving, sources, mut varies) = (rng.usize(1..=3), program.sources(), Vec::new());
    for index in 0..evolving + 2 {
        let axis = rng.usize(..rank);
        let (field, axes): (_, Range<usize>) = match index.checked_sub(evolving) {
            None => (program.field("u"), 0..4),
            Some(0) => (program.coefficient("c"), 1..4),
            Some(_) => (program.profile("p", axis), 4 - rank + axis..5 - rank + axis),
        };
        let (modes, fill) = ([0; 3].map(|_| MODES[rng.usize(..6)]), f32::from(rng.u8(..61)));
        program.boundaries(field, &modes[3 - rank..]);
        program.fill(field, fill.into());
        let sizes = [0, 1, 2, 3].map(|axis| if axes.contains(&axis) { sizes[axis] } else { 1 });
        let mut levels = vec![vec![0.0; sizes.iter().product()]; 3];
        levels[1].fill_with(|| rng.u8(..61).into());
        grids.push(Grid { field, sizes, modes, fill, taps: Vec::new(), levels });
        varies.push(axes.start.max(4 - rank)..axes.end);
    }
    for own in 0..evolving {
        for nth in 0..rng.usize(2..=7) {
            let grid = if nth == 0 { (own + 1) % evolving } else { rng.usize(..grids.len()) };
            let level = if grid < evolving { rng.usize(usize::from(grid >= own)..3) } else { 1 };
            let offset = [1, 2, 3].map(|axis| if varies[grid].contains(&axis) { rng.isize(-reach..=reach) } else { 0 });
            grids[own].taps.push((grid, level, offset));
        }
        let read = |&(grid, level, offset): &(usize, usize, [isize; 3])| {
            let field = grids[grid].field;
            (if level == 0 { field.next() } else { *field.before(level - 1) }).at(&offset[3 - rank..])
        };
        let mut sum = grids[own].taps.iter().map(read).sum::<Expr>();
        // Half of the updates take that at several cells, so that it is hoisted.
        if rng.bool() && reach < 1024 {
            let mut shifts = vec![[0; 3]; rng.usize(2..=4)];
            shifts.iter_mut().for_each(|shift| shift[rng.usize(3 - rank..3)] = rng.isize(-2..=2));
            sum = shifts.iter().map(|shift| modulo(sum).at(&shift[3 - rank..])).sum();
            let moved = |&(grid, level, offset): &(usize, usize, [isize; 3]), shift: &[isize; 3]| {
                let along =
                    |axis: usize| if varies[grid].contains(&(1 + axis)) { offset[axis] + shift[axis] } else { 0 };
                (grid, level, [0, 1, 2].map(along))
            };
            let taps = std::mem::take(&mut grids[own].taps);
            grids[own].taps = shifts.iter().flat_map(|shift| taps.iter().map(|tap| moved(tap, shift))).collect();
        }
        program.update(grids[own].field, modulo(sum + if own == 0 { *sources } else { 0.0.into() }));
    }
    let (last, total) = (grids[evolving - 1].field, program.sum(grids[0].field.along(rank - 1, 0) - 70.0));
    let (receivers, greatest) = (program.receivers(last), program.maximum(last - 70.0));
    let [(from, emitting), (to, listening)] = [0; 2].map(|_| points(sizes, rank, rng));
    let series: Vec<f32> = (0..(steps - 1) * POINTS).map(|_| f32::from(8 * rng.u8(..4))).collect();
    let start: Vec<_> = grids.iter().map(|grid| grid.levels[1].clone()).collect();

    let mut record = vec![0.0; steps * POINTS];
    for step in 0..steps {
        for own in 0..evolving {
            let (mut next, grid) = (vec![0.0; start[0].len()], &grids[own]);
            for &(point, index, weight) in emitting.iter().filter(|_| own == 0 && step + 1 < steps) {
                next[index] += weight * series[step * POINTS + point];
            }
            let reach = |axis: usize| grid.taps.iter().map(|tap| tap.2[axis].unsigned_abs()).fold(0, usize::max);
            let summed = [0, 1, 2]
                .map(|axis| Axis { size: sizes[1 + axis], radius: reach(axis), boundary: grid.modes[axis] }.summed());
            for (line, values) in next.chunks_mut(sizes[3]).enumerate() {
                let [shot, z, y] = [line / sizes[2] / sizes[1], line / sizes[2] % sizes[1], line % sizes[2]];
                for (x, value) in values.iter_mut().enumerate() {
                    let read =
                        |&(grid, level, offset): &(usize, _, _)| grids[grid].at(level, [shot, z, y, x], offset, sizes);
                    *value = match summed[0].contains(&z) && summed[1].contains(&y) && summed[2].contains(&x) {
                        true => ((*value + grid.taps.iter().map(read).sum::<f32>()) as u32 % PRIME as u32) as f32,
                        false => read(&(own, 1, [0; 3])),
                    };
                }
            }
            grids[own].levels[0] = next;
        }
        grids[..evolving].iter_mut().for_each(|grid| grid.levels.rotate_right(1));
        for &(point, index, weight) in &listening {
            record[step * POINTS + point] += weight * grids[evolving - 1].levels[1][index];
        }
    }

    let isas: Vec<_> = Isa::available().collect();
    for (isa, threads) in [(isas[isas.len() - 1], 1), (isas[rng.usize(..isas.len())], rng.usize(2..=7))] {
        let case = format!("{shots} of {shape:?} with seed {seed} on {threads} threads at {isa}");
        let mut run = program.plan(&cpu(isa, threads)?, Domain::new(shape).batch(shots))?;
        grids.iter().zip(&start).try_for_each(|(grid, values)| run.write(grid.field, &values[..]))?;
        run.inject(sources, &from, &series[..])?;
        run.record(receivers, &to, steps)?;
        let first = rng.usize(..3);
        run.advance(first)?;
        // Where the parts of a split step meet, and where they go round, is anywhere.
        let ends = [0; 2].map(|_| rng.usize(..=shape[0]));
        run.split(ends[0].min(ends[1])..ends[0].max(ends[1]), 0..shape[0])?;
        run.advance_split(1, |_| Result::<()>::Ok(()))?;
        run.advance(steps - first - 1)?;
        for grid in &grids {
            assert!(run.to_vec::<f32>(grid.field)? == grid.levels[1], "{case}");
        }
        let mut found = vec![f32::NAN; record.len()];
        run.read_record(receivers, &mut found[..])?;
        assert_eq!(found, record, "{case}");
        let of_shots = |grid: usize, fold: fn(f64, f64) -> f64| -> Vec<f64> {
            let shots = grids[grid].levels[1].chunks(shape.iter().product());
            shots.filter_map(|values| values.iter().map(|&value| f64::from(value) - 70.0).reduce(fold)).collect()
        };
        assert_eq!(run.reduce(total)?, of_shots(0, |a, b| a + b), "{case}");
        assert_eq!(run.reduce(greatest)?, of_shots(evolving - 1, f64::max), "{case}");
    }
    Ok(())
}

#[test]
fn small_grids_follow_their_boundaries() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    (0..240).try_for_each(|seed| {
        let rank = 1 + seed as usize % 3;
        let shape: Vec<_> = (0..rank)
            .map(|_| if rng.u8(..4) == 0 { rng.usize(1..=3) } else { rng.usize(1..=[700, 60, 17][rank - 1]) })
            .collect();
        check_sums(rng.usize(1..=3), &shape, [1, 2, 5, 40, 1024][rng.usize(..5)], 5, seed)
    })
}

#[test]
fn tiles_and_seams_leave_no_trace() -> Result<()> {
    let cases: [(usize, &[usize], isize); 10] = [
        (1, &[150_001], 3),
        (2, &[70_000], 1024),
        (1, &[610, 203], 1),
        (3, &[200, 256], 4),
        (1, &[9, 20_011], 2),
        (1, &[30_000, 3], 2),
        (1, &[60, 50, 45], 1),
        (1, &[14, 150, 130], 3),
        (1, &[5, 9, 4100], 2),
        (2, &[700, 20, 5], 2),
    ];
    (0..20).try_for_each(|seed| {
        let (shots, shape, reach) = cases[seed as usize % cases.len()];
        check_sums(shots, shape, reach, 9, seed)
    })
}

fn bits<T: Float>(run: &Run, field: Field) -> Result<Vec<u64>> {
    Ok(run.to_vec::<T>(field)?.into_iter().map(|value| value.to_f64().to_bits()).collect())
}

/// All bits of a wave that uses every primitive, with many sources and receivers that share cells.
fn rounded_wave<T: Float>(cpu: &Cpu, calls: &[usize]) -> Result<Vec<u64>> {
    let (mut program, mut rng) = (Program::new(2).dtype(T::DTYPE), Rng::with_seed(2));
    let (u, c, sources) = (program.field("u"), program.parameter("c"), program.sources());
    let force = u.sin() - u.tanh().max(u.abs().sqrt()) * (u * u + 1.0).log() + u.at_most(0.1) / u.exp();
    program.update(u, 2.0 * u - u.before(1) + c * u.laplacian(4) - 0.01 * force + sources);
    let (receivers, norm) = (program.receivers(u), program.norm(u.derivative(1, 4)));
    let mut run = program.plan(cpu, [300, 301])?;
    let mut random = |len: usize| (0..len).map(|_| T::from_f64(rng.f64())).collect::<Vec<_>>();
    let (line, mut record) = ((0..1000).flat_map(|at| [0.299 * f64::from(at), 7.3]).collect::<Vec<_>>(), random(6000));
    run.set(c, 0.2)?;
    run.write(u, &random(300 * 301)[..])?;
    run.inject(sources, &line, &random(4000)[..])?;
    run.record(receivers, &line, 6)?;
    calls.iter().try_for_each(|&steps| run.advance(steps))?;
    run.read_record(receivers, &mut record[..])?;
    let rest = record.into_iter().map(T::to_f64).chain(run.reduce(norm)?);
    Ok(bits::<T>(&run, u)?
        .into_iter()
        .chain(rest.inspect(|value| assert!(value.is_normal())).map(f64::to_bits))
        .collect())
}

#[test]
fn bits_depend_on_neither_level_nor_threads_nor_calls() -> Result<()> {
    for wave in [rounded_wave::<f32>, rounded_wave::<f64>] {
        let expected = wave(&Cpu::new().with_threads(1)?, &[1; 6])?;
        for (isa, threads) in Isa::available().zip(1..) {
            assert!(wave(&cpu(isa, threads)?, &[2, 4])? == expected, "{isa}");
        }
    }
    Ok(())
}

#[test]
fn operations_round_once_at_every_level() -> Result<()> {
    type Case = (fn([Expr; 3]) -> Expr, fn([f32; 3]) -> f32);
    let cases: [Case; 8] = [
        (|[a, b, c]| a * b + c, |[a, b, c]| a.mul_add(b, c)),
        (|[a, b, c]| a * b - c, |[a, b, c]| a.mul_add(b, -c)),
        (|[a, b, c]| c - a * b, |[a, b, c]| (-a).mul_add(b, c)),
        (|[a, b, c]| c - 0.3 * (a - b), |[a, b, c]| (a - b).mul_add(-0.3, c)),
        (|[a, b, c]| (a + b) * (b - c) - 3.0, |[a, b, c]| (a + b).mul_add(b - c, -3.0)),
        (|[a, b, c]| 2.0 / a - (b + c + a) / c, |[a, b, c]| 2.0 / a - (b + c + a) / c),
        (|[a, b, _]| a.min(b), |[a, b, _]| if b.is_nan() || !a.is_nan() && b.total_cmp(&a).is_lt() { b } else { a }),
        (|[a, b, _]| a.max(b), |[a, b, _]| if b.is_nan() || !a.is_nan() && b.total_cmp(&a).is_gt() { b } else { a }),
    ];
    let values = [0.0, -0.0, 1.0 + f32::EPSILON, -1.0 - 2.0 * f32::EPSILON, 0.3, 1e-40, 3e38, f32::INFINITY, f32::NAN];
    let operands: Vec<[f32; 3]> = (0..729).map(|index| [1, 9, 81].map(|digit| values[index / digit % 9])).collect();
    for (isa, (nth, (formula, exact))) in
        Isa::available().flat_map(|isa| cases.iter().enumerate().map(move |case| (isa, case)))
    {
        let mut program = Program::new(1);
        let (u, inputs) = (program.field("u"), [0; 3].map(|_| program.field("input")));
        program.update(u, formula(inputs.map(Expr::from)));
        let mut run = program.plan(&cpu(isa, 1)?, [operands.len()])?;
        for (index, input) in inputs.into_iter().enumerate() {
            run.write(input, &operands.iter().map(|operands| operands[index]).collect::<Vec<_>>()[..])?;
        }
        run.advance(1)?;
        for (found, &operands) in run.to_vec::<f32>(u)?.into_iter().zip(&operands) {
            let exact = exact(operands);
            assert!(
                found.to_bits() == exact.to_bits() || found.is_nan() && exact.is_nan(),
                "case {nth} of {operands:?} at {isa}"
            );
        }
    }
    Ok(())
}

#[test]
fn the_longest_formulas_run() -> Result<()> {
    let mut program = Program::new(2).dtype(DType::F64);
    let u = program.field("u");
    program.boundary(u, Boundary::Wrap);
    // Each term is needed by both sums, and so waits in a temporary.
    let terms: Vec<_> = (-1000..1000).map(|offset| u.at(&[offset, offset / 2]).abs()).collect();
    program.update(u, terms.iter().copied().sum::<Expr>() + terms.iter().rev().copied().sum::<Expr>());
    let mut run = program.plan(&Cpu::new(), [2100, 3])?;
    run.write(u, &[-1.0f64; 6300][..])?;
    run.advance(1)?;
    assert_eq!(run.to_vec::<f64>(u)?, [4000.0; 6300]);
    Ok(())
}

#[test]
fn written_fields_take_effect_beyond_their_edges() -> Result<()> {
    let mut program = Program::new(2);
    let (u, profile) = (program.field("u"), program.profile("p", 1));
    program.boundary(u, Boundary::Wrap);
    program.update(u, u.along(1, 1) + profile);
    let mut run = program.plan(&Cpu::new(), [2, 2])?;
    for first in [1.0f32, 100.0] {
        run.write(u, &[first, 2.0, 3.0, 4.0])?;
        run.write(profile, &[10.0, first])?;
        run.advance(1)?;
        assert_eq!(run.to_vec::<f32>(u)?, [12.0, 2.0 * first, 14.0, 3.0 + first]);
    }
    Ok(())
}

/// What is written between the parts shows which of them has computed a cell.
#[test]
fn each_part_of_a_split_step_computes_only_its_own_cells() -> Result<()> {
    for shape in [&[9][..], &[9, 70_000], &[9, 300, 300]] {
        let (mut program, plane) = (Program::new(shape.len()), shape[1..].iter().product::<usize>());
        let u = program.field("u");
        program.update(u, u + 1.0);
        let mut run = program.plan(&Cpu::new().with_threads(3)?, shape)?;
        run.split(3..7, 1..8)?;
        run.advance_split(1, |run| run.write(u, &vec![10.0f32; 9 * plane]))?;
        let expected = [0.0, 11.0, 11.0, 1.0, 1.0, 1.0, 1.0, 11.0, 0.0].map(|value| vec![value; plane]).concat();
        assert!(run.to_vec::<f32>(u)? == expected, "{shape:?}");
    }
    Ok(())
}

/// In a plane an expression at several cells is hoisted, and across planes it is not.
#[test]
fn hoisting_changes_no_bit() -> Result<()> {
    let cahn_hilliard = |shape: [usize; 3], axis: usize| {
        let (mut program, mut rng) = (Program::new(3), Rng::with_seed(3));
        let u = program.field("u");
        let potential = u.tanh() * u - 0.5 * u.second_derivative(axis, 2);
        program.update(u, u + 0.01 * potential.second_derivative(axis, 4) + 0.1 * (u.exp() * u).derivative(axis, 2));
        let mut run = program.plan(&Cpu::new(), shape)?;
        run.write(u, &(0..500).map(|_| rng.f32()).collect::<Vec<_>>())?;
        run.advance(3)?;
        bits::<f32>(&run, u)
    };
    let unhoisted = cahn_hilliard([500, 1, 1], 0)?;
    assert!(cahn_hilliard([1, 500, 1], 1)? == unhoisted && cahn_hilliard([1, 1, 500], 2)? == unhoisted);
    Ok(())
}
