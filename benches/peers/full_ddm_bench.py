"""Time Stan's seven-parameter DDM density and its gradient, at its default precision.

    python full_ddm_bench.py points.csv BUILD

Writes 2,000 points with usual parameters to the file. The time is that of one call at all points, less that at ten.
"""

import resource
import sys
from pathlib import Path

import numpy as np
from bench_stan import compile_model

RANGES = {"v": (-3, 3), "a": (0.8, 2.5), "w": (0.35, 0.65), "t0": (0.15, 0.4),
          "sv": (0.2, 2), "sw": (0.05, 0.4), "st0": (0.03, 0.25)}
COUNT = 2000


def main() -> None:
    """Draw the points, and time Stan at them."""
    random, model = np.random.default_rng(1), compile_model("full_ddm", Path(sys.argv[2]))
    points = np.column_stack([random.uniform(low, high, COUNT) for low, high in RANGES.values()])
    rt = points[:, 3] + 0.5 * points[:, 6] + random.lognormal(-1, 0.6, COUNT)
    lines = (",".join(map(str, [*row, own, "upper"])) for row, own in zip(points.tolist(), rt.tolist(), strict=True))
    Path(sys.argv[1]).write_text("\n".join([",".join([*RANGES, "rt", "response"]), *lines]))

    def timed(count: int) -> tuple[float, float]:
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        found = model.log_prob({"p": points[:count]}, {"N": count, "rt": rt[:count]}, sig_figs=15)
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before, float(found["lp__"].iloc[0])

    (few, _), (seconds, total) = timed(10), timed(COUNT)
    print(f"microseconds per point {1e6 * (seconds - few) / (COUNT - 10):.1f}\nminus the log density {-total:.9f}")


if __name__ == "__main__":
    main()
