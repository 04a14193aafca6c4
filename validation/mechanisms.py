"""Redo the duration-discrimination models of Schumacher & Voss (2023), and run the worked examples.

DRIFTWALK_DATA=folder python validation/mechanisms.py [JOB ...]
"""

import csv
import io
import json
import random
import re
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from harness import ROOT, ask, data, finish, fit, read_rows, run, table, verdict, workplace

EXAMPLES = ROOT / "examples"
# The terms of the drift and of the start in each of the seven models.
DURATION = [
    ("I(x1 - x2)", ""),
    ("I(reference - x2)", ""),
    ("x1 + x2", ""),
    ("reference + x2", ""),
    ("I(reference - x2)", "reference"),
    ("x1 + x2", "x1"),
    ("reference + x2", "reference"),
]
PUBLISHED_NAMES = {
    "a": "a",
    "ndt": "t0",
    "z0": "w.intercept",
    "z1": "w.x1",
    "v0": "v.intercept",
    "v1": "v.x1",
    "v2": "v.x2",
}
# The published figure for model 7 in Experiment 2 repeats model 4's, though model 7 contains model 6.
CORRECTED = {(7, 2): -4577.0}


def duration_model(drift: str, start: str) -> str:
    """The example's text, with these terms."""

    def line(name: str, terms: str, first: str) -> str:
        slopes = (term.removeprefix("I(").removesuffix(")").replace(" ", "") for term in terms.split(" + ") if term)
        priors = ", ".join([f'intercept = "{first}"', *(f'"{slope}" = "normal(0, 1)"' for slope in slopes)])
        formula = " + ".join(filter(None, ["1", terms]))
        return f'{name} = {{ formula = "{formula}", link = "identity", prior = {{ {priors} }} }}'

    text = (EXAMPLES / "ddm_duration.toml").read_text()
    text = re.sub(r"(?m)^v = .*", line("v", drift, "normal(0, 5)"), text)
    text = re.sub(r"(?m)^w = .*", line("w", start, "beta(5, 5)"), text)
    return text if "reference" in drift else re.sub(r"(?m)^\[\[learning]](.+\n)+|^g = .*\n", "", text)


def duration(folder: Path) -> bool:
    """Seven models on two experiments: each one's elpd, and the group means of model 6."""
    published, means = (
        read_rows(data("published/dyjas_elpd.csv")),
        read_rows(data("published/dyjas_model6_group_means.csv")),
    )
    rows, results, seconds, model = [], [], 0.0, folder.with_suffix(".toml")
    for number, terms in enumerate(DURATION, 1):
        model.write_text(duration_model(*terms))
        rows.append([str(number)])
        for experiment in (1, 2):
            out = folder.with_name(f"duration{number}.{experiment}")
            summary = fit(model, data(f"dyjas2012_exp{experiment}.csv"), out)
            elpd, theirs = ask("loo", out)["elpd"], float(published[number - 1][f"exp{experiment}_elpd"])
            seconds += summary["seconds"]
            results.append(summary["converged"] and abs(elpd - CORRECTED.get((number, experiment), theirs)) <= 15)
            rows[-1] += [f"{elpd:.0f} ({theirs:.0f})", f"{summary['seconds']:.0f} s, {verdict(summary)}"]
            print(*rows[-1], file=sys.stderr, flush=True)
            for row in (row for row in means if number == 6 and row["experiment"] == str(experiment)):
                mean = summary["parameters"][f"mu[{PUBLISHED_NAMES[row['parameter']]}]"]["mean"]
                results.append(float(row["hdi_lower"]) <= mean <= float(row["hdi_upper"]))
                print(f"Exp. {experiment}, {row['parameter']}: {mean:.4g} ({row['hdi_lower']} to {row['hdi_upper']})")
    table(["Model", "Experiment 1: elpd (published)", "Fit", "Experiment 2", "Fit"], rows)
    print(f"All fits took {seconds:.0f} s")
    return all(results) and seconds <= 600


