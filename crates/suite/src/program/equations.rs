//! Random programs whose values stay near [-1, 1], and whose rounding errors hardly grow.
//!
//! Each update is a weighted mean of terms that are at most about 1, and about as steep, while their reads are.

use std::fmt::Write;

use fastrand::Rng;
use purlin_core::DType;
use purlin_stencil::{Boundary, Expr, Field, Parameter, Program, Receivers, Reduction, Sources};

const MODES: [Boundary; 6] =
    [Boundary::Wrap, Boundary::Constant, Boundary::Keep, Boundary::Nearest, Boundary::Reflect, Boundary::Mirror];

/// A field, a coefficient or a profile.
pub(super) struct Named {
    pub(super) name: String,
    pub(super) field: Field,
    /// The present one, and the earlier ones that are read.
    pub(super) levels: usize,
    pub(super) evolves: bool,
}

/// A program with its handles.
pub(super) struct Equations {
    pub(super) program: Program,
    pub(super) fields: Vec<Named>,
    pub(super) parameters: Vec<(Parameter, f64)>,
    pub(super) sources: Vec<Sources>,
    pub(super) receivers: Vec<(Receivers, Field)>,
    pub(super) reductions: Vec<Reduction>,
    /// About how many operations a cell's step takes.
    pub(super) operations: usize,
    /// The program as its user would write it.
    pub(super) text: String,
}

type Term = (Expr, String);

struct Writer<'a> {
    rng: &'a mut Rng,
    made: Equations,
    rank: usize,
    /// Whether reads lie on the axes through the cell.
    is_star: bool,
    /// How deeply functions are nested.
    depth: usize,
    /// How many earlier levels may be read.
    history: usize,
    /// The fields whose next level may be read.
    updated: Vec<usize>,
}

pub(super) fn random(rng: &mut Rng, rank: usize, dtype: DType) -> Equations {
    let (fields, parameters, sources, receivers, reductions, text) = Default::default();
    let program = Program::new(rank).dtype(dtype);
    let made = Equations { program, fields, parameters, sources, receivers, reductions, operations: 0, text };
    let (is_star, depth, history) = (rng.bool(), [0, 1, 1, 1, 2][rng.usize(..5)], [0, 0, 0, 1, 1, 3][rng.usize(..6)]);
    let mut writer = Writer { rng, made, rank, is_star, depth, history, updated: Vec::new() };
    writer.declare();
    writer.choose_boundaries();
    writer.write_updates();
    writer.write_reductions();
    writer.made
}

