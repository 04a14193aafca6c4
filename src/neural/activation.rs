//! Activation functions over lanes of single precision.

use crate::math::lanes::*;

/// The width of a hidden layer is a multiple of this.
pub const SINGLES: usize = 16;
pub type Singles<S> = fearless_simd::f32x16<S>;

#[inline(always)]
pub fn read<S: Simd>(simd: S, values: &[f32], at: usize) -> Singles<S> {
    Singles::from_slice(simd, &values[at..at + SINGLES])
}

#[inline(always)]
pub fn write<S: Simd>(lanes: Singles<S>, values: &mut [f32], at: usize) {
    lanes.store_slice(&mut values[at..at + SINGLES]);
}

/// Lambert's continued fraction to seven terms, which is within 1e-4.
#[inline(always)]
pub fn tanh<S: Simd>(x: Singles<S>) -> Singles<S> {
    let x = x.max(-4.97).min(4.97);
    let square = x * x;
    x * (square + 378.0).mul_add(square, 17_325.0).mul_add(square, 135_135.0)
        / square.mul_add(28.0, 3150.0).mul_add(square, 62_370.0).mul_add(square, 135_135.0)
}

#[inline(always)]
pub fn sigmoid<S: Simd>(x: Singles<S>) -> Singles<S> {
    tanh(x * 0.5).mul_add(0.5, 0.5)
}

/// Replaces each `x` by `x sigmoid(x)`, and writes the derivatives if there is room for them.
pub fn swish(values: &mut [f32], slopes: &mut [f32]) {
    dispatch!(level(), simd => for at in (0..values.len()).step_by(SINGLES) {
        let x = read(simd, values, at);
        let gate = sigmoid(x);
        write(x * gate, values, at);
        if !slopes.is_empty() {
            write((x * gate).mul_add(1.0 - gate, gate), slopes, at);
        }
    });
}
