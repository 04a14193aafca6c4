//! A parameter's regression, and its free coefficients with their bounds and priors.

use super::design::{Cases, Design};
use super::file::Stated;
use super::parameter_spec::{ParameterSpec, Role};
use super::signal::Signal;
use crate::data::{Outcome, Setting};
use crate::error::{Result, error};
use crate::math::interval::Interval;
use crate::observation::Parameter;
use crate::prior::{Law, Link};

/// One estimated number of a subject, on its link scale.
#[derive(Debug, Clone)]
pub struct Coefficient {
    pub name: String,
    /// The index of its parameter.
    pub parameter: usize,
    /// Whether it is an intercept or a cell mean, and so has a natural scale.
    pub is_level: bool,
    /// The link through which it is reported: its parameter's for a level, else the identity.
    pub link: Link,
    pub bounds: Interval,
    pub prior: Law,
    /// How widely it varies between studies.
    pub spread: f64,
    /// Where a search may begin.
    pub start: Interval,
    /// What its weight is multiplied by, if that follows from the trials so far.
    pub running: Option<Signal>,
}

/// A distinct row of a design: the parameter is `link(offset + sum of weight * coefficient)`.
#[derive(Debug, Clone)]
pub struct Pattern {
    pub offset: f64,
    pub weights: Vec<(usize, f64)>,
}

impl Pattern {
    pub fn weight(&self, coefficient: usize) -> f64 {
        self.weights.iter().find(|own| own.0 == coefficient).map_or(0.0, |own| own.1)
    }
}

/// How one parameter follows from the coefficients on each trial.
#[derive(Debug, Clone)]
pub struct Regression {
    pub parameter: Parameter,
    pub role: Role,
    /// Whether a trial is impossible unless its RT exceeds the parameter.
    pub caps: bool,
    /// `None` if the parameter is fixed.
    pub formula: Option<String>,
    pub link: Link,
    pub bounds: Interval,
    pub patterns: Vec<Pattern>,
    pub cases: Cases,
}

impl Regression {
    pub fn constant(spec: &ParameterSpec, value: f64) -> Self {
        Self {
            parameter: spec.parameter.clone(),
            role: spec.role,
            caps: spec.caps,
            formula: None,
            link: Link::Identity,
            bounds: spec.parameter.range,
            patterns: vec![Pattern { offset: value, weights: Vec::new() }],
            cases: Cases::ONE,
        }
    }

    /// The same with a value for each row.
    pub fn given(spec: &ParameterSpec, values: &[f64]) -> Self {
        let mut distinct = indexmap::IndexSet::new();
        let cases = Cases::by_row(
            values.iter().map(|value| distinct.insert_full(value.to_bits()).0 as u32).collect(),
        );
        let patterns =
            distinct.into_iter().map(|bits| Pattern { offset: f64::from_bits(bits), weights: Vec::new() });
        Self { patterns: patterns.collect(), cases, ..Self::constant(spec, 0.0) }
    }

    /// The same with one value in all of its patterns.
    pub fn held_at(&self, value: f64) -> Self {
        let patterns = vec![Pattern { offset: value, weights: Vec::new() }; self.patterns.len()];
        Self { link: Link::Identity, bounds: self.parameter.range, patterns, ..self.clone() }
    }

