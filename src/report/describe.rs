//! A model in words: what was read, the design, and every prior.

use std::fmt;

use itertools::Itertools;

use super::text::Grid;
use crate::data::Outcome;
use crate::dynamics::walks::Edge;
use crate::error::list;
use crate::math::interval::Interval;
use crate::math::stats;
use crate::model::{Model, Pooling};
use crate::observation::Structure;
use crate::population::{CovarianceLaw, CovariancePrior};

impl Model {
    /// The observation model, the dynamics and the population, a line each.
    pub(super) fn conventions(&self) -> Vec<String> {
        let mut lines = vec![self.observation.describe()];
        if let (Structure::Boundaries, [upper, lower]) =
            (self.observation.structure(), &self.trials.responses[..])
        {
            lines.push(format!("Upper boundary `{upper}`, lower boundary `{lower}`"));
        }
        let fixed = self.regressions.iter().filter(|regression| regression.formula.is_none());
        let fixed = fixed
            .map(|own| {
                format!(
                    "{} = {}",
                    own.parameter.name,
                    own.patterns
                        .iter()
                        .map(|own| own.offset)
                        .exactly_one()
                        .map_or("its column".into(), |own| own.to_string())
                )
            })
            .join(", ");
        lines.extend((!fixed.is_empty()).then(|| format!("Fixed: {fixed}")));
        lines.extend(self.rules.iter().map(|rule| rule.spec.describe()));
        if self.layout.guesses() {
            lines.push(format!(
                "Switching to and from a hidden state of pure guessing, which is state {}",
                self.layout.states()
            ));
        }
        if let [naming, _, ..] = self.layout.naming[..] {
            let name = &self.coefficients[self.layout.slots[naming].coefficient].name;
            lines.push(format!(
                "Switching between {} hidden states, numbered by rising `{name}`",
                self.layout.naming.len()
            ));
        }
        for &(level, transition) in &self.walks.transitions {
            let edges = self.walks.laws.iter().map(|walk| (walk.level, walk.sd.map(|_| walk.edge)));
            let mut edges = edges.chain(
                self.walks.processes.iter().map(|process| (process.level, Some(process.confinement.edge))),
            );
            let edge =
                match edges.find(|own| own.0 == level && self.coefficients[level].bounds != Interval::REAL) {
                    Some((_, Some(Edge::Reflect))) => ", reflected at its bounds",
                    Some((_, Some(Edge::Clip))) => ", clipped at its bounds",
                    _ => "",
                };
            let given = if self.walks.is_start(level) { "its value on the first trial" } else { "its mean" };
            lines.push(format!(
                "`{}` changes on every trial ({}{edge}); the tables give {given}",
                self.slot_name(level),
                transition.name()
            ));
        }
        if let Some(blocks) = &self.blocks {
            let noise = if blocks.persistence.0.is_empty() { "independent" } else { "autoregressive" };
            let (first, last) = (&blocks.labels[0], &blocks.labels[blocks.labels.len() - 1]);
            lines.push(format!(
                "Blocks {first} to {last} have {noise} normal noise on the link scale, with {}",
                covariance(&blocks.covariance.law)
            ));
            if let Some(degree) = blocks.course.powers.last().filter(|&&degree| degree > 0) {
                let times = blocks.course.basis.column(blocks.course.powers.len() - *degree as usize);
                lines.push(format!(
                    "Their mean is a polynomial of degree {degree} in time, which runs from {} to {}",
                    times[0],
                    times[times.len() - 1]
                ));
            }
        }
        lines.push(match (&self.population, self.pooling) {
            (Some(population), _) => {
                format!(
                    "Subjects are normal on the link scale, with {}",
                    covariance(&population.covariance.law)
                )
            }
            (_, Pooling::Partial) => "Subjects have no lasting effects".into(),
            (_, Pooling::Complete) => "Complete pooling: all subjects have the same parameters".into(),
            _ => "No pooling: each subject stands alone".into(),
        });
        let tied =
            (0..self.pooled()).filter(|&at| self.is_tied(at)).map(|at| self.slot_name(at)).collect_vec();
        lines.extend((!tied.is_empty()).then(|| format!("The same for all subjects: {}", list(tied))));
        lines.extend(self.has_effects().then(|| "The typical subject is at the baseline of the factors between subjects, and at zero on their covariates".into()));
        lines
    }

