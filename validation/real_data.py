"""Fit the static examples to public data at the defaults, and compare with independent posteriors.

    DRIFTWALK_DATA=folder python validation/real_data.py [BINARY]

Each fit must converge, with every group mean within four combined Monte Carlo errors of
tests/reference/posteriors.json, and its log evidence within 0.3 where that is known.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FITS = {
    "lba_static": "forstmann2008.csv",
    "lba_lexical_static": "wagenmakers2008_exp1.csv",
    "ddm_static": "forstmann2008.csv",
}


def check(binary: str, model: str, data: Path, reference: dict) -> bool:
    """Fit one model, and print how it compares."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        fit = [binary, "fit", str(ROOT / "examples" / f"{model}.toml"), "--data", str(data), "--out", str(run)]
        subprocess.run(fit, check=True, stdout=subprocess.DEVNULL)
        summary, evidence = (
            json.loads(subprocess.check_output([binary, command, str(run), "--json"]))
            for command in ["summary", "evidence"]
        )
    estimates = {parameter["name"]: parameter for parameter in summary["parameters"]}
    gap = max(
        abs(own["mean"] - known["mean"]) / math.hypot(own["mcse_mean"], known["mcse"])
        for name, known in reference["mu"].items()
        for own in [estimates[f"mu[{name}]"]]
    )
    print(f"{model}: converged in {summary['draws']} draws a chain; largest gap {gap:.1f} Monte Carlo errors")
    miss = evidence["log_evidence"] - reference.get("log_evidence", evidence["log_evidence"])
    print(f"  log evidence {evidence['log_evidence']:.2f} ({evidence['standard_error']:.2f}), off by {miss:.2f}")
    return bool(gap <= 4 and abs(miss) <= 0.3)


def main() -> None:
    """Run every check, and fail if any does."""
    binary = sys.argv[1] if len(sys.argv) > 1 else str(ROOT / "target" / "release" / "driftwalk")
    folder = Path(os.environ["DRIFTWALK_DATA"])
    references = json.loads((ROOT / "tests" / "reference" / "posteriors.json").read_text())
    results = [check(binary, model, folder / data, references[model]) for model, data in FITS.items()]
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
