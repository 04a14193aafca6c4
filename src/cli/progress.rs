//! A progress bar on standard error, drawn only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{Monitor, Progress};

pub struct Bar(ProgressBar);

impl Bar {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {prefix} {bar:24} {pos}/{len} {elapsed} {wide_msg}");
        let bar = ProgressBar::new(1)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self(bar)
    }
}

impl Monitor for Bar {
    fn progress(&self, progress: Progress) {
        let [stage, figures] = progress.labels();
        self.0.set_prefix(stage);
        self.0.set_length(progress.planned.max(1) as u64);
        self.0.set_position(progress.done as u64);
        self.0.set_message(figures);
    }
}
