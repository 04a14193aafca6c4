"""Densities and simulators on NumPy arrays.

A DDM's response is 1 at the upper boundary, and 0 or -1 at the lower. A race's is an accumulator's number from 1, and
`v1`, `v2` and so on give each accumulator its own parameter. A series has its numbers as `rt`, and no response.
"""

import math
import secrets
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native

Array: TypeAlias = NDArray[np.float64]
Ends: TypeAlias = tuple[float, float]


class Points:
    """Parameters that are broadcast against one another. One that is text is a convention, such as `drift`."""

    def __init__(self, family: str, given: Mapping[str, ArrayLike], *shapes: tuple[int, ...]) -> None:
        self.family, self.conventions = family, [(key, own) for key, own in given.items() if isinstance(own, str)]
        numbers = {key: own for key, own in given.items() if not isinstance(own, str)}
        self.shape = np.broadcast_shapes(*shapes, *map(np.shape, numbers.values()))
        self.trials, self.parameters = math.prod(self.shape), [(key, self.flat(own)) for key, own in numbers.items()]

    def flat(self, values: ArrayLike) -> Array:
        """A value for each trial, or one for all."""
        own = np.asarray(values, dtype=np.float64)
        return (own if own.size == 1 else np.broadcast_to(own, self.shape)).ravel()


def evaluate(
    family: str, rt: ArrayLike, response: ArrayLike, given: Mapping[str, ArrayLike], *wanted: bool
) -> dict[str, Array]:
    """The native columns, in the shape of the arguments."""
    points = Points(family, given, np.shape(rt), np.shape(response))
    return {
        name: own.reshape(points.shape)
        for name, own in _native.density(points, points.flat(rt), points.flat(response), *wanted)
    }


def log_density(
    family: str, rt: ArrayLike, response: ArrayLike = 1, *, cdf: bool = False, **parameters: ArrayLike
) -> Array:
    """Each trial's log density or, with `cdf`, the log probability of its response by its time.

    >>> log_density("ddm", rt, response, v=1.0, a=1.5, t0=0.3)
    """
    return evaluate(family, rt, response, parameters, cdf, False).popitem()[1]


def log_density_gradient(
    family: str, rt: ArrayLike, response: ArrayLike = 1, *, cdf: bool = False, **parameters: ArrayLike
) -> tuple[Array, dict[str, Array]]:
    """The same as `log_density`, with each trial's derivative by each parameter."""
    (_, values), *slopes = evaluate(family, rt, response, parameters, cdf, True).items()
    return values, {name.removeprefix("d_"): own for name, own in slopes}


def sample(
    family: str, size: int | tuple[int, ...] = (), *, seed: int | None = None, **parameters: ArrayLike
) -> tuple[Array, Array]:
    """An RT and a response for each trial. An omission has an infinite RT, and NaN as its response.

    >>> rt, response = sample("ddm", 1000, v=1.0, a=1.5, t0=0.3)
    """
    points = Points(family, parameters, np.broadcast_shapes(size))
    rt, response = _native.sample(points, secrets.randbits(64) if seed is None else seed)
    return rt.reshape(points.shape), response.reshape(points.shape)


def add_family(
    name: str,
    simulator: Callable[..., Any],
    parameters: Mapping[str, tuple[Ends, Ends]],
    *,
    outcome: Literal["boundaries", "race", "count", "value"] = "boundaries",
) -> None:
    """Make a Python simulator a family, which models of this process can name and `train` can learn.

    Each parameter has its range, and its usual values, which set its default prior. `simulator(rng, **parameters)` gets
    an array of trials for each, with an axis of accumulators in a race. It returns `(rt, response)`,
    or a series' numbers.
    """

    def call(seed: int, columns: list[Array]) -> tuple[Array, ...]:
        width, trials = len(parameters), len(columns[0])
        each = (np.stack(columns[at::width], axis=1) if outcome == "race" else columns[at] for at in range(width))
        made = simulator(np.random.default_rng(seed), **dict(zip(parameters, each, strict=True)))
        both = made if outcome in ("boundaries", "race") else (made, np.ones(trials))
        return tuple(np.ascontiguousarray(own, dtype=np.float64).reshape(trials) for own in both)

    _native.add_family(name, outcome, [(key, *own) for key, own in parameters.items()], call)
