//! A progress bar on standard error, which is drawn only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar of `steps` steps, which clears itself when it is dropped.
pub fn bar(steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
    ProgressBar::new(steps)
        .with_style(style.expect("the template is well formed"))
        .with_finish(ProgressFinish::AndClear)
}
