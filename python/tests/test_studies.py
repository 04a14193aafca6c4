import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import driftwalk as dw
import numpy as np
from distributed import Client

NORMAL = {"family": "gaussian", "parameters": {"mean": {"prior": "normal(0, 1)"}, "sd": 1}}


def estimator(shift):
    rng = np.random.default_rng(1)
    return lambda data: {"mean": rng.normal(data.value.sum() / 5 + shift, 0.2**0.5, 200)}


def test_a_function_is_judged_as_an_estimator(tmp_path):
    for shift, passes in [(0, True), (0.3, False)]:
        assert (
            dw.calibrate(NORMAL, tmp_path / "ranks", trials=4, replicates=300, estimator=estimator(shift)).passed
            == passes
        )
    found = dw.benchmark(NORMAL, tmp_path / "agreement", trials=4, replicates=10, estimator=estimator(0.2**0.5))
    assert abs(found.parameters[0]["scores"]["error"]["value"] - 1) < 0.1
    assert "A benchmark" in dw.report_study(tmp_path / "agreement").html


def test_a_dask_study_is_the_local_one_though_a_worker_is_killed(model, tmp_path):
    options = {"trials": 100, "replicates": 240}
    local = dw.calibrate(model, tmp_path / "local", **options)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        assert dw.calibrate(model, tmp_path / "calm", executor=client, **options) == local
        victim, seen = next(iter(client.run(os.getpid).values())), []

        def kill():
            while (done := len(list(tmp_path.glob("rough.shards/*/results/*/[0-9]*.json")))) < 20:
                time.sleep(0.01)
            os.kill(victim, signal.SIGKILL)
            seen.append(done)

        threading.Thread(target=kill, daemon=True).start()
        assert dw.calibrate(model, tmp_path / "rough", executor=client, shards=4, **options) == local
        assert seen[0] < 240


def test_subjects_are_fitted_on_an_executor(model, data, tmp_path):
    jobs = {name: (model, own) for name, own in data.groupby("subject")}
    with ThreadPoolExecutor(2) as executor:
        runs = dw.fit_each(jobs, tmp_path, executor=executor)
    assert list(runs) == list(jobs) and runs["007"].draws().equals(dw.fit(*jobs["007"]).draws())
