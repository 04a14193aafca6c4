//! Building a model from its file and its trials.

use itertools::Itertools;

use super::Model;
use super::coefficient::{Coefficient, Regression, rounded};
use super::design::{self, Design, MOST_COEFFICIENTS};
use super::file::{CovarianceSpec, ModelFile, Pooling, PopulationSpec, SwitchingSpec};
use super::identify;
use super::layout::Layout;
use super::predictor::Scope;
use crate::data::{Setting, Trials};
use crate::error::{Result, error, list};
use crate::math::interval::Interval;
use crate::population::{CovariancePrior, LocationPrior, Population};
use crate::prior::Law;

/// By default, subjects are expected to differ this much less than studies do.
const BETWEEN_SUBJECTS: f64 = 0.5;

pub fn model(file: ModelFile, trials: Trials) -> Result<Model> {
    let scope = Scope { trials: &trials, structure: file.observation.structure() };
    let (mut coefficients, mut predictors, mut notes) = (Vec::new(), Vec::new(), trials.table.notes.clone());
    let mut regressions = Vec::new();
    for (index, spec) in file.parameters.iter().enumerate().sorted_by_key(|(_, spec)| spec.rank) {
        let mut estimated = || {
            let design = Design::build(&spec.formula, &scope, &file.contrasts)?;
            if !design.empty.is_empty() {
                notes.push(format!(
                    "No trial has {}, so `{}` has no coefficient for that.",
                    list(&design.empty),
                    spec.parameter.name
                ));
            }
            predictors.extend(design.variables.iter().cloned());
            Regression::build(index, spec, design, file.population.mean.as_ref(), &mut coefficients)
        };
        let regression = spec
            .constant
            .map_or_else(&mut estimated, |value| Ok(Regression::constant(spec.parameter.clone(), value)));
        regressions.push((index, regression.map_err(|error| error.at(&spec.place))?));
    }
    let regressions = regressions
        .into_iter()
        .sorted_by_key(|(index, _)| *index)
        .map(|(_, regression)| regression)
        .collect_vec();
    let predictors = predictors.into_iter().unique().collect_vec();
    check_names(&file, &scope, &predictors)?;
    let covariates = predictors
        .iter()
        .filter(|(name, levels)| levels.is_none() && !Scope::supplies(scope.structure, name))
        .collect_vec();
    if !covariates.is_empty() {
        let names = list(covariates.into_iter().map(|(name, _)| name));
        notes.push(format!("Read as numeric covariates, neither centred nor scaled: {names}. Write `factor(name)` for categories."));
    }
    identify::check(
        &regressions,
        &coefficients,
        &file.parameters.iter().map(|spec| spec.place.as_str()).collect_vec(),
    )?;

    let names = Names { regressions: &regressions, coefficients: &coefficients };
    let layout = match &file.switching {
        Some(spec) => switching_layout(spec, &names)?,
        None => Layout::fixed(coefficients.len()),
    };
    if layout.slots.len() > MOST_COEFFICIENTS {
        return Err(design::too_many());
    }
    let default_pooling =
        if trials.subjects.len() > 1 && !coefficients.is_empty() { Pooling::Partial } else { Pooling::None };
    let pooling = file.population.pooling.filter(|_| !coefficients.is_empty()).unwrap_or(default_pooling);
    if file.population.pooling.is_none() && pooling == Pooling::None && file.population.covariance.is_some() {
        notes.push("There is one subject, so there is no population: the priors of the group means apply to that subject.".into());
    }
    let mut own_priors =
        layout.slots.iter().map(|slot| coefficients[slot.coefficient].prior.clone()).collect_vec();
    let population = match pooling {
        Pooling::Partial => Some(Population {
            mean: LocationPrior(std::mem::take(&mut own_priors)),
            covariance: covariance_prior(&file.population, &layout, &names)?,
            bounds: layout.slots.iter().map(|slot| coefficients[slot.coefficient].bounds).collect(),
        }),
        _ => None,
    };
    if let Some(spec) = &file.switching {
        own_priors.extend(vec![spec.stay.clone(); spec.states]);
        own_priors.extend(vec![
            Law::parse("exponential(rate = 1)")?;
            layout.size() - layout.slots.len() - spec.states
        ]);
    }
    let has_walls = regressions.iter().any(|regression| regression.has_walls(&coefficients));
    let units = Vec::new();
    let model = Model {
        file,
        trials,
        regressions,
        coefficients,
        layout,
        pooling,
        population,
        own_priors,
        units,
        has_walls,
        predictors,
        notes,
    };
    Ok(Model { units: model.build_units()?, ..model })
}

