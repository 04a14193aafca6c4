"""Simulated studies that no part of driftwalk was tuned to."""

import random
from pathlib import Path

from usage import BINARY, run

PLAIN = """family = "lba"
[parameters]
v = "0 + match"
B = "0 + cue"
"""
STATIC = PLAIN.replace('"0 + match"', '"0 + match + match:load"')
SWITCHING = PLAIN + '[[dynamics]]\nkind = "switching"\nparameters = "B"\n'
WALK = """family = "rdm"
population = { pooling = "none" }
[parameters]
v = { formula = "0 + match", prior = { match = "normal(1, 0.3)", mismatch = "normal(0, 0.3)" } }
B = { prior = "normal(0.2, 0.2)" }
t0 = { prior = "normal(-1.4, 0.2)" }
[[dynamics]]
kind = "random_walk"
parameters = "B"
sd = "half_normal(0.02)"
"""
SHARED = {"mu[v.match]": 3, "mu[v.mismatch]": 1, "mu[A]": -0.5, "mu[t0]": -1.5, "sigma": 0.2}
TRUTH = {
    PLAIN: SHARED | {"mu[B.fast]": -0.4, "mu[B.slow]": 0.2},
    SWITCHING: SHARED
    | {"mu[1,B.fast]": -0.9, "mu[1,B.slow]": -0.5, "mu[2,B.fast]": 0.3, "mu[2,B.slow]": 0.6, "stay": 0.9},
}


def simulate(model: str, path: Path, subjects: int, trials: int, responses: int) -> None:
    """Write a study with a cue and a covariate, whose stimuli are at random."""
    stream, names = random.Random(1), "abcd"[:responses]
    rows = (
        f"{subject},{stream.choice(names)},{['fast', 'slow'][trial // 10 % 2]},{stream.uniform(-1, 1):.2f}\n"
        for subject in range(1, subjects + 1)
        for trial in range(trials)
    )
    design, file, values = (path.with_suffix(end) for end in [".design.csv", ".model.toml", ".values.toml"])
    design.write_text("subject,stimulus,cue,load\n" + "".join(rows))
    file.write_text(model)
    values.write_text("".join(f'"{name}" = {value}\n' for name, value in TRUTH.get(model, {}).items()))
    run(BINARY, "simulate", file, "--like", design, "--values", values, "--seed", 1, "--out", path)