impl Writer<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Within (-1, 1), and short in print.
    fn number(&mut self) -> f64 {
        f64::from(self.rng.i8(10..100)) / self.pick(&[100.0, -100.0])
    }

    fn line(&mut self, line: impl std::fmt::Display) {
        write!(self.made.text, "\n    {line}").expect("a string takes any text");
    }

    fn declare(&mut self) {
        let evolving = self.pick(&[1, 1, 1, 2, 2, 2, 3, 4]);
        for index in 0..evolving + self.pick(&[0, 0, 1, 1, 2, 3]) {
            let (kind, axis) = (self.rng.u8(..5), self.rng.usize(..self.rank));
            let name = match kind {
                _ if index < evolving => format!("u{index}"),
                0 => format!("fixed{index}"),
                1 | 2 => format!("coefficient{index}"),
                _ => format!("profile{index}_along_{axis}"),
            };
            let field = match kind {
                _ if index < evolving => self.made.program.field(&name),
                0 => self.made.program.field(&name),
                1 | 2 => self.made.program.coefficient(&name),
                _ => self.made.program.profile(&name, axis),
            };
            self.made.fields.push(Named { name, field, levels: 1, evolves: index < evolving });
        }
        for index in 0..self.pick(&[0, 1, 2]) {
            let (parameter, value) = (self.made.program.parameter(&format!("p{index}")), self.number());
            self.made.parameters.push((parameter, value));
            self.line(format_args!("p{index} = {value}"));
        }
        for _ in 0..self.pick(&[0, 0, 1, 1, 2]) {
            self.made.sources.push(self.made.program.sources());
        }
        for set in 0..self.pick(&[0, 0, 1, 1, 2]) {
            let index = self.rng.usize(..evolving);
            let field = self.made.fields[index].field;
            self.made.receivers.push((self.made.program.receivers(field), field));
            self.line(format_args!("receivers{set} read u{index}"));
        }
    }

    /// Marching kernels differ most by whether all fields and axes have one mode, and by whether that wraps.
    fn choose_boundaries(&mut self) {
        let (variety, favourite) = (self.rng.u8(..6), self.rng.usize(..2));
        let common: Vec<Boundary> = match variety {
            0 | 1 => vec![MODES[favourite]],
            2 => vec![self.pick(&MODES)],
            _ => (0..self.rank).map(|_| self.pick(&MODES)).collect(),
        };
        let has_fills = self.rng.u8(..3) > 0;
        for index in 0..self.made.fields.len() {
            let modes: Vec<_> = common.iter().map(|&mode| if variety < 4 { mode } else { self.pick(&MODES) }).collect();
            let fill = if has_fills { self.number() } else { 0.0 };
            let Named { field, ref name, .. } = self.made.fields[index];
            let line = format!("{name}: {modes:?}, fill {fill}");
            self.made.program.boundaries(field, &modes);
            self.made.program.fill(field, fill);
            self.line(line);
        }
    }

    fn write_updates(&mut self) {
        let mut order: Vec<usize> = (0..self.made.fields.len()).filter(|&i| self.made.fields[i].evolves).collect();
        self.rng.shuffle(&mut order);
        let (reach, reads_next) = (self.pick(&[1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 4, 9]), self.rng.u8(..3) > 0);
        let most_terms = self.pick(&[2, 3, 3, 4, 4, 6, 6, 16]);
        let fed: Vec<usize> = self.made.sources.clone().iter().map(|_| self.pick(&order)).collect();
        for &index in &order {
            let Named { field, ref name, .. } = self.made.fields[index];
            let (name, own) = (name.clone(), self.pick(&[0.0, 0.3, 0.5, 0.7, 0.7, -0.6]));
            let weights: Vec<f64> = (0..self.rng.usize(1..=most_terms)).map(|_| self.number()).collect();
            let scale = (1.0 - f64::abs(own)) / weights.iter().map(|weight| weight.abs()).sum::<f64>();
            let mut terms = Vec::from_iter((own != 0.0).then(|| (own * field, format!("{own} * {name}"))));
            for weight in weights.into_iter().map(|weight| (weight * scale * 1e3).round() / 1e3) {
                let (term, text) = self.term(self.depth, reach);
                terms.push((weight * term, format!("{weight} * {text}")));
            }
            for set in (0..fed.len()).filter(|&set| fed[set] == index) {
                let sources = self.made.sources[set];
                terms.push(match self.rng.bool().then(|| self.read(0)) {
                    None => (*sources, format!("sources{set}")),
                    Some((factor, text)) => (sources * factor, format!("sources{set} * {text}")),
                });
            }
            let (terms, texts): (Vec<Expr>, Vec<String>) = terms.into_iter().unzip();
            self.made.program.update(field, terms.into_iter().sum::<Expr>());
            self.line(format_args!("{name}.next = {}", texts.join(" + ")));
            self.updated.extend(reads_next.then_some(index));
        }
    }

    fn write_reductions(&mut self) {
        let operations = self.made.operations;
        self.updated.clear();
        for index in 0..self.pick(&[0, 0, 1, 2]) {
            let (value, text) = self.term(self.depth, 1);
            let (reduction, name) = match self.rng.u8(..3) {
                0 => (self.made.program.sum(value), "sum"),
                1 => (self.made.program.norm(value), "norm"),
                _ => (self.made.program.maximum(value), "maximum"),
            };
            self.made.reductions.push(reduction);
            self.line(format_args!("reduction{index} = {name}({text})"));
        }
        self.made.operations = operations;
    }

    fn offsets(&mut self, reach: usize) -> Vec<isize> {
        let (axis, reach) = (self.rng.usize(..self.rank), reach as isize);
        (0..self.rank).map(|a| if self.is_star && a != axis { 0 } else { self.rng.isize(-reach..=reach) }).collect()
    }

    fn shifted(&mut self, (value, text): Term, reach: usize) -> Term {
        match self.offsets(reach) {
            offsets if offsets.iter().all(|&offset| offset == 0) => (value, text),
            offsets => (value.at(&offsets), format!("{text}{offsets:?}")),
        }
    }

    /// Any field at any time that may be read.
    fn read(&mut self, reach: usize) -> Term {
        self.made.operations += 3;
        let count = self.made.fields.len();
        // Those that evolve come first.
        let index = if self.rng.bool() { self.rng.usize(..count) } else { self.rng.usize(..count.div_ceil(2)) };
        let steps = if self.rng.bool() { 0 } else { self.rng.usize(..=self.history) };
        let Named { name, field, levels, evolves } = &mut self.made.fields[index];
        let term = if self.updated.contains(&index) && self.rng.u8(..3) > 0 {
            (field.next(), format!("{name}.next"))
        } else if *evolves && steps > 0 {
            *levels = (*levels).max(steps + 1);
            (*field.before(steps), format!("{name}.before({steps})"))
        } else {
            (**field, name.clone())
        };
        self.shifted(term, reach)
    }

    fn derivative(&mut self, reach: usize) -> Term {
        let ((a, text), axis) = (self.read(0), self.rng.usize(..self.rank));
        let order = 2 * self.rng.usize(1..=reach);
        self.made.operations += 3 * order * self.rank;
        let (value, name, divisor) = match self.rng.u8(..6) {
            0 => (a.derivative(axis, order), "derivative", 2.0),
            1 => (a.forward_derivative(axis, order), "forward_derivative", 2.5),
            2 => (a.backward_derivative(axis, order), "backward_derivative", 2.5),
            3 => (a.second_derivative(axis, order), "second_derivative", 6.0),
            _ => {
                let factor = 0.15 / self.rank as f64;
                return (factor * a.laplacian(order), format!("{factor} * {text}.laplacian({order})"));
            }
        };
        (value / divisor, format!("{text}.{name}({axis}, {order}) / {divisor}"))
    }

    /// An expression of numbers and parameters alone.
    fn uniform(&mut self) -> Term {
        let (number, count) = (self.number(), self.made.parameters.len());
        let Some(index) = self.rng.choice(0..count) else { return (number.into(), number.to_string()) };
        let p = self.made.parameters[index].0;
        if self.rng.bool() {
            (*p, format!("p{index}"))
        } else {
            ((p + number).cos(), format!("cos(p{index} + {number})"))
        }
    }

    fn term(&mut self, depth: usize, reach: usize) -> Term {
        match self.rng.u8(..12) {
            0 | 1 if reach > 0 => self.derivative(reach),
            2 if depth > 0 && reach > 0 => {
                let (value, text) = self.function(depth - 1, reach - 1);
                self.shifted((value, format!("({text})")), 1)
            }
            3..=6 if depth > 0 => self.function(depth - 1, reach),
            _ => self.read(reach),
        }
    }

    fn function(&mut self, depth: usize, reach: usize) -> Term {
        let ((a, x), (k, uniform), kind) = (self.term(depth, reach), self.uniform(), self.rng.u8(..20));
        self.made.operations += 4;
        match kind {
            0 => return (-a, format!("-({x})")),
            1 => return (a.abs() - 0.3, format!("(abs({x}) - 0.3)")),
            2 => return ((a * a + 0.25).sqrt() - 0.7, format!("(sqrt(({x})^2 + 0.25) - 0.7)")),
            3 => return (0.4 * a.exp() - 0.4, format!("(0.4 * exp({x}) - 0.4)")),
            4 => return ((1.0 + 0.4 * a).log(), format!("log(1 + 0.4 * {x})")),
            5 => return ((a + 9.0 * k).sin(), format!("sin({x} + 9 * {uniform})")),
            6 => return ((a - 9.0 * k).cos(), format!("cos({x} - 9 * {uniform})")),
            7 => return (a.tanh(), format!("tanh({x})")),
            8 | 9 => return (k * a, format!("{uniform} * {x}")),
            _ => (),
        }
        let (b, y) = self.term(depth, reach);
        match kind {
            10 => (a / (2.5 + b), format!("{x} / (2.5 + {y})")),
            11 => (a.min(b), format!("min({x}, {y})")),
            12 => (a.max(b), format!("max({x}, {y})")),
            13 => (a.less_than(k) * b, format!("({x} < {uniform}) * {y}")),
            14 => (a.at_least(k).select(b, -a), format!("select({x} >= {uniform}, {y}, -({x}))")),
            15 => (a.max(k).at_most(0.5).select(k, b), format!("select(max({x}, {uniform}) <= 0.5, {uniform}, {y})")),
            16 => ((a.greater_than(k) * k).select(a, b), format!("select(({x} > {uniform}) * {uniform}, {x}, {y})")),
            _ => (a * b, format!("{x} * {y}")),
        }
    }
}
