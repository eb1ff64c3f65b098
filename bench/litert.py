"""Planish's LiteRT target beside onnx2tf and litert-torch: the speed and the accuracy of their INT8 files in
one interpreter, from the same weights and calibration samples, and the time that they take to make them.
"""

import argparse
import contextlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accuracy import MODELS
from measure import Command, hardware, print_table, run, use_processors
from quantize import JOB, write_samples

HERE = Path(__file__).resolve().parent
ENVIRONMENTS = HERE.parent / "build"
LITERT_JOB: Command = [sys.executable, HERE / "litert_jobs.py"]
SAMPLES = 128
PLANISH = "planish"
# Each peer's first three settings are its defaults.
SETTINGS = {
    "onnx2tf": ["float", "dynamic", "static", "per-tensor-dynamic", "tf-static"],
    "litert-torch": [
        "float",
        "dynamic",
        "static",
        "float-nhwc",
        "dynamic-nhwc",
        "selective-nhwc",
        "static-nhwc",
        "profiled-nhwc",
        "pt2e-dynamic-nhwc",
        "pt2e-static-nhwc",
    ],
}
OWN_SETTINGS = {
    "default": [],
    "no-recovery": ["--recovery", "none"],
    "no-rescaling": ["--recovery", "clip,round,bias"],
    "all-dynamic": ["--dynamic", "all"],
}
DEFAULT_INTERFACE = ("nchw", "float32")
Record = dict[str, Any]
Interface = tuple[str, str]


@dataclass
class Build:
    tool: str
    setting: str
    path: Path
    seconds: float
    cpu_seconds: float
    failure: str = ""
    facts: Record = field(default_factory=dict)
    score: Record = field(default_factory=dict)
    ms: float = 0

    @property
    def name(self) -> str:
        return f"{self.tool}, {self.setting}"

    @property
    def is_float(self) -> bool:
        return self.setting.startswith("float")

    @property
    def interface(self) -> Interface:
        return self.facts["layout"], self.facts["type"]

    @property
    def within_one_point(self) -> bool:
        return bool(self.score["drop"] - self.score["margin"] <= 1)


def reason(log: str, status: int) -> str:
    """The line of a failed process that says most about why."""
    log = log.partition("The above exception was the direct cause")[0]
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", log).splitlines() if line.strip()]
    errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception): ", line)]
    if status < 0 or not lines:
        return f"ended with status {status}"
    # Without the folders of the files that it names.
    return re.sub(r"(?<!\w)/\S*/", "", (errors or lines)[-1]).replace("|", "/")[:160]


def attempt(
    command: Command, log: Path, limit: float, variables: Mapping[str, str] | None = None, until: str = ""
) -> Record:
    """Time a command that may fail or hang, in the log's folder. It is stopped once it prints `until`."""
    ended = threading.Event()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start = time.perf_counter()
    with (
        log.open("w") as stream,
        subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            cwd=log.parent,
            env={**os.environ, **(variables or {})},
            process_group=0,
        ) as process,
    ):

        def stop() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        def watch() -> None:
            while not ended.wait(0.5):
                if time.perf_counter() - start > limit or (
                    until and until in log.read_text(errors="replace")
                ):
                    stop()

        # Waiting with a timeout would poll, and round the short times up.
        threading.Thread(target=watch).start()
        try:
            status = process.wait()
        finally:
            ended.set()
            stop()
    seconds = time.perf_counter() - start
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    failure, text = "", log.read_text(errors="replace")
    if status != 0 and not (until and until in text):
        failure = f"not done in {limit:.0f} s" if seconds >= limit else reason(text, status)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"seconds": seconds, "cpu_seconds": cpu_seconds, "failure": failure}


def kept(path: Path, make: Callable[[], Record]) -> Record:
    if not path.exists():
        print(path.with_suffix(""), file=sys.stderr)
        path.write_text(json.dumps(make()))
    record: Record = json.loads(path.read_text())
    return record


