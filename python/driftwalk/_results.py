"""Results that show themselves, and the warning for those that cannot be trusted."""

import html
import io
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


class UnreliableWarning(UserWarning):
    """A fit has not converged, or an estimate has failed its checks."""


def doubt(problems: Iterable[str]) -> None:
    """Warn of any problems."""
    if text := " ".join(problems):
        warnings.warn(text, UnreliableWarning, stacklevel=3)


class Result(Mapping[str, Any]):
    """What a command prints. Its keys are those of the command's JSON, and are attributes too."""

    def __init__(self, shown: tuple[str, str]) -> None:
        self._text, self._fields = shown[0], json.loads(shown[1])

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._fields:
            raise AttributeError(key)
        return self._fields[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def frame(self, key: str) -> pd.DataFrame:
        """One of its lists as a data frame, such as `checks`, `hypotheses`, `runs` or `quantities`."""
        return pd.json_normalize(self[key])

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._text)}</pre>"


def checked(shown: tuple[str, str]) -> Result:
    """A result, with a warning if it has problems."""
    result = Result(shown)
    doubt(result.get("problems", []))
    return result


@dataclass(frozen=True)
class Report:
    """An HTML page, which shows itself in a notebook."""

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{html.escape(self.html)}" sandbox width="100%" height="700" style="border: 0"></iframe>'
        )


def read_csv(text: bytes) -> pd.DataFrame:
    """Our own CSV. Subjects are text, and an apostrophe guards whatever looks like a formula."""
    frame = pd.read_csv(io.BytesIO(text), dtype={"subject": str}, keep_default_na=False, na_values=[""])
    return frame.replace(r"^'(?='*[=+\-@])", "", regex=True)
