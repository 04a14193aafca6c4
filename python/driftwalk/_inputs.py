"""Models, data and options on their way to the native module."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pandas as pd
import tomli_w
from tqdm.auto import tqdm

from ._native import Error


class Polars(Protocol):
    """A data frame of polars."""

    def write_csv(self) -> str: ...


PathLike: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = pd.DataFrame | Polars | PathLike | Sequence[PathLike]


class Model:
    """A model: a file, a dict with a file's sections, or those as keywords. It is checked when it is used.

    >>> Model(family="ddm", parameters={"v": "0 + direction"})
    """

    def __init__(self, source: "ModelLike | None" = None, /, *, name: str | None = None, **sections: Any) -> None:
        self.spec: Path | tuple[str, str]
        if source is None or isinstance(source, Mapping):
            self.name: str = name or "model"
            self.spec = (self.name, tomli_w.dumps(json.loads(dumps({**(source or {}), **sections}))))
        elif sections:
            raise Error("a model is a file or keywords, but not both")
        elif isinstance(source, Model):
            self.name, self.spec = name or source.name, source.spec
        else:
            self.name, self.spec = name or Path(source).stem, Path(source).absolute()

    @classmethod
    def from_text(cls, text: str, name: str = "model") -> "Model":
        """The model that the text of a model file describes."""
        model = cls(name=name)
        model.spec = (name, text)
        return model

    def __repr__(self) -> str:
        return self.spec[1] if isinstance(self.spec, tuple) else f"Model({str(self.spec)!r})"


ModelLike: TypeAlias = Model | Mapping[str, Any] | PathLike
Models: TypeAlias = ModelLike | Sequence[ModelLike]


def named(models: Models) -> list[tuple[str, Any]]:
    """One model or several, each with its name."""
    each = models if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    return [(own.name, own.spec) for own in map(Model, each)]


def dumps(options: object) -> str:
    """JSON, in which NumPy's numbers and arrays are plain ones."""
    return json.dumps(options, default=lambda own: own.tolist())


def table(data: Data | None) -> str | list[Path] | None:
    """Some paths, or a frame as CSV. A named index counts as columns."""
    if isinstance(data, str | os.PathLike):
        return [Path(data).absolute()]
    if data is None or isinstance(data, Sequence):
        return None if data is None else [Path(own).absolute() for own in data]
    if isinstance(data, pd.DataFrame):
        return data.reset_index([name for name in data.index.names if name is not None and name not in data]).to_csv(
            index=False
        )
    if not hasattr(data, "write_csv"):
        raise Error("data must be a path, some paths, or a data frame of pandas or polars")
    return data.write_csv()


@contextmanager
def bar(progress: bool | None) -> Iterator[Callable[[list[str], int, int], None]]:
    """A progress bar. By default it is drawn only on a terminal or in a notebook."""
    with tqdm(disable=None if progress is None else not progress, leave=False, delay=0.5) as own:

        def show(labels: list[str], done: int, planned: int) -> None:
            own.desc, own.total = labels[0], planned
            own.set_postfix_str(labels[1], refresh=False)
            own.update(done - own.n)

        yield show
