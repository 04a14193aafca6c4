"""Check that ArviZ opens a run and R's `posterior` reads its draws, and that both give its diagnostics.

    python validation/readers.py RUN

Needs `arviz[zarr]` 1.x, and `Rscript` on the path with the package `posterior`.
"""

import csv
import io
import json
import math
import subprocess
import sys
from pathlib import Path

import arviz as az

R_SUMMARY = """
draws <- posterior::as_draws_df(read.csv(commandArgs(TRUE)[1], check.names = FALSE))
table <- posterior::summarise_draws(draws, "mean", "rhat", "ess_bulk", "ess_tail")
write.csv(as.data.frame(lapply(table, unclass)), stdout(), row.names = FALSE)
"""


def main() -> None:
    """Compare every parameter's mean and diagnostics."""
    run = Path(sys.argv[1])
    ours = {p["name"]: p for p in json.loads((run / "summary.json").read_text())["parameters"]}
    table = az.summary(az.from_zarr(str(run / "posterior.zarr")), round_to="none", ci_prob=0.9)
    arviz = {name.replace(", ", ","): {**row, "rhat": row["r_hat"]} for name, row in table.iterrows()}
    printed = subprocess.check_output(["Rscript", "-e", R_SUMMARY, str(run / "draws.csv")], text=True)
    posterior = {row["variable"]: row for row in csv.DictReader(io.StringIO(printed))}
    for reader, theirs, keys in [
        ("ArviZ", arviz, ["mean", "rhat", "ess_bulk"]),
        ("posterior", posterior, ["mean", "rhat", "ess_bulk", "ess_tail"]),
    ]:
        wrong = [
            (name, key, own[key], theirs[name][key])
            for name, own in ours.items()
            for key in keys
            if not math.isclose(own[key], float(theirs[name][key]), rel_tol=1e-6, abs_tol=1e-12)
        ]
        if wrong:
            sys.exit(f"{reader} differs in {len(wrong)} figures, such as {wrong[0]}")
        print(f"{reader} agrees on {', '.join(keys)} of all {len(ours)} parameters")


if __name__ == "__main__":
    main()
