//! The table of GPU variants, which the planner, the tests and the benchmarks all read.
#![forbid(unsafe_code)]

use crate::Precision;
use purlin_core::DType;
use purlin_core::internal::{Fatbin, fatbin};

use crate::engine::problem::Problem;

/// What the tensor cores multiply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    /// f32, split into two parts.
    Split,
    Tf32,
    F16,
    Bf16,
}

impl Arithmetic {
    pub fn of(problem: &Problem) -> Self {
        match (problem.dtype, problem.precision) {
            (DType::F16, _) => Self::F16,
            (DType::BF16, _) => Self::Bf16,
            (_, Precision::Tf32) => Self::Tf32,
            _ => Self::Split,
        }
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// Values of K a stage.
    pub fn depth(self) -> usize {
        if self == Self::Tf32 { 32 } else { 64 }
    }

    /// The bytes of one row of a stage.
    pub fn stage_row_bytes(self) -> usize {
        if self == Self::Split { 256 } else { 128 }
    }
}

/// A variant's algorithm. The `.cu` or `.cuh` file of the same name explains it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Fma,
    Dot,
    Stream,
    Direct { max_warps: usize },
    Small,
    Thin,
    Strided { warps: usize },
    Mma,
    Wgmma,
}

impl Class {
    pub fn uses_tensor_cores(self) -> bool {
        !matches!(self, Self::Fma | Self::Dot | Self::Stream)
    }

