//! Vector lanes, chosen at run time.
//!
//! Every kernel is written once over [`Lanes`], eight doubles wide at every level: one AVX-512
//! register, two of AVX2, four of NEON. The narrower levels so get independent instruction chains to
//! overlap, and sums have the same order everywhere. A function that takes lanes must be
//! `#[inline(always)]` and hold no closure, or it is compiled without the level's instructions.

use std::sync::LazyLock;

pub use fearless_simd::prelude::*;
pub use fearless_simd::{Level, dispatch};

/// The number of lanes.
pub const WIDTH: usize = 8;

/// Eight doubles.
pub type Lanes<S> = fearless_simd::f64x8<S>;

/// Every level that this machine has, by name, fastest first.
pub fn levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    let levels = [
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        ("avx512", best.as_avx512().map(Level::Avx512)),
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        ("avx2", best.as_avx2().map(Level::Avx2)),
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        ("sse4.2", best.as_sse4_2().map(Level::Sse4_2)),
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        ("sse2", best.as_sse2().map(Level::Sse2)),
        #[cfg(target_arch = "aarch64")]
        ("neon", best.as_neon().map(Level::Neon)),
        ("portable", Some(Level::fallback())),
    ];
    levels.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
}

static CHOSEN: LazyLock<(&'static str, Level)> = LazyLock::new(|| {
    let levels = levels();
    let wanted = std::env::var("DRIFTWALK_SIMD").unwrap_or_default();
    *levels.iter().find(|(name, _)| *name == wanted).unwrap_or(&levels[0])
});

/// The level in use: the one that `DRIFTWALK_SIMD` names if the machine has it, else the fastest.
pub fn level() -> Level {
    CHOSEN.1
}

/// The name of the level in use.
pub fn level_name() -> &'static str {
    CHOSEN.0
}

/// The length of `count` values padded to whole vectors.
pub fn padded(count: usize) -> usize {
    count.next_multiple_of(WIDTH)
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f64) -> Lanes<S> {
    Lanes::splat(simd, value)
}

#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f64], at: usize) -> Lanes<S> {
    Lanes::from_slice(simd, &values[at..at + WIDTH])
}

#[inline(always)]
pub fn store<S: Simd>(lanes: Lanes<S>, values: &mut [f64], at: usize) {
    lanes.store_slice(&mut values[at..at + WIDTH]);
}

/// A polynomial, lowest order first, as two interleaved Horner chains.
#[inline(always)]
pub fn polynomial<S: Simd, const N: usize>(x: Lanes<S>, coefficients: &[f64; N]) -> Lanes<S> {
    let square = x * x;
    let mut chains = [splat(x.simd, coefficients[N - 1]), splat(x.simd, coefficients[N - 2])];
    for k in 2..N {
        chains[k % 2] = chains[k % 2].mul_add(square, coefficients[N - 1 - k]);
    }
    chains[N % 2].mul_add(x, chains[(N + 1) % 2])
}

/// The sum of a slice.
#[inline(always)]
pub fn sum<S: Simd>(simd: S, values: &[f64]) -> f64 {
    let (whole, rest) = values.as_chunks::<WIDTH>();
    let mut total = splat(simd, 0.0);
    for chunk in whole {
        total += Lanes::from_slice(simd, chunk);
    }
    total.reduce_sum() + rest.iter().sum::<f64>()
}
