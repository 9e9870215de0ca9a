//! Seeded random problems through every variant of a family.
#![forbid(unsafe_code)]

use purlin_core::internal::Kind;
use purlin_core::{AnyDevice, Device, PlanOptions};
use purlin_harness::Error;

use crate::family::{Case, Family, is_refusal};

/// How many more problems are drawn for a variant that none has suited yet. A refusal costs only its planning.
const SEARCH_CASES: u64 = 3000;

/// What `purlin check` was asked for. Case `n` is drawn from `seed + n` alone, so any one can be repeated.
#[derive(Debug, Clone)]
pub struct Check {
    /// Where to run.
    pub device: AnyDevice,
    /// The first case's seed.
    pub seed: u64,
    /// How many problems to draw.
    pub cases: u64,
}

/// How one variant fared.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// The variant's name.
    pub variant: &'static str,
    /// Cases that were right.
    pub passed: u64,
    /// Cases that it cannot take.
    pub skipped: u64,
    /// The reason for the last skip.
    pub refusal: Option<String>,
    /// The case that failed, with the command that repeats it. A variant gets no more cases after that.
    pub failure: Option<(String, Error)>,
}

impl Check {
    /// Runs the cases through each of `variants`, and calls `on_case` after each case.
    pub fn run(&self, family: &Family, variants: &[&'static str], mut on_case: impl FnMut()) -> Vec<Tally> {
        let mut tallies: Vec<Tally> = variants.iter().map(|&variant| Tally { variant, ..Tally::default() }).collect();
        for number in 0..self.cases.saturating_add(SEARCH_CASES) {
            let searching = number >= self.cases;
            let wants_more = |tally: &Tally| tally.failure.is_none() && !(searching && tally.passed > 0);
            if !tallies.iter().any(wants_more) {
                break;
            }
            let seed = self.seed.wrapping_add(number);
            let case = (family.random_case)(&mut fastrand::Rng::with_seed(seed));
            for tally in tallies.iter_mut().filter(|tally| wants_more(tally)) {
                self.run_case(family, &*case, seed, tally, searching);
                // A fault on the device spoils the context, and every later case would be blamed for it.
                if tally.failure.is_some() && self.device.synchronize().is_err() {
                    return tallies;
                }
            }
            if !searching {
                on_case();
            }
        }
        // Only a card that lacks some instructions has an excuse.
        if self.device.as_gpu().is_none_or(|gpu| gpu.info().architecture == purlin_core::Architecture::Sm90a) {
            for tally in tallies.iter_mut().filter(|tally| tally.passed == 0 && tally.failure.is_none()) {
                let error =
                    Error::wrong(format_args!("no case reached it: {}", tally.refusal.as_deref().unwrap_or("")));
                tally.failure = Some((self.command(family, self.seed, tally.variant), error));
            }
        }
        tallies
    }

    fn run_case(&self, family: &Family, case: &dyn Case, seed: u64, tally: &mut Tally, searching: bool) {
        match case.run(&self.device, &PlanOptions::new().variant(tally.variant)) {
            Ok(()) => tally.passed += 1,
            Err(error) if is_refusal(&error) => {
                tally.skipped += u64::from(!searching);
                tally.refusal = Some(error.to_string());
            }
            Err(error) => {
                let error = Error::wrong(format_args!("{case}: {error}"));
                tally.failure = Some((self.command(family, seed, tally.variant), error));
            }
        }
    }

    fn command(&self, family: &Family, seed: u64, variant: &str) -> String {
        let device = match self.device.kind() {
            Kind::Cpu(cpu) => format!("cpu --isa {} --threads {}", cpu.isa(), cpu.threads()),
            Kind::Gpu(gpu) => format!("cuda:{}", purlin_core::cudarc_0_19::stream(gpu).context().ordinal()),
        };
        format!("purlin check {} --seed {seed} --cases 1 --variant {variant} --device {device}", family.name)
    }
}
