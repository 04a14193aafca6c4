//! How far apart two sets of draws are.

use itertools::Itertools;

use crate::math::elementary::exponentiate;
use crate::math::stats::{add_scaled, mean, total, variance};

/// The tests look at this many draws of each set, and the classifier at this many neighbours.
const MOST_DRAWS: usize = 200;
const NEIGHBOURS: usize = 15;

/// The mean distance between the quantiles of two sorted sets.
pub fn wasserstein(first: &[f64], second: &[f64]) -> f64 {
    let count = first.len().min(second.len());
    let at = |values: &[f64], place: usize| values[(2 * place + 1) * values.len() / (2 * count)];
    (0..count).map(|place| (at(first, place) - at(second, place)).abs()).sum::<f64>() / count as f64
}

/// The maximum mean discrepancy, and the accuracy of a nearest-neighbour classifier on draws that it has not seen.
///
/// Each set is a list of columns, which are taken in SDs of the first. The kernel is normal, with a variance of the
/// number of columns.
pub fn two_sample_tests(first: &[&[f64]], second: &[&[f64]]) -> [f64; 2] {
    let count = MOST_DRAWS.min(first[0].len()).min(second[0].len());
    let pooled = |(first, second): (&&[f64], &&[f64])| {
        let (centre, sd) = (mean(first), variance(first).sqrt());
        let scores =
            |own: &[f64]| (0..count).map(|at| (own[at * own.len() / count] - centre) / sd).collect_vec();
        (sd > 0.0).then(|| [scores(first), scores(second)].concat())
    };
    let columns = first.iter().zip(second).filter_map(pooled).collect_vec();
    let (mut discrepancy, mut right) = (0.0, 0.0);
    for own in 0..2 * count {
        let mut squares = vec![0.0; 2 * count];
        columns.iter().for_each(|column| {
            squares
                .iter_mut()
                .zip(column)
                .for_each(|(square, other)| *square += (other - column[own]).powi(2))
        });
        let (alike, unlike) =
            if own < count { (0..count, count..2 * count) } else { (count..2 * count, 0..count) };
        // A draw is its own nearest neighbour, and all that tie with the last one vote.
        let reach = *squares.clone().select_nth_unstable_by(NEIGHBOURS.min(count), f64::total_cmp).1;
        let near = |part: &[f64]| part.iter().filter(|&&square| square <= reach).count() as f64;
        let lead = (near(&squares[alike.clone()]) - 1.0) / (count - 1) as f64
            - near(&squares[unlike.clone()]) / count as f64;
        right += if lead == 0.0 { 0.5 } else { f64::from(lead > 0.0) };
        let mut kernel = vec![0.0; 2 * count];
        add_scaled(&mut kernel, -0.5 / columns.len().max(1) as f64, &squares);
        exponentiate(&mut kernel);
        discrepancy += (total(&kernel[alike]) - total(&kernel[unlike])) / (count * count) as f64;
    }
    [discrepancy.max(0.0).sqrt(), right / (2 * count) as f64]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::random::{self, Key};
    use crate::math::stats::sorted;

    #[test]
    fn two_normal_laws_are_as_far_apart_as_theory_says() {
        let mut stream = Key::new(1).stream();
        let mut figures = |shift: f64| {
            let mut sums = [0.0; 3];
            for _ in 0..40 {
                let [first, second] = [0.0, shift].map(|shift| {
                    random::normals(&mut stream, 1000).iter().map(|own| own + shift).collect_vec()
                });
                let [discrepancy, accuracy] = two_sample_tests(&[&first], &[&second]);
                add_scaled(
                    &mut sums,
                    0.025,
                    &[wasserstein(&sorted(first), &sorted(second)), discrepancy, accuracy],
                );
            }
            sums
        };
        let (same, apart) = (figures(0.0), figures(2.0));
        assert!(same[0] < 0.07 && same[1] < 0.08 && (same[2] - 0.5).abs() < 0.02, "{same:?}");
        let discrepancy = (2.0 / 3f64.sqrt() * (1.0 - (-4.0 / 6.0f64).exp())).sqrt();
        assert!(
            (apart[0] - 2.0).abs() < 0.03
                && (apart[1] - discrepancy).abs() < 0.03
                && (apart[2] - 0.84).abs() < 0.02,
            "{apart:?}"
        );
    }
}
