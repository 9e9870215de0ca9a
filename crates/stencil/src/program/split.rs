//! Passes in two parts, so that a slab's halos can travel while its inner cells are computed.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::invalid;
use purlin_core::{Error, Result};

use super::Program;
use super::graph::Time;
use super::run::{Engine, Run};
use crate::stencil::AXES;

impl Program {
    /// How many cells away along the first axis a step reads, also through other updates.
    pub fn reach(&self) -> Result<usize> {
        let system = self.lower()?;
        let mut reaches = vec![0; system.fields.len()];
        for update in &system.updates {
            let reads = update.value.reads().map(|(level, offset)| {
                offset[AXES - self.rank].unsigned_abs()
                    + if level.time == Time::Next { reaches[level.field] } else { 0 }
            });
            reaches[update.field] = reads.fold(0, usize::max);
        }
        Ok(reaches.into_iter().fold(0, usize::max))
    }
}

impl Run {
    /// The most steps that one pass over the grids makes.
    pub fn steps_per_pass(&self) -> usize {
        self.state.storage.depth
    }

    /// Prepares [`Self::advance_split`] for these positions along the first axis. `inner` lies within `outer`.
    pub fn split(&mut self, inner: Range<usize>, outer: Range<usize>) -> Result<()> {
        let bounds = [outer.start, inner.start, inner.end, outer.end, self.state.sizes[1 + self.state.first_axis()]];
        if !bounds.is_sorted() {
            let expected = format_args!("one within the other, and both within {:?}", 0..bounds[4]);
            return Err(invalid("the ranges", format_args!("{inner:?} and {outer:?}"), expected));
        }
        match &mut self.engine {
            Engine::Cpu(engine) => engine.split(&self.state, inner, outer),
            Engine::Gpu(engine) => engine.split(&self.state, inner, outer),
        }
    }

    /// Makes so many steps, at most [those of a pass](Self::steps_per_pass), and calls `between` on the way.
    ///
    /// The inner cells of the last [`Self::split`] may be computed before that call, and the other outer ones are after
    /// it. So `between` can still write the cells that are further than `steps` times the [reach](Program::reach) from
    /// the inner ones. Afterwards, cells beyond the outer range hold anything, as do the records of receivers that read
    /// them. If `between` fails, no step has been made.
    pub fn advance_split<E: From<Error>>(
        &mut self,
        steps: usize,
        between: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.check_parameters()?;
        if steps > self.steps_per_pass() {
            let expected = format_args!("at most {}, those of a pass", self.steps_per_pass());
            return Err(invalid("the number of steps", steps, expected).into());
        }
        match &mut self.engine {
            Engine::Cpu(engine) => engine.advance_inner(&mut self.state, steps)?,
            Engine::Gpu(engine) => engine.advance_inner(&self.state, steps)?,
        }
        let before = self.state.step;
        between(self)?;
        if self.state.step != before {
            return Err(invalid("a run", "advanced between the parts of a pass", "left at its step there").into());
        }
        Ok(match &mut self.engine {
            Engine::Cpu(engine) => engine.advance_edges(&mut self.state, steps),
            Engine::Gpu(engine) => engine.advance_edges(&mut self.state, steps),
        }?)
    }
}