class Comparison:
    """The builds of one model. Each step has a folder, TOOL/SETTING, with its files, logs and results."""

    def __init__(self, source: str, options: argparse.Namespace, keep: Path) -> None:
        self.source, self.options = source, options
        self.name = Path(source.rpartition(":")[2]).name.removesuffix(".onnx")
        self.folder = keep / self.name
        self.model = self.folder / "model.onnx"
        self.samples = {layout: self.folder / f"samples-{layout}.npy" for layout in ("nchw", "nhwc")}
        self.builds: list[Build] = []
        self.version = ""

    def prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        passthrough = self.folder / "passthrough.onnx"

        def write_inputs() -> Record:
            if self.source.endswith(".onnx"):
                shutil.copyfile(self.source, self.model)
            elif not self.model.exists():
                run(["planish", "import", self.source, "-o", self.model, "--json"])
            facts = run([*JOB, "prepare", self.model, passthrough, self.folder / "prepared.onnx"]).printed
            (self.folder / "prepared.onnx").unlink()
            write_samples(passthrough, self.options.calibration.resolve(), SAMPLES, self.samples["nchw"])
            return facts | run([*LITERT_JOB, "channels_last", *self.samples.values()]).printed

        inputs = kept(self.folder / "inputs.json", write_inputs)
        self.input, self.shape = inputs["input"], ",".join(map(str, [1, *inputs["shape"]]))
        paths = sorted(self.options.validation.resolve().glob("*/[!.]*"))
        self.count = min(self.options.images or len(paths), len(paths))
        self.listing = self.folder / f"val-{self.count}.txt"
        self.images = self.listing.with_suffix(".npy")
        self.reference = self.folder / f"float-{self.count}.npy"

        def write_reference() -> Record:
            # Evenly spaced, since the folder is sorted by class.
            self.listing.write_text(
                "".join(f"{paths[i * len(paths) // self.count]}\n" for i in range(self.count))
            )
            run(["planish", "invoke", passthrough, "--data", self.listing, "-o", self.images, "--json"])
            run(["planish", "invoke", self.model, "--data", self.images, "-o", self.reference, "--json"])
            return {}

        kept(self.listing.with_suffix(".json"), write_reference)

    def step(
        self, tool: str, setting: str, command: Command, after: Record | None = None, until: str = ""
    ) -> Record:
        """Run a conversion unless it is kept. Its time includes that of the step whose file it reads."""
        if after and after["failure"]:
            return after
        folder = self.folder / tool / setting

        def convert() -> Record:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            if tool == PLANISH:
                return attempt(command, folder / "conversion.log", self.options.limit)
            if tool == "onnx2tf":
                # It overwrites the model that it is given.
                shutil.copyfile(self.model, folder / "model.onnx")
            # The import has fetched the weights already.
            variables = {
                "PATH": f"{ENVIRONMENTS / tool / 'bin'}{os.pathsep}{os.environ['PATH']}",
                "HF_HUB_OFFLINE": "1",
                "PYTHONUNBUFFERED": "1",
            }
            start = time.time()
            record = attempt(command, folder / "conversion.log", self.options.limit, variables, until)
            (folder / "model.onnx").unlink(missing_ok=True)
            return record | {
                "written": {path.name: path.stat().st_mtime - start for path in folder.glob("*.tflite")}
            }

        record = kept(folder / "conversion.json", convert)
        return record | {key: record[key] + after[key] for key in ("seconds", "cpu_seconds") if after}

    def examine(self, build: Build, job: str, key: str, *arguments: Path) -> Record:
        """Run one of litert_jobs.py on a file, in a process of its own, since it may crash the runtime."""
        log = build.path.with_suffix(f".{key}.log")

        def make() -> Record:
            record = attempt([*LITERT_JOB, job, build.path, *arguments], log, self.options.limit)
            if record["failure"]:
                return record
            printed = [line for line in log.read_text().splitlines() if line.startswith("{")]
            return record | dict(json.loads(printed[-1]))

        record = kept(log.with_suffix(".json"), make)
        if record["failure"]:
            build.failure = f"when run: {record['failure']}"
            return {}
        return record

    def add(self, tool: str, setting: str, path: Path, record: Record) -> None:
        build = Build(tool, setting, path, record["seconds"], record["cpu_seconds"])
        # A peer may fail at a file that is not wanted here, after it wrote this one.
        if path.exists():
            build.facts = self.examine(build, "describe", "facts", self.samples["nchw"])
        else:
            build.failure = record["failure"] or "wrote no file"
        self.builds.append(build)

    def score(self, build: Build) -> None:
        if not build.failure:
            inputs = self.images, self.model, self.listing, self.reference
            build.score = self.examine(build, "score", f"score-{self.count}", *inputs)

    def by_onnx2tf(self, setting: str) -> None:
        # With -b 1 in place of the whole shape, it leaves shape arithmetic that it cannot quantize.
        command: list[str | Path] = [
            "onnx2tf",
            "-i",
            "model.onnx",
            "-o",
            ".",
            "-ois",
            f"{self.input}:{self.shape}",
        ]
        command += ["-tb", "tf_converter"] * setting.startswith("tf-")
        command += ["-qt", "per-tensor"] * setting.startswith("per-tensor")
        files, until = {setting: "model_float32.tflite"}, ""
        if setting.endswith("dynamic"):
            command += ["-odrqt"]
            files = {setting: "model_dynamic_range_quant.tflite"}
        elif setting.endswith("static"):
            # The samples are normalized already.
            command += ["-oiqt", "-cind", self.input, self.samples["nhwc"], "[[[[0,0,0]]]]", "[[[[1,1,1]]]]"]
            files = {
                setting: "model_integer_quant.tflite",
                f"{setting}, full integer": "model_full_integer_quant.tflite",
            }
            if setting.startswith("tf-"):
                files["tf-dynamic"] = "model_dynamic_range_quant.tflite"
            # It would go on to files with 16-bit activations. Each file is timed only until it was written.
            until = "Full INT8 Quantization tflite output complete"
        record = self.step("onnx2tf", setting, command, until=until)
        for label, name in files.items():
            written = {"seconds": record["written"][name]} if until and name in record["written"] else {}
            self.add("onnx2tf", label, self.folder / "onnx2tf" / setting / name, record | written)

    def by_litert_torch(self, setting: str) -> None:
        tool = "litert-torch"
        # -P, or this folder's modules would hide the peer's.
        job: Command = ["python", "-P", HERE / "litert_torch_jobs.py"]
        layout, base = ("nhwc", "float-nhwc") if setting.endswith("nhwc") else ("nchw", "float")
        kind = setting.removeprefix("pt2e-").removesuffix("-nhwc")
        samples, output = self.samples[layout], "model.tflite"
        if setting.startswith("pt2e"):
            record = self.step(tool, setting, [*job, "pt2e", self.source, layout, samples, kind, output])
        else:
            record = self.step(tool, base, [*job, "convert", self.source, layout, samples, output])
            if setting != base:
                converted = self.folder / tool / base / output
                record = self.step(
                    tool, setting, [*job, "quantize", converted, samples, kind, output], record
                )
        self.add(tool, setting, self.folder / tool / setting / output, record)

    def by_planish(self, interfaces: Sequence[Interface]) -> None:
        target = ["--target", "litert"]

        def compile_to(setting: str, model: Path, interface: Interface, after: Record | None = None) -> None:
            layout, kind = interface
            flags = ["--io-layout", layout] * (layout != "nchw") + ["--io-type", kind] * (kind != "float32")
            step = f"{setting}-{layout}-{kind}"
            command: Command = ["planish", "compile", model, *target, *flags, "-o", "model.tflite"]
            record = self.step(PLANISH, step, command, after)
            self.add(PLANISH, setting, self.folder / PLANISH / step / "model.tflite", record)

        compile_to("float", self.model, DEFAULT_INTERFACE)
        for setting, options in OWN_SETTINGS.items():
            if f"{PLANISH}:{setting}" in self.options.without:
                continue
            flags: Command = ["--calib", self.samples["nchw"], *options, "--no-cache"]
            command: Command = ["planish", "quantize", self.model, *target, *flags, "-o", "int8.onnx"]
            record = self.step(PLANISH, setting, command)
            for interface in interfaces:
                compile_to(setting, self.folder / PLANISH / setting / "int8.onnx", interface, record)

    def wanted(self, tool: str, setting: str) -> bool:
        if {tool, f"{tool}:{setting}"} & set(self.options.without):
            return False
        if self.options.only in (None, PLANISH if tool == PLANISH else "peers"):
            return True
        return tool != PLANISH and (self.folder / tool / setting / "conversion.json").exists()

    def measure(self) -> None:
        self.prepare()
        for name in self.options.redo:
            shutil.rmtree(self.folder.joinpath(*name.split(":")), ignore_errors=True)
        for tool, convert in {"onnx2tf": self.by_onnx2tf, "litert-torch": self.by_litert_torch}.items():
            for setting in SETTINGS[tool]:
                if self.wanted(tool, setting):
                    convert(setting)
        for build in self.builds:
            self.score(build)
        if self.options.only != "peers":
            self.by_planish(sorted({DEFAULT_INTERFACE, *(build.interface for build in self.working())}))
        if not (working := self.working()):
            return
        paths = [build.path for build in working]
        timed = run([*LITERT_JOB, "latency", self.samples["nchw"], self.options.rounds, *paths]).printed
        self.version = timed["version"]
        for build, ms in zip(working, timed["ms"], strict=True):
            build.ms = ms
        shown = {DEFAULT_INTERFACE, *(rival.interface for rival in (self.fastest(), self.best()) if rival)}
        for build in working:
            if build.tool == PLANISH and build.interface in shown:
                self.score(build)

    def working(self) -> list[Build]:
        return [build for build in self.builds if not build.failure]

    def fastest(self) -> Build | None:
        rivals = [build for build in self.working() if build.tool != PLANISH and not build.is_float]
        return min(rivals, key=lambda build: build.ms, default=None)

    def best(self) -> Build | None:
        rivals = [build for build in self.working() if build.tool != PLANISH and build.within_one_point]
        return min(rivals, key=lambda build: build.ms, default=None)

    def own(self, setting: str, interface: Interface) -> Build | None:
        builds = (build for build in self.working() if build.tool == PLANISH and build.setting == setting)
        return next((build for build in builds if build.interface == interface), None)


