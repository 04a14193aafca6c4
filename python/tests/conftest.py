import subprocess
import sys

import driftwalk as dw
import pytest


@pytest.fixture(scope="session")
def model():
    return dw.Model(family="ddm", parameters={"v": "0 + direction", "a": {"bounds": [0.3, float("inf")]}})


@pytest.fixture(scope="session")
def data(model):
    values = {"mu[v.direction]": 1.5, "mu[a]": 0.3, "mu[t0]": -1.2, "sigma": 0.2}
    made = dw.simulate(model, subjects=4, trials=150, values=values, seed=1).data
    return made.replace({"subject": {"1": "007", "2": "=1+1"}})


@pytest.fixture(scope="session")
def run(model, data):
    return dw.fit(model, data)


@pytest.fixture
def command(tmp_path):
    def call(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "driftwalk", *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True
        )

    return call
