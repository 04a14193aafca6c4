//! Figures of the draws: priors against posteriors, subjects, pairs, modes, traces and ranks.

use itertools::Itertools;

use super::{Figure, Layer, Mark, Panel, Point};
use crate::draws::Draws;
use crate::math::interval::Interval;
use crate::math::normal::PEAK;
use crate::math::stats::{quantile, sorted};
use crate::model::Model;
use crate::prior::{Law, Link};
use crate::report::Summary;
use crate::report::summary::unit;

const MOST_PARAMETERS: usize = 24;
const MOST_TRACED: usize = 12;
const MOST_PAIRED: usize = 5;
/// The draws of a cloud or a trace, the points of a density, and the bins of the ranks.
const SHOWN_DRAWS: usize = 300;
const POINTS: usize = 80;
const RANK_BINS: usize = 12;
const MOST_SUBJECTS: usize = 120;

/// A column that the figures show.
struct Shown<'a> {
    name: String,
    unit: String,
    column: usize,
    /// The link from the scale of its prior to the one shown, and that prior.
    link: Link,
    prior: Option<&'a Law>,
    /// Its draws as they are shown, chain by chain.
    chains: Vec<Vec<f64>>,
}

/// The typical subject and the effects or, with no population, the first subject.
fn shown<'a>(model: &'a Model, draws: &Draws, summary: &Summary) -> Vec<Shown<'a>> {
    let of_coordinate = |name: String, column: usize, at: usize, recorded: Link| {
        let prior = model
            .layout
            .slots
            .get(at)
            .map_or_else(|| model.prior_of(at), |slot| &model.coefficients[slot.coefficient].prior);
        let chains = draws
            .column(column)
            .iter()
            .map(|own| own.iter().map(|&value| recorded.natural(value)).collect())
            .collect();
        Shown { name, unit: unit(model, at), column, link: model.link_of(at), prior: Some(prior), chains }
    };
    if !model.has_level() {
        let own = model.unit_columns().iter().enumerate().filter(|&(column, &(unit, at))| {
            unit == 0
                && !model.is_weight(column)
                && (at < model.layout.stays().end || model.extra(at).is_some())
        });
        return own
            .map(|(column, &(_, at))| {
                of_coordinate(summary.parameters[column].name.clone(), column, at, Link::Identity)
            })
            .take(MOST_PARAMETERS)
            .collect();
    }
    let means =
        model.mean_coordinates().into_iter().enumerate().sorted_by_key(|&(_, at)| model.layout.rank(at));
    let means = means.map(|(column, at)| of_coordinate(model.slot_name(at), column, at, model.link_of(at)));
    let columns = summary.parameters.iter().positions(|own| own.name.starts_with("effect["));
    let effects = columns
        .zip(model.population.iter().flat_map(|own| &own.effects.prior.0))
        .map(|(column, prior)| Shown { prior: Some(prior), ..as_recorded(draws, summary, column) });
    means.chain(effects).take(MOST_PARAMETERS).collect()
}

fn as_recorded(draws: &Draws, summary: &Summary, column: usize) -> Shown<'static> {
    let chains = draws.column(column).into_iter().map(<[f64]>::to_vec).collect();
    Shown {
        name: summary.parameters[column].name.clone(),
        unit: String::new(),
        column,
        link: Link::Identity,
        prior: None,
        chains,
    }
}

