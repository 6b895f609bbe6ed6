//! A progress bar, shown if standard error is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bar(what: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} {eta} {msg}");
    ProgressBar::new(total as u64)
        .with_style(style.expect("the template is valid"))
        .with_prefix(what)
        .with_finish(ProgressFinish::AndClear)
}
