//! Seeded programs with all that slabs could get wrong, on a single run and on a slab at once.

use fastrand::Rng;
use purlin_stencil::internal::Outline;
use purlin_stencil::{Boundary, DType, Device, Domain, Expr, Field, Float, PlanOptions, Program, Reduction, Run};
use purlin_stencil_ranks::{Group, Slab};

pub struct Case {
    pub program: Program,
    pub domain: Domain,
    pub outline: Outline,
    reductions: Vec<Reduction>,
    seed: u64,
}

const ENDS: [Boundary; 5] =
    [Boundary::Constant, Boundary::Keep, Boundary::Nearest, Boundary::Reflect, Boundary::Mirror];

impl Case {
    /// The first seeds already have each rank, both types, batches, a first axis with ends and as a ring, and slabs that
    /// are as thin as their halos or thick enough for several steps.
    pub fn new(seed: u64, processes: usize) -> Self {
        let (mut random, rank, wraps) = (Rng::with_seed(seed), 3 - seed as usize % 3, seed % 2 == 1);
        let mut program = Program::new(rank).dtype(if seed % 4 == 1 { DType::F64 } else { DType::F32 });
        let evolving: Vec<Field> = (0..random.usize(1..=3)).map(|index| program.field(&format!("u{index}"))).collect();
        let mut fixed = vec![program.coefficient("c"), program.field("mask")];
        fixed.extend((0..rank).map(|axis| program.profile("profile", axis)));
        // Read at its own cell alone, it keeps the default mode even on a ring.
        let gain = program.coefficient("gain");
        for &field in evolving.iter().chain(&fixed) {
            let is_ring = |axis| [wraps, seed % 5 == 2, false][axis];
            let mode = |axis| if is_ring(axis) { Boundary::Wrap } else { random.choice(ENDS).unwrap() };
            program.boundaries(field, &(0..rank).map(mode).collect::<Vec<_>>());
            program.fill(field, random.f64());
        }

        let (rate, sources, radius) = (program.parameter("rate"), program.sources(), random.isize(1..=2));
        let near = |random: &mut Rng, value: Expr| {
            value.at(&(0..rank).map(|_| random.isize(-radius..=radius)).collect::<Vec<_>>())
        };
        for (index, &field) in evolving.iter().enumerate() {
            let term = |_| {
                let (other, factor) = (random.usize(..evolving.len()), random.choice(&fixed).unwrap());
                let level = match random.usize(..4) {
                    0 if other < index => evolving[other].next(),
                    1 => *evolving[other].before(random.usize(1..=2)),
                    _ => *evolving[other],
                };
                near(&mut random, level) * near(&mut random, **factor)
            };
            let value = rate * (0..3).map(term).sum::<Expr>() + gain * field.along(0, random.isize(-1..=1)) + sources;
            program.update(field, value);
        }
        for &field in &evolving[..evolving.len().min(if seed % 7 == 6 { 0 } else { 2 })] {
            program.receivers(field);
        }
        let (u, far) = (evolving[0], 3);
        let reductions =
            vec![program.sum(u.along(0, far) * fixed[0]), program.norm(u - u.along(0, -far)), program.maximum(-u)];

        let halo = program.reach().unwrap().max(far as usize) + 1;
        let thickness = if seed % 8 == 3 || seed % 8 == 6 { halo } else { random.usize(16 * halo..=32 * halo) };
        let mut grid = vec![processes * thickness + random.usize(1..processes.max(2))];
        grid.extend((1..rank).map(|_| random.usize(7..=11)));
        let domain = if seed % 5 < 3 { Domain::new(&grid) } else { Domain::new(&grid).batch(random.usize(2..=3)) };
        Self { outline: program.outline(&domain).unwrap(), program, domain, reductions, seed }
    }
}

/// A single run and a slab that get the same calls.
pub struct Pair<'a, T> {
    case: &'a Case,
    pub run: Run,
    pub slab: Slab,
    random: Rng,
    element: std::marker::PhantomData<T>,
}

fn assert_same_bits<T: Float>(found: &[T], expected: &[T], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    let is_same = |(a, b): (&T, &T)| a.to_f64().to_bits() == b.to_f64().to_bits() && a.to_f64().is_finite();
    if let Some(at) = found.iter().zip(expected).position(|pair| !is_same(pair)) {
        panic!("{what} has {:?} at {at} of {}, but the single run {:?}", found[at], found.len(), expected[at]);
    }
}

impl<'a, T: Float> Pair<'a, T> {
    /// On a GPU the seeds take the variants in turn.
    pub fn new(case: &'a Case, group: &Group) -> Self {
        let variant = ["fused", "single", "fused", "general", "fused"][case.seed as usize % 5];
        let plan = |options: PlanOptions| {
            let run = case.program.plan_with(group.device(), case.domain.clone(), &options)?;
            group.plan_with(&case.program, case.domain.clone(), &options).map(|slab| (run, slab))
        };
        let forced = group.device().as_gpu().and_then(|_| plan(PlanOptions::new().variant(variant)).ok());
        let (run, slab) = forced.unwrap_or_else(|| plan(PlanOptions::new()).unwrap());
        Self { case, run, slab, random: Rng::with_seed(case.seed), element: Default::default() }
    }