impl Shown<'_> {
    fn label(&self) -> String {
        if self.unit.is_empty() { self.name.clone() } else { format!("{} ({})", self.name, self.unit) }
    }

    /// The posterior's density is a normal kernel's, mirrored at the ends of the prior.
    fn densities(&self) -> Panel {
        let values = sorted(self.chains.concat());
        let [low, early, late, high] = [0.002, 0.25, 0.75, 0.998].map(|share| quantile(&values, share));
        let support = self.prior.map_or(Interval::REAL, |own| {
            Interval::new(self.link.natural(own.support().low), self.link.natural(own.support().high))
        });
        let (window, sd) = (
            Interval::new(low - 0.6 * (high - low), high + 0.6 * (high - low)).intersect(support),
            0.8 * (late - early) * (values.len() as f64).powf(-0.2),
        );
        let places = (0..POINTS)
            .map(|at| window.at((at as f64 + 0.5) / POINTS as f64))
            .filter(|_| sd > 0.0)
            .collect_vec();
        let kernel = |x: f64| {
            let near = &values[values.partition_point(|&own| own < x - 4.0 * sd)
                ..values.partition_point(|&own| own < x + 4.0 * sd)];
            near.iter().map(|own| (-0.5 * ((own - x) / sd).powi(2)).exp()).sum::<f64>() * PEAK
                / (sd * values.len() as f64)
        };
        let posterior = places
            .iter()
            .map(|&x| {
                Point::at(x, [x, 2.0 * support.low - x, 2.0 * support.high - x].map(kernel).iter().sum())
            })
            .collect_vec();
        let top = 1.5 * posterior.iter().fold(0.0, |top, own| own.y.max(top));
        let of_prior = |law: &Law, x: f64| {
            law.log_density(self.link.apply(x)).exp() / self.link.invert(self.link.apply(x)).1
        };
        let prior = self
            .prior
            .iter()
            .flat_map(|law| places.iter().map(|&x| Point::at(x, of_prior(law, x))))
            .filter(|own| own.y <= top)
            .collect_vec();
        let filled = posterior.into_iter().map(|own| Point { lower: 0.0, upper: own.y, ..own });
        Panel::new(
            &self.name,
            [&self.unit, "density"],
            [Layer::new("prior", Mark::Dashed, 1, prior), Layer::new("posterior", Mark::Line, 0, filled)],
        )
    }

    fn some(&self) -> Vec<f64> {
        let all = self.chains.concat();
        all.iter().copied().step_by(all.len().div_ceil(SHOWN_DRAWS)).collect()
    }

    fn by_chain(&self, axes: [&str; 2], points: impl Fn(&[f64]) -> Vec<Point>) -> Panel {
        Panel::new(
            &self.name,
            axes,
            self.chains
                .iter()
                .take(8)
                .enumerate()
                .map(|(at, own)| Layer::new(format!("chain {}", at + 1), Mark::Line, at, points(own))),
        )
    }
}

fn subjects(model: &Model, summary: &Summary) -> Option<Figure> {
    let columns =
        model.unit_columns().iter().zip(model.shared_columns()..).filter(|&(&(unit, at), column)| {
            let is_lasting = model
                .layout
                .slots
                .get(at)
                .map_or(at < model.layout.stays().end || model.extra(at).is_some(), |slot| {
                    slot.block.is_none()
                });
            unit < MOST_SUBJECTS && is_lasting && !model.is_weight(column) && !model.is_tied(at)
        });
    let panel = |(at, own): (usize, Vec<(usize, usize)>)| {
        let points = own
            .into_iter()
            .map(|(unit, column)| Point::within(unit as f64, summary.parameters[column].estimate.figures()));
        Panel::new(
            model.slot_name(at),
            ["subject", &unit(model, at)],
            [Layer::new("", Mark::Points, 0, points)],
        )
    };
    let panels = columns
        .map(|(&(unit, at), column)| (at, (unit, column)))
        .into_group_map()
        .into_iter()
        .sorted_by_key(|own| (model.layout.rank(own.0), own.0));
    let more = if model.units.len() > MOST_SUBJECTS {
        format!(" These are the first {MOST_SUBJECTS} subjects.")
    } else {
        String::new()
    };
    let figure = Figure::new(
        "subjects",
        "Subjects",
        &format!("Posterior means with 95% intervals.{more}"),
        panels.take(MOST_PARAMETERS).map(panel),
    );
    (model.units.len() > 1)
        .then(|| figure.in_columns(4).in_rows(model.units.iter().take(MOST_SUBJECTS).map(|unit| &unit.label)))
}

fn modes(summary: &Summary) -> Option<Figure> {
    let owners = summary.modes.chunk_by(|a, b| a.subject == b.subject).collect_vec();
    let layer = |mode: usize| {
        let point = |(row, own): (usize, &&[crate::report::Mode])| {
            let (share, error) = own.get(mode).map(|own| (own.probability, 2.0 * own.mcse.unwrap_or(0.0)))?;
            Some(Point::within(row as f64, [share, 0.0, (share - error).max(0.0), (share + error).min(1.0)]))
        };
        Layer::new(
            format!("mode {}", mode + 1),
            Mark::Points,
            mode,
            owners.iter().enumerate().filter_map(point),
        )
    };
    let panel = Panel::new(
        "",
        ["whose modes", "posterior probability"],
        (0..owners.iter().map(|own| own.len()).max()?).map(layer),
    );
    let rows = owners
        .iter()
        .map(|own| own[0].subject.as_ref().map_or("the group means".into(), |id| format!("subject {id}")));
    Some(
        Figure::new(
            "modes",
            "Modes",
            "The weight of each mode where there are several, with two Monte Carlo errors on each side.",
            [panel],
        )
        .in_rows(rows),
    )
}

