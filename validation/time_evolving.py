"""Redo the model comparison of Gunawan, Hawkins, Kohn, Tran and Brown (2022), and check model recovery.

    DRIFTWALK_DATA=folder python validation/time_evolving.py [RESULTS]

Prints the paper's Tables 1 and 2 beside the published figures. Every standard error must be at most 1, and each
model must win on data simulated from it. Fits have time limits, which keep the whole within an hour on two cores.
Results are kept in the folder RESULTS, and a second call computes only what is missing.
"""

import csv
import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import ROOT, ask, data, finish, fit, read_rows, run, table, verdict

MODELS = {"static": "lba_static", "ar": "lba_autoregressive", "trend": "lba_trend", "switching": "lba_switching"}
BY_FREQUENCY = ('"0 + match"', '"0 + frequency:accumulator"')
# How each study's formulas differ from the examples'.
STUDIES = {
    "forstmann2008": [],
    "wagenmakers2008_exp1": [BY_FREQUENCY],
    "wagenmakers2008_exp2": [BY_FREQUENCY, ('"0 + condition"', '"0 + condition:accumulator"')],
}
MINUTES = {"static": 1, "ar": 2.5, "trend": 2.5, "switching": 4}
LEXICAL_DRIFTS = [f"v.{frequency}.{key}" for key in ["word", "nonword"] for frequency in ["hf", "lf", "vlf", "nw"]]
# Table 2: states 1 and 2, and the static model. A threshold is given as caution, B + A / 2. The paper exchanges
# its two Forstmann drift rows; here they are put right.
PUBLISHED = {
    "forstmann2008": (
        "B.accuracy B.neutral B.speed t0 v.match v.mismatch".split(),
        ".74 .92 .98, .68 .85 .91, .46 .56 .63, .23 .21 .18, 3.06 3.15 3.09, 1.16 1.32 1.40",
    ),
    "wagenmakers2008_exp1": (
        ["B.accuracy", "B.speed", "t0", *LEXICAL_DRIFTS],
        ".98 1.21 1.37, .57 .75 .85, .29 .20 .15, 3.39 3.37 3.65, 2.71 2.71 3.01, 2.34 2.41 2.64, .37 .77 .67,"
        ".58 1.07 .85, .68 1.26 1.15, 1.07 1.57 1.48, 2.69 2.67 2.96",
    ),
    "wagenmakers2008_exp2": (
        [
            *(f"B.mostly_{most}s.{key}" for most in ["word", "nonword"] for key in ["word", "nonword"]),
            "t0",
            *LEXICAL_DRIFTS,
        ],
        ".53 .83 .96, .91 1.22 1.39, .85 1.14 1.30, .54 .84 .96, .29 .23 .18, 3.27 3.28 3.47, 2.55 2.71 2.87,"
        "2.13 2.35 2.51, .21 .22 .52, .44 .42 .64, .67 .55 .93, 1.13 .94 1.31, 2.60 2.66 2.86",
    ),
}
MEANS = {
    "B.accuracy": -0.4,
    "B.neutral": -0.6,
    "B.speed": -1.0,
    "A": -0.4,
    "v.match": 1.1,
    "v.mismatch": 0.3,
    "t0": -1.7,
}
SHIFTS = {"B.accuracy": 0.7, "B.neutral": 0.7, "B.speed": 0.7, "v.mismatch": -0.5}
PLAIN = {f"mu[{name}]": mean for name, mean in MEANS.items()}
TRUTHS = {
    "static": {**PLAIN, "sigma": 0.2},
    "ar": {**PLAIN, "block_sigma": 0.2, "persistence": 0.8},
    "trend": {
        **PLAIN,
        "block_sigma": 0.2,
        "trend": 0,
        **{f"trend[1,{name}]": 0.2 * shift for name, shift in SHIFTS.items()},
    },
    "switching": {
        **{
            f"mu[{state + 1},{name}]": mean + state * SHIFTS.get(name, 0)
            for name, mean in MEANS.items()
            for state in [0, 1]
        },
        "sigma": 0.2,
        "stay": 0.9,
    },
}


def model_file(model: str, changes: list[tuple[str, str]], folder: Path) -> Path:
    """An example, with a study's formulas."""
    text = (ROOT / "examples" / f"{MODELS[model]}.toml").read_text()
    for old, new in changes:
        text = text.replace(old, new)
    (folder / "model.toml").write_text(text)
    return folder / "model.toml"


def natural_means(run_folder: Path) -> dict[str, float]:
    """The posterior means of the typical subject's parameters, by the names of the group means."""
    draws = read_rows(run_folder / "draws.csv")
    names = [name for name in draws[0] if name.startswith("mu[")]
    return {name: statistics.fmean(math.exp(float(draw[name])) for draw in draws) for name in names}


