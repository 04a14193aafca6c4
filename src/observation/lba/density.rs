//! The LBA's log density and gradient over lanes.
//!
//! Value and derivatives share two exponentials and two Mills ratios for each accumulator. The winner's
//! leading exponential is factored out, so it cannot underflow. Each lane measures how many digits its
//! differences cancel, and one that loses more than four is redone by [`careful`], which keeps the log
//! density within 1e-9 everywhere.
//!
//! The work is cut into short loops over a stretch of trials. One long loop has more values than there are
//! registers, and more steps than the processor can overlap.

use super::{SET, careful};
use crate::math::elementary::{exp_or_tiny, ln};
use crate::math::lanes::*;
use crate::math::normal::{LN_SQRT_2PI, mills};
use crate::observation::{Batch, Output};

const LARGEST_CANCELLATION: f64 = 1e4;
/// The derivative by A is a difference of terms of size `1 / A`.
const SMALLEST_RANGE: f64 = 1e-4;
/// Factors between this and its inverse are multiplied in pairs before a logarithm is taken.
const SMALLEST_FACTOR: f64 = 1e-140;
/// The number of vectors in a stretch.
const STRETCH: usize = 8;

type Vectors = [[f64; WIDTH]];

pub fn evaluate(truncated: bool, batch: &Batch<'_>, output: Output<'_>) {
    let Output { log_density, gradient } = output;
    dispatch!(batch.parameters.level, simd => match (truncated, gradient) {
        (true, Some(gradient)) => race::<_, true, true>(simd, batch, log_density, gradient),
        (false, Some(gradient)) => race::<_, false, true>(simd, batch, log_density, gradient),
        (true, None) => race::<_, true, false>(simd, batch, log_density, &mut []),
        (false, None) => race::<_, false, false>(simd, batch, log_density, &mut []),
    });
}

/// What one accumulator has on one vector of trials.
#[derive(Clone, Copy)]
struct Work<S: Simd> {
    /// The decision time, or 1 where there is none yet.
    time: Lanes<S>,
    /// `1 / (t sv)`.
    rate: Lanes<S>,
    /// `1 / A`, or 0 where there is no decision time.
    inverse_range: Lanes<S>,
    /// The drifts, in SDs from the mean, that finish just now from the highest and the lowest start.
    z: [Lanes<S>; 2],
    /// The normal density at each, or at first its log.
    pdf: [Lanes<S>; 2],
    /// The normal tail beyond each.
    tail: [Lanes<S>; 2],
    /// The difference that may cancel, and its derivatives by `B / (t sv)`, `A / (t sv)` and `v / sv`.
    core: Lanes<S>,
    slopes: [Lanes<S>; 3],
}

/// What truncation needs of `v / sv`, kept while that stays the same from vector to vector.
struct Truncation<S: Simd> {
    ratio: Lanes<S>,
    pdf: Lanes<S>,
    /// The probability of a negative drift is a step of 0 or 1, plus this signed tail.
    step: Lanes<S>,
    tail: Lanes<S>,
    inverse_kept: Lanes<S>,
}

impl<S: Simd> Truncation<S> {
    #[inline(always)]
    fn new(ratio: Lanes<S>) -> Self {
        let pdf = exp_or_tiny((ratio * -0.5).mul_add(ratio, -LN_SQRT_2PI));
        let tail = pdf * mills(ratio.abs());
        let positive = ratio.simd_gt(0.0);
        let (step, tail) =
            (positive.select(splat(ratio.simd, 0.0), splat(ratio.simd, 1.0)), positive.select(tail, -tail));
        Self { ratio, pdf, step, tail, inverse_kept: 1.0 / ((1.0 - step) - tail) }
    }
}

