//! Exact draws from the DDM's first-passage law, by rejection.
//!
//! Take away one boundary, and the time to reach the other is inverse Gaussian, with total mass 1 if the
//! drift points at it and `exp(-2 |v| distance)` if not. These two laws lie above the DDM's two densities,
//! by a ratio that does not depend on the drift: the series `g` over its leading term. So pick a side by
//! its mass, draw its time (Michael, Schucany & Haas 1976), and keep it with that ratio. This takes at most
//! two tries on average whatever the parameters, and has no time step. Lanes are trials still waiting.

use rand::RngExt;

use super::PLAIN;
use super::series::standard;
use crate::data::Outcome;
use crate::math::elementary::exp;
use crate::math::lanes::*;
use crate::math::normal::PEAK;
use crate::math::random::{self, Stream};
use crate::observation::Columns;

/// A trial that waits for its outcome, on the scale of unit separation.
#[derive(Clone, Copy)]
struct Waiting {
    trial: usize,
    drift: f64,
    start: f64,
    /// Its non-decision time.
    delay: f64,
}

pub fn simulate(parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
    let [v, a, w, t0, sv]: [&[f64]; PLAIN] = std::array::from_fn(|k| parameters.column(k));
    let mut waiting = Vec::with_capacity(outcomes.len());
    for (trial, outcome) in outcomes.iter_mut().enumerate() {
        let noise = if sv[trial] > 0.0 { sv[trial] * random::normal(stream) } else { 0.0 };
        let (drift, mut start, mut delay) = ((v[trial] + noise) * a[trial], w[trial], t0[trial]);
        let mut room = start.min(1.0 - start);
        if parameters.count() > PLAIN {
            let [sw, st0] = [PLAIN, PLAIN + 1].map(|column| parameters.column(column)[trial]);
            room -= 0.5 * sw;
            start += sw * (random::uniform(stream) - 0.5);
            delay += st0 * random::uniform(stream);
        }
        if drift.abs() < 1e100 && room > 1e-100 {
            waiting.push(Waiting { trial, drift, start, delay });
        } else {
            *outcome = Outcome::Missing;
        }
    }
    dispatch!(parameters.level, simd => {
        while !waiting.is_empty() {
            let mut left = 0;
            for at in (0..waiting.len()).step_by(WIDTH) {
                let count = WIDTH.min(waiting.len() - at);
                let tried: [Waiting; WIDTH] = std::array::from_fn(|lane| waiting[at + lane.min(count - 1)]);
                let (time, lower, kept) = attempt(simd, &tried, count, stream);
                for (lane, one) in tried[..count].iter().enumerate() {
                    let i = one.trial;
                    let response = (lower >> lane & 1) as usize;
                    outcomes[i] = Outcome::Response { response, rt: one.delay + time[lane] * a[i] * a[i] };
                    waiting[left] = *one;
                    left += (!kept >> lane & 1) as usize;
                }
            }
            waiting.truncate(left);
        }
    });
}

/// One proposal in each lane: its time, and the bits of those at the lower boundary and of those kept.
#[inline(always)]
fn attempt<S: Simd>(
    simd: S,
    trials: &[Waiting; WIDTH],
    count: usize,
    stream: &mut Stream,
) -> ([f64; WIDTH], u64, u64) {
    let mut inputs = [[0.5; WIDTH]; 6];
    for (lane, trial) in trials[..count].iter().enumerate() {
        let values = [
            trial.drift,
            trial.start,
            random::normal(stream),
            stream.random(),
            stream.random(),
            stream.random(),
        ];
        for (input, value) in inputs.iter_mut().zip(values) {
            input[lane] = value;
        }
    }
    let (drift, start) = (load(simd, &inputs[0], 0), load(simd, &inputs[1], 0));
    let (noise, side) = (load(simd, &inputs[2], 0), load(simd, &inputs[3], 0));
    let (root, test) = (load(simd, &inputs[4], 0), load(simd, &inputs[5], 0));

    let (speed, rising) = (drift.abs(), drift.simd_gt(0.0));
    let against = exp(speed * -2.0 * rising.select(start, 1.0 - start));
    let lower = rising ^ (side * (against + 1.0)).simd_lt(1.0);
    let distance = lower.select(start, 1.0 - start);

    // The two times at which the drift and this much noise cover the distance, written to survive no drift.
    let (pull, half) = (speed * distance, noise * noise * 0.5);
    let spread = pull + half + (half * pull.mul_add(2.0, half)).sqrt();
    let sooner = (root * (spread + pull)).simd_le(spread);
    let time = sooner.select(distance * distance, spread) / sooner.select(spread, speed * speed);

    let (g, rate) = (standard(time, distance), 1.0 / time);
    let leading = distance * rate * rate.sqrt() * PEAK;
    let kept =
        (test * leading).simd_lt(g.factor * exp((distance * distance * rate).mul_add(0.5, g.exponent)));
    (time.to_array(), lower.to_bitmask(), kept.to_bitmask())
}
