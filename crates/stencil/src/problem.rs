//! What a plan is made for, and the checked problem that planner, kernels and reference share.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use purlin_core::internal::{Dims, element_count, invalid};
use purlin_core::{DType, Result};

use crate::axis::{Axis, Boundary};
use crate::factors::{Factor, outer_product};
use crate::stencil::{AXES, Rounded, Stencil, Tap, pad_axes};

/// The grids that a stencil sweeps over, and how often. A shape converts to one step on one grid.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sweep {
    shape: Vec<usize>,
    batch: Option<usize>,
    steps: usize,
    part: Option<Vec<Range<usize>>>,
}

impl Sweep {
    /// One step on one grid of this shape, which has the stencil's rank.
    pub fn new(shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), batch: None, steps: 1, part: None }
    }

    /// Sweeps `count` separate grids, which lie along a leading axis of the operands.
    #[must_use]
    pub fn batch(self, count: usize) -> Self {
        Self { batch: Some(count), ..self }
    }

    /// Applies the stencil `count` times, each time to the result before. With 0 the input is copied.
    ///
    /// A stencil that shrinks the grid, through [`Boundary::Valid`], takes only 1.
    #[must_use]
    pub fn steps(self, count: usize) -> Self {
        Self { steps: count, ..self }
    }

    /// Writes only this box of each grid's output, given by a range for each axis, and leaves all other cells alone.
    ///
    /// The operands keep their whole shapes, and the box gets what a whole sweep would give it. So the cells around it
    /// are its halo, and boundaries matter only where that leaves the grid. It takes only one step.
    #[must_use]
    pub fn within(self, ranges: &[Range<usize>]) -> Self {
        Self { part: Some(ranges.to_vec()), ..self }
    }
}

impl<const RANK: usize> From<[usize; RANK]> for Sweep {
    fn from(shape: [usize; RANK]) -> Self {
        Self::new(&shape)
    }
}

impl From<&[usize]> for Sweep {
    fn from(shape: &[usize]) -> Self {
        Self::new(shape)
    }
}

/// A stencil and a sweep that fit each other.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Problem {
    /// How many of the last `axes` the grid has.
    pub rank: usize,
    /// Planes, rows and columns.
    pub axes: [Axis; AXES],
    /// The number of grids, if the operands have an axis for them.
    pub batch: Option<usize>,
    /// How often the stencil is applied.
    pub steps: usize,
    /// The planes, rows and columns of the output that are written.
    pub written: [Range<usize>; AXES],
    /// How far taps lie from the centre along each of the batched axes. Zero weights make the window wider.
    pub(crate) tap_radii: [usize; 4],
    /// In the order of summation, and rounded to `dtype`. See [`Self::has_taps`].
    pub taps: Arc<[Tap]>,
    /// The same weights as a product over planes, rows and columns, where that is much less work. None is empty, at
    /// least two have several taps, and a lone tap has the weight 1. They are finite, not zero, and rounded to `dtype`.
    pub factors: Option<[Factor; AXES]>,
    /// Whether a result is `u + sum of w * (x - u)`, where `u` is the centre's cell. The centre then has no tap.
    pub is_flux: bool,
    /// Whether kept cells become 0 in a run without an update.
    pub clears_border: bool,
    /// Rounded to `dtype`.
    pub fill: f64,
    /// `F32` or `F64`.
    pub dtype: DType,
}

impl Problem {
    /// Checks both, and each against the other.
    pub fn new(stencil: &Stencil, sweep: &Sweep) -> Result<Self> {
        Self::of_rounded(&stencil.rounded()?, sweep)
    }

    pub(crate) fn of_rounded(rounded: &Rounded, sweep: &Sweep) -> Result<Self> {
        let &Rounded { ref stencil, ref factors, is_flux, clears_border } = rounded;
        let &Stencil { rank, radii, fill, dtype, .. } = stencil;
        let &Sweep { ref shape, batch, steps, ref part } = sweep;
        if shape.len() != rank {
            return Err(invalid("the grid", Dims(shape), format_args!("{rank}-D, like the stencil")));
        }
        element_count("the grid", &[batch.as_slice(), shape].concat())?;
        let (sizes, modes) = (pad_axes(shape, 1), stencil.modes()?);
        let axes = [0, 1, 2].map(|axis| Axis { size: sizes[axis], radius: radii[axis], boundary: modes[axis] });
        for (number, axis) in axes[AXES - rank..].iter().enumerate().filter(|(_, axis)| axis.origin() > 0) {
            let window = 2 * axis.radius + 1;
            if axis.size < window {
                let expected = format_args!("at least {window} along axis {number}, where the boundary is valid");
                return Err(invalid("the grid", Dims(shape), expected));
            }
            if steps != 1 {
                return Err(invalid("steps", steps, "1 with a valid boundary, which shrinks the grid"));
            }
        }
        if stencil.boundaries.is_none()
            && steps > 0
            && !shape.contains(&0)
            && axes.iter().any(|a| a.summed().is_empty())
        {
            let window: Vec<usize> = stencil.radii().iter().map(|radius| 2 * radius + 1).collect();
            let expected = format_args!(
                "at least {}, the window, for any cell to be computed without a boundary mode",
                Dims(&window)
            );
            return Err(invalid("the grid", Dims(shape), expected));
        }
        if steps > 1 {
            stencil.check_stable(&axes)?;
        }
        let whole = axes.map(|axis| 0..axis.output_size());
        let written = match part {
            Some(_) if steps != 1 => return Err(invalid("steps", steps, "1 within a box, whose halo is the caller's")),
            Some(ranges) => box_within(ranges, &whole[AXES - rank..])?,
            None => whole,
        };
        let farthest = |axis: usize| {
            let factor = factors.iter().flat_map(|factors| factors[axis].iter().map(|tap| tap.0));
            stencil.taps.iter().map(|tap| tap.offset[axis]).chain(factor).map(isize::unsigned_abs).fold(0, usize::max)
        };
        let (tap_radii, taps) = ([0, farthest(0), farthest(1), farthest(2)], stencil.taps.as_slice().into());
        let factors = factors.clone();
        Ok(Self { rank, axes, batch, steps, written, tap_radii, taps, factors, is_flux, clears_border, fill, dtype })
    }

