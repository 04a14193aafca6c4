//! Small statistics of slices.

pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

/// Adds `factor` times `values` to `total`.
#[inline(always)]
pub fn add_scaled(total: &mut [f64], factor: f64, values: &[f64]) {
    for (total, value) in total.iter_mut().zip(values) {
        *total += factor * value;
    }
}

pub fn difference(left: &[f64], right: &[f64]) -> Vec<f64> {
    left.iter().zip(right).map(|(a, b)| a - b).collect()
}

/// The values in the order that `from` gives, for as many as there are.
pub fn permuted(values: &[f64], from: &[usize]) -> Vec<f64> {
    from[..values.len()].iter().map(|&from| values[from]).collect()
}

/// Takes the marked entries of another slice.
pub fn blend<T: Copy>(own: &mut [T], other: &[T], marks: &[bool]) {
    itertools::izip!(own, other, marks)
        .for_each(|(own, other, &mark)| *own = if mark { *other } else { *own });
}

/// The sum of many values, in eight chains that can run side by side.
#[inline(always)]
pub fn total(values: &[f64]) -> f64 {
    let (chunks, rest) = values.as_chunks::<8>();
    let sums = chunks.iter().fold([0.0; 8], |sums, chunk| std::array::from_fn(|at| sums[at] + chunk[at]));
    sums.iter().chain(rest).sum()
}

/// The log of the product of positive numbers, with few logarithms.
pub fn log_product(factors: impl Iterator<Item = f64>) -> f64 {
    let (mut product, mut log) = (1.0f64, 0.0);
    for factor in factors {
        product *= factor;
        if !(1e-100..1e100).contains(&product) {
            (product, log) = (1.0, log + product.ln());
        }
    }
    log + product.ln()
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The variance, with `n - 1` below the line.
pub fn variance(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() as f64 - 1.0)
}

pub fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// A quantile of sorted values, interpolated as R does by default.
pub fn quantile(sorted: &[f64], probability: f64) -> f64 {
    let place = probability * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    if below == above { below } else { below + place.fract() * (above - below) }
}
