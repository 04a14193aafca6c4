//! Giving coefficients their walks, and the walks their parameters.
//!
//! A coefficient's own coordinate is its path's level. The walks' parameters follow the coefficients in a unit's vector,
//! and the weights of Gaussian processes come last. Paths are numbered with the Markov ones first.

use itertools::Itertools;

use super::coefficient::rounded;
use super::structure::Names;
use super::walk_spec::{Given, Transition, WalkSpec};
use crate::dynamics::process::Process;
use crate::dynamics::walks::{Confinement, Lag, Mean, Setting, Walk};
use crate::error::{Result, error};
use crate::math::interval::Interval;
use crate::prior::Law;

/// By default a step is expected to be this share of a coefficient's spread between studies, and noise about a
/// stable mean this share.
const STEP_SHARE: f64 = 0.05;
const NOISE_SHARE: f64 = 0.3;
const MOST_PATHS: usize = 32;
const MOST_NODES: usize = 100;
/// The key of a Gaussian process's weights.
pub const WEIGHT: &str = "weight";

/// A parameter of a walk.
#[derive(Debug, Clone)]
pub struct Extra {
    /// Its key and its coefficient, such as `sd.v`.
    pub name: String,
    pub key: &'static str,
    /// The coefficient that it bears on.
    pub coefficient: usize,
    pub prior: Law,
    pub range: Interval,
}

impl Extra {
    /// Whether a population covers it.
    pub fn is_pooled(&self) -> bool {
        self.key != WEIGHT
    }
}

#[derive(Debug, Clone, Default)]
pub struct Walks {
    pub laws: Vec<Walk>,
    pub processes: Vec<Process>,
    /// Each coefficient that changes, and how.
    pub transitions: Vec<(usize, Transition)>,
    pub extras: Vec<Extra>,
}

/// What the parameters of one path are looked up in.
struct Source<'a> {
    spec: &'a WalkSpec,
    names: &'a Names<'a>,
    coefficient: usize,
    path: usize,
}

impl Source<'_> {
    /// What the file says for a key. A coefficient's own entry goes before its parameter's.
    fn given(&self, key: &str) -> Result<Option<&Given>> {
        let entries = self.spec.entries.iter().filter(|entry| entry.key == key);
        let mut found = None;
        for entry in entries.sorted_by_key(|entry| entry.name.as_ref().map(|name| name.text.len())) {
            if self.names.mask(entry.name.as_slice())?[self.coefficient] {
                found = Some(&entry.given);
            }
        }
        Ok(found)
    }

    /// A parameter that may be anywhere in `range`. `tag` goes before the coefficient in its name.
    fn setting(
        &self,
        key: &'static str,
        tag: &str,
        range: Interval,
        default: &str,
        extras: &mut Vec<Extra>,
    ) -> Result<Setting> {
        let prior = match self.given(key)? {
            Some(Given::Number(value, _))
                if range.contains(*value) && (*value > range.low || key == "jump") =>
            {
                return Ok(Setting::Fixed(*value));
            }
            Some(Given::Number(_, place)) => return Err(error!("`{key}` must be in {range}").at(place)),
            Some(Given::Prior(stated)) => {
                stated.law.truncated(range).map_err(|error| error.at(&stated.place))?
            }
            None => Law::parse(default)?,
        };
        let name = format!("{key}{tag}.{}", self.names.coefficients[self.coefficient].name);
        extras.push(Extra { name, key, coefficient: self.coefficient, prior, range });
        Ok(Setting::Free(self.names.coefficients.len() + extras.len() - 1))
    }

    /// `together` has the path and the coefficient of each member of this entry.
    fn lags(&self, together: &[(usize, usize)], extras: &mut Vec<Extra>) -> Result<Vec<Lag>> {
        let (order, coupled) = (self.spec.order, self.given("coupling")?.is_some());
        let mut lags = Vec::new();
        for (back, &(path, source)) in (1..=order).cartesian_product(together) {
            let number = if order > 1 { back.to_string() } else { String::new() };
            let weight = match path == self.path {
                true if order == 1 => {
                    self.setting("persistence", "", Interval::new(-1.0, 1.0), "uniform(-1, 1)", extras)?
                }
                true => self.setting(
                    "persistence",
                    &number,
                    Interval::REAL,
                    &format!("normal(0, {})", rounded(0.5 / back as f64, 0.1)),
                    extras,
                )?,
                false if coupled => self.setting(
                    "coupling",
                    &format!("{number}.{}.on", self.names.coefficients[source].name),
                    Interval::REAL,
                    "",
                    extras,
                )?,
                false => continue,
            };
            lags.push(Lag { path, back, weight });
        }
        Ok(lags)
    }

    fn process(&self, extras: &mut Vec<Extra>) -> Result<Process> {
        let coefficient = &self.names.coefficients[self.coefficient];
        let scale = rounded(NOISE_SHARE * coefficient.spread, NOISE_SHARE * coefficient.spread);
        let amplitude =
            self.setting("amplitude", "", Interval::POSITIVE, &format!("half_normal({scale})"), extras)?;
        let length = self.setting("length", "", Interval::POSITIVE, "inverse_gamma(4, 1.2)", extras)?;
        let shortest = if let Setting::Fixed(length) = length {
            length
        } else {
            extras[extras.len() - 1].prior.quantile(0.001)
        };
        if Process::node_count(shortest) > MOST_NODES {
            return Err(error!(
                "a `length` as short as {shortest:.4} needs more than {MOST_NODES} basis functions"
            )
            .help("time runs from 0 to 1; keep it above 0.02, or use `random_walk` for faster change"));
        }
        let confinement = Confinement { edge: self.spec.edge, bounds: coefficient.bounds };
        Ok(Process {
            level: self.coefficient,
            first: 0,
            amplitude,
            length,
            nodes: Process::nodes(Process::node_count(shortest)),
            confinement,
        })
    }

    fn walk(&self, together: &[(usize, usize)], extras: &mut Vec<Extra>) -> Result<Walk> {
        let (transition, coefficient) = (self.spec.transition, &self.names.coefficients[self.coefficient]);
        let reverts = matches!(transition, Transition::Autoregressive | Transition::Independent);
        if transition.takes("jump") && !coefficient.bounds.width().is_finite() {
            return Err(error!(
                "a jump lands anywhere within the bounds, but those of `{}` are not finite on its link scale",
                coefficient.name
            )
            .help("give its parameter `bounds`, such as [0.2, 5]; a slope or a contrast cannot jump"));
        }
        let scale = coefficient.spread * if reverts { NOISE_SHARE } else { STEP_SHARE };
        let mut optional = |key, range, default: &str| {
            transition.takes(key).then(|| self.setting(key, "", range, default, extras)).transpose()
        };
        let sd = optional("sd", Interval::POSITIVE, &format!("half_normal({})", rounded(scale, scale)))?;
        let jump = optional("jump", Interval::UNIT, "beta(1, 20)")?;
        let stability = optional("stability", Interval::new(1.0, 2.0), "1 + beta(2, 2)")?;
        let trend =
            if self.given("trend")?.is_some() { optional("trend", Interval::REAL, "")? } else { None };
        let mean = if reverts {
            Mean::Reverting(self.lags(together, extras)?)
        } else {
            Mean::Last(trend.unwrap_or(Setting::Fixed(0.0)))
        };
        Ok(Walk {
            level: self.coefficient,
            mean,
            sd,
            jump,
            stability,
            spread: coefficient.spread,
            edge: self.spec.edge,
            bounds: coefficient.bounds,
        })
    }
}

