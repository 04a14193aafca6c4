"""Work that is killed at random moments resumes to exactly the result of unbroken work, on any number of threads.

python validation/resuming.py [JOB ...]
"""

import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from harness import BINARY, finish, run, workplace

from calibration import BLOCKS, DDM, LBA, POPULATION, RATE, SWITCHING, walk

KILLS = 20
WALK = DDM + walk("random_walk")
# Each job's model, subjects, trials and options.
JOBS = {
    "hmc": (DDM + POPULATION + BLOCKS, 6, 120, "--draws 600"),
    "nuts": (LBA + POPULATION + SWITCHING, 4, 150, "--engine nuts --draws 400"),
    "pmwg": (DDM + POPULATION, 8, 200, "--engine pmwg --draws 3000"),
    "particle": (WALK, 1, 150, "--draws 300"),
    "grid": (RATE + '[[dynamics]]\nkind = "random_walk"\n', 1, 200, "--engine grid"),
    "map": (LBA + POPULATION, 30, 400, "--engine map"),
    "train": (WALK, 1, 50, "--steps 100"),
    "amortized": (WALK, 1, 50, "--estimator net"),
}


def is_writing(folder: Path) -> bool:
    """Whether a file or a run is on its way to its place."""
    return any(folder.glob(".partial-*"))


def killed(command: list[object], out: Path, seconds: float, awaits_write: bool) -> bool:
    """Run a command, and kill it after some time or in the first write after that, unless it ends before."""
    with subprocess.Popen([BINARY, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as own:
        time.sleep(seconds)
        while awaits_write and own.poll() is None and not is_writing(out):
            pass
        own.kill()
        if own.wait() == 2:
            raise SystemExit(f"refused: {command}")
        return own.returncode < 0


def check(name: str, folder: Path) -> bool:
    """Kill runs until there have been enough kills, and compare each with the unbroken one."""
    (text, subjects, trials, options), model, data, out = (
        JOBS[name],
        folder / "m.toml",
        folder / "d.csv",
        folder / "out",
    )
    model.write_text(text)
    rows = (f"{own},{1 + 4 * trial // trials}\n" for own in range(subjects) for trial in range(trials))
    (design := folder / "design.csv").write_text("subject,block\n" + "".join(rows))
    size = ["--like", design] if BLOCKS in text else ["--subjects", subjects, "--trials", trials]
    run("simulate", model, *size, "--seed", 1, "--out", data)
    if name == "amortized":
        run("train", model, "--like", data, "--steps", 20, "--out", folder / "net", "--overwrite")
    start: list[object] = ["train", model, "--like"] if name == "train" else ["fit", model, "--no-report", "--data"]
    start += [data, *(folder / own if own == "net" else own for own in options.split()), "--out", out]

    def result() -> list[bytes]:
        files = [out / "weights.safetensors"] if name == "train" else sorted(out.glob("posterior.zarr/**/c/**/*"))
        found = [own.read_bytes() for own in files if own.is_file()]
        shutil.rmtree(out)
        return found

    results = []
    for threads in [1, 8, 2]:
        started = time.monotonic()
        run(*start, "--threads", threads)
        seconds = time.monotonic() - started
        results.append(result())
    stream, kills, in_writes = random.Random(1), 0, 0
    while kills < KILLS:
        # A run that was killed before its first checkpoint has nothing to resume.
        has_begun = any(any(out.glob(own)) for own in ["unfinished-*", "manifest.json", ".ready-*", ".moving-*"])
        command = ["resume", out, "--no-report"] if has_begun else start
        if killed(command, out, stream.uniform(0, min(seconds, 1.5)), kills % 3 == 0):
            kills, in_writes = kills + 1, in_writes + is_writing(out)
        else:
            results.append(result())
    run(*(["resume", out, "--no-report"] if any(out.glob("[!.]*")) else start))
    results.append(result())
    same = bool(results[0]) and all(own == results[0] for own in results)
    print(
        f"{name}: {'the same' if same else 'NOT THE SAME'} on 1, 2 and 8 threads, and in {len(results) - 3} run(s) of "
        f"{seconds:.1f} s with {kills} kills, {in_writes} during a write",
        flush=True,
    )
    return same


if __name__ == "__main__":
    with workplace() as scratch:
        finish([check(name, scratch) for name in sys.argv[1:] or JOBS])
