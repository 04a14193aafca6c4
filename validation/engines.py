"""Fit the static and the autoregressive LBA to Forstmann et al.'s data under NUTS and under PMwG.

    DRIFTWALK_DATA=folder python validation/engines.py

The engines must agree on every group mean, SD and persistence within four combined Monte Carlo errors.
"""

import tempfile
from pathlib import Path

from harness import ROOT, data, finish, fit, largest_gap, verdict


def agree(model: str, *options: object) -> bool:
    """Fit one model under both engines, and print how they compare."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = ROOT / "examples" / f"{model}.toml", data("forstmann2008.csv"), Path(scratch)
        fits = [fit(*arguments, "--engine", engine, *options) for engine in ["nuts", "pmwg"]]
    for summary in fits:
        print(f"{model}, {summary['engine']}: {verdict(summary)} in {summary['seconds']:.0f} s")
    gap = largest_gap(fits[0], fits[1], ("mu[", "sigma[", "block_sigma[", "persistence["))
    print(f"  largest gap {gap:.1f} Monte Carlo errors", flush=True)
    return gap <= 4


if __name__ == "__main__":
    finish([agree("lba_static"), agree("lba_autoregressive", "--draws", 1500)])
