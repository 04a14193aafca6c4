//! Files as people save them give the same model as a clean one.

use crate::support::*;

const MODEL: &str = "family = 'lba'\n[parameters]\nB = '0 + cue'\nv = 'match + x'\n";
const CLEAN: &str = "subject,cue,x,stimulus,response,rt
Zoë,fast,0.5,1,1,0.412
Zoë,slow,-1.5,2,1,1.255
Zoë,slow,2,1,,
007,fast,1,2,2,0.53
007,slow,0.25,1,2,0.7
";

/// What `check` prints, apart from the file's name and the notes.
fn understood(desk: &Desk, name: &str) -> String {
    let printed = desk.expect(0, &format!("check model.toml --data {name}"));
    assert!(printed.contains("1 row(s) have no response"), "{printed}");
    printed.lines().skip(1).filter(|line| !line.starts_with("Note")).collect()
}

#[test]
fn text_files_are_read_however_they_were_saved() {
    let desk = Desk::new();
    let expected = understood(desk.write("model.toml", MODEL).write("data.csv", CLEAN), "data.csv");
    let quoted: String =
        CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\"").replace('.', ","))).collect();
    let variants: [Vec<u8>; 13] = [
        CLEAN.replacen('ë', "e\u{308}", 1).into(),
        CLEAN.replace(',', "\t").into(),
        CLEAN.replace(',', ";").replace('.', ",").into(),
        quoted.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('\n', "\r").into(),
        format!("Study 2, pilot, exported in May\n\n{}", CLEAN.replace('\n', "\n,,,,,\n\n")).into(),
        CLEAN.replace("subject,cue", "Subject,CUE").replace("007,fast", "007,Fast").into(),
        CLEAN.replace(",2,2,", ",2.0,2.00,").replace(",,\n", ",NA,NaN\n").into(),
        CLEAN.replace(',', " , ").replace('\n', ",\n").into(),
        CLEAN.replace(",,\n", ",NA,NA\n").replace(',', "   ").into(),
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        CLEAN.chars().map(|c| c as u8).collect(),
    ];
    for variant in variants {
        assert_eq!(
            understood(desk.write("data.csv", &variant), "data.csv"),
            expected,
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
}

#[test]
fn a_workbook_is_read_from_the_sheet_that_has_the_trials() {
    let desk = Desk::new();
    let expected = understood(desk.write("model.toml", MODEL).write("data.csv", CLEAN), "data.csv");
    let mut workbook = rust_xlsxwriter::Workbook::new();
    workbook.add_worksheet().write(0, 0, "Read me first").unwrap();
    let sheet = workbook.add_worksheet().write(0, 0, "Pilot study").unwrap();
    for (row, line) in (2..).zip(CLEAN.lines()) {
        for (column, cell) in (1..).zip(line.split(',')) {
            match cell.parse::<f64>() {
                Ok(number) if column > 1 => sheet.write(row, column, number).unwrap(),
                _ => sheet.write(row, column, cell).unwrap(),
            };
        }
    }
    workbook.save(desk.path("data.xlsx")).unwrap();
    assert_eq!(understood(&desk, "data.xlsx"), expected);
}

#[test]
fn milliseconds_are_converted_and_long_tasks_pass() {
    let desk = Desk::new();
    desk.write("model.toml", "family = 'ddm'\ndata = { rt_unit = 'ms', subject = false }")
        .write("data.csv", "error,rt\n0,412\n1,655\n0,530\n");
    let printed = desk.expect(0, "check model.toml --data data.csv");
    assert!(printed.contains("0.4120 to 0.6550 s") && printed.contains("`correct` (2), `error` (1)"));
    desk.write("model.toml", "family = 'ddm'")
        .write("data.csv", "subject,correct,rt\n1,TRUE,8\n1,FALSE,11.5\n")
        .expect(0, "check model.toml --data data.csv");
}

#[test]
fn a_full_stop_is_a_response_where_it_is_a_key() {
    let desk = Desk::new();
    desk.write("model.toml", "family = 'ddm'\ndata = { upper = 'z' }")
        .write("data.csv", "subject,response,rt\n1,z,0.4\n1,.,0.5\n1,None,\n");
    assert!(desk.expect(0, "check model.toml --data data.csv").contains("`z` (1), `.` (1)"));
}

#[test]
fn coefficients_are_named_by_their_levels_and_terms() {
    let data = "subject,cue,side,x,block,stimulus,response,rt\n".to_string()
        + &(0..48)
            .map(|i| {
                format!(
                    "1,{},{},{},{},l,{},0.5\n",
                    ["hi", "lo"][i % 2],
                    ["hi", "lo", "no"][i % 3],
                    i * i % 7,
                    i / 24 + 1,
                    ["l", "r"][i / 5 % 2]
                )
            })
            .collect::<String>();
    for (rest, expected) in [
        ("v = '0 + cue:accumulator'", "v.hi.l v.lo.l v.hi.r v.lo.r"),
        ("v = 'cue * x'", "v.intercept v.lo v.x v.lo.x"),
        ("v = 'cue + side'", "v.intercept v.cue.lo v.side.lo v.no"),
        ("v = 'side'\n[levels]\nside = ['no', 'lo', 'hi']", "v.intercept v.lo v.hi"),
        ("v = 'side'\n[contrasts]\nside = { linear = [-1, 0, 1] }", "v.intercept v.linear"),
        ("v = '0 + factor(block) + I(x^2) + log(x + 1)'", "v.1 v.2 v.x^2 v.log(x+1)"),
        ("v = \"block + I(side == 'no')\"", "v.intercept v.block v.side=='no'"),
        ("v = { formula = '0 + match', fixed = { mismatch = 1 } }", "v.match"),
    ] {
        let table = driftwalk::Table::parse("data", &data, &["rt"]).unwrap();
        let model =
            driftwalk::Model::new(file(&format!("family = 'lba'\n[parameters]\n{rest}")), table).unwrap();
        let names: Vec<String> = model
            .variables()
            .into_iter()
            .map(|variable| variable.name)
            .filter(|name| name.starts_with('v'))
            .collect();
        assert_eq!(names.join(" "), expected);
    }
}

#[test]
fn a_stimulus_that_equals_no_response_is_counted_and_a_misspelt_one_is_refused() {
    let desk = Desk::new();
    desk.write("model.toml", "family = 'lba'\nparameters = { v = 'match' }");
    let check = |odd: &str| {
        let usual = "1,left,left,0.5\n1,right,right,0.6\n".repeat(50);
        desk.write("data.csv", format!("subject,stimulus,response,rt\n{usual}1,{odd},left,0.7"))
            .run("check model.toml --data data.csv")
    };
    assert!(check("both").out.contains("1 row(s) have a stimulus that equals no response"));
    for slip in ["left.", "ｌｅｆｔ", "lfet"] {
        assert!(check(slip).err.contains("looks like `left`\n  data.csv:102"));
    }
}

#[test]
fn a_misspelt_level_is_refused_unless_it_is_listed() {
    let desk = Desk::new();
    let check = |odd: &str, levels: &str| {
        let usual = "1,speed,upper,0.5\n1,sc,lower,0.6\n1,load1,lower,0.6\n".repeat(30);
        desk.write("model.toml", format!("family = 'ddm'\nparameters.a = 'cue'\n{levels}"))
            .write("data.csv", format!("subject,cue,response,rt\n1,{odd},upper,0.7\n{usual}"))
            .run("check model.toml --data data.csv")
    };
    for slip in ["speeed", "sc.", "ｓｃ"] {
        let printed = check(slip, "");
        assert!(
            printed.err.contains("rare level of `cue`") && printed.err.contains("data.csv:2"),
            "{printed:?}"
        );
    }
    for (odd, levels) in
        [("cs", ""), ("load2", ""), ("speedy", "levels.cue = ['speed', 'speedy', 'sc', 'load1']")]
    {
        assert_eq!(check(odd, levels).status, 0, "{odd}");
    }
}
