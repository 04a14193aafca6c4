//! A few weighted trials that stand in for many.
//!
//! Within a design cell the log density is a smooth function of the RT, so its sum over the cell's trials is
//! close to a quadrature. The RTs are cut into bins that widen with their distance from the fastest, where the
//! density is steepest, and each bin becomes the two-point Gauss rule of its own RTs. That keeps their first
//! three moments. Samplers only propose with this likelihood, and accept with the true one.

use super::sheet::Trial;

/// A bin's width as a share of its distance from the fastest RT, for a thousand trials.
const GROWTH: f64 = 0.6;

/// `trials` are sorted by cell and then by RT. With `guesses`, the density is steepest not at the fastest of them, but
/// somewhere among the fast ones.
pub fn thinned<'a>(trials: &[Trial<'a>], guesses: bool) -> Vec<Trial<'a>> {
    let fastest = trials.iter().map(|trial| trial.rt).fold(f64::INFINITY, f64::min);
    // The error's spread over the posterior grows as the root of the count, and falls as the width's fourth power.
    let growth = GROWTH * (trials.iter().map(|trial| trial.weight).sum::<f64>() / 1000.0).powf(-0.125);
    let times = crate::math::stats::sorted(trials.iter().filter(|_| guesses).map(|trial| trial.rt).collect());
    let usual = times.get(times.len() / 4).copied().unwrap_or(fastest);
    let mut thinned = Vec::new();
    for mut cell in trials.chunk_by(|a, b| a.patterns == b.patterns && a.response == b.response) {
        while let Some(first) = cell.first() {
            let end = first.rt
                + growth
                    * (first.rt - 0.95 * fastest).min(if guesses {
                        (first.rt - usual).max(0.0) + 0.1 * usual
                    } else {
                        f64::INFINITY
                    });
            let (bin, rest) = cell.split_at(cell.partition_point(|trial| trial.rt < end).max(1));
            if bin.len() > 2 {
                thinned.extend(gauss_rule(bin))
            } else {
                thinned.extend(bin)
            }
            cell = rest;
        }
    }
    thinned
}

fn gauss_rule<'a>(bin: &[Trial<'a>]) -> [Trial<'a>; 2] {
    let total: f64 = bin.iter().map(|trial| trial.weight).sum();
    let moment = |centre: f64, power| {
        bin.iter().map(|trial| trial.weight * (trial.rt - centre).powi(power)).sum::<f64>() / total
    };
    let mean = moment(0.0, 1);
    let lean = 0.5 * moment(mean, 3) / moment(mean, 2);
    let reach = (lean * lean + moment(mean, 2)).sqrt();
    [-reach, reach].map(|side| Trial {
        rt: mean + lean + side,
        weight: 0.5 * total * (1.0 - lean / side),
        ..bin[0]
    })
}
