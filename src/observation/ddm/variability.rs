//! The DDM whose start and non-decision time vary uniformly between trials, by quadrature.
//!
//! The leading term of the density, `exp[-(aw + vt)^2 / 2t (1 + sv^2 t)]`, says where the mass lies. The Gauss-Legendre
//! rules cover only that stretch, one in log time and one in the start at each time, and their sizes follow how much
//! the log density varies over it. That keeps the relative error under 1e-6, with about 40 nodes for a usual trial.

use std::f64::consts::PI;
use std::sync::OnceLock;

use super::{PLAIN, SET, density};
use crate::math::elementary::exponentiate;
use crate::math::lanes::padded;
use crate::math::quadrature::{Rule, gauss_legendre};
use crate::observation::{Batch, Columns, Output};

/// Mass further than this below the peak, in log density, is left out.
const DEPTH: f64 = 20.0;
const MOST_NODES: usize = 256;

/// A rule for `exp(slope x - bend x^2)` on (-1, 1), with some nodes to spare.
fn rule(spare: f64, slope: f64, bend: f64) -> &'static Rule {
    static RULES: [OnceLock<Rule>; MOST_NODES] = [const { OnceLock::new() }; MOST_NODES];
    let count = ((spare + slope.sqrt() + 4.0 * bend.sqrt()) as usize).clamp(2, MOST_NODES);
    RULES[count - 1].get_or_init(|| gauss_legendre(count))
}

/// One trial, as seen from the boundary that it ends at.
#[derive(Clone, Copy)]
pub struct Span {
    /// -1 if that is the upper one.
    sign: f64,
    pub v: f64,
    pub a: f64,
    w: f64,
    pub sv: f64,
    sw: f64,
    st0: f64,
    /// The longest decision time.
    time: f64,
}

pub struct Node {
    pub time: f64,
    pub start: f64,
    pub weight: f64,
    /// The derivatives of the start by `sw`, and of the non-decision time by `st0`.
    pub across: f64,
    pub along: f64,
}

impl Span {
    /// `None` if the trial is impossible.
    pub fn new([v, a, w, t0, sv, sw, st0]: [f64; SET], response: f64, rt: f64) -> Option<Self> {
        let (sign, w) = if response == 0.0 { (-1.0, 1.0 - w) } else { (1.0, w) };
        let span = Self { sign, v: sign * v, a, w, sv, sw, st0, time: rt - t0 };
        (span.time > 0.0 && rt.is_finite() && a > 0.0 && 0.5 * sw < w.min(1.0 - w)).then_some(span)
    }

    /// The derivatives by the parameters, from those at the lower boundary and those by the two widths.
    pub fn slopes(&self, [v, a, w, t0, sv]: [f64; PLAIN], [sw, st0]: [f64; 2]) -> [f64; SET] {
        [self.sign * v, a, self.sign * w, t0, sv, sw, st0]
    }

    /// The distances of the nearest start and of the furthest.
    fn distances(&self) -> [f64; 2] {
        [-0.5, 0.5].map(|side| self.a * (self.w + side * self.sw))
    }

    /// The nodes for a density or, if `cumulative`, for its integral.
    pub fn nodes(&self, cumulative: bool, mut add: impl FnMut(Node)) {
        let (Self { v, a, st0, time, .. }, [near, far], variance) =
            (*self, self.distances(), self.sv * self.sv);
        if st0 == 0.0 {
            return self.starts(time, 1.0, 0.5, cumulative, &mut add);
        }
        // The times are held as logs of shares of the longest, which stay exact however small `st0` is.
        let shortest = (time - st0).max(0.0);
        let best = (near * near / (1.5 + v.abs() * near)).clamp(shortest, time);
        let depth = (near + v * best).powi(2) / (2.0 * best * (1.0 + variance * best)) + DEPTH;
        let half = depth - near * v;
        let onset =
            near * near / (half + (half * half - near * near * (v * v - 2.0 * depth * variance)).sqrt());
        let first = if onset > shortest { (onset / time).max(1e-14).ln() } else { (-st0 / time).ln_1p() };
        let low = time * first.exp();
        let last = if cumulative { 0.0 } else { ((low + 5.0 * a * a) / time).min(1.0).ln() };
        let (high, reach) = (time * last.exp(), 0.5 * (last - first));

        let hurry = 1.0 / low - 1.0 / high;
        let rise = 0.5 * (far * far * hurry).min(near * near * hurry + 12.0);
        let decay = v * v / (1.0 + variance * low) + (PI / a).powi(2) * (3.0 * high / (a * a)).min(1.0);
        let fall = 0.5 * (high - low) * decay;
        let slope = 6.8 * (0.5 * (rise - fall).abs() + reach);
        for &(place, weight) in
            rule(2.5 + 1.5 * reach + reach.sqrt(), slope, 0.25 * (rise + fall) * reach.min(1.0))
        {
            let log_share = last - 2.0 * reach * place;
            let lost = -log_share.exp_m1();
            let own = time * if lost < 0.5 { 1.0 - lost } else { log_share.exp() };
            self.starts(own, weight * 2.0 * reach * own / st0, lost * time / st0, cumulative, &mut add);
        }
    }

