//! The command line: arguments and printing only.

mod arguments;
mod fitting;
mod predicting;
mod progress;
mod studying;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::Parser;

use self::arguments::{Arguments, Command, Simulating};
use crate::error::{error, list};
use crate::{Families, Findings, Model, ModelFile, Network, Result, Run, Stretch, Summary, Table, Values};

const BAD_INPUT: u8 = 2;
const NOT_CONVERGED: u8 = 3;

/// Runs a command line, and returns its exit status.
pub fn main(arguments: impl IntoIterator<Item = std::ffi::OsString>) -> u8 {
    execute(Arguments::parse_from(arguments).command, &Families::default()).unwrap_or_else(|error| {
        remark(&format!("error: {error}"));
        BAD_INPUT
    })
}

/// A reader that has seen enough, as `head` has, is no error.
fn printed(result: io::Result<()>) -> Result<()> {
    result.or_else(|cause| {
        if cause.kind() == io::ErrorKind::BrokenPipe {
            Ok(())
        } else {
            Err(error!("cannot write the output: {cause}"))
        }
    })
}

/// Prints a remark that must stay out of a command's results.
fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

fn status(sound: bool) -> u8 {
    if sound { 0 } else { NOT_CONVERGED }
}

/// Prints a result as JSON, or as text for people.
fn show(
    out: &mut impl Write,
    result: &(impl serde::Serialize + std::fmt::Display),
    json: bool,
) -> io::Result<()> {
    if json {
        serde_json::to_writer_pretty(&mut *out, result).map_err(io::Error::from).and_then(|()| writeln!(out))
    } else {
        write!(out, "{result}")
    }
}

/// Output that has no place for the verdict must not pass for that of a converged run.
fn warn_unless_sound(summary: &Summary) {
    if !summary.converged || summary.approximate {
        remark(&summary.verdict());
    }
}

fn execute(command: Command, families: &Families) -> Result<u8> {
    let (mut out, mut exit) = (BufWriter::new(io::stdout()), 0);
    let mut end = |(text, status): (String, u8)| {
        exit = status;
        write!(out, "{text}")
    };
    let written = match command {
        Command::Demo { out: folder, fitting } => end(fitting::demo(folder, &fitting)?),
        Command::Init { data, out: None } => write!(out, "{}", crate::init(&data)?),
        Command::Init { data, out: Some(path) } => {
            let (text, failed) = (crate::init(&data)?, crate::Error::file("write", &path));
            std::fs::File::create_new(&path)
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .map_err(|cause| failed(cause).help("name a new file in a folder that exists"))?;
            writeln!(out, "Wrote {}", path.display())
        }
        Command::Check(study) => write!(out, "{}", crate::load_model(&study.model, &study.data, families)?),
        Command::Fit { study, out: folder, estimator, fitting } => {
            end(fitting::fit(&study, &folder, estimator.as_deref(), &fitting, families)?)
        }
        Command::Resume(resuming) => end(fitting::resume(&resuming, families)?),
        Command::Train(teaching) => end(fitting::train(&teaching, families)?),
        Command::Summary { run, json, all } => match Run::open_summary(&run)? {
            summary if all => write!(out, "{summary}\nEvery parameter\n{}", summary.full_table()),
            summary => show(&mut out, &summary, json),
        },
        Command::Paths { run, filtering, change, by } => {
            let run = Run::open(&run, families)?;
            warn_unless_sound(run.summary());
            match change.as_deref() {
                Some([from, to]) => {
                    run.write_changes(&Stretch { from: from.clone(), to: to.clone(), by }, &mut out)?
                }
                _ => run.write_paths(filtering, &mut out)?.map(|problems| {
                    problems.iter().for_each(|problem| remark(&format!("NOT CONVERGED. {problem}")));
                    exit = status(problems.is_empty());
                }),
            }
        }
        Command::Predict { run, predicting, out: path, overwrite, json } => {
            let prediction = predicting.predict(&Run::open(&run, families)?, path.as_deref(), overwrite)?;
            exit = status(prediction.problems.is_empty());
            show(&mut out, &prediction, json)
        }
        Command::Report { folders, predicting, out: folder } => {
            let (page, is_sound) = predicting.report(&folders, folder.as_deref(), families)?;
            exit = status(is_sound);
            if !is_sound {
                remark("warning: some checks failed, and the report says which");
            }
            writeln!(out, "The report is {}", page.display())
        }
        Command::Hypothesis { run, contrasts, json } => {
            let found = Run::open(&run, families)?.hypotheses(&contrasts)?;
            exit = status(found.problems.is_empty());
            show(&mut out, &found, json)
        }
        Command::Evidence { run, estimating } => {
            let evidence = Run::open(&run, families)?.evidence(&estimating.options())?;
            exit = status(evidence.reliable);
            show(&mut out, &evidence, estimating.json)
        }
        Command::Loo { run, pointwise: true, .. } => {
            let run = Run::open(&run, families)?;
            warn_unless_sound(run.summary());
            crate::store::write_draws(&run.log_likelihood()?, &mut out)
        }
        Command::Loo { run, json, .. } => {
            let loo = Run::open(&run, families)?.loo()?;
            exit = status(loo.problems.is_empty());
            show(&mut out, &loo, json)
        }
        Command::Compare { estimator: Some(network), data: Some(data), estimating, .. } => {
            let network = Network::open(&network)?;
            let classification = network.classify(&network.read_data(&data, families)?, families)?;
            exit = status(classification.problems.is_empty());
            show(&mut out, &classification, estimating.json)
        }
        Command::Compare { runs, estimating, .. } => {
            let comparison = crate::compare(&open_runs(&runs, families)?, &estimating.options())?;
            exit = status(comparison.problems.is_empty());
            show(&mut out, &comparison, estimating.json)
        }
        Command::Simulate(simulating) => writeln!(out, "{}", simulate(&simulating, families)?),
        Command::Calibrate(study) => {
            conclude(&study.run(false, families)?, study.keeping.json, &mut out, &mut exit)
        }
        Command::Benchmark(study) => {
            conclude(&study.run(true, families)?, study.keeping.json, &mut out, &mut exit)
        }
        Command::Merge { shards, keeping } => conclude(
            &crate::merge(&shards, &keeping.out, keeping.overwrite)?,
            keeping.json,
            &mut out,
            &mut exit,
        ),
        Command::Density { family, points, gradient, cdf } => {
            (if cdf { crate::distributions } else { crate::densities })(
                &family,
                &Table::read(&points, &["rt", "response", "t0", "count", "value"])?,
                gradient,
                families,
            )?
            .write_csv(&mut out)
        }
    };
    printed(written.and_then(|()| out.flush())).map(|()| exit)
}

