//! The results so far, kept on disk so that a benchmark that is killed does not lose them.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use purlin_harness::report::Report;
use purlin_io::internal::Destination;

use crate::{console, reports};

/// Many short workloads would otherwise spend their time on rewriting the file.
const INTERVAL: Duration = Duration::from_secs(1);

/// `FILE.partial`, a JSON report beside an output. It is a file of its own, since `FILE` may hold a whole earlier run.
pub struct Checkpoint {
    file: Option<Destination>,
    saved: Option<Instant>,
    warned: bool,
}

impl Checkpoint {
    /// It saves nothing without an output, or for a pipe, a device or a link such as `/dev/stdout`.
    ///
    /// It goes on to `FILE.2.partial` and so forth while the name is among the run's `files`, or holds anything but
    /// earlier results of the run's `workloads`.
    pub fn beside(output: Option<&Path>, files: &[&Path], workloads: &[&str]) -> Self {
        let plain = output.filter(|path| path.symlink_metadata().ok().is_none_or(|found| found.is_file()));
        let file = plain.and_then(|output| {
            let endings = ["partial".into()].into_iter().chain((2..).map(|count| format!("{count}.partial")));
            let unused =
                endings.map(|ending| output.with_added_extension(ending)).filter(|path| is_spare(path, workloads));
            let mut free = unused
                .map(|path| Destination::new(&path))
                .filter(|file| !file.as_ref().is_ok_and(|file| files.iter().any(|other| file.is(other))));
            Some(free.next()?.map_err(console::note).ok()?.as_private_as(output))
        });
        Self { file, saved: None, warned: false }
    }

    /// Saves `report`, unless that was just done. A failure is no reason to stop measuring.
    pub fn save(&mut self, report: impl FnOnce() -> Report) {
        let is_due = self.saved.is_none_or(|saved| saved.elapsed() >= INTERVAL);
        let Some(file) = self.file.as_ref().filter(|_| is_due) else { return };
        let report = report();
        if !report.results.iter().any(|result| result.variant.is_some()) {
            return;
        }
        match file.write(|writer| writer.write_all(report.to_json().as_bytes())) {
            Ok(()) => self.saved = Some(Instant::now()),
            Err(error) if !std::mem::replace(&mut self.warned, true) => console::note(error),
            Err(_) => {}
        }
    }

    /// Removes what this run saved, once the whole report is written.
    pub fn discard(self) {
        if let (Some(file), Some(_)) = (self.file, self.saved) {
            _ = std::fs::remove_file(file.path());
        }
    }
}

/// Whether nothing is at `path`, or only results that are about to be measured again.
fn is_spare(path: &Path, workloads: &[&str]) -> bool {
    let Ok(found) = path.symlink_metadata() else { return true };
    let workloads: HashSet<_> = workloads.iter().collect();
    let is_repeated = |old: Report| old.results.iter().all(|result| workloads.contains(&result.workload.as_str()));
    found.is_file() && reports::read(path).is_ok_and(is_repeated)
}