#[inline(always)]
fn race<S: Simd, const TRUNCATED: bool, const GRADIENT: bool>(
    simd: S,
    batch: &Batch<'_>,
    log_density: &mut [f64],
    gradient: &mut [f64],
) {
    let (zero, one) = (splat(simd, 0.0), splat(simd, 1.0));
    let blank = Work {
        time: zero,
        rate: zero,
        inverse_range: zero,
        z: [zero; 2],
        pdf: [zero; 2],
        tail: [zero; 2],
        core: zero,
        slopes: [zero; 3],
    };
    let (mut work, mut products) = ([blank; STRETCH], [one; STRETCH]);
    let (accumulators, trials) = (batch.parameters.count() / SET, batch.rt.len());
    for start in (0..trials).step_by(STRETCH * WIDTH) {
        let count = STRETCH.min((trials - start) / WIDTH);
        let (work, products) = (&mut work[..count], &mut products[..count]);
        for index in 0..accumulators {
            let columns = std::array::from_fn(|k| {
                &batch.parameters.column(SET * index + k)[start..].as_chunks().0[..count]
            });
            let pass = Pass { simd, columns, rt: &batch.rt[start..].as_chunks().0[..count] };
            let logs = &mut log_density[start..].as_chunks_mut().0[..count];
            let doubtful = if index == 0 {
                pass.factors::<true, TRUNCATED, GRADIENT>(work, products, logs)
            } else {
                pass.factors::<false, TRUNCATED, GRADIENT>(work, products, logs)
            };
            if GRADIENT {
                pass.derivatives(index == 0, work, &mut gradient[SET * index * trials + start..], trials);
            }
            if index % 2 == 1 || index + 1 == accumulators {
                for (log, product) in logs.iter_mut().zip(&mut *products) {
                    (Lanes::load_array_ref(simd, log) + ln(*product)).store_array(log);
                    *product = one;
                }
            }
            if doubtful != 0 {
                for lane in (0..count * WIDTH).filter(|lane| doubtful >> lane & 1 == 1) {
                    redo(batch, TRUNCATED, index, start + lane, log_density, gradient);
                }
            }
        }
    }
}

#[inline(never)]
fn redo(
    batch: &Batch<'_>,
    truncated: bool,
    index: usize,
    trial: usize,
    log_density: &mut [f64],
    gradient: &mut [f64],
) {
    let parameters = std::array::from_fn(|k| batch.parameters.column(SET * index + k)[trial]);
    let (value, derivatives) = careful::accumulator(index == 0, truncated, batch.rt[trial], parameters);
    log_density[trial] += value;
    for (column, derivative) in gradient.chunks_mut(batch.rt.len()).skip(SET * index).zip(derivatives) {
        column[trial] = derivative;
    }
}

/// One accumulator over a stretch of trials.
struct Pass<'a, S: Simd> {
    simd: S,
    columns: [&'a Vectors; SET],
    rt: &'a Vectors,
}

