//! Ways to sort a model's trials: by condition, by time, and by the value of a covariate.

use indexmap::IndexSet;
use itertools::Itertools;

use crate::error::{Result, error};
use crate::math::stats::{mean, sorted};
use crate::model::Model;

/// The most conditions that are crossed unasked, and the most that can be asked for.
const USUAL_CONDITIONS: usize = 8;
const MOST_CONDITIONS: usize = 60;
const COVARIATE_BINS: usize = 12;

/// The combinations of some columns' levels.
#[derive(Debug, Clone)]
pub struct Conditions {
    pub columns: Vec<String>,
    /// One empty name if there are no columns.
    pub names: Vec<String>,
    pub of_row: Vec<usize>,
}

impl Conditions {
    fn crossed(model: &Model, columns: &[&str]) -> Result<Self> {
        let (table, roles) = (&model.trials.table, &model.trials.roles);
        let factors: Vec<_> = columns
            .iter()
            .map(|name| table.factor(table.column(name)?, roles.levels_of(name)))
            .try_collect()?;
        let keys =
            (0..table.len()).map(|row| factors.iter().map(|own| own.rows[row]).collect_vec()).collect_vec();
        let distinct: IndexSet<_> = keys.iter().unique().sorted().collect();
        let level = |(level, factor): (&Option<u32>, &crate::data::Factor)| {
            level.map_or("(none)".into(), |at| factor.levels[at as usize].clone())
        };
        let names = distinct.iter().map(|key| key.iter().zip(&factors).map(level).join(", ")).collect();
        Ok(Self {
            columns: columns.iter().map(ToString::to_string).collect(),
            names,
            of_row: keys.iter().filter_map(|key| distinct.get_index_of(key)).collect(),
        })
    }

    /// By default the columns are the model's factors, as far as they give few conditions, or else one named `condition`.
    pub fn new(model: &Model, by: &[String]) -> Result<Self> {
        let mut own = Self::crossed(model, &by.iter().map(String::as_str).collect_vec())?;
        if own.names.len() > MOST_CONDITIONS {
            return Err(error!(
                "these columns make {} conditions, and the limit is {MOST_CONDITIONS}",
                own.names.len()
            ));
        }
        let factors =
            model.predictors.iter().filter(|(_, levels)| levels.is_some()).map(|(name, _)| &name[..]);
        let (mut chosen, is_default) = (Vec::new(), by.is_empty());
        for name in factors.chain(["condition"]).unique_by(|name| name.to_lowercase()).filter(|_| is_default)
        {
            if let Some(more) = Self::crossed(model, &[&chosen[..], &[name]].concat())
                .ok()
                .filter(|more| more.names.len() <= USUAL_CONDITIONS)
            {
                chosen.push(name);
                own = more;
            }
        }
        Ok(own)
    }
}

/// Each row's bin, and each bin's mean value.
pub struct Bins {
    pub of_row: Vec<usize>,
    pub centres: Vec<f64>,
}

impl Bins {
    fn new(values: &[f64], bin: impl Fn(f64) -> usize) -> Self {
        let keys = values.iter().map(|&value| bin(value)).collect_vec();
        let groups = keys
            .iter()
            .copied()
            .zip(values.iter().copied())
            .into_group_map()
            .into_iter()
            .sorted_by_key(|own| own.0)
            .collect_vec();
        let of_row = keys.iter().map(|key| groups.partition_point(|own| own.0 < *key)).collect();
        Self { of_row, centres: groups.iter().map(|own| mean(&own.1)).collect() }
    }

    /// A bin for each value if there are few, and else bins of equal counts.
    pub fn of_covariate(values: &[f64]) -> Self {
        let ordered = sorted(values.to_vec());
        let is_few = ordered.iter().dedup().nth(2 * COVARIATE_BINS).is_none();
        Self::new(values, |value| {
            ordered.partition_point(|&own| own < value) * if is_few { values.len() } else { COVARIATE_BINS }
                / values.len()
        })
    }
}

/// At most so many bins of trial numbers, with at least `fewest` trials of the longest subject in each.
pub fn time_bins(model: &Model, most: usize, fewest: usize) -> Bins {
    let (mut numbers, subjects) = (vec![0.0; model.trials.table.len()], &model.trials.subjects);
    subjects
        .iter()
        .flat_map(|own| own.rows.iter().zip(1..))
        .for_each(|(&row, number)| numbers[row] = f64::from(number));
    let longest = subjects.iter().map(|own| own.rows.len()).max().unwrap_or(1);
    let count = (longest / fewest).clamp(1, most);
    Bins::new(&numbers, |number| (number as usize - 1) * count / longest)
}
