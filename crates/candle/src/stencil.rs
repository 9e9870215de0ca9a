//! Stencils on tensors.

use std::sync::Arc;

use candle_core::{Module, Storage, Tensor};
use purlin_stencil::{Boundary, Operands, Stencil, Sweep};

use crate::error::{Result, invalid, shown};
use crate::graph;
use crate::plans::{self, Plans};
use crate::site::{Site, merge_leading, purlin_dtype};

/// A [`Stencil`] over the last axes of an f32 or f64 tensor. Each position along the other axes is a grid of its own.
///
/// Its input has a gradient with every boundary. The stencil's weights are constants.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use purlin_candle::{Boundary, Stencil, StencilLayer};
///
/// let diffusion = StencilLayer::new(Stencil::heat(0.25, &[1.0])?.boundary(Boundary::Wrap)).steps(2);
/// let y = Tensor::new(&[0f64, 0.0, 16.0, 0.0, 0.0], &Device::Cpu)?.apply(&diffusion)?;
/// assert_eq!(y.to_vec1::<f64>()?, [1.0, 4.0, 6.0, 4.0, 1.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct StencilLayer {
    stencil: Arc<Stencil>,
    steps: usize,
    plans: Arc<Plans>,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward {
        steps: usize,
    },
    /// One step of the flipped stencil, with zeros beyond each axis that does not wrap.
    Adjoint,
}

impl StencilLayer {
    /// One step of `stencil`, in the type of each input.
    pub fn new(stencil: Stencil) -> Self {
        Self { stencil: Arc::new(stencil), steps: 1, plans: Arc::default() }
    }

    /// Applies the stencil this often, each time to the result before.
    #[must_use]
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    fn describe(&self, pass: Pass) -> Result<(Stencil, usize)> {
        if let Pass::Forward { steps } = pass {
            return Ok((Stencil::clone(&self.stencil), steps));
        }
        let adjoint = |mode| if mode == Boundary::Wrap { mode } else { Boundary::Constant };
        let modes: Vec<Boundary> = self.stencil.axis_boundaries()?.into_iter().map(adjoint).collect();
        Ok((self.stencil.flipped().boundaries(&modes).fill(0.0), 1))
    }

    /// The result, and its shape.
    fn run(&self, pass: Pass, x: &Tensor) -> Result<(Storage, Vec<usize>)> {
        let rank = self.stencil.radii().len();
        let Some(batch_rank) = x.rank().checked_sub(rank) else {
            return Err(invalid("the input's shape", shown(x.dims()), format_args!("of {rank} axes or more")));
        };
        let ((batch, grid), grids) = (x.dims().split_at(batch_rank), merge_leading(&x.detach(), batch_rank)?);
        let (site, dtype) = (Site::of(x)?, purlin_dtype(x.dtype())?);
        let make = || {
            let (stencil, steps) = self.describe(pass)?;
            let sweep = Sweep::new(grid).batch(batch.iter().product()).steps(steps);
            let plan = stencil.dtype(dtype).pack(&site.device)?.plan_with(sweep, &plans::options())?;
            Ok((site.custody(site.stream_owner()), plan))
        };
        self.plans.with((site.key, site.stream_owner(), pass, dtype, x.dims().to_vec()), make, |(_, plan)| {
            let shape = [batch, &plan.output_shape()[1..]].concat();
            let y = site.write(x.dtype(), &shape, |y| {
                site.scratch(plan.scratch_bytes(), |scratch| {
                    site.read(&grids, |x| Ok(plan.run_with(Operands::new(x, y).scratch(scratch))?))
                })
            })?;
            Ok((y, shape))
        })
    }

    /// The gradient of one step's input, from that of its output.
    fn step_back(&self, gradient: &Tensor) -> Result<Tensor> {
        let (modes, radii) = (self.stencil.axis_boundaries()?, self.stencil.radii());
        let axes = || (gradient.rank() - radii.len()..).zip(radii).zip(&modes).filter(|&((_, &radius), _)| radius > 0);
        let mut whole = gradient.clone();
        for ((axis, &radius), _) in axes().filter(|&(_, &mode)| mode == Boundary::Valid) {
            whole = whole.pad_with_zeros(axis, radius, radius)?;
        }
        // Cells that get no sum copy their input, or are cleared.
        let (mut summed, mut has_border) = (whole.clone(), false);
        for ((axis, &radius), _) in axes().filter(|&(_, &mode)| mode == Boundary::Keep) {
            has_border = true;
            summed = match whole.dim(axis)?.saturating_sub(2 * radius) {
                0 => whole.zeros_like()?,
                len => summed.narrow(axis, radius, len)?.pad_with_zeros(axis, radius, radius)?,
            };
        }
        let copied = (has_border && !self.stencil.clears_border()).then(|| &whole - &summed).transpose()?;

        let folding =
            || axes().filter(|(_, mode)| matches!(mode, Boundary::Nearest | Boundary::Reflect | Boundary::Mirror));
        let padded =
            folding().try_fold(summed, |grid, ((axis, &radius), _)| grid.pad_with_zeros(axis, radius, radius))?;
        let (spread, shape) = self.run(Pass::Adjoint, &padded)?;
        let spread = graph::untracked(spread, &shape);
        let folded =
            folding().try_fold(spread, |grid, ((axis, &radius), &mode)| fold_halo(&grid, axis, radius, mode))?;
        Ok(copied.map_or(Ok(folded.clone()), |copied| folded + copied)?)
    }
}

/// Cuts `radius` cells off both ends of an axis, and adds each to the cell that the boundary puts in its place.
fn fold_halo(grid: &Tensor, axis: usize, radius: usize, mode: Boundary) -> candle_core::Result<Tensor> {
    let size = grid.dim(axis)? - 2 * radius;
    let places = (0..radius).chain(radius + size..2 * radius + size);
    let sources = places.filter_map(|place| mode.source(place as isize - radius as isize, size));
    let sources = Tensor::from_iter(sources.map(|source| source as i64), grid.device())?;
    let ends = [grid.narrow(axis, 0, radius)?, grid.narrow(axis, radius + size, radius)?];
    // On a GPU, candle's `index_add` panics if its tensor has an offset.
    grid.narrow(axis, radius, size)?.force_contiguous()?.index_add(
        &sources,
        &Tensor::cat(&ends, axis)?.contiguous()?,
        axis,
    )
}

impl Module for StencilLayer {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        let (y, shape) = self.run(Pass::Forward { steps: self.steps }, x)?;
        let (layer, input) = (self.clone(), x.clone());
        graph::tracked(y, &shape, [x; 3], move |_, gradient| {
            let of_x = match gradient.elem_count() {
                0 => input.zeros_like()?,
                _ => (0..layer.steps).try_fold(gradient.clone(), |gradient, _| layer.step_back(&gradient))?,
            };
            Ok([Some(of_x), None, None])
        })
    }
}
