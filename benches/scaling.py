"""How the cost grows with the data, and falls with threads and wider vectors.

python benches/scaling.py [JOB ...]
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median

import designs
from usage import BINARY, QUIET, build, run

# Forstmann et al.'s size, ten times its subjects, and ten times its trials.
SIZES = [(19, 830), (190, 830), (19, 8300)]
MODELS = {"static": designs.PLAIN, "switching": designs.SWITCHING}
TURNS = 3


def study(folder: Path, model: str, subjects: int, trials: int) -> list[object]:
    """Simulate a study, and return the arguments that fit it."""
    designs.simulate(model, data := folder / f"{len(model)}-{subjects}-{trials}.csv", subjects, trials, 2)
    return ["fit", data.with_suffix(".model.toml"), "--data", data, "--out", "run", *QUIET]


def size(folder: Path) -> None:
    """One gradient of all trials, and one chain of 100 iterations of warm-up and 100 draws."""
    kernels = build("kernels")
    for name, model in MODELS.items():
        for subjects, trials in SIZES:
            command = study(folder, model, subjects, trials)
            gradient = json.loads(run(kernels, command[1], command[3]).output)["gradient_microseconds"]
            usage = run(BINARY, *command, "--chains", 1, "--warmup", 100, "--draws", 100, folder=folder)
            figures = (
                f"{gradient:.0f} µs a gradient; the chain takes {usage.cpu:.1f} CPU s and {usage.megabytes:.0f} MB"
            )
            print(f"{name}, {subjects} by {trials}: {figures}", flush=True)


def large(folder: Path) -> None:
    """The default fit of 1,000 subjects by 1,000 trials."""
    usage = run(BINARY, *study(folder, designs.PLAIN, 1000, 1000), folder=folder)
    print(f"1,000 by 1,000: {usage.wall:.0f} s, {usage.megabytes:.0f} MB. {usage.output.splitlines()[0]}", flush=True)


def machine(folder: Path) -> None:
    """The median and range of the speed of two threads against one, and of AVX2 where there is AVX-512.

    Cores may slow each other, so one thread is also timed beside a copy of its own work.
    """
    (walk := folder / "walk.toml").write_text(designs.WALK)
    (plain := folder / "plain.toml").write_text('family = "ddm"')
    out = ["--out", "own", "--overwrite"]
    jobs: dict[str, list[object]] = {
        "static fit": [*study(folder, designs.PLAIN, 60, 830), "--draws", 500],
        "switching fit": [*study(folder, designs.SWITCHING, 8, 300), "--draws", 200],
        "study": ["calibrate", plain, "--trials", 200, "--replicates", 400, *out],
        "training": ["train", walk, "--trials", 100, "--steps", 200, *out],
    }

    def once(command: list[object], threads: int, *level: str) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            return run("env", *level, BINARY, *command, "--threads", threads, folder=Path(scratch)).wall

    def turn(command: list[object]) -> dict[str, float]:
        one, two = once(command, 1), once(command, 2)
        ratios = {"two threads against one": one / two}
        if "avx512f" in Path("/proc/cpuinfo").read_text():
            ratios["AVX2 against AVX-512"] = two / once(command, 2, "DRIFTWALK_SIMD=avx2")
        with ThreadPoolExecutor() as pool:
            return ratios | {"against one beside a copy": fmean(pool.map(once, [command] * 2, [1, 1])) / two}

    for name, command in jobs.items():
        turns = [turn(command) for _ in range(TURNS)]
        for kind in turns[0]:
            ratios = [own[kind] for own in turns]
            print(f"{name}, {kind}: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


JOBS = {job.__name__: job for job in [size, large, machine]}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for job in sys.argv[1:] or JOBS:
            JOBS[job](Path(scratch))
