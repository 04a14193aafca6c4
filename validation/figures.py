"""Redraw the figures of Gunawan et al. (2022) and of Schumacher et al. (2023) from our own runs.

    DRIFTWALK_DATA=folder DRIFTWALK_KEEP=out python validation/figures.py [JOB ...]

It prints where each figure is, so without DRIFTWALK_KEEP they are gone when it ends.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import ROOT, ask, data, finish, fit, read_rows, run, verdict, workplace

EXAMPLES = ROOT / "examples"
FULL_DDM = """family = "ddm"
data = { response = "correct", upper = "1" }
parameters = { v = "0 + condition", sv = "1", sw = "1", st0 = "1" }
population = { pooling = "none" }
"""
THRESHOLD = """family = "ddm"
data = { response = "correct", upper = "1", drop = "subject != 6" }
parameters = { v = "0 + factor(difficulty)" }
dynamics = { kind = "random_walk", parameters = "a", sd = "half_normal(0.1)" }
"""


def kept(model: Path, trials: Path, folder: Path, *options: object) -> Path:
    """Fit a model, unless its run has been kept."""
    if not folder.exists():
        summary = fit(model, trials, folder, *options)
        print(f"{folder.name}: {verdict(summary)} in {summary['seconds']:.0f} s", flush=True)
    return folder


def drawn(folder: Path, figures: dict[str, str]) -> bool:
    """Say where some figures of a report are."""
    for name, meaning in figures.items():
        print(f"{meaning}: {folder / 'figures' / name}.svg")
    return all(read_rows(folder / "figures" / f"{name}.csv") for name in figures)


def switching(folder: Path) -> bool:
    """Gunawan et al.'s Figures 3 to 7, on Forstmann et al.'s data."""
    trials = data("forstmann2008.csv")
    runs = [
        kept(EXAMPLES / f"lba_{kind}.toml", trials, folder.with_name(f"forstmann-{kind}"))
        for kind in ["switching", "static"]
    ]
    started = time.monotonic()
    run("report", runs[0])
    seconds, size = time.monotonic() - started, (runs[0] / "report.html").stat().st_size
    print(f"The report took {seconds:.1f} s, and has {size / 1e6:.1f} MB")
    run("report", *runs, "--out", folder)
    both = {
        "time": "Time on task, switching against static",
        "subject-time": "The same by subject and condition",
        "autocorrelation": "RT autocorrelation",
    }
    own = {
        "state-distributions": "Each state's RTs",
        "paths-1": "States by trial",
        "states-by-block": "States by block",
    }
    return drawn(folder, both) and drawn(runs[0], own)


def mmd(folder: Path) -> str:
    """The mean over subjects of the discrepancy between observed and re-simulated RTs, and its floor."""
    checks = ask("predict", folder)["checks"]
    own = {
        one["statistic"]: one["predicted"]["mean"] for one in checks if "mmd" in one["statistic"] and not one["subject"]
    }
    return f"{own['mmd']:.3f} (floor {own['mmd_floor']:.3f})"


def lexical(folder: Path) -> bool:
    """The Gaussian-process DDM: its paths, its MMD against a static full DDM's, and a forecast of 700 trials."""
    model, trials, one = (
        EXAMPLES / "ddm_gaussian_process.toml",
        data("schumacher2023_lexical.csv"),
        folder.with_suffix(".csv"),
    )
    folder.with_suffix(".toml").write_text(FULL_DDM)
    full = kept(folder.with_suffix(".toml"), trials, folder.with_name("lexical-full"), "--minutes", 10)
    smooth = kept(model, trials, folder, "--minutes", 10)
    print(f"MMD: Gaussian process {mmd(smooth)}, published 0.026; static {mmd(full)}, published 0.042")
    one.write_text("\n".join(line for line in trials.read_text().splitlines() if line.startswith(("subject,", "1,"))))
    run("report", first := kept(model, one, folder.with_name("lexical-first")), "--holdout", 700)
    return drawn(first, {"paths": "Trajectories", "forecast-subject-time": "A forecast"})


def calibration(folder: Path) -> bool:
    """The ranks and the recovery over time of a network for the random-walk DDM."""
    model, net, study = (
        EXAMPLES / "ddm_random_walk.toml",
        folder.with_name("walk.net"),
        folder.with_name("agreement.ranks"),
    )
    if not net.exists():
        run("train", model, "--trials", 100, "--out", net)
    run("calibrate", model, "--estimator", net, "--filtering", "--replicates", 2000, "--out", study)
    run("report", study)
    return drawn(study, {"ranks": "Calibration", "recovery-over-time": "Recovery, filtered and smoothed"})


def psychometric(folder: Path) -> bool:
    """The Type A and Type B effects: the curves of the two orders differ in place and in slope."""
    fitted = kept(EXAMPLES / "ddm_duration.toml", data("dyjas2012_exp1.csv"), folder.with_name("duration7.1"))
    run("report", fitted, "--by", "order", "--against", "comparison_ms")
    return drawn(fitted, {"psychometric": "Psychometric curves"})


def threshold(folder: Path) -> bool:
    """The README's figure: one subject's threshold, from a model that is not told the instructions."""
    folder.with_suffix(".toml").write_text(THRESHOLD)
    run("report", kept(folder.with_suffix(".toml"), data("schumacher2024_colour.csv"), folder), "--by", "condition")
    return drawn(folder, {"paths": "The threshold"})


JOBS: dict[str, Callable[[Path], bool]] = {
    job.__name__: job for job in [switching, lexical, calibration, psychometric, threshold]
}

if __name__ == "__main__":
    with workplace() as scratch:
        finish([JOBS[name](scratch / name) for name in sys.argv[1:] or JOBS])
