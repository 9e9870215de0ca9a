//! Finite differences of expressions, at a spacing of 1.
#![forbid(unsafe_code)]

use super::expr::{Expr, Mistake};
use crate::presets::central_factors;

/// The sum of `weight * term(distance)` over the distances from 1 on, with the smallest terms first.
fn weighted(order: usize, weights: impl FnOnce(isize) -> Vec<f64>, term: impl Fn(isize) -> Expr) -> Expr {
    if !order.is_multiple_of(2) || !(2..=Expr::MAX_ORDER).contains(&order) {
        return Mistake::Order(order).into();
    }
    let terms = weights(order as isize / 2).into_iter().enumerate().rev();
    terms.map(|(index, weight)| weight * term(index as isize + 1)).sum()
}

/// Those of the differences across 1, 3, 5 and more cells, from Lagrange's polynomials at the half cells.
fn staggered_weights(radius: isize) -> Vec<f64> {
    let width = |distance: isize| (2 * distance - 1) as f64;
    let weight = |own: isize| {
        let others = (1..=radius).filter(|&other| other != own).map(|other| width(other).powi(2));
        others.map(|square| square / (square - width(own).powi(2))).product::<f64>() / width(own)
    };
    (1..=radius).map(weight).collect()
}

impl Expr {
    /// The first derivative along `axis`, by central differences of an even `order`.
    pub fn derivative(self, axis: usize, order: usize) -> Self {
        let weights = |radius| central_factors(radius).map(|(d, factor)| factor / (2 * d) as f64).collect();
        weighted(order, weights, |d| self.along(axis, d) - self.along(axis, -d))
    }

    /// The first derivative half a cell further along `axis`, as a staggered grid needs it. At order 2 it is
    /// `u[i + 1] - u[i]`.
    pub fn forward_derivative(self, axis: usize, order: usize) -> Self {
        weighted(order, staggered_weights, |d| self.along(axis, d) - self.along(axis, 1 - d))
    }

    /// The same half a cell back. At order 2 it is `u[i] - u[i - 1]`.
    pub fn backward_derivative(self, axis: usize, order: usize) -> Self {
        self.forward_derivative(axis, order).along(axis, -1)
    }

    /// The second derivative along `axis`, by central differences of an even `order`.
    pub fn second_derivative(self, axis: usize, order: usize) -> Self {
        self.second_derivatives(axis..=axis, order)
    }

    /// The sum of the second derivatives along all axes.
    pub fn laplacian(self, order: usize) -> Self {
        self.second_derivatives(0..=self.rank().unwrap_or(1).clamp(1, 3) - 1, order)
    }

    fn second_derivatives(self, axes: std::ops::RangeInclusive<usize>, order: usize) -> Self {
        let weights = |radius| central_factors(radius).map(|(d, factor)| factor / (d * d) as f64).collect::<Vec<_>>();
        let ring = |d: isize| axes.clone().flat_map(|axis| [self.along(axis, -d), self.along(axis, d)]).sum();
        let centre = weights(order.min(Self::MAX_ORDER) as isize / 2).iter().sum::<f64>();
        weighted(order, weights, ring) - 2.0 * axes.clone().count() as f64 * centre * self
    }
}
