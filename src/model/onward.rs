//! A subject's trials after those that were fitted: paths carried on, and each trial's law given those before it.

use itertools::Itertools;

use super::{Inputs, Model, Operand};
use crate::data::{Outcome, Table};
use crate::dynamics::switching::Conditioning;
use crate::dynamics::walks::Path;
use crate::error::{Result, error};
use crate::math::elementary::exponentiate;
use crate::math::lanes::Aligned;
use crate::math::random::{self, Stream};
use crate::math::stats::total;

/// The most trials that can be added to a study.
const MOST_ADDED: usize = 5_000_000;

impl Model {
    /// Carries the Markov ones of some paths on from trial `known` to a subject's last.
    ///
    /// With more than one particle this is a bootstrap filter: each value is given the outcomes before it, and the log
    /// density of each outcome given those is returned.
    pub(crate) fn carry_on(
        &self,
        subject: usize,
        vector: &[f64],
        paths: &mut [Vec<f64>],
        [known, particles]: [usize; 2],
        stream: &mut Stream,
    ) -> Vec<f64> {
        let (walks, length) = (&self.walks.laws, self.trials.subjects[subject].rows.len());
        let memory = walks.iter().map(|walk| walk.memory()).max().unwrap_or(0);
        paths[..walks.len()].iter_mut().for_each(|path| path.truncate(known));
        // Each path's latest values first, for every particle.
        let recent = |path: &Vec<f64>| {
            path.iter().rev().take(memory).map(|&value| vec![value; particles]).collect_vec()
        };
        let mut recent = paths[..walks.len()].iter().map(recent).collect_vec();
        let mut steps = walks.iter().map(|walk| Path::blank(walk, particles)).collect_vec();
        let (mut spare, mut scratch, mut logs) = (vec![0.0; particles], Aligned::default(), Vec::new());
        for trial in known..length {
            let shown = rand::RngExt::random_range(stream, 0..particles);
            for (own, (walk, step)) in walks.iter().zip(&mut steps).enumerate() {
                walk.draw_steps(vector, step, stream);
                walk.means(
                    own,
                    walks,
                    vector,
                    |path, back| recent[path].get(back - 1).map_or(&[], Vec::as_slice),
                    &mut spare,
                );
                itertools::izip!(&mut step.raw, &step.precisions, &spare)
                    .filter(|own| *own.1 > 0.0)
                    .for_each(|(raw, _, mean)| *raw += mean);
                step.confine(walk);
                paths[own].push(step.values[shown]);
            }
            for (recent, step) in recent.iter_mut().zip(&steps) {
                recent.insert(0, step.values.clone());
                recent.truncate(memory);
            }
            if particles > 1 {
                let operand = |own: usize| {
                    steps.get(own).map_or(Operand::One(paths[own][trial]), |step| Operand::Many(&step.values))
                };
                let values = Inputs { trial: Some(trial), coefficients: &self.operands(vector, operand) };
                self.units[subject].timeline().log_densities(self, values, &mut spare, &mut [], &mut scratch);
                let (top, sum) = (exponentiate(&mut spare), total(&spare));
                logs.push(top + (sum / particles as f64).ln());
                let chosen = random::spread_over(
                    stream,
                    &spare
                        .iter()
                        .map(|own| if sum > 0.0 { own / sum } else { 1.0 / particles as f64 })
                        .collect_vec(),
                    particles,
                );
                recent
                    .iter_mut()
                    .flatten()
                    .for_each(|values| *values = chosen.iter().map(|&at| values[at]).collect());
            }
        }
        logs
    }

