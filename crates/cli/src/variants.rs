//! The `--variant` option of `bench` and `check`.

use purlin_core::AnyDevice;
use purlin_core::internal::parse_name;
use purlin_suite::Family;

use crate::failure::Result;

/// Refuses a name that none of `families` has on `device`.
pub fn check_names(names: &[String], families: &[&Family], device: &AnyDevice) -> Result<()> {
    let mut known: Vec<&str> = families.iter().flat_map(|family| family.variants_on(device)).chain(["all"]).collect();
    known.sort_unstable();
    known.dedup();
    Ok(names.iter().try_for_each(|name| parse_name("--variant", name, &known).map(drop))?)
}
