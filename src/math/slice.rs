//! Slice sampling of one coordinate, with stepping out (Neal 2003).

use super::random::{Stream, uniform};

const MOST_STEPS: f64 = 32.0;

/// One update that leaves `log_density` invariant. `width` is about the law's spread, and must not depend on `current`.
pub fn step(stream: &mut Stream, current: f64, width: f64, mut log_density: impl FnMut(f64) -> f64) -> f64 {
    let level = log_density(current) + uniform(stream).ln();
    let mut low = current - width * uniform(stream);
    let mut high = low + width;
    let leftward = (MOST_STEPS * uniform(stream)) as usize;
    for (end, stride, steps) in
        [(&mut low, -width, leftward), (&mut high, width, MOST_STEPS as usize - 1 - leftward)]
    {
        for _ in 0..steps {
            if log_density(*end) > level {
                *end += stride;
            } else {
                break;
            }
        }
    }
    for _ in 0..200 {
        let proposal = low + (high - low) * uniform(stream);
        if log_density(proposal) > level {
            return proposal;
        }
        *(if proposal < current { &mut low } else { &mut high }) = proposal;
    }
    current
}
