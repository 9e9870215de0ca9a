//! The table of GPU variants.
#![forbid(unsafe_code)]

use purlin_core::internal::{Fatbin, fatbin};

static GENERAL_FATBIN: Fatbin = fatbin!("general");
static DIRECT_FATBIN: Fatbin = fatbin!("direct");

/// A class of kernels, which the planner knows how to schedule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// Any problem, on any views.
    General,
    /// Few input channels, whose windows stay in registers.
    Direct,
}

#[derive(Debug)]
pub(crate) struct Variant {
    name: &'static str,
    pub(crate) class: Class,
    pub(crate) fatbin: &'static Fatbin,
}

impl purlin_core::internal::Variant for Variant {
    fn name(&self) -> &str {
        self.name
    }
}

pub(crate) static VARIANTS: [Variant; 2] = [
    Variant { name: "general", class: Class::General, fatbin: &GENERAL_FATBIN },
    Variant { name: "direct-3x3", class: Class::Direct, fatbin: &DIRECT_FATBIN },
];

/// The names by which GPU variants can be forced.
pub fn variant_names() -> Vec<&'static str> {
    VARIANTS.iter().map(|variant| variant.name).collect()
}

/// What `direct.cu` was compiled for.
pub(crate) mod direct {
    pub(crate) const FILTER_SIZE: usize = 3;
    pub(crate) const TILE_COLUMNS: usize = 2;
    pub(crate) const MAX_THREADS: usize = 512;
    pub(crate) const MAX_BLOCK_FILTERS: usize = 64;

    /// The rows of a thread's tile, if there is an entry point for this many channels a group and this stride.
    pub(crate) fn tile_rows(channels: usize, stride: usize) -> Option<usize> {
        match (channels, stride) {
            (1..=3, 1) | (1, 2) => Some(4),
            (4, 1) | (2..=3, 2) => Some(2),
            (4, 2) => Some(1),
            _ => None,
        }
    }
}
