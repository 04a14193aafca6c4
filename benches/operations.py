"""Time every operation through the command line, Rust and Python, on a small input and a large one.

    pip install . arviz hddm-wfpt && python benches/operations.py [OPERATION ...]

Each cell is the seconds and the peak MB of one process on all cores. The command's time is that of the whole process,
and Rust's and Python's that of the call, with any reading of files. A peer's time is given as a multiple of Python's.
Fits have a fixed length, and evidences a loose goal and a short limit.
"""

import random
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import designs
from usage import BINARY, build, run

FIT, ROUGH = "--no-report --out own", "--error 0.3 --minutes 0.25"
# Each operation's command, and its Python call.
OPERATIONS = {
    "init": ("init data.csv", "dw.init('data.csv')"),
    "check": ("check static.toml --data data.csv", "dw.check('static.toml', 'data.csv')"),
    "simulate": (
        "simulate static.toml --like data.csv --seed 1 --out own.csv",
        "dw.simulate('static.toml', like='data.csv', seed=1)",
    ),
    "density": (
        "density ddm points.csv --gradient",
        "dw.log_density_gradient('ddm', **pd.read_csv('points.csv', true_values=['upper'], false_values=['lower']))",
    ),
    "fit": (
        f"fit static.toml --data data.csv --draws 250 {FIT}",
        "dw.fit('static.toml', 'data.csv', draws=250, out='own')",
    ),
    "fit, switching": (
        f"fit switching.toml --data few.csv --draws 100 {FIT}",
        "dw.fit('switching.toml', 'few.csv', draws=100, out='own')",
    ),
    "fit, walk": (
        f"fit walk.toml --data walk.csv --draws 100 {FIT}",
        "dw.fit('walk.toml', 'walk.csv', draws=100, out='own')",
    ),
    "resume": ("resume short --draws 350 --no-report", "dw.resume('short', draws=350)"),
    "summary": ("summary static", "repr(dw.Run.open('static'))"),
    "paths, switching": ("paths switching", "dw.Run.open('switching').paths()"),
    "paths, walk": ("paths walk", "dw.Run.open('walk').paths()"),
    "paths, filtering": ("paths walk --filtering", "dw.Run.open('walk').paths(filtering=True)"),
    "evidence": (f"evidence static {ROUGH}", "dw.Run.open('static').evidence(standard_error=0.3, minutes=0.25)"),
    "loo": ("loo static", "dw.Run.open('static').loo()"),
    "compare": (
        f"compare static plain {ROUGH}",
        "dw.compare({name: dw.Run.open(name) for name in ['static', 'plain']}, standard_error=0.3, minutes=0.25)",
    ),
    "hypothesis": ("hypothesis static B.slow-B.fast", "dw.Run.open('static').hypothesis('B.slow - B.fast')"),
    "predict": ("predict static", "dw.Run.open('static').predict()"),
    "report": ("report static --out own", "dw.Run.open('static').report('own')"),
    "train": (
        "train walk.toml --like walk.csv --steps 100 --out own",
        "dw.train('walk.toml', 'own', like='walk.csv', steps=100)",
    ),
    "fit, network": (
        f"fit walk.toml --data walk.csv --estimator net {FIT}",
        "dw.fit('walk.toml', 'walk.csv', estimator='net', out='own')",
    ),
    "calibrate": (
        "calibrate walk.toml --like series.csv --replicates 4 --out own",
        "dw.calibrate('walk.toml', 'own', like='series.csv', replicates=4)",
    ),
    "benchmark": (
        "benchmark walk.toml --like series.csv --estimator net --replicates 2 --out own",
        "dw.benchmark('walk.toml', 'own', like='series.csv', estimator='net', replicates=2)",
    ),
}
# Where another program does the same on these inputs: its name, what is done untimed, and its call.
PEERS = {
    "density": (
        "hddm-wfpt",
        "from hddm_wfpt import wfpt",
        "p = pd.read_csv('points.csv'); p['rt'] *= 2 * (p.response == 'upper') - 1;"
        "rt, v, a, t0 = (p[own].to_numpy(copy=True) for own in ['rt', 'v', 'a', 't0']); zero = 0 * v;"
        "wfpt.wiener_logp_array(rt, v, zero, a, zero + 0.5, zero, t0, zero, 1e-12)",
    ),
    "loo": (
        "ArviZ",
        "import arviz as az; tree = dw.Run.open('static').to_datatree(log_likelihood=True)",
        "az.loo(tree)",
    ),
}
# What later operations start from, and the one that makes it.
KEPT = {"fit": "static", "fit, switching": "switching", "fit, walk": "walk", "train": "net"}
# The responses; the subjects and trials of the static model, of the switching one and of the walk; the points.
SIZES = {"small": (3, (6, 150), (4, 150), (1, 50), 1000), "large": (4, (120, 80), (10, 250), (1, 200), 1_000_000)}


