//! Arranging coefficients into states or blocks, and giving them their population and its priors.

use itertools::Itertools;

use super::coefficient::{Coefficient, Regression, rounded};
use super::design::{self, MOST_COEFFICIENTS};
use super::dynamics_spec::{BlocksSpec, DynamicsSpec, Kind};
use super::file::{Laws, ModelFile, Stated};
use super::groups::{self, Entry};
use super::hierarchy::Blocks;
use super::layout::Layout;
use super::parameter_spec::Role;
use super::population_spec::{CovarianceSpec, Pooling, SpreadSpec};
use super::scope::Scope;
use super::walks::Walks;
use crate::data::{Setting, Trials};
use crate::dynamics::blocks::Course;
use crate::error::{Result, error};
use crate::math::interval::Interval;
use crate::population::{CovarianceLaw, CovariancePrior, LocationPrior, Population};
use crate::prior::Law;

/// By default, subjects and blocks are expected to differ this much less than studies do.
const WITHIN_STUDIES: f64 = 0.5;
/// By default, how much the logits of subjects' staying probabilities are expected to differ.
const STAY_SPREAD: f64 = 1.0;
/// The most values that a subject's blocks may have.
const MOST_BLOCK_VALUES: usize = 10_000;

/// The coefficients, for looking up by name.
pub struct Names<'a> {
    pub regressions: &'a [Regression],
    pub coefficients: &'a [Coefficient],
}

/// How a unit's vector is laid out, and where each part of it gets its prior.
pub struct Structure {
    pub layout: Layout,
    pub pooling: Pooling,
    pub population: Option<Population>,
    pub blocks: Option<Blocks>,
    pub walks: Walks,
    pub own_priors: Vec<Law>,
}

/// The variables of the formulas between subjects are added to `variables`.
pub fn arrange(
    file: &ModelFile,
    scope: &Scope<'_>,
    trials: &Trials,
    names: &Names<'_>,
    variables: &mut Vec<(String, Option<Vec<String>>)>,
) -> Result<Structure> {
    let (count, walks) = (names.coefficients.len(), Walks::build(&file.walks, names)?);
    let (layout, blocks) = match &file.dynamics {
        None => (Layout::fixed(count, walks.extras.len()), None),
        Some(spec) => changing(spec, file, trials, names).map_err(|error| error.at(&spec.place))?,
    };
    let default =
        if trials.subjects.len() > 1 || blocks.is_some() { Pooling::Partial } else { Pooling::None };
    let pooling = if count == 0 { Pooling::None } else { file.population.pooling.unwrap_or(default) };
    if let Some(spec) = file.walks.first().filter(|_| pooling == Pooling::Complete) {
        return Err(error!("each subject has its own paths, so they cannot be pooled completely")
            .at(&spec.place)
            .help("use `pooling = \"partial\"` or `\"none\"`"));
    }
    let lasting =
        layout.slots.iter().filter(|slot| slot.block.is_none()).map(|slot| slot.coefficient).collect_vec();
    if lasting.len() > MOST_COEFFICIENTS {
        return Err(design::too_many());
    }
    let mut own_priors = lasting.iter().map(|&index| names.coefficients[index].prior.clone()).collect_vec();
    let switching = file.dynamics.as_ref().and_then(|spec| match &spec.kind {
        Kind::Switching(switching) => Some((switching, &spec.place)),
        Kind::Blocks(_) => None,
    });
    let mut stays = switching.map(|(spec, _)| vec![spec.stay.clone(); spec.states]).unwrap_or_default();
    let pooled_stays = if layout.pools_stays { stays.len() } else { 0 };
    own_priors.extend(stays.drain(..pooled_stays));
    let (pooled, weights): (Vec<_>, Vec<_>) = walks.extras.iter().partition(|extra| extra.is_pooled());
    own_priors.extend(pooled.iter().map(|extra| extra.prior.clone()));
    // What the population has beyond the coefficients: each one's range, and how much subjects are expected to differ.
    let of_walks = pooled.iter().map(|extra| (extra.range, WITHIN_STUDIES * extra.prior.bulk().1));
    let (ranges, spreads): (Vec<_>, Vec<_>) =
        std::iter::repeat_n((Interval::REAL, STAY_SPREAD), pooled_stays)
            .chain(of_walks)
            .map(|(range, spread)| (range, rounded(spread, spread)))
            .unzip();
    let population = match (pooling, switching) {
        (Pooling::Partial, _) if !lasting.is_empty() => {
            let own = lasting.iter().map(|&at| &names.coefficients[at]);
            let own = own.map(|own| Entry {
                name: &own.name,
                kind: names.regressions[own.parameter].parameter.name,
                spread: own.spread,
            });
            let stays = (0..pooled_stays).map(|_| Entry { name: "stay", kind: "stay", spread: STAY_SPREAD });
            let extras = pooled.iter().map(|extra| Entry {
                name: &extra.name,
                kind: extra.key,
                spread: extra.prior.bulk().1,
            });
            let entries = own.chain(stays).chain(extras).collect_vec();
            let ties = groups::ties(&file.population.shared, &entries, &own_priors)?;
            let members =
                lasting.iter().zip(&ties).filter(|(_, tie)| tie.is_none()).map(|(&at, _)| at).collect_vec();
            let others = spreads
                .iter()
                .zip(&ties[lasting.len()..])
                .filter(|(_, tie)| tie.is_none())
                .map(|(&own, _)| own)
                .collect_vec();
            // A shared coefficient is kept within its bounds by the prior of its mean.
            let bounds = lasting
                .iter()
                .zip(&ties)
                .map(|(&at, tie)| tie.map_or(names.coefficients[at].bounds, |_| Interval::REAL));
            Some(Population {
                bounds: bounds.chain(ranges).collect(),
                covariance: CovariancePrior::new(
                    ties,
                    names.covariance_law(&file.population.spread, &members, &others)?,
                ),
                effects: groups::effects(file, scope, trials, &entries, variables)?,
                mean: LocationPrior(std::mem::take(&mut own_priors)),
            })
        }
        _ if trials.subjects.len() > 1
            && (!file.population.shared.is_empty() || !file.population.between.is_empty()) =>
        {
            return Err(error!(
                "`shared` and `between` are about subjects' lasting values, and this model has none"
            )
            .help("remove `subject_means = false`"));
        }
        (_, Some((_, place))) if layout.pools_stays => {
            return Err(error!("`pool_stay` needs a population")
                .at(place)
                .help("remove it, or use `pooling = \"partial\"`"));
        }
        _ => None,
    };
    own_priors.extend(stays.into_iter().chain(weights.iter().map(|extra| extra.prior.clone())));
    own_priors.extend(vec![
        Law::parse("exponential(rate = 1)")?;
        layout.size() - layout.stays().end - layout.extras
    ]);
    Ok(Structure { layout, pooling, population, blocks, walks, own_priors })
}

