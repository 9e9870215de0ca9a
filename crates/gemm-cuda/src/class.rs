//! What a class of kernels tells the planner and the launcher. Each module of `classes` is one.

use std::fmt;

use purlin_core::internal::{Fatbin, UntypedKernel};
use purlin_core::{GpuInfo, Result};

use crate::cost::{Demand, Figures, Table};
use crate::cut::Cut;
use crate::matrix::Addresses;
use crate::mirrored::factors::Factors;
use crate::problem::Arithmetic::{self, Bf16, F16, Split, Tf32};
use crate::problem::Problem;
use crate::search::Search;

pub(crate) const ALL: &[Arithmetic] = &[Split, Tf32, F16, Bf16];
pub(crate) const F32: &[Arithmetic] = &[Split, Tf32];
pub(crate) const HALF: &[Arithmetic] = &[F16, Bf16];

/// Why a variant cannot take a problem.
pub(crate) type Obstacle = &'static str;

/// One algorithm, with its own kernel source.
#[derive(Debug)]
pub struct Class {
    pub name: &'static str,
    pub variants: &'static [Variant],
    pub(crate) units: Units,
    /// Other operands are copied first, or go to the fallback. For f32 it also reads W split.
    pub(crate) needs_aligned_rows: bool,
    pub(crate) convolves: Convolves,
    /// Offers the search each tiling of its variant that is worth costing.
    pub(crate) offer: fn(&mut Search<'_>) -> Result<(), Obstacle>,
}

/// What a class can do for convolutions. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Convolves {
    Matrices,
    Windows,
    /// Also a spread Y, and windows whose pixels are K.
    AllPasses,
}

/// What multiplies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Units {
    Fma,
    /// `mma.sync`. f32 is split into two tf32 parts.
    MmaOnTf32,
    /// The same, but the FMA units under `Strict`.
    MmaOnTf32OrFma,
    /// `mma.sync`. f32 is split into two f16 parts.
    MmaOnF16,
    Wgmma,
}

impl Class {
    pub fn uses_tensor_cores(&self) -> bool {
        self.units != Units::Fma
    }
}

/// One compiled tile of a class.
#[derive(Debug, PartialEq, Eq)]
pub struct Variant {
    pub name: &'static str,
    /// The most rows and the columns of Y that a block takes at a time; for `thin-*`, a warp.
    pub(crate) tile: [usize; 2],
    /// The kinds of operand for which it is compiled.
    pub takes: &'static [Arithmetic],
}

macro_rules! variant {
    ($class:literal, $rows:literal x $columns:literal, $takes:expr) => {
        $crate::class::Variant {
            name: concat!($class, "-", $rows, "x", $columns),
            tile: [$rows, $columns],
            takes: $takes,
        }
    };
}
pub(crate) use variant;

/// A class's free choices within a variant. It prints them as `,name=value`.
pub(crate) trait Tiling: fmt::Debug + fmt::Display + Send + Sync + 'static {
    /// What the main kernel asks of the busiest SM.
    fn demand(&self, figures: &Figures<'_>, table: &Table) -> Demand;

    /// Where the kernel is, and the word for its types in its name.
    fn source(&self, problem: &Problem) -> (&'static Fatbin, &'static str);

    /// The rows of tiles that are in flight together.
    fn band(&self) -> usize;

    /// Whether the kernel can read those of the operands that are not copied.
    fn takes(&self, _cut: &Cut, _operands: &Addresses) -> bool {
        true
    }

    /// Queues the kernel.
    ///
    /// # Safety
    /// `kernel` is the one that [`Self::source`] names, and this tiling was offered with `cut`. `factors` are valid
    /// operands of its problem on the kernel's stream, which this tiling [takes](Self::takes).
    unsafe fn launch(&self, kernel: &UntypedKernel, cut: &Cut, factors: Factors) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { kernel.launch(&cut.launch, &factors) }
    }

    /// More about the launch, for people.
    fn describe(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

/// The tensor cores' multiply-adds for each SM and cycle, in f16.
fn tensor_rate(card: &GpuInfo) -> f64 {
    card.peak_tensor_flops() / (2e6 * f64::from(card.sms) * f64::from(card.sm_clock_mhz))
}

impl Units {
    /// An SM's most multiply-adds of `problem` in a cycle.
    pub(crate) fn rate(self, problem: &Problem, card: &GpuInfo) -> f64 {
        /// Later cards reach their full rate only by instructions of their own.
        const MOST_BY_MMA: f64 = 1280.0;
        let products = match (self, problem.arithmetic()) {
            (Self::Fma, _) => None,
            (Self::MmaOnTf32OrFma, _) if problem.precision == purlin_layer::Precision::Strict => None,
            (_, F16 | Bf16) => Some(1.0),
            (_, Tf32) => Some(2.0),
            (Self::MmaOnF16 | Self::Wgmma, Split) => Some(3.0),
            (_, Split) => Some(6.0),
        };
        match products {
            Some(products) if self == Self::Wgmma => tensor_rate(card) / products,
            Some(products) => tensor_rate(card).min(MOST_BY_MMA) / products,
            None => card.peak_f32_flops() / (2e6 * f64::from(card.sms) * f64::from(card.sm_clock_mhz)),
        }
    }
}
