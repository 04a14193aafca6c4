"""Check the engines for coefficients that change on every trial.

    DRIFTWALK_DATA=folder python validation/trial_paths.py [JOB ...]

`coal` and `series` compare with independent answers, and take seconds. The others repeat studies of Schumacher et
al. (2023, 2024), and take minutes each.
"""

import csv
import io
import json
import math
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from harness import ROOT, ask, data, finish, fit, read_rows, run, table, verdict, workplace

EXAMPLES, REFERENCE = ROOT / "examples", ROOT / "tests" / "reference"
Row = dict[str, str]
# The colour study's models, under their published names: the kind, and the keys of the drift and of the threshold.
STEP = 'sd = "half_normal(0.1)"\n'
JUMPS = ('jump = "uniform(0, 0.2)"\n', 'jump = "uniform(0, 0.1)"\n')
TRANSITIONS = {
    "random_walk": ("random_walk", (STEP, STEP)),
    "mixture_random_walk": ("mixture_walk", (STEP + JUMPS[0], STEP + JUMPS[1])),
    "levy_flight": (
        "levy_flight",
        (STEP + 'stability = "1 + beta(1.5, 1.5)"\n', STEP + 'stability = "1 + beta(2.5, 1.5)"\n'),
    ),
    "regime_switching": ("jumps", JUMPS),
}


def paths(folder: Path, parameter: str, *options: str) -> list[Row]:
    """One parameter's rows of a run's paths."""
    return [row for row in csv.DictReader(io.StringIO(run("paths", folder, *options))) if row["parameter"] == parameter]


def means_by(pairs: Iterable[tuple[str, Row]]) -> dict[str, float]:
    """The average of the rows' posterior means in each group."""
    groups = defaultdict(list)
    for group, row in pairs:
        groups[group].append(float(row["mean"]))
    return {group: statistics.fmean(values) for group, values in sorted(groups.items())}


def report(name: str, summary: dict) -> bool:
    """Print a fit's verdict."""
    print(f"{name}: {verdict(summary)} in {summary['seconds']:.1f} s", flush=True)
    return bool(summary["converged"])


def coal(folder: Path) -> bool:
    """The coal-mining counts: the evidence within 0.02, and all moments within 0.01."""
    converged = report("coal", fit(EXAMPLES / "coal.toml", data("coal_mining.csv"), folder))
    gap = max(
        abs(float(row[moment]) - float(known[f"{kind}_{moment}"]))
        for kind, options in [("smoothing", []), ("filtering", ["--filtering"])]
        for row, known in zip(paths(folder, "rate", *options), read_rows(REFERENCE / "coal_posterior.csv"), strict=True)
        for moment in ["mean", "sd"]
    )
    known = json.loads((REFERENCE / "posteriors.json").read_text())["coal"]["log_evidence"]
    miss = ask("evidence", folder)["log_evidence"] - known
    print(f"  moments off by at most {gap:.4f}, and the log evidence by {miss:.3f}")
    return bool(converged and gap <= 0.01 and abs(miss) <= 0.02)


def series(folder: Path) -> bool:
    """Three simulated series: each evidence within 0.2, and the last trial's means within 0.1 SD."""
    summary = fit(EXAMPLES / "ddm_random_walk.toml", REFERENCE / "random_walk.csv", folder)
    results, evidences = [report("series", summary)], ask("evidence", folder)["subjects"]
    for subject, known in json.loads((REFERENCE / "random_walk.json").read_text()).items():
        last = known["last_trial"].items()
        gap = max(
            abs(summary["parameters"][f"last.{name}[{subject}]"]["mean"] - own["mean"]) / own["sd"]
            for name, own in last
        )
        miss = evidences[subject]["log_evidence"] - known["log_evidence"]
        print(f"  {subject}: last trial off by at most {gap:.3f} SD, and the log evidence by {miss:.2f}")
        results.append(gap <= 0.1 and abs(miss) <= 0.2)
    return all(results)


def filtering(folder: Path) -> bool:
    """The filtering posterior at every trial of 100 series of 100 trials from a static DDM."""
    walk, static, trials = EXAMPLES / "ddm_random_walk.toml", folder.with_suffix(".toml"), folder.with_suffix(".csv")
    static.write_text(walk.read_text().split("[[dynamics]]")[0])
    run("simulate", static, "--subjects", 100, "--trials", 100, "--seed", 1, "--out", trials)
    started = time.monotonic()
    fit(walk, trials, folder, "--draws", 200)  # It only guides the filters, which have their own check.
    run("paths", folder, "--filtering", strict=True)
    seconds = time.monotonic() - started
    print(f"100 series, with every filter's Monte Carlo error under 0.04 SD: {seconds:.0f} s")
    return True


