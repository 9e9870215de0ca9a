//! A schedule: everything about how a problem runs on a GPU that is known before its operands are.
#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use purlin_core::GpuInfo;

use crate::class::Tiling;
use crate::cost::{self, Rates, Table};
use crate::cut::Cut;
use crate::problem::Problem;

/// It prints the name under which tunings and timings store it, and with `{:#}` its launch too.
#[derive(Debug, Clone)]
pub struct Schedule {
    pub(crate) cut: Cut,
    pub(crate) tiling: Arc<dyn Tiling>,
    pub(crate) cost_us: f64,
}

/// Where the f32 sums of each slice of K lie in the scratch.
#[derive(Debug, Clone, Copy)]
pub struct SliceSums {
    pub offset: usize,
    pub slices: usize,
    /// Of the batch, the slices, the rows and the columns.
    pub strides: [usize; 4],
}

impl Schedule {
    /// What a run leaves, if the problem [writes slices](crate::Writes::Slices).
    pub fn slice_sums(&self) -> SliceSums {
        let (sums, slices) = (self.cut.sums(0), self.cut.shape.slices as usize);
        let [slice, row, column] = if self.cut.swapped { sums.transposed() } else { sums }.strides();
        SliceSums { offset: sums.base as usize, slices, strides: [slices * slice, slice, row, column] }
    }

    /// The part at the start of the scratch that holds the copy of X, if there is one.
    pub fn x_copy_bytes(&self) -> usize {
        self.cut.scratch_parts()[0]
    }

    /// The problem as the caller sees it.
    pub fn problem(&self) -> Problem {
        if self.cut.swapped { self.cut.problem.swapped() } else { self.cut.problem }
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.cut.scratch_parts().iter().sum()
    }

    /// Whether there are operands that it cannot take.
    pub fn needs_aligned_rows(&self) -> bool {
        self.cut.class.needs_aligned_rows
    }

    pub fn variant(&self) -> &'static str {
        self.cut.variant.name
    }

    /// The time that the cost model expects.
    pub fn cost_us(&self) -> f64 {
        self.cost_us
    }

    /// The same with other terms than the committed ones.
    pub fn cost_under(&self, table: &Table, card: &GpuInfo) -> f64 {
        cost::estimate_us(&self.cut, &*self.tiling, &Rates::new(self.cut.class, &self.cut.problem, card), table)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cut = &self.cut;
        write!(f, "{}{}", self.variant(), self.tiling)?;
        if cut.shape.slices > 1 {
            write!(f, ",slices={}", cut.shape.slices)?;
        }
        let flags = [(cut.swapped, ",swapped"), (cut.problem.window.is_some(), ",im2col")];
        flags.into_iter().filter(|flag| flag.0).try_for_each(|flag| f.write_str(flag.1))?;
        if f.alternate() {
            write!(f, ": {}", cut.launch)?;
            self.tiling.describe(f)?;
            let notes = [
                (cut.splits_w(), ", splits W"),
                (cut.split_chunks().is_some(), " in chunks"),
                (cut.copies[0], ", copies X"),
                (cut.copies[1], ", copies W"),
            ];
            notes.into_iter().filter(|note| note.0).try_for_each(|note| f.write_str(note.1))?;
            if self.scratch_bytes() > 0 {
                write!(f, ", {} scratch bytes", self.scratch_bytes())?;
            }
        }
        Ok(())
    }
}
