//! Does one operation of `operations.py` through the library, in a folder of its inputs, and prints the seconds.

use std::io::sink;
use std::path::Path;
use std::time::Instant;

use driftwalk::{
    Destination, EvidenceOptions, Families, FitOptions, Model, ModelFile, Network, PredictOptions, Result,
    ResumeOptions, Run, Silent, Source, Study, Table, TrainOptions, Values,
};

fn operate(name: &str) -> Result<()> {
    let (families, own) = (&Families::default(), Path::new("own"));
    let file = |model: &str| ModelFile::read(Path::new(&format!("{model}.toml")), families);
    let table = |name: &str| Table::read(Path::new(name), &["rt", "response"]);
    let load = |model: &str, data: &str| Model::new(file(model)?, table(data)?);
    let open = |folder: &str| Run::open(Path::new(folder), families);
    let fit = |model, network, draws| {
        let options = FitOptions { draws, ..FitOptions::default() };
        driftwalk::fit_into(model, network, &options, Destination::claim(own, false)?, &Silent).map(drop)
    };
    let study =
        |model, data, count| Ok(Study::new(vec![("model".into(), file(model)?)], table(data)?, count));
    let (network, evidence) = (
        || Network::open(Path::new("net")),
        &EvidenceOptions { standard_error: 0.3, minutes: 0.25, ..EvidenceOptions::default() },
    );
    match name {
        "init" => driftwalk::init(&["data.csv"]).map(drop),
        "check" => load("static", "data.csv").map(|model| drop(model.to_string())),
        "simulate" => {
            let design = Model::for_design(file("static")?, table("data.csv")?)?;
            driftwalk::simulate(&design, &Values::default(), 1)?.save(Path::new("own.csv"), true).map(drop)
        }
        "density" => driftwalk::densities("ddm", &table("points.csv")?, true, families).map(drop),
        "fit" => fit(load("static", "data.csv")?, None, Some(250)),
        "fit, switching" => fit(load("switching", "few.csv")?, None, Some(100)),
        "fit, walk" => fit(load("walk", "walk.csv")?, None, Some(100)),
        "resume" => {
            let options = ResumeOptions { draws: Some(350), ..ResumeOptions::default() };
            driftwalk::resume(Path::new("short"), &options, families, &Silent).map(drop)
        }
        "summary" => Run::open_summary(Path::new("static")).map(|summary| drop(summary.to_string())),
        "paths, switching" => open("switching")?.write_paths(false, sink()).map(drop),
        "paths, walk" => open("walk")?.write_paths(false, sink()).map(drop),
        "paths, filtering" => open("walk")?.write_paths(true, sink()).map(drop),
        "evidence" => open("static")?.evidence(evidence).map(drop),
        "loo" => open("static")?.loo().map(drop),
        "compare" => {
            driftwalk::compare(&[("a".into(), open("static")?), ("b".into(), open("plain")?)], evidence)
                .map(drop)
        }
        "hypothesis" => open("static")?.hypotheses(&["B.slow - B.fast"]).map(drop),
        "predict" => open("static")?.predict(&PredictOptions::default(), None, &Silent).map(drop),
        "report" => {
            open("static").and_then(|run| run.report(&run.report_options(), &Silent)?.save(own)).map(drop)
        }
        "train" => {
            let (files, options) = (
                [("walk".into(), file("walk")?)],
                TrainOptions { steps: Some(100), ..TrainOptions::default() },
            );
            let destination = Destination::claim_for_network(own, false)?;
            driftwalk::train(&files, &table("walk.csv")?, &options, Some(destination), &Silent).map(drop)
        }
        "fit, network" => fit(load("walk", "walk.csv")?, Some(&network()?), None),
        "calibrate" => {
            study("walk", "series.csv", 4)?.calibrate(&Source::Exact(None), own, &Silent).map(drop)
        }
        "benchmark" => study("walk", "series.csv", 2)?
            .benchmark(&Source::Network(network()?.into()), own, &Silent)
            .map(drop),
        _ => Err(driftwalk::Error::new(format!("there is no operation `{name}`"))),
    }
}

fn main() -> Result<()> {
    std::env::args().skip(1).filter(|name| name != "--bench").try_for_each(|name| {
        let started = Instant::now();
        operate(&name).map(|()| println!("{}", started.elapsed().as_secs_f64()))
    })
}
