"""Fit the static examples to public data at the defaults, and compare with independent posteriors.

    DRIFTWALK_DATA=folder python validation/real_data.py

Each fit must converge, with every group mean within four combined Monte Carlo errors of
tests/reference/posteriors.json, and its log evidence within 0.3 where that is known.
"""

import json
import tempfile
from pathlib import Path

from harness import ROOT, ask, data, finish, fit, largest_gap, verdict

FITS = {
    "lba_static": "forstmann2008.csv",
    "lba_lexical_static": "wagenmakers2008_exp1.csv",
    "ddm_static": "forstmann2008.csv",
}


def check(model: str, trials: Path, reference: dict) -> bool:
    """Fit one model, and print how it compares."""
    with tempfile.TemporaryDirectory() as scratch:
        summary = fit(ROOT / "examples" / f"{model}.toml", trials, Path(scratch))
        evidence = ask("evidence", Path(scratch))
    known = {f"mu[{name}]": {"mean": row["mean"], "mcse_mean": row["mcse"]} for name, row in reference["mu"].items()}
    gap = largest_gap({"parameters": known}, summary)
    print(f"{model}: {verdict(summary)}; largest gap {gap:.1f} Monte Carlo errors")
    miss = evidence["log_evidence"] - reference.get("log_evidence", evidence["log_evidence"])
    print(f"  log evidence {evidence['log_evidence']:.2f} ({evidence['standard_error']:.2f}), off by {miss:.2f}")
    return bool(summary["converged"] and gap <= 4 and abs(miss) <= 0.3)


if __name__ == "__main__":
    references = json.loads((ROOT / "tests" / "reference" / "posteriors.json").read_text())
    finish([check(model, data(name), references[model]) for model, name in FITS.items()])
