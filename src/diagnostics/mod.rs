//! Convergence diagnostics: rank-normalised split R-hat, bulk and tail effective sample sizes, and the
//! Monte Carlo error of the mean (Vehtari, Gelman, Simpson, Carpenter & Bürkner 2021).
//!
//! The tests pin them to ArviZ.

mod effective;
mod modes;

pub(crate) use modes::assign as assign_modes;

use serde::{Deserialize, Serialize};

use crate::math::{normal, stats};

/// The largest R-hat of a converged fit.
pub const LARGEST_RHAT: f64 = 1.01;
/// The smallest bulk or tail effective sample size of a converged fit.
pub const SMALLEST_ESS: f64 = 400.0;
/// Chains shorter than this have no diagnostics.
const SHORTEST_CHAIN: usize = 8;

/// The mean, SD, median and central 95% interval of some draws.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    /// The mean.
    pub mean: f64,
    /// The standard deviation.
    pub sd: f64,
    /// The 2.5% quantile.
    pub lower: f64,
    /// The median.
    pub median: f64,
    /// The 97.5% quantile.
    pub upper: f64,
}

impl Moments {
    pub(crate) fn of(values: Vec<f64>) -> Self {
        Self::of_sorted(&stats::sorted(values))
    }

    /// The mean, the SD and the ends of the interval.
    pub(crate) fn figures(self) -> [f64; 4] {
        [self.mean, self.sd, self.lower, self.upper]
    }

    pub(crate) fn of_sorted(sorted: &[f64]) -> Self {
        let [lower, median, upper] =
            [0.025, 0.5, 0.975].map(|probability| stats::quantile(sorted, probability));
        let sd = if sorted.len() > 1 { stats::variance(sorted).sqrt() } else { 0.0 };
        Self { mean: stats::mean(sorted), sd, lower, median, upper }
    }
}

/// One quantity's posterior, and how well the chains have explored it. A diagnostic is `None` where it is
/// undefined, as for very short or constant chains.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The posterior's moments and quantiles.
    #[serde(flatten)]
    pub moments: Moments,
    /// The Monte Carlo standard error of the mean.
    pub mcse_mean: Option<f64>,
    /// The larger of the rank-normalised split R-hats of the draws and of their distances from the median.
    pub rhat: Option<f64>,
    /// The effective sample size of the ranks.
    pub ess_bulk: Option<f64>,
    /// The smaller of the effective sample sizes of the 5% and 95% quantiles.
    pub ess_tail: Option<f64>,
}

impl std::ops::Deref for Estimate {
    type Target = Moments;

    fn deref(&self) -> &Moments {
        &self.moments
    }
}

impl Estimate {
    /// Summarises chains of one length.
    pub fn of(chains: &[&[f64]]) -> Self {
        Diagnoser::new(chains.len(), chains[0].len()).estimate(chains)
    }

    pub(crate) fn without_diagnostics(moments: Moments) -> Self {
        Self { moments, mcse_mean: None, rhat: None, ess_bulk: None, ess_tail: None }
    }

    /// The smaller of the bulk and tail effective sample sizes, or zero.
    pub fn ess(&self) -> f64 {
        self.ess_bulk.unwrap_or(0.0).min(self.ess_tail.unwrap_or(0.0))
    }

    /// Whether R-hat is at most 1.01 and both effective sample sizes are at least 400.
    pub fn has_converged(&self) -> bool {
        self.reaches(LARGEST_RHAT, SMALLEST_ESS)
    }

    pub(crate) fn reaches(&self, rhat: f64, ess: f64) -> bool {
        self.rhat.is_some_and(|own| own <= rhat) && self.ess() >= ess
    }
}

/// What all quantities with one number and length of chains share.
pub(crate) struct Diagnoser {
    half: usize,
    /// The normal score of each rank.
    scores: Vec<f64>,
    effective: effective::Effective,
}

impl Diagnoser {
    pub fn new(chains: usize, length: usize) -> Self {
        let (half, count) = (length / 2, chains * (length / 2) * 2);
        let scores = (0..count).map(|rank| score(rank as f64, count)).collect();
        Self { half, scores, effective: effective::Effective::new(half) }
    }

    pub fn estimate(&self, chains: &[&[f64]]) -> Estimate {
        let sorted = stats::sorted(chains.concat());
        let moments = Moments::of_sorted(&sorted);
        if 2 * self.half < SHORTEST_CHAIN || !(moments.sd > 0.0 && moments.sd.is_finite()) {
            return Estimate::without_diagnostics(moments);
        }
        let halves = chains.iter().flat_map(|chain| [&chain[..self.half], &chain[chain.len() - self.half..]]);
        let split: Vec<f64> = halves.flatten().copied().collect();
        let ranks = self.normalised(&split);
        let folded: Vec<f64> = split.iter().map(|value| (value - moments.median).abs()).collect();
        let [low, high] = [0.05, 0.95].map(|probability| {
            let edge = stats::quantile(&sorted, probability);
            // A clipped value may have more than a tail's worth of draws on its upper bound.
            let is_top = edge == sorted[sorted.len() - 1];
            self.effective.size(
                &split
                    .iter()
                    .map(|&value| f64::from(value < edge || (value == edge && !is_top)))
                    .collect::<Vec<_>>(),
            )
        });
        let finite = |value: f64| value.is_finite().then_some(value);
        Estimate {
            moments,
            mcse_mean: finite(moments.sd / self.effective.size(&split).sqrt()),
            rhat: finite(self.rhat(&ranks).max(self.rhat(&self.normalised(&folded)))),
            ess_bulk: finite(self.effective.size(&ranks)),
            ess_tail: finite(low).and(finite(high)).map(|_| low.min(high)),
        }
    }

    /// Each value's normal score. Ties share their mean rank.
    fn normalised(&self, values: &[f64]) -> Vec<f64> {
        let mut order: Vec<(f64, usize)> = values.iter().copied().zip(0..).collect();
        order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (mut scores, mut rank) = (vec![0.0; values.len()], 0);
        for tied in order.chunk_by(|a, b| a.0 == b.0) {
            let shared = if tied.len() == 1 {
                self.scores[rank]
            } else {
                score(rank as f64 + 0.5 * (tied.len() - 1) as f64, values.len())
            };
            tied.iter().for_each(|&(_, place)| scores[place] = shared);
            rank += tied.len();
        }
        scores
    }

    fn rhat(&self, split: &[f64]) -> f64 {
        let (means, variances): (Vec<f64>, Vec<f64>) =
            split.chunks(self.half).map(|c| (stats::mean(c), stats::variance(c))).unzip();
        (stats::variance(&means) / stats::mean(&variances) + 1.0 - 1.0 / self.half as f64).sqrt()
    }
}

/// Blom's normal score of a rank that counts from zero.
fn score(rank: f64, count: usize) -> f64 {
    normal::quantile((rank + 0.625) / (count as f64 + 0.25))
}

#[cfg(test)]
mod tests;