fn changing(
    spec: &DynamicsSpec,
    file: &ModelFile,
    trials: &Trials,
    names: &Names<'_>,
) -> Result<(Layout, Option<Blocks>)> {
    let changes = names.changing(&spec.parameters)?;
    if changes.is_empty() {
        return Err(error!("every parameter is fixed, so nothing can change"));
    }
    match &spec.kind {
        Kind::Switching(switching) => {
            let (states, named) = (switching.states, switching.states - usize::from(switching.guessing));
            let role = |at: usize| names.regressions[names.coefficients[at].parameter].role;
            if switching.guessing && (0..changes.len()).any(|at| changes[at] && role(at) == Role::GuessTime) {
                return Err(error!(
                    "the guessing state has the time of a guess as its own, so that cannot switch"
                ));
            } else if named == 1 && !spec.parameters.is_empty() {
                return Err(error!("there is one state beside guessing, so nothing else can switch")
                    .help("remove `parameters`, or add `states = 3`"));
            }
            let owners = |at: usize| {
                if role(at) == Role::Stay { states } else { named * usize::from(changes[at] && named > 1) }
            };
            let candidates = names.mask(switching.order_by.as_slice())?;
            let naming = (0..changes.len())
                .find(|&index| changes[index] && candidates[index])
                .or((named == 1).then_some(0))
                .ok_or_else(|| {
                    error!("`order_by` must name a coefficient that switches").at(switching
                        .order_by
                        .clone()
                        .unwrap_or_default()
                        .place)
                })?;
            Ok((
                Layout::switching(
                    [states, named],
                    &(0..changes.len()).map(owners).collect_vec(),
                    naming,
                    switching.pool_stay,
                ),
                None,
            ))
        }
        Kind::Blocks(spec) => {
            let blocks = blocks(
                spec,
                file,
                trials,
                names,
                &changes.iter().positions(|&changes| changes).collect_vec(),
            )?;
            Ok((Layout::blocks(blocks.labels.len(), &changes, spec.subject_means), Some(blocks)))
        }
    }
}

