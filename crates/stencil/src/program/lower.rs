//! Checks a program, and turns its expressions into formulas.
#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet, HashMap};

use purlin_core::internal::{invalid, too_large};
use purlin_core::{DType, Result};

use super::formula::{Builder, Formula, Op, Primitive};
use super::functions::Functions;
use super::graph::{Function, Level, Node, Offset, Time};
use super::system::{Edges, Extent, FieldInfo, System, Uniforms, Update};
use super::{Declared, Expr, Program};
use crate::axis::Boundary;
use crate::stencil::{AXES, check_dtype, check_radius, check_rank, modes_of, round_to};

fn check_count(argument: &'static str, count: usize, most: usize) -> Result<()> {
    if count <= most { Ok(()) } else { Err(too_large(argument, count, most)) }
}

struct Lowering<'a> {
    program: &'a Program,
    fields: Vec<FieldInfo>,
    uniforms: Uniforms,
    /// Whether each node is the same at all cells.
    is_uniform: Vec<bool>,
    operations: usize,
}

impl Program {
    /// The first mistake in the calls so far, if any. [`Self::plan`] also finds those of the program as a whole.
    pub fn check(&self) -> Result<()> {
        check_rank("the program's rank", self.rank).and(check_dtype(self.dtype))?;
        self.mistake.clone().map_or(Ok(()), Err)?;
        self.fields.iter().try_for_each(|declared| self.field_info(declared).map(drop))?;
        let updates = self.fields.iter().filter_map(|declared| declared.update);
        let mut values = updates.chain(self.reductions.iter().map(|&(_, value)| value));
        Ok(values.try_for_each(|value| value.index_in(self.graph.number, &mut Vec::new()).map(drop))?)
    }

    pub(crate) fn lower(&self) -> Result<System> {
        self.check()?;
        check_count("the number of grids", self.fields.len(), Self::MAX_GRIDS)?;
        check_count("the number of sets of points", self.sources.max(self.receivers.len()), Self::MAX_POINT_SETS)?;
        let fields = self.fields.iter().map(|declared| self.field_info(declared)).collect::<Result<_>>()?;
        let uniforms = Uniforms { nodes: self.graph.nodes(), roots: Vec::new() };
        let mut lowering = Lowering { program: self, fields, uniforms, is_uniform: Vec::new(), operations: 0 };

        let mut updates = Vec::new();
        for (field, declared) in self.fields.iter().enumerate() {
            let Some(value) = declared.update else { continue };
            let (value, modes) = (lowering.formula(value)?, modes_of(&declared.boundaries, self.rank)?);
            let kept = [0, 1, 2].map(|axis| if modes[axis] == Boundary::Keep { value.reach()[axis] } else { 0 });
            updates.push(Update { field, value, kept });
        }
        let mut reductions = Vec::new();
        for &(fold, value) in &self.reductions {
            let formula = lowering.formula(value)?;
            let is_within_a_step = |op| matches!(op, &Op::Sources(_) | &Op::Read(Level { time: Time::Next, .. }, _));
            if formula.ops.iter().any(is_within_a_step) {
                let expected = "of present and earlier levels, since it is taken between steps";
                return Err(invalid("a reduction", "of sources or of a next level", expected));
            }
            reductions.push((fold, formula));
        }
        self.receivers.iter().try_for_each(|&field| self.check_evolves("the field of receivers", field))?;

        let Lowering { fields, uniforms, .. } = lowering;
        check_count("the number of grids", fields.iter().map(|field| field.levels).sum(), Self::MAX_GRIDS)?;
        let (updates, receivers) = (self.in_order(updates)?, self.receivers.clone());
        let &Self { rank, dtype, sources, .. } = self;
        Ok(System { rank, dtype, fields, updates, sources, receivers, reductions, uniforms })
    }

