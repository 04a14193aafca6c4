//! Mixtures of multivariate Student-t laws, and their fit to weighted points by EM.
//!
//! A fit may be blind to some permutations of the coordinates. Each point then counts in whichever order suits
//! a part, and the law to use is the mixture's average over those orders.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::elementary::{exponentiate, ln, log_sum_exp};
use super::lanes::*;
use super::random::{self, Stream};
use super::stats::permuted;
use super::student::Student;

const DEGREES: f64 = 16.0;
/// A part that explains fewer points than this is dropped.
const FEWEST_POINTS: f64 = 2.0;

/// One law of a mixture.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Part {
    pub share: f64,
    pub centre: DVector<f64>,
    pub scale: DMatrix<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mixture {
    parts: Vec<Part>,
    roots: Vec<DMatrix<f64>>,
    student: Student,
    /// With a part in each lane: its log height, and then for each row of its root's inverse, minus that row
    /// times the centre, and the row itself.
    packed: Vec<Vec<[f64; WIDTH]>>,
}

impl Mixture {
    /// Leaves out parts whose scale is not positive definite, and makes the shares sum to one.
    pub fn new(parts: Vec<Part>) -> Option<Self> {
        let sound = |part: Part| {
            let root = part.scale.clone().cholesky()?.unpack();
            let finite = root.iter().chain(&part.centre).chain([&part.share]).all(|value| value.is_finite());
            (finite && part.share > 0.0).then_some((part, root))
        };
        let (mut parts, roots): (Vec<_>, Vec<_>) = parts.into_iter().filter_map(sound).unzip();
        let (size, total) = (parts.first()?.centre.len(), parts.iter().map(|part| part.share).sum::<f64>());
        parts.iter_mut().for_each(|part| part.share /= total);
        let student = Student::new(DEGREES, size);
        let mut blank = vec![[0.0; WIDTH]; 1 + size * (size + 3) / 2];
        blank[0] = [f64::NEG_INFINITY; WIDTH];
        let mut packed = vec![blank; parts.len().div_ceil(WIDTH)];
        for (index, (part, root)) in parts.iter().zip(&roots).enumerate() {
            let inverse = root.solve_lower_triangular_unchecked(&DMatrix::identity(size, size));
            let (inverse, offsets) = (&inverse, -&inverse * &part.centre);
            let rows = (0..size).flat_map(|row| {
                [offsets[row]].into_iter().chain((0..=row).map(move |at| inverse[(row, at)]))
            });
            let height = part.share.ln() + student.log_density(&[]) - root.diagonal().map(f64::ln).sum();
            for (lanes, value) in packed[index / WIDTH].iter_mut().zip([height].into_iter().chain(rows)) {
                lanes[index % WIDTH] = value;
            }
        }
        Some(Self { parts, roots, student, packed })
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        let index = random::categorical(stream, &self.parts.iter().map(|part| part.share).collect_vec());
        (&self.roots[index] * DVector::from_vec(self.student.draw(stream)) + &self.parts[index].centre)
            .data
            .into()
    }

    /// The log of each part's share of the density at a point's leading entries.
    pub fn log_terms(&self, point: &[f64]) -> Vec<f64> {
        let (mut terms, point) = (vec![0.0; WIDTH * self.packed.len()], &point[..self.parts[0].centre.len()]);
        dispatch!(level(), simd => for (group, terms) in self.packed.iter().zip(terms.as_chunks_mut().0) {
            let (mut distance, mut rest) = (splat(simd, 0.0), &group[1..]);
            for row in 1..=point.len() {
                let mut standard = Lanes::load_array_ref(simd, &rest[0]);
                for (entry, &value) in rest[1..].iter().zip(&point[..row]) {
                    standard = Lanes::load_array_ref(simd, entry).mul_add(value, standard);
                }
                (distance, rest) = (standard.mul_add(standard, distance), &rest[row + 1..]);
            }
            let fall = ln(distance.min(1e300).mul_add(1.0 / DEGREES, 1.0));
            fall.mul_add(-0.5 * (DEGREES + point.len() as f64), Lanes::load_array_ref(simd, &group[0])).store_array(terms);
        });
        terms.truncate(self.parts.len());
        terms
    }

