//! Figures of observed against predicted data.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{Figure, Layer, Mark, Panel, Point};
use crate::calibration::Check;
use crate::model::Model;

const BANDS: &str = "Points are observed, and lines predicted, with 95% bands.";
const TRIAL: &str = "trial";

/// Some checks by a key, in the order of its first appearance.
fn grouped<'c, K: std::hash::Hash + Eq>(
    checks: impl IntoIterator<Item = &'c Check>,
    key: impl Fn(&'c Check) -> K,
) -> IndexMap<K, Vec<&'c Check>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    checks.into_iter().for_each(|own| groups.entry(key(own)).or_default().push(own));
    groups
}

fn text(name: &Option<String>) -> &str {
    name.as_deref().unwrap_or_default()
}

fn joined(parts: &[&str]) -> String {
    parts.iter().filter(|own| !own.is_empty()).join(", ")
}

fn observed(label: &str, ink: Option<usize>, checks: &[&Check]) -> Layer {
    Layer::new(
        joined(&[label, "observed"]),
        Mark::Points,
        ink,
        checks.iter().filter_map(|own| Some(Point::at(own.at?, own.observed?))),
    )
}

fn expected(label: &str, ink: usize, checks: &[&Check]) -> Layer {
    Layer::new(
        label,
        Mark::Line,
        ink,
        checks.iter().filter_map(|own| Some(Point::within(own.at?, own.predicted?.figures()))),
    )
}

/// A model's checks, and its words for them.
struct Checks<'a> {
    all: Vec<&'a Check>,
    /// `RT`, or what a series has, and the same with its unit.
    number: &'static str,
    axis: &'static str,
    prefix: &'a str,
    /// The trials that each subject was fitted on, in a forecast.
    fitted: &'a IndexMap<String, usize>,
}

impl<'a> Checks<'a> {
    fn new(model: &Model, all: &'a [Check], prefix: &'a str, fitted: &'a IndexMap<String, usize>) -> Self {
        let (number, axis) =
            model.observation.structure().measure().map_or(("RT", "RT (s)"), |own| (own.role(), own.role()));
        let is_common =
            |own: &Check| own.observed > Some(0.0) || own.predicted.is_some_and(|own| own.mean > 0.01);
        let has_omissions =
            all.iter().any(|own| own.statistic == "omissions" && own.against.is_none() && is_common(own));
        Self {
            all: all.iter().filter(|own| has_omissions || own.statistic != "omissions").collect(),
            number,
            axis,
            prefix,
            fitted,
        }
    }

