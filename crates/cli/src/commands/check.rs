//! `purlin check`: random problems through every variant.

use purlin_core::Device;
use purlin_core::internal::parse_name;
use purlin_suite::{Check, FAMILIES, Family, Tally};

use crate::console::print;
use crate::devices::DeviceOptions;
use crate::failure::{Failure, Result};
use crate::{progress, variants};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// dense, conv, stencil, program or lssc [default: all]
    #[arg(value_name = "FAMILY")]
    families: Vec<String>,
    /// The seed of the first problem. The next ones count up from it
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How many problems of each family. More are drawn for a variant that can take none of them
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    cases: u64,
    /// Checks only this variant; may be repeated
    #[arg(long = "variant", value_name = "NAME", default_value = "all")]
    variants: Vec<String>,
}

pub fn run(arguments: Arguments, devices: &DeviceOptions) -> Result<()> {
    let families = families_named(&arguments.families)?;
    let check = Check { device: devices.open()?, seed: arguments.seed, cases: arguments.cases };
    variants::check_names(&arguments.variants, &families, &check.device)?;
    let (mut passed, mut failed) = (0, 0);
    for family in families {
        let bar = progress::bar(check.cases).with_message(family.name);
        let tallies = check.run(family, &family.variants_among(&check.device, &arguments.variants), || bar.inc(1));
        drop(bar);
        for tally in tallies {
            print(format_args!("{:8} {:28} {}", family.name, tally.variant, verdict(&tally)))?;
            (passed, failed) = (passed + tally.passed, failed + usize::from(tally.failure.is_some()));
        }
        check.device.synchronize()?;
    }
    match (passed, failed) {
        (0, 0) => Err(Failure::device("no variant that was asked for can run on this device")),
        (_, 0) => print(format_args!("All {passed} runs were right.")),
        _ => Err(Failure::check(format_args!("variants that failed: {failed}"))),
    }
}

fn families_named(names: &[String]) -> Result<Vec<&'static Family>> {
    let known: Vec<&str> = FAMILIES.iter().map(|family| family.name).collect();
    names.iter().try_for_each(|name| parse_name("the family", name, &known).map(drop))?;
    Ok(FAMILIES
        .iter()
        .copied()
        .filter(|family| names.is_empty() || names.iter().any(|name| name == family.name))
        .collect())
}

fn verdict(tally: &Tally) -> String {
    match (&tally.failure, &tally.refusal) {
        (Some((command, error)), _) => {
            format!("FAILED after {} passed\n{error}\nTo repeat it: {command}", tally.passed)
        }
        (None, Some(reason)) if tally.passed == 0 => format!("not run: {reason}"),
        (None, _) => format!("{:4} passed, {} not for it", tally.passed, tally.skipped),
    }
}
