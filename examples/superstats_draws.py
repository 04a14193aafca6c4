"""Give superstats' draws for a study's exported data, for `driftwalk benchmark` or `calibrate` to judge.

    driftwalk benchmark benches/peers/superstats.toml --trials 100 --export --out study
    python examples/superstats_draws.py study/data.csv draws.npz --trials 100 --train-seconds 240
    driftwalk benchmark benches/peers/superstats.toml --trials 100 --posterior draws.npz --per-trial --out study

The options after the two files are those of benches/peers/superstats_bench.py, which does the training.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

NAMES = {"v": "v", "a": "a", "tau": "t0"}


def main() -> None:
    """Train, draw and write."""
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "benches" / "peers"))
    import superstats_bench

    trials, out = pd.read_csv(sys.argv.pop(1)), sys.argv.pop(1)
    workflow, simulated = superstats_bench.main()
    shape = (trials["replicate"].nunique(), *simulated["choice"].shape[1:])
    observed = {
        "response_time": trials["rt"].to_numpy("float32").reshape(shape),
        "choice": (trials["response"] == "upper").to_numpy("float32").reshape(shape),
        "time_steps": simulated["time_steps"][:1].repeat(shape[0], axis=0),
    }
    draws = workflow.sample(observed, num_samples=100)
    # Each array runs over replicates, draws and trials. A step size has draws on every trial, and the last count.
    paths = {f"path.{ours}": draws[theirs] for theirs, ours in NAMES.items()}
    np.savez(out, **paths, **{f"sd.{ours}": draws[f"{theirs}_sigma"] for theirs, ours in NAMES.items()})


if __name__ == "__main__":
    main()