    fn select(
        &self,
        against: Option<&str>,
        by_subject: bool,
        keep: impl Fn(&Check) -> bool,
    ) -> Vec<&'a Check> {
        self.all
            .iter()
            .copied()
            .filter(|own| {
                own.against.as_deref() == against && own.subject.is_some() == by_subject && keep(own)
            })
            .collect()
    }

    fn label(&self, check: &Check) -> String {
        match check.statistic {
            "accuracy" => "accuracy".into(),
            "share" => format!("share of {}", text(&check.response)),
            "omissions" => "share of omissions".into(),
            "mean" => format!("mean {}", self.axis),
            "q50" => format!("median {}", self.axis),
            "density" => "density".into(),
            "autocorrelation" => format!("autocorrelation of the {}", self.number),
            quantile => format!("{}% quantile of the {}", &quantile[1..], self.axis),
        }
    }

    fn figure(
        &self,
        name: &str,
        title: &str,
        caption: &str,
        panels: impl IntoIterator<Item = Panel>,
    ) -> Figure {
        Figure::new(format!("{}{name}", self.prefix), title, caption, panels)
    }

    /// A panel of curves, one for each series, which has the same colour in any panel of these `peers`.
    fn curves(
        &self,
        title: &str,
        x: &str,
        checks: &[&'a Check],
        names: &[&str],
        series: impl Fn(&'a Check) -> &'a str,
    ) -> Panel {
        let layers = grouped(checks.iter().copied(), series).into_iter().flat_map(|(name, own)| {
            let ink = names.iter().position(|own| *own == name).unwrap_or(0);
            [
                expected(&joined(&[name, "predicted"]), ink, &own),
                observed(name, (names.len() > 1).then_some(ink), &own),
            ]
        });
        let end = checks[0].subject.as_ref().and_then(|id| self.fitted.get(id)).or(self
            .fitted
            .values()
            .all_equal_value()
            .ok());
        let rule = Layer::new(
            "the end of the fitted trials",
            Mark::Rule,
            None,
            end.filter(|_| x == TRIAL).map(|&end| Point::at(end as f64 + 0.5, f64::NAN)),
        );
        Panel::new(title, [x, &self.label(checks[0])], layers.chain([rule]))
    }

    /// A panel for each group of some checks.
    fn panels<K: std::hash::Hash + Eq>(
        &self,
        checks: Vec<&'a Check>,
        x: &str,
        group: impl Fn(&'a Check) -> (String, K),
        series: fn(&'a Check) -> &'a str,
    ) -> Vec<Panel> {
        let names = checks.iter().map(|own| series(own)).unique().collect_vec();
        grouped(checks, group)
            .into_iter()
            .map(|((title, _), own)| self.curves(&title, x, &own, &names, series))
            .collect()
    }

    fn distributions(&self) -> [Figure; 3] {
        let of = |by_subject: bool, by_state: bool| {
            self.select(Some("rt"), by_subject, |own| {
                own.statistic == "density" && own.state.is_some() == by_state
            })
        };
        let panels = |checks, title: fn(&Check) -> String| {
            self.panels(checks, self.axis, |own| (title(own), ()), |own| text(&own.response))
        };
        let (caption, title) =
            (format!("{BANDS} The area under a response's curve is its share."), |of: &str| {
                format!("{} distributions by {of}", self.number)
            });
        let by_subject = Some(panels(of(true, false), |own| text(&own.subject).into()))
            .filter(|own| own.len() > 1)
            .unwrap_or_default();
        [
            self.figure(
                "distributions",
                &title("condition"),
                &caption,
                panels(of(false, false), |own| text(&own.condition).into()),
            )
            .shared(),
            self.figure("subject-distributions", &title("subject"), &caption, by_subject),
            self.figure(
                "state-distributions",
                &title("state"),
                "Predicted, with 95% bands.",
                panels(of(false, true), |own| format!("state {}", own.state.unwrap_or(0))),
            )
            .shared(),
        ]
    }

    /// Shares of responses, and the median of the commoner kind, in rows.
    fn levels(&self, by_subject: bool) -> Figure {
        let first = self.all.iter().find(|own| own.statistic == "q50").and_then(|own| own.response.as_ref());
        let checks = self.select(None, by_subject, |own| {
            ["accuracy", "share", "omissions"].contains(&own.statistic)
                || (own.statistic == "q50" && own.response.as_ref() == first)
        });
        let row = |own: &'a Check| text(if by_subject { &own.subject } else { &own.condition });
        let rows: indexmap::IndexSet<_> =
            checks.iter().map(|own| row(own)).unique().take(2 * super::figure::MOST_PANELS).collect();
        let panel = |((title, label), own): ((String, String), Vec<&'a Check>)| {
            let place = |own: &'a Check| rows.get_index_of(row(own)).map(|at| at as f64);
            let predicted =
                own.iter().filter_map(|own| Some(Point::within(place(own)?, own.predicted?.figures())));
            let seen = own.iter().filter_map(|own| Some(Point::at(place(own)?, own.observed?)));
            Panel::new(
                title,
                ["row", &label],
                [
                    Layer::new("predicted", Mark::Points, 0, predicted),
                    Layer::new("observed", Mark::Points, 1, seen),
                ],
            )
        };
        let key = |own: &Check| {
            (
                joined(&[
                    if by_subject { text(&own.condition) } else { "" },
                    if own.statistic == "q50" { text(&own.response) } else { "" },
                ]),
                self.label(own),
            )
        };
        let panels = grouped(checks.iter().copied(), key)
            .into_iter()
            .sorted_by_key(|own| own.0.1.clone())
            .map(panel)
            .filter(|_| !by_subject || rows.len() > 1);
        let (name, of) =
            if by_subject { ("subject-responses", "subject") } else { ("responses", "condition") };
        let figure = self.figure(
            name,
            &format!("Responses and median {} by {of}", self.number),
            "Predictions have 95% intervals.",
            panels,
        );
        figure.shared().in_rows(rows.iter().map(|own| if own.is_empty() { "all trials" } else { own }))
    }

    fn time(&self) -> [Figure; 2] {
        let has_conditions = self.all.iter().any(|own| own.condition.is_some());
        let all = self.select(Some(TRIAL), false, |own| {
            own.condition.is_some() == has_conditions && own.statistic != "q50"
        });
        let own = self.panels(
            self.select(Some(TRIAL), true, |own| own.statistic == "mean"),
            TRIAL,
            |own| (text(&own.subject).into(), ()),
            |own| text(&own.condition),
        );
        let columns = if own.len() > 12 { 4 } else { 2 };
        [
            self.figure(
                "time",
                "Time on task",
                BANDS,
                self.panels(
                    all,
                    TRIAL,
                    |own| (String::new(), (own.statistic, &own.response)),
                    |own| text(&own.condition),
                ),
            )
            .in_columns(2),
            self.figure("subject-time", &format!("Mean {} over time, by subject", self.number), BANDS, own)
                .in_columns(columns),
        ]
    }

    fn psychometric(&self) -> Figure {
        let is_covariate = |own: &&Check| {
            own.against.as_deref().is_some_and(|name| ![TRIAL, "lag"].contains(&name))
                && own.statistic != "density"
        };
        let panels =
            grouped(self.all.iter().copied().filter(is_covariate), |own| text(&own.against)).into_iter();
        let panels = panels.flat_map(|(name, own)| {
            self.panels(
                own,
                name,
                |own| (String::new(), (own.statistic, &own.response)),
                |own| text(&own.condition),
            )
        });
        self.figure("psychometric", "Responses against covariates", BANDS, panels).in_columns(2)
    }

    fn autocorrelation(&self) -> Figure {
        let panels = self.panels(
            self.select(Some("lag"), false, |_| true),
            "lag (trials)",
            |_| (String::new(), ()),
            |_| "",
        );
        self.figure(
            "autocorrelation",
            &format!("Autocorrelation of the {}", self.number),
            &format!("The mean over subjects. {BANDS}"),
            panels,
        )
    }
}

/// The figures of one model's predictions. Their names begin with `prefix`.
pub fn predicted(
    model: &Model,
    checks: &[Check],
    prefix: &str,
    fitted: &IndexMap<String, usize>,
) -> Vec<Figure> {
    let own = Checks::new(model, checks, prefix, fitted);
    let ([conditions, subjects, states], [time, subject_time]) = (own.distributions(), own.time());
    vec![
        conditions,
        own.levels(false),
        own.psychometric(),
        time,
        own.autocorrelation(),
        states,
        subjects,
        own.levels(true),
        subject_time,
    ]
}

/// Several named models' predictions of one data set, over time.
pub fn compared(model: &Model, all: &[(&str, &[Check])]) -> Vec<Figure> {
    let fitted = IndexMap::new();
    let each =
        all.iter().map(|(name, checks)| (*name, Checks::new(model, checks, "", &fitted))).collect_vec();
    let panels = |against: &str, x: &str, by_subject: bool, keep: &dyn Fn(&Check) -> bool| {
        let groups = each
            .iter()
            .map(|(_, own)| {
                grouped(own.select(Some(against), by_subject, keep), |own| {
                    (own.statistic, &own.response, &own.subject, &own.condition)
                })
            })
            .collect_vec();
        let panel = |(key, first): (_, &Vec<&Check>)| {
            let lines = each
                .iter()
                .zip(&groups)
                .enumerate()
                .filter_map(|(ink, ((name, _), own))| Some(expected(name, ink, own.get(key)?)));
            Panel::new(
                joined(&[text(&first[0].subject), text(&first[0].condition)]),
                [x, &each[0].1.label(first[0])],
                lines.chain([observed("", None, first)]),
            )
        };
        groups[0].iter().map(panel).collect_vec()
    };
    vec![
        Figure::new(
            "time",
            "Time on task",
            BANDS,
            panels(TRIAL, TRIAL, false, &|own| {
                own.condition.is_none() && ["accuracy", "share", "mean"].contains(&own.statistic)
            }),
        )
        .in_columns(2),
        Figure::new(
            "autocorrelation",
            "Autocorrelation",
            &format!("The mean over subjects. {BANDS}"),
            panels("lag", "lag (trials)", false, &|_| true),
        ),
        Figure::new(
            "subject-time",
            "Time on task, by subject and condition",
            BANDS,
            panels(TRIAL, TRIAL, true, &|own| own.statistic == "mean"),
        ),
    ]
}