    /// Whether `taps` hold the weights. They are empty where `factors` stand for more than [`Stencil::MAX_TAPS`].
    pub fn has_taps(&self) -> bool {
        self.factors.is_none() || !self.taps.is_empty()
    }

    /// The terms of a plain sum, even if they are too many for `taps`.
    pub fn tap_count(&self) -> usize {
        self.factors.as_ref().map_or(self.taps.len(), |factors| factors.iter().map(|factor| factor.len()).product())
    }

    /// The multiply-adds for each cell if the factors are applied one after another.
    pub fn factor_tap_count(&self) -> Option<usize> {
        Some(self.factors.as_ref()?.iter().map(|factor| factor.len()).filter(|&len| len > 1).sum())
    }

    /// The taps of a plain sum that has the same result.
    pub fn plain_taps(&self) -> impl Iterator<Item = Tap> {
        let centre = || Tap { offset: [0; AXES], weight: self.taps.iter().fold(1.0, |rest, tap| rest - tap.weight) };
        let products = self.factors.clone().filter(|_| !self.has_taps()).into_iter().flat_map(outer_product);
        self.taps.iter().copied().chain(self.is_flux.then(centre)).chain(products)
    }

    /// The axes, after one for the batch.
    pub(crate) fn batched_axes(&self) -> [Axis; 4] {
        let [planes, rows, columns] = self.axes;
        [Axis { size: self.batch.unwrap_or(1), radius: 0, boundary: Boundary::Keep }, planes, rows, columns]
    }

    /// The grids, planes, rows and columns of the output that are written.
    pub(crate) fn written_ranges(&self) -> [Range<usize>; 4] {
        let [planes, rows, columns] = self.written.clone();
        [0..self.batch.unwrap_or(1), planes, rows, columns]
    }

    pub(crate) fn written_len(&self) -> usize {
        self.written_ranges().iter().map(ExactSizeIterator::len).product()
    }

    /// The same result by at least one step: no steps become a step that keeps every cell.
    pub(crate) fn with_a_step(mut self) -> Self {
        if self.steps == 0 {
            let columns = &mut self.axes[AXES - 1];
            (columns.boundary, columns.radius, self.steps) = (Boundary::Keep, columns.size, 1);
            self.tap_radii = if self.has_taps() { self.tap_radii } else { [0; 4] };
            (self.clears_border, self.factors) = (false, None);
        }
        self
    }

    /// Grids, planes, rows and columns of the input.
    pub fn input_sizes(&self) -> [usize; 4] {
        self.batched_axes().map(|axis| axis.size)
    }

    /// Grids, planes, rows and columns of the output.
    pub fn output_sizes(&self) -> [usize; 4] {
        self.batched_axes().map(|axis| axis.output_size())
    }

    /// The input's shape as the caller sees it.
    pub fn input_shape(&self) -> Vec<usize> {
        self.shape(self.input_sizes())
    }

    /// The output's shape as the caller sees it.
    pub fn output_shape(&self) -> Vec<usize> {
        self.shape(self.output_sizes())
    }

    fn shape(&self, sizes: [usize; 4]) -> Vec<usize> {
        [self.batch.as_slice(), &sizes[4 - self.rank..]].concat()
    }

    /// Cells in the input.
    pub fn input_len(&self) -> usize {
        self.input_sizes().iter().product()
    }

    /// Cells in the output.
    pub fn output_len(&self) -> usize {
        self.output_sizes().iter().product()
    }

    /// Steps alternate between the output and one more grid.
    pub(crate) fn spare_bytes(&self) -> usize {
        if self.steps > 1 { self.output_len() * self.dtype.size_bytes() } else { 0 }
    }
}

fn box_within(ranges: &[Range<usize>], whole: &[Range<usize>]) -> Result<[Range<usize>; AXES]> {
    let fits = |(range, whole): (&Range<usize>, &Range<usize>)| range.start <= range.end && range.end <= whole.end;
    if ranges.len() != whole.len() || !ranges.iter().zip(whole).all(fits) {
        return Err(invalid("the box", format_args!("{ranges:?}"), format_args!("a part of the output, {whole:?}")));
    }
    Ok(pad_axes(ranges, 0..1))
}

/// As a tuning names it. The weights' values do not matter, and their places count through a checksum.
impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let places = self.taps.iter().flat_map(|tap| tap.offset);
        let factors = self.factors.iter().flatten().flat_map(|factor| factor.iter().map(|tap| tap.0));
        let places = places.chain(factors).flat_map(|along| (along as i32).to_le_bytes());
        let places = purlin_core::internal::crc32fast::hash(&places.collect::<Vec<_>>());
        let (steps, batch, flux) = (self.steps, self.batch.unwrap_or(1), if self.is_flux { ",flux" } else { "" });
        write!(f, "stencil:taps={places:08x}{flux},steps={steps},batch={batch},dtype={}", self.dtype)?;
        for (axis, written) in self.axes.iter().zip(&self.written).skip(AXES - self.rank) {
            write!(f, ",axis={}/{}/{}/{}..{}", axis.size, axis.radius, axis.boundary, written.start, written.end)?;
        }
        Ok(())
    }
}
