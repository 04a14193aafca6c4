"""Simulation-based calibration of the exact engines, at a family-wise level of 1%.

    python validation/calibration.py [JOB ...]

The seeds are fixed. A study that fails is run once more, with the next seed and four times the replicates.
"""

import json
import sys
import time
from pathlib import Path

from harness import ROOT, finish, run, workplace
from mechanisms import learning_design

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
VARIABILITY = """sv = { prior = "normal(-0.3, 0.4)" }
sw = { prior = "normal(-1.2, 0.5)" }
st0 = { prior = "normal(-2.2, 0.4)" }
"""
RDM = """family = "rdm"
[parameters]
v = { formula = "0 + match", prior = { match = "normal(1, 0.3)", mismatch = "normal(0, 0.3)" } }
B = { formula = "lag(error)", prior = "normal(0.2, 0.3)" }
t0 = { prior = "normal(-1.5, 0.3)" }
"""
LNR = """family = "lnr"
[parameters]
m = { formula = "0 + match", prior = { match = "normal(-1, 0.3)", mismatch = "normal(-0.3, 0.3)" } }
s = { prior = "normal(-0.5, 0.3)" }
t0 = { prior = "normal(-1.5, 0.3)" }
"""
# An effect that takes a group's mean far outside its bounds ends a fit with an error, so the drift has none here.
GROUPS = 'shared = "t0"\nbetween = { v = "I(subject > 2)" }\n'
GUESS = 'guess = { prior = "normal(-2, 0.7)" }\n'
GUESSING_STATE = """guess_rt = { prior = "normal(-1.4, 0.2)" }
guess_sd = { prior = "normal(-1.2, 0.3)" }
stay = { formula = "I(trial / 50 - 1)", prior = "normal(0, 1)" }
[[dynamics]]
kind = "switching"
guessing = true
"""
REFERENCE = """family = "ddm"
learning = { name = "reference", rule = "internal_reference", input = "direction" }
[parameters]
v = { formula = "0 + I(direction - reference)", prior = "normal(2, 0.5)" }
a = { prior = "normal(0.3, 0.25)" }
t0 = { prior = "normal(-1.2, 0.25)" }
"""
RL_LBA = (
    LBA.replace('formula = "0 + match"', 'formula = "value"').replace("mismatch", "intercept").replace("match", "value")
)
RL_LBA += '[[learning]]\nname = "value"\nrule = "delta"\nreward = "correct"\nby = "stimulus"\n'
LEARNING = (ROOT / "examples" / "ddm_learning.toml").read_text()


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
    "full-ddm": (DDM + VARIABILITY, "hmc", 1, 40),
    "rdm": (RDM, "hmc", 1, 100),
    "lnr": (LNR, "hmc", 1, 100),
    "guessing": (DDM + GUESS + "[data]\ndeadline = 1.5\n", "hmc", 1, 100),
    "go-no-go": (DDM + '[data]\nno_go = "lower"\ndeadline = 2\n', "hmc", 1, 100),
    "truncated": (LBA + "[data]\nrt_range = [0.4, 1.5]\n", "hmc", 1, 100),
    "reference": (REFERENCE, "hmc", 1, 100),
    "rl-ddm": (LEARNING, "hmc", 1, 120),
    "rl-lba": (RL_LBA, "hmc", 1, 100),
    "guessing-state": (DDM + GUESSING_STATE, "hmc", 1, 100),
    "wandering-guess": (DDM + GUESS + '[[dynamics]]\nkind = "random_walk"\nparameters = "guess"\n', "particle", 1, 40),
    "groups": (DDM.replace(", bounds = [-1, 4]", "") + POPULATION + GROUPS, "hmc", 4, 40),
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
    if text == LEARNING:
        design = ["--like", learning_design(folder / "pairs.csv", subjects, trials)]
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
