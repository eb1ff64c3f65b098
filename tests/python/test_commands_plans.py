"""Plans that a person edits and replays."""

import json
from pathlib import Path

import onnx
import pytest
from command_support import (
    CLASSIFIER,
    build,
    error,
    kernels,
    planish,
    refusal,
    report,
    run,
    save_classifier,
    weighted_kernels,
)

QUANTIZE = ["quantize", "model.onnx", "--calib", "samples.npz", "-o", "int8.onnx"]
REPLAY = [*QUANTIZE, "--plan", "plan.json"]


@pytest.fixture
def x(workspace):
    return save_classifier()


@pytest.fixture
def plan(x):
    planish("plan", "model.onnx", "-o", "plan.json")
    return json.loads(Path("plan.json").read_text())


def save(plan):
    Path("plan.json").write_text(json.dumps(plan))


def layer(plan, name):
    (found,) = [entry for entry in plan["layers"] if entry["id"] == name]
    return found


def test_an_unedited_plan_changes_nothing(plan):
    planish(*QUANTIZE)
    unplanned = Path("int8.onnx").read_bytes()
    planish(*REPLAY)
    assert Path("int8.onnx").read_bytes() == unplanned
    planish("plan", "model.onnx", "--plan", "plan.json", "-o", "again.json")
    assert json.loads(Path("again.json").read_text()) == plan


def test_a_plan_carries_its_settings_and_skips(x):
    options = ["--method", "minmax", "--granularity", "per-tensor", "--skip", "body/conv2"]
    planish("plan", "model.onnx", *options, "-o", "plan.json")
    planish(*QUANTIZE, *options)
    direct = Path("int8.onnx").read_bytes()
    planish(*REPLAY)
    assert Path("int8.onnx").read_bytes() == direct
    settings = report(*REPLAY, "--method", "entropy")["settings"]
    assert (settings["method"], settings["granularity"]) == ("entropy", "per-tensor")


def test_any_step_can_be_turned_off(plan, x):
    assert {step["phase"] for step in plan["steps"]} == {"convert", "fuse", "lower"}
    for step in plan["steps"]:
        save({**plan, "steps": [{**other, "apply": other is not step} for other in plan["steps"]]})
        planish(*REPLAY)
        assert error(run("int8.onnx", x=x), run("model.onnx", x=x)) < 0.03, step["id"]
        left = {node.op_type for node in onnx.load("int8.onnx").graph.node}
        if step["phase"] == "lower":
            assert "BatchNormalization" in left


def test_a_fusion_that_is_turned_off_makes_no_group(plan):
    (step,) = [step for step in plan["steps"] if step["phase"] == "fuse" and "stem/conv" in step["nodes"]]
    step["apply"] = False
    save(plan)
    planish("transform", "model.onnx", "--plan", "plan.json", "-o", "fused.onnx")
    assert "stem/relu" in {node.name for node in onnx.load("fused.onnx").graph.node}


def test_a_precision_can_be_changed_and_changed_back(plan):
    layer(plan, "body/conv2")["precision"] = "float"
    save(plan)
    assert report(*REPLAY)["layers"]["in_float"] == [{"id": "body/conv2", "reason": "set in the plan"}]
    assert weighted_kernels("int8.onnx") == (3, 1)
    assert "QLinearAdd" not in kernels("int8.onnx")

    planish("plan", "model.onnx", "--plan", "plan.json", "-o", "edited.json")
    edited = json.loads(Path("edited.json").read_text())
    layer(edited, "body/conv2")["precision"] = "int8"
    save(edited)
    planish(*REPLAY)
    assert weighted_kernels("int8.onnx") == (4, 0)
    assert kernels("int8.onnx")["QLinearAdd"] == 1


@pytest.mark.parametrize(
    ("section", "key", "value", "cause"),
    [
        ("steps", "id", "fuse@gone", 'step "fuse@gone" matches nothing'),
        ("layers", "id", "gone", 'layer "gone" is not in the model'),
        ("layers", "precision", "int4", "not one of: float, int8"),
        ("layers", "precison", "float", 'unknown key "precison"'),
        ("steps", "apply", "no", "must be true or false"),
    ],
)
def test_a_wrong_edit_is_named(plan, section, key, value, cause):
    plan[section][0][key] = value
    save(plan)
    assert cause in refusal(*REPLAY)


@pytest.mark.parametrize("command", [QUANTIZE, ["transform", "model.onnx", "-o", "fused.onnx"]])
def test_a_plan_for_other_weights_is_refused(plan, command):
    onnx.save(build(CLASSIFIER, B4=1), "model.onnx")
    assert "'plan.json' was made for another model" in refusal(*command, "--plan", "plan.json")


def test_a_plan_survives_an_editor(plan):
    layer(plan, "head/fc")["precision"] = "Float"
    plan["settings"]["samples"] = 16
    text = "// The classifier stays in float.\n" + json.dumps(plan, indent="\t", sort_keys=True) + "\n\n"
    Path("plan.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert report(*REPLAY)["samples"] == 16
    assert weighted_kernels("int8.onnx") == (3, 1)


def test_a_plan_that_is_cut_short_is_named(plan):
    Path("plan.json").write_text(json.dumps(plan)[:200])
    assert "the plan 'plan.json' is not JSON" in refusal(*REPLAY)
