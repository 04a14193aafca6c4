"""Measure the Python package: a fit against the command line's, and its arrays against hddm-wfpt and ssm-simulators.

pip install . hddm-wfpt ssm-simulators && cargo build --release
DRIFTWALK_DATA=folder python benches/from_python.py
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import driftwalk as dw
import numpy as np
import pandas as pd
from hddm_wfpt import wfpt
from ssms.basic_simulators.simulator import simulator
from usage import BINARY, QUIET, ROOT


def in_turn(job: str, turns: int, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    """Print the median wall times of two calls, and the CPU time of ours."""

    def timed(call: Callable[[], object]) -> tuple[float, float]:
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        return time.perf_counter() - wall, time.process_time() - cpu

    own, cpu, other, _ = map(median, zip(*(timed(ours) + timed(theirs) for _ in range(turns)), strict=True))
    print(f"| {job} | {own:.4f} s ({cpu:.4f} CPU s) | {other:.4f} s | {other / own:.2f} |", flush=True)


def main() -> None:
    """Print a table."""
    model, data = ROOT / "examples" / "lba_static.toml", Path(os.environ["DRIFTWALK_DATA"]) / "forstmann2008.csv"
    frame = pd.read_csv(data)
    with tempfile.TemporaryDirectory() as out:
        command: list[str | Path] = [BINARY, "fit", model, "--data", data, "--out", out, *QUIET]
        in_turn(
            "A fit from a data frame, against the command",
            10,
            lambda: dw.fit(model, frame, out=out, overwrite=True),
            lambda: subprocess.run(command, check=True, capture_output=True),
        )

    rt, response = dw.sample("ddm", 1_000_000, seed=1, v=1, a=1.5, w=0.45, t0=0.3)
    signed = np.where(response == 1, rt, -rt)

    def ours() -> np.ndarray:
        return dw.log_density("ddm", rt, response, v=1, a=1.5, w=0.45, t0=0.3)

    def theirs() -> np.ndarray:
        return np.asarray(wfpt.pdf_array(signed, 1, 0, 1.5, 0.45, 0, 0.3, 0, err=1e-12, logp=1))

    np.testing.assert_allclose(ours(), theirs(), atol=1e-6)
    in_turn("A million DDM densities, against hddm-wfpt", 9, ours, theirs)
    in_turn(
        "200,000 simulated trials, against ssm-simulators",
        3,
        lambda: dw.sample("ddm", 200_000, v=1, a=1.5, w=0.45, t0=0.3),
        lambda: simulator({"v": 1, "a": 0.75, "z": 0.45, "t": 0.3}, model="ddm", n_samples=200_000),
    )


if __name__ == "__main__":
    main()
