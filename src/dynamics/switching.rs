//! A hidden Markov chain that picks each trial's state.
//!
//! The state one step before the first trial is uniform. The forward algorithm sums the states out, and
//! the backward pass gives each trial's state probabilities, which are also the derivatives of the log
//! likelihood by the trial's log densities (Rabiner 1989).
//!
//! A chain of `K` states has `K` staying probabilities. With more than two, each state also has a positive
//! weight for every other state, and is left in proportion to those. Independent exponential weights make
//! that choice uniform, and let a relabelling of the states merely permute the numbers.
//!
//! On the step into a trial, each state's odds of staying may be multiplied by a factor of that trial.

use crate::math::random::{self, Stream};

pub const MOST_STATES: usize = 5;
/// The forward probabilities are rescaled when their sum falls below this.
const RESCALE_BELOW: f64 = 1e-60;

type Matrix = [[f64; MOST_STATES]; MOST_STATES];

/// The number of a chain's parameters: its staying probabilities, then its weights.
pub fn parameter_count(states: usize) -> usize {
    if states > 2 { states * states } else { states }
}

/// Where the weight for going from one state to another is.
pub fn weight_index(states: usize, from: usize, to: usize) -> usize {
    states + from * (states - 1) + to - usize::from(to > from)
}

/// Where each parameter comes from when state `k` takes the place of state `order[k]`.
pub fn permutation(order: &[usize]) -> Vec<usize> {
    let states = order.len();
    let weights = order.iter().flat_map(|&from| {
        order.iter().filter(move |&&to| to != from).map(move |&to| weight_index(states, from, to))
    });
    order.iter().copied().chain(weights).take(parameter_count(states)).collect()
}

/// The trials of one series. Trial `t` has density `densities[k * stride + places[t]]` in state `k`.
pub struct Series<'a> {
    pub densities: &'a [f64],
    pub stride: usize,
    pub places: &'a [u32],
    /// State after state, each trial's factor on the odds of staying. It is empty if there are none.
    pub factors: &'a [f64],
}

/// Which state probabilities to give.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conditioning {
    /// Given the trials before this one.
    Predicting,
    /// Given the trials so far.
    Filtering,
    /// Given all trials.
    Smoothing,
    /// Given all trials but this one.
    LeavingOut,
}

/// What a pass over a series writes. `probabilities` is laid out like the densities, and trials
/// that share a place add up there.
pub struct Posterior<'a> {
    pub conditioning: Conditioning,
    pub probabilities: &'a mut [f64],
    /// Room for the forward pass.
    pub scratch: &'a mut Vec<f64>,
}

#[derive(Debug, Clone)]
pub struct Transitions {
    states: usize,
    matrix: Matrix,
    /// The derivatives by the matrix of the log likelihoods of the series smoothed so far.
    slopes: Matrix,
    /// The derivatives by the last such series' factors.
    pub by_factors: Vec<f64>,
}

impl Transitions {
    pub fn new(states: usize, parameters: &[f64]) -> Self {
        let mut matrix = Matrix::default();
        for (from, row) in matrix.iter_mut().enumerate().take(states) {
            let weight = |to| if states > 2 { parameters[weight_index(states, from, to)] } else { 1.0 };
            let total: f64 = (0..states).filter(|&to| to != from).map(weight).sum();
            for (to, entry) in row.iter_mut().enumerate().take(states) {
                *entry =
                    if to == from { parameters[from] } else { (1.0 - parameters[from]) * weight(to) / total };
            }
        }
        Self { states, matrix, slopes: Matrix::default(), by_factors: Vec::new() }
    }

    /// The derivatives by the chain's parameters, for all series smoothed so far.
    pub fn gradient(&self, parameters: &[f64]) -> Vec<f64> {
        let mut gradient = vec![0.0; parameters.len()];
        for from in 0..self.states {
            let others = || (0..self.states).filter(|&to| to != from);
            let place = |to| weight_index(self.states, from, to);
            let weight = |to| if self.states > 2 { parameters[place(to)] } else { 1.0 };
            let total: f64 = others().map(weight).sum();
            let leaving = others().map(|to| self.slopes[from][to] * weight(to)).sum::<f64>() / total;
            gradient[from] += self.slopes[from][from] - leaving;
            for to in others().filter(|_| self.states > 2) {
                gradient[place(to)] += (1.0 - parameters[from]) * (self.slopes[from][to] - leaving) / total;
            }
        }
        gradient
    }

    /// The state one step before the first trial.
    pub fn any_state(&self, stream: &mut Stream) -> usize {
        random::categorical(stream, &[1.0; MOST_STATES][..self.states])
    }

    /// The probability of each state after this one, given the factor on its odds of staying.
    #[inline(always)]
    pub fn row(&self, from: usize, factor: f64) -> [f64; MOST_STATES] {
        let scale = 1.0 / (1.0 + self.matrix[from][from] * (factor - 1.0));
        std::array::from_fn(|to| self.matrix[from][to] * scale * if to == from { factor } else { 1.0 })
    }

