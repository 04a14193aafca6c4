//! The effective sample size of several chains, by Geyer's (1992) initial monotone sequence.

use std::sync::Arc;

use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftPlanner};

use crate::math::stats;

pub struct Effective {
    length: usize,
    transform: Arc<dyn Fft<f64>>,
}

impl Effective {
    pub fn new(length: usize) -> Self {
        Self { length, transform: FftPlanner::new().plan_fft_forward((2 * length).next_power_of_two()) }
    }

    /// The autocovariance at each lag, averaged over an even number of chains.
    fn autocovariance(&self, chains: &[f64], means: &[f64]) -> Vec<f64> {
        let size = self.transform.len();
        let mut power = vec![Complex64::ZERO; size];
        // Two chains go through one transform; their cross terms end up in the imaginary part.
        for (pair, means) in chains.chunks(2 * self.length).zip(means.chunks(2)) {
            let (first, second) = pair.split_at(self.length);
            let mut buffer: Vec<_> =
                first.iter().zip(second).map(|(a, b)| Complex64::new(a - means[0], b - means[1])).collect();
            buffer.resize(size, Complex64::ZERO);
            self.transform.process(&mut buffer);
            power.iter_mut().zip(buffer).for_each(|(power, value)| power.re += value.norm_sqr());
        }
        self.transform.process(&mut power);
        power[..self.length].iter().map(|value| value.re / (size * chains.len()) as f64).collect()
    }

    /// The effective size of split chains laid end to end; NaN if they are constant.
    pub fn size(&self, chains: &[f64]) -> f64 {
        let means: Vec<f64> = chains.chunks(self.length).map(stats::mean).collect();
        let covariance = self.autocovariance(chains, &means);
        let within = covariance[0] * self.length as f64 / (self.length as f64 - 1.0);
        let pooled = covariance[0] + stats::variance(&means);
        if pooled <= 0.0 {
            return f64::NAN;
        }
        let correlation = |lag: usize| if lag == 0 { 1.0 } else { 1.0 - (within - covariance[lag]) / pooled };
        let (mut lag, mut time, mut ceiling) = (0, -1.0, f64::INFINITY);
        let pair = |lag: usize| correlation(lag) + correlation(lag + 1);
        while lag + 4 < self.length && pair(lag) > 0.0 {
            ceiling = ceiling.min(pair(lag));
            time += 2.0 * ceiling;
            lag += 2;
        }
        if correlation(lag) > 0.0 || pair(lag) >= 0.0 {
            time += correlation(lag);
        }
        let count = chains.len() as f64;
        count / time.max(1.0 / count.log10())
    }
}
