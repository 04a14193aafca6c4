//! Dynamics over blocks, and comparing models, through the command line.

use crate::support::*;

const STATIC: &str =
    "family = 'ddm'\n[parameters]\nv = '0 + direction'\n[population]\ncovariance = 'diagonal'\n";
const TREND: &str = "[[dynamics]]\nkind = 'trend'\nover = 'block'\nparameters = 'a'\n";

fn json(desk: &Desk, command: &str) -> serde_json::Value {
    serde_json::from_str(&desk.expect(0, &format!("{command} --json"))).unwrap()
}

#[test]
fn a_trend_is_recovered_from_ragged_blocks_and_wins() {
    let (desk, model) = (Desk::new(), format!("{STATIC}{TREND}"));
    let mut table = design(&["a", "b", "c", "d"], 300);
    // The last subject skips block 3, and the others stop after block 5.
    table.set("block", (0..1200).map(|row| row % 300 / 60 + 1 + usize::from(row >= 900 + 120))).unwrap();
    let truth = [
        ("mu[v.direction]", 1.5),
        ("mu[a]", 0.3),
        ("mu[t0]", -1.2),
        ("sigma", 0.2),
        ("trend", -0.3),
        ("block_sigma", 0.1),
    ];
    let simulation = simulate(&model, table, &truth, 1);
    desk.write("trend.toml", &model).write("static.toml", STATIC).write("data.csv", csv(&simulation.data));
    desk.expect(0, "fit static.toml --data data.csv --out static");
    assert!(desk.expect(0, "fit trend.toml --data data.csv --out trend").contains("trend[1,a]"));
    assert!(!desk.read("trend/draws.csv").contains("block.a"));

    let paths = rows(&desk.expect(0, "paths trend"));
    assert_eq!(paths.len(), 4 * 6);
    for row in paths {
        let name = format!("block.a[{},{}]", row["subject"], row["time"]);
        let [mean, sd] = ["mean", "sd"].map(|column| row[column].parse::<f64>().unwrap());
        assert!(
            (mean - simulation.truth.iter().find(|(own, _)| *own == name).unwrap().1).abs() < 4.0 * sd,
            "{name}"
        );
    }

    let compared = json(&desk, "compare static trend --error 0.2");
    assert!(
        compared["runs"][1]["probability"].as_f64() > Some(0.999)
            && compared["runs"][0]["elpd_difference"].as_f64() < Some(-20.0)
    );
    assert_eq!(
        compared["runs"][0]["evidence"]["log_evidence"],
        json(&desk, "evidence static --error 0.2")["log_evidence"]
    );
    assert_eq!(compared["runs"][1]["loo"]["elpd"], json(&desk, "loo trend")["elpd"]);

    desk.write("other.csv", csv(&simulation.data).replacen(",upper,0.", ",lower,0.", 1));
    desk.expect(3, "fit static.toml --data other.csv --out other --draws 60");
    assert!(desk.run("compare static other").err.contains("different data"));
    assert!(desk.expect(3, "evidence other --error 0.5").contains("NOT RELIABLE"));
    assert!(desk.run("fit trend.toml --data data.csv --out mode --engine map").err.contains("use `hmc`"));
}
