//! Separable weights, which are the outer product of a line of weights for each axis.
#![forbid(unsafe_code)]

use std::sync::Arc;

use purlin_core::{DType, Float, Result};

use crate::conservation::{balance, is_derivative, magnitude, sum, whole_sum};
use crate::stencil::{AXES, Stencil, Tap, along, flip, round_to, too_many_taps};

/// The offsets and weights of an axis's taps, in ascending order.
pub type Factor = Arc<[(isize, f64)]>;

/// The weights that three factors are read from all have their roundings, and together miss a product by up to this.
const MOST_MISFIT: f64 = 8.0 * f32::EPSILON as f64;
/// What the error bound must have to spare, beyond its 16, for rounding and balancing three factors and for an update.
const SPARE_ROUNDINGS: usize = 14;
/// A sum that is off by this much scales a grid by one rounding of f32 in 30 steps.
const HARMLESS_DRIFT: f64 = 2e-9;
/// Fewer taps than 7x7 or 3x3x5 run at about the speed of a copy as they are.
const LEAST_SAVED_TAPS: usize = 30;

/// The lines before rounding.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Factors {
    /// The taps of each lie along its axis.
    lines: [Vec<Tap>; AXES],
    /// How far a product lies from the weight that it stands for, as a share of that.
    misfit: f64,
    /// The narrowest type that holds the weights that they stand for.
    origin: DType,
}

impl Factors {
    /// From centred lines of odd lengths.
    pub(crate) fn new(lines: &[Vec<f64>; AXES]) -> Self {
        let lines = std::array::from_fn(|axis| {
            let distances = -(lines[axis].len() as isize / 2)..;
            let taps = distances.zip(&lines[axis]).map(|(d, &weight)| Tap { offset: along(axis, d), weight });
            taps.filter(|tap| tap.weight != 0.0).collect()
        });
        Self { lines, misfit: 0.0, origin: DType::F64 }
    }

    /// The factors of a row-major array, if it has any that save work.
    pub(crate) fn recognise<T: Float>(sizes: [usize; AXES], weights: &[T]) -> Option<Self> {
        let at = |index: usize| weights[index].to_f64();
        let pivot = (0..weights.len()).max_by(|&a, &b| at(a).abs().total_cmp(&at(b).abs()))?;
        let strides = [sizes[1] * sizes[2], sizes[2], 1];
        let place = |index: usize, axis: usize| index / strides[axis] % sizes[axis];
        let mut lines: [Vec<f64>; AXES] = std::array::from_fn(|axis| {
            let first = pivot - place(pivot, axis) * strides[axis];
            (0..sizes[axis]).map(|nth| at(first + nth * strides[axis])).collect()
        });
        if !at(pivot).is_normal() || !Self::new(&lines).save_work() {
            return None;
        }
        // Each line holds the pivot, so the others lose their units and the longest keeps the scale.
        let (longest, mut excess) = ((0..AXES).max_by_key(|&axis| sizes[axis])?, 1.0);
        for axis in (0..AXES).filter(|&axis| axis != longest) {
            let unit = unit_of(&lines[axis]);
            lines[axis].iter_mut().for_each(|weight| *weight /= unit);
            excess *= at(pivot) / unit;
        }
        lines[longest].iter_mut().for_each(|weight| *weight /= excess);
        let misfit = (0..weights.len()).try_fold(0.0, |most: f64, index| {
            let product: f64 = (0..AXES).map(|axis| lines[axis][place(index, axis)]).product();
            let misfit = if product == at(index) { 0.0 } else { (product / at(index) - 1.0).abs() };
            (misfit <= MOST_MISFIT).then_some(most.max(misfit))
        })?;
        let is_narrow = (0..weights.len()).all(|index| f64::from(at(index) as f32) == at(index));
        Some(Self { misfit, origin: if is_narrow { DType::F32 } else { DType::F64 }, ..Self::new(&lines) })
    }

    /// The number of plain taps.
    pub(crate) fn tap_count(&self) -> usize {
        self.lines.iter().map(Vec::len).product()
    }

    /// The plain taps, in row-major order.
    pub(crate) fn taps(&self) -> impl Iterator<Item = Tap> + use<> {
        outer_product([0, 1, 2].map(|axis| factor(&self.lines[axis], axis)))
    }

    pub(crate) fn flipped(&self) -> Self {
        Self { lines: self.lines.each_ref().map(|line| flip(line)), ..*self }
    }

    fn saved_taps(&self) -> usize {
        self.tap_count().saturating_sub(self.lines.iter().map(Vec::len).filter(|&len| len > 1).sum())
    }

    /// Whether they are much less work than the plain taps, and finite, so that sums may be regrouped.
    pub(crate) fn save_work(&self) -> bool {
        let is_finite = self.lines.iter().map(magnitude).product::<f64>().is_normal();
        is_finite && self.saved_taps() >= LEAST_SAVED_TAPS.max(self.tap_count() / 2)
    }

    pub(crate) fn is_derivative(&self) -> bool {
        self.lines.iter().any(|line| is_derivative(line))
    }

