"""Fit the switching LBA to Forstmann et al.'s data with five seeds, and estimate its evidence in two ways.

    DRIFTWALK_DATA=folder python validation/switching.py

Every fit must converge at the defaults, and agree with the first on each group mean and SD within four combined
Monte Carlo errors. IS² must reach a standard error of 0.5, and agree with bridge sampling within four.
"""

import math
import tempfile
from pathlib import Path

from harness import ROOT, ask, data, finish, fit, largest_gap, verdict


def main(folder: Path) -> None:
    """Run every check."""
    fits, results = [], []
    for seed in range(1, 6):
        model = ROOT / "examples" / "lba_switching.toml"
        fits.append(summary := fit(model, data("forstmann2008.csv"), folder / str(seed), "--seed", seed))
        gap = largest_gap(fits[0], summary, ("mu[", "sigma["))
        modes = [f"{mode['probability']:.3f} ({mode['mcse']:.3f})" for mode in summary["modes"] if not mode["subject"]]
        print(
            f"seed {seed}: {verdict(summary)} in {summary['seconds']:.0f} s; gap {gap:.1f}; modes {modes}", flush=True
        )
        results.append(summary["converged"] and gap <= 4)
    annealed, bridged = (
        ask("evidence", folder / "1", "--method", method, "--error", 0.1, "--minutes", 2)
        for method in ["is2", "bridge"]
    )
    for evidence in annealed, bridged:
        print(
            f"{evidence['method']}: {evidence['log_evidence']:.2f} ({evidence['standard_error']:.2f})",
            *evidence["problems"],
        )
    error = math.hypot(annealed["standard_error"], bridged["standard_error"])
    finish(
        [
            *results,
            annealed["standard_error"] <= 0.5,
            abs(annealed["log_evidence"] - bridged["log_evidence"]) <= 4 * error,
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
