//! Building a model from its file and its trials.

use std::sync::Arc;

use itertools::Itertools;

use super::coefficient::{Coefficient, Regression};
use super::design::Design;
use super::file::ModelFile;
use super::learning::{self, Rule};
use super::parameter_spec::{ParameterSpec, Role};
use super::predictor::Predictor;
use super::scope::Scope;
use super::sheet::Wire;
use super::signal::Signal;
use super::structure::{self, Names};
use super::{Model, Pooling, identify};
use crate::data::Trials;
use crate::error::{Result, error, list};
use crate::math::interval::Interval;
use crate::observation::{Observation, Procedure, Structure};

/// The parameters' regressions, and what was found on the way.
#[derive(Default)]
struct Regressions {
    all: Vec<Regression>,
    coefficients: Vec<Coefficient>,
    predictors: Vec<(String, Option<Vec<String>>)>,
    notes: Vec<String>,
}

impl Regressions {
    fn build(file: &ModelFile, scope: &Scope<'_>, trials: &Trials, rules: &[Rule]) -> Result<Self> {
        let (mut own, mut built) = (Self::default(), Vec::new());
        for (index, spec) in file.parameters.iter().enumerate().sorted_by_key(|(_, spec)| spec.rank) {
            let mut estimated = || {
                let design = Design::build(&spec.formula, scope, &file.contrasts)?;
                check_role(spec, &design, scope)?;
                if !design.empty.is_empty() {
                    own.notes.push(format!(
                        "No trial has {}, so `{}` has no coefficient for that.",
                        list(&design.empty),
                        spec.parameter.name
                    ));
                }
                own.predictors.extend(design.variables.iter().cloned());
                let size = |signal: &Signal| learning::usual_size(signal, trials, rules);
                Regression::build(
                    index,
                    spec,
                    design,
                    file.population.mean.as_ref(),
                    &size,
                    &mut own.coefficients,
                )
            };
            let regression = match spec.constant {
                _ if spec.role == Role::Deadline => Ok(Regression::given(spec, &trials.deadlines)),
                Some(value) => Ok(Regression::constant(spec, value)),
                None => estimated(),
            };
            built.push((index, regression.map_err(|error| error.at(&spec.place))?));
        }
        own.all =
            built.into_iter().sorted_by_key(|(index, _)| *index).map(|(_, regression)| regression).collect();
        Ok(own)
    }

    fn signals(&self) -> impl Iterator<Item = &Signal> {
        self.coefficients.iter().flat_map(|own| &own.running).flat_map(Signal::parts)
    }

    /// The same in a state of guessing, where no parameter of the family matters.
    fn while_guessing(&self) -> Vec<Regression> {
        let held = |own: &Regression| match own.role {
            Role::Family => own.held_at(own.parameter.default.unwrap_or(own.parameter.typical.at(0.5))),
            Role::Guess => own.held_at(1.0),
            _ => own.clone(),
        };
        self.all.iter().map(held).collect()
    }
}

fn check_role(spec: &ParameterSpec, design: &Design, scope: &Scope<'_>) -> Result<()> {
    let (name, mut signals) = (spec.parameter.name, design.columns.iter().flat_map(|own| &own.running));
    if spec.role == Role::Rule && signals.clone().next().is_some() {
        Err(error!("`{name}` belongs to a learning rule, so it cannot depend on outcomes or learned values"))
    } else if spec.role != Role::Family && (design.cases.is_wide() || signals.any(|own| scope.is_wide(own))) {
        Err(error!("`{name}` belongs to the whole trial, so it cannot differ between accumulators"))
    } else {
        Ok(())
    }
}

fn observation(file: &ModelFile, trials: &Trials) -> Arc<dyn Observation> {
    let (family, limits) = (file.family.clone(), &file.roles.limits);
    if file.guessing.is_none() && !limits.censors() && limits.range.is_none() {
        return family;
    }
    Arc::new(Procedure {
        family,
        responses: trials.responses.len(),
        guessing: file.guessing.clone(),
        has_deadline: limits.deadline.is_some(),
        withheld: trials.withheld(),
        range: trials.range(),
    })
}

/// The family's parameters for each accumulator, and then those of the whole trial.
fn wires(regressions: &[Regression], accumulators: usize) -> Vec<Wire> {
    let own =
        (0..accumulators).cartesian_product(regressions.iter().positions(|own| own.role == Role::Family));
    let whole = regressions
        .iter()
        .positions(|own| own.role > Role::Family && own.role < Role::Rule)
        .map(|parameter| (0, parameter));
    own.chain(whole).map(|(position, parameter)| Wire { position, parameter }).collect()
}

