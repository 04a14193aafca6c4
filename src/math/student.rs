//! The spherical multivariate Student-t law, as a scale mixture of normals.

use serde::{Deserialize, Serialize};

use super::normal::LN_SQRT_2PI;
use super::random::{self, Stream};
use super::stats::{add_scaled, dot};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Student {
    df: f64,
    size: usize,
    log_peak: f64,
}

/// Points that are exchangeable with a given one under the law, and near it.
pub struct Neighbourhood {
    centre: Vec<f64>,
    spread: f64,
}

impl Student {
    pub fn new(df: f64, size: usize) -> Self {
        let half = 0.5 * size as f64;
        Self {
            df,
            size,
            log_peak: libm::lgamma(0.5 * df + half)
                - libm::lgamma(0.5 * df)
                - half * (df * std::f64::consts::PI).ln(),
        }
    }

    pub fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        let scale = (0.5 * self.df / random::gamma(stream, 0.5 * self.df)).sqrt();
        (0..self.size).map(|_| scale * random::normal(stream)).collect()
    }

    pub fn log_density(&self, point: &[f64]) -> f64 {
        self.log_peak - 0.5 * (self.df + self.size as f64) * (dot(point, point) / self.df).ln_1p()
    }

    /// The log of the standard normal density over this one.
    pub fn log_normal_ratio(&self, point: &[f64]) -> f64 {
        -0.5 * dot(point, point) - self.size as f64 * LN_SQRT_2PI - self.log_density(point)
    }

    /// Draws the point's scale, and then an auxiliary point by an autoregressive step with a share `reach` of
    /// fresh noise. The same step from there gives its neighbours.
    pub fn neighbourhood(&self, point: &[f64], reach: f64, stream: &mut Stream) -> Neighbourhood {
        let scale = (0.5 * (self.df + dot(point, point))
            / random::gamma(stream, 0.5 * (self.df + self.size as f64)))
        .sqrt();
        let about = |point: &[f64]| Neighbourhood {
            centre: point.iter().map(|value| (1.0 - reach * reach).max(0.0).sqrt() * value).collect(),
            spread: reach * scale,
        };
        about(&about(point).draw(stream))
    }
}

impl Neighbourhood {
    pub fn draw(&self, stream: &mut Stream) -> Vec<f64> {
        let mut point = self.centre.clone();
        add_scaled(&mut point, self.spread, &random::normals(stream, self.centre.len()));
        point
    }
}
