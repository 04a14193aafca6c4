//! Training a network, and fitting and comparing with it.

use serde_json::Value;

use crate::support::{Desk, rows};

const WALK: &str = "family = 'gaussian'\n[parameters]\nmean = { prior = 'normal(0, 1)' }\nsd = 0.5\n[population]\npooling = 'none'\n\
    [[dynamics]]\nkind = 'random_walk'\nsd = 'half_normal(0.2)'";
const DDM: &str = "family = 'ddm'\n[population]\npooling = 'none'\n[parameters]\nv = { formula = '0 + cue', prior = 'normal(1.5, 0.7)' }\n\
    a = { prior = 'normal(0.2, 0.2)' }\nt0 = { link = 'scaled_logit', bounds = [0.1, 0.5], prior = 'normal(0, 0.5)' }";

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn a_network_agrees_with_the_exact_filter_and_smoother() {
    let desk = Desk::new();
    desk.write("model.toml", WALK).expect(0, "train model.toml --trials 20 --steps 1000 --out net");
    let found = json(
        &desk
            .expect(0, "benchmark model.toml --estimator net --replicates 12 --filtering --out study --json"),
    );
    let score = |name: &str, measure: &str| {
        found["parameters"].as_array().unwrap().iter().find(|own| own["name"] == name).unwrap()["scores"]
            [measure]["value"]
            .as_f64()
            .unwrap()
    };
    for name in ["path.mean", "filtered.mean", "sd.mean"] {
        assert!(
            score(name, "error") < 0.2 && (score(name, "sd_ratio") - 1.0).abs() < 0.15,
            "{}",
            found["parameters"]
        );
    }
    assert!((score("path.mean", "roughness") - 1.0).abs() < 0.15);

    desk.expect(0, "simulate model.toml --trials 18 --seed 1 --out data.csv");
    assert!(
        desk.expect(0, "fit model.toml --data data.csv --estimator net --out run")
            .starts_with("APPROXIMATE:")
    );
    std::fs::remove_dir_all(desk.path("net")).unwrap();
    assert_eq!(rows(&desk.expect(0, "paths run")).len(), 18);
    assert_eq!(rows(&desk.expect(0, "paths run --filtering")).len(), 36);
}

#[test]
fn a_network_reads_conditions_by_name_and_refuses_or_flags_what_it_does_not_know() {
    let desk = Desk::new();
    let design = |cues: [&str; 2]| {
        format!("subject,cue\n{}", (0..40).map(|row| format!("1,{}\n", cues[row % 2])).collect::<String>())
    };
    desk.write("model.toml", DDM)
        .write("design.csv", design(["easy", "hard"]))
        .write("other.csv", design(["hard", "easy"]));
    desk.expect(0, "train model.toml --like design.csv --steps 200 --out net");
    desk.write("values.toml", "'v.easy' = 2.8\n'v.hard' = 0.2\na = 1.3\nt0 = 0.3");
    desk.expect(0, "simulate model.toml --like other.csv --values values.toml --seed 1 --out data.csv");
    let fit = |model: &str, data: &str| {
        desk.run(&format!("fit {model} --data {data} --estimator net --out run --overwrite"))
    };
    assert_eq!(fit("model.toml", "data.csv").status, 0);
    let summary = json(&desk.expect(0, "summary run --json"));
    let mean = |name: &str| {
        summary["parameters"].as_array().unwrap().iter().find(|own| own["name"] == name).unwrap()["mean"]
            .as_f64()
            .unwrap()
    };
    assert!(summary["approximate"] == true && mean("v.easy") > mean("v.hard") + 0.8, "{summary}");

    let rewritten = |rt: &dyn Fn(usize, f64) -> f64, count: usize| {
        let all = rows(&desk.read("data.csv"));
        let line = |(at, row): (usize, &std::collections::HashMap<String, String>)| {
            format!("1,{},{},{}\n", row["cue"], row["response"], rt(at, row["rt"].parse().unwrap()))
        };
        desk.write(
            "odd.csv",
            format!(
                "subject,cue,response,rt\n{}",
                all.iter().take(count).enumerate().map(line).collect::<String>()
            ),
        );
        fit("model.toml", "odd.csv")
    };
    let slow = rewritten(&|_, rt| 10.0 * rt, 40);
    assert!(
        slow.status == 3 && slow.out.contains("NOT RELIABLE") && slow.out.contains("RTs are longer"),
        "{slow:?}"
    );
    assert!(rewritten(&|_, rt| rt, 20).err.contains("32 to 40 trials"));
    let gap = rewritten(&|at, rt| if at == 3 { f64::NAN } else { rt }, 40);
    assert!(gap.err.contains("NaN") && gap.err.contains("odd.csv:5"), "{gap:?}");
    desk.write("wider.toml", DDM.replace("0.7", "2"));
    assert!(fit("wider.toml", "data.csv").err.contains("normal(1.5,2)"));
    desk.write("odd.csv", desk.read("data.csv").replace("hard", "tough"));
    assert!(fit("model.toml", "odd.csv").err.contains("v.tough"));
    assert!(desk.run("compare --estimator net --data data.csv").err.contains("one model"));

    let mut weights = std::fs::read(desk.path("net/weights.safetensors")).unwrap();
    *weights.last_mut().unwrap() ^= 1;
    desk.write("net/weights.safetensors", weights);
    assert!(fit("model.toml", "data.csv").err.contains("damaged"));
}

