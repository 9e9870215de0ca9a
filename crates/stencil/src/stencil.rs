//! The description of a stencil: its weights, boundaries and element type.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use purlin_core::internal::{Dims, element_count, invalid, too_large};
use purlin_core::{DType, Error, Float, Result};

use crate::axis::Boundary;
use crate::conservation::{balance, is_derivative, suits_flux_form, whole_sum};
use crate::factors::{Factor, Factors};

/// Planes, rows and columns. Grids of a lower rank get leading axes of one cell.
pub(crate) const AXES: usize = 3;

/// A weight, and where it lies from the centre.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tap {
    /// Planes, rows and columns from the centre.
    pub offset: [isize; AXES],
    /// Never zero.
    pub weight: f64,
}

/// Weights that are correlated with a grid: `y[i] = sum of w[d] * x[i + d]` over the offsets `d`.
///
/// A zero weight is no tap, so a NaN under it does not spread. The window is the centred box that holds all weights,
/// zero or not. The default type is `f32`.
///
/// With no boundary given, cells whose window leaves the grid copy their input, as with [`Boundary::Keep`]. If the
/// weights sum to zero, as those of a derivative do, those cells become 0, unless the run has an update.
#[derive(Debug, Clone, PartialEq)]
pub struct Stencil {
    pub(crate) rank: usize,
    pub(crate) radii: [usize; AXES],
    /// In row-major order of their offsets. Every kernel sums in this order, so all GPU variants give the same bits.
    /// There are none if they would be more than [`Self::MAX_TAPS`].
    pub(crate) taps: Vec<Tap>,
    /// Of separable weights, where they save work.
    pub(crate) factors: Option<Factors>,
    pub(crate) boundaries: Option<Vec<Boundary>>,
    /// `alpha_dt`, if these are the weights of [`Self::heat`].
    pub(crate) heat: Option<f64>,
    pub(crate) fill: f64,
    pub(crate) dtype: DType,
}

impl Stencil {
    /// The farthest that a weight may lie from the centre along an axis.
    pub const MAX_RADIUS: usize = 1024;
    /// The most weights that are not zero, unless they are separable.
    pub const MAX_TAPS: usize = 1 << 16;

    /// A centred array of weights in row-major order. `shape` has the grid's rank, and odd sizes.
    ///
    /// Weights that are [separable](Self::separable), up to their rounding, are recognised.
    pub fn from_array<T: Float>(shape: &[usize], weights: &[T]) -> Result<Self> {
        check_rank("the rank of the weights", shape.len())?;
        check_window(shape)?;
        let count = element_count("the shape of the weights", shape)?;
        if weights.len() != count {
            return Err(invalid("the number of weights", weights.len(), format_args!("{count} ({})", Dims(shape))));
        }
        let sizes @ [_, rows, columns] = pad_axes(shape, 1);
        let taps = weights.iter().enumerate().map(|(index, weight)| {
            let place = [index / columns / rows, index / columns % rows, index % columns];
            let offset = std::array::from_fn(|axis| place[axis] as isize - (sizes[axis] / 2) as isize);
            Tap { offset, weight: weight.to_f64() }
        });
        Self::new(shape.len(), sizes.map(|size| size / 2), taps, Factors::recognise(sizes, weights))
    }

    /// The outer product of centred weights for each axis, of odd lengths. Wide ones are applied one axis after another.
    ///
    /// ```
    /// let blur = purlin_stencil::Stencil::separable(&[&[0.25, 0.5, 0.25], &[0.2; 5]])?;
    /// assert_eq!(blur.radii(), [1, 2]);
    /// # Ok::<(), purlin_stencil::Error>(())
    /// ```
    pub fn separable<T: Float>(weights: &[&[T]]) -> Result<Self> {
        check_rank("the number of axes with weights", weights.len())?;
        check_window(&weights.iter().map(|line| line.len()).collect::<Vec<_>>())?;
        let lines: Vec<Vec<f64>> = weights.iter().map(|line| line.iter().map(|w| w.to_f64()).collect()).collect();
        let lines = pad_axes(&lines, vec![1.0]);
        let (radii, factors) = (lines.each_ref().map(|line| line.len() / 2), Factors::new(&lines));
        if factors.tap_count() > Self::MAX_TAPS && !factors.save_work() {
            return Err(too_many_taps(factors.tap_count()));
        }
        Self::new(weights.len(), radii, factors.taps(), Some(factors).filter(Factors::save_work))
    }

    /// Centred weights, of an odd length, along one axis of a grid of `rank` axes.
    pub fn along<T: Float>(rank: usize, axis: usize, weights: &[T]) -> Result<Self> {
        Self::along_and_across(rank, axis, weights, &[T::from_f64(1.0)])
    }