    /// Appends the parameter's free coefficients to `coefficients`. `mean` is the population's default prior, and `size`
    /// gives a signal's usual mean, mean square and largest size.
    pub fn build(
        index: usize,
        spec: &ParameterSpec,
        design: Design,
        mean: Option<&Stated>,
        size: &dyn Fn(&Signal) -> [f64; 3],
        coefficients: &mut Vec<Coefficient>,
    ) -> Result<Self> {
        let name = spec.parameter.name;
        let alone = design.columns.len() == 1 && design.columns[0].label == "intercept";
        let full_name = |column: usize| {
            if alone { name.into() } else { format!("{name}.{}", design.columns[column].label) }
        };
        let find = |key: &Setting| {
            let is = |column: &usize| {
                design.columns[*column].label.eq_ignore_ascii_case(&key.text)
                    || full_name(*column) == key.text
            };
            (0..design.columns.len()).find(is).ok_or_else(|| {
                error!("`{name}` has no coefficient `{}`", key.text)
                    .at(&key.place)
                    .suggest(&key.text, design.columns.iter().map(|c| &c.label))
            })
        };
        let mut priors = vec![spec.prior.all.as_ref().or(mean); design.columns.len()];
        for (key, stated) in &spec.prior.named {
            priors[find(key)?] = Some(stated);
        }
        let mut fixed = vec![None; design.columns.len()];
        for (key, value) in &spec.fixed {
            let column = find(key)?;
            if design.columns[column].running.is_some() {
                return Err(error!(
                    "`{}` follows from the trials so far, so it cannot be fixed",
                    full_name(column)
                )
                .at(&key.place)
                .help("give it a narrow prior"));
            }
            let (link, range) = if design.columns[column].is_level {
                (spec.link, spec.bounds)
            } else {
                (Link::Identity, Interval::REAL)
            };
            if !range.contains(*value) || !link.apply(*value).is_finite() {
                return Err(error!(
                    "`{}` must be fixed inside {}",
                    full_name(column),
                    range.intersect(link.range())
                )
                .at(&key.place));
            }
            fixed[column] = Some(link.apply(*value));
        }

        let defaults = defaults(spec, &design, size)?;
        let mut places = vec![0; design.columns.len()];
        for column in (0..design.columns.len()).filter(|&column| fixed[column].is_none()) {
            let is_level = design.columns[column].is_level;
            let bounds = if is_level { spec.link.apply_to(spec.bounds) } else { Interval::REAL };
            let Default { centre, sd, spread, start } = defaults[column];
            let prior = match priors[column] {
                Some(Stated { law, place }) => {
                    checked(law, spec.link, bounds, &full_name(column)).map_err(|error| error.at(place))?
                }
                None => Law::parse(&format!("normal({}, {})", rounded(centre, sd), rounded(sd, sd)))?
                    .truncated(bounds)?,
            };
            places[column] = coefficients.len();
            let link = if is_level { spec.link } else { Link::Identity };
            coefficients.push(Coefficient {
                name: full_name(column),
                parameter: index,
                is_level,
                link,
                bounds,
                prior,
                spread,
                start,
                running: design.columns[column].running.clone(),
            });
        }
        let pattern = |row: &Vec<(usize, f64)>| Pattern {
            offset: row.iter().map(|&(column, weight)| weight * fixed[column].unwrap_or(0.0)).sum(),
            weights: row
                .iter()
                .filter(|(column, _)| fixed[*column].is_none())
                .map(|&(column, weight)| (places[column], weight))
                .collect(),
        };
        let patterns = design.rows.iter().map(pattern).collect();
        let formula = Some(spec.formula.text.clone());
        Ok(Self {
            parameter: spec.parameter.clone(),
            role: spec.role,
            caps: spec.caps && design.columns.iter().all(|own| own.running.is_none()),
            formula,
            link: spec.link,
            bounds: spec.bounds,
            patterns,
            cases: design.cases,
        })
    }

    /// If a trial's non-decision time is one coefficient, that coefficient and what the RT keeps it below.
    #[inline]
    pub fn ceiling(&self, row: usize, outcome: Outcome) -> Option<(usize, f64)> {
        let (response, rt) = outcome.response().zip(outcome.rt()).filter(|_| self.caps)?;
        let pattern = &self.patterns[self.cases.get(row, response)];
        let [(coefficient, 1.0)] = pattern.weights[..] else { return None };
        Some((coefficient, self.link.apply(rt.min(self.link.range().high)) - pattern.offset))
    }

    /// Whether coefficients within their own bounds can still take a trial's parameter out of its range.
    pub fn has_walls(&self, coefficients: &[Coefficient]) -> bool {
        let guarded = |pattern: &Pattern| match pattern.weights[..] {
            [] => true,
            [(only, 1.0)] => pattern.offset == 0.0 && coefficients[only].is_level,
            _ => false,
        };
        self.link.apply_to(self.bounds) != Interval::REAL && !self.patterns.iter().all(guarded)
    }
}

