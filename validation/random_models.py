"""Default fits of 50 random small models and designs, to data from their default priors. At least 48 must converge.

python validation/random_models.py [NUMBER ...]
"""

import random
import sys
from pathlib import Path

from harness import fit, run, verdict, workplace

MODELS, ENOUGH = 50, 48
# Less than the default limit. A fit that ends within it has the draws of the default one.
MINUTES = 4
# Each family's formula for the rate at which evidence grows, and its threshold.
FAMILIES = {
    "ddm": ('v = "0 + direction"', "a"),
    "lba": ('v = "0 + match"', "B"),
    "rdm": ('v = "0 + match"', "B"),
    "lnr": ('m = "0 + match"', "s"),
}
FORMULAS = ["1", "0 + cue", "cue", "x", "cue + x", "cue * x", "poly(trial, 2)", "lag(error)"]
POPULATIONS = ["", "", 'covariance = "lkj(2)"', 'covariance = "diagonal"', 'pooling = "none"', 'pooling = "complete"']
DYNAMICS = ["switching", "trend", "autoregressive", "random_walk", "gaussian_process", "jumps"]


def generate(stream: random.Random) -> tuple[str, str]:
    """A model file, and a design."""
    family, subjects, trials = stream.choice(list(FAMILIES)), stream.randint(1, 8), stream.randint(40, 200)
    (rate, threshold), formula, population = FAMILIES[family], stream.choice(FORMULAS), stream.choice(POPULATIONS)
    responses = ["upper", "lower"] if family == "ddm" else list("abcd")[: stream.randint(2, 4)]
    kind = stream.choice(DYNAMICS) if stream.random() < 0.4 else None
    bounds = ", bounds = [0.3, 4]" if kind == "jumps" else ""
    lines = [f'family = "{family}"', "[parameters]", rate]
    lines += [f'{threshold} = {{ formula = "{"1" if kind else formula}"{bounds} }}']
    lines += stream.choice([[], [], ['t0 = "cue"'], ['guess = "1"'], ['w = "1"'] if family == "ddm" else []])
    if kind in ("trend", "autoregressive"):
        subjects, population = max(subjects, 2), stream.choice(POPULATIONS[:4])
    elif kind and "complete" in population:
        population = ""
    lines += ["[population]", population] if subjects > 1 else []
    lines += ["[[dynamics]]", f'kind = "{kind}"', f'parameters = "{threshold}"'] if kind else []
    lines += ['over = "block"'] if kind in ("trend", "autoregressive") else []
    rows = (
        f"{subject},{trial},{1 + 4 * trial // trials},{stream.choice(responses)},{stream.choice(['easy', 'hard'])},"
        f"{stream.gauss(0, 1):.2f}\n"
        for subject in range(subjects)
        for trial in range(trials)
    )
    return "\n".join(lines) + "\n", "subject,trial,block,stimulus,cue,x\n" + "".join(rows)


def attempt(number: int, folder: Path) -> bool:
    """Simulate and fit one model."""
    model, design, data = (folder / f"random{number}.{end}" for end in ["toml", "design.csv", "csv"])
    for path, text in zip([model, design], generate(random.Random(number)), strict=True):
        path.write_text(text)
    try:
        run("simulate", model, "--like", design, "--seed", number, "--out", data)
        summary = fit(model, data, folder / f"random{number}", "--minutes", MINUTES)
    except SystemExit as error:
        print(f"{number}: {error}", flush=True)
        return False
    print(
        f"{number}: {summary['engine']}, {verdict(summary)} in {summary['seconds']:.1f} s",
        *summary["problems"],
        flush=True,
    )
    return bool(summary["converged"])


if __name__ == "__main__":
    with workplace() as scratch:
        results = [attempt(int(number), scratch) for number in sys.argv[1:] or range(1, MODELS + 1)]
    print(f"{sum(results)} of {len(results)} converged")
    raise SystemExit(len(results) - sum(results) > MODELS - ENOUGH)
