//! The schedules that `tune` found, and the file that keeps them.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::device::Device;
use crate::error::{Error, Result, invalid};
use crate::gpu::info::GpuInfo;

const HEADING: &str = "purlin-tuning ";
const VERSION: &str = "1";
const NAME: &str = "the tuning";

/// The fastest schedule of each problem that was tuned on one kind of card. Clones share them.
///
/// [`PlanOptions::tuning`](crate::PlanOptions::tuning) gives it to plans of any family. It prints as its file.
#[derive(Debug, Clone)]
pub struct Tuning {
    card: String,
    schedules: Arc<Mutex<BTreeMap<String, String>>>,
}

fn describe(card: Option<&GpuInfo>) -> String {
    card.map_or("the CPU".into(), |card| format!("{} with {} SMs as {}", card.name, card.sms, card.architecture))
}

/// Line ends do not count, so that a file survives their conversion.
fn checksum(lines: &[impl AsRef<str>]) -> String {
    let mut hasher = crc32fast::Hasher::new();
    lines.iter().flat_map(|line| [line.as_ref(), "\n"]).for_each(|part| hasher.update(part.as_bytes()));
    format!("crc32 {:08x}", hasher.finalize())
}

impl Tuning {
    /// An empty one for `device`.
    pub fn new(device: &impl Device) -> Self {
        Self { card: describe(device.as_gpu().map(|gpu| gpu.info())), schedules: Arc::default() }
    }

    /// Reads what [`Self::save`] wrote. A file that is damaged, or from another kind of card, is refused.
    pub fn load(path: impl AsRef<Path>, device: &impl Device) -> Result<Self> {
        let path = path.as_ref();
        let unreadable = |cause| invalid(NAME, format_args!("{} ({cause})", path.display()), "a readable text file");
        let tuning: Self = std::fs::read_to_string(path).map_err(unreadable)?.parse()?;
        tuning.check_card(device.as_gpu().map(|gpu| gpu.info())).map(|()| tuning)
    }

    /// Writes it as text, in place of any file of that name.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let unwritable = |cause| invalid(NAME, format_args!("{} ({cause})", path.display()), "a writable file");
        std::fs::write(path, self.to_string()).map_err(unwritable)
    }

    /// How many problems it holds.
    pub fn len(&self) -> usize {
        self.schedules().len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn schedules(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.schedules.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check_card(&self, card: Option<&GpuInfo>) -> Result<()> {
        let own = describe(card);
        if own == self.card {
            Ok(())
        } else {
            Err(invalid(NAME, format_args!("for {}", self.card), format_args!("for {own}")))
        }
    }

    pub(crate) fn recall(&self, card: &GpuInfo, problem: &str) -> Result<Option<String>> {
        self.check_card(Some(card)).map(|()| self.schedules().get(problem).cloned())
    }

    pub(crate) fn note(&self, card: &GpuInfo, problem: String, schedule: String) -> Result<()> {
        self.check_card(Some(card)).map(|()| drop(self.schedules().insert(problem, schedule)))
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![format!("{HEADING}{VERSION}"), self.card.clone()];
        lines.extend(self.schedules().iter().map(|(problem, schedule)| format!("{problem} -> {schedule}")));
        writeln!(f, "{}\n{}", lines.join("\n"), checksum(&lines))
    }
}

impl FromStr for Tuning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lines: Vec<&str> = text.trim_start_matches('\u{feff}').trim_end().lines().collect();
        match lines.first().and_then(|line| line.strip_prefix(HEADING)) {
            None => return Err(invalid(NAME, "another kind of file", "one that `Tuning::save` wrote")),
            Some(VERSION) => {}
            Some(version) => return Err(invalid("the tuning's version", format_args!("{version:?}"), VERSION)),
        }
        let damaged = || invalid(NAME, "cut off or changed", "whole, as its checksum has it");
        let [_, card, entries @ .., last] = &lines[..] else { return Err(damaged()) };
        if *last != checksum(&lines[..lines.len() - 1]) {
            return Err(damaged());
        }
        let entry = |line: &&str| line.split_once(" -> ").map(|(problem, schedule)| (problem.into(), schedule.into()));
        let schedules = entries.iter().map(entry).collect::<Option<_>>().ok_or_else(damaged)?;
        Ok(Self { card: (*card).into(), schedules: Arc::new(Mutex::new(schedules)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::info::cards;
    use crate::options::{PlanOptions, choose_listed, remember};

    fn tuned() -> Tuning {
        let (card, tuning) = (&cards()[0], Tuning { card: describe(Some(&cards()[0])), schedules: Arc::default() });
        remember(&PlanOptions::new().tuning(&tuning), card, &"problem", &"second").unwrap();
        tuning
    }

    #[test]
    fn a_saved_schedule_is_chosen_unless_it_is_stale_or_for_another_card() {
        let text = format!("\u{feff}{}\r\n", tuned().to_string().replace('\n', "\r\n"));
        let (options, [h100, a100, _]) = (PlanOptions::new().tuning(&text.parse().unwrap()), cards());
        let choose = |card, problem: &str, all: &[&'static str]| {
            choose_listed(&options, card, &problem, || all.to_vec()).map_err(|error| error.to_string())
        };
        assert_eq!(choose(&h100, "problem", &["first", "second"]), Ok(Some("second")));
        assert_eq!(choose(&h100, "another", &["first", "second"]), Ok(None));
        assert!(choose(&h100, "problem", &["first"]).unwrap_err().contains("stale"));
        assert!(choose(&a100, "problem", &["second"]).unwrap_err().contains("must be for A100"));
    }

    #[test]
    fn no_cut_or_changed_byte_goes_unnoticed() {
        let text = tuned().to_string();
        for at in 0..text.trim_end().len() {
            let changed = format!("{}?{}", &text[..at], &text[at + 1..]);
            assert!(text[..at].parse::<Tuning>().is_err() && changed.parse::<Tuning>().is_err(), "{changed}");
        }
    }
}
