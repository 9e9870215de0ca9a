//! One report held against an earlier one.

use std::collections::HashMap;
use std::fmt;

use super::render::{Table, plain, seconds};
use super::{Outcome, Report};

/// What changed between two reports. It prints as a table.
#[derive(Debug, Clone)]
pub struct Comparison {
    rows: Vec<Row>,
    failures: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Debug, Clone)]
struct Row {
    old: Option<Outcome>,
    new: Option<Outcome>,
    verdict: Verdict,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Same,
    WithinNoise,
    Faster,
    Slower,
    Failed,
    Missing,
    StillFails,
    Mended,
    Added,
}

impl Verdict {
    fn of(old: &Outcome, new: &Outcome, threshold: f64) -> Self {
        // Medians that are this far apart have their middle halves apart.
        let noise = (old.noise.unwrap_or(0.0) + new.noise.unwrap_or(0.0)) / 2.0;
        match (old.ok, new.ok, change(old, new).unwrap_or(0.0)) {
            (true, false, _) => Self::Failed,
            (false, false, _) => Self::StillFails,
            (false, true, _) => Self::Mended,
            (.., change) if change.abs() <= threshold => Self::Same,
            (.., change) if change.abs() <= noise => Self::WithinNoise,
            (.., change) if change > 0.0 => Self::Slower,
            _ => Self::Faster,
        }
    }

    fn text(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::WithinNoise => "within the noise",
            Self::Faster => "faster",
            Self::Slower => "SLOWER",
            Self::Failed => "NOT VERIFIED",
            Self::Missing => "MISSING",
            Self::StillFails => "fails in both",
            Self::Mended => "now verified",
            Self::Added => "new",
        }
    }
}

fn change(old: &Outcome, new: &Outcome) -> Option<f64> {
    Some(new.time_us? / old.time_us? - 1.0)
}

/// What makes rows of two reports alike: the workload, whose fields may come in any order, and whether it is swept.
fn kind_of(row: &Outcome) -> (&str, Vec<&str>, bool) {
    let (kind, fields) = row.workload.split_once(':').unwrap_or((&row.workload, ""));
    let mut fields: Vec<&str> = fields.split_terminator(',').collect();
    fields.sort_unstable();
    (kind, fields, row.swept)
}

/// For each row of `old`, where `new` has the row of that workload, variant and launch. A workload's only row in both is
/// its match, whichever variant the planner chose.
fn matches(old: &Report, new: &Report) -> Vec<Option<usize>> {
    let [old_kinds, new_kinds] = [old, new].map(|report| {
        let mut kinds = HashMap::<_, Vec<usize>>::new();
        (0..).zip(&report.results).for_each(|(index, row)| kinds.entry(kind_of(row)).or_default().push(index));
        kinds
    });
    // In reverse, so that the first of equal rows stays.
    let rows = new.results.iter().enumerate().rev();
    let labelled: HashMap<_, _> = rows.map(|(index, row)| ((kind_of(row), row.label()), index)).collect();
    let find = |row: &Outcome| {
        let kind = kind_of(row);
        match (&old_kinds[&kind][..], &new_kinds.get(&kind)?[..]) {
            ([_], &[only]) if !row.swept => Some(only),
            _ => labelled.get(&(kind, row.label())).copied(),
        }
    };
    old.results.iter().map(find).collect()
}

impl Report {
    /// This report without the rows that `new` lacks, for comparing a run of some workloads. If they share none it is
    /// whole, so that the comparison fails.
    #[must_use]
    pub fn shared_with(&self, new: &Report) -> Report {
        let shared = self.results.iter().zip(matches(self, new)).filter(|(_, found)| found.is_some());
        let results: Vec<Outcome> = shared.map(|(row, _)| row.clone()).collect();
        if results.is_empty() { self.clone() } else { Report { results, ..self.clone() } }
    }

    /// Holds `new` against this report. A time counts as changed if it moves by more than `threshold`, such as 0.05,
    /// and by more than the mean of the two noises.
    pub fn compare(&self, new: &Report, threshold: f64) -> Comparison {
        let (mut rows, mut is_matched) = (Vec::new(), vec![false; new.results.len()]);
        for (old, found) in self.results.iter().zip(matches(self, new)) {
            let found = found.inspect(|&index| is_matched[index] = true).map(|index| &new.results[index]);
            let verdict = found.map_or(Verdict::Missing, |found| Verdict::of(old, found, threshold));
            rows.push(Row { old: Some(old.clone()), new: found.cloned(), verdict });
        }
        for (added, _) in new.results.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched) {
            let verdict = if added.ok { Verdict::Added } else { Verdict::Failed };
            rows.push(Row { old: None, new: Some(added.clone()), verdict });
        }

        let (before, after) = (&self.device, &new.device);
        let (mut failures, mut warnings) = (Vec::new(), Vec::new());
        if before.kind != after.kind {
            failures.push(format!("the device was {:?}, and is now {:?}", before.kind, after.kind));
        } else if before.name != after.name {
            warnings.push(format!("these are different devices: {:?} and {:?}", before.name, after.name));
        } else if before.kind == "cpu" && (before.threads, &before.isa) != (after.threads, &after.isa) {
            warnings.push("the threads or the instruction sets differ".into());
        }
        warnings.extend((self.quick || new.quick).then(|| "a quick run has few samples".into()));
        let disturbances =
            [self, new].into_iter().flat_map(|report| report.results.iter().flat_map(Outcome::disturbances));
        warnings.extend(disturbances.collect::<std::collections::BTreeSet<_>>());
        for (verdict, what) in
            [(Verdict::Slower, "slower"), (Verdict::Failed, "not verified"), (Verdict::Missing, "missing")]
        {
            let count = rows.iter().filter(|row| row.verdict == verdict).count();
            failures.extend((count > 0).then(|| format!("{count} of {} results {what}", rows.len())));
        }
        Comparison { rows, failures, warnings: warnings.iter().map(|warning| plain(warning)).collect() }
    }
}

impl Comparison {
    /// Why the new report does not pass: a slower time, a lost verification, a missing row or another kind of device.
    pub fn failures(&self) -> &[String] {
        &self.failures
    }

    /// What makes the comparison less sure, such as another card.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&self.rows);
        table.left("workload", |row| Some(row.new.as_ref().or(row.old.as_ref())?.workload.clone()));
        table.left("variant", |row| match [&row.old, &row.new].map(|side| side.as_ref().map(Outcome::label)) {
            [Some(old), Some(new)] if old != new => Some(format!("{old} -> {new}")),
            [old, new] => old.or(new),
        });
        table.right("old", |row| row.old.as_ref()?.time_us.map(seconds));
        table.right("new", |row| row.new.as_ref()?.time_us.map(seconds));
        table.right("change", |row| Some(format!("{:+.1}%", 100.0 * change(row.old.as_ref()?, row.new.as_ref()?)?)));
        table.right("noise", |row| {
            Some(format!("{:.1}%", 50.0 * (row.old.as_ref()?.noise? + row.new.as_ref()?.noise?)))
        });
        table.left("verdict", |row| Some(row.verdict.text().into()));
        table.lines().iter().try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}
