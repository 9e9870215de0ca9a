//! What a caller can ask of a planner, and the choice among a family's variants.
#![forbid(unsafe_code)]

use std::fmt::Display;

use crate::error::{Error, Result, invalid, not_one_of};
use crate::gpu::info::GpuInfo;
use crate::tuning::Tuning;

/// Choices for making a plan. The default lets the planner choose, and the plan own its scratch.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct PlanOptions {
    variant: Option<String>,
    pub(crate) caller_scratch: bool,
    launch: FreeLaunch,
    rank: Option<usize>,
    tuning: Option<Tuning>,
}

impl PlanOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Forces the kernel variant of this name. Planning fails if it cannot take the problem.
    ///
    /// Variants may come and go between releases.
    pub fn variant(mut self, name: impl Into<String>) -> Self {
        self.variant = Some(name.into());
        self
    }

    /// The plan allocates no scratch. Each run is then given the plan's `scratch_bytes`, whatever they hold.
    pub fn caller_scratch(mut self) -> Self {
        self.caller_scratch = true;
        self
    }

    /// The plan takes the schedule that `tuning` holds for its problem, if any, and its `tune` notes the result there.
    ///
    /// A forced variant overrides it. Planning fails if this release no longer has that schedule.
    pub fn tuning(mut self, tuning: &Tuning) -> Self {
        self.tuning = Some(tuning.clone());
        self
    }
}

/// The launch of a variant that is right with any. What is left out is the variant's choice.
#[derive(Debug, Clone, Copy, Default)]
pub struct FreeLaunch {
    /// Warps a block.
    pub warps: Option<u32>,
    /// Blocks in the grid.
    pub blocks: Option<u32>,
}

impl FreeLaunch {
    /// The launch that `options` ask for.
    pub fn of(options: &PlanOptions) -> Self {
        options.launch
    }

    /// Options that ask for this launch.
    pub fn options(self) -> PlanOptions {
        PlanOptions { launch: self, ..PlanOptions::new() }
    }
}

/// Options that ask for the schedule which the cost model puts in this place. The cheapest has rank 0.
pub fn with_rank(rank: usize) -> PlanOptions {
    PlanOptions { rank: Some(rank), ..PlanOptions::new() }
}

/// The schedule that `options` name by its rank or through a tuning, if they do.
///
/// `ranked` gives all, from the cheapest on. The problem and each schedule print as tunings store them.
pub fn choose_listed<S: Display>(
    options: &PlanOptions,
    card: &GpuInfo,
    problem: &dyn Display,
    ranked: impl FnOnce() -> Vec<S>,
) -> Result<Option<S>> {
    if let Some(rank) = options.rank {
        let schedules = ranked();
        let too_high = invalid("the rank", rank, format_args!("less than {}", schedules.len()));
        return schedules.into_iter().nth(rank).ok_or(too_high).map(Some);
    }
    let Some(tuning) = options.tuning.as_ref().filter(|_| options.variant.is_none()) else { return Ok(None) };
    let Some(saved) = tuning.recall(card, &problem.to_string())? else { return Ok(None) };
    let stale = || {
        let found = format_args!("stale: this release has no schedule {saved} for {problem}");
        invalid("the tuning", found, "made again")
    };
    ranked().into_iter().find(|schedule| schedule.to_string() == saved).ok_or_else(stale).map(Some)
}

/// Notes the result of `tune` in the tuning that `options` hold, if any.
pub fn remember(options: &PlanOptions, card: &GpuInfo, problem: &dyn Display, schedule: &dyn Display) -> Result<()> {
    options.tuning.as_ref().map_or(Ok(()), |tuning| tuning.note(card, problem.to_string(), schedule.to_string()))
}

/// A row of a family's table of variants.
pub trait Variant {
    /// The name by which it can be forced.
    fn name(&self) -> &str;
}

/// The name that `options` force, if any.
pub fn forced_variant(options: &PlanOptions) -> Option<&str> {
    options.variant.as_deref()
}

/// The refusal of a variant that was forced.
pub fn unsuitable(variant: &str, reason: String) -> Error {
    Error::UnsuitableVariant { variant: variant.into(), reason }
}

/// The name of each family's one variant on the CPU.
pub const CPU_VARIANT: &str = "cpu";

/// Refuses `options` that force another variant than the CPU's. `gpu_names` gives those of the family's others.
pub fn check_cpu_variant<N>(options: &PlanOptions, gpu_names: impl FnOnce() -> N) -> Result<()>
where
    N: IntoIterator<Item = &'static str>,
{
    match forced_variant(options) {
        None | Some(CPU_VARIANT) => Ok(()),
        Some(name) if gpu_names().into_iter().any(|known| known == name) => {
            Err(unsuitable(name, "it needs a GPU".into()))
        }
        Some(name) => Err(invalid("variant", format_args!("{name:?}"), format_args!("{CPU_VARIANT} on the CPU"))),
    }
}

/// The schedule of the variant that `options` force, if they do. `schedule` may give the reason why there is none.
pub fn forced_schedule<'n, S, Reason: Into<String>>(
    options: &PlanOptions,
    names: impl IntoIterator<Item = &'n str>,
    schedule: impl FnOnce(&str) -> std::result::Result<S, Reason>,
) -> Result<Option<S>> {
    let Some(name) = forced_variant(options) else { return Ok(None) };
    let names: Vec<_> = names.into_iter().collect();
    if name == CPU_VARIANT {
        Err(unsuitable(name, "it does not run on a GPU".into()))
    } else if names.contains(&name) {
        schedule(name).map(Some).map_err(|reason| unsuitable(name, reason.into()))
    } else {
        Err(not_one_of("variant", name, names))
    }
}

/// The refusal of a problem for which no variant has a schedule.
pub fn no_variant() -> Error {
    Error::Unavailable { reason: "no variant can run this here".into() }
}

/// The forced variant's schedule, or else the one of least cost; of equals, the first in `table`.
///
/// `schedule` returns a variant's cost and schedule, or the reason why it cannot take the problem.
pub fn choose_variant<'t, V: Variant, S>(
    table: &'t [V],
    options: &PlanOptions,
    schedule: impl Fn(&'t V) -> std::result::Result<(f64, S), String>,
) -> Result<S> {
    let named = |name: &str| table.iter().find(|variant| variant.name() == name).map_or(Err(String::new()), &schedule);
    let cheapest = || table.iter().filter_map(|variant| schedule(variant).ok()).min_by(|a, b| a.0.total_cmp(&b.0));
    let chosen = forced_schedule(options, table.iter().map(V::name), named)?.or_else(cheapest);
    chosen.map(|(_, schedule)| schedule).ok_or_else(no_variant)
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Variant for &str {
        fn name(&self) -> &str {
            self
        }
    }

    #[test]
    fn a_variant_of_the_other_device_is_unsuitable_and_an_unknown_one_invalid() {
        let forcing = |name: &str| PlanOptions::new().variant(name);
        let on_cpu = |name| check_cpu_variant(&forcing(name), || ["tiled"]);
        let on_gpu = |name| choose_variant(&["tiled"], &forcing(name), |_| Ok((1.0, ())));
        assert_eq!([on_cpu("cpu"), on_gpu("tiled")], [Ok(()), Ok(())]);
        for refusal in [on_cpu("tiled"), on_gpu("cpu")] {
            assert!(matches!(refusal, Err(Error::UnsuitableVariant { .. })), "{refusal:?}");
        }
        for refusal in [on_cpu("tilde"), on_gpu("tilde")] {
            assert!(matches!(refusal, Err(Error::InvalidArgument { .. })), "{refusal:?}");
        }
    }
}
