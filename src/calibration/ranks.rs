//! Where the truth falls in each replicate's posterior, and what all replicates say together.

use indexmap::IndexMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::uniformity::Counts;
use crate::math::random::{self, Stream};
use crate::math::stats::{mean, variance};

/// The widths of the central intervals whose coverage is counted.
const WIDTHS: [f64; 3] = [0.5, 0.9, 0.95];

/// What one replicate says of one quantity.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finding {
    pub name: String,
    /// The truth, and the posterior's mean and SD, if they are finite.
    pub moments: Option<[f64; 3]>,
    /// The truth's rank as a share. Ties and the gaps between draws are filled at random, so that it is exactly uniform.
    pub place: Option<f64>,
    /// Without draws, whether the 95% band holds the truth.
    pub covered: Option<bool>,
}

impl Finding {
    /// The rank is among at most `ranked` of the draws, evenly spread.
    pub fn new(name: &str, truth: f64, draws: &[f64], ranked: usize, stream: &mut Stream) -> Self {
        let count = ranked.min(draws.len());
        let thinned = || (0..count).map(|at| draws[at * draws.len() / count]);
        // A value on a bound may have been rounded on its way through a link, or through single precision.
        let is_tie = |draw: f64| draw == truth || (draw - truth).abs() <= 1e-7 * truth.abs().min(draw.abs());
        let (below, ties) = (
            thinned().filter(|&draw| draw < truth && !is_tie(draw)).count(),
            thinned().filter(|&draw| is_tie(draw)).count(),
        );
        let place = (below as f64 + random::uniform(stream) * (ties + 1) as f64) / (count + 1) as f64;
        let moments = Some([truth, mean(draws), variance(draws).sqrt()])
            .filter(|all| all.iter().all(|own| own.abs() < 1e100));
        Self { name: name.into(), moments, place: Some(place), covered: None }
    }
}

/// How well posterior means find the truth.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Recovery {
    /// The mean of the posterior mean less the truth.
    pub bias: f64,
    /// The root of the mean square of that.
    pub rmse: f64,
    /// One less that mean square over the truth's variance.
    pub r2: f64,
    /// The correlation of the posterior mean with the truth.
    pub correlation: f64,
    /// One less the mean posterior variance over the truth's variance.
    pub contraction: f64,
}

/// What a study says of one quantity.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Quantity {
    /// Its name, as in a run.
    pub name: String,
    /// The replicates that have it.
    pub replicates: usize,
    /// The p-value of its ranks' being uniform.
    pub p_value: Option<f64>,
    /// The share of its ranks below each of the band's points.
    pub ecdf: Vec<f64>,
    /// How often the central 50%, 90% and 95% intervals hold the truth.
    pub coverage: [Option<f64>; 3],
    /// How well it is recovered.
    pub recovery: Option<Recovery>,
}

#[derive(Default)]
struct Tally {
    replicates: usize,
    places: Counts,
    covered: [usize; 3],
    /// The count and the first truth, and the sums of the truth and the mean from there, of their squares and product, and of the variance.
    measured: f64,
    origin: f64,
    sums: [f64; 6],
}

impl Tally {
    fn recovery(&self) -> Option<Recovery> {
        let [truth, mean, truths, means, product, variance] = self.sums.map(|sum| sum / self.measured);
        let (spread, square) = (truths - truth * truth, (truths + means - 2.0 * product).max(0.0));
        let correlation = (product - truth * mean) / (spread * (means - mean * mean)).sqrt();
        (spread > 0.0).then_some(Recovery {
            bias: mean - truth,
            rmse: square.sqrt(),
            r2: 1.0 - square / spread,
            correlation,
            contraction: 1.0 - variance / spread,
        })
    }
}

/// Its memory does not grow with the replicates.
#[derive(Default)]
pub struct Tallies(IndexMap<String, Tally>);

impl Tallies {
    pub fn add(&mut self, Finding { name, moments, place, covered }: Finding) {
        let tally = self.0.entry(name).or_default();
        tally.replicates += 1;
        tally.covered[2] += usize::from(covered == Some(true));
        if let Some(place) = place {
            tally.places.add(place);
            tally
                .covered
                .iter_mut()
                .zip(WIDTHS)
                .for_each(|(count, width)| *count += usize::from((2.0 * place - 1.0).abs() < width));
        }
        if let Some([truth, mean, sd]) = moments {
            tally.origin = if tally.measured == 0.0 { truth } else { tally.origin };
            let (truth, mean) = (truth - tally.origin, mean - tally.origin);
            tally
                .sums
                .iter_mut()
                .zip([truth, mean, truth * truth, mean * mean, truth * mean, sd * sd])
                .for_each(|(sum, term)| *sum += term);
            tally.measured += 1.0;
        }
    }

    pub fn quantities(&self) -> Vec<Quantity> {
        let quantity = |(name, tally): (&String, &Tally)| {
            let is_ranked = tally.places.total > 0;
            Quantity {
                name: name.clone(),
                replicates: tally.replicates,
                p_value: is_ranked.then(|| tally.places.p_value()),
                ecdf: if is_ranked { tally.places.shares() } else { Vec::new() },
                coverage: std::array::from_fn(|at| {
                    (is_ranked || at == 2).then(|| tally.covered[at] as f64 / tally.replicates as f64)
                }),
                recovery: tally.recovery(),
            }
        };
        self.0.iter().collect::<Vec<_>>().into_par_iter().map(quantity).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::random::Key;

    /// The truth is standard normal and clipped at zero, and the data have noise of SD 1.
    fn study(seed: u64) -> Quantity {
        let (mut stream, mut tallies) = (Key::new(seed).stream(), Tallies::default());
        for _ in 0..500 {
            let [truth, noise] = [(); 2].map(|()| random::normal(&mut stream));
            let draws: Vec<f64> = (0..19)
                .map(|_| (0.5 * (truth + noise) + 0.5f64.sqrt() * random::normal(&mut stream)).max(0.0))
                .collect();
            tallies.add(Finding::new("x", truth.max(0.0), &draws, 99, &mut stream));
        }
        tallies.quantities().remove(0)
    }

    #[test]
    fn an_exact_posterior_with_ties_fails_at_the_nominal_rate() {
        let studies: Vec<_> = (0..400).into_par_iter().map(study).collect();
        let failed = studies.iter().filter(|study| study.p_value < Some(0.1)).count();
        assert!((24..=56).contains(&failed), "{failed}");
        let average =
            |of: fn(&Quantity) -> Option<f64>| mean(&studies.iter().filter_map(of).collect::<Vec<_>>());
        assert!((average(|study| study.coverage[1]) - 0.9).abs() < 0.003);
        assert!(
            (average(|study| Some(study.recovery?.contraction)) - average(|study| Some(study.recovery?.r2)))
                .abs()
                < 0.05
        );
    }
}
