//! A forward or transposed problem as the parts that the CPU's methods take, one after another.

use purlin_core::{Cpu, Result, ViewMut};

use super::{Tasks, plain};
use crate::forms::{Form, Request};
use crate::lowering::Part;
use crate::operands::Bound;
use crate::problem::{Direction, Problem};
use crate::storage::Storage;

/// With more, the phases' own tasks would take more memory than they are worth.
const MOST_PHASES: usize = 4096;

#[derive(Debug)]
struct Piece {
    part: Part,
    /// `None` for the plain loops.
    tasks: Option<Tasks>,
}

#[derive(Debug)]
pub(crate) struct Pieces {
    cpu: Cpu,
    pieces: Vec<Piece>,
}

impl Pieces {
    pub(crate) fn new(cpu: &Cpu, problem: &Problem) -> Self {
        let piece = |part: Part| {
            let is_tuned = part.problem.direction == Direction::Forward && part.problem.is_flat();
            Piece { part, tasks: is_tuned.then(|| Tasks::new(cpu, &part.problem)) }
        };
        let has_phases = problem.direction == Direction::Transposed && problem.phase_count() <= MOST_PHASES;
        let pieces = if has_phases { problem.phases().map(piece).collect() } else { vec![piece(problem.lowered())] };
        Self { cpu: cpu.clone(), pieces }
    }

    /// The forms of the weights that a run reads.
    pub(crate) fn requests(&self) -> Vec<Request> {
        let form = |piece: &Piece| if piece.tasks.is_some() { Form::Panels } else { Form::Master };
        self.pieces.iter().map(|piece| Request { selection: piece.part.selection, form: form(piece) }).collect()
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.pieces.iter().filter_map(|piece| piece.tasks.as_ref()).map(Tasks::scratch_bytes).max().unwrap_or(0)
    }

    /// `storage` has the requested forms. It and `bound` were made for the problem, whose output is not empty.
    pub(crate) fn run(&self, storage: &Storage, mut bound: Bound<'_>, mut scratch: ViewMut<'_>) -> Result<()> {
        for Piece { part, tasks } in &self.pieces {
            let (forms, bound) = (storage.forms(part.selection), bound.of_part(part));
            let bias = forms.bias().expect("it comes with any form").host();
            match tasks {
                Some(tasks) => {
                    let panels = forms.panels().expect("they were requested").host();
                    tasks.run([panels, bias], bound, ViewMut::from(&mut scratch).slice(0, tasks.scratch_bytes())?)?;
                }
                None => plain::run(&self.cpu, part, forms.master(), bias, bound),
            }
        }
        Ok(())
    }
}