    fn field_info(&self, declared: &Declared) -> Result<FieldInfo> {
        let modes = modes_of(&declared.boundaries, self.rank)?;
        if modes.contains(&Boundary::Valid) {
            return Err(invalid("a field's boundary", Boundary::Valid, "another, since a run's grids cannot shrink"));
        }
        let extent = match declared.extent {
            Extent::Line(axis) if axis >= self.rank => {
                return Err(invalid("a profile's axis", axis, format_args!("below the rank, {}", self.rank)));
            }
            Extent::Line(axis) => Extent::Line(axis + AXES - self.rank),
            other => other,
        };
        let modes = modes.map(|mode| if mode == Boundary::Keep { Boundary::Constant } else { mode });
        let edges = Edges { modes, fill: round_to(self.dtype, "the fill value", declared.fill)? };
        Ok(FieldInfo { name: declared.name.clone(), extent, levels: 1, edges })
    }

    fn check_evolves(&self, argument: &'static str, field: usize) -> Result<()> {
        let Declared { name, update, .. } = &self.fields[field];
        update.map(drop).ok_or_else(|| invalid(argument, format_args!("{name:?}"), "one that has an update"))
    }

    /// Puts each update after those whose results it reads.
    fn in_order(&self, mut waiting: Vec<Update>) -> Result<Vec<Update>> {
        let awaited = |update: &Update, waiting: &[Update]| {
            let mut read = update.value.reads().filter(|(level, _)| level.time == Time::Next);
            read.find_map(|(level, _)| waiting.iter().position(|other| other.field == level.field))
        };
        let mut ordered = Vec::new();
        while !waiting.is_empty() {
            // Following what each waits for ends at one that is ready, or goes round.
            let mut path = vec![0];
            while let Some(next) = awaited(&waiting[path[path.len() - 1]], &waiting) {
                if let Some(first) = path.iter().position(|&known| known == next) {
                    let name = |&index: &usize| format!("{:?}", self.fields[waiting[index].field].name);
                    let names: Vec<String> = path[first..].iter().chain([&next]).map(name).collect();
                    let found = format_args!("a cycle ({})", names.join(" reads the next "));
                    return Err(invalid("the order of the updates", found, "one that has a first"));
                }
                path.push(next);
            }
            ordered.push(waiting.remove(path[path.len() - 1]));
        }
        Ok(ordered)
    }
}

fn moved(offset: Offset, by: Offset) -> Offset {
    [0, 1, 2].map(|axis| offset[axis] + by[axis])
}