pub fn estimates(model: &Model, draws: &Draws, summary: &Summary) -> Vec<Figure> {
    let shown = shown(model, draws, summary);
    let whose = if model.has_level() {
        "The typical subject"
    } else if model.units.len() > 1 {
        "The first subject"
    } else {
        "Each parameter"
    };
    let caption =
        format!("{whose}, over the range of the posterior. A prior that looks flat has had little say.");
    let densities =
        Figure::new("priors", "Prior against posterior", &caption, shown.iter().map(Shown::densities));
    // The pairs shown are those that trade off most.
    let some = shown.iter().map(Shown::some).collect_vec();
    let strength = |&(a, b): &(usize, usize)| {
        let [a, b] = [a, b]
            .map(|at| nalgebra::DVector::from_column_slice(&some[at]))
            .map(|own| own.add_scalar(-own.mean()).normalize());
        -a.dot(&b).abs()
    };
    let pairs = (0..shown.len())
        .tuple_combinations()
        .sorted_by(|a, b| strength(a).total_cmp(&strength(b)))
        .take(MOST_PAIRED * (MOST_PAIRED - 1) / 2 + 2);
    let pair = |(a, b): (usize, usize)| {
        let cloud =
            Layer::new("", Mark::Cloud, 0, some[a].iter().zip(&some[b]).map(|(&x, &y)| Point::at(x, y)));
        Panel::new("", [&shown[a].label(), &shown[b].name], [cloud])
    };
    let pairs = Figure::new(
        "pairs",
        "Pairs",
        "Draws of the pairs of those parameters that are most strongly correlated.",
        pairs.map(pair),
    );
    [Some(densities), subjects(model, summary), Some(pairs), modes(summary)].into_iter().flatten().collect()
}

pub fn convergence(model: &Model, draws: &Draws, summary: &Summary) -> Vec<Figure> {
    if summary.approximate {
        return Vec::new();
    }
    let rhat = |column: &usize| summary.parameters[*column].estimate.rhat.unwrap_or(f64::INFINITY);
    let worst = (0..summary.parameters.len())
        .sorted_by(|a, b| rhat(b).total_cmp(&rhat(a)))
        .take(2)
        .map(|column| as_recorded(draws, summary, column));
    let traced = shown(model, draws, summary)
        .into_iter()
        .take(MOST_TRACED - 2)
        .chain(worst)
        .unique_by(|own| own.column)
        .collect_vec();
    let trace = |chain: &[f64]| {
        chain
            .iter()
            .zip(1..)
            .step_by(chain.len().div_ceil(SHOWN_DRAWS / 2))
            .map(|(&y, draw)| Point::at(f64::from(draw), y))
            .collect()
    };
    let ranks = |own: &Shown<'_>| {
        let all = sorted(own.chains.concat());
        let edges = (1..RANK_BINS).map(|at| all[at * all.len() / RANK_BINS]).collect_vec();
        own.by_chain(["rank among all draws", "share of the chain"], |chain| {
            let counts = chain.iter().map(|value| edges.partition_point(|edge| edge <= value)).counts();
            (0..RANK_BINS)
                .map(|bin| {
                    Point::at(
                        (bin as f64 + 0.5) / RANK_BINS as f64,
                        counts.get(&bin).map_or(0.0, |&own| own as f64) / chain.len() as f64,
                    )
                })
                .collect()
        })
    };
    vec![
        Figure::new(
            "traces",
            "Traces",
            "The main parameters, and last those with the largest R-hat. The chains should cover one band.",
            traced.iter().map(|own| own.by_chain(["draw", &own.unit], trace)),
        ),
        Figure::new(
            "ranks",
            "Ranks",
            "Chains that agree each have an even share of all ranks.",
            traced.iter().map(ranks),
        )
        .shared(),
    ]
}
