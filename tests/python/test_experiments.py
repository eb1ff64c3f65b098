"""`planish.init`, and the examples that use the hub."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import planish
import pytest
from command_support import report
from planish.quantize import WeightFakeQuantize
from tensorrt_support import Board
from torch import nn
from torch_support import images, small_resnet

pytestmark = pytest.mark.usefixtures("workspace")

EXAMPLES = Path(__file__).parents[2] / "examples"
SIZES = {"min": 1, "opt": 4, "max": 8, "test": 5}


def quantized_layers(module):
    return sum(isinstance(part, WeightFakeQuantize) for part in module.modules())


def test_an_experiment_follows_its_stored_plan(tmp_path):
    model, x = small_resnet(), images(2)
    baseline = planish.init("p", "b", target="onnxruntime")
    assert quantized_layers(baseline.convert(model, x)) == 0
    assert quantized_layers(planish.init("p", "b", "one").convert(model, x)) == 4
    file = Path("p/b/one/plan.json")
    plan = json.loads(file.read_text())
    plan["layers"]["FusedLinear_0"] = "float"
    file.write_text(json.dumps(plan), encoding="utf-8-sig")
    assert quantized_layers(planish.init("p", "b", "one").convert(model, x)) == 3
    with contextlib.chdir(tmp_path):
        planish.init("p", "b", "one").convert(model, x)
        file.write_text(json.dumps(plan | {"method": "minmax"}))
        planish.init("p", "b", "one").convert(model, x)
    planish.init("p", "b", "two", duplicate_from="one")
    for experiment in (planish.init("p", "b", "one"), planish.init("p", "b", "two", duplicate_from="one")):
        assert quantized_layers(experiment.convert(model, x)) == 3
        assert json.loads((experiment.folder / "plan.json").read_text())["method"] == "minmax"
    file.write_text(json.dumps({"version": 1, "layers": {"Missing": "float"}}))
    with pytest.raises(planish.Error, match="'Missing', which this model does not have"):
        planish.init("p", "b", "one").convert(model, x)
    with pytest.raises(ValueError, match="the baseline's inputs are"):
        planish.init("p", "b", "two").convert(model, images(2, 32))


def test_benchmark_refuses_what_it_cannot_mean():
    model, x = small_resnet(), images(2)
    baseline = planish.init("p", "b")
    with pytest.raises(TypeError, match="DataParallel"):
        baseline.convert(nn.DataParallel(model), x)
    baseline.export(baseline.convert(model, x))
    with pytest.raises(RuntimeError, match="a baseline has fixed shapes"):
        baseline.benchmark({"input": SIZES})
    experiment = planish.init("p", "b", "e")
    experiment.export(experiment.convert(model, x), dynamic_axis_options={"input": 0})
    with pytest.raises(RuntimeError, match="needs the sizes of input"):
        experiment.benchmark()
    for wrong in (
        {"other": SIZES},
        {"input": SIZES | {"test": 9}},
        {"input": SIZES | {"min": 0}},
        {"input": {"min": 1}},
    ):
        with pytest.raises(ValueError, match=r"'input'|'other'"):
            experiment.benchmark(wrong)


def example(name, *arguments):
    result = subprocess.run(
        [sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("has_gpu", [True, False])
def test_the_example_of_experiments_through_a_worker(hub, has_gpu):
    gpu = Board(hub.home / "tensorrt").add()
    hub.log_in().add_worker("gpu" if has_gpu else "local")
    assert f"Details: {hub.url}/runs/" in example("experiments.py", "hub://board")
    dynamic, baseline = report("runs", "list")["runs"]
    assert (dynamic["parent"], dynamic["status"]) == (baseline["id"], "FINISHED")
    assert json.loads(dynamic["tags"]["shapes"]) == {"x": [5, 3, 32, 32]}
    report("runs", "download", dynamic["id"], "profile.json", "-o", ".")
    assert sum(layer["integer"] for layer in json.loads(Path("profile.json").read_text())["layers"]) >= 3
    assert Path("demo/small/dynamic/demo_small_dynamic.engine").exists() == has_gpu
    assert not has_gpu or "--maxShapes=x:8x3x32x32" in gpu.calls("--onnx")[1]


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_the_example_of_a_run_tree(tmp_path, target):
    Board(tmp_path / "tensorrt").add()
    example("tracking.py", "out", "--model", "small", "--target", target, "--device", "gpu")
    runs = report("runs", "list")["runs"][::-1]
    names = {run["id"]: run["name"] for run in runs}
    assert [(run["type"], names.get(run["parent"])) for run in runs] == [
        ("graph", None),
        ("setup", "small: baseline against INT8"),
        ("compile", "Prepare the data"),
        ("profile", "Compile baseline"),
        ("compile", "Prepare the data"),
        ("profile", "Compile int8"),
        ("eval", "small: baseline against INT8"),
    ]
    assert (
        runs[-1]["metrics"]["speedup"] == runs[3]["metrics"]["latency_ms"] / runs[5]["metrics"]["latency_ms"]
    )