    /// Without walks: for each of a subject's trials, its log density and a draw of any state, given the trials before it.
    pub(crate) fn foresee(
        &self,
        subject: usize,
        vector: &[f64],
        stream: &mut Stream,
    ) -> (Vec<f64>, Vec<usize>) {
        let (mut logs, mut states) = (Vec::new(), Vec::new());
        for series in
            self.units[self.unit_for(subject)].series.iter().filter(|series| series.subject == subject)
        {
            logs.extend(series.rows.iter().copied().zip(self.pointwise(
                series,
                vector,
                Conditioning::Predicting,
            )));
            if self.layout.switches() {
                let odds = self.state_probabilities(series, vector, Conditioning::Predicting);
                states.extend(odds.chunks(self.layout.states()).map(|own| random::categorical(stream, own)));
            }
        }
        let logs: std::collections::HashMap<_, _> = logs.into_iter().collect();
        (self.trials.subjects[subject].rows.iter().map(|row| logs[row]).collect(), states)
    }

    /// The same model with each subject's last so many trials missing.
    pub(crate) fn without_last(&self, trials: usize) -> Result<Self> {
        let mut model = self.clone();
        for subject in &self.trials.subjects {
            let (kept, held) = subject.rows.split_at(subject.rows.len().saturating_sub(trials));
            if trials == 0 || kept.iter().all(|&row| self.trials.outcomes[row] == Outcome::Missing) {
                return Err(error!(
                    "subject `{}` has {} trials, so {trials} cannot be held out",
                    subject.id,
                    subject.rows.len()
                ));
            }
            held.iter().for_each(|&row| {
                (model.trials.outcomes[row], model.trials.recorded[row]) =
                    (Outcome::Missing, Outcome::Missing)
            });
        }
        Ok(Self { units: model.build_units()?, ..model })
    }

    /// A design for so many more trials of each subject: its own from the first on again, in its last block.
    pub(crate) fn next_trials(&self, count: usize) -> Result<Table> {
        let trials = &self.trials;
        if !(1..=MOST_ADDED / trials.subjects.len()).contains(&count) {
            return Err(error!(
                "a forecast takes from 1 to {} trials of each subject",
                MOST_ADDED / trials.subjects.len()
            ));
        }
        let mut table = trials.table.select(
            &trials
                .subjects
                .iter()
                .flat_map(|own| own.rows.iter().copied().cycle().take(count))
                .collect_vec(),
        );
        for (role, name) in
            [("block", trials.roles.name("block")), ("time", trials.roles.name("time")), ("time", "trial")]
        {
            let Some(column) = trials.table.find(name)? else { continue };
            let onward = |rows: &[usize]| {
                let last = column.text(rows[rows.len() - 1]);
                let number = last.parse().ok().filter(|_| role == "time");
                (1..=count)
                    .map(|step| number.map_or(last.into(), |own: f64| (own + step as f64).to_string()))
                    .collect_vec()
            };
            table.set(&column.name, trials.subjects.iter().flat_map(|own| onward(&own.rows)))?;
        }
        Ok(table)
    }

    /// The same model with the trials of a design after each subject's own. They have no outcomes.
    pub(crate) fn continued(&self, design: &Table) -> Result<Self> {
        let (trials, mut design) = (&self.trials, design.clone());
        self.file.outcome_names().for_each(|name| design.remove(name));
        let mut file = self.file.clone();
        file.roles.levels.extend(
            file.roles
                .responses()
                .is_none()
                .then(|| crate::data::Levels {
                    column: crate::data::Setting { text: "response".into(), place: String::new() },
                    names: trials.responses.clone(),
                })
                .filter(|own| !own.names.is_empty()),
        );
        let mut model =
            Self::for_design(file, Table::stacked(&trials.table.source, &[trials.table.clone(), design])?)?;
        let is_after =
            |(old, new): (&crate::data::Subject, &crate::data::Subject)| new.rows.starts_with(&old.rows);
        if model.trials.subjects.len() > trials.subjects.len()
            || !trials.subjects.iter().zip(&model.trials.subjects).all(is_after)
        {
            return Err(error!(
                "the trials of a forecast must be of the run's subjects, and later than their own"
            ));
        }
        let rows = trials.table.len();
        model.trials.outcomes[..rows].copy_from_slice(&trials.outcomes);
        model.trials.recorded[..rows].copy_from_slice(&trials.recorded);
        Ok(Self { units: model.build_units()?, ..model })
    }
}