    pub(super) fn priors_grid(&self) -> Grid {
        let subject = if self.has_level() { "prior of the group mean" } else { "prior" };
        let mut priors = Grid::new(&["coefficient", "scale", subject, "prior of the subjects' SD", ""], 0..0);
        for (index, coefficient) in self.coefficients.iter().enumerate() {
            let coordinate = self.layout.maps[0][index];
            let lasting =
                self.layout.slots[self.lasting_start()..].iter().position(|slot| slot.coefficient == index);
            let sd = self
                .population
                .as_ref()
                .zip(lasting)
                .map(|(population, place)| sd_prior(&population.covariance, place))
                .unwrap_or_default();
            let switches = if self.layout.slots[coordinate].state.is_some() { "switches" } else { "" };
            let scale = self.regressions[coefficient.parameter].link.name();
            priors.rows.push(vec![
                coefficient.name.clone(),
                scale.into(),
                coefficient.prior.to_string(),
                sd,
                switches.into(),
            ]);
        }
        for (extra, at) in
            self.walks.extras.iter().zip(self.coefficients.len()..).filter(|(extra, _)| extra.is_pooled())
        {
            let sd = self
                .population
                .as_ref()
                .map(|population| sd_prior(&population.covariance, at))
                .unwrap_or_default();
            priors.rows.push(vec![
                extra.name.clone(),
                "identity".into(),
                extra.prior.to_string(),
                sd,
                String::new(),
            ]);
        }
        if let Some(population) = self.population.as_ref().filter(|_| self.layout.pools_stays) {
            let at = self.layout.stays().start;
            let (mean, sd) = (population.mean.0[at].to_string(), sd_prior(&population.covariance, at));
            priors.rows.push(vec!["stay".into(), "logit".into(), mean, sd, String::new()]);
        }
        for (effect, law) in
            self.population.iter().flat_map(|own| own.effects.all.iter().zip(&own.effects.prior.0))
        {
            let scale = "link".into();
            priors.rows.push(vec![
                format!("effect[{}]", effect.name),
                scale,
                law.to_string(),
                String::new(),
                "between subjects".into(),
            ]);
        }
        priors
    }

    /// The priors of what changes over blocks, and of a hidden chain.
    pub(super) fn other_priors(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (blocks, entry) in
            self.blocks.iter().flat_map(|own| (0..own.course.width).map(move |entry| (own, entry)))
        {
            let terms = blocks.course.powers.iter().enumerate().filter(|own| *own.1 > 0);
            let terms = terms.map(|(term, power)| {
                format!("trend of power {power} ~ {}", blocks.trend.0[term * blocks.course.width + entry])
            });
            let persistence = blocks.persistence.0.get(entry).map(|law| format!("persistence ~ {law}"));
            let all = [format!("SD ~ {}", sd_prior(&blocks.covariance, entry))]
                .into_iter()
                .chain(persistence)
                .chain(terms);
            lines.push(format!("`{}` over blocks: {}", self.slot_name(entry), all.format(", ")));
        }
        if self.layout.switches() {
            let own = self.layout.stays().start.checked_sub(self.pooled());
            let law = own.map_or("drawn from the population".into(), |own| self.own_priors[own].to_string());
            lines.push(format!(
                "Each staying probability is {law}, and a state is left for any other with uniform odds"
            ));
        }
        lines
    }

