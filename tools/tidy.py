"""Run clang-tidy on every source of a build, except those that have passed in just this form before."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "planish-tidy"
TIDY = [
    "clang-tidy",
    "--quiet",
    # GCC searches its own environment unasked, and knows options that clang does not.
    f"--extra-arg=-isystem{ROOT}/build/env/include",
    "--extra-arg=-Wno-unknown-warning-option",
    "--extra-arg=-Wno-ignored-optimization-argument",
]


def check(build: Path, entry: dict[str, str], setup: bytes) -> str:
    """Return clang-tidy's complaints about one source."""
    words = shlex.split(entry["command"])
    words[words.index("-o") + 1] = "-"
    # With comments and macros, which checks read too.
    source = subprocess.run([*words, "-E", "-C", "-dD"], cwd=entry["directory"], capture_output=True).stdout
    form = (setup + entry["command"].encode() + source).replace(os.fsencode(ROOT), b"")
    mark = PASSED / hashlib.sha256(form).hexdigest()
    if source and mark.exists():
        return ""
    result = subprocess.run([*TIDY, "-p", build, entry["file"]], capture_output=True, text=True)
    if result.returncode != 0:
        return f"{entry['file']}:\n{result.stdout or result.stderr}"
    mark.touch()
    return ""


def main(build: Path) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    setup = subprocess.check_output([*TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    entries = json.loads((build / "compile_commands.json").read_text())
    ours = [entry for entry in entries if not Path(entry["file"]).is_relative_to(ROOT / "build")]
    failures = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for complaints in filter(None, pool.map(lambda entry: check(build, entry, setup), ours)):
            print(complaints, flush=True)
            failures += 1
    print(f"clang-tidy: {failures} of {len(ours)} sources have findings")
    return int(failures > 0 or not ours)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