def colour_model(name: str, path: Path) -> Path:
    """The Lévy-flight example with another transition for the drift and the threshold."""
    head, *_, last = (EXAMPLES / "ddm_levy_flight.toml").read_text().split("[[dynamics]]")
    kind, keys = TRANSITIONS[name]
    entries = [
        f'\nkind = "{kind}"\nparameters = "{own}"\nedge = "clip"\n{text}' for own, text in zip("va", keys, strict=True)
    ]
    path.write_text("[[dynamics]]".join([head, *entries, last]))
    return path


def colour(stem: Path) -> bool:
    """Each colour subject's evidence under four transitions, and the paths by the conditions, which they never see."""
    trials, evidences = read_rows(data("schumacher2024_colour.csv")), {}
    for name in TRANSITIONS:
        folder = stem.with_name(name)
        model = colour_model(name, folder.with_suffix(".toml"))
        report(name, fit(model, data("schumacher2024_colour.csv"), folder, "--warmup", 100, "--minutes", 2))
        evidences[name] = ask("evidence", folder, "--error", 0.25 * math.sqrt(14), "--minutes", 5.25)["subjects"]
        for parameter, column in [("v", "difficulty"), ("a", "condition")]:
            means = means_by(zip((trial[column] for trial in trials), paths(folder, parameter), strict=True))
            print(f"  {parameter} by {column}:", ", ".join(f"{level} {mean:.2f}" for level, mean in means.items()))
    rows = []
    for theirs in read_rows(data("published/colour_model_probabilities.csv")):
        own = {name: evidences[name][theirs["subject"]] for name in TRANSITIONS}
        best = max(evidence["log_evidence"] for evidence in own.values())
        odds = {name: math.exp(evidence["log_evidence"] - best) for name, evidence in own.items()}
        cells = (
            f"{evidence['log_evidence']:.1f} ({evidence['standard_error']:.2f}): "
            f"{odds[name] / sum(odds.values()):.2f} against {float(theirs[f'pmp_{name}']):.2f}"
            for name, evidence in own.items()
        )
        rows.append([theirs["subject"], *cells])
    print("Log evidence (standard error): probability against the published network's")
    table(["Subject", *TRANSITIONS], rows)
    return all(own["standard_error"] <= 0.3 for subjects in evidences.values() for own in subjects.values())


def lexical(folder: Path) -> bool:
    """The Gaussian-process DDM on the lexical decisions."""
    model = EXAMPLES / "ddm_gaussian_process.toml"
    return report("lexical", fit(model, data("schumacher2023_lexical.csv"), folder, "--minutes", 10))


def dots(folder: Path) -> bool:
    """The random-dot subjects' thresholds over blocks, by group."""
    converged = report(
        "dots", fit(EXAMPLES / "ddm_random_walk.toml", data("evans2017_dots.csv"), folder, "--minutes", 5)
    )
    pairs, rows = list(zip(read_rows(data("evans2017_dots.csv")), paths(folder, "a"), strict=True)), []
    for group in sorted({(trial["block_type"], trial["feedback"]) for trial, _ in pairs}):
        own = ((trial, row) for trial, row in pairs if (trial["block_type"], trial["feedback"]) == group)
        means = means_by((str((int(trial["block"]) - 1) // 4), row) for trial, row in own)
        rows.append([*group, *(f"{mean:.2f}" for mean in means.values())])
    table(["Blocks", "Feedback", *(f"{first}-{first + 3}" for first in range(1, 25, 4))], rows)
    return converged


def hierarchical(folder: Path) -> bool:
    """The colour subjects' random walks under a population."""
    model = colour_model("random_walk", folder.with_suffix(".toml"))
    model.write_text(model.read_text().replace('pooling = "none"', 'covariance = "diagonal"'))
    return report("hierarchical", fit(model, data("schumacher2024_colour.csv"), folder, "--minutes", 15))


JOBS: dict[str, Callable[[Path], bool]] = {
    job.__name__: job for job in [coal, series, filtering, colour, lexical, dots, hierarchical]
}

if __name__ == "__main__":
    with workplace() as scratch:
        finish([JOBS[name](scratch / name) for name in sys.argv[1:] or JOBS])