def drop(build: Build) -> str:
    return f"{build.score['drop']:+.2f} ± {build.score['margin']:.2f}"


def print_builds(comparisons: Sequence[Comparison]) -> None:
    rows, failures = [], []
    for comparison in comparisons:
        for build in comparison.builds:
            if build.failure:
                name = f"{PLANISH}, {build.path.parent.name}" if build.tool == PLANISH else build.name
                failures.append(f"- {comparison.name}, {name}: {build.failure}")
                continue
            scores = ["", "", ""]
            if build.score:
                scores = [f"{build.score['kl']:.4f}", f"{build.score['agreement']:.1f}%", drop(build)]
            operators = build.facts["operators"]
            counts = [sum(operators.values()), operators.get("TRANSPOSE", 0), build.facts["partitions"]]
            times = [f"{build.seconds:.2f}", f"{build.cpu_seconds:.2f}"]
            names = [comparison.name, build.name, " ".join(build.interface)]
            rows.append([*names, f"{build.ms:.2f}", *scores, *times, *map(str, counts)])
    header = ["Model", "Build", "Input", "ms", "KL", "Agreement", "Top-1 drop", "Made in, s", "CPU, s"]
    print_table([*header, "Operators", "Transposes", "XNNPACK partitions"], rows)
    print(
        "\nonnx2tf's static runs write several files: each is timed until written, with the whole run's CPU."
    )
    if failures:
        print("\nFailed:\n", *dict.fromkeys(failures), sep="\n")