    pub fn needs_aligned_rows(self) -> bool {
        matches!(self, Self::Small | Self::Mma | Self::Wgmma)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Variant {
    pub name: &'static str,
    pub class: Class,
    /// The most rows and the columns of Y that a block takes at a time; for `thin-*`, a warp.
    pub tile: [usize; 2],
    /// The kinds of operand for which it is compiled.
    pub takes: &'static [Arithmetic],
}

impl purlin_core::internal::Variant for Variant {
    fn name(&self) -> &str {
        self.name
    }
}

use Arithmetic::{Bf16, F16, Split, Tf32};

const ALL: &[Arithmetic] = &[Split, Tf32, F16, Bf16];
const F32: &[Arithmetic] = &[Split, Tf32];
const NOT_TF32: &[Arithmetic] = &[Split, F16, Bf16];
const UNSPLIT: &[Arithmetic] = &[Tf32, F16, Bf16];
const HALF: &[Arithmetic] = &[F16, Bf16];

macro_rules! tiled {
    ($prefix:literal, $class:expr, $rows:literal x $columns:literal, $takes:expr) => {
        Variant {
            name: concat!($prefix, "-", $rows, "x", $columns),
            class: $class,
            tile: [$rows, $columns],
            takes: $takes,
        }
    };
}

pub static VARIANTS: &[Variant] = &[
    tiled!("fma", Class::Fma, 64 x 64, ALL),
    tiled!("fma", Class::Fma, 128 x 128, F32),
    tiled!("dot", Class::Dot, 1 x 1, ALL),
    tiled!("dot", Class::Dot, 1 x 4, F32),
    tiled!("dot", Class::Dot, 1 x 8, HALF),
    tiled!("stream", Class::Stream, 1 x 4, F32),
    tiled!("stream", Class::Stream, 2 x 4, F32),
    tiled!("stream", Class::Stream, 4 x 4, F32),
    tiled!("stream", Class::Stream, 4 x 1, F32),
    tiled!("direct", Class::Direct { max_warps: 16 }, 8 x 16, ALL),
    tiled!("direct", Class::Direct { max_warps: 16 }, 16 x 16, ALL),
    tiled!("direct", Class::Direct { max_warps: 8 }, 16 x 32, ALL),
    tiled!("small", Class::Small, 16 x 32, &[Split]),
    tiled!("small", Class::Small, 16 x 64, &[Split]),
    tiled!("thin", Class::Thin, 16 x 32, ALL),
    tiled!("thin", Class::Thin, 16 x 64, ALL),
    tiled!("strided", Class::Strided { warps: 1 }, 32 x 32, ALL),
    tiled!("strided", Class::Strided { warps: 2 }, 64 x 32, ALL),
    tiled!("strided", Class::Strided { warps: 4 }, 64 x 64, ALL),
    tiled!("strided", Class::Strided { warps: 4 }, 64 x 128, ALL),
    tiled!("strided", Class::Strided { warps: 8 }, 128 x 128, HALF),
    tiled!("mma", Class::Mma, 128 x 64, NOT_TF32),
    tiled!("mma", Class::Mma, 128 x 128, &[Tf32]),
    tiled!("mma", Class::Mma, 256 x 128, HALF),
    tiled!("wgmma", Class::Wgmma, 128 x 32, ALL),
    tiled!("wgmma", Class::Wgmma, 128 x 48, NOT_TF32),
    tiled!("wgmma", Class::Wgmma, 128 x 64, ALL),
    tiled!("wgmma", Class::Wgmma, 128 x 80, NOT_TF32),
    tiled!("wgmma", Class::Wgmma, 128 x 96, ALL),
    tiled!("wgmma", Class::Wgmma, 128 x 112, HALF),
    tiled!("wgmma", Class::Wgmma, 128 x 128, ALL),
    tiled!("wgmma", Class::Wgmma, 128 x 144, HALF),
    tiled!("wgmma", Class::Wgmma, 128 x 160, UNSPLIT),
    tiled!("wgmma", Class::Wgmma, 128 x 176, HALF),
    tiled!("wgmma", Class::Wgmma, 128 x 192, UNSPLIT),
    tiled!("wgmma", Class::Wgmma, 128 x 208, HALF),
    tiled!("wgmma", Class::Wgmma, 128 x 224, HALF),
    tiled!("wgmma", Class::Wgmma, 128 x 240, HALF),
    tiled!("wgmma", Class::Wgmma, 128 x 256, UNSPLIT),
    tiled!("wgmma", Class::Wgmma, 192 x 64, HALF),
    tiled!("wgmma", Class::Wgmma, 192 x 96, HALF),
    tiled!("wgmma", Class::Wgmma, 192 x 128, HALF),
    tiled!("wgmma", Class::Wgmma, 192 x 160, HALF),
    tiled!("wgmma", Class::Wgmma, 192 x 192, HALF),
];

static FMA: Fatbin = fatbin!("fma_product");
static DOT: Fatbin = fatbin!("dot_product");
static STREAM: Fatbin = fatbin!("stream_product");
static SMALL: Fatbin = fatbin!("small_product");
static MMA: Fatbin = fatbin!("mma_product");

/// In the order of [`Arithmetic`].
static WGMMA: [Fatbin; 4] =
    [fatbin!("wgmma_f32_sm90"), fatbin!("wgmma_tf32_sm90"), fatbin!("wgmma_f16_sm90"), fatbin!("wgmma_bf16_sm90")];
static STRIDED: [Fatbin; 4] =
    [fatbin!("strided_f32"), fatbin!("strided_tf32"), fatbin!("strided_f16"), fatbin!("strided_bf16")];
static DIRECT: [Fatbin; 3] = [fatbin!("direct_f32"), fatbin!("direct_f16"), fatbin!("direct_bf16")];
static THIN: [Fatbin; 3] = [fatbin!("thin_f32"), fatbin!("thin_f16"), fatbin!("thin_bf16")];

impl Variant {
    pub fn takes_windows(&self) -> bool {
        matches!(self.class, Class::Fma | Class::Thin | Class::Mma | Class::Wgmma)
    }

    /// Where the kernel is, and its name.
    pub fn entry(&self, problem: &Problem) -> (&'static Fatbin, String) {
        let (index, [rows, columns]) = (Arithmetic::of(problem) as usize, self.tile);
        let entry = |prefix: &str, types: [&str; 4]| format!("{prefix}_{}_{rows}x{columns}", types[index]);
        let windowed = |prefix: &str| format!("{prefix}{}", if problem.window.is_some() { "_windows" } else { "" });
        match self.class {
            Class::Fma => (&FMA, entry(&windowed("fma"), ["f32", "f32", "half", "half"])),
            Class::Direct { .. } => (&DIRECT[index.saturating_sub(1)], entry("direct", ["f32", "f32", "f16", "bf16"])),
            Class::Thin => (&THIN[index.saturating_sub(1)], entry(&windowed("thin"), ["f32", "f32", "f16", "bf16"])),
            Class::Dot => (&DOT, entry("dot", ["f32", "f32", "f16", "bf16"])),
            Class::Stream => (&STREAM, entry("stream", ["f32"; 4])),
            Class::Small => (&SMALL, entry("small", ["f32"; 4])),
            Class::Strided { .. } => (&STRIDED[index], entry("strided", ["f32", "tf32", "f16", "bf16"])),
            Class::Mma => (&MMA, entry("mma", ["f32", "tf32", "f16", "bf16"])),
            Class::Wgmma => (&WGMMA[index], entry("wgmma", ["f32", "tf32", "f16", "bf16"])),
        }
    }
}