/// Rounds to the second significant digit of `scale`, so that a default prior can be printed as it is.
pub fn rounded(value: f64, scale: f64) -> f64 {
    let digits = 1 - scale.log10().floor() as i32;
    format!("{}e{}", (value * 10f64.powi(digits)).round() + 0.0, -digits).parse().unwrap_or(value)
}

fn checked(law: &Law, link: Link, bounds: Interval, name: &str) -> Result<Law> {
    if link != Link::Identity && law.support().low >= 0.0 {
        let link = link.name();
        return Err(error!("the prior `{law}` allows no negative values, but it describes `{name}` on the {link} scale")
            .help(format!("add `link = \"identity\"` to put it on the natural scale, or give a prior for the {link} of the value")));
    }
    law.truncated(bounds)
}

/// What a coefficient is expected to be when nothing is said.
#[derive(Clone, Copy)]
struct Default {
    centre: f64,
    sd: f64,
    spread: f64,
    start: Interval,
}

fn defaults(
    spec: &ParameterSpec,
    design: &Design,
    size: &dyn Fn(&Signal) -> [f64; 3],
) -> Result<Vec<Default>> {
    let typical = typical(spec);
    let (centre, spread) = (typical.at(0.5), typical.width() / 4.0);
    let counts = design.cases.counts(design.rows.len());
    // The mean, mean square and largest size of each column.
    let (total, mut moments) = (counts.iter().sum::<f64>(), vec![[0.0f64; 3]; design.columns.len()]);
    for (row, count) in design.rows.iter().zip(&counts) {
        for &(column, value) in row {
            let [mean, square, largest] = &mut moments[column];
            (*mean, *square, *largest) = (
                *mean + value * count / total,
                *square + value * value * count / total,
                largest.max(value.abs()),
            );
        }
    }
    for (moments, signal) in moments
        .iter_mut()
        .zip(&design.columns)
        .filter_map(|(own, column)| Some((own, column.running.as_ref()?)))
    {
        moments.iter_mut().zip(size(signal)).for_each(|(own, factor)| *own *= factor);
    }
    if moments.iter().any(|[_, square, _]| !(1e-60..1e60).contains(square)) {
        return Err(
            error!("a covariate's values are too large or too small to compute with").help("rescale it")
        );
    }
    let slope_sd = |column: usize| {
        let [mean, square, largest] = moments[column];
        let variance = square - mean * mean;
        let unit = if variance > 1e-10 * square { variance.sqrt() } else { square.sqrt() };
        spread / if design.columns[column].has_covariate { unit } else { largest }
    };
    // Far from a covariate's zero, an intercept is as uncertain as the slope times that distance.
    let covariates = (0..moments.len()).filter(|&column| design.columns[column].has_covariate);
    let level_sd = covariates.map(|column| moments[column][0] * slope_sd(column)).fold(spread, f64::hypot);
    let has_level = design.columns.iter().any(|column| column.is_level);
    let default = |column: usize| {
        if design.columns[column].is_level {
            return Default {
                centre,
                sd: level_sd,
                spread: level_sd,
                start: Interval::new(typical.at(0.25), typical.at(0.75)),
            };
        }
        let reach = spread / moments[column][2] / design.columns.len() as f64;
        // With no level, the slopes alone must reach the parameter's usual size.
        let sd = slope_sd(column) * if has_level { 1.0 } else { centre.hypot(spread) / spread };
        Default { centre: 0.0, sd, spread: sd, start: Interval::new(-0.5 * reach, 0.5 * reach) }
    };
    Ok((0..design.columns.len()).map(default).collect())
}

/// Where the parameter usually lies, on its link scale and within its bounds.
fn typical(spec: &ParameterSpec) -> Interval {
    let (usual, allowed) = (spec.parameter.typical, spec.bounds.intersect(spec.link.range()));
    let mut natural = usual.intersect(allowed);
    if natural.is_empty() {
        natural = allowed.intersect(Interval::new(
            allowed.high.min(usual.low) - usual.width(),
            allowed.low.max(usual.high) + usual.width(),
        ));
    }
    let linked = spec.link.apply_to(natural);
    let inside =
        |end: f64, fraction| if end.is_finite() { end } else { spec.link.apply(natural.at(fraction)) };
    Interval::new(inside(linked.low, 0.05), inside(linked.high, 0.95))
}