impl Lowering<'_> {
    /// Neither pass recurses, since a long sum is a deep expression.
    fn formula(&mut self, value: Expr) -> Result<Formula<Level>> {
        let root = value.index_in(self.program.graph.number, &mut self.uniforms.nodes)?;
        for node in &self.uniforms.nodes[self.is_uniform.len()..] {
            self.is_uniform.push(match *node {
                Node::Number(_) | Node::Parameter(_) => true,
                Node::Field(_) | Node::Sources(_) => false,
                Node::Shift(operand, _) => self.is_uniform[operand],
                Node::Apply(_, operands) => operands.iter().all(|&operand| self.is_uniform[operand]),
            });
        }
        let (mut builder, mut values) = (Builder::new(), HashMap::new());
        for (index, offset) in self.needed_by(root)?.into_iter().rev() {
            let value = match self.uniforms.nodes[index] {
                Node::Number(number) => builder.number(round_to(self.program.dtype, "a number", number)?),
                Node::Field(level) => builder.push(self.read(level, offset)?),
                Node::Sources(set) if offset == [0; AXES] => builder.push(Op::Sources(set)),
                Node::Sources(_) => {
                    return Err(invalid("a term of sources", "read at a neighbour", "read at its cell"));
                }
                Node::Shift(operand, by) if !self.is_uniform[index] => values[&(operand, moved(offset, by))],
                Node::Apply(function, operands) if !self.is_uniform[index] => {
                    let operands = operands.map(|operand| values[&(operand, offset)]);
                    apply(&mut builder, self.program.dtype, function, operands)
                }
                _ => builder.push(self.uniform(index)?),
            };
            values.insert((index, offset), value);
            check_count("the number of operations", self.operations + builder.len(), Program::MAX_OPERATIONS)?;
        }
        self.operations += builder.len();
        Ok(builder.finish(values[&(root, [0; AXES])]))
    }

    /// The nodes that `root` needs, each with an offset at which it is, from the last on.
    fn needed_by(&self, root: usize) -> Result<Vec<(usize, Offset)>> {
        let (mut open, mut needed) = (BTreeMap::from([(root, BTreeSet::from([[0; AXES]]))]), Vec::new());
        while let Some((index, offsets)) = open.pop_last() {
            let (operands, by) = match &self.uniforms.nodes[index] {
                Node::Shift(operand, by) if !self.is_uniform[index] => (std::slice::from_ref(operand), *by),
                Node::Apply(_, operands) if !self.is_uniform[index] => (&operands[..], [0; AXES]),
                _ => (&[][..], [0; AXES]),
            };
            for &operand in operands {
                open.entry(operand).or_default().extend(offsets.iter().map(|&offset| moved(offset, by)));
            }
            needed.extend(offsets.into_iter().map(|offset| (index, offset)));
            check_count("the number of expressions at all their offsets", needed.len(), Program::MAX_EXPRESSIONS)?;
        }
        Ok(needed)
    }

    fn read(&mut self, level: Level, mut offset: Offset) -> Result<Op<Level>> {
        let field = &mut self.fields[level.field];
        if level.time != Time::Before(0) {
            self.program.check_evolves("a field that is read at another time", level.field)?;
        }
        if let Time::Before(steps) = level.time {
            check_count("an earlier level's distance", steps, Program::MAX_GRIDS - 1)?;
            field.levels = field.levels.max(steps + 1);
        }
        if let Extent::Line(own) = field.extent {
            offset = [0, 1, 2].map(|axis| if axis == own { offset[axis] } else { 0 });
        }
        offset.iter().try_for_each(|along| check_radius(along.unsigned_abs()))?;
        Ok(Op::Read(level, offset))
    }

    fn uniform(&mut self, node: usize) -> Result<Op<Level>> {
        let roots = &mut self.uniforms.roots;
        let index = roots.iter().position(|&known| known == node).unwrap_or_else(|| {
            roots.push(node);
            roots.len() - 1
        });
        check_count("the number of expressions of parameters", roots.len(), Program::MAX_UNIFORMS)?;
        Ok(Op::Uniform(index))
    }
}

fn apply(builder: &mut Builder<Level>, dtype: DType, function: Function, [a, b, c]: [usize; 3]) -> usize {
    let mut compare = |test| {
        let [one, zero] = [1.0, 0.0].map(|number| builder.number(number));
        builder.apply(test, [a, b, one, zero])
    };
    match function {
        Function::Less => compare(Primitive::IfLess),
        Function::AtMost => compare(Primitive::IfAtMost),
        Function::Select => builder.select(a, b, c),
        Function::Neg => builder.apply(Primitive::Neg, [a]),
        Function::Abs => builder.apply(Primitive::Abs, [a]),
        Function::Sqrt => builder.apply(Primitive::Sqrt, [a]),
        Function::Add => builder.apply(Primitive::Add, [a, b]),
        Function::Sub => builder.apply(Primitive::Sub, [a, b]),
        Function::Mul => builder.apply(Primitive::Mul, [a, b]),
        Function::Div => builder.apply(Primitive::Div, [a, b]),
        Function::Min => builder.apply(Primitive::Min, [a, b]),
        Function::Max => builder.apply(Primitive::Max, [a, b]),
        Function::Exp => Functions { builder, dtype }.exp(a),
        Function::Log => Functions { builder, dtype }.log(a),
        Function::Tanh => Functions { builder, dtype }.tanh(a),
        Function::Sin => Functions { builder, dtype }.sin(a, 0.0),
        Function::Cos => Functions { builder, dtype }.sin(a, 1.0),
    }
}
