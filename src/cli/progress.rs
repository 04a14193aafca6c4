//! A progress bar on standard error, drawn only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{Monitor, Progress, Stage};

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
        let stage = match progress.stage {
            Stage::Search => "searching",
            Stage::Warmup => "warming up",
            Stage::Sampling => "sampling",
            Stage::Training => "training",
            Stage::Replicates => "replicates",
        };
        self.0.set_prefix(progress.engine.map_or(stage.into(), |engine| format!("{engine}: {stage}")));
        self.0.set_length(progress.planned.max(1) as u64);
        self.0.set_position(progress.done as u64);
        let worst = progress.worst.map(|(rhat, ess)| format!("R-hat {rhat:.3}, ESS {ess:.0}"));
        self.0.set_message(
            worst.or(progress.loss.map(|loss| format!("held-out loss {loss:.3}"))).unwrap_or_default(),
        );
    }
}
