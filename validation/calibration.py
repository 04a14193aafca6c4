"""Simulation-based calibration of the exact engines, at a family-wise level of 1%.

    python validation/calibration.py [JOB ...]

The seeds are fixed. A study that fails is run once more, with the next seed and four times the replicates.
"""

import json
import sys
import time
from pathlib import Path

from harness import finish, run, workplace

DDM = """family = "ddm"
[parameters]
v = { prior = "normal(1.5, 0.7)", bounds = [-1, 4] }
a = { prior = "normal(0.3, 0.25)", bounds = [0.6, 3] }
t0 = { prior = "normal(-1.2, 0.25)" }
"""
LBA = """family = "lba"
[parameters]
B = { prior = "normal(-0.2, 0.3)" }
A = { prior = "normal(-0.7, 0.3)" }
v = { formula = "0 + match", prior = { match = "normal(3, 0.5)", mismatch = "normal(1.2, 0.5)" } }
t0 = { prior = "normal(-1.5, 0.3)" }
"""
POPULATION = '[population]\ncovariance = "lkj(2)"\nsd = "half_normal(0.3)"\n'
SWITCHING = '[[dynamics]]\nkind = "switching"\nparameters = "B"\n'
BLOCKS = '[[dynamics]]\nkind = "autoregressive"\nover = "block"\nparameters = "a"\nsd = "half_normal(0.2)"\n'
RATE = 'family = "poisson"\n[parameters]\nrate = { prior = "normal(1, 0.7)", bounds = [0.3, 20] }\n'


def walk(kind: str) -> str:
    """Dynamics over trials for the drift and the threshold."""
    return f'[[dynamics]]\nkind = "{kind}"\nparameters = ["v", "a"]\n'


# Each job's model, engine, subjects and trials.
JOBS = {
    "ddm": (DDM, "hmc", 1, 200),
    "lba": (LBA + POPULATION, "hmc", 10, 200),
    "hierarchical-ddm": (DDM + POPULATION, "nuts", 5, 60),
    "pmwg": (DDM + POPULATION, "pmwg", 4, 40),
    "switching": (LBA + SWITCHING, "hmc", 1, 100),
    "hierarchical-switching": (LBA + POPULATION + SWITCHING, "hmc", 3, 60),
    "blocks": (DDM + POPULATION + BLOCKS, "hmc", 3, 60),
    "random-walk": (DDM + walk("random_walk"), "particle", 1, 40),
    "levy-flight": (DDM + walk("levy_flight"), "particle", 1, 40),
    "jumps": (DDM + walk("jumps"), "particle", 1, 40),
    "grid": (RATE + '[[dynamics]]\nkind = "random_walk"\n', "grid", 1, 30),
}


def study(name: str, folder: Path, seed: int, replicates: int) -> bool:
    """Run one study, and print its verdict."""
    text, engine, subjects, trials = JOBS[name]
    model, design = folder / f"{name}.toml", ["--subjects", subjects, "--trials", trials]
    model.write_text(text)
    if BLOCKS in text:
        design = ["--like", folder / "blocks.csv"]
        rows = (f"{own},{1 + 4 * trial // trials}\n" for own in range(subjects) for trial in range(trials))
        (folder / "blocks.csv").write_text("subject,block\n" + "".join(rows))
    options = ["--engine", engine, "--seed", seed, "--replicates", replicates, "--level", 0.01 / len(JOBS), "--json"]
    started = time.monotonic()
    found = json.loads(run("calibrate", model, *design, *options, "--out", folder / f"{name}.{seed}"))
    worst = min(found["quantities"], key=lambda own: own["p_value"])["name"]
    print(
        f"{name}, {engine}: {'passed' if found['passed'] else 'FAILED'} with p = {found['p_value']:.2g} ({worst}) over "
        f"{len(found['quantities'])} quantities; of {replicates} replicates {found['failed']} failed and "
        f"{found['not_converged']} did not converge; {time.monotonic() - started:.0f} s",
        flush=True,
    )
    return bool(found["passed"])


def check(name: str, folder: Path) -> bool:
    """A job passes at once, or at its second try."""
    replicates = 1000 if name == "ddm" else 500
    return study(name, folder, 1, replicates) or study(name, folder, 2, 4 * replicates)


if __name__ == "__main__":
    with workplace() as scratch:
        finish([check(name, scratch) for name in sys.argv[1:] or JOBS])
