from pathlib import Path

import driftwalk as dw
import numpy as np
import pandas as pd
import pytest

REFERENCE = Path(__file__).parents[2] / "tests" / "reference"


def test_ddm_densities_are_the_reference_values():
    table = pd.read_csv(REFERENCE / "ddm_density.csv")
    names = ["v", "a", "w", "t0", "sv"]
    values, slopes = dw.log_density_gradient("ddm", table.rt, table.response == "upper", **table[names])
    np.testing.assert_allclose(values, table.log_density, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(slopes["a"], table.d_a, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "family, response, parameters",
    [
        ("ddm", 1, {"v": 1, "a": 1.5, "t0": 0.3}),
        ("lba", 3, {"A": 0.5, "B": 1, "v1": 1, "v2": 2, "v3": 3, "t0": 0.2, "drift": "normal"}),
    ],
)
def test_samples_follow_the_distribution_function(family, response, parameters):
    rt, given = dw.sample(family, (200, 500), seed=1, **parameters)
    times = np.array([0.5, 0.8, 3])
    shares = [np.mean((rt < time) & (given == response)) for time in times]
    np.testing.assert_allclose(
        shares, np.exp(dw.log_density(family, times, response, cdf=True, **parameters)), atol=0.006
    )
    assert rt.shape == (200, 500) and np.array_equal(rt, dw.sample(family, (200, 500), seed=1, **parameters)[0])


@pytest.mark.parametrize(
    "change, message",
    [
        ({"a": [1, -1]}, "index 1"),
        ({"v": np.nan}, "`v` must be"),
        ({"z": 0.5}, "no use for `z`"),
        ({"response": 2}, "whole number"),
        ({"rt": np.nan}, "no such `rt`"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises(dw.Error, match=message):
        dw.log_density("ddm", **{"rt": 1, "v": 1, "a": 1, "t0": 0.2, **change})


def test_no_trials_give_no_densities():
    assert dw.log_density("ddm", [], [], v=1, a=1, t0=0.2).shape == (0,)


def test_a_network_learns_a_python_simulator(tmp_path):
    parameters = {"centre": ((-np.inf, np.inf), (-2, 2))}
    dw.add_family("shifted", lambda rng, centre: rng.normal(centre), parameters, outcome="value")
    net = dw.train({"family": "shifted"}, tmp_path / "net", trials=20, steps=300)
    values = np.random.default_rng(1).normal(1, size=20)
    found = dw.fit({"family": "shifted"}, pd.DataFrame({"value": values}), estimator=net).estimates().loc["centre"]
    assert found["mean"] == pytest.approx(values.sum() / 21, abs=0.1) and found.sd == pytest.approx(21**-0.5, rel=0.25)

    dw.add_family("broken", lambda rng, centre: 1 / 0, parameters, outcome="value")
    with pytest.raises(ZeroDivisionError):
        dw.train({"family": "broken"}, tmp_path / "other", trials=20, steps=300)