    pub fn log_density(&self, point: &[f64]) -> f64 {
        let mut terms = self.log_terms(point);
        exponentiate(&mut terms) + terms.iter().sum::<f64>().ln()
    }

    /// One step of EM on points whose weights are counts. Each part's old scale counts as much as a point for
    /// each coordinate, which keeps a part of few points sound.
    pub fn refitted(&self, points: &[(Vec<f64>, f64)], orders: &[Vec<usize>]) -> Option<Self> {
        let size = self.parts[0].centre.len();
        // For each part, the points that it explains, less its centre, and the root of each one's weight.
        let mut explained = vec![(Vec::new(), Vec::new()); self.parts.len()];
        for (point, weight) in points {
            let forms = orders.iter().map(|order| permuted(point, order)).collect_vec();
            let terms = forms.iter().flat_map(|form| self.log_terms(form)).collect_vec();
            let total = log_sum_exp(&terms);
            for (at, term) in terms.iter().enumerate().filter(|(_, term)| **term > total - 4.0) {
                let (part, root) = (at % self.parts.len(), (weight * (term - total).exp()).sqrt());
                let deviation = forms[at / self.parts.len()].iter().zip(&self.parts[part].centre);
                explained[part].0.extend(deviation.map(|(value, centre)| root * (value - centre)));
                explained[part].1.push(root);
            }
        }
        let refit = |(part, (deviations, roots)): (&Part, (Vec<f64>, Vec<f64>))| {
            let (deviations, roots) =
                (DMatrix::from_vec(size, roots.len(), deviations), DVector::from_vec(roots));
            let count = Some(roots.norm_squared()).filter(|&count| count > FEWEST_POINTS)?;
            let shift = &deviations * roots / (count + 1.0);
            let scatter = &deviations * deviations.transpose() - (count + 1.0) * &shift * shift.transpose();
            let scale = (scatter + size as f64 * &part.scale) / (count + size as f64);
            Some(Part { share: count, centre: &part.centre + shift, scale })
        };
        Self::new(self.parts.iter().zip(explained).filter_map(refit).collect())
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::math::normal::ln_pdf;
    use crate::math::random::Key;
    use crate::math::stats::mean;

    fn part(share: f64, centre: [f64; 2], covariance: f64) -> Part {
        let scale = DMatrix::from_row_slice(2, 2, &[1.0, covariance, covariance, 2.0]);
        Part { share, centre: DVector::from_row_slice(&centre), scale }
    }

    #[test]
    fn draws_follow_the_density() {
        let parts =
            (0..11).map(|at| part(f64::from(at + 1), [0.2 * f64::from(at) - 1.0, 0.5], 0.1 * f64::from(at)));
        let (mixture, mut stream) = (Mixture::new(parts.collect()).unwrap(), Key::new(1).stream());
        let weight =
            |point: Vec<f64>| (ln_pdf(point[0]) + ln_pdf(point[1]) - mixture.log_density(&point)).exp();
        let weights = (0..40_000).map(|_| weight(mixture.draw(&mut stream))).collect_vec();
        assert_relative_eq!(mean(&weights), 1.0, epsilon = 0.02);
    }

    #[test]
    fn a_fit_finds_the_parts_in_any_order_of_the_coordinates() {
        let (orders, mut stream) = ([vec![0, 1], vec![1, 0]], Key::new(1).stream());
        let truth = Mixture::new(vec![part(3.0, [0.0, 12.0], 1.0), part(1.0, [15.0, 30.0], -1.0)]).unwrap();
        let points =
            (0..4000).map(|at| (permuted(&truth.draw(&mut stream), &orders[at % 2]), 1.0)).collect_vec();
        let start = Mixture::new(vec![part(1.0, [2.0, 9.0], 0.0), part(1.0, [14.0, 25.0], 0.0)]).unwrap();
        let fitted = (0..5).fold(start, |mixture, _| mixture.refitted(&points, &orders).unwrap());
        for (fitted, truth) in fitted.parts().iter().zip(truth.parts()) {
            assert_relative_eq!(fitted.share, truth.share, epsilon = 0.03);
            assert_relative_eq!(fitted.centre, truth.centre, epsilon = 0.2);
            assert_relative_eq!(fitted.scale, &truth.scale * DEGREES / (DEGREES - 2.0), epsilon = 0.4);
        }
    }
}
