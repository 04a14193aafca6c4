//! Telling the modes of some draws apart.
//!
//! A mixture of two laws suggests a direction. Draws are split along it only if their density has a valley there,
//! so a skewed or heavy-tailed posterior stays whole. The halves are then tried in turn.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

use crate::math::mixture::{Mixture, Part};
use crate::math::stats::{dot, sorted};

const MOST_MODES: usize = 6;
/// Directions are looked for among at most this many draws.
const MOST_FITTED: usize = 1500;
/// A valley is at most this share of the lower peak beside it, and this many Poisson SDs below it.
const DEEPEST: f64 = 0.6;
const SUREST: f64 = 4.0;
/// Densities are counts in windows of one SD within a mode, in steps of this share of one.
const STEPS: usize = 4;

/// The direction that best separates the two laws of a fitted mixture, in SDs within them. The second law starts at `seed`.
fn direction(points: &[(Vec<f64>, f64)], whole: &Part, seed: &[f64]) -> Option<Vec<f64>> {
    let second = Part { share: 0.2, centre: DVector::from_column_slice(seed), ..whole.clone() };
    let order = [(0..seed.len()).collect_vec()];
    let mixture = (0..12).try_fold(Mixture::new(vec![whole.clone(), second])?, |mixture, _| {
        mixture.refitted(points, &order)
    })?;
    let [first, second] = mixture.parts() else { return None };
    let (within, gap) =
        (first.share * &first.scale + second.share * &second.scale, &second.centre - &first.centre);
    let direction = within.cholesky()?.solve(&gap);
    Some((&direction / direction.dot(&gap).sqrt()).data.into())
}

/// The surest valley in the density of some values: how sure it is, and where.
fn valley(values: Vec<f64>) -> Option<(f64, f64)> {
    let values = sorted(values);
    let steps = (((values.last()? - values[0]) * STEPS as f64) as usize).min(10_000);
    let places = (0..=steps).map(|step| values[0] + step as f64 / STEPS as f64).collect_vec();
    let below = |edge: f64| values.partition_point(|&value| value < edge) as f64;
    let counts = places.iter().map(|place| below(place + 0.5) - below(place - 0.5)).collect_vec();
    let highest = |counts: &[f64]| counts.iter().copied().fold(0.0, f64::max);
    let sureness = |at: usize| {
        let (peak, floor) = (highest(&counts[..at]).min(highest(&counts[at..])), counts[at]);
        (floor < DEEPEST * peak).then(|| ((peak - floor) / (peak + floor).sqrt(), places[at]))
    };
    (0..=steps)
        .filter_map(sureness)
        .filter(|&(sureness, _)| sureness > SUREST)
        .max_by(|a, b| a.0.total_cmp(&b.0))
}

/// Splits some of the draws in two, if they have more than one mode.
fn split(draws: &[Vec<f64>], members: &[usize]) -> Option<(Vec<usize>, Vec<usize>)> {
    let points = members
        .iter()
        .step_by(members.len().div_ceil(MOST_FITTED))
        .map(|&at| (draws[at].clone(), 1.0))
        .collect_vec();
    let matrix = DMatrix::from_fn(draws[0].len(), points.len(), |row, column| points[column].0[row]);
    let centre = matrix.column_mean();
    let deviations = matrix.map_with_location(|row, _, value| value - centre[row]);
    let whole =
        Part { share: 1.0, scale: &deviations * deviations.transpose() / points.len() as f64, centre };
    // A second mode is most likely far out, along a direction in which many entries move together or one is skewed.
    let standard = deviations.map_with_location(|row, _, value| value / whole.scale[(row, row)].sqrt());
    let eigen = (&standard * standard.transpose()).try_symmetric_eigen(1e-9, 10_000)?;
    let principal = (0..standard.nrows())
        .sorted_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]))
        .take(2);
    let skewed =
        standard.row_iter().map(|row| row.map(|z| z.powi(3)).sum().abs()).position_max_by(f64::total_cmp)?;
    let scores = principal
        .map(|at| eigen.eigenvectors.column(at).transpose() * &standard)
        .chain([standard.row(skewed).into_owned()]);
    let seeds = scores.flat_map(|scores| {
        let order = (0..points.len()).sorted_by(|&a, &b| scores[a].total_cmp(&scores[b])).collect_vec();
        let (tail, mean) =
            (points.len() / 50 + 1, |tail: &[usize]| matrix.select_columns(tail).column_mean());
        [mean(&order[..tail]), mean(&order[order.len() - tail..])]
    });
    let attempt = |seed: DVector<f64>| {
        let direction = direction(&points, &whole, seed.as_slice())?;
        Some((valley(members.iter().map(|&at| dot(&direction, &draws[at])).collect())?, direction))
    };
    let ((_, edge), direction) = seeds.filter_map(attempt).max_by(|a, b| a.0.0.total_cmp(&b.0.0))?;
    Some(members.iter().partition(|&&at| dot(&direction, &draws[at]) < edge))
}

/// The mode of each draw. Modes are numbered from zero, the most frequent first.
pub fn assign(draws: &[Vec<f64>]) -> Vec<usize> {
    let (mut open, mut whole) = (vec![(0..draws.len()).collect_vec()], Vec::new());
    while let Some(members) = open.pop() {
        let may_split = open.len() + whole.len() + 1 < MOST_MODES && members.len() > 4 * draws[0].len();
        match may_split.then(|| split(draws, &members)).flatten() {
            Some((low, high)) => open.extend([low, high]),
            None => whole.push(members),
        }
    }
    let mut modes = vec![0; draws.len()];
    for (mode, members) in whole.iter().sorted_by_key(|members| std::cmp::Reverse(members.len())).enumerate()
    {
        members.iter().for_each(|&at| modes[at] = mode);
    }
    modes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::random::{Key, normals};

    fn draws(bend: impl Fn(usize, &mut [f64])) -> Vec<Vec<f64>> {
        let mut stream = Key::new(1).stream();
        let draw = |index| {
            let mut draw = normals(&mut stream, 10);
            bend(index, &mut draw);
            draw
        };
        (0..3000).map(draw).collect()
    }

    #[test]
    fn a_skewed_or_bent_law_has_one_mode() {
        assert!(assign(&draws(|_, draw| draw[0] = draw[0].exp())).iter().all(|&mode| mode == 0));
        assert!(assign(&draws(|_, draw| draw[1] += draw[0] * draw[0])).iter().all(|&mode| mode == 0));
    }

    #[test]
    fn small_modes_are_found_though_no_entry_shows_them_alone() {
        let truth = |index: usize| match index % 100 {
            0..3 => 2,
            3..30 => 1,
            _ => 0,
        };
        let shifted = |index: usize, draw: &mut [f64]| match truth(index) {
            0 => (),
            mode => draw[5 * (mode - 1)..][..5].iter_mut().for_each(|value| *value += 3.0),
        };
        let wrong =
            assign(&draws(shifted)).into_iter().enumerate().filter(|&(index, mode)| mode != truth(index));
        assert!(wrong.count() < 15);
    }
}
