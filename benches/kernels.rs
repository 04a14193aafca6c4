//! Times a model's likelihood, gradient and simulator on one thread, at posterior draws, and prints JSON.
//!
//!     cargo bench --bench kernels -- MODEL DATA

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use driftwalk::{Families, FitOptions, Silent};

/// The median, over 15 rounds, of the nanoseconds that one call takes.
fn nanoseconds(calls: usize, mut call: impl FnMut(usize)) -> f64 {
    let mut round = |_| {
        let started = Instant::now();
        (0..calls).for_each(&mut call);
        started.elapsed().as_nanos() as f64 / calls as f64
    };
    let mut rounds: Vec<f64> = (0..15).map(&mut round).collect();
    rounds.sort_by(f64::total_cmp);
    rounds[rounds.len() / 2]
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [model, data] = arguments.as_slice() else {
        println!("usage: cargo bench --bench kernels -- MODEL DATA");
        return Ok(());
    };
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global()?;
    let model = driftwalk::load_model(Path::new(model), Path::new(data), &Families::default())?;
    let options = FitOptions { chains: 1, warmup: Some(60), draws: Some(50), ..FitOptions::default() };
    let run = driftwalk::fit(model, &options, &Silent)?;
    let (model, trials) = (run.model(), run.summary().trials as f64);

    let points =
        run.draws().rows().map(|draw| model.subject_vectors(&draw)).collect::<Result<Vec<_>, _>>()?;
    let mut gradients = points[0].clone();
    let value = nanoseconds(points.len(), |draw| _ = black_box(model.log_likelihood_at(&points[draw], None)));
    let gradient = nanoseconds(points.len(), |draw| {
        _ = black_box(model.log_likelihood_at(&points[draw], Some(&mut gradients)))
    });
    let values = run.random_values(1);
    let simulation = nanoseconds(3, |seed| _ = black_box(driftwalk::simulate(model, &values, seed as u64)));
    let figures = serde_json::json!({
        "gradient_microseconds": gradient / 1e3,
        "gradient_ns_per_trial": gradient / trials,
        "value_ns_per_trial": value / trials,
        "simulated_table_ns_per_trial": simulation / trials,
    });
    println!("{figures}");
    Ok(())
}
