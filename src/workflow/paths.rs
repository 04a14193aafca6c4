//! What a run says of the things that change over time.

use std::io::{self, Write};

use itertools::Itertools;

use super::Run;
use crate::draws::Draws;
use crate::dynamics::switching::Conditioning;
use crate::engine::{self, Bands, Engine, Grid, Reader};
use crate::error::{Result, error};
use crate::math::random::Key;
use crate::report::{self, Stretch};

/// The draws of a run that guide a filter.
const GUIDING_DRAWS: usize = 2000;

impl Run {
    /// Writes what changes over time as CSV: coefficients by block or by trial, and states' probabilities. Returns
    /// any reasons to doubt a filter. The outer error is a run that has no such paths.
    ///
    /// With `filtering`, each trial is judged from the trials up to it, and otherwise from all. Under switching the
    /// parameters come from all trials either way.
    pub fn write_paths(&self, filtering: bool, out: impl Write) -> Result<io::Result<Vec<String>>> {
        let (model, mut problems) = (self.model(), Vec::new());
        let written = match (&model.blocks, self.paths()) {
            (Some(_), _) if filtering => {
                return Err(error!("blocks are estimated from all trials, so they have no filtering paths")
                    .help("leave out `--filtering`"));
            }
            (Some(_), _) => report::write_bands(model, report::block_bands(model, self.draws()), out),
            (_, Some(paths)) => {
                let bands = self.bands(paths, filtering)?;
                problems.extend(bands.iter().filter_map(|bands| bands.problem.clone()));
                report::write_bands(model, bands, out)
            }
            _ if model.layout.switches() => {
                self.check_density("the probability of a state")?;
                let conditioning = if filtering { Conditioning::Filtering } else { Conditioning::Smoothing };
                report::write_bands(
                    model,
                    report::state_bands(model, self.draws(), conditioning, [usize::MAX; 2]),
                    out,
                )
            }
            _ => {
                return Err(error!("this model has no dynamics, so nothing changes over trials")
                    .help("`driftwalk summary` gives its estimates"));
            }
        };
        Ok(written.map(|()| problems))
    }

    fn bands(&self, paths: &Draws, filtering: bool) -> Result<Vec<Bands>> {
        let (model, count) = (self.model(), self.model().units.len());
        if let Some(network) = self.network.as_ref().filter(|_| filtering) {
            let reader = Reader::new(network, &[model])?;
            return Ok((0..count).map(|subject| reader.filtering(subject)).collect());
        }
        let guides = if filtering { GUIDING_DRAWS } else { 0 };
        let vectors = self.draws().spread(guides).map(|row| model.units_of(&row)).collect_vec();
        let is_summed = self.summary().engine == Engine::Grid;
        let unit = |unit: usize| {
            if filtering {
                let draws = vectors.iter().map(|units| units[unit].clone()).collect_vec();
                return engine::filtering(
                    model,
                    unit,
                    &draws,
                    is_summed,
                    engine::FILTER_ERROR,
                    Key::new(self.options().seed).named("filter").branch(unit),
                );
            }
            let grid = is_summed.then(|| Grid::solve(model, &model.units[unit])).flatten();
            Ok(grid.map_or_else(|| report::smoothed(model, paths, unit..unit + 1), |grid| grid.bands(false)))
        };
        (0..count)
            .map(unit)
            .chain(model.has_level().then(|| Ok(report::smoothed(model, paths, 0..count))))
            .collect()
    }

    /// Writes, as CSV, how much each path changed over a stretch of trials, and how probably it rose or fell.
    pub fn write_changes(&self, stretch: &Stretch, out: impl Write) -> Result<io::Result<()>> {
        let paths =
            self.paths().ok_or_else(|| error!("no coefficient of this model changes on every trial"))?;
        report::write_changes(self.model(), paths, stretch, out)
    }
}
