//! Bad input gets exit status 2, and a message with the place and the cure.

use crate::support::*;

const DATA: &str = "subject,condition,stimulus,response,rt
1,speed,left,left,0.412
1,accuracy,right,left,0.655
2,speed,right,right,0.53
2,accuracy,left,left,0.61
";

fn assert_refused(model: &str, data: &str, parts: &[&str]) {
    let printed = Desk::new()
        .write("model.toml", model)
        .write("trials.csv", data)
        .run("fit model.toml --data trials.csv --out run");
    assert_eq!(printed.status, 2, "{model}\n{printed:?}");
    assert!(parts.iter().all(|part| printed.err.contains(part)), "{parts:?} in {}", printed.err);
}

#[test]
fn a_misspelt_column_is_shown_in_full() {
    let printed = Desk::new()
        .write("model.toml", "family = 'lba'\n\n[parameters]\nB = \"0 + condtion\"\n")
        .write("trials.csv", DATA)
        .run("check model.toml --data trials.csv");
    let expected = "error: `condtion` is not a column of trials.csv\n  model.toml:4  B = \"0 + condtion\"\n  help: did you mean `condition`?\n";
    assert_eq!(printed.err, expected);
}

#[test]
fn faults_in_the_data() {
    for (from, to, parts) in [
        ("subject,", "participant,", &["no `subject` column", "`participant`", "subject = false"][..]),
        (",rt", ",latency", &["`rt` is not a column", "`latency`"]),
        ("0.53", "fast", &["trials.csv:4", "`fast`", "not a number"]),
        ("0.53", "-0.53", &["trials.csv:4", "above zero"]),
        ("0.53", "530", &["trials.csv:4", "another unit"]),
        ("0.53", "inf", &["trials.csv:4", "never finished"]),
        ("0.53", "0,53", &["trials.csv:4", "decimal comma"]),
        ("0.53", "\"1,234\"", &["trials.csv:4", "decimals or thousands"]),
        ("2,speed", "\n\n2,\"speed", &["trials.csv:6", "quote"]),
        (",0.", ",1", &["milliseconds", "rt_unit = \"ms\""]),
        ("right,right", "right,rihgt", &["trials.csv:4", "`rihgt`"]),
        ("left,0.61", "lfet,0.61", &["trials.csv:5", "unknown response `lfet`", "[levels]"]),
        ("2,speed", "2,", &["trials.csv:4", "`condition`"]),
        ("2,speed", ",speed", &["trials.csv:4", "no subject"]),
        ("0.61\n", "0.61\nTotal,,,,2.2\n", &["trials.csv:6", "`Total`"]),
        ("stimulus", "rt", &["2 columns called `rt`"]),
        (DATA, "", &["is empty"]),
    ] {
        assert_refused(
            "family = 'lba'\nparameters = { B = 'condition', v = 'match' }",
            &DATA.replace(from, to),
            parts,
        );
    }
    assert_refused(
        "family = 'lba'\nparameters = { v = 'match' }",
        &DATA
            .replace("d,left", "d,L")
            .replace("y,left", "y,L")
            .replace("d,right", "d,R")
            .replace("y,right", "y,R"),
        &["no stimulus equals a response"],
    );
    assert_refused(
        "family = 'ddm'\ndata = { upper = 'left' }",
        &format!("{DATA}2,speed,left,right,0.5\n2,speed,left,up,0.5\n"),
        &["trials.csv:7", "`up`"],
    );
}

#[test]
fn faults_in_the_model_file() {
    for (rest, parts) in [
        ("drfit = 'normal'", &["model.toml:2", "did you mean `drift`"][..]),
        ("drift = 'nromal'", &["model.toml:2", "did you mean `normal`"]),
        ("[paramters]", &["did you mean `parameters`"]),
        ("[population]\ncovarience = 'diagonal'", &["model.toml:3", "did you mean `covariance`"]),
        ("[population]\ncovariance = 'inverse_wishart(df = 2)'", &["model.toml:3", "above 3"]),
        ("[parameters]\nb = '1'", &["model.toml:3", "did you mean `B`"]),
        ("[parameters]\nB = 0 + condition", &["model.toml:3", "quotes"]),
        ("[parameters]\nB = -1", &["model.toml:3", "(0, inf)"]),
        ("[parameters]\nB = 'rt'", &["outcome"]),
        ("[parameters]\nB = '1 + (1 | subject)'", &["[population]"]),
        ("[parameters]\nB = 'condition:match'", &["combination", "0 +"]),
        ("[parameters]\nB = { prior = 'normal(0, -1)' }", &["model.toml:3", "above zero"]),
        ("[parameters]\nB = { prior = 'gamma(2, 3)', link = 'identity' }", &["`rate`", "`scale`"]),
        ("[parameters]\nB = { prior = 'gamma(2, rate = 3)' }", &["model.toml:3", "log scale", "identity"]),
        ("[parameters]\nB = { prior = 'uniform(-2, -1)', link = 'identity' }", &["model.toml:3", "no mass"]),
        ("[parameters]\nB = { bounds = [2, 1] }", &["rising order"]),
        ("[parameters]\nsv = 'match'", &["identify the scale", "sv = 1"]),
        ("[parameters]\nt0 = 0.5", &["trials.csv:2", "t0"]),
        ("[parameters]\nt0 = { bounds = [0.45, 1] }", &["trials.csv:2", "faster"]),
        ("[[dynamics]]\nkind = 'switching'\nstates = 9", &["model.toml:4", "2 to 5"]),
        ("[[dynamics]]\nkind = 'switching'\nparameters = ['sv']", &["model.toml:4", "not an estimated"]),
    ] {
        assert_refused(&format!("family = 'lba'\n{rest}"), DATA, parts);
    }
    assert_refused("family = 'ddm'", DATA, &["upper = ", "`left`, `right`"]);
    assert_refused(
        "family = 'ddm'\ndata = { upper = 'lfet' }",
        DATA,
        &["model.toml:2", "did you mean `left`"],
    );
}
