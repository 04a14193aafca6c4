//! Random streams keyed by what they are for, so that results do not depend on threads.

use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Gamma, Open01, StandardNormal};

/// A stream of random numbers.
pub type Stream = rand::rngs::ChaCha8Rng;

/// Names a stream: a seed, and a path from it such as chain, iteration and subject.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Key([u64; 4]);

impl Key {
    pub fn new(seed: u64) -> Self {
        Self([seed, 0, 0, 0])
    }

    /// The key of one branch, independent of this key's stream and of every other branch.
    #[must_use]
    pub fn branch(self, index: usize) -> Self {
        let mut stream = self.stream();
        stream.set_stream((index as u64).wrapping_add(1));
        Self(stream.random())
    }

    /// The key of a branch with a name.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        name.bytes().fold(self.branch(usize::MAX - 1), |key, byte| key.branch(byte.into()))
    }

    pub fn stream(self) -> Stream {
        Stream::from_seed(std::array::from_fn(|at| self.0[at / 8].to_le_bytes()[at % 8]))
    }
}

/// A uniform draw strictly between 0 and 1.
pub fn uniform(stream: &mut Stream) -> f64 {
    stream.sample(Open01)
}

/// A standard normal draw.
pub fn normal(stream: &mut Stream) -> f64 {
    stream.sample(StandardNormal)
}

/// Standard normal draws.
pub fn normals(stream: &mut Stream, count: usize) -> Vec<f64> {
    (0..count).map(|_| normal(stream)).collect()
}

/// A gamma draw of unit scale. NaN unless the shape is positive.
pub fn gamma(stream: &mut Stream, shape: f64) -> f64 {
    Gamma::new(shape, 1.0).map_or(f64::NAN, |law| law.sample(stream))
}

/// A Metropolis decision. NaN rejects.
pub fn accept(stream: &mut Stream, log_ratio: f64) -> bool {
    log_ratio >= 0.0 || uniform(stream).ln() < log_ratio
}

/// The probability with which [`accept`] accepts.
pub fn acceptance(log_ratio: f64) -> f64 {
    if log_ratio.is_nan() { 0.0 } else { log_ratio.exp().min(1.0) }
}

/// An index drawn in proportion to the weights.
pub fn categorical(stream: &mut Stream, weights: &[f64]) -> usize {
    let mut left = uniform(stream) * weights.iter().sum::<f64>();
    let spent = |weight: &f64| {
        left -= weight;
        left < 0.0
    };
    weights.iter().position(spent).or_else(|| weights.iter().rposition(|&w| w > 0.0)).unwrap_or(0)
}

fn relative_weights(log_weights: &[f64]) -> Vec<f64> {
    let top = log_weights.iter().copied().fold(f64::MIN, f64::max);
    log_weights.iter().map(|log_weight| (log_weight - top).exp()).collect()
}

/// An index drawn in proportion to the exponentials of the weights.
pub fn pick(stream: &mut Stream, log_weights: &[f64]) -> usize {
    categorical(stream, &relative_weights(log_weights))
}

/// Independent draws of such an index.
pub fn resample(stream: &mut Stream, log_weights: &[f64], count: usize) -> Vec<usize> {
    let mut total = 0.0;
    let accumulate = |weight: f64| {
        total += weight;
        total
    };
    let ends: Vec<f64> = relative_weights(log_weights).into_iter().map(accumulate).collect();
    (0..count)
        .map(|_| total * uniform(stream))
        .map(|point| ends.partition_point(|&end| end < point).min(ends.len() - 1))
        .collect()
}

/// Each index with this probability, independently. The waits between them are geometric.
pub fn scattered(stream: &mut Stream, probability: f64, indices: std::ops::Range<usize>) -> Vec<usize> {
    let (log_miss, mut chosen, mut at) = ((-probability).ln_1p(), Vec::new(), indices.start);
    while log_miss < 0.0 && at < indices.end {
        at += (uniform(stream).ln() / log_miss).min(1e15) as usize;
        if at >= indices.end {
            break;
        }
        chosen.push(at);
        at += 1;
    }
    chosen
}

/// So many indices, evenly spaced by weights that sum to one.
pub fn spread_over(stream: &mut Stream, weights: &[f64], count: usize) -> Vec<usize> {
    let (offset, mut at, mut passed) = (uniform(stream), 0, 0.0);
    let next = |index: usize| {
        while at + 1 < weights.len() && passed + weights[at] < (index as f64 + offset) / count as f64 {
            (passed, at) = (passed + weights[at], at + 1);
        }
        at
    };
    (0..count).map(next).collect()
}
