//! Sources and receivers at points between cells.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::{Memory, element_count, invalid, too_large};
use purlin_core::{AnyDevice, DType, Result};

use super::run::Domain;
use crate::stencil::round_to;

/// A cell beside a point, and its share of that by linear interpolation.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Corner {
    /// Shot, plane, row and column.
    pub(crate) cell: [usize; 4],
    pub(crate) point: usize,
    /// Rounded to the element type, and not zero.
    pub(crate) weight: f64,
}

/// One set. What sources add to a cell, and what a receiver reads, is summed by fused multiply-adds in the corners' order.
#[derive(Debug)]
pub(crate) struct Points {
    pub(crate) count: usize,
    /// In the order of their points.
    pub(crate) corners: Vec<Corner>,
    /// `[steps, count]` elements: the sources' time series, or the receivers' record.
    pub(crate) series: Memory,
    pub(crate) steps: usize,
    /// The run's step that the first row belongs to.
    pub(crate) first_step: u64,
}

impl Points {
    /// It keeps the corners' count within 32 bits.
    const MOST: usize = 1 << 24;

    /// How many points have these coordinates.
    pub(super) fn count(domain: &Domain, coordinates: &[f64]) -> Result<usize> {
        let axes = domain.shape().len();
        match coordinates.len() / axes {
            count if count * axes != coordinates.len() => {
                let expected = format_args!("a multiple of {axes}, with one for each axis of a field");
                Err(invalid("the number of coordinates", coordinates.len(), expected))
            }
            count if count > Self::MOST => Err(too_large("the number of points", count, Self::MOST)),
            count => Ok(count),
        }
    }

    /// With a series of zeros.
    pub(super) fn new(
        device: &AnyDevice,
        dtype: DType,
        domain: &Domain,
        coordinates: &[f64],
        (first_step, steps): (u64, usize),
    ) -> Result<Self> {
        let (count, mut corners) = (Self::count(domain, coordinates)?, Vec::new());
        for (point, position) in coordinates.chunks(domain.shape().len()).enumerate() {
            for (cell, weight) in cells_around(domain, position)? {
                corners.push(Corner { cell, point, weight: round_to(dtype, "a point's weight", weight)? });
            }
        }
        corners.retain(|corner| corner.weight != 0.0);
        let bytes = element_count("the time series", &[steps, count])? * dtype.size_bytes();
        Ok(Self { count, corners, series: Memory::zeroed(device, bytes)?, steps, first_step })
    }

    /// The rows that the series has for `count` of a run's steps, from `step` on.
    pub(crate) fn rows(&self, step: u64, count: usize) -> Range<usize> {
        self.row(step).map_or(0..0, |first| first..self.steps.min(first + count))
    }

    /// The row of the series for a run's step, unless it has ended.
    pub(crate) fn row(&self, step: u64) -> Option<usize> {
        usize::try_from(step - self.first_step).ok().filter(|&row| row < self.steps)
    }
}

fn cells_around(domain: &Domain, position: &[f64]) -> Result<Vec<([usize; 4], f64)>> {
    let (shape, mut cells) = (domain.shape(), vec![([0; 4], 1.0)]);
    for (index, (&at, &size)) in position.iter().zip(&shape).enumerate() {
        let is_shot = domain.batch.is_some() && index == 0;
        if !(0.0..=size as f64 - 1.0).contains(&at) || is_shot && at.fract() != 0.0 {
            let kind = if is_shot { "a whole shot" } else { "within the grid," };
            let expected = format_args!("{kind} from 0 to {} in coordinate {index}", size as f64 - 1.0);
            return Err(invalid("a point", format_args!("{position:?}"), expected));
        }
        let axis = if is_shot { 0 } else { 4 + index - shape.len() };
        let sides = [(at as usize, 1.0 - at.fract()), (at as usize + 1, at.fract())];
        let split = |(mut cell, weight): ([usize; 4], f64)| {
            sides.map(|(place, share)| {
                cell[axis] = place;
                (cell, weight * share)
            })
        };
        cells = cells.into_iter().flat_map(split).collect();
    }
    Ok(cells)
}
