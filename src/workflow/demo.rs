//! The main job from end to end: simulate a study, fit the switching LBA, and compare with the truth.

use std::collections::HashMap;
use std::fmt;

use itertools::Itertools;

use super::{Run, Simulation, fit, fit_into, simulate};
use crate::dynamics::switching::Conditioning;
use crate::engine::{FitOptions, Monitor};
use crate::error::Result;
use crate::math::stats::{add_scaled, mean};
use crate::model::{Model, ModelFile, Values};
use crate::observation::Families;
use crate::report::{Grid, figure};
use crate::store::Destination;

const SUBJECTS: usize = 10;
const TRIALS: usize = 400;

/// A fit to simulated data, with the truth behind them.
pub struct Demo {
    /// The fit.
    pub run: Run,
    /// The data and their truth.
    pub simulation: Simulation,
}

/// Simulates a study from the seed in `options`, and fits it, into a folder if one is given.
pub fn demo(options: &FitOptions, destination: Option<Destination>, monitor: &dyn Monitor) -> Result<Demo> {
    let families = Families::default();
    let file = ModelFile::parse("demo.toml", include_str!("demo.toml"), &families)?;
    let mut design = ModelFile::parse("design", "family = 'lba'", &families)?.plain_design(
        SUBJECTS,
        TRIALS,
        options.seed,
    )?;
    design.set("condition", (0..SUBJECTS * TRIALS).map(|row| ["speed", "accuracy"][row / 50 % 2]))?;
    let values = [
        ("mu[1,B.speed]", 0.4f64.ln()),
        ("mu[1,B.accuracy]", 0.6f64.ln()),
        ("mu[1,v.match]", 2.2),
        ("mu[1,v.mismatch]", 1.6),
        ("mu[2,B.speed]", 1.2f64.ln()),
        ("mu[2,B.accuracy]", 1.7f64.ln()),
        ("mu[2,v.match]", 3.2),
        ("mu[2,v.mismatch]", 1.0),
        ("mu[A]", 0.6f64.ln()),
        ("mu[t0]", 0.2f64.ln()),
        ("sigma", 0.2),
        ("stay[1]", 0.9),
        ("stay[2]", 0.96),
    ];
    let values = Values(values.into_iter().map(|(name, value)| (name.into(), value)).collect());
    let simulation = simulate(&Model::for_design(file.clone(), design)?, &values, options.seed)?;
    let model = Model::new(file, simulation.data.clone())?;
    let run = match destination {
        Some(destination) => fit_into(model, None, options, destination, monitor),
        None => fit(model, options, monitor),
    };
    Ok(Demo { run: run?, simulation })
}

impl Demo {
    /// The share of trials whose most probable state is the true one.
    pub fn states_recovered(&self) -> f64 {
        let model = self.run.model();
        let mut probabilities = vec![0.0; 2 * SUBJECTS * TRIALS];
        for points in self.run.draws().spread(100).map(|row| model.units_of(&row)) {
            let each = model.units.iter().zip(&points).flat_map(|(unit, point)| {
                model.state_probabilities(&unit.series[0], point, Conditioning::Smoothing)
            });
            add_scaled(&mut probabilities, 1.0, &each.collect_vec());
        }
        let truth = self.simulation.states.iter().flat_map(|table| table.cells("state")).flatten();
        mean(
            &probabilities
                .chunks(2)
                .zip(truth)
                .map(|(pair, state)| f64::from((pair[0] > pair[1]) == (state == "1")))
                .collect_vec(),
        )
    }
}

impl fmt::Display for Demo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (model, summary) = (self.run.model(), self.run.summary());
        let truth = self.simulation.truth.iter().map(|(_, value)| *value).collect_vec();
        // The typical subject's values, under the names of the summary's rows.
        let mut typical: HashMap<String, f64> =
            (0..model.pooled()).map(|c| (model.slot_name(c), model.link_of(c).natural(truth[c]))).collect();
        let first = &model.units_of(&truth)[0][model.pooled()..];
        typical.extend(first.iter().enumerate().map(|(state, &stay)| (format!("stay[{}]", state + 1), stay)));

        let mut grid = Grid::new(&["parameter", "truth", "estimate", "2.5%", "97.5%", "unit"], 1..5);
        for row in summary.natural.iter().filter(|row| typical.contains_key(&row.name)) {
            let figures = [typical[&row.name], row.estimate.mean, row.estimate.lower, row.estimate.upper]
                .map(|value| figure(value, 1.0));
            grid.rows.push([vec![row.name.clone()], figures.into(), vec![row.unit.clone()]].concat());
        }
        writeln!(
            f,
            "Simulated {SUBJECTS} people for {TRIALS} trials each. They switch, unseen, between a hasty"
        )?;
        writeln!(
            f,
            "state [1] and a careful one [2]. A hierarchical switching LBA was fitted with {}.\n",
            summary.engine
        )?;
        writeln!(f, "{}\n\n{grid}", summary.verdict())?;
        writeln!(
            f,
            "The most probable state is the true one on {:.1}% of the trials.",
            100.0 * self.states_recovered()
        )
    }
}
