//! The names of workloads and of their sets.
#![forbid(unsafe_code)]

use purlin_core::internal::invalid;
use purlin_harness::Result;

use crate::FAMILIES;
use crate::family::{Family, Workload};
use crate::fields::Fields;

const SETS: [(&str, &str); 6] = [
    ("headline", include_str!("../workloads/headline.txt")),
    ("dense", include_str!("../workloads/dense.txt")),
    ("conv", include_str!("../workloads/conv.txt")),
    ("stencil", include_str!("../workloads/stencil.txt")),
    ("program", include_str!("../workloads/program.txt")),
    ("lssc", include_str!("../workloads/lssc.txt")),
];

/// The first word of each line of a list, apart from lines that start with `#`.
pub fn workloads_in(list: &str) -> impl Iterator<Item = &str> {
    let lines = list.trim_start_matches('\u{feff}').split(['\r', '\n']);
    lines.filter_map(|line| line.split_whitespace().next()).filter(|word| !word.starts_with('#'))
}

/// `names` with each set replaced by its workloads. A workload that comes twice is kept once.
pub fn expand<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let members = |name: &'a str| {
        let sets = SETS.iter().filter(|(set, _)| name == *set || name == "all");
        let members: Vec<&str> = sets.flat_map(|(_, list)| workloads_in(list)).collect();
        if members.is_empty() { vec![name] } else { members }
    };
    let mut seen = std::collections::HashSet::new();
    names.into_iter().flat_map(members).filter(|&name| seen.insert(name)).collect()
}

/// Reads one workload, such as `dense:m=200,n=640,k=640`.
pub fn parse(name: &str) -> Result<(&'static Family, Box<dyn Workload>)> {
    let (kind, pairs) = name.split_once(':').unwrap_or((name, ""));
    let Some(family) = FAMILIES.iter().find(|family| family.kinds.contains(&kind)) else {
        let sets = SETS.map(|(set, _)| set).join(", ");
        let kinds = FAMILIES.iter().flat_map(|family| family.kinds).copied().collect::<Vec<_>>().join(", ");
        let expected = format_args!("a set ({sets}, all) or KIND:key=value,... ({kinds})");
        return Err(invalid("the workload", format_args!("{kind:?}"), expected).into());
    };
    let mut fields = Fields::new(pairs)?;
    let workload = (family.parse)(kind, &mut fields)?;
    fields.finish()?;
    Ok((family, workload))
}
