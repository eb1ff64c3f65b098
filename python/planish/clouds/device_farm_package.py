"""The test that makes Device Farm run benchmark_model, and the logs that it leaves."""

import io
import shlex
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from .._core import UsageError

# All that varies is in the script, where the shell's quoting is the only one.
SPEC = """\
version: 0.1
android_test_host: amazon_linux_2
phases:
  test:
    commands:
      - bash "$DEVICEFARM_TEST_PACKAGE_PATH/tests/benchmark.sh"
artifacts:
  - $DEVICEFARM_LOG_DIR
"""

_MODEL = "/data/local/tmp/planish.tflite"
_PROGRAM = "/data/local/tmp/planish_benchmark_model"
_ACTIVITY = "org.tensorflow.lite.benchmark/.BenchmarkModelActivity"

_START = f"""\
set -e
cd "$(dirname "$0")"
export ANDROID_SERIAL="$DEVICEFARM_DEVICE_UDID"
adb push model.tflite {_MODEL}
"""

_WITH_PROGRAM = f"""\
adb push benchmark_model {_PROGRAM}
adb shell chmod 755 {_PROGRAM}
measure() {{ adb shell "$1" > "$DEVICEFARM_LOG_DIR/$2" 2>&1; }}
"""

# The app runs in the background and writes to the system's log. Its tables follow the timings.
_WITH_APP = f"""\
adb shell chmod 644 {_MODEL}
adb logcat -G 16M || true
measure() {{
  adb logcat -c
  adb shell "$1"
  until adb logcat -d -s tflite | grep -q 'timings in us'; do
    adb shell dumpsys activity activities | grep -qF {_ACTIVITY} || break
    sleep 1
  done
  sleep 2
  adb logcat -d -v raw -s tflite > "$DEVICEFARM_LOG_DIR/$2"
}}
"""

# The service refuses a package in which pytest finds no test, though the spec runs none.
_TEST = """\
import os


def test_the_script_is_packed():
    assert os.path.isfile(os.path.join(os.path.dirname(__file__), "benchmark.sh"))
"""


def is_app(benchmark: Path) -> bool:
    return benchmark.suffix == ".apk"


def _command(benchmark: Path, flags: Sequence[str]) -> str:
    """For the phone's shell."""
    flags = [f"--graph={_MODEL}", *flags]
    if not is_app(benchmark):
        return shlex.join([_PROGRAM, *flags])
    for flag in (flag for flag in flags if len(flag.split()) > 1):
        raise UsageError(f"the benchmark app splits its flags at spaces, so '{flag}' needs the program")
    return shlex.join(["am", "start", "-S", "-W", "-n", _ACTIVITY, "--es", "args", " ".join(flags)])


def write_package(file: Path, model: Path, benchmark: Path, passes: Mapping[str, Sequence[str]]) -> None:
    """`passes` has the flags of each call of the benchmark, by the name of its log."""
    calls = [shlex.join(["measure", _command(benchmark, flags), log]) + "\n" for log, flags in passes.items()]
    script = _START + (_WITH_APP if is_app(benchmark) else _WITH_PROGRAM) + "".join(calls)
    with zipfile.ZipFile(
        file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as package:
        package.writestr("requirements.txt", "pytest==8.3.4\n")
        package.writestr("tests/test_package.py", _TEST)
        package.writestr("tests/benchmark.sh", script)
        package.write(model, "tests/model.tflite")
        if not is_app(benchmark):
            package.write(benchmark, "tests/benchmark_model")


def read_logs(artifact: bytes) -> dict[str, str]:
    """By name, from the archive of the folder that the spec lists."""
    if not zipfile.is_zipfile(io.BytesIO(artifact)):
        return {}
    with zipfile.ZipFile(io.BytesIO(artifact)) as archive:
        return {
            PurePosixPath(name).name: archive.read(name).decode(errors="replace")
            for name in archive.namelist()
            if name.endswith(".log")
        }