fn blocks(
    spec: &BlocksSpec,
    file: &ModelFile,
    trials: &Trials,
    names: &Names<'_>,
    moving: &[usize],
) -> Result<Blocks> {
    if file.population.pooling.is_some_and(|pooling| pooling != Pooling::Partial) {
        return Err(error!("dynamics over blocks are shared by the subjects, so they need partial pooling")
            .help("remove `pooling`"));
    }
    let (labels, of_row) = trials.blocks()?;
    if labels.len() < 2.max(spec.degree + 1) || labels.len() * moving.len() > MOST_BLOCK_VALUES {
        let fewest = 2.max(spec.degree + 1);
        return Err(error!(
            "these dynamics need {fewest} to {} blocks, but the data have {}",
            MOST_BLOCK_VALUES / moving.len(),
            labels.len()
        ));
    }
    let course = Course::new(
        labels.len(),
        moving.len(),
        (i32::from(spec.subject_means)..=spec.degree as i32).collect(),
        spec.raw_time,
    );
    let term_prior = |(term, &index): (usize, &usize)| match (
        course.powers[term],
        spec.prior.as_ref().or(file.population.mean.as_ref()),
    ) {
        (0, _) => Ok(names.coefficients[index].prior.clone()),
        (_, Some(stated)) => Ok(stated.law.clone()),
        (_, None) => Law::parse(&format!(
            "normal(0, {})",
            names.default_scale(index, course.basis.column(term).amax())
        )),
    };
    let persistences = |laws: &Laws| {
        let stated = names.each(laws)?;
        let within = |stated: &Stated| {
            stated.law.truncated(Interval::new(-1.0, 1.0)).map_err(|error| error.at(&stated.place))
        };
        moving
            .iter()
            .map(|&index| stated[index].map_or_else(|| Law::parse("uniform(-1, 1)"), within))
            .collect()
    };
    let spread = if spec.spread.is_stated() { &spec.spread } else { &file.population.spread };
    Ok(Blocks {
        trend: LocationPrior(
            (0..course.powers.len()).cartesian_product(moving).map(term_prior).collect::<Result<_>>()?,
        ),
        persistence: LocationPrior(spec.persistence.as_ref().map_or(Ok(Vec::new()), persistences)?),
        covariance: names.covariance_law(spread, moving, &[])?.into(),
        lasting: if spec.subject_means { moving.to_vec() } else { Vec::new() },
        course,
        labels,
        of_row,
    })
}

impl Names<'_> {
    /// The coefficient of this name, or all those of the parameter of this name.
    pub fn select(&self, name: &Setting) -> Result<Vec<usize>> {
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
    pub fn mask(&self, names: &[Setting]) -> Result<Vec<bool>> {
        let chosen: Vec<Vec<usize>> = names.iter().map(|name| self.select(name)).collect::<Result<_>>()?;
        Ok((0..self.coefficients.len())
            .map(|index| names.is_empty() || chosen.iter().flatten().contains(&index))
            .collect())
    }

    /// Whether each coefficient is among those that some dynamics name. By default they are the family's, and a guess's probability.
    pub fn changing(&self, names: &[Setting]) -> Result<Vec<bool>> {
        let role = |at: usize| self.regressions[self.coefficients[at].parameter].role;
        for name in names {
            if self.select(name)?.into_iter().any(|at| role(at) >= Role::Rule) {
                return Err(error!("`{}` takes a formula, but no dynamics", name.text).at(&name.place));
            }
        }
        let mask = self.mask(names)?;
        Ok((0..mask.len()).map(|at| mask[at] && (!names.is_empty() || role(at) <= Role::Guess)).collect())
    }

    /// The law that each coefficient is given. Its own entry goes before its parameter's.
    fn each<'l>(&self, laws: &'l Laws) -> Result<Vec<Option<&'l Stated>>> {
        let mut stated = vec![laws.all.as_ref(); self.coefficients.len()];
        for (name, law) in laws.named.iter().sorted_by_key(|(name, _)| name.text.len()) {
            self.select(name)?.into_iter().for_each(|coefficient| stated[coefficient] = Some(law));
        }
        Ok(stated)
    }

    /// How much a coefficient is expected to vary within a study, for each `unit` of what it multiplies.
    fn default_scale(&self, coefficient: usize, unit: f64) -> f64 {
        let scale = WITHIN_STUDIES * self.coefficients[coefficient].spread / unit;
        rounded(scale, scale)
    }

    /// The prior of the covariance of some coefficients, and of other entries after them that have these default scales.
    fn covariance_law(&self, spec: &SpreadSpec, members: &[usize], others: &[f64]) -> Result<CovarianceLaw> {
        let (stated, size) = (self.each(&spec.sd)?, members.len() + others.len());
        let own = |&index: &usize| (stated[index], self.default_scale(index, 1.0));
        let entries = members
            .iter()
            .map(own)
            .chain(others.iter().map(|&scale| (spec.sd.all.as_ref(), scale)))
            .collect_vec();
        let sd = |(stated, scale): &(Option<&Stated>, f64)| match stated {
            Some(stated) => stated.law.truncated(Interval::POSITIVE).map_err(|error| error.at(&stated.place)),
            None => Law::parse(&format!("half_normal({scale})")),
        };
        let sds = || entries.iter().map(sd).collect::<Result<Vec<Law>>>();
        let scales =
            |scale: Option<f64>| entries.iter().map(|(_, default)| scale.unwrap_or(*default)).collect();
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
                CovarianceLaw::InverseWishart { df: *df, scales: scales(Some(*scale)) }
            }
            Some((CovarianceSpec::HuangWand { df, scale }, _)) => {
                CovarianceLaw::HuangWand { df: *df, scales: scales(*scale) }
            }
            Some((CovarianceSpec::Lkj { shape }, _)) => CovarianceLaw::Lkj { shape: *shape, sds: sds()? },
            Some((CovarianceSpec::Diagonal, _)) => CovarianceLaw::Diagonal { sds: sds()? },
            None if spec.is_stated() => CovarianceLaw::Lkj { shape: 1.0, sds: sds()? },
            None => CovarianceLaw::HuangWand { df: 2.0, scales: scales(None) },
        })
    }
}