def learning_design(path: Path, subjects: int, trials: int) -> Path:
    """Blocks of 60 trials with three pairs, whose upper responses pay on 90%, 30% and 80% of the trials."""
    chance, lines = random.Random(1), ["subject,block,pair,pay_upper,pay_lower"]
    for subject in range(1, subjects + 1):
        for trial in range(trials):
            pair = chance.randrange(3)
            pays = [int(chance.random() < p) for p in ([0.9, 0.3, 0.8][pair], [0.1, 0.7, 0.2][pair])]
            lines.append(f"{subject},{trial // 60 + 1},{'ABC'[pair]},{pays[0]},{pays[1]}")
    path.write_text("\n".join(lines))
    return path


def simulated(model: Path, folder: Path, *design: object) -> tuple[bool, dict]:
    """Fit a model to one of its own simulations, and say how much of the truth its intervals hold."""
    trials = folder.with_suffix(".csv")
    run("simulate", model, *design, "--seed", 1, "--out", trials)
    summary, truth = fit(model, trials, folder), read_rows(folder.with_suffix(".truth.csv"))
    inside = [
        summary["parameters"][row["name"]]["lower"]
        <= float(row["value"])
        <= summary["parameters"][row["name"]]["upper"]
        for row in truth
    ]
    print(
        f"{model.name}: {verdict(summary)} in {summary['seconds']:.0f} s; "
        f"95% intervals hold {sum(inside)} of {len(inside)} true values"
    )
    return bool(summary["converged"]), summary


def guessing(folder: Path) -> bool:
    """A probability of guessing that wanders, in 4 simulated subjects of 400 trials."""
    converged, _ = simulated(EXAMPLES / "ddm_guessing.toml", folder, "--subjects", 4, "--trials", 400)
    found = [row for row in csv.DictReader(io.StringIO(run("paths", folder))) if row["parameter"] == "guess"]
    truth = [float(row["guess"]) for row in read_rows(folder.with_suffix(".paths.csv"))]
    inside = statistics.fmean(
        float(row["lower"]) <= x <= float(row["upper"]) for row, x in zip(found, truth, strict=True)
    )
    correlation = statistics.correlation([float(row["mean"]) for row in found], truth)
    print(f"  the paths of `guess` correlate {correlation:.2f} with the truth, and their bands hold {inside:.0%} of it")
    return converged


def learning(folder: Path) -> bool:
    """An RL-DDM, in 20 simulated subjects of 240 trials."""
    design = learning_design(folder.with_suffix(".design.csv"), 20, 240)
    return simulated(EXAMPLES / "ddm_learning.toml", folder, "--like", design)[0]


def real(model: str, trials: str, folder: Path, *contrasts: str) -> bool:
    """Fit an example to public data, and judge some contrasts."""
    summary = fit(EXAMPLES / model, data(trials), folder)
    print(run("summary", folder), f"{summary['seconds']:.0f} s", run("hypothesis", folder, *contrasts), sep="\n")
    return bool(summary["converged"] and not json.loads(run("hypothesis", folder, *contrasts, "--json"))["problems"])


def payoff(folder: Path) -> bool:
    """A guessing state that follows the pay-off."""
    return real("ddm_guessing_state.toml", "dutilh2011.csv", folder, "stay.payoff[1]", "stay.payoff[2]")


def groups(folder: Path) -> bool:
    """The threshold's trend under three kinds of feedback."""
    contrasts = ["a.time", "effect[a.time,medium]", "effect[a.time,high]"]
    return real("ddm_groups.toml", "evans2017_dots.csv", folder, *contrasts)


JOBS: dict[str, Callable[[Path], bool]] = {job.__name__: job for job in [duration, guessing, learning, payoff, groups]}

if __name__ == "__main__":
    with workplace() as scratch:
        finish([JOBS[name](scratch / name) for name in sys.argv[1:] or JOBS])
