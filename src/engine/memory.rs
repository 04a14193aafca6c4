//! Refusing a fit that the machine's memory cannot hold.

use std::sync::LazyLock;

use super::FitOptions;
use super::runner::{most_kept, most_paths};
use crate::error::{Result, error};
use crate::model::Model;

/// Draws are held this many times over while they are saved.
const COPIES: f64 = 2.5;
/// A chain has about so many matrices for each subject, none wider than `WIDEST`, and so many copies of each path.
const MATRICES: f64 = 4.0;
const WIDEST: usize = 300;
const WORKING_PATHS: f64 = 10.0;

/// In bytes: the machine's, or less in a container. It is zero where that is not known.
static MEMORY: LazyLock<u64> = LazyLock::new(|| {
    let Ok(mut system) = sysinfo::System::new() else { return 0 };
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |own| own.total_memory)
});

/// The bytes that a fit may come to need, beyond its model.
fn needed(model: &Model, options: &FitOptions) -> f64 {
    let product = |factors: &[usize]| factors.iter().map(|&own| own as f64).product::<f64>();
    let (size, along) = (model.layout.size(), product(&[model.trials.table.len(), model.walks.count()]));
    let kept = options.draws.unwrap_or(most_kept(model));
    let draws =
        product(&[kept, model.columns()]) + along * most_paths(model, options.chains).min(kept) as f64;
    let working = MATRICES * product(&[model.units.len(), size, size.min(WIDEST)]) + WORKING_PATHS * along;
    product(&[options.chains, size_of::<f64>()]) * (COPIES * draws + working)
}

pub fn check(model: &Model, options: &FitOptions) -> Result<()> {
    let [needed, there] = [needed(model, options), *MEMORY as f64].map(|bytes| bytes / 1e9);
    if there > 0.0 && needed > there {
        return Err(error!(
            "this fit of {} parameters would need about {needed:.1} GB of memory, and there are {there:.1} GB",
            model.columns()
        )
        .help("ask for fewer `draws` or `chains`, or fit fewer subjects or coefficients"));
    }
    Ok(())
}
