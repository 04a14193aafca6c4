//! A progress bar on standard error, drawn only on a terminal, and stopping on a signal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::{Monitor, Progress};

pub const STOPPED: u8 = 130;

pub struct Bar {
    bar: ProgressBar,
    is_stopping: Arc<AtomicBool>,
}

impl Bar {
    pub fn new() -> Self {
        let is_stopping = Arc::<AtomicBool>::default();
        let theirs = Arc::clone(&is_stopping);
        let notice = move |_: &ProgressState, out: &mut dyn std::fmt::Write| {
            let _ = theirs
                .load(Ordering::Relaxed)
                .then(|| out.write_str("stopping (Ctrl-C again quits at once) "));
        };
        let style = ProgressStyle::with_template(
            "{spinner} {notice}{prefix} {bar:24} {pos}/{len} {elapsed} {wide_msg}",
        );
        let bar = ProgressBar::new(1)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("notice", notice))
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { bar, is_stopping }
    }

    /// Does work that the first signal cancels, and says whether one did. Any later signal ends the program.
    pub fn stoppable<T>(work: impl FnOnce(&Self) -> T) -> (T, bool) {
        let own = Self::new();
        for signal in [SIGINT, SIGTERM] {
            let _ = flag::register_conditional_default(signal, Arc::clone(&own.is_stopping))
                .and_then(|_| flag::register(signal, Arc::clone(&own.is_stopping)));
        }
        (work(&own), own.is_stopping.swap(true, Ordering::Relaxed))
    }
}

impl Monitor for Bar {
    fn progress(&self, progress: Progress) {
        let [stage, figures] = progress.labels();
        self.bar.set_prefix(stage);
        self.bar.set_length(progress.planned.max(1) as u64);
        self.bar.set_position(progress.done as u64);
        self.bar.set_message(figures);
    }

    fn cancelled(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }
}
