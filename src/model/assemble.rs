//! Building a model from its file and its trials.

use itertools::Itertools;

use super::Model;
use super::coefficient::Regression;
use super::design::Design;
use super::file::ModelFile;
use super::identify;
use super::predictor::Scope;
use super::structure::{self, Names};
use crate::data::Trials;
use crate::error::{Result, error, list};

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
    let structure::Structure { layout, pooling, population, blocks, walks, own_priors } =
        structure::arrange(&file, &trials, &names)?;
    if file.population.pooling.is_none()
        && pooling == super::Pooling::None
        && file.population.spread.is_stated()
    {
        notes.push("There is one subject, so there is no population: the priors of the group means apply to that subject.".into());
    }
    let has_walls = !walks.is_empty()
        || regressions.iter().any(|regression| regression.has_walls(&coefficients))
        || layout.slots.iter().any(|slot| {
            slot.block.is_some() && coefficients[slot.coefficient].bounds != crate::Interval::REAL
        });
    let units = Vec::new();
    let model = Model {
        file,
        trials,
        regressions,
        coefficients,
        layout,
        pooling,
        population,
        blocks,
        walks,
        own_priors,
        units,
        has_walls,
        predictors,
        notes,
        unit_columns: Default::default(),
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