#[test]
fn one_seed_gives_one_network_and_a_family_without_a_density_needs_one() {
    let desk = Desk::new();
    for family in ["levy", "lca"] {
        desk.write("model.toml", format!("family = '{family}'"))
            .expect(0, "simulate model.toml --trials 10 --seed 1 --out data.csv");
        assert!(
            desk.run("fit model.toml --data data.csv --out run --overwrite").err.contains("driftwalk train")
        );
        let weights = [1, 3].map(|threads| {
            desk.expect(
                0,
                &format!("train model.toml --trials 10 --steps 5 --threads {threads} --out net --overwrite"),
            );
            std::fs::read(desk.path("net/weights.safetensors")).unwrap()
        });
        assert!(weights[0] == weights[1]);
        assert!(
            desk.run("fit model.toml --data data.csv --estimator net --out run --overwrite")
                .out
                .starts_with("APPROXIMATE")
        );
        assert!(
            ["loo run", "evidence run"].iter().all(|command| desk.run(command).err.contains("no density"))
        );
    }
}

#[test]
fn a_classifier_gives_nearly_the_exact_probabilities() {
    let desk = Desk::new();
    desk.write("walk.toml", WALK).write("still.toml", WALK.split("[[").next().unwrap());
    desk.expect(0, "train walk.toml still.toml --trials 20 --steps 250 --out net");
    desk.expect(0, "simulate walk.toml --subjects 12 --trials 20 --seed 1 --out data.csv");
    let [walk, still] = ["walk", "still"].map(|name| {
        desk.run(&format!("fit {name}.toml --data data.csv --out {name} --draws 200"));
        json(&desk.run(&format!("evidence {name} --json --error 0.3")).out)
    });
    let found = json(&desk.run("compare --estimator net --data data.csv --json").out);
    let miss = |own: &Value| {
        let [walk, still] = [&walk, &still]
            .map(|all| all["subjects"][own["subject"].as_str().unwrap()]["log_evidence"].as_f64().unwrap());
        (own["models"][0]["probability"].as_f64().unwrap() - 1.0 / (1.0 + (still - walk).exp())).abs()
    };
    assert!(found["subjects"].as_array().unwrap().iter().map(miss).sum::<f64>() / 12.0 < 0.08, "{found}");
    assert!(
        desk.run("fit walk.toml --data data.csv --estimator net --out run")
            .err
            .contains("compare --estimator")
    );
}
