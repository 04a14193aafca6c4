"""Fit the polynomials and the rational function in src/math, and print them with their errors.

Needs mpmath. Coefficients are printed lowest order first.
"""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 60


def fit(name: str, f: Callable[[mp.mpf], mp.mpf], points: list[mp.mpf], top: int, bottom: int) -> None:
    """Near-minimax relative fit of degree top / bottom, by reweighted linear least squares."""
    values = [f(x) for x in points]
    weights = [mp.mpf(1)] * len(points)
    denominators = [(1 + abs(x)) ** bottom for x in points]
    for sweep in range(16):
        rows, right = [], []
        for x, y, weight, q in zip(points, values, weights, denominators, strict=True):
            scale = mp.sqrt(weight) / (y * q)
            rows.append([scale * x**k for k in range(top + 1)] + [-scale * y * x**k for k in range(1, bottom + 1)])
            right.append(scale * y)
        a = mp.matrix(rows)
        with mp.workdps(150):
            solution = list(mp.lu_solve(a.T * a, a.T * mp.matrix(right)))
        upper, lower = solution[: top + 1], [1, *solution[top + 1 :]]
        denominators = [mp.polyval(lower[::-1], x) for x in points]
        errors = [
            abs(mp.polyval(upper[::-1], x) / q / y - 1) for x, y, q in zip(points, values, denominators, strict=True)
        ]
        if sweep >= 4:
            weights = [w * e / max(errors) for w, e in zip(weights, errors, strict=True)]
    print(name, "relative error", mp.nstr(max(errors), 2))
    print([float(c) for c in upper], [float(c) for c in lower], sep="\n")


def nodes(low: float, high: float, count: int = 120) -> list[mp.mpf]:
    """Chebyshev points of an interval."""
    angles = (mp.pi * (k + 0.5) / count for k in range(count))
    return [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]


def mills(x: mp.mpf) -> mp.mpf:
    """Upper normal tail over the normal density."""
    return mp.ncdf(-x) / mp.npdf(x)


if __name__ == "__main__":
    fit("(exp(r) - 1) / r", lambda r: mp.expm1(r) / r, nodes(-0.3466, 0.3466), 9, 0)
    fit("2 atanh(s) / s", lambda y: 2 * mp.atanh(y**0.5) / y**0.5, nodes(0, 0.02944), 7, 0)
    fit("sin(pi r) / r", lambda y: mp.sinpi(y**0.5) / y**0.5, nodes(0, 0.25), 7, 0)
    fit("Mills ratio", mills, [4 * u / (1 - u) for u in nodes(0, 1)], 8, 9)