    /// `weights` along `axis`, and `across` along every other.
    pub(crate) fn along_and_across<T: Float>(rank: usize, axis: usize, weights: &[T], across: &[T]) -> Result<Self> {
        check_rank("the rank", rank)?;
        if axis >= rank {
            return Err(invalid("the axis", axis, format_args!("below {rank}, the grid's rank")));
        }
        Self::separable(&(0..rank).map(|other| if other == axis { weights } else { across }).collect::<Vec<_>>())
    }

    /// Weights at these offsets from the centre, in any order. Weights at the same offset are added.
    ///
    /// ```
    /// let upwind = purlin_stencil::Stencil::from_offsets(&[([0, 0], 0.75), ([0, -1], 0.25)])?;
    /// assert_eq!(upwind.radii(), [0, 1]);
    /// # Ok::<(), purlin_stencil::Error>(())
    /// ```
    pub fn from_offsets<const RANK: usize>(weights: &[([isize; RANK], f64)]) -> Result<Self> {
        check_rank("the rank of the offsets", RANK)?;
        Self::from_terms(RANK, weights.iter().map(|(offset, weight)| (pad_axes(offset, 0), *weight)))
    }

    pub(crate) fn from_terms(rank: usize, terms: impl Iterator<Item = ([isize; AXES], f64)>) -> Result<Self> {
        let (mut sums, mut radii) = (BTreeMap::new(), [0; AXES]);
        for (offset, weight) in terms {
            radii = std::array::from_fn(|axis| radii[axis].max(offset[axis].unsigned_abs()));
            *sums.entry(offset).or_insert(0.0) += weight;
        }
        radii.into_iter().try_for_each(check_radius)?;
        Self::new(rank, radii, sums.into_iter().map(|(offset, weight)| Tap { offset, weight }), None)
    }

    fn new(
        rank: usize,
        radii: [usize; AXES],
        taps: impl Iterator<Item = Tap>,
        factors: Option<Factors>,
    ) -> Result<Self> {
        let has_taps = factors.as_ref().is_none_or(|factors| factors.tap_count() <= Self::MAX_TAPS);
        let mut non_zero = taps.take_while(|_| has_taps).filter(|tap| tap.weight != 0.0);
        let taps: Vec<Tap> = non_zero.by_ref().take(Self::MAX_TAPS).collect();
        match non_zero.count() {
            0 => Ok(Self { rank, radii, taps, factors, boundaries: None, heat: None, fill: 0.0, dtype: DType::F32 }),
            more => Err(too_many_taps(Self::MAX_TAPS + more)),
        }
    }

    /// Uses `boundary` on every axis.
    #[must_use]
    pub fn boundary(self, boundary: Boundary) -> Self {
        self.boundaries(&[boundary])
    }

    /// Uses one mode for each axis, in the shape's order, or a single mode for all.
    #[must_use]
    pub fn boundaries(self, boundaries: &[Boundary]) -> Self {
        Self { boundaries: Some(boundaries.to_vec()), ..self }
    }

    /// The value beyond a [`Boundary::Constant`] end. The default is 0.
    #[must_use]
    pub fn fill(self, fill: f64) -> Self {
        Self { fill, ..self }
    }

    /// The type of grids and of the arithmetic, `F32` or `F64`. Packing rounds the weights and the fill value to it.
    #[must_use]
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// How far the window reaches from its centre, for each axis of the grid.
    pub fn radii(&self) -> &[usize] {
        &self.radii[AXES - self.rank..]
    }

    /// The boundary of each axis of the grid.
    pub fn axis_boundaries(&self) -> Result<Vec<Boundary>> {
        Ok(self.modes()?[AXES - self.rank..].to_vec())
    }

    /// Whether cells whose window leaves the grid become 0, as those of a derivative with no boundary given do.
    pub fn clears_border(&self) -> bool {
        self.boundaries.is_none()
            && (is_derivative(&self.taps) || self.factors.as_ref().is_some_and(Factors::is_derivative))
    }

    /// The same weights at the opposite offsets. Away from the boundaries, that is the adjoint.
    ///
    /// ```
    /// use purlin_stencil::Stencil;
    ///
    /// assert_eq!(Stencil::from_array(&[3], &[1.0, 2.0, 0.0])?.flipped(), Stencil::from_array(&[3], &[0.0, 2.0, 1.0])?);
    /// let (rising, falling) = ([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], [7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0]);
    /// assert_eq!(Stencil::separable(&[&rising, &falling])?.flipped(), Stencil::separable(&[&falling, &rising])?);
    /// # Ok::<(), purlin_stencil::Error>(())
    /// ```
    #[must_use]
    pub fn flipped(&self) -> Self {
        Self { taps: flip(&self.taps), factors: self.factors.as_ref().map(Factors::flipped), ..self.clone() }
    }

    /// The mode of each axis, once there is one for all or one for each.
    pub(crate) fn modes(&self) -> Result<[Boundary; AXES]> {
        modes_of(self.boundaries.as_deref().unwrap_or(&[Boundary::Keep]), self.rank)
    }

