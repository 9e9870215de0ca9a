//! A forward or transposed problem as the parts that the CPU's methods take, one after another.

use purlin_core::internal::Span;
use purlin_core::{Cpu, Result, ViewMut};

use super::Tasks;
use crate::axis::Axis;
use crate::forms::{Form, Request};
use crate::geometry::position_of;
use crate::lowering::Part;
use crate::operands::Bound;
use crate::problem::{Direction, Problem};
use crate::selection::Taps;
use crate::storage::Storage;

#[derive(Debug)]
pub(crate) struct Pieces(Vec<(Part, Tasks)>);

/// A phase that no tap reaches, grown to the whole output of `problem`.
fn everywhere(mut phase: Part, problem: &Problem) -> Part {
    let Problem { depth, rows, columns, .. } = &mut phase.problem;
    for ((axis, span), whole) in [depth, rows, columns].into_iter().zip(&mut phase.spans[1]).zip(problem.axes()) {
        *axis = Axis { output: whole.input, pad_after: whole.input - axis.input, ..*axis };
        *span = Span::whole(whole.input);
    }
    phase
}

/// There are no more of them than taps, however large the stride.
fn phases_with_taps(problem: &Problem) -> impl Iterator<Item = Part> {
    let starts = problem.axes().map(|axis| {
        let phase_of = |tap| (tap * axis.dilation + axis.stride - axis.pad_before % axis.stride) % axis.stride;
        (0..axis.filter.min(axis.tap_step())).map(phase_of).filter(|&phase| phase < axis.input).collect::<Vec<_>>()
    });
    let counts = starts.each_ref().map(Vec::len);
    (0..counts.iter().product()).map(move |index| {
        let position = position_of(index, counts);
        problem.phase([0, 1, 2].map(|axis| starts[axis][position[axis]]))
    })
}

impl Pieces {
    pub(crate) fn new(cpu: &Cpu, problem: &Problem) -> Self {
        let (whole, piece) = (problem.lowered(), |part: Part| (part, Tasks::forward(cpu, &part.problem)));
        if whole.problem.direction == Direction::Forward {
            return Self(vec![piece(whole)]);
        }
        if let Some(tasks) = Tasks::transposed(cpu, &whole.problem) {
            return Self(vec![(whole, tasks)]);
        }
        // One pass writes all phases without taps, of which there can be millions. The others then overwrite their own.
        let background = problem.phases().find(|phase| phase.selection.taps.contains(&Taps::NONE));
        let background = background.map(|phase| everywhere(phase, problem));
        Self(background.into_iter().chain(phases_with_taps(problem)).map(piece).collect())
    }

    /// The forms of the weights that a run reads.
    pub(crate) fn requests(&self) -> Vec<Request> {
        self.0
            .iter()
            .map(|(part, tasks)| Request { selection: part.selection, form: tasks.form(&part.selection) })
            .collect()
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.0.iter().map(|(_, tasks)| tasks.scratch_bytes()).max().unwrap_or(0)
    }

    /// `storage` has the requested forms. It and `bound` were made for the problem, whose output is not empty.
    pub(crate) fn run(&self, storage: &Storage, mut bound: Bound<'_>, mut scratch: ViewMut<'_>) -> Result<()> {
        for (part, tasks) in &self.0 {
            let (forms, bound) = (storage.forms(part.selection), bound.of_part(part));
            let bias = forms.bias().expect("it comes with any form").host();
            let panels = match tasks.form(&part.selection) {
                Form::Master => forms.master(),
                _ => forms.panels().expect("they were requested"),
            };
            tasks.run(panels, bias, bound, ViewMut::from(&mut scratch).slice(0, tasks.scratch_bytes())?)?;
        }
        Ok(())
    }
}
