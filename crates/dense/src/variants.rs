//! The table of GPU variants, which the planner, the tests and the benchmarks all read.
#![forbid(unsafe_code)]

use purlin_core::DType;
use purlin_core::internal::{Fatbin, fatbin};
use purlin_matmul::Precision;

use crate::problem::Problem;

/// What the tensor cores multiply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    /// f32, split into two parts.
    Split,
    Tf32,
    F16,
    Bf16,
}

impl Arithmetic {
    pub(crate) fn of(problem: &Problem) -> Self {
        match (problem.dtype, problem.precision) {
            (DType::F16, _) => Self::F16,
            (DType::BF16, _) => Self::Bf16,
            (_, Precision::Tf32) => Self::Tf32,
            _ => Self::Split,
        }
    }

    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// Values of K a stage.
    pub(crate) fn depth(self) -> usize {
        if self == Self::Tf32 { 32 } else { 64 }
    }

    /// The bytes of one row of a stage.
    pub(crate) fn stage_row_bytes(self) -> usize {
        if self == Self::Split { 256 } else { 128 }
    }
}

/// A variant's algorithm. The `.cu` or `.cuh` file of the same name explains it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Fma,
    Direct {
        max_warps: usize,
    },
    Mma,
    Wgmma,
    /// `block` is the batch rows, neurons and channels a thread. `fixed` is `[batch, channels, neurons]`.
    Channel {
        block: [usize; 3],
        fixed: Option<[usize; 3]>,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Variant {
    pub(crate) name: &'static str,
    pub(crate) class: Class,
    /// The most rows and the columns of Y that a block takes at a time.
    pub(crate) tile: [usize; 2],
    /// The kinds of operand for which it is compiled.
    pub(crate) takes: &'static [Arithmetic],
}

impl purlin_core::internal::Variant for Variant {
    fn name(&self) -> &str {
        self.name
    }
}

use Arithmetic::{Bf16, F16, Split, Tf32};

const ALL: &[Arithmetic] = &[Split, Tf32, F16, Bf16];
const F32: &[Arithmetic] = &[Split, Tf32];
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

macro_rules! channel {
    ($b:literal x $m:literal x $o:literal, $suffix:literal, $fixed:expr) => {
        Variant {
            name: concat!("channel-", $b, "x", $m, "x", $o, $suffix),
            class: Class::Channel { block: [$b, $m, $o], fixed: $fixed },
            tile: [1, 1],
            takes: F32,
        }
    };
}

macro_rules! table {
    ([$($variant:expr,)*], channel blocks [$($b:literal x $m:literal x $o:literal),*]) => {
        &[$($variant,)* $(
            channel!($b x $m x $o, "", None),
            channel!($b x $m x $o, "-200x20x32", Some([200, 20, 32])),
            channel!($b x $m x $o, "-200x52x48", Some([200, 52, 48])),
        )*]
    };
}

pub(crate) static VARIANTS: &[Variant] = table!([
    Variant { name: "general", class: Class::Fma, tile: [64, 64], takes: ALL },
    tiled!("fma", Class::Fma, 128 x 128, F32),
    tiled!("direct", Class::Direct { max_warps: 16 }, 8 x 16, ALL),
    tiled!("direct", Class::Direct { max_warps: 16 }, 8 x 32, ALL),
    tiled!("direct", Class::Direct { max_warps: 16 }, 16 x 16, ALL),
    tiled!("direct", Class::Direct { max_warps: 8 }, 16 x 32, ALL),
    tiled!("direct", Class::Direct { max_warps: 8 }, 32 x 32, ALL),
    tiled!("direct", Class::Direct { max_warps: 8 }, 24 x 48, ALL),
    tiled!("mma", Class::Mma, 128 x 64, &[Split, F16, Bf16]),
    tiled!("mma", Class::Mma, 128 x 128, &[Tf32]),
    tiled!("mma", Class::Mma, 256 x 128, HALF),
    tiled!("wgmma", Class::Wgmma, 128 x 32, ALL),
    tiled!("wgmma", Class::Wgmma, 128 x 48, HALF),
    tiled!("wgmma", Class::Wgmma, 128 x 64, ALL),
    tiled!("wgmma", Class::Wgmma, 128 x 80, HALF),
    tiled!("wgmma", Class::Wgmma, 128 x 96, &[Split, F16, Bf16]),
    tiled!("wgmma", Class::Wgmma, 128 x 128, ALL),
    tiled!("wgmma", Class::Wgmma, 128 x 144, &[Split, F16, Bf16]),
    tiled!("wgmma", Class::Wgmma, 128 x 192, &[Tf32, F16, Bf16]),
    tiled!("wgmma", Class::Wgmma, 128 x 256, HALF),
    tiled!("wgmma", Class::Wgmma, 256 x 48, HALF),
    tiled!("wgmma", Class::Wgmma, 256 x 64, HALF),
    tiled!("wgmma", Class::Wgmma, 256 x 96, HALF),
    tiled!("wgmma", Class::Wgmma, 256 x 128, HALF),
], channel blocks [1 x 1 x 1, 4 x 1 x 1, 2 x 1 x 2, 4 x 1 x 2, 4 x 1 x 4, 4 x 2 x 4, 8 x 2 x 4]);

static FMA: Fatbin = fatbin!("fma_product");
static MMA: Fatbin = fatbin!("mma_product");
static CHANNEL: Fatbin = fatbin!("channel_layer");
/// In the order of [`Arithmetic`].
static WGMMA: [Fatbin; 4] =
    [fatbin!("wgmma_f32_sm90"), fatbin!("wgmma_tf32_sm90"), fatbin!("wgmma_f16_sm90"), fatbin!("wgmma_bf16_sm90")];
static DIRECT: [Fatbin; 3] = [fatbin!("direct_f32"), fatbin!("direct_f16"), fatbin!("direct_bf16")];

impl Variant {
    /// Where the kernel is, and its name.
    pub(crate) fn entry(&self, arithmetic: Arithmetic) -> (&'static Fatbin, String) {
        let (index, [rows, columns]) = (arithmetic as usize, self.tile);
        let entry = |prefix: &str, types: [&str; 4]| format!("{prefix}_{}_{rows}x{columns}", types[index]);
        match self.class {
            Class::Fma => (&FMA, entry("fma", ["f32", "f32", "half", "half"])),
            Class::Direct { .. } => (&DIRECT[index.saturating_sub(1)], entry("direct", ["f32", "f32", "f16", "bf16"])),
            Class::Mma => (&MMA, entry("mma", ["f32", "tf32", "f16", "bf16"])),
            Class::Wgmma => (&WGMMA[index], entry("wgmma", ["f32", "tf32", "f16", "bf16"])),
            Class::Channel { .. } => (&CHANNEL, self.name.replace('-', "_")),
        }
    }
}

/// The names of the GPU variants.
pub fn variant_names() -> impl Iterator<Item = &'static str> {
    VARIANTS.iter().map(|variant| variant.name)
}
