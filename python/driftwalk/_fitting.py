"""Fitting, comparing and simulating."""

import secrets
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict, TypeVar, Unpack

import pandas as pd

from . import _native
from ._inputs import Data, Model, ModelLike, PathLike, bar, dumps, table
from ._networks import Network
from ._results import Result, checked, read_csv
from ._run import EvidenceOptions, Run

Key = TypeVar("Key")
Engine = Literal["hmc", "nuts", "pmwg", "particle", "grid", "map"]


class Executor(Protocol):
    """A Dask client, or an executor of `concurrent.futures`."""

    def submit(self, function: Callable[[], Any], /) -> Any: ...


class FitOptions(TypedDict, total=False):
    """The options of `driftwalk fit`."""

    engine: Engine
    metric: Literal["dense", "diagonal"]
    seed: int
    threads: int
    chains: int
    warmup: int
    draws: int
    minutes: float


class ResumeOptions(TypedDict, total=False):
    """The options of `driftwalk resume`."""

    draws: int
    converge: bool
    minutes: float
    threads: int


def check(model: ModelLike, data: Data) -> Result:
    """What was read, the design and every prior."""
    return Result((_native.check(Model(model).spec, table(data)), "{}"))


def init(data: Data) -> Model:
    """A first model for some data. Printing it shows its commented text."""
    given = table(data)
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(given, str):
            (path := Path(scratch) / "data.csv").write_text(given, encoding="utf-8")
            given = [path]
        return Model.from_text(_native.init(given))


def fitted(
    model: Any, data: Any, network: Any, out: Path | None, overwrite: bool, options: str, progress: bool | None
) -> Run:
    """Fit, and save if there is a folder."""
    with bar(progress) as show:
        return Run(_native.fit(model, data, network, out and (out, overwrite), options, show), out and out.absolute())


def fit(
    model: ModelLike,
    data: Data,
    *,
    estimator: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[FitOptions],
) -> Run:
    """Fit a model until it has converged, or with a trained network. It warns if the result cannot be trusted."""
    run = fitted(
        Model(model).spec, table(data), estimator, Path(out) if out else None, overwrite, dumps(options), progress
    )
    run._warn()
    return run


def resume(folder: PathLike, *, progress: bool | None = None, **options: Unpack[ResumeOptions]) -> Run | Network:
    """Go on with a `fit` or a `train` into this folder that was stopped, or extend a finished run."""
    with bar(progress) as show:
        native = _native.resume(folder, dumps(options), show)
    if native is None:
        return Network(folder)
    run = Run(native, Path(folder).absolute())
    run._warn()
    return run


def fit_remotely(model: Any, data: Any, out: Path, overwrite: bool, options: str) -> None:
    """Fit on a worker, from which only the folder comes back."""
    fitted(model, data, None, out, overwrite, options, False)


def fit_each(
    jobs: Mapping[Key, tuple[ModelLike, Data]],
    out: PathLike,
    *,
    executor: Executor | None = None,
    overwrite: bool = False,
    **options: Unpack[FitOptions],
) -> dict[Key, Run]:
    """Fit each of some models to its data, into the folders 1, 2 and so on of `out`, which all workers must see.

    >>> fit_each({id: (model, own) for id, own in data.groupby("subject")}, "runs", executor=client)
    """
    folders = {key: Path(out).absolute() / str(at) for at, key in enumerate(jobs, 1)}
    calls = [
        partial(fit_remotely, Model(model).spec, table(data), folders[key], overwrite, dumps(options))
        for key, (model, data) in jobs.items()
    ]
    do_all(calls, executor)
    runs = {key: Run.open(folder) for key, folder in folders.items()}
    for run in runs.values():
        run._warn()
    return runs


def do_all(calls: list[partial[Any]], executor: Executor | None) -> None:
    """Make some calls here or on an executor. If one fails, those that have not begun are cancelled."""
    # Dask takes equal calls for one, and would not do a study again whose folder has changed.
    futures = [executor.submit(partial(call_once, own, secrets.token_hex())) for own in calls] if executor else []
    try:
        for wait in [own.result for own in futures] or calls:
            wait()
    finally:
        for own in futures:
            own.cancel()


def call_once(call: Callable[[], Any], _token: str) -> None:
    """Make a call."""
    call()


def demo(*, progress: bool | None = None, **options: Unpack[FitOptions]) -> Run:
    """Simulate a study, fit a switching LBA, and print the estimates beside the truth."""
    with bar(progress) as show:
        text, native = _native.demo(dumps(options), show)
    print(text)
    return Run(native)


def compare(runs: Mapping[str, Run], *, report: PathLike | None = None, **options: Unpack[EvidenceOptions]) -> Result:
    """Bayes factors and LOO differences of named runs on the same data. `report` is a folder for a page."""
    return checked(_native.compare([(name, run._native) for name, run in runs.items()], dumps(options), report))


@dataclass(frozen=True)
class Simulation:
    """Simulated data, and what they came from."""

    data: pd.DataFrame
    truth: dict[str, float]
    states: pd.DataFrame | None
    paths: pd.DataFrame | None
    seed: int


def simulate(
    model: ModelLike,
    *,
    like: Data | None = None,
    subjects: int = 1,
    trials: int = 0,
    values: Mapping[str, float] | Run | None = None,
    seed: int | None = None,
) -> Simulation:
    """Simulate a design. Parameters come from `values` or from one draw of a run, and the rest from the prior."""
    seed = secrets.randbits(32) if seed is None else seed
    given, run = ({}, values._native) if isinstance(values, Run) else (dict(values or {}), None)
    if isinstance(values, Run):
        values._warn()
    data, truth, states, paths = _native.simulate(Model(model).spec, table(like), [subjects, trials], given, run, seed)
    return Simulation(read_csv(data), dict(truth), states and read_csv(states), paths and read_csv(paths), seed)
