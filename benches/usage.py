"""What the benchmarks share: the release build, and commands that are timed."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("DRIFTWALK", ROOT / "target" / "release" / "driftwalk"))
# The peers draw no figures.
QUIET = ["--overwrite", "--no-report"]


@dataclass
class Usage:
    """What a finished process printed and used."""

    output: str
    cpu: float
    wall: float
    megabytes: float


def run(*command: object, folder: Path = ROOT, keep: bool = True) -> Usage:
    """Run a command that may end with status 3, driftwalk's word for too few draws.

    Unless its output is to be kept, that is thrown away. A child's peak memory is never less than this process's.
    """
    started = time.perf_counter()
    out = subprocess.PIPE if keep else subprocess.DEVNULL
    with subprocess.Popen([str(part) for part in command], stdout=out, cwd=folder) as process:
        output = process.stdout.read().decode() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        sys.exit(f"failed: {command}")
    wall = time.perf_counter() - started
    return Usage(output, usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024)


def build(bench: str) -> str:
    """Build the command and one of the Rust benchmarks, and return the path of that."""
    output = run("cargo", "build", "--release", "--bins", "--bench", bench, "--message-format=json").output
    artifacts = (json.loads(line) for line in output.splitlines())
    return str(next(own["executable"] for own in artifacts if own.get("target", {}).get("name") == bench))
