"""A fitted model, and what can be asked of it."""

import html
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import pandas as pd

from . import _native
from ._inputs import Data, PathLike, bar, dumps, table
from ._results import Report, Result, checked, doubt, read_csv

if TYPE_CHECKING:
    import xarray as xr

# Unasked, a tree has the log likelihood only if that is at most this many numbers.
MOST_TERMS = 100_000_000


class EvidenceOptions(TypedDict, total=False):
    """The options of `driftwalk evidence`."""

    method: Literal["is2", "bridge"]
    standard_error: float
    minutes: float
    seed: int


class PredictOptions(TypedDict, total=False):
    """The options of `driftwalk predict`. `origin` is its `--from`."""

    origin: Literal["posterior", "population", "prior"]
    ahead: int
    like: Data
    holdout: int
    one_step: bool
    draws: int
    seed: int
    by: Sequence[str]
    against: Sequence[str]


def predicting(options: PredictOptions) -> tuple[Any, ...]:
    """The options as the native module takes them."""
    horizon = options.get("ahead"), table(options.get("like")), options.get("holdout"), options.get("one_step", False)
    rest = {key: own for key, own in options.items() if key not in ("ahead", "like", "holdout", "one_step")}
    return dumps(
        {key: [own] if key in ("by", "against") and isinstance(own, str) else own for key, own in rest.items()}
    ), *horizon


class Run:
    """A model with its posterior. `fit` makes one, and `Run.open` reads one."""

    def __init__(self, native: Any, folder: Path | None = None) -> None:
        self._native, self.folder = native, folder

    @classmethod
    def open(cls, folder: PathLike) -> "Run":
        """Read a run's folder."""
        return cls(_native.Run(folder), Path(folder).absolute())

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write a run that was just fitted to a folder, which the command line reads too."""
        self._native.save(folder, overwrite)
        self.folder = Path(folder).absolute()

    @cached_property
    def _words(self) -> tuple[Result, str, str]:
        shown, verdict, methods = self._native.summary()
        return Result(shown), verdict, methods

    @property
    def summary(self) -> Result:
        """All that `driftwalk summary --json` prints."""
        return self._words[0]

    @property
    def converged(self) -> bool:
        """Whether every check passed."""
        return bool(self.summary.converged)

    @property
    def verdict(self) -> str:
        """Whether to trust it, in plain words."""
        return self._words[1]

    @property
    def methods(self) -> str:
        """A paragraph for a methods section."""
        return self._words[2]

    def _warn(self) -> None:
        doubt([] if self.converged else [self.verdict])

    def estimates(self, *, every: bool = False) -> pd.DataFrame:
        """The main estimates on the natural scale or, with `every`, each parameter as it is recorded."""
        self._warn()
        return self.summary.frame("parameters" if every else "natural").set_index("name")

    def draws(self) -> pd.DataFrame:
        """A column for each parameter, and a row for each chain and draw."""
        self._warn()
        names, chains, values = self._native.draws()
        index = pd.MultiIndex.from_product([range(chains), range(self.summary.draws)], names=["chain", "draw"])
        return pd.DataFrame(values.reshape(-1, len(names)), index=index, columns=names)

    def to_datatree(self, *, log_likelihood: bool | None = None) -> "xr.DataTree":
        """The draws in ArviZ's schema. By default they have the log likelihood if there is one, of under 800 MB."""
        import xarray as xr

        self._warn()
        with tempfile.TemporaryDirectory() as scratch:
            if self.folder is None:
                self._native.save(scratch, False)
            tree = xr.open_datatree(Path(self.folder or scratch) / "posterior.zarr", engine="zarr").load()
        tree.attrs["verdict"] = self.verdict
        if log_likelihood or (
            log_likelihood is None and self.summary.trials * self.summary.chains * self.summary.draws <= MOST_TERMS
        ):
            try:
                labels, chains, values = self._native.log_likelihood()
            except _native.Error:
                if log_likelihood:
                    raise
                return tree
            terms = values.reshape(chains, -1, len(labels))
            coords = {"chain": range(chains), "draw": range(terms.shape[1]), "trial": labels}
            tree["log_likelihood"] = xr.Dataset({"outcome": (list(coords), terms)}, coords)
        return tree

    def paths(self, *, filtering: bool = False) -> pd.DataFrame:
        """What changes over time. With `filtering`, each trial is judged from the trials up to it."""
        self._warn()
        text, problems = self._native.paths(filtering)
        doubt(problems)
        return read_csv(text)

    def changes(self, start: object, end: object, *, by: float = 0) -> pd.DataFrame:
        """How much each path changed between two trials, and how probably by more than `by`."""
        self._warn()
        return read_csv(self._native.changes(str(start), str(end), by))

    def evidence(self, **options: Unpack[EvidenceOptions]) -> Result:
        """The log marginal likelihood."""
        return checked(self._native.evidence(dumps(options)))

    def loo(self) -> Result:
        """How well a trial that is left out is predicted."""
        return checked(self._native.loo())

    def hypothesis(self, *contrasts: str) -> Result:
        """Contrasts such as `"a.accuracy - a.speed"`, with their probabilities and Savage-Dickey ratios."""
        return checked(self._native.hypotheses(contrasts))

    def predict(
        self,
        *,
        out: PathLike | None = None,
        overwrite: bool = False,
        progress: bool | None = None,
        **options: Unpack[PredictOptions],
    ) -> Result:
        """Simulate data sets, and compare them with the data. `out` is a CSV file for their trials."""
        with bar(progress) as show:
            return checked(self._native.predict(predicting(options), out and (out, overwrite), show))

    def report(
        self, out: PathLike | None = None, *, progress: bool | None = None, **options: Unpack[PredictOptions]
    ) -> Report:
        """The report. With `out`, it is written to that folder too, with its figures."""
        options.setdefault("draws", self._native.report_draws())
        with bar(progress) as show:
            return Report(self._native.report(predicting(options), out, show))

    def __repr__(self) -> str:
        return repr(self.summary)

    def _repr_html_(self) -> str:
        shown = self.summary.frame("natural").set_index("name").drop(columns=["median", "mcse_mean"])
        return f"<p><b>{html.escape(self.verdict)}</b></p>{shown.to_html(float_format='{:.4g}'.format, na_rep='')}"
