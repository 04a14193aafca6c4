"""Training networks, and using them."""

import os
from pathlib import Path
from typing import TypedDict, Unpack

from . import _native
from ._inputs import Data, Models, PathLike, bar, dumps, named, table
from ._results import Result, checked


class TrainOptions(TypedDict, total=False):
    """The options of `driftwalk train`."""

    trials: int
    shortest: int
    minutes: float
    steps: int
    seed: int
    threads: int


class Network(os.PathLike[str]):
    """A trained network in its folder. Give it to `fit`, `calibrate` or `benchmark` as the `estimator`."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).absolute()
        self._text: str
        self.trials: list[int]
        self._text, self.trials = _native.describe_network(self.folder)

    def compare(self, data: Data) -> Result:
        """Each subject's probabilities of the models that it was trained to tell apart."""
        return checked(_native.classify(self.folder, table(data)))

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return self._text


def train(
    models: Models,
    out: PathLike,
    *,
    like: Data | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[TrainOptions],
) -> Network:
    """Train an estimator for one model, or classifiers for several. `add_family` makes a Python simulator a model."""
    if like is None and "trials" not in options:
        raise _native.Error("a network needs `trials` or `like`")
    with bar(progress) as show:
        _native.train(named(models), table(like), (out, overwrite), dumps(options), show)
    return Network(out)