impl Walks {
    pub fn build(specs: &[WalkSpec], names: &Names<'_>) -> Result<Self> {
        let mut walks = Self::default();
        for spec in specs {
            walks.add(spec, names).map_err(|error| error.at(&spec.place))?;
        }
        for Process { level, first, nodes, .. } in &mut walks.processes {
            *first = names.coefficients.len() + walks.extras.len();
            let name = format!("{WEIGHT}.{}", names.coefficients[*level].name);
            let weight = Extra {
                name,
                key: WEIGHT,
                coefficient: *level,
                prior: Law::parse("normal(0, 1)")?,
                range: Interval::REAL,
            };
            walks.extras.extend(vec![weight; nodes.len()]);
        }
        Ok(walks)
    }

    fn add(&mut self, spec: &WalkSpec, names: &Names<'_>) -> Result<()> {
        let changes = names.changing(&spec.parameters)?;
        let together = (self.laws.len()..).zip(changes.iter().positions(|&changes| changes)).collect_vec();
        if together.is_empty() {
            return Err(error!("every parameter is fixed, so nothing can change"));
        }
        if self.count() + together.len() > MOST_PATHS {
            return Err(error!("at most {MOST_PATHS} coefficients can change on every trial")
                .help("list fewer `parameters`"));
        }
        for name in spec.entries.iter().filter_map(|entry| entry.name.as_ref()) {
            if !names.select(name)?.into_iter().any(|coefficient| changes[coefficient]) {
                return Err(error!("these dynamics do not act on `{}`", name.text).at(&name.place));
            }
        }
        for &(path, coefficient) in &together {
            if self.path_of(coefficient).is_some() {
                return Err(error!("`{}` is under two [[dynamics]]", names.coefficients[coefficient].name)
                    .help("give each its own `parameters`; without that key it acts on all"));
            }
            let source = Source { spec, names, coefficient, path };
            match spec.transition {
                Transition::GaussianProcess => self.processes.push(source.process(&mut self.extras)?),
                _ => self.laws.push(source.walk(&together, &mut self.extras)?),
            }
            self.transitions.push((coefficient, spec.transition));
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    /// The number of paths.
    pub fn count(&self) -> usize {
        self.laws.len() + self.processes.len()
    }

    /// Each path's coefficient.
    pub fn levels(&self) -> impl Iterator<Item = usize> + Clone {
        self.laws.iter().map(|walk| walk.level).chain(self.processes.iter().map(|process| process.level))
    }

    pub fn path_of(&self, coefficient: usize) -> Option<usize> {
        self.levels().position(|level| level == coefficient)
    }

    /// The same for the Markov paths alone.
    pub fn walk_of(&self, coefficient: usize) -> Option<usize> {
        self.path_of(coefficient).filter(|&path| path < self.laws.len())
    }

    /// The values of each Gaussian process on so many trials.
    pub fn curves(&self, vector: &[f64], trials: usize) -> Vec<Vec<f64>> {
        self.processes.iter().map(|process| process.curve(vector, trials).values).collect()
    }

    /// Whether a coordinate is the first value of a path.
    pub fn is_start(&self, coordinate: usize) -> bool {
        self.walk_of(coordinate).is_some_and(|path| self.laws[path].wanders())
    }
}
