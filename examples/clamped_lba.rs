//! An observation model from outside the library: the LBA as Gunawan et al. (2022) computed it.
//!
//! They clamp each normal distribution function to [0.001, 0.999], and floor the winner's density and the loser's
//! survivor at 1e-50. That lowers the static model's log evidence on the Forstmann data from 7493.8 to their 7459.
//! It has no gradient here, so `fit` picks PMwG.
//!
//!     cargo run --release --example clamped_lba -- forstmann2008.csv

use std::f64::consts::{SQRT_2, TAU};
use std::sync::Arc;

use driftwalk::observation::{
    Abilities, Batch, Columns, Conventions, Observation, Output, Parameter, Structure,
};
use driftwalk::{EvidenceOptions, Families, FitOptions, Model, ModelFile, Outcome, Silent, Stream, Table};

/// Takes its parameters and its simulator from the exact LBA.
struct Clamped(Arc<dyn Observation>);

/// One accumulator's density and survivor.
fn accumulator([gap, range, drift, sd, t0]: [f64; 5], rt: f64) -> [f64; 2] {
    let time = rt - t0;
    let z = [gap, gap + range].map(|distance| (distance / time - drift) / sd);
    let cdf = z.map(|z| (0.5 * libm::erfc(-z / SQRT_2)).clamp(0.001, 0.999));
    let pdf = z.map(|z| (-0.5 * z * z).exp() / TAU.sqrt());
    let density = (drift * (cdf[1] - cdf[0]) + sd * (pdf[0] - pdf[1])) / range;
    let survivor = time * sd * (z[1] * cdf[1] + pdf[1] - z[0] * cdf[0] - pdf[0]) / range;
    [density, survivor].map(|value| if time > 0.0 { value.max(1e-50) } else { 0.0 })
}

impl Observation for Clamped {
    fn describe(&self) -> String {
        "LBA with clamped distribution functions".into()
    }

    fn structure(&self) -> Structure {
        Structure::Race
    }

    fn parameters(&self) -> Vec<Parameter> {
        self.0.parameters()
    }

    fn abilities(&self) -> Abilities {
        Abilities { density: true, ..Abilities::default() }
    }

    fn evaluate(&self, batch: &Batch<'_>, output: Output<'_>) {
        for (trial, (log_density, &rt)) in output.log_density.iter_mut().zip(batch.rt).enumerate() {
            let set = |index: usize| std::array::from_fn(|k| batch.parameters.column(5 * index + k)[trial]);
            // The accumulator that responded comes first.
            let factors =
                (0..batch.parameters.count() / 5).map(|index| accumulator(set(index), rt)[index.min(1)]);
            *log_density = factors.product::<f64>().ln();
        }
    }

    fn simulate(&self, parameters: &Columns<'_>, stream: &mut Stream, outcomes: &mut [Outcome]) {
        self.0.simulate(parameters, stream, outcomes);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name the file of the Forstmann data")?;
    let build = |conventions: &mut Conventions| {
        Ok(Arc::new(Clamped(Families::default().build("lba", conventions)?)) as _)
    };
    let text = include_str!("lba_static.toml").replace("\"lba\"", "\"clamped\"");
    let file = ModelFile::parse("the model", &text, &Families::default().with("clamped", build))?;
    let data = Table::read(path.as_ref(), &file.column_names())?;

    let run = driftwalk::fit(Model::new(file, data)?, &FitOptions::default(), &Silent)?;
    let options = EvidenceOptions { standard_error: 0.2, minutes: 1.0, ..EvidenceOptions::default() };
    print!("{}\n{}", run.summary(), run.evidence(&options)?);
    Ok(())
}