impl<S: Simd> Pass<'_, S> {
    /// B, A, v and sv.
    #[inline(always)]
    fn parameters(&self, at: usize) -> [Lanes<S>; 4] {
        [self.get(0, at), self.get(1, at), self.get(2, at), self.get(3, at)]
    }

    #[inline(always)]
    fn get(&self, column: usize, at: usize) -> Lanes<S> {
        Lanes::load_array_ref(self.simd, &self.columns[column][at])
    }

    /// Multiplies the winner's density or a loser's survivor into `products`. The winner's exponent starts
    /// `logs`. Returns a bit for each trial that was left out because it would not be accurate.
    #[inline(always)]
    fn factors<const WINNER: bool, const TRUNCATED: bool, const GRADIENT: bool>(
        &self,
        work: &mut [Work<S>],
        products: &mut [Lanes<S>],
        logs: &mut Vectors,
    ) -> u64 {
        let (zero, one) = (splat(self.simd, 0.0), splat(self.simd, 1.0));
        for (at, (work, log)) in work.iter_mut().zip(&mut *logs).enumerate() {
            let [gap, range, mean, sd] = self.parameters(at);
            let time = Lanes::load_array_ref(self.simd, &self.rt[at]) - self.get(4, at);
            let early = time.simd_le(0.0);
            work.time = early.select(one, time);
            let shared = 1.0 / (work.time * sd * range);
            (work.rate, work.inverse_range) = (shared * range, early.select(zero, shared * (work.time * sd)));
            let z1 = (gap - mean * work.time) * work.rate;
            work.z = [z1, range.mul_add(work.rate, z1)];
            let mut level = splat(self.simd, -LN_SQRT_2PI);
            if WINNER {
                let peak = z1.max(0.0).min(work.z[1]);
                let exponent = peak * peak * -0.5;
                early.select(splat(self.simd, f64::NEG_INFINITY), exponent).store_array(log);
                level -= exponent;
            }
            work.pdf = [(z1 * -0.5).mul_add(z1, level), (work.z[1] * -0.5).mul_add(work.z[1], level)];
        }
        for work in work.iter_mut() {
            work.pdf = [exp_or_tiny(work.pdf[0]), exp_or_tiny(work.pdf[1])];
        }
        for work in work.iter_mut() {
            work.tail = [work.pdf[0] * mills(work.z[0].abs()), work.pdf[1] * mills(work.z[1].abs())];
        }

        let (mut truncation, mut doubtful) = (Truncation::new(zero), 0);
        for (at, ((work, product), log)) in work.iter_mut().zip(products).zip(logs).enumerate() {
            let [gap, range, mean, sd] = self.parameters(at);
            if TRUNCATED && (mean / sd).simd_ne(truncation.ratio).any_true() {
                truncation = Truncation::new(mean / sd);
            }
            let (mut value, terms) =
                work.combine::<WINNER, TRUNCATED, GRADIENT>([gap, range, mean, sd], &truncation);
            let mut margin =
                work.core.mul_sub(LARGEST_CANCELLATION, terms).min(gap.min(range - SMALLEST_RANGE).min(sd));
            if TRUNCATED {
                margin = margin.min(value - SMALLEST_FACTOR);
                value *= truncation.inverse_kept;
            }
            let trusted =
                margin.simd_gt(0.0) & value.simd_gt(SMALLEST_FACTOR) & value.simd_lt(1.0 / SMALLEST_FACTOR);
            *product *= trusted.select(value, one);
            if !trusted.all_true() {
                let early = (Lanes::load_array_ref(self.simd, &self.rt[at]) - self.get(4, at)).simd_le(0.0);
                doubtful |= (!(trusted | early)).to_bitmask() << (at * WIDTH);
                // An accumulator that has not begun has a survivor of one, whatever its parameters.
                (work.core, work.rate) = (early.select(one, work.core), early.select(zero, work.rate));
                if WINNER {
                    (trusted | early).select(Lanes::load_array_ref(self.simd, log), zero).store_array(log);
                }
            }
        }
        doubtful
    }

    /// Writes the derivatives of the log factors into columns that are `stride` apart.
    #[inline(always)]
    fn derivatives(&self, winner: bool, work: &[Work<S>], gradient: &mut [f64], stride: usize) {
        let mut columns = gradient.chunks_mut(stride);
        let out: [&mut Vectors; SET] =
            std::array::from_fn(|_| &mut columns.next().unwrap_or_default().as_chunks_mut().0[..work.len()]);
        let unit = f64::from(winner);
        for (at, work) in work.iter().enumerate() {
            let [gap, range, mean, sd] = self.parameters(at);
            let scale = work.rate / work.core;
            let (by_gap, by_range) =
                (work.slopes[0] * scale, work.slopes[1].mul_sub(scale, work.inverse_range));
            let by_mean = work.slopes[2] * work.time * scale;
            // Rescaling the evidence changes nothing, and rescaling time only a density's unit. That gives the rest.
            let lengths = gap.mul_add(by_gap, range * by_range);
            by_gap.store_array(&mut out[0][at]);
            by_range.store_array(&mut out[1][at]);
            by_mean.store_array(&mut out[2][at]);
            (mean.mul_add(by_mean, lengths) * (work.rate * -work.time)).store_array(&mut out[3][at]);
            ((lengths + unit) * (work.rate * sd)).store_array(&mut out[4][at]);
        }
    }
}