def print_rivals(title: str, rivals: Mapping[Comparison, Build | None]) -> None:
    rows = []
    for comparison, rival in rivals.items():
        if not rival:
            continue
        theirs = [f"{rival.ms:.2f}", f"{rival.score['kl']:.4f}", f"{rival.seconds:.1f}"]
        row = [comparison.name, f"{rival.name} ({' '.join(rival.interface)})", *theirs]
        for setting in OWN_SETTINGS:
            if own := comparison.own(setting, rival.interface):
                speed = [f"{own.ms:.2f}", f"{rival.ms / own.ms:.2f}x"]
                made = f"{rival.seconds / own.seconds:.1f}x"
                rows.append([*row, setting, *speed, f"{own.score['kl']:.4f}", drop(own), made])
    header = ["Model", title, "Its ms", "Its KL", "Made in, s", "Planish's setting", "ms", "Speed-up", "KL"]
    print_table([*header, "Top-1 drop", "Made faster"], rows)


def print_float_conversions(comparisons: Sequence[Comparison]) -> None:
    rows = []
    for comparison in comparisons:
        floats = [build for build in comparison.working() if build.is_float]
        own, *peers = (
            min((build.seconds for build in floats if build.tool == tool), default=0)
            for tool in (PLANISH, *SETTINGS)
        )
        ratio = f"{min(filter(None, peers)) / own:.1f}x" if own and any(peers) else ""
        rows.append(
            [comparison.name, *(f"{seconds:.2f}" if seconds else "" for seconds in (own, *peers)), ratio]
        )
    print_table(["Conversion alone, in float, s", "Planish", *SETTINGS, "Faster than the quicker peer"], rows)


