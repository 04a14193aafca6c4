//! Pareto smoothing of importance weights (Vehtari, Simpson, Gelman, Yao & Gabry 2024).
//!
//! The largest weights are replaced by the quantiles of a generalised Pareto law fitted to them (Zhang &
//! Stephens 2009). Its shape `k` says how heavy their tail is: above 0.7, their mean cannot be trusted.

use crate::math::elementary::log_sum_exp;

/// The largest shape at which an importance-sampling estimate is reliable.
pub const LARGEST_SHAPE: f64 = 0.7;

/// The shape and scale of sorted exceedances.
fn fit(excess: &[f64]) -> (f64, f64) {
    let (count, points) = (excess.len() as f64, 30 + (excess.len() as f64).sqrt() as usize);
    let quartile = excess[(count / 4.0 + 0.5) as usize - 1];
    // Products of a few terms need one logarithm between them.
    let shape = |theta: f64| {
        excess.chunks(8).map(|some| some.iter().map(|x| 1.0 - theta * x).product::<f64>().ln()).sum::<f64>()
            / count
    };
    let grid: Vec<f64> = (1..=points)
        .map(|j| {
            1.0 / excess[excess.len() - 1]
                + (1.0 - (points as f64 / (j as f64 - 0.5)).sqrt()) / (3.0 * quartile)
        })
        .collect();
    let profile: Vec<f64> = grid
        .iter()
        .map(|&theta| (theta, shape(theta)))
        .map(|(theta, k)| count * ((-theta / k).ln() - k - 1.0))
        .collect();
    let total = log_sum_exp(&profile);
    let theta: f64 = grid.iter().zip(&profile).map(|(theta, own)| theta * (own - total).exp()).sum();
    ((count * shape(theta) + 5.0) / (count + 10.0), -shape(theta) / theta)
}

/// Smooths log weights in place, and returns the shape of their tail. It is infinite if that cannot be fitted,
/// and minus infinity if the weights have no tail at all.
pub fn smooth(log_weights: &mut [f64]) -> f64 {
    let count = log_weights.len();
    let length = (0.2 * count as f64).min(3.0 * (count as f64).sqrt()).ceil() as usize;
    if length < 5 {
        return f64::INFINITY;
    }
    let (mut order, rising) =
        ((0..count).collect::<Vec<_>>(), |a: &usize, b: &usize| log_weights[*a].total_cmp(&log_weights[*b]));
    let (_, &mut cut, tail) = order.select_nth_unstable_by(count - length - 1, rising);
    tail.sort_unstable_by(rising);
    let top = log_weights[tail[length - 1]];
    let floor = (log_weights[cut] - top).exp();
    if floor > 1.0 - 1e-9 {
        return f64::NEG_INFINITY;
    }
    // Draws that a chain repeated tie with the cut, and are no exceedances.
    let tail = &tail[tail.partition_point(|&at| log_weights[at] <= log_weights[cut])..];
    let excess: Vec<f64> = tail.iter().map(|&at| (log_weights[at] - top).exp() - floor).collect();
    let Some((shape, scale)) =
        (excess.len() >= 5).then(|| fit(&excess)).filter(|(shape, _)| shape.is_finite())
    else {
        return f64::INFINITY;
    };
    for (rank, &at) in tail.iter().enumerate() {
        let beyond = 1.0 - (rank as f64 + 0.5) / tail.len() as f64;
        log_weights[at] = top + (floor + scale * (-shape * beyond.ln()).exp_m1() / shape).ln().min(0.0);
    }
    shape
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::random::{Key, uniform};

    #[test]
    fn the_shape_of_a_pareto_tail_is_found() {
        let mut stream = Key::new(1).stream();
        for shape in [0.2, 0.6, 1.1] {
            let mut log_weights: Vec<f64> =
                (0..200_000).map(|_| -shape * uniform(&mut stream).ln()).collect();
            approx::assert_relative_eq!(
                smooth(&mut log_weights),
                shape,
                epsilon = 4.0 * (1.0 + shape) / 1342f64.sqrt()
            );
        }
    }
}