impl<S: Simd> Work<S> {
    /// Fills in the core and its slopes. Returns the factor before truncation rescales it, and the size of
    /// the terms that the core is a difference of.
    #[inline(always)]
    fn combine<const WINNER: bool, const TRUNCATED: bool, const GRADIENT: bool>(
        &mut self,
        [gap, range, mean, sd]: [Lanes<S>; 4],
        truncation: &Truncation<S>,
    ) -> (Lanes<S>, Lanes<S>) {
        let ([z1, z2], [pdf1, pdf2], [tail1, tail2]) = (self.z, self.pdf, self.tail);
        // cdf(z) is a step at zero less a signed tail. Keeping the two apart keeps both tails exact.
        let half = splat(z1.simd, 0.5);
        let (signed1, signed2) = (tail1.copysign(z1), tail2.copysign(z2));
        let between = (half.copysign(z2) - half.copysign(z1)) + (signed1 - signed2);
        let (value, terms, mut slopes);
        if WINNER {
            let ratio = mean * self.rate * self.time;
            self.core = ratio.mul_add(between, pdf1 - pdf2);
            // Far out, rounding z costs digits too.
            terms = ratio.abs().mul_add(tail1 + tail2, pdf1 + pdf2) * z1.abs().mul_add(0.5, 1.0);
            value = self.core * (sd * self.inverse_range);
            let by_range = (gap + range) * self.rate * pdf2;
            let by_gap = by_range - gap * self.rate * pdf1;
            slopes = [by_gap, by_range, between - by_gap];
        } else {
            let width = range * self.rate;
            let (mut ramp, mut step) = (z2.max(0.0).min(width), half.copysign(z2) + 0.5);
            if TRUNCATED {
                // Under a negative mean the ramp is the whole width, so both of these are exact.
                (ramp, step) = (ramp - width * truncation.step, step - truncation.step);
            }
            self.core = ramp + (z1.mul_sub(signed1, pdf1) - z2.mul_sub(signed2, pdf2));
            terms = ramp + pdf1 + pdf2;
            slopes = [between, step - signed2, -between];
            if TRUNCATED {
                self.core -= width * truncation.tail;
                slopes = [between, slopes[1] - truncation.tail, width.mul_sub(truncation.pdf, between)];
            }
            value = self.core * (self.time * sd * self.inverse_range);
        }
        if TRUNCATED {
            slopes[2] -= self.core * truncation.pdf * truncation.inverse_kept;
        }
        if GRADIENT {
            self.slopes = slopes;
        }
        (value, terms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::random::{Key, uniform};
    use crate::observation::Columns;

    /// The lanes that call themselves accurate must be, wherever they are.
    #[test]
    fn the_closed_form_agrees_with_quadrature() {
        const TRIALS: usize = 100_000;
        let mut stream = Key::new(1).stream();
        let mut draw = |low: f64, high: f64| {
            (0..TRIALS).map(|_| low * (high / low).powf(uniform(&mut stream))).collect::<Vec<_>>()
        };
        let drifts = |values: Vec<f64>| values.into_iter().map(|value| value - 4.0).collect();
        let columns = [
            draw(0.01, 5.0),
            draw(1e-7, 5.0),
            drifts(draw(1.0, 15.0)),
            draw(0.15, 3.0),
            vec![0.0; TRIALS],
            drifts(draw(1.0, 15.0)),
        ];
        let (values, rt, sources) = (columns.concat(), draw(1e-3, 50.0), [0, 1, 2, 3, 4, 0, 1, 5, 3, 4]);
        let batch = Batch { parameters: Columns::new(&values, &sources, TRIALS), rt: &rt, response: &rt };
        let (mut log_density, mut gradient) = (rt.clone(), vec![0.0; 2 * SET * TRIALS]);
        for truncated in [false, true] {
            evaluate(
                truncated,
                &batch,
                Output { log_density: &mut log_density, gradient: Some(&mut gradient) },
            );
            for trial in 0..TRIALS {
                let parameters =
                    |index: usize| std::array::from_fn(|k| columns[sources[SET * index + k]][trial]);
                let [winner, loser] = [0, 1]
                    .map(|index| careful::accumulator(index == 0, truncated, rt[trial], parameters(index)));
                let check = |actual: f64, expected: f64, tolerance: f64| {
                    assert!(
                        (actual - expected).abs() <= tolerance * expected.abs().max(1.0),
                        "{actual} != {expected}: {truncated} {} {:?} {:?}",
                        rt[trial],
                        parameters(0),
                        parameters(1)
                    );
                };
                check(log_density[trial], winner.0 + loser.0, 1e-9);
                for (column, expected) in winner.1.into_iter().chain(loser.1).enumerate() {
                    check(gradient[column * TRIALS + trial], expected, 1e-6);
                }
            }
        }
    }
}
