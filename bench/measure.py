"""Times processes and prints tables. Imports nothing large: a child's peak memory starts at its parent's."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Command = Sequence[str | int | Path]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    printed: dict[str, Any]


def use_processors(count: int) -> None:
    """Confine this process and its children."""
    available = sorted(os.sched_getaffinity(0))
    if len(available) < count:
        sys.exit(f"this benchmark needs {count} processors, and has {len(available)}")
    os.sched_setaffinity(0, available[:count])


def run(command: Command) -> Run:
    """Run a command that prints one JSON object. If that has "seconds", they stand for its time."""
    words = [str(word) for word in command]
    start = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        sys.exit(f"{' '.join(words)}: failed with status {os.waitstatus_to_exitcode(status)}")
    printed = json.loads(text)
    return Run(printed.get("seconds", seconds), usage.ru_maxrss * 1024 / 1e6, printed)


def in_turn(commands: Mapping[str, Command], rounds: int) -> dict[str, Run]:
    """The median time and the highest peak of each command, over rounds in which each runs once."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for index in range(rounds):
        for name, command in commands.items():
            print(f"Round {index + 1} of {rounds}: {name}", file=sys.stderr)
            runs[name].append(run(command))
    return {
        name: Run(statistics.median(r.seconds for r in own), max(r.peak_mb for r in own), own[-1].printed)
        for name, own in runs.items()
    }


def hardware() -> str:
    fields = [line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines()]
    known = {key.strip(): value.strip() for key, _, value in fields}
    wanted = {"avx2", "avx512f", "avx512_vnni", "avx_vnni", "asimddp", "i8mm"}
    features = sorted(wanted & set(known.get("flags", known.get("Features", "")).split()))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    name = known.get("model name", platform.machine())
    return f"{name} ({', '.join(features)}), {len(os.sched_getaffinity(0))} processors, {memory:.0f} GB"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print()
    for row in [header, ["---", *["---:"] * (len(header) - 1)], *rows]:
        print(f"| {' | '.join(row)} |")