pub fn model(mut file: ModelFile, trials: Trials) -> Result<Model> {
    let scope = Scope::new(&file, &trials.table, Some(&trials));
    let rule = |spec| Rule::new(spec, &scope, &trials).map_err(|error| error.at(&spec.name.place));
    let rules: Vec<_> = file.rules.iter().map(rule).try_collect()?;
    let mut built = Regressions::build(&file, &scope, &trials, &rules)?;
    let is_used =
        |at: usize| built.signals().any(|own| matches!(own, Signal::Learned { rule, .. } if *rule == at));
    if let Some(name) = (0..rules.len()).find(|&at| !is_used(at)).map(|at| &rules[at].spec.name) {
        return Err(error!("no formula uses `{}`", name.text)
            .at(&name.place)
            .help(format!("add it to one, as in `v = \"{}\"`", name.text)));
    }
    identify::check(
        &built.all,
        &built.coefficients,
        &file.parameters.iter().map(|spec| spec.place.as_str()).collect_vec(),
    )?;
    let (names, own_variables) =
        (Names { regressions: &built.all, coefficients: &built.coefficients }, built.predictors.clone());
    let structure::Structure { layout, pooling, population, blocks, walks, own_priors } =
        structure::arrange(&file, &scope, &trials, &names, &mut built.predictors)?;
    let predictors = built.predictors.iter().cloned().unique().collect_vec();
    check_names(&file, &trials, &predictors)?;

    let mut notes = [&trials.table.notes[..], &built.notes].concat();
    let covariates = predictors.iter().filter(|(name, levels)| {
        levels.is_none()
            && !Predictor::is_supplied(file.family.structure(), name)
            && !name.starts_with("poly")
    });
    let covariates = covariates.map(|(name, _)| name).collect_vec();
    if !covariates.is_empty() {
        notes.push(format!("Read as numeric covariates, neither centred nor scaled: {}. Write `factor(name)` for categories.", list(covariates)));
    }
    if file.population.pooling.is_none()
        && pooling == Pooling::None
        && (file.population.spread.is_stated() || !file.population.between.is_empty())
    {
        notes.push("There is one subject, so there is no population: the priors of the group means apply to that subject.".into());
    }
    for (name, _) in
        own_variables.iter().unique().filter(|(name, _)| population.is_some() && is_between(&trials, name))
    {
        notes.push(format!("`{name}` never changes within a subject. For its effect on a group mean, name it in `between` under [population] and not in the parameter's formula."));
    }
    let is_walled = |(at, own): (usize, &Regression)| {
        let is_running = built.coefficients.iter().any(|own| own.parameter == at && own.running.is_some());
        own.has_walls(&built.coefficients)
            || (own.formula.is_some() && own.parameter.optional)
            || (is_running && own.link.apply_to(own.bounds) != Interval::REAL)
    };
    let has_walls = !walks.is_empty()
        || !file.population.shared.is_empty()
        || built.all.iter().enumerate().any(is_walled)
        || layout.slots.iter().any(|slot| {
            slot.block.is_some() && built.coefficients[slot.coefficient].bounds != Interval::REAL
        });
    file.bases = scope.bases.into_inner();
    let accumulators = if file.family.structure() == Structure::Race { trials.responses.len() } else { 1 };
    let reacts = rules.iter().any(Rule::reacts) || built.signals().any(Signal::names_outcomes);
    let model = Model {
        observation: observation(&file, &trials),
        wires: wires(&built.all, accumulators),
        rule_coefficients: built
            .coefficients
            .iter()
            .positions(|own| built.all[own.parameter].role == Role::Rule)
            .collect(),
        guessing: if layout.guesses() { built.while_guessing() } else { Vec::new() },
        regressions: built.all,
        coefficients: built.coefficients,
        units: Vec::new(),
        unit_columns: Default::default(),
        file,
        trials,
        rules,
        reacts,
        layout,
        pooling,
        population,
        blocks,
        walks,
        own_priors,
        has_walls,
        predictors,
        notes,
    };
    Ok(Model { units: model.build_units()?, ..model })
}

/// Whether a column has one value for each subject.
fn is_between(trials: &Trials, name: &str) -> bool {
    let is_steady = |column: &crate::data::Column| {
        trials.subjects.iter().all(|own| own.rows.iter().map(|&row| column.text(row)).all_equal())
    };
    trials.table.column(name).is_ok_and(is_steady)
}

/// A contrast or a list of levels for something that is not there is most likely a slip.
fn check_names(
    file: &ModelFile,
    trials: &Trials,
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
        let is_match = column.text == "match" && Predictor::is_supplied(file.family.structure(), "match");
        if !(is_match || column.text == "response" || column.text == file.roles.name("response")) {
            trials.table.column(&column.text).map_err(|error| error.at(&column.place))?;
        }
    }
    Ok(())
}
