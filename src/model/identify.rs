//! Refusing coefficients that no data could tell apart.

use nalgebra::DMatrix;

use super::coefficient::{Coefficient, Regression};
use crate::error::{Result, error, list};
use crate::prior::Link;

/// Which of a regression's columns are combinations of earlier ones. The last entry is for a column of ones.
fn dependent_columns(regression: &Regression, own: &[usize], coefficients: &[Coefficient]) -> Vec<bool> {
    let (first, size) = (own.first().copied().unwrap_or(0), own.len() + 1);
    let mut gram = DMatrix::<f64>::zeros(size, size);
    for pattern in &regression.patterns {
        let entries = || {
            pattern
                .weights
                .iter()
                .filter(|own| coefficients[own.0].running.is_none())
                .map(|&(coefficient, weight)| (coefficient - first, weight))
                .chain([(size - 1, 1.0)])
        };
        entries().for_each(|(row, a)| entries().for_each(|(column, b)| gram[(row, column)] += a * b));
    }
    // What follows from the trials so far is no combination of anything.
    own.iter()
        .filter(|&&at| coefficients[at].running.is_some())
        .for_each(|at| gram[(at - first, at - first)] = 1.0);
    let lengths = gram.diagonal();
    let sweep = |index: usize| {
        let dependent = gram[(index, index)] <= 1e-11 * lengths[index];
        if !dependent {
            let column = gram.column(index).into_owned();
            gram.ger(-1.0 / column[index], &column, &column, 1.0);
        }
        dependent
    };
    (0..size).map(sweep).collect()
}

/// `places` are those of the parameters in the model file.
pub fn check(regressions: &[Regression], coefficients: &[Coefficient], places: &[&str]) -> Result<()> {
    let (mut scalable, mut all_free) = (Vec::new(), true);
    for (index, regression) in regressions.iter().enumerate() {
        let own: Vec<usize> =
            (0..coefficients.len()).filter(|&c| coefficients[c].parameter == index).collect();
        let dependent = dependent_columns(regression, &own, coefficients);
        if let Some((&twin, _)) = own.iter().zip(&dependent).find(|(_, dependent)| **dependent) {
            let name = &coefficients[twin].name;
            return Err(error!("`{name}` is a combination of the coefficients before it, so no data could tell them apart")
                .at(places[index])
                .help("begin the formula with `0 +` if it lists every cell; otherwise drop a term, or hold that coefficient with `fixed`"));
        }
        if regression.parameter.scalable {
            scalable.push(index);
            all_free &= match regression.link {
                Link::Identity => regression.patterns.iter().all(|pattern| pattern.offset == 0.0),
                _ => dependent[own.len()],
            };
        }
    }
    match scalable.last() {
        Some(&last) if all_free => {
            let (names, name) = (
                list(scalable.iter().map(|&index| regressions[index].parameter.name)),
                regressions[last].parameter.name,
            );
            Err(error!("the data cannot identify the scale of {names}: multiplying them all by one number changes nothing")
                .at(places[last])
                .help(format!("fix one, as in `{name} = 1`, or one coefficient, as in `{name} = {{ formula = \"0 + match\", fixed = {{ mismatch = 1 }} }}`")))
        }
        _ => Ok(()),
    }
}
