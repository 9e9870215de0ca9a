//! Stencils that have a name.
#![forbid(unsafe_code)]

use purlin_core::Result;
use purlin_core::internal::{invalid, too_large};

use crate::axis::{Axis, Boundary};
use crate::stencil::{AXES, Stencil, along, check_radius, check_rank};

type Term = ([isize; AXES], f64);

impl Stencil {
    /// The 2-D cross with weight `0.1 / d` at distance `d` right and down, `-0.1 / d` left and up, out to `radius`.
    pub fn slope(radius: usize) -> Result<Self> {
        check_radius(radius)?;
        let distances = (1..=radius as isize).flat_map(|distance| [-distance, distance]);
        Self::from_terms(2, distances.flat_map(|d| [1, 2].map(|axis| (along(axis, d), 0.1 / d as f64))))
    }

    /// The Laplacian by central differences of even `order`. `spacing` has the distance between cells for each axis.
    pub fn laplacian(order: usize, spacing: &[f64]) -> Result<Self> {
        Self::from_terms(spacing.len(), laplacian_terms(order, spacing)?.into_iter())
    }

    /// One explicit step of the heat equation: the identity plus `alpha_dt` times the Laplacian of order 2.
    ///
    /// It is summed from the differences between neighbours, so a constant grid stays constant and heat is conserved.
    /// Several steps are stable while `alpha_dt` times the sum of `2 / spacing^2` lies between 0 and 1. Beyond that, a
    /// plan for more than one is refused.
    pub fn heat(alpha_dt: f64, spacing: &[f64]) -> Result<Self> {
        if !alpha_dt.is_finite() {
            return Err(invalid("alpha_dt", alpha_dt, "finite"));
        }
        let change = laplacian_terms(2, spacing)?.into_iter().map(|(offset, weight)| (offset, alpha_dt * weight));
        Ok(Self { heat: Some(alpha_dt), ..Self::from_terms(spacing.len(), change.chain([([0; AXES], 1.0)]))? })
    }

    /// SciPy's `gaussian_filter`, with a deviation in cells for each axis, which may be 0.
    ///
    /// It is cut off at four deviations and sums to 1. The default boundary is [`Boundary::Reflect`].
    pub fn gaussian(sigma: &[f64]) -> Result<Self> {
        check_rank("the number of sigmas", sigma.len())?;
        Self::reflected(sigma.iter().copied().map(gaussian_line))
    }

    /// SciPy's `uniform_filter`: the mean of a box with a size for each axis.
    ///
    /// An even size has one more cell before the centre than after it. The default boundary is [`Boundary::Reflect`].
    pub fn uniform(size: &[usize]) -> Result<Self> {
        check_rank("the number of sizes", size.len())?;
        Self::reflected(size.iter().copied().map(uniform_line))
    }

    /// SciPy's `sobel` for a grid of `rank` axes: `[-1, 0, 1]` along `axis`, and `[1, 2, 1]` along the others.
    ///
    /// The default boundary is [`Boundary::Reflect`].
    pub fn sobel(rank: usize, axis: usize) -> Result<Self> {
        Ok(Self::along_and_across(rank, axis, &[-1.0, 0.0, 1.0], &[1.0, 2.0, 1.0])?.boundary(Boundary::Reflect))
    }

    fn reflected(lines: impl Iterator<Item = Result<Vec<f64>>>) -> Result<Self> {
        let lines = lines.collect::<Result<Vec<_>>>()?;
        Ok(Self::separable(&lines.iter().map(Vec::as_slice).collect::<Vec<_>>())?.boundary(Boundary::Reflect))
    }

    /// Refuses [`Self::heat`] where its steps would grow without bound on a grid with these axes.
    pub(crate) fn check_stable(&self, axes: &[Axis; AXES]) -> Result<()> {
        /// Lets a limit such as 1/6 be typed with seven digits.
        const SLACK: f64 = 1e-6;
        let Some(alpha_dt) = self.heat else { return Ok(()) };
        // A lone cell is its own neighbour, unless the fill value is.
        let flows =
            |(along, axis): (&isize, &Axis)| *along != 0 && (axis.size > 1 || axis.boundary == Boundary::Constant);
        let outflow: f64 =
            self.taps.iter().filter(|tap| tap.offset.iter().zip(axes).any(flows)).map(|tap| tap.weight).sum();
        if (0.0..=1.0 + SLACK).contains(&outflow) {
            return Ok(());
        }
        let expected =
            format_args!("from 0 to {}, beyond which several steps are unstable", (alpha_dt / outflow) as f32);
        Err(invalid("alpha_dt", alpha_dt, expected))
    }
}

fn gaussian_line(sigma: f64) -> Result<Vec<f64>> {
    /// In deviations, as SciPy's `truncate`.
    const REACH: f64 = 4.0;
    let most = Stencil::MAX_RADIUS as f64 / REACH;
    if !(0.0..=most).contains(&sigma) {
        return Err(invalid("sigma", format_args!("{sigma:?}"), format_args!("from 0 to {most}")));
    }
    let radius = (REACH * sigma + 0.5) as isize;
    let height = |d: isize| if d == 0 { 1.0 } else { (-0.5 * (d as f64 / sigma).powi(2)).exp() };
    let total: f64 = (-radius..=radius).map(height).sum();
    Ok((-radius..=radius).map(|d| height(d) / total).collect())
}

fn uniform_line(size: usize) -> Result<Vec<f64>> {
    let most = 2 * Stencil::MAX_RADIUS + 1;
    if !(1..=most).contains(&size) {
        return Err(invalid("the size", size, format_args!("from 1 to {most}")));
    }
    Ok((0..size | 1).map(|nth| if nth < size { 1.0 / size as f64 } else { 0.0 }).collect())
}

/// Each distance `d` of a central difference of radius `r`, with `2 (-1)^(d+1) (r!)^2 / ((r-d)! (r+d)!)`.
///
/// The second derivative's weight is that over `d^2`, and the first's that over `2 d`.
pub(crate) fn central_factors(radius: isize) -> impl Iterator<Item = (isize, f64)> {
    (1..=radius).scan(-2.0, move |factor, d| {
        *factor *= -(radius - d + 1) as f64 / (radius + d) as f64;
        Some((d, *factor))
    })
}

fn laplacian_terms(order: usize, spacing: &[f64]) -> Result<Vec<Term>> {
    check_rank("the number of spacings", spacing.len())?;
    if order == 0 || !order.is_multiple_of(2) {
        return Err(invalid("the order", order, "even and at least 2"));
    }
    if order > 2 * Stencil::MAX_RADIUS {
        return Err(too_large("the order", order, 2 * Stencil::MAX_RADIUS));
    }
    let (radius, mut terms) = (order as isize / 2, Vec::new());
    for (axis, &step) in (AXES - spacing.len()..).zip(spacing) {
        if !(step > 0.0 && (step * step).is_normal()) {
            return Err(invalid("the spacing", format_args!("{step:?}"), "positive, with a square that f64 can hold"));
        }
        for (d, factor) in central_factors(radius) {
            let weight = factor / (d * d) as f64 / (step * step);
            terms.extend([(along(axis, -d), weight), (along(axis, d), weight), ([0; AXES], -2.0 * weight)]);
        }
    }
    Ok(terms)
}
