//! Times a model's likelihood and gradient at posterior draws, or with no arguments the simulators, on one
//! thread. Prints JSON.
//!
//!     cargo bench --bench kernels -- [MODEL DATA]

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use driftwalk::observation::{Columns, Conventions};
use driftwalk::{Families, FitOptions, Outcome, Silent, Stream};
use rand::{RngExt, SeedableRng};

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

/// Every parameter differs on every trial, over its typical values.
fn simulators() -> driftwalk::Result<()> {
    const TRIALS: usize = 1000;
    let mut stream = Stream::seed_from_u64(1);
    for (name, sets) in [("ddm", 1), ("lba", 2)] {
        let family = Families::default().build(name, &mut Conventions::default())?;
        let ranges: Vec<_> = family
            .parameters()
            .iter()
            .filter(|own| !own.optional)
            .map(|parameter| parameter.typical)
            .collect::<Vec<_>>()
            .repeat(sets);
        let values: Vec<f64> = ranges
            .iter()
            .flat_map(|range| [range; TRIALS])
            .map(|range| stream.random_range(range.low..range.high))
            .collect();
        let (sources, mut outcomes): (Vec<usize>, _) =
            ((0..ranges.len()).collect(), [Outcome::Missing; TRIALS]);
        let time = nanoseconds(200, |_| {
            family.simulate(&Columns::new(&values, &sources, TRIALS), &mut stream, black_box(&mut outcomes))
        });
        println!("{}", serde_json::json!({ "family": name, "simulated_ns_per_trial": time / TRIALS as f64 }));
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [model, data] = arguments.as_slice() else {
        return Ok(simulators()?);
    };
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global()?;
    let model = driftwalk::load_model(Path::new(model), &[data], &Families::default())?;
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
    let figures = serde_json::json!({
        "gradient_microseconds": gradient / 1e3,
        "gradient_ns_per_trial": gradient / trials,
        "value_ns_per_trial": value / trials,

    });
    println!("{figures}");
    Ok(())
}