fn open_runs(folders: &[PathBuf], families: &Families) -> Result<Vec<(String, Run)>> {
    folders.iter().map(|folder| Ok((folder.display().to_string(), Run::open(folder, families)?))).collect()
}

fn conclude(findings: &Findings, json: bool, out: &mut impl Write, exit: &mut u8) -> io::Result<()> {
    *exit = status(findings.is_sound());
    show(out, findings, json)
}

/// Models are named after their files.
fn named_models(paths: &[PathBuf], families: &Families) -> Result<Vec<(String, ModelFile)>> {
    let name = |path: &PathBuf| path.file_stem().unwrap_or_default().display().to_string();
    paths.iter().map(|path| Ok((name(path), ModelFile::read(path, families)?))).collect()
}

fn read_for(files: &[(String, ModelFile)], path: &Path) -> Result<Table> {
    Table::read(path, &files.iter().flat_map(|(_, file)| file.column_names()).collect::<Vec<_>>())
}

fn simulate(arguments: &Simulating, families: &Families) -> Result<String> {
    let (file, seed) = (
        ModelFile::read(&arguments.model, families)?,
        arguments.seed.unwrap_or_else(|| rand::random::<u32>().into()),
    );
    let design = match &arguments.like {
        Some(path) => Table::read(path, &file.column_names())?,
        None => file.plain_design(arguments.subjects, arguments.trials.unwrap_or(0), seed)?,
    };
    let simulation = match arguments.from.as_ref().map(|folder| Run::open(folder, families)).transpose()? {
        Some(run) => {
            warn_unless_sound(run.summary());
            run.simulate(file, design, seed)?
        }
        None => {
            let values = arguments.values.as_deref().map_or_else(|| Ok(Values::default()), Values::read)?;
            crate::simulate(&Model::for_design(file, design)?, &values, seed)?
        }
    };
    let paths = simulation.save(&arguments.out, arguments.overwrite)?;
    let mut lines = vec![format!("Simulated {} trials with seed {seed}.", simulation.data.len())];
    lines.extend(
        (!simulation.drawn.is_empty())
            .then(|| format!("Drawn from the prior or the population: {}.", list(&simulation.drawn))),
    );
    lines.extend(simulation.notes.iter().map(|note| format!("Note: {note}")));
    lines.extend(paths.iter().map(|path| format!("Wrote {}", path.display())));
    Ok(lines.join("\n"))
}
