//! The simulated series that a network learns from.

use itertools::Itertools;
use rand::RngExt;

use super::inputs::Series;

use crate::error::{Result, error};
use crate::math::random::{self, Key, Stream};
use crate::model::{Example, Model, Simulator};

/// Trials are left out of this share of the series, and of one up to this share of its trials.
const WITH_GAPS: f64 = 0.35;
pub const MOST_MISSING: f64 = 0.4;
/// The rows that are drawn at random from the design, so that a network meets many orders of the conditions.
const SHUFFLED: usize = 40_000;
const MOST_TRIES: usize = 2000;

/// A series, and where it came from.
pub struct Lesson<'a> {
    pub model: usize,
    pub rows: &'a [usize],
    pub truth: Example,
}

impl Lesson<'_> {
    pub fn series(&self) -> Series<'_> {
        Series { rows: self.rows, outcomes: &self.truth.outcomes }
    }
}

pub struct Teacher<'a> {
    simulators: Vec<(&'a Model, Simulator<'a>)>,
    /// Whether the order of the trials matters, so that only the design's own will do.
    keeps_order: bool,
    /// The design's subjects in their own order, and then rows at random.
    rows: Vec<usize>,
    starts: Vec<usize>,
    trials: [usize; 2],
}

impl<'a> Teacher<'a> {
    pub fn new(models: &[&'a Model], trials: [usize; 2], key: Key) -> Self {
        let (design, mut stream, mut rows, mut starts) =
            (&models[0].trials, key.stream(), Vec::new(), Vec::new());
        for subject in &design.subjects {
            // A subject far longer than a series is a stock of them.
            starts.extend(
                (0..(subject.rows.len() / trials[1]).max(1)).map(|part| rows.len() + part * trials[1]),
            );
            rows.extend(&subject.rows);
        }
        let (keeps_order, own) = (models.iter().any(|model| model.remembers()), rows.clone());
        let more =
            |at: usize| if keeps_order { own[at % own.len()] } else { stream.random_range(0..own.len()) };
        rows.extend((0..SHUFFLED.max(4 * trials[1])).map(more));
        Self {
            simulators: models.iter().map(|&model| (model, Simulator::new(model, &rows))).collect(),
            keeps_order,
            rows,
            starts,
            trials,
        }
    }

    /// Half of all series have the most trials.
    pub fn length(&self, stream: &mut Stream) -> usize {
        let [fewest, most] = self.trials;
        if stream.random() { most } else { stream.random_range(fewest..=most) }
    }

    /// After a draw that is out of range the model is picked anew, so that each counts by its evidence.
    fn lesson(&self, length: usize, stream: &mut Stream) -> Result<Lesson<'_>> {
        let mut gaps = Vec::new();
        if stream.random_bool(WITH_GAPS) {
            let (share, start) =
                (MOST_MISSING * stream.random::<f64>().powi(3), stream.random_range(0..length));
            gaps = match stream.random_bool(0.8) {
                true => random::scattered(stream, share, 0..length),
                false => (start..length).take((share * length as f64) as usize).collect_vec(),
            };
        }
        let attempt = |_| {
            let own = self.starts[stream.random_range(0..self.starts.len())];
            let start = if self.keeps_order || stream.random_bool(0.25) {
                own
            } else {
                stream.random_range(0..=self.rows.len() - length)
            };
            let model = stream.random_range(0..self.simulators.len());
            let (own, simulator) = &self.simulators[model];
            Some(Lesson {
                model,
                rows: &self.rows[start..][..length],
                truth: own.example(simulator, start..start + length, &gaps, stream)?,
            })
        };
        (0..MOST_TRIES).find_map(attempt).ok_or_else(|| {
            error!("nearly every draw from the prior takes a parameter out of its range")
                .help("use a link that keeps it in range, or narrower priors")
        })
    }

    pub fn lessons(&self, count: usize, length: usize, stream: &mut Stream) -> Result<Vec<Lesson<'_>>> {
        (0..count).map(|_| self.lesson(length, stream)).collect()
    }
}