    /// Checks the description, and rounds its numbers to the element type.
    pub(crate) fn rounded(&self) -> Result<Rounded> {
        self.modes()?;
        check_dtype(self.dtype)?;
        let whole_sum = whole_sum(&self.taps, self.dtype);
        let is_flux = self.heat.is_some() || whole_sum == Some(1.0) && suits_flux_form(&self.taps);
        let round = |argument, value| round_to(self.dtype, argument, value);
        let mut stencil = Self { fill: round("the fill value", self.fill)?, ..self.clone() };
        for tap in &mut stencil.taps {
            tap.weight = round("a weight", tap.weight)?;
        }
        stencil.taps.retain(|tap| tap.weight != 0.0 && !(is_flux && tap.offset == [0; AXES]));
        if let Some(sum) = whole_sum.filter(|_| !is_flux && self.dtype == DType::F32) {
            balance(&mut stencil.taps, sum);
        }
        let factors = self.factors.as_ref().map(|factors| factors.rounded(self.dtype)).transpose()?.flatten();
        // A weight that was rounded to zero is no tap, which factors cannot express.
        let has_same_taps = |factors: &[Factor; AXES]| {
            self.taps.is_empty() || stencil.taps.len() == factors.iter().map(|factor| factor.len()).product()
        };
        let factors = factors.filter(|factors| !is_flux && has_same_taps(factors));
        Ok(Rounded { stencil, factors, is_flux, clears_border: self.clears_border() })
    }
}

/// A stencil as the kernels apply it. [`Problem`](crate::problem::Problem) explains the flags.
#[derive(Debug, Clone)]
pub(crate) struct Rounded {
    pub(crate) stencil: Stencil,
    pub(crate) factors: Option<[Factor; AXES]>,
    pub(crate) is_flux: bool,
    pub(crate) clears_border: bool,
}

/// The same weights at the opposite offsets, again in row-major order.
pub(crate) fn flip(taps: &[Tap]) -> Vec<Tap> {
    taps.iter().rev().map(|&tap| Tap { offset: tap.offset.map(|step| -step), ..tap }).collect()
}

/// `value` as an element of `dtype`, which is `F32` or `F64`.
pub(crate) fn round_to(dtype: DType, argument: &'static str, value: f64) -> Result<f64> {
    match value as f32 {
        _ if dtype == DType::F64 => Ok(value),
        narrow if narrow.is_finite() == value.is_finite() => Ok(narrow.into()),
        _ => Err(invalid(argument, format_args!("{value:e}"), "within the range of f32")),
    }
}

/// `values`, of which there are at most three, after as many copies of `leading` as make three.
pub(crate) fn pad_axes<T: Clone>(values: &[T], leading: T) -> [T; AXES] {
    let mut padded = std::array::repeat(leading);
    padded[AXES - values.len()..].clone_from_slice(values);
    padded
}

/// The offset that lies `distance` along `axis`.
pub(crate) fn along(axis: usize, distance: isize) -> [isize; AXES] {
    std::array::from_fn(|other| if other == axis { distance } else { 0 })
}

/// The mode of each axis, from one for all or one for each.
pub(crate) fn modes_of(boundaries: &[Boundary], rank: usize) -> Result<[Boundary; AXES]> {
    match boundaries {
        &[all] => Ok([all; AXES]),
        each if each.len() == rank => Ok(pad_axes(each, Boundary::Keep)),
        other => {
            let expected = format_args!("1, or one for each axis of a {rank}-D stencil");
            Err(invalid("the number of boundary modes", other.len(), expected))
        }
    }
}

pub(crate) fn check_dtype(dtype: DType) -> Result<()> {
    if matches!(dtype, DType::F32 | DType::F64) { Ok(()) } else { Err(invalid("dtype", dtype, "f32 or f64")) }
}

pub(crate) fn check_rank(argument: &'static str, rank: usize) -> Result<()> {
    if (1..=AXES).contains(&rank) { Ok(()) } else { Err(invalid(argument, rank, "1, 2 or 3")) }
}

fn check_window(shape: &[usize]) -> Result<()> {
    if shape.iter().any(|size| size.is_multiple_of(2)) {
        let expected = "odd on every axis, so that it has a centre (add zeros on one side to say where that is)";
        return Err(invalid("the shape of the weights", Dims(shape), expected));
    }
    shape.iter().try_for_each(|size| check_radius(size / 2))
}

pub(crate) fn too_many_taps(count: usize) -> Error {
    too_large("the number of non-zero weights", count, Stencil::MAX_TAPS)
}

pub(crate) fn check_radius(radius: usize) -> Result<()> {
    if radius <= Stencil::MAX_RADIUS { Ok(()) } else { Err(too_large("the radius", radius, Stencil::MAX_RADIUS)) }
}