    pub fn step(&self, from: usize, factor: f64, stream: &mut Stream) -> usize {
        random::categorical(stream, &self.row(from, factor)[..self.states])
    }

    /// The log likelihood of a series whose largest density on each trial is about one.
    pub fn log_likelihood(&mut self, series: &Series<'_>, posterior: Option<Posterior<'_>>) -> f64 {
        if series.factors.is_empty() {
            self.sized::<false>(series, posterior)
        } else {
            self.sized::<true>(series, posterior)
        }
    }

    fn sized<const VARIES: bool>(&mut self, series: &Series<'_>, posterior: Option<Posterior<'_>>) -> f64 {
        match self.states {
            2 => self.pass::<2, VARIES>(series, posterior),
            3 => self.pass::<3, VARIES>(series, posterior),
            4 => self.pass::<4, VARIES>(series, posterior),
            _ => self.pass::<MOST_STATES, VARIES>(series, posterior),
        }
    }

    fn pass<const K: usize, const VARIES: bool>(
        &mut self,
        series: &Series<'_>,
        posterior: Option<Posterior<'_>>,
    ) -> f64 {
        use std::array::from_fn;
        let (usual, trials): ([[f64; K]; K], _) =
            (from_fn(|from| from_fn(|to| self.matrix[from][to])), series.places.len());
        let matrix_at = |trial: usize| -> [[f64; K]; K] {
            if VARIES {
                from_fn(|from| self.row(from, series.factors[from * trials + trial]))
                    .map(|row| from_fn(|to| row[to]))
            } else {
                usual
            }
        };
        let columns: [&[f64]; K] =
            from_fn(|state| &series.densities[state * series.stride..][..series.stride]);
        let densities = |place: u32| -> [f64; K] { from_fn(|state| columns[state][place as usize]) };
        let sum = |values: [f64; K]| values[1..].iter().fold(values[0], |sum, value| sum + value);

        // Probabilities are left unnormalised, which keeps divisions out of the chain of dependent steps.
        let (mut forward, mut rescaled) = ([1.0 / K as f64; K], Vec::new());
        let mut none = Vec::new();
        let (scratch, wanted) = posterior.map_or((&mut none, None), |posterior| {
            (posterior.scratch, Some((posterior.conditioning, posterior.probabilities)))
        });
        if wanted.is_some() && scratch.len() < K * trials {
            scratch.resize(K * trials, 0.0);
        }
        let (history, mut done) = (scratch.as_chunks_mut::<K>().0, 0);
        while done < trials {
            // This loop calls nothing, so that its values stay in registers.
            let mut now = forward;
            for &place in &series.places[done..] {
                if let Some(before) = history.get_mut(done) {
                    *before = now;
                }
                let (density, matrix) = (densities(place), matrix_at(done));
                now = from_fn(|to| sum(from_fn(|from| now[from] * (matrix[from][to] * density[to]))));
                done += 1;
                if sum(now) < RESCALE_BELOW {
                    break;
                }
            }
            let total = sum(now);
            forward = now.map(|value| value / total);
            rescaled.push((done, total));
        }
        let log_likelihood = rescaled.iter().map(|(_, total)| total.ln()).sum::<f64>();
        let Some((conditioning, probabilities)) = wanted else { return log_likelihood };

        probabilities.fill(0.0);
        let mut out = probabilities.chunks_mut(series.stride);
        let out: [&mut [f64]; K] = from_fn(|_| &mut out.next().unwrap_or_default()[..series.stride]);
        let arrive = |before: [f64; K], density: [f64; K], matrix: &[[f64; K]; K]| -> [f64; K] {
            from_fn(|to| sum(from_fn(|from| before[from] * (matrix[from][to] * density[to]))))
        };
        let mut add = |place: u32, shares: [f64; K]| {
            (0..K).for_each(|state| out[state][place as usize] += shares[state])
        };
        if matches!(conditioning, Conditioning::Predicting | Conditioning::Filtering) {
            for (trial, (&place, &before)) in series.places.iter().zip(&*history).enumerate() {
                let density =
                    if conditioning == Conditioning::Filtering { densities(place) } else { [1.0; K] };
                let now = arrive(before, density, &matrix_at(trial));
                add(place, now.map(|value| value / sum(now)));
            }
            return log_likelihood;
        }
        let (mut backward, mut slopes) = ([1.0; K], [[0.0; K]; K]);
        let retreat = |after: [f64; K], density: [f64; K], matrix: &[[f64; K]; K]| -> [f64; K] {
            from_fn(|from| sum(from_fn(|to| (matrix[from][to] * density[to]) * after[to])))
        };
        if conditioning == Conditioning::LeavingOut {
            let normalised = |values: [f64; K]| values.map(|value| value / sum(values));
            for (trial, (&place, &before)) in series.places.iter().zip(&*history).enumerate().rev() {
                let matrix = matrix_at(trial);
                let predicted = arrive(before, [1.0; K], &matrix);
                add(place, normalised(from_fn(|state| predicted[state] * backward[state])));
                backward = normalised(retreat(backward, densities(place), &matrix));
            }
            return log_likelihood;
        }
        let mut by_factors = vec![0.0; series.factors.len()];
        while let Some((end, total)) = rescaled.pop() {
            let start = rescaled.last().map_or(0, |&(end, _)| end);
            backward = backward.map(|value| value / total);
            for (trial, (&place, &before)) in
                (start..end).zip(series.places[start..end].iter().zip(&history[start..end])).rev()
            {
                let (density, matrix) = (densities(place), matrix_at(trial));
                let (now, earlier) = (arrive(before, density, &matrix), retreat(backward, density, &matrix));
                add(place, from_fn(|state| now[state] * backward[state]));
                let mut own: [[f64; K]; K] =
                    from_fn(|from| from_fn(|to| before[from] * (density[to] * backward[to])));
                for from in (0..K).filter(|_| VARIES) {
                    // A row is the usual one with its diagonal times the factor, over its sum.
                    let (factor, whole) =
                        (series.factors[from * trials + trial], before[from] * earlier[from]);
                    let scale = 1.0 / (1.0 + usual[from][from] * (factor - 1.0));
                    by_factors[from * trials + trial] = usual[from][from] * scale * (own[from][from] - whole);
                    own[from] =
                        from_fn(|to| (own[from][to] - whole) * scale * if to == from { factor } else { 1.0 });
                }
                slopes = from_fn(|from| from_fn(|to| slopes[from][to] + own[from][to]));
                backward = earlier;
            }
        }
        self.by_factors = by_factors;
        for (total, row) in self.slopes.iter_mut().zip(slopes) {
            total.iter_mut().zip(row).for_each(|(total, slope)| *total += slope);
        }
        log_likelihood
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use itertools::Itertools;

    use super::*;
    use crate::math::random::{Key, uniform};

    #[test]
    fn the_passes_agree_with_a_sum_over_all_paths() {
        const TRIALS: usize = 5;
        let mut stream = Key::new(1).stream();
        for states in 2..=MOST_STATES {
            let parameters: Vec<f64> = (0..parameter_count(states)).map(|_| uniform(&mut stream)).collect();
            // Small densities make the pass rescale.
            let densities: Vec<f64> = (0..states * TRIALS).map(|_| 1e-25 * uniform(&mut stream)).collect();
            let series =
                Series { densities: &densities, stride: TRIALS, places: &[3, 0, 4, 1, 2], factors: &[] };
            let mut chain = Transitions::new(states, &parameters);
            let matrix = chain.matrix;
            let exact = |seen: usize, trial: usize, state: Option<usize>| -> f64 {
                let paths = (0..=seen).map(|_| 0..states).multi_cartesian_product();
                let step = |path: &[usize], t: usize| {
                    matrix[path[t]][path[t + 1]] * densities[path[t + 1] * TRIALS + series.places[t] as usize]
                };
                let paths = paths.filter(|path| state.is_none_or(|state| path[trial + 1] == state));
                paths.map(|path| (0..seen).map(|t| step(&path, t)).product::<f64>() / states as f64).sum()
            };
            let mut probabilities = densities.clone();
            for (conditioning, seen) in [(Conditioning::Filtering, 3), (Conditioning::Smoothing, TRIALS)] {
                chain = Transitions::new(states, &parameters);
                let posterior =
                    Posterior { conditioning, probabilities: &mut probabilities, scratch: &mut Vec::new() };
                assert_relative_eq!(
                    chain.log_likelihood(&series, Some(posterior)),
                    exact(TRIALS, 0, None).ln(),
                    epsilon = 1e-10
                );
                assert_relative_eq!(
                    probabilities[TRIALS + 4],
                    exact(seen, 2, Some(1)) / exact(seen, 2, None),
                    epsilon = 1e-10
                );
            }

            for (index, slope) in chain.gradient(&parameters).into_iter().enumerate() {
                let [down, up] = [-1e-6, 1e-6].map(|step| {
                    let mut moved = parameters.clone();
                    moved[index] += step;
                    Transitions::new(states, &moved).log_likelihood(&series, None)
                });
                assert_relative_eq!(slope, (up - down) / 2e-6, epsilon = 1e-6, max_relative = 1e-6);
            }
            let order: Vec<usize> = (1..states).chain([0]).collect();
            let relabelled: Vec<f64> = permutation(&order).into_iter().map(|from| parameters[from]).collect();
            assert_relative_eq!(
                Transitions::new(states, &relabelled).matrix[0][1],
                matrix[order[0]][order[1]],
                epsilon = 1e-15
            );
        }
    }
}
