//! The table of GPU variants, and of the tuned kernels behind them.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::DType;
use purlin_core::internal::Variant;

use crate::stencil::AXES;

/// A way to make the steps on a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Algorithm {
    /// A 2-D star or box, one step to a launch: `tile2d.cuh`.
    Tuned,
    /// A kernel that is written for the places of the taps, on a grid of this rank, several steps to a launch.
    Fused(usize),
    /// `tiled.cu`, one step to a launch.
    Tiled,
    /// `tiled.cu`, several steps to a launch.
    FusedTiled,
    /// The factors of separable weights, each by the best of the others.
    AxisByAxis,
    /// A kernel that is written for the places of the taps or factors, one step to a launch.
    Generated,
    /// `general.cu`
    General,
}

pub(crate) const VARIANTS: &[Algorithm] = {
    use Algorithm::*;
    &[Tuned, Fused(1), Fused(2), Fused(3), Tiled, FusedTiled, AxisByAxis, Generated, General]
};

impl Algorithm {
    /// Whether it sums the factors of separable weights. Each that does gives bits of its own.
    pub(crate) fn sums_factors(self) -> bool {
        matches!(self, Self::AxisByAxis | Self::Generated)
    }
}

impl Variant for Algorithm {
    fn name(&self) -> &str {
        match self {
            Self::Tuned => "tuned-2d",
            Self::Fused(1) => "fused-1d",
            Self::Fused(2) => "fused-2d",
            Self::Fused(_) => "fused-3d",
            Self::Tiled => "tiled",
            Self::FusedTiled => "fused-tiled",
            Self::AxisByAxis => "axis-by-axis",
            Self::Generated => "generated",
            Self::General => "general",
        }
    }
}

/// The names of the GPU variants.
pub fn variant_names() -> Vec<&'static str> {
    VARIANTS.iter().map(Variant::name).collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// The places on the axes through the centre.
    Star,
    /// All places.
    Box,
    /// The star of radius 1, summed in flux form.
    Flux,
}

/// The places that a tuned kernel has weights for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub(crate) form: Form,
    pub(crate) radius: usize,
}

impl Pattern {
    pub(crate) fn has(&self, offset: [isize; AXES]) -> bool {
        offset.iter().all(|along| along.unsigned_abs() <= self.radius)
            && (self.form == Form::Box || offset.iter().filter(|&&along| along != 0).count() <= 1)
    }

    /// In row-major order.
    pub(crate) fn places(self) -> impl Iterator<Item = [isize; AXES]> {
        let radius = self.radius as isize;
        (-radius..=radius).flat_map(move |y| (-radius..=radius).map(move |x| [0, y, x])).filter(move |&at| self.has(at))
    }

    /// The warps a block for which `tile2d.cuh` is compiled, from the most on.
    pub(crate) fn tile_warps(&self, dtype: DType) -> &'static [usize] {
        if dtype == DType::F32 && self.form != Form::Box && self.radius <= 5 { &[4, 2] } else { &[4] }
    }

    pub(crate) fn tile_entry(&self, dtype: DType, warps: usize) -> String {
        format!("tile_{dtype}_{self}_w{warps}")
    }

    pub(crate) fn len(&self) -> usize {
        match self.form {
            Form::Star | Form::Flux => 4 * self.radius + 1,
            Form::Box => (2 * self.radius + 1).pow(2),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let form = match self.form {
            Form::Star => "star",
            Form::Box => "box",
            Form::Flux => "flux",
        };
        write!(f, "{form}2d_r{}", self.radius)
    }
}

/// The patterns that `tile2d.cuh` is built for.
pub(crate) fn tile_patterns() -> impl Iterator<Item = Pattern> + Clone {
    let up_to = |(form, widest)| (1..=widest).map(move |radius| Pattern { form, radius });
    [(Form::Star, 8), (Form::Box, 3), (Form::Flux, 1)].into_iter().flat_map(up_to)
}

/// The name of each entry point of the tuned kernels for `dtype`.
pub fn tuned_entries(dtype: DType) -> Vec<String> {
    let tiles = |pattern: Pattern| pattern.tile_warps(dtype).iter().map(move |&warps| pattern.tile_entry(dtype, warps));
    tile_patterns().flat_map(tiles).collect()
}
