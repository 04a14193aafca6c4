"""Measure driftwalk beside tuned NumPyro, JAX, Stan, bayesloop and superstats, on one core.

    DRIFTWALK_DATA=folder python benches/compare.py [JOB ...]

Needs Linux, and the packages in benches/environment.yml. ESS is the smallest bulk ESS over the group
means. driftwalk's CPU time is that of the whole process: reading, search, warm-up, diagnostics and writing.
"""

import argparse
import io
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import msgpack
from usage import BINARY, QUIET, ROOT, Usage, build, run

PEERS = ROOT / "benches" / "peers"
ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


@dataclass
class Row:
    """One comparison. `ratio` is above one where driftwalk is the better."""

    job: str
    ours: str
    theirs: str = ""
    ratio: float | None = None


def figure(pattern: str, usage: Usage) -> float:
    """The number that follows a pattern in a peer's output."""
    found = re.search(pattern + r"\s+([0-9.e+]+)", usage.output)
    if found is None:
        sys.exit(f"no `{pattern}` in:\n{usage.output}")
    return float(found[1])


class Bench:
    """The jobs, on one data file."""

    def __init__(self, data: Path, scratch: Path) -> None:
        self.data, self.scratch = data, scratch

    def fit(self, model: str, *options: object, pinned: bool = True) -> tuple[Usage, dict]:
        """Fit an example model, and return its summary too."""
        out = self.scratch / "run"
        command = [BINARY, "fit", f"examples/{model}.toml", "--data", self.data, "--out", out, *QUIET]
        usage = run(*(ONE_CORE if pinned else []), *command, *options)
        return usage, json.loads(run(BINARY, "summary", out, "--json").output)

    def efficiency(self, model: str, draws: int, *options: object) -> float:
        """The median over five seeds of the ESS per CPU second of one chain."""

        def one(seed: int) -> float:
            usage, summary = self.fit(model, "--chains", 1, "--draws", draws, "--seed", seed, *options)
            means = [p for p in summary["parameters"] if p["name"].startswith("mu[")]
            return float(min(p["ess_bulk"] for p in means) / usage.cpu)

        return median(one(seed) for seed in range(1, 6))

    def jax(self, *arguments: object) -> Usage:
        """Run the JAX and NumPyro program."""
        return run(*ONE_CORE, sys.executable, PEERS / "bench_jax.py", arguments[0], self.data, *arguments[1:])

    def gradients(self) -> Iterator[Row]:
        """One gradient of all trials, as the median of three turns each."""
        kernels = build("kernels")
        for model, peer in [("lba_static", "m1"), ("lba_switching", "m2")]:
            ours, theirs = [], []
            for _ in range(3):
                timed = run(*ONE_CORE, kernels, f"examples/{model}.toml", self.data)
                ours.append(json.loads(timed.output)["gradient_microseconds"])
                theirs.append(figure("microseconds per gradient", self.jax(peer)))
            a, b = median(ours), median(theirs)
            yield Row(f"`{model}`, one gradient", f"{a:.0f} µs", f"JAX {b:.0f} µs", b / a)

    def lba(self, draws: int) -> Iterator[Row]:
        """The static LBA against NumPyro."""
        theirs = figure("ESS per CPU s", self.jax("m1", 100, draws))
        for engine in ["hmc", "nuts", "pmwg"]:
            ours = self.efficiency("lba_static", draws, "--engine", engine)
            job = f"`lba_static`, {engine}, ESS per CPU s at {draws:,} draws"
            yield Row(job, f"{ours:.0f}", f"NumPyro {theirs:.1f}", ours / theirs)

    def ddm(self) -> Iterator[Row]:
        """The hierarchical DDM against Stan, in speed and in its answer."""
        table = self.scratch / "stan.csv"
        options = ["--metric", "laplace", "--warmup", 100, "--draws", 1000, "--summary", table]
        stan = run(
            *ONE_CORE, sys.executable, PEERS / "bench_stan.py", "m3", self.data, *options, "--build", self.scratch
        )
        ours, theirs = self.efficiency("ddm_static", 1000), figure("ESS per CPU second", stan)
        yield Row("`ddm_static`, ESS per CPU s at 1,000 draws", f"{ours:.0f}", f"Stan {theirs:.1f}", ours / theirs)
        estimates = {p["name"]: p for p in self.fit("ddm_static")[1]["parameters"]}
        gaps = []
        for line in table.read_text().splitlines()[1:]:
            name, mean, _, error, _ = line.split(",")
            own = estimates[f"mu[{name.removeprefix('log_').replace('_', '.')}]"]
            gaps.append(abs(own["mean"] - float(mean)) / (own["mcse_mean"] ** 2 + float(error) ** 2) ** 0.5)
        print(table.read_text(), file=sys.stderr)
        yield Row("`ddm_static`, largest gap to Stan's group means", f"{max(gaps):.1f} Monte Carlo errors")

    def walk(self) -> Iterator[Row]:
        """One subject's random-walk DDM against Stan. ESS is the smallest over the first values and the step sizes."""
        header, *lines = self.data.read_text().splitlines()
        own = [line for line in lines if line.split(",")[0] == lines[0].split(",")[0]]
        trials, model, out = self.scratch / "one.csv", PEERS / "m4_dynamic_ddm.toml", self.scratch / "run"
        figures = []
        for seed, repeats, draws in [(1, 1, 1000), (2, 1, 1000), (3, 1, 1000), (1, 10, 100)]:
            trials.write_text("\n".join([header, *own * repeats]))
            options = [*QUIET, "--chains", 1, "--draws", draws, "--seed", seed]
            usage = run(*ONE_CORE, BINARY, "fit", model, "--data", trials, "--out", out, *options)
            summary = json.loads(run(BINARY, "summary", out, "--json").output)
            ess = min(p["ess_bulk"] for p in summary["parameters"] if not p["name"].startswith(("average.", "last.")))
            _, (_, standing), *_ = msgpack.Unpacker(io.BytesIO((out / "checkpoint.msgpack").read_bytes()[:-4]))
            sweeps = standing["workers"][0]["chain"]["subjects"][0]["walker"]["age"]
            figures.append((ess / usage.cpu, f"{1e3 * usage.cpu / sweeps:.2f} ms, {usage.megabytes:.0f} MB"))
        options = [
            "--trials",
            len(own),
            "--warmup",
            300,
            "--draws",
            600,
            "--adapt-delta",
            0.95,
            "--build",
            self.scratch,
        ]
        stan = run(*ONE_CORE, sys.executable, PEERS / "bench_stan.py", "m4", self.data, *options)
        ours, theirs = median(speed for speed, _ in figures[:3]), figure("ESS per CPU second", stan)
        yield Row(
            f"Random-walk DDM, {len(own)} trials, ESS per CPU s", f"{ours:.1f}", f"Stan {theirs:.3f}", ours / theirs
        )
        yield Row("The same, one sweep", figures[0][1])
        yield Row("One sweep of ten times the trials", figures[3][1])

    def coal(self) -> Iterator[Row]:
        """The coal-mining counts against bayesloop, in CPU time. Ours is that of `fit` and of `paths`."""
        command = ["fit", "examples/coal.toml", "--data", self.data.with_name("coal_mining.csv"), *QUIET]
        out = self.scratch / "run"
        ours = run(*ONE_CORE, BINARY, *command, "--out", out).cpu + run(*ONE_CORE, BINARY, "paths", out).cpu
        peer = run(*ONE_CORE, "env", "-C", self.scratch, sys.executable, PEERS / "bayesloop_coal.py")
        theirs = float(peer.output.split(" CPU s")[0].split()[-1])
        yield Row("`coal`, fit and paths", f"{ours:.2f} s", f"bayesloop {theirs:.1f} s", theirs / ours)

    def full_ddm(self) -> Iterator[Row]:
        """The full DDM's density and gradient against Stan's. Ours includes reading and writing the points."""
        points = self.scratch / "points.csv"
        stan = run(*ONE_CORE, sys.executable, PEERS / "full_ddm_bench.py", points, self.scratch)
        header, *lines = points.read_text().splitlines()
        points.write_text("\n".join([header, *lines * 100]))
        ours = run(*ONE_CORE, BINARY, "density", "ddm", points, "--gradient")
        own, theirs = 1e4 * ours.cpu / len(lines), figure("microseconds per point", stan)
        yield Row("Full DDM, a density and its gradient", f"{own:.1f} µs", f"Stan {theirs:.0f} µs", theirs / own)
        total = sum(float(line.split(",")[0]) for line in ours.output.splitlines()[1 : len(lines) + 1])
        gap = abs(total + figure("minus the log density", stan)) / len(lines)
        yield Row("The same, the gap between the mean log densities", f"{gap:.1e}")

    def amortized(self, trials: int) -> Iterator[Row]:
        """The estimator against superstats: recovery after training, and the time for 1,000 draws."""
        model, net, study = PEERS / "superstats.toml", self.scratch / f"net{trials}", self.scratch / f"study{trials}"
        options, draws = [model, "--trials", trials, "--out", study], self.scratch / f"draws{trials}.npz"
        run(BINARY, "calibrate", *options, "--export")
        script = ["examples/superstats_draws.py", study / "data.csv", draws, "--trials", trials]
        output = run(*ONE_CORE, sys.executable, *script).output
        theirs = json.loads(output[output.index("{") :])
        training = run(*ONE_CORE, BINARY, "train", model, "--trials", trials, "--minutes", 0.21, "--out", net).cpu
        seconds = theirs["training"]["seconds_with_compile"]
        yield Row(f"{trials} trials, training", f"{training:.1f} s", f"superstats {seconds:.0f} s", seconds / training)

        def recovery(*source: object) -> str:
            found = json.loads(run(BINARY, "calibrate", *options, *source, "--json").output)["quantities"]
            paths = ([q for q in found if q["name"].startswith(f"path.{name}[")] for name in ["v", "a", "t0"])
            return ", ".join(f"{fmean(q['recovery']['correlation'] for q in own):.2f}" for own in paths)

        job = "The same, correlation with the true v, a and t0, on the same 100 series"
        yield Row(job, recovery("--estimator", net), recovery("--posterior", draws, "--per-trial"))
        own = ", ".join(f"{theirs['recovery'][name]['r']:.2f}" for name in ["v", "a", "tau"])
        yield Row("The same, each on its own simulations", recovery("--estimator", net, "--replicates", 1000), own)
        one, out = self.scratch / "one.csv", self.scratch / "run"
        run(BINARY, "simulate", model, "--trials", trials, "--seed", 1, "--out", one, "--overwrite")
        command = ["fit", model, "--data", one, "--estimator", net, "--out", out, *QUIET]
        ours = median(run(*ONE_CORE, BINARY, *command).cpu for _ in range(5))
        warm = theirs["seconds_per_1000_draws_cold_then_warm"][1]
        yield Row("The same, 1,000 draws", f"{ours:.2f} s", f"{warm:.1f} s", warm / ours)

    def default(self) -> Iterator[Row]:
        """The default fit, on all cores."""
        usage, summary = self.fit("lba_static", pinned=False)
        verdict = "converged" if summary["converged"] else "not converged"
        yield Row("`lba_static`, the default fit", f"{usage.wall:.1f} s, {usage.megabytes:.0f} MB, {verdict}")


JOBS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "gradients": Bench.gradients,
    "lba": lambda bench: bench.lba(1000),
    "lba-long": lambda bench: bench.lba(10_000),
    "ddm": Bench.ddm,
    "walk": Bench.walk,
    "coal": Bench.coal,
    "full-ddm": Bench.full_ddm,
    "amortized": lambda bench: bench.amortized(100),
    "amortized-long": lambda bench: bench.amortized(400),
    "default": Bench.default,
}


def main() -> None:
    """Run the jobs that are named, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=", ".join(JOBS))
    jobs = [JOBS[name] for name in parser.parse_args().jobs or JOBS]
    data = Path(os.environ["DRIFTWALK_DATA"]).resolve() / "forstmann2008.csv"
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(data, Path(os.environ.get("DRIFTWALK_KEEP", scratch)))
        print("| Job | driftwalk | Peer | Ratio |\n|---|---|---|---|")
        for row in (row for job in jobs for row in job(bench)):
            ratio = "" if row.ratio is None else f"{row.ratio:.1f}"
            print(f"| {row.job} | {row.ours} | {row.theirs} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