    fn describe_data(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let trials = &self.trials;
        let (fewest, most) = trials
            .subjects
            .iter()
            .map(|subject| subject.rows.len())
            .minmax()
            .into_option()
            .unwrap_or_default();
        writeln!(f, "Data: {}", trials.table.source)?;
        writeln!(
            f,
            "  {} rows; {} subject(s) with {fewest} to {most} each",
            trials.table.len(),
            trials.subjects.len()
        )?;
        writeln!(f, "  subjects: {}", list(trials.subjects.iter().map(|subject| &subject.id)))?;
        if self.observation.structure().measure().is_some() {
            let values =
                stats::sorted(trials.outcomes.iter().filter_map(|outcome| outcome.number()).collect());
            let ends = values.first().zip(values.last());
            return ends.into_iter().try_for_each(|(low, high)| {
                writeln!(f, "  values: {low} to {high}, mean {:.4}", stats::mean(&values))
            });
        }
        let counts = trials.outcomes.iter().filter_map(|outcome| outcome.response()).counts();
        let response = |(index, name)| format!("`{name}` ({})", counts.get(&index).unwrap_or(&0));
        writeln!(f, "  responses: {}", trials.responses.iter().enumerate().map(response).join(", "))?;
        let answered = |row: &usize| matches!(trials.outcomes[*row], Outcome::Response { .. });
        let times = stats::sorted(
            (0..trials.table.len()).filter(answered).filter_map(|row| trials.outcomes[row].rt()).collect(),
        );
        if let [first, .., last] = times[..] {
            writeln!(
                f,
                "  RTs: {first:.4} to {last:.4} s, median {:.4} s, mean {:.4} s",
                stats::quantile(&times, 0.5),
                stats::mean(&times)
            )?;
        }
        let right = |row: &usize| {
            trials.outcomes[*row].response().map(crate::data::Stimulus::Response)
                == Some(trials.stimuli[*row])
        };
        match (0..trials.table.len()).filter(right).count() {
            0 => Ok(()),
            right => writeln!(f, "  {right} responses match their stimulus"),
        }
    }
}

fn covariance(prior: &CovarianceLaw) -> String {
    match prior {
        CovarianceLaw::InverseWishart { df, scales } => {
            format!("an inverse-Wishart covariance (df = {df}, scale = {})", scales[0])
        }
        CovarianceLaw::HuangWand { df, .. } => format!("a Huang-Wand covariance (df = {df})"),
        CovarianceLaw::Lkj { shape, .. } => format!("LKJ({shape}) correlations"),
        CovarianceLaw::Diagonal { .. } => "no correlations".into(),
    }
}

fn sd_prior(prior: &CovariancePrior, entry: usize) -> String {
    let (Some(index), prior) = (prior.varying.iter().position(|&own| own == entry), &prior.law) else {
        return "shared".into();
    };
    match prior {
        CovarianceLaw::InverseWishart { .. } => format!("implied, about {:.2}", prior.typical_sds()[index]),
        CovarianceLaw::HuangWand { df, scales } => format!("half_student_t({df}, {})", scales[index]),
        CovarianceLaw::Lkj { sds, .. } | CovarianceLaw::Diagonal { sds } => sds[index].to_string(),
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe_data(f)?;
        writeln!(f, "\nModel\n  {}", self.conventions().join("\n  "))?;

        let mut design = Grid::new(&["parameter", "meaning", "formula", "link", "bounds"], 0..0);
        for regression in &self.regressions {
            let (Some(formula), parameter) = (&regression.formula, &regression.parameter) else { continue };
            let bounds = if regression.bounds == Interval::REAL {
                String::new()
            } else {
                regression.bounds.to_string()
            };
            design.rows.push(vec![
                parameter.name.into(),
                parameter.meaning.into(),
                formula.clone(),
                regression.link.name().into(),
                bounds,
            ]);
        }
        write!(f, "\nDesign\n{design}")?;
        for (name, levels) in &self.predictors {
            writeln!(
                f,
                "  `{name}` is {}",
                levels.as_ref().map_or("a covariate".into(), |levels| format!("a factor: {}", list(levels)))
            )?;
        }

        write!(f, "\nPriors\n{}", self.priors_grid())?;
        self.other_priors().iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\nNote: {note}"))?;
        if self.notes.is_empty() { Ok(()) } else { writeln!(f) }
    }
}
