"""What the validation scripts share: the program, the data, and timed commands."""

import csv
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOT_CONVERGED = 3
BINARY = os.environ.get("DRIFTWALK", str(ROOT / "target" / "release" / "driftwalk"))


def data(name: str) -> Path:
    """A file of the folder that DRIFTWALK_DATA names."""
    return Path(os.environ["DRIFTWALK_DATA"]) / name


@contextmanager
def workplace() -> Iterator[Path]:
    """A scratch folder, or the one that DRIFTWALK_KEEP names. A later script takes up the exact runs kept there."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("DRIFTWALK_KEEP", scratch))
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


def read_rows(path: Path) -> list[dict[str, str]]:
    """The rows of a CSV file."""
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run(*arguments: object, strict: bool = False) -> str:
    """Run driftwalk, and return what it prints. Unless `strict`, a fit that does not converge is no error."""
    result = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True, check=False)
    if result.returncode not in (0, 0 if strict else NOT_CONVERGED):
        raise SystemExit(result.stderr)
    return result.stdout


def ask(command: str, folder: Path, *options: object) -> Any:
    """The JSON of a command on a run."""
    return json.loads(run(command, folder, "--json", *options))


def fit(model: Path, trials: Path, folder: Path, *options: object) -> dict[str, Any]:
    """Fit a model. Returns the summary, with the wall time as `seconds` and the parameters by name."""
    started = time.monotonic()
    run("fit", model, "--data", trials, "--out", folder, "--overwrite", "--no-report", *options)
    seconds, summary = time.monotonic() - started, ask("summary", folder)
    return {**summary, "seconds": seconds, "parameters": {row["name"]: row for row in summary["parameters"]}}


def largest_gap(first: dict[str, Any], second: dict[str, Any], prefixes: tuple[str, ...] = ("",)) -> float:
    """The largest difference between two fits' posterior means, in combined Monte Carlo errors."""
    pairs = [
        (row, second["parameters"][name]) for name, row in first["parameters"].items() if name.startswith(prefixes)
    ]
    return float(max(abs(a["mean"] - b["mean"]) / (a["mcse_mean"] ** 2 + b["mcse_mean"] ** 2) ** 0.5 for a, b in pairs))


def verdict(summary: dict[str, Any]) -> str:
    """Whether a fit converged, with its worst diagnostics."""
    rows = summary["parameters"].values()
    rhat = max(row["rhat"] or float("inf") for row in rows)
    ess = min(min(row["ess_bulk"] or 0, row["ess_tail"] or 0) for row in rows)
    return f"{'converged' if summary['converged'] else 'NOT CONVERGED'} (R-hat {rhat:.3f}, ESS {ess:.0f})"


def table(header: list[str], rows: list[list[str]]) -> None:
    """Print a Markdown table."""
    print(
        "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]),
        end="\n\n",
        flush=True,
    )


def finish(results: list[bool]) -> None:
    """Count the checks, and fail if any did."""
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    raise SystemExit(not all(results))
