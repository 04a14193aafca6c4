//! Vector lanes, chosen at run time.
//!
//! Every kernel is written once over [`Lanes`], eight doubles wide at every level: one AVX-512
//! register, two of AVX2, four of NEON. The narrower levels so get independent instruction chains to
//! overlap, and sums have the same order everywhere. A function that takes lanes must be
//! `#[inline(always)]` and hold no closure, or it is compiled without the level's instructions.

use std::sync::LazyLock;

pub use fearless_simd::Level;
pub use fearless_simd::prelude::*;

/// Runs `$work` with `$simd` as the token of a level. Levels below AVX2 gain too little to be worth a copy
/// of every kernel, so they run the portable one.
macro_rules! dispatch {
    ($level:expr, $simd:ident => $work:expr) => {
        match $level {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            fearless_simd::Level::Avx512($simd) => $simd.vectorize(
                #[inline(always)]
                || $work,
            ),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            fearless_simd::Level::Avx2($simd) => $simd.vectorize(
                #[inline(always)]
                || $work,
            ),
            #[cfg(target_arch = "aarch64")]
            fearless_simd::Level::Neon($simd) => $simd.vectorize(
                #[inline(always)]
                || $work,
            ),
            _ => {
                let $simd = fearless_simd::Fallback::new();
                $simd.vectorize(
                    #[inline(always)]
                    || $work,
                )
            }
        }
    };
}
pub(crate) use dispatch;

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

/// A reusable buffer that begins on a cache line, so that no vector load straddles two.
#[derive(Debug, Default)]
pub struct Aligned {
    values: Vec<f64>,
    start: usize,
}

impl Aligned {
    /// Its first `length` values. Growing it loses its contents.
    pub fn grown(&mut self, length: usize) -> &mut [f64] {
        if self.values.len() < length + WIDTH {
            self.values = vec![0.0; length + WIDTH];
            self.start = self.values.as_ptr().align_offset(WIDTH * size_of::<f64>()).min(WIDTH);
        }
        &mut self.values[self.start..][..length]
    }
}

impl std::ops::Deref for Aligned {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.values[self.start..]
    }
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

/// A polynomial, lowest order first: Horner's rule in `x^2` over pairs of terms, which halves the chain of
/// dependent steps.
#[inline(always)]
pub fn polynomial<S: Simd, const N: usize>(x: Lanes<S>, coefficients: &[f64; N]) -> Lanes<S> {
    let (square, last) = (x * x, coefficients[N - 1]);
    let mut total = if N % 2 == 1 { splat(x.simd, last) } else { x.mul_add(last, coefficients[N - 2]) };
    for pair in (0..(N - 1) / 2).rev() {
        total = total.mul_add(square, x.mul_add(coefficients[2 * pair + 1], coefficients[2 * pair]));
    }
    total
}
