//! Which trials count, and as what: deadlines, a withheld response, a range of RTs, and the screen for fast guesses.

use itertools::Itertools;

use super::responses::Stimulus;
use super::roles::Setting;
use super::table::Table;
use super::trials::{Outcome, Trials};
use crate::error::{Result, error};
use crate::math::interval::Interval;

#[derive(Debug, Clone)]
pub enum Deadline {
    Fixed(f64),
    Column(Setting),
}

/// An exponentially weighted moving average of accuracy, over a subject's trials from the fastest on
/// (Vandekerckhove & Tuerlinckx 2007).
#[derive(Debug, Clone, Copy)]
pub struct Ewma {
    pub weight: f64,
    /// The SDs above chance from which the trials are no guesses.
    pub limit: f64,
}

/// Times are in the unit of the RTs.
#[derive(Debug, Clone, Default)]
pub struct Limits {
    pub deadline: Option<Deadline>,
    pub range: Option<Interval>,
    pub no_go: Option<Setting>,
    pub ewma: Option<Ewma>,
}

impl Limits {
    /// Whether a row without an RT is an omission.
    pub fn censors(&self) -> bool {
        self.deadline.is_some() || self.no_go.is_some()
    }

    /// Each row's deadline in seconds, which is infinite if there is none.
    pub(super) fn deadlines(&self, table: &Table, per_second: f64) -> Result<Vec<f64>> {
        let deadlines = match &self.deadline {
            None => vec![f64::INFINITY; table.len()],
            Some(Deadline::Fixed(time)) => vec![*time; table.len()],
            Some(Deadline::Column(name)) => {
                table.covariate(table.column(&name.text).map_err(|error| error.at(&name.place))?)?
            }
        };
        if let Some(row) =
            deadlines.iter().position(|&time| time <= self.range.map_or(0.0, |range| range.low))
        {
            return Err(error!("a deadline must be above zero, and above the start of any `rt_range`")
                .at(table.place(row)));
        }
        if let Some((no_go, range)) = self.no_go.as_ref().zip(self.range)
            && deadlines.iter().any(|&time| range.high < time)
        {
            return Err(error!("a withheld response cannot be told from one that is slower than `rt_range`")
                .at(&no_go.place)
                .help("end the range with `inf`, and give the time as `deadline`"));
        }
        Ok(deadlines.into_iter().map(|time| time / per_second).collect())
    }
}

impl Outcome {
    /// Whether a range of RTs leaves it out. An omission is slower than its deadline.
    pub(crate) fn is_cut(self, range: Interval, deadline: f64) -> bool {
        match self {
            Self::Response { rt, .. } => !range.contains(rt),
            other => other == Self::Omission && range.high < deadline,
        }
    }
}

impl Ewma {
    /// How many of these trials, from the fastest on, are guesses. One with no correct response has no say.
    fn guesses(self, hits: impl Iterator<Item = Option<bool>>, chance: f64) -> usize {
        let Self { weight, limit } = self;
        let (mut average, mut left) = (chance, 1.0);
        let is_guess = |hit: &Option<bool>| {
            let Some(hit) = *hit else { return true };
            (average, left) = (average + weight * (f64::from(hit) - average), left * (1.0 - weight).powi(2));
            average
                < chance + limit * (chance * (1.0 - chance) * weight / (2.0 - weight) * (1.0 - left)).sqrt()
        };
        hits.take_while(is_guess).count()
    }
}

impl Trials {
    /// The range of RTs in seconds.
    pub fn range(&self) -> Option<Interval> {
        let per_second = self.roles.rt_per_second.unwrap_or(1.0);
        self.roles.limits.range.map(|range| Interval::new(range.low / per_second, range.high / per_second))
    }

    /// The index of the response that is withheld.
    pub fn withheld(&self) -> Option<usize> {
        let no_go = super::code(&self.roles.limits.no_go.as_ref()?.text);
        self.responses.iter().position(|name| super::code(name) == no_go)
    }

    /// Whether a trial's outcome is the right one, if it has one and any is.
    pub fn is_right(&self, row: usize, outcome: Outcome) -> Option<bool> {
        let Stimulus::Response(wanted) = self.stimuli[row] else { return None };
        Some(self.choice(outcome)? == wanted)
    }

    /// The response that an outcome stands for.
    pub fn choice(&self, outcome: Outcome) -> Option<usize> {
        if outcome == Outcome::Omission { self.withheld() } else { outcome.response() }
    }

    fn leave_out(&mut self, rows: &[usize], reason: &str) {
        rows.iter().for_each(|&row| self.outcomes[row] = Outcome::Missing);
        let first = rows.iter().min().map(|&row| format!(" The first is {}.", self.table.place(row)));
        self.table.notes.push(format!(
            "Left out {} trial(s) {reason}.{}",
            rows.len(),
            first.unwrap_or_default()
        ));
    }

    /// Leaves out fast guesses, and then what is outside the range.
    pub(super) fn screen(&mut self) -> Result<()> {
        if let Some(ewma) = self.roles.limits.ewma {
            let mut guesses = Vec::new();
            for subject in &self.subjects {
                let rt = |row: &usize| self.outcomes[*row].rt().unwrap_or(f64::INFINITY);
                let rows = subject.rows.iter().copied().filter(|row| rt(row).is_finite());
                let rows = rows.sorted_by(|a, b| rt(a).total_cmp(&rt(b))).collect_vec();
                let hits = rows.iter().map(|&row| self.is_right(row, self.outcomes[row]));
                let count = ewma.guesses(hits, 1.0 / self.responses.len() as f64);
                if count == rows.len() {
                    return Err(error!("the accuracy of subject `{}` never rises above chance, so `fast_guesses` would leave no trial", subject.id)
                        .help("check that the data say which response is right; `drop` leaves a subject out"));
                }
                guesses.extend(&rows[..count]);
            }
            self.leave_out(&guesses, "as fast guesses, by the moving average of accuracy");
        }
        if let Some(range) = self.range() {
            let cut =
                (0..self.table.len()).filter(|&row| self.outcomes[row].is_cut(range, self.deadlines[row]));
            self.leave_out(
                &cut.collect_vec(),
                &format!("outside {range} s, which the likelihood allows for"),
            );
        }
        Ok(())
    }
}