def prepare(folder: Path, size: str) -> None:
    """Write the inputs."""
    responses, many, few, walk, points = SIZES[size]
    for name in ["static", "plain", "switching", "walk"]:
        (folder / f"{name}.toml").write_text(getattr(designs, name.upper()))
    designs.simulate(designs.PLAIN, folder / "data.csv", *many, responses)
    designs.simulate(designs.SWITCHING, folder / "few.csv", *few, responses)
    designs.simulate(designs.WALK, folder / "walk.csv", *walk, responses)
    designs.simulate(designs.WALK, folder / "series.csv", 1, walk[1], responses)
    stream, ranges = random.Random(1), [(0.4, 2), (-2, 3), (0.6, 2.5), (0.1, 0.35)]
    with (folder / "points.csv").open("w") as file:
        file.write("response,rt,v,a,t0\n")
        file.writelines(
            f"{['lower', 'upper'][at % 2]}{''.join(f',{stream.uniform(*own):.4f}' for own in ranges)}\n"
            for at in range(points)
        )
    run(BINARY, *"fit plain.toml --data data.csv --no-report --draws 250 --out plain".split(), folder=folder)


def cells(name: str, folder: Path, library: str) -> list[str]:
    """An operation's time and memory through each interface, and any peer's time."""
    found = []
    commands: list[list[object]] = [
        [BINARY, *OPERATIONS[name][0].split()],
        [library, name],
        [sys.executable, __file__, "--call", name],
    ]
    for command in commands:
        shutil.rmtree(folder / "own", ignore_errors=True)
        if name == "resume":
            shutil.copytree(folder / "plain", folder / "short", dirs_exist_ok=True)
        usage = run(*command, folder=folder, keep=command[0] != BINARY)
        found.append(f"{usage.wall if command[0] == BINARY else float(usage.output):.2f}, {usage.megabytes:.0f}")
        if name in KEPT and not (folder / KEPT[name]).exists():
            (folder / "own").rename(folder / KEPT[name])
    if name not in PEERS:
        return [*found, ""]
    peer = run(sys.executable, __file__, "--peer", name, folder=folder)
    return [*found, f"{PEERS[name][0]} {float(peer.output) / float(usage.output):.1f}"]


def call(name: str, is_peer: bool) -> None:
    """Print the seconds of one Python call, ours or a peer's."""
    import driftwalk as dw
    import pandas as pd

    warnings.simplefilter("ignore", dw.UnreliableWarning)
    names = {"dw": dw, "pd": pd}
    before, timed = PEERS[name][1:] if is_peer else ("", OPERATIONS[name][1])
    exec(before, names)
    started = time.perf_counter()
    exec(timed, names)
    print(time.perf_counter() - started)


def main() -> None:
    """Print the table. An operation that others start from is always done."""
    library = build("operations")
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        folders = [Path(small), Path(large)]
        for folder, size in zip(folders, SIZES, strict=True):
            prepare(folder, size)
        print(
            "| Operation | Small: command | Rust | Python | Peer | Large: command | Rust | Python | Peer |\n|---"
            + "|---:" * 8
            + "|"
        )
        for name in (own for own in OPERATIONS if own in KEPT or own in (sys.argv[1:] or OPERATIONS)):
            print(
                "|",
                " | ".join([name, *(own for folder in folders for own in cells(name, folder, library))]),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    call(sys.argv[2], sys.argv[1] == "--peer") if sys.argv[1:2] in (["--call"], ["--peer"]) else main()
