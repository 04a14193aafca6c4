import json
import os
import signal
import threading
import time

import arviz as az
import driftwalk as dw
import matplotlib
import numpy as np
import polars as pl
import pytest

WALK = {"family": "gaussian", "parameters": {"sd": 1}, "dynamics": [{"kind": "random_walk", "sd": 0.3}]}


def test_every_way_to_give_data_and_the_command_give_one_fit(model, data, run, command, tmp_path):
    data.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "model.toml").write_text(repr(model))
    assert command("fit", "model.toml", "--data", "data.csv", "--out", "run", "--no-report").returncode == 0
    for other in [
        dw.Run.open(tmp_path / "run"),
        dw.fit(tmp_path / "model.toml", tmp_path / "data.csv"),
        dw.fit(model, data.set_index(["subject", "trial"])),
        dw.fit(model, pl.DataFrame(data.to_dict("list"))),
    ]:
        assert other.draws().equals(run.draws())
    assert dict(run.loo()) == json.loads(command("loo", "run", "--json").stdout)
    assert "t0[007]" in run.estimates(every=True).index and run.converged


def test_arviz_summarises_scores_and_plots_a_run(run):
    matplotlib.use("agg")
    tree = run.to_datatree()
    theirs = az.summary(tree, var_names=["mu"], round_to="none")
    ours = run.estimates(every=True).loc[theirs.index]
    np.testing.assert_allclose(theirs[["mean", "r_hat", "ess_bulk"]], ours[["mean", "rhat", "ess_bulk"]], rtol=1e-6)
    assert az.loo(tree).elpd == pytest.approx(run.loo().elpd, abs=0.05)
    assert "mu" in az.plot_trace(tree, var_names=["mu"], backend="matplotlib").viz["trace"]


def test_errors_are_the_commands(data, command, tmp_path):
    data.to_csv(path := tmp_path / "data.csv", index=False)
    (file := tmp_path / "model.toml").write_text('family = "ddm"\n[parameters]\nv = "stimulos"')
    with pytest.raises(dw.Error) as caught:
        dw.check(file, path)
    assert command("check", file, "--data", path).stderr == f"error: {caught.value}\n"
    with pytest.raises(dw.Error, match="unknown field `chain`"):
        dw.fit({"family": "ddm"}, data, chain=2)


def test_a_fit_that_has_not_converged_says_so_everywhere(model, data):
    with pytest.warns(dw.UnreliableWarning):
        run = dw.fit(model, data, draws=20)
    for ask in [run.estimates, run.draws, run.to_datatree, run.loo, run.predict]:
        with pytest.warns(dw.UnreliableWarning):
            ask()
    assert "NOT CONVERGED" in repr(run) and "NOT CONVERGED" in run._repr_html_()


def test_questions_of_a_run(model, data, run, tmp_path):
    found = dw.compare({"signed": run, "plain": dw.fit({"family": "ddm"}, data)}, report=tmp_path, standard_error=0.2)
    assert found.frame("runs").set_index("run").probability["signed"] > 0.99 and (tmp_path / "report.html").exists()
    assert run.hypothesis("v.direction > 0").hypotheses[0]["p_positive"] > 0.99
    assert run.predict(ahead=5, draws=10).fitted["=1+1"] == 150
    assert "Converged" in run.report().html and "<svg" not in run.report()._repr_html_()
    assert set(dw.simulate(model, like=data, values=run).data.subject) == set(data.subject)
    assert dw.fit(dw.init(data), data).converged


def test_paths_keep_their_subjects():
    made = dw.simulate(WALK, trials=60, seed=1)
    run = dw.fit(WALK, made.data.assign(subject="=A1"))
    paths = run.paths()
    assert set(paths.subject) == {"=A1"} and np.corrcoef(paths["mean"], made.paths["mean"])[0, 1] > 0.5
    assert run.changes(1, 60)["mean"][0] == pytest.approx(paths["mean"].iloc[-1] - paths["mean"][0])


def test_ctrl_c_stops_a_fit_and_other_threads_run_meanwhile(model, data):
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        dw.fit(model, data, warmup=10_000_000)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


def test_a_run_is_extended_to_the_draws_of_a_longer_one(tmp_path):
    model = dw.Model(family="ddm")
    data = dw.simulate(model, trials=100, values={"v": 1, "a": 1.5, "t0": 0.3}, seed=1).data
    with pytest.warns(dw.UnreliableWarning):
        dw.fit(model, data, draws=10, out=tmp_path / "run")
        assert dw.resume(tmp_path / "run", draws=25).draws().equals(dw.fit(model, data, draws=25).draws())
