"""Check the amortized estimator against exact answers, and repeat studies of Schumacher et al. (2023, 2024) with it.

DRIFTWALK_DATA=folder python validation/amortized.py [JOB ...]
"""

import csv
import io
import json
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise, product
from pathlib import Path

from harness import ask, data, finish, fit, read_rows, run, table, workplace
from trial_paths import EXAMPLES, TRANSITIONS, colour_model

WALK = EXAMPLES / "ddm_random_walk.toml"
PARAMETERS = ["v", "a", "t0"]


def train(models: list[Path], net: Path, minutes: float, *design: object) -> Path:
    """Train a network, unless it has been kept."""
    if not net.exists():
        print(run("train", *models, *design, "--minutes", minutes, "--out", net).splitlines()[1], flush=True)
    return net


def bands(folder: Path, *options: str) -> dict[str, list[dict[str, str]]]:
    """The rows of a run's paths, by parameter."""
    rows = defaultdict(list)
    for row in csv.DictReader(io.StringIO(run("paths", folder, *options))):
        rows[row["parameter"]].append(row)
    return rows


def step_sizes(folder: Path, name: str, series: int, trials: int) -> list[float]:
    """Each series' mean step, over some draws of each chain. A chunk of the store is one chain's plain numbers."""
    sums = [0.0] * series
    for chunk in (folder / "posterior.zarr" / "paths" / f"path.{name}" / "c").glob("*/0/0"):
        values = memoryview(chunk.read_bytes()).cast("d")
        draws = len(values) // (series * trials)
        for draw, own in product(range(25), range(series)):
            path = values[(draw * draws // 25 * series + own) * trials :][:trials]
            sums[own] += sum(abs(a - b) for a, b in pairwise(path))
    return sums


def agreement(folder: Path) -> bool:
    """The random-walk DDM at 100 trials, after 5 minutes: against 100 exact posteriors, and its coverage."""
    net, trials = train([WALK], folder.with_name("walk.net"), 5, "--trials", 100), folder.with_suffix(".csv")
    run("simulate", WALK, "--subjects", 100, "--trials", 100, "--seed", 11, "--out", trials)
    neural, rows, results = folder.with_suffix(".neural"), [], []
    fit(WALK, trials, neural, "--estimator", net)
    if not folder.exists():
        fit(WALK, trials, folder, "--draws", 500)
    options = ["--estimator", net, "--filtering", "--replicates", 2000, "--json", "--out", folder.with_suffix(".ranks")]
    study = json.loads(run("calibrate", WALK, *options))
    for kind, how in [("path", []), ("filtered", ["--filtering"])]:
        exact, ours = bands(folder, *how), bands(neural, *how)
        for name in PARAMETERS:
            pairs = [(a, b) for a, b in zip(exact[name], ours[name], strict=True) if float(a["sd"] or 0) > 0]
            error = statistics.fmean(abs(float(a["mean"]) - float(b["mean"])) / float(a["sd"]) for a, b in pairs)
            ratio = statistics.fmean(float(b["sd"]) / float(a["sd"]) for a, b in pairs)
            own = [one["coverage"] for one in study["quantities"] if one["name"].startswith(f"{kind}.{name}[")]
            figures = [error, ratio, statistics.fmean(one[2] for one in own)]
            results.append(error <= 0.15 and abs(ratio - 1) <= 0.1)
            if not how:
                steps = zip(*(step_sizes(which, name, 100, 100) for which in (neural, folder)), strict=True)
                figures += [statistics.fmean(one[1] for one in own), statistics.fmean(a / b for a, b in steps)]
                results.append(abs(figures[3] - 0.9) <= 0.02 and abs(figures[4] - 1) <= 0.2)
            rows.append([f"{kind}.{name}", *(f"{figure:.3f}" for figure in figures)])
    table(["Path", "Error in exact SDs", "SD ratio", "95% coverage", "90% coverage", "Step sizes"], rows)
    print(f"SBC of the network at 2,000 replicates: p = {study['p_value']:.1e}")
    return all(results)


def flags(folder: Path) -> bool:
    """How many of the model's own series are flagged, and how many with RTs ten times too long."""
    net, trials = train([WALK], folder.with_name("walk.net"), 5, "--trials", 100), folder.with_suffix(".csv")

    def flagged(rows: list[dict[str, str]], factor: float) -> float:
        lines = (f"{row['subject']},{row['correct']},{factor * float(row['rt'])}\n" for row in rows)
        slowed = folder.with_suffix(".slowed.csv")
        slowed.write_text("subject,correct,rt\n" + "".join(lines))
        summary = fit(WALK, slowed, folder, "--estimator", net, "--chains", 1, "--draws", 2)
        return float(len(summary["problems"]) / summary["subjects"])

    run("simulate", WALK, "--subjects", 2000, "--trials", 100, "--seed", 1, "--out", trials)
    people = [row for row in read_rows(data("schumacher2024_colour.csv")) if int(row["trial"]) <= 100]
    (own, slow), (real, real_slow) = ([flagged(rows, k) for k in (1, 10)] for rows in (read_rows(trials), people))
    print(f"Flagged: {own:.1%} of simulated series, and {slow:.1%} with RTs ten times as long")
    print(f"  of the colour subjects' first 100 trials {real:.0%}, and {real_slow:.0%} with RTs ten times as long")
    return own <= 0.02 and real_slow == 1


def scenarios(folder: Path) -> bool:
    """200 series of 400 trials from each of four kinds of change, all fitted as a random walk."""
    net, design = train([WALK], folder.with_suffix(".net"), 1.5, "--trials", 400), folder.with_suffix(".design.csv")
    lines = (f"{subject},{trial + 1},q{trial // 100}\n" for subject in range(1, 201) for trial in range(400))
    design.write_text("subject,trial,quarter\n" + "".join(lines))
    static, rows = WALK.read_text().split("[[dynamics]]")[0], []
    for name, text in {
        "static": static,
        "independent": WALK.read_text().replace('"random_walk"', '"independent"'),
        "random walk": WALK.read_text(),
        "three jumps": static.replace("{ prior", '{ formula = "0 + quarter", prior'),
    }.items():
        model, trials = folder.with_suffix(".toml"), folder.with_suffix(".csv")
        model.write_text(text)
        run("simulate", model, "--like", design, "--seed", 1, "--out", trials)
        fit(WALK, trials, folder, "--estimator", net, "--chains", 1, "--draws", 100)
        values = {row["name"]: float(row["value"]) for row in read_rows(folder.with_suffix(".truth.csv"))}
        cells, paths = [], read_rows(folder.with_suffix(".paths.csv")) if "[[dynamics]]" in text else []
        for found in (bands(folder, "--filtering"), bands(folder)):
            for own in PARAMETERS:
                keys = ((f"{own}.{row['quarter']}" if "quarter" in text else own, row) for row in read_rows(design))
                truth = [float(row[own]) for row in paths] or [values[f"{key}[{row['subject']}]"] for key, row in keys]
                square = statistics.fmean(
                    (float(row["mean"]) - x) ** 2 for row, x in zip(found[own], truth, strict=True)
                )
                cells.append(f"{1 - square / statistics.pvariance(truth):.2f}")
        rows.append([name, *cells])
    table(["R² over all trials", *(f"{own}, {how}" for how in ["filtered", "smoothed"] for own in PARAMETERS)], rows)
    return True


def coal(folder: Path) -> bool:
    """The coal-mining counts, against the grid."""
    model, counts = EXAMPLES / "coal.toml", data("coal_mining.csv")
    net = train([model], folder.with_suffix(".net"), 0.5, "--like", counts)
    print(
        run("benchmark", model, "--estimator", net, "--data", counts, "--filtering", "--out", net.with_suffix(".study"))
    )
    return True


def beside_exact(model: Path, trials: Path, exact: Path, minutes: float, *exact_options: object) -> list[str]:
    """A network's smoothing paths against those of an exact run: for each the error in SDs, and the correlation."""
    net = train([model], exact.with_suffix(".net"), minutes, "--like", trials)
    summary = fit(model, trials, exact.with_suffix(".neural"), "--estimator", net)
    if not exact.exists():
        fit(model, trials, exact, *exact_options)
    ours, cells = bands(exact.with_suffix(".neural")), []
    for name, rows in bands(exact).items():
        pairs = [(float(a["mean"]), float(b["mean"]), float(a["sd"])) for a, b in zip(rows, ours[name], strict=True)]
        error = statistics.median(abs(a - b) / sd for a, b, sd in pairs if sd > 0)
        cells.append(f"{name} {error:.2f} ({statistics.correlation([p[0] for p in pairs], [p[1] for p in pairs]):.2f})")
    converged = "yes" if ask("summary", exact)["converged"] else "no"
    return [exact.name, ", ".join(cells), f"{summary['seconds']:.1f}", str(len(summary["problems"])), converged]


def people(folder: Path) -> bool:
    """The colour data under four transitions, and the lexical data under the Gaussian process."""
    rows = []
    for name in TRANSITIONS:
        model = colour_model(name, folder.with_name(f"{name}.toml"))
        rows.append(beside_exact(model, data("schumacher2024_colour.csv"), folder.with_name(name), 1.5, "--minutes", 2))
    model, lexical = EXAMPLES / "ddm_gaussian_process.toml", data("schumacher2023_lexical.csv")
    rows.append(beside_exact(model, lexical, folder.with_name("lexical"), 3, "--minutes", 10))
    table(["Model", "Median error in exact SDs (correlation)", "Seconds", "Flagged", "Exact run converged"], rows)
    return True


def classifier(folder: Path) -> bool:
    """The four transitions told apart at 800 trials, on 10,000 fresh series of each and on the colour subjects."""
    models = [colour_model(name, folder.with_name(f"{name}.toml")) for name in TRANSITIONS]
    net, trials = train(models, folder.with_suffix(".net"), 10, "--trials", 800), folder.with_suffix(".csv")

    def probabilities(path: Path) -> list[list[float]]:
        found = json.loads(run("compare", "--estimator", net, "--data", path, "--json"))
        return [[own["probability"] for own in subject["models"]] for subject in found["subjects"]]

    cases = []
    for truth, model in enumerate(models):
        for part in range(10):
            run("simulate", model, "--subjects", 1000, "--trials", 800, "--seed", 10 * truth + part, "--out", trials)
            cases += [(truth, own) for own in probabilities(trials)]
    counts, errors = Counter((truth, own.index(max(own))) for truth, own in cases), []
    for at in range(4):
        gaps: dict[int, float] = defaultdict(float)
        for truth, own in cases:
            gaps[min(int(10 * own[at]), 9)] += own[at] - (truth == at)
        errors.append(sum(map(abs, gaps.values())) / len(cases))
    published = read_rows(data("published/colour_confusion_matrix.csv"))
    rows = [
        [name, *(f"{counts[a, b] / 10_000:.2f} ({published[a][other]})" for b, other in enumerate(TRANSITIONS))]
        for a, name in enumerate(TRANSITIONS)
    ]
    table(["Made by", *TRANSITIONS, "ECE"], [[*row, f"{error:.3f}"] for row, error in zip(rows, errors, strict=True)])
    accuracy = sum(counts[at, at] for at in range(4)) / len(cases)
    print(f"Right in {accuracy:.1%}; the published shares are in brackets. For the colour subjects:")
    found = probabilities(data("schumacher2024_colour.csv"))
    table(["Subject", *TRANSITIONS], [[str(at), *(f"{p:.2f}" for p in own)] for at, own in enumerate(found, 1)])
    return accuracy >= 0.685 and max(errors) <= 0.03


JOBS: dict[str, Callable[[Path], bool]] = {
    job.__name__: job for job in [agreement, flags, scenarios, coal, people, classifier]
}

if __name__ == "__main__":
    with workplace() as scratch:
        finish([JOBS[name](scratch / name) for name in sys.argv[1:] or JOBS])
