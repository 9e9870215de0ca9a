//! The table of GPU variants, and of the tuned kernels behind them.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::DType;
use purlin_core::internal::Variant;

use crate::stencil::AXES;

/// A way to make the steps on a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Algorithm {
    /// A star or box of this rank, one step to a launch: `tile2d.cuh`, or `march.cuh` with one level.
    Tuned(usize),
    /// A star or box of this rank, several steps to a launch: `march.cuh`.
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
    &[Tuned(2), Tuned(3), Fused(2), Fused(3), Tiled, FusedTiled, AxisByAxis, Generated, General]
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
            Self::Tuned(2) => "tuned-2d",
            Self::Tuned(_) => "tuned-3d",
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
    pub(crate) rank: usize,
    pub(crate) radius: usize,
}

impl Pattern {
    pub(crate) fn has(&self, offset: [isize; AXES]) -> bool {
        offset.iter().all(|along| along.unsigned_abs() <= self.radius)
            && (self.form == Form::Box || offset.iter().filter(|&&along| along != 0).count() <= 1)
    }

    /// In row-major order.
    pub(crate) fn places(self) -> impl Iterator<Item = [isize; AXES]> {
        let (radius, depth) = (self.radius as isize, if self.rank == AXES { self.radius as isize } else { 0 });
        let plane = move |z| (-radius..=radius).flat_map(move |y| (-radius..=radius).map(move |x| [z, y, x]));
        (-depth..=depth).flat_map(plane).filter(move |&offset| self.has(offset))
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
            Form::Star | Form::Flux => 2 * self.radius * self.rank + 1,
            Form::Box => (2 * self.radius + 1).pow(self.rank as u32),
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
        write!(f, "{form}{}d_r{}", self.rank, self.radius)
    }
}

/// An entry point of `march.cuh`, with the template's arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MarchKernel {
    pub(crate) pattern: Pattern,
    pub(crate) levels: usize,
    pub(crate) warps: usize,
    pub(crate) rows: usize,
    pub(crate) ahead: usize,
    /// How many blocks an SM's registers hold.
    pub(crate) blocks: usize,
    pub(crate) has_f64: bool,
}

impl MarchKernel {
    pub(crate) fn entry(&self, dtype: DType) -> String {
        let Self { pattern, levels, warps, rows, ahead, blocks, .. } = self;
        format!("march_{dtype}_{pattern}_l{levels}_{warps}x{rows}_a{ahead}_b{blocks}")
    }

    const fn f32_only(self) -> Self {
        Self { has_f64: false, ..self }
    }
}

const fn march(form: Form, [rank, radius, levels, warps, rows, ahead, blocks]: [usize; 7]) -> MarchKernel {
    MarchKernel { pattern: Pattern { form, rank, radius }, levels, warps, rows, ahead, blocks, has_f64: true }
}

/// The patterns that `tile2d.cuh` is built for.
pub(crate) fn tile_patterns() -> impl Iterator<Item = Pattern> + Clone {
    let up_to = |(form, widest)| (1..=widest).map(move |radius| Pattern { form, rank: 2, radius });
    [(Form::Star, 8), (Form::Box, 3), (Form::Flux, 1)].into_iter().flat_map(up_to)
}

/// The name of each entry point of the tuned kernels for `dtype`.
pub fn tuned_entries(dtype: DType) -> Vec<String> {
    let marching = MARCH_KERNELS.iter().filter(|kernel| kernel.has_f64 || dtype == DType::F32);
    let tiles = |pattern: Pattern| pattern.tile_warps(dtype).iter().map(move |&warps| pattern.tile_entry(dtype, warps));
    tile_patterns().flat_map(tiles).chain(marching.map(|kernel| kernel.entry(dtype))).collect()
}

/// The shapes are the fastest that were timed on an H100, of those whose sums fit in registers.
pub(crate) const MARCH_KERNELS: &[MarchKernel] = &[
    march(Form::Star, [3, 1, 1, 8, 2, 3, 2]),
    march(Form::Star, [3, 2, 1, 8, 2, 4, 1]),
    march(Form::Star, [3, 3, 1, 8, 2, 4, 1]),
    march(Form::Star, [3, 4, 1, 8, 2, 3, 1]),
    march(Form::Box, [3, 1, 1, 8, 2, 3, 2]),
    march(Form::Star, [2, 1, 4, 4, 1, 6, 4]).f32_only(),
    march(Form::Star, [2, 1, 8, 4, 1, 6, 3]),
    march(Form::Star, [2, 2, 4, 4, 1, 6, 3]),
    march(Form::Star, [2, 3, 3, 4, 1, 6, 3]).f32_only(),
    march(Form::Star, [2, 4, 3, 4, 1, 6, 2]),
    march(Form::Star, [2, 5, 2, 4, 1, 6, 3]).f32_only(),
    march(Form::Star, [2, 6, 2, 4, 1, 6, 2]).f32_only(),
    march(Form::Star, [2, 7, 2, 4, 1, 6, 2]).f32_only(),
    march(Form::Star, [2, 8, 2, 4, 1, 6, 2]).f32_only(),
    march(Form::Box, [2, 1, 6, 4, 1, 6, 3]),
    march(Form::Box, [2, 2, 3, 4, 1, 6, 3]).f32_only(),
    march(Form::Star, [3, 1, 3, 8, 3, 2, 1]),
    march(Form::Star, [3, 2, 2, 8, 3, 2, 1]).f32_only(),
    march(Form::Box, [3, 1, 2, 8, 4, 2, 1]).f32_only(),
    march(Form::Flux, [3, 1, 1, 8, 2, 3, 2]).f32_only(),
    march(Form::Flux, [3, 1, 1, 8, 2, 4, 1]),
    march(Form::Flux, [2, 1, 4, 4, 1, 6, 3]).f32_only(),
    march(Form::Flux, [2, 1, 8, 4, 1, 7, 2]),
    march(Form::Flux, [3, 1, 3, 8, 3, 4, 1]),
];
