//! Many random numbers at once, over lanes.

use rand::RngExt;

use super::elementary::{exp, ln, sin_pi};
use super::lanes::*;
use super::random::Stream;

/// Uniform numbers strictly between 0 and 1 from the lowest `BITS` bits of each lane.
#[inline(always)]
fn uniform<S: Simd, const BITS: u32>(bits: fearless_simd::u64x8<S>) -> Lanes<S> {
    let mantissa = ((bits & ((1 << BITS) - 1)) << (52 - BITS)) | (1 << (51 - BITS));
    Lanes::from_bits(mantissa | 1f64.to_bits()) - 1.0
}

/// Fills a slice with standard normal draws, by Box and Muller's method. They reach 7.5 SDs.
pub fn fill_normal(values: &mut [f64], stream: &mut Stream) {
    dispatch!(level(), simd => for chunk in values.chunks_mut(2 * WIDTH) {
        let (mut bits, mut both) = ([0u64; WIDTH], [0.0; 2 * WIDTH]);
        stream.fill(&mut bits);
        let bits = fearless_simd::u64x8::load_array_ref(simd, &bits);
        let radius = (ln(uniform::<_, 40>(bits)) * -2.0).sqrt();
        let turn = uniform::<_, 24>(bits >> 40).mul_sub(2.0, 1.0);
        store(radius * sin_pi(turn.abs().min(1.0 - turn.abs())).copysign(turn), &mut both, 0);
        store(radius * sin_pi(0.5 - turn.abs()), &mut both, WIDTH);
        match <&mut [f64; 2 * WIDTH]>::try_from(&mut *chunk) {
            Ok(whole) => *whole = both,
            Err(_) => chunk.copy_from_slice(&both[..chunk.len()]),
        }
    });
}

#[inline(always)]
fn log_sine<S: Simd>(half_turns: Lanes<S>) -> Lanes<S> {
    ln(sin_pi(half_turns.min(1.0 - half_turns)))
}

/// The inverse of the positive stable number that each seed stands for (Kanter 1975). A normal draw of twice that
/// number as its variance is symmetric stable, with this `stability` and unit scale.
pub fn stable_precisions(stability: f64, seeds: &[u64], precisions: &mut [f64]) {
    let index = (0.5 * stability).min(1.0 - 1e-12);
    dispatch!(level(), simd => for (seeds, precisions) in seeds.chunks(WIDTH).zip(precisions.chunks_mut(WIDTH)) {
        let mut bits = [0; WIDTH];
        bits[..seeds.len()].copy_from_slice(seeds);
        let bits = fearless_simd::u64x8::load_array_ref(simd, &bits);
        let (angle, log_wait) = (uniform::<_, 32>(bits), ln(-ln(uniform::<_, 32>(bits >> 32))));
        let rest = (log_wait - log_sine(angle * (1.0 - index))) * (1.0 - index);
        let inverse = exp((log_sine(angle) + rest) * (1.0 / index) - log_sine(angle * index));
        precisions.copy_from_slice(&inverse.as_slice()[..seeds.len()]);
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::random::Key;
    use crate::math::stats::mean;

    /// A symmetric stable law has the characteristic function `exp(-|t|^stability)`.
    #[test]
    fn normal_and_stable_draws_have_their_characteristic_functions() {
        const COUNT: usize = 200_003;
        let (mut stream, mut normals, mut precisions) =
            (Key::new(1).stream(), vec![0.0; COUNT], vec![0.0; COUNT]);
        for stability in [1.1, 1.6, 2.0] {
            fill_normal(&mut normals, &mut stream);
            stable_precisions(
                stability,
                &(0..COUNT).map(|_| stream.random()).collect::<Vec<_>>(),
                &mut precisions,
            );
            for t in [0.3f64, 1.0, 2.0] {
                let angles =
                    || normals.iter().zip(&precisions).map(|(z, precision)| t * z * (2.0 / precision).sqrt());
                let [cosine, sine] =
                    [f64::cos, f64::sin].map(|wave| mean(&angles().map(wave).collect::<Vec<_>>()));
                assert!(
                    (cosine - (-t.powf(stability)).exp()).hypot(sine) < 0.008,
                    "{stability} {t}: {cosine} {sine}"
                );
            }
        }
        assert!(
            mean(&normals.windows(WIDTH + 1).map(|some| some[0] * some[WIDTH]).collect::<Vec<_>>()).abs()
                < 0.01
        );
    }
}
