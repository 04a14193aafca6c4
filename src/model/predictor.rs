//! A variable's values in the data, and those of the variables that the model supplies.

use itertools::Itertools;

use crate::data::{Outcome, Stimulus, Trials};
use crate::error::{Result, error, list};
use crate::math::stats::dot;
use crate::observation::Structure;

/// A variable's value on each row, or on each row and accumulator. It is NaN where there is none.
#[derive(Debug, Clone)]
pub struct Predictor {
    pub name: String,
    /// A factor's levels, which its values index. A covariate has none.
    pub levels: Option<Vec<String>>,
    pub values: Vec<f64>,
    /// How many values each row has.
    pub width: usize,
}

/// The steps from each of some orthonormal polynomials to the next: a shift, and the norm that results.
#[derive(Debug, Clone, Default)]
pub struct Recurrence(Vec<[f64; 2]>);

impl Predictor {
    #[inline]
    pub fn get(&self, row: usize, accumulator: usize) -> f64 {
        self.values[row * self.width + accumulator.min(self.width - 1)]
    }

    /// A factor's level on a row.
    pub fn level(&self, row: usize) -> &str {
        self.levels.as_ref().map_or("", |levels| &levels[self.get(row, 0) as usize])
    }

    pub fn covariate(name: &str, values: Vec<f64>, width: usize) -> Self {
        Self { name: name.into(), levels: None, values, width }
    }

    pub fn map(&self, f: impl Fn(f64) -> f64) -> Self {
        Self::covariate(
            &self.name,
            self.values.iter().map(|&value| if value.is_nan() { value } else { f(value) }).collect(),
            self.width,
        )
    }

    /// Each distinct value as a level.
    pub fn to_factor(&self) -> Self {
        let seen = std::cell::RefCell::new(indexmap::IndexSet::new());
        let coded = self.map(|value| seen.borrow_mut().insert_full((value + 0.0).to_bits()).0 as f64);
        Self {
            levels: Some(seen.take().into_iter().map(|bits| f64::from_bits(bits).to_string()).collect()),
            ..coded
        }
    }

    /// Its value so many trials earlier, within each subject.
    pub fn lagged(&self, trials: &Trials, back: usize, otherwise: f64) -> Self {
        let mut values = vec![otherwise; self.values.len()];
        for (from, to) in
            trials.subjects.iter().flat_map(|own| own.rows.iter().zip(own.rows.iter().skip(back)))
        {
            values[to * self.width..][..self.width]
                .copy_from_slice(&self.values[from * self.width..][..self.width]);
        }
        Self { values, ..self.clone() }
    }

    /// The polynomial of a degree that is orthonormal, over all values, to the lower ones, as in R. The recurrence is
    /// extended as far as need be, so one from other data gives their polynomials.
    pub fn polynomial(&self, degree: usize, Recurrence(steps): &mut Recurrence) -> Result<Self> {
        let present = self.values.iter().map(|value| f64::from(!value.is_nan())).collect_vec();
        let values = self.values.iter().map(|&value| if value.is_nan() { 0.0 } else { value }).collect_vec();
        if steps.len() <= degree
            && self
                .values
                .iter()
                .filter(|own| !own.is_nan())
                .map(|own| own.to_bits())
                .unique()
                .nth(degree)
                .is_none()
        {
            return Err(error!("a polynomial of degree {degree} needs more than {degree} different values"));
        }
        let (mut before, mut current) = (vec![0.0; values.len()], present);
        for step in 0..=degree {
            if step == steps.len() {
                let weighted = itertools::izip!(&current, &values).map(|(own, x)| own * own * x).sum::<f64>();
                steps.push([weighted / dot(&current, &current), dot(&current, &current).sqrt()]);
            }
            let [shift, norm] = steps[step];
            current.iter_mut().for_each(|own| *own /= norm);
            let next = itertools::izip!(&values, &current, &before)
                .map(|(x, own, old)| (x - shift) * own - norm * old)
                .collect();
            before = std::mem::replace(&mut current, next);
        }
        Ok(Self::covariate(&self.name, before, self.width))
    }

    /// Whether the model supplies a variable of this name.
    pub fn is_supplied(structure: Structure, name: &str) -> bool {
        let names: &[&str] = match structure {
            Structure::Race => &["accumulator", "match"],
            Structure::Boundaries => &["direction"],
            Structure::Series(_) => &[],
        };
        names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn supplied(trials: &Trials, name: &str) -> Result<Self> {
        let Trials { table, responses, stimuli, outcomes, .. } = trials;
        let width = responses.len();
        let cases = || stimuli.iter().cartesian_product(0..width);
        if name == "accumulator" {
            return Ok(Self {
                name: name.into(),
                levels: Some(responses.clone()),
                values: cases().map(|(_, k)| k as f64).collect(),
                width,
            });
        }
        if !stimuli.iter().any(|stimulus| matches!(stimulus, Stimulus::Response(_))) {
            return Err(error!("`{name}` needs to know the correct response, but no stimulus equals a response ({})", list(responses))
                .help("under [data], name a `stimulus` column that is coded like the responses; with two responses and no such column, a 0/1 `correct` column will do"));
        }
        if let Some(row) = (0..table.len())
            .find(|&row| stimuli[row] == Stimulus::Unknown && outcomes[row] != Outcome::Missing)
        {
            return Err(error!("`{name}` needs the stimulus, which this row lacks")
                .at(table.place(row))
                .help("fill in the cell, or remove the row"));
        }
        if name == "match" {
            let mut levels = vec!["match".to_string(), "mismatch".to_string()];
            let flipped = trials
                .roles
                .levels_of(name)
                .is_some_and(|declared| declared.names[0].eq_ignore_ascii_case("mismatch"));
            levels.rotate_left(flipped.into());
            let values = cases()
                .map(|(stimulus, k)| f64::from((*stimulus == Stimulus::Response(k)) == flipped))
                .collect();
            return Ok(Self { name: name.into(), levels: Some(levels), values, width });
        }
        let direction = |stimulus: &Stimulus| {
            if let Stimulus::Response(side) = stimulus { 1.0 - 2.0 * *side as f64 } else { 0.0 }
        };
        Ok(Self::covariate(name, stimuli.iter().map(direction).collect(), 1))
    }
}
