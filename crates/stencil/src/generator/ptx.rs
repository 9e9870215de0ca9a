//! Writes the PTX of one kernel.
//!
//! Equal operations are written once, and those that no loop changes go before all loops. So callers just ask for a
//! value wherever they need it. No text of a user's comes here.

use std::collections::HashMap;
use std::fmt::{self, Display, Write};

use purlin_core::Architecture;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Predicate,
    Word,
    Wide,
}

impl Class {
    pub(super) fn of_bytes(bytes: usize) -> Self {
        if bytes == 8 { Self::Wide } else { Self::Word }
    }

    fn letter(self) -> char {
        ['p', 'r', 'd'][self as usize]
    }
}

impl Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["pred", "b32", "b64"][*self as usize])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Value {
    /// As a predicate, 0 or 1.
    Int(i64),
    Register {
        class: Class,
        index: usize,
        varies: bool,
    },
}

pub(super) const TRUE: Value = Value::Int(1);
pub(super) const FALSE: Value = Value::Int(0);

impl From<isize> for Value {
    fn from(number: isize) -> Self {
        Self::Int(number as i64)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Int(number as i64)
    }
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::Int(number.into())
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => write!(f, "{number}"),
            Self::Register { class, index, .. } => write!(f, "%{}{index}", class.letter()),
        }
    }
}

fn listed(values: &[Value]) -> String {
    values.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")
}

/// The suffix and the operand of a load or store of these values.
pub(super) fn vector(class: Class, values: &[Value]) -> (String, String) {
    match values.len() {
        1 => (class.to_string(), listed(values)),
        len => (format!("v{len}.{class}"), format!("{{{}}}", listed(values))),
    }
}

#[derive(Default)]
pub(super) struct Ptx {
    set_up: String,
    body: String,
    registers: [usize; 3],
    labels: usize,
    invariant: HashMap<String, Value>,
    /// The values of the body that still hold.
    known: HashMap<String, Value>,
    /// What a rare branch needs stays in it, where it takes no register from the loop.
    branches: usize,
}

impl Ptx {
    fn register(&mut self, class: Class, varies: bool) -> Value {
        self.registers[class as usize] += 1;
        Value::Register { class, index: self.registers[class as usize] - 1, varies }
    }

    fn memoised(&mut self, class: Class, opcode: &str, operands: &str, varies: bool) -> Value {
        let key = format!("{opcode} {operands}");
        if let Some(&value) = self.invariant.get(&key).or(self.known.get(&key)) {
            return value;
        }
        let value = self.register(class, varies);
        let (text, known) =
            if varies { (&mut self.body, &mut self.known) } else { (&mut self.set_up, &mut self.invariant) };
        _ = writeln!(text, "  {opcode} {value}, {operands};");
        known.insert(key, value);
        value
    }

    fn varies(&self, operands: &[Value]) -> bool {
        self.branches > 0 || operands.iter().any(|operand| matches!(operand, Value::Register { varies: true, .. }))
    }

    /// An instruction that has no other effect than its result.
    pub(super) fn pure(&mut self, class: Class, opcode: &str, operands: &[Value]) -> Value {
        self.memoised(class, opcode, &listed(operands), self.varies(operands))
    }

    /// A special register, a symbol's address or a literal, in a register.
    pub(super) fn named(&mut self, class: Class, name: &str) -> Value {
        self.memoised(class, &format!("mov.{class}"), name, false)
    }

    /// The field of the kernel's parameter at this offset.
    pub(super) fn param(&mut self, class: Class, offset: usize) -> Value {
        self.memoised(class, &format!("ld.param.{class}"), &format!("[params+{offset}]"), false)
    }

    /// A load from global memory that this kernel does not write.
    pub(super) fn fetch(&mut self, class: Class, address: Value, offset: usize) -> Value {
        self.memoised(class, &format!("ld.global.{class}"), &format!("[{address}+{offset}]"), self.varies(&[address]))
    }

    pub(super) fn load_shared(&mut self, class: Class, len: usize, address: Value, offset: isize) -> Vec<Value> {
        let values: Vec<Value> = (0..len).map(|_| self.register(class, true)).collect();
        let (suffix, target) = vector(class, &values);
        self.effect(TRUE, format_args!("ld.shared.{suffix} {target}, [{address}+{offset}]"));
        values
    }

    pub(super) fn effect(&mut self, guard: Value, instruction: impl Display) {
        _ = match guard {
            FALSE => Ok(()),
            Value::Int(_) => writeln!(self.body, "  {instruction};"),
            _ => writeln!(self.body, "  @{guard} {instruction};"),
        };
    }

    /// A register that can be assigned to.
    pub(super) fn variable(&mut self, class: Class, value: Value) -> Value {
        let variable = self.register(class, true);
        self.effect(TRUE, format_args!("mov.{class} {variable}, {value}"));
        variable
    }

    pub(super) fn assign(&mut self, variable: Value, value: Value) {
        let Value::Register { class, .. } = variable else { unreachable!("a variable is a register") };
        self.effect(TRUE, format_args!("mov.{class} {variable}, {value}"));
        self.known.clear();
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("L{}", self.labels)
    }

    /// Starts code that runs only if `condition` holds, which is seldom.
    pub(super) fn begin_if(&mut self, condition: Value) -> Branch {
        let (label, opposite) = (self.label(), self.not(condition));
        self.effect(opposite, format_args!("bra {label}"));
        self.branches += 1;
        Branch { label, known: self.known.clone() }
    }

    /// The branch assigned to no variable of which values were taken before it and are asked for again.
    pub(super) fn end_if(&mut self, branch: Branch) {
        _ = writeln!(self.body, "{}:", branch.label);
        self.branches -= 1;
        self.known = branch.known;
    }

    /// Starts a loop that runs at least once.
    pub(super) fn begin_loop(&mut self) -> String {
        let label = self.label();
        _ = writeln!(self.body, "{label}:\n  .pragma \"nounroll\";");
        self.known.clear();
        label
    }

    pub(super) fn end_loop(&mut self, label: &str, repeats: Value) {
        self.effect(repeats, format_args!("bra {label}"));
    }

    /// The module, whose kernel is called `run`. `blocks` of `threads` are to fit on an SM.
    pub(super) fn finish(
        self,
        architecture: Architecture,
        param_bytes: usize,
        [threads, blocks]: [usize; 2],
    ) -> String {
        let (target, wait) = match architecture {
            Architecture::Sm90a => ("sm_90", "  griddepcontrol.wait;\n  griddepcontrol.launch_dependents;\n"),
            _ => ("sm_80", ""),
        };
        let (Self { set_up, body, .. }, [p, r, d]) = (&self, self.registers.map(|count| count.max(1)));
        format!(
            ".version 8.0\n.target {target}\n.address_size 64\n.extern .shared .align 128 .b8 shared[];\n\
             .visible .entry run(.param .align 8 .b8 params[{param_bytes}])\n\
             .maxntid {threads}\n.minnctapersm {blocks}\n{{\n  \
             .reg .pred %p<{p}>;\n  .reg .b32 %r<{r}>;\n  .reg .b64 %d<{d}>;\n{wait}{set_up}{body}  ret;\n}}\n"
        )
    }
}

#[must_use]
pub(super) struct Branch {
    label: String,
    known: HashMap<String, Value>,
}