def main() -> None:
    steps = [*SETTINGS, *(f"{tool}:{setting}" for tool, own in SETTINGS.items() for setting in own)]
    steps += [f"{PLANISH}:{setting}" for setting in OWN_SETTINGS]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"A STEP is one of: {', '.join(steps)}.")
    add = parser.add_argument
    add("calibration", type=Path, help="a folder of JPEG photographs")
    add("validation", type=Path, help="ImageNet photographs, in one folder for each synset")
    add("--models", nargs="+", default=MODELS, help="sources for `planish import`, or its files")
    add(
        "--keep",
        type=Path,
        metavar="FOLDER",
        help="keep conversions, failures and scores here, and reuse them",
    )
    add("--only", choices=["peers", PLANISH], help="whose files to make; kept ones of the peers still count")
    add("--redo", nargs="+", default=[], choices=[PLANISH, *steps], metavar="STEP", help="or planish")
    add("--without", nargs="+", default=[], choices=steps, metavar="STEP", help="what to leave out")
    add("--images", type=int, help="how many validation images to score (default: all)")
    add("--rounds", type=int, default=20, help="how many turns each file has when timed")
    add("--limit", type=float, default=600, help="the seconds that one conversion or one score may take")
    options = parser.parse_args()
    if options.rounds < 1 or (options.images is not None and options.images < 2):
        parser.error("needs at least one round and two images")
    use_processors(2)
    # Conversions have their own process groups, which only unwinding stops.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))

    with tempfile.TemporaryDirectory() as folder:
        keep = (options.keep or Path(folder)).resolve()
        comparisons = [Comparison(source, options, keep) for source in options.models]
        for comparison in comparisons:
            comparison.measure()
    print(
        f"{hardware()}; LiteRT {max(comparison.version for comparison in comparisons)}, batch 1, one thread"
    )
    print(f"{SAMPLES} calibration samples, {comparisons[0].count} validation images")
    print_builds(comparisons)
    print_float_conversions(comparisons)
    print("\nBelow, Planish's file has the layout and the input type of the peer's.")
    print_rivals("The peers' fastest INT8 file", {each: each.fastest() for each in comparisons})
    print_rivals("The peers' fastest file within one point", {each: each.best() for each in comparisons})


if __name__ == "__main__":
    main()
