//! The law of one number as a mixture of normals and atoms, one in each lane.
//!
//! A [`Frame`] is a first guess at the mixture. A network's outputs correct each part's weight, mean and SD, so that
//! outputs of zero leave the guess as it is.

use crate::math::elementary::exp;
use crate::math::lanes::*;
use crate::math::random::{self, Stream};

/// The outputs that one mixture takes.
pub const OUTPUTS: usize = 3 * WIDTH;
/// A value further than this many SDs from a part pulls no harder.
const FARTHEST: f64 = 30.0;

#[derive(Debug, Clone, Copy, Default)]
pub struct Frame {
    /// Zero for a part that is not used.
    pub weights: [f64; WIDTH],
    pub means: [f64; WIDTH],
    /// Zero for an atom.
    pub sds: [f64; WIDTH],
    /// How far an output of one moves each mean.
    pub reaches: [f64; WIDTH],
}

/// A value, and a bit for each part that it may have come from.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub value: f64,
    pub parts: u8,
}

/// The corrections of the log weights, the means and the log SDs.
#[inline(always)]
fn corrections<S: Simd>(simd: S, outputs: &[f32]) -> [Lanes<S>; 3] {
    let mut doubles = [0.0; OUTPUTS];
    for (double, &single) in doubles.iter_mut().zip(&outputs[..OUTPUTS]) {
        *double = single.into();
    }
    [
        load(simd, &doubles, 0).max(-200.0).min(200.0),
        load(simd, &doubles, WIDTH),
        load(simd, &doubles, 2 * WIDTH).max(-12.0).min(12.0),
    ]
}

impl Frame {
    pub fn set(&mut self, part: usize, weight: f64, mean: f64, sd: f64) {
        (self.weights[part], self.means[part], self.sds[part]) = (weight, mean, sd);
        self.reaches[part] = sd;
    }

    /// The mixture that some outputs make of it. Its weights sum to one.
    pub fn corrected(&self, outputs: &[f32]) -> Self {
        dispatch!(level(), simd => {
            let [odds, shift, stretch] = corrections(simd, outputs);
            let (weights, sds) = (exp(odds) * load(simd, &self.weights, 0), load(simd, &self.sds, 0));
            Self {
                weights: (weights / weights.reduce_sum()).to_array(),
                means: shift.mul_add(load(simd, &self.reaches, 0), load(simd, &self.means, 0)).to_array(), reaches: self.reaches,
                sds: (exp(stretch) * sds).to_array(),
            }
        })
    }

    /// Minus the log density of a target, without its constant. Writes the derivatives, times a factor.
    pub fn loss(&self, outputs: &[f32], target: Target, factor: f64, slopes: &mut [f32]) -> f64 {
        let allowed: [f64; WIDTH] =
            std::array::from_fn(|part| f64::from(target.parts >> part & 1) * self.weights[part]);
        dispatch!(level(), simd => {
            let ([odds, shift, stretch], zero) = (corrections(simd, outputs), splat(simd, 0.0));
            let (allowed, sds) = (load(simd, &allowed, 0), load(simd, &self.sds, 0));
            let (weights, normal) = (exp(odds) * load(simd, &self.weights, 0), sds.simd_gt(0.0));
            let (sharper, unit) = (exp(normal.select(-stretch, zero)), 1.0 / normal.select(sds, splat(simd, 1.0)));
            let (reaches, precision) = (load(simd, &self.reaches, 0), unit * sharper);
            let score = normal.select((target.value - shift.mul_add(reaches, load(simd, &self.means, 0))) * precision, zero);
            let logs = allowed.simd_gt(0.0).select((score * score).mul_add(-0.5, odds), splat(simd, -1e300));
            let top = logs.reduce_max();
            let densities = exp(logs - top) * allowed * precision;
            let (density, weight) = (densities.reduce_sum(), weights.reduce_sum());
            let (shares, score) = (densities * (factor / density), score.max(-FARTHEST).min(FARTHEST));
            let all = [weights * (factor / weight) - shares, -shares * score * precision * reaches, normal.select(shares * (1.0 - score * score), zero)];
            for (slopes, lanes) in slopes[..OUTPUTS].chunks_exact_mut(WIDTH).zip(all) {
                // Subnormal numbers would be slow.
                for (slope, value) in slopes.iter_mut().zip(lanes.abs().simd_gt(1e-20).select(lanes, zero).to_array()) {
                    *slope = value as f32;
                }
            }
            (weight / density).ln() - top
        })
    }

    /// The mean and the SD.
    pub fn moments(&self) -> (f64, f64) {
        let mean: f64 = (0..WIDTH).map(|part| self.weights[part] * self.means[part]).sum();
        let square =
            |part: usize| self.weights[part] * ((self.means[part] - mean).powi(2) + self.sds[part].powi(2));
        (mean, (0..WIDTH).map(square).sum::<f64>().sqrt())
    }

    /// A part, and a value from it.
    pub fn draw(&self, stream: &mut Stream) -> (usize, f64) {
        let part = random::categorical(stream, &self.weights);
        (part, self.means[part] + self.sds[part] * random::normal(stream))
    }

    /// Values and weights that stand for the whole law.
    pub fn points(&self) -> impl Iterator<Item = (f64, f64)> {
        const SIDE: i32 = 60;
        let scores = || (-SIDE..=SIDE).map(|at| 4.5 * f64::from(at) / f64::from(SIDE));
        (0..WIDTH).filter(|&part| self.weights[part] > 1e-6).flat_map(move |part| {
            scores().map(move |z| {
                (self.means[part] + z * self.sds[part], self.weights[part] * (-0.5 * z * z).exp())
            })
        })
    }
}