    fn starts(&self, time: f64, weight: f64, along: f64, cumulative: bool, add: &mut impl FnMut(Node)) {
        let (Self { a, w, sw, .. }, [near, far]) = (*self, self.distances());
        if sw == 0.0 {
            return add(Node { time, start: w, weight, across: 0.0, along });
        }
        let (centre, variance) = (-self.v * time, time * (1.0 + self.sv * self.sv * time));
        let reach = ((centre.clamp(near, far) - centre).powi(2) + 2.0 * (DEPTH + 1.0) * variance).sqrt();
        let share = |distance: f64| (distance / a - w) / sw;
        let low = if centre - reach > near && !cumulative { share(centre - reach) } else { -0.5 };
        let high = if centre + reach < far { share(centre + reach) } else { 0.5 };
        let (half, middle) = (0.5 * a * sw * (high - low), a * (w + 0.5 * sw * (low + high)));
        // Close to the other boundary the density falls to zero, and the faster the earlier it is.
        let wall = 2.0 * a / time;
        let wall = if (a - middle - half) * wall < 14.0 { wall } else { 0.0 };
        let slope = 4.4 * half * ((middle - centre).abs() / variance + 5.0 / a + wall);
        for &(place, own) in rule(2.8, slope, 0.5 * half * half / variance) {
            let across = low + (high - low) * place;
            add(Node { time, start: w + sw * across, weight: weight * own * (high - low), across, along });
        }
    }
}

/// The nodes of each trial are evaluated as a batch of plain trials.
pub fn evaluate(batch: &Batch<'_>, output: Output<'_>) {
    let (Output { log_density, mut gradient }, trials) = (output, batch.rt.len());
    let (mut nodes, mut room, mut last) = (Vec::new(), Vec::new(), None);
    for trial in 0..trials {
        let parameters: [f64; SET] = std::array::from_fn(|at| batch.parameters.column(at)[trial]);
        let point = (parameters, batch.response[trial], batch.rt[trial]);
        let (value, slopes) = match last {
            Some((known, result)) if known == point => result,
            _ => Span::new(parameters, point.1, point.2).map_or((f64::NEG_INFINITY, [0.0; SET]), |span| {
                nodes.clear();
                span.nodes(false, |node| nodes.push(node));
                integrate(&span, &nodes, batch.parameters, gradient.is_some(), &mut room)
            }),
        };
        (log_density[trial], last) = (value, Some((point, (value, slopes))));
        for (column, slope) in
            gradient.iter_mut().flat_map(|gradient| gradient.chunks_mut(trials)).zip(slopes)
        {
            column[trial] = slope;
        }
    }
}

fn integrate(
    span: &Span,
    nodes: &[Node],
    like: Columns<'_>,
    slopes: bool,
    room: &mut Vec<f64>,
) -> (f64, [f64; SET]) {
    let length = padded(nodes.len());
    room.clear();
    for value in [span.v, span.a, span.w, 0.0, span.sv, span.time, 1.0] {
        room.resize(room.len() + length, value);
    }
    room.resize(room.len() + (1 + PLAIN) * length, 0.0);
    for (at, node) in nodes.iter().enumerate() {
        (room[2 * length + at], room[PLAIN * length + at]) = (node.start, node.time);
    }
    let (values, results) = room.split_at_mut((PLAIN + 2) * length);
    let ((terms, gradient), (rt, response)) =
        (results.split_at_mut(length), values[PLAIN * length..].split_at(length));
    let parameters = Columns { values, sources: &[0, 1, 2, 3, 4], length, ..like };
    density::evaluate(
        &Batch { parameters, rt, response },
        Output { log_density: terms, gradient: slopes.then_some(&mut *gradient) },
    );
    terms[nodes.len()..].fill(f64::NEG_INFINITY);
    let (top, mut total, mut sums, mut by_widths) = (exponentiate(terms), 0.0, [0.0; PLAIN], [0.0; 2]);
    for (at, (node, term)) in nodes.iter().zip(&*terms).enumerate().filter(|(_, (_, term))| **term > 0.0) {
        total += node.weight * term;
        if slopes {
            let own: [f64; PLAIN] =
                std::array::from_fn(|column| node.weight * term * gradient[column * length + at]);
            sums = std::array::from_fn(|column| sums[column] + own[column]);
            by_widths = [by_widths[0] + own[2] * node.across, by_widths[1] + own[3] * node.along];
        }
    }
    (top + total.ln(), span.slopes(sums, by_widths).map(|sum| sum / total))
}