    fn noise(&mut self, len: usize) -> Vec<T> {
        (0..len).map(|_| T::from_f64(2.0 * self.random.f64() - 1.0)).collect()
    }

    /// This process's part of a field's values.
    fn cut(&self, field: Field, values: &[T]) -> Vec<T> {
        let (outline, planes) = (&self.case.outline.fields[field.index()], self.slab.planes());
        if outline.profile.unwrap_or(0) > 0 {
            return values.to_vec();
        }
        let shot = values.len() / self.case.outline.batch.filter(|_| outline.has_shots).unwrap_or(1);
        let plane = shot / self.case.outline.grid[0];
        values.chunks(shot).flat_map(|shot| &shot[planes.start * plane..planes.end * plane]).copied().collect()
    }

    /// Points all along the first axis, with several in most cells, and at both of its ends.
    fn points(&mut self) -> (Vec<f64>, usize) {
        let (Outline { grid, batch, .. }, mut coordinates) = (&self.case.outline, Vec::new());
        let (last, count) = (grid[0] as f64 - 1.0, 4 * grid[0]);
        for index in 0..count {
            coordinates.extend(batch.map(|shots| self.random.usize(..shots) as f64));
            coordinates.push([0.0, last, 0.1, last - 0.1].get(index).copied().unwrap_or(last * self.random.f64()));
            coordinates.extend(grid[1..].iter().map(|_| 2.0 + self.random.f64()));
        }
        (coordinates, count)
    }

    fn write(&mut self, field: Field, is_for_both: bool) {
        let values = self.noise(self.run.shape(field).unwrap().iter().product());
        self.run.write(field, &values).unwrap();
        if is_for_both {
            self.slab.write(field, &self.cut(field, &values)).unwrap();
        }
    }

    /// Gives the single run all its inputs, with points for so many steps, and the slab too unless it is to resume.
    pub fn start(&mut self, steps: usize, is_for_both: bool) {
        let outline = &self.case.outline;
        outline.fields.iter().flat_map(|field| &field.levels).for_each(|&level| self.write(level, is_for_both));
        let ((coordinates, count), rate) = (self.points(), 0.3);
        let series = self.noise(count * (steps - 2));
        self.run.set(outline.parameters[0], rate).unwrap();
        self.run.inject(outline.sources[0], &coordinates, &series).unwrap();
        outline.receivers.iter().for_each(|&set| self.run.record(set, &coordinates, steps).unwrap());
        if is_for_both {
            self.slab.set(outline.parameters[0], rate).unwrap();
            self.slab.inject(outline.sources[0], &coordinates, &series).unwrap();
            outline.receivers.iter().for_each(|&set| self.slab.record(set, &coordinates, steps).unwrap());
        }
    }

    pub fn advance(&mut self, steps: usize) {
        self.run.advance(steps).unwrap();
        self.slab.advance(steps).unwrap();
    }

    /// Writes one level and one coefficient anew.
    pub fn disturb(&mut self) {
        let fields = &self.case.outline.fields;
        self.write(*fields[0].levels.last().unwrap(), true);
        self.write(fields.iter().find(|field| field.name == "c").unwrap().levels[0], true);
    }

    pub fn compare(&mut self) {
        let Case { outline, reductions, seed, .. } = self.case;
        let place =
            format!("seed {seed}, planes {:?} of {:?}, {}", self.slab.planes(), outline.grid, self.run.variant());
        assert_eq!(self.slab.steps(), self.run.steps());
        for field in &outline.fields {
            for (age, &level) in field.levels.iter().enumerate() {
                let expected = self.cut(level, &self.run.to_vec(level).unwrap());
                assert_same_bits(
                    &self.slab.to_vec(level).unwrap(),
                    &expected,
                    &format!("{place}: {} level {age}", field.name),
                );
            }
        }
        for &set in &outline.receivers {
            let [mut found, mut expected] =
                [(); 2].map(|()| vec![T::from_f64(f64::NAN); self.run.view_record(set).unwrap().len()]);
            self.slab.read_record(set, &mut found).unwrap();
            self.run.read_record(set, &mut expected).unwrap();
            assert_same_bits(&found, &expected, &format!("{place}: a record"));
        }
        for &reduction in reductions {
            let (found, expected) = (self.slab.reduce(reduction).unwrap(), self.run.reduce(reduction).unwrap());
            let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-10 * b.abs().max(1.0);
            let agree = found.len() == expected.len() && found.iter().zip(&expected).all(is_close);
            assert!(agree, "{place}: reduction {} is {found:?}, but {expected:?} in the single run", reduction.index());
        }
    }
}
