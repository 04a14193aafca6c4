//! Work that is stopped goes on to the result of unbroken work, and nothing that is saved comes to harm.

use std::sync::atomic::{AtomicUsize, Ordering};

use driftwalk::{
    Destination, Engine, Families, FitOptions, Model, Monitor, ResumeOptions, Resumed, Run, Silent,
    TrainOptions,
};

use crate::support::*;

/// It cancels once it has been asked so many times.
struct After(AtomicUsize);

impl Monitor for After {
    fn cancelled(&self) -> bool {
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_err()
    }
}

const DDM: &str =
    "family = 'ddm'\n[parameters]\nv = { formula = '0 + direction', prior = 'normal(1.5, 0.3)' }\n";
const FIT: &str = "fit model.toml --data data.csv --no-report";
const CROWD: &str = "[population]\ncovariance = 'diagonal'";

fn model(dynamics: &str, subjects: &[&str]) -> Model {
    let (text, mut design) = (format!("{DDM}{dynamics}"), design(subjects, 40));
    design.set("block", (0..40 * subjects.len()).map(|row| 1 + row % 40 / 10)).unwrap();
    Model::new(file(&text), simulate(DDM, design, &[], 1).data).unwrap()
}

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("model.toml", DDM)
        .write("data.csv", csv(&simulate(DDM, design(&["a", "b"], 60), &[], 1).data));
    desk
}

#[test]
fn a_fit_that_is_stopped_after_every_stretch_has_the_draws_of_an_unbroken_one() {
    let cases = [
        ("", Engine::Hmc, None),
        (CROWD, Engine::Hmc, None),
        ("", Engine::Pmwg, Some(120)),
        ("[[dynamics]]\nkind = 'switching'\nparameters = 'a'", Engine::Nuts, Some(120)),
        ("[[dynamics]]\nkind = 'autoregressive'\nover = 'block'\nparameters = 'a'", Engine::Hmc, Some(120)),
        ("[[dynamics]]\nkind = 'levy_flight'\nparameters = 'v'", Engine::Particle, Some(15)),
    ];
    let names: Vec<_> = "a b c d e f g h i j k l m n o p q r s t u v w x".split(' ').collect();
    for (dynamics, engine, draws) in cases {
        let (desk, model) = (Desk::new(), model(dynamics, &names[..if dynamics == CROWD { 24 } else { 2 }]));
        let options =
            FitOptions { engine: Some(engine), draws, warmup: draws, chains: 2, ..FitOptions::default() };
        let whole = driftwalk::fit(model.clone(), &options, &Silent).unwrap();
        let destination = Destination::claim(&desk.path("run"), false).unwrap();
        driftwalk::fit_into(model, None, &options, destination, &After(0.into())).unwrap();
        let is_stopped = |turn: &usize| {
            let monitor = After((2 + turn % 2).into());
            driftwalk::resume(&desk.path("run"), &ResumeOptions::default(), &Families::default(), &monitor)
                .unwrap();
            desk.path("run/unfinished-run.msgpack").exists()
        };
        assert!((0..).take_while(is_stopped).count() >= 3, "{dynamics}");
        let resumed = Run::open(&desk.path("run"), &Families::default()).unwrap();
        assert!(resumed.draws() == whole.draws() && resumed.paths() == whole.paths(), "{engine} {dynamics}");
    }
}

#[test]
fn training_that_is_stopped_gives_the_weights_of_an_unbroken_one() {
    let (desk, files) = (Desk::new(), [("model".into(), file(DDM))]);
    let options = TrainOptions { steps: Some(12), ..TrainOptions::default() };
    for (name, turns) in [("whole", 100), ("broken", 5)] {
        let destination = Destination::claim_for_network(&desk.path(name), false).unwrap();
        driftwalk::train(&files, &design(&["a"], 30), &options, Some(destination), &After(turns.into()))
            .unwrap();
    }
    assert!(driftwalk::Network::open(&desk.path("broken")).unwrap_err().message.contains("not finished"));
    let resumed =
        driftwalk::resume(&desk.path("broken"), &ResumeOptions::default(), &Families::default(), &Silent);
    assert!(matches!(resumed, Ok(Resumed::Network(network)) if network.training().steps == 12));
    let [whole, broken] =
        ["whole", "broken"].map(|name| std::fs::read(desk.path(name).join("weights.safetensors")));
    assert!(whole.unwrap() == broken.unwrap());
}