    /// Rounded to `dtype`, or `None` if only the plain taps keep its error bound.
    pub(crate) fn rounded(&self, dtype: DType) -> Result<Option<[Factor; AXES]>> {
        let has_taps = self.tap_count() <= Stencil::MAX_TAPS;
        let is_narrow = dtype == DType::F32 || !has_taps && self.origin == DType::F32;
        let roundoff = if is_narrow { f32::EPSILON.into() } else { f64::EPSILON } / 2.0;
        if self.misfit > (self.saved_taps() - SPARE_ROUNDINGS) as f64 * roundoff {
            return if has_taps { Ok(None) } else { Err(too_many_taps(self.tap_count())) };
        }
        let largest = |line: &Vec<Tap>| line.iter().fold(0.0, |most, tap| tap.weight.abs().max(most));
        round_to(dtype, "a weight", self.lines.iter().map(largest).product())?;
        let mut lines = self.evened();
        let sums = lines.each_ref().map(|line| sum(line));
        for line in &mut lines {
            for tap in line.iter_mut() {
                tap.weight = round_to(dtype, "a weight", tap.weight)?;
            }
            line.retain(|tap| tap.weight != 0.0);
        }
        if dtype == DType::F32 {
            self.keep_whole_sum(&mut lines, sums);
        }
        let has_all_axes = lines.iter().all(|line| !line.is_empty());
        Ok(has_all_axes.then(|| [0, 1, 2].map(|axis| factor(&lines[axis], axis))))
    }

    /// The same products from lines of about equal magnitudes, so that partial sums are in range whichever axis comes
    /// first. A lone tap gets the weight 1.
    fn evened(&self) -> [Vec<Tap>; AXES] {
        let mut lines = self.lines.clone();
        let (mut long, lone): (Vec<_>, Vec<_>) = lines.iter_mut().partition(|line| line.len() > 1);
        let scale = |line: &mut [Tap], by: f64| line.iter_mut().for_each(|tap| tap.weight *= by);
        for line in lone {
            scale(long[0], std::mem::replace(&mut line[0].weight, 1.0));
        }
        let mean = long.iter().map(|line| magnitude(line.iter()).log2()).sum::<f64>() / long.len() as f64;
        for nth in 1..long.len() {
            let power = (mean - magnitude(long[nth].iter()).log2()).round().clamp(-1022.0, 1022.0).exp2();
            scale(long[nth], power);
            scale(long[0], power.recip());
        }
        lines
    }

    /// If the weights sum to a whole number, [balances](balance) the rounded `lines`, which had these `sums`.
    fn keep_whole_sum(&self, lines: &mut [Vec<Tap>; AXES], sums: [f64; AXES]) {
        if let Some(axis) = self.lines.iter().position(|line| whole_sum(line, DType::F32) == Some(0.0)) {
            return balance(&mut lines[axis], 0.0);
        }
        let (total, size) = (sums.iter().product::<f64>(), lines.iter().map(magnitude).product::<f64>());
        if total.round() == 0.0 || (total - total.round()).abs() > f64::from(f32::EPSILON) * size {
            return;
        }
        lines.iter_mut().zip(sums).for_each(|(line, target)| balance(line, target));
        // Equal lines are left equal if they can be, since a generated kernel then serves other such weights too.
        let excess = lines.iter().map(|line| sum(line)).product::<f64>() / total.round();
        if let Some(last) = lines.iter_mut().rfind(|line| line.len() > 1 && (excess - 1.0).abs() > HARMLESS_DRIFT) {
            let target = sum(last) / excess;
            balance(last, target);
        }
    }
}

/// What a line is divided by: so that whole numbers and halves stay exact, or else so that it sums to 1.
fn unit_of(line: &[f64]) -> f64 {
    fn gcd(a: f64, b: f64) -> f64 {
        if b == 0.0 { a } else { gcd(b, a % b) }
    }
    let (sum, magnitude) = (line.iter().sum::<f64>(), line.iter().map(|weight| weight.abs()).sum::<f64>());
    if line.iter().all(|weight| (weight * f64::from(1 << 20)).fract() == 0.0) {
        line.iter().fold(0.0, |divisor, weight| gcd(divisor, weight.abs()))
    } else if sum.abs() > magnitude / 16.0 {
        sum
    } else {
        magnitude
    }
}

fn factor(line: &[Tap], axis: usize) -> Factor {
    line.iter().map(|tap| (tap.offset[axis], tap.weight)).collect()
}

/// The plain taps of these factors, in row-major order.
pub(crate) fn outer_product(factors: [Factor; AXES]) -> impl Iterator<Item = Tap> {
    let [depth, height, width] = factors.each_ref().map(|factor| factor.len());
    (0..depth * height * width).map(move |index| {
        let place = [index / width / height, index / width % height, index % width];
        let [(z, a), (y, b), (x, c)] = [0, 1, 2].map(|axis| factors[axis][place[axis]]);
        Tap { offset: [z, y, x], weight: a * b * c }
    })
}