/// A contrast or a list of levels for something that is not there is most likely a slip.
fn check_names(
    file: &ModelFile,
    scope: &Scope<'_>,
    predictors: &[(String, Option<Vec<String>>)],
) -> Result<()> {
    let factors = || predictors.iter().filter(|(_, levels)| levels.is_some()).map(|(name, _)| name);
    if let Some((name, _)) =
        file.contrasts.iter().find(|(name, _)| !factors().any(|own| own.eq_ignore_ascii_case(&name.text)))
    {
        return Err(error!("`{}` is not a factor in any formula", name.text)
            .at(&name.place)
            .suggest(&name.text, factors()));
    }
    for column in file.roles.levels.iter().map(|levels| &levels.column) {
        let is_match = column.text == "match" && Scope::supplies(scope.structure, "match");
        if !(is_match || column.text == "response" || column.text == file.roles.name("response")) {
            scope.trials.table.column(&column.text).map_err(|error| error.at(&column.place))?;
        }
    }
    Ok(())
}

struct Names<'a> {
    regressions: &'a [Regression],
    coefficients: &'a [Coefficient],
}

impl Names<'_> {
    /// The coefficient of this name, or all those of the parameter of this name.
    fn select(&self, name: &Setting) -> Result<Vec<usize>> {
        let named = |c: &Coefficient| {
            c.name == name.text || self.regressions[c.parameter].parameter.name == name.text
        };
        let found = self.coefficients.iter().positions(named).collect_vec();
        let choices = self
            .coefficients
            .iter()
            .flat_map(|c| [self.regressions[c.parameter].parameter.name, &c.name])
            .unique();
        if found.is_empty() {
            return Err(error!("`{}` is not an estimated parameter or coefficient", name.text)
                .at(&name.place)
                .suggest(&name.text, choices));
        }
        Ok(found)
    }

    /// Whether each coefficient is among the names. With no names, all are.
    fn mask(&self, names: &[Setting]) -> Result<Vec<bool>> {
        let chosen: Vec<Vec<usize>> = names.iter().map(|name| self.select(name)).collect::<Result<_>>()?;
        Ok((0..self.coefficients.len())
            .map(|index| names.is_empty() || chosen.iter().flatten().contains(&index))
            .collect())
    }
}

fn switching_layout(spec: &SwitchingSpec, names: &Names<'_>) -> Result<Layout> {
    let switches = names.mask(&spec.parameters)?;
    let candidates = names.mask(spec.order_by.as_slice())?;
    if switches.is_empty() {
        return Err(error!("every parameter is fixed, so nothing can switch"));
    }
    let naming =
        (0..switches.len()).find(|&index| switches[index] && candidates[index]).ok_or_else(|| {
            error!("`order_by` must name a coefficient that switches").at(spec
                .order_by
                .clone()
                .unwrap_or_default()
                .place)
        })?;
    Ok(Layout::switching(spec.states, &switches, naming))
}

fn covariance_prior(spec: &PopulationSpec, layout: &Layout, names: &Names<'_>) -> Result<CovariancePrior> {
    let default_scale = |coefficient: usize| {
        let scale = BETWEEN_SUBJECTS * names.coefficients[coefficient].spread;
        rounded(scale, scale)
    };
    let mut stated = vec![spec.sd.all.as_ref(); names.coefficients.len()];
    // A coefficient's own entry goes before its parameter's.
    for (name, law) in spec.sd.named.iter().sorted_by_key(|(name, _)| name.text.len()) {
        names.select(name)?.into_iter().for_each(|coefficient| stated[coefficient] = Some(law));
    }
    let sd = |coefficient: usize| match stated[coefficient] {
        Some(stated) => stated.law.truncated(Interval::POSITIVE).map_err(|error| error.at(&stated.place)),
        None => Law::parse(&format!("half_normal({})", default_scale(coefficient))),
    };
    let members = || layout.slots.iter().map(|slot| slot.coefficient);
    let sds = || members().map(sd).collect::<Result<Vec<Law>>>();
    let size = layout.slots.len();
    Ok(match &spec.covariance {
        Some((CovarianceSpec::InverseWishart { df, .. }, place)) if *df <= size as f64 - 1.0 => {
            return Err(error!(
                "an inverse-Wishart prior on {size} coefficients needs `df` above {}",
                size - 1
            )
            .at(place)
            .help("raise `df`, or use `huang_wand`"));
        }
        Some((CovarianceSpec::InverseWishart { df, scale }, _)) => {
            CovariancePrior::InverseWishart { df: *df, scales: vec![*scale; size] }
        }
        Some((CovarianceSpec::HuangWand { df, scale }, _)) => CovariancePrior::HuangWand {
            df: *df,
            scales: members().map(|c| scale.unwrap_or_else(|| default_scale(c))).collect(),
        },
        Some((CovarianceSpec::Lkj { shape }, _)) => CovariancePrior::Lkj { shape: *shape, sds: sds()? },
        Some((CovarianceSpec::Diagonal, _)) => CovariancePrior::Diagonal { sds: sds()? },
        None if stated.iter().any(Option::is_some) => CovariancePrior::Lkj { shape: 1.0, sds: sds()? },
        None => CovariancePrior::HuangWand { df: 2.0, scales: members().map(default_scale).collect() },
    })
}