#[test]
fn a_finished_run_is_extended_only_when_asked() {
    let desk = desk();
    desk.expect(3, &format!("{FIT} --out long --draws 45"));
    desk.expect(3, &format!("{FIT} --out run --draws 20"));
    let short = desk.read("run/draws.csv");
    desk.expect(3, "resume run");
    assert!(desk.run("resume run --draws 10").err.contains("20 draws already"));
    assert_eq!(desk.read("run/draws.csv"), short);
    desk.expect(3, "resume run --draws 45");
    assert_eq!(desk.read("run/draws.csv"), desk.read("long/draws.csv"));
    assert!(desk.expect(0, "resume run --converge").starts_with("Converged"));

    desk.expect(0, &format!("{FIT} --out whole"));
    desk.expect(3, &format!("{FIT} --out late --minutes 0.000001"));
    desk.expect(0, "resume late --minutes 10");
    assert_eq!(desk.read("late/draws.csv"), desk.read("whole/draws.csv"));
}

#[test]
fn a_folder_that_is_busy_or_damaged_gets_an_error_and_is_left_as_it_is() {
    let desk = desk();
    desk.expect(3, &format!("{FIT} --out run --draws 20"));
    let (draws, held) = (desk.read("run/draws.csv"), Destination::claim(&desk.path("run"), true).unwrap());
    for command in [format!("{FIT} --out run --overwrite"), "resume run".into()] {
        assert!(desk.run(&command).err.contains("another process is writing"));
    }
    driftwalk::fit_into(model("", &["c"]), None, &FitOptions::default(), held, &After(1.into())).unwrap();
    assert_eq!(desk.read("run/draws.csv"), draws, "a fit that is stopped replaces nothing");
    std::fs::remove_file(desk.path("run/unfinished-run.msgpack")).unwrap();

    let damage = [
        ("checkpoint.msgpack", "damaged"),
        ("posterior.zarr/posterior/mu/c/0/0/0", "damaged"),
        ("summary.json", "damaged"),
        ("data.csv", "no longer match"),
        ("manifest.json", "cannot read"),
    ];
    for (name, cause) in damage.map(|(name, cause)| (format!("run/{name}"), cause)) {
        let sound = std::fs::read(desk.path(&name)).unwrap();
        desk.write(&name, [&[sound[0] ^ 1], &sound[1..]].concat());
        let printed = desk.run("resume run --draws 30");
        assert!(printed.status == 2 && printed.err.contains(cause), "{name}: {printed:?}");
        desk.write(&name, sound);
    }
    let summary = desk.read("run/summary.json");
    desk.write("run/summary.json", summary.replace("\"converged\": false", "\"converged\": true"));
    assert!(desk.run("summary run").err.contains("damaged"));
    desk.write("run/summary.json", summary);
    desk.write("run/manifest.json", desk.read("run/manifest.json").replace("\"format\":1", "\"format\":2"));
    assert!(desk.run("resume run --draws 30").err.contains("upgrade"));
    assert_eq!(desk.read("run/draws.csv"), draws);
}

#[test]
fn a_fit_that_is_refused_leaves_no_folder() {
    let desk = desk();
    for (options, cause) in [("--engine grid", "engine"), ("--draws 10000000 --chains 64", "of memory")] {
        let subjects: Vec<_> = (0..2000).map(|subject| subject.to_string()).collect();
        let design = design(&subjects.iter().map(String::as_str).collect::<Vec<_>>(), 4);
        desk.write("data.csv", csv(&simulate(DDM, design, &[], 1).data));
        assert!(desk.run(&format!("{FIT} --out run {options}")).err.contains(cause));
        assert!(!desk.path("run").exists());
    }
}
