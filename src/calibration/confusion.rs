//! How often the model that made the data is found, and whether the models' probabilities are honest.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::uniformity::Counts;

const BINS: usize = 10;

/// One replicate's true model, each model's probability, and a uniform number.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Choice {
    pub truth: usize,
    pub probabilities: Vec<f64>,
    pub uniform: f64,
}

/// The replicates that gave a model a probability within one tenth.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Bin {
    /// Their number.
    pub replicates: usize,
    /// Their mean probability.
    pub probability: f64,
    /// The share of them that the model made.
    pub frequency: f64,
}

/// The recovery of some models.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Confusion {
    /// The models' names.
    pub models: Vec<String>,
    /// For each true model, the share of its replicates in which each was the most probable.
    pub matrix: Vec<Vec<f64>>,
    /// The mean of that matrix's diagonal.
    pub accuracy: f64,
    /// For each model, its calibration curve.
    pub curves: Vec<Vec<Bin>>,
    /// For each model, the expected distance between its probability and its frequency.
    pub calibration_errors: Vec<f64>,
    /// The p-value of the true models' being draws from the probabilities.
    pub p_value: f64,
}

impl Confusion {
    pub(crate) fn new(models: Vec<String>, choices: impl Iterator<Item = Choice>) -> Self {
        let count = models.len();
        let (mut matrix, mut curves, mut places) =
            (vec![vec![0.0; count]; count], vec![vec![Bin::default(); BINS]; count], Counts::default());
        for Choice { truth, probabilities, uniform } in
            choices.filter(|own| own.truth < count && own.probabilities.len() == count)
        {
            matrix[truth][probabilities.iter().position_max_by(|a, b| a.total_cmp(b)).unwrap_or(0)] += 1.0;
            places.add(probabilities[..truth].iter().sum::<f64>() + uniform * probabilities[truth]);
            for (model, (curve, probability)) in curves.iter_mut().zip(probabilities).enumerate() {
                let bin = &mut curve[((probability * BINS as f64) as usize).min(BINS - 1)];
                bin.replicates += 1;
                bin.probability += (probability - bin.probability) / bin.replicates as f64;
                bin.frequency += (f64::from(model == truth) - bin.frequency) / bin.replicates as f64;
            }
        }
        for row in &mut matrix {
            let sum = row.iter().sum::<f64>().max(1.0);
            row.iter_mut().for_each(|share| *share /= sum);
        }
        let error = |curve: &Vec<Bin>| {
            curve
                .iter()
                .map(|bin| bin.replicates as f64 * (bin.probability - bin.frequency).abs())
                .sum::<f64>()
                / places.total.max(1) as f64
        };
        Self {
            accuracy: (0..count).map(|model| matrix[model][model]).sum::<f64>() / count as f64,
            calibration_errors: curves.iter().map(error).collect(),
            p_value: if places.total > 0 { places.p_value() } else { 0.0 },
            models,
            matrix,
            curves,
        }
    }
}
