//! The results so far, kept on disk so that a benchmark that is killed does not lose them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use purlin_harness::report::Report;

use crate::console;

/// Many short workloads would otherwise spend their time on rewriting the file.
const INTERVAL: Duration = Duration::from_secs(1);

/// `FILE.partial`, a JSON report beside an output. It is a file of its own, since `FILE` may hold a whole earlier run.
pub struct Checkpoint {
    path: Option<PathBuf>,
    saved: Option<Instant>,
    warned: bool,
}

impl Checkpoint {
    /// It saves nothing without an output, or for a pipe, a device or a link such as `/dev/stdout`.
    pub fn beside(output: Option<&Path>) -> Self {
        let plain = output.filter(|path| path.symlink_metadata().ok().is_none_or(|found| found.is_file()));
        Self { path: plain.map(|path| path.with_added_extension("partial")), saved: None, warned: false }
    }

    /// Saves `report`, unless that was just done. A failure is no reason to stop measuring.
    pub fn save(&mut self, report: impl FnOnce() -> Report) {
        let is_due = self.saved.is_none_or(|saved| saved.elapsed() >= INTERVAL);
        let Some(path) = self.path.as_ref().filter(|_| is_due) else { return };
        let report = report();
        if !report.results.iter().any(|result| result.variant.is_some()) {
            return;
        }
        match purlin_io::write_atomically(path, |file| file.write_all(report.to_json().as_bytes())) {
            Ok(()) => self.saved = Some(Instant::now()),
            Err(error) if !std::mem::replace(&mut self.warned, true) => console::note(error),
            Err(_) => {}
        }
    }

    /// Removes what this run saved, once the whole report is written.
    pub fn discard(self) {
        if let (Some(path), Some(_)) = (self.path, self.saved) {
            _ = std::fs::remove_file(path);
        }
    }
}