def cell(kept: Path, model: str, changes: list[tuple[str, str]], trials: Path, fitting: list, weighing: list) -> Any:
    """Fit a model and estimate its evidence, unless that has been kept."""
    if not kept.exists():
        with tempfile.TemporaryDirectory() as scratch:
            started, folder = time.monotonic(), Path(scratch) / "run"
            summary = fit(model_file(model, changes, Path(scratch)), trials, folder, *fitting)
            result = {**ask("evidence", folder, *weighing), "fit": verdict(summary), "means": natural_means(folder)}
            kept.write_text(
                json.dumps({**result, "fit_seconds": summary["seconds"], "seconds": time.monotonic() - started})
            )
    return json.loads(kept.read_text())


def table_1(results: Path) -> dict[tuple[str, str], Any]:
    """The evidence of each model for each study."""
    published = {
        (row["data"], row["model"]): row
        for row in read_rows(data("published/gunawan2022_log_marginal_likelihoods.csv"))
    }
    cells, rows = {}, []
    for (study, model), theirs in published.items():
        weighing = ["--error", 0.05 if model == "static" else 0.1, "--minutes", 2.5 if model == "switching" else 1]
        own = cell(
            results / f"{study}.{model}.json",
            model,
            STUDIES[study],
            data(f"{study}.csv"),
            ["--minutes", MINUTES[model]],
            weighing,
        )
        cells[study, model] = own
        doubts = [problem for problem in own["problems"] if "converged" not in problem]
        rows.append(
            [
                study,
                model,
                f"{own['log_evidence']:.2f} ({own['standard_error']:.2f})",
                f"{theirs['log_marginal_likelihood']} ({theirs['se']})",
                " ".join([own["method"], *doubts]),
                own["fit"],
                f"{own['seconds']:.0f}",
            ]
        )
    table(["Data", "Model", "Log evidence", "Published", "Estimator", "Fit", "Seconds"], rows)
    return cells


def table_2(cells: dict[tuple[str, str], Any]) -> None:
    """The typical subject in each state, and under the static model."""
    rows = []
    for study, (names, figures) in PUBLISHED.items():
        columns = [
            (cells[study, model]["means"], state)
            for model, state in [("switching", "1,"), ("switching", "2,"), ("static", "")]
        ]
        for name, theirs in zip(names, figures.split(","), strict=True):
            half = 0.5 * name.startswith("B.")
            ours = [means[f"mu[{state}{name}]"] + half * means[f"mu[{state}A]"] for means, state in columns]
            both = [f"{own:.2f} ({float(other):.2f})" for own, other in zip(ours, theirs.split(), strict=True)]
            rows.append([study, name.replace("B.", "caution."), *both])
    table(["Data", "Parameter", "State 1 (published)", "State 2 (published)", "Static (published)"], rows)


def simulate(truth: str, folder: Path) -> Path:
    """Eight subjects of ten blocks of 42 trials, from one model."""
    with (folder / "design.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["subject", "block", "condition", "stimulus"])
        conditions, stimuli = ["accuracy", "neutral", "speed"], ["left", "right"]
        writer.writerows(
            [row // 420, row % 420 // 42 + 1, conditions[row % 3], stimuli[row % 2]] for row in range(8 * 420)
        )
    (folder / "values.json").write_text(json.dumps(TRUTHS[truth]))
    sources = ["--like", folder / "design.csv", "--values", folder / "values.json", "--seed", 1]
    run("simulate", model_file(truth, [], folder), *sources, "--out", folder / "trials.csv")
    return folder / "trials.csv"


def recovery(results: Path) -> dict[tuple[str, str], Any]:
    """Each model's evidence on data from each, less that of the true one."""
    cells, rows = {}, []
    for truth in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            trials = simulate(truth, Path(scratch))
            for model in MODELS:
                kept, weighing = results / f"simulated_{truth}.{model}.json", ["--error", 0.3, "--minutes", 0.25]
                cells[truth, model] = cell(kept, model, [], trials, ["--draws", 600], weighing)
        best, row = cells[truth, truth]["log_evidence"], [cells[truth, model] for model in MODELS]
        rows.append([truth, *(f"{own['log_evidence'] - best:.1f} ({own['standard_error']:.1f})" for own in row)])
    table(["Simulated from", *MODELS], rows)
    return cells


def main(results: Path) -> None:
    """Print all three tables, and check them."""
    results.mkdir(parents=True, exist_ok=True)
    real = table_1(results)
    table_2(real)
    simulated = recovery(results)
    print(f"{sum(own['seconds'] for own in [*real.values(), *simulated.values()]) / 60:.0f} minutes in all")
    wins = [max(MODELS, key=lambda model: simulated[truth, model]["log_evidence"]) == truth for truth in MODELS]
    finish([*(own["standard_error"] <= 1 for own in real.values()), *wins])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary))
