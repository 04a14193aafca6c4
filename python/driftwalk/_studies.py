"""Calibration studies and benchmarks, here or on a cluster."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from . import _native
from ._fitting import Engine, Executor, do_all
from ._inputs import Data, Model, ModelLike, Models, PathLike, bar, dumps, named, table
from ._networks import Network
from ._results import Report, Result, read_csv

Estimator: TypeAlias = Callable[[pd.DataFrame], Mapping[str, ArrayLike]]
MOST_SHARDS = 32


class StudyOptions(TypedDict, total=False):
    """The options of `driftwalk calibrate` and `benchmark`, and where the work is done.

    `estimator` is a network, or a function from one data set to its draws by name. Those have the shape (draws,), or
    (draws, trials) for a path. An `executor` does the study in so many `shards`, in a folder that all workers see.
    """

    like: Data
    subjects: int
    trials: int
    replicates: int
    truth: ModelLike
    engine: Engine
    estimator: PathLike | Estimator
    posterior: PathLike
    export: bool
    filtering: bool
    per_trial: bool
    training_seconds: float
    seconds: float
    level: float
    seed: int
    shard: str
    threads: int
    overwrite: bool
    executor: Executor
    shards: int
    progress: bool


@dataclass(frozen=True)
class Plan:
    """A study as the native module reads it."""

    is_benchmark: bool
    models: list[tuple[str, Any]]
    out: Path
    design: Any
    is_data: bool
    truth: Any
    engine: str
    network: Path | None = None
    posterior: Path | None = None
    subjects: int = 1
    trials: int = 0
    replicates: int = 100
    export: bool = False
    filtering: bool = False
    per_trial: bool = False
    training_seconds: float | None = None
    seconds: float | None = None
    level: float = 0.01
    seed: int = 1
    shard: str = "1/1"
    threads: int | None = None
    overwrite: bool = False

    def run(self, progress: bool | None = False) -> Result:
        """Do it here."""
        with bar(progress) as show:
            return Result(_native.study(self, show))

    def draw_with(self, estimator: Estimator, path: Path) -> "Plan":
        """The plan that judges a function's draws for the exported data."""
        replace(self, export=True).run()
        data = read_csv((self.out / "data.csv").read_bytes())
        found = [
            estimator(own.drop(columns="replicate").reset_index(drop=True)) for _, own in data.groupby("replicate")
        ]

        def stacked(name: str) -> Any:
            each = [np.asarray(own[name], dtype=float) for own in found]
            longest = max(own.shape[-1] for own in each)
            return np.stack(
                [np.pad(own, [(0, 0), (0, longest - own.shape[1])]) if own.ndim == 2 else own for own in each]
            )

        np.savez(path, **{name: stacked(name) for name in found[0]})
        return replace(self, posterior=path)


def study(is_benchmark: bool, models: Models, out: PathLike, data: Data | None, options: StudyOptions) -> Result:
    """Do a study of either kind."""
    rest: dict[str, Any] = dict(options)
    keys = ["like", "truth", "engine", "estimator", "posterior", "executor", "shards", "progress"]
    like, truth, engine, estimator, posterior, executor, shards, progress = (rest.pop(key, None) for key in keys)
    if sum(own is not None for own in (engine, estimator, posterior)) > 1 or not (like is None or data is None):
        raise _native.Error("give one of `engine`, `estimator` and `posterior`, and one of `like` and `data`")
    if not (estimator is None or callable(estimator)):
        network = Network(estimator)
        rest = {"trials": network.trials[1], "network": network.folder, **rest}
    design = table(like if data is None else data)
    plan = Plan(
        is_benchmark,
        named(models),
        Path(out).absolute(),
        design,
        data is not None,
        truth and Model(truth).spec,
        dumps(engine),
        posterior=posterior and Path(posterior).absolute(),
        **rest,
    )
    plan.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=plan.out.parent) as scratch:
        if callable(estimator):
            plan = plan.draw_with(estimator, Path(scratch) / "draws.npz")
        if executor is None or plan.export:
            return plan.run(progress)
        count = shards or min(plan.replicates, MOST_SHARDS)
        folders = [plan.out.with_name(f"{plan.out.name}.shards") / f"{at}-of-{count}" for at in range(1, count + 1)]
        parts = (
            replace(plan, shard=f"{at}/{count}", out=own, threads=plan.threads or 1)
            for at, own in enumerate(folders, 1)
        )
        do_all([partial(own.run) for own in parts], executor)
        return merge(folders, plan.out, overwrite=plan.overwrite)


def calibrate(models: Models, out: PathLike, **options: Unpack[StudyOptions]) -> Result:
    """Simulation-based calibration and recovery or, for several models, model recovery. `passed` is the verdict."""
    return study(False, models, out, None, options)


def benchmark(model: ModelLike, out: PathLike, *, data: Data | None = None, **options: Unpack[StudyOptions]) -> Result:
    """Compare an estimator with the exact posteriors, on simulations or on each subject of real `data`."""
    return study(True, model, out, data, options)


def merge(shards: Sequence[PathLike], out: PathLike, *, overwrite: bool = False) -> Result:
    """Join the folders of a study's shards."""
    return Result(_native.merge(list(shards), out, overwrite))


def report_study(folder: PathLike, out: PathLike | None = None) -> Report:
    """The report of a finished study. With `out`, it is written to that folder too, with its figures."""
    return Report(_native.report_study(folder, out))
